//! A binary value as text that PostgreSQL reads as the same value.

use std::net::IpAddr;

use super::PgType;
use super::scalar::{DAY_MICROS, NEGATIVE};

/// `None` if the bytes are not of that type.
pub fn display(ty: PgType, bytes: &[u8]) -> Option<String> {
    let hex = || String::from_iter(bytes.iter().map(|it| format!("{it:02x}")));
    Some(match ty {
        PgType::SmallInt => i16::from_be_bytes(bytes.try_into().ok()?).to_string(),
        PgType::Integer => i32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        PgType::BigInt => i64::from_be_bytes(bytes.try_into().ok()?).to_string(),
        PgType::Numeric(..) => numeric(bytes)?,
        PgType::Real => format!("{:e}", f32::from_be_bytes(bytes.try_into().ok()?)),
        PgType::Double => format!("{:e}", f64::from_be_bytes(bytes.try_into().ok()?)),
        PgType::Date => match i32::from_be_bytes(bytes.try_into().ok()?) {
            i32::MIN => "-infinity".to_owned(),
            day => moment(day.into(), ""),
        },
        PgType::Timestamp | PgType::TimestampTz => {
            match i64::from_be_bytes(bytes.try_into().ok()?) {
                i64::MIN => "-infinity".to_owned(),
                micros => {
                    let zone = if ty == PgType::Timestamp { "" } else { "+00" };
                    let time = time(micros.rem_euclid(DAY_MICROS));
                    moment(micros.div_euclid(DAY_MICROS), &format!(" {time}{zone}"))
                }
            }
        }
        PgType::Interval => time(i64::from_be_bytes(
            bytes.strip_suffix(&[0; 8])?.try_into().ok()?,
        )),
        PgType::Text | PgType::Json => str::from_utf8(bytes).ok()?.to_owned(),
        PgType::Bytea => format!("\\x{}", hex()),
        PgType::Uuid => (bytes.len() == 16).then(hex)?,
        PgType::Inet => {
            let address = bytes.get(4..)?;
            let short = <[u8; 4]>::try_from(address).map(IpAddr::from);
            let long = <[u8; 16]>::try_from(address).map(IpAddr::from);
            short.or(long).ok()?.to_string()
        }
    })
}

fn numeric(bytes: &[u8]) -> Option<String> {
    let (words, []) = bytes.as_chunks::<2>() else {
        return None;
    };
    let words = Vec::from_iter(words.iter().map(|it| u16::from_be_bytes(*it)));
    let &[count, weight, sign @ (0 | NEGATIVE), scale, ref groups @ ..] = &words[..] else {
        return None;
    };
    let (weight, scale) = (i32::from(weight as i16), usize::from(scale));
    let digits = |power: i32| {
        let at = usize::try_from(weight - power).ok();
        format!("{:04}", at.and_then(|at| groups.get(at)).unwrap_or(&0))
    };
    let whole: String = (0..=weight).rev().map(digits).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32)
        .map(|it| digits(-it))
        .collect();
    let sign = if sign == NEGATIVE { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    (groups.len() == usize::from(count)).then(|| {
        let whole = whole.trim_start_matches('0');
        format!("{sign}{whole:0>1}{point}{fraction:.scale$}")
    })
}

fn time(micros: i64) -> String {
    let (sign, micros) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    format!(
        "{sign}{hours:02}:{minutes:02}:{:02}.{fraction:06}",
        seconds % 60
    )
}

/// `day` counts from 2000. The source's year 0 is 1 BC.
fn moment(day: i64, time: &str) -> String {
    const ERA_DAYS: i64 = 146_097;
    // Years start in March, so that a leap day is their last.
    let (era, day) = (
        (day - 60).div_euclid(ERA_DAYS),
        (day - 60).rem_euclid(ERA_DAYS),
    );
    let year = (day - day / 1460 + day / 36_524 - day / (ERA_DAYS - 1)) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    let (year, month) = (2000 + 400 * era + year + month / 10, (month + 2) % 12 + 1);
    match year {
        1.. => format!("{year:04}-{month:02}-{day:02}{time}"),
        _ => format!("{:04}-{month:02}-{day:02}{time} BC", 1 - year),
    }
}
