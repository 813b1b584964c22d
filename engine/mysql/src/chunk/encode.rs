//! Dates, times and decimals into the binlog's current encodings.

use binspool_types::error::Malformed;
use binspool_types::value::decimal::{MOST_DIGITS, POWERS_OF_TEN};
use binspool_types::value::temporal::{Date, DateTime, Time};

const DAY_SECONDS: i64 = 86_400;

pub fn date(Date { year, month, day }: Date, out: &mut Vec<u8>) {
    out.extend_from_slice(&(year << 9 | month << 5 | day).to_le_bytes()[..3]);
}

pub fn time(time: Time, digits: u8, out: &mut Vec<u8>) {
    let (fraction, width) = fraction(time, digits);
    let bits = (clock_bits(time) << (8 * width) | fraction) as i64;
    let signed = if time.negative { -bits } else { bits };
    big_endian(
        (signed + (0x80 << (8 * (width + 2)))) as u64,
        width + 3,
        out,
    );
}

pub fn date_time(DateTime { date, time }: DateTime, digits: u8, out: &mut Vec<u8>) {
    let days = u64::from((date.year * 13 + date.month) * 32 + date.day);
    big_endian(1 << 39 | days << 17 | clock_bits(time), 5, out);
    let (fraction, width) = fraction(time, digits);
    big_endian(fraction, width, out);
}

/// The moment is in UTC, or the zero date.
pub fn timestamp(
    DateTime { date, time }: DateTime,
    digits: u8,
    out: &mut Vec<u8>,
) -> Result<(), Malformed> {
    let day = if date == Date::default() {
        Some(0)
    } else {
        date.epoch_day()
    };
    let seconds = day.map(|day| day * DAY_SECONDS + time.total_micros() / 1_000_000);
    let seconds = seconds.and_then(|seconds| u32::try_from(seconds).ok());
    out.extend(
        seconds
            .ok_or(Malformed("a timestamp is out of range"))?
            .to_be_bytes(),
    );
    let (fraction, width) = fraction(time, digits);
    big_endian(fraction, width, out);
    Ok(())
}

/// From text such as `-12.50`.
pub fn decimal(text: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Result<(), Malformed> {
    const MISFIT: Malformed = Malformed("a decimal does not fit its column");
    let magnitude = text.strip_prefix(b"-").unwrap_or(text);
    let mut parts = magnitude.splitn(2, |&byte| byte == b'.');
    let (mut whole, fraction) = (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    );
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    let mut digits = [b'0'; MOST_DIGITS as usize];
    let digits = digits
        .get_mut(..precision.into())
        .filter(|it| !it.is_empty())
        .ok_or(MISFIT)?;
    let point = usize::from(precision.checked_sub(scale).ok_or(MISFIT)?);
    let (before, after) = digits.split_at_mut(point);
    before[point.checked_sub(whole.len()).ok_or(MISFIT)?..].copy_from_slice(whole);
    after
        .get_mut(..fraction.len())
        .ok_or(MISFIT)?
        .copy_from_slice(fraction);
    if !before.iter().chain(&*after).all(u8::is_ascii_digit) {
        return Err(MISFIT);
    }
    let inverted = if magnitude.len() < text.len() { !0 } else { 0 };
    let first = out.len();
    for group in before.rchunks(9).rev().chain(after.chunks(9)) {
        let value = group
            .iter()
            .fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
        big_endian(value ^ inverted, group.len().div_ceil(2).min(4), out);
    }
    out[first] ^= 0x80;
    Ok(())
}

fn clock_bits(time: Time) -> u64 {
    (time.hours << 12 | time.minutes << 6 | time.seconds).into()
}

/// The stored fraction of a second, and how many bytes it takes.
fn fraction(time: Time, digits: u8) -> (u64, usize) {
    let width = usize::from(digits.min(6).div_ceil(2));
    ((time.micros / POWERS_OF_TEN[6 - 2 * width]).into(), width)
}

#[inline]
fn big_endian(number: u64, width: usize, out: &mut Vec<u8>) {
    little_endian(
        number.swap_bytes().unbounded_shr(64 - 8 * width as u32),
        width,
        out,
    );
}

/// A move of fixed size is much faster than a call to copy a few bytes.
#[inline]
pub fn little_endian(number: u64, width: usize, out: &mut Vec<u8>) {
    let end = out.len() + width;
    out.extend_from_slice(&number.to_le_bytes());
    out.truncate(end);
}
