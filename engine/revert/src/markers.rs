//! The server's record of what has been undone: a row for each table of each transaction, committed with the undo.
//! It tells a second run whether a killed one had committed.

use binspool_log::disk::Disk;
use binspool_mysql::literal::quote_text;
use binspool_types::change::Transaction;
use binspool_types::error::Error;
use binspool_types::filter::REVERTS_SCHEMA;

use crate::plan::Plan;
use crate::session::{Session, refusal};

const BATCH_SIZE: usize = 64 << 10;
/// The outcome of an undo that cannot roll back, until it has ended.
pub const BEGUN: &str = "begun";

/// What earlier runs have left.
pub enum Earlier {
    Nothing,
    /// Every marker was there. This is the outcome of the first.
    All(String),
    Part,
}

fn table() -> String {
    format!("`{REVERTS_SCHEMA}`.`applied`")
}

/// No transaction may be open.
pub fn create_table(session: &mut Session<'_>) -> Result<(), Error> {
    match session
        .0
        .attempt(&format!("SELECT 1 FROM {} LIMIT 0", table()))?
    {
        Ok(_) => return Ok(()),
        Err(error) if error.is_missing_table() => {}
        Err(error) => return Err(refusal(&error, "")),
    }
    session.execute(&format!("CREATE DATABASE IF NOT EXISTS `{REVERTS_SCHEMA}`"))?;
    let definition = "(`transaction` VARBINARY(255) NOT NULL, `db` VARBINARY(255) NOT NULL, \
        `table` VARBINARY(255) NOT NULL, `outcome` VARBINARY(16) NOT NULL, \
        `at` TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (`transaction`, `db`, `table`)) \
        ENGINE=InnoDB";
    let sql = format!("CREATE TABLE IF NOT EXISTS {} {definition}", table());
    session.execute(&sql).map(drop)
}

/// Adds the markers that are missing. Those of a run that is still open hold this up until it ends.
pub fn add(
    plan: &Plan,
    disk: &mut dyn Disk,
    session: &mut Session<'_>,
    outcome: &str,
) -> Result<Earlier, Error> {
    let (mut all, mut added, mut first) = (0, 0, None);
    for_each_batch(plan, disk, |keys| {
        first.get_or_insert_with(|| keys[0].clone());
        all += keys.len() as u64;
        added += session
            .execute(&insert("INSERT IGNORE", keys, outcome))?
            .completion
            .changed;
        Ok(())
    })?;
    Ok(match first {
        Some(key) if added == 0 => Earlier::All(session.value(&format!(
            "SELECT `outcome` FROM {} WHERE (`transaction`,`db`,`table`)=({key}) LOCK IN SHARE MODE",
            table()
        ))?),
        _ if added == all => Earlier::Nothing,
        _ => Earlier::Part,
    })
}

pub fn set_outcome(
    plan: &Plan,
    disk: &mut dyn Disk,
    session: &mut Session<'_>,
    outcome: &str,
) -> Result<(), Error> {
    for_each_batch(plan, disk, |keys| {
        session.execute(&insert("REPLACE", keys, outcome)).map(drop)
    })
}

fn insert(verb: &str, keys: &[String], outcome: &str) -> String {
    let rows: Vec<_> = keys
        .iter()
        .map(|key| format!("({key},'{outcome}')"))
        .collect();
    let (table, rows) = (table(), rows.join(","));
    format!("{verb} INTO {table} (`transaction`,`db`,`table`,`outcome`) VALUES {rows}")
}

/// Each key is three literals.
fn for_each_batch(
    plan: &Plan,
    disk: &mut dyn Disk,
    mut each: impl FnMut(&[String]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut keys, mut size) = (Vec::new(), 0);
    let mut history = plan.history(plan.options.txns.clone());
    while let Some(listed) = history.next(disk)? {
        let identity = identity(&listed.transaction);
        for counts in &listed.tally.tables {
            let key = [&identity, &counts.db, &counts.table].map(|it| quote_text(it));
            size += keys.push_mut(key.join(",")).len();
            if size >= BATCH_SIZE {
                each(&std::mem::take(&mut keys))?;
                size = 0;
            }
        }
    }
    if keys.is_empty() { Ok(()) } else { each(&keys) }
}

/// The same in every log and file that has the transaction. The time tells it from another after a reset of the binlog.
fn identity(transaction: &Transaction) -> String {
    let time = transaction.timestamp;
    match &transaction.gtid {
        Some(gtid) => format!("{gtid} at {time}"),
        // The file is not named, since a copy of it may have another name.
        None => format!(
            "server {} position {} xid {} at {time}",
            transaction.server_id,
            transaction.commit_position,
            transaction.xid.unwrap_or(0)
        ),
    }
}
