//! Follows a table's own foreign keys through `ALTER TABLE`.

use binspool_types::definition::{ForeignKey, ForeignKeyName, Table, same_name};
use binspool_types::row::TableName;

use crate::sql::AlterAction;

/// The servers' limit on indexes is lower, but several keys can share one.
const MAX_KEYS: usize = 1024;

/// Gives `new`, which has its columns and its engine, its foreign keys. `renamed` gives an old column's new name.
pub(super) fn carry_over<'a>(
    name: &TableName,
    old: &Table,
    actions: &[AlterAction],
    renamed: impl Fn(&str) -> Option<&'a str>,
    new: &mut Table,
) {
    let is_named = |key: &ForeignKey, wanted: &str| same_name(&key.name.text(&name.table), wanted);
    // Other engines read the clauses and ignore them.
    let keeps_keys = new
        .engine
        .as_deref()
        .is_none_or(|engine| engine.starts_with("ndb"));
    let mut keys = old.foreign_keys.clone();
    for action in actions {
        if let AlterAction::DropForeignKey { name, must_exist } = action {
            let count = keys.len();
            keys.retain(|key| !is_named(key, name));
            // The server has dropped a key that goes by another name here.
            new.is_detailed &= keys.len() < count || !must_exist || !keeps_keys;
        }
    }
    for column in keys.iter_mut().flat_map(|key| &mut key.columns) {
        *column = renamed(column).unwrap_or(column).to_owned();
    }
    let numbers = old.foreign_keys.iter().filter_map(|key| match key.name {
        ForeignKeyName::Numbered(number) => Some(number),
        ForeignKeyName::Given(_) => None,
    });
    let mut last_number = numbers.max().unwrap_or(0);
    for action in actions.iter().filter(|_| keeps_keys) {
        let AlterAction::AddForeignKey { key, if_not_exists } = action else {
            continue;
        };
        let (mut key, given) = (key.clone(), key.name.text(&name.table));
        if *if_not_exists && old.foreign_keys.iter().any(|key| is_named(key, &given)) {
            continue;
        }
        key.name = if given.is_empty() {
            last_number = last_number.saturating_add(1);
            ForeignKeyName::Numbered(last_number)
        } else {
            ForeignKeyName::parse(&given, &name.table)
        };
        key.set_parent(name, &key.parent(name));
        for column in &mut key.columns {
            *column = new
                .column(column)
                .map_or(&**column, |it| &it.name)
                .to_owned();
        }
        keys.push(key);
        if keys.len() > MAX_KEYS {
            // Most are keys that the server has dropped under other names.
            keys.clear();
            new.is_detailed = false;
        }
    }
    keys.sort();
    new.foreign_keys = keys;
}
