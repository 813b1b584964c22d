//! A column's default as a value of its schema. One that the server would round or convert is left out.

use std::collections::BTreeMap;

use binspool_types::definition::{DefaultValue, Literal, Table};
use binspool_types::row::{ColumnLayout, Encoding};
use binspool_types::value::temporal::{Date, Time};

use super::schema::{Constant, Type};
use crate::value::twos_complement;

/// By the column's name.
pub type ColumnDefaults = BTreeMap<String, DefaultValue>;

/// The defaults of the `NOT NULL` columns. Connect reads a null as its field's default, so the others must have none.
pub fn column_defaults(table: &Table) -> ColumnDefaults {
    let required = table.columns.iter().filter(|it| it.not_null);
    required
        .filter_map(|it| Some((it.name.to_string(), it.default.clone()?)))
        .filter(|(_, it)| matches!(it, DefaultValue::Literal(_) | DefaultValue::CurrentTime))
        .collect()
}

pub fn constant(default: &DefaultValue, column: &ColumnLayout, kind: &Type) -> Option<Constant> {
    use Encoding::{DateTime, OldDateTime, OldTime, OldTimestamp, Timestamp};
    let epoch = || Constant::Text("1970-01-01T00:00:00Z".into());
    let literal = match (default, column.encoding) {
        (DefaultValue::Literal(literal), _) => literal,
        // As in Debezium, 1970 stands for the current time.
        (DefaultValue::CurrentTime, Timestamp { .. } | OldTimestamp { .. }) => {
            return Some(epoch());
        }
        (DefaultValue::CurrentTime, DateTime { .. } | OldDateTime { .. }) => {
            return Some(Constant::Integer(0));
        }
        _ => return None,
    };
    let text = match literal {
        Literal::Number(text) | Literal::Text(text) => Some(&**text),
        Literal::Bytes(_) | Literal::Bits(_) => None,
    };
    Some(match (column.encoding, kind) {
        (Encoding::Bit { bits }, _) => {
            let number = match literal {
                Literal::Text(_) => return None,
                _ => u64::try_from(integer(literal)?).ok()?,
            };
            match kind {
                Type::Boolean => Constant::Boolean(number != 0),
                _ => Constant::Bytes(number.to_le_bytes().get(..bits.div_ceil(8).into())?.into()),
            }
        }
        (Encoding::Int { .. }, Type::Boolean) => Constant::Boolean(integer(literal)? != 0),
        (Encoding::Int { .. }, Type::Bytes) => unscaled(integer(literal)?),
        (Encoding::Int { .. }, _) => Constant::Integer(integer(literal)?.try_into().ok()?),
        (Encoding::Year, _) => {
            let year = text.filter(|it| it.len() == 4)?;
            Constant::Integer(year.parse().ok()?)
        }
        (_, Type::Float) => Constant::Float(text?.parse().ok().filter(|it: &f32| it.is_finite())?),
        (Encoding::Float, _) => {
            let number = text?.parse().ok().filter(|it: &f32| it.is_finite())?;
            Constant::Double(number.into())
        }
        (_, Type::Double) => {
            Constant::Double(text?.parse().ok().filter(|it: &f64| it.is_finite())?)
        }
        (Encoding::Decimal { scale, .. }, Type::Bytes) => unscaled(scaled(text?, scale)?),
        (Encoding::Decimal { scale, .. }, _) => {
            Constant::Text(decimal(scaled(text?, scale)?, scale))
        }
        (Encoding::Date, _) => Constant::Integer(date(text?)?.epoch_day().unwrap_or(0)),
        (Encoding::Time { digits } | OldTime { digits }, _) => {
            Constant::Integer(micros(text?, digits)?)
        }
        (DateTime { digits } | OldDateTime { digits }, _) => {
            let (day, time) = text?.split_once(' ').unwrap_or((text?, "0:0:0"));
            let (day, time) = (date(day)?.epoch_day(), micros(time, digits)?);
            let micros = day.map_or(0, |day| day * 86_400_000_000 + time);
            Constant::Integer(micros / if digits <= 3 { 1000 } else { 1 })
        }
        // Any other moment depends on the time zone of the DDL's session.
        (Timestamp { .. } | OldTimestamp { .. }, _) => text
            .filter(|it| it.starts_with("0000-00-00"))
            .map(|_| epoch())?,
        (Encoding::Enum { .. } | Encoding::Set { .. }, Type::String) => {
            let Literal::Text(text) = literal else {
                return None;
            };
            let is_set = matches!(column.encoding, Encoding::Set { .. });
            let is_named = |label: &&String| match is_set {
                true => text.split(',').any(|it| it == **label),
                false => *label == text,
            };
            let labels: Vec<_> = column.labels.iter().filter(is_named).cloned().collect();
            Constant::Text(Some(labels.join(",")).filter(|it| it.len() == text.len())?)
        }
        (Encoding::Char { .. } | Encoding::VarChar { .. } | Encoding::Blob { .. }, _)
            if column.special.is_none() =>
        {
            string(literal, column.encoding, kind)?
        }
        _ => return None,
    })
}

fn string(literal: &Literal, encoding: Encoding, kind: &Type) -> Option<Constant> {
    let mut bytes = match literal {
        Literal::Text(text) if *kind == Type::String || text.is_ascii() => text.clone().into(),
        Literal::Number(text) => text.parse::<i128>().ok()?.to_string().into(),
        Literal::Bytes(bytes) | Literal::Bits(bytes) if *kind == Type::Bytes => bytes.clone(),
        _ => return None,
    };
    if let Encoding::Char { max_bytes } = encoding {
        match kind {
            Type::Bytes => bytes.resize(max_bytes.into(), 0),
            _ => while bytes.pop_if(|byte| *byte == b' ').is_some() {},
        }
    }
    match kind {
        Type::Bytes => Some(Constant::Bytes(bytes)),
        _ => String::from_utf8(bytes).ok().map(Constant::Text),
    }
}

fn integer(literal: &Literal) -> Option<i128> {
    match literal {
        Literal::Number(text) | Literal::Text(text) => scaled(text, 0),
        Literal::Bits(bytes) if bytes.len() <= 8 => {
            Some(bytes.iter().fold(0, |sum, &it| sum << 8 | i128::from(it)))
        }
        _ => None,
    }
}

/// The number times ten to the power of `scale`, if that is whole.
fn scaled(text: &str, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let digits = format!("{whole}{fraction:0<scale$}");
    digits.parse().ok().filter(|_| fraction.len() <= scale)
}

fn unscaled(number: i128) -> Constant {
    Constant::Bytes(twos_complement(&number.to_be_bytes()).into())
}

fn decimal(unscaled: i128, scale: u8) -> String {
    let (sign, scale) = (if unscaled < 0 { "-" } else { "" }, usize::from(scale));
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    [sign, whole, if scale > 0 { "." } else { "" }, fraction].concat()
}

fn three_numbers(text: &str, separator: char) -> Option<[u64; 3]> {
    let numbers = text.split(separator).map(|it| it.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn date(text: &str) -> Option<Date> {
    let [year, month, day] = three_numbers(text, '-').filter(|_| text.find('-') == Some(4))?;
    Date::new(year, month, day).ok()
}

fn micros(text: &str, digits: u8) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = format!("0.{fraction}");
    scaled(&fraction, digits)?;
    let parts = three_numbers(whole.trim_start_matches('-'), ':')?;
    let micros = scaled(&fraction, 6)?.try_into().ok()?;
    let time = Time::new(whole.starts_with('-'), parts, micros);
    time.ok().map(Time::total_micros)
}
