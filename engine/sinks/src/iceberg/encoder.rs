//! Turns the log's rows into cells.

use binspool_delivery::rules::ValueText;
use binspool_types::charset::Transcoder;
use binspool_types::error::Error;
use binspool_types::row::Encoding::{Bit, Decimal, Int};
use binspool_types::value::source::RowSource;
use binspool_types::value::{self, Result, Row, Side, Text, Value};

use super::columns::day_of;
use super::format::cell::{Cell, MOST_DIGITS, decimal_of};
use super::format::partition::DAY_MICROS;

/// Parquet cannot split a value, so a row is held whole.
const LARGEST_ROW: usize = 256 << 20;

const REPLACEMENT: &str = "\u{fffd}";

/// Where a field's cells come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// By its index in the layout.
    Column(usize),
    Null,
    Absent,
}

#[derive(Default)]
pub struct RowEncoder {
    text: ValueText,
}

impl RowEncoder {
    /// Says whether no cell is absent.
    #[inline]
    pub fn encode(
        &mut self,
        row: &mut Row<'_, impl RowSource>,
        side: Side,
        inputs: &[Input],
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        out.clear();
        let mut is_whole = true;
        for &input in inputs {
            match input {
                Input::Column(at) if row.cell(side, at) != value::Cell::Absent => {
                    self.write_cell(row, side, at, out)?
                }
                Input::Null => Cell::Null.write(out),
                _ => {
                    is_whole = false;
                    Cell::Absent.write(out);
                }
            }
        }
        Ok(is_whole)
    }

    #[inline]
    pub fn write_cell(
        &mut self,
        row: &mut Row<'_, impl RowSource>,
        side: Side,
        at: usize,
        out: &mut Vec<u8>,
    ) -> Result {
        let Some(value) = row.value(side, at)? else {
            Cell::Null.write(out);
            return Ok(());
        };
        let encoding = row.table.layout.columns[at].encoding;
        match (value, encoding) {
            (Value::Int(number), _) => Cell::Int(number),
            (Value::UInt(number), Int { bytes: 8 })
            | (Value::Bit { bits: number, .. }, Bit { bits: 64 }) => Cell::Decimal(number.into()),
            (Value::UInt(number) | Value::Bit { bits: number, .. }, _) => Cell::Int(number as i64),
            (Value::Year(year), _) => Cell::Int(year.into()),
            (Value::Float(number), _) => Cell::Float(number.into()),
            (Value::Double(number), _) => Cell::Float(number),
            (
                Value::Decimal(decimal),
                Decimal {
                    precision: 1..=MOST_DIGITS,
                    ..
                },
            ) => Cell::Decimal(match decimal.is_small() {
                true => decimal.small_unscaled(row.source)?.into(),
                false => decimal_of(decimal.unscaled(row.source, &mut Default::default())?),
            }),
            (Value::Date(date), _) => Cell::Int(day_of(date)),
            (Value::Time(time, _), _) => Cell::Int(time.total_micros()),
            (Value::DateTime(moment, _) | Value::Timestamp(moment, _), _) => {
                Cell::Int(day_of(moment.date) * DAY_MICROS + moment.time.total_micros())
            }
            _ => return Cell::write_with(out, |out| self.write_bytes(row, at, value, out)),
        }
        .write(out);
        Ok(())
    }

    fn write_bytes(
        &mut self,
        row: &mut Row<'_, impl RowSource>,
        at: usize,
        value: Value,
        out: &mut Vec<u8>,
    ) -> Result {
        let table = row.table;
        let require_room = |out: &[u8]| match out.len() <= LARGEST_ROW {
            true => Ok(()),
            false => Err(Error::needs_person(
                format!(
                    "a row of {} is larger than the {} MiB that it takes",
                    table.layout.name,
                    LARGEST_ROW >> 20
                ),
                format!(
                    "Leave the column `{}` out with a rule",
                    table.layout.columns[at].name
                ),
            )
            .into()),
        };
        if let Value::Text(text) = value {
            let (mut transcoder, start) = (Transcoder::new(text.charset), out.len());
            row.stream(text.bytes, &mut |piece| {
                transcoder.write(piece, out);
                require_room(out)
            })?;
            transcoder.finish(out);
            return match table.layout.key.contains(&at)
                && memchr::memchr2(b'?', REPLACEMENT.as_bytes()[0], &out[start..]).is_some()
            {
                true => require_faithful(row, at, text, &out[start..]),
                false => Ok(()),
            };
        }
        self.text.stream(row, at, value, &mut |piece| {
            if out.len() <= LARGEST_ROW {
                out.extend_from_slice(piece);
            }
        })?;
        require_room(out)
    }
}

/// Bytes that are no character of their charset become `?` or U+FFFD, which could make two keys one.
#[cold]
fn require_faithful(
    row: &mut Row<'_, impl RowSource>,
    at: usize,
    text: Text,
    converted: &[u8],
) -> Result {
    let (mut source, layout) = (Vec::new(), &row.table.layout);
    row.stream(text.bytes, &mut |piece| {
        source.extend_from_slice(piece);
        Ok(())
    })?;
    let marks = |bytes: &[u8]| memchr::memchr_iter(b'?', bytes).count();
    let is_faithful = match text.charset.is_utf8() {
        true => source == converted,
        false => {
            marks(converted) <= marks(&source)
                && memchr::memmem::find(converted, REPLACEMENT.as_bytes()).is_none()
        }
    };
    match is_faithful {
        true => Ok(()),
        false => Err(Error::needs_person(
            format!(
                "a key of {} has bytes in `{}` that are no text in its charset",
                layout.name, layout.columns[at].name
            ),
            "Correct that row on the source, or make the column binary",
        )
        .into()),
    }
}
