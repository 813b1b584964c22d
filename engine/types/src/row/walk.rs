//! Finds where rows end without decoding them, and drops the cells of excluded columns.

use super::{Encoding, Outline, Presence, RowOp, TableLayout, Width};
use crate::bytes::{bit, fill, little_endian, take_up_to};
use crate::error::Malformed;

/// The value option that says a bitmap of partial JSON columns follows.
const PARTIAL_JSON: u8 = 1;

/// The cells that each row of one event holds.
#[derive(Debug, Default)]
pub struct RowShape {
    first: Vec<CellShape>,
    /// An update's after image.
    second: Vec<CellShape>,
    is_update: bool,
    /// For a partial update, the size of its bitmap of JSON columns.
    json_bitmap: Option<usize>,
    redacts: bool,
}

#[derive(Clone, Copy, Debug)]
struct CellShape {
    width: Width,
    excluded: bool,
}

impl RowShape {
    /// Becomes the shape of `op` rows that hold the columns in these bitmaps.
    pub fn set(&mut self, table: &TableLayout, op: RowOp, first: &[u8], second: &[u8]) {
        self.set_outline(&table.outline(), op, first, second);
    }

    pub fn set_outline(&mut self, table: &Outline<'_>, op: RowOp, first: &[u8], second: &[u8]) {
        for (cells, present) in [(&mut self.first, first), (&mut self.second, second)] {
            cells.clear();
            let columns = table.columns.iter().enumerate();
            let columns = columns.filter(|&(index, _)| bit(present, index));
            cells.extend(columns.map(|(_, &(encoding, presence))| CellShape {
                width: encoding.width(),
                excluded: presence == Presence::Excluded,
            }));
        }
        self.is_update = matches!(op, RowOp::Update | RowOp::PartialUpdate);
        self.json_bitmap = (op == RowOp::PartialUpdate).then(|| {
            let columns = table.columns.iter();
            let is_json = |column: &&_| matches!(column, (Encoding::Json { .. }, _));
            columns.filter(is_json).count().div_ceil(8)
        });
        self.redacts = self
            .first
            .iter()
            .chain(&self.second)
            .any(|cell| cell.excluded);
    }

    /// Whether rows hold values that must not reach the log.
    pub fn redacts(&self) -> bool {
        self.redacts
    }

    /// Whether a row takes no bytes, as when an insert gives no value under a minimal image.
    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.second.is_empty() && self.json_bitmap.is_none()
    }

    /// How many whole rows `bytes` starts with, up to `most`, and how many bytes they take.
    pub fn whole_rows(&self, bytes: &[u8], most: u64) -> (u64, usize) {
        let (mut count, mut end) = (0, 0);
        while count < most
            && let Some(next) = self.row_end(bytes, end).filter(|&next| next > end)
        {
            count += 1;
            end = next;
        }
        (count, end)
    }

    /// If `bytes` start with a whole row of one image, shows `visitor` the values of its first `count` cells and
    /// returns its size. That is several times as fast as a [`RowWalker`].
    #[inline]
    pub fn leading_values(
        &self,
        bytes: &[u8],
        count: usize,
        visitor: &mut impl Visitor,
    ) -> Option<usize> {
        if self.is_update || self.redacts || self.is_empty() {
            return None;
        }
        let end = self.row_end(bytes, 0)?;
        let (nulls, mut rest) = bytes.split_at(self.first.len().div_ceil(8));
        for (nth, cell) in self.first.iter().enumerate().take(count) {
            let size = match cell.width {
                _ if bit(nulls, nth) => continue,
                Width::Fixed(size) => size.into(),
                Width::Prefixed(size) => little_endian(take_up_to(&mut rest, size.into())) as usize,
            };
            visitor.value(false, nth, take_up_to(&mut rest, size));
        }
        Some(end)
    }

    fn row_end(&self, bytes: &[u8], start: usize) -> Option<usize> {
        let mut at = image_end(&self.first, bytes, start)?;
        if let Some(json_bitmap) = self.json_bitmap {
            at += 1 + if bytes.get(at)? & PARTIAL_JSON == 0 {
                0
            } else {
                json_bitmap
            };
        }
        image_end(&self.second, bytes, at)
    }

    fn image(&self, second: bool) -> &[CellShape] {
        if second { &self.second } else { &self.first }
    }
}

#[inline]
fn image_end(cells: &[CellShape], bytes: &[u8], start: usize) -> Option<usize> {
    let nulls = bytes.get(start..)?.get(..cells.len().div_ceil(8))?;
    let mut at = start + nulls.len();
    for (cells, &null_bits) in cells.chunks(8).zip(nulls) {
        for (index, cell) in cells.iter().enumerate() {
            if null_bits >> index & 1 == 0 {
                at += match cell.width {
                    Width::Fixed(size) => size.into(),
                    Width::Prefixed(1) => 1 + usize::from(*bytes.get(at)?),
                    Width::Prefixed(size) => {
                        let length = bytes.get(at..at + usize::from(size))?;
                        length.len() + little_endian(length) as usize
                    }
                };
            }
        }
    }
    (at <= bytes.len()).then_some(at)
}

