//! Dates and times as fields, since zero dates and long times fit no calendar type.

use super::decimal::POWERS_OF_TEN;
use super::source::{RowSource, Span};
use super::{Result, malformed};

const MICROS: u64 = 1_000_000;
const DAY_SECONDS: u32 = 86_400;
/// Days from 0000-03-01 to 1970-01-01.
const EPOCH_DAY: u32 = 719_468;
/// Days in 400 years.
const ERA_DAYS: u32 = 146_097;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Date {
    pub year: u32,
    pub month: u32,
    pub day: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub negative: bool,
    pub hours: u32,
    pub minutes: u32,
    pub seconds: u32,
    pub micros: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DateTime {
    pub date: Date,
    pub time: Time,
}

/// How a column stores its times.
#[derive(Clone, Copy, Debug)]
pub struct TimeEncoding {
    /// A second's fraction digits.
    digits: u8,
    /// From before MySQL 5.6.4; with digits, MariaDB 5.3's.
    old: bool,
}

impl Date {
    #[inline]
    pub fn read(source: &mut impl RowSource, span: Span) -> Result<Self> {
        let bits = source.little_endian(span)?;
        Self::new(bits >> 9, bits >> 5 & 15, bits & 31)
    }

    #[inline]
    pub fn new(year: u64, month: u64, day: u64) -> Result<Self> {
        if year > 9999 || month > 12 || day > 31 {
            return malformed("a date is out of range");
        }
        let [year, month, day] = [year, month, day].map(|field| field as u32);
        Ok(Self { year, month, day })
    }

    /// Days since 1970-01-01, unless the calendar has no such date.
    pub fn epoch_day(self) -> Option<i64> {
        let Self { year, month, day } = self;
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let days_in_month = match month {
            0 => return None,
            2 => 28 + u32::from(leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if day == 0 || day > days_in_month {
            return None;
        }
        // Years start in March, so that a leap day is their last, and one era early, to stay positive.
        let years = year + 400 - u32::from(month < 3);
        let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
        let days = years * 365 + years / 4 - years / 100 + years / 400 + day_of_year;
        Some(i64::from(days) - i64::from(EPOCH_DAY + ERA_DAYS))
    }

    #[inline]
    fn from_epoch_day(day: u32) -> Self {
        let quarter_days = 4 * (day + EPOCH_DAY) + 3;
        let century = quarter_days / ERA_DAYS;
        let in_century = (quarter_days % ERA_DAYS) | 3;
        let day_of_year = in_century % 1461 / 4;
        let from_march = (5 * day_of_year + 2) / 153;
        Self {
            year: 100 * century + in_century / 1461 + u32::from(from_march >= 10),
            month: (from_march + 2) % 12 + 1,
            day: day_of_year - (153 * from_march + 2) / 5 + 1,
        }
    }
}

impl Time {
    #[inline]
    pub fn new(negative: bool, [hours, minutes, seconds]: [u64; 3], micros: u64) -> Result<Self> {
        if hours > 999 || minutes > 59 || seconds > 59 || micros >= MICROS {
            return malformed("a time is out of range");
        }
        Ok(Self {
            negative,
            hours: hours as u32,
            minutes: minutes as u32,
            seconds: seconds as u32,
            micros: micros as u32,
        })
    }

    /// From the number that binary JSON holds.
    pub fn from_packed(packed: i64) -> Result<Self> {
        let bits = packed.unsigned_abs();
        Self::new(packed < 0, bit_fields(bits >> 24), bits & 0xff_ffff)
    }

    pub fn total_micros(self) -> i64 {
        let seconds = (self.hours * 60 + self.minutes) * 60 + self.seconds;
        let total = i64::from(seconds) * MICROS as i64 + i64::from(self.micros);
        if self.negative { -total } else { total }
    }
}

impl DateTime {
    pub const EPOCH: Self = Self {
        date: Date {
            year: 1970,
            month: 1,
            day: 1,
        },
        time: Time {
            negative: false,
            hours: 0,
            minutes: 0,
            seconds: 0,
            micros: 0,
        },
    };

    /// From the number that binary JSON holds.
    pub fn from_packed(packed: u64) -> Result<Self> {
        Self::from_bits(packed >> 24, packed & 0xff_ffff)
    }

    #[inline]
    fn from_bits(bits: u64, micros: u64) -> Result<Self> {
        Self::new(bits >> 17, bit_fields(bits & 0x1_ffff), micros)
    }

    /// `days` counts thirteen months to a year and 32 days to a month.
    #[inline]
    fn new(days: u64, time: [u64; 3], micros: u64) -> Result<Self> {
        Ok(Self {
            date: Date::new(days / 32 / 13, days / 32 % 13, days % 32)?,
            time: Time::new(false, time, micros)?,
        })
    }
}

impl TimeEncoding {
    pub fn new(digits: u8, old: bool) -> Self {
        Self {
            digits: digits.min(6),
            old,
        }
    }

    pub fn digits(self) -> u8 {
        self.digits
    }

    #[inline]
    pub fn time(self, source: &mut impl RowSource, span: Span) -> Result<Time> {
        if self.old {
            return self.old_time(source, span);
        }
        let signed = source.big_endian(span)? as i64 - (0x80 << (8 * (span.len - 1)));
        let (bits, fraction_bits) = (signed.unsigned_abs(), 8 * (span.len - 3));
        let micros = (bits & !(!0 << fraction_bits)) * self.tick();
        Time::new(signed < 0, bit_fields(bits >> fraction_bits), micros)
    }

    #[inline]
    pub fn date_time(self, source: &mut impl RowSource, span: Span) -> Result<DateTime> {
        if self.old {
            return self.old_date_time(source, span);
        }
        let (bits, fraction_bits) = (source.big_endian(span)?, 8 * (span.len - 5));
        let micros = (bits & !(!0 << fraction_bits)) * self.tick();
        DateTime::from_bits(bits >> fraction_bits ^ 1 << 39, micros)
    }

    /// In UTC. The zero timestamp gives a zero date.
    #[inline]
    pub fn timestamp(self, source: &mut impl RowSource, span: Span) -> Result<DateTime> {
        let bits = match self {
            Self {
                old: true,
                digits: 0,
            } => source.little_endian(span)?,
            _ => source.big_endian(span)?,
        };
        if bits == 0 {
            return Ok(DateTime::default());
        }
        let fraction_bits = 8 * (span.len - 4);
        let seconds = (bits >> fraction_bits) as u32;
        let micros = (bits & !(!0 << fraction_bits)) * self.tick();
        Ok(DateTime {
            date: Date::from_epoch_day(seconds / DAY_SECONDS),
            time: Time::new(false, in_base::<60>((seconds % DAY_SECONDS).into()), micros)?,
        })
    }

    fn old_time(self, source: &mut impl RowSource, span: Span) -> Result<Time> {
        /// MariaDB adds 839 hours, to keep the number positive.
        const BIAS: i64 = 839 * 3600 * MICROS as i64;
        if self.digits == 0 {
            let number = source.signed(span)?;
            return Time::new(number < 0, in_base::<100>(number.unsigned_abs()), 0);
        }
        let signed = (source.big_endian(span)? * self.tick()) as i64 - BIAS;
        let micros = signed.unsigned_abs();
        Time::new(signed < 0, in_base::<60>(micros / MICROS), micros % MICROS)
    }

    fn old_date_time(self, source: &mut impl RowSource, span: Span) -> Result<DateTime> {
        if self.digits == 0 {
            let number = source.little_endian(span)?;
            let [year, month, day] = in_base::<100>(number / 1_000_000);
            return Ok(DateTime {
                date: Date::new(year, month, day)?,
                time: Time::new(false, in_base::<100>(number % 1_000_000), 0)?,
            });
        }
        let micros = source.big_endian(span)?.saturating_mul(self.tick());
        let (seconds, day) = (micros / MICROS, u64::from(DAY_SECONDS));
        DateTime::new(seconds / day, in_base::<60>(seconds % day), micros % MICROS)
    }

    /// Microseconds in one unit of the stored fraction. The current formats store pairs of digits.
    #[inline]
    fn tick(self) -> u64 {
        let stored = self.digits + (self.digits & u8::from(!self.old));
        POWERS_OF_TEN[usize::from(6 - stored)].into()
    }
}

#[inline]
fn bit_fields(bits: u64) -> [u64; 3] {
    in_base::<64>(bits)
}

#[inline]
fn in_base<const BASE: u64>(number: u64) -> [u64; 3] {
    [number / (BASE * BASE), number / BASE % BASE, number % BASE]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn day_counts_follow_the_calendar() {
        let mut expected = -719_528;
        for year in 0..=9999 {
            for (month, day) in (0..=12).flat_map(|month| (0..=31).map(move |day| (month, day))) {
                let date = Date { year, month, day };
                let Some(count) = date.epoch_day() else {
                    continue;
                };
                assert_eq!(count, expected, "{date:?}");
                if let Ok(count) = u32::try_from(count) {
                    assert_eq!(Date::from_epoch_day(count), date);
                }
                expected += 1;
            }
        }
        assert_eq!(expected, 2_932_897);
    }
}
