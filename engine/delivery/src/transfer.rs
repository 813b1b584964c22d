//! One session's writes, and when they are committed.

use std::ops::RangeInclusive;
use std::time::Duration;

use binspool_log::read::{Entry, Reader, ReplayState};
use binspool_types::change::{ChangeId, Content, StatementKind, Transaction};
use binspool_types::error::{ChangeError, Error};
use binspool_types::invariant;
use binspool_types::simulation::{self, RareStep, Window};

use crate::Fills;
use crate::checkpoint::{Checkpoint, SourcePoint, identity};
use crate::refusal::{Part, Refusals, SearchStep};
use crate::resume_matcher::ResumeMatcher;
use crate::sink::{CommitPolicy, SinkSession};

/// How long writes may go without a commit, where the target allows one, unless the sink lingers for longer.
const BATCH_TIME: Duration = Duration::from_secs(1);
/// How often a checkpoint follows a source that has nothing to deliver.
const REFRESH_TIME: Duration = Duration::from_secs(60);
/// Keeps a checkpoint small. The next search finds the others.
const MOST_MISSING: usize = 4096;
/// The longest that an idle sink waits for its next turn.
pub const IDLE_TIME: Duration = Duration::from_millis(500);

pub struct Transfer {
    session: Box<dyn SinkSession>,
    policy: CommitPolicy,
    /// What this writer's checkpoints have in common. Only eager delivery changes it.
    template: Checkpoint,
    committed: Checkpoint,
    committed_at: Duration,
    /// When the first write since that commit was.
    written_at: Option<Duration>,
    /// `None` once the reader is past what the target held.
    matcher: Option<ResumeMatcher>,
    /// The transaction that the target held in part, and the first `index` that it lacked.
    resumed: (u64, u64),
    /// Whether the target has committed changes in this session.
    has_advanced: bool,
    pub fills: Fills,
    /// When the target was last searched for missing tables, and whether the sink was finishing then.
    audited: Option<(Duration, bool)>,
    pub refusals: Refusals,
    /// The changes that the target has yet to accept, and how many they are.
    in_flight: Option<(RangeInclusive<ChangeId>, u64)>,
    /// The failure came from the session, and not from the log or the driver.
    has_failed: bool,
}

impl Transfer {
    /// `committed` is what the target holds, and `template` what this writer's checkpoints share.
    pub fn new(
        session: Box<dyn SinkSession>,
        template: Checkpoint,
        committed: Checkpoint,
        matcher: Option<ResumeMatcher>,
        fills: Fills,
        now: Duration,
    ) -> Self {
        Self {
            policy: session.commit_policy(),
            session,
            template,
            committed,
            committed_at: now,
            written_at: None,
            matcher,
            resumed: (0, 0),
            has_advanced: false,
            fills,
            audited: None,
            refusals: Refusals::default(),
            in_flight: None,
            has_failed: false,
        }
    }

    pub fn committed(&self) -> &Checkpoint {
        &self.committed
    }

    pub fn changed_values(&self) -> u64 {
        self.session.changed_values()
    }

    /// The target holds all of this log before that transaction.
    pub fn committed_txn(&self) -> u64 {
        if self.committed.log == self.template.log {
            self.committed.txn
        } else {
            0
        }
    }

    /// To be called after a failure that trying again does not mend.
    pub fn search_refused(&mut self) -> SearchStep {
        let in_flight = self
            .in_flight
            .take()
            .filter(|_| self.has_failed)
            .map(|(ids, _)| ids);
        self.refusals
            .narrow(in_flight, self.session.first_suspect())
    }

    /// Whether the reader has passed all that the target held.
    pub fn has_resumed(&self) -> bool {
        self.matcher.is_none()
    }

    /// Whether the log has turned out to number other transactions than those that the target has had.
    pub fn has_other_numbers(&self) -> bool {
        self.matcher.as_ref().is_some_and(|it| it.has_other_numbers)
    }

    pub fn is_ahead(&self) -> bool {
        self.template.ahead.is_some()
    }

    /// Whether the target has shown that it takes changes, or needs none.
    pub fn is_healthy(&self, is_idle: bool) -> bool {
        self.has_advanced || is_idle && self.written_at.is_none()
    }

