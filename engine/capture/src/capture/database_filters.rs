//! The server's own `binlog_do_db` and `binlog_ignore_db`.

use std::collections::BTreeSet;

use binspool_mysql::schema::Catalog;
use binspool_types::definition::{Dialect, same_name};
use binspool_types::error::Error;

use super::config::Config;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DatabaseFilters {
    only: Vec<String>,
    ignored: Vec<String>,
}

impl DatabaseFilters {
    /// Takes the two lists as the binlog's status gives them.
    pub fn new(only: &str, ignored: &str) -> Self {
        let [only, ignored] =
            [only, ignored].map(|names| names.split_terminator(',').map(str::to_owned).collect());
        Self { only, ignored }
    }

    /// The databases with captured tables that the binlog lacks. It is an error if the user has asked
    /// for one by name, or for a copy of it.
    pub fn unlogged(
        &self,
        catalog: &Catalog,
        dialect: Dialect,
        config: &Config,
    ) -> Result<BTreeSet<String>, Error> {
        let is_logged = |db: &str| {
            let is_named = |name: &String| {
                name == db || dialect.lower_case_table_names != 0 && same_name(name, db)
            };
            if self.only.is_empty() {
                !self.ignored.iter().any(is_named)
            } else {
                self.only.iter().any(is_named)
            }
        };
        let mut databases = BTreeSet::new();
        for table in catalog
            .table_names()
            .filter(|it| !is_logged(&it.db) && config.filter.captures(it))
        {
            let is_copied = config
                .snapshot
                .tables
                .as_ref()
                .is_some_and(|tables| tables.captures(&table));
            if is_copied || config.filter.names_database(&table.db) {
                return Err(Error::usage(
                    format!(
                        "the server's binlog_do_db or binlog_ignore_db keeps the changes of {table} out of its binlog"
                    ),
                    "Restart the server without that filter, or leave the database out with --exclude",
                ));
            }
            databases.insert(table.db);
        }
        Ok(databases)
    }
}
