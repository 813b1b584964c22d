//! Decides what each connection is for, and what to do when one fails.
//!
//! A new log is located, then surveyed, then followed. Following goes back to comparing and locating
//! when the server changes, and to surveying when rows come for an unknown table.

mod faults;
mod patterns;
mod points;
mod survey;

use std::time::Duration;

use binspool_log::storage::Update;
use binspool_mysql::fault::Fault;
use binspool_mysql::position::{Position, SourceCursor};
use binspool_mysql::schema::CatalogQueries;
use binspool_mysql::wire::{DumpRequest, DumpStart};
use binspool_types::gtid::GtidSet;

use self::patterns::Patterns;
use self::points::SourceEnd;
use self::survey::Survey;
use super::compare::Comparison;
use super::config::{Config, StartPoint};
use super::facts::Facts;
use super::follow::Follow;
use super::history::{self, Way};
use super::locate::Locator;
use super::scan::Scan;
use super::status::Risks;
use crate::notice::{Abandonment, Notice};
use crate::spool::Spooler;

/// A locating dump learns from a heartbeat that it has reached the end.
const QUICK_HEARTBEAT: Duration = Duration::from_millis(20);

pub(super) enum Task {
    /// The queries outlive their connections, so the course holds them.
    ReadCatalog,
    Dump(DumpRequest, Box<Purpose>),
}

pub(super) enum Purpose {
    Compare(Comparison),
    Locate(Locator),
    /// The scan outlives its connections, so the course holds it.
    Scan,
    Follow(Follow),
}

#[derive(Default)]
pub(super) struct Course {
    /// Where a new log will begin, once its tables are known.
    start: Option<SourceCursor>,
    start_moves: u32,
    survey: Option<Survey>,
    /// Where the last survey began that rows of an unknown table had asked for.
    surveyed_at: Option<Position>,
    patterns: Patterns,
    /// Where rows last came for a table that a pattern names in vain.
    unmatched_at: Option<Position>,
    /// The server that the last transaction is being compared with, and whether that is done.
    compared: Option<((String, Option<String>), bool)>,
    /// The log's domains that the server which is being searched does not list.
    unlisted: GtidSet,
    /// MariaDB streams a transaction that it tore in a crash; only another dump gets past it.
    is_at_tear: bool,
    header_matched: bool,
    source_end: Option<SourceEnd>,
    strikes: Option<(Position, u32)>,
    unfit_servers: usize,
    /// How many servers in a row have left their cluster.
    former_members: usize,
    /// Of the server that was inspected last.
    pub risks: Risks,
    id_clashes: u32,
}

impl Course {
    /// The log was opened anew, and may end elsewhere than it did.
    pub fn restart(&mut self) {
        *self = Self {
            source_end: self.source_end.take(),
            start: self.start.take(),
            id_clashes: self.id_clashes,
            ..Self::default()
        };
    }

    pub fn scan(&mut self) -> Option<&mut Scan> {
        match &mut self.survey {
            Some(Survey::Scanning(scan)) => Some(scan),
            _ => None,
        }
    }

    pub fn queries(&mut self) -> Option<&mut CatalogQueries> {
        match (&mut self.survey, &mut self.patterns) {
            (Some(Survey::Reading(queries)), _) | (None, Patterns::Reading(queries)) => {
                Some(queries)
            }
            _ => None,
        }
    }

