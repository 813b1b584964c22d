//! Becomes the writer of a target that keeps its own checkpoint, and holds the log's history for it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_log::read::{self, ReadOptions, ReadStep, Reader, SeekFailure};
use binspool_log::storage::{Cursor, CursorOwner, LogFailure, Mark, summary};
use binspool_types::change::OnUnlogged;
use binspool_types::change::StatementKinds;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::simulation::{self, Window};

use crate::checkpoint::{self, Checkpoint, START_OVER, SourcePoint, hex};
use crate::resume_matcher::{ResumeMatcher, require_overlap};
use crate::rules::{self, Catalogs, Rules};
use crate::sink::{Sink, SinkSession, Takeover};
use crate::transfer::{Transfer, explain};
use crate::{FillOptions, Fills};

const CURSOR_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct WriterIdentity {
    /// Names the sink's cursor in the data directory.
    pub name: String,
    /// The digest of capture's filters.
    pub filters: u32,
    /// Random bytes, new for each process.
    pub process: [u8; 16],
    pub fills: FillOptions,
    /// For a sink with a name in the config file: the names of the others that write to its server.
    pub neighbours: Option<Vec<String>>,
}

pub struct TargetWriter {
    identity: WriterIdentity,
    /// Holds history back. It follows the target's checkpoint.
    cursor: Option<Cursor>,
    /// Whether the target has ever acknowledged this process as its writer.
    has_claimed: bool,
    sessions: u64,
    /// The next claim takes the checkpoint for that of another log.
    distrusts_numbers: bool,
    /// For a standby, the silent writer whose place it is about to take, or has taken.
    pub predecessor: Option<String>,
    cursor_saved_at: Duration,
}

impl TargetWriter {
    pub fn new(identity: WriterIdentity) -> Self {
        Self {
            identity,
            cursor: None,
            has_claimed: false,
            sessions: 0,
            distrusts_numbers: false,
            predecessor: None,
            cursor_saved_at: Duration::ZERO,
        }
    }

    /// Returns the cursor's next transaction.
    pub fn open_cursor(&mut self, log: &mut dyn Disk, mark: &Mark) -> Result<u64, Error> {
        let owner = CursorOwner::Sink(self.identity.name.clone());
        Ok(match &mut self.cursor {
            Some(cursor) => cursor.next_txn,
            cursor => {
                cursor
                    .insert(Cursor::open(log, mark.log_id, owner)?)
                    .next_txn
            }
        })
    }

    /// Forgets the cursor, since an operator may remove it before the next session.
    pub fn release_cursor(&mut self) {
        self.cursor = None;
    }

    pub fn has_claimed(&self) -> bool {
        self.has_claimed
    }

    pub fn is_named(&self, writer: &str) -> bool {
        writer == hex(self.identity.process)
    }

    /// Becomes a standby again.
    pub fn step_down(&mut self) {
        (self.has_claimed, self.predecessor) = (false, None);
    }

