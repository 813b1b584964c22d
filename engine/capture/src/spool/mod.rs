//! Turns events into the log's records. Rows go straight to the tail; a commit record makes them count.

mod agenda;
mod chunk;
mod group;
mod guard;
mod rows;
mod shapes;
mod statements;
mod tables;
mod watch;

use std::collections::VecDeque;

use binspool_log::storage::{
    FoundSavepoint, LogSizes, LogWriter, OpenGroup, Recovered, Update, columns,
};
use binspool_mysql::binlog::{Event, Handler, Header, Origin, RowsStart, kind};
use binspool_mysql::fault::Fault;
use binspool_mysql::position::{FIRST_EVENT, Fingerprint, Place, Position, SourceCursor};
use binspool_mysql::schema::{CatalogEdit, Fallback};
use binspool_mysql::signature::RowsSigner;
use binspool_types::definition::Dialect;
use binspool_types::error::{Error, Malformed};
use binspool_types::filter::Filter;
use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::server::{Flavor, ServerVersion};

pub use self::agenda::{Agenda, Request};
use self::chunk::Turn;
pub use self::group::OpenTransaction;
use self::group::{Ending, Group};
use self::guard::{Objection, RowGuard};
use self::rows::RowSpool;
use self::tables::{Found, Resolver, Tables};
pub use self::watch::{Touches, Watch, fit};
use crate::notice::{Abandonment, Notice};

const MAX_QUEUED_NOTICES: usize = 32;
/// A progress record follows about every this many frames' worth of binlog.
const FRAMES_PER_PROGRESS: u64 = 4;
/// What the keys of a snapshot's window may take, at least and as a part of a batch.
const MIN_KEY_BYTES: usize = 2 << 10;
const BATCH_PER_KEY_BYTES: usize = 4;
const NO_GROUP: Malformed = Malformed("an event of a transaction comes outside of one");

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

pub struct Spooler {
    pub log: LogWriter,
    pub policy: Policy,
    pub notices: VecDeque<Notice>,
    pub agenda: Agenda,
    pub watch: Watch,
    /// `--until end` waits for snapshots.
    pub end_awaits_copies: bool,
    /// The Galera node that the dump comes from.
    pub node: Option<String>,
    turn: Turn,
    dialect: Dialect,
    filter_digest: u32,
    group: Option<Group>,
    tables: Tables,
    rows: RowSpool,
    guard: RowGuard,
}

impl Spooler {
    /// The log must have begun, with [`Self::update`], before the first event.
    pub fn new(sizes: LogSizes, policy: Policy, mut recovered: Recovered) -> Self {
        let open = recovered.open.take();
        let mut spooler = Self {
            log: LogWriter::new(sizes, recovered),
            filter_digest: policy.filter.digest(),
            policy,
            notices: VecDeque::new(),
            agenda: Agenda::default(),
            watch: Watch::new(MIN_KEY_BYTES.max(sizes.batch / BATCH_PER_KEY_BYTES)),
            turn: Turn::default(),
            end_awaits_copies: false,
            node: None,
            // Each file's format description gives the version before any event needs it.
            dialect: Dialect {
                version: ServerVersion::parse(""),
                lower_case_table_names: 0,
            },
            group: None,
            tables: Tables::default(),
            rows: RowSpool::default(),
            guard: RowGuard::default(),
        };
        if let Some(open) = open {
            spooler.restore(open);
        }
        spooler
    }

