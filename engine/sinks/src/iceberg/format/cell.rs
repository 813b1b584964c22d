//! Iceberg's types and values. A row is its cells' encodings, one after the other.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const MOST_DIGITS: u8 = 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Int,
    Long,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    Date,
    Timestamp,
    Timestamptz,
    String,
    Binary,
}

/// Widening a column's type leaves its cells as they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    /// The change does not hold it, or it was not read.
    Absent,
    Null,
    /// Also days and microseconds since 1970.
    Int(i64),
    Float(f64),
    /// The unscaled value.
    Decimal(i128),
    Bytes(&'a [u8]),
}

const ABSENT: u8 = 0;
const NULL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const DECIMAL: u8 = 4;
const BYTES: u8 = 5;

impl Type {
    const PLAIN: [(Self, &str); 9] = [
        (Self::Int, "int"),
        (Self::Long, "long"),
        (Self::Float, "float"),
        (Self::Double, "double"),
        (Self::Date, "date"),
        (Self::Timestamp, "timestamp"),
        (Self::Timestamptz, "timestamptz"),
        (Self::String, "string"),
        (Self::Binary, "binary"),
    ];

    /// `None` for a type that the sink does not write.
    pub fn parse(text: &str) -> Option<Self> {
        let Some(sizes) = text.strip_prefix("decimal(") else {
            return Self::PLAIN.iter().find(|it| it.1 == text).map(|it| it.0);
        };
        let (precision, scale) = sizes.strip_suffix(')')?.split_once(',')?;
        let precision = precision
            .trim()
            .parse()
            .ok()
            .filter(|it| (1..=MOST_DIGITS).contains(it))?;
        Some(Self::Decimal(precision, scale.trim().parse().ok()?))
    }

    /// Whether it is `other`, or a type that Iceberg can widen `other` to.
    pub fn holds(self, other: Self) -> bool {
        match (self, other) {
            (Self::Long, Self::Int) | (Self::Double, Self::Float) => true,
            (Self::Decimal(own, scale), Self::Decimal(its, its_scale)) => {
                own >= its && scale == its_scale
            }
            _ => self == other,
        }
    }

    pub fn wider(self, other: Self) -> Option<Self> {
        [self, other]
            .into_iter()
            .find(|it| it.holds(self) && it.holds(other))
    }

    /// Whether [`convert`](Self::convert) keeps the meaning of a value of `other`.
    pub fn converts(self, other: Self) -> bool {
        let is_integer = |it| matches!(it, Self::Int | Self::Long | Self::Decimal(_, 0));
        self.wider(other).is_some() || is_integer(self) && is_integer(other)
    }

