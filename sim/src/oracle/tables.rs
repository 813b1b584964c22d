//! Compares the tables of a copy with the source's.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use binspool_types::row::TableName;
use serde_json::value::RawValue;

use crate::model::contents::{Contents, Database, Item};
use crate::model::kind::Kind;
use crate::model::table::{CAPTURED_DB, OPTIONAL_DB, STOCK, Table};
use crate::model::tape::Tape;
use crate::targets::kafka;
use crate::targets::{mysql, postgres, search};
use crate::verdict::{Invariant, Verdict};

pub(super) fn copied(database: &Database) -> impl Iterator<Item = &Contents> {
    database
        .iter()
        .map(|it| &**it)
        .filter(|it| it.table.db == CAPTURED_DB)
}

pub(super) fn require(holds: bool, table: &str, what: impl FnOnce() -> String) -> Verdict {
    holds
        .then_some(())
        .ok_or_else(|| Invariant::Delivery.broken(format!("in the copy of {table}, {}", what())))
}

/// For each table with rows, a digest of its ids. Tables that a snapshot fills are left out.
pub type Digests = Vec<(String, u64)>;

pub(super) fn digests_of<'a, Ids: Iterator<Item = i128>>(
    tables: impl Iterator<Item = (&'a String, Ids)>,
) -> Digests {
    let digest = |ids: Ids| {
        ids.map(|id| u64::from(crc32fast::hash(&id.to_le_bytes())).pow(2))
            .fold(0, u64::wrapping_add)
    };
    let own = tables.filter(|(name, _)| !name.starts_with(STOCK));
    let mut digests: Digests = own
        .map(|(name, ids)| (name.clone(), digest(ids)))
        .filter(|it| it.1 != 0)
        .collect();
    digests.sort();
    digests
}

pub fn digests(database: &Database) -> Digests {
    digests_of(copied(database).map(|it| (&it.table.name, it.items.keys().map(|&id| id.into()))))
}

pub fn digests_of_target(server: &mysql::Server) -> Digests {
    let tables = server
        .tables
        .iter()
        .filter(|([db, _], _)| db == CAPTURED_DB);
    digests_of(
        tables.map(|([_, name], table)| {
            (name, table.rows.values().map(|row| mysql::integer(&row[0])))
        }),
    )
}

pub fn digests_of_postgres(server: &postgres::Server) -> Digests {
    let id = |row: &Vec<postgres::Cell>| {
        row[0]
            .as_ref()
            .and_then(|it| it.parse().ok())
            .expect("it has an id")
    };
    let tables = server
        .committed
        .tables
        .iter()
        .filter(|it| it.0.db == CAPTURED_DB);
    digests_of(tables.map(|(name, table)| (&name.table, table.rows.iter().map(id))))
}

/// No topic may have a key that its table lacks. If `is_whole` holds for a table, its topic must have every key.
pub fn check_topics(
    cluster: &kafka::Cluster,
    database: &Database,
    is_whole: impl Fn(&Table) -> bool,
) -> Verdict {
    let mut topics = cluster.keys();
    for Contents { table, items } in copied(database) {
        let found = topics
            .remove(&search::index_name(table))
            .unwrap_or_default();
        let key = |item| {
            format!(
                "{{{}}}",
                key_cells(table, item)
                    .map(|(name, cell)| format!("\"{name}\":{cell}"))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        };
        let wanted: BTreeSet<_> = items.values().map(key).collect();
        let holds = found.is_subset(&wanted) && (found.len() == wanted.len() || !is_whole(table));
        require(holds, &table.name, || {
            format!("the keys are {found:?}, and not {wanted:?}")
        })?;
    }
    topics.into_iter().try_for_each(|(name, keys)| {
        require(keys.is_empty() || name.contains(OPTIONAL_DB), &name, || {
            "there are keys of a table that is gone".into()
        })
    })
}

pub fn document_id(table: &Table, item: &Item) -> String {
    let key: Vec<_> = key_cells(table, item).map(|it| it.1).collect();
    if key.len() == 1 {
        key.concat()
    } else {
        format!("[{}]", key.join(","))
    }
}

fn key_cells<'a>(table: &'a Table, item: &'a Item) -> impl Iterator<Item = (&'a str, String)> {
    let cells = table
        .columns
        .iter()
        .zip(&*item.values)
        .filter(|(column, _)| column.is_key);
    cells.map(|(column, value)| {
        (
            &*column.name,
            String::from_utf8_lossy(&value.stored(column.kind).unwrap_or_default()).into_owned(),
        )
    })
}

