//! A row's values as SQL literals, for a session in UTC and utf8mb4 with backslash escapes.

use std::io::Write;

use binspool_types::base64::ENGINE;
use binspool_types::charset::Charset;
use binspool_types::error::ChangeError;
use binspool_types::print::{DocumentStyle, Escape, Output, integer, json};
use binspool_types::value::json::edit;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Binary, Cell, Document, Result, Row, Side, Value, malformed};

/// Its buffers are kept from value to value.
pub struct LiteralWriter {
    scalar: Output<'static>,
    pieces: Vec<u8>,
    /// MariaDB has no such charset, so it gets that text in utf8mb4.
    pub lacks_gb18030: bool,
}

impl Default for LiteralWriter {
    fn default() -> Self {
        Self {
            scalar: Output::growing(),
            pieces: Vec::new(),
            lacks_gb18030: false,
        }
    }
}

impl LiteralWriter {
    pub fn write(
        &mut self,
        row: &mut Row<impl RowSource>,
        side: Side,
        column: usize,
        sql: &mut Vec<u8>,
    ) -> Result {
        match row.value(side, column)? {
            Some(value) => return self.value(row, value, sql),
            None if row.cell(side, column) == Cell::Null => sql.extend_from_slice(b"NULL"),
            None => return malformed("a row lacks a value that it needs"),
        }
        Ok(())
    }

    /// Like [`write`](Self::write), for a column in which MySQL parses JSON.
    pub fn write_parsed(
        &mut self,
        row: &mut Row<impl RowSource>,
        side: Side,
        column: usize,
        sql: &mut Vec<u8>,
    ) -> Result {
        let Some(Value::Json(document)) = row.value(side, column)? else {
            return self.write(row, side, column, sql);
        };
        let mut text = Output::growing();
        json::write(
            row.source,
            document,
            DocumentStyle::SERVER,
            Escape::MINIMAL,
            &mut text,
        )?;
        let start = sql.len();
        sql.push(b'\'');
        escape(text.buffered(), sql);
        sql.push(b'\'');
        super::decimals::restore(text.buffered(), start, sql);
        Ok(())
    }

    fn value(&mut self, row: &mut Row<impl RowSource>, value: Value, sql: &mut Vec<u8>) -> Result {
        let out = &mut self.scalar;
        out.clear();
        match value {
            Value::Int(number) => out.signed(number),
            Value::UInt(number)
            | Value::Enum(number)
            | Value::Set(number)
            | Value::Bit { bits: number, .. } => out.unsigned(number),
            Value::Year(year) => out.unsigned(year.into()),
            Value::Decimal(decimal) => integer::decimal(decimal, row.source, out)?,
            Value::Date(date) => out.quoted(b'\'', |out| out.date(date)),
            Value::Time(time, digits) => out.quoted(b'\'', |out| out.time(time, digits)),
            Value::DateTime(moment, digits) | Value::Timestamp(moment, digits) => {
                out.quoted(b'\'', |out| out.date_time(moment, b' ', digits))
            }
            Value::Uuid(bytes) => out.quoted(b'\'', |out| out.uuid(bytes)),
            Value::Inet4(bytes) => out.quoted(b'\'', |out| out.inet4(bytes)),
            Value::Inet6(bytes) => out.quoted(b'\'', |out| out.inet6(bytes)),
            Value::Float(number) => return double(number.into(), sql),
            Value::Double(number) => return double(number, sql),
            Value::Text(text) if text.charset == Charset::Gb18030 && self.lacks_gb18030 => {
                sql.extend_from_slice(b"_utf8mb4'");
                row.stream_text(text, &mut |piece| {
                    escape(piece, sql);
                    Ok(())
                })?;
                sql.push(b'\'');
                return Ok(());
            }
            Value::Text(text) => return string(row, text.bytes, text.charset, sql),
            Value::Bytes(bytes) => return string(row, bytes, Charset::Binary, sql),
            Value::Geometry(span) | Value::Vector(span) => {
                return string(row, Binary::plain(span), Charset::Binary, sql);
            }
            Value::Json(document) => return self.document(row.source, document, sql),
        }
        sql.extend_from_slice(out.buffered());
        Ok(())
    }

