//! Waits for the `run` beside a comparison: for its log to reach the source, and for its sink to reach the log.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use binspool_delivery::{Checkpoint, LeaseStore, passing_reader};
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::report;
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::{LogState, Mark};
use binspool_sinks::SinkSpec;
use binspool_types::error::Error;

use super::source::Source;
use crate::monitor::{self, CaptureState, CaptureView, SinkState};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a sink may retry, or the source may hide a transaction that it has logged.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A reader that has fallen this far behind is slower than a new one.
const READER_LIFETIME: Duration = Duration::from_secs(10);

pub struct RunProgress<'a> {
    pub log: Directory,
    dir: &'a Path,
    sink: &'a str,
    checkpoints: Box<dyn LeaseStore>,
    reader: Option<(Reader, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// No `run` feeds the sink, so nothing is in flight.
    Absent,
    CaughtUp,
    /// It has stopped, or cannot reach its target.
    Stuck,
}

/// Whether a sink can be compared. Only such a sink has a lease store, and asking for its copy reader would connect.
pub fn keeps_copy(sink: &SinkSpec) -> bool {
    sink.connector.lease_store().is_some()
}

impl<'a> RunProgress<'a> {
    pub fn new(dir: &'a Path, sink: &'a str, checkpoints: Box<dyn LeaseStore>) -> Self {
        Self {
            log: Directory::new(dir, Access::Read),
            dir,
            sink,
            checkpoints,
            reader: None,
        }
    }

    fn mark(&mut self) -> Result<Mark, Error> {
        self.log.refresh(Instant::now());
        Mark::require(&mut self.log).map_err(|failure| blame(self.dir, failure.into()))
    }

    /// `None` if `run` does not run.
    fn view(&self) -> Result<Option<CaptureView>, Error> {
        let (is_running, view) = monitor::read_status_file(self.dir);
        let view = view.filter(|_| is_running);
        match view
            .as_ref()
            .and_then(|it| it.silence(monitor::wall_clock()))
        {
            Some(why) => Err(not_advancing(&why)),
            None => Ok(view),
        }
    }

    /// Follows the log until its state satisfies `is_reached`, and returns the next `txn` there.
    pub fn await_state(&mut self, is_reached: impl Fn(&LogState) -> bool) -> Result<u64, Error> {
        let mut reader = match self
            .reader
            .take()
            .filter(|(_, at)| at.elapsed() < READER_LIFETIME)
        {
            Some((reader, _)) => reader,
            None => self.new_reader()?,
        };
        loop {
            if let Some(state) = reader.replay_state().state().filter(|it| is_reached(it)) {
                let next_txn = state.next_txn();
                self.reader = Some((reader, Instant::now()));
                return Ok(next_txn);
            }
            match reader
                .visit(&mut self.log, &mut |_| Ok(()))
                .map_err(|error| error.with_remedy("Run `binspool verify`"))?
            {
                ReadStep::Worked => {}
                ReadStep::Reopen => reader = self.new_reader()?,
                ReadStep::CaughtUp => {
                    match self.view()? {
                        None => return Err(not_advancing("`run` has ended")),
                        Some(view) => view.stuck.map_or(Ok(()), |why| Err(not_advancing(&why)))?,
                    }
                    self.log.refresh(Instant::now());
                    thread::sleep(POLL_INTERVAL);
                }
            }
        }
    }

    fn new_reader(&mut self) -> Result<Reader, Error> {
        let next_txn = self.mark()?.next_txn;
        passing_reader(&mut self.log, &ReadOptions::default(), next_txn)
    }

    /// Waits until the log has all that the source has now, and returns the next `txn` there.
    pub fn await_log(&mut self, source: &mut Source) -> Result<u64, Error> {
        let (end, server) = (source.binlog_end()?, &source.identity);
        let (began, mark) = (Instant::now(), self.mark()?);
        let is_log_empty = mark.digest == 0;
        let is_of_other_server =
            |state: &LogState| state.source.as_ref().is_some_and(|it| it.server != *server);
        let has_end = |state: &LogState| {
            // The numbers of a log that has no transaction yet may start anywhere.
            (state.next_txn() >= mark.next_txn || is_log_empty)
                && state.source.as_ref().is_some_and(|it| {
                    it.server == *server && end.is_reached_at(&it.file, it.place.offset)
                })
        };
        let next_txn = self.await_state(|state| {
            has_end(state) || is_of_other_server(state) && began.elapsed() > TIMEOUT / 6
        })?;
        match self.log_state().is_some_and(has_end) {
            true => Ok(next_txn),
            false => Err(Error::transient(
                "`run` captures another server than the one that was reached",
                "Give `diff` the same --source, and compare again",
            )),
        }
    }

