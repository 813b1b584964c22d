//! MySQL's binary JSON, read in place.

pub mod edit;
mod path;

use super::source::{RowSource, Span};
use super::{Result, malformed};

/// The server allows 100 levels. The limit keeps recursion over damaged bytes shallow.
pub const MOST_LEVELS: usize = 128;

const LITERAL: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub enum JsonValue {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Double(f64),
    Text(Span),
    /// A value of the SQL type with this number.
    Opaque(u8, Span),
    Container(Container),
}

/// An object or an array: a count, a size, entries for any keys and for the values, and their bytes.
#[derive(Clone, Copy, Debug)]
pub struct Container {
    pub is_object: bool,
    pub count: u64,
    /// The bytes in a count, a size or an offset.
    width: u64,
    span: Span,
}

impl JsonValue {
    pub fn document(source: &mut impl RowSource, mut span: Span) -> Result<Self> {
        // What a NOT NULL column holds when it was given no value.
        if span.len == 0 {
            return Ok(Self::Null);
        }
        let kind = span.uint(source, 1)?;
        Self::read(source, kind, span)
    }

    #[inline]
    fn read(source: &mut impl RowSource, kind: u64, mut span: Span) -> Result<Self> {
        Ok(match kind {
            0..=3 => Self::Container(Container::read(source, kind, span)?),
            LITERAL => match span.uint(source, 1)? {
                0 => Self::Null,
                1 => Self::Bool(true),
                2 => Self::Bool(false),
                _ => return malformed("binary JSON has an unknown literal"),
            },
            5 | 7 | 9 => Self::Signed(source.signed(span.take(2 << ((kind - 5) / 2))?)?),
            6 | 8 | 10 => Self::Unsigned(span.uint(source, 2 << ((kind - 6) / 2))?),
            11 => Self::Double(f64::from_bits(span.uint(source, 8)?)),
            12 => Self::Text(sized(source, span)?),
            15 => Self::Opaque(span.uint(source, 1)? as u8, sized(source, span)?),
            _ => return malformed("binary JSON has an unknown type"),
        })
    }

    /// The bytes that belong to this value alone, not counting any of fixed size.
    pub fn footprint(&self) -> u64 {
        match self {
            Self::Text(span) | Self::Opaque(_, span) | Self::Container(Container { span, .. }) => {
                span.len
            }
            _ => 0,
        }
    }
}

impl Container {
    #[inline]
    fn read(source: &mut impl RowSource, kind: u64, mut span: Span) -> Result<Self> {
        let width = 2 << (kind & 1);
        let mut header = span;
        let count = header.uint(source, width)?;
        let size = header.uint(source, width)?;
        let container = Self {
            is_object: kind < 2,
            count,
            width,
            span: span.take(size)?,
        };
        container.contents()?;
        Ok(container)
    }

    /// What lies behind the entries. The members' keys and footprints must fit in it together, or
    /// they overlap, and a few bytes could stand for an endless text.
    #[inline]
    pub fn contents(&self) -> Result<Span> {
        self.span.skip(self.value_entry(self.count))
    }

    #[inline]
    pub fn key(&self, source: &mut impl RowSource, index: u64) -> Result<Span> {
        let mut entry = self.span.skip(self.key_entry(index))?;
        let offset = entry.uint(source, self.width)?;
        self.span.skip(offset)?.take(entry.uint(source, 2)?)
    }

    #[inline]
    pub fn value(&self, source: &mut impl RowSource, index: u64) -> Result<JsonValue> {
        let mut entry = self.span.skip(self.value_entry(index))?;
        let kind = entry.uint(source, 1)?;
        let inlined = matches!((kind, self.width), (LITERAL..=6, _) | (7 | 8, 4));
        if !inlined {
            entry = self.span.skip(entry.uint(source, self.width)?)?;
        }
        JsonValue::read(source, kind, entry)
    }

    #[inline]
    fn key_entry(&self, index: u64) -> u64 {
        2 * self.width + index * (self.width + 2)
    }

    #[inline]
    fn value_entry(&self, index: u64) -> u64 {
        self.key_entry(if self.is_object { self.count } else { 0 }) + index * (1 + self.width)
    }
}

/// Bytes behind a length of seven bits a byte.
#[inline]
fn sized(source: &mut impl RowSource, mut span: Span) -> Result<Span> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = span.uint(source, 1)?;
        length |= (byte & 0x7f) << shift;
        if byte < 0x80 {
            return span.take(length);
        }
    }
    malformed("binary JSON has a length that is too long")
}
