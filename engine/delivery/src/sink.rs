//! What a sink implements. The driver decides when each method is called.

use std::collections::BTreeSet;
use std::time::Duration;

use binspool_log::read::Entry;
use binspool_types::change::ChangeId;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;

use crate::Fills;
use crate::checkpoint::Checkpoint;

/// When a session may be asked to commit.
#[derive(Clone, Copy, Debug)]
pub struct CommitPolicy {
    /// Whether a commit may fall inside a source transaction.
    pub splits_transactions: bool,
    /// Whether a statement takes effect at once, so that it needs a commit before and after it.
    pub isolates_statements: bool,
    /// The least time between commits while the sink keeps up.
    pub linger: Duration,
}

/// One process's access to a target. It outlives its sessions.
///
/// After a [`Transient`](binspool_types::error::Severity::Transient) failure here or in a session, the
/// driver starts over with `read_checkpoint`. Any other failure stops the sink. A call that fails
/// may have taken effect.
pub trait Sink {
    /// Reads the checkpoint without disturbing another writer.
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error>;

    /// Ends every earlier writer's right to commit, and only then reads the checkpoint.
    fn take_over(&mut self) -> Result<Takeover, Error>;

    /// After a transient failure: how long the target has asked to be left alone.
    fn take_wait(&mut self) -> Duration {
        Duration::ZERO
    }
}

pub struct Takeover {
    pub session: Box<dyn SinkSession>,
    pub checkpoint: Option<Checkpoint>,
}

/// The right to write to a target. Dropping it gives up what is not committed. Times are since 1970.
pub trait SinkSession {
    fn commit_policy(&self) -> CommitPolicy;

    /// Looks at changes before they are written. What it asks for here is durable by then, where a commit
    /// is allowed. Returns whether they need a commit before and after them. It may end a run of rows early,
    /// and the next `write` then gets just those.
    fn prepare(&mut self, _entry: &mut Entry<'_>, _fills: &mut Fills) -> Result<bool, ChangeError> {
        Ok(false)
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError>;

    /// The tables that the target should have and lacks. The log has had every row of those in `whole`.
    fn missing_tables(&mut self, _whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        Ok(Vec::new())
    }

    /// The source's tables that the target has.
    fn held_tables(&mut self) -> Result<Vec<TableName>, Error> {
        Ok(Vec::new())
    }

    /// Shows changes that the target already has, of the transaction that it holds in part.
    fn skip(&mut self, _entry: &Entry<'_>) {}

    /// Writes the `undo` marker for `txn`. Only a sink that takes eager delivery is ever asked to.
    fn write_undo(&mut self, _txn: u64) -> Result<(), ChangeError> {
        Err(Checkpoint::unreadable().into())
    }

    /// False if the target sees changes only at a commit, which then stands in for `flush`.
    fn can_flush(&self) -> bool {
        true
    }

    /// Waits until the target has accepted or refused all that was written.
    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// After a refusal: a change that is not later than the one at fault, if the session knows one.
    fn first_suspect(&self) -> Option<ChangeId> {
        None
    }

    /// Makes what was written durable, together with `checkpoint`.
    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error>;

    /// How many values the target has committed in another form, since it cannot hold them as they are.
    fn changed_values(&self) -> u64 {
        0
    }

    /// The log holds nothing more for now.
    fn caught_up(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the session has a reason of its own to commit.
    fn wants_commit(&self, _now: Duration) -> bool {
        false
    }

    /// The last call, unless the process dies. It also follows a failure.
    fn close(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
