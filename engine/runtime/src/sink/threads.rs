//! The threads of all sinks but `stdout`. The end of one ends nothing else.

use std::path::Path;
use std::sync::Arc;

use binspool_capture::capture::Config;
use binspool_delivery::{FillOptions, WriterIdentity};
use binspool_io::flag::Flag;
use binspool_sinks::Sinks;
use binspool_types::error::Error;

use super::worker::SinkJob;
use super::{LeaseOptions, WishBoard};
use crate::background::Worker;

use crate::monitor::Monitor;

pub struct SinkThreads<'a> {
    workers: Vec<(String, Worker)>,
    /// What the workers were started with.
    running: Option<(Sinks, LeaseOptions)>,
    monitor: &'a Monitor,
    board: WishBoard,
    capture_ended: Flag,
    capture_failed: Flag,
}

impl<'a> SinkThreads<'a> {
    pub fn new(monitor: &'a Monitor, board: &WishBoard) -> Self {
        Self {
            workers: Vec::new(),
            running: None,
            monitor,
            board: board.clone(),
            capture_ended: Flag::default(),
            capture_failed: Flag::default(),
        }
    }

    /// Starts these sinks, and stops all others. One that has not changed goes on.
    pub fn run(&mut self, sinks: &Sinks, dir: &Path, config: &Config, lease: LeaseOptions) {
        let earlier = self
            .running
            .replace((sinks.clone(), lease))
            .filter(|it| it.1 == lease);
        let is_kept = |name: &str| {
            earlier
                .as_ref()
                .is_some_and(|it| it.0.agree_on(sinks, name))
        };
        for (_, worker) in self.workers.extract_if(.., |(name, _)| !is_kept(name)) {
            worker.ask_to_stop();
        }
        for name in self
            .monitor
            .keep_sinks(|name| sinks.others.iter().any(|it| it.name == name))
        {
            self.board.withdraw(&name);
        }
        for sink in sinks.others.iter().filter(|it| !is_kept(&it.name)) {
            let identity = WriterIdentity {
                name: sink.name.clone(),
                filters: config.filter.digest(),
                process: config.entropy,
                fills: FillOptions {
                    snapshot: config.snapshot.tables.clone(),
                    is_copy: sink.is_copy,
                    copies_all: config.snapshot.tables.as_ref() == Some(&config.filter),
                    on_unlogged: config.on_unlogged,
                    rules: Arc::clone(&sink.rules),
                },
                neighbours: sink.neighbours.clone(),
            };
            let job = SinkJob {
                sink: Arc::clone(sink),
                dir: dir.to_owned(),
                identity,
                lease,
                gauge: self.monitor.sink(&sink.name),
                board: self.board.clone(),
                capture_ended: self.capture_ended.clone(),
                capture_failed: self.capture_failed.clone(),
            };
            self.workers
                .push((sink.name.clone(), Worker::spawn(move |stop| job.run(stop))));
        }
    }

    pub fn wake(&self) {
        self.workers
            .iter()
            .for_each(|(_, worker)| worker.thread().unpark());
    }

    /// Tells the sinks that the log will grow no more.
    pub fn capture_ended(&self, has_failed: bool) {
        if has_failed {
            self.capture_failed.set();
        }
        self.capture_ended.set();
        self.wake();
    }

    /// Waits until each has delivered all or has stopped, and returns the first failure.
    /// If `stop` comes first, it stops them, and that is no failure.
    pub async fn join(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let ended = async {
            let mut result = Ok(());
            while let Some((_, worker)) = self.workers.first_mut() {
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
        let stopping = self
            .workers
            .into_iter()
            .map(|(_, worker)| tokio::spawn(worker.stop()));
        for stopped in stopping.collect::<Vec<_>>() {
            let _ = stopped.await;
        }
        Ok(())
    }
}
