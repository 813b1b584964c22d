//! JSON that the server has printed, written as its binary form would be.

use binspool_types::charset::Charset;
use binspool_types::value::Result;
use binspool_types::value::source::{Source, Span};

use super::document::DocumentStyle;
use super::{Escape, text};
use crate::output::Output;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BetweenStrings,
    InString,
    AfterBackslash,
    /// In a `\u` escape, with this many digits to come.
    InCodeUnit(u8),
}

pub fn write(
    source: &mut impl Source,
    cell: Span,
    style: DocumentStyle,
    escape: Escape,
    out: &mut Output,
) -> Result {
    let quotes = usize::from(style != DocumentStyle::Embedded);
    out.prefix(b"\"", quotes);
    if style == DocumentStyle::Server {
        text::span(source, cell, Charset::Utf8mb4, escape, out)?;
    } else {
        without_spaces(source, cell, style == DocumentStyle::Compact, escape, out)?;
    }
    out.prefix(b"\"", quotes);
    Ok(())
}

/// Drops the spaces between values, and puts the digits of `\u` escapes in upper case.
fn without_spaces(
    source: &mut impl Source,
    cell: Span,
    is_in_string: bool,
    escape: Escape,
    out: &mut Output,
) -> Result {
    let mut text = text::Stream::new(Charset::Utf8mb4, escape);
    let mut put = |bytes: &[u8], out: &mut Output| match is_in_string {
        true => text.write(bytes, out),
        false => {
            out.bytes(bytes);
            out.check()
        }
    };
    let mut place = Place::BetweenStrings;
    source.pieces(cell, |piece| {
        let mut unwritten = 0;
        for (at, &byte) in piece.iter().enumerate() {
            let is_digit = matches!(place, Place::InCodeUnit(_));
            if is_digit || place == Place::BetweenStrings && byte == b' ' {
                put(&piece[unwritten..at], out)?;
                put(&[byte.to_ascii_uppercase()][..is_digit.into()], out)?;
                unwritten = at + 1;
            }
            place = match (place, byte) {
                (Place::InString, b'"') => Place::BetweenStrings,
                (Place::InString, b'\\') => Place::AfterBackslash,
                (Place::AfterBackslash, b'u') => Place::InCodeUnit(4),
                (Place::InCodeUnit(left @ 2..), _) => Place::InCodeUnit(left - 1),
                (Place::BetweenStrings, b'"') => Place::InString,
                (Place::BetweenStrings, _) => Place::BetweenStrings,
                _ => Place::InString,
            };
        }
        put(&piece[unwritten..], out)
    })?;
    text.finish(out);
    Ok(())
}
