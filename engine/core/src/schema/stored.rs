//! The catalog's form in the log: each distinct column type and definition once, found by number.
//!
//! Servers with very many tables mostly have a few shapes, once for each shard or tenant.
//! Definitions are unpacked one at a time, since all of them at once would take five times the memory.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::mem::take;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::{RawValue, to_raw_value};

use super::catalog::{Catalog, Database, DatabaseFacts, Entry};
use super::notes::Note;
use crate::definition::{Column, PackedTable, Table};

#[derive(Serialize, Deserialize)]
struct StoredCatalog {
    complete: bool,
    /// Columns without their names.
    types: Vec<Column>,
    /// Each is a [`StoredTable`].
    definitions: Vec<Box<RawValue>>,
    databases: BTreeMap<String, StoredDatabase>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    notes: BTreeSet<Note>,
}

/// Each column's name and type, then the table without its columns.
#[derive(Serialize, Deserialize)]
struct StoredTable(Vec<(Box<str>, usize)>, Table);

#[derive(Serialize, Deserialize)]
struct StoredDatabase {
    facts: DatabaseFacts,
    tables: BTreeMap<String, Entry<usize>>,
}

fn map_tables<T, U, E>(
    tables: &BTreeMap<String, Entry<T>>,
    mut map: impl FnMut(&T) -> Result<U, E>,
) -> Result<BTreeMap<String, Entry<U>>, E> {
    let entries = tables.iter().map(|(name, entry)| {
        let belief = entry.belief.try_map(&mut map)?;
        let formerly = entry.formerly.clone();
        Ok((name.clone(), Entry { belief, formerly }))
    });
    entries.collect()
}

/// Numbers distinct values in the order in which they first come.
struct Numbering<T>(BTreeMap<T, usize>);

impl<T: Ord> Numbering<T> {
    fn number(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }

    fn into_values(self) -> impl Iterator<Item = T> {
        let mut values: Vec<_> = self.0.into_iter().collect();
        values.sort_by_key(|&(_, number)| number);
        values.into_iter().map(|(value, _)| value)
    }
}

impl Serialize for Catalog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut definitions, mut types) = (Numbering(BTreeMap::new()), Numbering(BTreeMap::new()));
        let databases = self.databases.iter().map(|(name, database)| {
            let number =
                |table: &PackedTable| Ok::<_, Infallible>(definitions.number(table.clone()));
            let Ok(tables) = map_tables(&database.tables, number);
            let facts = database.facts;
            (name.clone(), StoredDatabase { facts, tables })
        });
        let databases = databases.collect();
        let definitions = definitions.into_values().map(|table| {
            let mut table = table.unpack();
            let columns = take(&mut table.columns).into_iter();
            let columns = columns.map(|mut column| (take(&mut column.name), types.number(column)));
            to_raw_value(&StoredTable(columns.collect(), table))
        });
        let stored = StoredCatalog {
            complete: self.complete,
            definitions: definitions
                .collect::<Result<_, _>>()
                .map_err(ser::Error::custom)?,
            types: types.into_values().collect(),
            databases,
            notes: self.notes.clone(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Catalog {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredCatalog::deserialize(deserializer)?;
        let missing = || de::Error::custom("the catalog points to a definition that it lacks");
        let mut definitions = Vec::new();
        for json in stored.definitions {
            let StoredTable(columns, mut table) =
                serde_json::from_str(json.get()).map_err(de::Error::custom)?;
            for (name, number) in columns {
                let column = stored.types.get(number).cloned().ok_or_else(missing)?;
                table.columns.push(Column { name, ..column });
            }
            definitions.push(PackedTable::new(table));
        }
        let mut databases = BTreeMap::new();
        for (name, StoredDatabase { facts, tables }) in stored.databases {
            let tables = map_tables(&tables, |&number| {
                definitions.get(number).cloned().ok_or_else(missing)
            })?;
            databases.insert(name, Database { facts, tables });
        }
        Ok(Self {
            databases,
            complete: stored.complete,
            notes: stored.notes,
        })
    }
}
