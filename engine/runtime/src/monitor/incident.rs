//! The last error of the capture or of a sink.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub ts_ms: u64,
    pub message: String,
}
