//! Typed rows: borrowed views of the log's bytes. Nothing is allocated for a row.

use std::sync::Arc;

use super::cells::{Cell, Images, RunProgress};
use super::decode::{Binary, Document, StoredForm, Text, Value, ValueType};
use super::inflate::Inflater;
use super::pages::{LongRow, PagedRow, Pages};
use super::source::{RowSource, Span};
use super::table::TableDecoder;
use super::{Result, malformed};
use crate::charset::Transcoder;
use crate::error::Error;
use crate::row::{Presence, RowsHead};

/// A run of rows of one table.
pub struct Rows<'a> {
    pub table: &'a Arc<TableDecoder>,
    pub head: &'a RowsHead<'a>,
    pub data: RowData<'a>,
    /// How many of the first rows a cursor passes over.
    pub skipped: u64,
    /// The number of the row before which a cursor ends.
    pub end: u64,
    buffers: &'a mut RowBuffers,
}

/// Exactly as many rows as their head says, in the binlog's encoding.
pub enum RowData<'a> {
    InMemory(&'a [u8]),
    Long(&'a mut dyn LongRow),
}

/// The decoder's memory, kept from one run of rows to the next.
#[derive(Default)]
pub struct RowBuffers {
    images: Images,
    inflater: Inflater,
    pages: Pages,
}

/// The [`RowSource`] for either kind of [`RowData`].
pub enum RowBytes<'a> {
    InMemory(&'a [u8]),
    Long(PagedRow<'a>),
}

pub struct RowCursor<'a, S = RowBytes<'a>> {
    table: &'a TableDecoder,
    progress: RunProgress<'a>,
    images: &'a mut Images,
    inflater: &'a mut Inflater,
    source: S,
}

/// One row, with both images if it is an update. Columns go by their index in the table's layout.
pub struct Row<'a, S> {
    pub table: &'a TableDecoder,
    /// The row's index in the run, from 0.
    pub number: u64,
    pub source: &'a mut S,
    first: &'a [Cell],
    second: &'a [Cell],
    images: &'a Images,
    inflater: &'a mut Inflater,
}

/// Which of a row's images to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The only image, or an update's before image.
    First,
    /// An update's after image.
    Second,
    /// The after image, with the before image's value for each column that it lacks.
    Merged,
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn new<'data: 'a>(
        table: &'a Arc<TableDecoder>,
        head: &'a RowsHead<'a>,
        data: RowData<'data>,
        buffers: &'a mut RowBuffers,
    ) -> Self {
        #[allow(
            clippy::needless_match,
            reason = "it shortens the trait object's lifetime"
        )]
        let data = match data {
            RowData::InMemory(bytes) => RowData::InMemory(bytes),
            RowData::Long(row) => RowData::Long(row),
        };
        Self {
            table,
            head,
            data,
            skipped: 0,
            end: head.count,
            buffers,
        }
    }

    pub fn reborrow(&mut self) -> Rows<'_> {
        let data = match &mut self.data {
            RowData::InMemory(bytes) => RowData::InMemory(bytes),
            RowData::Long(row) => RowData::Long(*row),
        };
        Rows {
            table: self.table,
            head: self.head,
            data,
            skipped: self.skipped,
            end: self.end,
            buffers: self.buffers,
        }
    }

    /// How many rows a cursor gives.
    pub fn count(&self) -> u64 {
        self.end.saturating_sub(self.skipped)
    }

    /// The rows as the binlog had them, if they are in memory and none is skipped.
    pub fn encoded(&self) -> Option<&'a [u8]> {
        match self.data {
            RowData::InMemory(bytes) if self.count() == self.head.count => Some(bytes),
            _ => None,
        }
    }

    #[inline]
    pub fn cursor(&mut self) -> RowCursor<'_> {
        let RowBuffers {
            images,
            inflater,
            pages,
        } = &mut *self.buffers;
        let source = match &mut self.data {
            RowData::InMemory(bytes) => RowBytes::InMemory(bytes),
            RowData::Long(row) => RowBytes::Long(pages.over(*row)),
        };
        RowCursor {
            table: self.table,
            progress: images.start(
                &self.table.columns,
                self.head,
                source.size(),
                self.skipped..self.end,
            ),
            images,
            inflater,
            source,
        }
    }
}

impl<'a> RowCursor<'a> {
    /// The same cursor over a plain slice, which is faster. A long row gives this cursor back.
    #[inline]
    pub fn in_memory(self) -> std::result::Result<RowCursor<'a, &'a [u8]>, Self> {
        let RowBytes::InMemory(source) = self.source else {
            return Err(self);
        };
        Ok(RowCursor {
            table: self.table,
            progress: self.progress,
            images: self.images,
            inflater: self.inflater,
            source,
        })
    }
}

impl<S: RowSource> RowCursor<'_, S> {
    /// What the spans of all its rows refer to.
    pub fn source(&mut self) -> &mut S {
        &mut self.source
    }

    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Row<'_, S>>> {
        let number = self.images.next(&mut self.progress, &mut self.source)?;
        Ok(number.map(|number| Row {
            table: self.table,
            number,
            source: &mut self.source,
            first: self.images.first(),
            second: self.images.second(),
            images: self.images,
            inflater: self.inflater,
        }))
    }
}

