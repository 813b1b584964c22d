//! A cell's bytes as a typed value.

use super::decimal::Decimal;
use super::json::JsonValue;
use super::json::edit::{self, Node};
use super::padding::without_trailing_spaces;
use super::source::{RowSource, Span};
use super::temporal::{Date, DateTime, Time, TimeEncoding};
use super::{Result, malformed};
use crate::charset::Charset;
use crate::row::{ColumnLayout, Encoding, Special};

/// How to decode a column's cells. Each variant gives the [`Value`] of its name.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum ValueType {
    Int,
    UInt,
    Year,
    Bit,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time(TimeEncoding),
    DateTime(TimeEncoding),
    Timestamp(TimeEncoding),
    Text(Charset, StoredForm),
    /// `CHAR`: text that may have trailing spaces.
    PaddedText(Charset),
    Bytes(StoredForm),
    Uuid,
    Inet4,
    Inet6,
    Enum,
    Set,
    Json,
    /// JSON as `SELECT` prints it, which is all that a snapshot gets.
    PrintedJson,
    Geometry,
    Vector,
}

/// A value that is not NULL. Whatever can be large stays in the row, and is streamed from there.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Int(i64),
    UInt(u64),
    /// 0, or 1901 to 2155.
    Year(u16),
    Bit {
        bits: u64,
        bytes: u8,
    },
    Float(f32),
    Double(f64),
    Decimal(Decimal),
    Date(Date),
    /// This and the next two have the column's number of fraction digits.
    Time(Time, u8),
    DateTime(DateTime, u8),
    /// In UTC.
    Timestamp(DateTime, u8),
    Text(Text),
    Bytes(Binary),
    Uuid([u8; 16]),
    Inet4([u8; 4]),
    Inet6([u8; 16]),
    /// The member's number from 1, or 0 for what a lax session stores for an invalid one.
    Enum(u64),
    /// One bit for each member.
    Set(u64),
    Json(Document),
    /// An SRID in four bytes, and then WKB.
    Geometry(Span),
    /// Little-endian floats.
    Vector(Span),
}

/// A string of bytes, which [`Row::stream`](super::Row::stream) gives as `SELECT` would.
#[derive(Clone, Copy, Debug)]
pub struct Binary {
    pub span: Span,
    pub storage: StoredForm,
}

#[derive(Clone, Copy, Debug)]
pub struct Text {
    pub bytes: Binary,
    pub charset: Charset,
}

/// How a cell's bytes differ from what `SELECT` returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredForm {
    Plain,
    /// `BINARY` of this length, which has lost its trailing zeros.
    ZeroPadded(u16),
    /// MariaDB's column compression.
    Compressed,
}

/// A value of MySQL's `JSON` type.
#[derive(Clone, Copy, Debug)]
pub enum Document {
    /// The server's binary form, and the edits that a partial update made to it.
    Binary { stored: Span, edits: Option<Span> },
    /// UTF-8 text, as `SELECT` prints it.
    Printed(Span),
}

impl Binary {
    pub fn plain(span: Span) -> Self {
        Self {
            span,
            storage: StoredForm::Plain,
        }
    }
}

impl Document {
    /// The root of a binary document, once its edits are applied.
    #[inline]
    pub fn root(source: &mut impl RowSource, stored: Span, edits: Option<Span>) -> Result<Node> {
        match edits {
            None => JsonValue::document(source, stored).map(Node::Stored),
            Some(edits) => edit::apply(source, stored, edits),
        }
    }
}

impl ValueType {
    pub fn of(column: &ColumnLayout) -> Self {
        let string = |storage| match column.charset {
            Charset::Binary => Self::Bytes(storage),
            charset => Self::Text(charset, storage),
        };
        match column.encoding {
            Encoding::Int { .. } if column.unsigned => Self::UInt,
            Encoding::Int { .. } => Self::Int,
            Encoding::Float => Self::Float,
            Encoding::Double => Self::Double,
            Encoding::Decimal { precision, scale } => Self::Decimal { precision, scale },
            Encoding::Bit { .. } => Self::Bit,
            Encoding::Year => Self::Year,
            Encoding::Date => Self::Date,
            Encoding::Time { digits } => Self::Time(TimeEncoding::new(digits, false)),
            Encoding::OldTime { digits } => Self::Time(TimeEncoding::new(digits, true)),
            Encoding::DateTime { digits } => Self::DateTime(TimeEncoding::new(digits, false)),
            Encoding::OldDateTime { digits } => Self::DateTime(TimeEncoding::new(digits, true)),
            Encoding::Timestamp { digits } => Self::Timestamp(TimeEncoding::new(digits, false)),
            Encoding::OldTimestamp { digits } => Self::Timestamp(TimeEncoding::new(digits, true)),
            Encoding::Char { max_bytes } => match (column.special, column.charset) {
                (Some(Special::Uuid), _) => Self::Uuid,
                (Some(Special::Inet4), _) => Self::Inet4,
                (Some(Special::Inet6), _) => Self::Inet6,
                (_, Charset::Binary) => Self::Bytes(StoredForm::ZeroPadded(max_bytes)),
                (_, charset) => Self::PaddedText(charset),
            },
            Encoding::VarChar { compressed, .. } | Encoding::Blob { compressed, .. } => {
                string(if compressed {
                    StoredForm::Compressed
                } else {
                    StoredForm::Plain
                })
            }
            Encoding::Enum { .. } => Self::Enum,
            Encoding::Set { .. } => Self::Set,
            Encoding::Json { .. } if column.special == Some(Special::JsonText) => Self::PrintedJson,
            Encoding::Json { .. } => Self::Json,
            Encoding::Geometry { .. } => Self::Geometry,
            Encoding::Vector { .. } => Self::Vector,
        }
    }

