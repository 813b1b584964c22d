//! How each family of character sets encodes one character.

/// `scripts/charset-tables` describes the layout.
type CodeTable = &'static [u8];

const TWO_BYTE_CODES: usize = 256;
const TRAILS: usize = 0xff - 0x40;
const LONGER_CODES: usize = TWO_BYTE_CODES + (0xff - 0x81) * TRAILS;

const STRAY_BYTE: (char, usize) = ('?', 1);

pub enum Scheme {
    Bytes,
    Utf8,
    Utf16Be,
    Utf16Le,
    Utf32,
    OneByte(CodeTable),
    MultiByte(ByteSequences, CodeTable),
}

/// Which byte sequences are well formed.
#[derive(Clone, Copy)]
pub enum ByteSequences {
    Big5,
    EucJp,
    EucKr,
    Gb18030,
    Gb2312,
    Gbk,
    ShiftJis,
}

impl Scheme {
    #[inline]
    pub fn first_char(&self, bytes: &[u8]) -> Option<(char, usize)> {
        let first = *bytes.first()?;
        match *self {
            Self::Bytes => Some((first.into(), 1)),
            Self::Utf8 => utf8(first, bytes),
            Self::Utf16Be => utf16(bytes, u16::from_be_bytes),
            Self::Utf16Le => utf16(bytes, u16::from_le_bytes),
            Self::Utf32 => Some((scalar(u32::from_be_bytes(*bytes.first_chunk()?)), 4)),
            Self::MultiByte(shape, table) if shape.leads(first) => shape.first_char(table, bytes),
            Self::OneByte(table) | Self::MultiByte(_, table) => {
                Some((look_up(table, first.into()), 1))
            }
        }
    }
}

impl ByteSequences {
    fn leads(self, byte: u8) -> bool {
        match self {
            Self::Big5 => matches!(byte, 0xa1..=0xf9),
            Self::EucJp => matches!(byte, 0x8e | 0x8f | 0xa1..=0xfe),
            Self::EucKr | Self::Gb18030 | Self::Gbk => matches!(byte, 0x81..=0xfe),
            Self::Gb2312 => matches!(byte, 0xa1..=0xf7),
            Self::ShiftJis => matches!(byte, 0x81..=0x9f | 0xe0..=0xfc),
        }
    }

    fn first_char(self, table: CodeTable, bytes: &[u8]) -> Option<(char, usize)> {
        let [lead, trail] = *bytes.first_chunk()?;
        match (self, lead, trail) {
            (Self::EucJp, 0x8f, 0xa1..=0xfe) => Some(match *bytes.get(2)? {
                third @ 0xa1..=0xfe => {
                    let index = usize::from(trail - 0xa1) * 94 + usize::from(third - 0xa1);
                    (look_up(table, LONGER_CODES + index), 3)
                }
                _ => STRAY_BYTE,
            }),
            (Self::Gb18030, _, b'0'..=b'9') => Some(gb18030(table, *bytes.first_chunk()?)),
            (Self::Big5, _, 0x40..=0x7e | 0xa1..=0xfe)
            | (Self::EucJp | Self::Gb2312, _, 0xa1..=0xfe)
            | (Self::EucKr, _, 0x41..=0x5a | 0x61..=0x7a | 0x81..=0xfe)
            | (Self::Gb18030 | Self::Gbk, _, 0x40..=0x7e | 0x80..=0xfe)
            | (Self::ShiftJis, _, 0x40..=0x7e | 0x80..=0xfc) => {
                let index = usize::from(lead - 0x81) * TRAILS + usize::from(trail - 0x40);
                Some((look_up(table, TWO_BYTE_CODES + index), 2))
            }
            _ => Some(STRAY_BYTE),
        }
    }
}

fn gb18030(table: CodeTable, code: [u8; 4]) -> (char, usize) {
    /// Where U+10000 is among the four-byte codes.
    const SUPPLEMENTARY: u32 = 189_000;
    let [
        a @ 0x81..=0xfe,
        b @ b'0'..=b'9',
        c @ 0x81..=0xfe,
        d @ b'0'..=b'9',
    ] = code
    else {
        return STRAY_BYTE;
    };
    let [a, b, c, d] = [a - 0x81, b - b'0', c - 0x81, d - b'0'].map(u32::from);
    let index = ((a * 10 + b) * 126 + c) * 10 + d;
    let character = match index.checked_sub(SUPPLEMENTARY) {
        Some(beyond) => char::from_u32(0x10000 + beyond).unwrap_or('?'),
        None => look_up(table, LONGER_CODES + index as usize),
    };
    (character, 4)
}

#[inline]
fn look_up(table: CodeTable, index: usize) -> char {
    let entry = table.as_chunks().0.get(index);
    entry.map_or('?', |&entry| scalar(u16::from_be_bytes(entry).into()))
}

/// The servers let a lone surrogate into a column, but UTF-8 cannot hold one.
#[inline]
fn scalar(code: u32) -> char {
    char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
}

fn utf8(first: u8, bytes: &[u8]) -> Option<(char, usize)> {
    const NOT_UTF8: (char, usize) = (char::REPLACEMENT_CHARACTER, 1);
    let (length, smallest) = match first {
        0..=0x7f => return Some((first.into(), 1)),
        0xc2..=0xdf => (2, 0x80),
        0xe0..=0xef => (3, 0x800),
        0xf0..=0xf4 => (4, 0x10000),
        _ => return Some(NOT_UTF8),
    };
    let mut code = u32::from(first & 0x7f >> length);
    for index in 1..length {
        match *bytes.get(index)? {
            byte @ 0x80..=0xbf => code = code << 6 | u32::from(byte & 0x3f),
            _ => return Some(NOT_UTF8),
        }
    }
    Some(if (smallest..=0x10ffff).contains(&code) {
        (scalar(code), length)
    } else {
        NOT_UTF8
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<(char, usize)> {
    let units = bytes.as_chunks().0;
    let first = u32::from(unit(*units.first()?));
    if let 0xd800..=0xdbff = first
        && let second @ 0xdc00..=0xdfff = u32::from(unit(*units.get(1)?))
    {
        let code = 0x10000 + ((first & 0x3ff) << 10 | second & 0x3ff);
        return Some((scalar(code), 4));
    }
    Some((scalar(first), 2))
}
