//! A `TIME`, as `--since` and `--before` take it.

use binspool_revert::time::{local, parse};
use jiff::tz::TimeZone;

use crate::memory::within;
use crate::settings::{self, pick};

const MEMORY: usize = 64 << 10;
const MEMORY_PER_BYTE: usize = 16;
const ZONES: [&str; 4] = [
    "UTC0",
    "CET-1CEST,M3.5.0,M10.5.0/3",
    "<-1130>11:30",
    "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0",
];

pub fn check(input: &[u8]) -> bool {
    let ([zone, _, _, _, now @ ..], text) = settings::split(input);
    let zone = TimeZone::posix(pick(&ZONES, zone)).expect("the zones are well-formed");
    let now = u32::from_le_bytes(now).into();
    let parsed = within(MEMORY + MEMORY_PER_BYTE * text.len(), || {
        parse(&String::from_utf8_lossy(text), now, &zone)
    });
    // What `history` shows can be given back to it, unless the clocks change then.
    if let Ok(Ok(second)) = parsed.map(u32::try_from) {
        match parse(&local(second, &zone), now, &zone) {
            Ok(again) => assert_eq!(again, u64::from(second)),
            Err(why) => assert!(why.contains("clocks"), "{why}"),
        }
    }
    parsed.is_ok()
}
