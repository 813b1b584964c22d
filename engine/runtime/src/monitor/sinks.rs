//! What each sink says of itself.

use std::sync::Arc;

use binspool_types::error::Error;
use serde::{Deserialize, Serialize};

use super::{Board, Incident, wall_clock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkState {
    Connecting,
    Delivering,
    Retrying,
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkView {
    pub name: String,
    pub state: SinkState,
    pub failures: u64,
    pub last_error: Option<Incident>,
}

/// One sink's entry on the board.
pub struct SinkGauge {
    board: Arc<Board>,
    index: usize,
}

impl SinkGauge {
    pub(super) fn new(board: &Arc<Board>, name: &str) -> Self {
        let sinks = &mut board.tracker().sinks;
        sinks.push(SinkView {
            name: name.to_owned(),
            state: SinkState::Connecting,
            failures: 0,
            last_error: None,
        });
        Self {
            board: Arc::clone(board),
            index: sinks.len() - 1,
        }
    }

    pub fn set(&self, state: SinkState, error: Option<&Error>) {
        let sink = &mut self.board.tracker().sinks[self.index];
        sink.state = state;
        if let Some(error) = error {
            sink.failures += 1;
            sink.last_error = Some(Incident {
                ts_ms: wall_clock().saturating_mul(1000),
                message: error.to_string(),
            });
        }
    }
}