    /// NULL for a value that does not fit, which only a stale row can have.
    pub fn convert(self, cell: Cell<'_>) -> Cell<'_> {
        let number = match cell {
            Cell::Int(number) => number.into(),
            Cell::Decimal(number) => number,
            other => return other,
        };
        match self {
            Self::Decimal(precision, _) => (number.unsigned_abs() < 10_u128.pow(precision.into()))
                .then_some(Cell::Decimal(number)),
            Self::Int | Self::Date => i32::try_from(number).ok().map(|it| Cell::Int(it.into())),
            _ => number.try_into().ok().map(Cell::Int),
        }
        .unwrap_or(Cell::Null)
    }

    /// A value as a manifest's bounds have it.
    pub fn bound(self, cell: Cell<'_>) -> Vec<u8> {
        match (cell, self) {
            (Cell::Int(number), Self::Int | Self::Date) => (number as i32).to_le_bytes().into(),
            (Cell::Int(number), _) => number.to_le_bytes().into(),
            (Cell::Float(number), Self::Float) => (number as f32).to_le_bytes().into(),
            (Cell::Float(number), _) => number.to_le_bytes().into(),
            (Cell::Decimal(number), _) => {
                let sign_bits = number.leading_zeros().max(number.leading_ones());
                number.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            (Cell::Bytes(bytes), _) => bytes.into(),
            (Cell::Absent | Cell::Null, _) => Vec::new(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "decimal({precision}, {scale})"),
            _ => Self::PLAIN
                .iter()
                .filter(|it| it.0 == *self)
                .try_for_each(|it| f.write_str(it.1)),
        }
    }
}

/// The fewest bytes that hold every decimal of this precision.
pub fn decimal_width(precision: u8) -> usize {
    (10_u128.pow(precision.into()).ilog2() as usize + 2).div_ceil(8)
}

/// Reads a big-endian two's complement of up to 16 bytes.
pub fn decimal_of(bytes: &[u8]) -> i128 {
    let sign = bytes.first().map_or(0, |it| i128::from(*it as i8) >> 7);
    bytes
        .iter()
        .fold(sign, |number, &byte| number << 8 | i128::from(byte))
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn write(self, row: &mut Vec<u8>) {
        #[inline(always)]
        fn put<const N: usize>(row: &mut Vec<u8>, tag: u8, bytes: [u8; N]) {
            row.push(tag);
            row.extend_from_slice(&bytes);
        }
        match self {
            Self::Absent => row.push(ABSENT),
            Self::Null => row.push(NULL),
            Self::Int(number) => put(row, INT, number.to_le_bytes()),
            Self::Float(number) => put(row, FLOAT, number.to_le_bytes()),
            Self::Decimal(number) => put(row, DECIMAL, number.to_le_bytes()),
            Self::Bytes(bytes) => {
                put(row, BYTES, (bytes.len() as u32).to_le_bytes());
                row.extend_from_slice(bytes);
            }
        }
    }

    /// Writes the [`Bytes`](Self::Bytes) that `append` adds to the row.
    #[inline]
    pub fn write_with<E>(
        row: &mut Vec<u8>,
        append: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        Self::Bytes(&[]).write(row);
        let start = row.len();
        append(row)?;
        let length = (row.len() - start) as u32;
        row[start - 4..start].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// Takes the first cell off a row.
    #[inline(always)]
    pub fn read(row: &mut &'a [u8]) -> Option<Self> {
        fn take<const N: usize>(row: &mut &[u8]) -> Option<[u8; N]> {
            row.split_off(..N)?.try_into().ok()
        }
        Some(match *row.split_off_first()? {
            ABSENT => Self::Absent,
            NULL => Self::Null,
            INT => Self::Int(i64::from_le_bytes(take(row)?)),
            FLOAT => Self::Float(f64::from_le_bytes(take(row)?)),
            DECIMAL => Self::Decimal(i128::from_le_bytes(take(row)?)),
            _ => {
                let length = u32::from_le_bytes(take(row)?) as usize;
                Self::Bytes(row.split_off(..length)?)
            }
        })
    }

    pub fn is_value(self) -> bool {
        !matches!(self, Self::Absent | Self::Null)
    }

    /// For two values of one type.
    pub fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(own), Self::Int(its)) => own.cmp(its),
            (Self::Float(own), Self::Float(its)) => own.total_cmp(its),
            (Self::Decimal(own), Self::Decimal(its)) => own.cmp(its),
            (Self::Bytes(own), Self::Bytes(its)) => own.cmp(its),
            _ => Ordering::Equal,
        }
    }
}

#[inline]
pub fn cells(mut row: &[u8]) -> impl Iterator<Item = Cell<'_>> + Clone {
    std::iter::from_fn(move || Cell::read(&mut row))
}

#[inline]
pub fn cell_at(row: &[u8], index: usize) -> Cell<'_> {
    cells(row).nth(index).unwrap_or(Cell::Absent)
}

pub fn row_of<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut row = Vec::new();
    cells.into_iter().for_each(|cell| cell.write(&mut row));
    row
}

/// `base` with each cell that `patch` has.
pub fn patched(base: &[u8], patch: &[u8]) -> Vec<u8> {
    row_of(
        cells(base)
            .zip(cells(patch))
            .map(|(old, new)| if new == Cell::Absent { old } else { new }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_the_fewest_bytes() {
        let bound = |number| Type::Decimal(38, 0).bound(Cell::Decimal(number));
        assert_eq!(
            [0, 127, 128, -1, -128, -129].map(bound),
            [&[0][..], &[127], &[0, 128], &[255], &[128], &[255, 127]]
        );
        for number in [i128::MIN, -129, -1, 0, 128, i128::MAX] {
            assert_eq!(decimal_of(&bound(number)), number);
        }
        assert_eq!(
            [1, 2, 3, 9, 18, 19, 20, 38].map(decimal_width),
            [1, 1, 2, 4, 8, 9, 9, 16]
        );
    }
}
