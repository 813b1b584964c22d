//! A key's cell as an SQL literal. Equal stored values give equal text, whatever their encoding.

use std::fmt::Write;

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Width};
use binspool_types::value::decimal::Decimal;
use binspool_types::value::source::{RowSource, Span};
use binspool_types::value::temporal::{Date, Time};
use binspool_types::value::{Binary, Result, StoredForm, Value, ValueType, malformed};

/// Writes digits, hexadecimal or a date, so that no value can be taken for SQL. Times are in UTC.
pub fn write(column: &ColumnLayout, mut cell: &[u8], out: &mut String) -> Result {
    let span = Span {
        start: 0,
        len: cell.len() as u64,
    };
    if matches!(column.encoding.width(), Width::Fixed(size) if span.len != u64::from(size)) {
        return malformed("a key's cell has the wrong size");
    }
    let (bytes, source) = (cell, &mut cell);
    let slice = |span: Span| &bytes[..span.len as usize];
    match ValueType::of(column).decode(source, span)? {
        Value::Int(value) => number(value, out),
        Value::UInt(value)
        | Value::Enum(value)
        | Value::Set(value)
        | Value::Bit { bits: value, .. } => number(value, out),
        Value::Year(year) => number(year, out),
        Value::Float(value) => double(value.into(), out)?,
        Value::Double(value) => double(value, out)?,
        Value::Decimal(value) => decimal(value, source, out)?,
        Value::Date(date) => quoted(Some(date), None, out),
        Value::Time(time, _) => quoted(None, Some(time), out),
        Value::DateTime(moment, _) | Value::Timestamp(moment, _) => {
            quoted(Some(moment.date), Some(moment.time), out)
        }
        Value::Text(text) => string(text.charset, slice(text.bytes.span), out),
        Value::Bytes(Binary {
            storage: StoredForm::ZeroPadded(length),
            ..
        }) => {
            let zeros = usize::from(length).saturating_sub(bytes.len());
            string(Charset::Binary, &[bytes, &vec![0; zeros]].concat(), out);
        }
        Value::Uuid(value) | Value::Inet6(value) => string(Charset::Binary, &value, out),
        Value::Inet4(value) => string(Charset::Binary, &value, out),
        Value::Bytes(_) | Value::Json(_) | Value::Geometry(_) | Value::Vector(_) => {
            string(column.charset, bytes, out)
        }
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

pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let pairs = (0..digits.len())
        .step_by(2)
        .map(|at| digits.get(at..at + 2));
    pairs
        .map(|pair| u8::from_str_radix(pair?, 16).ok())
        .collect()
}

fn number(value: impl itoa::Integer, out: &mut String) {
    out.push_str(itoa::Buffer::new().format(value));
}

pub(crate) fn double(value: f64, out: &mut String) -> Result {
    if !value.is_finite() {
        return malformed("a key is not a finite number");
    }
    let _ = write!(out, "{value:e}");
    Ok(())
}

fn decimal(mut decimal: Decimal, source: &mut impl RowSource, out: &mut String) -> Result {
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
