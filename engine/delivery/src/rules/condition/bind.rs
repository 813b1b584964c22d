//! Gives a condition's names their columns, and its constants those columns' types.
//!
//! Where the server would convert one side in a way that surprises, the condition is refused.

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Special, TextOrder};

use super::number::Number;
use super::parse::{Condition, Expression, Operator, Term};
use super::test::{Comparand, Operand, Scalar, Test};
use super::text::{LikePattern, Weighing};

/// No `VARCHAR` is longer.
const LONGEST_STRING: usize = 65_535;

/// A column that a condition names.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub index: usize,
    pub layout: &'a ColumnLayout,
    pub order: Option<TextOrder>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Number,
    Moment,
    Time,
    Text(Weighing),
    /// Only `IS NULL` takes it.
    Other,
}

/// An error is a clause about the condition.
type Bound<T> = Result<T, String>;

struct Binder<'a>(&'a [Option<Subject<'a>>]);

impl Condition {
    /// There is one subject for each of its columns. A table that lacks one has NULL there.
    pub fn bind(&self, subjects: &[Option<Subject<'_>>]) -> Bound<Test> {
        Binder(subjects).bind(&self.root)
    }
}

impl Subject<'_> {
    fn weighing(&self) -> Weighing {
        Weighing {
            order: self.order.unwrap_or(TextOrder {
                tells_case: false,
                pads: true,
            }),
            is_binary: false,
        }
    }

    fn family(&self) -> Family {
        use Encoding::*;
        match self.layout.encoding {
            Int { .. } | Float | Double | Decimal { .. } | Bit { .. } | Year => Family::Number,
            Date
            | DateTime { .. }
            | OldDateTime { .. }
            | Timestamp { .. }
            | OldTimestamp { .. } => Family::Moment,
            Time { .. } | OldTime { .. } => Family::Time,
            Json { .. } | Geometry { .. } | Vector { .. } => Family::Other,
            _ if matches!(
                self.layout.special,
                Some(Special::Uuid | Special::Inet4 | Special::Inet6)
            ) =>
            {
                Family::Text(self.weighing())
            }
            _ if self.layout.charset == Charset::Binary => Family::Text(Weighing::BINARY),
            _ => Family::Text(self.weighing()),
        }
    }

    fn unfit<T>(&self, other: &str, advice: &str) -> Bound<T> {
        Err(format!(
            "compares `{}`, which is {:.60}, with {other}{advice}",
            self.layout.name, self.layout.declared
        ))
    }

    /// The constant in this column's type, and how the two are compared.
    fn constant(&self, term: &Term) -> Bound<(Comparand, Scalar)> {
        let (encoding, family) = (self.layout.encoding, self.family());
        let mut comparand = Comparand {
            column: self.index,
            weighing: None,
            length: 0,
        };
        let has_labels = matches!(encoding, Encoding::Enum { .. } | Encoding::Set { .. });
        let bytes = match (family, term) {
            (Family::Text(weighing), Term::Text(text)) => Some((weighing, text.as_bytes())),
            (Family::Text(weighing), Term::Bytes(bytes)) if weighing.is_binary => {
                Some((weighing, &bytes[..]))
            }
            _ => None,
        };
        if let Some((weighing, bytes)) = bytes {
            let weights = weighing.weights(bytes);
            (comparand.weighing, comparand.length) = (Some(weighing), weights.len());
            return Ok((
                comparand,
                Scalar {
                    weights,
                    ..Scalar::default()
                },
            ));
        }
        let (number, advice) = match (family, term) {
            (Family::Number, Term::Text(_)) if matches!(encoding, Encoding::Bit { .. }) => {
                (None, "; write a number without quotes")
            }
            (Family::Number, Term::Number(text) | Term::Text(text)) => {
                (Number::parse(text), "; write a number of at most 81 digits")
            }
            (Family::Text(_), Term::Number(text)) if has_labels => (Number::parse(text), ""),
            (Family::Moment, Term::Text(text)) => (
                Number::parse_moment(text),
                "; write it as '2026-03-01' or '2026-03-01 10:00:00'",
            ),
            (Family::Time, Term::Text(text)) => {
                (Number::parse_time(text), "; write it as '10:00:00'")
            }
            (Family::Other, _) => (None, "; such a column takes only IS NULL"),
            (Family::Number, _) => (None, "; write a decimal number"),
            _ => (None, "; write text in quotes"),
        };
        let number = match (number, encoding) {
            (None, _) => return self.unfit("a constant of another type", advice),
            // The server would take it for a year from 1970 to 2069.
            (Some(Number::Integer(1..=99)), Encoding::Year) => {
                return self.unfit("two digits", "; write four");
            }
            (Some(number), Encoding::Float | Encoding::Double) => Number::Float(number.to_float()),
            (Some(number), _) => number,
        };
        Ok((
            comparand,
            Scalar {
                number,
                ..Scalar::default()
            },
        ))
    }

    fn beside(&self, other: &Self) -> Bound<Comparand> {
        let is_bounded = [self, other]
            .iter()
            .all(|it| !matches!(it.layout.encoding, Encoding::Blob { .. }));
        let weighing = match (self.family(), other.family()) {
            (Family::Text(own), Family::Text(others))
                if own.is_binary == others.is_binary && is_bounded =>
            {
                Some(if others.order.tells_case { others } else { own })
            }
            (own @ (Family::Number | Family::Moment | Family::Time), others) if own == others => {
                None
            }
            _ => {
                return self.unfit(
                    &format!(
                        "`{}`, which is {:.60}",
                        other.layout.name, other.layout.declared
                    ),
                    "",
                );
            }
        };
        Ok(Comparand {
            column: self.index,
            weighing,
            length: LONGEST_STRING,
        })
    }
}

impl Binder<'_> {
    fn subject(&self, term: &Term) -> Option<&Subject<'_>> {
        match term {
            Term::Column(nth) => self.0[*nth].as_ref(),
            _ => None,
        }
    }

    fn is_null(&self, term: &Term) -> bool {
        matches!(term, Term::Null | Term::Column(_)) && self.subject(term).is_none()
    }

    fn bind(&self, expression: &Expression) -> Bound<Test> {
        let all = |parts: &[Expression]| parts.iter().map(|it| self.bind(it)).collect::<Bound<_>>();
        Ok(match expression {
            Expression::And(parts) => Test::And(all(parts)?),
            Expression::Or(parts) => Test::Or(all(parts)?),
            Expression::Not(inner) => Test::Not(Box::new(self.bind(inner)?)),
            Expression::IsNull(term) => self
                .subject(term)
                .map_or(Test::Constant(Some(self.is_null(term))), |it| {
                    Test::IsNull(it.index)
                }),
            Expression::Compare(left, operator, right) => self.compare(left, *operator, right)?,
            Expression::In(left, members) => self.among(left, members)?,
            Expression::Like(term, ..) if self.is_null(term) => Test::Constant(None),
            Expression::Like(term, pattern, escape) => {
                let subject = self.subject(term).ok_or("has no column before a LIKE")?;
                let weighing = match subject.family() {
                    Family::Text(weighing) => weighing,
                    _ if matches!(
                        subject.layout.encoding,
                        Encoding::Float | Encoding::Double | Encoding::Bit { .. }
                    ) =>
                    {
                        return subject.unfit("a pattern", "");
                    }
                    Family::Other => return subject.unfit("a pattern", ""),
                    _ => subject.weighing(),
                };
                Test::Like(
                    subject.index,
                    weighing,
                    LikePattern::new(pattern, *escape, weighing),
                )
            }
        })
    }

    fn compare(&self, left: &Term, operator: Operator, right: &Term) -> Bound<Test> {
        Ok(match (self.subject(left), self.subject(right)) {
            _ if self.is_null(left) || self.is_null(right) => Test::Constant(None),
            (Some(own), Some(other)) => {
                Test::Compare(own.beside(other)?, operator, Operand::Column(other.index))
            }
            (Some(own), None) => {
                let (comparand, constant) = own.constant(right)?;
                Test::Compare(comparand, operator, Operand::Constant(constant))
            }
            (None, Some(_)) => self.compare(right, mirrored(operator), left)?,
            (None, None) => {
                let numbers = [left, right].map(|it| {
                    if let Term::Number(text) = it {
                        Number::parse(text)
                    } else {
                        None
                    }
                });
                let [Some(one), Some(other)] = numbers else {
                    return Err(
                        "compares two constants; put a column's name in backticks or in no quotes"
                            .into(),
                    );
                };
                Test::Constant(Some(operator.holds(one.compare(&other))))
            }
        })
    }

    /// The constants that compare alike are found by a binary search.
    fn among(&self, left: &Term, members: &[Term]) -> Bound<Test> {
        let (mut tests, mut sorted) = (Vec::new(), None::<(Comparand, Vec<Scalar>)>);
        let is_float = |it: &Scalar| matches!(it.number, Number::Float(_));
        for member in members {
            match (self.compare(left, Operator::Equal, member)?, &mut sorted) {
                (Test::Compare(own, _, Operand::Constant(constant)), None) => {
                    sorted = Some((own, vec![constant]))
                }
                (Test::Compare(own, _, Operand::Constant(constant)), Some((all, constants)))
                    if own.weighing == all.weighing
                        && is_float(&constant) == is_float(&constants[0]) =>
                {
                    all.length = all.length.max(own.length);
                    constants.push(constant);
                }
                (test, _) => tests.push(test),
            }
        }
        if let Some((comparand, mut constants)) = sorted {
            constants.sort_by(|one, other| comparand.compare(one, other));
            tests.insert(0, Test::In(comparand, constants));
        }
        Ok(Test::Or(tests))
    }
}

fn mirrored(operator: Operator) -> Operator {
    match operator {
        Operator::Less => Operator::Greater,
        Operator::AtMost => Operator::AtLeast,
        Operator::Greater => Operator::Less,
        Operator::AtLeast => Operator::AtMost,
        Operator::Equal | Operator::Unequal => operator,
    }
}
