//! All that is needed to read a table's rows.

use std::borrow::Cow;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cascades, Details, TableName};
use crate::bytes::set_bits;
use crate::charset::Charset;
use crate::definition::same_name;
use crate::error::Malformed;

pub const UNKNOWN_MEMBER: Malformed =
    Malformed("an ENUM or a SET holds a member that its definition lacks");

/// A table map joined with the table's definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableLayout {
    pub name: TableName,
    /// Every column of the table map, in its order.
    pub columns: Arc<[ColumnLayout]>,
    /// Indexes into `columns`: the primary key, else the first unique key without a nullable column.
    pub key: Vec<usize>,
    /// `None` if no foreign key passes its changes on.
    #[serde(skip, default = "TableLayout::unknown_cascades")]
    pub cascades: Option<Arc<Cascades>>,
    #[serde(skip)]
    pub details: Arc<Details>,
}

/// The part of a layout that it takes to step over rows. It is small enough to keep for every table.
#[derive(Debug)]
pub struct Outline<'a> {
    pub columns: Cow<'a, [(Encoding, Presence)]>,
    pub key: &'a [usize],
}

impl TableLayout {
    pub fn unknown_cascades() -> Option<Arc<Cascades>> {
        Some(Arc::new(Cascades {
            is_unknown: true,
            ..Cascades::default()
        }))
    }

    /// See [`Cascades::is_hidden`].
    pub fn is_hidden(&self) -> bool {
        self.cascades.as_ref().is_some_and(|it| it.is_hidden)
    }

    /// Whether this is a MariaDB sequence: a table of one row, which the binlog has as an insert each time.
    pub fn is_sequence(&self) -> bool {
        let has = |at: usize, name: &str| self.columns.get(at).is_some_and(|it| it.name == name);
        // A rule may add an origin column after the sequence's eight.
        has(0, "next_not_cached_value") && has(7, "cycle_count")
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns
            .iter()
            .position(|it| same_name(&it.name, column))
    }

    /// The column that says when a row's version ended, under MariaDB's system versioning.
    pub fn row_end(&self) -> Option<usize> {
        let index = self
            .details
            .row_end
            .or_else(|| self.key.last().copied())
            .or_else(|| self.position("row_end"))?;
        let column = self.columns.get(index)?;
        let is_generated_time =
            column.generated && column.encoding == Encoding::Timestamp { digits: 6 };
        // A table without versioning can end its key with such a column too, which has an expression.
        let has_expression = || self.details.inputs.iter().any(|it| it.0 == index);
        (is_generated_time && !has_expression()).then_some(index)
    }

