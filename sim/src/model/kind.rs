//! The model's column types, as SQL declares them and as table maps describe them.

use super::{Dialect, Flavor};
use crate::rng::Rng;

/// `utf8mb4_general_ci`, which both flavors have.
pub const TEXT_COLLATION: u8 = 45;
const LATIN1_COLLATION: u8 = 8;
const BINARY_COLLATION: u8 = 63;
/// An `ENUM` or a `SET` has the first `USUAL_LABELS` of these labels, or all of them.
pub const LABELS: [&str; 4] = ["red", "green", "blue", WIDE_LABEL];
pub const USUAL_LABELS: u8 = 3;
/// A label outside utf8mb3, the charset that servers print definitions in.
pub const WIDE_LABEL: &str = "\u{1f34e}";
pub const DIMENSIONS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// In this many bytes.
    Int(u8),
    Unsigned(u8),
    Float,
    Double,
    /// With its precision and scale.
    Decimal(u8, u8),
    Bit(u8),
    Year,
    Date,
    /// With this many digits after the seconds.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// Of this many characters.
    Char(u16),
    Varchar(u16),
    Latin1,
    Binary(u16),
    Varbinary(u16),
    /// With a length of this many bytes.
    Text(u8),
    Blob(u8),
    /// With this many labels.
    Enum(u8),
    Set(u8),
    Json,
    Geometry,
    Vector,
    Uuid,
    Inet4,
    Inet6,
}

impl Kind {
    /// Any type that the server has.
    pub fn draw(rng: &mut Rng, dialect: Dialect) -> Self {
        let (bytes, digits, length) = (
            rng.pick(&[1, 2, 3, 4, 8]),
            rng.below(7) as u8,
            rng.range(1..=4) as u8,
        );
        let is_mysql = dialect.flavor == Flavor::MySql;
        if dialect.has_wide_labels && rng.one_in(3) {
            return rng.pick(&[Self::Enum(USUAL_LABELS + 1), Self::Set(USUAL_LABELS + 1)]);
        }
        match rng.below(30) {
            0..3 => Self::Int(bytes),
            3 => Self::Unsigned(bytes),
            4 => Self::Float,
            5 => Self::Double,
            6 => rng.pick(&[
                Self::Decimal(11, 2),
                Self::Decimal(5, 0),
                Self::Decimal(30, 10),
            ]),
            7 => Self::Bit(rng.pick(&[1, 9, 64])),
            8 => Self::Year,
            9 => Self::Date,
            10 => Self::Time(digits),
            11 => Self::DateTime(digits),
            12 => Self::Timestamp(digits),
            13 => Self::Char(rng.pick(&[20, 100])),
            14 => Self::Latin1,
            15 => Self::Binary(6),
            16 => Self::Varbinary(rng.pick(&[40, 300])),
            17 | 18 => Self::Text(length),
            19 => Self::Blob(length),
            20 => Self::Enum(USUAL_LABELS),
            21 => Self::Set(USUAL_LABELS),
            22 => Self::Geometry,
            23 | 24 if is_mysql => Self::Json,
            25 if is_mysql && dialect.has_vectors => Self::Vector,
            // A table map cannot tell these from `BINARY`, where it stands in for a definition.
            23..26 if !is_mysql && !dialect.full_metadata => {
                rng.pick(&[Self::Uuid, Self::Inet4, Self::Inet6])
            }
            _ => Self::Varchar(rng.pick(&[20, 300])),
        }
    }

    /// A type that holds each value of this one unchanged.
    pub fn widened(self) -> Option<Self> {
        Some(match self {
            Self::Int(..8) => Self::Int(8),
            Self::Unsigned(..8) => Self::Unsigned(8),
            Self::Float => Self::Double,
            Self::Decimal(..20, scale) => Self::Decimal(20, scale),
            Self::Char(_) | Self::Varchar(20) => Self::Varchar(300),
            Self::Varchar(_) | Self::Text(..4) => Self::Text(4),
            Self::Varbinary(_) | Self::Blob(..4) => Self::Blob(4),
            _ => return None,
        })
    }

