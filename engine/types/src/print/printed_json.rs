//! JSON that the server has printed, written as its binary form would be.

use super::json_style::DocumentStyle;
use super::output::Output;
use super::{Escape, string};
use crate::charset::Charset;
use crate::value::Result;
use crate::value::source::{RowSource, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
enum ScanState {
    BetweenStrings,
    InString,
    AfterBackslash,
    /// In a `\u` escape, with this many digits to come.
    InCodeUnit(u8),
}

pub fn write(
    source: &mut impl RowSource,
    cell: Span,
    style: DocumentStyle,
    escape: Escape,
    out: &mut Output,
) -> Result {
    let quotes = usize::from(style.is_quoted);
    out.prefix(b"\"", quotes);
    match (style.is_as_server, style.is_quoted) {
        (true, true) => string::span(source, cell, Charset::Utf8mb4, escape, out)?,
        (true, false) => source.pieces(cell, |piece| {
            out.bytes(piece);
            out.check()
        })?,
        (false, _) => without_spaces(source, cell, style.is_quoted, escape, out)?,
    }
    out.prefix(b"\"", quotes);
    Ok(())
}

/// Drops the spaces between values, and puts the digits of `\u` escapes in upper case.
fn without_spaces(
    source: &mut impl RowSource,
    cell: Span,
    is_in_string: bool,
    escape: Escape,
    out: &mut Output,
) -> Result {
    let mut text = string::StringStream::new(Charset::Utf8mb4, escape);
    let mut put = |bytes: &[u8], out: &mut Output| match is_in_string {
        true => text.write(bytes, out),
        false => {
            out.bytes(bytes);
            out.check()
        }
    };
    let mut state = ScanState::BetweenStrings;
    source.pieces(cell, |piece| {
        let mut unwritten = 0;
        for (at, &byte) in piece.iter().enumerate() {
            let is_digit = matches!(state, ScanState::InCodeUnit(_));
            if is_digit || state == ScanState::BetweenStrings && byte == b' ' {
                put(&piece[unwritten..at], out)?;
                put(&[byte.to_ascii_uppercase()][..is_digit.into()], out)?;
                unwritten = at + 1;
            }
            state = match (state, byte) {
                (ScanState::InString, b'"') => ScanState::BetweenStrings,
                (ScanState::InString, b'\\') => ScanState::AfterBackslash,
                (ScanState::AfterBackslash, b'u') => ScanState::InCodeUnit(4),
                (ScanState::InCodeUnit(left @ 2..), _) => ScanState::InCodeUnit(left - 1),
                (ScanState::BetweenStrings, b'"') => ScanState::InString,
                (ScanState::BetweenStrings, _) => ScanState::BetweenStrings,
                _ => ScanState::InString,
            };
        }
        put(&piece[unwritten..], out)
    })?;
    text.finish(out);
    Ok(())
}
