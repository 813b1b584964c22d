//! Moves the log into one target. The target's checkpoint is the truth: after any failure the pump
//! asks for it again, so it never needs to know whether a commit took effect.

use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_log::read::{
    Changes, Delivery, Eager, EagerStep, ReadOptions, Reader, SeekFailure, Step, Subject, Trail,
    undo_line,
};
use binspool_log::storage::{Cursor, Holder, LogFailure, Mark};
use binspool_types::backoff::Backoff;
use binspool_types::change::{RenderError, Transaction};
use binspool_types::error::{Error, Severity};

use super::checkpoint::{self, START_OVER, hex, identity};
use super::prefix::{Prefix, require_overlap};
use super::{Checkpoint, SourcePoint, Target};

/// How long writes may go without a commit, where the target allows one.
const BATCH_TIME: Duration = Duration::from_secs(1);
/// How often a checkpoint follows a source that has nothing to deliver.
const REFRESH_TIME: Duration = Duration::from_secs(60);
const CURSOR_TIME: Duration = Duration::from_secs(1);
const IDLE_TIME: Duration = Duration::from_millis(500);
const BACKOFF: Backoff = Backoff {
    shortest: Duration::from_millis(100),
    longest: Duration::from_secs(5),
};

#[derive(Clone, Debug)]
pub struct PumpConfig {
    /// Names its cursor in the data directory.
    pub name: String,
    pub read: ReadOptions,
    pub delivery: Delivery,
    /// The digest of capture's filters.
    pub filters: u32,
    /// Random bytes, new for each process.
    pub writer: [u8; 16],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    Worked,
    /// Nothing is to do until the log grows or this time has passed.
    Idle(Duration),
    /// The next turn is due after this time.
    Failed(Error, Duration),
}

pub struct Pump {
    config: PumpConfig,
    /// Holds history back. It follows the target's checkpoint.
    cursor: Option<Cursor>,
    cursor_saved_at: Duration,
    session: Option<Session>,
    /// Whether the target has ever acknowledged this writer.
    has_claimed: bool,
    is_finishing: bool,
    failures: u32,
}

/// What lasts as long as one connection to the target.
struct Session {
    reader: Reader,
    eager: Eager,
    batch: Batch,
}

struct Batch {
    /// What this writer's checkpoints have in common, until it goes ahead or comes back.
    blank: Checkpoint,
    committed: Checkpoint,
    committed_at: Duration,
    /// When the first write since then was.
    written_at: Option<Duration>,
    /// `None` once the reader is past what the target held.
    prefix: Option<Prefix>,
    /// The transaction that the target held in part, and the first `index` that it lacked.
    resumed: (u64, u64),
    /// Whether the target has taken more than the claim.
    has_advanced: bool,
}

impl Pump {
    pub fn new(config: PumpConfig) -> Self {
        Self {
            config,
            cursor: None,
            cursor_saved_at: Duration::ZERO,
            session: None,
            has_claimed: false,
            is_finishing: false,
            failures: 0,
        }
    }

    /// From now on, [`Turn::Idle`] means that the target has committed all that the log holds.
    pub fn finish(&mut self) {
        self.is_finishing = true;
    }

    /// Whether the target has taken changes, or has had them all, since the last failure.
    pub fn is_healthy(&self) -> bool {
        self.session.is_some() && self.failures == 0
    }

    /// Handles at most one record. An error stops the sink for good. `now` is the time since 1970.
    pub fn turn(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        target: &mut dyn Target,
    ) -> Result<Turn, Error> {
        self.work(now, log, target).or_else(|error| {
            self.close(log, target);
            if error.severity != Severity::Transient {
                return Err(error);
            }
            let backoff = BACKOFF.after(self.failures);
            self.failures = self.failures.saturating_add(1);
            Ok(Turn::Failed(error, backoff))
        })
    }

    /// Gives up what the target has not committed.
    pub fn close(&mut self, log: &mut dyn Disk, target: &mut dyn Target) {
        self.save_cursor(log);
        self.session = None;
        target.disconnect();
    }

