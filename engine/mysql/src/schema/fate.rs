//! What DDL does to a table as a whole, which decides whether its rows have yet to be copied.

use binspool_types::row::TableName;

use super::catalog::Catalog;
use crate::sql::{Action, SchemaStatement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is new, so the binlog holds every row that it gets.
    Created(TableName),
    /// It is new, unless it was there and the user could not see it.
    ProbablyCreated(TableName),
    Renamed(TableName, TableName),
    /// Its rows may sort otherwise than before, where its key is text.
    Collated(TableName),
    /// The column of this name has another definition, or is another column.
    ColumnReplaced(TableName, String),
    /// It is gone, or may be another table than it was.
    Ended(TableName),
    DatabaseEnded(String),
}

/// `catalog` is as it was before the statement.
pub(super) fn fates(statement: &SchemaStatement, catalog: &Catalog) -> Vec<Fate> {
    match statement {
        SchemaStatement::CreateTable {
            name,
            if_not_exists,
            ..
        } => {
            let seems_new = catalog.lists_all_of(&name.db) && !catalog.names(name);
            match (if_not_exists, seems_new) {
                (false, _) => vec![Fate::Created(name.clone())],
                (true, true) => vec![Fate::ProbablyCreated(name.clone())],
                (true, false) => Vec::new(),
            }
        }
        SchemaStatement::RenameTables { pairs, .. } => {
            let renamed = |[from, to]: &[TableName; 2]| Fate::Renamed(from.clone(), to.clone());
            pairs.iter().map(renamed).collect()
        }
        SchemaStatement::AlterTable {
            name,
            actions: Ok(actions),
            ..
        } => {
            let mut fates: Vec<_> = actions.iter().filter_map(|it| fate_of(it, name)).collect();
            fates.sort_by_key(|fate| matches!(fate, Fate::Renamed(..)));
            fates
        }
        SchemaStatement::AlterTable { name, others, .. } => others
            .iter()
            .chain([name])
            .cloned()
            .map(Fate::Ended)
            .collect(),
        SchemaStatement::DropTables(names) => names.iter().cloned().map(Fate::Ended).collect(),
        SchemaStatement::DropDatabase(db) => vec![Fate::DatabaseEnded(db.clone())],
        SchemaStatement::CreateDatabase { .. }
        | SchemaStatement::AlterDatabase { .. }
        | SchemaStatement::Truncate(_) => Vec::new(),
    }
}

fn fate_of(action: &Action, name: &TableName) -> Option<Fate> {
    match action {
        Action::Column {
            old_name: Some(column),
            ..
        }
        | Action::DropColumn { name: column, .. }
        | Action::RenameColumn { from: column, .. } => {
            Some(Fate::ColumnReplaced(name.clone(), column.clone()))
        }
        Action::ConvertTo(_) => Some(Fate::Collated(name.clone())),
        Action::RenameTo(to) => Some(Fate::Renamed(name.clone(), to.clone())),
        Action::Absorb(other) => Some(Fate::Ended(other.clone())),
        _ => None,
    }
}