    pub fn outline(&self) -> Outline<'_> {
        Outline {
            columns: self
                .columns
                .iter()
                .map(|it| (it.encoding, it.presence))
                .collect(),
            key: &self.key,
        }
    }

    /// The generated columns that an image lacks, if it lacks no others. MariaDB 11.8 logs updates so.
    pub fn omitted_generated(&self, present: &[u8]) -> Vec<usize> {
        let is_omitted = |&index: &usize| {
            self.columns[index].presence == Presence::Shown && !crate::bytes::bit(present, index)
        };
        let omitted = (0..self.columns.len()).filter(is_omitted);
        match omitted.clone().all(|index| self.columns[index].generated) {
            true => omitted.collect(),
            false => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnLayout {
    pub name: String,
    pub encoding: Encoding,
    /// The type as `information_schema.COLUMNS.COLUMN_TYPE` spells it, such as `varchar(20)`.
    pub declared: String,
    pub nullable: bool,
    pub unsigned: bool,
    pub generated: bool,
    /// `Binary` for all but text.
    pub charset: Charset,
    /// The members of an `ENUM` or a `SET`. Empty if they are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub special: Option<Special>,
    pub presence: Presence,
}

impl ColumnLayout {
    /// The text of an `ENUM` value. The invalid value 0 is empty.
    pub fn enum_text(&self, number: u64) -> Result<&str, Malformed> {
        number
            .checked_sub(1)
            .map_or(Ok(""), |index| self.label(index))
    }

    /// The text of a `SET` value. As on the server, an empty label at the front gets no comma.
    pub fn set_text(&self, bits: u64) -> Result<String, Malformed> {
        set_bits(bits).try_fold(String::new(), |text, index| {
            let comma = if text.is_empty() { "" } else { "," };
            Ok(text + comma + self.label(index)?)
        })
    }

    fn label(&self, index: u64) -> Result<&str, Malformed> {
        let label = usize::try_from(index)
            .ok()
            .and_then(|index| self.labels.get(index));
        label.map(String::as_str).ok_or(UNKNOWN_MEMBER)
    }
}

/// What a declared type says beyond its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Special {
    /// Declared with the word `BOOL` or `BOOLEAN`.
    Bool,
    /// `FLOAT(M,D)`.
    ScaledFloat,
    Point,
    /// `JSON` as text: MariaDB's, and MySQL's in a snapshot.
    JsonText,
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Shown,
    /// The server's own column: it has values, but no output names it.
    Hidden,
    /// Left out on request: the log has it as NULL, and no output names it.
    Excluded,
}

/// How a cell is stored. `digits` counts a second's fraction digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Encoding {
    Int {
        bytes: u8,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// From before MySQL 5.6.4. With digits, the format of MariaDB 5.3; so are the next two.
    OldTime {
        digits: u8,
    },
    OldDateTime {
        digits: u8,
    },
    OldTimestamp {
        digits: u8,
    },
    Char {
        max_bytes: u16,
    },
    /// `compressed` is MariaDB's column compression.
    VarChar {
        max_bytes: u16,
        compressed: bool,
    },
    Blob {
        length_bytes: u8,
        compressed: bool,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    /// MySQL's binary JSON.
    Json {
        length_bytes: u8,
    },
    Geometry {
        length_bytes: u8,
    },
    Vector {
        length_bytes: u8,
    },
}

/// How many bytes a cell takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Fixed(u8),
    /// A little-endian length of this many bytes, at most four, and then that many more.
    Prefixed(u8),
}

impl Encoding {
    pub fn width(self) -> Width {
        let fraction = |digits: u8| digits.min(6).div_ceil(2);
        let by_digits = |digits: u8, sizes: [u8; 7]| sizes[usize::from(digits.min(6))];
        Width::Fixed(match self {
            // A damaged layout may name any size.
            Self::Int { bytes } | Self::Enum { bytes } | Self::Set { bytes } => bytes.clamp(1, 8),
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => {
                decimal_bytes(precision.saturating_sub(scale)) + decimal_bytes(scale)
            }
            Self::Bit { bits } => bits.clamp(1, 64).div_ceil(8),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time { digits } => 3 + fraction(digits),
            Self::DateTime { digits } => 5 + fraction(digits),
            Self::Timestamp { digits } | Self::OldTimestamp { digits } => 4 + fraction(digits),
            Self::OldTime { digits } => by_digits(digits, [3, 4, 4, 5, 5, 5, 6]),
            Self::OldDateTime { digits } => by_digits(digits, [8, 6, 6, 7, 7, 7, 8]),
            Self::Char { max_bytes } | Self::VarChar { max_bytes, .. } => {
                return Width::Prefixed(if max_bytes > 255 { 2 } else { 1 });
            }
            Self::Blob { length_bytes, .. }
            | Self::Json { length_bytes }
            | Self::Geometry { length_bytes }
            | Self::Vector { length_bytes } => return Width::Prefixed(length_bytes.min(4)),
        })
    }
}

/// Nine decimal digits pack into four bytes, and the rest into as few as hold them.
fn decimal_bytes(digits: u8) -> u8 {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_computed_timestamp_in_the_key_is_no_row_end() {
        let column = ColumnLayout {
            name: "at".to_owned(),
            encoding: Encoding::Timestamp { digits: 6 },
            declared: "timestamp(6)".to_owned(),
            nullable: false,
            unsigned: false,
            generated: true,
            charset: Charset::Binary,
            labels: Vec::new(),
            special: None,
            presence: Presence::Shown,
        };
        let mut layout = TableLayout {
            name: TableName::new("d", "t"),
            columns: vec![column].into(),
            key: vec![0],
            cascades: None,
            details: Arc::default(),
        };
        assert_eq!(layout.row_end(), Some(0));
        layout.details = Arc::new(Details {
            inputs: vec![(0, Vec::new())],
            ..Details::default()
        });
        assert_eq!(layout.row_end(), None);
    }
}
