//! Which segments may go: those that the limits no longer cover, and that no cursor and no recovery needs.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Address, Cursor, CursorOwner, LogFailure, Mark, SegmentHeader};
use crate::disk::Disk;

const DEFAULT_TIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// History may go once this much lies after it...
    pub bytes: Option<u64>,
    /// ...or once it was captured this long ago.
    pub time: Option<Duration>,
    /// At this size the log takes no more.
    pub max_bytes: Option<u64>,
    /// How many sinks run. Nothing goes until each has made its cursor.
    pub sinks: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            bytes: None,
            time: Some(DEFAULT_TIME),
            max_bytes: None,
            sinks: 0,
        }
    }
}

impl Retention {
    /// Space is freed by whole segments, so small limits need small ones.
    pub fn segment_size(&self, usual: u64) -> u64 {
        const SMALLEST: u64 = 1 << 20;
        let fitting = [
            self.bytes.map(|bytes| (bytes / 4).max(SMALLEST)),
            self.max_bytes.map(|max| max / 16),
        ];
        fitting.into_iter().flatten().fold(usual, u64::min).max(1)
    }
}

/// The sizes of the segments before the last.
#[derive(Debug, Default)]
pub(super) struct SegmentSizes {
    pub oldest: u64,
    sizes: VecDeque<u64>,
    pub total: u64,
}

impl SegmentSizes {
    pub fn starting_at(oldest: u64) -> Self {
        Self {
            oldest,
            ..Self::default()
        }
    }

    pub fn push(&mut self, size: u64) {
        self.sizes.push_back(size);
        self.total += size;
    }

    pub fn drop_newest(&mut self) {
        self.total -= self.sizes.pop_back().unwrap_or(0);
    }

    /// Returns the number of the segment that it forgets.
    pub fn drop_oldest(&mut self) -> Option<u64> {
        self.total -= self.sizes.pop_front()?;
        self.oldest += 1;
        Some(self.oldest - 1)
    }

    pub fn before(&self, segment: u64) -> u64 {
        self.sizes
            .iter()
            .take(segment.saturating_sub(self.oldest) as usize)
            .sum()
    }

    /// The latest segment that has no more than `bytes` before it.
    pub fn segment_after(&self, bytes: u64) -> u64 {
        let mut sum = 0;
        let passed = self.sizes.iter().take_while(|&&size| {
            sum += size;
            sum <= bytes
        });
        self.oldest + passed.count() as u64
    }
}

/// A disk operation that finds how far the start of the retained history may move.
#[derive(Clone, Copy, Debug)]
pub(super) struct RetentionReview {
    pub mark: Mark,
    /// By size, the history may start here.
    pub by_size: u64,
    /// Space is short, so what lies before this may go too.
    pub by_pressure: u64,
    /// By age, the history may start in a segment that was created by this time.
    pub by_time: Option<u64>,
    pub sinks: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionDecision {
    pub(super) first_segment: u64,
    /// The segments before this one can be removed.
    pub(super) keep_from: u64,
    /// Even if every cursor caught up, the segments from this one on would stay...
    pub(super) floor: u64,
    /// ...until the log is committed further than this.
    pub(super) committed: Address,
}

impl RetentionReview {
    pub fn run(&self, disk: &mut dyn Disk) -> Result<RetentionDecision, LogFailure> {
        let mark = &self.mark;
        // A damaged cursor holds everything.
        let cursors = Cursor::list(disk, mark.log_id)?;
        let sinks = cursors
            .iter()
            .filter(|(owner, _)| matches!(owner, CursorOwner::Sink(_)));
        let unmade = (sinks.count() < self.sinks).then_some(0);
        let slowest = cursors
            .iter()
            .map(|(_, next_txn)| next_txn.unwrap_or(0))
            .chain(unmade)
            .min();
        let mut first = SegmentHeader::read(disk, mark.log_id, mark.first_segment)?;
        while first.segment < mark.visible.segment {
            let next = SegmentHeader::read(disk, mark.log_id, first.segment + 1)?;
            // Pressure goes by `oldest_needed`, since a start inside a long transaction frees none of its segments.
            let has_expired = next.segment <= self.by_size
                || first.oldest_needed < self.by_pressure
                || self.by_time.is_some_and(|time| next.created <= time);
            if !has_expired || slowest.is_some_and(|slowest| slowest.max(1) < next.next_txn) {
                break;
            }
            first = next;
        }
        let last = SegmentHeader::read(disk, mark.log_id, mark.visible.segment)?;
        let checkpoint = mark.visible_checkpoint(disk)?;
        let needed = |header: SegmentHeader| header.oldest_needed.min(checkpoint.segment);
        Ok(RetentionDecision {
            first_segment: first.segment,
            keep_from: needed(first),
            floor: needed(last),
            committed: mark.committed,
        })
    }
}
