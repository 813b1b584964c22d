//! Reads the verified rows of the group that is open past the mark.
//!
//! Capture may cut these bytes and write others at any moment. A frame's CRC chains from all before
//! it, so while the newest `Progress` record's CRC is in its place, so is all that it vouches for.

use binspool_types::change::{Ordinal, Transaction};
use binspool_types::error::ChangeError;

use super::entry::Entry;
use super::options::ReadOptions;
use super::reader::{Pass, Reader};
use super::records::{Begun, is_inside_group, read_begin};
use crate::disk::Disk;
use crate::storage::{
    Address, Frame, FrameReader, LogFailure, RecordKind, RowsRecord, Tail, segment_name,
};

/// Small, since a search starts with an empty window each time.
const SEARCH_READ_SIZE: usize = 32 << 10;
const FRAMES_PER_SEARCH: usize = 256;

pub(super) struct Preview {
    /// Decodes and hands over the records. Its limit is `verified`, so its windows hold nothing else.
    reader: Reader,
    search_size: usize,
    /// Where the group's records start.
    first: Address,
    /// The end of the newest `Progress` record that was found.
    verified: Tail,
    /// How far the search for the next one has come.
    searched: Tail,
    next: Address,
    next_index: u64,
    /// The newest record that is emitted. It waits for another, since it may be the last.
    held: Option<HeldRecord>,
    is_announced: bool,
}

#[derive(Clone, Copy)]
struct HeldRecord {
    address: Address,
    index: u64,
}

pub(super) enum PreviewStep {
    Worked,
    /// The next step hands over its first changes.
    Announces,
    Waits,
    /// What the preview has read is no longer in the log.
    Cut,
}

enum Finding {
    Nothing,
    Record,
    Progress(Tail),
    /// A record that is emitted, and that lets the one before it go.
    Successor(Frame, HeldRecord),
}

impl Preview {
    /// `None` unless a group begins where `committed` has caught up.
    pub fn open(disk: &mut dyn Disk, committed: &Reader, options: &ReadOptions) -> Option<Self> {
        let mark = committed.mark;
        if mark.is_refetching
            || committed.next != mark.visible
            || committed.next_txn > mark.next_txn
        {
            return None;
        }
        let search_size = options.read_size.min(SEARCH_READ_SIZE);
        let mut frames = FrameReader::new(mark.log_id, search_size);
        let frame = frames.expect(disk, mark.visible, RecordKind::Begin).ok()?;
        let mut transaction = Transaction::default();
        let Begun { gtid, end, .. } =
            read_begin(disk, &mut frames, &frame, &mut transaction).ok()?;
        (transaction.txn, transaction.gtid) = (mark.next_txn, gtid);
        let mut reader = Reader::at(mark, end.address, options);
        reader.transaction = transaction;
        Some(Self {
            reader,
            search_size,
            first: end.address,
            verified: end,
            searched: end,
            next: end.address,
            next_index: 0,
            held: None,
            is_announced: false,
        })
    }

    /// The number that its changes go by, once some may have been handed over.
    pub fn announced(&self) -> Option<u64> {
        self.is_announced.then_some(self.reader.transaction.txn)
    }

