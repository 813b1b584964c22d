//! The types that the sink gives columns.

use std::fmt;

use binspool_types::row::{ColumnLayout, Encoding};
use binspool_types::value::ValueType;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PgType {
    SmallInt,
    Integer,
    BigInt,
    /// Its precision and its scale.
    Numeric(u8, u8),
    Real,
    Double,
    Date,
    Interval,
    Timestamp,
    TimestampTz,
    Text,
    Bytea,
    Json,
    Uuid,
    Inet,
}

/// Each type without a size, with its name in `format_type` and its OID.
const PLAIN: [(PgType, &str, u32); 14] = [
    (PgType::SmallInt, "smallint", 21),
    (PgType::Integer, "integer", 23),
    (PgType::BigInt, "bigint", 20),
    (PgType::Real, "real", 700),
    (PgType::Double, "double precision", 701),
    (PgType::Date, "date", 1082),
    (PgType::Interval, "interval", 1186),
    (PgType::Timestamp, "timestamp without time zone", 1114),
    (PgType::TimestampTz, "timestamp with time zone", 1184),
    (PgType::Text, "text", 25),
    (PgType::Bytea, "bytea", 17),
    (PgType::Json, "json", 114),
    (PgType::Uuid, "uuid", 2950),
    (PgType::Inet, "inet", 869),
];
const NUMERIC_OID: u32 = 1700;

impl PgType {
    pub fn of(column: &ColumnLayout) -> Self {
        let integer = |bits: u8| match bits {
            ..16 => Self::SmallInt,
            16..32 => Self::Integer,
            32..64 => Self::BigInt,
            _ => Self::Numeric(20, 0),
        };
        match (column.encoding, ValueType::of(column)) {
            (Encoding::Int { bytes }, _) => {
                integer(8 * bytes.clamp(1, 8) - u8::from(!column.unsigned))
            }
            (Encoding::Bit { bits }, _) => integer(bits),
            (_, ValueType::Year | ValueType::Int | ValueType::UInt | ValueType::Bit) => {
                Self::SmallInt
            }
            (_, ValueType::Decimal { precision, scale }) => Self::Numeric(precision, scale),
            (_, ValueType::Float) => Self::Real,
            (_, ValueType::Double) => Self::Double,
            (_, ValueType::Date) => Self::Date,
            (_, ValueType::Time(_)) => Self::Interval,
            (_, ValueType::DateTime(_)) => Self::Timestamp,
            (_, ValueType::Timestamp(_)) => Self::TimestampTz,
            (
                _,
                ValueType::Text(..) | ValueType::PaddedText(_) | ValueType::Enum | ValueType::Set,
            ) => Self::Text,
            (_, ValueType::Bytes(_) | ValueType::Geometry | ValueType::Vector) => Self::Bytea,
            (_, ValueType::Json | ValueType::PrintedJson) => Self::Json,
            (_, ValueType::Uuid) => Self::Uuid,
            (_, ValueType::Inet4 | ValueType::Inet6) => Self::Inet,
        }
    }

    /// Reads what `format_type` gives. `None` for a type that the sink does not use.
    pub fn parse(name: &str) -> Option<Self> {
        if let Some(sizes) = name.strip_prefix("numeric(") {
            let (precision, scale) = sizes.strip_suffix(')')?.split_once(',')?;
            return Some(Self::Numeric(precision.parse().ok()?, scale.parse().ok()?));
        }
        PLAIN.iter().find(|it| it.1 == name).map(|it| it.0)
    }

    pub fn oid(self) -> u32 {
        let plain = PLAIN.iter().find(|it| it.0 == self);
        plain.map_or(NUMERIC_OID, |it| it.2)
    }

    /// Whether its values can have any length.
    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Bytea | Self::Json)
    }

    /// For an exact number, the digits before the point and after it.
    fn digits(self) -> Option<[u8; 2]> {
        match self {
            Self::SmallInt => Some([5, 0]),
            Self::Integer => Some([10, 0]),
            Self::BigInt => Some([19, 0]),
            Self::Numeric(precision, scale) => Some([precision.saturating_sub(scale), scale]),
            _ => None,
        }
    }

    fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Double)
    }

    /// A type that takes the values of both, if need be as their text.
    #[must_use]
    pub fn widest(self, other: Self) -> Self {
        match (self.digits(), other.digits()) {
            _ if self == other => self,
            _ if self.max(other) <= Self::BigInt => self.max(other),
            (Some(own), Some(others)) => {
                let scale = own[1].max(others[1]);
                Self::Numeric(own[0].max(others[0]).saturating_add(scale), scale)
            }
            _ if self.is_float() && other.is_float() => Self::Double,
            _ if self == Self::Bytea || other == Self::Bytea => Self::Bytea,
            _ => Self::Text,
        }
    }

    /// Whether a cast gives what the sink would have written, for each value that both types hold.
    pub fn casts_exactly(self, to: Self) -> bool {
        match (self.digits(), to.digits()) {
            (Some(_), Some(_)) => true,
            (Some([_, scale]), None) => scale == 0 && to == Self::Text,
            (None, Some(_)) => self == Self::Text,
            (None, None) => self == to || self.is_float() && to.is_float(),
        }
    }
}

impl fmt::Display for PgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numeric(precision, scale) => write!(f, "numeric({precision},{scale})"),
            _ => f.write_str(PLAIN.iter().find(|it| it.0 == *self).map_or("", |it| it.1)),
        }
    }
}
