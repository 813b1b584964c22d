//! Carries out `ALTER TABLE` on a definition, and `CREATE TABLE` on an empty one.
//!
//! A server does not take the clauses in turn. Every old name means the table as it was, which is
//! how two columns swap names; only `AFTER` and new indexes use the new names.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::charset::Charset;
use binspool_types::definition::{
    ColumnKind, DefaultValue, Generated, Literal, Table, fold_case, same_name,
};
use binspool_types::row::TableName;

use super::collations::{TextDefaults, join};
use super::successor::Successor;
use super::text_columns::Charsets;
use super::{foreign_keys, indexes};
use crate::sql::{AlterAction, ColumnPosition, ColumnSpec, SqlContext};

/// The servers' limit, which also bounds the work here.
const MAX_COLUMNS: usize = 4096;

pub(super) struct Altered {
    pub table: Table,
    /// For each of its columns, the old column that it was, and whether the statement defines it.
    pub sources: Vec<(Option<usize>, bool)>,
}

/// The error says how the statement contradicts `old`.
pub(super) fn alter(
    name: &TableName,
    old: &Table,
    actions: &[AlterAction],
    database: TextDefaults,
    session: &SqlContext,
) -> Result<Altered, String> {
    if actions.len() > 3 * MAX_COLUMNS {
        return Err("it has too many clauses".into());
    }
    let mut new = Table {
        system_versioned: old.system_versioned,
        engine: old.engine.clone(),
        is_detailed: old.is_detailed,
        ..Table::default()
    };
    let (mut default, mut conversion) = (None, None);
    for action in actions {
        match action {
            AlterAction::DefaultCharset(choice) => default = Some(join(default, *choice)),
            AlterAction::ConvertTo(choice) => {
                let dialect = session.dialect;
                // Older servers let the last clause decide.
                conversion.take_if(|_| !dialect.is_mariadb_from(100_900));
                default.take_if(|_| !dialect.is_mariadb() && !dialect.is_mysql_from(80000));
                conversion = Some(join(conversion, *choice));
            }
            AlterAction::SystemVersioning(on) => new.system_versioned = *on,
            AlterAction::Engine(engine) => {
                new.engine = (engine != "innodb").then(|| engine.as_str().into())
            }
            _ => {}
        }
    }
    let current = TextDefaults {
        charset: old.charset,
        collation: old.collation,
    };
    let [default, conversion] =
        [default, conversion].map(|choice| Some(current.choose(choice?, database, session)));
    let default = default.or(conversion).unwrap_or(current);
    (new.charset, new.collation) = (default.charset, default.collation);
    let charsets = Charsets {
        session,
        default,
        conversion,
        sizes_by_old_column: conversion.is_some() && session.dialect.is_mysql_from(80000),
        longest_varchar: if session.dialect.is_mariadb() {
            65532
        } else {
            65535
        },
    };
    let mut successors = successors(old, actions, charsets)?;
    if session.dialect.is_mysql_from(80030) && old.has_generated_key() {
        // A generated primary key stays the first column, whatever else is declared FIRST.
        let key = old.columns.first().map(|key| &*key.name);
        successors.sort_by_key(|next| next.was != key);
    }
    follow_inputs(&mut successors, actions);
    if !session.charset.is_utf8() {
        doubt_binary_defaults(&mut successors);
    }
    if !session.explicit_defaults_for_timestamp {
        add_timestamp_defaults(&mut successors);
    }
    if !session.dialect.is_mariadb() {
        drop_blob_defaults(&mut successors);
    }
    new.columns = successors.iter().map(|next| next.column.clone()).collect();
    if new.columns.len() > MAX_COLUMNS {
        return Err("it makes too many columns".into());
    }
    if new.system_versioned && old.declares_row_end() && !new.declares_row_end() {
        return Err("it hides the columns of system versioning".into());
    }
    indexes::carry_over(old, &successors, actions, session, &mut new)?;
    if !session.explicit_defaults_for_timestamp {
        // A new primary key has made these columns NOT NULL.
        for (column, next) in new.columns.iter_mut().zip(&successors) {
            if column.kind == ColumnKind::Timestamp && column.not_null && !next.column.not_null {
                column.default.get_or_insert_with(zero_timestamp);
            }
        }
    }
    let renamed = |old: &str| {
        let mut columns = successors.iter();
        columns
            .find(|next| next.was.is_some_and(|was| same_name(was, old)))
            .map(|next| &*next.column.name)
    };
    foreign_keys::carry_over(name, old, actions, renamed, &mut new);
    let positions: BTreeMap<_, _> = old.columns.iter().map(|it| &*it.name).zip(0..).collect();
    let sources = successors.iter().map(|next| {
        (
            next.was.and_then(|was| positions.get(was).copied()),
            next.is_defined,
        )
    });
    Ok(Altered {
        table: new,
        sources: sources.collect(),
    })
}

