//! What capture has reported, shared with the threads and tasks that show it.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;

use binspool_capture::capture::Risks;

use super::time::Now;
use super::tracker::{CaptureView, Tracker};

pub struct MonitorState {
    pub dir: PathBuf,
    pub max_bytes: Mutex<Option<u64>>,
    pub tracker: Mutex<Tracker>,
    pub risks: Mutex<Risks>,
    /// The thread that writes the status file.
    pub publisher: OnceLock<Thread>,
    /// Why the server's binlog no longer gets the source's writes, as the probe has found.
    pub finding: Mutex<Option<&'static str>>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MonitorState {
    pub fn tracker(&self) -> MutexGuard<'_, Tracker> {
        lock(&self.tracker)
    }

    pub fn view(&self) -> CaptureView {
        self.tracker().view(Now::read())
    }
}
