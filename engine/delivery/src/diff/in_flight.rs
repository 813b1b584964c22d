//! What the log has done to a table while it was compared.

use std::ops::Range;

use binspool_log::disk::Disk;
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_types::change::{Content, StatementKinds};
use binspool_types::definition::{Dialect, same_name};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::value::{Result as ValueResult, Rows};

use super::reader::{CopyReader, EachTouch};
use crate::transfer::explain;

#[derive(Default)]
pub struct InFlight {
    /// The log has DDL or a copy of the table, so the comparison must start over.
    pub is_redefined: bool,
    /// Rows may have changed whose ids the log does not give.
    pub is_unsure: bool,
}

/// `options` are the sink's.
pub fn scan(
    log: &mut dyn Disk,
    options: &ReadOptions,
    txns: Range<u64>,
    (table, dialect): (&TableName, Dialect),
    copy: &mut dyn CopyReader,
    each: EachTouch<'_>,
) -> Result<InFlight, Error> {
    let (stored, mut found) = (dialect.stored_table(table), InFlight::default());
    let is_table = |name: &TableName| dialect.is_same_table(&stored, name);
    let options = ReadOptions {
        from_txn: txns.start,
        statements: StatementKinds::FOR_COPIES,
        ..options.clone()
    };
    let Some(mut reader) = Reader::open(log, &options)? else {
        return Ok(found);
    };
    let mut failure = None;
    while reader.next_txn() < txns.end && !found.is_redefined {
        let step = reader.visit(log, &mut |entry| {
            match &mut entry.changes.content {
                Content::Statement(statement) => {
                    found.is_redefined |= statement.tables.iter().any(is_table)
                        || statement.tables.is_empty() && same_name(&statement.db, &table.db);
                }
                Content::Rows(rows) => {
                    found.is_unsure = found.is_unsure || cascades_into(rows, is_table)?;
                    if is_table(&rows.table.layout.name) {
                        let told = copy.touches(&mut entry.changes, &mut |id, touch| {
                            each(id, touch).inspect_err(|error| failure = Some(error.clone()))
                        });
                        found.is_unsure |= told.is_err();
                    }
                }
            }
            failure.take().map_or(Ok(()), |error| Err(error.into()))
        });
        match step.map_err(explain)? {
            ReadStep::Worked => {}
            ReadStep::CaughtUp => break,
            ReadStep::Reopen => found.is_redefined = true,
        }
    }
    Ok(found)
}

fn cascades_into(rows: &mut Rows<'_>, is_table: impl Fn(&TableName) -> bool) -> ValueResult<bool> {
    let (decoder, head) = (rows.table, rows.head);
    let Some(cascades) = decoder
        .layout
        .cascades
        .as_ref()
        .filter(|it| it.references.iter().any(|it| is_table(&it.child)))
    else {
        return Ok(false);
    };
    let mut cursor = rows.cursor();
    while let Some(mut row) = cursor.next_row()? {
        if row.parent_change(head, cascades)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
