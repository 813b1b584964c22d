//! The ways to write one value as JSON.

mod address;
mod base64;
mod calendar;
mod document;
mod float;
mod geometry;
mod integer;
mod members;
mod printed;
mod text;

use binspool_types::charset::Charset;
use binspool_types::value::decimal::Decimal;
use binspool_types::value::inflate::Inflater;
use binspool_types::value::json::Value;
use binspool_types::value::json::edit::{self, Node};
use binspool_types::value::padding::without_trailing_spaces;
use binspool_types::value::source::{Source, Span};
use binspool_types::value::temporal::{Clock, Date};
use binspool_types::value::{Result, malformed};

use super::output::Output;
pub use address::Address;
pub use calendar::Calendar;
pub use document::DocumentStyle;
pub use float::Notation;
pub use members::Members;
pub use text::Escape;

/// How to read a column's cells and how to write them, decided once for each table.
#[repr(u8)]
pub enum Spelling {
    Signed,
    Unsigned,
    Boolean,
    /// `YEAR`, with at least so many digits.
    Year(u8),
    BitNumber,
    /// `BIT` as base64 of its little-endian bytes.
    BitBytes,
    /// `BIT` as `"{0, 2}"`.
    BitPositions,
    Float(Notation),
    /// A `FLOAT` written as the `DOUBLE` that equals it.
    WidenedFloat,
    Double(Notation),
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// `DECIMAL` as base64 of its digits' two's complement.
    UnscaledDecimal {
        precision: u8,
        scale: u8,
    },
    Date(Calendar),
    Time(Calendar, Clock),
    DateTime(Calendar, Clock),
    Timestamp(Calendar, Clock),
    Text(Charset, Storage),
    Base64(Storage),
    Address(Address),
    Enum(Members),
    Set(Members),
    SetArray(Members),
    Document(DocumentStyle),
    /// JSON as `SELECT` prints it, which is all that a snapshot gets.
    PrintedDocument(DocumentStyle),
    Wkb {
        with_coordinates: bool,
    },
    Wkt,
    Vector(Notation),
}

/// How a cell's bytes differ from what `SELECT` returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Plain,
    /// `CHAR`, which may have trailing spaces.
    SpacePadded,
    /// `BINARY` of this length, which has lost its trailing zeros.
    ZeroPadded(u16),
    Compressed,
}

/// Writes the values of one source of rows.
pub struct Speller<'a, S> {
    pub source: S,
    pub inflater: &'a mut Inflater,
    pub escape: Escape,
}