    pub fn decode(self, source: &mut impl RowSource, cell: Span) -> Result<Value> {
        self.visit(source, |source| source, cell, |value, _| Ok(value))
    }

    /// Decodes a cell of this type's width, and passes the value on with the source's owner.
    #[inline(always)]
    pub(super) fn visit<O, S: RowSource, T>(
        self,
        owner: &mut O,
        source_of: impl FnOnce(&mut O) -> &mut S,
        cell: Span,
        visitor: impl FnOnce(Value, &mut O) -> Result<T>,
    ) -> Result<T> {
        let source = source_of(owner);
        let text = |span, storage, charset| {
            Value::Text(Text {
                bytes: Binary { span, storage },
                charset,
            })
        };
        match self {
            Self::Int => visitor(Value::Int(source.signed(cell)?), owner),
            Self::UInt => visitor(Value::UInt(source.little_endian(cell)?), owner),
            Self::Year => {
                let since_1900 = source.little_endian(cell)? as u16;
                let year = if since_1900 == 0 {
                    0
                } else {
                    1900 + since_1900
                };
                visitor(Value::Year(year), owner)
            }
            Self::Bit => {
                let (bits, bytes) = (source.big_endian(cell)?, cell.len.min(8) as u8);
                visitor(Value::Bit { bits, bytes }, owner)
            }
            Self::Float => visitor(
                Value::Float(f32::from_bits(source.word(cell.start)? as u32)),
                owner,
            ),
            Self::Double => visitor(
                Value::Double(f64::from_bits(source.word(cell.start)?)),
                owner,
            ),
            Self::Decimal { precision, scale } => visitor(
                Value::Decimal(Decimal::new(source, cell, precision, scale)?),
                owner,
            ),
            Self::Date => visitor(Value::Date(Date::read(source, cell)?), owner),
            Self::Time(encoding) => visitor(
                Value::Time(encoding.time(source, cell)?, encoding.digits()),
                owner,
            ),
            Self::DateTime(encoding) => visitor(
                Value::DateTime(encoding.date_time(source, cell)?, encoding.digits()),
                owner,
            ),
            Self::Timestamp(encoding) => visitor(
                Value::Timestamp(encoding.timestamp(source, cell)?, encoding.digits()),
                owner,
            ),
            Self::Text(charset, storage) => visitor(text(cell, storage, charset), owner),
            Self::PaddedText(charset) => {
                let trimmed = without_trailing_spaces(source, cell, charset)?;
                visitor(text(trimmed, StoredForm::Plain, charset), owner)
            }
            Self::Bytes(storage) => visitor(
                Value::Bytes(Binary {
                    span: cell,
                    storage,
                }),
                owner,
            ),
            Self::Uuid => visitor(Value::Uuid(zero_padded(source, cell)?), owner),
            Self::Inet4 => visitor(Value::Inet4(zero_padded(source, cell)?), owner),
            Self::Inet6 => visitor(Value::Inet6(zero_padded(source, cell)?), owner),
            Self::Enum => visitor(Value::Enum(source.little_endian(cell)?), owner),
            Self::Set => visitor(Value::Set(source.little_endian(cell)?), owner),
            Self::Json => visitor(
                Value::Json(Document::Binary {
                    stored: cell,
                    edits: None,
                }),
                owner,
            ),
            Self::PrintedJson => visitor(Value::Json(Document::Printed(cell)), owner),
            Self::Geometry => visitor(Value::Geometry(cell), owner),
            Self::Vector => visitor(Value::Vector(cell), owner),
        }
    }
}

/// Restores the trailing zero bytes that the binlog drops.
fn zero_padded<const N: usize>(source: &mut impl RowSource, mut cell: Span) -> Result<[u8; N]> {
    if cell.len > N as u64 {
        return malformed("an address or a UUID is too long");
    }
    let low = u128::from(cell.uint(source, cell.len.min(8))?);
    let bytes = (u128::from(source.little_endian(cell)?) << 64 | low).to_le_bytes();
    Ok(std::array::from_fn(|index| bytes[index]))
}
