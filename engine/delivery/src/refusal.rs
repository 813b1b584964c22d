//! Finds the one change that a target refuses, and leaves out those that a person has skipped.
//!
//! A target may refuse a change long after it was written. So the changes that were in flight are written
//! again, in ever smaller parts, with a wait for the target's answer after each.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use binspool_types::change::ChangeId;
use binspool_types::simulation::{self, RareStep};

const FIRST_STRIDE: u64 = 256;

#[derive(Clone, Debug, Default)]
pub struct Refusals {
    pub skipped: BTreeSet<ChangeId>,
    search: Option<Search>,
}

#[derive(Clone, Debug)]
struct Search {
    suspects: RangeInclusive<ChangeId>,
    /// How many changes may be in flight.
    stride: u64,
}

/// The next changes of a transaction, which are all treated alike.
pub struct Part {
    pub end_index: u64,
    pub is_skipped: bool,
    /// While they are suspects, how many changes may be in flight.
    pub stride: Option<u64>,
}

pub enum SearchStep {
    Found(ChangeId),
    /// The next session narrows it down.
    Narrowed,
    /// No single change is at fault.
    Failed,
}

impl Refusals {
    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    #[inline]
    pub fn part(&self, (txn, index): ChangeId, mut end_index: u64) -> Part {
        let next = index.saturating_add(1);
        let mut part = Part {
            end_index: next,
            is_skipped: self.skipped.contains(&(txn, index)),
            stride: None,
        };
        if part.is_skipped {
            return part;
        }
        let skipped = self.skipped.range((txn, index)..).next();
        let first_suspect = self.search.as_ref().map(|it| it.suspects.start());
        for &(_, at) in skipped
            .into_iter()
            .chain(first_suspect)
            .filter(|it| it.0 == txn && it.1 > index)
        {
            end_index = end_index.min(at);
        }
        part.stride = self
            .search
            .as_ref()
            .filter(|it| it.suspects.contains(&(txn, index)))
            .map(|it| it.stride);
        part.stride = part
            .stride
            .or(simulation::takes(RareStep::SingleChanges).then_some(1));
        part.end_index = end_index.min(part.stride.map_or(u64::MAX, |it| index.saturating_add(it)));
        part
    }

    /// The target has committed all before `next`.
    pub fn pass(&mut self, next: ChangeId) {
        self.search.take_if(|it| *it.suspects.end() < next);
    }

    /// The target has refused one of `in_flight`. `first` is the earliest that may be at fault, if the sink knows it.
    pub fn narrow(
        &mut self,
        in_flight: Option<RangeInclusive<ChangeId>>,
        first: Option<ChangeId>,
    ) -> SearchStep {
        let earlier = self.search.take();
        let Some((start, end)) = in_flight.map(RangeInclusive::into_inner) else {
            return SearchStep::Failed;
        };
        let first = first.filter(|it| (start..=end).contains(it));
        let stride = match earlier.filter(|it| it.suspects.contains(&start)) {
            Some(Search { stride: 1, .. }) if start == end => {
                // A later try then needs no search.
                self.search = Some(Search {
                    suspects: start..=end,
                    stride: 1,
                });
                return SearchStep::Found(start);
            }
            Some(Search { stride: 1, .. }) => return SearchStep::Failed,
            None if first.is_none() && start != end => FIRST_STRIDE,
            _ => 1,
        };
        self.search = Some(Search {
            suspects: first.unwrap_or(start)..=end,
            stride,
        });
        SearchStep::Narrowed
    }
}
