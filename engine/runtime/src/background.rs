//! Blocking work on other threads, and how it is told to stop.

use std::thread::{self, Thread};
use std::time::Duration;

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

    pub async fn stop(mut self) -> Result<(), Error> {
        self.stop.set();
        self.thread.unpark();
        tokio::time::timeout(GRACE, self.ended())
            .await
            .unwrap_or(Ok(()))
    }

    /// Waits for the work to end, and stops it if `stop` comes first.
    pub async fn join(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        tokio::select! {
            result = self.ended() => result,
            () = stop => self.stop().await,
        }
    }
}
