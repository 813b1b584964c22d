//! Turns changes into packets of statements, and says what the target must answer to each.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use binspool_formats::{Side, SqlRow};
use binspool_log::read::{Changes, Subject};
use binspool_types::bytes::bit;
use binspool_types::change::{RenderError, RowsHead};
use binspool_types::row::{Encoding, RowOp};
use binspool_types::value::Result;

use super::events::{AFTER_EVENTS, BEFORE_EVENTS};
use super::group::{Group, Shape, Verb, write_condition};
use super::table::Table;

const LONGEST_KEY: usize = 300;
/// Fewer bytes of rows do not pay for the three statements that events take.
const FEWEST_EVENT_BYTES: usize = 2048;
const LARGEST_KEPT: usize = 1 << 20;

/// A change's `txn` and `index`.
pub type Place = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The target has each row as the source had it, and anything else is drift.
    Exact,
    /// It may lack rows or hold stale ones, as during a snapshot.
    Overwrite,
}

#[derive(Default)]
pub struct Packet {
    /// Statements, each with a semicolon.
    pub sql: Vec<u8>,
    pub statements: Vec<Sent>,
}

pub struct Sent {
    pub range: Range<usize>,
    pub table: Rc<Table>,
    pub places: RangeInclusive<Place>,
    /// How many rows it must find.
    pub expected: Option<u64>,
    /// Known for a suspect.
    pub key: Option<String>,
    pub has_events: bool,
}

/// Inserts that go as events.
struct Inserts {
    table: Rc<Table>,
    places: RangeInclusive<Place>,
}

/// The session's settings that rows depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Settings {
    /// The source has checked foreign keys already. They are on only for cascades, which no binlog holds.
    cascades: bool,
    /// Strict mode refuses the empty value that a lax source stores for an invalid `ENUM`.
    is_strict: bool,
}

pub struct Batch {
    packet: Packet,
    open: Option<(Group, RangeInclusive<Place>, Option<String>)>,
    /// At most one of the two is open.
    inserts: Option<Inserts>,
    /// Those of `inserts`.
    events: Vec<u8>,
    sends_events: bool,
    settings: Settings,
    shape: Shape,
    /// The changes of a statement that has failed. Each gets its own, to find the one that is at fault.
    suspects: Option<RangeInclusive<Place>>,
}

impl Batch {
    /// What a session must have run before the first packet.
    pub const SETUP: &str = "SET NAMES utf8mb4, time_zone = '+00:00', foreign_key_checks = 0, \
        auto_increment_increment = DEFAULT, auto_increment_offset = DEFAULT, \
        sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";

