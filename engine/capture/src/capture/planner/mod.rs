//! Decides what each connection is for, and what to do when one fails.
//!
//! A new log finds its position, discovers the schema there, and then follows the binlog. It compares and
//! locates again when the server changes, and discovers again when rows come for an unknown table.

mod discovery;
mod failures;
mod patterns;
mod points;

use std::time::Duration;

use binspool_log::storage::Update;
use binspool_mysql::position::{Position, SourceCursor};
use binspool_mysql::schema::{Catalog, CatalogQueries};
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{DumpRequest, DumpStart};
use binspool_types::gtid::GtidSet;
use binspool_types::simulation::{self, Window};

use self::patterns::Patterns;
use super::compare::Comparison;
use super::config::{Config, StartPoint};
use super::database_filters::DatabaseFilters;
use super::ddl_scan::DdlScan;
use super::facts::ServerFacts;
use super::follow::Follow;
use super::history::{self, ResumeMethod};
use super::locate::Locator;
use super::status::Risks;
use crate::notice::{Abandonment, Notice};
use crate::transaction::Assembler;

/// A locating dump learns from a heartbeat that it has reached the end.
const QUICK_HEARTBEAT: Duration = Duration::from_millis(20);

pub(super) enum SessionTask {
    /// The queries outlive their connections, so the planner holds them.
    ReadCatalog,
    Dump(DumpRequest, Box<DumpPurpose>),
}

pub(super) enum DumpPurpose {
    Compare(Comparison),
    Locate(Locator),
    /// The scan outlives its connections, so the planner holds it.
    Scan,
    Follow(Follow),
}

enum SchemaDiscovery {
    Wanted,
    Reading(Box<CatalogQueries>),
    Read(Catalog),
    Scanning(Box<DdlScan>),
}

/// `--until end`, fixed at the first connection.
struct SourceEnd {
    server: (String, Option<String>),
    position: Position,
    gtids: GtidSet,
}

#[derive(Default)]
pub(super) struct ConnectionPlanner {
    /// Where a new log will begin, once its tables are known.
    start: Option<SourceCursor>,
    start_moves: u32,
    discovery: Option<SchemaDiscovery>,
    /// Where the last discovery began that rows of an unknown table had asked for.
    discovered_at: Option<Position>,
    /// Whether this process has looked for definitions that lack their foreign keys.
    has_sought_details: bool,
    patterns: Patterns,
    /// The database filters of the server that the patterns were checked against.
    database_filters: DatabaseFilters,
    /// Where rows last came for a table whose `--exclude-column` pattern matches no column.
    unmatched_at: Option<Position>,
    /// The server that the last transaction is being compared with, and whether that is done.
    compared: Option<((String, Option<String>), bool)>,
    /// The log's GTIDs in the domains that the server lacks, kept while a dump locates the position.
    unlisted: GtidSet,
    /// The dump ended in a transaction that a MariaDB crash truncated. Only a new dump gets past it.
    is_at_tear: bool,
    header_matched: bool,
    source_end: Option<SourceEnd>,
    repeated_failure: Option<(Position, u32)>,
    unsuitable_servers: usize,
    /// How many servers in a row have left their cluster.
    former_members: usize,
    /// The risks of the server that was inspected last.
    pub risks: Risks,
    id_clashes: u32,
}

impl ConnectionPlanner {
    /// The log was opened anew, and may end elsewhere than it did.
    pub fn restart(&mut self) {
        *self = Self {
            source_end: self.source_end.take(),
            start: self.start.take(),
            id_clashes: self.id_clashes,
            ..Self::default()
        };
    }

    pub fn scan(&mut self) -> Option<&mut DdlScan> {
        match &mut self.discovery {
            Some(SchemaDiscovery::Scanning(scan)) => Some(scan),
            _ => None,
        }
    }

    pub fn queries(&mut self) -> Option<&mut CatalogQueries> {
        match (&mut self.discovery, &mut self.patterns) {
            (Some(SchemaDiscovery::Reading(queries)), _) | (None, Patterns::Reading(queries)) => {
                Some(queries)
            }
            _ => None,
        }
    }