    /// `None` while the log has not begun.
    pub fn connect(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        mark: &Mark,
        options: &ReadOptions,
        sink: &mut dyn Sink,
    ) -> Result<Option<(Reader, Transfer)>, Error> {
        // The cursor comes before the target is asked, so that one which is down holds its history too.
        let cursor_txn = self.open_cursor(log, mark)?;
        if mark.visible.segment == 0
            || mark.first_segment == 1 && log_start(log, options)?.is_none()
        {
            return Ok(None);
        }
        let template = Checkpoint {
            version: checkpoint::VERSION,
            writer: hex(self.identity.process),
            log: hex(mark.log_id),
            epoch: mark.epoch,
            filters: self.identity.filters,
            included: options.filter.texts().include,
            rules: self.identity.fills.rules.stored(),
            sink: self
                .identity
                .neighbours
                .as_ref()
                .map(|_| self.identity.name.clone()),
            ..Checkpoint::default()
        };
        // A target that this writer must refuse is not taken from its rightful one.
        self.accept(sink.read_checkpoint()?, &template, cursor_txn, log, options)?;
        simulation::enter(Window::SinkTakeover);
        let Takeover {
            mut session,
            checkpoint,
        } = sink.take_over()?;
        let earlier_log = checkpoint.as_ref().map(|it| it.log.clone());
        let (stored, first_txn) = self.accept(checkpoint, &template, cursor_txn, log, options)?;
        let starts_anew = self.distrusts_numbers || earlier_log.as_ref() != Some(&stored.log);

        let mut matcher = ResumeMatcher::new(stored.clone(), mark, template.filters);
        let from_txn = matcher.first_txn().max(first_txn);
        // A target that has gone back needs its history held before it is read.
        if let Some(cursor) = self.cursor.as_mut().filter(|_| from_txn < cursor_txn) {
            cursor.save(log, from_txn).map_err(LogFailure::from)?;
        }
        let reader = reader(log, options, from_txn)?;
        // A reader from zero starts wherever the log now does, and the checkpoint was accepted for its earlier start.
        if from_txn == 0 && Mark::require(log)?.first_segment != mark.first_segment {
            return Err(Error::transient(
                "retention has moved the log's start during the takeover",
                "binspool compares the checkpoint with the new start",
            ));
        }
        matcher.follow(reader.replay_state());
        self.sessions += 1;
        // A sink that is started anew in the same process must not repeat the ids of its wishes.
        let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one((
            self.identity.process,
            self.sessions,
            now,
        ));
        let mut fills = Fills::new(
            &stored,
            matcher.is_current(),
            options,
            &self.identity.fills,
            seed,
        );
        fills.inherit(
            &stored,
            stored.log == template.log,
            self.predecessor.is_some(),
        );
        matcher.is_from_peer = fills.is_from_peer();
        learn_renames(&self.identity.fills.rules, &stored, log)?;
        fills.want_missed(&stored, matcher.is_current())?;
        // A pattern finds only the tables that still exist, so these are asked for by name.
        if fills.has_news() {
            for table in session.held_tables()? {
                if fills.is_wanted(&table) {
                    fills.want_after_ddl(&table, "it was left out")?;
                }
            }
        }
        if starts_anew && Mark::read(log)?.is_some_and(|it| it.first_segment > 1) {
            fills.want_snapshot();
        }
        if starts_anew && earlier_log.is_some() {
            for table in session.held_tables()? {
                fills.want_after_ddl(&table, "this log does not lead on from its checkpoint")?;
            }
        }
        let mut claim = Checkpoint {
            writer: template.writer.clone(),
            sink: template.sink.clone(),
            ..stored
        };
        // The claim still counts in its own log, whose process may go on with the copy.
        // Under other rules it would not: what the copy has marked is of another shape.
        let copy = claim.copy.take().filter(|_| claim.rules == template.rules);
        fills.store_in(&mut claim);
        claim.copy = copy;
        session.commit(&claim, now)?;
        (self.has_claimed, self.distrusts_numbers) = (true, false);
        undo_earlier(&mut *session, &mut claim, now)?;
        let template = Checkpoint {
            undos: claim.undos,
            ..template
        };
        Ok(Some((
            reader,
            Transfer::new(session, template, claim, Some(matcher), fills, now),
        )))
    }

    /// Moves the cursor up to `txn`, unless it has just moved.
    pub fn advance_cursor(&mut self, log: &mut dyn Disk, txn: u64, now: Duration) {
        if now >= self.cursor_saved_at + CURSOR_TIME && self.save_cursor(log, txn) {
            self.cursor_saved_at = now;
        }
    }

    /// Says whether there was anything to save.
    pub fn save_cursor(&mut self, log: &mut dyn Disk, txn: u64) -> bool {
        let behind = self.cursor.as_mut().filter(|it| txn > it.next_txn);
        // An old cursor only holds history for longer, and the next save tries again.
        behind.map(|cursor| cursor.save(log, txn)).is_some()
    }

    /// A copy can go on by the source's position, and have all its tables filled again. Says whether it will.
    pub fn distrust_numbers(&mut self) -> bool {
        let fills = &self.identity.fills;
        self.distrusts_numbers = fills.is_copy && fills.on_unlogged == OnUnlogged::Copy;
        self.distrusts_numbers
    }

    /// A replaced writer can fail on what its successor has changed, and would then give the wrong remedy.
    pub fn true_cause(&self, error: Error, sink: &mut dyn Sink) -> Error {
        match sink.read_checkpoint() {
            Ok(Some(stored)) if self.is_replaced_in(&stored) => replaced(),
            _ => error,
        }
    }

    fn is_replaced_in(&self, stored: &Checkpoint) -> bool {
        let is_unexpected = self
            .predecessor
            .as_ref()
            .is_some_and(|it| *it != stored.writer);
        (self.has_claimed || is_unexpected) && !self.is_named(&stored.writer)
    }

