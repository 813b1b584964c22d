//! The event loop of a command, and its signals: SIGTERM and SIGINT stop it, and SIGHUP has it read its file again.

use std::future::pending;
use std::io;

use binspool_types::error::Error;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

fn unavailable(error: io::Error) -> Error {
    Error::transient(
        format!("cannot set up the event loop: {error}"),
        "Check the limit on open files",
    )
}

pub fn block_on(work: impl AsyncFnOnce(Signals) -> Result<(), Error>) -> Result<(), Error> {
    run(async {
        let listen = |kind| signal(kind).map_err(unavailable);
        work(Signals::Process([
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
        ]))
        .await
    })
}

/// Leaves the process's signals as they are.
pub fn run(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(unavailable)?;
    let result = runtime.block_on(work);
    // A name lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    result
}

/// What asks a command to stop.
pub enum Signals {
    Process([Signal; 2]),
    /// Another thread does, by dropping the sender.
    Thread(watch::Receiver<()>),
}

impl Signals {
    pub async fn received(&mut self) {
        match self {
            Self::Process([terminate, interrupt]) => tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            },
            Self::Thread(receiver) => drop(receiver.changed().await),
        }
    }
}

pub struct Hangups(Signal);

impl Hangups {
    pub fn listen() -> Result<Self, Error> {
        signal(SignalKind::hangup()).map(Self).map_err(unavailable)
    }

    pub async fn received(&mut self) {
        if self.0.recv().await.is_none() {
            pending().await
        }
    }
}
