//! A column's value in one row.

use std::fmt;
use std::io::Write;

use binspool_types::error::ChangeError;
use binspool_types::print::{DocumentStyle, Escape, Output, integer, json};
use binspool_types::row::{ColumnLayout, Special};
use binspool_types::value::source::RowSource;
use binspool_types::value::{self, Binary, Cell, Row, Side};

use super::error::Error;

/// A value with its type. Whatever can be large is a [`Stream`], so no value has to fit in memory.
#[derive(Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// The row has no such image, or the image lacks the column, as under `binlog_row_image=MINIMAL`.
    Absent,
    /// SQL's `NULL`.
    Null,
    /// A signed integer, or a `YEAR`.
    Int(i64),
    /// An unsigned integer or a `BIT`. Also an `ENUM` or a `SET` whose labels are not known.
    UInt(u64),
    /// A `FLOAT`.
    Float(f32),
    /// A `DOUBLE`.
    Double(f64),
    /// A `DECIMAL` with every digit of its scale, such as `-12.50`.
    Decimal(String),
    /// A `DATE`.
    Date(Date),
    /// A `TIME`, in microseconds. It can be negative, and longer than a day.
    Time(i64),
    /// A `DATETIME`: the date, and the microseconds since its midnight.
    DateTime(Date, i64),
    /// A `TIMESTAMP`, in UTC: the date, and the microseconds since its midnight.
    Timestamp(Date, i64),
    /// An `ENUM` or a `SET`, or MariaDB's `UUID`, `INET4` or `INET6`, as `SELECT` prints it.
    Label(String),
    /// Text of any character set, as UTF-8.
    Text(Stream<'a>),
    /// A JSON document, as the UTF-8 text that `SELECT` prints.
    Json(Stream<'a>),
    /// A binary string. Also a geometry (its SRID, then WKB) or a vector (little-endian floats).
    Bytes(Stream<'a>),
}

/// A date as MySQL keeps it, in which each field may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date {
    /// 0 to 9999.
    pub year: u16,
    /// 0 to 12.
    pub month: u8,
    /// 0 to 31.
    pub day: u8,
}

/// A value that stays in the log until it is written somewhere.
pub struct Stream<'a> {
    row: &'a mut dyn Cells,
    value: value::Value,
}

impl Stream<'_> {
    /// Writes the value in pieces, in constant memory.
    ///
    /// # Errors
    ///
    /// If the log is damaged, or `output` fails.
    pub fn write_to(self, mut output: impl Write) -> Result<(), Error> {
        self.row
            .stream(self.value, &mut output)
            .map_err(Error::of_value)
    }

    /// Reads the whole value into memory.
    ///
    /// # Errors
    ///
    /// If the log is damaged.
    pub fn into_vec(self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).map(|()| bytes)
    }
}

impl fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Hides a row's source and its lifetimes from the API's types.
pub(super) trait Cells {
    fn get(&mut self, side: Side, index: usize, column: &ColumnLayout) -> value::Result<Value<'_>>;

    fn stream(&mut self, value: value::Value, output: &mut dyn Write) -> value::Result;
}

impl<S: RowSource> Cells for Row<'_, S> {
    fn get(&mut self, side: Side, index: usize, column: &ColumnLayout) -> value::Result<Value<'_>> {
        use value::Value as Is;
        let Some(value) = self.value(side, index)? else {
            return Ok(if self.cell(side, index) == Cell::Null {
                Value::Null
            } else {
                Value::Absent
            });
        };
        let date = |it: value::temporal::Date| Date {
            year: it.year as u16,
            month: it.month as u8,
            day: it.day as u8,
        };
        let has_labels = !column.labels.is_empty();
        Ok(match value {
            Is::Int(number) => Value::Int(number),
            Is::Year(year) => Value::Int(year.into()),
            Is::Enum(number) if has_labels => Value::Label(column.enum_text(number)?.to_owned()),
            Is::Set(bits) if has_labels => Value::Label(column.set_text(bits)?),
            Is::UInt(number)
            | Is::Bit { bits: number, .. }
            | Is::Enum(number)
            | Is::Set(number) => Value::UInt(number),
            Is::Float(number) => Value::Float(number),
            Is::Double(number) => Value::Double(number),
            Is::Decimal(decimal) => {
                let out = &mut Output::growing();
                integer::decimal(decimal, self.source, out)?;
                Value::Decimal(String::from_utf8_lossy(out.buffered()).into_owned())
            }
            Is::Date(it) => Value::Date(date(it)),
            Is::Time(time, _) => Value::Time(time.total_micros()),
            Is::DateTime(it, _) => Value::DateTime(date(it.date), it.time.total_micros()),
            Is::Timestamp(it, _) => Value::Timestamp(date(it.date), it.time.total_micros()),
            Is::Uuid(bytes) => label(|out| out.uuid(bytes)),
            Is::Inet4(bytes) => label(|out| out.inet4(bytes)),
            Is::Inet6(bytes) => label(|out| out.inet6(bytes)),
            Is::Text(_) if column.special != Some(Special::JsonText) => {
                Value::Text(Stream { row: self, value })
            }
            Is::Text(_) | Is::Json(_) => Value::Json(Stream { row: self, value }),
            Is::Bytes(_) => Value::Bytes(Stream { row: self, value }),
            Is::Geometry(span) | Is::Vector(span) => Value::Bytes(Stream {
                row: self,
                value: Is::Bytes(Binary::plain(span)),
            }),
        })
    }

    fn stream(&mut self, value: value::Value, output: &mut dyn Write) -> value::Result {
        let each = &mut |piece: &[u8]| Ok(output.write_all(piece).map_err(ChangeError::Output)?);
        match value {
            value::Value::Text(text) => self.stream_text(text, each),
            value::Value::Bytes(bytes) => Row::stream(self, bytes, each),
            value::Value::Json(document) => {
                let out = &mut Output::new(Box::new(output), 4096);
                json::write(
                    self.source,
                    document,
                    DocumentStyle::SERVER,
                    Escape::MINIMAL,
                    out,
                )?;
                Ok(out.flush().map_err(ChangeError::Output)?)
            }
            _ => unreachable!("`get` makes a stream of no other value"),
        }
    }
}

fn label<'a>(write: impl FnOnce(&mut Output)) -> Value<'a> {
    let out = &mut Output::growing();
    write(out);
    Value::Label(String::from_utf8_lossy(out.buffered()).into_owned())
}
