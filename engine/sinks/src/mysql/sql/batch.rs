//! Turns changes into packets of statements, and says what the target must answer to each.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use binspool_mysql::literal::LiteralWriter;
use binspool_types::bytes::bit;
use binspool_types::change::{ChangeId, Changes, Content};
use binspool_types::error::ChangeError;
use binspool_types::row::{Encoding, RowOp, TableName};
use binspool_types::value::{Result, Rows, Side};

use super::events::{AFTER_EVENTS, BEFORE_EVENTS};
use super::group::{RowGroup, StatementShape, Verb, write_condition};
use super::row::SqlRow;
use super::row::put;
use super::table::TargetTable;

const LONGEST_KEY: usize = 300;
/// Fewer bytes of rows do not pay for the three statements that events take.
const FEWEST_EVENT_BYTES: usize = 2048;
const LARGEST_KEPT: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyMode {
    /// The target has each row as the source had it, and anything else is drift.
    Exact,
    /// The target may lack rows or hold stale ones, as during a snapshot.
    Overwrite,
    /// The table gets each row as it is after its change. Deletes leave nothing.
    NewImages,
    /// The table gets each row as it was before its change.
    OldImages,
}

#[derive(Default)]
pub struct QueryPacket {
    /// Statements, each with a semicolon.
    pub sql: Vec<u8>,
    pub statements: Vec<SentStatement>,
}

pub struct SentStatement {
    pub range: Range<usize>,
    pub table: Rc<TableName>,
    pub ids: RangeInclusive<ChangeId>,
    /// How many rows it must find.
    pub expected: Option<u64>,
    /// Names the row in an error. `None` for a statement that may hold several.
    pub key: Option<String>,
    pub has_events: bool,
}

/// Inserts that go as events.
struct Inserts {
    table: Rc<TargetTable>,
    ids: RangeInclusive<ChangeId>,
}

/// The session's settings that rows depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct SessionFlags {
    /// The source has checked foreign keys already. They are on only where the log does not know what cascades.
    cascades: bool,
    /// Strict mode refuses the empty value that a lax source stores for an invalid `ENUM`.
    is_strict: bool,
}

pub struct StatementBatch {
    packet: QueryPacket,
    open: Option<(RowGroup, RangeInclusive<ChangeId>, Option<String>)>,
    /// At most one of `open` and `inserts` is set.
    inserts: Option<Inserts>,
    /// The binlog events of `inserts`.
    events: Vec<u8>,
    sends_events: bool,
    settings: SessionFlags,
    shape: StatementShape,
    /// The changes of a statement that has failed. Each gets its own, to find the one that is at fault.
    suspects: Option<RangeInclusive<ChangeId>>,
}

impl StatementBatch {
    /// What a session must have run before the first packet.
    pub const SETUP: &str = "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 0, \
        auto_increment_increment = DEFAULT, auto_increment_offset = DEFAULT, \
        sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";

    /// `sends_events` says that the session has also run [`event_setup`](super::event_setup).
    pub fn new(suspects: Option<RangeInclusive<ChangeId>>, sends_events: bool) -> Self {
        Self {
            inserts: None,
            events: Vec::new(),
            sends_events,
            packet: QueryPacket::default(),
            open: None,
            settings: SessionFlags::USUAL,
            shape: StatementShape {
                verb: Verb::Insert,
                side: Side::First,
                assigned: Vec::new(),
                compared: Vec::new(),
                is_counted: false,
                is_alone: false,
            },
            suspects,
        }
    }

    pub fn size(&self) -> usize {
        self.packet.sql.len()
            + self.open.as_ref().map_or(0, |(group, ..)| group.size())
            + self.events.len()
    }

    /// The statements so far. They leave the session as [`SETUP`](Self::SETUP) does.
    pub fn take(&mut self) -> QueryPacket {
        self.close();
        if let Some(last) = self.packet.statements.last() {
            let (table, id) = (Rc::clone(&last.table), *last.ids.end());
            self.set(SessionFlags::USUAL, &table, id);
        }
        std::mem::take(&mut self.packet)
    }

