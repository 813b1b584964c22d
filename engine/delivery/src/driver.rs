//! The one loop that moves the log into a sink. The sink's checkpoint is the truth: after any failure
//! the driver asks for it again, so it never needs to know whether a commit took effect.

use std::collections::BTreeSet;
use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_log::read::{Delivery, Eager, EagerStep, ReadOptions, ReadStep, Reader};
use binspool_log::storage::Mark;
use binspool_log::storage::Wanted;
use binspool_types::backoff::Backoff;
use binspool_types::change::{ChangeId, Content};
use binspool_types::error::{Error, Severity};

use crate::Fills;
use crate::checkpoint::Checkpoint;
use crate::lease::LeaseStore;
use crate::refusal::{Refusals, SearchStep};
use crate::sink::{Sink, Takeover};
use crate::standby::{Standby, StandbyStep};
use crate::takeover::{TargetWriter, WriterIdentity, replaced, undo_earlier};
use crate::transfer::{IDLE_TIME, Transfer, explain};

const BACKOFF: Backoff = Backoff {
    shortest: Duration::from_millis(100),
    longest: Duration::from_secs(5),
};

#[derive(Clone, Debug)]
pub struct DriverConfig {
    /// Its `from_txn` does not count: the sink's checkpoint says where to start.
    pub read: ReadOptions,
    pub delivery: Delivery,
    pub tracking: Tracking,
    /// A turn ends once it has handled this many records and rows. Reading the clock for each would
    /// show in a profile.
    pub turn_size: u64,
}

/// How a sink's checkpoint is tied to the log.
#[derive(Clone, Debug)]
pub enum Tracking {
    /// The checkpoint names the log, the source's position and the writer, so the sink can go on in
    /// another log and tell a rival. The driver keeps a cursor that holds its history.
    InTarget(WriterIdentity),
    /// Only `txn` and `ahead` count, as in a cursor. The sink holds its own history, if it wants to.
    ByNumber,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DriverStep {
    Worked,
    /// There is nothing to do until the log grows or this time has passed.
    Idle(Duration),
    /// Another process has yet to deliver some of the log. The next turn is due after this time.
    Waiting(Duration),
    /// The next turn is due after this time.
    Failed(Error, Duration),
}

pub struct SinkDriver {
    config: DriverConfig,
    /// `None` under [`Tracking::ByNumber`].
    writer: Option<TargetWriter>,
    standby: Option<Standby>,
    /// `None` unless the caller wants to know which change was refused. An open session works on a copy.
    refusals: Option<Refusals>,
    refused: Option<ChangeId>,
    connection: Option<Connected>,
    goal: DriverGoal,
    /// Consecutive failures, which set the backoff.
    failures: u32,
}

/// What lasts as long as one session of the sink.
struct Connected {
    reader: Reader,
    eager: Eager,
    transfer: Transfer,
    has_delivered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DriverGoal {
    Follow,
    /// The end of a log that has stopped growing.
    End,
    /// The transactions below this number, of a log that may still grow.
    Before(u64),
}

impl SinkDriver {
    pub fn new(mut config: DriverConfig) -> Self {
        let writer = match &config.tracking {
            Tracking::InTarget(identity) => {
                config.read.sink = Some(identity.name.clone());
                Some(TargetWriter::new(identity.clone()))
            }
            Tracking::ByNumber => None,
        };
        Self {
            config,
            writer,
            standby: None,
            refusals: None,
            refused: None,
            connection: None,
            goal: DriverGoal::Follow,
            failures: 0,
        }
    }

    /// The sink is taken over only once its writer has been silent for `lease`, and left to a successor without a failure.
    pub fn stand_by(&mut self, store: Box<dyn LeaseStore>, lease: Duration) {
        self.standby = Some(Standby::new(store, lease));
    }

    /// A standby takes over only while this holds.
    pub fn set_capturing(&mut self, is_capturing: bool) {
        self.standby
            .iter_mut()
            .for_each(|it| it.is_capturing = is_capturing);
    }

    pub fn is_standing_by(&self) -> bool {
        self.standby.is_some() && !self.is_writer()
    }

    /// Whether the target has taken this process as its writer, and is not known to have another since.
    pub fn is_writer(&self) -> bool {
        self.writer.as_ref().is_some_and(TargetWriter::has_claimed)
    }

    /// Later sessions pass over these changes, and work out which one the target refuses, if it does.
    pub fn skip(&mut self, changes: BTreeSet<ChangeId>) {
        self.refusals.get_or_insert_default().skipped = changes;
    }

    /// The change that has stopped the sink in the last turn.
    pub fn refused(&self) -> Option<ChangeId> {
        self.refused
    }

    /// From now on, [`DriverStep::Idle`] means that the sink has committed all that the log holds.
    pub fn finish(&mut self) {
        self.goal = DriverGoal::End;
    }

