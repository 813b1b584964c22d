//! What has committed in a segment. The next segment's header holds it, so that a search can pass the segment by.

use std::ops::Range;

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;

use super::{Address, Commit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentIndex {
    /// The lowest and the highest time of the segment's transactions. A source's times need not rise.
    earliest: u32,
    latest: u32,
    /// The changes of the segment's largest transaction that no snapshot made.
    pub most_changes: u64,
    /// The offset of its last commit with a summary, or zero.
    pub last_summary: u64,
}

/// The index of the last segment that has a commit. No rollback takes a commit back, so none outdates this.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Indexer {
    segment: u64,
    index: SegmentIndex,
}

impl Default for SegmentIndex {
    fn default() -> Self {
        Self {
            earliest: u32::MAX,
            latest: 0,
            most_changes: 0,
            last_summary: 0,
        }
    }
}

impl SegmentIndex {
    pub fn overlaps(&self, seconds: &Range<u64>) -> bool {
        self.earliest <= self.latest
            && seconds.start <= self.latest.into()
            && seconds.end > self.earliest.into()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.earliest.to_le_bytes());
        out.extend(self.latest.to_le_bytes());
        out.extend(self.most_changes.to_le_bytes());
        out.extend(self.last_summary.to_le_bytes());
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            earliest: fields.u32()?,
            latest: fields.u32()?,
            most_changes: fields.u64()?,
            last_summary: fields.u64()?,
        })
    }
}

impl Indexer {
    pub fn of(&self, segment: u64) -> SegmentIndex {
        if segment == self.segment {
            self.index
        } else {
            SegmentIndex::default()
        }
    }

    /// `changes_before` is the log's count of changes before this commit.
    #[inline]
    pub fn add(&mut self, address: Address, commit: &Commit, changes_before: u64) {
        (self.index, self.segment) = (self.of(address.segment), address.segment);
        let index = &mut self.index;
        if commit.effects.summary.is_some() {
            index.last_summary = address.offset;
        }
        if commit.txn != 0 {
            index.earliest = index.earliest.min(commit.timestamp);
            index.latest = index.latest.max(commit.timestamp);
            if !commit.effects.is_copy {
                let changes = commit.total_changes.saturating_sub(changes_before);
                index.most_changes = index.most_changes.max(changes);
            }
        }
    }
}
