//! Any row bytes under any layout, through a format and as SQL literals.
//!
//! After its settings the input holds six bytes for each column, and then the rows.

use std::sync::Arc;

use binspool_formats::{Destination, Format, encoder};
use binspool_mysql::literal::LiteralWriter;
use binspool_types::change::{Changes, Content, Ordinal, Transaction};
use binspool_types::charset::Charset;
use binspool_types::error::ChangeError;
use binspool_types::print::Output;
use binspool_types::row::{
    ColumnLayout, Encoding, Presence, RowOp, RowShape, RowWalker, RowsHead, Special, TableLayout,
    TableName,
};
use binspool_types::value::pages::LongRow;
use binspool_types::value::{Cell, RowBuffers, RowData, Rows, Side, TableDecoder};

use crate::lines::Lines;
use crate::memory::within;
use crate::settings::{self, flags, pick};

pub const OPS: [RowOp; 5] = [
    RowOp::Insert,
    RowOp::Update,
    RowOp::PartialUpdate,
    RowOp::Delete,
    RowOp::Read,
];
pub const SPECIALS: [Option<Special>; 8] = [
    None,
    Some(Special::Bool),
    Some(Special::ScaledFloat),
    Some(Special::Point),
    Some(Special::JsonText),
    Some(Special::Uuid),
    Some(Special::Inet4),
    Some(Special::Inet6),
];
pub const ENCODINGS: u8 = 21;

const MOST_COLUMNS: u8 = 12;
const FIXED_MEMORY: usize = 256 << 10;
/// A long row has a cache, and JSON diffs a tree; both stop growing far above any input here.
const MEMORY_PER_BYTE: usize = 64;

/// One row, and the layout that it is read by.
pub(crate) struct Sample<'a> {
    pub layout: TableLayout,
    pub op: RowOp,
    /// The bitmaps of the columns in its two images.
    images: [[u8; 2]; 2],
    pub row: &'a [u8],
    pub is_whole: bool,
    /// The size of its frames, if it is taken for a long row.
    pub frame: usize,
}

impl<'a> Sample<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        let ([format, op, columns, key, first, second, frame, _], mut bytes) =
            settings::split(input);
        let mut layout = TableLayout {
            cascades: None,
            details: Default::default(),
            name: TableName {
                db: "d\"".to_owned(),
                table: "t\\é".to_owned(),
            },
            columns: (0..=columns % MOST_COLUMNS)
                .map(|index| column(index, settings::take(&mut bytes)))
                .collect(),
            key: (0..8).filter(|&index| flags(key)[index]).collect(),
        };
        // Maxwell's records embed what the server has printed, which is JSON only if it came from one.
        if settings::format(format).format == Format::Maxwell {
            let printed = Arc::make_mut(&mut layout.columns)
                .iter_mut()
                .filter(|it| matches!(it.encoding, Encoding::Json { .. }));
            printed.for_each(|column| column.special = None);
        }
        let mut sample = Self {
            layout,
            op: pick(&OPS, op),
            images: [[!first, 0xff], [!second, 0xff]],
            row: &[],
            is_whole: false,
            frame: usize::from(frame) + 1,
        };
        let (mut shape, head) = (RowShape::default(), sample.head());
        shape.set(
            &sample.layout,
            head.op,
            head.first_columns,
            head.second_columns,
        );
        let mut rest = bytes;
        let is_whole = RowWalker::default().walk(&shape, &mut rest, &mut ()) == Ok(true);
        let row = &bytes[..bytes.len() - rest.len()];
        assert_eq!(is_whole, shape.whole_rows(row, u64::MAX) == (1, row.len()));
        (sample.row, sample.is_whole) = (row, is_whole);
        sample
    }

    pub fn head(&self) -> RowsHead<'_> {
        let is_update = matches!(self.op, RowOp::Update | RowOp::PartialUpdate);
        RowsHead {
            op: self.op,
            first_columns: &self.images[0],
            second_columns: if is_update { &self.images[1] } else { &[] },
            skips_cascades: false,
            needs_edits: false,
            table_id: 1,
            position: 4,
            timestamp: 1_700_000_000,
            first_row: 0,
            count: 1,
        }
    }
}

pub fn check(input: &[u8]) -> bool {
    let (([format, ..], _), sample) = (settings::split(input), Sample::new(input));
    let (layout, head, row) = (&sample.layout, sample.head(), sample.row);
    let render = |frame: Option<usize>| {
        let mut lines = Lines::default();
        let result = within(FIXED_MEMORY + MEMORY_PER_BYTE * row.len(), || {
            let out = &mut Output::new(Box::new(&mut lines), frame.unwrap_or(4096));
            let result = with_rows(layout, row, frame, |table, data| {
                let (transaction, buffers) = (&Transaction::default(), &mut RowBuffers::default());
                let changes = &mut Changes {
                    transaction,
                    ordinal: Ordinal {
                        index: 0,
                        last: true,
                    },
                    content: Content::Rows(Rows::new(table, &head, data, buffers)),
                };
                encoder(&settings::format(format)).encode(changes, Destination::Lines(out))
            });
            result.and(out.flush().map_err(ChangeError::Output))
        });
        (result.map_err(|error| error.to_string()), lines)
    };
    let (result, lines) = render(None);
    let (long_result, long_lines) = render(Some(sample.frame));
    if !lines.is_full && !long_lines.is_full {
        assert_eq!(result, long_result);
        lines.assert_same(&long_lines);
    }
    assert_eq!(
        literals(layout, &head, row, None),
        literals(layout, &head, row, Some(sample.frame))
    );
    result.is_ok()
}