    /// The checkpoint to go on from, if this writer and this log may, and a `txn` before which it holds all.
    fn accept(
        &self,
        stored: Option<Checkpoint>,
        template: &Checkpoint,
        cursor_txn: u64,
        log: &mut dyn Disk,
        options: &ReadOptions,
    ) -> Result<(Checkpoint, u64), Error> {
        stored
            .iter()
            .try_for_each(|it| self.require_own(it, template, cursor_txn))?;
        // A standby's cursor has followed the checkpoint, which spares it the search through the whole log.
        if let Some(stored) = stored.as_ref().filter(|it| {
            self.predecessor.is_some() && it.log != template.log && !self.is_replaced_in(it)
        }) && cursor_txn > 0
            && let Some((txn, point)) = first_known_point(log, options, cursor_txn)?
            && stored.source.as_ref().is_some_and(|it| it.covers(&point))
        {
            return Ok((stored.clone(), txn));
        }
        self.accept_from_start(stored, template, cursor_txn, log, options)
            .map(|stored| (stored, 0))
    }

    /// A sink with a new name goes on from the checkpoint that it finds, unless that is a neighbour's.
    fn require_own(
        &self,
        stored: &Checkpoint,
        template: &Checkpoint,
        cursor_txn: u64,
    ) -> Result<(), Error> {
        let is_foreign = self.identity.neighbours.as_ref().is_some_and(|neighbours| {
            stored.sink != template.sink
                && (cursor_txn > 1 && stored.log == template.log
                    || stored
                        .sink
                        .as_ref()
                        .is_some_and(|it| neighbours.contains(it)))
        });
        match is_foreign {
            true => Err(Error::usage(
                format!(
                    "the checkpoint under its --name is that of {}",
                    stored
                        .sink
                        .as_ref()
                        .map_or("a sink without a name".to_owned(), |it| format!(
                            "the sink {it}"
                        ))
                ),
                "Of the sinks of one server, the first in the file has the run's name, and each other one NAME-SINK. Put them back in their order, or give this one `name` as it had it",
            )),
            false => Ok(()),
        }
    }

    fn accept_from_start(
        &self,
        stored: Option<Checkpoint>,
        template: &Checkpoint,
        cursor_txn: u64,
        log: &mut dyn Disk,
        options: &ReadOptions,
    ) -> Result<Checkpoint, Error> {
        let starting_at = |start: Option<SourcePoint>| Checkpoint {
            source: start.clone(),
            restart: start,
            ..template.clone()
        };
        let stored = stored.map(|stored| match self.distrusts_numbers {
            true => Checkpoint {
                log: format!("{} before a restore", template.log),
                ..stored
            },
            false => stored,
        });
        match stored {
            Some(stored) if self.is_replaced_in(&stored) => Err(replaced()),
            // Zero stands for the log's start at the time of the first claim, which retention may have passed since.
            Some(stored)
                if stored.log == template.log
                    && stored.txn == 0
                    && has_lost_transactions(log)?
                    && has_start_moved(&stored, cursor_txn, log, options)? =>
            {
                Err(Error::needs_person(
                    "its checkpoint is at the log's former start, and retention has deleted history since",
                    START_OVER,
                ))
            }
            Some(stored) if stored.log == template.log => Ok(stored),
            Some(stored) => {
                let start = log_start(log, options)?;
                match require_overlap(&stored, start.as_ref()) {
                    Err(_)
                        if self.identity.fills.is_copy
                            && self.identity.fills.copies_all
                            && is_later_on(&stored, start.as_ref()) =>
                    {
                        Ok(starting_at(start))
                    }
                    overlaps => overlaps.map(|()| stored),
                }
            }
            None if cursor_txn > 1 => Err(Error::needs_person(
                format!("its checkpoint is gone, though it has had the log up to txn {cursor_txn}"),
                START_OVER,
            )),
            None => log_start(log, options).map(starting_at),
        }
    }
}

/// A sink whose last rule is gone has had none to verify, so it does not know which tables brought one through a rename.
fn learn_renames(rules: &Rules, stored: &Checkpoint, log: &mut dyn Disk) -> Result<(), Error> {
    let has_patterns = stored.wanted.iter().any(|it| !it.patterns.is_empty());
    if !rules.is_empty() || stored.rules.is_empty() && !has_patterns {
        return Ok(());
    }
    let catalogs = Catalogs {
        logged: &summary(log)?.map(|it| it.catalog).unwrap_or_default(),
        today: None,
        captured: &Filter::everything(),
        delivered: &Filter::everything(),
    };
    rules::verify(rules, catalogs, 0)
}

