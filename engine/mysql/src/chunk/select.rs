//! The SQL that reads a chunk. Keys are literals that `literal` wrote.

use binspool_types::charset::Charset;
use binspool_types::definition::Dialect;
use binspool_types::row::{ColumnLayout, Encoding, TableLayout};
use serde::{Deserialize, Serialize};

use crate::key::Key;
use crate::schema::{CopyPlan, Selected};
use crate::sql::{quote_name, quote_table};

/// The part of the table that is still to be read in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    pub after: Option<Key>,
    /// The highest key at some moment of the copy. Rows above it come by the binlog.
    pub up_to: Option<Key>,
    pub is_over: bool,
}

/// Which rows a select is for.
#[derive(Clone, Debug)]
pub enum ChunkRange {
    Next {
        scan: Scan,
        limit: u64,
    },
    /// Only keys, from which the client takes every `spacing`th, to divide the scan into `count` + 1 ranges.
    Bounds {
        scan: Scan,
        spacing: u64,
        count: u64,
    },
    /// Only the key of the last row.
    Last,
    Again(Vec<Key>),
    /// Every row, in any order.
    Whole,
}

impl ChunkRange {
    pub fn has_only_keys(&self) -> bool {
        matches!(self, Self::Last | Self::Bounds { .. })
    }

    /// The most rows that the server may send.
    pub fn limit(&self) -> u64 {
        match self {
            Self::Next { limit, .. } => *limit,
            Self::Bounds { spacing, count, .. } => spacing * count,
            Self::Last => 1,
            Self::Again(keys) => keys.len() as u64,
            Self::Whole => u64::MAX,
        }
    }

    pub fn columns<'a>(&self, plan: &'a CopyPlan) -> impl Iterator<Item = &'a Selected> + use<'a> {
        let wants_all = !self.has_only_keys();
        plan.selected
            .iter()
            .filter(move |it| wants_all || plan.layout.key.contains(&it.index))
    }

    /// One bit for each of those columns, as a row's head has them.
    pub fn present(&self, plan: &CopyPlan) -> Vec<u8> {
        let mut present = vec![0; plan.layout.columns.len().div_ceil(8)];
        for selected in self.columns(plan) {
            present[selected.index / 8] |= 1 << (selected.index % 8);
        }
        present
    }

    pub fn sql(&self, plan: &CopyPlan, dialect: Dialect, locks: bool) -> String {
        let key = KeyOrder::new(&plan.layout, plan.has_unpadded_chars);
        let rows = match self {
            Self::Next { scan, .. } | Self::Bounds { scan, .. } => format!(
                "{} ORDER BY {} LIMIT {}",
                key.within(scan),
                key.listed(""),
                self.limit()
            ),
            Self::Whole => String::new(),
            Self::Last => format!(" ORDER BY {} LIMIT 1", key.listed(" DESC")),
            Self::Again(keys) => key.among(keys),
        };
        let when = |is_so, text| if is_so { text } else { "" };
        [
            "SELECT ",
            when(!dialect.is_mysql_from(80000), "SQL_NO_CACHE "),
            &joined(self.columns(plan).map(|it| it.expression.clone()), ", "),
            " FROM ",
            &quote_table(&plan.layout.name),
            when(plan.is_system_versioned, " FOR SYSTEM_TIME ALL"),
            when(plan.has_primary_key, " FORCE INDEX (PRIMARY)"),
            &rows,
            when(locks, " LOCK IN SHARE MODE"),
        ]
        .concat()
    }
}

/// The SQL that orders a table by its key, and selects rows by it.
pub struct KeyOrder<'a>(Vec<KeyPart<'a>>);

impl<'a> KeyOrder<'a> {
    pub fn new(layout: &'a TableLayout, has_unpadded_chars: bool) -> Self {
        Self(
            layout
                .key
                .iter()
                .map(|&at| KeyPart::of(&layout.columns[at], has_unpadded_chars))
                .collect(),
        )
    }

    /// What follows `ORDER BY`.
    pub fn listed(&self, direction: &str) -> String {
        joined(
            self.0.iter().map(|it| it.expression.clone() + direction),
            ", ",
        )
    }

    /// A `WHERE` clause with a space in front, or nothing if the scan has no bounds.
    pub fn within(&self, scan: &Scan) -> String {
        let after = scan
            .after
            .iter()
            .map(|after| beyond(&self.0, after, ">", ">"));
        let up_to = scan
            .up_to
            .iter()
            .map(|up_to| beyond(&self.0, up_to, "<", "<="));
        let bounds = joined(after.chain(up_to), " AND ");
        if bounds.is_empty() {
            bounds
        } else {
            format!(" WHERE {bounds}")
        }
    }

    /// Likewise, for one key or more.
    pub fn among(&self, keys: &[Key]) -> String {
        let each = keys
            .iter()
            .map(|it| format!("({})", starting_with(&self.0, it, self.0.len(), "=")));
        format!(" WHERE {}", joined(each, " OR "))
    }
}

/// A column of the key, as it is both ordered and compared. If the two disagreed, rows would be lost.
struct KeyPart<'a> {
    column: &'a ColumnLayout,
    expression: String,
}

impl<'a> KeyPart<'a> {
    fn of(column: &'a ColumnLayout, has_unpadded_chars: bool) -> Self {
        let name = quote_name(&column.name);
        let expression = match column.encoding {
            // Without a cast, these types are compared by their last two digits, and as a signed number.
            Encoding::Year if column.declared == "year(2)" => format!("YEAR({name})"),
            Encoding::Set { .. } => format!("({name} | 0)"),
            Encoding::Char { .. } if has_unpadded_chars && column.charset != Charset::Binary => {
                format!("CONCAT({name})")
            }
            _ => name,
        };
        Self { column, expression }
    }
}

/// The rows on one side of a key, spelled out: optimizers use no index for a comparison of tuples.
fn beyond(columns: &[KeyPart<'_>], key: &Key, operator: &str, at_last: &str) -> String {
    let ways = (1..=columns.len()).map(|count| {
        let operator = if count == columns.len() {
            at_last
        } else {
            operator
        };
        starting_with(columns, key, count, operator)
    });
    format!("({})", joined(ways, " OR "))
}

/// Compares the first `count` columns with the key: the last of them by `operator`, and the others for equality.
fn starting_with(columns: &[KeyPart<'_>], key: &Key, count: usize, operator: &str) -> String {
    let cells = (1..=count).zip(columns).zip(key.literals());
    let tests = cells.map(|((nth, column), literal)| {
        compare(column, if nth == count { operator } else { "=" }, literal)
    });
    joined(tests, " AND ")
}

fn compare(part: &KeyPart<'_>, operator: &str, literal: &str) -> String {
    let (column, name) = (part.column, &part.expression);
    match (column.encoding, literal.parse::<usize>()) {
        // An index on an ENUM serves only for equality.
        (Encoding::Enum { .. }, Ok(number)) if operator != "=" => {
            let members = match operator {
                ">" => number.saturating_add(1)..column.labels.len() + 1,
                "<" => 0..number,
                _ => 0..number.saturating_add(1),
            };
            match joined(
                members
                    .take(column.labels.len() + 1)
                    .map(|it| it.to_string()),
                ", ",
            ) {
                none if none.is_empty() => "FALSE".into(),
                members => format!("{name} IN ({members})"),
            }
        }
        _ => format!("{name} {operator} {literal}"),
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