impl<S: Source> Speller<'_, S> {
    /// `quoted` puts a spelling that is no string between quotes.
    #[inline(always)]
    pub fn value(
        &mut self,
        spelling: &Spelling,
        quoted: bool,
        cell: Span,
        out: &mut Output,
    ) -> Result {
        let source = &mut self.source;
        if quoted {
            out.byte(b'"');
        }
        match *spelling {
            Spelling::Signed => out.signed(source.signed(cell)?),
            Spelling::Unsigned => out.unsigned(source.little_endian(cell)?),
            Spelling::Boolean => out.boolean(source.little_endian(cell)? != 0),
            Spelling::Year(digits) => match source.little_endian(cell)? {
                0 => out.padded(0, digits),
                since_1900 => out.unsigned(1900 + since_1900),
            },
            Spelling::BitNumber => out.unsigned(source.big_endian(cell)?),
            Spelling::BitBytes => {
                let bytes = source.big_endian(cell)?.to_le_bytes();
                base64::string(&bytes[..cell.len.min(8) as usize], out);
            }
            Spelling::BitPositions => members::bit_positions(source.big_endian(cell)?, out),
            Spelling::Float(notation) => float::value(single(source, cell)?, notation, quoted, out),
            Spelling::WidenedFloat => {
                float::value(
                    f64::from(single(source, cell)?),
                    Notation::Java,
                    quoted,
                    out,
                );
            }
            Spelling::Double(notation) => {
                float::value(
                    f64::from_bits(source.word(cell.start)?),
                    notation,
                    quoted,
                    out,
                );
            }
            Spelling::Decimal { precision, scale } => {
                integer::decimal(Decimal::new(source, cell, precision, scale)?, source, out)?;
            }
            Spelling::UnscaledDecimal { precision, scale } => {
                let decimal = Decimal::new(source, cell, precision, scale)?;
                if precision <= Decimal::SMALL_DIGITS {
                    base64::twos_complement(decimal.small_unscaled(source)?, out);
                } else {
                    base64::string(decimal.unscaled(source, &mut Default::default())?, out);
                }
            }
            Spelling::Date(calendar) => calendar.date(Date::read(source, cell)?, out),
            Spelling::Time(calendar, clock) => {
                calendar.time(clock.time(source, cell)?, clock.digits(), out);
            }
            Spelling::DateTime(calendar, clock) => {
                calendar.date_time(clock.date_time(source, cell)?, clock.digits(), out);
            }
            Spelling::Timestamp(calendar, clock) => {
                calendar.timestamp(clock.timestamp(source, cell)?, clock.digits(), out);
            }
            Spelling::Text(charset, storage) => self.text(charset, storage, cell, out)?,
            Spelling::Base64(storage) => self.base64(storage, cell, out)?,
            Spelling::Address(address) => address.write(source, cell, out)?,
            Spelling::Enum(ref members) => members.one(source.little_endian(cell)?, out)?,
            Spelling::Set(ref members) => members.joined(source.little_endian(cell)?, out)?,
            Spelling::SetArray(ref members) => members.array(source.little_endian(cell)?, out)?,
            Spelling::Document(style) => {
                let root = Node::Stored(Value::document(source, cell)?);

                document::write(source, &root, style, self.escape, out)?;
            }
            Spelling::PrintedDocument(style) => {
                printed::write(source, cell, style, self.escape, out)?
            }
            Spelling::Wkb { with_coordinates } => {
                geometry::wkb(source, cell, with_coordinates, out)?
            }
            Spelling::Wkt => geometry::wkt(source, cell, out)?,
            Spelling::Vector(notation) => vector(source, cell, notation, quoted, out)?,
        }
        if quoted {
            out.byte(b'"');
        }
        Ok(())
    }

    /// The document that a partial update leaves.
    pub fn edited(
        &mut self,
        spelling: &Spelling,
        document: Span,
        diffs: Span,
        out: &mut Output,
    ) -> Result {
        let Spelling::Document(style) = *spelling else {
            return malformed("a column that is not JSON has diffs");
        };
        let root = edit::apply(&mut self.source, document, diffs)?;
        document::write(&mut self.source, &root, style, self.escape, out)
    }

    #[inline(always)]
    fn text(
        &mut self,
        charset: Charset,
        storage: Storage,
        mut cell: Span,
        out: &mut Output,
    ) -> Result {
        if storage == Storage::SpacePadded {
            cell = without_trailing_spaces(&mut self.source, cell, charset)?;
        }
        out.byte(b'"');
        if let Storage::Plain | Storage::SpacePadded = storage {
            text::span(&mut self.source, cell, charset, self.escape, out)?;
        } else {
            let mut text = text::Stream::new(charset, self.escape);
            self.contents(storage, cell, &mut |piece| text.write(piece, out))?;
            text.finish(out);
        }
        out.byte(b'"');
        Ok(())
    }

    fn base64(&mut self, storage: Storage, cell: Span, out: &mut Output) -> Result {
        out.byte(b'"');
        match storage {
            Storage::Plain => base64::span(&mut self.source, cell, out)?,
            Storage::ZeroPadded(length) if cell.len >= length.into() => {
                base64::span(&mut self.source, cell, out)?;
            }
            _ => {
                let mut base64 = base64::Stream::default();
                self.contents(storage, cell, &mut |piece| base64.write(piece, out))?;
                base64.finish(out);
            }
        }
        out.byte(b'"');
        Ok(())
    }

    #[inline(never)]
    pub fn contents(
        &mut self,
        storage: Storage,
        cell: Span,
        each: &mut dyn FnMut(&[u8]) -> Result,
    ) -> Result {
        if storage == Storage::Compressed {
            return self.inflater.pieces(&mut self.source, cell, each);
        }
        self.source.pieces(cell, &mut *each)?;
        if let Storage::ZeroPadded(length) = storage {
            (cell.len..length.into()).try_for_each(|_| each(&[0]))?;
        }
        Ok(())
    }
}

#[inline(always)]
fn single(source: &mut impl Source, cell: Span) -> Result<f32> {
    Ok(f32::from_bits(source.word(cell.start)? as u32))
}

fn vector(
    source: &mut impl Source,
    mut cell: Span,
    notation: Notation,
    quoted: bool,
    out: &mut Output,
) -> Result {
    // Changing a column's type can leave bytes that are no floats.
    if !cell.len.is_multiple_of(4) {
        out.prefix(b"\"", usize::from(!quoted));
        base64::span(source, cell, out)?;
        out.prefix(b"\"", usize::from(!quoted));
        return Ok(());
    }
    out.byte(b'[');
    while cell.len > 0 {
        float::value(single(source, cell.take(4)?)?, notation, quoted, out);
        if cell.len > 0 {
            out.byte(b',');
        }
    }
    out.byte(b']');
    Ok(())
}
