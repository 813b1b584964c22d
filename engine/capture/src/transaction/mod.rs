//! Assembles binlog events into transactions. Rows go straight to the log's tail, and a commit
//! record makes them visible.

mod context;
mod group;
mod kept_sql;
mod recorder;
mod row_events;
mod savepoints;
mod shapes;
mod signing;
mod statements;
mod tables;
mod unlogged;

use binspool_log::storage::{FoundSavepoint, LogSizes, LogWriter, OpenGroup, Recovered, Update};
use binspool_mysql::binlog::{Event, Handler, Header, Origin, kind};
use binspool_mysql::position::{EventBoundary, FIRST_EVENT, Fingerprint, Position, SourceCursor};
use binspool_mysql::schema::CatalogEdit;
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::{Error, Malformed};
use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::server::Flavor;

use self::context::TransactionContext;
pub use self::group::OpenTransaction;
use self::group::{Ending, Group};
use self::row_events::RowEvents;
use self::tables::Tables;
use crate::notice::{Abandonment, Notice};
use crate::snapshot::{SnapshotContext, SnapshotTracker};
use crate::spool::{Policy, Spool};

const MAX_QUEUED_NOTICES: usize = 32;
/// A progress record follows about every this many frames' worth of binlog.
const FRAMES_PER_PROGRESS: u64 = 4;
const NO_GROUP: Malformed = Malformed("an event of a transaction comes outside of one");

pub struct Assembler {
    spool: Spool,
    snapshots: SnapshotTracker,
    /// The open transaction.
    group: Option<Group>,
    tables: Tables,
    rows: RowEvents,
}

impl Assembler {
    /// The log must have begun, with [`Self::update`], before the first event.
    pub fn new(sizes: LogSizes, policy: Policy, mut recovered: Recovered) -> Self {
        let open = recovered.open.take();
        let mut assembler = Self {
            spool: Spool::new(LogWriter::new(sizes, recovered), policy),
            snapshots: SnapshotTracker::new(sizes),
            group: None,
            tables: Tables::default(),
            rows: RowEvents::default(),
        };
        if let Some(open) = open {
            assembler.restore(open);
        }
        assembler
    }

    fn restore(&mut self, mut open: OpenGroup) {
        let progress = &mut open.progress;
        (self.rows.recorder).resume(progress.tally.take(), progress.changes);
        let same_filters = open.progress.filters == self.spool.filter_digest();
        let has_maps = open
            .progress
            .table_maps
            .iter()
            .all(|body| self.tables.map(body).is_ok());
        let hides_moves =
            open.progress.moves_parts && self.spool.log.state.copies.current.is_some();
        self.group = Some(Group::restore(open, &mut self.spool.log));
        if !same_filters || !has_maps {
            self.abandon(Abandonment::OtherFilters);
        } else if hides_moves {
            self.abandon(Abandonment::NeedsKeys);
        }
    }

    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    pub fn spool_mut(&mut self) -> &mut Spool {
        &mut self.spool
    }

    pub fn snapshots(&self) -> &SnapshotTracker {
        &self.snapshots
    }

