//! The choices that a format makes for each column's values.

use binspool_types::charset::Charset;
use binspool_types::print::{DocumentStyle, Escape, Notation};

use super::temporal::TemporalStyle;

#[derive(Clone, Copy)]
pub struct Style {
    pub escape: Escape,
    /// Puts quotes around a value that has none of its own.
    pub is_quoted: bool,
    /// An integer or a `BIT` is `true` or `false`.
    pub is_boolean: bool,
    /// An unsigned integer is base64 of its two's complement.
    pub is_wide_integer: bool,
    /// The fewest digits of the year 0.
    pub year_digits: u8,
    pub bits: BitStyle,
    pub notation: Notation,
    /// A `FLOAT` is written as the `DOUBLE` that equals it.
    pub widens_float: bool,
    /// A `DECIMAL` is base64 of its digits' two's complement.
    pub is_unscaled: bool,
    pub temporal: TemporalStyle,
    /// Bytes are read as text in this character set. Without one they are base64.
    pub bytes_as: Option<Charset>,
    pub members: MemberStyle,
    pub document: DocumentStyle,
    pub geometry: GeometryStyle,
}

#[derive(Clone, Copy)]
pub enum BitStyle {
    Number,
    /// Of its little-endian bytes.
    Base64,
    /// `"{0, 2}"`.
    Positions,
}

/// For `ENUM` and `SET`. A column whose labels are not known always gives numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemberStyle {
    Number,
    /// `"a,b"`. The invalid `ENUM` value is `""`.
    Text,
    /// `["a","b"]`. The invalid `ENUM` value is null.
    Array,
}

#[derive(Clone, Copy)]
pub enum GeometryStyle {
    Wkb { with_coordinates: bool },
    Wkt,
    Bytes,
}

impl Style {
    /// What the formats start from.
    pub const BASE: Self = Self {
        escape: Escape::MINIMAL,
        is_quoted: false,
        is_boolean: false,
        is_wide_integer: false,
        year_digits: 1,
        bits: BitStyle::Number,
        notation: Notation::Java,
        widens_float: false,
        is_unscaled: false,
        temporal: TemporalStyle::Sql,
        bytes_as: None,
        members: MemberStyle::Text,
        document: DocumentStyle {
            is_quoted: true,
            ..DocumentStyle::SERVER
        },
        geometry: GeometryStyle::Bytes,
    };
}
