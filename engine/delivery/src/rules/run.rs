//! Writes rows anew, in the binlog's encoding, so that every sink decodes them as it does the log's own.

use binspool_types::bytes::bit;
use binspool_types::error::{ChangeError, Error, Malformed};
use binspool_types::row::{ColumnLayout, Encoding, TableLayout, Width};
use binspool_types::value::pages::LongRow;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Cell, Result, Row, Side, Value};

use super::mask::{HASH_LENGTH, LastFour, Mask, MaskKey};
use super::projection::{Projection, Treatment};
use super::value_text::ValueText;

/// A longer span of a row stays in the log, and is read from there.
const LONGEST_COPIED: u64 = 256 << 10;
const LONGEST_PRINTED: usize = 16 << 20;
const STARS: &[u8] = &[b'*'; 4096];

/// How one cell is written.
#[derive(Clone, Copy)]
pub struct CellPlan {
    source: usize,
    mask: Option<Mask>,
    /// The bytes of its length, in the source's row and in the new one.
    prefixes: [u8; 2],
    is_json: bool,
}

impl Projection {
    pub(super) fn cell_plans(&self, source: &TableLayout) -> Vec<CellPlan> {
        let prefix = |encoding: Encoding| match encoding.width() {
            Width::Prefixed(bytes) => bytes,
            Width::Fixed(_) => 0,
        };
        let plan = |(index, column): (usize, &ColumnLayout)| CellPlan {
            source: index,
            mask: if let Treatment::Masked(mask) = self.treatments[index] {
                Some(mask)
            } else {
                None
            },
            prefixes: [source.columns[index].encoding, column.encoding].map(prefix),
            is_json: matches!(column.encoding, Encoding::Json { .. }),
        };
        self.sources()
            .zip(self.layout.columns.iter())
            .map(plan)
            .collect()
    }
}

/// The cells that one image of the new rows has.
#[derive(Default)]
pub struct ImagePlan {
    cells: Vec<CellPlan>,
    /// One bit for each column of the new layout.
    pub present: Vec<u8>,
}

impl ImagePlan {
    /// A column is present if either of the source's bitmaps has it.
    pub fn set(&mut self, cells: &[CellPlan], has_origin: bool, bitmaps: [&[u8]; 2]) {
        self.cells.clear();
        self.present.clear();
        self.present
            .resize((cells.len() + usize::from(has_origin)).div_ceil(8), 0);
        for (index, cell) in cells
            .iter()
            .enumerate()
            .filter(|(_, cell)| bitmaps.iter().any(|it| bit(it, cell.source)))
        {
            self.cells.push(*cell);
            self.present[index / 8] |= 1 << (index % 8);
        }
        if has_origin {
            self.present[cells.len() / 8] |= 1 << (cells.len() % 8);
        }
    }
}

/// What stands between the copied bytes of a long row.
#[derive(Clone, Copy)]
enum Gap {
    Source(Span),
    Stars(u64),
}

#[derive(Default)]
pub struct RunWriter {
    pub bytes: Vec<u8>,
    /// Each with the number of copied bytes before it.
    gaps: Vec<(usize, Gap)>,
    last_four: LastFour,
    /// Where the hash of each of this row's cells lies, so that an update hashes an unchanged value once.
    hashed: Vec<(usize, Span, usize)>,
}

/// What the rows of one run have in common.
pub struct RunPlan<'a> {
    pub key: Option<&'a MaskKey>,
    /// The origin column's cell, with its length.
    pub origin: &'a [u8],
    /// JSON goes as text, since edits cannot go without an old document.
    pub prints_json: bool,
}