    fn work(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        target: &mut dyn Target,
    ) -> Result<Turn, Error> {
        let Some(Session {
            reader,
            eager,
            batch,
        }) = &mut self.session
        else {
            return self.connect(now, log, target);
        };
        let may_lead =
            self.config.delivery == Delivery::Eager && batch.prefix.is_none() && !self.is_finishing;
        let step = eager.visit(reader, log, may_lead, &mut |changes| {
            batch.take(changes, target, now)
        });
        if let Some(prefix) = &mut batch.prefix {
            prefix.follow(reader.trail());
        }
        let turn = match step.map_err(unrendered)? {
            EagerStep::Ahead(txn) => {
                batch.blank.ahead = Some(txn);
                batch.commit(target, reader.next_txn(), reader.trail(), now)?;
                Turn::Worked
            }
            EagerStep::Confirmed(index) => {
                batch.blank.ahead = None;
                let checkpoint = batch.within(reader.transaction(), index, reader.trail());
                batch.store(target, checkpoint, now)?;
                Turn::Worked
            }
            EagerStep::Undone(txn) => {
                target.write_undo(&undo_line(&self.config.read.format, txn))?;
                (batch.blank.ahead, batch.blank.undos) = (None, batch.blank.undos.wrapping_add(1));
                batch.commit(target, reader.next_txn(), reader.trail(), now)?;
                Turn::Worked
            }
            EagerStep::Read(Step::Worked) => {
                if reader.is_between_transactions() && batch.is_due(target, now) {
                    batch.commit(target, reader.next_txn(), reader.trail(), now)?;
                }
                Turn::Worked
            }
            EagerStep::Read(Step::CaughtUp) => {
                Turn::Idle(batch.settle(reader, target, self.is_finishing, now)?)
            }
            EagerStep::Read(Step::Reopen) => {
                self.close(log, target);
                return Ok(Turn::Worked);
            }
        };
        if batch.has_advanced || turn != Turn::Worked && batch.written_at.is_none() {
            self.failures = 0;
        }
        if now >= self.cursor_saved_at + CURSOR_TIME && self.save_cursor(log) {
            self.cursor_saved_at = now;
        }
        Ok(turn)
    }

    fn connect(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        target: &mut dyn Target,
    ) -> Result<Turn, Error> {
        let Some(mark) = Mark::read(log)? else {
            return Ok(Turn::Idle(IDLE_TIME));
        };
        // Before the target is asked, so that one which is down holds its history too.
        let holder = Holder::Sink(self.config.name.clone());
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            cursor => cursor.insert(Cursor::open(log, mark.log_id, holder)?),
        };
        let cursor_txn = cursor.next_txn;
        if mark.visible.segment == 0 || mark.first_segment == 1 && self.log_start(log)?.is_none() {
            return Ok(Turn::Idle(IDLE_TIME));
        }
        let blank = self.blank(&mark);
        let seen = target.connect()?;
        self.accept(seen, &blank, cursor_txn, log)?;
        let stored = target.take_over()?;
        let stored = self.accept(stored, &blank, cursor_txn, log)?;