    /// Lends the log to the snapshotter.
    pub fn snapshot_context(&mut self) -> SnapshotContext<'_> {
        self.snapshots
            .context(&mut self.spool, self.group.is_none())
    }

    /// Whether a snapshot has asked for the log's tail, and may append now.
    pub fn snapshot_has_tail(&self) -> bool {
        self.snapshots.wants_tail() && self.group.is_none() && self.spool.log.has_room()
    }

    pub fn source(&self) -> Option<&SourceCursor> {
        self.spool.source()
    }

    pub fn notify(&mut self, notice: Notice) {
        self.spool.notices.push_back(notice);
    }

    /// How far the open transaction is verified, if there is one.
    pub fn open_place(&self) -> Option<EventBoundary> {
        self.group.as_ref().map(Group::place)
    }

    /// The end of the last verified event, once the log has begun.
    pub fn verified_position(&self) -> Option<Position> {
        Some(
            self.spool
                .position(self.open_place().unwrap_or(self.source()?.place).offset),
        )
    }

    /// The open transaction, with `in_event` bytes of an event that is not verified yet.
    pub fn open_transaction(&self, in_event: u64) -> Option<OpenTransaction> {
        self.group
            .as_ref()
            .map(|group| group.describe(in_event, self.rows.count()))
    }

    /// The disk is looking for a savepoint.
    pub fn is_waiting(&self) -> bool {
        self.group
            .as_ref()
            .is_some_and(|group| group.savepoints.is_searching())
    }

    /// No transaction may be open.
    pub fn update(&mut self, update: Update) {
        assert!(
            self.group.is_none(),
            "the state changes only between transactions"
        );
        if update.changes_schema() {
            self.tables.forget_definitions();
        }
        self.spool.log.update(update);
    }

    /// Stores catalog notes. If a transaction is open they are dropped, and a later connection makes them again.
    pub fn note(&mut self, notes: Vec<CatalogEdit>) {
        if let Some(source) = self
            .source()
            .filter(|_| self.group.is_none() && !notes.is_empty())
        {
            self.update(Update::with_schema(source.clone(), notes));
        }
    }

    /// The connection broke: takes back the unfinished event.
    pub fn interrupt(&mut self) {
        match &mut self.group {
            Some(group) if group.event.is_in_payload => self.abandon(Abandonment::Compressed),
            Some(group) => {
                group.return_to_verified(&mut self.spool.log);
                self.rows.skip();
                self.tables.forget_from(self.spool.log.tail().address);
            }
            None => {}
        }
    }

    /// Takes back the open transaction, if there is one.
    pub fn abandon(&mut self, why: Abandonment) {
        if let Some(mut group) = self.group.take() {
            group.take_back(&mut self.spool.log);
            self.forget_taken_back(why);
        }
    }

    fn forget_taken_back(&mut self, why: Abandonment) {
        self.tables.forget_from(self.spool.log.tail().address);
        self.tables.forget_definitions();
        self.tables.end_transaction();
        self.rows.skip();
        self.spool.notices.push_back(Notice::Abandoned(why));
    }

    /// The disk's answer to a `ROLLBACK TO`.
    pub fn roll_back_to(&mut self, savepoint: Option<FoundSavepoint>) -> Result<(), Error> {
        let Some(group) = self
            .group
            .as_ref()
            .filter(|group| group.savepoints.is_searching())
        else {
            return Ok(());
        };
        let Some(savepoint) = savepoint else {
            let offset = group.place().offset;
            return Err(statements::unknown_savepoint(&self.spool.position(offset)));
        };
        self.spool.notices.push_back(Notice::SearchedForSavepoint);
        if let Ok((mut transaction, _)) = self.open() {
            transaction.roll_back_to(savepoint);
        }
        Ok(())
    }

    /// The open transaction, for an event that must lie in one.
    #[inline]
    fn open(&mut self) -> Result<(TransactionContext<'_>, &mut RowEvents), Malformed> {
        let transaction = TransactionContext {
            group: self.group.as_mut().ok_or(NO_GROUP)?,
            spool: &mut self.spool,
            tables: &mut self.tables,
            snapshots: &mut self.snapshots,
        };
        Ok((transaction, &mut self.rows))
    }

    fn enter_file(&mut self, name: &str, header: &Header, follows_start: bool) {
        let Some(mut source) = self.source().cloned() else {
            return;
        };
        let is_known = source.file_created.is_some() && source.node == self.spool.node;
        if source.file != name {
            self.abandon(Abandonment::Torn);
            source.file = name.to_owned();
            source.place = EventBoundary::at(FIRST_EVENT);
            source
                .overlap_until
                .take_if(|end| end.is_reached_at(name, FIRST_EVENT));
        } else if self.group.is_some()
            || is_known && !(follows_start && source.place.offset == FIRST_EVENT)
        {
            return;
        }
        (source.file_created, source.node) = (Some(header.timestamp), self.spool.node.clone());
        let has_restarted = follows_start && source.place.offset == FIRST_EVENT;
        let ended =
            has_restarted.then(|| self.spool.log.state.catalog.note_restart(header.server_id));
        self.update(Update::with_schema(source, ended.unwrap_or_default()));
    }

    /// A file starts by saying what all earlier ones hold.
    fn take_previous_gtids(&mut self, previous: &GtidSet) {
        let Some(known) = self.source().filter(|_| self.group.is_none()) else {
            return;
        };
        let mut source = known.clone();
        match self.spool.dialect.version.flavor {
            // Restoring a dump adds GTIDs that no binlog holds. Without them, the server would call the log behind.
            Flavor::MySql => source.gtids.extend(previous),
            Flavor::MariaDb if source.overlap_until.is_some() => {}
            Flavor::MariaDb => {
                let domains = source.gtids.domains();
                source.deleted_domains = domains
                    .filter(|&it| previous.latest_in(it).is_none())
                    .collect();
            }
        }
        if source != *known {
            self.update(Update::moving_to(source));
        }
    }

    fn is_repeat(&self, gtid: &Gtid, offset: u64) -> bool {
        self.source()
            .filter(|_| self.spool.policy.skips_repeats)
            .is_some_and(|source| {
                // MariaDB's sequence numbers need not rise, so a low one proves a repeat only before `overlap_until`.
                let may_repeat = matches!(gtid, Gtid::MySql { .. })
                    || source
                        .overlap_until
                        .as_ref()
                        .is_some_and(|end| !end.is_reached_at(&source.file, offset));
                may_repeat && source.gtids.contains(gtid)
            })
    }

    fn start_group(
        &mut self,
        origin: &Origin,
        gtid: Option<Gtid>,
        open: bool,
    ) -> Result<&mut Group, StreamError> {
        if self.group.is_some() {
            return Err(Malformed("a transaction starts before the last has ended").into());
        }
        let repeated = gtid
            .as_ref()
            .is_some_and(|gtid| self.is_repeat(gtid, origin.offset));
        if repeated {
            self.spool.notices.push_back(Notice::Repeated);
        }
        self.rows.recorder.start();
        Ok(self
            .group
            .insert(Group::start(origin, gtid, open, repeated, &self.spool.log)))
    }

    fn end_group(&mut self, ending: Ending) -> Result<(), StreamError> {
        self.group.as_mut().ok_or(NO_GROUP)?.event.ending = Some(ending);
        Ok(())
    }
}

