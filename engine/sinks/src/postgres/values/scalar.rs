//! Numbers, dates and times in their binary forms.

use binspool_types::value::temporal::{Date, DateTime, Time};

use super::PgType;

/// The days from 1970 to 2000, where PostgreSQL's count begins.
pub const EPOCH_DAY: i64 = 10_957;
pub const DAY_MICROS: i64 = 86_400_000_000;
/// 10000-01-01, which no date of the source reaches.
const FIRST_SPARE_DAY: i64 = 2_921_940;
pub const NEGATIVE: u16 = 0x4000;

/// As `ty`, or as its digits for a string type.
pub fn integer(number: i128, ty: PgType, out: &mut Vec<u8>) {
    match ty {
        PgType::SmallInt => out.extend((number as i16).to_be_bytes()),
        PgType::Integer => out.extend((number as i32).to_be_bytes()),
        PgType::BigInt => out.extend((number as i64).to_be_bytes()),
        PgType::Numeric(_, scale) => numeric(number.to_string().as_bytes(), scale, out),
        _ => out.extend(number.to_string().bytes()),
    }
}

/// Takes digits with any minus sign and point. The result is the form in which the server sends that number.
pub fn numeric(text: &[u8], scale: u8, out: &mut Vec<u8>) {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, fraction) = match memchr::memchr(b'.', digits) {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, &[][..]),
    };
    let value = |group: &[u8]| {
        let digits = group.iter().map(|it| u16::from(it & 15));
        digits.fold(0, |sum, digit| sum * 10 + digit)
    };
    let fraction = fraction
        .chunks(4)
        .map(|it| value(it) * 10_u16.pow(4 - it.len() as u32));
    let (start, mut weight) = (out.len(), whole.len().div_ceil(4) as i16 - 1);
    out.extend([0; 8]);
    let first = out.len();
    for group in whole.rchunks(4).rev().map(value).chain(fraction) {
        match group {
            0 if out.len() == first => weight -= 1,
            _ => out.extend(group.to_be_bytes()),
        }
    }
    while out.len() > first && out.ends_with(&[0, 0]) {
        out.truncate(out.len() - 2);
    }
    let sign = if text.len() > digits.len() {
        NEGATIVE
    } else {
        0
    };
    let head = match (out.len() - first) as u16 / 2 {
        0 => [0, 0, 0, scale.into()],
        count => [count, weight as u16, sign, scale.into()],
    };
    out[start..first].copy_from_slice(head.map(u16::to_be_bytes).as_flattened());
}

/// The days since 2000, and whether the calendar lacks the date. Each such date has a spare day of its own.
fn day(date: Date) -> (i64, bool) {
    match date.epoch_day() {
        Some(day) => (day - EPOCH_DAY, false),
        None => {
            let number = (date.year * 13 + date.month) * 32 + date.day;
            (FIRST_SPARE_DAY + i64::from(number), true)
        }
    }
}

/// Says whether the value had to be changed, as [`timestamp`] does.
pub fn date(date: Date, out: &mut Vec<u8>) -> bool {
    let (day, is_changed) = day(date);
    let is_zero = date == Date::default();
    out.extend(if is_zero { i32::MIN } else { day as i32 }.to_be_bytes());
    is_changed
}

pub fn timestamp(moment: DateTime, out: &mut Vec<u8>) -> bool {
    let (day, is_changed) = day(moment.date);
    let micros = day * DAY_MICROS + moment.time.total_micros();
    let is_zero = moment == DateTime::default();
    out.extend(if is_zero { i64::MIN } else { micros }.to_be_bytes());
    is_changed
}

/// Writes microseconds, with zero days and zero months.
pub fn interval(time: Time, out: &mut Vec<u8>) {
    out.extend(time.total_micros().to_be_bytes());
    out.extend([0; 8]);
}

pub fn inet(address: &[u8], out: &mut Vec<u8>) {
    let (length, is_network) = (address.len() as u8, 0);
    let family = if length == 4 { 2 } else { 3 };
    out.extend([family, 8 * length, is_network, length]);
    out.extend_from_slice(address);
}
