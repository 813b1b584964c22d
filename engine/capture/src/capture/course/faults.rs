//! What each way for a connection to fail means: try again, try otherwise, or stop.

use binspool_log::storage::Update;
use binspool_mysql::fault::Fault;
use binspool_mysql::position::{Position, SourceCursor};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::{Flavor, ServerError};

use super::{Course, Patterns, Purpose, Survey};
use crate::capture::config::Config;
use crate::capture::follow::Follow;
use crate::capture::history;
use crate::capture::inspect::refusal;
use crate::notice::Abandonment;
use crate::spool::Spooler;

/// The same failure at the same place this many times in a row is no accident.
const STRIKES: u32 = 3;
const DUMP_FAILED: u16 = 1236;
const SAME_REPLICA_ID: u16 = 4052;

impl Course {
    /// Returns why to connect again, or `None` if that is part of the plan, or the error to stop with.
    pub fn handle_fault(
        &mut self,
        fault: Fault,
        dump: Option<(&Purpose, Position)>,
        flavor: Option<Flavor>,
        config: &Config,
        spooler: &mut Spooler,
    ) -> Result<Option<String>, Error> {
        let follow = match &dump {
            Some((Purpose::Follow(follow), _)) => Some(follow),
            _ => None,
        };
        let at = dump.as_ref().map_or(
            Position {
                file: String::new(),
                offset: 0,
            },
            |(_, at)| at.clone(),
        );
        match fault {
            Fault::Link(reason) => Ok(Some(reason)),
            Fault::Fatal(error) => Err(error),
            Fault::Unfit(error) => {
                self.unfit_servers += 1;
                // The first try after a fall goes to the same host again.
                match config.hosts.len() {
                    hosts if hosts > 1 && self.unfit_servers <= hosts => Ok(Some(error.cause)),
                    _ => Err(error),
                }
            }
            Fault::UnmatchedPattern(error) => {
                spooler.abandon(Abandonment::NeedsSchema);
                let position = spooler.source().map(SourceCursor::position);
                self.patterns = Patterns::Unjudged;
                let is_again =
                    std::mem::replace(&mut self.unmatched_at, position.clone()) == position;
                if is_again { Err(error) } else { Ok(None) }
            }
            Fault::UnknownTable(table, why) => {
                self.want_table(&table, &why, &at, spooler).map(|()| None)
            }
            Fault::Corrupt(why) if self.strike(&at) => Err(Error::needs_person(
                format!("the server's binlog is unreadable at {at}: {why}"),
                "Check that file with mysqlbinlog. If it is damaged, point --source at a replica that has its own copy",
            )),
            Fault::Corrupt(why) => Ok(Some(format!("at {at}, {why}"))),
            // An open transaction may be gone, with a crash of the server. The last commit must not be.
            Fault::Diverged(_) if spooler.open_place().is_some() => {
                spooler.abandon(Abandonment::OtherHistory);
                Ok(None)
            }
            Fault::Diverged(detail) => Err(history::diverged(&format!("at {at}, {detail}"))),
            Fault::Refused(error)
                if error.code == SAME_REPLICA_ID
                    || error.message.contains("same server_uuid/server_id") =>
            {
                self.id_clashes = self.id_clashes.wrapping_add(1);
                Ok(Some("another replica has connected with the same server id, so binspool takes a new one".into()))
            }
            Fault::Refused(error) if error.code == DUMP_FAILED => {
                let has_passed = follow.is_none_or(Follow::has_passed);
                let is_torn = flavor == Some(Flavor::MariaDb)
                    && error.message.contains("truncated in the middle");
                if matches!(dump, Some((Purpose::Compare(_), _))) {
                    if !is_torn {
                        return self.dump_failed(&error, &at, false);
                    }
                    self.compared();
                    return Ok(None);
                }
                self.is_at_tear =
                    is_torn && has_passed && !matches!(dump, Some((Purpose::Locate(_), _)));
                if spooler.open_place().is_some() && (is_torn || !has_passed) {
                    spooler.abandon(if has_passed {
                        Abandonment::Torn
                    } else {
                        Abandonment::OtherHistory
                    });
                }
                self.dump_failed(&error, &at, has_passed)
            }
            Fault::Refused(error) => self.handle_fault(
                refusal(&error, &config.credentials.user),
                None,
                flavor,
                config,
                spooler,
            ),
        }
    }

    fn dump_failed(
        &mut self,
        error: &ServerError,
        at: &Position,
        has_passed: bool,
    ) -> Result<Option<String>, Error> {
        match (self.strike(at), has_passed) {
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

    /// Counts a failure, and says whether it was the last that is put up with.
    fn strike(&mut self, at: &Position) -> bool {
        let count = self
            .strikes
            .take()
            .filter(|(place, _)| place == at)
            .map_or(1, |(_, count)| count + 1);
        self.strikes = Some((at.clone(), count));
        count >= STRIKES
    }

    /// A connection worked until it fell, so what went wrong before it has passed.
    pub fn forgive(&mut self) {
        (self.strikes, self.former_members) = (None, 0);
    }

    fn want_table(
        &mut self,
        table: &TableName,
        why: &str,
        at: &Position,
        spooler: &mut Spooler,
    ) -> Result<(), Error> {
        spooler.abandon(Abandonment::NeedsSchema);
        let Some(source) = spooler.source().cloned() else {
            return Ok(());
        };
        // A definition that the binlog contradicts must make way for a better one.
        let schema = vec![
            spooler
                .log
                .state
                .catalog
                .distrust(table, spooler.dialect(), why),
        ];
        let position = source.position();
        spooler.update(Update::with_schema(source, schema));
        if self.surveyed_at.as_ref() == Some(&position) {
            return Err(unknown_table(table, why, at));
        }
        self.survey = Some(Survey::Wanted);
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
