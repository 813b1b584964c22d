//! What DDL did to one table, as data, so that no consumer has to read SQL. The log stores it as JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::definition::{Lineage, Literal, PackedTable, Table};
use crate::row::TableName;
use crate::serde_util::is_default;

/// What one statement did to one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableChange {
    /// `None` if the statement created the table.
    #[serde(skip_serializing_if = "is_default")]
    pub old_name: Option<TableName>,
    /// `None` if the statement dropped it.
    #[serde(skip_serializing_if = "is_default")]
    pub new_name: Option<TableName>,
    /// The definitions, where they are known and the table is captured. A statement on very many
    /// tables has them only for its first.
    #[serde(skip_serializing_if = "is_default")]
    pub before: Option<PackedTable>,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<PackedTable>,
    /// For an `ALTER TABLE` that has both definitions, what the old rows hold in each column of `after`.
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Vec<ColumnOrigin>,
    /// Each way in which the table's rows may have changed without row events. Sorted.
    #[serde(skip_serializing_if = "is_default")]
    pub unlogged: Vec<Unlogged>,
    /// A copy of the table follows, for every reader.
    #[serde(skip_serializing_if = "is_default")]
    pub is_copied_again: bool,
    /// In the marker that begins a copy: the table has no rows at this point.
    #[serde(skip_serializing_if = "is_default")]
    pub is_empty: bool,
    /// In the marker that begins a repair: the rows to remove, as its sink's target names them.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_rows: Vec<String>,
    /// The earlier names that go with `before`, and those that go with `after`.
    #[serde(skip_serializing_if = "is_default")]
    pub lineages: [Option<Arc<Lineage>>; 2],
    /// Under a sink's rules, the rows that the sink holds no longer fit the table.
    #[serde(skip)]
    pub needs_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnOrigin {
    /// The value of the column with this index in `before`.
    Kept(usize),
    /// The column is new, and every old row has NULL in it.
    Null,
    /// The column is new, and every old row has this value in it.
    Constant(Literal),
    /// The server worked out a value for each row, or binspool cannot tell which constant it took.
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unlogged {
    /// A column is [`ColumnOrigin::Computed`].
    ComputedColumn,
    /// A column has a type that may not hold each old value as it was.
    ConvertedColumn,
    /// `ALTER IGNORE` deletes the rows that break a new key.
    IgnoredRows,
    /// Partitions were dropped or truncated, or became a table.
    RemovedPartition,
    /// A partition and a table swapped their rows. Running the statement again would undo it.
    ExchangedPartition,
    /// The rows of another table or of a query came in, or a tablespace was replaced.
    ImportedRows,
    /// binspool could not follow the statement, or did not know the table.
    Unknown,
}

/// What to do when a table's rows change without row events, or a sink lacks some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnUnlogged {
    #[default]
    Copy,
    Stop,
    Skip,
}

impl Unlogged {
    /// A clause about the table.
    pub fn describe(self) -> &'static str {
        match self {
            Self::ComputedColumn => "the server worked out a column's value for each row",
            Self::ConvertedColumn => "a column's values were converted to another type",
            Self::IgnoredRows => "ALTER IGNORE may have deleted rows",
            Self::RemovedPartition => "a partition's rows were removed",
            Self::ExchangedPartition => "a partition was exchanged",
            Self::ImportedRows => "rows came in from another table",
            Self::Unknown => "binspool cannot tell what its DDL did to the rows",
        }
    }
}

impl TableChange {
    /// Whether the rows that the table had now have other columns, or another key, than when they
    /// were delivered. A new column of NULLs does not count.
    pub fn reshapes_rows(&self) -> bool {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return false;
        };
        let (before, after) = (before.unpack(), after.unpack());
        let (mut kept, mut columns) = (0, self.columns.iter().zip(&after.columns));
        let is_alike = columns.all(|(origin, column)| match *origin {
            ColumnOrigin::Kept(index) => {
                kept += 1;
                before
                    .columns
                    .get(index)
                    .is_some_and(|old| old.name == column.name)
            }
            _ => *origin == ColumnOrigin::Null,
        });
        let key = |table: &Table| Vec::from_iter(table.key_columns().map(|it| it.name.clone()));
        !self.columns.is_empty()
            && (!is_alike || kept < before.columns.len() || key(&before) != key(&after))
    }

    /// The old and the new name, if they differ.
    pub fn rename(&self) -> Option<[&TableName; 2]> {
        Some([self.old_name.as_ref()?, self.new_name.as_ref()?]).filter(|[old, new]| old != new)
    }
}
