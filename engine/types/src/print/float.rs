//! Floating-point numbers. Every notation reads back as the same number.

use std::fmt::LowerExp;
use std::io::Write;

use super::output::Output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// `0.1`, `3.0`, `1e+16`.
    Shortest,
    /// `0.1`, `3.0`, `1.0E16`, with the digits that Java 17 chooses.
    Java,
    /// `0.1`, `3.0`, `1e16`, as MySQL prints a double in JSON.
    Server,
    /// `0.1`, `3`, `10000000000000000`.
    Plain,
}

pub trait Float: zmij::Float + Into<f64> + LowerExp + Copy {
    const MANTISSA_BITS: i32;
    const SMALLEST_EXPONENT: i32;
}

impl Float for f32 {
    const MANTISSA_BITS: i32 = Self::MANTISSA_DIGITS as i32;
    const SMALLEST_EXPONENT: i32 = Self::MIN_EXP - Self::MANTISSA_BITS;
}

impl Float for f64 {
    const MANTISSA_BITS: i32 = Self::MANTISSA_DIGITS as i32;
    const SMALLEST_EXPONENT: i32 = Self::MIN_EXP - Self::MANTISSA_BITS;
}

/// JSON has no number for what is not finite, so that is a string, unless it is inside one already.
#[inline]
pub fn value(number: impl Float, notation: Notation, in_string: bool, out: &mut Output) {
    let wide: f64 = number.into();
    if wide.is_finite() {
        return finite(number, notation, out);
    }
    out.prefix(b"\"", usize::from(!in_string));
    out.bytes(match wide {
        f64::INFINITY => b"Infinity",
        f64::NEG_INFINITY => b"-Infinity",
        _ => b"NaN",
    });
    out.prefix(b"\"", usize::from(!in_string));
}

fn finite(number: impl Float, notation: Notation, out: &mut Output) {
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format_finite(number).as_bytes();
    let wide: f64 = number.into();
    let all_agree = || wide == 0.0 || (1e-3..1e7).contains(&wide.abs());
    if notation == Notation::Shortest || (notation != Notation::Plain && all_agree()) {
        return out.bytes(shortest);
    }
    out.prefix(b"-", usize::from(wide.is_sign_negative()));
    let digits = Digits::parse(shortest);
    match notation {
        Notation::Java => java_digits(number)
            .unwrap_or(digits)
            .scientific(b".0", b'E', out),
        Notation::Server if digits.point < -14 || digits.point > 15 && digits.scale >= 0 => {
            digits.scientific(b"", b'e', out);
        }
        Notation::Server => digits.positional(b".0", out),
        Notation::Plain | Notation::Shortest => digits.positional(b"", out),
    }
}

/// Where Java before 19 prints more digits than needed. A consumer that reads a `FLOAT` as a
/// double would see another number without them.
fn java_digits<F: Float>(number: F) -> Option<Digits> {
    let wide = number.into().abs();
    let exponent = (wide.to_bits() >> 52) as i32 - 1023;
    if wide.fract() == 0.0 && exponent < 63 {
        // Whole numbers are exact, but for the digits far below their precision.
        let spare_bits = (exponent - F::MANTISSA_BITS - 1).max(0);
        let unit = 10u64.pow((1u64 << spare_bits).ilog10());
        return Some(Digits::new((wide as u64 + unit / 2) / unit * unit, 0));
    }
    let power_of_two = wide.to_bits() << 12 == 0 || wide == f64::from_bits(1);
    if !power_of_two {
        return None;
    }
    // A power of two gets two digits or more, and half the usual tolerance on both sides.
    let last_bit = (exponent - F::MANTISSA_BITS + 1).max(F::SMALLEST_EXPONENT);
    let tolerance = 2f64.powi(last_bit - 2);
    (1..17).find_map(|decimals| {
        let mut text = std::io::Cursor::new([0; 32]);
        write!(text, "{wide:.decimals$e}").ok()?;
        let text = &text.get_ref()[..text.position() as usize];
        let read_back: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        ((read_back - wide).abs() <= tolerance).then(|| Digits::parse(text))
    })
}

/// `significand` times ten to the `scale`, with `point` digits before the decimal point.
struct Digits {
    significand: u64,
    scale: i32,
    point: i32,
}

impl Digits {
    fn new(mut significand: u64, mut scale: i32) -> Self {
        if significand == 0 {
            scale = 0;
        }
        while significand != 0 && significand.is_multiple_of(10) {
            significand /= 10;
            scale += 1;
        }
        Self {
            significand,
            scale,
            point: significand.checked_ilog10().unwrap_or(0) as i32 + 1 + scale,
        }
    }

    /// Reads a finite float's text, and ignores its sign.
    fn parse(text: &[u8]) -> Self {
        let number = |text: &[u8]| {
            let digits = text.iter().filter(|byte| byte.is_ascii_digit());
            digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
        };
        let mut parts = text.split(|&byte| byte == b'e');
        let (mantissa, exponent) = (parts.next().unwrap_or(text), parts.next().unwrap_or(b""));
        let decimals = mantissa
            .split(|&byte| byte == b'.')
            .nth(1)
            .map_or(0, <[u8]>::len);
        let sign = if exponent.starts_with(b"-") { -1 } else { 1 };
        Self::new(
            number(mantissa),
            sign * number(exponent) as i32 - decimals as i32,
        )
    }

    fn scientific(&self, no_fraction: &[u8], mark: u8, out: &mut Output) {
        Self::new(self.significand, self.scale - self.point + 1).positional(no_fraction, out);
        out.byte(mark);
        out.signed((self.point - 1).into());
    }

    fn positional(&self, no_fraction: &[u8], out: &mut Output) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.significand).as_bytes();
        let (whole, fraction) = digits.split_at(self.point.clamp(0, digits.len() as i32) as usize);
        out.bytes(if whole.is_empty() { b"0" } else { whole });
        (0..self.scale).for_each(|_| out.byte(b'0'));
        out.bytes(if fraction.is_empty() {
            no_fraction
        } else {
            b"."
        });
        (self.point..0).for_each(|_| out.byte(b'0'));
        out.bytes(fraction);
    }
}
