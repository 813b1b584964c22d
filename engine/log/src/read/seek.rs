//! Finds a transaction's place in the log.

use std::ops::Range;

use binspool_types::error::Error;

use crate::disk::Disk;
use crate::storage::{Address, LogFailure, Mark, SegmentHeader};

pub enum SeekFailure {
    Deleted(Deleted),
    Log(LogFailure),
}

#[derive(Debug, thiserror::Error)]
#[error("retention has deleted the history from txn {wanted} up to {oldest}")]
pub struct Deleted {
    wanted: u64,
    oldest: u64,
}

/// Where to start so as to miss no transaction from `txn` on.
pub(super) fn seek(disk: &mut dyn Disk, mark: &Mark, txn: u64) -> Result<Address, SeekFailure> {
    let mut entry = SegmentHeader::first_frame(1);
    if mark.visible.segment != 0 {
        let first = SegmentHeader::read(disk, mark.log_id, mark.first_segment)?;
        if (1..first.next_txn).contains(&txn) {
            return Err(SeekFailure::Deleted(Deleted::new(txn, first.next_txn)));
        }
        entry = first.entry;
    }
    let (mut low, mut high) = (
        mark.first_segment.saturating_add(1),
        if txn > 1 { mark.visible.segment } else { 0 },
    );
    while low <= high {
        let middle = low + (high - low) / 2;
        let header = SegmentHeader::read(disk, mark.log_id, middle)?;
        if header.next_txn <= txn {
            (entry, low) = (header.entry, middle.saturating_add(1));
        } else {
            high = middle - 1;
        }
    }
    Ok(entry)
}

/// No retained transaction has a lower number.
pub fn first_txn(disk: &mut dyn Disk, mark: &Mark) -> Result<u64, LogFailure> {
    Ok(match mark.visible.segment {
        0 => mark.next_txn,
        _ => SegmentHeader::read(disk, mark.log_id, mark.first_segment)?.next_txn,
    })
}

/// A range of `txn` numbers that holds every retained transaction of these seconds, by the segments' indexes.
pub fn txns_within(
    disk: &mut dyn Disk,
    mark: &Mark,
    seconds: &Range<u64>,
) -> Result<Range<u64>, LogFailure> {
    let (mut found, mut first) = (None::<Range<u64>>, first_txn(disk, mark)?);
    for segment in mark.first_segment..=mark.visible.segment {
        let successor = (segment < mark.visible.segment)
            .then(|| SegmentHeader::read(disk, mark.log_id, segment + 1))
            .transpose()?;
        let end = successor.map_or(mark.next_txn, |it| it.next_txn);
        let index = successor.and_then(|it| it.previous_index);
        if index.is_none_or(|it| it.overlaps(seconds)) {
            found = Some(found.map_or(first, |it| it.start)..end);
        }
        first = end;
    }
    Ok(found.unwrap_or(first..first))
}

impl Deleted {
    pub(super) fn new(wanted: u64, oldest: u64) -> Self {
        let wanted = wanted.max(1);
        Self { wanted, oldest }
    }
}

impl From<Deleted> for Error {
    fn from(deleted: Deleted) -> Self {
        let remedy = format!(
            "Go on with --from-txn {}, without those. `read --consumer` holds history back until it has been read",
            deleted.oldest
        );
        Self::needs_person(deleted.to_string(), remedy)
    }
}

impl From<LogFailure> for SeekFailure {
    fn from(failure: LogFailure) -> Self {
        Self::Log(failure)
    }
}

impl From<SeekFailure> for Error {
    fn from(failure: SeekFailure) -> Self {
        match failure {
            SeekFailure::Deleted(deleted) => deleted.into(),
            SeekFailure::Log(failure) => failure.into(),
        }
    }
}