    /// The same, but only for the transactions below `end_txn`.
    pub fn finish_before(&mut self, end_txn: u64) {
        self.goal = DriverGoal::Before(end_txn);
    }

    /// Whether the sink has taken changes, or has had them all, since the last failure.
    pub fn is_healthy(&self) -> bool {
        self.connection.is_some() && self.failures == 0
    }

    /// Like [`is_healthy`](Self::is_healthy), but only the current session counts.
    pub fn has_delivered(&self) -> bool {
        self.connection.as_ref().is_some_and(|it| it.has_delivered)
    }

    /// The number of the next transaction to read, while the sink is connected.
    pub fn next_txn(&self) -> Option<u64> {
        self.connection.as_ref().map(|it| it.reader.next_txn())
    }

    /// What the target holds, while the sink is connected.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.connection.as_ref().map(|it| it.transfer.committed())
    }

    /// See [`SinkSession::changed_values`](crate::SinkSession::changed_values). `None` unless the sink is connected.
    pub fn changed_values(&self) -> Option<u64> {
        Some(self.connection.as_ref()?.transfer.changed_values())
    }

    /// What capture is to copy. It is held back until the log has reached the checkpoint, since before that the
    /// names may mean other tables.
    pub fn wishes(&self) -> Option<&[Wanted]> {
        let transfer = &self.connection.as_ref()?.transfer;
        transfer
            .has_resumed()
            .then_some(&transfer.committed().wanted)
    }

    /// The tables that the sink has found not to be whole since the last call, as messages.
    pub fn take_reports(&mut self) -> Vec<String> {
        self.connection
            .as_mut()
            .map(|it| std::mem::take(&mut it.transfer.fills.reports))
            .unwrap_or_default()
    }

    /// An error stops the sink. A later turn starts it again. `now` is the time since 1970.
    pub fn turn(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        sink: &mut dyn Sink,
    ) -> Result<DriverStep, Error> {
        self.refused = None;
        self.work(now, log, sink)
            .or_else(|error| self.fail(error, log, sink))
    }

    fn fail(
        &mut self,
        mut error: Error,
        log: &mut dyn Disk,
        sink: &mut dyn Sink,
    ) -> Result<DriverStep, Error> {
        let mut search = None;
        if let Some(Connected { transfer, .. }) = &mut self.connection {
            if transfer.has_other_numbers()
                && self
                    .writer
                    .as_mut()
                    .is_some_and(TargetWriter::distrust_numbers)
            {
                error = Error::transient(error.cause, "Its tables are filled again");
            }
            search = Some(match error.severity {
                Severity::NeedsPerson if self.refusals.is_some() => transfer.search_refused(),
                _ => SearchStep::Failed,
            });
        }
        // An error in closing would hide the original one.
        let _ = self.close(log);
        if error.severity == Severity::Transient {
            let backoff = BACKOFF.after(self.failures).max(sink.take_wait());
            self.failures = self.failures.saturating_add(1);
            return Ok(DriverStep::Failed(error, backoff));
        }
        let Some(writer) = &mut self.writer else {
            return Err(error);
        };
        if search.is_some() {
            error = writer.true_cause(error, sink);
        }
        match search {
            _ if error == replaced() && self.standby.is_some() => {
                writer.step_down();
                return Ok(DriverStep::Worked);
            }
            _ if error == replaced() => {}
            Some(SearchStep::Narrowed) => return Ok(DriverStep::Worked),
            Some(SearchStep::Found(change)) => self.refused = Some(change),
            Some(SearchStep::Failed) | None => {}
        }
        writer.release_cursor();
        Err(error)
    }

    /// Like [`close`](Self::close), but not after a failure: a sink that goes by number first learns how
    /// far the reader has come.
    pub fn stop(&mut self, now: Duration, log: &mut dyn Disk) -> Result<(), Error> {
        let committed = match (&mut self.connection, &self.writer) {
            (
                Some(Connected {
                    reader, transfer, ..
                }),
                None,
            ) => transfer.commit_if_moved(reader, now),
            _ => Ok(()),
        };
        committed.and(self.close(log))
    }

    /// Ends the sink's session. A later turn starts another.
    pub fn close(&mut self, log: &mut dyn Disk) -> Result<(), Error> {
        let Some(Connected { mut transfer, .. }) = self.connection.take() else {
            return Ok(());
        };
        if let Some(writer) = &mut self.writer {
            writer.save_cursor(log, transfer.committed_txn());
        }
        if let Some(refusals) = &mut self.refusals {
            *refusals = std::mem::take(&mut transfer.refusals);
        }
        transfer.close()
    }

