//! Finds each cell of a row.

use std::ops::Range;

use super::source::{RowSource, Span};
use super::table::ColumnDecoders;
use super::{Result, malformed};
use crate::bytes::bit;
use crate::row::{RowOp, RowsHead, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// A partial image lacks the column.
    Absent,
    Null,
    /// The bytes behind any length prefix.
    Value(Span),
    /// Edits to the before image's JSON document.
    Diffs(Span),
}

/// The cells of the current row, one for each column. The memory is kept from row to row.
#[derive(Default)]
pub struct Images {
    first: Image,
    second: Image,
    partial: bool,
    paired: bool,
    /// The columns that have diffs, but no old document to apply them to.
    diffs_alone: Vec<(usize, Span)>,
}

/// How far [`Images`] have come through a run of rows.
pub struct RunProgress<'a> {
    columns: &'a ColumnDecoders,
    rest: Span,
    numbers: Range<u64>,
    first: u64,
    /// Rows follow the last one that is wanted.
    is_cut: bool,
}

#[derive(Default)]
struct Image {
    /// The columns that the event's rows hold.
    present: Vec<(usize, Width)>,
    cells: Vec<Cell>,
}

impl Images {
    /// Prepares for rows that fill `size` bytes, of which only some are `wanted`.
    pub fn start<'a>(
        &mut self,
        columns: &'a ColumnDecoders,
        head: &RowsHead,
        size: u64,
        wanted: Range<u64>,
    ) -> RunProgress<'a> {
        self.partial = head.op == RowOp::PartialUpdate;
        self.paired = self.partial || head.op == RowOp::Update;
        self.first.start(columns, head.first_columns);
        if self.paired {
            self.second.start(columns, head.second_columns);
        }
        RunProgress {
            columns,
            rest: Span {
                start: 0,
                len: size,
            },
            numbers: 0..wanted.end,
            first: wanted.start,
            is_cut: wanted.end < head.count,
        }
    }

    /// Moves to the next row that is wanted, and returns its number.
    #[inline]
    pub fn next(
        &mut self,
        run: &mut RunProgress,
        source: &mut impl RowSource,
    ) -> Result<Option<u64>> {
        while let Some(nth) = run.numbers.next() {
            self.read(run.columns, source, &mut run.rest)?;
            if run.numbers.is_empty() && run.rest.len > 0 && !run.is_cut {
                return malformed("bytes remain after the last row");
            }
            if nth >= run.first {
                return Ok(Some(nth));
            }
        }
        Ok(None)
    }

    /// Takes one row off the front of `rest`.
    #[inline]
    fn read(
        &mut self,
        columns: &ColumnDecoders,
        source: &mut impl RowSource,
        rest: &mut Span,
    ) -> Result {
        self.first.read(source, rest)?;
        self.diffs_alone.clear();
        if self.partial {
            self.read_partial(columns, source, rest)
        } else if self.paired {
            self.second.read(source, rest)
        } else {
            Ok(())
        }
    }

    pub fn first(&self) -> &[Cell] {
        &self.first.cells
    }

    /// An update's after image.
    pub fn second(&self) -> &[Cell] {
        &self.second.cells
    }

    pub fn diffs_alone(&self, column: usize) -> Option<Span> {
        let mut all = self.diffs_alone.iter();
        all.find_map(|&(index, diffs)| (index == column).then_some(diffs))
    }

    fn read_partial(
        &mut self,
        columns: &ColumnDecoders,
        source: &mut impl RowSource,
        rest: &mut Span,
    ) -> Result {
        // One bit for each JSON column of the table, whether or not the image holds it.
        let diffed = match rest.packed(source)? {
            0 => return self.second.read(source, rest),
            1 => rest.take(columns.json_columns.len().div_ceil(8) as u64)?,
            _ => return malformed("a partial update has unknown value options"),
        };
        self.second.read(source, rest)?;
        for (nth, &column) in columns.json_columns.iter().enumerate() {
            let cell = &mut self.second.cells[column];
            if let Cell::Value(diffs) = *cell
                && source.word(diffed.start + nth as u64 / 8)? >> (nth % 8) & 1 == 1
            {
                *cell = match self.first.cells[column] {
                    // Without the old document, the new one cannot be known.
                    Cell::Absent => {
                        self.diffs_alone.push((column, diffs));
                        Cell::Absent
                    }
                    unchanged if diffs.len == 0 => unchanged,
                    _ => Cell::Diffs(diffs),
                };
            }
        }
        Ok(())
    }
}

impl Image {
    fn start(&mut self, columns: &ColumnDecoders, bitmap: &[u8]) {
        let widths = columns.widths.iter().copied().enumerate();
        self.present.clear();
        self.present
            .extend(widths.filter(|&(index, _)| bit(bitmap, index)));
        self.cells.clear();
        self.cells.resize(columns.widths.len(), Cell::Absent);
    }

    fn read(&mut self, source: &mut impl RowSource, row: &mut Span) -> Result {
        let mut rest = *row;
        let mut null_bits = rest.take(self.present.len().div_ceil(8) as u64)?.start;
        for group in self.present.chunks(64) {
            let mut nulls = source.word(null_bits)?;
            null_bits += 8;
            for &(column, width) in group {
                self.cells[column] = if nulls & 1 == 1 {
                    Cell::Null
                } else {
                    let len = match width {
                        Width::Fixed(len) => len.into(),
                        Width::Prefixed(prefix) => rest.uint(source, prefix.into())?,
                    };
                    Cell::Value(rest.take(len)?)
                };
                nulls >>= 1;
            }
        }
        *row = rest;
        Ok(())
    }
}
