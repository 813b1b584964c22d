//! Turns a select's rows into the binlog's encoding as they arrive, so that one decoder serves both.

use std::sync::Arc;

use crate::wire::ResultColumn;
use binspool_types::bytes::{ENDS_EARLY, Fields, bit, little_endian, take_up_to};
use binspool_types::error::Malformed;
use binspool_types::row::{Encoding, TableLayout, Width};
use binspool_types::value::temporal::{Date, DateTime, Time};

use super::encode;

/// The protocol keeps the first two bits of a row's null bitmap for itself.
const RESERVED_BITS: usize = 2;
const OUT_OF_RANGE: Malformed = Malformed("a date or a time is out of range");
const TOO_LONG: Malformed = Malformed("a value is longer than its column");

#[derive(Clone, Copy, Debug)]
enum Conversion {
    /// A little-endian number, cut or filled up with zeros.
    Number {
        sent: usize,
        stored: usize,
    },
    Year {
        sent: usize,
    },
    Bit {
        stored: usize,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// Passes through, behind a length of this many bytes.
    String {
        length_bytes: usize,
    },
}

#[derive(Debug)]
pub struct RowTranscoder {
    conversions: Vec<Conversion>,
    nulls: Vec<u8>,
    /// `None` before the null bitmap.
    next_cell: Option<usize>,
    /// How much is still to come of a string.
    bytes_to_copy: u64,
    /// The start of a bitmap, a length or a short value that was cut in two.
    carry: Vec<u8>,
}

/// `None` if a column of this type cannot be stored so.
fn conversion(encoding: Encoding, kind: u8) -> Option<Conversion> {
    let integer = match kind {
        1 => Some(1),
        2 | 13 => Some(2),
        3 | 9 => Some(4),
        8 => Some(8),
        _ => None,
    };
    let (Width::Fixed(width) | Width::Prefixed(width)) = encoding.width();
    let stored = usize::from(width);
    Some(match (encoding, kind) {
        (Encoding::Int { bytes: 1 }, 1)
        | (Encoding::Int { bytes: 2 }, 2)
        | (Encoding::Int { bytes: 3 }, 9)
        | (Encoding::Int { bytes: 4 }, 3)
        | (Encoding::Int { bytes: 8 }, 8)
        | (Encoding::Enum { .. } | Encoding::Set { .. }, _) => Conversion::Number {
            sent: integer?,
            stored,
        },
        (Encoding::Float, 4) | (Encoding::Double, 5) => Conversion::Number {
            sent: stored,
            stored,
        },
        (Encoding::Year, _) => Conversion::Year { sent: integer? },
        (Encoding::Bit { .. }, 16) => Conversion::Bit { stored },
        (Encoding::Decimal { precision, scale }, 0 | 246) => {
            Conversion::Decimal { precision, scale }
        }
        (Encoding::Date, 10) => Conversion::Date,
        (Encoding::Time { digits }, 11) => Conversion::Time { digits },
        (Encoding::DateTime { digits }, 12) => Conversion::DateTime { digits },
        (Encoding::Timestamp { digits }, 7) => Conversion::Timestamp { digits },
        (_, 15 | 242 | 245 | 249..=255) if matches!(encoding.width(), Width::Prefixed(_)) => {
            Conversion::String {
                length_bytes: stored,
            }
        }
        _ => return None,
    })
}

impl RowTranscoder {
    /// Fails with the number of the first column that the server sends as another type, or not at all.
    pub fn new(encodings: &[Encoding], columns: &[ResultColumn]) -> Result<Self, usize> {
        let conversions = (0..encodings.len().max(columns.len())).map(|nth| {
            let pair = encodings.get(nth).zip(columns.get(nth));
            pair.and_then(|(&encoding, column)| conversion(encoding, column.kind))
                .ok_or(nth)
        });
        Ok(Self {
            conversions: conversions.collect::<Result<_, _>>()?,
            nulls: Vec::new(),
            next_cell: None,
            bytes_to_copy: 0,
            carry: Vec::new(),
        })
    }

    /// The same for the layout's columns at `indexes`. It corrects the layout by what the server says of them.
    pub fn for_layout(
        layout: &mut TableLayout,
        indexes: &[usize],
        columns: &[ResultColumn],
    ) -> Result<Self, usize> {
        for (&at, sent) in indexes.iter().zip(columns) {
            // Whether a TIMESTAMP is nullable depends on a setting that no DDL shows.
            if matches!(layout.columns[at].encoding, Encoding::Timestamp { .. }) {
                Arc::make_mut(&mut layout.columns)[at].nullable = sent.nullable;
            }
        }
        Self::new(
            &Vec::from_iter(indexes.iter().map(|&at| layout.columns[at].encoding)),
            columns,
        )
    }

    /// Takes the next bytes of the current row.
    pub fn push(&mut self, mut input: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        while !input.is_empty() {
            if self.bytes_to_copy > 0 {
                let piece = take_up_to(
                    &mut input,
                    usize::try_from(self.bytes_to_copy).unwrap_or(usize::MAX),
                );
                self.bytes_to_copy -= piece.len() as u64;
                out.extend_from_slice(piece);
            } else if self.carry.is_empty() {
                let mut fields = Fields::new(input);
                if self.convert(&mut fields, out)? {
                    input = fields.rest();
                } else {
                    self.carry.extend_from_slice(std::mem::take(&mut input));
                }
            } else {
                let mut carry = std::mem::take(&mut self.carry);
                carry.extend_from_slice(take_up_to(&mut input, 1));
                if !self.convert(&mut Fields::new(&carry), out)? {
                    self.carry = carry;
                }
            }
        }
        Ok(())
    }