/// With `frame`, the row is a long one in frames of that size.
pub(crate) fn with_rows<T>(
    layout: &TableLayout,
    row: &[u8],
    frame: Option<usize>,
    visit: impl FnOnce(&Arc<TableDecoder>, RowData<'_>) -> T,
) -> T {
    let mut framed = frame.map(|frame| Framed { row, frame });
    let data = framed
        .as_mut()
        .map_or(RowData::InMemory(row), |row| RowData::Long(row));
    visit(&Arc::new(TableDecoder::new(layout.clone())), data)
}

/// Each value of the row as SQL. `None` if one does not follow its encoding.
fn literals(
    layout: &TableLayout,
    head: &RowsHead,
    row: &[u8],
    frame: Option<usize>,
) -> Option<Vec<u8>> {
    with_rows(layout, row, frame, |table, data| {
        let (mut buffers, mut writer, mut sql) =
            (RowBuffers::default(), LiteralWriter::default(), Vec::new());
        let mut rows = Rows::new(table, head, data, &mut buffers);
        let mut cursor = rows.cursor();
        let row = &mut cursor.next_row().ok()??;
        for column in 0..layout.columns.len() {
            if row.cell(Side::First, column) != Cell::Absent {
                writer.write(row, Side::First, column, &mut sql).ok()?;
            }
            if head.second_columns.is_empty() {
                continue;
            }
            match row.edits_without_document(column) {
                Some(edits) => writer.edits(row.source, "c", edits, &mut sql).ok()?,
                None if row.cell(Side::Second, column) != Cell::Absent => writer
                    .write_parsed(row, Side::Second, column, &mut sql)
                    .ok()?,
                None => {}
            }
        }
        Some(sql)
    })
}

pub fn column(index: u8, [kind, size, detail, charset, special, traits]: [u8; 6]) -> ColumnLayout {
    let [unsigned, required, generated, unlabelled, ..] = flags(traits);
    let labels = ["a", "", "\"\\", "é😀", "x,y", "\n", "g", "h", "i"];
    let presences = [Presence::Shown, Presence::Hidden, Presence::Excluded];
    ColumnLayout {
        name: format!("c\n{index}"),
        encoding: encoding(kind, size, detail),
        declared: pick(&["int", "", "tinyint(1)", "enum('\"')"], traits >> 4 & 3).to_owned(),
        nullable: !required,
        unsigned,
        generated,
        charset: pick(Charset::ALL, charset),
        labels: (labels.iter().filter(|_| !unlabelled))
            .map(|&label| label.to_owned())
            .collect(),
        special: pick(&SPECIALS, special),
        presence: pick(&presences, traits >> 6),
    }
}

pub fn encoding(kind: u8, size: u8, detail: u8) -> Encoding {
    let (bytes, digits, length_bytes) = (size, size, size);
    let (max_bytes, compressed) = (u16::from_le_bytes([size, detail >> 1]), detail & 1 == 1);
    match kind % ENCODINGS {
        0 => Encoding::Int { bytes },
        1 => Encoding::Float,
        2 => Encoding::Double,
        3 => Encoding::Decimal {
            precision: size,
            scale: detail,
        },
        4 => Encoding::Bit { bits: size },
        5 => Encoding::Year,
        6 => Encoding::Date,
        7 => Encoding::Time { digits },
        8 => Encoding::DateTime { digits },
        9 => Encoding::Timestamp { digits },
        10 => Encoding::OldTime { digits },
        11 => Encoding::OldDateTime { digits },
        12 => Encoding::OldTimestamp { digits },
        13 => Encoding::Char { max_bytes },
        14 => Encoding::VarChar {
            max_bytes,
            compressed,
        },
        15 => Encoding::Blob {
            length_bytes,
            compressed,
        },
        16 => Encoding::Enum { bytes },
        17 => Encoding::Set { bytes },
        18 => Encoding::Json { length_bytes },
        19 => Encoding::Geometry { length_bytes },
        _ => Encoding::Vector { length_bytes },
    }
}

struct Framed<'a> {
    row: &'a [u8],
    frame: usize,
}

impl LongRow for Framed<'_> {
    fn size(&self) -> u64 {
        self.row.len() as u64
    }

    fn chunk(&mut self, offset: u64) -> Result<&[u8], ChangeError> {
        let frame = self
            .row
            .chunks(self.frame)
            .nth(offset as usize / self.frame);
        Ok(&frame.expect("the offset is in the row")[offset as usize % self.frame..])
    }
}
