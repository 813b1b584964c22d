//! Watches the driver's calls to a sink. A false checkpoint does harm only if a crash follows it, so each is judged at once.

use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Sink, SinkSession, Takeover};
use binspool_log::read::Entry;
use binspool_types::error::{ChangeError, Error};

use crate::model::server::FIRST_POSITION;

/// # Panics
/// If a checkpoint does not fit what was written, or the checkpoint before it.
pub struct AuditedSink {
    pub sink: Box<dyn Sink>,
    /// Whether each checkpoint must say where a new log would start.
    pub needs_source: bool,
}

struct AuditedSession {
    session: Box<dyn SinkSession>,
    needs_source: bool,
    stored: Option<Checkpoint>,
    /// The `txn` and the `index` that follow the last write, and whether that ended its transaction.
    written: Option<(u64, u64, bool)>,
}

impl Sink for AuditedSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.sink.read_checkpoint()
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        let Takeover {
            session,
            checkpoint,
        } = self.sink.take_over()?;
        let session = Box::new(AuditedSession {
            session,
            needs_source: self.needs_source,
            stored: checkpoint.clone(),
            written: None,
        });
        Ok(Takeover {
            session,
            checkpoint,
        })
    }
}

impl AuditedSession {
    fn check(&self, new: &Checkpoint) {
        if let Some((txn, index, is_last)) = self.written.filter(|_| new.ahead.is_none()) {
            assert!(
                (new.txn, new.index) >= (txn, index) && (is_last || new.txn == txn),
                "after a write up to {txn}.{index}, the checkpoint is at {}.{}",
                new.txn,
                new.index
            );
        }
        assert_eq!(new.index > 0, new.open.is_some(), "a part has a name");
        assert!(
            !self.needs_source || new.source.is_some() && new.restart.is_some(),
            "a checkpoint does not say where the source stood"
        );
        let Some(old) = &self.stored else { return };
        if old.log != new.log
            && let Some((old, new)) = old.source.as_ref().zip(new.source.as_ref())
        {
            // No transaction lies among a file's first events.
            let is_file_start =
                new.position.file == old.position.file && new.position.offset == FIRST_POSITION;
            assert!(
                new.covers(old) || is_file_start,
                "another log goes back from {old} to {new}"
            );
        }
        if (&old.log, old.epoch, old.txn) == (&new.log, new.epoch, new.txn)
            && let Some((old, new)) = old.digest.zip(new.digest)
        {
            assert_eq!(old, new, "one place in the log has two digests");
        }
    }
}

impl SinkSession for AuditedSession {
    fn commit_policy(&self) -> CommitPolicy {
        self.session.commit_policy()
    }

    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        let changes = &entry.changes;
        let (txn, is_last) = (changes.transaction.txn, changes.ordinal.last);
        self.written = Some((txn, changes.end_index(), is_last));
        self.session.write(entry)
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.session.skip(entry);
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        self.written = None;
        self.session.write_undo(txn)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        self.check(checkpoint);
        self.stored = Some(checkpoint.clone());
        self.session.commit(checkpoint, now)
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        self.session.caught_up()
    }

    fn wants_commit(&self, now: Duration) -> bool {
        self.session.wants_commit(now)
    }

    fn close(&mut self) -> Result<(), Error> {
        self.session.close()
    }
}
