//! Learns the table definitions that hold where the log ends, or where a new one begins.

use binspool_log::storage::Update;
use binspool_mysql::position::{SourceCursor, compare_files};
use binspool_mysql::schema::{self, CatalogQueries, Fallback};
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::DumpStart;
use binspool_types::error::Error;

use super::{ConnectionPlanner, DumpPurpose, SchemaDiscovery, SessionTask};
use crate::capture::config::{Config, StartPoint};
use crate::capture::ddl_scan::DdlScan;
use crate::capture::facts::ServerFacts;
use crate::notice::{Abandonment, Notice};
use crate::transaction::Assembler;

/// Under DDL that never pauses, a log begins after this many tries with the definitions that it has.
const MAX_START_MOVES: u32 = 20;

impl ConnectionPlanner {
    /// Returns the next task of schema discovery, or `None` once there is none.
    pub(super) fn discover_schema(
        &mut self,
        cursor: &SourceCursor,
        facts: &ServerFacts,
        config: &Config,
        assembler: &mut Assembler,
    ) -> Result<Option<SessionTask>, StreamError> {
        take_schema_file(cursor, facts, config, assembler)?;
        let is_first = !std::mem::replace(&mut self.has_sought_details, true);
        let lacks_details = is_first
            && assembler
                .spool()
                .log
                .state
                .catalog
                .lacks_details(&config.filter);
        if assembler.source().is_none() || lacks_details {
            self.discovery.get_or_insert(SchemaDiscovery::Wanted);
        }
        let new_queries =
            || CatalogQueries::new(facts.dialect).with_system_schemas_of(&config.filter);
        let mut scan = match self.discovery.take() {
            None => return Ok(None),
            Some(SchemaDiscovery::Wanted) => return Ok(Some(self.read(Box::new(new_queries())))),
            Some(SchemaDiscovery::Reading(queries)) => return Ok(Some(self.read(queries))),
            Some(SchemaDiscovery::Read(today)) => {
                if today.table_names().next().is_none() {
                    assembler.notify(Notice::NoTables);
                }
                let scan = Box::new(DdlScan::new(today, cursor, facts));
                if !scan.is_done() {
                    assembler.notify(Notice::Scanning {
                        from: cursor.position(),
                        to: facts.end.clone(),
                    });
                }
                scan
            }
            Some(SchemaDiscovery::Scanning(scan)) => scan,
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
            self.discovery = Some(SchemaDiscovery::Scanning(scan));
            return Ok(Some(self.dump(start, DumpPurpose::Scan, facts, config)));
        }
        // Until the log has begun, "now" is not fixed, so the start can move past the DDL.
        let is_now = assembler.source().is_none()
            && config
                .from
                .as_ref()
                .is_none_or(|from| *from == StartPoint::Now);
        let may_move = is_now && !scan.has_met_restart && self.start_moves < MAX_START_MOVES;
        let changed = scan
            .redefined
            .changed()
            .find(|table| may_move && config.filter.captures(table))
            .cloned();
        if let Some(table) = changed {
            assembler.notify(Notice::StartMoved(table));
            (self.start, self.start_moves) = (Some(scan.cursor.clone()), self.start_moves + 1);
            let redefined = scan.redefined.tables().clone();
            return Ok(Some(self.read(Box::new(
                new_queries().again(scan.into_catalog(), &redefined),
            ))));
        }
        // The scan may have met a torn transaction, which the next dump meets again.
        self.repeated_failure = None;
        assembler.abandon(Abandonment::NeedsSchema);
        self.discovered_at = assembler.source().map(SourceCursor::position);
        let schema = assembler
            .spool()
            .log
            .state
            .catalog
            .missing_from(&scan.into_catalog(), &config.filter);
        assembler.update(Update::with_schema(cursor.clone(), schema));
        // Discovery is complete, so a table that is still unknown may go by its table map's metadata.
        assembler.spool_mut().policy.fallback = Fallback::Metadata;
        assembler.notify(Notice::SchemaDiscovered(cursor.position()));
        Ok(None)
    }

    fn read(&mut self, queries: Box<CatalogQueries>) -> SessionTask {
        self.discovery = Some(SchemaDiscovery::Reading(queries));
        SessionTask::ReadCatalog
    }
}

/// Fills the gaps of the catalog from `--schema`, unless this log has had that file before.
fn take_schema_file(
    cursor: &SourceCursor,
    facts: &ServerFacts,
    config: &Config,
    assembler: &mut Assembler,
) -> Result<(), Error> {
    let Some(file) = &config.schema_file else {
        return Ok(());
    };
    let schema_file = Some(crc32fast::hash(file));
    if assembler.spool().log.state.schema_file != schema_file {
        let given = schema::load_dump(file, facts.dialect)?;
        assembler.abandon(Abandonment::NeedsSchema);
        let schema = assembler
            .spool()
            .log
            .state
            .catalog
            .missing_from(&given, &config.filter);
        assembler.update(Update {
            schema_file,
            ..Update::with_schema(cursor.clone(), schema)
        });
    }
    Ok(())
}
