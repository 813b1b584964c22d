//! Compares the tables of a copy with the source's.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::model::contents::{Contents, Database, Item};
use crate::model::table::{CAPTURED_DB, OPTIONAL_DB, STOCK, Table};
use crate::model::tape::Tape;
use crate::targets::{mysql, search};
use crate::verdict::{Invariant, Verdict};

fn copied(database: &Database) -> impl Iterator<Item = &Contents> {
    database
        .iter()
        .map(|it| &**it)
        .filter(|it| it.table.db == CAPTURED_DB)
}

fn require(holds: bool, table: &str, what: impl FnOnce() -> String) -> Verdict {
    holds
        .then_some(())
        .ok_or_else(|| Invariant::Delivery.broken(format!("in the copy of {table}, {}", what())))
}

fn row_digest(table: &str, id: &[u8]) -> u64 {
    u64::from(crc32fast::hash(&[table.as_bytes(), b" ", id].concat())).pow(2)
}

/// Of which rows the tables hold, but for the one that a snapshot fills.
pub fn digest(database: &Database) -> u64 {
    let tables = copied(database).filter(|it| !it.table.is_stock());
    let rows = tables.flat_map(|it| {
        it.items
            .keys()
            .map(|id| row_digest(&it.table.name, id.to_string().as_bytes()))
    });
    rows.fold(0, u64::wrapping_add)
}

/// Likewise.
pub fn digest_of_target(server: &mysql::Server) -> u64 {
    let tables = server
        .tables
        .iter()
        .filter(|([db, name], _)| db == CAPTURED_DB && !name.starts_with(STOCK));
    let rows = tables.flat_map(|([_, name], table)| {
        table
            .rows
            .values()
            .map(|row| row_digest(name, row[0].as_deref().unwrap_or_default()))
    });
    rows.fold(0, u64::wrapping_add)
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
            let declared = column.kind.sql();
            let own_at = own.position(&column.name).ok().filter(|&at| {
                declared.starts_with(&mysql::without_width(&own.columns[at].declared))
            });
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
            let document = documents.get(&item.id.to_string());
            let is_same = document.is_some_and(|document| is_document_of(document, table, item));
            require(is_same, &table.name, || {
                format!("the document {} is {document:?}", item.id)
            })?;
        }
    }
    found.into_iter().try_for_each(|(name, documents)| {
        require(documents.is_empty(), &name, || {
            "there are documents of a table that is gone".into()
        })
    })
}

/// DDL changes no document, so one may lack the columns that were named after its row's last change.
fn is_document_of(document: &str, table: &Table, item: &Item) -> bool {
    let Ok(fields) = serde_json::from_str::<BTreeMap<&str, &RawValue>>(document) else {
        return false;
    };
    table
        .columns
        .iter()
        .zip(&*item.values)
        .all(|(column, value)| {
            let (mut tape, mut wanted) = (Tape::default(), Vec::new());
            value.put_json(column.kind, &mut tape);
            tape.play(|piece| wanted.extend_from_slice(piece));
            match fields.get(&*column.name) {
                Some(field) => !column.excluded && field.get().as_bytes() == wanted,
                None => column.excluded || column.named_at > item.written_at,
            }
        })
}
