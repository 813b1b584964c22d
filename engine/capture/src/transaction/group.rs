//! The open source transaction, which MySQL calls an event group: what it has put in the log, and
//! how to take that back.

use binspool_log::storage::{
    Address, Begin, Commit, Effects, FoundSavepoint, GroupSummary, LogWriter, OpenGroup, Prepared,
    ProgressRecord, RecordKind, Tail,
};
use binspool_mysql::binlog::Origin;
use binspool_mysql::position::{EventBoundary, Fingerprint};
use binspool_mysql::schema::{Catalog, CatalogEdit, Undo};
use binspool_types::gtid::Gtid;
use binspool_types::invariant;
use binspool_types::simulation::{self, RareStep, Window};
use binspool_types::xa::XaId;

use super::recorder::Recorder;
use super::savepoints::Savepoints;
use super::signing::Signing;
use crate::snapshot::{SnapshotEffects, SnapshotTracker};

/// A group gets a summary once it takes a frame's size divided by this. `history` counts the rows of a
/// smaller group as fast as it could seek to its commit.
const SUMMARIZED_SHARE: u64 = 8;

/// How a group ends, once the event that says so has passed its checksum.
pub(super) enum Ending {
    Commit { xid: Option<u64> },
    Rollback,
    Prepare(XaId),
    Resolve { id: XaId, commits: Option<Prepared> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// How many of the transaction's binlog bytes have come.
    pub bytes: u64,
    /// The transaction's size in the binlog. Only MySQL 8.0 and later say, and not after a restart inside it.
    pub size: Option<u64>,
    pub changes: u64,
    /// The source's time at its first event, in seconds since 1970; zero after a restart inside it.
    pub time: u32,
}

pub(super) struct Group {
    pub header: GroupHeader,
    /// A COMMIT or the like will end the group. Otherwise its one statement does.
    pub open: bool,
    /// The log already has this GTID, so the group's changes are skipped.
    pub repeated: bool,
    pub changes: u64,
    pub event: CurrentEvent,
    pub savepoints: Savepoints,
    pub signing: Signing,
    pub snapshot: SnapshotEffects,
    /// A dropped table stays dropped, even if the group ends in a ROLLBACK.
    pub has_dropped_table: bool,
    /// A digest of the filters, once they may have kept rows out.
    pub filtered_by: Option<u32>,
    /// Some rows were written under `foreign_key_checks=0`.
    pub skips_foreign_keys: bool,
    start: Tail,
    /// Written with the first record that needs it.
    begin: Option<Address>,
    /// Applied to the catalog at once, since `CREATE TABLE ... SELECT` has rows for its new table.
    schema: Vec<CatalogEdit>,
    undo: Vec<Undo>,
    verified: Verified,
    last_progress: u64,
}

/// What the group's first event says.
pub(super) struct GroupHeader {
    pub size: Option<u64>,
    pub thread: Option<u32>,
    time: u32,
    gtid: Option<Gtid>,
    server_id: u32,
    offset: u64,
}

/// What is known of the event that has not yet passed its checksum.
#[derive(Default)]
pub(super) struct CurrentEvent {
    pub ending: Option<Ending>,
    /// The event is the last rows event of its statement.
    pub ends_statement: bool,
    /// The event is a compressed transaction, which holds other events.
    pub is_in_payload: bool,
}

/// The group's state after the last event that passed its checksum.
#[derive(Clone, Copy)]
struct Verified {
    place: EventBoundary,
    tail: Tail,
    changes: u64,
}

impl Group {
    pub fn start(
        origin: &Origin,
        gtid: Option<Gtid>,
        open: bool,
        repeated: bool,
        log: &LogWriter,
    ) -> Self {
        let place = log
            .state
            .source
            .as_ref()
            .map_or(EventBoundary::at(origin.offset), |source| source.place);
        Self {
            signing: Signing::new(gtid.is_some()),
            header: GroupHeader {
                size: None,
                thread: None,
                time: origin.header.timestamp,
                gtid,
                server_id: origin.header.server_id,
                offset: origin.offset,
            },
            open,
            repeated,
            changes: 0,
            event: CurrentEvent::default(),
            savepoints: Savepoints::default(),
            snapshot: SnapshotEffects::default(),
            has_dropped_table: false,
            filtered_by: None,
            skips_foreign_keys: false,
            start: log.tail(),
            begin: None,
            schema: Vec::new(),
            undo: Vec::new(),
            verified: Verified {
                place,
                tail: log.tail(),
                changes: 0,
            },
            last_progress: origin.offset,
        }
    }

