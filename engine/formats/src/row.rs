//! One row's images as JSON objects.

use binspool_types::error::{Error, Malformed};
use binspool_types::print::Output;
use binspool_types::row::TableLayout;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Cell, Result, Row, Side};

use crate::plan::{ColumnsPlan, Field, TablePlan};

/// Longer cells are written anew, since comparing them may have to read the log twice more.
const LONGEST_COMPARED: u64 = 4096;

pub struct JsonRow<'a, S> {
    pub row: Row<'a, S>,
    pub table: &'a TablePlan,
    pub columns: &'a ColumnsPlan,
    /// Where in the output each field of the last object began. It has a place for every column.
    pub starts: &'a mut [usize],
}

/// A stretch of the before image that the after image has too. Most cells lie in the same one as the cell before.
#[derive(Default)]
struct EqualBytes {
    old: Span,
    new_start: u64,
}

impl EqualBytes {
    /// Whether the bytes at `new_start` equal those of `old`, which is no longer than [`LONGEST_COMPARED`].
    #[inline(always)]
    fn covers(&mut self, source: &mut impl RowSource, old: Span, new_start: u64) -> Result<bool> {
        let is_known = old.start >= self.old.start
            && old.end() <= self.old.end()
            && new_start == self.new_start + (old.start - self.old.start);
        if !is_known {
            let len = source.common_length(old.start, new_start, LONGEST_COMPARED)?;
            (self.old, self.new_start) = (Span { len, ..old }, new_start);
        }
        Ok(old.end() <= self.old.end())
    }
}

impl<'a, S: RowSource> JsonRow<'a, S> {
    pub fn layout(&self) -> &'a TableLayout {
        &self.row.table.layout
    }

    #[inline(always)]
    pub fn cell(&self, side: Side, field: &Field) -> Cell {
        self.row.cell(side, field.index)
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
        let columns = &self.columns.fields;
        out.byte(b'{');
        let (mut next, mut comma, mut equal) = (0, false, EqualBytes::default());
        while next < columns.len() {
            let first = next;
            while next < columns.len() && self.is_kept(&columns[next], &mut equal)? {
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
            for field in &columns[rest..next] {
                if self.cell(Side::Second, field) != Cell::Absent {
                    out.listed(std::mem::replace(&mut comma, true), &field.label);
                    self.value(field, Side::Second, out)?;
                }
            }
        }
        out.byte(b'}');
        Ok(())
    }

    #[inline(always)]
    fn is_kept(&mut self, field: &Field, equal: &mut EqualBytes) -> Result<bool> {
        match (
            self.cell(Side::First, field),
            self.cell(Side::Second, field),
        ) {
            (Cell::Value(old), Cell::Value(new)) if old.len <= LONGEST_COMPARED => {
                Ok(old.len == new.len && equal.covers(self.row.source, old, new.start)?)
            }
            (old, new) => Ok(old == Cell::Null && new == Cell::Null),
        }
    }

    /// An object of the columns that an image holds, or null for no image.
    #[inline]
    pub fn image(&mut self, side: Option<Side>, out: &mut Output) -> Result {
        match side {
            Some(side) => self.object(&self.columns.fields, side, out),
            None => {
                out.fixed(b"null");
                Ok(())
            }
        }
    }

    pub fn object(&mut self, fields: &[Field], side: Side, out: &mut Output) -> Result {
        out.byte(b'{');
        self.fields(fields, side, false, out)?;
        out.byte(b'}');
        Ok(())
    }

    /// `comma` says whether a field came before these.
    #[inline(never)]
    pub fn fields(
        &mut self,
        fields: &[Field],
        side: Side,
        mut comma: bool,
        out: &mut Output,
    ) -> Result {
        let cells = self.row.cells(side);
        for (nth, field) in fields.iter().enumerate() {
            self.starts[nth] = out.position();
            let mut cell = cells[field.index];
            if matches!(cell, Cell::Absent) {
                cell = self.cell(side, field);
            }
            if !matches!(cell, Cell::Absent) {
                out.listed(comma, &field.label);
                self.write_cell(field, cell, out)?;
                comma = true;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn value(&mut self, field: &Field, side: Side, out: &mut Output) -> Result {
        self.write_cell(field, self.cell(side, field), out)
    }

    /// The value of the column with this index in the layout.
    pub fn column(&mut self, index: usize, side: Side, out: &mut Output) -> Result {
        let field = self.columns.fields.iter().find(|it| it.index == index);
        self.value(
            field.ok_or(Malformed("a hidden column is referred to"))?,
            side,
            out,
        )
    }

    pub fn key_changed(&mut self) -> Result<bool> {
        for field in self.columns.key.iter() {
            if self.row.is_changed(field.index)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes `opening` and the old values of the changed columns, if there are any.
    pub fn old_values(&mut self, opening: &[u8], out: &mut Output) -> Result<bool> {
        let mut any = false;
        for field in self.columns.fields.iter() {
            if self.row.is_changed(field.index)? {
                out.bytes(if any { b"," } else { opening });
                out.snippet(&field.label);
                self.value(field, Side::First, out)?;
                any = true;
            }
        }
        Ok(any)
    }

    pub fn require_key(&self, side: Side) -> Result {
        match self
            .columns
            .key
            .iter()
            .find(|field| self.cell(side, field) == Cell::Absent)
        {
            Some(field) => Err(Error::needs_person(
                format!("a change lacks the key column {}", self.name(field)),
                "Set binlog_row_image to FULL on the server, and read this change without --keyed",
            )
            .into()),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn write_cell(&mut self, field: &Field, cell: Cell, out: &mut Output) -> Result {
        match cell {
            Cell::Value(span) => field.encoder.encode(&mut self.row, span, out),
            Cell::Null | Cell::Absent => {
                out.null();
                Ok(())
            }
            Cell::Diffs(edits) => self.write_edited(field, edits, out),
        }
    }

    #[cold]
    fn write_edited(&mut self, field: &Field, edits: Span, out: &mut Output) -> Result {
        let document = self.row.edited(field.index, edits)?;
        field.encoder.document(&mut self.row, document, out)
    }

    fn name(&self, field: &Field) -> String {
        let layout = self.layout();
        format!("{}.{}", layout.name, layout.columns[field.index].name)
    }
}