    fn work(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        sink: &mut dyn Sink,
    ) -> Result<DriverStep, Error> {
        let Some(connection) = &mut self.connection else {
            if let Some(step) = self.watch_writer(now, log)? {
                return Ok(step);
            }
            self.connection = self.connect(now, log, sink)?;
            return Ok(if self.connection.is_some() {
                DriverStep::Worked
            } else {
                DriverStep::Idle(IDLE_TIME)
            });
        };
        let turn = match connection.read(&self.config, self.goal, now, log)? {
            ReadStep::Worked => DriverStep::Worked,
            ReadStep::CaughtUp => DriverStep::Idle(connection.transfer.settle(
                &connection.reader,
                self.goal != DriverGoal::Follow,
                now,
            )?),
            ReadStep::Reopen => {
                log.close_files();
                return self.stop(now, log).map(|()| DriverStep::Worked);
            }
        };
        if connection.transfer.is_healthy(turn != DriverStep::Worked) {
            (self.failures, connection.has_delivered) = (0, true);
        }
        if let Some(writer) = &mut self.writer {
            writer.advance_cursor(log, connection.transfer.committed_txn(), now);
        }
        Ok(turn)
    }

    /// `None` if this process is to be the writer.
    fn watch_writer(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
    ) -> Result<Option<DriverStep>, Error> {
        let (Some(standby), Some(writer)) = (
            &mut self.standby,
            self.writer.as_mut().filter(|it| !it.has_claimed()),
        ) else {
            return Ok(None);
        };
        writer.predecessor = None;
        let step = match standby.turn(now, log, &self.config.read, writer)? {
            StandbyStep::TakeOver(silent) => {
                writer.predecessor = Some(silent);
                return Ok(None);
            }
            StandbyStep::Worked => DriverStep::Worked,
            StandbyStep::Wait {
                time,
                has_all: false,
            } => DriverStep::Waiting(time),
            StandbyStep::Wait {
                time,
                has_all: true,
            } => DriverStep::Idle(time),
        };
        self.failures = 0;
        Ok(Some(step))
    }

    fn connect(
        &mut self,
        now: Duration,
        log: &mut dyn Disk,
        sink: &mut dyn Sink,
    ) -> Result<Option<Connected>, Error> {
        let (Some(mark), options) = (Mark::read(log)?, &self.config.read) else {
            return Ok(None);
        };
        let connected = match &mut self.writer {
            Some(writer) => writer.connect(now, log, &mark, options, sink)?,
            None => {
                let Takeover {
                    mut session,
                    checkpoint,
                } = sink.take_over()?;
                let mut checkpoint = checkpoint.unwrap_or_default();
                undo_earlier(&mut *session, &mut checkpoint, now)?;
                let options = &ReadOptions {
                    from_txn: checkpoint.txn,
                    ..options.clone()
                };
                let reader = Reader::with_mark(log, mark, options)?;
                Some((
                    reader,
                    Transfer::new(
                        session,
                        Checkpoint::default(),
                        checkpoint,
                        None,
                        Fills::default(),
                        now,
                    ),
                ))
            }
        };
        Ok(connected.map(|(reader, mut transfer)| {
            transfer.refusals = self.refusals.clone().unwrap_or_default();
            Connected {
                reader,
                eager: Eager::new(options),
                transfer,
                has_delivered: false,
            }
        }))
    }
}

impl Connected {
    /// Reads for one turn.
    fn read(
        &mut self,
        config: &DriverConfig,
        goal: DriverGoal,
        now: Duration,
        log: &mut dyn Disk,
    ) -> Result<ReadStep, Error> {
        let Self {
            reader,
            eager,
            transfer,
            ..
        } = self;
        let mut handled = 0_u64;
        while handled < config.turn_size {
            if matches!(goal, DriverGoal::Before(end) if reader.next_txn() >= end)
                && reader.is_between_transactions()
                && transfer.has_resumed()
                && !transfer.is_ahead()
            {
                return Ok(ReadStep::CaughtUp);
            }
            let may_lead = config.delivery == Delivery::Eager
                && goal == DriverGoal::Follow
                && !transfer.refusals.is_searching()
                && transfer.has_resumed();
            let step = eager.visit(reader, log, may_lead, &mut |entry| {
                handled = handled.saturating_add(match &entry.changes.content {
                    Content::Rows(rows) if rows.encoded().is_some() => rows.head.count,
                    // A statement or a long row may take any time.
                    _ => config.turn_size,
                });
                transfer.write(entry, now)
            });
            transfer.follow(reader)?;
            match step.map_err(explain)? {
                EagerStep::Ahead(txn) => transfer.go_ahead(txn, reader, now)?,
                EagerStep::Confirmed(index) => transfer.confirm(index, reader, now)?,
                EagerStep::Undone(txn) => transfer.undo(txn, reader, now)?,
                EagerStep::Read(ReadStep::Worked) => transfer.commit_if_due(reader, now)?,
                EagerStep::Read(step) => return Ok(step),
            }
            handled = handled.saturating_add(1);
        }
        Ok(ReadStep::Worked)
    }
}