    pub fn restore(open: OpenGroup, log: &mut LogWriter) -> Self {
        let ProgressRecord {
            place,
            changes,
            savepoint,
            schema,
            copies,
            moves_parts,
            filters,
            signature,
            skips_foreign_keys,
            ..
        } = open.progress;
        let mut group = Self {
            changes,
            snapshot: SnapshotEffects::resume(copies, moves_parts),
            filtered_by: Some(filters),
            skips_foreign_keys,
            start: open.start,
            begin: Some(open.begin),
            verified: Verified {
                place,
                tail: log.tail(),
                changes,
            },
            last_progress: place.offset,
            ..Self::start(&Origin::default(), open.gtid, true, false, log)
        };
        group.change_schema(schema, &mut log.state.catalog);
        group.header.offset = open.offset;
        // A transaction that has had no rows yet is signed like a new one.
        match signature {
            Some(it) if it.is_of_statement() && savepoint.is_none() => {
                group.signing.sign_statement(it.time)
            }
            None if changes == 0 => {}
            _ => group.signing.resume(signature),
        }
        group.savepoints.reset_to(savepoint);
        group
    }

    pub fn describe(&self, event_bytes: u64, event_rows: u64) -> OpenTransaction {
        let bytes = self
            .verified
            .place
            .offset
            .saturating_sub(self.header.offset)
            + event_bytes;
        OpenTransaction {
            bytes,
            size: self.header.size,
            changes: self.changes + event_rows,
            time: self.header.time,
        }
    }

    pub fn place(&self) -> EventBoundary {
        self.verified.place
    }

    /// Returns the address of the group's `Begin`, which the first call writes.
    #[inline]
    pub fn begin(&mut self, log: &mut LogWriter) -> Address {
        *self.begin.get_or_insert_with(|| {
            log.record(RecordKind::Begin, |state, out| {
                let file = state.source.as_ref().map_or("", |source| &source.file);
                Begin {
                    server_id: self.header.server_id,
                    offset: self.header.offset,
                    file,
                    thread: self.header.thread,
                }
                .encode(self.header.gtid.as_ref(), out);
            })
        })
    }

    pub fn change_schema(&mut self, changes: Vec<CatalogEdit>, catalog: &mut Catalog) {
        self.undo
            .extend(changes.iter().map(|change| catalog.apply(change.clone())));
        self.schema.extend(changes);
    }

    fn undo_schema(&mut self, catalog: &mut Catalog) {
        while let Some(undo) = self.undo.pop() {
            catalog.undo(undo);
        }
    }

    pub fn set_savepoint(&mut self, name: String, log: &mut LogWriter) {
        self.begin(log);
        self.signing.fix();
        self.savepoints.add(name, self.changes, log);
    }

    pub fn roll_back_to(&mut self, savepoint: FoundSavepoint, log: &mut LogWriter) {
        // With changes before the savepoint, the signature is of an event that stays.
        self.signing
            .resume(self.signing.signature().filter(|_| savepoint.changes > 0));
        self.savepoints.reset_to(Some(savepoint.address));
        self.verified.tail = savepoint.end;
        self.verified.changes = savepoint.changes;
        self.return_to_verified(log);
    }

    #[inline]
    pub fn verify_event(&mut self, start: u64, event: Fingerprint, log: &LogWriter) {
        self.event.is_in_payload = false;
        self.verified.place.pass(start, event);
        self.verified.tail = log.tail();
        self.verified.changes = self.changes;
    }

    pub fn return_to_verified(&mut self, log: &mut LogWriter) {
        let Verified { tail, changes, .. } = self.verified;
        log.rewind(tail);
        self.changes = changes;
        self.begin.take_if(|begin| *begin >= tail.address);
        self.event.ends_statement = false;
        self.signing.drop_event();
        self.snapshot.note_rewind();
    }

    /// Leaves nothing of the group in the log or the catalog.
    pub fn take_back(&mut self, log: &mut LogWriter) {
        if !self.undo.is_empty() {
            simulation::enter(Window::AbandonedDdl);
        }
        self.verified.tail = self.start;
        self.verified.changes = 0;
        self.return_to_verified(log);
        self.undo_schema(&mut log.state.catalog);
        self.signing.resume(None);
        self.schema.clear();
        self.snapshot.clear();
    }

