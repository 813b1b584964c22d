//! Watches the driver's calls to a sink. A false checkpoint does harm only if a crash follows it, so each is judged at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Fills, Sink, SinkSession, Takeover};
use binspool_log::read::Entry;
use binspool_types::change::{Content, Statement, StatementKind, Unlogged};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;

use crate::model::server::FIRST_POSITION;

/// # Panics
/// If a checkpoint does not fit what was written, or the checkpoint before it.
pub struct AuditedSink {
    pub sink: Box<dyn Sink>,
    /// Whether each checkpoint must say where a new log would start.
    pub needs_source: bool,
    /// Whether a snapshot, DDL or a sink may have called for a copy.
    pub may_copy: Rc<Cell<bool>>,
    pub probe: Rc<Probe>,
}

#[derive(Default)]
pub struct Probe {
    /// How often a session has undone uncommitted changes that it wrote itself.
    pub undos: Cell<u64>,
    /// What the target holds, as far as the latest session knows.
    pub stored: RefCell<Option<Checkpoint>>,
    /// Makes `caught_up` fail, as if someone else had altered a table of the target.
    pub is_surprised: Cell<bool>,
}

struct AuditedSession {
    session: Box<dyn SinkSession>,
    needs_source: bool,
    may_copy: Rc<Cell<bool>>,
    probe: Rc<Probe>,
    /// The tables that this session has written a copy of, and that the log must still know as copied.
    copied_tables: BTreeSet<TableName>,
    /// The `txn` and the `index` that follow the last write, and whether that ended its transaction.
    written: Option<(u64, u64, bool)>,
}

impl Sink for AuditedSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.sink.read_checkpoint()
    }

    fn take_wait(&mut self) -> Duration {
        self.sink.take_wait()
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
            may_copy: self.may_copy.clone(),
            probe: self.probe.clone(),
            copied_tables: BTreeSet::new(),
            written: None,
        });
        Ok(Takeover {
            session,
            checkpoint,
        })
    }
}

impl AuditedSession {
    /// The log forgets the copy of a table that DDL drops, replaces, or renames out of the capture.
    fn follow_ddl(&mut self, ddl: &Statement, fills: &Fills) {
        let creates_database = ddl.kind == StatementKind::CreateDatabase;
        if ddl.kind == StatementKind::DropDatabase || creates_database && ddl.schema.replaces {
            self.copied_tables.retain(|table| table.db != ddl.db);
        }
        for change in &ddl.schema.tables {
            let was_copied = change
                .old_name
                .as_ref()
                .is_some_and(|old| self.copied_tables.remove(old));
            let Some(new) = &change.new_name else {
                continue;
            };
            // After DDL that capture cannot follow, the name may mean another table.
            let is_same_table =
                !ddl.schema.replaces && !change.unlogged.contains(&Unlogged::Unknown);
            if was_copied && is_same_table && ddl.tables.contains(new) && fills.delivers(new) {
                self.copied_tables.insert(new.clone());
            } else {
                self.copied_tables.remove(new);
            }
        }
    }

    fn check(&self, new: &Checkpoint) {
        self.may_copy.update(|it| it || !new.wanted.is_empty());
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
            self.may_copy.get() || !knows_of_copies,
            "a checkpoint speaks of copies that there never were"
        );
        assert!(
            knows_of_copies || self.copied_tables.is_empty() || !self.needs_source,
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

    fn prepare(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<bool, ChangeError> {
        self.session.prepare(entry, fills)
    }

    fn missing_tables(&mut self, whole: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        self.session.missing_tables(whole)
    }

    fn held_tables(&mut self) -> Result<Vec<TableName>, Error> {
        self.session.held_tables()
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError> {
        let changes = &entry.changes;
        let (txn, is_last) = (changes.transaction.txn, changes.ordinal.last);

        self.written = Some((txn, changes.end_index(), is_last));
        if let Content::Rows(rows) = &changes.content {
            let is_copy = changes.transaction.is_copy;
            // A sink ignores updates of missing rows while a table fills, so a wrong answer would hide lost rows.
            let may_lack_rows = fills.is_filling(&rows.table.layout.name, entry.state);
            assert!(
                if is_copy {
                    may_lack_rows || !self.needs_source
                } else {
                    !may_lack_rows
                        || self.may_copy.get()
                        || fills.is_wanted(&rows.table.layout.name)
                        || entry.state.state().is_none()
                },
                "a sink is told wrongly whether its table is whole"
            );
            assert_eq!(
                is_copy,
                changes.transaction.copy_digest != 0,
                "each chunk has a name"
            );
            let current = entry
                .state
                .state()
                .and_then(|it| it.copies.current.as_ref());
            if is_copy && current.is_some_and(|it| it.audience.is_empty()) {
                self.copied_tables.insert(rows.table.layout.name.clone());
            }
        }
        if let Content::Statement(statement) = &changes.content
            && !statement.kind.is_marker()
        {
            self.follow_ddl(statement, fills);
        }
        self.session.write(entry, fills)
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

    fn can_flush(&self) -> bool {
        self.session.can_flush()
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.session.flush()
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
