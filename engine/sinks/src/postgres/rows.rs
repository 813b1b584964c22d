//! Turns a run of rows into a batch's changes. A row that no batch can take goes by itself.

use std::rc::Rc;

use binspool_types::bytes::bit;
use binspool_types::definition::same_name;
use binspool_types::error::Error;
use binspool_types::row::{RowOp, RowsHead, TableName};
use binspool_types::value::{Cell, Result, Row, RowBytes, Side};

use super::batch::{Batch, Before, require};
use super::names;
use super::shape::{Constant, Field};
use super::table::{Cells, TargetTable};
use super::transport::{Database, Step, TuplePlace, Tuples, numbered};
use super::values::Encoder;

type SourceRow<'a, 'bytes> = Row<'a, RowBytes<'bytes>>;

/// Keeps its memory from one row to the next.
#[derive(Default)]
pub struct RowEncoder {
    pub values: Encoder,
    old: Vec<u8>,
    key: Vec<u8>,
    new: Vec<u8>,
    /// See [`Progress::changed_values`](super::transport::Progress::changed_values).
    pub changed_values: u64,
}

/// Which of the target's columns the rows of a run have.
pub struct Images {
    op: RowOp,
    old: Rc<[usize]>,
    /// Those of an update's after image.
    assigned: Rc<[usize]>,
    /// Whether an update's two images have every column between them.
    is_whole: bool,
}

pub struct RowWriter<'a> {
    pub db: &'a mut dyn Database,
    pub encoder: &'a mut RowEncoder,
    pub batch: &'a mut Batch,
    pub table: &'a TargetTable,
    pub images: &'a Images,
    /// Whether the target must have the old rows, and none of the new ones.
    pub is_exact: bool,
    /// Set to why, once a row lacks a value that the sink cannot work out.
    pub gap: &'a mut Option<&'static str>,
}

impl Images {
    pub fn new(table: &TargetTable, head: &RowsHead<'_>) -> Self {
        let present = |bitmap| {
            Rc::from_iter(
                table
                    .all
                    .iter()
                    .copied()
                    .filter(|&at| bit(bitmap, table.columns[at].index)),
            )
        };
        let has = |it: usize| bit(head.first_columns, it) || bit(head.second_columns, it);
        Self {
            op: head.op,
            old: present(head.first_columns),
            assigned: present(head.second_columns),
            is_whole: table.columns.iter().all(|it| has(it.index)),
        }
    }
}

