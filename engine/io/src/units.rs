//! Sizes and times, as people type and read them.

use std::time::Duration;

use bytesize::ByteSize;

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().replace('\u{a0}', " ");
    let size = text.parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| "expected a size such as 512MiB, 10GB or 1.5TB")
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let capital_m = |word: &str| word == "M";
    if text.split(|c: char| !c.is_alphabetic()).any(capital_m) {
        return Err("M may mean minutes or months, so write min or months");
    }
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "expected a time with its unit, such as 90s, 12h or 7d")
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// The two largest units, as in `3d 4h` or `2m 5s`.
pub fn time(seconds: u64) -> String {
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2);
    let shown = largest.filter(|(count, _)| *count > 0);
    let words: Vec<_> = shown
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if words.is_empty() {
        "0s".to_owned()
    } else {
        words.join(" ")
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("512MiB", 512 << 20),
            (" 512 mib ", 512 << 20),
            ("10GB", 10_000_000_000),
            ("10\u{a0}g", 10_000_000_000),
            ("1.5Gi", 3 << 29),
            ("4096", 4096),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "GB", "-1GB", "1,5GB", "1,000", "10 parsecs", "1.2.3MB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times() {
        for (text, seconds) in [
            ("90s", 90),
            ("7D", 604_800),
            (" 7 Days ", 604_800),
            ("1h 30m", 5400),
            ("1.5H", 5400),
            ("30MIN", 1800),
            ("0", 0),
        ] {
            assert_eq!(parse_time(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in [
            "",
            "7",
            "-1d",
            "1,5h",
            "3M",
            "1h 30M",
            "99999999999999999999d",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
        let shown = [0, 59, 125, 3601, 273_601].map(time);
        assert_eq!(shown, ["0s", "59s", "2m 5s", "1h", "3d 4h"]);
    }
}
