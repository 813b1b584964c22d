//! What a log holds, for a process that does not write it.

use std::io;

use binspool_mysql::position::SourceCursor;
use binspool_mysql::schema::Catalog;

use super::replay::Replay;
use super::{Copies, LogFailure, Mark, SegmentHeader, segment_name, segments};
use crate::disk::Disk;

const READ_SIZE: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Summary {
    pub mark: Mark,
    /// No retained transaction has a lower number.
    pub first_txn: u64,
    pub total_changes: u64,
    /// The source's time at the last commit, in seconds since 1970; zero if there was none.
    pub last_commit_time: u32,
    /// Where capture goes on. `None` if the log has not begun.
    pub source: Option<SourceCursor>,
    pub prepared_xa: usize,
    pub catalog: Catalog,
    pub copies: Copies,
    pub bytes: u64,
    /// What lies past the mark: an open transaction, or commits that are being synced.
    pub uncommitted_bytes: u64,
}

/// `None` if the directory holds no log. It reads from the last checkpoint to the mark.
pub fn summary(disk: &mut dyn Disk) -> Result<Option<Summary>, LogFailure> {
    while let Some(mark) = Mark::read(disk)? {
        let summary = summarize(disk, mark);
        // Retention may have deleted the segments under way.
        if summary.is_ok() || !Mark::read(disk)?.is_some_and(|now| mark.is_outdated_by(&now)) {
            return summary.map(Some);
        }
    }
    Ok(None)
}

fn summarize(disk: &mut dyn Disk, mark: Mark) -> Result<Summary, LogFailure> {
    let (mut replay, mut first_txn) = (Replay::default(), mark.next_txn);
    if mark.committed.segment != 0 {
        let result;
        (replay, result) = Replay::run(
            disk,
            mark,
            mark.checkpoint.max(SegmentHeader::first_frame(1)),
            Some(mark.committed),
            READ_SIZE,
        );
        result?;
        first_txn = SegmentHeader::read(disk, mark.log_id, mark.first_segment)?.next_txn;
    }
    let (mut bytes, mut uncommitted_bytes) = (0, 0);
    for segment in segments(disk)? {
        let size = match disk.size(&segment_name(segment)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            size => size?,
        };
        bytes += size;
        if segment >= mark.committed.segment {
            uncommitted_bytes += size.saturating_sub(if segment == mark.committed.segment {
                mark.committed.offset
            } else {
                0
            });
        }
    }
    let state = replay.state;
    Ok(Summary {
        mark,
        first_txn,
        total_changes: state.total_changes,
        last_commit_time: state.timestamp,
        source: state.source,
        prepared_xa: state.prepared.count(),
        catalog: state.catalog,
        copies: state.copies,
        bytes,
        uncommitted_bytes,
    })
}
