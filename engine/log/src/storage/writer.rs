//! Appends frames to a batch in memory, and turns that batch into the disk's next job.

use std::io;

use binspool_types::bytes::{little_endian, take_up_to};
use binspool_types::invariant;
use binspool_types::simulation::{self, RareStep, Window};
use serde::Serialize;

use super::block::Slot;
use super::frame::{CONTINUES, CRC_SIZE, HEAD_SIZE, RecordKind, frame_crc};
use super::job::Op;
use super::record::put_json;
use super::retention::{RetentionReview, SegmentSizes};
use super::segment_index::Indexer;
use super::{
    Address, Commit, DiskJob, LogState, Mark, Recovered, Retention, RetentionDecision,
    SegmentHeader, Tail, Update,
};

/// A checkpoint waits until the log has grown by this many times its size, and by most of a segment.
const CHECKPOINT_SPACING: u64 = 20;
/// For a checkpoint. A catalog's size overstates that by far where tables are alike.
const MOST_RESERVED: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct LogSizes {
    /// The most rows, in bytes, that one frame holds. At most 1 MiB.
    pub frame: usize,
    /// A segment ends at the first record that starts past this size.
    pub segment: u64,
    /// How much may wait while the disk is busy.
    pub batch: usize,
}

pub struct LogWriter {
    sizes: LogSizes,
    pub state: LogState,
    pub retention: Retention,
    /// Seconds since 1970.
    pub clock: u64,
    /// The `Begin` of the oldest part of a snapshot's chunks that wait for their commits.
    pub waiting_chunk: Option<Address>,
    sealed: SegmentSizes,
    /// The next job removes the segments before this one.
    keep_from: u64,
    tail: Tail,
    pending: DiskJob,
    spare: Vec<u8>,
    scratch: Vec<u8>,
    /// The bytes of `pending` from this index on have no write operation yet. They belong at this address.
    run: (usize, Address),
    /// What the mark will say once the pending batch is synced.
    wanted: Mark,
    /// What the jobs given out so far write to the mark.
    marked: Mark,
    slot: Slot,
    mark_is_synced: bool,
    /// A reader is waiting for something in the pending batch.
    is_urgent: bool,
    in_record: bool,
    since_checkpoint: u64,
    checkpoint_size: u64,
    indexer: Indexer,
}

impl LogWriter {
    pub fn new(sizes: LogSizes, recovered: Recovered) -> Self {
        let Recovered {
            state,
            tail,
            mark,
            slot,
            sealed,
            since_checkpoint,
            checkpoint_size,
            indexer,
            ..
        } = recovered;
        Self {
            sizes,
            state,
            retention: Retention::default(),
            clock: 0,
            waiting_chunk: None,
            sealed,
            keep_from: 0,
            tail,
            pending: DiskJob::default(),
            spare: Vec::new(),
            scratch: Vec::new(),
            run: (0, tail.address),
            wanted: mark,
            marked: mark,
            slot,
            mark_is_synced: true,
            is_urgent: false,
            in_record: false,
            since_checkpoint,
            checkpoint_size,
            indexer,
        }
    }

    pub fn frame_size(&self) -> usize {
        self.sizes.frame
    }

    pub fn segment_size(&self) -> u64 {
        self.sizes.segment
    }

    pub fn tail(&self) -> Tail {
        self.tail
    }

    /// The earliest segment that a transaction yet to commit may point into.
    pub fn oldest_needed_segment(&self) -> u64 {
        self.oldest_needed_from(self.wanted.committed.segment)
    }

    fn oldest_needed_from(&self, entry_segment: u64) -> u64 {
        let prepared = self.state.prepared.oldest().map(|&(begin, _)| begin);
        prepared
            .into_iter()
            .chain(self.waiting_chunk)
            .map(|begin| begin.segment)
            .fold(entry_segment, u64::min)
            .max(1)
    }

