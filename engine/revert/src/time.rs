//! Moments, as people type and read them.

use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

const EXPECTED: &str = "expected a time such as 2026-03-01T10:00:00Z, a local one such as '2026-03-01 10:00', or a span back from now, such as 90m";

/// Seconds since 1970. `now` is such a number too, and `zone` the local one.
pub fn parse(text: &str, now: u64, zone: &TimeZone) -> Result<u64, &'static str> {
    let text = text.trim();
    let second = match Pieces::parse(text) {
        Ok(pieces) => moment(&pieces, zone)?.as_second(),
        Err(_) => i64::try_from(now)
            .unwrap_or(i64::MAX)
            .saturating_sub(span(text)?),
    };
    Ok(second.max(0).unsigned_abs())
}

/// As [`parse`] takes it in the same zone.
pub fn local(second: u32, zone: &TimeZone) -> String {
    let moment = Timestamp::from_second(second.into()).unwrap_or_default();
    format!("{:.0}", zone.to_datetime(moment)).replace('T', " ")
}

fn moment(pieces: &Pieces<'_>, zone: &TimeZone) -> Result<Timestamp, &'static str> {
    let civil = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil).map_err(|_| EXPECTED),
        None if pieces.time_zone_annotation().is_some() => Err(EXPECTED),
        None if zone.to_ambiguous_timestamp(civil).is_ambiguous() => Err(
            "the clocks change then, so this local time comes twice or never; add its offset, as in '2026-10-25 02:30+02:00'",
        ),
        None => zone.to_timestamp(civil).map_err(|_| EXPECTED),
    }
}

/// In seconds. A day has 24 hours.
fn span(text: &str) -> Result<i64, &'static str> {
    if text
        .split(|it: char| !it.is_alphabetic())
        .any(|it| it == "M")
    {
        return Err("M may mean minutes or months, so write min, or give days");
    }
    let lower = text.to_ascii_lowercase();
    let span: Span = (lower.strip_suffix(" ago").unwrap_or(&lower))
        .parse()
        .map_err(|_| EXPECTED)?;
    let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    let seconds = duration.map(|it| it.as_secs());
    seconds.ok().filter(|&it| it >= 0).ok_or(EXPECTED)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEN_UTC: u64 = 1_772_359_200;

    fn berlin() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    #[test]
    fn a_time_is_exact_local_or_back_from_now() {
        for (text, second) in [
            ("2026-03-01T10:00:00Z", TEN_UTC),
            ("2026-03-01 12:00:00.9+02:00", TEN_UTC),
            (" 2026-03-01 11:00 ", TEN_UTC),
            ("2026-03-01", TEN_UTC - 11 * 3600),
            ("90m", TEN_UTC - 5400),
            ("1H 30min ago", TEN_UTC - 5400),
            ("2w", TEN_UTC - 14 * 86_400),
            ("30000d", 0),
            ("1900-01-01", 0),
        ] {
            assert_eq!(parse(text, TEN_UTC, &berlin()), Ok(second), "{text}");
        }
        assert_eq!(local(TEN_UTC as u32, &berlin()), "2026-03-01 11:00:00");
    }

    #[test]
    fn what_is_unclear_is_refused() {
        for (text, word) in [
            ("", "expected"),
            ("90", "expected"),
            ("-5m", "expected"),
            ("1 month", "expected"),
            ("3M", "months"),
            ("2026-02-30", "expected"),
            ("2026-03-01 10:00[Asia/Tokyo]", "expected"),
            ("2026-03-29 02:30", "clocks"),
            ("2026-10-25 02:30", "clocks"),
        ] {
            let why = parse(text, TEN_UTC, &berlin()).unwrap_err();
            assert!(why.contains(word), "{text}: {why}");
        }
    }
}
