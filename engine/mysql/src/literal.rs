//! A key's cell as an SQL literal. Equal stored values give equal text, whatever their encoding.

use std::fmt::Write;

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Width};
use binspool_types::value::decimal::Decimal;
use binspool_types::value::padding::without_trailing_spaces;
use binspool_types::value::source::{Source, Span};
use binspool_types::value::temporal::{Clock, Date, DateTime, Time};
use binspool_types::value::{Result, malformed};

/// Writes digits, hexadecimal or a date, so that no value can be taken for SQL. Times are in UTC.
pub fn write(column: &ColumnLayout, mut cell: &[u8], out: &mut String) -> Result {
    let span = Span {
        start: 0,
        len: cell.len() as u64,
    };
    if matches!(column.encoding.width(), Width::Fixed(size) if span.len != u64::from(size)) {
        return malformed("a key's cell has the wrong size");
    }
    let source = &mut cell;
    let is_old = matches!(
        column.encoding,
        Encoding::OldTime { .. } | Encoding::OldDateTime { .. } | Encoding::OldTimestamp { .. }
    );
    match column.encoding {
        Encoding::Int { .. } if !column.unsigned => number(source.signed(span)?, out),
        Encoding::Int { .. } | Encoding::Enum { .. } | Encoding::Set { .. } => {
            number(source.little_endian(span)?, out);
        }
        Encoding::Bit { .. } => number(source.big_endian(span)?, out),
        Encoding::Year => match source.little_endian(span)? {
            0 => number(0, out),
            since_1900 => number(1900 + since_1900, out),
        },
        Encoding::Float => double(f32::from_bits(source.word(0)? as u32).into(), out)?,
        Encoding::Double => double(f64::from_bits(source.word(0)?), out)?,
        Encoding::Decimal { precision, scale } => {
            decimal(Decimal::new(source, span, precision, scale)?, source, out)?;
        }
        Encoding::Date => quoted(Some(Date::read(source, span)?), None, out),
        Encoding::Time { digits } | Encoding::OldTime { digits } => {
            quoted(
                None,
                Some(Clock::new(digits, is_old).time(source, span)?),
                out,
            );
        }
        Encoding::DateTime { digits } | Encoding::OldDateTime { digits } => {
            let DateTime { date, time } = Clock::new(digits, is_old).date_time(source, span)?;
            quoted(Some(date), Some(time), out);
        }
        Encoding::Timestamp { digits } | Encoding::OldTimestamp { digits } => {
            let DateTime { date, time } = Clock::new(digits, is_old).timestamp(source, span)?;
            quoted(Some(date), Some(time), out);
        }
        Encoding::Char { max_bytes } if column.charset == Charset::Binary => {
            let zeros = usize::from(max_bytes).saturating_sub(cell.len());
            string(Charset::Binary, &[cell, &vec![0; zeros]].concat(), out);
        }
        Encoding::Char { .. } => {
            let length = without_trailing_spaces(source, span, column.charset)?.len;
            string(column.charset, &cell[..length as usize], out);
        }
        Encoding::VarChar { .. }
        | Encoding::Blob { .. }
        | Encoding::Json { .. }
        | Encoding::Geometry { .. }
        | Encoding::Vector { .. } => string(column.charset, cell, out),
    }
    Ok(())
}

/// A column's collation beats that of such a literal.
pub fn string(charset: Charset, bytes: &[u8], out: &mut String) {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    out.extend(["_", charset.sql_name(), " X'"]);
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(nibbles.map(|nibble| char::from(DIGITS[usize::from(nibble)])));
    out.push('\'');
}

fn number(value: impl itoa::Integer, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(value));
}

fn double(value: f64, out: &mut String) -> Result {
    if !value.is_finite() {
        return malformed("a key is not a finite number");
    }
    let _ = write!(out, "{value:e}");
    Ok(())
}

fn decimal(mut decimal: Decimal, source: &mut impl Source, out: &mut String) -> Result {
    out.push_str(if decimal.negative { "-0" } else { "0" });
    while let Some(group) = decimal.whole(source)? {
        let _ = write!(out, "{:01$}", group.value, group.digits.into());
    }
    let mut point = ".";
    while let Some(group) = decimal.fraction(source)? {
        out.push_str(std::mem::take(&mut point));
        let _ = write!(out, "{:01$}", group.value, group.digits.into());
    }
    Ok(())
}

fn quoted(date: Option<Date>, time: Option<Time>, out: &mut String) {
    out.push('\'');
    if let Some(Date { year, month, day }) = date {
        let gap = if time.is_some() { " " } else { "" };
        let _ = write!(out, "{year:04}-{month:02}-{day:02}{gap}");
    }
    if let Some(Time {
        negative,
        hours,
        minutes,
        seconds,
        micros,
    }) = time
    {
        let sign = if negative { "-" } else { "" };
        let _ = write!(
            out,
            "{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}"
        );
    }
    out.push('\'');
}
