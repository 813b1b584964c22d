//! Lets a thread use the connections that are written for tokio.

use std::io;
use std::time::Duration;

use binspool_types::error::Error;
use rustix::net::sockopt;
use tokio::runtime::{Builder, Runtime};

use crate::network::NetStream;

pub struct EventLoop(Option<Runtime>);

impl EventLoop {
    pub fn new() -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_all().build();
        runtime.map(Some).map(Self).map_err(|error| {
            Error::transient(
                format!("cannot set up an event loop: {error}"),
                "Check the limit on open files",
            )
        })
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.0
            .as_ref()
            .expect("only the drop takes it")
            .block_on(work)
    }
}

impl Drop for EventLoop {
    /// A name lookup cannot be cancelled, and must not be waited for.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Finds a dead peer within a minute. A statement may take hours, so silence proves nothing.
pub fn keep_alive(stream: &NetStream) -> io::Result<()> {
    let socket = stream.socket();
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(20))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(10))?;
    // No probe is sent while data waits for its acknowledgement.
    // This also ends a connection to a live peer whose receive window stays full for as long.
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(socket, 60_000)?;
    Ok(sockopt::set_tcp_keepcnt(socket, 4)?)
}

/// Turns an I/O error into a transient one, unless it wraps an [`Error`].
pub fn unreachable(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::transient(
            format!("the connection failed: {error}"),
            "Check the host, the port and the firewall, and that the server runs",
        )
    })
}
