//! What binlog transactions do to snapshots. The assembler reports each one's rows, DDL and end here.

use binspool_log::storage::{CopyChange, Copying, LogSizes, Prepared, columns};
use binspool_mysql::binlog::RowsStart;
use binspool_mysql::binlog::table_map::MapParts;
use binspool_mysql::schema::{Ddl, TableEffect};
use binspool_types::definition::same_name;
use binspool_types::error::Malformed;
use binspool_types::gtid::Gtid;
use binspool_types::invariant;
use binspool_types::row::{Cascades, Outline, Reference, RowOp, TableName};
use binspool_types::xa::XaId;

use super::chunk_writer::ChunkWriter;
use super::context::SnapshotContext;
use super::parent_watch::ParentWatch;
use super::queue::{SnapshotQueue, wants_copy_of};
use super::watch::{self, ChangedKeys, Watch};
use crate::notice::Notice;
use crate::spool::Spool;

/// The keys of a chunk's window may take as much memory as so many frames, and at least `MIN_KEY_BYTES`.
const KEY_FRAMES: usize = 4;
const MIN_KEY_BYTES: usize = 2 << 10;

/// The state of snapshots that belongs to one opening of the log.
pub struct SnapshotTracker {
    queue: SnapshotQueue,
    watch: Watch,
    chunk: ChunkWriter,
}

/// What the open transaction does to snapshots if it commits.
#[derive(Default)]
pub struct SnapshotEffects {
    pub copies: Vec<CopyChange>,
    /// An update with a partial image may have changed a row's key.
    pub moves_parts: bool,
    changed: ChangedKeys,
}

impl SnapshotEffects {
    /// For a transaction that goes on after a restart, which has lost the keys that it changed.
    pub fn resume(copies: Vec<CopyChange>, moves_parts: bool) -> Self {
        Self {
            copies,
            moves_parts,
            changed: ChangedKeys::unsure(),
        }
    }

    /// Some of the transaction's rows have been taken back.
    pub fn note_rewind(&mut self) {
        self.changed.note_rewind();
    }

    /// All of the transaction has been taken back.
    pub fn clear(&mut self) {
        self.changed = ChangedKeys::default();
        self.copies.clear();
    }
}

impl SnapshotTracker {
    pub fn new(sizes: LogSizes) -> Self {
        Self {
            queue: SnapshotQueue::default(),
            watch: Watch::new(MIN_KEY_BYTES.max(KEY_FRAMES * sizes.frame)),
            chunk: ChunkWriter::default(),
        }
    }

