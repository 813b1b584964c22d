//! The thread that renews a sink's lease. The sink's own may be busy with one transaction for hours.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use binspool_delivery::LeaseHolder;
use binspool_io::flag::Flag;
use binspool_io::report;
use binspool_sinks::SinkSpec;
use binspool_types::error::Severity;

use crate::background::{Worker, wait_out};
use crate::monitor::SinkGauge;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LeaseOptions {
    pub time: Duration,
    pub is_standby: bool,
}

/// It stops renewing when it is dropped.
pub struct LeaseThread {
    worker: Worker,
    shared: Arc<LeaseFlags>,
}

#[derive(Default)]
struct LeaseFlags {
    is_held: AtomicBool,
    is_lost: AtomicBool,
}

impl LeaseThread {
    /// Once capture has `ended`, the lease is kept until the rest of the log is delivered.
    pub fn start(
        sink: Arc<SinkSpec>,
        mut holder: LeaseHolder,
        gauge: SinkGauge,
        ended: Flag,
    ) -> Self {
        let shared = Arc::<LeaseFlags>::default();
        let flags = Arc::clone(&shared);
        let worker = Worker::spawn(move |stop| {
            let Some(mut store) = sink.connector.lease_store() else {
                return Ok(());
            };
            let mut has_warned = false;
            while !stop.is_set() {
                if !flags.is_held.load(Ordering::Acquire) {
                    thread::park();
                    continue;
                }
                match holder.renew(&mut *store, ended.is_set() || gauge.is_capturing()) {
                    Ok(false) => flags.is_lost.store(true, Ordering::Release),
                    // A target that is down is reported by the sink.
                    Err(error)
                        if error.severity != Severity::Transient
                            && !std::mem::replace(&mut has_warned, true) =>
                    {
                        report::line(
                            "warning",
                            &format_args!(
                                "{} Until its lease can be renewed, a standby would take over.",
                                sink.blame(error)
                            ),
                        );
                    }
                    _ => {}
                }
                wait_out(holder.period(), || stop.is_set());
            }
            Ok(())
        });
        Self { worker, shared }
    }

    pub fn set_held(&self, is_held: bool) {
        if self.shared.is_held.swap(is_held, Ordering::AcqRel) != is_held {
            self.worker.thread().unpark();
        }
    }

    /// Whether the target has been seen to name another writer since the last call.
    pub fn take_loss(&self) -> bool {
        self.shared.is_lost.swap(false, Ordering::AcqRel)
    }
}

impl Drop for LeaseThread {
    fn drop(&mut self) {
        self.worker.ask_to_stop();
    }
}