    /// The queries are all answered.
    pub fn catalog_read(&mut self) {
        match self.discovery.take() {
            Some(SchemaDiscovery::Reading(queries)) => {
                self.discovery = Some(SchemaDiscovery::Read(queries.finish()))
            }
            other => {
                self.discovery = other;
                self.patterns.finish_reading();
            }
        }
    }

    pub fn header_matched(&mut self) {
        self.header_matched = true;
    }

    pub fn compared(&mut self) {
        if let Some((_, is_done)) = &mut self.compared {
            *is_done = true;
        }
    }

    pub fn located(&mut self, mut cursor: SourceCursor, assembler: &mut Assembler) {
        (self.is_at_tear, self.header_matched) = (false, false);
        if self.discovery.is_some() {
            self.discovery = Some(SchemaDiscovery::Wanted);
        }
        // Another server may still list them, and must not send their transactions again.
        let unlisted = std::mem::take(&mut self.unlisted);
        unlisted
            .latest()
            .for_each(|gtid| cursor.gtids.insert(&gtid));
        cursor.deleted_domains = unlisted.domains().collect();
        let Some(source) = assembler.source() else {
            self.start = Some(cursor);
            return;
        };
        // A deleted domain that is made anew gives its GTIDs to other transactions.
        cursor.last_signed =
            (source.last_signed.clone()).filter(|last| cursor.gtids.contains(&last.gtid));
        let other_node = cursor
            .node
            .clone()
            .filter(|node| source.node.as_ref().is_some_and(|old| old != node));
        assembler.abandon(Abandonment::OtherHistory);
        assembler
            .spool_mut()
            .notices
            .extend(other_node.map(Notice::OtherNode));
        assembler.notify(Notice::Located(cursor.position()));
        simulation::enter(Window::Relocated);
        assembler.update(Update::moving_to(cursor));
    }

    pub fn next_task(
        &mut self,
        facts: &ServerFacts,
        config: &Config,
        assembler: &mut Assembler,
    ) -> Result<SessionTask, StreamError> {
        let hosts = config.hosts.len();
        history::check_failover(facts, hosts)?;
        // When every host has left, what this one holds is still worth reading.
        if !facts.has_left_cluster {
            self.former_members = 0;
        } else if hosts > 1 && self.former_members <= hosts {
            self.former_members += 1;
            return Err(StreamError::Connection(
                "the server has left its cluster".into(),
            ));
        }
        assembler.spool_mut().dialect.lower_case_table_names = facts.dialect.lower_case_table_names;
        (assembler.spool_mut().node, self.unsuitable_servers) = (facts.node(), 0);
        self.risks = Risks {
            omits_updates: facts.omits_updates,
            cluster: facts.cluster.filter(|_| hosts > 1),
        };
        let had_end = self.source_end.is_some();
        let until = self.until(facts, config)?;
        let cursor = match assembler.source().or(self.start.as_ref()) {
            Some(cursor) => cursor.clone(),
            None => match config.from.as_ref().unwrap_or(&StartPoint::Now) {
                StartPoint::Now if !facts.has_gtids => self
                    .start
                    .insert(SourceCursor {
                        gtids: facts.executed.clone(),
                        ..facts.cursor_at(&facts.end)
                    })
                    .clone(),
                point => return self.locate_start(point, facts, config),
            },
        };
        let method = history::resume_method(&cursor, facts);
        // A server that is behind the log, or is not its source, cannot say where `--until end` lies.
        self.source_end.take_if(|_| method.is_err() && !had_end);
        match method? {
            ResumeMethod::ByGtids(gtids) => {
                return Ok(self.go_by_gtids(&cursor, &gtids, facts, config));
            }
            ResumeMethod::ByPosition if self.is_at_tear && self.scan().is_none() => {
                let gtids = history::gtids_for(&cursor, facts)?;
                return Ok(self.go_by_gtids(&cursor, &gtids, facts, config));
            }
            // A position that GTIDs have found has no last event that the dump could compare.
            ResumeMethod::ByPosition if history::lacks_last_event(&cursor, facts) => {
                history::check_gtids_in_place(&cursor, facts)?;
                if let Some(task) = self.compare(&cursor, facts, config) {
                    return Ok(task);
                }
            }
            ResumeMethod::ByPosition => {}
        }
        if let Some(task) = self.discover_schema(&cursor, facts, config, assembler)? {
            return Ok(task);
        }
        if self.database_filters != facts.database_filters {
            (self.database_filters, self.patterns) =
                (facts.database_filters.clone(), Patterns::Unjudged);
        }
        if !self.patterns.judge(facts, config, assembler)? {
            return Ok(SessionTask::ReadCatalog);
        }
        assembler
            .spool()
            .log
            .state
            .catalog
            .check_exclusions(&config.filter)?;
        let sessions = assembler
            .spool()
            .log
            .state
            .catalog
            .note_new_session(facts.session);
        assembler.note(sessions.into_iter().collect());
        assembler.snapshot_context().note_filter()?;

        self.compared = None;
        let (follow, offset) = Follow::new(
            &cursor,
            assembler.open_place(),
            std::mem::take(&mut self.header_matched),
            config,
            until,
        );
        let start = DumpStart::At {
            file: cursor.file,
            offset,
        };
        Ok(self.dump(start, DumpPurpose::Follow(follow), facts, config))
    }

