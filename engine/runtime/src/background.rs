//! Blocking work on other threads, and how it is told to stop.

use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use binspool_io::flag::Flag;
use binspool_types::error::Error;
use tokio::sync::oneshot;

/// How long a worker may take to stop. One that is blocked on a full pipe never will.
const GRACE: Duration = Duration::from_secs(2);

/// Blocking work on its own thread.
pub struct Worker {
    thread: Thread,
    stop: Flag,
    result: oneshot::Receiver<Result<(), Error>>,
}

impl Worker {
    /// `work` should return soon after its flag is set. It is unparked then.
    pub fn spawn(work: impl FnOnce(&Flag) -> Result<(), Error> + Send + 'static) -> Self {
        let (stop, (sender, result)) = (Flag::default(), oneshot::channel());
        let flag = stop.clone();
        let thread = thread::spawn(move || drop(sender.send(work(&flag))))
            .thread()
            .clone();
        Self {
            thread,
            stop,
            result,
        }
    }

    pub fn thread(&self) -> Thread {
        self.thread.clone()
    }

    /// Must not be awaited again once it has returned.
    pub async fn ended(&mut self) -> Result<(), Error> {
        (&mut self.result).await.expect("a worker has panicked")
    }

    /// Does not wait for the work to end.
    pub fn ask_to_stop(&self) {
        self.stop.set();
        self.thread.unpark();
    }

    pub async fn stop(self) -> Result<(), Error> {
        self.stop_within_grace().await.unwrap_or(Ok(()))
    }

    /// `None` if the work does not end in time.
    pub async fn stop_within_grace(mut self) -> Option<Result<(), Error>> {
        self.ask_to_stop();
        tokio::time::timeout(GRACE, self.ended()).await.ok()
    }

    /// Waits for the work to end, and stops it if `stop` comes first.
    pub async fn join(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        tokio::select! {
            result = self.ended() => result,
            () = stop => self.stop().await,
        }
    }
}

/// Sleeps until the time is over or `is_due` holds. That is checked at each unpark, and five times a second.
pub fn wait_out(time: Duration, is_due: impl Fn() -> bool) {
    let end = Instant::now() + time;
    while !is_due()
        && let Some(left) = end.checked_duration_since(Instant::now())
    {
        thread::park_timeout(left.min(Duration::from_millis(200)));
    }
}
