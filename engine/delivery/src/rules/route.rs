//! Where a table's rows go.

use binspool_types::row::TableName;

use super::partition::PartitionRule;
use super::rule::Rule;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The table on the target, if the rule has a `to`.
    pub table: Option<TableName>,
    /// The same as the name of a topic or an index.
    pub name: Option<String>,
    pub origin: Option<Origin>,
    pub partition: Option<PartitionRule>,
    /// Stands for the table's rule. Zero if it has none.
    pub digest: u32,
}

/// What tells one source table's rows from the others in a merged table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub column: String,
    /// `NAME.db.table`.
    pub value: String,
}

impl Route {
    /// `source` is the table that it is the route of.
    pub fn table_of(&self, source: &TableName) -> TableName {
        self.table.as_ref().unwrap_or(source).clone()
    }

    pub(super) fn new(rule: &Rule, source_name: &str, source: &TableName) -> Self {
        let named = rule.to.as_ref().map(|to| match to.split_once('.') {
            Some((db, table)) => {
                let table = TableName::new(
                    &db.replace('*', &source.db),
                    &table.replace('*', &source.table),
                );
                (table.to_string(), table)
            }
            None => {
                let table = to.replace('*', &source.table);
                (table.clone(), TableName::new(&source.db, &table))
            }
        });
        let (name, table) = named.unzip();
        let origin = rule.origin_column.clone().map(|column| Origin {
            column,
            value: format!("{source_name}.{source}"),
        });
        Self {
            table,
            name,
            origin,
            partition: rule.partition.clone(),
            digest: rule.digest,
        }
    }
}
