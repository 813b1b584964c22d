//! Runs disk jobs on a thread of their own, so that the socket is read while the disk writes and syncs.

use std::sync::mpsc;
use std::thread;

use binspool_io::directory::Directory;
use binspool_log::storage::DiskJob;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::driver::DiskRunner;

const GONE: &str = "the disk thread ends only when it is dropped or has panicked";

pub struct DiskThread {
    jobs: mpsc::Sender<DiskJob>,
    finished: UnboundedReceiver<DiskJob>,
}

impl DiskThread {
    pub fn spawn(mut directory: Directory) -> Self {
        let (jobs, waiting) = mpsc::channel::<DiskJob>();
        let (done, finished) = unbounded_channel();
        thread::spawn(move || {
            waiting.into_iter().try_for_each(|mut job| {
                job.run(&mut directory);
                done.send(job).map_err(drop)
            })
        });
        Self { jobs, finished }
    }
}

impl DiskRunner for DiskThread {
    fn start(&mut self, job: DiskJob) {
        self.jobs.send(job).expect(GONE);
    }

    async fn finished(&mut self) -> DiskJob {
        self.finished.recv().await.expect(GONE)
    }
}
