//! Watches the driver's calls to a sink. A false checkpoint does harm only if a crash follows it, so each is judged at once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Sink, SinkSession, Takeover};
use binspool_log::read::Entry;
use binspool_types::change::Content;
use binspool_types::error::{ChangeError, Error};

use crate::model::server::FIRST_POSITION;

/// # Panics
/// If a checkpoint does not fit what was written, or the checkpoint before it.
pub struct AuditedSink {
    pub sink: Box<dyn Sink>,
    /// Whether each checkpoint must say where a new log would start.
    pub needs_source: bool,
    pub has_snapshots: bool,
    pub probe: Rc<Probe>,
}

#[derive(Default)]
pub struct Probe {
    /// How often a session has taken back what it had itself written ahead.
    pub undos: Cell<u64>,
    /// What the target holds, as far as the latest session knows.
    pub stored: RefCell<Option<Checkpoint>>,
    /// The session finds that its target is not as it has left it.
    pub is_surprised: Cell<bool>,
}

struct AuditedSession {
    session: Box<dyn SinkSession>,
    needs_source: bool,
    has_snapshots: bool,
    probe: Rc<Probe>,
    has_written_copy: bool,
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
        self.probe.stored.replace(checkpoint.clone());
        let session = Box::new(AuditedSession {
            session,
            needs_source: self.needs_source,
            has_snapshots: self.has_snapshots,
            probe: self.probe.clone(),
            has_written_copy: false,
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
        let knows_of_copies = new.copied > 0 || !new.copying.is_empty();
        assert!(
            if self.has_snapshots {
                knows_of_copies || !self.has_written_copy || !self.needs_source
            } else {
                !knows_of_copies
            },
            "a checkpoint is wrong about snapshots"
        );
        let Some(old) = &*self.probe.stored.borrow() else {
            return;
        };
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
        if let Content::Rows(rows) = &changes.content {
            let is_copy = changes.transaction.is_copy;
            // A copy that may lack rows takes an update of a missing one without a word.
            let may_lack_rows = entry.state.may_lack_rows(&rows.table.layout.name, None);
            assert!(
                if is_copy {
                    may_lack_rows || !self.needs_source
                } else {
                    !may_lack_rows || self.has_snapshots
                },
                "a sink is told wrongly whether its table is whole"
            );
            assert_eq!(
                is_copy,
                changes.transaction.copy_digest != 0,
                "each chunk has a name"
            );
            self.has_written_copy |= is_copy;
        }
        self.session.write(entry)
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.session.skip(entry);
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        if self.written.take().is_some() {
            self.probe.undos.update(|undos| undos + 1);
        }
        self.session.write_undo(txn)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        self.check(checkpoint);
        self.probe.stored.replace(Some(checkpoint.clone()));
        self.session.commit(checkpoint, now)
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        if self.probe.is_surprised.get() {
            return Err(Error::needs_person("a table differs", "Alter it"));
        }
        self.session.caught_up()
    }

    fn wants_commit(&self, now: Duration) -> bool {
        self.session.wants_commit(now)
    }

    fn close(&mut self) -> Result<(), Error> {
        self.session.close()
    }
}
