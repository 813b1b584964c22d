//! Finds MariaDB's hidden `row_start` and `row_end` in a table map.
//!
//! MariaDB 10.11 keeps the two last. Older servers may add new columns behind them, which no
//! printed definition shows, and an upgrade leaves such a table as it is.

use binspool_types::definition::{Column, ColumnKind, Dialect, Table};
use binspool_types::row::Encoding;

use crate::binlog::table_map::{MapColumn, TableMap};

/// How many of the table's own columns come before the hidden two.
pub(super) fn columns_before_period(
    map: &TableMap,
    table: &Table,
    dialect: Dialect,
) -> Result<usize, String> {
    let last = table.columns.len();
    let logged = map.columns.iter().take(last + 2);
    if map.names_columns() {
        let mut names = logged.map(|column| column.name.as_deref());
        let named = names.position(|name| name == Some("row_start"));
        return Ok(named.unwrap_or(last).min(last));
    }
    let logged: Vec<_> = logged.collect();
    let may_be_period = |it: &&MapColumn| !it.nullable && has_microseconds(it) != Some(false);
    let agrees = |(column, mapped): (&Column, &&MapColumn)| {
        let is_timestamp = column.kind == ColumnKind::Timestamp;
        match has_microseconds(mapped) {
            Some(has) => has == (is_timestamp && column.length == Some(6)),
            None => is_timestamp,
        }
    };
    let mut places = (0..=last).rev().filter(|&at| {
        let Some((period, after)) = logged.get(at..).and_then(|rest| rest.split_at_checked(2))
        else {
            return false;
        };
        let own = logged[..at].iter().chain(after);
        period.iter().all(may_be_period) && table.columns.iter().zip(own).all(agrees)
    });
    match (places.next(), places.next()) {
        (Some(at), Some(_)) if at != last || !dialect.is_mariadb_from(101_100) => Err(
            "the binlog does not tell its hidden row_start and row_end from a TIMESTAMP(6) beside them \
             (in --schema, declare the two in their place, AS ROW START and AS ROW END)"
                .into(),
        ),
        (found, _) => Ok(found.unwrap_or(last)),
    }
}

/// Whether the column is a `TIMESTAMP(6)`. `None` for a timestamp in the old format, whose digits are not logged.
fn has_microseconds(column: &MapColumn) -> Option<bool> {
    match column.encoding {
        Encoding::OldTimestamp { .. } => None,
        encoding => Some(encoding == Encoding::Timestamp { digits: 6 }),
    }
}
