//! Reads records in order and rebuilds the state that they describe.

use binspool_types::gtid::Gtid;

use super::segment_index::Indexer;
use super::{
    Address, Begin, Commit, Frame, FrameReader, LogFailure, LogState, Mark, ProgressRecord,
    RecordKind, SegmentHeader, Tail,
};
use crate::disk::Disk;

#[derive(Clone, Debug)]
pub struct OpenGroup {
    /// Where the log ended before the group.
    pub start: Tail,
    pub begin: Address,
    /// Where it starts in the binlog.
    pub offset: u64,
    pub gtid: Option<Gtid>,
    pub progress: ProgressRecord,
}

#[derive(Debug, Default)]
pub(super) struct Replay {
    pub state: LogState,
    /// The end of the last record after which no group was open.
    pub boundary: Tail,
    /// A group after that, as of its last progress record, and where that record ends.
    pub open: Option<(OpenGroup, Tail)>,
    /// Moves along with `boundary`.
    pub mark: Mark,
    pub checkpoint_size: u64,
    pub since_checkpoint: u64,
    /// Whole for the last segment, since a replay starts where a segment does.
    pub indexer: Indexer,
    /// False until the first checkpoint, if the replay did not start at the log's beginning.
    has_state: bool,
    begin: Option<(Address, u64, Option<Gtid>)>,
}

impl Replay {
    /// Reads from `start` until a record ends at or past `end`, or else until something stops it:
    /// the log has no other end than bytes that are no frame.
    pub fn run(
        disk: &mut dyn Disk,
        mark: Mark,
        start: Address,
        end: Option<Address>,
        read_size: usize,
    ) -> (Self, Result<(), LogFailure>) {
        let has_state = start == SegmentHeader::first_frame(1);
        let mut replay = Self {
            mark: Mark {
                checkpoint: Address::default(),
                ..mark
            },
            has_state,
            ..Self::default()
        };
        let mut frames = FrameReader::new(mark.log_id, read_size);
        let mut read = || {
            let header = SegmentHeader::read(disk, mark.log_id, start.segment)?;
            if has_state {
                // A log that takes the place of a lost one does not start at txn 1.
                replay.state.last_txn = header.next_txn.saturating_sub(1);
            }
            let mut next = start;
            while end.is_none_or(|end| next < end) {
                let frame = frames.next(disk, next)?;
                next = replay.apply(disk, &mut frames, &frame)?.address;
            }
            Ok(())
        };
        let result = read();
        (replay, result)
    }

    fn apply(
        &mut self,
        disk: &mut dyn Disk,
        frames: &mut FrameReader,
        frame: &Frame,
    ) -> Result<Tail, LogFailure> {
        let unsound = LogFailure::at(frame.address);
        self.since_checkpoint += frame.span();
        let end = match (frame.kind, &self.begin) {
            (RecordKind::Checkpoint, None) => {
                let (state, end) = frames.json(disk, frame)?;
                (self.state, self.has_state) = (state, true);
                self.mark.checkpoint = frame.address;
                self.checkpoint_size = end.address.offset.saturating_sub(frame.address.offset);
                self.since_checkpoint = 0;
                end
            }
            _ if !self.has_state => return Ok(frame.end),
            (RecordKind::Update, None) => {
                let (update, end) = frames.json(disk, frame)?;
                self.state.apply_update(update);
                end
            }
            (RecordKind::Commit, _) => {
                let (bytes, end) = frames.record(disk, frame)?;
                let commit = Commit::decode(bytes).map_err(unsound)?;
                self.indexer
                    .add(frame.address, &commit, self.state.total_changes);
                self.state.apply_commit(commit);
                end
            }
            (RecordKind::Begin, None) => {
                let (bytes, end) = frames.record(disk, frame)?;
                let (begin, gtid) = Begin::decode(bytes).map_err(unsound)?;
                self.begin = Some((frame.address, begin.offset, gtid));
                return Ok(end);
            }
            (RecordKind::Progress, Some((begin, offset, gtid))) => {
                let (progress, end) = frames.json(disk, frame)?;
                self.open = Some((
                    OpenGroup {
                        start: self.boundary,
                        begin: *begin,
                        offset: *offset,
                        gtid: gtid.clone(),
                        progress,
                    },
                    end,
                ));
                return Ok(end);
            }
            (
                RecordKind::Table
                | RecordKind::Columns
                | RecordKind::Rows
                | RecordKind::LongRow
                | RecordKind::RowData
                | RecordKind::Statement
                | RecordKind::Query
                | RecordKind::Savepoint,
                Some(_),
            )
            | (RecordKind::Optional, _) => {
                return Ok(frame.end);
            }
            _ => return Err(frame.misplaced()),
        };
        (self.boundary, self.begin, self.open) = (end, None, None);
        self.mark.advance(end.address, &self.state);
        Ok(end)
    }
}
