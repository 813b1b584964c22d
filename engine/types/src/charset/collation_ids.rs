//! Which character set each collation number belongs to. The flavors never disagree.

use super::Charset;

impl Charset {
    pub fn from_collation_id(id: u32) -> Option<Self> {
        Some(match id {
            32 | 64 => Charset::Armscii8,
            11 | 65 => Charset::Ascii,
            1 | 84 => Charset::Big5,
            63 => Charset::Binary,
            26 | 34 | 44 | 66 | 99 => Charset::Cp1250,
            14 | 23 | 50..=52 => Charset::Cp1251,
            57 | 67 => Charset::Cp1256,
            29 | 58..=59 => Charset::Cp1257,
            4 | 80 => Charset::Cp850,
            40 | 81 => Charset::Cp852,
            36 | 68 => Charset::Cp866,
            95..=96 => Charset::Cp932,
            3 | 69 => Charset::Dec8,
            97..=98 => Charset::Eucjpms,
            19 | 85 => Charset::Euckr,
            248..=250 => Charset::Gb18030,
            24 | 86 => Charset::Gb2312,
            28 | 87 => Charset::Gbk,
            92..=93 => Charset::Geostd8,
            25 | 70 => Charset::Greek,
            16 | 71 => Charset::Hebrew,
            6 | 72 => Charset::Hp8,
            37 | 73 => Charset::Keybcs2,
            7 | 74 => Charset::Koi8r,
            22 | 75 => Charset::Koi8u,
            5 | 8 | 15 | 31 | 47..=49 | 94 => Charset::Latin1,
            2 | 9 | 21 | 27 | 77 => Charset::Latin2,
            30 | 78 => Charset::Latin5,
            20 | 41..=42 | 79 => Charset::Latin7,
            38 | 43 => Charset::Macce,
            39 | 53 => Charset::Macroman,
            13 | 88 => Charset::Sjis,
            10 | 82 => Charset::Swe7,
            18 | 89 => Charset::Tis620,
            35 | 90 | 128..=151 | 159 | 640..=642 => Charset::Ucs2,
            12 | 91 => Charset::Ujis,
            54..=55 | 101..=124 | 672..=674 => Charset::Utf16,
            56 | 62 => Charset::Utf16le,
            60..=61 | 160..=183 | 736..=738 => Charset::Utf32,
            33 | 76 | 83 | 192..=215 | 223 | 576..=579 => Charset::Utf8mb3,
            45..=46 | 224..=247 | 255..=323 | 608..=611 => Charset::Utf8mb4,
            // MariaDB numbers a NO PAD collation 1024 above the one that pads.
            1024..2048 => return Self::from_collation_id(id - 1024),
            // MariaDB's UCA 14.0.0 collations have a block for each character set.
            2048..=2303 => Charset::Utf8mb3,
            2304..=2559 => Charset::Utf8mb4,
            2560..=2815 => Charset::Ucs2,
            2816..=3071 => Charset::Utf16,
            3072..=3327 => Charset::Utf32,
            _ => return None,
        })
    }
}