impl<'a, S: RowSource> Row<'a, S> {
    /// One cell for each column. [`Side::Merged`] gives the after image's own.
    #[inline(always)]
    pub fn cells(&self, side: Side) -> &'a [Cell] {
        if side == Side::First {
            self.first
        } else {
            self.second
        }
    }

    #[inline(always)]
    pub fn cell(&self, side: Side, column: usize) -> Cell {
        match self.cells(side)[column] {
            Cell::Absent if side == Side::Merged => self.first[column],
            cell => cell,
        }
    }

    /// `None` if the cell is NULL or absent, which [`cell`](Self::cell) tells apart.
    pub fn value(&mut self, side: Side, column: usize) -> Result<Option<Value>> {
        match self.cell(side, column) {
            Cell::Absent | Cell::Null => Ok(None),
            Cell::Value(span) => self.table.columns.types[column]
                .decode(self.source, span)
                .map(Some),
            Cell::Diffs(edits) => self.edited(column, edits).map(|it| Some(Value::Json(it))),
        }
    }

    /// Decodes a [`Cell::Value`] for `visitor`. If that is inlined, its match on the value folds into
    /// the decoder's, so an encoder pays for one dispatch.
    #[inline(always)]
    pub fn visit<T>(
        &mut self,
        value_type: ValueType,
        cell: Span,
        visitor: impl FnOnce(Value, &mut Self) -> Result<T>,
    ) -> Result<T> {
        value_type.visit(self, |row| row.source, cell, visitor)
    }

    /// The document that the edits of a [`Cell::Diffs`] leave.
    #[cold]
    pub fn edited(&self, column: usize, edits: Span) -> Result<Document> {
        match (self.first[column], self.table.columns.types[column]) {
            (Cell::Value(stored), ValueType::Json) => Ok(Document::Binary {
                stored,
                edits: Some(edits),
            }),
            (Cell::Value(_), _) => malformed("a column that is not JSON has diffs"),
            _ => malformed("a JSON diff has no document"),
        }
    }

    /// An update's edits of a JSON document that its before image lacks. The after image's cell is then absent.
    pub fn edits_without_document(&self, column: usize) -> Option<Span> {
        self.images.diffs_alone(column)
    }

    /// Fails if the row has such edits, for a consumer that would lose them.
    #[cold]
    pub fn require_documents(&self) -> Result {
        let layout = &self.table.layout;
        let mut columns = layout.columns.iter().enumerate();
        let Some((_, column)) = columns.find(|&(index, column)| {
            column.presence == Presence::Shown && self.edits_without_document(index).is_some()
        }) else {
            return Ok(());
        };
        Err(Error::needs_person(
            format!("an update of {}.{} holds edits of a JSON document without the document, which only a mysql:// sink can apply", layout.name, column.name),
            "Set binlog_row_image=FULL or binlog_row_value_options='' on the server, and resnapshot that table. Then read from a later txn, or leave the table out",
        )
        .into())
    }

    /// Whether both of an update's images hold the column, with different values.
    pub fn is_changed(&mut self, column: usize) -> Result<bool> {
        Ok(match (self.first[column], self.second[column]) {
            (Cell::Absent, _) | (_, Cell::Absent) | (Cell::Null, Cell::Null) => false,
            (Cell::Value(old), Cell::Value(new)) => !self.source.same(old, new)?,
            _ => true,
        })
    }

    /// Hands over a string's bytes in pieces, so that no value is held whole.
    #[inline(never)]
    pub fn stream(
        &mut self,
        Binary { span, storage }: Binary,
        each: &mut dyn FnMut(&[u8]) -> Result,
    ) -> Result {
        if storage == StoredForm::Compressed {
            return self.inflater.pieces(self.source, span, each);
        }
        self.source.pieces(span, &mut *each)?;
        if let StoredForm::ZeroPadded(length) = storage {
            (span.len..length.into()).try_for_each(|_| each(&[0]))?;
        }
        Ok(())
    }

    /// Hands over text as UTF-8, in pieces that end between characters.
    pub fn stream_text(&mut self, text: Text, each: &mut dyn FnMut(&[u8]) -> Result) -> Result {
        /// Bounds `converted`, since a piece can be a whole frame.
        const STEP: usize = 4 << 10;
        let (mut transcoder, mut converted) = (Transcoder::new(text.charset), Vec::new());
        self.stream(text.bytes, &mut |piece| {
            piece.chunks(STEP).try_for_each(|piece| {
                converted.clear();
                transcoder.write(piece, &mut converted);
                each(&converted)
            })
        })?;
        converted.clear();
        transcoder.finish(&mut converted);
        each(&converted)
    }
}

impl RowSource for RowBytes<'_> {
    #[inline]
    fn size(&self) -> u64 {
        match self {
            Self::InMemory(bytes) => bytes.size(),
            Self::Long(row) => row.size(),
        }
    }

    #[inline]
    fn chunk(&mut self, offset: u64) -> Result<&[u8]> {
        match self {
            Self::InMemory(bytes) => bytes.chunk(offset),
            Self::Long(row) => row.chunk(offset),
        }
    }
}