    fn go_by_gtids(
        &mut self,
        cursor: &SourceCursor,
        gtids: &GtidSet,
        facts: &ServerFacts,
        config: &Config,
    ) -> SessionTask {
        self.compare(cursor, facts, config)
            .unwrap_or_else(|| self.relocate(cursor, gtids, facts, config))
    }

    /// `None` if this server has been compared, or cannot be.
    fn compare(
        &mut self,
        cursor: &SourceCursor,
        facts: &ServerFacts,
        config: &Config,
    ) -> Option<SessionTask> {
        if self.compared == Some((facts.identity(), true)) {
            return None;
        }
        let last = cursor.last_signed.as_ref()?;
        let is_local = |domain| {
            facts
                .galera
                .as_ref()
                .is_some_and(|it| it.shared_domain.is_some_and(|shared| shared != domain))
        };
        if last
            .gtid
            .domain()
            .is_some_and(|domain| is_local(domain) || cursor.deleted_domains.contains(&domain))
        {
            return None;
        }
        let (comparison, others) = Comparison::new(last, facts)?;
        self.compared = Some((facts.identity(), false));
        Some(self.dump(
            DumpStart::After(others),
            DumpPurpose::Compare(comparison),
            facts,
            config,
        ))
    }

    fn relocate(
        &mut self,
        cursor: &SourceCursor,
        gtids: &GtidSet,
        facts: &ServerFacts,
        config: &Config,
    ) -> SessionTask {
        self.unlisted = GtidSet::default();
        for domain in cursor
            .gtids
            .domains()
            .filter(|&domain| facts.executed.latest_in(domain).is_none())
        {
            self.unlisted
                .set_domain(domain, cursor.gtids.latest_in(domain));
        }
        self.locate_after(gtids, facts, config)
    }

    fn dump(
        &self,
        start: DumpStart,
        purpose: DumpPurpose,
        facts: &ServerFacts,
        config: &Config,
    ) -> SessionTask {
        let random = u32::from_le_bytes([
            config.entropy[0],
            config.entropy[1],
            config.entropy[2],
            config.entropy[3],
        ]);
        let usual = config.limits.heartbeat;
        let request = DumpRequest {
            flavor: facts.flavor(),
            // Far above the ids that people give their replicas.
            replica_id: random.wrapping_add(self.id_clashes) | 1 << 31,
            heartbeat: if matches!(purpose, DumpPurpose::Locate(_) | DumpPurpose::Compare(_)) {
                QUICK_HEARTBEAT.min(usual)
            } else {
                usual
            },
            start,
        };
        SessionTask::Dump(request, Box::new(purpose))
    }

    fn locate_after(&self, gtids: &GtidSet, facts: &ServerFacts, config: &Config) -> SessionTask {
        self.dump(
            DumpStart::After(gtids.clone()),
            DumpPurpose::Locate(Locator::after(gtids.clone(), facts)),
            facts,
            config,
        )
    }
}