    /// `sends_events` says that the session has also run [`event_setup`](super::event_setup).
    pub fn new(suspects: Option<RangeInclusive<Place>>, sends_events: bool) -> Self {
        Self {
            inserts: None,
            events: Vec::new(),
            sends_events,
            packet: Packet::default(),
            open: None,
            settings: Settings::USUAL,
            shape: Shape {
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
    pub fn take(&mut self) -> Packet {
        self.close();
        if let Some(last) = self.packet.statements.last() {
            let (table, place) = (Rc::clone(&last.table), *last.places.end());
            self.set(Settings::USUAL, &table, place);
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

    /// `changes` are rows of `table`.
    pub fn add(
        &mut self,
        changes: &mut Changes<'_>,
        table: &Rc<Table>,
        mode: Mode,
    ) -> std::result::Result<(), RenderError> {
        let Subject::Rows(_, head) = changes.subject() else {
            return Ok(());
        };
        let txn = changes.transaction.txn;
        if head.op == RowOp::Insert && mode == Mode::Exact && self.add_events(changes, head, table)
        {
            return Ok(());
        }
        if matches!(head.op, RowOp::Update | RowOp::PartialUpdate) {
            table.check_generated(head.second_columns)?;
        }
        changes.sql_rows(&mut |index, row| {
            let mut change = Change {
                batch: self,
                table,
                row,
                place: (txn, index),
                is_exact: mode == Mode::Exact,
            };
            match head.op {
                RowOp::Insert if change.is_exact => change.insert(Verb::Insert, Side::First),
                RowOp::Insert | RowOp::Read => change.insert(Verb::Replace, Side::First),
                RowOp::Update | RowOp::PartialUpdate => change.update(!head.skips_cascades),
                RowOp::Delete => change.delete(table.deletes_cascade && !head.skips_cascades),
            }
        })
    }

    /// False if these inserts must go as SQL.
    fn add_events(
        &mut self,
        changes: &Changes<'_>,
        head: &RowsHead<'_>,
        table: &Rc<Table>,
    ) -> bool {
        let txn = changes.transaction.txn;
        let (first, last) = ((txn, changes.index()), (txn, changes.end_index() - 1));
        let is_possible = self.sends_events
            && self.suspects.as_ref().is_none_or(|it| first > *it.end())
            && (0..table.layout.columns.len()).all(|index| bit(head.first_columns, index));
        let (true, Some(format), Some(rows)) = (is_possible, &table.events, changes.stored_rows())
        else {
            return false;
        };
        match &mut self.inserts {
            Some(inserts) if Rc::ptr_eq(&inserts.table, table) => {
                inserts.places = *inserts.places.start()..=last;
            }
            _ if rows.len() < FEWEST_EVENT_BYTES => return false,
            _ => {
                self.close();
                format.begin_insert(head.timestamp, &mut self.events);
                self.inserts = Some(Inserts {
                    table: Rc::clone(table),
                    places: first..=last,
                });
            }
        }
        self.events.extend_from_slice(rows);
        true
    }

    fn close(&mut self) {
        if let Some(Inserts { table, places }) = self.inserts.take() {
            let format = table.events.as_ref().expect("the rows were taken for it");
            self.packet
                .add(BEFORE_EVENTS, Rc::clone(&table), places.clone());
            let start = self.packet.sql.len();
            format.write_insert(&mut self.events, &mut self.packet.sql);
            self.events.clear();
            self.packet
                .end(start, Rc::clone(&table), places.clone())
                .has_events = true;
            self.packet.add(AFTER_EVENTS, table, places);
        }
        if let Some((group, places, key)) = self.open.take() {
            let start = self.packet.sql.len();
            group.write(&mut self.packet.sql);
            let sent = self.packet.end(start, group.table, places);
            sent.expected = group.shape.is_counted.then_some(group.rows as u64);
            sent.key = key;
        }
    }

    fn set(&mut self, settings: Settings, table: &Rc<Table>, place: Place) {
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
            self.packet.add(&sql, Rc::clone(table), place..=place);
        }
    }
}

impl Settings {
    const USUAL: Self = Self {
        cascades: false,
        is_strict: true,
    };
}

impl Packet {
    fn add(&mut self, sql: &str, table: Rc<Table>, places: RangeInclusive<Place>) {
        let start = self.sql.len();
        self.sql.extend_from_slice(sql.as_bytes());
        self.end(start, table, places);
    }

    /// Ends the statement that was written from `start` on.
    fn end(&mut self, start: usize, table: Rc<Table>, places: RangeInclusive<Place>) -> &mut Sent {
        let range = start..self.sql.len();
        self.sql.push(b';');
        self.statements.push_mut(Sent {
            range,
            table,
            places,
            expected: None,
            key: None,
            has_events: false,
        })
    }
}

/// One row on its way into the batch.
struct Change<'a> {
    batch: &'a mut Batch,
    table: &'a Rc<Table>,
    row: &'a mut dyn SqlRow,
    place: Place,
    is_exact: bool,
}

impl Change<'_> {
    fn start(&mut self, verb: Verb, side: Side) -> &mut Shape {
        let shape = &mut self.batch.shape;
        (shape.verb, shape.side) = (verb, side);
        (shape.is_counted, shape.is_alone) = (false, false);
        shape.assigned.clear();
        shape.compared.clear();
        shape
    }

    fn insert(&mut self, verb: Verb, side: Side) -> Result {
        self.start(verb, side);
        for (nth, column) in self.table.columns.iter().enumerate() {
            if !column.is_generated && self.row.has(side, column.index) {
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
        if self.is_exact || !is_whole {
            return self.push(cascades);
        }
        if cascades {
            let shape = Shape {
                verb: Verb::UpdateIgnore,
                ..shape.clone()
            };
            self.restore()?;
            self.batch.shape = shape;
            self.push(true)?;
        }
        if moves {
            self.delete(false)?;
        }
        self.insert(Verb::Replace, Side::Merged)
    }

    /// A row that the target lacks would cascade to nothing, so the old one is put there first.
    fn restore(&mut self) -> Result {
        let mut columns = self.table.columns.iter();
        let is_whole = columns.all(|it| it.is_generated || self.row.has(Side::First, it.index));
        if is_whole && !self.table.key.is_empty() {
            self.insert(Verb::Replace, Side::First)?;
        }
        Ok(())
    }

    fn delete(&mut self, cascades: bool) -> Result {
        if cascades && !self.is_exact {
            self.restore()?;
        }
        let (is_counted, is_alone) = (self.is_exact, cascades || !self.table.has_plain_key);
        let shape = self.start(Verb::Delete, Side::First);
        (shape.is_counted, shape.is_alone) = (is_counted, is_alone);
        self.push(cascades)
    }

    /// Adds the row in the batch's shape.
    fn push(&mut self, cascades: bool) -> Result {
        let (batch, table, place) = (&mut *self.batch, self.table, self.place);
        let mut is_strict = true;
        for column in batch.shape.assigned.iter().map(|&nth| &table.columns[nth]) {
            if let Encoding::Enum { .. } = column.encoding {
                is_strict &= !self.row.is_zero(batch.shape.side, column.index)?;
            }
        }
        batch.set(
            Settings {
                cascades,
                is_strict,
            },
            table,
            place,
        );
        let is_suspect = batch
            .suspects
            .as_ref()
            .is_some_and(|it| it.contains(&place));
        batch.shape.is_alone |= is_suspect;
        if let Some((group, places, _)) = &mut batch.open
            && Rc::ptr_eq(&group.table, table)
            && group.shape == batch.shape
            && group.add(self.row)?
        {
            *places = *places.start()..=place;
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
        let mut group = Group::new(table, &batch.shape);
        group.add(self.row)?;
        batch.open = Some((group, place..=place, key));
        Ok(())
    }
}
