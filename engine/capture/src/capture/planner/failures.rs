//! What each way for a connection to fail means: try again, try otherwise, or stop.

use binspool_log::storage::Update;
use binspool_mysql::position::{Position, SourceCursor};
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::{Flavor, ServerError};

use super::{ConnectionPlanner, DumpPurpose, Patterns, SchemaDiscovery};
use crate::capture::config::Config;
use crate::capture::follow::Follow;
use crate::capture::history;
use crate::capture::inspect::refusal;
use crate::notice::Abandonment;
use crate::transaction::Assembler;

/// After this many consecutive failures at one binlog position, the failure counts as permanent.
const MAX_REPEATED_FAILURES: u32 = 3;
const DUMP_FAILED: u16 = 1236;
const SAME_REPLICA_ID: u16 = 4052;

impl ConnectionPlanner {
    /// Returns why to connect again, or `None` if that is part of the plan, or the error to stop with.
    pub fn handle_failure(
        &mut self,
        failure: StreamError,
        dump: Option<(&DumpPurpose, Position)>,
        flavor: Option<Flavor>,
        config: &Config,
        assembler: &mut Assembler,
    ) -> Result<Option<String>, Error> {
        let follow = match &dump {
            Some((DumpPurpose::Follow(follow), _)) => Some(follow),
            _ => None,
        };
        let at = dump.as_ref().map_or(
            Position {
                file: String::new(),
                offset: 0,
            },
            |(_, at)| at.clone(),
        );
        match failure {
            StreamError::Connection(reason) => {
                // The server may come back with another history.
                self.compared = None;
                Ok(Some(reason))
            }
            StreamError::Fatal(error) => Err(error),
            StreamError::Unsuitable(error) => {
                self.unsuitable_servers += 1;
                // The first try after a disconnect goes to the same host again.
                match config.hosts.len() {
                    hosts if hosts > 1 && self.unsuitable_servers <= hosts => Ok(Some(error.cause)),
                    _ => Err(error),
                }
            }
            StreamError::UnmatchedPattern(error) => {
                assembler.abandon(Abandonment::NeedsSchema);
                let position = assembler.source().map(SourceCursor::position);
                self.patterns = Patterns::Unjudged;
                let is_again =
                    std::mem::replace(&mut self.unmatched_at, position.clone()) == position;
                if is_again { Err(error) } else { Ok(None) }
            }
            StreamError::UnknownTable(table, why) => {
                self.want_table(&table, &why, &at, assembler).map(|()| None)
            }
            StreamError::Corrupt(why) if self.count_failure(&at) => Err(Error::needs_person(
                format!("the server's binlog is unreadable at {at}: {why}"),
                "Check that file with mysqlbinlog. If it is damaged, point --source at a replica that has its own copy",
            )),
            StreamError::Corrupt(why) => Ok(Some(format!("at {at}, {why}"))),
            // An open transaction may be gone, with a crash of the server. The last commit must not be.
            StreamError::Diverged(_) if assembler.open_place().is_some() => {
                assembler.abandon(Abandonment::OtherHistory);
                Ok(None)
            }
            StreamError::Diverged(detail) => Err(history::diverged(&format!("at {at}, {detail}"))),
            StreamError::Refused(error)
                if error.code == SAME_REPLICA_ID
                    || error.message.contains("same server_uuid/server_id") =>
            {
                self.id_clashes = self.id_clashes.wrapping_add(1);
                Ok(Some("another replica has connected with the same server id, so binspool takes a new one".into()))
            }
            StreamError::Refused(error) if error.code == DUMP_FAILED => {
                let has_passed = follow.is_none_or(Follow::has_passed);
                let is_torn = flavor == Some(Flavor::MariaDb)
                    && error.message.contains("truncated in the middle");
                if matches!(dump, Some((DumpPurpose::Compare(_), _))) {
                    if !is_torn {
                        return self.dump_failed(&error, &at, false);
                    }
                    self.compared();
                    return Ok(None);
                }
                self.is_at_tear =
                    is_torn && has_passed && !matches!(dump, Some((DumpPurpose::Locate(_), _)));
                if assembler.open_place().is_some() && (is_torn || !has_passed) {
                    assembler.abandon(if has_passed {
                        Abandonment::Torn
                    } else {
                        Abandonment::OtherHistory
                    });
                }
                self.dump_failed(&error, &at, has_passed)
            }
            StreamError::Refused(error) => self.handle_failure(
                refusal(&error, &config.credentials.user),
                None,
                flavor,
                config,
                assembler,
            ),
        }
    }

    fn dump_failed(
        &mut self,
        error: &ServerError,
        at: &Position,
        has_passed: bool,
    ) -> Result<Option<String>, Error> {
        match (self.count_failure(at), has_passed) {
            (false, _) => Ok(Some(format!("the dump failed with {error}"))),
            (true, false) => Err(history::diverged(&format!(
                "it cannot go on where the log ends, and answers with {error}"
            ))),
            (true, true) => Err(Error::needs_person(
                format!("the server cannot send its binlog, and answers with {error}"),
                "Mend what it names, or point --source at a replica that has this history",
            )),
        }
    }

    /// Counts a failure, and says whether it has now reached the limit.
    fn count_failure(&mut self, at: &Position) -> bool {
        let count = self
            .repeated_failure
            .take()
            .filter(|(place, _)| place == at)
            .map_or(1, |(_, count)| count + 1);
        self.repeated_failure = Some((at.clone(), count));
        count >= MAX_REPEATED_FAILURES
    }

    /// A connection worked until it broke, so the failures before it no longer count.
    pub fn reset_failures(&mut self) {
        (self.repeated_failure, self.former_members) = (None, 0);
    }

    fn want_table(
        &mut self,
        table: &TableName,
        why: &str,
        at: &Position,
        assembler: &mut Assembler,
    ) -> Result<(), Error> {
        assembler.abandon(Abandonment::NeedsSchema);
        let Some(source) = assembler.source().cloned() else {
            return Ok(());
        };
        // The binlog contradicts the stored definition, so discovery must be free to replace it.
        let schema = vec![assembler.spool().log.state.catalog.distrust(
            table,
            assembler.spool().dialect,
            why,
        )];
        let position = source.position();
        assembler.update(Update::with_schema(source, schema));
        if self.discovered_at.as_ref() == Some(&position) {
            return Err(unknown_table(table, why, at));
        }
        self.discovery = Some(SchemaDiscovery::Wanted);
        Ok(())
    }
}

fn unknown_table(table: &TableName, why: &str, at: &Position) -> Error {
    Error::needs_person(
        format!("the columns of {table} are unknown at {at}: {why}"),
        "Pass --schema with its definition at that point (as mysqldump --no-data writes it), or leave it out with --exclude; \
         if the user cannot see the table, grant SELECT on it. Then start again on the same directory: nothing is lost",
    )
}