    pub fn sql(self) -> String {
        let int = |bytes: u8| {
            ["tinyint", "smallint", "mediumint", "int", "bigint"][usize::from(bytes.min(5)) - 1]
        };
        let size = |bytes: u8| ["tiny", "", "medium", "long"][usize::from(bytes) - 1];
        let timed = |name: &str, digits| match digits {
            0 => name.into(),
            _ => format!("{name}({digits})"),
        };
        match self {
            Self::Int(bytes) => int(bytes).into(),
            Self::Unsigned(bytes) => [int(bytes), " unsigned"].concat(),
            Self::Float => "float".into(),
            Self::Double => "double".into(),
            Self::Decimal(precision, scale) => format!("decimal({precision},{scale})"),
            Self::Bit(bits) => format!("bit({bits})"),
            Self::Year => "year".into(),
            Self::Date => "date".into(),
            Self::Time(digits) => timed("time", digits),
            Self::DateTime(digits) => timed("datetime", digits),
            Self::Timestamp(digits) => timed("timestamp", digits),
            Self::Char(length) => format!("char({length})"),
            Self::Varchar(length) => format!("varchar({length})"),
            Self::Latin1 => "varchar(30) CHARACTER SET latin1".into(),
            Self::Binary(length) => format!("binary({length})"),
            Self::Varbinary(length) => format!("varbinary({length})"),
            Self::Text(bytes) => [size(bytes), "text"].concat(),
            Self::Blob(bytes) => [size(bytes), "blob"].concat(),
            Self::Enum(count) => format!("enum('{}')", LABELS[..count.into()].join("','")),
            Self::Set(count) => format!("set('{}')", LABELS[..count.into()].join("','")),
            Self::Json => "json".into(),
            Self::Geometry => "geometry".into(),
            Self::Vector => format!("vector({DIMENSIONS})"),
            Self::Uuid => "uuid".into(),
            Self::Inet4 => "inet4".into(),
            Self::Inet6 => "inet6".into(),
        }
    }

    /// A string's greatest length in bytes, for the types whose table map gives one.
    fn most_bytes(self) -> u16 {
        match self {
            Self::Char(length) | Self::Varchar(length) => length * 4,
            Self::Binary(length) | Self::Varbinary(length) => length,
            Self::Latin1 => 30,
            Self::Inet4 => 4,
            _ => 16,
        }
    }

    /// How many bytes a string's length takes in a row.
    pub fn length_width(self) -> usize {
        match self {
            Self::Text(bytes) | Self::Blob(bytes) => bytes.into(),
            Self::Json | Self::Geometry | Self::Vector => 4,
            _ => 1 + usize::from(self.most_bytes() > 255),
        }
    }

    /// Returns the type's code in a table map.
    pub fn put_metadata(self, out: &mut Vec<u8>) -> u8 {
        let [low, high] = self.most_bytes().to_le_bytes();
        let (code, metadata): (u8, &[u8]) = match self {
            Self::Int(_) | Self::Unsigned(_) | Self::Year | Self::Date => (self.sent_as(), &[]),
            Self::Float => (4, &[4]),
            Self::Double => (5, &[8]),
            Self::Decimal(precision, scale) => (246, &[precision, scale]),
            Self::Bit(bits) => (16, &[bits % 8, bits / 8]),
            Self::Time(digits) => (19, &[digits]),
            Self::DateTime(digits) => (18, &[digits]),
            Self::Timestamp(digits) => (17, &[digits]),
            Self::Char(_) | Self::Binary(_) | Self::Uuid | Self::Inet4 | Self::Inet6 => {
                (254, &[254 ^ high << 4, low])
            }
            Self::Varchar(_) | Self::Varbinary(_) | Self::Latin1 => (15, &[low, high]),
            Self::Text(bytes) | Self::Blob(bytes) => (252, &[bytes]),
            Self::Enum(_) => (254, &[247, 1]),
            Self::Set(_) => (254, &[248, 1]),
            Self::Json | Self::Geometry | Self::Vector => (self.sent_as(), &[4]),
        };
        out.extend_from_slice(metadata);
        code
    }

    /// The type's code in the result of a snapshot's select.
    pub fn sent_as(self) -> u8 {
        match self {
            Self::Int(bytes) | Self::Unsigned(bytes) => {
                [1, 2, 9, 3, 8][usize::from(bytes.min(5)) - 1]
            }
            Self::Float => 4,
            Self::Double => 5,
            Self::Timestamp(_) => 7,
            Self::Enum(_) | Self::Set(_) => 8,
            Self::Date => 10,
            Self::Time(_) => 11,
            Self::DateTime(_) => 12,
            Self::Year => 13,
            Self::Bit(_) => 16,
            Self::Vector => 242,
            Self::Json => 245,
            Self::Decimal(..) => 246,
            Self::Text(_) | Self::Blob(_) => 252,
            Self::Char(_) | Self::Binary(_) => 254,
            Self::Geometry => 255,
            _ => 253,
        }
    }

    /// `None` for a type that the bitmap of signs passes over.
    pub fn is_unsigned(self) -> Option<bool> {
        match self {
            Self::Unsigned(_) | Self::Year => Some(true),
            Self::Int(_) | Self::Float | Self::Double | Self::Decimal(..) => Some(false),
            _ => None,
        }
    }

    /// `None` for a type that the list of collations passes over.
    pub fn collation(self, flavor: Flavor) -> Option<u8> {
        match self {
            Self::Char(_) | Self::Varchar(_) | Self::Text(_) => Some(TEXT_COLLATION),
            Self::Latin1 => Some(LATIN1_COLLATION),
            Self::Binary(_) | Self::Varbinary(_) | Self::Blob(_) | Self::Vector => {
                Some(BINARY_COLLATION)
            }
            Self::Geometry if flavor == Flavor::MariaDb => Some(BINARY_COLLATION),
            _ => None,
        }
    }
}