    /// Fails only if `visitor` does. Damage is for the reader of the commit to report.
    pub fn advance(
        &mut self,
        disk: &mut dyn Disk,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<PreviewStep, ChangeError> {
        let found = if self.next < self.verified.address {
            self.read(disk).unwrap_or(Finding::Nothing)
        } else {
            self.search(disk)
        };
        // This check comes after the read, so that it covers the bytes that were read.
        if !is_in_place(disk, self.verified) {
            return Ok(PreviewStep::Cut);
        }
        match found {
            Finding::Nothing => return Ok(PreviewStep::Waits),
            Finding::Record => {}
            Finding::Progress(end) => {
                self.verified = end;
                self.reader.mark.visible = end.address;
                self.reader.frames.set_limit(end.address);
            }
            Finding::Successor(..) if !self.is_announced => {
                self.is_announced = true;
                return Ok(PreviewStep::Announces);
            }
            Finding::Successor(frame, successor) => {
                return self.release(disk, &frame, successor, visitor);
            }
        }
        Ok(PreviewStep::Worked)
    }

    fn search(&mut self, disk: &mut dyn Disk) -> Finding {
        if !is_in_place(disk, self.searched) {
            self.searched = self.verified;
        }
        let mut frames = FrameReader::new(self.reader.mark.log_id, self.search_size);
        for _ in 0..FRAMES_PER_SEARCH {
            let frame = frames.next(disk, self.searched.address).ok();
            let Some(frame) = frame.filter(|frame| is_inside_group(frame.kind)) else {
                return Finding::Nothing;
            };
            self.searched = frame.end;
            if frame.kind == RecordKind::Progress && !frame.continues {
                return Finding::Progress(frame.end);
            }
        }
        Finding::Record
    }

    fn read(&mut self, disk: &mut dyn Disk) -> Result<Finding, LogFailure> {
        let frame = self.reader.frames.next(disk, self.next)?;
        if !is_inside_group(frame.kind) {
            return Ok(Finding::Nothing);
        }
        self.reader.next = frame.end.address;
        let count = self.count(&frame)?;
        if count > 0 && self.reader.is_emitted(disk, &frame)? {
            // A long row is read while its line is written, so a cut could leave half a line.
            if frame.kind == RecordKind::LongRow {
                return Ok(Finding::Nothing);
            }
            let this = HeldRecord {
                address: frame.address,
                index: self.next_index,
            };
            match self.held {
                Some(held) if held.address != this.address => {
                    let before = self.reader.frames.next(disk, held.address)?;
                    self.reader.is_emitted(disk, &before)?;
                    return Ok(Finding::Successor(before, this));
                }
                _ => self.held = Some(this),
            }
        }
        self.next = self.reader.next;
        self.next_index = self.next_index.saturating_add(count);
        Ok(Finding::Record)
    }

    /// How many changes the record holds, emitted or not.
    fn count(&self, frame: &Frame) -> Result<u64, LogFailure> {
        match frame.kind {
            RecordKind::Statement => Ok(1),
            RecordKind::Rows | RecordKind::LongRow => {
                RowsRecord::decode(self.reader.frames.payload(frame))
                    .map(|(record, _)| record.head.count)
                    .map_err(LogFailure::at(frame.address))
            }
            _ => Ok(0),
        }
    }

    /// Hands over the record that was held, which is in the window, and holds its successor.
    fn release(
        &mut self,
        disk: &mut dyn Disk,
        frame: &Frame,
        successor: HeldRecord,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<PreviewStep, ChangeError> {
        let ordinal = Ordinal {
            index: self.held.map_or(0, |held| held.index),
            last: false,
        };
        let mut is_visited = false;
        let emitted = self.reader.emit(disk, frame, ordinal, &mut |entry| {
            is_visited = true;
            visitor(entry)
        });
        if !is_visited {
            return Ok(PreviewStep::Waits);
        }
        emitted?;
        self.held = Some(successor);
        Ok(PreviewStep::Worked)
    }

    /// If `committed` is about to emit this very group under this number, moves it past what was
    /// handed over, and returns the `index` that it goes on with.
    pub fn hand_back(&self, disk: &mut dyn Disk, committed: &mut Reader) -> Option<u64> {
        let (held, own) = (self.held?, &self.reader.transaction);
        let Pass::Emit {
            index,
            last_emitted,
            committed_at,
        } = &mut committed.pass
        else {
            return None;
        };
        let is_same = committed.next == self.first
            && (committed.transaction.txn, &committed.transaction.gtid) == (own.txn, &own.gtid)
            && committed.left_out.rows.is_empty()
            && held.address <= *last_emitted
            && self.verified.address < *committed_at
            && is_in_place(disk, self.verified);
        is_same.then(|| {
            (*index, committed.next) = (held.index, held.address);
            held.index
        })
    }
}

/// Whether the frame that ended at `tail` still does. A failure to read counts as no, which is safe.
fn is_in_place(disk: &mut dyn Disk, Tail { address, crc }: Tail) -> bool {
    let mut found = [0; size_of::<u32>()];
    let offset = address.offset.saturating_sub(found.len() as u64);
    let read = disk.read(&segment_name(address.segment), offset, &mut found);
    read.is_ok_and(|count| count == found.len()) && found == crc.to_le_bytes()
}