impl RunWriter {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(4 * LONGEST_COPIED as usize);
        self.gaps.clear();
    }

    /// Whether the run has to be handed over before another row joins it.
    pub fn is_full(&self) -> bool {
        !self.gaps.is_empty() || self.bytes.len() as u64 >= LONGEST_COPIED
    }

    pub fn start_row(&mut self) {
        self.hashed.clear();
    }

    /// What comes between the images of a partial update: which of the JSON columns hold edits.
    pub fn value_options(&mut self, row: &Row<'_, impl RowSource>, cells: &[CellPlan]) {
        self.bytes.push(1);
        for (nth, cell) in cells.iter().filter(|it| it.is_json).enumerate() {
            if nth % 8 == 0 {
                self.bytes.push(0);
            }
            let has_edits = matches!(row.cell(Side::Second, cell.source), Cell::Diffs(_))
                || row.edits_without_document(cell.source).is_some();
            *self.bytes.last_mut().expect("a byte was added") |=
                u8::from(has_edits && cell.mask.is_none()) << (nth % 8);
        }
    }

    #[inline]
    pub fn image(
        &mut self,
        row: &mut Row<'_, impl RowSource>,
        side: Side,
        image: &ImagePlan,
        plan: &RunPlan<'_>,
        text: &mut ValueText,
    ) -> Result {
        let nulls = self.bytes.len();
        self.bytes.resize(
            nulls + (image.cells.len() + usize::from(!plan.origin.is_empty())).div_ceil(8),
            0,
        );
        // Neighbouring cells that stay as they are go in one copy.
        let mut stretch = Span::default();
        for (nth, cell) in image.cells.iter().enumerate() {
            let span = match row.cell(side, cell.source) {
                Cell::Value(span) | Cell::Diffs(span) if cell.mask != Some(Mask::Null) => span,
                Cell::Absent if cell.mask != Some(Mask::Null) => lone_edits(row, cell, plan)?,
                _ => {
                    self.bytes[nulls + nth / 8] |= 1 << (nth % 8);
                    continue;
                }
            };
            let start = span.start - u64::from(cell.prefixes[0]);
            if cell.mask.is_some() || plan.prints_json && cell.is_json {
                self.copy(row.source, std::mem::take(&mut stretch))?;
                self.rewrite(row, side, (cell, span), plan, text)?;
            } else if start == stretch.end() {
                stretch.len = span.end() - stretch.start;
            } else {
                self.copy(
                    row.source,
                    std::mem::replace(
                        &mut stretch,
                        Span {
                            start,
                            len: span.end() - start,
                        },
                    ),
                )?;
            }
        }
        self.copy(row.source, stretch)?;
        self.bytes.extend_from_slice(plan.origin);
        Ok(())
    }

    #[inline]
    fn copy(&mut self, source: &mut impl RowSource, span: Span) -> Result {
        if span.len > LONGEST_COPIED || span.len > 0 && self.bytes.len() as u64 > 4 * LONGEST_COPIED
        {
            self.gaps.push((self.bytes.len(), Gap::Source(span)));
            return Ok(());
        }
        source.pieces(span, |piece| {
            self.bytes.extend_from_slice(piece);
            Ok(())
        })
    }

    fn put_length(&mut self, cell: &CellPlan, length: u64) -> Result {
        let (bytes, size) = (length.to_le_bytes(), usize::from(cell.prefixes[1]));
        if bytes[size..].iter().any(|&it| it != 0) {
            return Err(Malformed("a value is longer than its column").into());
        }
        self.bytes.extend_from_slice(&bytes[..size]);
        Ok(())
    }

    fn rewrite(
        &mut self,
        row: &mut Row<'_, impl RowSource>,
        side: Side,
        (cell, span): (&CellPlan, Span),
        plan: &RunPlan<'_>,
        text: &mut ValueText,
    ) -> Result {
        let value = row
            .value(side, cell.source)?
            .ok_or(Malformed("a cell has no value"))?;
        match (cell.mask, plan.key) {
            (Some(Mask::Hash), Some(key)) => {
                self.put_length(cell, HASH_LENGTH as u64)?;
                let earlier = self
                    .hashed
                    .iter()
                    .find(|it| it.0 == cell.source && !matches!(value, Value::Json(_)));
                if let Some(&(_, old, at)) = earlier
                    && row.source.same(old, span)?
                {
                    self.bytes.extend_from_within(at..at + HASH_LENGTH);
                    return Ok(());
                }
                self.hashed.push((cell.source, span, self.bytes.len()));
                self.bytes.extend_from_slice(
                    &key.hash(|each| text.stream(row, cell.source, value, each))?,
                );
                Ok(())
            }
            (Some(_), _) => {
                let mut last_four = std::mem::take(&mut self.last_four);
                text.stream(row, cell.source, value, &mut |piece| last_four.add(piece))?;
                let written = last_four.finish(|stars, tail| {
                    self.put_length(cell, stars + tail.len() as u64)?;
                    match stars > STARS.len() as u64 {
                        true => self.gaps.push((self.bytes.len(), Gap::Stars(stars))),
                        false => self.bytes.extend_from_slice(&STARS[..stars as usize]),
                    }
                    self.bytes.extend_from_slice(tail);
                    Ok(())
                });
                self.last_four = last_four;
                written
            }
            (None, _) => {
                let mut printed = Vec::new();
                text.stream(row, cell.source, value, &mut |piece| {
                    printed.extend(
                        piece
                            .iter()
                            .take((LONGEST_PRINTED + 1).saturating_sub(printed.len())),
                    )
                })?;
                if printed.len() > LONGEST_PRINTED {
                    return Err(needs_documents(row, cell).into());
                }
                self.put_length(cell, printed.len() as u64)?;
                self.bytes.append(&mut printed);
                Ok(())
            }
        }
    }

    /// `None` if all its bytes are in memory.
    pub fn long_row<'a, S>(&'a self, source: &'a mut S) -> Option<SplicedRow<'a, S>> {
        (!self.gaps.is_empty()).then_some(SplicedRow {
            writer: self,
            source,
        })
    }
}

