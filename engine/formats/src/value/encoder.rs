//! Writes one column's values in its format's style.

use binspool_types::charset::Charset;
use binspool_types::print::base64::{self, Base64Stream};
use binspool_types::print::string::{self, StringStream};
use binspool_types::print::{Output, float, integer, json};
use binspool_types::row::ColumnLayout;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::{Binary, Document, Result, Row, StoredForm, Value, ValueType};

use super::geometry;
use super::members::{Labels, bit_positions};
use super::style::{BitStyle, GeometryStyle, MemberStyle, Style};

/// A big-endian number without the bytes that only repeat its sign.
pub fn twos_complement(mut bytes: &[u8]) -> &[u8] {
    while let [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..] = bytes {
        bytes = &bytes[1..];
    }
    bytes
}

pub struct ValueEncoder {
    value_type: ValueType,
    style: Style,
    /// `None` unless it writes the labels of an `ENUM` or a `SET`.
    labels: Option<Box<Labels>>,
}

impl ValueEncoder {
    pub fn new(column: &ColumnLayout, value_type: ValueType, style: Style) -> Self {
        let invalid: &[u8] = if style.members == MemberStyle::Array {
            b"null"
        } else {
            b"\"\""
        };
        let has_labels = style.members != MemberStyle::Number && !column.labels.is_empty();
        let labels =
            has_labels.then(|| Box::new(Labels::new(&column.labels, invalid, style.escape)));
        Self {
            value_type,
            style,
            labels,
        }
    }

    #[inline(always)]
    pub fn encode<S: RowSource>(&self, row: &mut Row<S>, cell: Span, out: &mut Output) -> Result {
        let is_quoted = self.style.is_quoted;
        if is_quoted {
            out.byte(b'"');
        }
        row.visit(
            self.value_type,
            cell,
            #[inline(always)]
            |value, row| self.value(value, row, out),
        )?;
        if is_quoted {
            out.byte(b'"');
        }
        Ok(())
    }

    #[inline(always)]
    fn value<S: RowSource>(&self, value: Value, row: &mut Row<S>, out: &mut Output) -> Result {
        let style = &self.style;
        match value {
            Value::Int(number) if style.is_boolean => out.boolean(number != 0),
            Value::UInt(bits) | Value::Bit { bits, .. } if style.is_boolean => {
                out.boolean(bits != 0)
            }
            Value::UInt(number) if style.is_wide_integer => {
                base64::string(twos_complement(&i128::from(number).to_be_bytes()), out)
            }
            Value::Int(number) => out.signed(number),
            Value::UInt(number) => out.unsigned(number),
            Value::Year(0) => out.padded(0, style.year_digits),
            Value::Year(year) => out.unsigned(year.into()),
            Value::Bit { bits, bytes } => match style.bits {
                BitStyle::Number => out.unsigned(bits),
                BitStyle::Base64 => base64::string(&bits.to_le_bytes()[..bytes.into()], out),
                BitStyle::Positions => bit_positions(bits, out),
            },
            Value::Float(number) if style.widens_float => self.float(f64::from(number), out),
            Value::Float(number) => self.float(number, out),
            Value::Double(number) => self.float(number, out),
            Value::Decimal(decimal) if !style.is_unscaled => {
                integer::decimal(decimal, row.source, out)?
            }
            Value::Decimal(decimal) if decimal.is_small() => {
                base64::twos_complement(decimal.small_unscaled(row.source)?, out)
            }
            Value::Decimal(decimal) => {
                base64::string(decimal.unscaled(row.source, &mut Default::default())?, out)
            }
            Value::Date(date) => style.temporal.date(date, out),
            Value::Time(time, digits) => style.temporal.time(time, digits, out),
            Value::DateTime(moment, digits) => style.temporal.date_time(moment, digits, out),
            Value::Timestamp(moment, digits) => style.temporal.timestamp(moment, digits, out),
            Value::Text(text) => self.text(row, text.bytes, text.charset, out)?,
            Value::Bytes(bytes) => self.bytes(row, bytes, out)?,
            Value::Uuid(bytes) => out.quoted(b'"', |out| out.uuid(bytes)),
            Value::Inet4(bytes) => out.quoted(b'"', |out| out.inet4(bytes)),
            Value::Inet6(bytes) => out.quoted(b'"', |out| out.inet6(bytes)),
            Value::Enum(number) => match &self.labels {
                Some(labels) => labels.one(number, out)?,
                None => out.unsigned(number),
            },
            Value::Set(bits) => match &self.labels {
                Some(labels) if style.members == MemberStyle::Array => labels.array(bits, out)?,
                Some(labels) => labels.joined(bits, out)?,
                None => out.unsigned(bits),
            },
            Value::Json(document) => self.document(row, document, out)?,
            Value::Geometry(cell) => match style.geometry {
                GeometryStyle::Wkb { with_coordinates } => {
                    geometry::wkb(row.source, cell, with_coordinates, out)?
                }
                GeometryStyle::Wkt => geometry::wkt(row.source, cell, out)?,
                GeometryStyle::Bytes => self.bytes(row, Binary::plain(cell), out)?,
            },
            Value::Vector(cell) => self.vector(row.source, cell, out)?,
        }
        Ok(())
    }

    #[inline]
    pub fn document(
        &self,
        row: &mut Row<impl RowSource>,
        document: Document,
        out: &mut Output,
    ) -> Result {
        json::write(
            row.source,
            document,
            self.style.document,
            self.style.escape,
            out,
        )
    }

    #[inline(always)]
    fn float(&self, number: impl float::Float, out: &mut Output) {
        float::value(number, self.style.notation, self.style.is_quoted, out);
    }

    #[inline(always)]
    fn text(
        &self,
        row: &mut Row<impl RowSource>,
        bytes: Binary,
        charset: Charset,
        out: &mut Output,
    ) -> Result {
        out.byte(b'"');
        if bytes.storage == StoredForm::Plain {
            string::span(row.source, bytes.span, charset, self.style.escape, out)?;
        } else {
            let mut text = StringStream::new(charset, self.style.escape);
            row.stream(bytes, &mut |piece| text.write(piece, out))?;
            text.finish(out);
        }
        out.byte(b'"');
        Ok(())
    }

    fn bytes(&self, row: &mut Row<impl RowSource>, bytes: Binary, out: &mut Output) -> Result {
        if let Some(charset) = self.style.bytes_as {
            return self.text(row, bytes, charset, out);
        }
        out.byte(b'"');
        match bytes.storage {
            StoredForm::Plain => base64::span(row.source, bytes.span, out)?,
            StoredForm::ZeroPadded(length) if bytes.span.len >= length.into() => {
                base64::span(row.source, bytes.span, out)?
            }
            _ => {
                let mut base64 = Base64Stream::default();
                row.stream(bytes, &mut |piece| base64.write(piece, out))?;
                base64.finish(out);
            }
        }
        out.byte(b'"');
        Ok(())
    }

    fn vector(&self, source: &mut impl RowSource, mut cell: Span, out: &mut Output) -> Result {
        // Changing a column's type can leave bytes that are no floats.
        if !cell.len.is_multiple_of(4) {
            let quotes = usize::from(!self.style.is_quoted);
            out.prefix(b"\"", quotes);
            base64::span(source, cell, out)?;
            out.prefix(b"\"", quotes);
            return Ok(());
        }
        out.byte(b'[');
        while cell.len > 0 {
            self.float(f32::from_bits(cell.uint(source, 4)? as u32), out);
            if cell.len > 0 {
                out.byte(b',');
            }
        }
        out.byte(b']');
        Ok(())
    }
}