/// Outside strict mode MySQL accepts a literal default for a `TEXT`, a `BLOB` and the like, and ignores it.
fn drop_blob_defaults(columns: &mut [Successor]) {
    for Successor { column, .. } in columns {
        if ColumnKind::TEXTS.contains(&column.kind)
            || column.kind == ColumnKind::Json
            || ColumnKind::GEOMETRIES.contains(&column.kind)
        {
            column
                .default
                .take_if(|it| matches!(it, DefaultValue::Literal(_)));
        }
    }
}

/// A binary column stores a text's bytes in the client's charset, which the definition does not keep.
fn doubt_binary_defaults(columns: &mut [Successor]) {
    for Successor { column, .. } in columns
        .iter_mut()
        .filter(|it| it.is_defined && it.column.charset == Some(Charset::Binary))
    {
        if matches!(&column.default, Some(DefaultValue::Literal(Literal::Text(text))) if !text.is_ascii())
        {
            column.default = Some(DefaultValue::Unknown);
        }
    }
}

fn zero_timestamp() -> DefaultValue {
    DefaultValue::Literal(Literal::Text("0000-00-00 00:00:00".into()))
}

/// Without `explicit_defaults_for_timestamp`, a `TIMESTAMP NOT NULL` always has a default, and the first sets itself.
fn add_timestamp_defaults(columns: &mut [Successor]) {
    let timestamps = columns
        .iter_mut()
        .filter(|next| next.column.kind == ColumnKind::Timestamp);
    for (
        nth,
        Successor {
            column, is_defined, ..
        },
    ) in timestamps.enumerate()
    {
        if !column.not_null || column.default.is_some() || column.generated.is_some() {
            continue;
        }
        if nth == 0 && !column.updates_itself {
            (column.default, column.updates_itself) = (Some(DefaultValue::CurrentTime), true);
        } else if *is_defined {
            column.default = Some(zero_timestamp());
        }
    }
}

/// Keeps each column's inputs that name other columns, under their new names.
fn follow_inputs(columns: &mut [Successor], actions: &[AlterAction]) {
    if columns.iter().all(|next| next.column.inputs.is_none()) {
        return;
    }
    let name_now = |next: &Successor| fold_case(&next.column.name);
    let names_now: BTreeSet<String> = columns.iter().map(name_now).collect();
    let by_old_name: BTreeMap<String, String> = columns
        .iter()
        .filter_map(|next| Some((fold_case(next.was?), name_now(next))))
        .collect();
    for next in columns {
        let Some(names) = next.column.inputs.take() else {
            continue;
        };
        let sets_default = |action: &AlterAction| match action {
            AlterAction::SetDefault { column, .. } => same_name(column, &next.column.name),
            _ => false,
        };
        // An expression that the statement leaves alone means the old column, even if another takes its name.
        let is_restated = next.is_defined || actions.iter().any(sets_default);
        let new_name = |name: &String| match is_restated {
            true => names_now.get(name).or(by_old_name.get(name)),
            false => by_old_name.get(name).or(names_now.get(name)),
        };
        let inputs: BTreeSet<_> = names.iter().filter_map(new_name).collect();
        let is_renamed = |name: &String| new_name(name).is_some_and(|new| new != name);
        let column = &mut next.column;
        if names.iter().any(is_renamed) {
            column.expression = None;
        }
        if column.default.is_some() && names.iter().any(is_renamed) {
            // The server has put the new name into the expression.
            column.default = Some(DefaultValue::Unknown);
        }
        let is_kept = !inputs.is_empty() || column.generated == Some(Generated::Expression);
        column.inputs = is_kept.then(|| inputs.into_iter().cloned().collect());
    }
}