    fn document(
        &mut self,
        source: &mut impl RowSource,
        document: Document,
        sql: &mut Vec<u8>,
    ) -> Result {
        sql.push(b'\'');
        let each = |piece: &[u8]| {
            escape(piece, sql);
            Ok(())
        };
        Output::in_pieces(&mut self.pieces, each, |out| {
            Ok(json::write(
                source,
                document,
                DocumentStyle::SERVER,
                Escape::MINIMAL,
                out,
            )?)
        })?;
        sql.push(b'\'');
        Ok(())
    }

    /// Lets the server apply diffs to a document that the before image lacks.
    pub fn edits(
        &mut self,
        source: &mut impl RowSource,
        name: &str,
        mut diffs: Span,
        sql: &mut Vec<u8>,
    ) -> Result {
        let (mut functions, mut arguments) = (Vec::new(), Vec::new());
        while diffs.len > 0 {
            let diff = edit::StoredDiff::take(source, &mut diffs)?;
            let path = source.to_vec(diff.path)?;
            functions.push(match (diff.value, diff.inserts) {
                (None, _) => "JSON_REMOVE(",
                (Some(_), false) => "JSON_REPLACE(",
                (Some(_), true) if path.ends_with(b"]") => "JSON_ARRAY_INSERT(",
                (Some(_), true) => "JSON_INSERT(",
            });
            arguments.extend_from_slice(b",'");
            escape(&path, &mut arguments);
            arguments.push(b'\'');
            if let Some(value) = diff.value {
                arguments.extend_from_slice(b",JSON_EXTRACT(");
                self.document(
                    source,
                    Document::Binary {
                        stored: value,
                        edits: None,
                    },
                    &mut arguments,
                )?;
                arguments.extend_from_slice(b",'$')");
            }
            arguments.push(b')');
        }
        sql.extend(functions.iter().rev().flat_map(|function| function.bytes()));
        sql.extend_from_slice(name.as_bytes());
        sql.append(&mut arguments);
        Ok(())
    }
}

/// `text` as a string literal.
pub fn quote_text(text: &str) -> String {
    let mut sql = vec![b'\''];
    escape(text.as_bytes(), &mut sql);
    sql.push(b'\'');
    String::from_utf8(sql).expect("only ASCII was added")
}

/// Writes the stored bytes under their character set's name, so that no conversion can lose one.
fn string(
    row: &mut Row<impl RowSource>,
    bytes: Binary,
    charset: Charset,
    sql: &mut Vec<u8>,
) -> Result {
    /// A shorter value cannot make a statement too long.
    const LONG: usize = 64 << 10;
    let (start, mut length) = (sql.len(), 0);
    sql.push(b'_');
    sql.extend_from_slice(charset.sql_name().as_bytes());
    sql.push(b'\'');
    row.stream(bytes, &mut |piece| {
        length += piece.len();
        escape(piece, sql);
        Ok(())
    })?;
    sql.push(b'\'');
    // Escapes can double a value, and base64 adds only a third.
    if length > LONG && sql.len() - start > length + length / 2 {
        sql.truncate(start);
        sql.extend_from_slice(b"CONVERT(FROM_BASE64('");
        let mut encoder = base64::write::EncoderWriter::new(&mut *sql, &*ENGINE);
        row.stream(bytes, &mut |piece| {
            Ok(encoder.write_all(piece).map_err(ChangeError::Output)?)
        })?;
        drop(encoder);
        sql.extend(
            ["') USING ", charset.sql_name(), ")"]
                .into_iter()
                .flat_map(str::bytes),
        );
    }
    Ok(())
}

/// Without an exponent, the server would read a decimal.
fn double(value: f64, sql: &mut Vec<u8>) -> Result {
    if !value.is_finite() {
        return malformed("a number is not finite");
    }
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(value);
    sql.extend_from_slice(text.as_bytes());
    if !text.contains('e') {
        sql.extend_from_slice(b"e0");
    }
    Ok(())
}

/// Writes the inside of a quoted string. In UTF-8 no character hides a quote or a backslash.
fn escape(mut bytes: &[u8], sql: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\'', b'\\', bytes) {
        sql.extend_from_slice(&bytes[..at]);
        sql.extend_from_slice(&[b'\\', bytes[at]]);
        bytes = &bytes[at + 1..];
    }
    sql.extend_from_slice(bytes);
}
