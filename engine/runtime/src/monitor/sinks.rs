//! How a sink reports its state.

use std::sync::Arc;

use binspool_types::error::Error;

use super::{Incident, MonitorState, SinkState, SinkView, wall_clock};

/// One sink's entry in the monitor's state.
pub struct SinkGauge {
    monitor: Arc<MonitorState>,
    index: usize,
}

impl SinkGauge {
    pub(super) fn new(monitor: &Arc<MonitorState>, name: &str) -> Self {
        let sinks = &mut monitor.tracker().sinks;
        let index = sinks
            .iter()
            .position(|it| it.name == name)
            .unwrap_or_else(|| {
                sinks.push(SinkView {
                    name: name.to_owned(),
                    state: SinkState::Connecting,
                    failures: 0,
                    filling: Vec::new(),
                    last_error: None,
                });
                sinks.len() - 1
            });
        Self {
            monitor: Arc::clone(monitor),
            index,
        }
    }

    pub fn set_filling(&self, tables: Vec<String>) {
        self.monitor.tracker().sinks[self.index].filling = tables;
    }

    pub fn set(&self, state: SinkState, error: Option<&Error>) {
        let sink = &mut self.monitor.tracker().sinks[self.index];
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
