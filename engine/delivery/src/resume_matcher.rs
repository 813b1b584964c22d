//! Finds where the changes that a target already holds end in the log.
//!
//! Numbers tell while the log's digest agrees with the checkpoint's. In another log, and after a
//! repair that renumbered, the source's GTIDs or positions do.

use binspool_log::read::{Entry, ReplayState};
use binspool_log::storage::Mark;
use binspool_types::error::Error;

use crate::checkpoint::{Checkpoint, START_OVER, SourcePoint, identity, names_copy};

pub(super) struct ResumeMatcher {
    stored: Checkpoint,
    is_same_log: bool,
    is_same_epoch: bool,
    /// A repair since the checkpoint may have left a gap in the numbers.
    is_repaired: bool,
    has_same_filters: bool,
    /// The log's digest of the transactions below the checkpoint's, as far as they are read.
    digest: Option<u64>,
    /// Transactions are matched by the source's GTIDs or positions, since the log's numbers do not apply.
    goes_by_source: bool,
    /// [`ReplayState::source_commits`] at the last place that the checkpoint covers.
    held_commits: Option<u64>,
    /// The numbers disagree although there was no repair, as in a directory that was restored.
    pub has_other_numbers: bool,
    /// The checkpoint's log has run beside this one.
    pub is_from_peer: bool,
}

impl ResumeMatcher {
    pub fn new(stored: Checkpoint, mark: &Mark, filters: u32) -> Self {
        let is_same_log = stored.is_of(mark.log_id);
        Self {
            is_same_log,
            is_same_epoch: stored.epoch == mark.epoch,
            is_repaired: stored.epoch < mark.epoch,
            has_same_filters: stored.filters == filters,
            digest: None,
            goes_by_source: !is_same_log,
            held_commits: None,
            has_other_numbers: false,
            is_from_peer: false,
            stored,
        }
    }

    /// Where a reader starts.
    pub fn first_txn(&self) -> u64 {
        if self.is_same_log { self.stored.txn } else { 0 }
    }

    /// Whether the checkpoint counts in this log's numbers as they are.
    pub fn is_current(&self) -> bool {
        self.is_same_log && self.is_same_epoch
    }

    /// To be called before the reader's first step, and after each.
    pub fn follow(&mut self, replay: &ReplayState) {
        if !self.is_current()
            && let Some((held, here)) = self.stored.source.as_ref().zip(replay.source())
            && held.covers(&here.into())
        {
            self.held_commits = Some(replay.source_commits());
        }
        match replay.numbering() {
            Some((last_txn, digest)) if last_txn < self.stored.txn => self.digest = Some(digest),
            // The sink's `exclude` has left out the rest of the transaction that it held in part.
            Some((last_txn, _)) if last_txn == self.stored.txn && self.is_current() => {
                self.stored.open = None;
            }
            _ => {}
        }
    }

    /// The first `index` of this transaction that the target lacks, or `None` if it has them all.
    pub fn first_lacking(&mut self, entry: &Entry<'_>) -> Result<Option<u64>, Error> {
        let (transaction, replay) = (entry.changes.transaction, entry.state);
        self.compare_numbers()?;
        if !self.goes_by_source && transaction.txn == self.stored.txn {
            // A restored log may have given this number to another transaction.
            if (self.stored.open.iter()).all(|open| *open == identity(transaction)) {
                return Ok(Some(self.stored.index));
            }
            self.distrust_numbers()?;
        }
        if self.goes_by_source {
            let (held, here) = self.points(replay)?;
            // No copy of this log's may come before the rest of a transaction, or of DDL that the other writer has begun.
            let may_be_in_source_txn = self.is_from_peer
                || self
                    .stored
                    .open
                    .as_deref()
                    .is_some_and(|it| !names_copy(it));
            // Positions cannot tell this: the events that open a binlog file move them too.
            let is_at_checkpoint = self.held_commits == Some(replay.source_commits());
            let (is_held, is_next) = match (&held.gtids, &transaction.gtid) {
                _ if transaction.is_copy => (
                    !here.covers(held) || may_be_in_source_txn && is_at_checkpoint,
                    true,
                ),
                (Some(gtids), Some(gtid)) => (gtids.contains(gtid), here.covers(held)),
                _ if held.server == here.server => {
                    let (file, offset) = (&here.position.file, transaction.commit_position);
                    (!held.position.is_reached_at(file, offset), true)
                }
                _ => (false, here.covers(held)),
            };
            if is_held {
                return Ok(None);
            }
            if !is_next {
                return Err(self.mismatch());
            }
        }
        match &self.stored.open {
            None => Ok(Some(0)),
            Some(_) if self.is_current() => Ok(Some(0)),
            // A snapshot copies these rows again.
            Some(open) if names_copy(open) => Ok(Some(0)),
            Some(open) if *open != identity(transaction) => Err(self.mismatch()),
            Some(_) if self.has_same_filters => Ok(Some(self.stored.index)),
            Some(open) => Err(Error::needs_person(
                format!("it holds a part of the transaction {open}, captured under other filters"),
                "Start a new data directory with --include and --exclude as they were, and change them afterwards",
            )),
        }
    }

