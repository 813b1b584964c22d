//! What each sink says of itself.

use serde::{Deserialize, Serialize};

use super::Incident;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkState {
    Connecting,
    Delivering,
    Retrying,
    Stopped,
    StandingBy,
}

impl SinkState {
    pub fn words(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Delivering => "delivering",
            Self::Retrying => "retrying",
            Self::Stopped => "stopped",
            Self::StandingBy => "standing by",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkView {
    pub name: String,
    pub state: SinkState,
    pub failures: u64,
    /// The first of the tables that are not whole at its checkpoint.
    #[serde(default)]
    pub filling: Vec<String>,
    /// How many values its target holds in another form.
    #[serde(default)]
    pub changed_values: u64,
    pub last_error: Option<Incident>,
}