    pub fn context<'a>(
        &'a mut self,
        spool: &'a mut Spool,
        is_between_transactions: bool,
    ) -> SnapshotContext<'a> {
        SnapshotContext {
            spool,
            queue: &mut self.queue,
            watch: &mut self.watch,
            chunk: &mut self.chunk,
            is_between_transactions,
        }
    }

    /// While this holds, no binlog transaction may start.
    #[inline]
    pub fn wants_tail(&self) -> bool {
        self.chunk.wants_tail()
    }

    /// Whether the snapshot wants the tail, or a copy has to commit at the point that the log has reached.
    #[inline]
    pub fn holds_binlog(&self, spool: &Spool) -> bool {
        self.wants_tail()
            || self
                .chunk
                .stop_at
                .as_ref()
                .is_some_and(|at| spool.has_reached(at))
    }

    #[inline]
    pub fn has_work(&self, spool: &Spool) -> bool {
        self.queue.has_work(spool)
    }

    /// How many tables wait for their copy to begin.
    pub fn tables_waiting(&self, spool: &Spool) -> usize {
        self.queue.waiting.len()
            + spool.log.state.copies.requested.len()
            + spool.log.state.copies.owed.len()
    }

    pub fn first_waiting(&self, spool: &Spool) -> Vec<TableName> {
        const MOST: usize = 100;
        self.queue
            .waiting
            .iter()
            .take(MOST)
            .filter(|it| wants_copy_of(spool, it))
            .cloned()
            .collect()
    }

    pub fn skip_rows(&mut self) {
        self.watch.skip();
    }

    /// `record` is the table's `Columns` record.
    #[inline]
    pub fn start_rows(
        &mut self,
        spool: &Spool,
        map: &MapParts<'_>,
        outline: &Outline<'_>,
        record: &[u8],
        rows: &RowsStart<'_>,
        effects: &mut SnapshotEffects,
    ) -> Result<(), Malformed> {
        effects.moves_parts |= watch::moves_parts(outline, rows);
        self.watch
            .unchanged_tables
            .retain(|it| !spool.dialect.is_same_table(it, &map.name()));
        if let Some(pin) = &self.watch.pin {
            effects.changed.meets_pin |= spool.dialect.is_same_table(&pin.table, &map.name());
        }
        if let Some(copying) = &spool.log.state.copies.current
            && spool.dialect.is_same_table(&copying.table, &map.name())
        {
            let layout = columns::decode(record, map.name())?;
            self.watch
                .start(copying, &layout, rows, &mut effects.changed);
        }
        Ok(())
    }

    /// The rows may cascade.
    pub fn start_parent_rows(
        &mut self,
        spool: &Spool,
        cascades: &Cascades,
        record: &[u8],
        rows: &RowsStart<'_>,
        effects: &mut SnapshotEffects,
    ) -> Result<(), Malformed> {
        let is_update = rows.op != RowOp::Delete;
        effects.moves_parts |= is_update && cascades.references.iter().any(Reference::moves_child);
        let is_child = |table: &TableName| cascades.references.iter().any(|it| it.child == *table);
        self.watch.unchanged_tables.retain(|it| !is_child(it));
        let pinned = self.watch.pin.as_ref().map(|it| &it.table);
        let watched = pinned.or(spool.log.state.copies.current.as_ref().map(|it| &it.table));
        let mut into_watched = cascades
            .references
            .iter()
            .filter(|it| Some(&it.child) == watched)
            .peekable();
        if into_watched.peek().is_none() {
            return Ok(());
        }
        match is_update {
            false => effects.changed.note_cascade(false),
            true => {
                let layout = columns::decode(record, cascades.root.clone())?;
                self.watch.parent = Some(ParentWatch::new(
                    &layout,
                    cascades,
                    rows,
                    into_watched.any(Reference::moves_child),
                ));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn push_rows(
        &mut self,
        bytes: &[u8],
        effects: &mut SnapshotEffects,
    ) -> Result<(), Malformed> {
        if let Some(parent) = &mut self.watch.parent
            && parent.push(bytes)?
        {
            effects.changed.note_cascade(parent.moves_children);
        }
        self.watch.push(bytes, &mut effects.changed)?;
        invariant!(
            effects.moves_parts || !effects.changed.has_moves(),
            "a restart would know that rows have moved"
        );
        Ok(())
    }

    /// Call this once the catalog has taken the statement in.
    pub fn follow_ddl(&mut self, ddl: &Ddl, spool: &Spool, effects: &mut SnapshotEffects) {
        self.queue.ddl_count += u64::from(
            self.queue
                .next
                .as_ref()
                .is_some_and(|it| ddl.may_affect(it)),
        );

        self.watch.spoil(|table| ddl.may_affect(table));
        let (copies, is_on) = (&spool.log.state.copies, spool.policy.copies.is_some());
        if !is_on && copies.is_empty() {
            return;
        }
        let current = copies.current.as_ref();
        if current.is_some_and(|it| ddl.may_affect(&it.table)) {
            effects.changed.is_unsure = true;
            self.watch.forget_prepared();
            self.queue.is_redefined = true;
        }
        let captures = |table| spool.policy.filter.captures(table);
        let forget = |table: &TableName| CopyChange::Forgotten(table.clone());
        for effect in &ddl.table_effects {
            effects.copies.extend(match effect {
                TableEffect::Created(table) if is_on && captures(table) => {
                    Some(CopyChange::Done(table.clone()))
                }
                // A table that may be new is copied, which is cheap and right either way.
                TableEffect::ProbablyCreated(_) => None,
                TableEffect::ColumnReplaced(table, column) => current
                    .filter(|it| {
                        it.table == *table
                            && it
                                .key_columns
                                .iter()
                                .any(|[name, _]| same_name(name, column))
                    })
                    .map(|_| CopyChange::Restarted),
                TableEffect::Renamed(from, to) if captures(to) => {
                    Some(CopyChange::Renamed(from.clone(), to.clone()))
                }
                TableEffect::Created(table)
                | TableEffect::Renamed(table, _)
                | TableEffect::Ended(table) => Some(forget(table)),
                TableEffect::DatabaseEnded(db) => Some(CopyChange::DatabaseForgotten(db.clone())),
                TableEffect::Collated(table) => current
                    .filter(|it| it.table == *table && it.has_text_key())
                    .map(|_| CopyChange::Restarted),
            });
        }
        self.queue.follow_ddl(ddl, spool);
    }

    /// An XA transaction commits whose rows the log may lack. If `--snapshot` covers every captured
    /// table, copying them again makes up for that, and this returns true.
    pub fn recopy_after_xa(
        &mut self,
        id: &XaId,
        spool: &mut Spool,
        effects: &mut SnapshotEffects,
    ) -> bool {
        self.watch.note_xa_commit(id);
        self.watch.spoil(|_| true);
        effects.changed = ChangedKeys::unsure();
        if spool.policy.copies.as_ref() != Some(&spool.policy.filter) {
            return false;
        }
        let copies = &spool.log.state.copies;
        effects.copies.push(CopyChange::Requested {
            number: copies.last_request,
            tables: copies.tables().cloned().collect(),
        });
        spool.notices.push_back(Notice::CopyingAfterXa(id.clone()));
        true
    }

    /// `XA PREPARE`: the changed keys count only at the commit.
    pub fn prepare(&mut self, id: &XaId, copying: Option<&Copying>, effects: &mut SnapshotEffects) {
        if copying.is_some() {
            self.watch.prepare(id, std::mem::take(&mut effects.changed));
        }
    }

    /// `XA COMMIT`, or `XA ROLLBACK` if `commits` is `None`.
    pub fn resolve(
        &mut self,
        id: &XaId,
        commits: Option<&Prepared>,
        effects: &mut SnapshotEffects,
    ) {
        // Whether a read view has an XA commit does not follow from the binlog's position.
        self.watch.spoil(|_| commits.is_some());
        let is_unsure = effects.changed.is_unsure;
        effects.changed = self.watch.resolve(id, commits);
        effects.changed.is_unsure |= is_unsure;
    }

    /// Returns what the transaction's commit record must change in the stored state of snapshots.
    #[inline]
    pub fn commit(
        &mut self,
        copying: Option<&Copying>,
        gtid: Option<&Gtid>,
        mut effects: SnapshotEffects,
    ) -> Vec<CopyChange> {
        for change in &effects.copies {
            if let CopyChange::Owed(owed) = change {
                self.watch.spoil(|table| table == owed);
            }
        }
        if let Some(pin) = &mut self.watch.pin {
            pin.pass(gtid, effects.changed.meets_pin);
        }
        if let Some(copying) = copying {
            effects
                .copies
                .extend(self.watch.commit(effects.changed, copying));
        }
        effects.copies
    }
}
