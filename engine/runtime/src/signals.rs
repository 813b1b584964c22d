//! The event loop of a command, and the signals that stop it: SIGTERM and SIGINT.

use std::io;

use binspool_types::error::Error;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub fn block_on(work: impl AsyncFnOnce(Signals) -> Result<(), Error>) -> Result<(), Error> {
    let unavailable = |error: io::Error| {
        Error::transient(
            format!("cannot set up the event loop: {error}"),
            "Check the limit on open files",
        )
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(unavailable)?;
    let result = runtime.block_on(async {
        let listen = |kind| signal(kind).map_err(unavailable);
        work(Signals([
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
        ]))
        .await
    });
    // A name lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    result
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
