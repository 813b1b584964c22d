//! What binlog transactions and snapshots share: the log that they append to, and how rows get there.

mod guard;
mod rows;

use std::collections::VecDeque;

use binspool_log::storage::LogWriter;
use binspool_mysql::position::{Position, SourceCursor};
use binspool_mysql::schema::Fallback;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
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

#[derive(Clone, Debug)]
pub struct Policy {
    pub filter: Filter,
    pub on_statement: OnStatement,
    /// Every sink can apply JSON edits to a document that the binlog lacks.
    pub sinks_apply_edits: bool,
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

    /// This offset of the current binlog file.
    pub fn position(&self, offset: u64) -> Position {
        let file = self.source().map(|source| source.file.clone());
        Position {
            file: file.unwrap_or_default(),
            offset,
        }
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
