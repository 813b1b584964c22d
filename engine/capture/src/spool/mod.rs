//! What binlog transactions and snapshots share: the log that they append to, and how rows get there.

mod guard;
mod rows;

use std::collections::VecDeque;

use binspool_log::storage::LogWriter;
use binspool_mysql::position::{Position, SourceCursor};
use binspool_mysql::schema::Fallback;
use binspool_types::change::OnUnlogged;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use binspool_types::server::ServerVersion;

pub(crate) use self::guard::{RowGuard, RowProblem};
pub(crate) use self::rows::RowSpool;
use crate::notice::Notice;

/// What to do about a change of a captured table whose rows are not in the binlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnStatement {
    #[default]
    Stop,
    Skip,
}

/// What capture knows of a sink.
#[derive(Clone, Debug)]
pub struct SinkProfile {
    pub name: String,
    pub filter: Filter,
    /// The sink keeps a copy of the tables. Otherwise it is a feed of changes.
    pub is_copy: bool,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub filter: Filter,
    pub on_statement: OnStatement,
    pub on_unlogged: OnUnlogged,
    pub sinks: Vec<SinkProfile>,
    /// Every sink can apply JSON edits to a document that the binlog lacks.
    pub sinks_apply_edits: bool,
    pub keeps_sql: bool,
    pub fallback: Fallback,
    /// Pass over transactions whose GTID the log holds.
    pub skips_repeats: bool,
    /// The tables that `--snapshot` copies.
    pub copies: Option<Filter>,
}

/// The open log, with what its writers know of the source and the options.
pub struct Spool {
    pub log: LogWriter,
    pub policy: Policy,
    pub notices: VecDeque<Notice>,
    pub dialect: Dialect,
    /// The Galera node that the dump comes from.
    pub node: Option<String>,
    filter_digest: u32,
}

impl Spool {
    pub fn new(log: LogWriter, policy: Policy) -> Self {
        Self {
            log,
            filter_digest: policy.filter.digest(),
            policy,
            notices: VecDeque::new(),
            // Each file's format description gives the version before any event needs it.
            dialect: Dialect {
                version: ServerVersion::parse(""),
                lower_case_table_names: 0,
            },
            node: None,
        }
    }

    pub fn filter_digest(&self) -> u32 {
        self.filter_digest
    }

    /// Where the last whole transaction, or the last event between two, ends.
    pub fn source(&self) -> Option<&SourceCursor> {
        self.log.state.source.as_ref()
    }

    pub fn has_reached(&self, position: &Position) -> bool {
        self.source()
            .is_some_and(|it| position.is_reached_at(&it.file, it.place.offset))
    }

    /// This offset of the current binlog file.
    pub fn position(&self, offset: u64) -> Position {
        let file = self.source().map(|source| source.file.clone());
        Position {
            file: file.unwrap_or_default(),
            offset,
        }
    }

    /// Says whether the table is to be copied again. `why` is a clause about it.
    pub fn report_unlogged(
        &mut self,
        offset: u64,
        table: &TableName,
        why: &str,
    ) -> Result<bool, Error> {
        let at = self.position(offset);
        let what = format!("the binlog lacks changes of {table}: {why}");
        match self.policy.on_unlogged {
            OnUnlogged::Copy => self.notices.push_back(Notice::CopyingAgain(what)),
            OnUnlogged::Skip => self.notices.push_back(Notice::Skipped { at, what }),
            OnUnlogged::Stop => {
                return Err(Error::needs_person(
                    format!("at {at}, {what}"),
                    "Pass --on-unlogged copy to have the table copied again, or skip to go on without",
                ));
            }
        }
        Ok(self.policy.on_unlogged == OnUnlogged::Copy)
    }

    /// A captured table has changed, or may have, and the binlog does not say how.
    pub fn report_missing_rows(
        &mut self,
        offset: u64,
        what: String,
        remedy: &str,
    ) -> Result<(), Error> {
        let at = self.position(offset);
        match self.policy.on_statement {
            OnStatement::Stop => Err(Error::needs_person(
                format!("at {at}, {what}"),
                format!("{remedy}. To go on without this change, pass --on-statement skip"),
            )),
            OnStatement::Skip => {
                self.notices.push_back(Notice::Skipped { at, what });
                Ok(())
            }
        }
    }
}