    /// Waits until the sink has all that the source has now, and no table is being filled.
    pub fn catch_up(&mut self, source: &mut Source) -> Result<Delivery, Error> {
        let (mut goal, mut failing_since, began) = (None, None, Instant::now());
        loop {
            let Some(view) = self.view()? else {
                return Ok(Delivery::Absent);
            };
            match view
                .sinks
                .iter()
                .find(|it| it.name == self.sink)
                .map(|it| it.state)
            {
                // `run` writes its first status before it starts its sinks.
                None if view.sinks.is_empty() && began.elapsed() < Duration::from_secs(2) => {}
                None => return Ok(Delivery::Absent),
                Some(SinkState::Stopped) => return Ok(Delivery::Stuck),
                Some(SinkState::StandingBy) => {
                    return Err(Error::usage(
                        "the `run` of this directory is a standby, so its log cannot tell which rows are in flight",
                        "Run `diff` with the directory of the process that delivers",
                    ));
                }
                Some(SinkState::Retrying)
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > TIMEOUT =>
                {
                    return Ok(Delivery::Stuck);
                }
                Some(state) => {
                    failing_since.take_if(|_| state != SinkState::Retrying);
                    view.stuck
                        .iter()
                        .try_for_each(|why| Err(not_advancing(why)))?;
                    let next_txn = goal.map_or_else(|| self.await_log(source), Ok)?;
                    let checkpoint = self.checkpoint()?;
                    // `run` calls a copy done before its last transactions are synced, and so readable.
                    let is_unsynced = goal.is_none()
                        && self
                            .log_state()
                            .is_some_and(|it| it.total_changes < view.total_changes);
                    // Before it streams, `run` cannot say what it has to copy.
                    let is_filling = view.snapshot.is_some()
                        || is_unsynced
                        || view.state != CaptureState::Streaming
                        || self.is_copying()
                        || checkpoint
                            .as_ref()
                            .is_some_and(|it| !it.filling().is_empty());
                    if !is_filling && checkpoint.is_some_and(|it| it.txn.max(1) >= next_txn) {
                        return Ok(Delivery::CaughtUp);
                    }
                    goal = Some(next_txn).filter(|_| !is_filling);
                    if report::can_show_progress() {
                        report::progress(&format!(
                            "waiting for {} to {}",
                            self.sink,
                            if is_filling { "be filled" } else { "catch up" }
                        ));
                    }
                }
            }
            thread::sleep(
                POLL_INTERVAL
                    .max(began.elapsed() / 20)
                    .min(Duration::from_secs(1)),
            );
        }
    }

    /// Where the last wait for the log has ended.
    fn log_state(&self) -> Option<&LogState> {
        self.reader.as_ref()?.0.replay_state().state()
    }

    fn is_copying(&self) -> bool {
        self.log_state().is_some_and(|LogState { copies, .. }| {
            // The copy of a `--snapshot` that is no longer given stands still.
            let is_paused = copies
                .current
                .as_ref()
                .is_some_and(|it| !it.is_marked && !it.is_owed);
            copies
                .unfinished(Some(self.sink))
                .nth(is_paused.into())
                .is_some()
        })
    }

    /// `None` also if it is another log's.
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        let log_id = self.mark()?.log_id;
        Ok(self.checkpoints.checkpoint()?.filter(|it| it.is_of(log_id)))
    }

    /// The first `txn` that may be in flight. Source and target both show every earlier one.
    pub fn first_in_flight(&mut self, source: &mut Source) -> Result<Option<u64>, Error> {
        let (Some(checkpoint), began) = (self.checkpoint()?, Instant::now()) else {
            return Ok(None);
        };
        while let Some(point) = &checkpoint.source
            && !source.shows(point)?
        {
            if began.elapsed() > TIMEOUT {
                return Err(Error::transient(
                    "the source does not show transactions that its binlog has",
                    "Compare again later",
                ));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(Some(checkpoint.txn))
    }
}

fn not_advancing(why: &str) -> Error {
    Error::transient(
        format!("the log cannot tell which rows are in flight: {why}"),
        "See `binspool status`, and compare again",
    )
}