/// An image holds the column, but only as edits to a document that the row lacks.
#[cold]
fn lone_edits(row: &Row<'_, impl RowSource>, cell: &CellPlan, plan: &RunPlan<'_>) -> Result<Span> {
    let edits = row
        .edits_without_document(cell.source)
        .filter(|_| cell.mask.is_none() && !plan.prints_json);
    Ok(edits.ok_or_else(|| needs_documents(row, cell))?)
}

fn needs_documents(row: &Row<'_, impl RowSource>, cell: &CellPlan) -> Error {
    let layout = &row.table.layout;
    Error::needs_person(
        format!(
            "an update of {} holds only edits of `{}`, and its rule needs the whole document, which is missing or larger than 16 MiB",
            layout.name, layout.columns[cell.source].name
        ),
        "Set binlog_row_value_options='' on the source. To get past this change, leave the table out with the sink's exclude for a while",
    )
}

/// Rows whose long stretches still lie in the log.
pub struct SplicedRow<'a, S> {
    writer: &'a RunWriter,
    source: &'a mut S,
}

impl Gap {
    fn len(self) -> u64 {
        match self {
            Self::Source(span) => span.len,
            Self::Stars(count) => count,
        }
    }
}

impl<S: RowSource> LongRow for SplicedRow<'_, S> {
    fn size(&self) -> u64 {
        self.writer.bytes.len() as u64 + self.writer.gaps.iter().map(|it| it.1.len()).sum::<u64>()
    }

    fn chunk(&mut self, mut offset: u64) -> std::result::Result<&[u8], ChangeError> {
        let (bytes, mut start) = (&self.writer.bytes, 0);
        for &(end, gap) in &self.writer.gaps {
            let Some(within) = offset.checked_sub((end - start) as u64) else {
                return Ok(&bytes[start + offset as usize..end]);
            };
            if within < gap.len() {
                let chunk = match gap {
                    Gap::Source(span) => self.source.chunk(span.start + within)?,
                    Gap::Stars(_) => STARS,
                };
                return Ok(&chunk[..(gap.len() - within).min(chunk.len() as u64) as usize]);
            }
            (offset, start) = (within - gap.len(), end);
        }
        Ok(bytes.get(start + offset as usize..).unwrap_or_default())
    }
}