    /// Gives back the text of the packet just taken, so that the next needs no new memory.
    pub fn recycle(&mut self, mut sql: Vec<u8>) {
        if self.packet.sql.is_empty() && sql.capacity() <= LARGEST_KEPT {
            sql.clear();
            self.packet.sql = sql;
        }
    }

    /// Adds a statement that may find any number of rows. A refusal names `subject` as the row.
    pub fn add_statement(
        &mut self,
        sql: &[u8],
        table: &Rc<TableName>,
        id: ChangeId,
        subject: &str,
    ) {
        self.set(SessionFlags::USUAL, table, id);
        self.close();
        let start = self.packet.sql.len();
        self.packet.sql.extend_from_slice(sql);
        self.packet.end(start, Rc::clone(table), id..=id).key = Some(subject.to_owned());
    }

    /// `changes` are rows of `table`.
    pub fn add(
        &mut self,
        changes: &mut Changes<'_>,
        table: &Rc<TargetTable>,
        mode: ApplyMode,
        literals: &mut LiteralWriter,
    ) -> std::result::Result<(), ChangeError> {
        let (txn, first_index) = (changes.transaction.txn, changes.ordinal.index);
        let ids = (txn, changes.index())..=(txn, changes.end_index().saturating_sub(1));
        let Content::Rows(rows) = &mut changes.content else {
            return Ok(());
        };
        let head = rows.head;
        if head.op == RowOp::Insert
            && mode == ApplyMode::Exact
            && table.row_end.is_none()
            && self.add_events(rows, ids, table)
        {
            return Ok(());
        }
        if matches!(head.op, RowOp::Update | RowOp::PartialUpdate)
            && matches!(mode, ApplyMode::Exact | ApplyMode::Overwrite)
        {
            table.check_generated(head.second_columns)?;
        }
        let mut cursor = rows.cursor();
        while let Some(row) = cursor.next_row()? {
            let index = first_index.wrapping_add(row.number);
            let row = &mut SqlRow { row, literals };
            let mut change = RowStatement {
                batch: self,
                table,
                row,
                id: (txn, index),
                is_exact: mode == ApplyMode::Exact,
            };
            let Some(op) = change.current_op(head.op)? else {
                continue;
            };
            let is_update = matches!(op, RowOp::Update | RowOp::PartialUpdate);
            match (mode, op) {
                (ApplyMode::NewImages, RowOp::Delete) => Ok(()),
                (ApplyMode::NewImages, _) if is_update => {
                    change.insert(Verb::Replace, Side::Merged)
                }
                (ApplyMode::Exact, RowOp::Insert) => change.insert(Verb::Insert, Side::First),
                (ApplyMode::OldImages, _) | (_, RowOp::Insert | RowOp::Read) => {
                    change.insert(Verb::Replace, Side::First)
                }
                (_, RowOp::Update | RowOp::PartialUpdate) => change.update(!head.skips_cascades),
                (_, RowOp::Delete) => change.delete(table.deletes_cascade && !head.skips_cascades),
            }?;
        }
        Ok(())
    }

    /// False if these inserts must go as SQL.
    fn add_events(
        &mut self,
        rows: &Rows<'_>,
        ids: RangeInclusive<ChangeId>,
        table: &Rc<TargetTable>,
    ) -> bool {
        let (head, (first, last)) = (rows.head, ids.into_inner());
        let is_possible = self.sends_events
            && self.suspects.as_ref().is_none_or(|it| first > *it.end())
            && (0..table.layout.columns.len()).all(|index| bit(head.first_columns, index));
        let (true, Some(format), Some(rows)) = (is_possible, &table.events, rows.encoded()) else {
            return false;
        };
        match &mut self.inserts {
            Some(inserts) if Rc::ptr_eq(&inserts.table, table) => {
                inserts.ids = *inserts.ids.start()..=last;
            }
            _ if rows.len() < FEWEST_EVENT_BYTES => return false,
            _ => {
                self.close();
                format.begin_insert(head.timestamp, &mut self.events);
                self.inserts = Some(Inserts {
                    table: Rc::clone(table),
                    ids: first..=last,
                });
            }
        }
        self.events.extend_from_slice(rows);
        true
    }

