//! One shard's rows in a merged table.

use binspool_delivery::rules::Origin;
use binspool_mysql::literal::quote_text;
use binspool_mysql::sql::quote_name;
use binspool_types::row::TableName;

use crate::replica::Renames;

impl Renames {
    /// A `WHERE` clause with a space in front for the table's own rows, or nothing if it has all.
    pub fn own_rows(&self, name: &TableName) -> String {
        self.origin(name)
            .map(|it| format!(" WHERE {}", is_from(&it)))
            .unwrap_or_default()
    }
}

/// The condition that a row of a merged table is from this shard.
pub fn is_from(origin: &Origin) -> String {
    format!(
        "{} = {}",
        quote_name(&origin.column),
        quote_text(&origin.value)
    )
}
