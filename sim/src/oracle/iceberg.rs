//! Compares Iceberg tables with the source's.

use binspool_delivery::Checkpoint;
use binspool_sinks::iceberg::{Cell, TableContents, cells};

use super::tables::{Digests, copied, digests_of, require};
use crate::model::contents::{Contents, Database};
use crate::model::kind::Kind;
use crate::model::value::Value;
use crate::targets::Shared;
use crate::targets::iceberg::{Lake, contents};
use crate::verdict::{Invariant, Verdict};

fn read(lake: &Shared<Lake>, name: &str) -> Verdict<Option<(Checkpoint, Vec<TableContents>)>> {
    contents(lake, name)
        .map_err(|error| Invariant::Delivery.broken(format!("a reader finds that {}", error.cause)))
}

fn id_of(row: &[u8]) -> i128 {
    match cells(row).next() {
        Some(Cell::Int(id)) => id.into(),
        _ => i128::MIN,
    }
}

/// The checkpoint and the tables' digests, or `None` in the middle of a commit.
pub fn moment(lake: &Shared<Lake>, name: &str) -> Verdict<Option<(Checkpoint, Digests)>> {
    let digests = |tables: &[TableContents]| {
        digests_of(
            tables
                .iter()
                .map(|it| (&it.source.table, it.rows.iter().map(|row| id_of(row)))),
        )
    };
    Ok(read(lake, name)?.map(|(checkpoint, tables)| (checkpoint, digests(&tables))))
}

/// No dump is loaded first, so a table may be missing if its keys are the same as in a state of `before_start`.
pub fn check(
    lake: &Shared<Lake>,
    name: &str,
    database: &Database,
    before_start: &[Database],
) -> Verdict {
    let mut found = read(lake, name)?.map(|it| it.1).unwrap_or_default();
    for Contents { table, items } in copied(database) {
        let Some(own) = found
            .extract_if(.., |it| it.source.table == table.name)
            .next()
        else {
            let is_untouched = |it: &Contents| {
                it.table.serial == table.serial
                    && !table.is_stock()
                    && it.items.keys().eq(items.keys())
            };
            require(
                items.is_empty() || before_start.iter().flat_map(copied).any(is_untouched),
                &table.name,
                || "there is no table".into(),
            )?;
            continue;
        };
        let mut rows = Vec::from_iter(own.rows.iter());
        rows.sort_by_key(|row| id_of(row));
        let ids = Vec::from_iter(rows.iter().map(|row| id_of(row)));
        require(
            ids.iter().copied().eq(items.keys().map(|&id| id.into())),
            &table.name,
            || format!("the ids are {ids:?}, and not {:?}", items.keys()),
        )?;
        require(
            own.columns
                .iter()
                .all(|name| table.columns.iter().any(|it| it.name == *name)),
            &table.name,
            || format!("the columns are {:?}", own.columns),
        )?;
        for (at, column) in table.columns.iter().enumerate() {
            let own_at = own.columns.iter().position(|it| *it == column.name);
            require(own_at.is_some() || column.excluded, &table.name, || {
                format!("there is no {}", column.sql())
            })?;
            for (row, item) in rows.iter().zip(items.values()) {
                let cell = own_at
                    .and_then(|at| cells(row).nth(at))
                    .unwrap_or(Cell::Null);
                let value = if column.excluded {
                    Value::Null
                } else {
                    item.values[at]
                };
                require(is_cell_of(cell, value, column.kind), &table.name, || {
                    format!(
                        "{} of row {} is {cell:?}, and not {value:?}",
                        column.name, item.id
                    )
                })?;
            }
        }
    }
    found.iter().try_for_each(|it| {
        require(it.rows.is_empty(), &it.source.table, || {
            "there are rows of a table that is gone".into()
        })
    })
}

/// Compares numbers, and the strings that a `Filler` makes. Dates, times, JSON, `ENUM`, `SET`, latin1 text, geometries,
/// UUIDs and addresses are only checked for NULL.
fn is_cell_of(cell: Cell<'_>, value: Value, kind: Kind) -> bool {
    match (cell, value) {
        (Cell::Null, _) | (_, Value::Null) => cell == Cell::Null && matches!(value, Value::Null),
        (Cell::Int(own), Value::Number(number)) => i128::from(own) == number,
        (Cell::Decimal(own), Value::Number(number)) => own == number,
        (Cell::Float(own), Value::Number(quarters)) => own * 4.0 == quarters as f64,
        (Cell::Bytes(own), Value::Filled(_)) => value.stored(kind).as_deref() == Some(own),
        (Cell::Int(_), Value::Moment(_)) | (Cell::Bytes(_), Value::Number(_) | Value::Seed(_)) => {
            true
        }
        _ => false,
    }
}