impl Handler for Assembler {
    #[inline]
    fn is_ready(&self) -> bool {
        self.spool.log.has_room()
            && !self.is_waiting()
            && self.spool.notices.len() < MAX_QUEUED_NOTICES
            && (self.group.is_some() || !self.snapshots.holds_binlog(&self.spool))
    }

    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError> {
        if let Some(group) = &mut self.group {
            if origin.follows_gap {
                return Err(Malformed("the server left out a part of a transaction").into());
            }
            group.event.is_in_payload = origin.header.kind == kind::TRANSACTION_PAYLOAD;
        }
        Ok(true)
    }

    #[inline]
    fn handle(&mut self, origin: &Origin, event: Event<'_>) -> Result<(), StreamError> {
        if self
            .group
            .as_ref()
            .is_some_and(|group| group.event.ending.is_some())
        {
            return Err(Malformed("an event follows the end of a compressed transaction").into());
        }
        match event {
            Event::File {
                name,
                version,
                follows_start,
                ..
            } => {
                self.spool.dialect.version = version;
                self.enter_file(name, &origin.header, follows_start);
            }
            Event::Heartbeat { .. } => {}
            Event::PreviousGtids(previous) => self.take_previous_gtids(&previous),
            Event::Gtid {
                gtid,
                open,
                size,
                thread,
            } => {
                let header = &mut self.start_group(origin, gtid, open)?.header;
                (header.size, header.thread) = (size, thread);
            }
            Event::Query(mut query) => {
                // Before 5.7, no event announces a transaction without a GTID.
                if self.group.is_none() {
                    self.start_group(origin, None, false)?;
                }
                let (mut transaction, _) = self.open()?;
                query.in_transaction = transaction.group.open;
                transaction
                    .group
                    .header
                    .thread
                    .get_or_insert(query.thread_id);
                statements::handle_query(&mut transaction, origin, &query)?;
            }
            Event::RowsQuery { sql, is_cut } => {
                let keeps_sql = self.spool.policy.keeps_sql;
                let text = keeps_sql.then(|| kept_sql::text_to_keep(sql, is_cut));
                self.rows.recorder.announce(text);
            }
            Event::TableMap(body) => self.tables.map(body)?,
            Event::RowsStart(start) => {
                let (transaction, rows) = self.open()?;
                rows.start(transaction, origin, &start)?;
            }
            Event::RowsData(bytes) => {
                let (transaction, rows) = self.open()?;
                rows.push(transaction, origin, bytes)?;
            }
            Event::RowsEnd => {
                let (transaction, rows) = self.open()?;
                rows.finish(transaction)?;
            }
            Event::Xid(xid) => self.end_group(Ending::Commit { xid: Some(xid) })?,
            Event::XaPrepare {
                one_phase: true, ..
            } => self.end_group(Ending::Commit { xid: None })?,
            Event::XaPrepare { id, .. } => self.end_group(Ending::Prepare(id))?,
            Event::Incident(message) => {
                return Err(
                    statements::incident(&self.spool.position(origin.offset), &message).into(),
                );
            }
            Event::Unknown => {
                return Err(statements::unknown_event(
                    &self.spool.position(origin.offset),
                    origin.header.kind,
                )
                .into());
            }
        }
        Ok(())
    }

    #[inline]
    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), StreamError> {
        let Some(group) = &mut self.group else {
            if let Some(source) = &mut self.spool.log.state.source {
                // Closing a file changes its format description, so that cannot be recognised later.
                match event.kind {
                    kind::FORMAT_DESCRIPTION => {
                        source.place =
                            EventBoundary::at(origin.offset.saturating_add(event.size.into()))
                    }
                    _ => source.place.pass(origin.offset, event),
                }
            }
            return Ok(());
        };
        group.verify_event(origin.offset, event, &self.spool.log);
        if std::mem::take(&mut group.event.ends_statement) {
            self.tables.end_statement();
            self.rows.recorder.announce(None);
        }
        if let Some(ending) = group.event.ending.take() {
            if matches!(ending, Ending::Rollback) {
                group.roll_back(&mut self.spool.log);
                self.forget_taken_back(Abandonment::RolledBack);
            }
            self.tables.end_transaction();
            if let Some(group) = self.group.take() {
                group.finish(
                    ending,
                    origin.header.timestamp,
                    &self.rows.recorder,
                    &mut self.snapshots,
                    &mut self.spool.log,
                );
            }
        } else if group.is_progress_due(self.spool.log.frame_size() as u64 * FRAMES_PER_PROGRESS) {
            group.log_progress(
                self.tables.statement_maps(),
                self.spool.filter_digest(),
                &self.rows.recorder,
                &mut self.spool.log,
            );
        }
        Ok(())
    }
}