    /// To be called after each of the reader's steps.
    #[inline]
    pub fn follow(&mut self, reader: &Reader) -> Result<(), Error> {
        self.fills.follow(reader.replay_state());
        if let Some(matcher) = &mut self.matcher {
            matcher.follow(reader.replay_state());
            if matcher.is_current() {
                self.fills
                    .confirm(reader.replay_state(), self.committed.txn);
            }
        }
        self.fills.confirm_late(reader.replay_state())
    }

    /// Uncommitted changes of `txn` follow.
    pub fn go_ahead(&mut self, txn: u64, reader: &Reader, now: Duration) -> Result<(), Error> {
        self.template.ahead = Some(txn);
        simulation::enter(Window::SinkAhead);
        self.commit(reader, now)
    }

    /// The uncommitted changes are now committed, and the reader goes on with `index`.
    pub fn confirm(&mut self, index: u64, reader: &Reader, now: Duration) -> Result<(), Error> {
        self.template.ahead = None;
        self.store(
            self.within(reader.transaction(), index, reader.replay_state()),
            now,
        )
    }

    /// The uncommitted changes of `txn` do not count.
    pub fn undo(&mut self, txn: u64, reader: &Reader, now: Duration) -> Result<(), Error> {
        self.session.write_undo(txn).map_err(explain)?;
        (self.template.ahead, self.template.undos) = (None, self.template.undos.wrapping_add(1));
        self.commit(reader, now)
    }

    #[inline]
    pub fn commit_if_due(&mut self, reader: &Reader, now: Duration) -> Result<(), Error> {
        if !reader.is_between_transactions() {
            Ok(())
        } else if self.is_due(now) {
            self.commit(reader, now)
        } else if self.written_at.is_none() && now >= self.committed_at + self.batch_time() {
            // A backlog that the filters leave out must not hold the log's history either.
            if let Some(matcher) = self.matcher.as_mut().filter(|it| it.is_current())
                && matcher.is_passed(reader.replay_state(), false)?
            {
                self.matcher = None;
                self.fills.resume(reader.replay_state(), true)?;
            }
            self.commit_if_moved(reader, now)
        } else {
            Ok(())
        }
    }

