//! Which columns of a table `--exclude-column` leaves out.

use std::collections::BTreeSet;

use binspool_types::definition::{Column, DefaultValue, PackedTable, fold_case, same_name};
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use super::catalog::{Catalog, CatalogEntry};
use crate::sql::AlterAction;

impl CatalogEntry {
    /// A default is the value of every row that took it, so an excluded column's is not stored.
    pub(super) fn hide_excluded_defaults(&mut self, filter: &Filter, name: &TableName) {
        let Some(table) = self
            .confidence
            .table()
            .filter(|_| filter.has_column_patterns())
        else {
            return;
        };
        let is_secret = |column: &Column| {
            column.default.is_some() && self.formerly.excludes(filter, name, &column.name)
        };
        let secrets: Vec<_> = table.unpack().columns.iter().map(is_secret).collect();
        if secrets.contains(&true) {
            self.edit(|table| {
                for (column, _) in table
                    .columns
                    .iter_mut()
                    .zip(secrets)
                    .filter(|(_, is_secret)| *is_secret)
                {
                    column.default = Some(DefaultValue::Unknown);
                }
            });
        }
    }

    /// A computed column keeps its values when it is redefined, so its exclusion must outlast its expression.
    pub(super) fn pin_computed_columns(
        &mut self,
        filter: &Filter,
        name: &TableName,
        actions: &[AlterAction],
    ) {
        let Some(table) = self
            .confidence
            .table()
            .filter(|_| filter.has_column_patterns())
        else {
            return;
        };
        let columns = table.unpack().columns;
        let Ok(excluded) = self.formerly.excluded_among(filter, name, &columns) else {
            return;
        };
        let is_redefined = |column: &Column| {
            actions.iter().any(|action| {
                matches!(action, AlterAction::Column { old_name: Some(name), .. } | AlterAction::SetDefault { column: name, .. }
                    if same_name(name, &column.name))
            })
        };
        let excluded = || {
            columns
                .iter()
                .zip(&excluded)
                .filter_map(|(column, is)| is.then_some(column))
        };
        let former_names = self.formerly.columns.iter().map(|[_, was]| was.clone());
        let mut names = excluded()
            .map(|column| fold_case(&column.name))
            .chain(former_names);
        let Some(named) = names.find(|column| self.formerly.is_named(filter, name, column)) else {
            return;
        };
        let computed = excluded().filter(|column| column.inputs.is_some() && is_redefined(column));
        self.formerly
            .columns
            .extend(computed.map(|column| [fold_case(&column.name), named.clone()]));
    }
}

impl Catalog {
    pub(super) fn excluded_columns(&self, name: &TableName, filter: &Filter) -> Vec<String> {
        let (true, Some(entry), Some(table)) = (
            filter.has_column_patterns(),
            self.entry(name),
            self.table(name),
        ) else {
            return Vec::new();
        };
        let excluded = entry
            .formerly
            .excluded_among(filter, name, &table.columns)
            .unwrap_or_default();
        table
            .columns
            .iter()
            .zip(excluded)
            .filter(|(_, is)| *is)
            .map(|(it, _)| it.name.to_string())
            .collect()
    }

    /// The case-folded names of the tables that have an excluded column, or may have.
    pub fn tables_with_excluded_columns(&self, filter: &Filter) -> BTreeSet<String> {
        let has_any = |name: &TableName| match self.packed(name) {
            Some(_) => !self.excluded_columns(name, filter).is_empty(),
            None => filter.excludes_columns_of(name),
        };
        let candidates = self
            .table_names()
            .take_while(|_| filter.has_column_patterns());
        let found = candidates.filter(has_any);
        found.map(|name| fold_case(&name.table)).collect()
    }

    /// The definition for a copy, in which an excluded column holds NULL.
    pub fn for_copies(
        &self,
        name: &TableName,
        definition: &PackedTable,
        filter: &Filter,
    ) -> PackedTable {
        let excluded = self.excluded_columns(name, filter);
        if excluded.is_empty() {
            return definition.clone();
        }
        let mut table = definition.unpack();
        for column in table
            .columns
            .iter_mut()
            .filter(|it| excluded.iter().any(|name| *name == *it.name))
        {
            (
                column.not_null,
                column.auto_increment,
                column.updates_itself,
            ) = (false, false, false);
            (column.default, column.expression) = (None, None);
        }
        PackedTable::new(table)
    }

    /// Refuses a filter that excludes a key column of a captured table, before any row shows it.
    pub fn check_exclusions(&self, filter: &Filter) -> Result<(), Error> {
        if !filter.has_column_patterns() {
            return Ok(());
        }
        for name in self.table_names().filter(|name| filter.captures(name)) {
            let (Some(entry), Some(table)) = (self.entry(&name), self.table(&name)) else {
                continue;
            };
            let columns = table.logged_columns();
            let excluded = entry
                .formerly
                .excluded_among(filter, &name, &columns)
                .unwrap_or_default();
            if let Some(at) = table
                .defined_key()
                .into_iter()
                .find(|&at| excluded.get(at) == Some(&true))
            {
                return Err(excluded_key(&name, &columns[at].name));
            }
        }
        Ok(())
    }
}

pub(super) fn excluded_key(table: &TableName, column: &str) -> Error {
    Error::usage(
        format!(
            "--exclude-column covers {table}.{column}, or a column that it is computed from, and it is part of the table's key"
        ),
        "Narrow the pattern, or leave the whole table out with --exclude",
    )
}
