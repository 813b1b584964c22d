//! Query events, and the events that say changes are missing.

use binspool_log::storage::RecordKind;
use binspool_mysql::binlog::Origin;
use binspool_mysql::binlog::query::Query;
use binspool_mysql::position::Position;
use binspool_mysql::schema::{self, Ddl, Fallback, QueryMeaning};
use binspool_mysql::sql::PlainStatement;
use binspool_mysql::stream_error::StreamError;
use binspool_types::change::{Statement, StatementKind};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::simulation::{self, RareStep};
use binspool_types::xa::XaId;

use super::context::TransactionContext;
use super::group::Ending;
use super::unlogged;
use crate::spool::Spool;

const ROW_FORMAT: &str = "Set binlog_format=ROW on the server and in the session that wrote it";
const START_AFTER: &str =
    "Capture into a new directory with --snapshot, and with --from set after this point";

pub(super) fn handle_query(
    transaction: &mut TransactionContext<'_>,
    origin: &Origin,
    query: &Query<'_>,
) -> Result<(), StreamError> {
    let TransactionContext { group, spool, .. } = transaction;
    let mut ending = Ending::Commit { xid: None };
    let was_open = group.open;
    match schema::interpret(
        query,
        spool.dialect,
        &spool.log.state.catalog,
        &spool.policy.filter,
    ) {
        QueryMeaning::Plain(PlainStatement::Begin | PlainStatement::XaStart) => group.open = true,
        QueryMeaning::Plain(PlainStatement::Commit) => group.open = false,
        // MariaDB ends a failed `CREATE OR REPLACE` with a ROLLBACK after its DROP, and that table stays dropped.
        QueryMeaning::Plain(PlainStatement::Rollback) if group.has_dropped_table => {
            group.open = false
        }
        QueryMeaning::Plain(PlainStatement::Rollback) => {
            (group.open, ending) = (false, Ending::Rollback)
        }
        _ if group.repeated => {}
        QueryMeaning::Plain(PlainStatement::XaEnd | PlainStatement::Other) => {}
        QueryMeaning::Plain(PlainStatement::Savepoint(name)) => {
            group.set_savepoint(name, &mut spool.log)
        }
        QueryMeaning::Plain(PlainStatement::RollbackTo(name)) => {
            let recent = group.savepoints.find_recent(&name);
            let recent =
                recent.filter(|_| group.open && !simulation::takes(RareStep::SavepointSearch));
            if let Some(savepoint) = recent {
                transaction.roll_back_to(savepoint);
            } else if !group.open || !group.savepoints.search(name, &mut spool.log) {
                return Err(unknown_savepoint(&spool.position(origin.offset)).into());
            }
        }
        QueryMeaning::Plain(PlainStatement::XaRollback(id)) => {
            ending = Ending::Resolve { id, commits: None }
        }
        QueryMeaning::Plain(PlainStatement::XaCommit(id)) => {
            ending = commit_prepared(transaction, origin, id)?
        }
        QueryMeaning::Notes(notes) => group.change_schema(notes, &mut spool.log.state.catalog),
        QueryMeaning::Ddl(ddl) => handle_ddl(transaction, origin, query, ddl)?,
        QueryMeaning::Plain(PlainStatement::Dml { tables }) => handle_dml(spool, origin, tables)?,
    }
    let group = &mut transaction.group;
    if !group.open {
        group.event.ending = Some(ending);
        if !was_open {
            group.signing.sign_statement(origin.header.timestamp);
        }
    }
    Ok(())
}

fn commit_prepared(
    transaction: &mut TransactionContext<'_>,
    origin: &Origin,
    id: XaId,
) -> Result<Ending, StreamError> {
    let TransactionContext {
        group,
        spool,
        snapshots,
        ..
    } = transaction;
    let commits = spool.log.state.prepared.get(&id).cloned();
    let why_missing = match &commits {
        None => Some("its rows lie before the starting point, where it was prepared"),
        Some(prepared) => prepared
            .filtered_by
            .filter(|&digest| digest != spool.filter_digest())
            .map(|_| "other filters kept some of its rows out when it was prepared"),
    };
    if let Some(why) = why_missing
        && !snapshots.recopy_after_xa(&id, spool, &mut group.snapshot)
    {
        spool.report_missing_rows(
            origin.offset,
            format!("the XA transaction {id} commits, but {why}"),
            "To get them, pass --snapshot with no --snapshot-exclude, or start anew from a point before its XA PREPARE",
        )?;
    }
    Ok(Ending::Resolve { id, commits })
}

