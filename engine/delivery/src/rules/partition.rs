//! A rule's `partition`.

use std::fmt;

use binspool_types::definition::fold_case;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionRule {
    /// `day` or `month`. `None` for the column's value.
    pub unit: Option<&'static str>,
    /// Case-folded.
    pub column: String,
}

impl PartitionRule {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = fold_case(text.trim());
        let (unit, column) = match text.strip_suffix(')').and_then(|it| it.split_once('(')) {
            Some((unit, column)) => (
                Some(["day", "month"].into_iter().find(|it| *it == unit.trim())?),
                column.trim(),
            ),
            None => (None, &*text),
        };
        let column = column
            .strip_prefix('`')
            .and_then(|it| it.strip_suffix('`'))
            .unwrap_or(column);
        (!column.is_empty()).then(|| Self {
            unit,
            column: column.to_owned(),
        })
    }
}

impl fmt::Display for PartitionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            Some(unit) => write!(f, "{unit}({})", self.column),
            None => f.write_str(&self.column),
        }
    }
}
