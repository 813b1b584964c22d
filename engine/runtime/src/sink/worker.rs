//! The thread of one sink. It runs the sink's driver, and starts it again after a stop.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use binspool_delivery::{
    DriverConfig, DriverStep, LeaseHolder, SinkDriver, Tracking, WriterIdentity,
};
use binspool_io::directory::{Access, Directory};
use binspool_io::flag::Flag;
use binspool_io::{data_dir, report};
use binspool_log::storage::{CursorOwner, MARK_FILE, Mark};
use binspool_sinks::SinkSpec;
use binspool_types::change::{ChangeId, OnUnlogged};
use binspool_types::error::{Error, Severity};

use super::WishBoard;
use super::lease::{LeaseOptions, LeaseThread};
use crate::background::wait_out;
use crate::clock::{Clock, TURN_SIZE};
use crate::monitor::{SinkGauge, SinkState, wall_clock};
use crate::skips::{Refusal, SkipFolder};

/// How often a failure that goes on is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
/// How long a sink that has stopped waits before it tries again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct SinkJob {
    pub sink: Arc<SinkSpec>,
    pub dir: PathBuf,
    pub identity: WriterIdentity,
    pub lease: LeaseOptions,
    pub gauge: SinkGauge,
    pub board: WishBoard,
    /// Once this is set, the job ends when all is delivered, or the sink stops.
    pub capture_ended: Flag,
    /// Once this is set, it also ends at a failure, so that the one of capture is not kept waiting.
    pub capture_failed: Flag,
}

struct RunningJob<'a> {
    job: &'a SinkJob,
    stop: &'a Flag,
    driver: SinkDriver,
    log: Directory,
    clock: Clock,
    lease: LeaseThread,
    skips: SkipFolder,
    state: SinkState,
    /// When a failure was last logged, unless the sink has delivered since.
    logged_at: Option<Instant>,
    /// The change that the target has refused, until it is passed.
    refused: Option<ChangeId>,
}

impl SinkJob {
    /// Capture unparks it at each commit.
    pub fn run(self, stop: &Flag) -> Result<(), Error> {
        // A directory with a lock's file and no log would not be taken for binspool's.
        loop {
            let is_final = self.capture_ended.is_set() || stop.is_set();
            match self.dir.join(MARK_FILE).exists() {
                true => break,
                false if is_final => return Ok(()),
                false => thread::park_timeout(Duration::from_millis(50)),
            }
        }
        let mut driver = SinkDriver::new(DriverConfig {
            read: self.sink.read.clone(),
            delivery: self.sink.delivery,
            tracking: Tracking::InTarget(self.identity.clone()),
            turn_size: TURN_SIZE,
        });
        if let Some(store) = self
            .sink
            .connector
            .lease_store()
            .filter(|_| self.lease.is_standby)
        {
            driver.stand_by(store, self.lease.time);
        }
        let (holder, skips) = (
            LeaseHolder::new(self.identity.process, self.lease.time),
            SkipFolder::new(&self.dir, &self.sink.name),
        );
        RunningJob {
            job: &self,
            stop,
            driver,
            log: Directory::new(&self.dir, Access::Write),
            clock: Clock::start(),
            lease: LeaseThread::start(
                Arc::clone(&self.sink),
                holder,
                self.gauge.clone(),
                self.capture_ended.clone(),
            ),
            refused: skips.stopped_at().map(|it| (it.txn, it.index)),
            skips,
            state: SinkState::Connecting,
            logged_at: None,
        }
        .run()
    }
}