/// Retention also deletes the segments before the first transaction, which no cursor holds.
fn has_lost_transactions(log: &mut dyn Disk) -> Result<bool, Error> {
    let mark = Mark::require(log)?;
    Ok(mark.first_segment > 1 && read::first_txn(log, &mark)? > 1)
}

/// For a checkpoint at txn 0, in a log that has lost transactions.
fn has_start_moved(
    stored: &Checkpoint,
    cursor_txn: u64,
    log: &mut dyn Disk,
    options: &ReadOptions,
) -> Result<bool, Error> {
    // The cursor is the weaker witness: an earlier takeover may have moved it back too late to stop a deletion.
    if stored.restart.is_none() {
        return Ok(cursor_txn > 1);
    }
    Ok(stored.restart != log_start(log, options)?)
}

/// Whether a log starts later than the checkpoint, in the same source's history.
fn is_later_on(stored: &Checkpoint, start: Option<&SourcePoint>) -> bool {
    stored
        .source
        .as_ref()
        .zip(start)
        .is_some_and(|(held, start)| {
            start.covers(held)
                && (held.server == start.server
                    || held.gtids.as_ref().is_some_and(|it| !it.is_empty()))
        })
}

pub fn replaced() -> Error {
    Error::needs_person(
        "another binspool has taken the target over, or it was restored from a backup",
        "Let one binspool write to it under each --name, and start that one again",
    )
}

/// Takes back what an earlier process wrote ahead of the commits, whatever this one's delivery.
pub fn undo_earlier(
    session: &mut dyn SinkSession,
    checkpoint: &mut Checkpoint,
    now: Duration,
) -> Result<(), Error> {
    if let Some(txn) = checkpoint.ahead.take() {
        session.write_undo(txn).map_err(explain)?;
        checkpoint.undos = checkpoint.undos.wrapping_add(1);
        session.commit(checkpoint, now)?;
    }
    Ok(())
}

/// Where the source stood before the oldest retained change, if the log still tells.
fn log_start(log: &mut dyn Disk, options: &ReadOptions) -> Result<Option<SourcePoint>, Error> {
    let options = &ReadOptions {
        stage: None,
        ..options.clone()
    };
    let (mut reader, mut has_changes) = (reader(log, options, 0)?, false);
    while reader.replay_state().source().is_none() && !has_changes {
        let step = reader.visit(log, &mut |_| {
            has_changes = true;
            Ok(())
        });
        if step.map_err(explain)? != ReadStep::Worked {
            break;
        }
    }
    Ok(reader.replay_state().source().map(SourcePoint::from))
}

/// The first `txn` from this one on before which the log says where the source stood.
fn first_known_point(
    log: &mut dyn Disk,
    options: &ReadOptions,
    from_txn: u64,
) -> Result<Option<(u64, SourcePoint)>, Error> {
    let mut reader = passing_reader(log, options, from_txn)?;
    loop {
        if let Some(state) = reader
            .replay_state()
            .state()
            .filter(|it| it.next_txn() >= from_txn)
            && let Some(source) = &state.source
        {
            return Ok(Some((state.next_txn(), source.into())));
        }
        if reader.visit(log, &mut |_| Ok(())).map_err(explain)? != ReadStep::Worked {
            return Ok(None);
        }
    }
}

/// A reader that keeps the replay state, and hands nothing over.
pub fn passing_reader(
    log: &mut dyn Disk,
    options: &ReadOptions,
    from_txn: u64,
) -> Result<Reader, Error> {
    let filter = Filter::everything().without("exclude", &["*.*".to_owned()])?;
    reader(
        log,
        &ReadOptions {
            filter,
            statements: StatementKinds::NONE,
            hidden_parents: false,
            ..options.clone()
        },
        from_txn,
    )
}

fn reader(log: &mut dyn Disk, options: &ReadOptions, from_txn: u64) -> Result<Reader, Error> {
    let options = ReadOptions {
        from_txn,
        ..options.clone()
    };
    let mark = Mark::require(log)?;
    match Reader::with_mark(log, mark, &options) {
        Ok(reader) => reader.with_replay_state(log),
        Err(SeekFailure::Deleted(deleted)) => {
            Err(Error::needs_person(deleted.to_string(), START_OVER))
        }
        Err(SeekFailure::Log(failure)) => Err(failure.into()),
    }
}
