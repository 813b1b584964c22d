//! Where the source's databases and tables are on the target.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_delivery::rules::{Origin, Rules};
use binspool_mysql::literal::quote_text;
use binspool_mysql::sql::quote_name;
use binspool_types::row::TableName;

#[derive(Clone, Debug, Default)]
pub struct Renames {
    /// From `rename=`.
    databases: BTreeMap<String, String>,
    pub rules: Arc<Rules>,
}

impl Renames {
    /// Reads pairs of the form `FROM:TO`.
    pub fn parse(pairs: &[String]) -> Result<Self, &'static str> {
        let mut renames = BTreeMap::new();
        for pair in pairs {
            let names = pair.split_once(':');
            let (from, to) = names
                .filter(|(from, to)| !from.is_empty() && !to.is_empty())
                .ok_or("lacks a name")?;
            if pair.contains('*') {
                return Err("has a *, but takes only whole names");
            }
            let is_taken = renames.values().any(|other| other == to);
            if renames.insert(from.to_owned(), to.to_owned()).is_some() || is_taken {
                return Err("names a database twice");
            }
        }
        Ok(Self {
            databases: renames,
            ..Self::default()
        })
    }

    pub fn database<'a>(&'a self, db: &'a str) -> &'a str {
        self.databases.get(db).map_or(db, String::as_str)
    }

    pub fn table(&self, name: &TableName) -> TableName {
        self.rules
            .route(name)
            .table
            .unwrap_or_else(|| TableName::new(self.database(&name.db), &name.table))
    }

    pub fn origin(&self, name: &TableName) -> Option<Origin> {
        self.rules.route(name).origin
    }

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
