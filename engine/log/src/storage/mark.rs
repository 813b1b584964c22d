//! The mark: how far the log is committed and synced. Readers go no further.

use std::io;

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;

use super::block::{self, FORMAT_VERSION, Slot};
use super::{
    Address, FrameReader, LogFailure, LogId, LogState, RecordKind, SegmentHeader, segments,
};
use crate::disk::{self, Disk};

pub const MARK_FILE: &str = "mark";
const MAGIC: &[u8; 8] = b"BINSMARK";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub log_id: LogId,
    /// Rises with every change of the mark.
    pub sequence: u64,
    /// Rises with every repair.
    pub epoch: u32,
    /// The end of the last record after which no transaction is open.
    pub committed: Address,
    /// Where recovery starts to read.
    pub checkpoint: Address,
    /// The segment whose header says where the retained history starts.
    pub first_segment: u64,
    /// How far readers may go: to `committed`, unless a repair has cut what is now being fetched again.
    pub visible: Address,
    /// Every transaction that was ever visible has a lower number.
    pub next_txn: u64,
    /// The state's digest of those transactions.
    pub digest: u64,
    pub is_refetching: bool,
    /// The newest of those transactions that a snapshot made.
    pub last_copy_txn: u64,
}

impl Mark {
    pub(super) fn of_new_log(log_id: LogId) -> Self {
        Self {
            log_id,
            first_segment: 1,
            next_txn: 1,
            ..Self::default()
        }
    }

    /// Makes a new log whose first transaction gets this number. One that exists is left as it is.
    pub fn start_numbers_at(
        disk: &mut dyn Disk,
        log_id: LogId,
        txn: u64,
    ) -> Result<(), LogFailure> {
        if Self::read(disk)?.is_none() {
            let next_txn = txn.max(1);
            Self {
                next_txn,
                ..Self::of_new_log(log_id)
            }
            .create(disk)?;
        }
        Ok(())
    }

    /// The log now ends at `end`, between transactions. What was fetched again becomes visible all
    /// at once, when it has proved to be the same transactions under the same numbers.
    #[inline]
    pub(super) fn advance(&mut self, end: Address, state: &LogState) {
        self.committed = end;
        if !self.is_refetching || (state.next_txn(), state.digest) == (self.next_txn, self.digest) {
            (self.visible, self.next_txn, self.digest, self.is_refetching) =
                (end, state.next_txn(), state.digest, false);
            self.last_copy_txn = state.last_copy_txn;
        }
    }

    /// Whether retention may have removed a segment that a replay by this mark needs, now that the mark is `later`.
    pub(super) fn is_outdated_by(&self, later: &Self) -> bool {
        let start = |mark: &Self| {
            let first = mark.first_segment;
            (first, first.min(mark.checkpoint.segment))
        };
        start(self) != start(later)
    }

    /// The newest checkpoint that a repair can go back to. The mark's own may lie in what is being fetched again.
    pub(crate) fn visible_checkpoint(&self, disk: &mut dyn Disk) -> Result<Address, LogFailure> {
        if self.checkpoint <= self.visible {
            return Ok(self.checkpoint);
        }
        let mut frames = FrameReader::new(self.log_id, SegmentHeader::SIZE);
        let newest_first = segments(disk)?.into_iter().rev();
        for segment in newest_first.filter(|&segment| segment <= self.visible.segment) {
            match frames.expect(
                disk,
                SegmentHeader::first_frame(segment),
                RecordKind::Checkpoint,
            ) {
                Err(LogFailure::Unsound(..)) => {}
                found => return Ok(found?.address),
            }
        }
        Ok(Address::default())
    }

    /// The newest sound copy, or `None` if the directory holds no log.
    pub fn read(disk: &mut dyn Disk) -> Result<Option<Self>, LogFailure> {
        Ok(Self::read_with_slot(disk)?.map(|(mark, _)| mark))
    }

    /// Like [`Self::read`], but a missing log is an error.
    pub fn require(disk: &mut dyn Disk) -> Result<Self, LogFailure> {
        Self::read(disk)?.ok_or(LogFailure::NoMark)
    }

    pub(super) fn read_with_slot(disk: &mut dyn Disk) -> Result<Option<(Self, Slot)>, LogFailure> {
        let Some(copies) = Self::read_copies(disk)? else {
            return Ok(None);
        };
        copies
            .into_iter()
            .flatten()
            .max_by_key(|(mark, _)| mark.sequence)
            .map(Some)
            .ok_or(LogFailure::NoMark)
    }

    pub(super) fn read_copies(
        disk: &mut dyn Disk,
    ) -> Result<Option<block::Copies<Self>>, LogFailure> {
        block::read_slots(disk, MARK_FILE, MAGIC, Self::decode)
    }

    pub(super) fn create(&self, disk: &mut dyn Disk) -> io::Result<()> {
        disk::replace(
            disk,
            MARK_FILE,
            &block::both_slots(&self.encode(FORMAT_VERSION)),
        )
    }

    pub(super) fn write(&self, disk: &mut dyn Disk, slot: Slot) -> io::Result<()> {
        disk::write_all(disk, MARK_FILE, slot.offset(), &self.encode(FORMAT_VERSION))
    }

    /// For a mark that was read from `slot`. After a failed sync, only a new write reaches the disk.
    pub(super) fn make_durable(&self, disk: &mut dyn Disk, slot: Slot) -> io::Result<()> {
        // The same bytes, also of an older format, so that a torn write spoils nothing.
        disk::write_all(disk, MARK_FILE, slot.offset(), &self.encode(slot.version))?;
        disk.sync(MARK_FILE)
    }

    /// Puts this mark in both slots in place of `old`, which was read from `slot`. Afterwards the other slot is synced.
    pub(super) fn supersede(
        &mut self,
        disk: &mut dyn Disk,
        old: &Self,
        slot: Slot,
    ) -> io::Result<()> {
        self.sequence = old.sequence.saturating_add(1);
        // The newest slot may not be synced, so it is made so before the other is touched.
        old.make_durable(disk, slot)?;
        self.write(disk, slot.other())?;
        disk.sync(MARK_FILE)?;
        self.write(disk, slot)
    }

    fn encode(&self, version: u32) -> Vec<u8> {
        let mut out = block::start(MAGIC, version, self.log_id);
        out.extend(self.sequence.to_le_bytes());
        out.extend(self.epoch.to_le_bytes());
        self.committed.put_fixed(&mut out);
        self.checkpoint.put_fixed(&mut out);
        out.extend(self.first_segment.to_le_bytes());
        self.visible.put_fixed(&mut out);
        out.extend(self.next_txn.to_le_bytes());
        out.extend(self.digest.to_le_bytes());
        out.push(self.is_refetching.into());
        out.extend(self.last_copy_txn.to_le_bytes());
        block::seal(out)
    }

    fn decode(log_id: LogId, mut fields: Fields<'_>) -> Result<Self, Malformed> {
        let mark = Self {
            log_id,
            sequence: fields.u64()?,
            epoch: fields.u32()?,
            committed: Address::read_fixed(&mut fields)?,
            checkpoint: Address::read_fixed(&mut fields)?,
            first_segment: fields.u64()?,
            visible: Address::read_fixed(&mut fields)?,
            next_txn: fields.u64()?,
            digest: fields.u64()?,
            is_refetching: fields.u8()? != 0,
            last_copy_txn: fields.u64()?,
        };
        // Recovery could cut what readers had seen.
        if mark.visible > mark.committed {
            return Err(Malformed("the mark shows more than is committed"));
        }
        Ok(mark)
    }
}
