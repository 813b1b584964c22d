//! Why a table cannot be copied, and what to do about it.

use binspool_log::storage::CopyChange;
use binspool_mysql::stream_error::StreamError;
use binspool_types::change::OnUnlogged;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::queue::wants_copy_of;
use super::{SnapshotContext, records};
use crate::notice::Notice;
use crate::spool::Spool;

pub(super) fn needs_gtids() -> Error {
    Error::usage(
        "the server's gtid_mode is not ON, so only a locking read is sure to see what its binlog has, and any other could lose a change",
        "Set gtid_mode=ON. Or pass --snapshot-locks, to hold shared locks on the rows of one chunk while it is read",
    )
}

pub(super) fn unknown(table: &TableName, why: &str) -> Error {
    Error::needs_person(
        format!("cannot copy {table}, whose columns are unknown: {why}"),
        "Grant the user SELECT on it, or pass --schema with its present definition, or leave it out with --snapshot-exclude",
    )
}

/// What `--snapshot` cannot do ends the run, and so does a copy that a target needs. A `resnapshot` must
/// not, since a restart would meet it again.
pub(super) fn refuse(
    error: Error,
    table: TableName,
    context: &mut SnapshotContext<'_>,
) -> Result<(), StreamError> {
    if wants_copy_of(context.spool, &table) {
        return Err(error.into());
    }
    if is_owed(context.spool, &table) {
        return Err(Error::needs_person(
            format!(
                "{table} has to be copied, since a target lacks some of its changes, but {}",
                error.cause
            ),
            format!(
                "{}. To go on without the copy, pass --on-unlogged skip",
                error.remedy
            ),
        )
        .into());
    }
    decline(table, format!("{}. {}", error.cause, error.remedy), context);
    Ok(())
}

/// The server lists no such table.
pub(super) fn refuse_unseen(
    table: TableName,
    context: &mut SnapshotContext<'_>,
) -> Result<(), StreamError> {
    let catalog = &context.spool.log.state.catalog;
    if is_owed(context.spool, &table)
        && catalog.packed(&table).is_some()
        && !context.queue.first_discovery_for(&table)
    {
        return refuse(
            Error::needs_person(
                format!("the user sees no table {table}"),
                "Grant SELECT on it",
            ),
            table,
            context,
        );
    }
    if is_owed(context.spool, &table) && catalog.packed(&table).is_some() {
        // A DROP may be on its way into the binlog, so the server is asked once more.
        return Ok(());
    }
    decline(
        table,
        "the user sees no such table; if there is one, grant SELECT on it and start again".into(),
        context,
    );
    Ok(())
}

fn is_owed(spool: &Spool, table: &TableName) -> bool {
    let copies = &spool.log.state.copies;
    let is_under_way = copies
        .current
        .as_ref()
        .is_some_and(|it| it.is_owed && it.table == *table);
    spool.policy.on_unlogged != OnUnlogged::Skip
        && (is_under_way || copies.owed_to(table).next().is_some())
}

fn decline(table: TableName, why: String, context: &mut SnapshotContext<'_>) {
    let copies = &context.spool.log.state.copies;
    let is_current = copies.current.as_ref().is_some_and(|it| it.table == table);
    let is_asked_for =
        is_current || copies.requested.contains(&table) || copies.owed_to(&table).next().is_some();
    if is_asked_for {
        records::change_copies(
            context.appendable(),
            vec![CopyChange::Declined(table.clone())],
        );
    }
    context.queue.waiting.remove(&table);
    if is_asked_for || context.spool.log.state.catalog.names(&table) {
        context
            .spool
            .notices
            .push_back(Notice::NotCopied { table, why });
    }
}
