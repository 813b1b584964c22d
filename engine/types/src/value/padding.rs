//! The spaces that fill up a `CHAR`.

use super::Result;
use super::source::{RowSource, Span, low_bytes};
use crate::charset::Charset;

#[inline]
pub fn without_trailing_spaces(
    source: &mut impl RowSource,
    mut cell: Span,
    charset: Charset,
) -> Result<Span> {
    let (width, space) = match charset {
        Charset::Ucs2 | Charset::Utf16 => (2, 0x2000),
        Charset::Utf16le => (2, 0x20),
        Charset::Utf32 => (4, 0x2000_0000),
        _ => (1, 0x20),
    };
    while cell.len >= width && source.word(cell.end() - width)? & low_bytes(width) == space {
        cell.len -= width;
    }
    Ok(cell)
}
