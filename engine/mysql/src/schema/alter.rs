//! Carries out `ALTER TABLE` on a definition, and `CREATE TABLE` on an empty one.
//!
//! A server does not take the clauses in turn. Every old name means the table as it was, which is
//! how two columns swap names; only `AFTER` and new indexes use the new names.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::charset::Charset;
use binspool_types::definition::{
    Column, Generated, Kind, Table, can_hold, decode_label, fold_case, reaches_past_utf8mb3,
    same_name,
};

use super::indexes;
use crate::sql::{Action, CharsetChoice, ColumnSpec, Label, Place, Session};

/// The servers' limit, which also bounds the work here.
const MAX_COLUMNS: usize = 4096;

/// A column of the new table.
pub(super) struct Successor<'a> {
    /// Its name in the old table; `None` if it is new.
    pub was: Option<&'a str>,
    pub column: Column,
}

/// The error says how the statement contradicts `old`.
pub(super) fn alter(
    old: &Table,
    actions: &[Action],
    database_charset: Option<Charset>,
    session: &Session,
) -> Result<Table, String> {
    if actions.len() > 3 * MAX_COLUMNS {
        return Err("it has too many clauses".into());
    }
    let chosen = |choice: &CharsetChoice| match *choice {
        CharsetChoice::Named(charset) => Some(charset),
        CharsetChoice::Inherited => database_charset,
    };
    let mut new = Table {
        charset: old.charset,
        system_versioned: old.system_versioned,
        ..Table::default()
    };
    let (mut default, mut conversion) = (None, None);
    for action in actions {
        match action {
            Action::DefaultCharset(choice) => default = Some(chosen(choice)),
            Action::ConvertTo(choice) => conversion = Some(chosen(choice)),
            Action::SystemVersioning(on) => new.system_versioned = *on,
            _ => {}
        }
    }
    new.charset = default.or(conversion).unwrap_or(old.charset);
    let charsets = Charsets {
        default: new.charset,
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
        // It stays first, whatever asks to be FIRST.
        let key = old.columns.first().map(|key| &*key.name);
        successors.sort_by_key(|next| next.was != key);
    }
    follow_inputs(&mut successors);
    new.columns = successors.iter().map(|next| next.column.clone()).collect();
    if new.columns.len() > MAX_COLUMNS {
        return Err("it makes too many columns".into());
    }
    if new.system_versioned && old.declares_row_end() && !new.declares_row_end() {
        return Err("it hides the columns of system versioning".into());
    }
    indexes::carry_over(old, &successors, actions, session, &mut new)?;
    Ok(new)
}

/// Keeps those of each column's inputs that are other columns, under their new names.
fn follow_inputs(columns: &mut [Successor]) {
    let mut new_names = BTreeMap::new();
    if columns.iter().any(|next| next.column.inputs.is_some()) {
        let name_now = |next: &Successor| fold_case(&next.column.name);
        let old_names = columns
            .iter()
            .filter_map(|next| Some((fold_case(next.was?), name_now(next))));
        new_names
            .extend(old_names.chain(columns.iter().map(|next| (name_now(next), name_now(next)))));
    }
    for Successor { column, .. } in columns {
        let Some(names) = column.inputs.take() else {
            continue;
        };
        let inputs: BTreeSet<_> = names
            .iter()
            .filter_map(|name| new_names.get(name))
            .collect();
        let is_kept = !inputs.is_empty() || column.generated == Some(Generated::Expression);
        column.inputs = is_kept.then(|| inputs.into_iter().cloned().collect());
    }
}

fn successors<'a>(
    old: &'a Table,
    actions: &'a [Action],
    charsets: Charsets,
) -> Result<Vec<Successor<'a>>, String> {
    let lacks = |name: &str| format!("it names the column `{name}`, which the definition lacks");
    let mut next: Vec<_> = (old.columns.iter())
        .map(|column| Successor {
            was: Some(&column.name),
            column: charsets.convert(column.clone()),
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
        if let Action::DropColumn { name, if_exists } = action {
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
            Action::RenameColumn {
                from,
                to,
                if_exists,
            } => match formerly(&next, from) {
                Some(position) => next[position].column.name = to.as_str().into(),
                None if *if_exists => {}
                None => return Err(lacks(from)),
            },
            Action::SetInvisible { column, invisible } => {
                let position = formerly(&next, column).ok_or_else(|| lacks(column))?;
                next[position].column.invisible = *invisible;
            }
            Action::SetDefault { column, inputs } => {
                let changed = formerly(&next, column).map(|position| &mut next[position].column);
                if let Some(column) = changed.filter(|column| column.generated.is_none()) {
                    column.inputs = Some(inputs.clone());
                }
            }
            Action::Column {
                old_name: Some(name),
                spec,
                conditional,
            } => match formerly(&next, name) {
                Some(position) => {
                    next[position].column = charsets.define(spec, old.column(name));
                    if spec.place.is_some() {
                        placed.push((next[position].was, None, spec));
                    }
                }
                None if *conditional && old.position(name).is_none() => {}
                // MariaDB lets a statement redefine a column that it has just added.
                None => placed.push((None, Some(&spec.column.name), spec)),
            },
            Action::Column {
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
            Some(Place::First) => 0,
            Some(Place::After(name)) => now(&next, name).ok_or_else(|| lacks(name))? + 1,
        };
        let column = charsets.define(spec, was.and_then(|name| old.column(name)));
        next.insert(position, Successor { was, column });
    }
    let mut names = next.iter().map(|next| &next.column.name).enumerate();
    match names.find(|(position, name)| now(&next, name) != Some(*position)) {
        Some((_, name)) => Err(format!("it leaves two columns named `{name}`")),
        None => Ok(next),
    }
}

fn defines<'a>(mut actions: impl Iterator<Item = &'a Action>, name: &str) -> bool {
    actions.any(
        |action| matches!(action, Action::Column { spec, .. } if same_name(&spec.column.name, name)),
    )
}