impl RowWriter<'_> {
    pub fn write(&mut self, row: &mut SourceRow<'_, '_>) -> Result {
        let (table, op) = (self.table, self.images.op);
        let has_old = !matches!(op, RowOp::Insert | RowOp::Read);
        let mut new = match op {
            RowOp::Insert | RowOp::Read => Some(Side::First),
            RowOp::Update | RowOp::PartialUpdate => Some(Side::Merged),
            RowOp::Delete => None,
        };
        if op == RowOp::PartialUpdate {
            row.require_documents()?;
        }
        if let Some(end) = table.row_end {
            if row.is_history(Side::First, end)? {
                return Ok(());
            }
            if new == Some(Side::Merged) && row.is_history(Side::Merged, end)? {
                new = None;
            }
        }
        if self.images.old.len() < table.all.len()
            && !table.key.iter().all(|it| self.images.old.contains(it))
        {
            *self.gap = Some("a change lacks a part of its key");
            return Ok(());
        }
        if let Some(side) = new {
            self.look_for_gap(row, side)?;
        }
        match table.key.is_empty() {
            true => self.write_keyless(row, has_old, new),
            false if self.fold(row, has_old, new)? => Ok(()),
            false => {
                self.batch.send(self.db)?;
                self.write_alone(row, has_old, new)
            }
        }
    }

    fn look_for_gap(&mut self, row: &mut SourceRow<'_, '_>, side: Side) -> Result {
        let (table, layout) = (self.table, &self.table.layout);
        let (present, image) = match side {
            Side::First => (&self.images.old, Side::First),
            _ => (&self.images.assigned, Side::Second),
        };
        if present.len() == table.all.len() {
            return Ok(());
        }
        for column in &table.columns {
            if row.cell(image, column.index) != Cell::Absent {
                continue;
            }
            if side == Side::First && column.default == Constant::Unknown {
                *self.gap =
                    Some("an insert has left a column to a default that the sink cannot work out");
            } else if side != Side::First && table.key.is_empty() && !self.images.is_whole {
                *self.gap = Some("an update of a row without a key lacks a column");
            } else if side != Side::First && layout.columns[column.index].generated {
                let inputs = layout.details.inputs.iter().find(|it| it.0 == column.index);
                for (at, other) in layout.columns.iter().enumerate() {
                    let is_input = inputs
                        .is_none_or(|it| it.1.iter().any(|name| same_name(name, &other.name)));
                    if is_input && is_assigned(row, at)? {
                        *self.gap =
                            Some("the server has logged an update without its generated columns");
                    }
                }
            }
        }
        Ok(())
    }

    /// What the target has under a row's old key, and under its new one.
    fn expected(&self) -> [Before; 2] {
        match self.is_exact {
            // No unique index would refuse a second row.
            true if self.table.by_key[0].is_digested => [Before::Row, Before::Unknown],
            true => [Before::Row, Before::Nothing],
            false => [Before::Unknown; 2],
        }
    }

    /// False if the row has to go by itself: it is too large, or it moves values that only the target has.
    fn fold(
        &mut self,
        row: &mut SourceRow<'_, '_>,
        has_old: bool,
        new: Option<Side>,
    ) -> Result<bool> {
        let (table, [before_old, before_new]) = (self.table, self.expected());
        let RowEncoder {
            values,
            old,
            key,
            new: tuple,
            changed_values,
        } = &mut *self.encoder;
        let mut encode = |side, columns: &[usize], out: &mut Vec<u8>| {
            table.encode((values, row), &[(side, columns)], out)
        };
        if has_old && encode(Side::First, &table.key, old)?.is_none() {
            return Ok(false);
        }
        let Some(side) = new else {
            self.batch.put(old, before_old, None);
            return Ok(true);
        };
        let is_whole = !has_old || self.images.is_whole;
        let columns = if is_whole {
            &table.all[..]
        } else {
            &self.images.assigned
        };
        let (Some(_), Some(changed)) = (
            encode(side, &table.key, key)?,
            encode(side, columns, tuple)?,
        ) else {
            return Ok(false);
        };
        match (is_whole, has_old && old == key) {
            (true, true) => self.batch.put(key, before_old, Some(tuple)),
            (true, false) => {
                if has_old {
                    self.batch.put(old, before_old, None);
                }
                self.batch.put(key, before_new, Some(tuple));
            }
            (false, true) if columns.is_empty() => {}
            (false, true) => self
                .batch
                .patch(key, before_old, &self.images.assigned, tuple),
            (false, false) => return Ok(false),
        }
        *changed_values += changed;
        Ok(true)
    }

    fn write_alone(
        &mut self,
        row: &mut SourceRow<'_, '_>,
        has_old: bool,
        new: Option<Side>,
    ) -> Result {
        let (table, [before_old, before_new]) = (self.table, self.expected());
        let (assigned, is_patch) = (
            &self.images.assigned[..],
            has_old && new.is_some() && !self.images.is_whole,
        );
        let delete =
            |db: &mut dyn Database, keys: Tuples<'_>| db.delete(&table.by_key, keys, false);
        let mut found = 1;
        if has_old && !is_patch {
            found = self
                .with_tuple(row, &[(Side::First, &table.key)], &delete)?
                .0;
        }
        if let Some(side) = new {
            let mut keeps_row = is_patch;
            for &at in table.key.iter().filter(|_| is_patch) {
                keeps_row &= !row.is_changed(table.columns[at].index)?;
            }
            if before_new == Before::Unknown && !keeps_row {
                self.with_tuple(row, &[(side, &table.key)], &delete)?;
            }
            let mut changed = 0;
            if !is_patch {
                changed = self.stream(
                    row,
                    (&table.rows.table, &table.fields(&table.all)),
                    &[(side, &table.all)],
                )?;
            } else if !assigned.is_empty() {
                let update = |db: &mut dyn Database, it: Tuples<'_>| {
                    db.update(&table.by_key, it, &table.fields(assigned))
                };
                (found, changed) =
                    self.with_tuple(row, &[(Side::First, &table.key), (side, assigned)], &update)?;
            }
            self.encoder.changed_values += changed;
            if let Some(seen) = &table.seen {
                self.stream(
                    row,
                    (seen, &numbered(table.types(&table.key))),
                    &[(side, &table.key)],
                )?;
            }
        }
        if let Err(error) = require(before_old, 1, found) {
            let RowEncoder { values, old, .. } = &mut *self.encoder;
            let is_held = table
                .encode((values, row), &[(Side::First, &table.key)], old)?
                .is_some();
            return Err(table.blame(error, is_held.then_some(old)).into());
        }
        Ok(())
    }

    /// Gives `statement` one tuple, through a temporary table if it is large. Returns its count, and that of changed values.
    fn with_tuple(
        &mut self,
        row: &mut SourceRow<'_, '_>,
        cells: Cells<'_>,
        statement: Statement<'_>,
    ) -> Result<(u64, u64)> {
        let table = self.table;
        let types = &Vec::from_iter(cells.iter().flat_map(|it| table.types(it.1)));
        let RowEncoder { values, new, .. } = &mut *self.encoder;
        let (count, changed) = match table.encode((values, row), cells, new)? {
            Some(changed) => (
                statement(
                    self.db,
                    Tuples {
                        types,
                        place: TuplePlace::Inline(new),
                    },
                ),
                changed,
            ),
            None => {
                let (staged, fields) =
                    (names::temporary("staged"), numbered(types.iter().copied()));
                self.db.alter(&staged, &[Step::Create(fields.clone())])??;
                let changed = self.stream(row, (&staged, &fields), cells)?;
                let count = statement(
                    self.db,
                    Tuples {
                        types,
                        place: TuplePlace::Table(&staged),
                    },
                );
                if count.is_ok() {
                    self.db.alter(&staged, &[Step::Drop])??;
                }
                (count, changed)
            }
        };
        Ok((count.map_err(|it| table.blame(it, None))?, changed))
    }

    /// Copies one tuple of any size, and counts the values that had to be changed.
    fn stream(
        &mut self,
        row: &mut SourceRow<'_, '_>,
        (name, fields): (&TableName, &[Field]),
        cells: Cells<'_>,
    ) -> Result<u64> {
        let mut sent = self.db.begin_copy(name, fields);
        let changed = self
            .table
            .stream((&mut self.encoder.values, row), cells, &mut |piece| {
                if sent.is_ok() {
                    sent = self.db.copy_data(piece);
                }
            })?;
        sent.and_then(|()| self.db.end_copy())
            .map_err(|it| self.table.blame(it, None))?;
        Ok(changed)
    }

    /// The order of its changes does not matter: the new rows are added, and one equal row goes for each old one.
    fn write_keyless(
        &mut self,
        row: &mut SourceRow<'_, '_>,
        has_old: bool,
        new: Option<Side>,
    ) -> Result {
        let (table, columns) = (self.table, &self.images.old);
        if has_old {
            let collected = self.batch.collect(self.db, columns)?;
            collected.count += 1;
            collected.is_exact &= self.is_exact;
            let (RowEncoder { values, old, .. }, cells) =
                (&mut *self.encoder, &[(Side::First, &columns[..])]);
            if table.encode((values, row), cells, old)?.is_some() {
                self.batch.removed.extend_from_slice(old);
            } else {
                let name = collected.name.clone();
                self.stream(row, (&name, &table.fields(columns)), cells)?;
            }
        }
        if let Some(side) = new {
            let (RowEncoder { values, new, .. }, cells) =
                (&mut *self.encoder, &[(side, &table.all[..])]);
            let changed = match table.encode((values, row), cells, new)? {
                Some(changed) => {
                    self.batch.appended.extend_from_slice(new);
                    changed
                }
                None => self.stream(row, (&table.rows.table, &table.fields(&table.all)), cells)?,
            };
            self.encoder.changed_values += changed;
        }
        Ok(())
    }
}

type Statement<'a> = &'a dyn Fn(&mut dyn Database, Tuples<'_>) -> std::result::Result<u64, Error>;

/// Whether an update gives the column a value that it may not have had.
fn is_assigned(row: &mut SourceRow<'_, '_>, column: usize) -> Result<bool> {
    match [Side::First, Side::Second].map(|side| row.cell(side, column)) {
        [_, Cell::Absent] => Ok(false),
        [Cell::Absent, _] => Ok(true),
        _ => row.is_changed(column),
    }
}
