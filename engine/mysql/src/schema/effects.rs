//! What DDL does to a table as a whole, which decides whether its rows have yet to be copied.

use binspool_types::row::TableName;

use super::catalog::Catalog;
use crate::sql::{AlterAction, SchemaStatement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableEffect {
    /// The table is new, so the binlog holds every row that it gets.
    Created(TableName),
    /// The table is new, unless it was there and the user could not see it.
    ProbablyCreated(TableName),
    Renamed(TableName, TableName),
    /// The table's rows may sort otherwise than before, where its key is text.
    Collated(TableName),
    /// The column of this name has another definition, or is another column.
    ColumnReplaced(TableName, String),
    /// The table is gone, or its name may now mean another table.
    Ended(TableName),
    DatabaseEnded(String),
}

/// `catalog` is as it was before the statement.
pub(super) fn table_effects(statement: &SchemaStatement, catalog: &Catalog) -> Vec<TableEffect> {
    match statement {
        SchemaStatement::CreateTable {
            name,
            if_not_exists,
            ..
        } => {
            let seems_new = catalog.lists_all_of(&name.db) && !catalog.names(name);
            match (if_not_exists, seems_new) {
                (false, _) => vec![TableEffect::Created(name.clone())],
                (true, true) => vec![TableEffect::ProbablyCreated(name.clone())],
                (true, false) => Vec::new(),
            }
        }
        SchemaStatement::RenameTables { pairs, .. } => {
            let renamed =
                |[from, to]: &[TableName; 2]| TableEffect::Renamed(from.clone(), to.clone());
            pairs.iter().map(renamed).collect()
        }
        SchemaStatement::AlterTable {
            name,
            actions: Ok(actions),
            ..
        } => {
            let mut table_effects: Vec<_> = actions
                .iter()
                .filter_map(|it| effect_of(it, name))
                .collect();
            table_effects.sort_by_key(|effect| matches!(effect, TableEffect::Renamed(..)));
            table_effects
        }
        SchemaStatement::AlterTable { name, others, .. } => others
            .iter()
            .chain([name])
            .cloned()
            .map(TableEffect::Ended)
            .collect(),
        SchemaStatement::DropTables(names) => {
            names.iter().cloned().map(TableEffect::Ended).collect()
        }
        SchemaStatement::DropDatabase(db) => vec![TableEffect::DatabaseEnded(db.clone())],
        SchemaStatement::CreateDatabase { .. }
        | SchemaStatement::AlterDatabase { .. }
        | SchemaStatement::Truncate(_) => Vec::new(),
    }
}

fn effect_of(action: &AlterAction, name: &TableName) -> Option<TableEffect> {
    match action {
        AlterAction::Column {
            old_name: Some(column),
            ..
        }
        | AlterAction::DropColumn { name: column, .. }
        | AlterAction::RenameColumn { from: column, .. } => {
            Some(TableEffect::ColumnReplaced(name.clone(), column.clone()))
        }
        AlterAction::ConvertTo(_) => Some(TableEffect::Collated(name.clone())),
        AlterAction::RenameTo(to) => Some(TableEffect::Renamed(name.clone(), to.clone())),
        AlterAction::Absorb(other) => Some(TableEffect::Ended(other.clone())),
        _ => None,
    }
}