/// Receives a row's bytes as they are walked. Excluded cells have become NULL.
pub trait Visitor {
    /// Every byte of the row, in pieces.
    fn bytes(&mut self, _bytes: &[u8]) {}

    /// An image's `nth` cell is not NULL. Its value follows, unless that is empty.
    fn cell(&mut self, _in_second_image: bool, _nth: usize) {}

    /// A piece of the value of an image's `nth` cell, without its length.
    fn value(&mut self, _in_second_image: bool, _nth: usize, _piece: &[u8]) {}

    /// A piece of the bitmap that says which of the table's JSON columns hold edits in place of a document.
    fn json_bitmap(&mut self, _piece: &[u8]) {}
}

impl Visitor for () {}

impl Visitor for Vec<u8> {
    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Follows rows that arrive in pieces, holding no more than a null bitmap.
#[derive(Debug, Default)]
pub struct RowWalker {
    step: WalkStep,
    in_second_image: bool,
    next_cell: usize,
    nulls: Vec<u8>,
    length: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum WalkStep {
    #[default]
    Nulls,
    NextCell,
    Length {
        size: u8,
        keep: bool,
    },
    Value {
        left: u64,
        keep: bool,
    },
    ValueOptions,
    JsonBitmap {
        left: usize,
    },
}

impl RowWalker {
    pub fn reset(&mut self) {
        self.start_image(false);
    }

    pub fn is_between_rows(&self) -> bool {
        self.step == WalkStep::Nulls && !self.in_second_image && self.nulls.is_empty()
    }

    /// Takes bytes off `input` up to the end of the current row, and says whether that came.
    pub fn walk(
        &mut self,
        shape: &RowShape,
        input: &mut &[u8],
        visitor: &mut impl Visitor,
    ) -> Result<bool, Malformed> {
        if shape.is_empty() {
            return Err(Malformed("rows without columns hold bytes"));
        }
        loop {
            let cells = shape.image(self.in_second_image);
            match self.step {
                WalkStep::Nulls => {
                    if !fill(&mut self.nulls, cells.len().div_ceil(8), input) {
                        return Ok(false);
                    }
                    for (cells, &null_bits) in cells.chunks(8).zip(&self.nulls) {
                        let excluded = cells
                            .iter()
                            .rev()
                            .fold(0, |bits, cell| bits << 1 | u8::from(cell.excluded));
                        visitor.bytes(&[null_bits | excluded]);
                    }
                    self.step = WalkStep::NextCell;
                }
                WalkStep::NextCell => {
                    if let Some(cell) = cells.get(self.next_cell) {
                        if !cell.excluded && !bit(&self.nulls, self.next_cell) {
                            visitor.cell(self.in_second_image, self.next_cell);
                        }
                        self.start_cell(*cell);
                    } else if self.in_second_image || !shape.is_update {
                        self.start_image(false);
                        return Ok(true);
                    } else {
                        self.start_image(true);
                        if shape.json_bitmap.is_some() {
                            self.step = WalkStep::ValueOptions;
                        }
                    }
                }
                WalkStep::Length { size, keep: kept } => {
                    if !fill(&mut self.length, size.into(), input) {
                        return Ok(false);
                    }
                    if kept {
                        visitor.bytes(&self.length);
                    }
                    self.step = WalkStep::Value {
                        left: little_endian(&self.length),
                        keep: kept,
                    };
                }
                WalkStep::Value { left: 0, .. } => self.step = WalkStep::NextCell,
                WalkStep::JsonBitmap { left: 0 } => self.step = WalkStep::Nulls,
                _ if input.is_empty() => return Ok(false),
                WalkStep::Value { left, keep: kept } => {
                    let piece = take_up_to(input, usize::try_from(left).unwrap_or(usize::MAX));
                    if kept {
                        visitor.bytes(piece);
                        visitor.value(self.in_second_image, self.next_cell - 1, piece);
                    }
                    self.step = WalkStep::Value {
                        left: left - piece.len() as u64,
                        keep: kept,
                    };
                }
                WalkStep::ValueOptions => {
                    let options = take_up_to(input, 1);
                    visitor.bytes(options);
                    let left = shape.json_bitmap.filter(|_| options[0] & PARTIAL_JSON != 0);
                    self.step = WalkStep::JsonBitmap {
                        left: left.unwrap_or(0),
                    };
                }
                WalkStep::JsonBitmap { left } => {
                    let piece = take_up_to(input, left);
                    visitor.bytes(piece);
                    visitor.json_bitmap(piece);
                    self.step = WalkStep::JsonBitmap {
                        left: left - piece.len(),
                    };
                }
            }
        }
    }

    fn start_image(&mut self, second: bool) {
        self.step = WalkStep::Nulls;
        self.in_second_image = second;
        self.next_cell = 0;
        self.nulls.clear();
    }

    fn start_cell(&mut self, cell: CellShape) {
        let keep = !cell.excluded;
        self.length.clear();
        self.step = match cell.width {
            _ if bit(&self.nulls, self.next_cell) => WalkStep::NextCell,
            Width::Fixed(size) => WalkStep::Value {
                left: size.into(),
                keep,
            },
            Width::Prefixed(size) => WalkStep::Length { size, keep },
        };
        self.next_cell += 1;
    }
}