        let prefix = Prefix::new(stored.clone(), &mark, blank.filters);
        let from_txn = prefix.first_txn();
        // A target that has gone back needs its history held before it is read.
        if let Some(cursor) = self.cursor.as_mut().filter(|_| from_txn < cursor_txn) {
            cursor.save(log, from_txn).map_err(LogFailure::from)?;
        }
        let reader = self.reader(log, from_txn)?;
        let mut claim = Checkpoint {
            writer: blank.writer.clone(),
            ..stored
        };
        target.commit(&claim, now)?;
        self.has_claimed = true;
        if let Some(txn) = claim.ahead.take() {
            target.write_undo(&undo_line(&self.config.read.format, txn))?;
            claim.undos = claim.undos.wrapping_add(1);
            target.commit(&claim, now)?;
        }
        let batch = Batch {
            blank: Checkpoint {
                undos: claim.undos,
                ..blank
            },
            committed: claim,
            committed_at: now,
            written_at: None,
            prefix: Some(prefix),
            resumed: (0, 0),
            has_advanced: false,
        };
        self.session = Some(Session {
            reader,
            eager: Eager::new(&self.config.read),
            batch,
        });
        Ok(Turn::Worked)
    }

    /// The checkpoint to go on from, if this writer and this log may.
    fn accept(
        &self,
        stored: Option<Checkpoint>,
        blank: &Checkpoint,
        cursor_txn: u64,
        log: &mut dyn Disk,
    ) -> Result<Checkpoint, Error> {
        match stored {
            Some(stored) if self.has_claimed && stored.writer != blank.writer => {
                Err(Error::needs_person(
                    "another binspool has taken the target over, or it was restored from a backup",
                    "Let one binspool write to it under each --name, and start that one again",
                ))
            }
            Some(stored) if stored.log == blank.log => Ok(stored),
            Some(stored) => {
                require_overlap(&stored, self.log_start(log)?.as_ref()).map(|()| stored)
            }
            None if cursor_txn > 1 => Err(Error::needs_person(
                format!("its checkpoint is gone, though it has had the log up to txn {cursor_txn}"),
                START_OVER,
            )),
            None => {
                let start = self.log_start(log)?;
                Ok(Checkpoint {
                    source: start.clone(),
                    restart: start,
                    ..blank.clone()
                })
            }
        }
    }

    /// Where the source stood before the oldest retained change, if the log still tells.
    fn log_start(&self, log: &mut dyn Disk) -> Result<Option<SourcePoint>, Error> {
        let (mut reader, mut has_changes) = (self.reader(log, 0)?, false);
        while reader.trail().source().is_none() && !has_changes {
            let step = reader.visit(log, &mut |_| {
                has_changes = true;
                Ok(())
            });
            if step.map_err(unrendered)? != Step::Worked {
                break;
            }
        }
        Ok(reader.trail().source().map(SourcePoint::from))
    }

    fn reader(&self, log: &mut dyn Disk, from_txn: u64) -> Result<Reader, Error> {
        let options = ReadOptions {
            from_txn,
            ..self.config.read.clone()
        };
        let mark = Mark::read(log)?.ok_or(LogFailure::NoMark)?;
        match Reader::with_mark(log, mark, &options) {
            Ok(reader) => reader.with_trail(log),
            Err(SeekFailure::Deleted(deleted)) => {
                Err(Error::needs_person(deleted.to_string(), START_OVER))
            }
            Err(SeekFailure::Log(failure)) => Err(failure.into()),
        }
    }

    fn blank(&self, mark: &Mark) -> Checkpoint {
        Checkpoint {
            version: checkpoint::VERSION,
            writer: hex(self.config.writer),
            log: hex(mark.log_id),
            epoch: mark.epoch,
            txn: 0,
            index: 0,
            open: None,
            digest: None,
            filters: self.config.filters,
            source: None,
            restart: None,
            copied: 0,
            copying: Vec::new(),
            ahead: None,
            undos: 0,
        }
    }

    /// Says whether there was anything to save.
    fn save_cursor(&mut self, log: &mut dyn Disk) -> bool {
        let (Some(cursor), Some(Session { batch, .. })) = (&mut self.cursor, &self.session) else {
            return false;
        };
        let txn = batch.committed.txn;
        let has_moved = txn > cursor.next_txn && batch.committed.log == batch.blank.log;
        if has_moved {
            // An old cursor only holds history for longer, and the next save tries again.
            let _ = cursor.save(log, txn);
        }
        has_moved
    }
}

impl Batch {
    fn take(
        &mut self,
        changes: &mut Changes<'_>,
        target: &mut dyn Target,
        now: Duration,
    ) -> Result<(), RenderError> {
        // No checkpoint counts these, since they may be taken back.
        if self.blank.ahead.is_some() {
            self.written_at.get_or_insert(now);
            return target.write(changes);
        }
        let txn = changes.transaction.txn;
        if let Some(prefix) = &mut self.prefix {
            let Some(index) = prefix.first_lacking(changes)? else {
                return Ok(());
            };
            let is_current = prefix.is_current();
            (self.prefix, self.resumed) = (None, (txn, index));
            if !is_current {
                self.commit_within(target, changes, index, now)?;
            }
        }
        if self.resumed.0 == txn && !changes.pass_over(self.resumed.1) {
            return Ok(());
        }
        let manner = target.manner();
        let is_isolated =
            manner.isolates_statements && matches!(changes.subject(), Subject::Statement(_));
        let index = changes.index();
        if is_isolated || (manner.splits_transactions || index == 0) && self.is_due(target, now) {
            self.commit_within(target, changes, index, now)?;
        }
        self.written_at.get_or_insert(now);
        target.write(changes)?;
        if is_isolated {
            self.commit_within(target, changes, changes.end_index(), now)?;
            // So that the transaction's end gets a checkpoint too.
            self.written_at = Some(now);
        }
        Ok(())
    }

