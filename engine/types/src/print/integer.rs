//! Integers and decimals, eight digits at a time.

use super::output::Output;
use crate::value::Result;
use crate::value::decimal::Decimal;
use crate::value::source::RowSource;

const EIGHT_DIGITS: u64 = 100_000_000;
const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The digits of a number below 10^8, one in each byte, the most significant lowest.
/// Each step halves every lane at once, dividing by multiplication.
#[inline(always)]
fn spread(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - 100 * hundreds) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - 10 * tens) << 8
}

impl Output<'_> {
    #[inline(always)]
    pub fn unsigned(&mut self, number: u64) {
        if number < EIGHT_DIGITS {
            self.short_number(number);
        } else {
            self.long_number(number);
        }
    }

    #[inline(always)]
    pub fn signed(&mut self, number: i64) {
        if number < 0 {
            self.byte(b'-');
        }
        self.unsigned(number.unsigned_abs());
    }

    /// Seconds as milliseconds.
    #[inline]
    pub fn millis(&mut self, seconds: u32) {
        self.unsigned(u64::from(seconds) * 1000);
    }

    #[inline]
    pub fn boolean(&mut self, value: bool) {
        self.prefix(
            if value { b"true " } else { b"false" },
            5 - usize::from(value),
        );
    }

    /// Exactly `digits` digits, from one to nine.
    #[inline(always)]
    pub fn padded(&mut self, number: u32, digits: u8) {
        let mut number = u64::from(number);
        if digits > 8 {
            self.byte(b'0' + (number / EIGHT_DIGITS) as u8);
            number %= EIGHT_DIGITS;
        }
        self.last_digits(spread(number), digits.min(8).into());
    }

    #[inline(always)]
    fn short_number(&mut self, number: u64) {
        let digits = spread(number);
        let leading_zeros = (digits | 1 << 56).trailing_zeros() / 8;
        self.last_digits(digits, 8 - leading_zeros as usize);
    }

    #[inline]
    fn long_number(&mut self, number: u64) {
        let high = number / EIGHT_DIGITS;
        if high < EIGHT_DIGITS {
            self.short_number(high);
        } else {
            self.short_number(high / EIGHT_DIGITS);
            self.last_digits(spread(high % EIGHT_DIGITS), 8);
        }
        self.last_digits(spread(number % EIGHT_DIGITS), 8);
    }

    #[inline(always)]
    fn last_digits(&mut self, digits: u64, count: usize) {
        self.prefix(&((digits | ZEROS) >> (64 - 8 * count)).to_le_bytes(), count);
    }
}

/// Plain digits, with exactly the decimal's scale.
#[inline(always)]
pub fn decimal(mut decimal: Decimal, source: &mut impl RowSource, out: &mut Output) -> Result {
    out.prefix(b"-", usize::from(decimal.negative));
    let mut leading = 0;
    while leading < 1_000_000_000
        && let Some(group) = decimal.whole(source)?
    {
        leading = leading * 1_000_000_000 + u64::from(group.value);
    }
    out.unsigned(leading);
    while let Some(group) = decimal.whole(source)? {
        out.padded(group.value, group.digits);
    }
    let mut point = 1;
    while let Some(group) = decimal.fraction(source)? {
        out.prefix(b".", std::mem::take(&mut point));
        out.padded(group.value, group.digits);
    }
    Ok(())
}