    /// Whether a reader between two transactions is past all that the target holds.
    pub fn is_passed(&mut self, replay: &ReplayState, is_finishing: bool) -> Result<bool, Error> {
        let is_behind = replay
            .numbering()
            .is_some_and(|(last_txn, _)| last_txn.saturating_add(1) < self.stored.txn);
        let is_behind = is_behind && !self.goes_by_source;
        if is_behind && !self.is_repaired && self.has_passed_source(replay, is_finishing) {
            self.has_other_numbers = true;
            return Err(self.mismatch());
        }
        if is_behind && !self.is_repaired && is_finishing && self.stored.source.is_none() {
            return Err(Error::needs_person(
                format!(
                    "its checkpoint at txn {} lies past the log's end, and does not say where the source stood",
                    self.stored.txn
                ),
                format!(
                    "Let capture go on, since the two are compared at that txn. Otherwise: {START_OVER}"
                ),
            ));
        }
        // The rest of a source's transaction will come, but that of another log's copy never does.
        let is_open = self.stored.open.as_deref().is_some_and(|open| {
            !names_copy(open)
                || !self.goes_by_source && !self.has_passed_source(replay, is_finishing)
        });
        if is_open || is_behind {
            return Ok(false);
        }
        if self.stored.open.is_some() && !self.goes_by_source {
            self.distrust_numbers()?;
        }
        self.compare_numbers()?;
        if !self.goes_by_source {
            return Ok(true);
        }
        self.points(replay).map(|(held, here)| here.covers(held))
    }

    /// Whether the log has all that it will ever have up to the checkpoint's place in the source.
    fn has_passed_source(&self, replay: &ReplayState, is_finishing: bool) -> bool {
        // At that very place, a snapshot may still add transactions.
        let is_copying = replay.state().is_some_and(|it| it.copies.current.is_some());
        self.points(replay).is_ok_and(|(held, here)| {
            here.covers(held) && (!held.covers(&here) || is_finishing && !is_copying)
        })
    }

    fn compare_numbers(&mut self) -> Result<(), Error> {
        // A repair keeps a checkpoint, so what lies before the first one has not been renumbered.
        let digests = self.stored.digest.zip(self.digest);
        if !self.goes_by_source && digests.is_some_and(|(held, own)| held != own) {
            self.distrust_numbers()?;
        }
        Ok(())
    }

    /// Changed numbers are an error, unless a repair has changed them.
    fn distrust_numbers(&mut self) -> Result<(), Error> {
        if self.is_same_epoch {
            self.has_other_numbers = true;
            return Err(self.mismatch());
        }
        self.goes_by_source = true;
        Ok(())
    }

    fn points(&self, replay: &ReplayState) -> Result<(&SourcePoint, SourcePoint), Error> {
        let held = self.stored.source.as_ref().ok_or_else(|| self.mismatch())?;
        let here = replay.source().ok_or_else(|| {
            Error::needs_person(
                "the log has other numbers than its checkpoint, and retention has deleted the records by which the two could be compared",
                START_OVER,
            )
        })?;
        Ok((held, here.into()))
    }

    fn mismatch(&self) -> Error {
        let place = match &self.stored.source {
            Some(source) => source.to_string(),
            None => format!("txn {}", self.stored.txn),
        };
        Error::needs_person(
            format!("its checkpoint at {place} is of another history or order than the log holds"),
            START_OVER,
        )
    }
}

/// Refuses a log that starts after the checkpoint of another log.
pub(super) fn require_overlap(
    stored: &Checkpoint,
    start: Option<&SourcePoint>,
) -> Result<(), Error> {
    let why = match (&stored.restart, start) {
        (Some(restart), Some(start)) if restart.covers(start) => return Ok(()),
        (Some(restart), Some(start)) => {
            format!("it needs the changes after {restart}, while this log starts at {start}")
        }
        _ => "retention has deleted the records by which the two could be compared".to_owned(),
    };
    Err(Error::needs_person(
        format!("its checkpoint is of another log, and {why}"),
        format!(
            "If that is another source's, use another --name or target. If the data directory was lost, start on an empty one while the target is up. Otherwise: {START_OVER}"
        ),
    ))
}