    fn is_due(&self, target: &dyn Target, now: Duration) -> bool {
        self.written_at
            .is_some_and(|at| now >= at + BATCH_TIME || target.wants_commit(now))
    }

    /// Commits if that is due, now that the reader has caught up. Returns how long to wait.
    fn settle(
        &mut self,
        reader: &Reader,
        target: &mut dyn Target,
        is_finishing: bool,
        now: Duration,
    ) -> Result<Duration, Error> {
        let trail = reader.trail();
        if let Some(prefix) = &mut self.prefix {
            if !prefix.is_passed(trail)? {
                return Ok(IDLE_TIME);
            }
            if !prefix.is_current() {
                self.commit(target, reader.next_txn(), trail, now)?;
            }
            self.prefix = None;
        }
        target.caught_up()?;
        let has_news = self.written_at.is_some() || reader.next_txn() != self.committed.txn;
        let pause = if is_finishing || target.wants_commit(now) {
            Duration::ZERO
        } else if has_news {
            target.manner().linger
        } else {
            REFRESH_TIME
        };
        let wait = (self.committed_at + pause).saturating_sub(now);
        if !wait.is_zero() {
            return Ok(wait.min(IDLE_TIME));
        }
        let has_moved = || trail.source().map(SourcePoint::from) != self.committed.source;
        if has_news || target.wants_commit(now) || has_moved() {
            self.commit(target, reader.next_txn(), trail, now)?;
        }
        Ok(IDLE_TIME)
    }

    fn commit(
        &mut self,
        target: &mut dyn Target,
        txn: u64,
        trail: &Trail,
        now: Duration,
    ) -> Result<(), Error> {
        self.store(target, self.before(txn, trail), now)
    }

    fn commit_within(
        &mut self,
        target: &mut dyn Target,
        changes: &Changes<'_>,
        index: u64,
        now: Duration,
    ) -> Result<(), Error> {
        let checkpoint = self.within(changes.transaction, index, changes.trail);
        self.store(target, checkpoint, now)
    }

    fn within(&self, transaction: &Transaction, index: u64, trail: &Trail) -> Checkpoint {
        Checkpoint {
            index,
            open: (index > 0).then(|| identity(transaction)),
            ..self.before(transaction.txn, trail)
        }
    }

    fn before(&self, txn: u64, trail: &Trail) -> Checkpoint {
        let restart = trail.restart().map(SourcePoint::from);
        let copies = trail.state().map(|state| &state.copies);
        let copying = copies.into_iter().flat_map(|copies| {
            let current = copies.current.iter().map(|current| &current.table);
            current.chain(&copies.requested).cloned()
        });
        Checkpoint {
            txn,
            digest: trail.state().map(|state| state.digest),
            source: trail.source().map(SourcePoint::from),
            // A prepare that lies before this reader's start was known to an earlier one.
            restart: restart.or_else(|| self.committed.restart.clone()),
            copied: copies.map_or(0, |copies| copies.done.len() as u64),
            copying: copying.collect(),
            ..self.blank.clone()
        }
    }

    fn store(
        &mut self,
        target: &mut dyn Target,
        checkpoint: Checkpoint,
        now: Duration,
    ) -> Result<(), Error> {
        target.commit(&checkpoint, now)?;
        self.has_advanced |= self.written_at.take().is_some();
        (self.committed, self.committed_at) = (checkpoint, now);
        Ok(())
    }
}

fn unrendered(error: RenderError) -> Error {
    error.with_remedy("Try another format")
}
