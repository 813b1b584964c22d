//! The open source transaction: what it has put in the log, and how to take that back.

use std::collections::VecDeque;

use binspool_log::storage::{
    Address, Begin, Commit, CopyChange, Effects, FoundSavepoint, Kind, LogWriter, OpenGroup,
    Prepared, Progress, Savepoint, Tail,
};
use binspool_mysql::binlog::Origin;
use binspool_mysql::position::{Fingerprint, Place};
use binspool_mysql::schema::{Catalog, CatalogEdit, Undo};
use binspool_mysql::signature::{RowsSigner, Signature};
use binspool_types::gtid::Gtid;
use binspool_types::xa::XaId;

use super::watch::{Touches, Watch};

/// How a group ends, once the event that says so has passed its checksum.
pub(super) enum Ending {
    Commit { xid: Option<u64> },
    Rollback,
    Prepare(XaId),
    Resolve { id: XaId, commits: Option<Prepared> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// How much of its binlog has come.
    pub bytes: u64,
    /// How much there is. Only MySQL 8.0 and later say, and not after a restart inside it.
    pub size: Option<u64>,
    pub changes: u64,
    /// The source's time at its first event, in seconds since 1970; zero after a restart inside it.
    pub time: u32,
}

pub(super) struct Group {
    pub size: Option<u64>,
    time: u32,
    gtid: Option<Gtid>,
    server_id: u32,
    offset: u64,
    /// A terminator will end it. Otherwise its one statement does.
    pub open: bool,
    pub repeated: bool,
    pub changes: u64,
    pub ending: Option<Ending>,
    /// The current rows event is the last of its statement.
    pub ends_statement: bool,
    pub is_in_payload: bool,
    pub awaits_savepoint: bool,
    /// What it has done to the table that is being copied.
    pub touches: Touches,
    pub moves_parts: bool,
    /// No rollback undoes that.
    pub has_dropped_table: bool,
    /// A digest of the filters, once they may have kept rows out.
    pub filtered_by: Option<u32>,
    pub copies: Vec<CopyChange>,
    start: Tail,
    /// Written with the first record that needs it.
    begin: Option<Address>,
    savepoint: Option<Address>,
    /// The newest savepoints, with the bytes that they take. A rollback to one of them needs no disk.
    recent_savepoints: (VecDeque<(String, FoundSavepoint)>, usize),
    signing: Signing,
    /// Applied to the catalog at once, since `CREATE TABLE ... SELECT` has rows for its new table.
    schema: Vec<CatalogEdit>,
    undo: Vec<Undo>,
    verified: Verified,
    last_progress: u64,
}

#[derive(Default)]
struct Signing {
    signature: Option<Signature>,
    /// Of the current rows event.
    signer: Option<RowsSigner>,
    /// Another server may have cut the rows from here on into other events.
    is_past_start: bool,
}

/// How things stood after the last event that passed its checksum.
#[derive(Clone, Copy)]
struct Verified {
    place: Place,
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
            .map_or(Place::at(origin.offset), |source| source.place);
        Self {
            size: None,
            time: origin.header.timestamp,
            gtid,
            server_id: origin.header.server_id,
            offset: origin.offset,
            open,
            repeated,
            changes: 0,
            ending: None,
            ends_statement: false,
            is_in_payload: false,
            awaits_savepoint: false,
            touches: Touches::default(),
            moves_parts: false,
            has_dropped_table: false,
            filtered_by: None,
            copies: Vec::new(),
            start: log.tail(),
            begin: None,
            savepoint: None,
            recent_savepoints: Default::default(),
            signing: Signing::default(),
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
        let Progress {
            place,
            changes,
            savepoint,
            schema,
            copies,
            moves_parts,
            filters,
            signature,
            ..
        } = open.progress;
        let mut group = Self {
            changes,
            offset: open.offset,
            touches: Touches::unsure(),
            filtered_by: Some(filters),
            moves_parts,
            copies,
            start: open.start,
            begin: Some(open.begin),
            savepoint,
            verified: Verified {
                place,
                tail: log.tail(),
                changes,
            },
            last_progress: place.offset,
            ..Self::start(&Origin::default(), open.gtid, true, false, log)
        };
        group.change_schema(schema, &mut log.state.catalog);
        group.signing = Signing {
            signature,
            signer: None,
            is_past_start: true,
        };
        group
    }