impl RunningJob<'_> {
    fn run(mut self) -> Result<(), Error> {
        let (job, mut last_stop) = (self.job, None);
        let password = || job.sink.server().map(|(url, _)| url.credentials().password);
        while !self.stop.is_set() {
            let first_password = password();
            let error = match self.deliver() {
                Ok(()) => break,
                // A client that is open goes on with the password that it was made with.
                Err(error) if error.severity == Severity::Usage && password() != first_password => {
                    continue;
                }
                Err(error) => error,
            };
            let (error, skipped) = self.note_stop(error);
            if self.logged_at.replace(Instant::now()).is_none()
                | (last_stop.replace(error.clone()).as_ref() != Some(&error))
            {
                report::line(
                    "warning",
                    &format_args!(
                        "{error} This sink has stopped, and tries again every half minute."
                    ),
                );
            }
            wait_out(RETRY_INTERVAL, || {
                self.stop.is_set()
                    || job.capture_ended.is_set()
                    || skipped.as_ref().is_some_and(|it| it.exists())
            });
            if job.capture_ended.is_set() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the error as it is reported, and the file that `skip` would make.
    fn note_stop(&mut self, mut error: Error) -> (Error, Option<PathBuf>) {
        let sink = &self.job.sink;
        self.refused = self.driver.refused();
        let refusal = self.refused.map(|(txn, index)| Refusal {
            sink: sink.name.clone(),
            epoch: self.epoch(),
            txn,
            index,
            reason: error.cause.clone(),
            ts_ms: wall_clock().saturating_mul(1000),
            has_rules: !sink.rules.is_empty(),
        });
        let noted = match &refusal {
            Some(refusal) => self
                .skips
                .set_stopped_at(refusal, &self.job.dir, &sink.read),
            None => self.skips.clear_stopped_at(),
        };
        match (noted, &refusal) {
            (Ok(()), Some(Refusal { txn, index, .. })) => {
                error.remedy += &format!(
                    ". To pass over this one change (txn {txn}, index {index}), run `binspool skip {}`",
                    sink.name
                );
            }
            (Ok(()), None) => {}
            (Err(why), _) => report::line(
                "warning",
                &format_args!(
                    "sink {}: cannot note where it has stopped: {why}",
                    sink.name
                ),
            ),
        }
        // Any other writer would be refused the same change.
        self.lease.set_held(self.refused.is_some());
        self.set_state(SinkState::Stopped, Some(&error));
        (
            sink.blame(error),
            refusal
                .map(|it| self.skips.path_of(&it))
                .filter(|it| !it.exists()),
        )
    }

    fn epoch(&self) -> u32 {
        Mark::read(&mut Directory::new(&self.job.dir, Access::Read))
            .ok()
            .flatten()
            .map_or(0, |it| it.epoch)
    }

    fn set_state(&mut self, state: SinkState, error: Option<&Error>) {
        self.state = state;
        self.job.gauge.set(state, error);
    }

    /// Waits for the cursor's lock, which the sink's thread from before a reload may still hold. `None` if told to stop.
    fn claim_cursor(&mut self) -> Result<Option<File>, Error> {
        let (job, began) = (self.job, Instant::now());
        while !self.stop.is_set() {
            match data_dir::claim_cursor(&job.dir, &CursorOwner::Sink(job.sink.name.clone())) {
                Err(error)
                    if error.severity == Severity::Transient
                        && began.elapsed() < RETRY_INTERVAL / 3 =>
                {
                    thread::park_timeout(Duration::from_millis(50))
                }
                claimed => return claimed.map(Some),
            }
        }
        Ok(None)
    }

    fn deliver(&mut self) -> Result<(), Error> {
        let Some(_lock) = self.claim_cursor()? else {
            return Ok(());
        };
        let (job, mut sink) = (self.job, self.job.sink.sink());
        self.driver.skip(self.skips.skipped_in(self.epoch()));
        while !self.stop.is_set() {
            let now = Instant::now();
            self.log.refresh(now);
            let is_finishing = job.capture_ended.is_set();
            if is_finishing {
                self.driver.finish();
            }
            if self.driver.is_standing_by() {
                if job.capture_failed.is_set() {
                    break;
                }
                self.driver
                    .set_capturing(is_finishing || job.gauge.is_capturing());
            }
            if self.lease.take_loss() {
                // The next session finds out what has happened.
                let _ = self.driver.close(&mut self.log);
            }
            let turn = self
                .driver
                .turn(self.clock.at(now), &mut self.log, &mut *sink)?;
            self.publish(&turn);
            match turn {
                DriverStep::Worked => {}
                DriverStep::Idle(_) if is_finishing => break,
                DriverStep::Idle(pause) | DriverStep::Waiting(pause) => thread::park_timeout(pause),
                DriverStep::Failed(_, _) if job.capture_failed.is_set() => break,
                // Capture's commits do not cut a backoff short.
                DriverStep::Failed(_, pause) => {
                    wait_out(pause, || self.stop.is_set() || job.capture_failed.is_set())
                }
            }
        }
        self.driver.close(&mut self.log)
    }

    /// Tells the monitor, capture, the lease's thread and the operator what a turn has changed.
    fn publish(&mut self, turn: &DriverStep) {
        let (job, name) = (self.job, &self.job.sink.name);
        let say =
            |level: &str, text: &str| report::line(level, &format_args!("sink {name}: {text}"));
        self.lease.set_held(self.driver.is_writer());
        let place = self.driver.checkpoint().map(|it| (it.txn, it.index));
        let is_past = |refused: &mut ChangeId| {
            matches!(turn, DriverStep::Idle(_))
                || self.driver.is_standing_by()
                || self.driver.is_healthy() && place > Some(*refused)
        };
        if self.refused.take_if(is_past).is_some() {
            // A file that stays names a change that is behind the checkpoint, so `skip` could do no harm.
            let _ = self.skips.clear_stopped_at();
        }
        match turn {
            DriverStep::Failed(error, _) => {
                // A transient error on the way back to the same refusal leaves the sink stopped.
                self.set_state(
                    if self.refused.is_some() && self.state == SinkState::Stopped {
                        SinkState::Stopped
                    } else {
                        SinkState::Retrying
                    },
                    Some(error),
                );
                if self
                    .logged_at
                    .is_none_or(|at| at.elapsed() >= REMINDER_INTERVAL)
                {
                    report::line(
                        "warning",
                        &format_args!("{} Trying again.", job.sink.blame(error.clone())),
                    );
                    self.logged_at = Some(Instant::now());
                }
            }
            _ if self.driver.is_standing_by() && self.state != SinkState::StandingBy => {
                say(
                    "info",
                    if self.state == SinkState::Connecting {
                        "standing by"
                    } else {
                        "standing by, since another process may be its writer"
                    },
                );
                self.logged_at = None;
                self.set_state(SinkState::StandingBy, None);
                job.board.withdraw(name);
            }
            _ if self.state == SinkState::StandingBy && self.driver.is_writer() => {
                say("info", "taking over, since its writer has been silent");
                self.set_state(SinkState::Delivering, None);
            }
            _ if self.state != SinkState::Delivering
                && self.driver.is_healthy()
                && (self.state != SinkState::Stopped
                    || self.driver.has_delivered() && self.refused.is_none()) =>
            {
                if self.logged_at.take().is_some() {
                    say("info", "delivering again");
                }
                self.set_state(SinkState::Delivering, None);
            }
            _ => {}
        }
        for message in self.driver.take_reports() {
            say(
                if job.identity.fills.on_unlogged == OnUnlogged::Skip {
                    "warning"
                } else {
                    "info"
                },
                &message,
            );
        }
        if let Some(wanted) = self.driver.wishes().filter(|_| !self.stop.is_set()) {
            job.board.post(name, wanted);
        }
        if let Some(count) = self.driver.changed_values().filter(|it| *it > 0) {
            job.gauge.set_changed_values(count);
        }
        if let Some(checkpoint) = self.driver.checkpoint() {
            job.gauge.set_filling(checkpoint.filling());
        }
    }
}
