//! MariaDB's `UUID`, `INET4` and `INET6`, as it prints them.

use std::fmt::{self, Write};
use std::net::Ipv4Addr;
use std::ops::Range;

use binspool_types::gtid::write_uuid;
use binspool_types::value::source::{Source, Span};
use binspool_types::value::{Result, malformed};

use crate::output::Output;

#[derive(Clone, Copy)]
pub enum Address {
    Uuid,
    Inet4,
    Inet6,
}

struct Unescaped<'a, 'sink>(&'a mut Output<'sink>);

impl Write for Unescaped<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.bytes(text.as_bytes());
        Ok(())
    }
}

impl Address {
    pub fn write(self, source: &mut impl Source, mut cell: Span, out: &mut Output) -> Result {
        if cell.len > if let Self::Inet4 = self { 4 } else { 16 } {
            return malformed("an address or a UUID is too long");
        }
        // The binlog drops trailing zero bytes.
        let low = u128::from(cell.uint(source, cell.len.min(8))?);
        let bytes = (u128::from(source.little_endian(cell)?) << 64 | low).to_le_bytes();
        let number = u128::from_be_bytes(bytes);
        out.byte(b'"');
        let text = &mut Unescaped(out);
        match self {
            Self::Uuid => write_uuid(text, &bytes),
            Self::Inet4 => write!(text, "{}", Ipv4Addr::from((number >> 96) as u32)),
            Self::Inet6 => inet6(number, text),
        }
        .expect("the output takes any text");
        out.byte(b'"');
        Ok(())
    }
}

/// Unlike RFC 5952, the server shortens even one zero group, and dots an IPv4-compatible address.
fn inet6(number: u128, text: &mut impl Write) -> fmt::Result {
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
