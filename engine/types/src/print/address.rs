//! MariaDB's `UUID`, `INET4` and `INET6`, as it prints them.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Range;

use super::output::Output;
use crate::gtid::write_uuid;

impl Output<'_> {
    pub fn uuid(&mut self, bytes: [u8; 16]) {
        write_uuid(self, &bytes).expect(INFALLIBLE);
    }

    pub fn inet4(&mut self, bytes: [u8; 4]) {
        fmt::write(self, format_args!("{}", Ipv4Addr::from(bytes))).expect(INFALLIBLE);
    }

    pub fn inet6(&mut self, bytes: [u8; 16]) {
        inet6(u128::from_be_bytes(bytes), self).expect(INFALLIBLE);
    }
}

const INFALLIBLE: &str = "the output takes any text";

/// Unlike RFC 5952, the server shortens even one zero group, and dots an IPv4-compatible address.
fn inet6(number: u128, text: &mut impl fmt::Write) -> fmt::Result {
    let groups = std::net::Ipv6Addr::from(number).segments();
    let zeros_from = |start: usize| {
        start
            ..start
                + groups[start..]
                    .iter()
                    .take_while(|&&group| group == 0)
                    .count()
    };
    let gap = (0..8)
        .rev()
        .map(zeros_from)
        .max_by_key(Range::len)
        .unwrap_or(0..0);
    let ipv4 = Ipv4Addr::from(number as u32);
    if gap == (0..6) {
        return write!(text, "::{ipv4}");
    }
    if gap == (0..5) && groups[5] == 0xffff {
        return write!(text, "::ffff:{ipv4}");
    }
    for (index, group) in groups.into_iter().enumerate() {
        if !gap.contains(&index) {
            let colon = if index == 0 || index == gap.end {
                ""
            } else {
                ":"
            };
            write!(text, "{colon}{group:x}")?;
        } else if index == gap.start {
            text.write_str("::")?;
        }
    }
    Ok(())
}
