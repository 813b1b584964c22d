//! Numbers, dates and times, in forms that compare exactly.

use std::cmp::Ordering;

use binspool_types::value::decimal::{Decimal, POWERS_OF_TEN};
use binspool_types::value::source::RowSource;
use binspool_types::value::temporal::{Date, DateTime, Time};
use binspool_types::value::{Result, Value};

use super::parse::number_at_start;

/// In groups of nine digits.
const WHOLE: usize = 9;
const FRACTION: usize = 9;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// Also a date or a time, as all its digits.
    Integer(i128),
    Exact {
        is_negative: bool,
        groups: [u32; WHOLE + FRACTION],
    },
    Float(f64),
}

impl Default for Number {
    fn default() -> Self {
        Self::Integer(0)
    }
}

impl Number {
    /// As on the server, one with an exponent is a double.
    pub fn parse(text: &str) -> Option<Self> {
        let text = number_at_start(text).filter(|it| it.len() == text.len())?;
        if text.contains(['e', 'E']) {
            return text
                .parse()
                .ok()
                .filter(|it: &f64| it.is_finite())
                .map(Self::Float);
        }
        text.parse()
            .ok()
            .map(Self::Integer)
            .or_else(|| Self::parse_exact(text))
    }

    fn parse_exact(text: &str) -> Option<Self> {
        let digits = text.trim_start_matches(['-', '+']);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let digits = format!("{whole:0>0$}{fraction:0<1$}", 9 * WHOLE, 9 * FRACTION);
        let groups =
            (0..digits.len().div_ceil(9)).map(|nth| digits.get(9 * nth..9 * nth + 9)?.parse().ok());
        Some(Self::exact(
            text.starts_with('-'),
            groups.collect::<Option<Vec<_>>>()?.try_into().ok()?,
        ))
    }

    fn exact(is_negative: bool, groups: [u32; WHOLE + FRACTION]) -> Self {
        Self::Exact {
            is_negative: is_negative && groups != [0; WHOLE + FRACTION],
            groups,
        }
    }

    /// `YYYY-MM-DD`, with or without `HH:MM:SS.ffffff`.
    pub fn parse_moment(text: &str) -> Option<Self> {
        let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00:00"));
        let [year, month, day] = fields(date, '-').filter(|_| date.find('-') == Some(4))?;
        let date = Date::new(year.into(), month.into(), day.into()).ok()?;
        let time = parse_time(time).filter(|it| !it.negative && it.hours < 24)?;
        (date.epoch_day().is_some() || month == 0 || day == 0)
            .then(|| Self::moment(DateTime { date, time }))
    }

    pub fn parse_time(text: &str) -> Option<Self> {
        parse_time(text).map(|time| {
            Self::moment(DateTime {
                date: Date::default(),
                time,
            })
        })
    }

    fn moment(DateTime { date, time }: DateTime) -> Self {
        let fields = [
            (date.year, 1),
            (date.month, 100),
            (date.day, 100),
            (time.hours, 1000),
            (time.minutes, 100),
            (time.seconds, 100),
            (time.micros, 1_000_000),
        ];
        let digits = fields
            .into_iter()
            .fold(0, |digits, (field, room)| digits * room + i128::from(field));
        Self::Integer(if time.negative { -digits } else { digits })
    }

    /// `None` for a value that is none of these.
    #[inline]
    pub fn of(value: Value, source: &mut impl RowSource) -> Result<Option<Self>> {
        Ok(Some(match value {
            Value::Int(number) => Self::Integer(number.into()),
            Value::UInt(number)
            | Value::Bit { bits: number, .. }
            | Value::Enum(number)
            | Value::Set(number) => Self::Integer(number.into()),
            Value::Year(year) => Self::Integer(year.into()),
            Value::Float(number) => Self::Float(number.into()),
            Value::Double(number) => Self::Float(number),
            Value::Decimal(decimal) => Self::of_decimal(decimal, source)?,
            Value::Date(date) => Self::moment(DateTime {
                date,
                time: Time::default(),
            }),
            Value::Time(time, _) => Self::moment(DateTime {
                date: Date::default(),
                time,
            }),
            Value::DateTime(moment, _) | Value::Timestamp(moment, _) => Self::moment(moment),
            _ => return Ok(None),
        }))
    }

    fn of_decimal(mut decimal: Decimal, source: &mut impl RowSource) -> Result<Self> {
        let mut groups = [0; WHOLE + FRACTION];
        while let Some(group) = decimal.whole(source)? {
            groups.copy_within(1..WHOLE, 0);
            groups[WHOLE - 1] = group.value;
        }
        for place in &mut groups[WHOLE..] {
            let Some(group) = decimal.fraction(source)? else {
                break;
            };
            *place = group.value * POWERS_OF_TEN[9 - usize::from(group.digits)];
        }
        Ok(Self::exact(decimal.negative, groups))
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
            Self::Exact {
                is_negative,
                groups,
            } => {
                let digits: String = groups.iter().map(|it| format!("{it:09}")).collect();
                let size: f64 = format!("{digits}e-{}", 9 * FRACTION)
                    .parse()
                    .unwrap_or_default();
                if is_negative { -size } else { size }
            }
        }
    }

    fn to_groups(self) -> (bool, [u32; WHOLE + FRACTION]) {
        match self {
            Self::Exact {
                is_negative,
                groups,
            } => (is_negative, groups),
            Self::Integer(number) => {
                let (mut groups, mut rest) = ([0; WHOLE + FRACTION], number.unsigned_abs());
                for group in groups[..WHOLE].iter_mut().rev().take(5) {
                    (*group, rest) = ((rest % 1_000_000_000) as u32, rest / 1_000_000_000);
                }
                (number < 0, groups)
            }
            Self::Float(_) => unreachable!("floats are compared as floats"),
        }
    }

    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Integer(own), Self::Integer(other)) => own.cmp(other),
            (Self::Float(_), _) | (_, Self::Float(_)) => self
                .to_float()
                .partial_cmp(&other.to_float())
                .unwrap_or(Ordering::Less),
            _ => match (self.to_groups(), other.to_groups()) {
                ((false, own), (false, other)) => own.cmp(&other),
                ((true, own), (true, other)) => other.cmp(&own),
                ((own, _), (other, _)) => other.cmp(&own),
            },
        }
    }
}

fn fields(text: &str, separator: char) -> Option<[u32; 3]> {
    let field = |it: &str| {
        it.parse()
            .ok()
            .filter(|_| it.bytes().all(|it| it.is_ascii_digit()))
    };
    text.split(separator)
        .map(field)
        .collect::<Option<Vec<_>>>()?
        .try_into()
        .ok()
}

fn parse_time(text: &str) -> Option<Time> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let [hours, minutes, seconds] =
        fields(whole, ':').or_else(|| fields(&format!("{whole}:00"), ':'))?;
    let [micros, ..] = fields(&format!("{fraction:0<6}:0:0"), ':')?;
    (hours <= 838 && minutes < 60 && seconds < 60 && fraction.len() <= 6).then_some(Time {
        negative: unsigned != text,
        hours,
        minutes,
        seconds,
        micros,
    })
}
