//! A value's text, as a mask and `LIKE` take it.

use binspool_types::charset::Charset;
use binspool_types::print::{DocumentStyle, Escape, Notation, Output, float, integer, json};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, Row, Value, ValueError};

/// Keeps its memory from one value to the next.
pub struct ValueText {
    short: Output<'static>,
    buffer: Vec<u8>,
}

impl Default for ValueText {
    fn default() -> Self {
        Self {
            short: Output::growing(),
            buffer: Vec::new(),
        }
    }
}

impl ValueText {
    /// Hands over UTF-8 as `SELECT` prints it in UTC, or a binary value's own bytes. A piece may end anywhere.
    #[inline]
    pub fn stream(
        &mut self,
        row: &mut Row<'_, impl RowSource>,
        column: usize,
        value: Value,
        each: &mut dyn FnMut(&[u8]),
    ) -> Result {
        let mut pass = |piece: &[u8]| {
            each(piece);
            Ok(())
        };
        let (out, layout) = (&mut self.short, &row.table.layout.columns[column]);
        out.clear();
        match value {
            Value::Text(text) if text.charset.is_utf8() || text.charset == Charset::Ascii => {
                return row.stream(text.bytes, &mut pass);
            }
            Value::Text(text) => return row.stream_text(text, &mut pass),
            Value::Bytes(bytes) => return row.stream(bytes, &mut pass),
            Value::Geometry(span) | Value::Vector(span) => return row.source.pieces(span, pass),
            Value::Json(document) => {
                let pass = |piece: &[u8]| {
                    each(piece);
                    Ok(())
                };
                return Output::in_pieces(&mut self.buffer, pass, |out| {
                    Ok(json::write(
                        row.source,
                        document,
                        DocumentStyle::SERVER,
                        Escape::MINIMAL,
                        out,
                    )?)
                })
                .map_err(ValueError::from);
            }
            Value::Int(number) => out.signed(number),
            Value::UInt(number) | Value::Bit { bits: number, .. } => out.unsigned(number),
            Value::Year(year) => out.padded(year.into(), 4),
            Value::Float(number) => float::value(number, Notation::Plain, true, out),
            Value::Double(number) => float::value(number, Notation::Plain, true, out),
            Value::Decimal(decimal) => integer::decimal(decimal, row.source, out)?,
            Value::Date(date) => out.date(date),
            Value::Time(time, digits) => out.time(time, digits),
            Value::DateTime(moment, digits) | Value::Timestamp(moment, digits) => {
                out.date_time(moment, b' ', digits)
            }
            Value::Uuid(bytes) => out.uuid(bytes),
            Value::Inet4(bytes) => out.inet4(bytes),
            Value::Inet6(bytes) => out.inet6(bytes),
            Value::Enum(number) => out.bytes(layout.enum_text(number)?.as_bytes()),
            Value::Set(bits) => out.bytes(layout.set_text(bits)?.as_bytes()),
        }
        pass(out.buffered())
    }
}