    /// The queries are all answered.
    pub fn catalog_read(&mut self) {
        match self.survey.take() {
            Some(Survey::Reading(queries)) => self.survey = Some(Survey::Read(queries.finish())),
            other => {
                self.survey = other;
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

    pub fn located(&mut self, mut cursor: SourceCursor, spooler: &mut Spooler) {
        (self.is_at_tear, self.header_matched, self.compared) = (false, false, None);
        if self.survey.is_some() {
            self.survey = Some(Survey::Wanted);
        }
        // Another server may still list them, and must not send their transactions again.
        let unlisted = std::mem::take(&mut self.unlisted);
        unlisted
            .latest()
            .for_each(|gtid| cursor.gtids.insert(&gtid));
        cursor.deleted_domains = unlisted.domains().collect();
        let Some(source) = spooler.source() else {
            self.start = Some(cursor);
            return;
        };
        cursor.last_signed.clone_from(&source.last_signed);
        let other_node = cursor
            .node
            .clone()
            .filter(|node| source.node.as_ref().is_some_and(|old| old != node));
        spooler.abandon(Abandonment::OtherHistory);
        spooler.notices.extend(other_node.map(Notice::OtherNode));
        spooler
            .notices
            .push_back(Notice::Located(cursor.position()));
        spooler.update(Update::moving_to(cursor));
    }

    pub fn next_task(
        &mut self,
        facts: &Facts,
        config: &Config,
        spooler: &mut Spooler,
    ) -> Result<Task, Fault> {
        let hosts = config.hosts.len();
        history::check_failover(facts, hosts)?;
        // When every host has left, what this one holds is still worth reading.
        if !facts.has_left_cluster {
            self.former_members = 0;
        } else if hosts > 1 && self.former_members <= hosts {
            self.former_members += 1;
            return Err(Fault::Link("the server has left its cluster".into()));
        }
        spooler.set_lower_case_table_names(facts.dialect.lower_case_table_names);
        (spooler.node, self.unfit_servers) = (facts.node(), 0);
        self.risks = Risks {
            omits_updates: facts.omits_updates,
            cluster: facts.cluster.filter(|_| hosts > 1),
        };
        let until = self.until(facts, config)?;
        let cursor = match spooler.source().or(self.start.as_ref()) {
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
        match history::way_on(&cursor, facts)? {
            Way::ByGtids(gtids) => {
                let comparison = self.compare(&cursor, facts, config);
                return Ok(
                    comparison.unwrap_or_else(|| self.relocate(&cursor, &gtids, facts, config))
                );
            }
            Way::ByPosition if self.is_at_tear && self.scan().is_none() => {
                return Ok(self.relocate(
                    &cursor,
                    &history::gtids_for(&cursor, facts)?,
                    facts,
                    config,
                ));
            }
            Way::ByPosition => {}
        }
        if let Some(task) = self.survey(&cursor, facts, config, spooler)? {
            return Ok(task);
        }
        if !self.patterns.judge(facts, config, spooler)? {
            return Ok(Task::ReadCatalog);
        }
        spooler.log.state.catalog.check_exclusions(&config.filter)?;
        let sessions = spooler.log.state.catalog.note_new_session(facts.session);
        spooler.note(sessions.into_iter().collect());

        let refetch_limit = config.limits.stream_sizes().piece;
        let (follow, offset) = Follow::new(
            &cursor,
            spooler.open_place(),
            std::mem::take(&mut self.header_matched),
            refetch_limit,
            until,
        );
        let start = DumpStart::At {
            file: cursor.file,
            offset,
        };
        Ok(self.dump(start, Purpose::Follow(follow), facts, config))
    }

    /// `None` if this server has been compared, or cannot be.
    fn compare(&mut self, cursor: &SourceCursor, facts: &Facts, config: &Config) -> Option<Task> {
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
            Purpose::Compare(comparison),
            facts,
            config,
        ))
    }

    fn relocate(
        &mut self,
        cursor: &SourceCursor,
        gtids: &GtidSet,
        facts: &Facts,
        config: &Config,
    ) -> Task {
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

    fn dump(&self, start: DumpStart, purpose: Purpose, facts: &Facts, config: &Config) -> Task {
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
            heartbeat: if matches!(purpose, Purpose::Locate(_) | Purpose::Compare(_)) {
                QUICK_HEARTBEAT.min(usual)
            } else {
                usual
            },
            start,
        };
        Task::Dump(request, Box::new(purpose))
    }

    fn locate_after(&self, gtids: &GtidSet, facts: &Facts, config: &Config) -> Task {
        self.dump(
            DumpStart::After(gtids.clone()),
            Purpose::Locate(Locator::after(gtids.clone(), facts)),
            facts,
            config,
        )
    }
}
