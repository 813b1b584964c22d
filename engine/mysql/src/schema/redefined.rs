//! Today's definitions hold for a past position only where no DDL lies between.

use std::collections::BTreeSet;

use binspool_types::definition::Dialect;
use binspool_types::row::TableName;

use super::catalog::{Catalog, DatabaseFacts};
use super::draft::unknown;
use super::interpret::{names_all_tables, session_of};
use crate::binlog::query::Query;
use crate::sql::{ParsedStatement, Parser, SchemaStatement};

const DDL_BETWEEN: &str = "DDL lies between this position and the server's present definition";

/// What the statements of a stretch of binlog may have redefined.
#[derive(Clone, Debug, Default)]
pub struct RedefinedNames {
    tables: BTreeSet<TableName>,
    /// The redefined tables that the stretch does not begin by creating, so that it does not give their definition.
    changed: BTreeSet<TableName>,
    /// The databases whose default charset changed.
    altered_databases: BTreeSet<String>,
    /// The databases that were dropped or made, with whatever they held.
    replaced_databases: BTreeSet<String>,
    everything: bool,
}

impl RedefinedNames {
    pub fn note(&mut self, query: &Query, dialect: Dialect) {
        use SchemaStatement::{AlterDatabase, CreateDatabase, CreateTable};
        if query.sql == b"BEGIN" {
            return;
        }
        let session = session_of(query, dialect);
        let ParsedStatement::Schema(_, statement) = Parser::new(query.sql, &session).statement()
        else {
            return;
        };
        match statement.ok().filter(|it| names_all_tables(query, it)) {
            None => self.everything = true,
            Some(statement) if !query.truncated && !statement.may_change_definitions() => {}
            // Whether or not it made the table, every row of it has today's shape.
            Some(
                CreateTable {
                    if_not_exists: true,
                    ..
                }
                | CreateDatabase {
                    if_not_exists: true,
                    ..
                },
            ) => {}
            // There was no such table before, and only today's definition has its charset.
            Some(CreateTable {
                replaces: false, ..
            }) if session.omits_table_options => {}
            Some(AlterDatabase { name, .. }) => drop(self.altered_databases.insert(name)),
            Some(statement) => {
                (self.replaced_databases).extend(statement.database().map(str::to_owned));
                for name in statement.tables() {
                    if self.tables.insert(name.clone()) && !matches!(statement, CreateTable { .. })
                    {
                        self.changed.insert(name);
                    }
                }
            }
        }
    }

    pub fn tables(&self) -> &BTreeSet<TableName> {
        &self.tables
    }

    pub fn changed(&self) -> impl Iterator<Item = &TableName> {
        self.changed.iter()
    }
}

impl Catalog {
    /// Marks as unknown each definition that `redefined` may have changed, so that the rest hold before it.
    pub fn forget(&mut self, redefined: &RedefinedNames) {
        // A table that is gone today may have existed then.
        for name in &redefined.tables {
            let tables = &mut self.databases.entry(name.db.clone()).or_default().tables;
            tables.insert(name.table.clone(), unknown(DDL_BETWEEN).into());
        }
        for name in &redefined.replaced_databases {
            self.databases.entry(name.clone()).or_default();
        }
        self.complete &= !redefined.everything;
        for (name, database) in &mut self.databases {
            if redefined.everything || redefined.replaced_databases.contains(name) {
                database.facts = DatabaseFacts::default();
                for entry in database.tables.values_mut() {
                    entry.confidence = unknown(DDL_BETWEEN);
                }
            } else if redefined.altered_databases.contains(name) {
                (database.facts.charset, database.facts.collation) = (None, None);
            }
        }
    }
}