    fn close(&mut self) {
        if let Some(Inserts { table, ids }) = self.inserts.take() {
            let format = table.events.as_ref().expect("the rows were taken for it");
            self.packet
                .add(BEFORE_EVENTS, Rc::clone(&table.name), ids.clone());
            let start = self.packet.sql.len();
            format.write_insert(&mut self.events, &mut self.packet.sql);
            self.events.clear();
            self.packet
                .end(start, Rc::clone(&table.name), ids.clone())
                .has_events = true;
            self.packet.add(AFTER_EVENTS, Rc::clone(&table.name), ids);
        }
        if let Some((group, ids, key)) = self.open.take() {
            let start = self.packet.sql.len();
            group.write(&mut self.packet.sql);
            let sent = self.packet.end(start, Rc::clone(&group.table.name), ids);
            sent.expected = group.shape.is_counted.then_some(group.rows as u64);
            sent.key = key;
        }
    }

    fn set(&mut self, settings: SessionFlags, table: &Rc<TableName>, id: ChangeId) {
        if std::mem::replace(&mut self.settings, settings) != settings {
            self.close();
            let strict = if settings.is_strict {
                "STRICT_ALL_TABLES,"
            } else {
                ""
            };
            let sql = format!(
                "SET foreign_key_checks={},sql_mode='{strict}NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'",
                u8::from(settings.cascades)
            );
            self.packet.add(&sql, Rc::clone(table), id..=id);
        }
    }
}

impl SessionFlags {
    const USUAL: Self = Self {
        cascades: false,
        is_strict: true,
    };
}

impl QueryPacket {
    fn add(&mut self, sql: &str, table: Rc<TableName>, ids: RangeInclusive<ChangeId>) {
        let start = self.sql.len();
        self.sql.extend_from_slice(sql.as_bytes());
        self.end(start, table, ids);
    }

    /// Ends the statement that was written from `start` on.
    fn end(
        &mut self,
        start: usize,
        table: Rc<TableName>,
        ids: RangeInclusive<ChangeId>,
    ) -> &mut SentStatement {
        let range = start..self.sql.len();
        self.sql.push(b';');
        self.statements.push_mut(SentStatement {
            range,
            table,
            ids,
            expected: None,
            key: None,
            has_events: false,
        })
    }
}

/// One row on its way into the batch.
struct RowStatement<'a, 'row, 'bytes> {
    batch: &'a mut StatementBatch,
    table: &'a Rc<TargetTable>,
    row: &'a mut SqlRow<'row, 'bytes>,
    id: ChangeId,
    is_exact: bool,
}

