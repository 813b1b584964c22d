//! Dates and times as each format writes them.

use binspool_types::print::Output;
use binspool_types::value::decimal::POWERS_OF_TEN;
use binspool_types::value::temporal::{Date, DateTime, Time};

const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemporalStyle {
    /// `"2024-02-29T13:14:15"`, and `Z` after a timestamp.
    Iso,
    /// `"2024-02-29 13:14:15"`.
    Sql,
    /// Counts since 1970. A date that does not exist is null, or 1970 if the column has no null.
    Epoch { nullable: bool },
    /// What Java's date classes print in UTC. A date that does not exist is null.
    Java,
    /// `Java` for keys, which must not merge: a fraction stays, and only the zero date is null.
    JavaKey,
}

impl TemporalStyle {
    #[inline]
    pub fn date(self, date: Date, out: &mut Output) {
        match self {
            Self::Epoch { nullable } => count(date.epoch_day(), nullable, out),
            Self::Java if date.epoch_day().is_none() => out.fixed(b"null"),
            Self::JavaKey if is_zero_date(date) => out.fixed(b"null"),
            _ => {
                out.byte(b'"');
                out.date(date);
                out.byte(b'"');
            }
        }
    }

    #[inline]
    pub fn time(self, time: Time, digits: u8, out: &mut Output) {
        let digits = match self {
            Self::Epoch { .. } => return out.signed(time.total_micros()),
            Self::Java => 0,
            Self::JavaKey => significant_digits(time),
            Self::Iso | Self::Sql => digits,
        };
        out.byte(b'"');
        out.time(time, digits);
        out.byte(b'"');
    }

    #[inline]
    pub fn date_time(self, moment: DateTime, digits: u8, out: &mut Output) {
        match self {
            Self::Iso => text(moment, b'T', digits, false, out),
            Self::Sql => text(moment, b' ', digits, false, out),
            Self::Epoch { nullable } => count(epoch_count(moment, digits), nullable, out),
            Self::Java => java_date(moment, 0, out),
            Self::JavaKey => {
                let digits = significant_digits(moment.time);
                let is_zero = is_zero_date(moment.date) && moment.time.total_micros() == 0;
                if is_zero || moment.date.epoch_day().is_some() {
                    java_date(moment, digits, out);
                } else {
                    text(moment, b' ', digits, false, out);
                }
            }
        }
    }

    #[inline]
    pub fn timestamp(self, moment: DateTime, digits: u8, out: &mut Output) {
        let is_zero = moment.date.year == 0;
        let or_epoch = if is_zero { DateTime::EPOCH } else { moment };
        match self {
            Self::Iso => text(moment, b'T', digits, true, out),
            Self::Sql => text(moment, b' ', digits, false, out),
            Self::Epoch { nullable: true } if is_zero => out.fixed(b"null"),
            Self::Epoch { .. } => text(or_epoch, b'T', digits, true, out),
            Self::Java | Self::JavaKey => {
                let digits = significant_digits(moment.time).max(1);
                text(or_epoch, b' ', digits, false, out);
            }
        }
    }
}

fn is_zero_date(date: Date) -> bool {
    (date.year, date.month, date.day) == (0, 0, 0)
}

/// How many digits the fraction has without the zeros at its end.
fn significant_digits(time: Time) -> u8 {
    let ends_in = |&zeros: &u8| {
        time.micros
            .is_multiple_of(POWERS_OF_TEN[usize::from(zeros)])
    };
    6 - (1..=6).rfind(ends_in).unwrap_or(0)
}

/// Milliseconds since 1970, or microseconds from four digits on. `None` if the date does not exist.
#[inline]
pub fn epoch_count(moment: DateTime, digits: u8) -> Option<i64> {
    let unit = if digits <= 3 { 1000 } else { 1 };
    Some((moment.date.epoch_day()? * DAY_MICROS + moment.time.total_micros()) / unit)
}

fn count(since_epoch: Option<i64>, nullable: bool, out: &mut Output) {
    match since_epoch {
        None if nullable => out.fixed(b"null"),
        count => out.signed(count.unwrap_or(0)),
    }
}

#[inline]
fn text(moment: DateTime, separator: u8, digits: u8, utc: bool, out: &mut Output) {
    out.byte(b'"');
    out.date_time(moment, separator, digits);
    out.prefix(if utc { b"Z\"" } else { b"\" " }, 1 + usize::from(utc));
}

/// `"Tue Mar 05 14:07:09 UTC 2024"`.
fn java_date(DateTime { date, time }: DateTime, digits: u8, out: &mut Output) {
    let Some(day) = date.epoch_day() else {
        return out.fixed(b"null");
    };
    let weekdays = b"Thu Fri Sat Sun Mon Tue Wed ".as_chunks::<4>().0;
    let months = b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec "
        .as_chunks::<4>()
        .0;
    out.byte(b'"');
    out.fixed(&weekdays[day.rem_euclid(7) as usize]);
    out.fixed(&months[date.month as usize - 1]);
    out.padded(date.day, 2);
    out.byte(b' ');
    out.time(time, digits);
    out.fixed(b" UTC ");
    out.unsigned(date.year.into());
    out.byte(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Output)) -> String {
        let mut out = Output::growing();
        write(&mut out);
        String::from_utf8_lossy(out.buffered()).replace('"', "")
    }

    #[test]
    fn java_keys_keep_fractions_and_dates_that_do_not_exist() {
        let style = TemporalStyle::JavaKey;
        let time = |hours, micros| Time {
            hours,
            micros,
            ..Time::default()
        };
        let date = |year, month, day| Date { year, month, day };
        for (date, time, expected) in [
            (
                date(2024, 3, 5),
                time(10, 0),
                "Tue Mar 05 10:00:00 UTC 2024",
            ),
            (
                date(2024, 3, 5),
                time(10, 100_000),
                "Tue Mar 05 10:00:00.1 UTC 2024",
            ),
            (date(2024, 3, 0), time(10, 0), "2024-03-00 10:00:00"),
            (date(0, 0, 0), time(0, 1), "0000-00-00 00:00:00.000001"),
            (date(0, 0, 0), time(0, 0), "null"),
        ] {
            let moment = DateTime { date, time };
            assert_eq!(written(|out| style.date_time(moment, 6, out)), expected);
        }
        for (micros, expected) in [(0, "10:00:00"), (200_000, "10:00:00.2")] {
            assert_eq!(
                written(|out| style.time(time(10, micros), 6, out)),
                expected
            );
        }
        assert_eq!(
            written(|out| style.date(date(2024, 3, 0), out)),
            "2024-03-00"
        );
    }
}