fn successors<'a>(
    old: &'a Table,
    actions: &'a [AlterAction],
    charsets: Charsets,
) -> Result<Vec<Successor<'a>>, String> {
    let lacks = |name: &str| format!("it names the column `{name}`, which the definition lacks");
    let mut next: Vec<_> = (old.columns.iter())
        .map(|column| Successor {
            was: Some(&column.name),
            column: charsets.convert(column.clone()),
            is_defined: false,
        })
        .collect();
    let formerly = |next: &[Successor], name: &str| {
        let mut olds = next.iter().map(|next| next.was);
        olds.position(|was| was.is_some_and(|was| same_name(was, name)))
    };
    let now = |next: &[Successor], name: &str| {
        let mut columns = next.iter();
        columns.position(|next| same_name(&next.column.name, name))
    };
    for action in actions {
        if let AlterAction::DropColumn { name, if_exists } = action {
            match formerly(&next, name) {
                Some(position) => drop(next.remove(position)),
                None if *if_exists => {}
                None => return Err(lacks(name)),
            }
        }
    }
    // First every old column takes its new name where it stands; then columns are added and moved.
    let mut placed: Vec<(Option<&str>, Option<&str>, &ColumnSpec)> = Vec::new();
    for action in actions {
        match action {
            AlterAction::RenameColumn {
                from,
                to,
                if_exists,
            } => match formerly(&next, from) {
                Some(position) => next[position].column.name = to.as_str().into(),
                None if *if_exists => {}
                None => return Err(lacks(from)),
            },
            AlterAction::SetInvisible { column, invisible } => {
                let position = formerly(&next, column).ok_or_else(|| lacks(column))?;
                next[position].column.invisible = *invisible;
            }
            AlterAction::Column {
                old_name: Some(name),
                spec,
                conditional,
            } => match formerly(&next, name) {
                Some(position) => {
                    next[position].column = charsets.define(spec, old.column(name));
                    next[position].is_defined = true;
                    if spec.place.is_some() {
                        placed.push((next[position].was, None, spec));
                    }
                }
                None if *conditional && old.position(name).is_none() => {}
                // MariaDB lets a statement redefine a column that it has just added.
                None => placed.push((None, Some(&spec.column.name), spec)),
            },
            AlterAction::Column {
                spec, conditional, ..
            } => {
                let name = &spec.column.name;
                let is_taken = || {
                    let earlier = actions
                        .iter()
                        .take_while(|other| !std::ptr::eq(*other, action));
                    old.position(name).is_some() || defines(earlier, name)
                };
                if !(*conditional && is_taken()) {
                    placed.push((None, None, spec));
                }
            }
            _ => {}
        }
    }
    for (was, replaces, spec) in placed {
        if let Some(position) = was.and_then(|name| formerly(&next, name)) {
            next.remove(position);
        }
        if let Some(name) = replaces {
            let added = now(&next, name).filter(|&position| next[position].was.is_none());
            next.remove(added.ok_or_else(|| lacks(name))?);
        }
        let position = match &spec.place {
            None => next.len(),
            Some(ColumnPosition::First) => 0,
            Some(ColumnPosition::After(name)) => now(&next, name).ok_or_else(|| lacks(name))? + 1,
        };
        let column = charsets.define(spec, was.and_then(|name| old.column(name)));
        next.insert(
            position,
            Successor {
                was,
                column,
                is_defined: true,
            },
        );
    }
    for action in actions {
        let AlterAction::SetDefault {
            column,
            value,
            inputs,
        } = action
        else {
            continue;
        };
        // MariaDB lets it name a column that the statement adds or redefines.
        let position = formerly(&next, column).or_else(|| now(&next, column));
        let changed = position.map(|position| &mut next[position].column);
        if let Some(column) = changed.filter(|column| column.generated.is_none()) {
            // Newer MariaDB keeps `DEFAULT NOW() ON UPDATE NOW()` as one property, and drops it whole.
            column.updates_itself &= !charsets.session.dialect.is_mariadb_from(100_500)
                || column.default != Some(DefaultValue::CurrentTime);
            column.inputs = Some(inputs.clone());
            column.default.clone_from(value);
        }
    }
    let mut names = next.iter().map(|next| &next.column.name).enumerate();
    match names.find(|(position, name)| now(&next, name) != Some(*position)) {
        Some((_, name)) => Err(format!("it leaves two columns named `{name}`")),
        None => Ok(next),
    }
}

fn defines<'a>(mut actions: impl Iterator<Item = &'a AlterAction>, name: &str) -> bool {
    actions.any(
        |action| matches!(action, AlterAction::Column { spec, .. } if same_name(&spec.column.name, name)),
    )
}
