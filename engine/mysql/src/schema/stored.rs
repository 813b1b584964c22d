//! The catalog's form in the log: each distinct column type and definition once, found by number.
//!
//! Servers with very many tables mostly have a few shapes, once for each shard or tenant.
//! Definitions are unpacked one at a time, since all of them at once would take five times the memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::mem::take;

use binspool_types::definition::{Column, PackedTable, Table};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

use super::catalog::{Catalog, CatalogEntry, Database, DatabaseFacts};
use super::note::Note;

#[derive(Deserialize)]
struct StoredCatalog {
    complete: bool,
    /// Columns without their names.
    types: Vec<Column>,
    /// Each is a [`StoredTable`].
    definitions: Vec<Box<RawValue>>,
    databases: BTreeMap<String, StoredDatabase>,
    #[serde(default)]
    notes: BTreeSet<Note>,
}

/// Each column's name and type, then the table without its columns.
#[derive(Serialize, Deserialize)]
struct StoredTable(Vec<(Box<str>, usize)>, Table);

#[derive(Serialize, Deserialize)]
struct StoredDatabase<Tables = BTreeMap<String, CatalogEntry<usize>>> {
    facts: DatabaseFacts,
    tables: Tables,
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

/// A sequence whose items are made as they are written.
struct LazySeq<I>(RefCell<I>);

impl<I: Iterator<Item: Serialize>> Serialize for LazySeq<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// The same for a map.
struct LazyMap<I>(RefCell<I>);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)>> Serialize for LazyMap<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&mut *self.0.borrow_mut())
    }
}

impl Serialize for Catalog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (definitions, mut types) = (
            RefCell::new(Numbering(BTreeMap::new())),
            Numbering(BTreeMap::new()),
        );
        let mut stored = serializer.serialize_map(None)?;
        stored.serialize_entry("complete", &self.complete)?;
        let databases = self.databases.iter().map(|(name, database)| {
            let tables = database.tables.iter().map(|(name, entry)| {
                let number = |table: &PackedTable| {
                    Ok::<_, Infallible>(definitions.borrow_mut().number(table.clone()))
                };
                let Ok(confidence) = entry.confidence.try_map(number);
                let formerly = entry.formerly.clone();
                (
                    name,
                    CatalogEntry {
                        confidence,
                        formerly,
                    },
                )
            });
            let (facts, tables) = (database.facts, LazyMap(tables.into()));
            (name, StoredDatabase { facts, tables })
        });
        stored.serialize_entry("databases", &LazyMap(databases.into()))?;
        let definitions = definitions.into_inner().into_values().map(|table| {
            let mut table = table.unpack();
            let columns = take(&mut table.columns).into_iter();
            let columns = columns.map(|mut column| (take(&mut column.name), types.number(column)));
            StoredTable(columns.collect(), table)
        });
        stored.serialize_entry("definitions", &LazySeq(definitions.into()))?;
        stored.serialize_entry("types", &LazySeq(types.into_values().into()))?;
        if !self.notes.is_empty() {
            stored.serialize_entry("notes", &self.notes)?;
        }
        stored.end()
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
            let tables = tables.into_iter().map(
                |(
                    name,
                    CatalogEntry {
                        confidence,
                        formerly,
                    },
                )| {
                    let confidence = confidence
                        .try_map(|&number| definitions.get(number).cloned().ok_or_else(missing))?;
                    Ok((
                        name,
                        CatalogEntry {
                            confidence,
                            formerly,
                        },
                    ))
                },
            );
            let tables = tables.collect::<Result<_, D::Error>>()?;
            databases.insert(name, Database { facts, tables });
        }
        Ok(Self {
            databases,
            complete: stored.complete,
            notes: stored.notes,
        })
    }
}
