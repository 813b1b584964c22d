//! The threads of all sinks but `stdout`. The end of one ends nothing else.

use std::path::Path;
use std::sync::Arc;
use std::thread::Thread;

use binspool_capture::capture::Config;
use binspool_delivery::{DriverConfig, FillOptions, Tracking, WriterIdentity};
use binspool_io::flag::Flag;
use binspool_sinks::SinkSpec;
use binspool_types::error::Error;

use super::WishBoard;
use super::worker::SinkJob;
use crate::background::Worker;
use crate::clock::TURN_SIZE;
use crate::monitor::Monitor;

pub struct SinkThreads {
    workers: Vec<Worker>,
    capture_ended: Flag,
    capture_failed: Flag,
}

impl SinkThreads {
    pub fn start(
        sinks: &[Arc<SinkSpec>],
        dir: &Path,
        config: &Config,
        monitor: &Monitor,
        board: &WishBoard,
    ) -> Self {
        let (capture_ended, capture_failed) = (Flag::default(), Flag::default());
        let spawn = |sink: &Arc<SinkSpec>| {
            let job = SinkJob {
                sink: Arc::clone(sink),
                dir: dir.to_owned(),
                config: DriverConfig {
                    read: sink.read.clone(),
                    delivery: sink.delivery,
                    tracking: Tracking::InTarget(WriterIdentity {
                        name: sink.name.clone(),
                        filters: config.filter.digest(),
                        process: config.entropy,
                        fills: FillOptions {
                            snapshot: config.snapshot.tables.clone(),
                            is_copy: sink.is_copy,
                            copies_all: config.snapshot.tables.as_ref() == Some(&config.filter),
                            on_unlogged: config.on_unlogged,
                        },
                    }),
                    turn_size: TURN_SIZE,
                },
                gauge: monitor.sink(&sink.name),
                board: board.clone(),
                capture_ended: capture_ended.clone(),
                capture_failed: capture_failed.clone(),
            };
            Worker::spawn(move |stop| job.run(stop))
        };
        Self {
            workers: sinks.iter().map(spawn).collect(),
            capture_ended,
            capture_failed,
        }
    }

    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.workers.iter().map(Worker::thread)
    }

    /// Tells the sinks that the log will grow no more.
    pub fn capture_ended(&self, has_failed: bool) {
        if has_failed {
            self.capture_failed.set();
        }
        self.capture_ended.set();
        self.threads().for_each(|thread| thread.unpark());
    }

    /// Waits until each has delivered all or has stopped, and returns the first failure.
    /// If `stop` comes first, it stops them, and that is no failure.
    pub async fn join(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let ended = async {
            let mut result = Ok(());
            while let Some(worker) = self.workers.first_mut() {
                result = result.and(worker.ended().await);
                self.workers.remove(0);
            }
            result
        };
        tokio::select! {
            biased;
            () = stop => {}
            result = ended => return result,
        }
        let stopping = self.workers.into_iter().map(Worker::stop).map(tokio::spawn);
        for stopped in stopping.collect::<Vec<_>>() {
            let _ = stopped.await;
        }
        Ok(())
    }
}