    pub fn end_row(&mut self) -> Result<(), Malformed> {
        let is_whole =
            self.next_cell.take() == Some(self.conversions.len()) && self.bytes_to_copy == 0;
        is_whole.then_some(()).ok_or(Malformed("a row ends early"))
    }

    /// Converts the bitmap or one cell, short of a string's bytes. Returns false if more must come first.
    #[inline]
    fn convert(&mut self, fields: &mut Fields<'_>, out: &mut Vec<u8>) -> Result<bool, Malformed> {
        let converted = match self.next_cell {
            None => self.null_bitmap(fields, out).map(|()| 0),
            Some(nth) => {
                let conversion = self.conversions.get(nth);
                let conversion = conversion.ok_or(Malformed("a row has too many bytes"))?;
                cell(*conversion, fields, out).map(|bytes_to_copy| {
                    self.bytes_to_copy = bytes_to_copy;
                    nth + 1
                })
            }
        };
        let mut next = match converted {
            Err(why) if why == ENDS_EARLY => return Ok(false),
            next => next?,
        };
        while next < self.conversions.len() && bit(&self.nulls, next + RESERVED_BITS) {
            next += 1;
        }
        self.next_cell = Some(next);
        Ok(true)
    }

    fn null_bitmap(&mut self, fields: &mut Fields<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let count = self.conversions.len();
        let nulls = fields.take((count + RESERVED_BITS).div_ceil(8))?;
        let pairs = nulls.iter().zip(nulls[1..].iter().chain(&[0]));
        let shifted = pairs.map(|(low, high)| low >> RESERVED_BITS | high << (8 - RESERVED_BITS));
        out.extend(shifted.take(count.div_ceil(8)));
        nulls.clone_into(&mut self.nulls);
        Ok(())
    }
}

/// Writes nothing unless it succeeds. Returns how many bytes of a string follow.
#[inline]
fn cell(
    conversion: Conversion,
    fields: &mut Fields<'_>,
    out: &mut Vec<u8>,
) -> Result<u64, Malformed> {
    match conversion {
        Conversion::Number { sent, stored } => {
            encode::little_endian(fields.uint(sent)?, stored, out);
        }
        Conversion::Year { sent } => {
            let since_1900 = u8::try_from(fields.uint(sent)?.saturating_sub(1900));
            out.push(since_1900.map_err(|_| OUT_OF_RANGE)?);
        }
        Conversion::Bit { stored } => {
            let bytes = short(fields)?;
            let zeros = stored.checked_sub(bytes.len()).ok_or(TOO_LONG)?;
            out.extend(std::iter::repeat_n(&0, zeros).chain(bytes));
        }
        Conversion::Decimal { precision, scale } => {
            encode::decimal(short(fields)?, precision, scale, out)?
        }
        Conversion::Date => encode::date(moment(fields)?.date, out),
        Conversion::DateTime { digits } => encode::date_time(moment(fields)?, digits, out),
        Conversion::Timestamp { digits } => encode::timestamp(moment(fields)?, digits, out)?,
        Conversion::Time { digits } => encode::time(duration(fields)?, digits, out),
        Conversion::String { length_bytes } => {
            let length = fields.packed()?;
            if length >> (8 * length_bytes) != 0 {
                return Err(TOO_LONG);
            }
            encode::little_endian(length, length_bytes, out);
            return Ok(length);
        }
    }
    Ok(0)
}

#[inline]
fn short<'a>(fields: &mut Fields<'a>) -> Result<&'a [u8], Malformed> {
    let length = fields.u8()?;
    fields.take(length.into())
}

/// A server leaves out the last fields of a date or a time if they are zero.
#[inline]
fn padded<const N: usize>(fields: &mut Fields<'_>) -> Result<[u8; N], Malformed> {
    let (sent, mut all) = (short(fields)?, [0; N]);
    all.get_mut(..sent.len())
        .ok_or(TOO_LONG)?
        .copy_from_slice(sent);
    Ok(all)
}

fn moment(fields: &mut Fields<'_>) -> Result<DateTime, Malformed> {
    let [low, high, month, day, hours, minutes, seconds, micros @ ..] = padded::<11>(fields)?;
    let date = Date::new(little_endian(&[low, high]), month.into(), day.into());
    let time = Time::new(
        false,
        [hours, minutes, seconds].map(u64::from),
        little_endian(&micros),
    );
    match (date, time) {
        (Ok(date), Ok(time)) if hours < 24 => Ok(DateTime { date, time }),
        _ => Err(OUT_OF_RANGE),
    }
}

fn duration(fields: &mut Fields<'_>) -> Result<Time, Malformed> {
    let [negative, a, b, c, d, hours, minutes, seconds, micros @ ..] = padded::<12>(fields)?;
    let hours = little_endian(&[a, b, c, d]) * 24 + u64::from(hours);
    Time::new(
        negative != 0,
        [hours, minutes.into(), seconds.into()],
        little_endian(&micros),
    )
    .map_err(|_| OUT_OF_RANGE)
}
