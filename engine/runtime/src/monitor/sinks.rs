//! How a sink reports its state.

use std::sync::Arc;
use std::thread::Thread;

use binspool_types::error::Error;

use super::{CaptureState, Incident, MonitorState, SinkState, SinkView, wall_clock};

/// One sink's entry in the monitor's state, as long as that has one.
#[derive(Clone)]
pub struct SinkGauge {
    monitor: Arc<MonitorState>,
    name: String,
}

impl SinkGauge {
    pub(super) fn new(monitor: &Arc<MonitorState>, name: &str) -> Self {
        let sinks = &mut monitor.tracker().sinks;
        if sinks.iter().all(|it| it.name != name) {
            sinks.push(SinkView {
                name: name.to_owned(),
                state: SinkState::Connecting,
                failures: 0,
                changed_values: 0,
                filling: Vec::new(),
                last_error: None,
            });
        }
        Self {
            monitor: Arc::clone(monitor),
            name: name.to_owned(),
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut SinkView)) {
        self.monitor
            .tracker()
            .sinks
            .iter_mut()
            .find(|it| it.name == self.name)
            .map(edit);
    }

    /// Whether the log gets the source's changes, or waits only for its readers.
    pub fn is_capturing(&self) -> bool {
        let view = self.monitor.view();
        view.state == CaptureState::Paused
            || view.stuck.is_none()
                && !matches!(view.state, CaptureState::Opening | CaptureState::Connecting)
    }

    pub fn set_filling(&self, tables: Vec<String>) {
        self.edit(|sink| sink.filling = tables);
    }

    pub fn set_changed_values(&self, count: u64) {
        self.edit(|sink| sink.changed_values = count);
    }

    pub fn set(&self, state: SinkState, error: Option<&Error>) {
        self.edit(|sink| {
            sink.state = state;
            if let Some(error) = error {
                sink.failures += 1;
                sink.last_error = Some(Incident {
                    ts_ms: wall_clock().saturating_mul(1000),
                    message: error.to_string(),
                });
            }
        });
        self.monitor
            .publisher
            .get()
            .into_iter()
            .for_each(Thread::unpark);
    }
}
