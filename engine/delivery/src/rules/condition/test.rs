//! A condition on the rows of one layout, in three-valued logic.

use std::cmp::Ordering;

use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Result, Row, Side, malformed};

use super::number::Number;
use super::parse::Operator;
use super::text::{LikePattern, Weighing, keep_start};
use crate::rules::value_text::ValueText;

/// Columns go by their index in the layout.
#[derive(Debug)]
pub enum Test {
    Constant(Option<bool>),
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    IsNull(usize),
    Compare(Comparand, Operator, Operand),
    /// The constants are sorted.
    In(Comparand, Vec<Scalar>),
    Like(usize, Weighing, LikePattern),
}

/// A column, and how it is compared.
#[derive(Clone, Copy, Debug)]
pub struct Comparand {
    pub column: usize,
    /// `None` for a number, a date or a time.
    pub weighing: Option<Weighing>,
    /// The most characters that the other side has.
    pub length: usize,
}

#[derive(Debug)]
pub enum Operand {
    Column(usize),
    Constant(Scalar),
}

/// A value to compare: `weights` for text, and otherwise `number`.
#[derive(Debug, Default)]
pub struct Scalar {
    pub number: Number,
    pub weights: Vec<u32>,
}

/// Memory that is kept from row to row.
#[derive(Default)]
pub struct Scratch {
    sides: [Scalar; 2],
    reached: Vec<bool>,
    pub text: ValueText,
}

impl Comparand {
    #[inline]
    pub fn compare(&self, one: &Scalar, other: &Scalar) -> Ordering {
        match self.weighing {
            Some(weighing) => weighing.compare(&one.weights, &other.weights),
            None => one.number.compare(&other.number),
        }
    }

    /// False for NULL.
    #[inline]
    fn read(
        &self,
        row: &mut Row<'_, impl RowSource>,
        side: Side,
        text: &mut ValueText,
        into: &mut Scalar,
    ) -> Result<bool> {
        let Some(value) = row.value(side, self.column)? else {
            return Ok(false);
        };
        let Some(weighing) = self.weighing else {
            into.number = Number::of(value, row.source)?
                .map_or_else(|| malformed("a column is not of its type"), Ok)?;
            return Ok(true);
        };
        let mut weigher = weighing.weigher();
        into.weights.clear();
        text.stream(row, self.column, value, &mut |piece| {
            weigher.add(piece, |it| keep_start(&mut into.weights, self.length, it))
        })?;
        Ok(true)
    }
}

impl Test {
    /// `None` is SQL's unknown. The image must have every column that is tested.
    pub fn on(
        &self,
        row: &mut Row<'_, impl RowSource>,
        side: Side,
        scratch: &mut Scratch,
    ) -> Result<Option<bool>> {
        let Scratch {
            sides: [own, other],
            reached,
            text,
        } = scratch;
        Ok(match self {
            Self::Constant(truth) => *truth,
            Self::And(parts) | Self::Or(parts) => {
                let decisive = matches!(self, Self::Or(_));
                let mut truth = Some(!decisive);
                for part in parts {
                    match part.on(row, side, scratch)? {
                        Some(found) if found == decisive => return Ok(Some(decisive)),
                        Some(_) => {}
                        None => truth = None,
                    }
                }
                truth
            }
            Self::Not(inner) => inner.on(row, side, scratch)?.map(|it| !it),
            Self::IsNull(column) => Some(row.cell(side, *column) == Cell::Null),
            Self::Compare(left, ..) | Self::In(left, _) if !left.read(row, side, text, own)? => {
                None
            }
            Self::Compare(left, operator, Operand::Constant(right)) => {
                Some(operator.holds(left.compare(own, right)))
            }
            &Self::Compare(left, operator, Operand::Column(column)) => Comparand { column, ..left }
                .read(row, side, text, other)?
                .then(|| operator.holds(left.compare(own, other))),
            Self::In(left, members) => {
                Some(members.binary_search_by(|it| left.compare(it, own)).is_ok())
            }
            Self::Like(column, weighing, pattern) => {
                let (Some(value), mut weigher) = (row.value(side, *column)?, weighing.weigher())
                else {
                    return Ok(None);
                };
                pattern.start(reached);
                text.stream(row, *column, value, &mut |piece| {
                    weigher.add(piece, |it| pattern.step(reached, it))
                })?;
                reached.last().copied()
            }
        })
    }
}
