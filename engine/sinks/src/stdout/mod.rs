//! The `stdout` sink, which `read` and `decode` print through too. It delivers at least once: its
//! checkpoint is a cursor, which never passes lines that are still in the pipe.

mod client;
mod sink;
pub mod transport;

pub use self::client::StandardOutput;
pub use self::sink::StdoutSink;
