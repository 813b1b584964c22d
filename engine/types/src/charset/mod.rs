//! The servers' character sets, and their conversion to UTF-8.

mod collation;
mod collation_ids;
mod scheme;
mod transcode;

pub use self::collation::Collation;
pub use self::transcode::{Transcoder, Utf8Sink};

use serde::{Deserialize, Serialize};

use scheme::ByteSequences;
use scheme::Scheme::{self, Bytes, MultiByte, OneByte, Utf8, Utf16Be, Utf16Le, Utf32};

/// A table that `scripts/charset-tables` made.
macro_rules! table {
    ($name:literal) => {
        include_bytes!(concat!("tables/", $name, ".bin"))
    };
}

macro_rules! charsets {
    ($($variant:ident $name:literal $max_bytes:literal $scheme:expr;)*) => {
        /// A character set. It is stored under the server's name for it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Charset {
            $($variant,)*
        }

        static SCHEMES: [Scheme; Charset::ALL.len()] = [$($scheme,)*];

        impl Charset {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn max_bytes_per_char(self) -> u8 {
                match self {
                    $(Self::$variant => $max_bytes,)*
                }
            }
        }
    };
}

charsets! {
    Armscii8 "armscii8" 1 OneByte(table!("armscii8"));
    Ascii "ascii" 1 OneByte(table!("ascii"));
    Big5 "big5" 2 MultiByte(ByteSequences::Big5, table!("big5"));
    Binary "binary" 1 Bytes;
    Cp1250 "cp1250" 1 OneByte(table!("cp1250"));
    Cp1251 "cp1251" 1 OneByte(table!("cp1251"));
    Cp1256 "cp1256" 1 OneByte(table!("cp1256"));
    Cp1257 "cp1257" 1 OneByte(table!("cp1257"));
    Cp850 "cp850" 1 OneByte(table!("cp850"));
    Cp852 "cp852" 1 OneByte(table!("cp852"));
    Cp866 "cp866" 1 OneByte(table!("cp866"));
    Cp932 "cp932" 2 MultiByte(ByteSequences::ShiftJis, table!("cp932"));
    Dec8 "dec8" 1 OneByte(table!("dec8"));
    Eucjpms "eucjpms" 3 MultiByte(ByteSequences::EucJp, table!("eucjpms"));
    Euckr "euckr" 2 MultiByte(ByteSequences::EucKr, table!("euckr"));
    Gb18030 "gb18030" 4 MultiByte(ByteSequences::Gb18030, table!("gb18030"));
    Gb2312 "gb2312" 2 MultiByte(ByteSequences::Gb2312, table!("gb2312"));
    Gbk "gbk" 2 MultiByte(ByteSequences::Gbk, table!("gbk"));
    Geostd8 "geostd8" 1 OneByte(table!("geostd8"));
    Greek "greek" 1 OneByte(table!("greek"));
    Hebrew "hebrew" 1 OneByte(table!("hebrew"));
    Hp8 "hp8" 1 OneByte(table!("hp8"));
    Keybcs2 "keybcs2" 1 OneByte(table!("keybcs2"));
    Koi8r "koi8r" 1 OneByte(table!("koi8r"));
    Koi8u "koi8u" 1 OneByte(table!("koi8u"));
    Latin1 "latin1" 1 OneByte(table!("latin1"));
    Latin2 "latin2" 1 OneByte(table!("latin2"));
    Latin5 "latin5" 1 OneByte(table!("latin5"));
    Latin7 "latin7" 1 OneByte(table!("latin7"));
    Macce "macce" 1 OneByte(table!("macce"));
    Macroman "macroman" 1 OneByte(table!("macroman"));
    Sjis "sjis" 2 MultiByte(ByteSequences::ShiftJis, table!("sjis"));
    Swe7 "swe7" 1 OneByte(table!("swe7"));
    Tis620 "tis620" 1 OneByte(table!("tis620"));
    Ucs2 "ucs2" 2 Utf16Be;
    Ujis "ujis" 3 MultiByte(ByteSequences::EucJp, table!("ujis"));
    Utf16 "utf16" 4 Utf16Be;
    Utf16le "utf16le" 4 Utf16Le;
    Utf32 "utf32" 4 Utf32;
    Utf8mb3 "utf8mb3" 3 Utf8;
    Utf8mb4 "utf8mb4" 4 Utf8;
}

