//! Text of any character set as the inside of a JSON string.

use wide::u8x16;

use super::output::{MOST_ROOM, Output};
use crate::charset::{Charset, Transcoder, Utf8Sink};
use crate::value::Result;
use crate::value::source::{RowSource, Span};

/// Text is looked at in one vector register of this many bytes.
const BLOCK: usize = 16;

#[derive(Clone, Copy)]
pub struct Escape {
    /// Characters beyond U+FFFF become surrogate pairs.
    pub surrogates: bool,
    /// The string is part of a JSON text that is itself inside a string.
    pub nested: bool,
    /// `\u001f`, not `\u001F`.
    pub lower_case: bool,
}

/// A bit for each byte that JSON must escape.
#[inline(always)]
fn unsafe_bytes(block: u8x16) -> u32 {
    let is = |byte| block.simd_eq(u8x16::splat(byte));
    (block.simd_le(u8x16::splat(0x1f)) | is(b'"') | is(b'\\')).to_bitmask()
}

/// A bit for each byte that starts a character beyond U+FFFF.
#[inline(always)]
fn four_byte_leads(block: u8x16) -> u32 {
    block.simd_ge(u8x16::splat(0xf0)).to_bitmask()
}

impl Escape {
    /// Only what JSON requires.
    pub const MINIMAL: Self = Self {
        surrogates: false,
        nested: false,
        lower_case: false,
    };

    /// `text` is valid UTF-8.
    pub fn write(self, mut text: &[u8], out: &mut Output) {
        while !text.is_empty() {
            let bytes = text.first_chunk().copied().unwrap_or_else(|| {
                // The zero that follows the text stops the copy.
                let mut padded = [0; BLOCK];
                padded[..text.len()].copy_from_slice(text);
                padded
            });
            let block = u8x16::from_array(bytes);
            let marks = unsafe_bytes(block)
                | if self.surrogates {
                    four_byte_leads(block)
                } else {
                    0
                };
            if marks == 0 {
                out.fixed(&bytes);
                text = &text[BLOCK..];
            } else {
                let plain = marks.trailing_zeros() as usize;
                out.prefix(&bytes, plain);
                text = self.write_escaped(&text[plain..], out);
            }
        }
    }

    /// Escapes the first character, if there is one, and returns the others.
    #[inline]
    fn write_escaped<'a>(self, text: &'a [u8], out: &mut Output) -> &'a [u8] {
        let Some((&byte, rest)) = text.split_first() else {
            return text;
        };
        if !byte.is_ascii() {
            let (character, length) = Charset::Utf8mb4.first_char(text).unwrap_or(('?', 1));
            for &mut unit in character.encode_utf16(&mut [0; 2]) {
                out.byte(b'\\');
                code_unit(unit, false, out);
            }
            return &text[length..];
        }
        out.prefix(b"\\\\", 1 + usize::from(self.nested));
        match byte {
            b'"' | b'\\' if self.nested => out.fixed(&[b'\\', byte]),
            b'"' | b'\\' => out.byte(byte),
            0x08 => out.byte(b'b'),
            b'\t' => out.byte(b't'),
            b'\n' => out.byte(b'n'),
            0x0c => out.byte(b'f'),
            b'\r' => out.byte(b'r'),
            _ => code_unit(byte.into(), self.lower_case, out),
        }
        rest
    }

    fn write_char(self, character: char, out: &mut Output) {
        let mut bytes = [0; 4];
        let length = character.encode_utf8(&mut bytes).len();
        match length {
            2 | 3 => out.prefix(&bytes, length),
            _ => self.write(&bytes[..length], out),
        }
    }
}

fn code_unit(unit: u16, lower_case: bool, out: &mut Output) {
    let digits = if lower_case {
        b"0123456789abcdef"
    } else {
        b"0123456789ABCDEF"
    };
    out.byte(b'u');
    out.fixed(&[12, 8, 4, 0].map(|shift| digits[usize::from(unit >> shift & 15)]));
}

impl Output<'_> {
    /// A JSON string that escapes only what it must.
    pub fn text(&mut self, text: &str) {
        self.string(text, Escape::MINIMAL);
    }

    pub fn text_or_null(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.text(text),
            None => self.null(),
        }
    }

    #[inline(always)]
    pub fn null(&mut self) {
        self.fixed(b"null");
    }

    /// A JSON string, with its quotes.
    pub fn string(&mut self, text: &str, escape: Escape) {
        self.byte(b'"');
        escape.write(text.as_bytes(), self);
        self.byte(b'"');
    }
}

#[inline(always)]
pub fn span(
    source: &mut impl RowSource,
    span: Span,
    charset: Charset,
    escape: Escape,
    out: &mut Output,
) -> Result {
    if span.len <= MOST_ROOM as u64
        && charset.extends_ascii()
        && copy_plain(
            source.chunk(span.start)?,
            span.len as usize,
            charset,
            escape,
            out,
        )
    {
        return Ok(());
    }
    convert(source, span, StringStream::new(charset, escape), out)
}

/// Copies a short text by whole blocks, which may reach past it, unless something in it needs care.
#[inline(always)]
fn copy_plain(
    chunk: &[u8],
    length: usize,
    charset: Charset,
    escape: Escape,
    out: &mut Output,
) -> bool {
    let Some(blocks) = chunk.as_chunks::<BLOCK>().0.get(..length.div_ceil(BLOCK)) else {
        return false;
    };
    let room = out.room::<MOST_ROOM>().as_chunks_mut::<BLOCK>().0;
    let (mut marks, mut beyond_ascii, mut left) = (0, 0, length);
    for (target, &bytes) in room.iter_mut().zip(blocks) {
        *target = bytes;
        let (block, inside) = (u8x16::from_array(bytes), !(!0 << left.min(BLOCK)));
        let leads = if escape.surrogates {
            four_byte_leads(block)
        } else {
            0
        };
        marks |= (unsafe_bytes(block) | leads) & inside;
        beyond_ascii |= block.to_bitmask() & inside;
        left = left.wrapping_sub(BLOCK);
    }
    let is_utf8 = || charset.is_utf8() && simdutf8::basic::from_utf8(&chunk[..length]).is_ok();
    let plain = marks == 0 && (beyond_ascii == 0 || is_utf8());
    if plain {
        out.advance(length);
    }
    plain
}

#[inline(never)]
fn convert(
    source: &mut impl RowSource,
    span: Span,
    mut text: StringStream,
    out: &mut Output,
) -> Result {
    source.pieces(span, |piece| text.write(piece, out))?;
    text.finish(out);
    Ok(())
}

/// Converts and escapes text that comes in pieces.
pub struct StringStream {
    transcoder: Transcoder,
    escape: Escape,
}

struct Escaping<'a, 'writer>(Escape, &'a mut Output<'writer>);

impl Utf8Sink for Escaping<'_, '_> {
    #[inline]
    fn text(&mut self, text: &[u8]) {
        self.0.write(text, self.1);
    }

    #[inline]
    fn character(&mut self, character: char) {
        self.0.write_char(character, self.1);
    }
}

impl StringStream {
    pub fn new(charset: Charset, escape: Escape) -> Self {
        Self {
            transcoder: Transcoder::new(charset),
            escape,
        }
    }

    pub fn write(&mut self, piece: &[u8], out: &mut Output) -> Result {
        self.transcoder
            .write(piece, &mut Escaping(self.escape, out));
        out.check()
    }

    pub fn finish(self, out: &mut Output) {
        self.transcoder.finish(&mut Escaping(self.escape, out));
    }
}