    /// Like [`Self::take_back`], but temporary tables outlive a rollback.
    pub fn roll_back(&mut self, log: &mut LogWriter) {
        let mut lasting = std::mem::take(&mut self.schema);
        lasting.retain(CatalogEdit::is_about_temporary_table);
        self.take_back(log);
        self.schema = lasting;
    }

    #[inline]
    pub fn is_progress_due(&self, interval: u64) -> bool {
        (self
            .verified
            .place
            .offset
            .saturating_sub(self.last_progress)
            >= interval
            || simulation::takes(RareStep::Progress))
            && self.open
            && !self.repeated
            && !self.savepoints.is_searching()
            && !self.has_dropped_table
    }

    pub fn log_progress(
        &mut self,
        table_maps: Vec<Vec<u8>>,
        filters: u32,
        recorder: &Recorder,
        log: &mut LogWriter,
    ) {
        self.begin(log);
        simulation::enter(Window::Progress);
        if self.snapshot.moves_parts && log.state.copies.current.is_some() {
            simulation::enter(Window::MovedRows);
        }
        let (place, changes, savepoint) =
            (self.verified.place, self.changes, self.savepoints.newest());
        log.json(
            RecordKind::Progress,
            &ProgressRecord {
                place,
                changes,
                savepoint,
                table_maps,
                schema: self.schema.clone(),
                filters,
                copies: self.snapshot.copies.clone(),
                moves_parts: self.snapshot.moves_parts,
                signature: self.signing.signature(),
                tally: recorder.tally(changes),
                skips_foreign_keys: self.skips_foreign_keys,
            },
        );
        self.verified.tail = log.tail();
        self.last_progress = place.offset;
    }

    #[inline]
    fn summary(&self, recorder: &Recorder, log: &LogWriter) -> Option<Box<GroupSummary>> {
        let least = log.frame_size() as u64 / SUMMARIZED_SHARE;
        let begin = self
            .begin
            .filter(|it| it.plus(least) <= log.tail().address)?;
        Some(Box::new(GroupSummary {
            begin,
            previous: 0,
            tally: recorder.tally(self.changes)?,
        }))
    }

    #[inline]
    pub fn finish(
        mut self,
        ending: Ending,
        timestamp: u32,
        recorder: &Recorder,
        snapshots: &mut SnapshotTracker,
        log: &mut LogWriter,
    ) {
        self.undo_schema(&mut log.state.catalog);
        invariant!(
            log.state
                .source
                .as_ref()
                .is_some_and(|it| it.place.offset < self.verified.place.offset),
            "a commit moves the source's position forward"
        );
        let mut effects = Effects {
            summary: self.summary(recorder, log),
            skips_foreign_keys: self.skips_foreign_keys && self.changes > 0,
            schema: self.schema,
            ..Effects::default()
        };
        let copying = log.state.copies.current.as_ref();
        let (mut visible, mut commit_xid) = (0, None);
        match ending {
            _ if self.repeated => {}
            Ending::Rollback => {}
            Ending::Commit { xid } => (visible, commit_xid) = (self.changes, xid),
            Ending::Prepare(id) => {
                simulation::enter(Window::XaPrepared);
                snapshots.prepare(&id, copying, &mut self.snapshot);
                effects.prepares = Some(Prepared {
                    id,
                    begin: self.begin.filter(|_| self.changes > 0),
                    changes: self.changes,
                    moves_parts: self.snapshot.moves_parts,
                    filtered_by: self.filtered_by,
                });
            }
            Ending::Resolve { id, commits } => {
                snapshots.resolve(&id, commits.as_ref(), &mut self.snapshot);
                effects.resolves = Some(id);
                if let Some(prepared) = commits {
                    (visible, effects.changes_at) = (prepared.changes, prepared.begin);
                }
            }
        }
        effects.copies = snapshots.commit(copying, self.header.gtid.as_ref(), self.snapshot);
        log.commit(Commit {
            txn: if visible > 0 { log.state.next_txn() } else { 0 },
            total_changes: log.state.total_changes.saturating_add(visible),
            timestamp,
            xid: commit_xid,
            gtid: self.header.gtid,
            repeated: self.repeated,
            place: self.verified.place,
            signature: self.signing.signature().filter(|_| !self.repeated),
            effects,
        });
    }
}
