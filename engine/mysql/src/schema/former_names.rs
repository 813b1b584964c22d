//! Keeps a column excluded after it, or its table, has lost the name that a pattern matched.
//!
//! Former names are stored rather than a flag, so that removing the pattern ends the exclusion.
//! The lineage has every rename, since a sink's rules may come later.

use std::sync::Arc;

use binspool_types::definition::{Column, Generated, Lineage, fold_case, same_name};
use binspool_types::filter::{Filter, Pattern};
use binspool_types::row::TableName;
use binspool_types::serde_util::is_default;
use serde::{Deserialize, Serialize};

use crate::sql::AlterAction;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerNames {
    /// The table's earlier names and the tables that it was made `LIKE`, where a pattern had them.
    #[serde(default, skip_serializing_if = "is_default")]
    tables: Vec<TableName>,
    /// A column's name now, then an earlier one that was excluded. Both are case-folded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) columns: Vec<[String; 2]>,
    /// The columns of a definition that a change outside the binlog has outdated, until the next `ALTER TABLE`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) outdated: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) lineage: Option<Arc<Lineage>>,
}

impl FormerNames {
    pub fn excludes(&self, filter: &Filter, table: &TableName, column: &str) -> bool {
        let column = fold_case(column);
        let renamed = self.columns.iter().filter(|[now, _]| *now == column);
        let mut names = renamed.map(|[_, was]| was).chain([&column]);
        names.any(|name| self.is_named(filter, table, name))
    }

    pub(super) fn is_named(&self, filter: &Filter, table: &TableName, column: &str) -> bool {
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
        if let Some(other) = other.lineage {
            self.edit_lineage(|own| own.add(other.tables.clone(), other.columns.clone()));
        }
    }

    /// Whether the table's exclusions depend on more than its name.
    pub fn bears_on_exclusions(&self) -> bool {
        !(self.tables.is_empty() && self.columns.is_empty() && self.outdated.is_empty())
    }

    pub fn edit_lineage(&mut self, edit: impl FnOnce(&mut Lineage)) {
        let mut lineage = self.lineage.as_deref().cloned().unwrap_or_default();
        edit(&mut lineage);
        self.lineage = (lineage != *Lineage::NONE).then(|| Arc::new(lineage));
    }

    /// For a table that has these columns now. After a change outside the binlog, any new one may be any that is gone.
    pub fn lineage_for(&self, columns: &[Column]) -> Option<Arc<Lineage>> {
        let mut formerly = Self {
            lineage: self.lineage.clone(),
            ..Self::default()
        };
        let is_new = |it: &&Column| !self.outdated.iter().any(|old| same_name(old, &it.name));
        for gone in self
            .outdated
            .iter()
            .filter(|old| !columns.is_empty() && !columns.iter().any(|it| same_name(old, &it.name)))
        {
            for new in columns
                .iter()
                .filter(is_new)
                .map(|it| &*it.name)
                .chain([""])
            {
                formerly.edit_lineage(|it| it.add([], it.passed_on(gone, new, true)));
            }
        }
        formerly.lineage
    }

    /// Follows the renames of one `ALTER TABLE`. It needs no definition.
    pub fn follow(&mut self, filter: &Filter, table: &TableName, actions: &[AlterAction]) {
        let mut columns = self.columns.clone();
        let mut renamed = Vec::new();
        let (mut freed, mut passed_on) = (Vec::new(), Vec::new());
        let lineage = self.lineage.as_deref().unwrap_or(Lineage::NONE);
        for action in actions {
            // A conditional clause may not have run, so the name that it would free stays excluded.
            let (from, to, ran) = match action {
                AlterAction::RenameColumn {
                    from,
                    to,
                    if_exists,
                } => (from, Some(to.as_str()), !if_exists),
                AlterAction::Column {
                    old_name: Some(from),
                    spec,
                    conditional,
                } => (from, Some(&*spec.column.name), !conditional),
                AlterAction::DropColumn { name, .. } => (name, None, true),
                _ => continue,
            };
            let from = fold_case(from);
            passed_on.extend(lineage.passed_on(&from, to.unwrap_or_default(), false));
            if ran {
                freed.push(from.clone());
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
        self.edit_lineage(|lineage| {
            lineage.columns.retain(|it| !freed.contains(&it.now));
            lineage.add([], passed_on);
        });
    }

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
