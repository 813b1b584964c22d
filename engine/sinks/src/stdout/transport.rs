//! What the stdout sink needs of its output and of its cursor.

use std::io;

use binspool_log::read::Entry;
use binspool_types::error::{ChangeError, Error};

/// An output for lines that may be a pipe. Its own failures are [`ChangeError::Output`].
pub trait Pipe {
    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError>;

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError>;

    /// Returns how many bytes have gone into the pipe, once all have. `None` if a failure has lost some.
    fn flush(&mut self) -> Result<Option<u64>, ChangeError>;

    /// How many bytes have left the pipe, or all if it is none.
    fn taken(&mut self) -> io::Result<u64>;

    /// Fails with `BrokenPipe` if the reader leaves first, and with `TimedOut` soon after a signal.
    fn wait_until_taken(&mut self) -> io::Result<()>;

    /// If the output is a file, a cursor must not outlive the lines before it in a power loss.
    fn sync(&mut self) -> io::Result<()>;

    fn is_closed(&mut self) -> bool;
}

pub trait CursorStore {
    /// The next transaction, and whether uncommitted changes of it may have been printed.
    fn position(&self) -> (u64, bool);

    /// A failure only means repeats, so the store reports it and delivery goes on.
    fn advance(&mut self, next_txn: u64);

    fn set(&mut self, next_txn: u64, is_ahead: bool) -> Result<(), Error>;
}
