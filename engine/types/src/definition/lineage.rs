//! The names that a table and its columns have had. A sink's rules follow renames by them.

use serde::{Deserialize, Serialize};

use super::fold_case;
use crate::serde_util::is_default;
use crate::table_name::TableName;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    #[serde(skip_serializing_if = "is_default")]
    pub tables: Vec<TableName>,
    /// Sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Vec<FormerName>,
}

/// Both names are case-folded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FormerName {
    /// Empty if the column was dropped.
    pub now: String,
    pub was: String,
    /// The binlog does not show that the two are one column.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_doubtful: bool,
}

impl Lineage {
    pub const NONE: &Self = &Self {
        tables: Vec::new(),
        columns: Vec::new(),
    };

    pub fn former_names(&self, column: &str) -> impl Iterator<Item = &FormerName> + use<'_> {
        let now = fold_case(column);
        self.columns.iter().filter(move |it| it.now == now)
    }

    /// Whether any column has had this case-folded name.
    pub fn has_had(&self, name: &str) -> bool {
        self.columns.iter().any(|it| it.was == name)
    }

    /// The former names that the column `to` inherits from `from`. `to` is empty for a drop.
    pub fn passed_on(&self, from: &str, to: &str, is_doubtful: bool) -> Vec<FormerName> {
        let earlier = self
            .former_names(from)
            .map(|it| (it.was.clone(), it.is_doubtful));
        earlier
            .chain([(fold_case(from), false)])
            .map(|(was, doubt)| FormerName {
                now: fold_case(to),
                was,
                is_doubtful: is_doubtful || doubt,
            })
            .filter(|it| it.now != it.was)
            .collect()
    }

    pub fn add(
        &mut self,
        tables: impl IntoIterator<Item = TableName>,
        columns: impl IntoIterator<Item = FormerName>,
    ) {
        for table in tables {
            if !self.tables.contains(&table) {
                self.tables.push(table);
            }
        }
        self.columns.extend(columns);
        self.columns.sort();
        self.columns.dedup();
    }
}