fn handle_dml(
    spool: &mut Spool,
    origin: &Origin,
    tables: Option<Vec<TableName>>,
) -> Result<(), Error> {
    let changed = match tables.map(|tables| {
        tables
            .into_iter()
            .find(|table| spool.policy.filter.captures(table))
    }) {
        Some(None) => return Ok(()),
        Some(Some(table)) => table.to_string(),
        None => "tables that binspool cannot tell, as through a trigger, a view or a function,"
            .to_owned(),
    };
    spool.report_missing_rows(
        origin.offset,
        format!("a change of {changed} was logged as a statement, not as rows"),
        ROW_FORMAT,
    )
}

fn handle_ddl(
    transaction: &mut TransactionContext<'_>,
    origin: &Origin,
    query: &Query<'_>,
    mut ddl: Ddl,
) -> Result<(), StreamError> {
    let TransactionContext {
        group,
        spool,
        tables,
        snapshots,
    } = transaction;
    group.has_dropped_table |= ddl.kind == StatementKind::DropTable;
    // No rows may follow, as in an empty `CREATE ... SELECT` or a failed `CREATE OR REPLACE`.
    if group.signing.signature().is_none() {
        group.signing.sign_statement(origin.header.timestamp);
    }
    if !ddl.changes.is_empty() {
        tables.follow_ddl(&ddl.changes);
        group.change_schema(
            std::mem::take(&mut ddl.changes),
            &mut spool.log.state.catalog,
        );
    }
    snapshots.follow_ddl(&ddl, spool, &mut group.snapshot);
    let filter = &spool.policy.filter;
    let is_about_database = ddl.tables.is_empty();
    ddl.tables.retain(|table| filter.captures(table));
    ddl.schema.retain(|table| filter.captures(table));
    let mut is_emitted = ddl.applies
        && if is_about_database {
            filter.captures_database(&ddl.db)
        } else {
            !ddl.tables.is_empty()
        };
    let subject = || {
        ddl.tables
            .first()
            .map_or(ddl.db.clone(), TableName::to_string)
    };
    if is_emitted && ddl.copies_rows {
        spool.report_missing_rows(
            origin.offset,
            format!(
                "the rows that {} was created with were logged as a statement",
                subject()
            ),
            ROW_FORMAT,
        )?;
    }
    let is_guessing = spool.policy.fallback == Fallback::Positional;
    if is_emitted && ddl.may_be_temporary && ddl.kind == StatementKind::Truncate && !is_guessing {
        let what = format!(
            "a session that is older than the log truncated {}, or a temporary table of that name",
            subject()
        );
        spool.report_missing_rows(origin.offset, what, "Resnapshot that table")?;
        is_emitted = false;
    }
    if is_emitted && query.truncated {
        spool.report_missing_rows(
            origin.offset,
            format!("the DDL on {} is longer than 1 MiB", subject()),
            "Apply it to the targets by hand",
        )?;
        is_emitted = false;
    }
    if is_emitted {
        group
            .snapshot
            .copies
            .extend(unlogged::complete(&mut ddl, origin.offset, spool)?);
        group.begin(&mut spool.log);
        group.changes += 1;
        let statement = Statement {
            kind: ddl.kind,
            db: ddl.tables.first().map_or(ddl.db, |table| table.db.clone()),
            tables: ddl.tables,
            default_db: query.default_db.to_string(),
            sql: ddl.sql,
            sql_mode: ddl.sql_mode,
            session: Some(ddl.session),
            schema: ddl.schema,
            position: origin.offset,
            timestamp: origin.header.timestamp,
        };
        spool.log.json(RecordKind::Statement, &statement);
    }
    Ok(())
}

pub(super) fn unknown_savepoint(at: &Position) -> Error {
    Error::needs_person(
        format!("at {at}, a transaction rolls back to a savepoint that the binlog does not hold"),
        START_AFTER,
    )
}

pub(super) fn incident(at: &Position, message: &str) -> Error {
    Error::needs_person(
        format!(
            "at {at}, an INCIDENT event says that the server failed to log changes ({message})"
        ),
        START_AFTER,
    )
}

pub(super) fn unknown_event(at: &Position, event_kind: u8) -> Error {
    let name = match event_kind {
        6..=12 | 20..=22 => " (from before MySQL 5.1.16)",
        _ => "",
    };
    Error::needs_person(
        format!(
            "at {at}, the event type {event_kind}{name} is not supported, and the server has not marked it ignorable"
        ),
        "Use a later binspool; the log goes on from here",
    )
}