impl RowStatement<'_, '_, '_> {
    fn start(&mut self, verb: Verb, side: Side) -> &mut StatementShape {
        let shape = &mut self.batch.shape;
        (shape.verb, shape.side) = (verb, side);
        (shape.is_counted, shape.is_alone) = (false, false);
        shape.assigned.clear();
        shape.compared.clear();
        shape
    }

    /// What the change does to the row's current version. `None` if it is about an earlier one.
    fn current_op(&mut self, op: RowOp) -> Result<Option<RowOp>> {
        let Some(end) = self.table.row_end else {
            return Ok(Some(op));
        };
        if self.row.row.is_history(Side::First, end)? {
            return Ok(None);
        }
        Ok(Some(
            if op == RowOp::Update && self.row.row.is_history(Side::Merged, end)? {
                RowOp::Delete
            } else {
                op
            },
        ))
    }

    fn insert(&mut self, verb: Verb, side: Side) -> Result {
        self.start(verb, side);
        for (nth, column) in self.table.columns.iter().enumerate() {
            if !column.is_generated
                && self.row.has(side, column.index)
                && !self.row.is_empty_geometry(side, column)?
            {
                self.batch.shape.assigned.push(nth);
            }
        }
        self.push(false)
    }

    fn update(&mut self, may_cascade: bool) -> Result {
        let table = self.table;
        self.start(Verb::Update, Side::Second);
        let shape = &mut self.batch.shape;
        (shape.is_counted, shape.is_alone) = (self.is_exact, !table.has_plain_key);
        let (mut cascades, mut moves, mut is_whole) = (false, false, !table.key.is_empty());
        for (nth, column) in table.columns.iter().enumerate() {
            is_whole &= column.is_generated || self.row.has(Side::Merged, column.index);
            if !self.row.is_assigned(column.index)? {
                continue;
            }
            let is_key = table.key.contains(&nth);
            (cascades, moves) = (cascades || may_cascade && column.cascades, moves || is_key);
            shape.is_alone |= is_key || column.is_constrained || !column.fits_case();
            if !column.is_generated {
                shape.assigned.push(nth);
                // Without a key, the condition holds every column already.
                let is_known = !table.key.is_empty() && self.row.has(Side::First, column.index);
                if self.is_exact && is_known && !is_key && column.shows_drift() {
                    shape.compared.push(nth);
                }
            }
        }
        if !self.is_exact && !is_whole && table.has_key() {
            self.make_room()?;
        }
        if self.is_exact || !is_whole {
            return self.push(cascades);
        }
        if cascades {
            self.push(true)?;
        }
        if moves {
            self.delete(false)?;
        }
        self.insert(Verb::Replace, Side::Merged)
    }

    /// A partial image cannot replace a row, so this deletes the stale ones that have the update's unique values.
    fn make_room(&mut self) -> Result {
        let table = self.table;
        for unique in &table.unique_keys {
            let columns = || unique.iter().map(|&nth| &table.columns[nth]);
            if !unique
                .iter()
                .any(|nth| self.batch.shape.assigned.contains(nth))
                || !columns().all(|it| self.row.has(Side::Merged, it.index))
            {
                continue;
            }
            let mut sql = format!("DELETE FROM {} WHERE ", table.quoted).into_bytes();
            for column in columns() {
                put(&mut sql, [&column.quoted, "="]);
                self.row.write(Side::Merged, column.index, &mut sql)?;
                put(&mut sql, [" AND "]);
            }
            put(&mut sql, ["NOT ("]);
            write_condition(table, self.row, Side::First, &mut sql)?;
            sql.push(b')');
            self.batch
                .add_statement(&sql, &table.name, self.id, "the new values of a unique key");
        }
        Ok(())
    }

    fn delete(&mut self, cascades: bool) -> Result {
        let (is_counted, is_alone) = (self.is_exact, cascades || !self.table.has_plain_key);
        let shape = self.start(Verb::Delete, Side::First);
        (shape.is_counted, shape.is_alone) = (is_counted, is_alone);
        self.push(cascades)
    }

    /// Adds the row in the batch's shape.
    fn push(&mut self, cascades: bool) -> Result {
        let (batch, table, id) = (&mut *self.batch, self.table, self.id);
        let mut is_strict = !table.is_lax;
        for (nth, column) in table.columns.iter().enumerate().filter(|(_, it)| {
            matches!(
                it.encoding,
                Encoding::Enum { .. } | Encoding::Geometry { .. }
            )
        }) {
            let side = batch.shape.side;
            is_strict &= match batch.shape.verb {
                Verb::Insert | Verb::Replace if self.row.is_empty_geometry(side, column)? => false,
                _ => {
                    !(batch.shape.assigned.contains(&nth) && self.row.lacks_label(side, column)?)
                }
            };
        }
        batch.set(
            SessionFlags {
                cascades,
                is_strict,
            },
            &table.name,
            id,
        );
        let is_suspect = batch.suspects.as_ref().is_some_and(|it| it.contains(&id));
        batch.shape.is_alone |= is_suspect;
        if let Some((group, ids, _)) = &mut batch.open
            && Rc::ptr_eq(&group.table, table)
            && group.shape == batch.shape
            && group.add(self.row)?
        {
            *ids = *ids.start()..=id;
            return Ok(());
        }
        batch.close();
        let mut key = Vec::new();
        if is_suspect {
            let side = if batch.shape.side == Side::Merged {
                Side::Merged
            } else {
                Side::First
            };
            // An insert under a minimal image may lack a part of its key.
            let _ = write_condition(table, self.row, side, &mut key);
            key.truncate(LONGEST_KEY);
        }
        let key = is_suspect.then(|| String::from_utf8_lossy(&key).replace("<=>", "="));
        let mut group = RowGroup::new(table, &batch.shape);
        group.add(self.row)?;
        batch.open = Some((group, id..=id, key));
        Ok(())
    }
}
