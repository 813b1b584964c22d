//! Keeps a column excluded after it, or its table, has lost the name that a pattern matched.
//!
//! Former names are stored rather than a flag, so that removing the pattern ends the exclusion.

use binspool_types::definition::{Column, Generated, fold_case, same_name};
use binspool_types::error::Error;
use binspool_types::filter::{Filter, Pattern};
use binspool_types::row::TableName;
use binspool_types::serde_util::is_default;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Entry};
use crate::sql::Action;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerNames {
    /// The table's earlier names and the tables that it was made `LIKE`, where a pattern had them.
    #[serde(default, skip_serializing_if = "is_default")]
    tables: Vec<TableName>,
    /// A column's name now, then an earlier one that was excluded. Both are case-folded.
    #[serde(default, skip_serializing_if = "is_default")]
    columns: Vec<[String; 2]>,
    /// The columns of a definition that a change outside the binlog has outdated, until the next `ALTER TABLE`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) outdated: Vec<String>,
}

impl FormerNames {
    pub fn excludes(&self, filter: &Filter, table: &TableName, column: &str) -> bool {
        let column = fold_case(column);
        let renamed = self.columns.iter().filter(|[now, _]| *now == column);
        let mut names = renamed.map(|[_, was]| was).chain([&column]);
        names.any(|name| self.is_named(filter, table, name))
    }

    fn is_named(&self, filter: &Filter, table: &TableName, column: &str) -> bool {
        let mut tables = self.tables.iter().chain([table]);
        tables.any(|table| filter.excludes_column(table, column))
    }

    /// The table is about to go on under another name than `table`.
    pub fn leave(&mut self, filter: &Filter, table: &TableName) {
        if filter.excludes_columns_of(table) && !self.tables.contains(table) {
            self.tables.push(table.clone());
        }
    }

    /// For a table that may be either of two.
    pub fn absorb(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.tables.sort();
        self.tables.dedup();
        self.columns.extend(other.columns);
        self.columns.sort();
        self.columns.dedup();
    }

    /// Follows the renames of one `ALTER TABLE`. It needs no definition.
    pub fn follow(&mut self, filter: &Filter, table: &TableName, actions: &[Action]) {
        let mut columns = self.columns.clone();
        let mut renamed = Vec::new();
        for action in actions {
            // A conditional clause may not have run, so the name that it would free stays excluded.
            let (from, to, ran) = match action {
                Action::RenameColumn {
                    from,
                    to,
                    if_exists,
                } => (from, Some(to.as_str()), !if_exists),
                Action::Column {
                    old_name: Some(from),
                    spec,
                    conditional,
                } => (from, Some(&*spec.column.name), !conditional),
                Action::DropColumn { name, .. } => (name, None, true),
                _ => continue,
            };
            let from = fold_case(from);
            if ran {
                columns.retain(|[now, _]| *now != from);
            }
            let Some(to) = to.map(fold_case) else {
                continue;
            };
            let earlier = self.columns.iter().filter(|[now, _]| *now == from);
            let named = self.is_named(filter, table, &from).then_some(&from);
            let names = earlier.map(|[_, was]| was).chain(named);
            renamed.extend(names.map(|was| [to.clone(), was.clone()]));
        }
        columns.extend(renamed.into_iter().filter(|[now, was]| now != was));
        columns.sort();
        columns.dedup();
        self.columns = columns;
    }
}

impl FormerNames {
    /// Which of a table's columns are excluded: those that a pattern names, and those computed from them.
    /// The error is a clause about the table.
    pub fn excluded_among(
        &self,
        filter: &Filter,
        table: &TableName,
        columns: &[Column],
    ) -> Result<Vec<bool>, String> {
        let mut excluded: Vec<_> = columns
            .iter()
            .map(|it| self.excludes(filter, table, &it.name))
            .collect();
        let has = |name: &str| columns.iter().any(|column| same_name(&column.name, name));
        let is_new = |column: &Column| !self.outdated.iter().any(|it| same_name(it, &column.name));
        let mut outdated = self.outdated.iter();
        if let Some(gone) = outdated.find(|it| self.excludes(filter, table, it) && !has(it))
            && let Some(at) = (0..columns.len()).find(|&at| !excluded[at] && is_new(&columns[at]))
        {
            return Err(format!(
                "a change outside the binlog may have renamed its excluded column `{gone}` to `{}` \
                 (exclude that one too, or remove the old pattern)",
                columns[at].name
            ));
        }
        let mut unfollowed: Vec<_> = (0..columns.len()).filter(|&at| excluded[at]).collect();
        while let Some(at) = unfollowed.pop() {
            let input = fold_case(&columns[at].name);
            for (index, column) in columns.iter().enumerate() {
                match &column.inputs {
                    _ if excluded[index] => {}
                    None if column.generated == Some(Generated::Expression) => {
                        return Err(format!(
                            "its column `{}` may be computed from an excluded one",
                            column.name
                        ));
                    }
                    Some(inputs) if inputs.contains(&input) => {
                        excluded[index] = true;
                        unfollowed.push(index);
                    }
                    _ => {}
                }
            }
        }
        Ok(excluded)
    }

    /// Whether `pattern` names this column, or did under an earlier name.
    pub fn is_matched_by(&self, pattern: &Pattern, table: &TableName, column: &str) -> bool {
        let column = fold_case(column);
        let renamed = self.columns.iter().filter(|[now, _]| *now == column);
        let mut names = renamed.map(|[_, was]| was).chain([&column]);
        self.tables
            .iter()
            .chain([table])
            .any(|table| pattern.matches_table(table))
            && names.any(|name| pattern.matches_column(name))
    }
}

impl Entry {
    /// A computed column keeps its values when it is redefined, so its exclusion must outlast its expression.
    pub(super) fn pin_computed_columns(
        &mut self,
        filter: &Filter,
        name: &TableName,
        actions: &[Action],
    ) {
        let Some(table) = self.belief.table().filter(|_| filter.has_column_patterns()) else {
            return;
        };
        let columns = table.unpack().columns;
        let Ok(excluded) = self.formerly.excluded_among(filter, name, &columns) else {
            return;
        };
        let is_redefined = |column: &Column| {
            actions.iter().any(|action| {
                matches!(action, Action::Column { old_name: Some(name), .. } | Action::SetDefault { column: name, .. }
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
