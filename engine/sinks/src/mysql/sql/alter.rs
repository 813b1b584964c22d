//! The clauses that take the target's table through one change of the source's.
//!
//! The target's table may have been made by a person, so only what the change touches is altered.

use std::collections::BTreeSet;

use binspool_mysql::sql::quote_name;
use binspool_types::definition::{Column, Generated, Index, IndexKind, PRIMARY, Table, same_name};

use super::TableSql;

/// The comment of an index that becomes unique at the end of its table's copy.
pub const DEFERRED: &str = "binspool has yet to make this unique";

pub struct Alteration<'a> {
    pub before: &'a Table,
    pub after: TableSql<'a>,
    /// For each column of `after`, its index in `before`.
    pub origins: &'a [Option<usize>],
    /// What the target has.
    pub actual: &'a Table,
    /// New unique keys other than the table's own are made as plain ones, which stale rows cannot break.
    pub defers_unique_keys: bool,
}

/// Pairs the columns of two unrelated definitions by their names.
pub fn origins_by_name(before: &Table, after: &Table) -> Vec<Option<usize>> {
    after
        .columns
        .iter()
        .map(|it| before.position(&it.name))
        .collect()
}

impl Alteration<'_> {
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        self.columns(&mut clauses);
        self.indexes(&mut clauses);
        let after = self.after.table;
        if (self.before.charset, self.before.collation) != (after.charset, after.collation) {
            clauses.push(self.after.default_charset());
        }
        clauses
    }

    fn columns(&self, clauses: &mut Vec<String>) {
        let (after, target) = (self.after.table, self.after.target);
        let is_computed = |it: &Column| it.generated == Some(Generated::Expression);
        // A server cannot make a virtual column of a stored one, or the other way round.
        let storage = |column: &Column, is_virtual: bool| is_virtual && !column.is_stored;
        let mut origins = self.origins.to_vec();
        for (origin, column) in origins.iter_mut().zip(&after.columns) {
            let own = origin.and_then(|at| {
                self.actual
                    .column(&self.before.columns[at].name)
                    .zip(Some(&self.before.columns[at]))
            });
            let is_rebuilt = |(own, old): (&Column, &Column)| {
                !is_same_but_for_name(old, column)
                    && storage(own, is_computed(own))
                        != storage(column, self.after.is_computed(column))
            };
            origin.take_if(|_| own.is_some_and(is_rebuilt));
        }
        let is_kept = |at: usize| origins.contains(&Some(at));
        for (_, old) in self
            .before
            .columns
            .iter()
            .enumerate()
            .filter(|&(at, it)| !is_kept(at) && self.actual.column(&it.name).is_some())
        {
            clauses.push(format!("DROP COLUMN {}", quote_name(&old.name)));
        }
        let is_reordered = !origins.iter().flatten().is_sorted();
        let mut place = " FIRST".to_owned();
        for (column, origin) in after.columns.iter().zip(&origins) {
            let (name, sql) = (quote_name(&column.name), self.after.column(column));
            let old = origin.map(|at| &self.before.columns[at]);
            let moved = if is_reordered { &place } else { "" };
            clauses.extend(
                match old.filter(|old| self.actual.column(&old.name).is_some()) {
                    Some(old) if old == column && !is_reordered => None,
                    Some(old)
                        if is_same_but_for_name(old, column)
                            && !is_reordered
                            && (target.is_mysql_from(80_000)
                                || target.is_mariadb_from(100_502)) =>
                    {
                        (old.name != column.name)
                            .then(|| format!("RENAME COLUMN {} TO {name}", quote_name(&old.name)))
                    }
                    Some(old) => Some(format!("CHANGE {} {sql}{moved}", quote_name(&old.name))),
                    // A person may have made this change already.
                    None if self.actual.column(&column.name).is_some()
                        && self.before.column(&column.name).is_none() =>
                    {
                        None
                    }
                    None if old == Some(column) => continue,
                    None => Some(format!("ADD COLUMN {sql}{place}")),
                },
            );
            place = format!(" AFTER {name}");
        }
    }

    fn indexes(&self, clauses: &mut Vec<String>) {
        let after = self.after.table;
        let carried: Vec<_> = self
            .before
            .indexes
            .iter()
            .map(|it| self.under_new_names(it))
            .collect();
        let is_among =
            |indexes: &[Index], index: &Index| indexes.iter().any(|it| is_same_index(it, index));
        let own = |name: &str| {
            self.actual
                .indexes
                .iter()
                .find(|it| same_name(&it.name, name))
        };
        let key = Vec::from_iter(after.key_columns().map(|it| &it.name));
        let mut dropped: BTreeSet<_> = carried
            .iter()
            .filter(|it| !is_among(&after.indexes, it))
            .map(|it| &*it.name)
            .collect();
        // A table that was made for its rows alone has the source's key as its primary key, whatever that was there.
        let old_key = Vec::from_iter(self.before.key_columns().map(|it| &it.name));
        if own(PRIMARY).is_some_and(|it| {
            it.parts
                .iter()
                .map(|it| &it.column)
                .eq(old_key.iter().copied())
        }) && !old_key
            .iter()
            .map(|it| self.new_name(it))
            .eq(key.iter().map(|it| Some(&***it)))
        {
            dropped.insert(PRIMARY);
        }
        let mut added = Vec::new();
        for index in &after.indexes {
            let is_key = index.is_unique()
                && index
                    .parts
                    .iter()
                    .map(|it| &it.column)
                    .eq(key.iter().copied());
            let is_lacking = is_key
                && !own(&index.name).is_some_and(|it| it.is_unique())
                && dropped.contains(PRIMARY);
            if is_among(&carried, index) && !is_lacking {
                continue;
            }
            added.extend(
                match self.defers_unique_keys && index.kind == IndexKind::Unique && !is_key {
                    true => self
                        .after
                        .index(&Index {
                            kind: IndexKind::Plain,
                            ..index.clone()
                        })
                        .map(|sql| format!("ADD {sql} COMMENT '{DEFERRED}'")),
                    false => self.after.index(index).map(|sql| format!("ADD {sql}")),
                },
            );
            dropped.insert(&index.name);
        }
        clauses.extend(
            dropped
                .into_iter()
                .filter_map(own)
                .filter(|it| it.kind != IndexKind::Period)
                .map(|index| match index.kind {
                    IndexKind::Primary => "DROP PRIMARY KEY".to_owned(),
                    _ => format!("DROP KEY {}", quote_name(&index.name)),
                }),
        );
        clauses.append(&mut added);
    }

    /// `None` if the column is dropped.
    pub fn new_name(&self, old: &str) -> Option<&str> {
        let at = self.before.position(old)?;
        Some(&self.after.table.columns[self.origins.iter().position(|it| *it == Some(at))?].name)
    }

    fn under_new_names(&self, index: &Index) -> Index {
        let mut index = index.clone();
        for part in index.parts.iter_mut().filter(|it| !it.column.is_empty()) {
            part.column = self.new_name(&part.column).unwrap_or_default().into();
        }
        index
    }
}

fn is_same_but_for_name(old: &Column, new: &Column) -> bool {
    // Renaming another column changes only what a definition knows of an expression.
    let is_renamed = new.expression.is_none() && old.inputs != new.inputs;
    let (inputs, expression) = if is_renamed {
        (&new.inputs, &new.expression)
    } else {
        (&old.inputs, &old.expression)
    };
    *new == Column {
        name: new.name.clone(),
        inputs: inputs.clone(),
        expression: expression.clone(),
        ..old.clone()
    }
}

fn is_same_index(one: &Index, other: &Index) -> bool {
    let kind = |index: &Index| {
        if index.kind == IndexKind::ForForeignKey {
            IndexKind::Plain
        } else {
            index.kind
        }
    };
    same_name(&one.name, &other.name)
        && (kind(one), &one.parts, one.search) == (kind(other), &other.parts, other.search)
}