    /// What the mark says once the jobs given out so far have run.
    pub fn mark(&self) -> Mark {
        self.marked
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.pending.bytes.len() < self.sizes.batch && !self.is_at_max_bytes()
    }

    /// The size of all segments, once the pending batch is written.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.sealed.total + self.tail.address.offset
    }

    #[inline]
    pub fn is_at_max_bytes(&self) -> bool {
        self.retention
            .max_bytes
            .is_some_and(|max| self.bytes() >= max)
    }

    /// Whether readers are kept from what a repair has had fetched again, and how many transactions
    /// are still to come before it can prove the same. With none to come, it has proved different.
    pub fn left_to_refetch(&self) -> Option<u64> {
        self.wanted
            .is_refetching
            .then(|| self.wanted.next_txn.saturating_sub(self.state.next_txn()))
    }

    /// Appends one frame whose payload is `head` then `body`, and returns its address.
    /// A record never spans segments, so a segment ends only before a record's first frame.
    #[inline]
    pub fn frame(
        &mut self,
        kind: RecordKind,
        continues: bool,
        head: &[u8],
        body: &[u8],
    ) -> Address {
        if !self.in_record && self.needs_segment() {
            self.start_segment();
        }
        self.in_record = continues;
        self.put_frame(
            kind as u8 | if continues { CONTINUES } else { 0 },
            head,
            body,
        )
    }

    #[inline]
    fn needs_segment(&self) -> bool {
        // Readers take no segment without a record.
        let full_size = self.sizes.segment.max(SegmentHeader::SIZE as u64 + 1);
        self.tail.address.offset >= full_size || self.tail.address.segment == 0
    }

    #[inline]
    fn put_frame(&mut self, kind: u8, head: &[u8], body: &[u8]) -> Address {
        let size = head.len() + body.len();
        let bytes = self.reserve(HEAD_SIZE + size + CRC_SIZE);
        let start = bytes.len();
        bytes.extend((size as u32 | u32::from(kind) << 24).to_le_bytes());
        bytes.extend_from_slice(head);
        bytes.extend_from_slice(body);
        let crc = frame_crc(self.tail, &self.pending.bytes[start..]);
        self.pending.bytes.extend(crc.to_le_bytes());
        let (address, span) = (self.tail.address, (self.pending.bytes.len() - start) as u64);
        self.tail = Tail {
            address: address.plus(span),
            crc,
        };
        self.since_checkpoint += span;
        address
    }

    /// Grows the batch once to its full size, where doubling could take twice that.
    #[inline]
    fn reserve(&mut self, size: usize) -> &mut Vec<u8> {
        let bytes = &mut self.pending.bytes;
        if bytes.capacity() - bytes.len() < size {
            let usual = self.sizes.batch + 2 * self.sizes.frame;
            bytes.reserve_exact(
                size.max(usual.saturating_sub(bytes.len()))
                    .max(bytes.len() / 8),
            );
        }
        bytes
    }

    /// Appends a record of any size, as `encode` writes it.
    #[inline]
    pub fn record(
        &mut self,
        kind: RecordKind,
        encode: impl FnOnce(&LogState, &mut Vec<u8>),
    ) -> Address {
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        encode(&self.state, &mut bytes);
        let address = self.put_record(kind, &bytes);
        if bytes.capacity() <= self.sizes.frame.max(1024) {
            self.scratch = bytes;
        }
        address
    }

    pub fn put_record(&mut self, kind: RecordKind, bytes: &[u8]) -> Address {
        let (first, mut rest) = bytes.split_at(bytes.len().min(self.sizes.frame));
        let address = self.frame(kind, !rest.is_empty(), first, &[]);
        while !rest.is_empty() {
            let part = take_up_to(&mut rest, self.sizes.frame);
            self.frame(kind, !rest.is_empty(), part, &[]);
        }
        address
    }

    pub fn json(&mut self, kind: RecordKind, value: &impl Serialize) -> Address {
        self.record(kind, |_, out| put_json(out, value))
    }

    /// For a record that can be as large as the schema: it goes into frames as it is written.
    /// Returns its address and its size.
    fn large_json(&mut self, kind: RecordKind, value: &impl Serialize) -> (Address, u64) {
        let mut frames = Frames {
            log: self,
            kind,
            first: None,
            size: 0,
            unframed: Vec::new(),
        };
        put_json(&mut frames, value);
        (frames.put(false), frames.size)
    }

    pub fn commit(&mut self, mut commit: Commit) {
        invariant!(!self.in_record, "a commit follows whole records");
        invariant!(
            commit.txn == 0 || commit.txn == self.state.next_txn(),
            "transactions are numbered without a gap"
        );
        invariant!(
            commit.txn == 0 || commit.gtid.is_none() || commit.signature.is_some(),
            "a transaction that readers see can be told from another with its GTID"
        );
        if let Some(summary) = &mut commit.effects.summary
            && !self.needs_segment()
        {
            summary.previous = self.indexer.of(self.tail.address.segment).last_summary;
        }
        let address = self.record(RecordKind::Commit, |_, out| {
            commit.encode(out);
            invariant!(
                Commit::decode(out).as_ref() == Ok(&commit),
                "a commit reads back as it was"
            );
        });
        self.is_urgent |= commit.txn != 0;
        self.indexer.add(address, &commit, self.state.total_changes);
        self.state.apply_commit(commit);
        self.reach_boundary();
    }

    pub fn update(&mut self, update: Update) {
        self.large_json(RecordKind::Update, &update);
        self.is_urgent = true;
        self.state.apply_update(update);
        self.reach_boundary();
    }

    /// No transaction is open, so all up to here may become visible.
    fn reach_boundary(&mut self) {
        self.wanted.advance(self.tail.address, &self.state);
        if self.since_checkpoint
            >= (self.sizes.segment - self.sizes.segment / 4)
                .max(self.checkpoint_size * CHECKPOINT_SPACING)
            || simulation::takes(RareStep::Checkpoint)
        {
            simulation::enter(Window::Checkpoint);
            // A checkpoint starts a segment, so that retention can free all before it.
            self.start_segment();
            let state = std::mem::take(&mut self.state);
            // A batch that grows in steps is copied, and is held twice meanwhile.
            self.reserve(state.catalog.bytes().min(MOST_RESERVED));
            (self.wanted.checkpoint, self.checkpoint_size) =
                self.large_json(RecordKind::Checkpoint, &state);
            self.state = state;
            self.wanted.advance(self.tail.address, &self.state);
            self.since_checkpoint = 0;
        }
    }

    /// The old segment is synced before the new one exists, so only the last can be torn.
    #[cold]
    fn start_segment(&mut self) {
        let previous = self.tail.address.segment;
        let segment = previous.saturating_add(1);
        if previous != 0 {
            self.put_frame(RecordKind::SegmentEnd as u8, &[], &[]);
            self.end_run();
            self.pending.ops.push_back(Op::Sync(previous));
            self.sealed.push(self.tail.address.offset);
        }
        self.pending
            .ops
            .extend([Op::Create(segment), Op::SyncDirectory]);

        let entry = self.entry();
        let header = SegmentHeader {
            log_id: self.wanted.log_id,
            segment,
            previous_crc: self.tail.crc,
            next_txn: self.state.next_txn(),
            entry,
            oldest_needed: self.oldest_needed_from(entry.segment),
            created: self.clock,
            digest: Some(self.state.digest),
            previous_index: Some(self.indexer.of(previous)),
        }
        .encode();
        self.run = (self.pending.bytes.len(), Address { segment, offset: 0 });
        self.reserve(header.len()).extend(&header);
        self.tail = Tail {
            address: SegmentHeader::first_frame(segment),
            crc: little_endian(&header[header.len() - CRC_SIZE..]) as u32,
        };
    }

    /// Where the next transaction to commit begins, given that the last segment has just ended.
    /// The address never is a segment's end, because retention may already have removed that segment.
    fn entry(&self) -> Address {
        let committed = self.wanted.committed;
        let next = committed.segment.saturating_add(1);
        let size = self.sealed.before(next) - self.sealed.before(committed.segment);
        if committed.offset + (HEAD_SIZE + CRC_SIZE) as u64 >= size {
            SegmentHeader::first_frame(next)
        } else {
            committed
        }
    }

    fn end_run(&mut self) {
        let ((start, at), end) = (self.run, self.pending.bytes.len());
        if start < end {
            self.pending.ops.push_back(Op::Write {
                at,
                bytes: start..end,
            });
        }
        self.run = (end, self.tail.address);
    }

    /// Takes back all that was appended after `tail`, which must lie in the open transaction or at its start.
    pub fn rewind(&mut self, tail: Tail) {
        assert!(
            tail.address >= self.wanted.committed,
            "a committed record cannot be taken back"
        );
        let (run_start, run_address) = self.run;
        if tail.address >= run_address {
            self.pending
                .bytes
                .truncate(run_start + (tail.address.offset - run_address.offset) as usize);
        } else {
            self.end_run();
            let (kept, last) = (tail.address.segment, self.tail.address.segment);
            simulation::enter(Window::Rewind);
            if kept < last {
                simulation::enter(Window::RewindOverSegments);
                (kept..last).for_each(|_| self.sealed.drop_newest());
                // A power loss could otherwise bring these back, with only a CRC to keep them out of the log.
                self.pending.ops.extend(
                    (kept + 1..=last)
                        .rev()
                        .map(Op::Remove)
                        .chain([Op::SyncDirectory]),
                );
            }
            // Synced before the space is reused, or a power loss could bring the old frames back.
            self.pending
                .ops
                .extend([Op::Truncate(tail.address), Op::Sync(kept)]);
            self.run = (self.pending.bytes.len(), tail.address);
        }
        self.tail = tail;
        self.in_record = false;
    }

    /// Asks the next job to look for a savepoint. Nothing may be appended until it has.
    pub fn find_savepoint(&mut self, newest: Address, name: String) {
        self.end_run();
        self.pending.ops.push_back(Op::FindSavepoint {
            log_id: self.wanted.log_id,
            newest,
            name,
        });
        self.is_urgent = true;
    }

    /// Whether any segment could go.
    pub fn has_history(&self) -> bool {
        self.sealed.oldest < self.marked.visible.segment
    }

    /// Asks the next job which segments may go. `is_pressed` says that the disk is full.
    pub fn review(&mut self, is_pressed: bool) {
        let segment_leaving = |bytes: u64| {
            self.sealed
                .segment_after(self.bytes().saturating_sub(bytes))
        };
        self.pending.ops.push_back(Op::Review(RetentionReview {
            mark: self.marked,
            sinks: self.retention.sinks,
            by_size: self.retention.bytes.map_or(0, segment_leaving),
            by_pressure: if is_pressed || self.is_at_max_bytes() {
                segment_leaving(0).min(segment_leaving(self.bytes() / 2) + 1)
            } else {
                0
            },
            by_time: self
                .retention
                .time
                .and_then(|time| self.clock.checked_sub(time.as_secs())),
        }));
        self.is_urgent = true;
    }

    /// Has the next job remove what may go. Returns how many bytes no retention can free until more is committed, if that is known.
    pub fn apply_retention(&mut self, verdict: RetentionDecision) -> Option<u64> {
        // The review may have been asked for before an earlier verdict reached the mark.
        self.wanted.first_segment = self.wanted.first_segment.max(verdict.first_segment);
        self.keep_from = verdict.keep_from;
        self.is_urgent |= self.keep_from > self.sealed.oldest;
        (verdict.committed == self.wanted.committed)
            .then(|| self.bytes() - self.sealed.before(verdict.floor))
    }

    /// Whether a job should start as soon as the disk is free.
    pub fn is_due(&self) -> bool {
        self.is_urgent
            || self.pending.bytes.len()
                >= if self.is_at_max_bytes() {
                    1
                } else {
                    self.sizes.batch / 4
                }
    }

    /// Whether everything is written, and everything committed is synced and marked.
    pub fn is_settled(&self) -> bool {
        self.pending.bytes.is_empty()
            && self.pending.ops.is_empty()
            && self.mark_is_synced
            && !self.is_urgent
    }

    /// The pending batch as a job. With `settle` the mark is synced too, which readers need not wait for.
    pub fn take_job(&mut self, settle: bool) -> DiskJob {
        self.end_run();
        let removes = self.keep_from > self.sealed.oldest;
        invariant!(
            !removes
                || self.keep_from
                    <= (self.oldest_needed_segment())
                        .min(self.wanted.checkpoint.segment)
                        .min(self.wanted.first_segment),
            "retention spares what readers, recovery and open transactions need"
        );
        let ops = &mut self.pending.ops;
        if self.wanted != self.marked {
            invariant!(
                self.marked.committed <= self.wanted.committed
                    && self.wanted.committed <= self.tail.address,
                "the mark moves forward, within the log"
            );
            invariant!(
                self.marked.next_txn <= self.wanted.next_txn,
                "no number is given twice"
            );
            self.wanted.sequence = self.wanted.sequence.saturating_add(1);
            self.marked = self.wanted;
            ops.extend([
                Op::Sync(self.marked.committed.segment),
                Op::WriteMark(self.marked, self.slot),
            ]);
            self.mark_is_synced = false;
        }
        if (settle || removes) && !self.mark_is_synced {
            // The other slot gets a copy at once, so that one damaged slot hides nothing from readers.
            self.slot = self.slot.other();
            ops.extend([Op::SyncMark, Op::WriteMark(self.marked, self.slot)]);
            self.mark_is_synced = true;
        }
        if removes {
            simulation::enter(match self.waiting_chunk {
                Some(_) => Window::ChunkInRetention,
                None => Window::Retention,
            });
            // Neither copy of the mark may point at a segment that is gone.
            ops.push_back(Op::SyncMark);
            while self.sealed.oldest < self.keep_from
                && let Some(segment) = self.sealed.drop_oldest()
            {
                ops.push_back(Op::Remove(segment));
            }
        }
        self.keep_from = 0;
        self.is_urgent = false;
        self.run.0 = 0;
        let next = DiskJob {
            bytes: std::mem::take(&mut self.spare),
            ..DiskJob::default()
        };
        std::mem::replace(&mut self.pending, next)
    }

    /// Takes back a finished job's buffer, unless a checkpoint has made it large.
    pub fn recycle(&mut self, job: DiskJob) {
        if job.bytes.capacity() <= 2 * (self.sizes.batch + self.sizes.frame) {
            self.spare = job.bytes;
            self.spare.clear();
        }
    }
}

/// Cuts what is written to it into the frames of one record.
struct Frames<'a> {
    log: &'a mut LogWriter,
    kind: RecordKind,
    first: Option<Address>,
    size: u64,
    unframed: Vec<u8>,
}

impl Frames<'_> {
    /// Returns the record's address.
    fn put(&mut self, continues: bool) -> Address {
        let address = self.log.frame(self.kind, continues, &self.unframed, &[]);
        self.unframed.clear();
        *self.first.get_or_insert(address)
    }
}

impl io::Write for Frames<'_> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        if self.unframed.len() == self.log.sizes.frame && !bytes.is_empty() {
            self.put(true);
        }
        let taken = take_up_to(&mut bytes, self.log.sizes.frame - self.unframed.len());
        self.unframed.extend_from_slice(taken);
        self.size += taken.len() as u64;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