    pub fn describe(&self, event_bytes: u64, event_rows: u64) -> OpenTransaction {
        let bytes = self.verified.place.offset.saturating_sub(self.offset) + event_bytes;
        OpenTransaction {
            bytes,
            size: self.size,
            changes: self.changes + event_rows,
            time: self.time,
        }
    }

    pub fn place(&self) -> Place {
        self.verified.place
    }

    /// Returns where its `Begin` is, which the first call writes.
    #[inline]
    pub fn begin(&mut self, log: &mut LogWriter) -> Address {
        *self.begin.get_or_insert_with(|| {
            log.record(Kind::Begin, |state, out| {
                let file = state.source.as_ref().map_or("", |source| &source.file);
                Begin {
                    server_id: self.server_id,
                    offset: self.offset,
                    file,
                }
                .encode(self.gtid.as_ref(), out);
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

    /// Signs the first rows event, or a later one if only that may put values into the signature.
    #[inline]
    pub fn start_signing(&mut self, has_values: bool, signer: impl FnOnce(bool) -> RowsSigner) {
        let has_values = has_values && !self.signing.is_past_start;
        let is_better = self
            .signing
            .signature
            .is_none_or(|earlier| has_values && earlier.row == 0);
        self.signing.signer = (is_better && self.gtid.is_some()).then(|| signer(has_values));
    }

    #[inline]
    pub fn sign(&mut self, rows: &[u8]) {
        if let Some(signer) = &mut self.signing.signer {
            signer.push(rows);
        }
    }

    pub fn end_signing(&mut self) {
        let Signing {
            signature, signer, ..
        } = &mut self.signing;
        *signature = signer
            .take()
            .map(|signer| signer.signature())
            .or(*signature);
    }

    /// For a group that is one statement.
    pub fn sign_statement(&mut self, time: u32) {
        self.signing.signature = self.gtid.as_ref().map(|_| Signature::of_statement(time));
    }

    /// A replica need not log rows that were rolled back.
    fn forget_signature(&mut self) {
        self.signing = Signing {
            is_past_start: true,
            ..Signing::default()
        };
    }

    pub fn set_savepoint(&mut self, name: String, log: &mut LogWriter) {
        self.begin(log);
        let savepoint = Savepoint {
            name,
            changes: self.changes,
            previous: self.savepoint,
        };
        let address = log.json(Kind::Savepoint, &savepoint);
        self.savepoint = Some(address);
        let found = FoundSavepoint {
            address,
            end: log.tail(),
            changes: self.changes,
        };
        let (recent, bytes) = &mut self.recent_savepoints;
        *bytes += savepoint_cost(&savepoint.name);
        recent.push_back((savepoint.name, found));
        while *bytes > log.frame_size()
            && let Some((name, _)) = recent.pop_front()
        {
            *bytes -= savepoint_cost(&name);
        }
    }

    /// Finds a recent savepoint, and forgets the later ones.
    pub fn recent_savepoint(&mut self, name: &str) -> Option<FoundSavepoint> {
        let (recent, bytes) = &mut self.recent_savepoints;
        while let Some((later, _)) = recent.pop_back_if(|(other, _)| other != name) {
            *bytes -= savepoint_cost(&later);
        }
        recent.back().map(|&(_, found)| found)
    }

    /// Has the disk look for an older savepoint. Returns false if there is none to look for.
    pub fn seek_savepoint(&mut self, name: String, log: &mut LogWriter) -> bool {
        if let Some(newest) = self.savepoint {
            log.find_savepoint(newest, name);
            self.awaits_savepoint = true;
        }
        self.awaits_savepoint
    }

    pub fn roll_back_to(&mut self, savepoint: FoundSavepoint, log: &mut LogWriter) {
        self.awaits_savepoint = false;
        self.forget_signature();
        self.savepoint = Some(savepoint.address);
        self.verified.tail = savepoint.end;
        self.verified.changes = savepoint.changes;
        self.return_to_verified(log);
    }

    #[inline]
    pub fn pass(&mut self, start: u64, event: Fingerprint, log: &LogWriter) {
        self.is_in_payload = false;
        self.verified.place.pass(start, event);
        self.verified.tail = log.tail();
        self.verified.changes = self.changes;
    }

    pub fn return_to_verified(&mut self, log: &mut LogWriter) {
        let Verified { tail, changes, .. } = self.verified;
        log.rewind(tail);
        self.changes = changes;
        self.begin.take_if(|begin| *begin >= tail.address);
        self.ends_statement = false;
        self.signing.signer = None;
        self.touches.doubt();
    }

    /// Leaves nothing of the group in the log or the catalog.
    pub fn take_back(&mut self, log: &mut LogWriter) {
        self.verified.tail = self.start;
        self.verified.changes = 0;
        self.return_to_verified(log);
        self.undo_schema(&mut log.state.catalog);
        self.forget_signature();
        self.schema.clear();
        self.touches = Touches::default();
        self.copies.clear();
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
        self.verified
            .place
            .offset
            .saturating_sub(self.last_progress)
            >= interval
            && self.open
            && !self.repeated
            && !self.awaits_savepoint
            && !self.has_dropped_table
    }

    pub fn log_progress(&mut self, table_maps: Vec<Vec<u8>>, filters: u32, log: &mut LogWriter) {
        self.begin(log);
        let (place, changes, savepoint) = (self.verified.place, self.changes, self.savepoint);
        log.json(
            Kind::Progress,
            &Progress {
                place,
                changes,
                savepoint,
                table_maps,
                schema: self.schema.clone(),
                filters,
                copies: self.copies.clone(),
                moves_parts: self.moves_parts,
                signature: self.signing.signature,
            },
        );
        self.verified.tail = log.tail();
        self.last_progress = place.offset;
    }

    #[inline]
    pub fn finish(
        mut self,
        ending: Ending,
        timestamp: u32,
        watch: &mut Watch,
        log: &mut LogWriter,
    ) {
        self.undo_schema(&mut log.state.catalog);
        let mut effects = Effects {
            schema: self.schema,
            copies: self.copies,
            ..Effects::default()
        };
        let (copying, mut touches) = (log.state.copies.current.as_ref(), self.touches);
        let (mut visible, mut commit_xid) = (0, None);
        match ending {
            _ if self.repeated => {}
            Ending::Rollback => {}
            Ending::Commit { xid } => (visible, commit_xid) = (self.changes, xid),
            Ending::Prepare(id) => {
                if copying.is_some() {
                    watch.prepare(&id, std::mem::take(&mut touches));
                }
                effects.prepares = Some(Prepared {
                    id,
                    begin: self.begin.filter(|_| self.changes > 0),
                    changes: self.changes,
                    moves_parts: self.moves_parts,
                    filtered_by: self.filtered_by,
                });
            }
            Ending::Resolve { id, commits } => {
                let resolved = watch.resolve(&id, commits.as_ref());
                let is_unsure = touches.is_unsure;
                touches = resolved;
                touches.is_unsure |= is_unsure;
                effects.resolves = Some(id);
                if let Some(prepared) = commits {
                    (visible, effects.changes_at) = (prepared.changes, prepared.begin);
                }
            }
        }
        if let Some(copying) = copying {
            effects.copies.extend(watch.commit(touches, copying));
        }
        log.commit(Commit {
            txn: if visible > 0 { log.state.next_txn() } else { 0 },
            total_changes: log.state.total_changes.saturating_add(visible),
            timestamp,
            xid: commit_xid,
            gtid: self.gtid,
            repeated: self.repeated,
            place: self.verified.place,
            signature: self.signing.signature.filter(|_| !self.repeated),
            effects,
        });
    }
}

fn savepoint_cost(name: &str) -> usize {
    size_of::<(String, FoundSavepoint)>() + name.len()
}
