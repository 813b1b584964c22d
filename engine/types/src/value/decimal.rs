//! `DECIMAL`: big-endian groups of nine digits, counted outwards from the point.

use super::source::{RowSource, Span, low_bytes};
use super::{Result, malformed};

/// The most that the server's arithmetic holds. A column has at most 65, a JSON value more.
pub const MOST_DIGITS: u8 = 81;
const LIMBS: usize = 9;

pub const POWERS_OF_TEN: [u32; 10] = {
    let mut powers = [1; 10];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Reads a decimal's groups from the most significant on.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub negative: bool,
    rest: Span,
    /// The sign is in the first group alone.
    sign_bit: u64,
    whole_digits: u8,
    fraction_digits: u8,
}

#[derive(Clone, Copy)]
pub struct DigitGroup {
    pub value: u32,
    pub digits: u8,
}

impl Decimal {
    #[inline(always)]
    pub fn new(source: &mut impl RowSource, span: Span, precision: u8, scale: u8) -> Result<Self> {
        if scale > precision || precision > MOST_DIGITS {
            return malformed("a decimal has an impossible precision or scale");
        }
        Ok(Self {
            // A decimal with no digits has no bytes, and so no sign.
            negative: precision > 0 && source.word(span.start)? & 0x80 == 0,
            rest: span,
            sign_bit: 0x80,
            whole_digits: precision - scale,
            fraction_digits: scale,
        })
    }

    /// Whether [`small_unscaled`](Self::small_unscaled) can take it.
    #[inline(always)]
    pub fn is_small(&self) -> bool {
        self.whole_digits + self.fraction_digits <= 18
    }

    /// The next group before the point.
    #[inline(always)]
    pub fn whole(&mut self, source: &mut impl RowSource) -> Result<Option<DigitGroup>> {
        let Some(others) = self.whole_digits.checked_sub(1) else {
            return Ok(None);
        };
        let digits = others % 9 + 1;
        self.whole_digits -= digits;
        self.group(source, digits).map(Some)
    }

    /// The next group after the point, once those before it are read.
    #[inline(always)]
    pub fn fraction(&mut self, source: &mut impl RowSource) -> Result<Option<DigitGroup>> {
        let digits = self.fraction_digits.min(9);
        if digits == 0 {
            return Ok(None);
        }
        self.fraction_digits -= digits;
        self.group(source, digits).map(Some)
    }

    #[inline(always)]
    fn group(&mut self, source: &mut impl RowSource, digits: u8) -> Result<DigitGroup> {
        let width = u64::from(digits.div_ceil(2).min(4));
        let stored = source.big_endian(self.rest.take(width)?)?;
        let inverted = if self.negative { low_bytes(width) } else { 0 };
        let value = (stored ^ inverted ^ self.sign_bit << (8 * (width - 1))) as u32;
        self.sign_bit = 0;
        if value >= POWERS_OF_TEN[usize::from(digits)] {
            return malformed("a decimal has a digit group out of range");
        }
        Ok(DigitGroup { value, digits })
    }

    /// The value without its point.
    #[inline(always)]
    pub fn small_unscaled(mut self, source: &mut impl RowSource) -> Result<i64> {
        let mut number = 0;
        let mut add = |DigitGroup { value, digits }| {
            number = number * i64::from(POWERS_OF_TEN[usize::from(digits)]) + i64::from(value);
        };
        while let Some(group) = self.whole(source)? {
            add(group);
        }
        while let Some(group) = self.fraction(source)? {
            add(group);
        }
        Ok(if self.negative { -number } else { number })
    }

    /// The value without its point, as the shortest big-endian two's complement.
    pub fn unscaled<'a>(
        mut self,
        source: &mut impl RowSource,
        buffer: &'a mut [[u8; 4]; LIMBS],
    ) -> Result<&'a [u8]> {
        let mut limbs = [0u32; LIMBS];
        let mut multiply_add = |factor: u32, mut carry: u64, invert: u32| {
            for limb in limbs.iter_mut().rev() {
                carry += u64::from(*limb ^ invert) * u64::from(factor);
                *limb = carry as u32;
                carry >>= 32;
            }
        };
        while let Some(group) = match self.whole(source)? {
            None => self.fraction(source)?,
            whole => whole,
        } {
            multiply_add(
                POWERS_OF_TEN[usize::from(group.digits)],
                group.value.into(),
                0,
            );
        }
        if self.negative {
            multiply_add(1, 1, !0);
        }
        *buffer = limbs.map(u32::to_be_bytes);
        let mut bytes = buffer.as_flattened();
        while let [0, 0..=0x7f, ..] | [0xff, 0x80..=0xff, ..] = bytes {
            bytes = &bytes[1..];
        }
        Ok(bytes)
    }
}
