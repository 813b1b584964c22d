//! Text as UTF-8 that PostgreSQL takes, and from which the source's bytes can be had again.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use binspool_types::charset::Charset;

/// A noncharacter. Two hex digits after it stand for a byte, and a second one for itself.
pub const ESCAPE: char = '\u{fdd0}';
const ESCAPE_BYTES: &[u8] = "\u{fdd0}".as_bytes();
/// Bounds what is searched again after each escape.
const STEP: usize = 4 << 10;

/// Converts text that comes in pieces, which may end inside a character.
pub struct Escaper {
    charset: Charset,
    unfinished: Vec<u8>,
    has_escaped: bool,
}

pub fn escaped(text: &str) -> String {
    let (mut escaper, mut bytes) = (Escaper::new(Charset::Utf8mb4), Vec::new());
    escaper.write(text.as_bytes(), &mut |it| bytes.extend_from_slice(it));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Escaper {
    pub fn new(charset: Charset) -> Self {
        Self {
            charset,
            unfinished: Vec::new(),
            has_escaped: false,
        }
    }

    pub fn write(&mut self, mut piece: &[u8], out: &mut impl FnMut(&[u8])) {
        while !self.unfinished.is_empty()
            && let Some(&byte) = piece.split_off_first()
        {
            let mut held = std::mem::take(&mut self.unfinished);
            held.push(byte);
            self.convert(&held, out);
        }
        if piece.len() <= STEP {
            return self.convert(piece, out);
        }
        piece.chunks(STEP).for_each(|it| self.write(it, out));
    }

    /// Says whether anything was escaped.
    pub fn finish(mut self, out: &mut impl FnMut(&[u8])) -> bool {
        let rest = std::mem::take(&mut self.unfinished);
        self.escape(&rest, out);
        self.has_escaped
    }

    fn convert(&mut self, mut bytes: &[u8], out: &mut impl FnMut(&[u8])) {
        loop {
            let (ready, rest) = bytes.split_at(self.ready_length(bytes));
            out(ready);
            if rest.is_empty() {
                return;
            }
            let Some((character, length)) = self.charset.first_char(rest) else {
                return self.unfinished.extend_from_slice(rest);
            };
            let code;
            (code, bytes) = rest.split_at(length);
            match character {
                '\0' => self.escape(&[0], out),
                _ if !self.names(code, character) => self.escape(code, out),
                ESCAPE => {
                    self.has_escaped = true;
                    (0..2).for_each(|_| out(ESCAPE_BYTES));
                }
                _ => out(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }

    /// How many of the first bytes can go as they are.
    fn ready_length(&self, bytes: &[u8]) -> usize {
        if self.charset.is_utf8() {
            let end = memchr::memchr2(0, ESCAPE_BYTES[0], bytes).unwrap_or(bytes.len());
            str::from_utf8(&bytes[..end]).map_or_else(|it| it.valid_up_to(), str::len)
        } else if self.charset.extends_ascii() {
            bytes
                .iter()
                .take_while(|it| (1..0x80).contains(*it))
                .count()
        } else {
            0
        }
    }

    /// Whether the character stands for this code alone. Decoding gives `?` or U+FFFD for many.
    fn names(&self, code: &[u8], character: char) -> bool {
        use Charset::{Gb18030, Ucs2, Utf8mb3, Utf8mb4, Utf16, Utf16le, Utf32};
        let replacement: &[u8] = match self.charset {
            Utf8mb3 | Utf8mb4 => "\u{fffd}".as_bytes(),
            Ucs2 | Utf16 => &[0xff, 0xfd],
            Utf16le => &[0xfd, 0xff],
            Utf32 => &[0, 0, 0xff, 0xfd],
            _ if character == '?' => return code == b"?",
            Gb18030 => return true,
            charset => return !second_codes(charset).contains(code),
        };
        match character {
            char::REPLACEMENT_CHARACTER => code == replacement,
            '?' => code.iter().filter(|it| **it != 0).eq(b"?"),
            _ => true,
        }
    }

    fn escape(&mut self, bytes: &[u8], out: &mut impl FnMut(&[u8])) {
        for byte in bytes {
            self.has_escaped = true;
            out(format!("{ESCAPE}{byte:02X}").as_bytes());
        }
    }
}

/// The codes whose character has an earlier code too.
fn second_codes(charset: Charset) -> &'static BTreeSet<Vec<u8>> {
    static FOUND: [OnceLock<BTreeSet<Vec<u8>>>; Charset::ALL.len()] =
        [const { OnceLock::new() }; Charset::ALL.len()];
    FOUND[charset as usize].get_or_init(|| {
        let pairs = || (0x8000..=u16::MAX).map(u16::to_be_bytes);
        let mut codes: Vec<_> = (0..=u8::MAX).map(|it| vec![it]).collect();
        if charset.max_bytes_per_char() > 1 {
            codes.extend(pairs().map(Vec::from));
            codes.extend(pairs().map(|[second, third]| vec![0x8f, second, third]));
        }
        // Windows writes IBM's codes, and not NEC's copies of them.
        codes.sort_by_key(|it| charset == Charset::Cp932 && matches!(it[0], 0xed | 0xee));
        let mut met = BTreeSet::new();
        codes.retain(|code| match charset.first_char(code) {
            Some((character, length)) if length == code.len() && character != '?' => {
                !met.insert(character)
            }
            _ => false,
        });
        codes.into_iter().collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(charset: Charset, bytes: &[u8], step: usize) -> String {
        let (mut escaper, mut text) = (Escaper::new(charset), Vec::new());
        let out = &mut |it: &[u8]| text.extend_from_slice(it);
        bytes.chunks(step).for_each(|it| escaper.write(it, out));
        escaper.finish(out);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn no_two_strings_become_one() {
        for &charset in Charset::ALL.iter().filter(|it| **it != Charset::Binary) {
            let width = if charset == Charset::Utf32 { 4 } else { 2 };
            let strings = (0..=0xffff_u32).map(|it| it.to_be_bytes()[4 - width..].to_vec());
            let texts: BTreeSet<_> = strings.map(|it| convert(charset, &it, 4)).collect();
            assert_eq!(texts.len(), 0x1_0000, "{charset:?}");
            assert!(texts.iter().all(|it| !it.contains('\0')));
        }
    }

    #[test]
    fn pieces_may_end_anywhere() {
        let bytes = ["é\0\u{fdd0}00\u{fffd}😀".as_bytes(), b"\xff?\xe2\x82"].concat();
        for step in 1..=bytes.len() {
            assert_eq!(
                convert(Charset::Utf8mb4, &bytes, step).replace(ESCAPE, "%"),
                "é%00%%00\u{fffd}😀%FF?%E2%82"
            );
        }
    }
}
