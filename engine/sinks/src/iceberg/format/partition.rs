//! Which partition a row or a file is in.

use serde::{Deserialize, Serialize};

use super::cell::{Cell, Type};

pub const IDENTITY: &str = "identity";
pub const DAY_MICROS: i64 = 86_400_000_000;

/// One field of a partition spec, without the id and the name that a table gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partitioning {
    pub source_id: i32,
    pub transform: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub spec: Vec<Partitioning>,
    /// A row with a cell for each field of the spec.
    pub values: Vec<u8>,
}

impl Partitioning {
    /// `source` is the column's type.
    pub fn result(&self, source: Type) -> Type {
        match &*self.transform {
            "day" => Type::Date,
            "year" | "month" | "hour" => Type::Int,
            bucket if bucket.starts_with("bucket") => Type::Int,
            _ => source,
        }
    }

    /// For the transforms that a rule can name.
    pub fn apply<'a>(&self, source: Type, cell: Cell<'a>) -> Cell<'a> {
        let day = match (cell, source) {
            _ if self.transform == IDENTITY => return cell,
            (Cell::Int(day), Type::Date) => day,
            (Cell::Int(micros), _) => micros.div_euclid(DAY_MICROS),
            _ => return Cell::Null,
        };
        Cell::Int(if self.transform == "day" {
            day
        } else {
            month_of(day)
        })
    }
}

/// Both count from 1970.
fn month_of(day: i64) -> i64 {
    // Years start in March here, so that a leap day is their last.
    let since_year_0 = day + 719_468;
    let (era, day) = (
        since_year_0.div_euclid(146_097),
        since_year_0.rem_euclid(146_097),
    );
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    (era * 400 + year - 1970) * 12 + (5 * day + 2) / 153 + 2
}

#[cfg(test)]
mod tests {
    use binspool_types::value::temporal::Date;

    use super::*;

    #[test]
    fn every_day_is_in_its_month() {
        for (year, month, day) in (0..=2400).flat_map(|year| {
            (1..=12).flat_map(move |month| [1, 28, 29, 31].map(|day| (year, month, day)))
        }) {
            if let Some(day) = (Date { year, month, day }).epoch_day() {
                assert_eq!(
                    month_of(day),
                    (i64::from(year) - 1970) * 12 + i64::from(month) - 1
                );
            }
        }
    }
}
