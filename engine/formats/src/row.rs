//! One row's images as JSON objects.

use binspool_types::error::Error;
use binspool_types::value::cells::Cell;
use binspool_types::value::source::{Source, Span};
use binspool_types::value::{Result, malformed};

use super::output::Output;
use super::plan::{Column, TablePlan};
use super::spell::Speller;

/// Longer cells are written anew, since comparing them may have to read the log twice more.
const LONGEST_COMPARED: u64 = 4096;

/// Which of a row's values to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The only image, or an update's before image.
    First,
    /// An update's after image.
    Second,
    /// The after image, with the before image's value for each column that it lacks.
    Merged,
}

pub struct Row<'a, 'b, S> {
    pub plan: &'a TablePlan,
    pub first: &'a [Cell],
    pub second: &'a [Cell],
    pub speller: &'a mut Speller<'b, S>,
    /// Where in the output each field of the last object began. It has a place for every column.
    pub starts: &'a mut [usize],
}

impl<S: Source> Row<'_, '_, S> {
    #[inline(always)]
    pub fn cell(&self, side: Side, column: &Column) -> Cell {
        match side {
            Side::First => self.first[column.index],
            Side::Merged if self.second[column.index] == Cell::Absent => self.first[column.index],
            Side::Second | Side::Merged => self.second[column.index],
        }
    }

    /// The fields `before` and `after`.
    #[inline]
    pub fn before_and_after(
        &mut self,
        before: Option<Side>,
        after: Option<Side>,
        out: &mut Output,
    ) -> Result {
        out.fixed(b"\"before\":");
        self.image(before, out)?;
        let end = out.position().wrapping_sub(1);
        out.fixed(b",\"after\":");
        match (before, after) {
            (Some(Side::First), Some(Side::Second)) => self.updated_object(end, out),
            _ => self.image(after, out),
        }
    }

    /// Most updates change few columns, so runs of the others are copied from the object before,
    /// whose fields stop at `end`.
    fn updated_object(&mut self, end: usize, out: &mut Output) -> Result {
        let columns = &self.plan.columns;
        out.byte(b'{');
        let (mut next, mut comma) = (0, false);
        while next < columns.len() {
            let first = next;
            while next < columns.len() && self.is_kept(&columns[next])? {
                next += 1;
            }
            let stop = if next < columns.len() {
                self.starts[next]
            } else {
                end
            };
            let had_comma = self.starts[first] != self.starts[0];
            let is_copied =
                first < next && comma == had_comma && out.repeat(self.starts[first]..stop);
            comma |= is_copied;
            let rest = if is_copied { next } else { first };
            next = columns.len().min(next + 1);
            for column in &columns[rest..next] {
                if self.second[column.index] != Cell::Absent {
                    out.listed(std::mem::replace(&mut comma, true), &column.label);
                    self.value(column, Side::Second, out)?;
                }
            }
        }
        out.byte(b'}');
        Ok(())
    }

    #[inline(always)]
    fn is_kept(&mut self, column: &Column) -> Result<bool> {
        match (self.first[column.index], self.second[column.index]) {
            (Cell::Value(old), Cell::Value(new)) if old.len <= LONGEST_COMPARED => {
                self.speller.source.same(old, new)
            }
            (old, new) => Ok(old == Cell::Null && new == Cell::Null),
        }
    }

    /// An object of the columns that an image holds, or null for no image.
    #[inline]
    pub fn image(&mut self, side: Option<Side>, out: &mut Output) -> Result {
        match side {
            Some(side) => self.object(&self.plan.columns, side, out),
            None => {
                out.fixed(b"null");
                Ok(())
            }
        }
    }

    pub fn object(&mut self, columns: &[Column], side: Side, out: &mut Output) -> Result {
        out.byte(b'{');
        self.fields(columns, side, false, out)?;
        out.byte(b'}');
        Ok(())
    }

    /// `comma` says whether a field came before these.
    #[inline(never)]
    pub fn fields(
        &mut self,
        columns: &[Column],
        side: Side,
        mut comma: bool,
        out: &mut Output,
    ) -> Result {
        let cells = if side == Side::First {
            self.first
        } else {
            self.second
        };
        for (nth, column) in columns.iter().enumerate() {
            self.starts[nth] = out.position();
            let mut cell = cells[column.index];
            if matches!(cell, Cell::Absent) {
                cell = self.cell(side, column);
            }
            if !matches!(cell, Cell::Absent) {
                out.listed(comma, &column.label);
                self.write_cell(column, cell, out)?;
                comma = true;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn value(&mut self, column: &Column, side: Side, out: &mut Output) -> Result {
        self.write_cell(column, self.cell(side, column), out)
    }

    /// Whether both of an update's images hold the column, with different values.
    pub fn changed(&mut self, column: &Column) -> Result<bool> {
        Ok(
            match (self.first[column.index], self.second[column.index]) {
                (Cell::Absent, _) | (_, Cell::Absent) | (Cell::Null, Cell::Null) => false,
                (Cell::Value(old), Cell::Value(new)) => !self.speller.source.same(old, new)?,
                _ => true,
            },
        )
    }

    pub fn key_changed(&mut self) -> Result<bool> {
        for column in self.plan.key.iter() {
            if self.changed(column)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes `opening` and the old values of the changed columns, if there are any.
    pub fn old_values(&mut self, opening: &[u8], out: &mut Output) -> Result<bool> {
        let mut any = false;
        for column in self.plan.columns.iter() {
            if self.changed(column)? {
                out.bytes(if any { b"," } else { opening });
                out.snippet(&column.label);
                self.value(column, Side::First, out)?;
                any = true;
            }
        }
        Ok(any)
    }

    pub fn require_key(&self, side: Side) -> Result {
        match self
            .plan
            .key
            .iter()
            .find(|column| self.cell(side, column) == Cell::Absent)
        {
            Some(column) => Err(Error::needs_person(
                format!("a change lacks the key column {}", self.name(column)),
                "Set binlog_row_image to FULL on the server, and read this change without --keyed",
            )
            .into()),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn write_cell(&mut self, column: &Column, cell: Cell, out: &mut Output) -> Result {
        match cell {
            Cell::Value(span) => self
                .speller
                .value(&column.spelling, column.quoted, span, out),
            Cell::Null | Cell::Absent => {
                out.fixed(b"null");
                Ok(())
            }
            Cell::Diffs(diffs) => self.write_edited(column, diffs, out),
        }
    }

    #[cold]
    fn write_edited(&mut self, column: &Column, diffs: Span, out: &mut Output) -> Result {
        match self.first[column.index] {
            Cell::Value(document) => self.speller.edited(&column.spelling, document, diffs, out),
            _ => malformed("a JSON diff has no document"),
        }
    }

    fn name(&self, column: &Column) -> String {
        let layout = &self.plan.layout;
        format!("{}.{}", layout.name, layout.columns[column.index].name)
    }
}