impl Charset {
    pub fn from_name(name: &str) -> Option<Self> {
        if name.eq_ignore_ascii_case("utf8") {
            return Some(Self::Utf8mb3);
        }
        let named = |charset: &Self| charset.name().eq_ignore_ascii_case(name);
        Self::ALL.iter().copied().find(named)
    }

    /// `None` also for MariaDB's `uca1400_ai_ci` and its like, which fit several character sets.
    pub fn from_collation_name(name: &str) -> Option<Self> {
        Self::from_name(name.split('_').next()?)
    }

    /// Servers before MySQL 8 and MariaDB 10.6 know utf8mb3 only by its old name, and all others take that too.
    pub fn sql_name(self) -> &'static str {
        if self == Self::Utf8mb3 {
            "utf8"
        } else {
            self.name()
        }
    }

    pub fn is_utf8(self) -> bool {
        matches!(self, Self::Utf8mb3 | Self::Utf8mb4)
    }

    /// Whether text without a byte above 0x7F is ASCII.
    pub fn extends_ascii(self) -> bool {
        !matches!(
            self,
            Self::Swe7 | Self::Ucs2 | Self::Utf16 | Self::Utf16le | Self::Utf32
        )
    }

    /// The first character and its length, or `None` if `bytes` ends before it does.
    ///
    /// As on the server, a code without a character, or a byte that starts none, gives `?`.
    /// Broken Unicode gives U+FFFD. In `Binary`, each byte is the character with its number.
    #[inline]
    pub fn first_char(self, bytes: &[u8]) -> Option<(char, usize)> {
        SCHEMES[self as usize].first_char(bytes)
    }

    /// How many bytes the first character takes: at least one.
    pub fn char_length(self, bytes: &[u8]) -> usize {
        self.first_char(bytes).map_or(1, |(_, length)| length)
    }

    pub fn decode(self, mut bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        while !bytes.is_empty() {
            let (character, length) = self.first_char(bytes).unwrap_or(('?', 1));
            text.push(character);
            bytes = &bytes[length..];
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_servers() {
        for &charset in Charset::ALL {
            let name = charset.name();
            assert_eq!(Charset::from_name(&name.to_uppercase()), Some(charset));
            assert_eq!(serde_json::to_value(charset).unwrap(), name);
        }
        for (collation, charset) in [
            ("utf8_general_ci", Some(Charset::Utf8mb3)),
            ("utf8mb4_uca1400_ai_ci", Some(Charset::Utf8mb4)),
            ("binary", Some(Charset::Binary)),
            ("uca1400_ai_ci", None),
        ] {
            assert_eq!(Charset::from_collation_name(collation), charset);
        }
    }

    #[test]
    fn decodes_as_the_server_does() {
        for (charset, bytes, text) in [
            (Charset::Latin1, &b"\x80\x81\xe9"[..], "€\u{81}é"),
            (Charset::Ascii, b"a\x80", "a?"),
            (Charset::Swe7, b"[", "Ä"),
            (Charset::Gbk, b"\xa8\x92a", "\u{2295}a"),
            (Charset::Sjis, b"\x81\x5c\x81\x5f\xb1", "\u{2015}\\ｱ"),
            (Charset::Ujis, b"\x8e\xb1\x8f\xb0\xa1", "ｱ丂"),
            (Charset::Gb18030, b"\x81\x30\x81\x30", "\u{80}"),
            (Charset::Gb18030, b"\x94\x39\xfc\x36", "😀"),
            (Charset::Utf16, b"\xd8\x3d\xde\x00\x00a", "😀a"),
            (Charset::Utf16le, b"\x3d\xd8\x00\xdea\x00", "😀a"),
            (Charset::Utf32, b"\x00\x01\xf6\x00", "😀"),
            (Charset::Utf8mb3, b"\xed\xa0\x80a", "\u{fffd}a"),
            (Charset::Utf8mb4, b"\xffa\xe2", "\u{fffd}a?"),
        ] {
            assert_eq!(charset.decode(bytes), text, "{charset:?}");
        }
    }
}
