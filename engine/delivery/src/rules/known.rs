//! The tables as they were when the rules were verified. The log may hold older rows, with other columns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binspool_types::row::{Details, TableName};

#[derive(Debug, Default)]
pub struct KnownTables {
    /// Seconds since 1970.
    pub time: u64,
    /// Only those that a rule withholds something of. Tables that are alike share one.
    pub columns: BTreeMap<TableName, Arc<KnownColumns>>,
    /// Each table with a name that it has had.
    pub renamed: Vec<[TableName; 2]>,
    /// The present names by the old name, where no table has the old one any more.
    pub successors: BTreeMap<TableName, Vec<TableName>>,
    /// The rules' column names that have matched a column, each with its rule's index.
    pub matched: BTreeSet<(usize, String)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KnownColumns {
    /// Case-folded.
    pub names: Vec<String>,
    pub details: Arc<Details>,
}

impl KnownColumns {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|it| it == name)
    }
}
