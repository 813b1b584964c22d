//! A row's cells in statements: as values to store, as conditions, and as the row's name in a message.

use binspool_mysql::literal::LiteralWriter;
use binspool_types::charset::Charset;
use binspool_types::print::Output;
use binspool_types::row::Encoding;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Binary, Cell, Result, Row, Side, Value};

use crate::documents::{self, Fidelity};
use crate::shape::ShapeColumn;
use crate::statement::{LiteralKind, StatementWriter};

/// How many bytes of a string go into a row's label.
const LONGEST_NAMED: usize = 64;
/// Two longer documents count as different if their bytes are.
const LONGEST_COMPARED: u64 = 256 << 10;

pub struct ValueWriter<'a> {
    pub sql: StatementWriter<'a>,
    literals: LiteralWriter,
    buffer: Vec<u8>,
}

impl<'a> ValueWriter<'a> {
    pub fn new(sql: StatementWriter<'a>) -> Self {
        Self {
            sql,
            literals: LiteralWriter::default(),
            buffer: Vec::new(),
        }
    }

    /// `index` is the column's place in the layout.
    pub fn value(&mut self, row: &mut Row<impl RowSource>, side: Side, index: usize) -> Result {
        let (bytes, kind) = match row.value(side, index)? {
            Some(Value::Text(text)) => (text.bytes, LiteralKind::Stored(text.charset)),
            Some(Value::Bytes(bytes)) => (bytes, LiteralKind::Stored(Charset::Binary)),
            Some(Value::Geometry(span) | Value::Vector(span)) => {
                (Binary::plain(span), LiteralKind::Hexadecimal)
            }
            Some(Value::Json(document)) => {
                return documents::write_value(
                    row.source,
                    document,
                    &mut self.buffer,
                    &mut self.sql,
                );
            }
            _ => return self.literals.write(row, side, index, &mut self.sql.text),
        };
        row.stream(bytes, &mut |piece| self.sql.push_string(piece))?;
        self.sql.end_string(kind)
    }

    /// A condition that an index can serve. Text is compared under the column's collation.
    pub fn equal(
        &mut self,
        row: &mut Row<impl RowSource>,
        side: Side,
        column: &ShapeColumn,
    ) -> Result {
        let name = &*column.quoted;
        match (row.cell(side, column.index), column.encoding) {
            (Cell::Null, _) => {
                self.sql.put([name, " IS NULL"]);
                return Ok(());
            }
            // Without the casts, the server would take a SET's highest bit for a sign, and the bytes for a geometry.
            (_, Encoding::Set { bytes: 8 }) => self.sql.put(["CAST(", name, " AS UNSIGNED)="]),
            (_, Encoding::Geometry { .. } | Encoding::Vector { .. }) => {
                self.sql.put(["CAST(", name, " AS BINARY)="])
            }
            _ => self.sql.put([name, "="]),
        }
        self.value(row, side, column.index)
    }

    /// A condition that only the very same value meets.
    pub fn identical(
        &mut self,
        row: &mut Row<impl RowSource>,
        side: Side,
        column: &ShapeColumn,
    ) -> Result {
        let name = &*column.quoted;
        match row.value(side, column.index)? {
            Some(Value::Text(_)) => {
                self.sql.put(["CAST(", name, " AS BINARY)="]);
                self.value(row, side, column.index)
            }
            // Both sides are parsed from text, so both lose the same types.
            Some(Value::Json(document)) => {
                (self.sql).put(["CAST(CONVERT(", name, " USING utf8mb4) AS JSON)=CAST("]);
                documents::write_text(row.source, document, &mut self.buffer, &mut self.sql)?;
                self.sql.put([" AS JSON)"]);
                Ok(())
            }
            _ => self.equal(row, side, column),
        }
    }

    /// Adds the column and the start of its value to the label.
    pub fn name(
        &mut self,
        row: &mut Row<impl RowSource>,
        side: Side,
        column: &ShapeColumn,
    ) -> Result {
        let (start, label) = (&mut self.buffer, &mut self.sql.label);
        start.clear();
        label.extend([" ", &column.name, "="]);
        let (bytes, charset) = match row.value(side, column.index)? {
            Some(Value::Text(text)) => (text.bytes, text.charset),
            Some(Value::Bytes(bytes)) => (bytes, Charset::Binary),
            Some(Value::Json(_) | Value::Geometry(_) | Value::Vector(_)) => {
                label.push('…');
                return Ok(());
            }
            _ => {
                self.literals.write(row, side, column.index, start)?;
                label.push_str(&String::from_utf8_lossy(start));
                return Ok(());
            }
        };
        row.stream(bytes, &mut |piece| {
            let room = LONGEST_NAMED.saturating_sub(start.len());
            start.extend_from_slice(&piece[..piece.len().min(room)]);
            Ok(())
        })?;
        if charset == Charset::Binary {
            label.push_str("0x");
            label.extend(start.iter().map(|byte| format!("{byte:02X}")));
        } else {
            let text = charset.decode(start).replace(char::is_control, " ");
            label.extend(["'", &text, "'"]);
        }
        Ok(())
    }
}

/// Whether an update gave the column another value. One document can be stored in several ways.
pub fn is_changed(row: &mut Row<impl RowSource>, column: &ShapeColumn) -> Result<bool> {
    let index = column.index;
    let is_short = |cell| matches!(cell, Cell::Value(span) if span.len <= LONGEST_COMPARED);
    if !row.is_changed(index)? {
        return Ok(false);
    }
    let is_comparable = matches!(column.encoding, Encoding::Json { .. })
        && is_short(row.cell(Side::First, index))
        && is_short(row.cell(Side::Second, index));
    if !is_comparable {
        return Ok(true);
    }
    let mut texts = [Output::growing(), Output::growing()];
    for (side, text) in [Side::First, Side::Second].into_iter().zip(&mut texts) {
        match row.value(side, index)? {
            Some(Value::Json(it)) if documents::fidelity(row.source, it)? == Fidelity::Text => {
                documents::print(row.source, it, text)?
            }
            _ => return Ok(true),
        }
    }
    Ok(texts[0].buffered() != texts[1].buffered())
}

/// A server stores an `ENUM` without a label, or a geometry of no bytes, only outside strict mode.
pub fn needs_lax_mode(row: &mut Row<impl RowSource>, column: &ShapeColumn) -> Result<bool> {
    Ok(match column.encoding {
        Encoding::Enum { .. } => {
            matches!(row.value(Side::First, column.index)?, Some(Value::Enum(0)))
        }
        _ => is_left_out(row, column),
    })
}

/// Only an insert that leaves the column out gives a geometry or a document of no bytes.
pub fn is_left_out(row: &Row<impl RowSource>, column: &ShapeColumn) -> bool {
    matches!(
        column.encoding,
        Encoding::Geometry { .. } | Encoding::Json { .. }
    ) && matches!(
        row.cell(Side::First, column.index),
        Cell::Value(Span { len: 0, .. })
    )
}
