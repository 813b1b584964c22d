//! What the source makes of a column's default.

use binspool_types::charset::Charset;
use binspool_types::definition::{Column, ColumnKind, Literal, can_hold};
use binspool_types::value::temporal::{Date, DateTime, Time};

use super::{PgType, escaped, scalar};

/// The binary value in a column of the type `ty`. `None` where the source may round, cut or reinterpret the literal.
pub fn constant(literal: &Literal, column: &Column, ty: PgType) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let text = match (literal, ty) {
        (Literal::Bytes(bytes) | Literal::Bits(bytes), PgType::Bytea) => {
            return binary(bytes, column);
        }
        (Literal::Bits(bytes), _) if column.kind == ColumnKind::Bit && bytes.len() <= 8 => {
            let number = bytes.iter().fold(0, |sum, it| sum << 8 | i128::from(*it));
            scalar::integer(number, ty, &mut out);
            return Some(out);
        }
        (Literal::Text(_), _) if column.kind == ColumnKind::Bit => return None,
        (Literal::Text(text), PgType::Text) => return string(text, column),
        (Literal::Text(text), PgType::Bytea) if text.is_ascii() => {
            return binary(text.as_bytes(), column);
        }
        (Literal::Number(text), PgType::Text) if column.labels.is_empty() => {
            return string(&text.parse::<i64>().ok()?.to_string(), column);
        }
        (Literal::Text(text) | Literal::Number(text), _) => text,
        _ => return None,
    };
    let digits = column.length.unwrap_or(0) as usize;
    match ty {
        _ if column.kind == ColumnKind::Year => match (literal, text.parse().ok()?) {
            // In quotes, 0 is 2000.
            (Literal::Number(_), year @ 0) | (_, year @ 1901..=2155) => {
                scalar::integer(year, ty, &mut out);
            }
            _ => return None,
        },
        PgType::SmallInt | PgType::Integer | PgType::BigInt => {
            scalar::integer(text.parse().ok()?, ty, &mut out);
        }
        PgType::Numeric(_, scale) => scalar::numeric(decimal(text, scale)?, scale, &mut out),
        PgType::Real | PgType::Double => {
            // With a scale, the server rounds in its own way.
            let number = match column.scale {
                Some(_) => text.parse::<i32>().ok()?.into(),
                None => text.parse::<f64>().ok()?,
            };
            match ty {
                _ if !number.is_finite() || number == 0.0 && text.starts_with('-') => return None,
                PgType::Real => out.extend((number as f32).to_be_bytes()),
                _ => out.extend(number.to_be_bytes()),
            }
        }
        PgType::Date => _ = scalar::date(date(text)?, &mut out),
        PgType::Interval => scalar::interval(time(text, digits)?, &mut out),
        PgType::Timestamp | PgType::TimestampTz => {
            let (day, of_day) = text.split_once(' ').unwrap_or((text, "00:00:00"));
            let moment = DateTime {
                date: date(day)?,
                time: time(of_day, digits)?,
            };
            // The session's time zone decides which moment any other is.
            if ty == PgType::TimestampTz && moment != DateTime::default() {
                return None;
            }
            scalar::timestamp(moment, &mut out);
        }
        _ => return None,
    }
    Some(out)
}

fn binary(bytes: &[u8], column: &Column) -> Option<Vec<u8>> {
    let (mut bytes, capacity) = (bytes.to_vec(), column.capacity()?);
    let fits = bytes.len() as u64 <= capacity;
    if column.kind == ColumnKind::Char {
        bytes.resize(capacity as usize, 0);
    }
    fits.then_some(bytes)
}

fn string(text: &str, column: &Column) -> Option<Vec<u8>> {
    let place = |label: &str| column.labels.iter().position(|it| it == label);
    let text = match column.kind {
        ColumnKind::Char => text.trim_end_matches(' '),
        _ => text,
    };
    let is_stored_so = match column.kind {
        ColumnKind::Enum => place(text).is_some(),
        ColumnKind::Set if text.is_empty() => true,
        ColumnKind::Set => {
            let places: Option<Vec<_>> = text.split(',').map(place).collect();
            places?.is_sorted_by(|one, next| one < next)
        }
        _ => text.chars().count() as u64 <= column.capacity()?,
    };
    let is_held = can_hold(column.charset.unwrap_or(Charset::Ascii), text);
    (is_stored_so && is_held).then(|| escaped(text).into_bytes())
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_digit())
}

fn decimal(text: &str, scale: u8) -> Option<&[u8]> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let fits = fraction.trim_end_matches('0').len() <= scale.into() && text.len() < 100;
    (fits && is_digits(whole) && is_digits(fraction)).then_some(text.as_bytes())
}

fn fields(text: &str, separator: char) -> Option<[u64; 3]> {
    let field = |it: &str| it.parse().ok().filter(|_| is_digits(it));
    let fields: Option<Vec<_>> = text.split(separator).map(field).collect();
    fields?.try_into().ok()
}

fn date(text: &str) -> Option<Date> {
    // A shorter year is taken for one near 2000.
    let [year, month, day] = fields(text, '-').filter(|_| text.find('-') == Some(4))?;
    Date::new(year, month, day).ok()
}

fn time(text: &str, digits: usize) -> Option<Time> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let fraction = fraction.trim_end_matches('0');
    let micros = format!("{fraction:0<6}").parse().ok();
    let micros = micros.filter(|_| fraction.len() <= digits && is_digits(fraction))?;
    Time::new(unsigned.len() < text.len(), fields(whole, ':')?, micros).ok()
}
