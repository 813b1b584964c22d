//! Query events, and the events that say changes are missing.

use binspool_log::storage::Kind;
use binspool_mysql::binlog::Origin;
use binspool_mysql::binlog::query::Query;
use binspool_mysql::fault::Fault;
use binspool_mysql::position::Position;
use binspool_mysql::schema::{self, Ddl, Fallback, Meaning};
use binspool_mysql::sql::Plain;
use binspool_types::change::{Statement, StatementKind};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::xa::XaId;

use super::group::Ending;
use super::{NO_GROUP, OnStatement, Spooler};
use crate::notice::Notice;

const ROW_FORMAT: &str = "Set binlog_format=ROW on the server and in the session that wrote it";
const START_AFTER: &str =
    "Capture into a new directory with --snapshot, and with --from set after this point";

impl Spooler {
    pub(super) fn handle_query(&mut self, origin: &Origin, query: &Query<'_>) -> Result<(), Fault> {
        // Before 5.7, no event announces a transaction without a GTID.
        if self.group.is_none() {
            self.start_group(origin, None, false)?;
        }
        let group = self.group.as_mut().ok_or(NO_GROUP)?;
        let mut ending = Ending::Commit { xid: None };
        let was_open = group.open;
        match schema::interpret(
            query,
            self.dialect,
            &self.log.state.catalog,
            &self.policy.filter,
        ) {
            Meaning::Plain(Plain::Begin | Plain::XaStart) => group.open = true,
            Meaning::Plain(Plain::Commit) => group.open = false,
            // MariaDB logs the DROP of a failed `CREATE OR REPLACE` so, and that table stays dropped.
            Meaning::Plain(Plain::Rollback) if group.has_dropped_table => group.open = false,
            Meaning::Plain(Plain::Rollback) => (group.open, ending) = (false, Ending::Rollback),
            _ if group.repeated => {}
            Meaning::Plain(Plain::XaEnd | Plain::Other) => {}
            Meaning::Plain(Plain::Savepoint(name)) => group.set_savepoint(name, &mut self.log),
            Meaning::Plain(Plain::RollbackTo(name)) => {
                if let Some(savepoint) = group.recent_savepoint(&name).filter(|_| group.open) {
                    self.cut_back_to(savepoint);
                } else if !group.open || !group.seek_savepoint(name, &mut self.log) {
                    return Err(unknown_savepoint(&self.position(origin.offset)).into());
                }
            }
            Meaning::Plain(Plain::XaRollback(id)) => ending = Ending::Resolve { id, commits: None },
            Meaning::Plain(Plain::XaCommit(id)) => ending = self.commit_prepared(origin, id)?,
            Meaning::Notes(notes) => group.change_schema(notes, &mut self.log.state.catalog),
            Meaning::Ddl(ddl) => self.handle_ddl(origin, query, ddl)?,
            Meaning::Plain(Plain::Dml { tables }) => self.handle_dml(origin, tables)?,
        }
        if let Some(group) = self.group.as_mut().filter(|group| !group.open) {
            group.ending = Some(ending);
            if !was_open {
                group.sign_statement(origin.header.timestamp);
            }
        }
        Ok(())
    }

    fn commit_prepared(&mut self, origin: &Origin, id: XaId) -> Result<Ending, Fault> {
        let commits = self.log.state.prepared.get(&id).cloned();
        let why_missing = match &commits {
            None => Some("its rows lie before the starting point, where it was prepared"),
            Some(prepared) => prepared
                .filtered_by
                .filter(|&digest| digest != self.filter_digest)
                .map(|_| "other filters kept some of its rows out when it was prepared"),
        };
        if let Some(why) = why_missing
            && !self.copy_after_xa(&id)
        {
            self.miss_rows(
                origin,
                format!("the XA transaction {id} commits, but {why}"),
                "To get them, pass --snapshot with no --snapshot-exclude, or start anew from a point before its XA PREPARE",
            )?;
        }
        Ok(Ending::Resolve { id, commits })
    }

    fn handle_dml(&mut self, origin: &Origin, tables: Option<Vec<TableName>>) -> Result<(), Fault> {
        let changed = match tables.map(|tables| {
            tables
                .into_iter()
                .find(|table| self.policy.filter.captures(table))
        }) {
            Some(None) => return Ok(()),
            Some(Some(table)) => table.to_string(),
            None => "tables that binspool cannot tell, as through a trigger, a view or a function,"
                .to_owned(),
        };
        self.miss_rows(
            origin,
            format!("a change of {changed} was logged as a statement, not as rows"),
            ROW_FORMAT,
        )
    }

    fn handle_ddl(
        &mut self,
        origin: &Origin,
        query: &Query<'_>,
        mut ddl: Ddl,
    ) -> Result<(), Fault> {
        let group = self.group.as_mut().ok_or(NO_GROUP)?;
        group.has_dropped_table |= ddl.kind == StatementKind::DropTable;
        if !ddl.changes.is_empty() {
            group.change_schema(
                std::mem::take(&mut ddl.changes),
                &mut self.log.state.catalog,
            );
            self.tables.forget_definitions();
        }
        self.follow_fates(&ddl);
        let filter = &self.policy.filter;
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
            self.miss_rows(
                origin,
                format!(
                    "the rows that {} was created with were logged as a statement",
                    subject()
                ),
                ROW_FORMAT,
            )?;
        }
        let is_guessing = self.policy.fallback == Fallback::Positional;
        if is_emitted && ddl.may_be_temporary && ddl.kind == StatementKind::Truncate && !is_guessing
        {
            self.miss_rows(
                origin,
                format!("a session that is older than the log truncated {}, or a temporary table of that name", subject()),
                "Resnapshot that table",
            )?;
            is_emitted = false;
        }
        if is_emitted && query.truncated {
            self.miss_rows(
                origin,
                format!("the DDL on {} is longer than 1 MiB", subject()),
                "Apply it to the targets by hand",
            )?;
            is_emitted = false;
        }
        let group = self.group.as_mut().ok_or(NO_GROUP)?;

        if is_emitted {
            group.begin(&mut self.log);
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
            self.log.json(Kind::Statement, &statement);
        }
        Ok(())
    }

    /// A captured table has changed, or may have, and the binlog does not say how.
    pub(super) fn miss_rows(
        &mut self,
        origin: &Origin,
        what: String,
        remedy: &str,
    ) -> Result<(), Fault> {
        let at = self.position(origin.offset);
        match self.policy.on_statement {
            OnStatement::Stop => {
                let remedy =
                    format!("{remedy}. To go on without this change, pass --on-statement skip");
                Err(Error::needs_person(format!("at {at}, {what}"), remedy).into())
            }
            OnStatement::Skip => {
                self.notices.push_back(Notice::Skipped { at, what });
                Ok(())
            }
        }
    }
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
