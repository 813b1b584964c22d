//! Where a sink delivers, as the runtime or the simulator provides it.

use std::time::Duration;

use binspool_log::read::Changes;
use binspool_types::change::RenderError;
use binspool_types::error::Error;

use super::Checkpoint;

/// When a target may be asked to commit.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// Whether a commit may fall inside a source transaction.
    pub splits_transactions: bool,
    /// Whether a statement takes effect at once, so that it needs a commit before and after it.
    pub isolates_statements: bool,
    /// The least time between commits while the sink keeps up.
    pub linger: Duration,
}

/// The calls come in this order: `connect`, `take_over`, then `write` and `commit` until one fails,
/// then `disconnect`. A failure of [`Transient`](binspool_types::error::Severity::Transient) severity starts
/// that over, and any other stops the sink. A call that fails may have taken effect.
///
/// Times are since 1970.
pub trait Target {
    fn manner(&self) -> Manner;

    /// Reads the checkpoint without disturbing another writer.
    fn connect(&mut self) -> Result<Option<Checkpoint>, Error>;

    /// Ends every earlier writer's right to commit, and only then reads the checkpoint.
    fn take_over(&mut self) -> Result<Option<Checkpoint>, Error>;

    fn write(&mut self, changes: &mut Changes<'_>) -> Result<(), RenderError>;

    /// Writes the line of an `undo` marker. Only a target that takes eager delivery is ever ahead.
    fn write_undo(&mut self, _line: &str) -> Result<(), Error> {
        Err(Checkpoint::unreadable())
    }

    /// Makes what was written durable, together with `checkpoint`.
    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error>;

    /// The log holds nothing more for now.
    fn caught_up(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it has a reason of its own to commit.
    fn wants_commit(&self, _now: Duration) -> bool {
        false
    }

    /// Gives up what is not committed.
    fn disconnect(&mut self);
}
