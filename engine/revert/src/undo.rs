//! Goes through the transactions backward, and hands the steps that undo them to a destination.

use std::ops::Range;

use binspool_log::disk::Disk;
use binspool_log::read::GroupReader;
use binspool_log::storage::Address;
use binspool_mysql::wire::SESSION_SETTINGS;
use binspool_types::error::{ChangeError, Malformed};

use crate::inverse::{Inverter, Modes};
use crate::plan::Plan;
use crate::statement::{Destination, Expect, StatementWriter};
use crate::values::ValueWriter;

/// How many transactions are listed at a time, to be taken last first.
const WINDOW: u64 = 1 << 16;
const ORPHANS: &str = "rows that were added since would lose the parent that they refer to";
/// A plan refuses each table without a shape that the log's summaries list.
const UNLISTED: Malformed = Malformed("a transaction has rows of a table that its summary lacks");

/// What a session runs first. Without autocommit, nothing that follows a deadlock is committed by itself.
pub fn session_setup() -> [String; 4] {
    [
        SESSION_SETTINGS.to_owned(),
        // At this level, the query for a row's children locks the gap where a new one would go.
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE".to_owned(),
        "SET autocommit=0,unique_checks=1,net_write_timeout=3600".to_owned(),
        Modes::USUAL.sql(),
    ]
}

struct Group {
    txn: u64,
    records: Range<Address>,
    skips_foreign_keys: bool,
}

pub fn undo(
    plan: &Plan,
    disk: &mut dyn Disk,
    destination: &mut dyn Destination,
) -> Result<(), ChangeError> {
    let counts = plan.findings.values().flat_map(|it| &it.orphan_counts);
    let orphans = counts.cloned().collect::<Vec<_>>().join("+");
    let mut sql = StatementWriter::new(destination);
    if !orphans.is_empty() {
        sql.run(&format!("SET @orphans={orphans}"))?;
    }
    let mut inverter = Inverter::new(ValueWriter::new(sql), plan.options.on_conflict);
    let mut reader = GroupReader::new(&plan.mark, &plan.read_options());
    let (first, mut last) = plan.options.txns.clone().into_inner();
    let mut groups = Vec::new();
    while first <= last {
        let start = last.saturating_sub(WINDOW).max(first);
        let mut history = plan.history(start..=last);
        while let Some(listed) = history.next(disk)? {
            groups.extend((listed.tally.rows() > 0).then(|| Group {
                txn: listed.transaction.txn,
                records: listed.records.clone(),
                skips_foreign_keys: listed.skips_foreign_keys,
            }));
        }
        drop(history);
        while let Some(group) = groups.pop() {
            inverter.skips_foreign_keys = group.skips_foreign_keys;
            (inverter.values.sql.destination).begin_transaction(group.txn)?;
            reader.backward(disk, &group.records, &mut |mut rows| {
                let (shape, head) = (plan.shape(rows.table), rows.head);
                let shape = shape.ok_or(UNLISTED)?;
                let mut cursor = rows.cursor();
                while let Some(mut row) = cursor.next_row()? {
                    inverter.undo(shape, head, &mut row)?;
                }
                Ok(inverter.values.sql.end_row()?)
            })?;
        }
        last = start - 1;
    }
    if !orphans.is_empty() {
        let holds = format!("{orphans}<=@orphans");
        (inverter.values.sql.destination).step(holds.as_bytes(), Expect::Necessity, ORPHANS)?;
    }
    Ok(())
}