#[derive(Clone, Copy)]
struct Charsets {
    default: Option<Charset>,
    /// The target of `CONVERT TO`, which may itself be unknown.
    conversion: Option<Option<Charset>>,
    /// While it converts, MySQL 8 sizes a redefined `TEXT` by what the column held before.
    sizes_by_old_column: bool,
    /// In bytes. Outside strict mode, and in a conversion, a longer one becomes a `TEXT`.
    longest_varchar: u64,
}

impl Charsets {
    fn define(self, spec: &ColumnSpec, old: Option<&Column>) -> Column {
        let mut column = spec.column.clone();
        if !column.kind.has_charset() {
            column.charset = None;
            return column;
        }
        column.charset = match (column.charset.or(self.default), self.conversion) {
            (Some(Charset::Binary), _) => Some(Charset::Binary),
            (_, Some(target)) => target,
            (charset, None) => charset,
        };
        let charset = column.charset;
        let mut doubts = Vec::new();
        let labels = spec.labels.iter().enumerate().map(|(index, label)| {
            let (text, sure) = stored_label(label, charset);
            doubts.extend((!sure).then_some(index));
            match charset {
                Some(Charset::Binary) => text,
                _ => text.trim_end_matches(' ').to_owned(),
            }
        });
        column.labels = labels.collect();
        column.add_doubts(doubts);
        let resized = old.filter(|_| self.sizes_by_old_column && column.kind != Kind::LongText);
        let held = resized.map(|old| match old.kind {
            Kind::Json => u32::MAX.into(),
            _ => old.capacity().unwrap_or(0),
        });
        let characters = column.length.map(u64::from).or(held);
        fit(&mut column, characters, self.longest_varchar);
        column
    }

    /// What `CONVERT TO` makes of a column that the statement does not redefine.
    fn convert(self, mut column: Column) -> Column {
        let Some(target) = self.conversion else {
            return column;
        };
        if !column.kind.has_charset() || column.charset == Some(Charset::Binary) {
            return column;
        }
        // A server keeps the labels' bytes, and reads them in the new charset.
        let keeps_all = column.charset == target
            || column.charset == Some(Charset::Utf8mb3) && target == Some(Charset::Utf8mb4);
        let keeps_ascii = [column.charset, target]
            .iter()
            .flatten()
            .all(|it| it.extends_ascii());
        let survives = |label: &String| keeps_all || keeps_ascii && label.is_ascii();
        let spoiled = (0..column.labels.len()).filter(|&index| !survives(&column.labels[index]));
        column.add_doubts(spoiled.collect::<Vec<_>>());
        let characters = column.capacity();
        column.charset = target;
        fit(&mut column, characters, self.longest_varchar);
        column
    }
}

/// What a column of `charset` makes of a label, and whether that is sure.
fn stored_label(label: &Label, charset: Option<Charset>) -> (String, bool) {
    match (label, charset) {
        (Label::Bytes(bytes), _) => (
            decode_label(bytes, charset),
            charset.is_some() || bytes.is_ascii(),
        ),
        (Label::Text(text), None) => (text.clone(), true),
        (Label::Printed(text), _) => {
            // Printing loses only characters that most charsets never had.
            let is_narrow = |it| it != Charset::Binary && !reaches_past_utf8mb3(it);
            (text.clone(), charset.is_some_and(is_narrow))
        }
        (Label::Text(text), Some(charset)) => {
            let stored = text.replace(
                |c: char| !can_hold(charset, c.encode_utf8(&mut [0; 4])),
                "?",
            );
            // What utf8mb3 makes of a longer character depends on the session's charsets.
            let sure = stored == *text || charset != Charset::Utf8mb3;
            (stored, sure)
        }
    }
}

/// Picks the `TEXT` that holds so many characters, for a `TEXT` or an overlong `VARCHAR`.
fn fit(column: &mut Column, characters: Option<u64>, longest_varchar: u64) {
    let Some(bytes) = characters.map(|count| count * column.bytes_per_character()) else {
        return;
    };
    let overlong = column.kind == Kind::VarChar && bytes > longest_varchar;
    if overlong || Kind::TEXTS.contains(&column.kind) {
        (column.kind, column.length) = (Kind::text_for(bytes), None);
    }
}