/// A table without rows may be missing, as its first row would create it.
pub fn check_mysql(server: &mysql::Server, database: &Database) -> Verdict {
    let is_excluded = server.tables.keys().any(|[db, _]| db == OPTIONAL_DB);
    require(!is_excluded, OPTIONAL_DB, || {
        "there is a table that the sink excludes".into()
    })?;
    let mut found: BTreeMap<_, _> = server
        .tables
        .iter()
        .filter(|([db, _], _)| db == CAPTURED_DB)
        .map(|([_, name], table)| (name, table))
        .collect();
    for Contents { table, items } in copied(database) {
        let (name, own) = (&table.name, found.remove(&table.name));
        let count = own.map_or(0, |own| own.rows.len());
        require(count == items.len(), name, || {
            format!("there are {count} rows, and the source has {}", items.len())
        })?;
        let Some(own) = own else { continue };
        let key = table.columns.iter().filter(|it| it.is_key);
        require(own.key.iter().eq(key.map(|it| &it.name)), name, || {
            format!("the key is {:?}", own.key)
        })?;
        let rows: BTreeMap<_, _> = own
            .rows
            .values()
            .map(|row| (row[0].as_deref(), row))
            .collect();
        for (at, column) in table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.excluded)
        {
            // The target is too old for vectors.
            let declared = column.kind.sql();
            let is_its_type = |own: &str| {
                declared.split(" CHARACTER SET").next() == Some(&mysql::without_width(own))
                    || (column.kind, own) == (Kind::Vector, "blob")
            };
            let own_at = own
                .position(&column.name)
                .ok()
                .filter(|&at| is_its_type(&own.columns[at].declared));
            require(own_at.is_some(), name, || {
                format!("there is no {}", column.sql())
            })?;
            for item in items.values() {
                let row = rows.get(&Some(item.id.to_string().as_bytes())).copied();
                let (cell, wanted) = (
                    row.zip(own_at).map(|(row, at)| row[at].as_deref()),
                    item.values[at].stored(column.kind),
                );
                let show = |bytes: Option<&[u8]>| bytes.map(|it| it.escape_ascii().to_string());
                require(cell == Some(wanted.as_deref()), name, || {
                    format!(
                        "{} of row {} is {:?}, and not {:?}",
                        column.name,
                        item.id,
                        cell.map(show),
                        show(wanted.as_deref())
                    )
                })?;
            }
        }
    }
    found.into_iter().try_for_each(|(name, table)| {
        require(table.rows.is_empty(), name, || {
            "there are rows of a table that is gone".into()
        })
    })
}

/// A table without rows may be missing, as its first row would create it.
pub fn check_postgres(server: &postgres::Server, database: &Database) -> Verdict {
    let mut found = server.committed.tables.clone();
    found.retain(|name, _| name.db != "_binspool");
    for Contents { table, items } in copied(database) {
        let (name, own) = (
            &table.name,
            found
                .remove(&TableName::new(CAPTURED_DB, &table.name))
                .unwrap_or_default(),
        );
        let count = own.rows.len();
        require(count == items.len(), name, || {
            format!("there are {count} rows, and the source has {}", items.len())
        })?;
        let key = table
            .columns
            .iter()
            .filter(|it| it.is_key)
            .map(|it| &it.name);
        require(
            count == 0 || own.key().iter().map(|it| &it.name).eq(key),
            name,
            || format!("the key is {:?}", own.key()),
        )?;
        let rows: BTreeMap<_, _> = own.rows.iter().map(|row| (&row[0], row)).collect();
        for (at, column) in table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.excluded)
        {
            let own_at = own.columns.iter().position(|it| it.name == column.name);
            for item in items.values() {
                let cell = rows
                    .get(&Some(item.id.to_string()))
                    .zip(own_at)
                    .map(|(row, at)| &row[at]);
                let wanted = postgres::cell_of(item.values[at], column.kind);
                let document = |it: &postgres::Cell| {
                    it.as_ref().map(|it| it.parse::<serde_json::Value>().ok())
                };
                let is_same = cell == Some(&wanted)
                    || column.kind == Kind::Json && cell.map(document) == Some(document(&wanted));
                require(is_same, name, || {
                    format!(
                        "{} of row {} is {cell:?}, and not {wanted:?}",
                        column.sql(),
                        item.id
                    )
                })?;
            }
        }
    }
    found.into_iter().try_for_each(|(name, table)| {
        require(
            table.rows.is_empty() && name.db == CAPTURED_DB,
            &name.table,
            || "there is a table that is gone or excluded".into(),
        )
    })
}

pub fn check_search(cluster: &search::Cluster, database: &Database) -> Verdict {
    let mut found = cluster.documents();
    for Contents { table, items } in copied(database) {
        let documents = found.remove(&search::index_name(table)).unwrap_or_default();
        require(documents.len() == items.len(), &table.name, || {
            format!(
                "the ids are {:?}, and not {:?}",
                documents.keys(),
                items.keys()
            )
        })?;
        for item in items.values() {
            let document = documents.get(&document_id(table, item));
            let is_same = document.is_some_and(|document| is_document_of(document, table, item));
            require(is_same, &table.name, || {
                format!(
                    "the document {} is {document:?}, and the row {:?}",
                    item.id, item.values
                )
            })?;
        }
    }
    found.into_iter().try_for_each(|(name, documents)| {
        require(documents.is_empty(), &name, || {
            "there are documents of a table that is gone".into()
        })
    })
}

/// A document may lack a column that was added since, as long as that is NULL.
fn is_document_of(document: &str, table: &Table, item: &Item) -> bool {
    let Ok(fields) = serde_json::from_str::<BTreeMap<&str, &RawValue>>(document) else {
        return false;
    };
    fields
        .keys()
        .all(|name| table.columns.iter().any(|it| it.name == *name))
        && table
            .columns
            .iter()
            .zip(&*item.values)
            .all(|(column, value)| {
                let (mut tape, mut wanted) = (Tape::default(), Vec::new());
                value.put_json(column.kind, &mut tape);
                tape.play(|piece| wanted.extend_from_slice(piece));
                match fields.get(&*column.name) {
                    Some(field) => !column.excluded && field.get().as_bytes() == wanted,
                    None => {
                        column.excluded || column.named_at > item.written_at && wanted == b"null"
                    }
                }
            })
}
