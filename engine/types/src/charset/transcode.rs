//! Text of any character set to UTF-8.

use super::Charset;

/// Where a [`Transcoder`] writes.
pub trait Utf8Sink {
    /// `text` is valid UTF-8.
    fn text(&mut self, text: &[u8]);

    fn character(&mut self, character: char) {
        self.text(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

impl Utf8Sink for Vec<u8> {
    fn text(&mut self, text: &[u8]) {
        self.extend_from_slice(text);
    }
}

/// Converts text that comes in pieces, which may end inside a character.
pub struct Transcoder {
    charset: Charset,
    unfinished: [u8; 4],
    held: usize,
}

impl Transcoder {
    pub fn new(charset: Charset) -> Self {
        Self {
            charset,
            unfinished: [0; 4],
            held: 0,
        }
    }

    pub fn write(&mut self, mut piece: &[u8], out: &mut impl Utf8Sink) {
        while self.held > 0
            && let Some((&byte, rest)) = piece.split_first()
        {
            self.unfinished[self.held] = byte;
            self.held += 1;
            self.drain(false, out);
            piece = rest;
        }
        while !piece.is_empty() {
            let (ready, rest) = piece.split_at(self.already_utf8(piece));
            out.text(ready);
            let Some((character, length)) = self.charset.first_char(rest) else {
                self.unfinished[..rest.len()].copy_from_slice(rest);
                self.held = rest.len();
                break;
            };
            out.character(character);
            piece = &rest[length..];
        }
    }

    pub fn finish(mut self, out: &mut impl Utf8Sink) {
        self.drain(true, out);
    }

    /// How many of the first bytes need no conversion.
    #[inline]
    fn already_utf8(&self, piece: &[u8]) -> usize {
        if self.charset.is_utf8() {
            simdutf8::compat::from_utf8(piece).map_or_else(|error| error.valid_up_to(), str::len)
        } else if self.charset.extends_ascii() {
            let words = piece.as_chunks::<8>().0.iter();
            let by_words = 8 * words.take_while(|word| word.is_ascii()).count();
            by_words
                + piece[by_words..]
                    .iter()
                    .take_while(|byte| byte.is_ascii())
                    .count()
        } else {
            0
        }
    }

    /// Writes the held bytes' whole characters. At the end, what remains is broken.
    #[inline]
    fn drain(&mut self, at_end: bool, out: &mut impl Utf8Sink) {
        while self.held > 0 {
            let (character, length) = match self.charset.first_char(&self.unfinished[..self.held]) {
                Some(found) => found,
                None if at_end && self.charset.is_utf8() => {
                    (char::REPLACEMENT_CHARACTER, self.held)
                }
                None if at_end => ('?', 1),
                None => return,
            };
            out.character(character);
            self.unfinished.copy_within(length.., 0);
            self.held -= length;
        }
    }
}