    pub fn commit_if_moved(&mut self, reader: &Reader, now: Duration) -> Result<(), Error> {
        let has_moved = reader.next_txn() > self.committed.txn;
        if has_moved && reader.is_between_transactions() && self.has_resumed() && !self.is_ahead() {
            self.commit(reader, now)?;
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<(), Error> {
        self.session.close()
    }

    #[inline]
    pub fn write(&mut self, entry: &mut Entry<'_>, now: Duration) -> Result<(), ChangeError> {
        // No checkpoint counts uncommitted changes, since they may be taken back.
        if self.template.ahead.is_some() {
            self.written_at.get_or_insert(now);
            self.prepare(entry)?;
            return self.send(entry);
        }
        let txn = entry.changes.transaction.txn;
        if let Some(matcher) = &mut self.matcher {
            let Some(index) = matcher.first_lacking(entry)? else {
                // The target may be the reason for a copy that it passes over.
                if let Content::Statement(statement) = entry.changes.content
                    && (statement.kind == StatementKind::CopyBegin
                        || statement.kind.begins_copy() && self.committed.snapshot_done.is_none())
                    && !self.fills.is_from_peer()
                {
                    statement.tables.iter().try_for_each(|it| {
                        self.fills
                            .want_after_ddl(it, "its copy lies before the checkpoint")
                    })?;
                }
                return Ok(());
            };
            let is_current = matcher.is_current();
            (self.matcher, self.resumed) = (None, (txn, index));
            self.fills.resume(entry.state, is_current)?;
            if !is_current {
                self.commit_within(entry, index, now)?;
            }
        }
        if self.resumed.0 == txn && !entry.changes.skip_to(self.resumed.1) {
            self.session.skip(entry);
            if let Content::Statement(statement) = entry.changes.content {
                self.fills.skip(statement)?;
            }
            return Ok(());
        }
        self.fills.check_copy(entry.state);
        if self.fills.has_inherited(entry) {
            return Ok(());
        }
        let (end_index, is_last) = (entry.changes.end_index(), entry.changes.ordinal.last);
        let mut index = entry.changes.index();
        while index < end_index {
            let part = self.refusals.part((txn, index), end_index);
            entry.changes.skip_to(index);
            entry.changes.end_before(part.end_index);
            entry.changes.ordinal.last = is_last && part.end_index == end_index;
            self.write_part(entry, &part, now)?;
            index = entry.changes.end_index();
        }
        Ok(())
    }

    #[inline]
    fn write_part(
        &mut self,
        entry: &mut Entry<'_>,
        part: &Part,
        now: Duration,
    ) -> Result<(), ChangeError> {
        let statement = match entry.changes.content {
            Content::Statement(statement) => Some(statement),
            Content::Rows(_) => None,
        };
        self.fills.want_dropped(&entry.changes.content)?;
        statement
            .iter()
            .try_for_each(|it| self.fills.prepare(entry.changes.transaction.txn, it))?;
        if part.is_skipped {
            self.written_at.get_or_insert(now);
            statement.iter().for_each(|it| self.fills.pass(it));
            return Ok(());
        }
        if entry.hides_cascades {
            self.fills.want_children(entry)?;
        }
        if self.flush_beyond(part.stride)? {
            self.commit_within(entry, entry.changes.index(), now)?;
        }
        let is_isolated =
            self.prepare(entry)? || self.policy.isolates_statements && statement.is_some();
        let index = entry.changes.index();
        if is_isolated
            || (self.policy.splits_transactions || index == 0)
                && (self.is_due(now) || self.fills.has_news())
        {
            self.commit_within(entry, index, now)?;
        }
        if is_isolated {
            simulation::enter(Window::SinkStatement);
        }
        self.written_at.get_or_insert(now);
        self.send(entry)?;
        let needs_commit = self.flush_beyond(part.stride)?;
        statement.iter().for_each(|it| self.fills.pass(it));
        if is_isolated {
            simulation::enter(Window::SinkStatementDone);
        }
        if is_isolated || needs_commit {
            self.commit_within(entry, entry.changes.end_index(), now)?;
            // This gives the transaction's end a checkpoint too.
            self.written_at = Some(now);
        }
        Ok(())
    }

    #[inline]
    fn prepare(&mut self, entry: &mut Entry<'_>) -> Result<bool, ChangeError> {
        self.session
            .prepare(entry, &mut self.fills)
            .inspect_err(|_| {
                self.note_in_flight(entry);
                self.has_failed = true;
            })
    }

    #[inline]
    fn send(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        self.note_in_flight(entry);
        self.session
            .write(entry, &mut self.fills)
            .inspect_err(|_| self.has_failed = true)
    }

    #[inline]
    fn note_in_flight(&mut self, entry: &Entry<'_>) {
        let (txn, index, end_index) = (
            entry.changes.transaction.txn,
            entry.changes.index(),
            entry.changes.end_index(),
        );
        let (first, count) = self
            .in_flight
            .as_ref()
            .map_or(((txn, index), 0), |(ids, count)| (*ids.start(), *count));
        self.in_flight = Some((
            first..=(txn, end_index.saturating_sub(1)),
            count.saturating_add(end_index.saturating_sub(index)),
        ));
    }

    /// Waits for the target if `stride` changes are in flight, or more. True if only a commit can do that.
    #[inline]
    fn flush_beyond(&mut self, stride: Option<u64>) -> Result<bool, Error> {
        if stride
            .zip(self.in_flight.as_ref())
            .is_some_and(|(stride, (_, count))| *count >= stride)
        {
            if !self.session.can_flush() {
                return Ok(true);
            }
            self.session
                .flush()
                .inspect_err(|_| self.has_failed = true)?;
            self.in_flight = None;
        }
        Ok(false)
    }

    fn batch_time(&self) -> Duration {
        BATCH_TIME.max(self.policy.linger)
    }

    fn is_due(&self, now: Duration) -> bool {
        self.written_at.is_some_and(|at| {
            now >= at + self.batch_time()
                || self.session.wants_commit(now)
                || simulation::takes(RareStep::SinkCommit)
        })
    }

    /// Commits if that is due, now that the reader has caught up. Returns how long to wait.
    pub fn settle(
        &mut self,
        reader: &Reader,
        is_finishing: bool,
        now: Duration,
    ) -> Result<Duration, Error> {
        let replay = reader.replay_state();
        if let Some(matcher) = &mut self.matcher {
            if !matcher.is_passed(replay, is_finishing)? {
                return Ok(IDLE_TIME);
            }
            let is_current = matcher.is_current();
            self.fills.resume(replay, is_current)?;
            if !is_current {
                self.commit(reader, now)?;
            }
            self.matcher = None;
        }
        self.audit(replay, is_finishing, now)?;
        self.session.caught_up()?;
        let has_wishes = self.fills.has_news()
            || self.fills.stored_count() != self.committed.wanted.len()
            || self.snapshot_state(replay).0 != self.committed.snapshot_done;
        let has_news =
            self.written_at.is_some() || reader.next_txn() != self.committed.txn || has_wishes;
        let pause = if is_finishing || self.session.wants_commit(now) {
            Duration::ZERO
        } else if has_wishes {
            self.policy.linger.min(BATCH_TIME)
        } else if has_news {
            self.policy.linger
        } else {
            REFRESH_TIME.max(self.policy.linger)
        };
        let wait = (self.committed_at + pause).saturating_sub(now);
        if !wait.is_zero() {
            return Ok(wait.min(IDLE_TIME));
        }
        let has_moved = || replay.source().map(SourcePoint::from) != self.committed.source;
        if has_news || self.session.wants_commit(now) || has_moved() {
            self.commit(reader, now)?;
        }
        Ok(IDLE_TIME)
    }

    /// A table that is deleted from the target would go unnoticed until its next change.
    fn audit(
        &mut self,
        replay: &ReplayState,
        is_finishing: bool,
        now: Duration,
    ) -> Result<(), Error> {
        let is_due = self.audited.is_none_or(|(at, was_finishing)| {
            now >= at + REFRESH_TIME || is_finishing && !was_finishing
        });
        if !is_due || self.written_at.is_some() && !is_finishing || self.is_ahead() {
            return Ok(());
        }
        self.audited = Some((now, is_finishing));
        let done = replay.state().into_iter().flat_map(|it| &it.copies.done);
        let whole = done.filter(|it| self.fills.delivers(it)).cloned().collect();
        let missing = self.session.missing_tables(&whole)?;
        missing
            .iter()
            .take(MOST_MISSING)
            .try_for_each(|table| self.fills.want(table, replay, "it is missing"))
    }

    fn commit(&mut self, reader: &Reader, now: Duration) -> Result<(), Error> {
        self.store(self.before(reader.next_txn(), reader.replay_state()), now)
    }

    fn commit_within(&mut self, entry: &Entry<'_>, index: u64, now: Duration) -> Result<(), Error> {
        let checkpoint = self.within(entry.changes.transaction, index, entry.state);
        self.store(checkpoint, now)
    }

    fn within(&self, transaction: &Transaction, index: u64, replay: &ReplayState) -> Checkpoint {
        Checkpoint {
            index,
            open: (index > 0).then(|| identity(transaction)),
            ..self.before(transaction.txn, replay)
        }
    }

    fn snapshot_state(&self, replay: &ReplayState) -> (Option<u32>, bool) {
        self.fills
            .snapshot_state(replay.state().map(|it| &it.copies), &self.committed)
    }

    fn before(&self, txn: u64, replay: &ReplayState) -> Checkpoint {
        let restart = replay.restart().map(SourcePoint::from);
        let copies = replay.state().map(|state| &state.copies);
        let (copying, is_copying_more) = self.fills.unfinished(copies);
        let (snapshot_done, inherits_snapshot) = self.snapshot_state(replay);
        Checkpoint {
            txn,
            digest: replay.numbering().map(|(_, digest)| digest),
            source: replay.source().map(SourcePoint::from),
            // A prepare that lies before this reader's start was known to an earlier one.
            restart: restart.or_else(|| self.committed.restart.clone()),
            copied: copies.map_or(0, |copies| copies.done.len() as u64),
            copying,
            is_copying_more,
            snapshot_done,
            inherits_snapshot,
            ..self.template.clone()
        }
    }

    fn store(&mut self, mut checkpoint: Checkpoint, now: Duration) -> Result<(), Error> {
        self.fills.store_in(&mut checkpoint);
        invariant!(
            !self.committed.is_past(&checkpoint),
            "a checkpoint never moves back"
        );
        simulation::enter(Window::SinkCommit);
        self.session
            .commit(&checkpoint, now)
            .inspect_err(|_| self.has_failed = true)?;
        self.in_flight = None;
        if checkpoint.ahead.is_none() {
            self.refusals.pass((checkpoint.txn, checkpoint.index));
        }
        self.has_advanced |= self.written_at.take().is_some();
        (self.committed, self.committed_at) = (checkpoint, now);
        Ok(())
    }
}

pub fn explain(error: ChangeError) -> Error {
    error.with_remedy("Try another format")
}
