//! One column's value, as its schema has it.

use binspool_types::print::{DocumentStyle, Escape, Output, integer, json};
use binspool_types::row::{ColumnLayout, Special};
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::temporal::DateTime;
use binspool_types::value::{Binary, Result, Row, Value, malformed};

use super::binary::Writer;
use crate::connect::{is_boolean, is_wide_integer};
use crate::options::{DecimalMode, EncoderOptions};
use crate::value::{epoch_count, geometry, twos_complement};

const COMPACT: DocumentStyle = DocumentStyle {
    is_quoted: false,
    is_as_server: false,
};

/// The row must have passed [`require_fit`](crate::fit::require_fit).
pub fn write(
    row: &mut Row<impl RowSource>,
    column: &ColumnLayout,
    value: Option<Value>,
    options: &EncoderOptions,
    out: &mut Writer,
) -> Result {
    let Some(value) = value.filter(|it| !column.nullable || exists(it)) else {
        out.null();
        return Ok(());
    };
    if column.nullable {
        out.present();
    }
    let mut print = |write: &dyn Fn(&mut Output)| {
        out.printed(|text| {
            write(text);
            Ok(())
        })
    };
    match value {
        Value::Timestamp(moment, digits) => print(&|text| {
            let moment = if exists(&value) {
                moment
            } else {
                DateTime::EPOCH
            };
            text.date_time(moment, b'T', digits);
            text.byte(b'Z');
        })?,
        Value::Uuid(bytes) => print(&|text| text.uuid(bytes))?,
        Value::Inet4(bytes) => print(&|text| text.inet4(bytes))?,
        Value::Inet6(bytes) => print(&|text| text.inet6(bytes))?,
        Value::Int(number) if is_boolean(column) => out.raw(&[(number != 0).into()]),
        Value::UInt(bits) | Value::Bit { bits, .. } if is_boolean(column) => {
            out.raw(&[(bits != 0).into()])
        }
        Value::UInt(number) if is_wide_integer(column, options) => {
            out.bytes(twos_complement(&i128::from(number).to_be_bytes()))
        }
        Value::Int(number) => out.long(number),
        Value::UInt(number) => out.long(number.cast_signed()),
        Value::Year(year) => out.long(year.into()),
        Value::Bit { bits, bytes } => out.bytes(&bits.to_le_bytes()[..bytes.into()]),
        Value::Float(number) if column.special == Some(Special::ScaledFloat) => {
            out.raw(&f64::from(number).to_le_bytes())
        }
        Value::Float(number) => out.raw(&number.to_le_bytes()),
        Value::Double(number) => out.raw(&number.to_le_bytes()),
        Value::Decimal(decimal) if options.decimal == DecimalMode::Text => {
            out.printed(|text| integer::decimal(decimal, row.source, text))?
        }
        Value::Decimal(decimal) => {
            out.bytes(decimal.unscaled(row.source, &mut Default::default())?)
        }
        Value::Date(date) => out.long(date.epoch_day().unwrap_or(0)),
        Value::Time(time, _) => out.long(time.total_micros()),
        Value::DateTime(moment, digits) => out.long(epoch_count(moment, digits).unwrap_or(0)),
        Value::Text(text) => out.streamed(|each| row.stream_text(text, each))?,
        Value::Bytes(bytes) => out.streamed(|each| row.stream(bytes, each))?,
        Value::Enum(number) | Value::Set(number) if column.labels.is_empty() => {
            out.long(number.cast_signed())
        }
        Value::Enum(number) => out.text(column.enum_text(number)?),
        Value::Set(bits) => out.text(&column.set_text(bits)?),
        Value::Json(document) => {
            out.printed(|text| json::write(row.source, document, COMPACT, Escape::MINIMAL, text))?
        }
        Value::Geometry(cell) => shape(row, cell, column.special == Some(Special::Point), out)?,
        Value::Vector(cell) => {
            // One block of little-endian floats, as the cell has them, and the empty block that ends an array.
            if cell.len > 0 {
                out.long((cell.len / 4).cast_signed());
                row.stream(Binary::plain(cell), &mut |piece| {
                    out.raw(piece);
                    Ok(())
                })?;
            }
            out.long(0);
        }
    }
    Ok(())
}

/// False for a zero or impossible date.
fn exists(value: &Value) -> bool {
    match value {
        Value::Date(date) | Value::DateTime(DateTime { date, .. }, _) => date.epoch_day().is_some(),
        Value::Timestamp(moment, _) => moment.date.year != 0,
        _ => true,
    }
}

fn shape(
    row: &mut Row<impl RowSource>,
    mut cell: Span,
    is_point: bool,
    out: &mut Writer,
) -> Result {
    let srid = geometry::take_srid(row.source, &mut cell)?;
    if is_point {
        let Some(point) = geometry::coordinates(row.source, cell)? else {
            return malformed("a POINT column holds no point");
        };
        point.iter().for_each(|it| out.raw(&it.to_le_bytes()));
        out.present();
    }
    out.streamed(|each| row.stream(Binary::plain(cell), each))?;
    if srid == 0 {
        out.null();
    } else {
        out.present();
        out.long(srid.cast_signed());
    }
    Ok(())
}
