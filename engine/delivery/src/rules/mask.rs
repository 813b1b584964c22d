//! What each mask makes of a value, and of its column.

use std::fmt;
use std::str::FromStr;

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{Column, ColumnKind};
use binspool_types::row::{ColumnLayout, Encoding};
use ring::hmac;
use serde::Serialize;

/// From the one that shows the most to the one that shows the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mask {
    Last4,
    Hash,
    Null,
}

pub const HASH_LENGTH: usize = 64;
/// The most characters of a masked value that is not `LONGTEXT`.
const SHORT: u32 = 255;

#[derive(Clone, Debug)]
pub struct MaskKey(hmac::Key);

impl FromStr for Mask {
    type Err = ();

    fn from_str(word: &str) -> Result<Self, ()> {
        [Self::Last4, Self::Hash, Self::Null]
            .into_iter()
            .find(|it| it.to_string().eq_ignore_ascii_case(word))
            .ok_or(())
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Last4 => "last4",
            Self::Hash => "hash",
            Self::Null => "null",
        })
    }
}

impl Mask {
    /// `None` if the column keeps its type.
    pub fn column(self, source: &ColumnLayout) -> Option<Column> {
        let length = match (self, source.encoding) {
            (Self::Null, _) => return None,
            (Self::Hash, _) => Some(HASH_LENGTH as u32),
            (_, Encoding::Char { max_bytes } | Encoding::VarChar { max_bytes, .. }) => {
                // MariaDB's table map counts a compressed column's header too.
                let header = u32::from(matches!(
                    source.encoding,
                    Encoding::VarChar {
                        compressed: true,
                        ..
                    }
                ));
                (u32::from(max_bytes).saturating_sub(header)
                    <= SHORT * u32::from(source.charset.max_bytes_per_char()))
                .then_some(SHORT)
            }
            (
                _,
                Encoding::Blob { .. }
                | Encoding::Json { .. }
                | Encoding::Set { .. }
                | Encoding::Float
                | Encoding::Double,
            ) => None,
            _ => Some(SHORT),
        };
        Some(Column {
            not_null: !source.nullable,
            ..text_column(&source.name, length)
        })
    }
}

/// A `VARCHAR`, or without a length a `LONGTEXT`, that tells all its values apart.
pub fn text_column(name: &str, length: Option<u32>) -> Column {
    Column {
        length,
        charset: Some(Charset::Utf8mb4),
        collation: Collation::with_suffix(Charset::Utf8mb4, "bin"),
        ..Column::new(
            name,
            length.map_or(ColumnKind::LongText, |_| ColumnKind::VarChar),
        )
    }
}

impl MaskKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// Identifies the key, and reveals no more of it than any masked value does.
    pub(super) fn fingerprint(&self) -> Vec<u8> {
        hmac::sign(&self.0, b"").as_ref()[..8].to_vec()
    }

    /// `write` hands over the text in pieces.
    #[inline]
    pub(super) fn hash<E>(
        &self,
        write: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<(), E>,
    ) -> Result<[u8; HASH_LENGTH], E> {
        let mut context = hmac::Context::with_key(&self.0);
        write(&mut |piece| context.update(piece))?;
        let mut hex = [0; HASH_LENGTH];
        for (digits, byte) in hex
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(context.sign().as_ref())
        {
            *digits = [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[usize::from(it)]);
        }
        Ok(hex)
    }
}

/// The end of a text, and how many characters come before it.
#[derive(Default)]
pub struct LastFour {
    characters: u64,
    /// Four characters take 16 bytes at most.
    tail: Vec<u8>,
}

impl LastFour {
    pub fn add(&mut self, piece: &[u8]) {
        self.characters += piece.iter().filter(|it| starts_character(it)).count() as u64;
        self.tail.extend(&piece[piece.len().saturating_sub(16)..]);
        self.tail.drain(..self.tail.len().saturating_sub(16));
    }

    /// The number of stars, and what follows them. The next text can then be added.
    pub fn finish<T>(&mut self, write: impl FnOnce(u64, &[u8]) -> T) -> T {
        let starts = (0..self.tail.len())
            .rev()
            .filter(|&at| starts_character(&self.tail[at]));
        let mut start = starts.take(4).last().unwrap_or(self.tail.len());
        // In bytes that are no UTF-8, each may be a character.
        if str::from_utf8(&self.tail[start..]).is_err() {
            start = start.max(self.tail.len().saturating_sub(4));
        }
        let written = write(
            std::mem::take(&mut self.characters).saturating_sub(4),
            &self.tail[start..],
        );
        self.tail.clear();
        written
    }
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xc0 != 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_is_the_hmac_of_rfc_4231() {
        let hash = MaskKey::new(b"Jefe").hash(|each| {
            each(b"what do ya want ");
            each(b"for nothing?");
            Ok::<_, ()>(())
        });
        assert_eq!(
            hash,
            Ok(*b"5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")
        );
    }

    #[test]
    fn last4_counts_characters_wherever_a_piece_ends() {
        let mut last = LastFour::default();
        for (text, masked) in [
            ("", ""),
            ("abc", "abc"),
            ("4111111111111111", "************1111"),
            ("é😀😀😀😀", "*😀😀😀😀"),
            ("😀😀😀😀aé", "**😀😀aé"),
        ] {
            for size in 1..20 {
                text.as_bytes()
                    .chunks(size)
                    .for_each(|piece| last.add(piece));
                let found = last.finish(|stars, tail| {
                    "*".repeat(stars as usize) + str::from_utf8(tail).unwrap()
                });
                assert_eq!(found, masked);
            }
        }
        last.add(b"a\x80\x81\x82\x83\x84");
        assert_eq!(last.finish(|_, tail| tail.len()), 4);
    }
}