    fn restore(&mut self, open: OpenGroup) {
        let same_filters = open.progress.filters == self.filter_digest;
        let has_maps = open
            .progress
            .table_maps
            .iter()
            .all(|body| self.tables.map(body).is_ok());
        let hides_moves = open.progress.moves_parts && self.log.state.copies.current.is_some();
        self.group = Some(Group::restore(open, &mut self.log));
        if !same_filters || !has_maps {
            self.abandon(Abandonment::OtherFilters);
        } else if hides_moves {
            self.abandon(Abandonment::NeedsKeys);
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn set_lower_case_table_names(&mut self, setting: u8) {
        self.dialect.lower_case_table_names = setting;
    }

    /// Where the last whole transaction, or the last event between two, ends.
    pub fn source(&self) -> Option<&SourceCursor> {
        self.log.state.source.as_ref()
    }

    /// How far the open transaction is verified, if there is one.
    pub fn open_place(&self) -> Option<Place> {
        self.group.as_ref().map(Group::place)
    }

    /// The end of the last verified event, once the log has begun.
    pub fn verified_position(&self) -> Option<Position> {
        Some(self.position(self.open_place().unwrap_or(self.source()?.place).offset))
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
            .is_some_and(|group| group.awaits_savepoint)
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
        self.log.update(update);
    }

    /// Stores notes that can wait for a later start, if a transaction is open.
    pub fn note(&mut self, notes: Vec<CatalogEdit>) {
        if let Some(source) = self
            .source()
            .filter(|_| self.group.is_none() && !notes.is_empty())
        {
            self.update(Update::with_schema(source.clone(), notes));
        }
    }

    /// The stream broke off: takes back the event that it broke off in.
    pub fn interrupt(&mut self) {
        match &mut self.group {
            Some(group) if group.is_in_payload => self.abandon(Abandonment::Compressed),
            Some(group) => {
                group.return_to_verified(&mut self.log);
                self.rows.pass_over();
                self.tables.forget_from(self.log.tail().address);
            }
            None => {}
        }
    }

    /// Takes back the open transaction, if there is one.
    pub fn abandon(&mut self, why: Abandonment) {
        if let Some(mut group) = self.group.take() {
            group.take_back(&mut self.log);
            self.forget_taken_back(why);
        }
    }

    fn forget_taken_back(&mut self, why: Abandonment) {
        self.tables.forget_from(self.log.tail().address);
        self.tables.forget_definitions();
        self.tables.end_transaction();
        self.rows.pass_over();
        self.notices.push_back(Notice::Abandoned(why));
    }

    /// The disk's answer to a `ROLLBACK TO`.
    pub fn roll_back_to(&mut self, savepoint: Option<FoundSavepoint>) -> Result<(), Error> {
        let Some(group) = self.group.as_ref().filter(|group| group.awaits_savepoint) else {
            return Ok(());
        };
        let Some(savepoint) = savepoint else {
            let offset = group.place().offset;
            return Err(statements::unknown_savepoint(&self.position(offset)));
        };
        self.notices.push_back(Notice::SearchedForSavepoint);
        self.cut_back_to(savepoint);
        Ok(())
    }

    fn cut_back_to(&mut self, savepoint: FoundSavepoint) {
        if let Some(group) = &mut self.group {
            group.roll_back_to(savepoint, &mut self.log);
            self.tables.forget_from(savepoint.end.address);
            self.notices.push_back(Notice::RolledBackToSavepoint);
        }
    }

    fn position(&self, offset: u64) -> Position {
        Position {
            file: self
                .source()
                .map(|source| source.file.clone())
                .unwrap_or_default(),
            offset,
        }
    }

    fn enter_file(&mut self, name: &str, header: &Header, follows_start: bool) {
        let Some(mut source) = self.source().cloned() else {
            return;
        };
        let is_known = source.file_created.is_some() && source.node == self.node;
        if source.file != name {
            self.abandon(Abandonment::Torn);
            source.file = name.to_owned();
            source.place = Place::at(FIRST_EVENT);
            source
                .overlap_until
                .take_if(|end| end.is_reached_at(name, FIRST_EVENT));
        } else if self.group.is_some()
            || is_known && !(follows_start && source.place.offset == FIRST_EVENT)
        {
            return;
        }
        (source.file_created, source.node) = (Some(header.timestamp), self.node.clone());
        let has_restarted = follows_start && source.place.offset == FIRST_EVENT;
        let ended = has_restarted.then(|| self.log.state.catalog.note_restart(header.server_id));
        self.update(Update::with_schema(source, ended.unwrap_or_default()));
    }

    /// A file starts by saying what all earlier ones hold.
    fn take_previous_gtids(&mut self, previous: &GtidSet) {
        let Some(known) = self.source().filter(|_| self.group.is_none()) else {
            return;
        };
        let mut source = known.clone();
        match self.dialect.version.flavor {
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
            .filter(|_| self.policy.skips_repeats)
            .is_some_and(|source| {
                // MariaDB's numbers need not rise, so a low one proves a repeat only where repeats can be.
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
    ) -> Result<&mut Group, Fault> {
        if self.group.is_some() {
            return Err(Malformed("a transaction starts before the last has ended").into());
        }
        let repeated = gtid
            .as_ref()
            .is_some_and(|gtid| self.is_repeat(gtid, origin.offset));
        if repeated {
            self.notices.push_back(Notice::Repeated);
        }
        Ok(self
            .group
            .insert(Group::start(origin, gtid, open, repeated, &self.log)))
    }

    fn start_rows(&mut self, origin: &Origin, start: &RowsStart<'_>) -> Result<(), Fault> {
        let group = self.group.as_mut().ok_or(NO_GROUP)?;
        group.ends_statement = start.ends_statement;
        self.rows.pass_over();
        self.watch.pass_over();
        self.guard.pass_over();
        // A statement that changed no row may end in an event that names no table.
        if group.repeated || start.column_count == 0 {
            return Ok(());
        }
        let resolver = Resolver {
            dialect: self.dialect,
            policy: &self.policy,
            notices: &mut self.notices,
        };
        let Found { map, shape } =
            self.tables
                .find(start.table_id, resolver, &mut self.log, |log| {
                    group.begin(log)
                })?;
        let has_values = shape
            .as_ref()
            .is_some_and(|(shape, _)| !shape.has_excluded_columns);
        group.start_signing(has_values, |has_values| {
            let columns = has_values.then_some(map.columns);
            RowsSigner::new(
                origin.header.timestamp,
                map.table,
                columns,
                start,
                self.dialect.version,
            )
        });
        let Some((shape, address)) = shape else {
            group.filtered_by = Some(self.filter_digest);
            return Ok(());
        };
        if shape.outline.columns.len() != start.column_count {
            return Err(Malformed("a rows event and its table map differ in their columns").into());
        }
        group.moves_parts |= watch::moves_parts(&shape.outline, start);
        if let Some(copying) = &self.log.state.copies.current
            && self.dialect.is_same_table(&copying.table, &map.name())
        {
            let layout = columns::decode(shape.record, map.name())?;
            self.watch
                .start(copying, &layout, start, &mut group.touches);
        }
        self.guard.start(&shape.outline, shape.doubts, start);
        self.rows.keeps_edits =
            self.policy.sinks_apply_edits && self.policy.on_statement == OnStatement::Stop;
        if !self
            .rows
            .start([map.db, map.table], &shape.outline, address, start, origin)
        {
            let what = format!(
                "rows of {} were logged with no column at all, so not even their number is known",
                map.name()
            );
            return self.miss_rows(origin, what, "Set binlog_row_image=FULL on the server");
        }
        Ok(())
    }

    #[inline]
    fn push_rows(&mut self, origin: &Origin, bytes: &[u8]) -> Result<(), Fault> {
        if let Some(objection) = self.guard.push(bytes)? {
            self.object(origin, objection)?;
        }
        let group = self.group.as_mut().ok_or(NO_GROUP)?;
        group.sign(bytes);
        self.watch.push(bytes, &mut group.touches)?;
        Ok(self.rows.push(bytes, &mut self.log)?)
    }

    #[cold]
    fn object(&mut self, origin: &Origin, objection: Objection) -> Result<(), Fault> {
        let table = self.rows.table().clone();
        match objection {
            Objection::DoubtfulLabel(why) if self.policy.fallback == Fallback::Positional => {
                self.notices.push_back(Notice::Unnamed(table, why));
                Ok(())
            }
            Objection::DoubtfulLabel(why) => Err(Fault::UnknownTable(Box::new(table), why)),
            Objection::EditsAlone if self.rows.keeps_edits => Ok(()),
            Objection::EditsAlone => self.miss_rows(
                origin,
                format!("an update of {table} holds edits of a JSON document without the document, so that column's new value is unknown"),
                "Set binlog_row_image=FULL or binlog_row_value_options='' on the server, and resnapshot that table",
            ),
        }
    }

    fn end_group(&mut self, ending: Ending) -> Result<(), Fault> {
        self.group.as_mut().ok_or(NO_GROUP)?.ending = Some(ending);
        Ok(())
    }
}

impl Handler for Spooler {
    #[inline]
    fn is_ready(&self) -> bool {
        self.log.has_room()
            && !self.is_waiting()
            && self.notices.len() < MAX_QUEUED_NOTICES
            && (self.turn == Turn::Binlog || self.group.is_some())
    }

    fn admit(&mut self, origin: &Origin) -> Result<bool, Fault> {
        if let Some(group) = &mut self.group {
            if origin.follows_gap {
                return Err(Malformed("the server left out a part of a transaction").into());
            }
            group.is_in_payload = origin.header.kind == kind::TRANSACTION_PAYLOAD;
        }
        Ok(true)
    }

    #[inline]
    fn handle(&mut self, origin: &Origin, event: Event<'_>) -> Result<(), Fault> {
        if self
            .group
            .as_ref()
            .is_some_and(|group| group.ending.is_some())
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
                self.dialect.version = version;
                self.enter_file(name, &origin.header, follows_start);
            }
            Event::Heartbeat { .. } => {}
            Event::PreviousGtids(previous) => self.take_previous_gtids(&previous),
            Event::Gtid { gtid, open, size } => self.start_group(origin, gtid, open)?.size = size,
            Event::Query(mut query) => {
                query.in_transaction = self.group.as_ref().is_some_and(|group| group.open);
                self.handle_query(origin, &query)?;
            }
            Event::TableMap(body) => self.tables.map(body)?,
            Event::RowsStart(start) => self.start_rows(origin, &start)?,
            Event::RowsData(bytes) => self.push_rows(origin, bytes)?,
            Event::RowsEnd => {
                let group = self.group.as_mut().ok_or(NO_GROUP)?;
                group.changes += self.rows.finish(&mut self.log)?;
                group.end_signing();
                if group.is_in_payload && std::mem::take(&mut group.ends_statement) {
                    self.tables.end_statement();
                }
            }
            Event::Xid(xid) => self.end_group(Ending::Commit { xid: Some(xid) })?,
            Event::XaPrepare {
                one_phase: true, ..
            } => self.end_group(Ending::Commit { xid: None })?,
            Event::XaPrepare { id, .. } => self.end_group(Ending::Prepare(id))?,
            Event::Incident(message) => {
                return Err(statements::incident(&self.position(origin.offset), &message).into());
            }
            Event::Unknown => {
                return Err(statements::unknown_event(
                    &self.position(origin.offset),
                    origin.header.kind,
                )
                .into());
            }
        }
        Ok(())
    }

    #[inline]
    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), Fault> {
        let Some(group) = &mut self.group else {
            if let Some(source) = &mut self.log.state.source {
                // Closing a file changes its format description, so that cannot be recognised later.
                match event.kind {
                    kind::FORMAT_DESCRIPTION => {
                        source.place = Place::at(origin.offset.saturating_add(event.size.into()))
                    }
                    _ => source.place.pass(origin.offset, event),
                }
            }
            return Ok(());
        };
        group.pass(origin.offset, event, &self.log);
        if std::mem::take(&mut group.ends_statement) {
            self.tables.end_statement();
        }
        if let Some(ending) = group.ending.take() {
            if matches!(ending, Ending::Rollback) {
                group.roll_back(&mut self.log);
                self.forget_taken_back(Abandonment::RolledBack);
            }
            self.tables.end_transaction();
            if let Some(group) = self.group.take() {
                group.finish(
                    ending,
                    origin.header.timestamp,
                    &mut self.watch,
                    &mut self.log,
                );
            }
        } else if group.is_progress_due(self.log.frame_size() as u64 * FRAMES_PER_PROGRESS) {
            group.log_progress(
                self.tables.statement_maps(),
                self.filter_digest,
                &mut self.log,
            );
        }
        Ok(())
    }
}
