//! Learns the table definitions that hold where the log ends, or where a new one begins.

use binspool_log::storage::Update;
use binspool_mysql::fault::Fault;
use binspool_mysql::position::{SourceCursor, compare_files};
use binspool_mysql::schema::{self, Catalog, CatalogQueries, Fallback};
use binspool_mysql::wire::DumpStart;
use binspool_types::error::Error;

use super::{Course, Purpose, Task};
use crate::capture::config::{Config, StartPoint};
use crate::capture::facts::Facts;
use crate::capture::scan::Scan;
use crate::notice::{Abandonment, Notice};
use crate::spool::Spooler;

/// Under DDL that never pauses, a log begins after this many tries with the definitions that it has.
const MAX_START_MOVES: u32 = 20;

pub(super) enum Survey {
    Wanted,
    Reading(Box<CatalogQueries>),
    Read(Catalog),
    Scanning(Box<Scan>),
}

impl Course {
    /// Takes the survey one step on. `None` once there is none to do.
    pub(super) fn survey(
        &mut self,
        cursor: &SourceCursor,
        facts: &Facts,
        config: &Config,
        spooler: &mut Spooler,
    ) -> Result<Option<Task>, Fault> {
        take_schema_file(cursor, facts, config, spooler)?;
        if spooler.source().is_none() {
            self.survey.get_or_insert(Survey::Wanted);
        }
        let new_queries =
            || CatalogQueries::new(facts.dialect).with_system_schemas_of(&config.filter);
        let mut scan = match self.survey.take() {
            None => return Ok(None),
            Some(Survey::Wanted) => return Ok(Some(self.read(Box::new(new_queries())))),
            Some(Survey::Reading(queries)) => return Ok(Some(self.read(queries))),
            Some(Survey::Read(today)) => {
                if today.table_names().next().is_none() {
                    spooler.notices.push_back(Notice::NoTables);
                }
                let scan = Box::new(Scan::new(today, cursor, facts));
                if !scan.is_done() {
                    spooler.notices.push_back(Notice::Scanning {
                        from: cursor.position(),
                        to: facts.end.clone(),
                    });
                }
                scan
            }
            Some(Survey::Scanning(scan)) => scan,
        };
        if std::mem::take(&mut self.is_at_tear)
            && let Some(next) = facts
                .files
                .iter()
                .find(|file| compare_files(file, &scan.cursor.file).is_gt())
        {
            scan.has_met_restart = true;
            scan.enter_file(next);
        }
        if !scan.is_done() {
            let SourceCursor { file, place, .. } = &scan.cursor;
            let offset = u32::try_from(place.offset).unwrap_or(place.seekable);
            let start = DumpStart::At {
                file: file.clone(),
                offset,
            };
            self.survey = Some(Survey::Scanning(scan));
            return Ok(Some(self.dump(start, Purpose::Scan, facts, config)));
        }
        // Nothing is promised of "now" until the log has begun, so it may as well be after the DDL.
        let is_now = spooler.source().is_none()
            && config
                .from
                .as_ref()
                .is_none_or(|from| *from == StartPoint::Now);
        let may_move = is_now && !scan.has_met_restart && self.start_moves < MAX_START_MOVES;
        let changed = scan
            .touched
            .changed()
            .find(|table| may_move && config.filter.captures(table))
            .cloned();
        if let Some(table) = changed {
            spooler.notices.push_back(Notice::StartMoved(table));
            (self.start, self.start_moves) = (Some(scan.cursor.clone()), self.start_moves + 1);
            let touched = scan.touched.tables().clone();
            return Ok(Some(self.read(Box::new(
                new_queries().again(scan.into_catalog(), &touched),
            ))));
        }
        spooler.abandon(Abandonment::NeedsSchema);
        self.surveyed_at = spooler.source().map(SourceCursor::position);
        let schema = spooler.log.state.catalog.missing_from(&scan.into_catalog());
        spooler.update(Update::with_schema(cursor.clone(), schema));
        // The server has said all it can, so what a table map says by itself is now the best there is.
        spooler.policy.fallback = Fallback::Metadata;
        spooler
            .notices
            .push_back(Notice::Surveyed(cursor.position()));
        Ok(None)
    }

    fn read(&mut self, queries: Box<CatalogQueries>) -> Task {
        self.survey = Some(Survey::Reading(queries));
        Task::ReadCatalog
    }
}

/// Fills the gaps of the catalog from `--schema`, unless this log has had that file before.
fn take_schema_file(
    cursor: &SourceCursor,
    facts: &Facts,
    config: &Config,
    spooler: &mut Spooler,
) -> Result<(), Error> {
    let Some(file) = &config.schema_file else {
        return Ok(());
    };
    let schema_file = Some(crc32fast::hash(file));
    if spooler.log.state.schema_file != schema_file {
        let given = schema::load_dump(file, facts.dialect)?;
        spooler.abandon(Abandonment::NeedsSchema);
        let schema = spooler.log.state.catalog.missing_from(&given);
        spooler.update(Update {
            schema_file,
            ..Update::with_schema(cursor.clone(), schema)
        });
    }
    Ok(())
}
