//! The thread of one sink. It runs the sink's driver.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use binspool_delivery::{DriverConfig, DriverStep, SinkDriver, Tracking};
use binspool_io::directory::{Access, Directory};
use binspool_io::flag::Flag;
use binspool_io::{data_dir, report};
use binspool_log::storage::{CursorOwner, MARK_FILE};
use binspool_sinks::SinkSpec;
use binspool_types::change::OnUnlogged;
use binspool_types::error::{Error, Severity};

use super::WishBoard;
use crate::clock::Clock;
use crate::monitor::{SinkGauge, SinkState};

/// How often a failure that goes on is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

pub struct SinkJob {
    pub sink: Arc<SinkSpec>,
    pub dir: PathBuf,
    pub config: DriverConfig,
    pub gauge: SinkGauge,
    pub board: WishBoard,
    /// Once this is set, the job ends when all is delivered.
    pub capture_ended: Flag,
    /// Once this is set, it also ends at a failure, so that the one of capture is not kept waiting.
    pub capture_failed: Flag,
}

impl SinkJob {
    /// Capture unparks it at each commit.
    pub fn run(self, stop: &Flag) -> Result<(), Error> {
        self.deliver(stop).map_err(|error| {
            self.gauge.set(SinkState::Stopped, Some(&error));
            let error = self.sink.blame(error);
            report::line("warning", &format_args!("{error} This sink has stopped."));
            error
        })
    }

    fn deliver(&self, stop: &Flag) -> Result<(), Error> {
        // A directory with a lock's file and no log would not be taken for binspool's.
        loop {
            let is_final = self.capture_ended.is_set() || stop.is_set();
            match self.dir.join(MARK_FILE).exists() {
                true => break,
                false if is_final => return Ok(()),
                false => thread::park_timeout(Duration::from_millis(50)),
            }
        }
        let _lock = data_dir::claim_cursor(&self.dir, &CursorOwner::Sink(self.sink.name.clone()))?;
        let clock = Clock::start();
        let password = || {
            self.sink
                .server()
                .map(|(url, _)| url.credentials().password)
        };
        let start = || {
            (
                password(),
                SinkDriver::new(self.config.clone()),
                self.sink.connector.sink(),
            )
        };
        let (mut first_password, mut driver, mut sink) = start();
        let mut log = Directory::new(&self.dir, Access::Write);
        let (mut is_healthy, mut logged) = (false, None);
        while !stop.is_set() {
            let now = Instant::now();
            log.refresh(now);
            let is_finishing = self.capture_ended.is_set();
            if is_finishing {
                driver.finish();
            }
            let turn = match driver.turn(clock.at(now), &mut log, &mut *sink) {
                // A client that is open goes on with the password that it was made with.
                Err(error) if error.severity == Severity::Usage && password() != first_password => {
                    (first_password, driver, sink) = start();
                    continue;
                }
                turn => turn?,
            };
            if !std::mem::replace(&mut is_healthy, driver.is_healthy()) && is_healthy {
                self.gauge.set(SinkState::Delivering, None);
                if logged.take().is_some() {
                    let name = &self.sink.name;
                    report::line("info", &format_args!("sink {name}: delivering again"));
                }
            }
            for message in driver.take_reports() {
                let level = if matches!(&self.config.tracking, Tracking::InTarget(it) if it.fills.on_unlogged == OnUnlogged::Skip)
                {
                    "warning"
                } else {
                    "info"
                };
                report::line(level, &format_args!("sink {}: {message}", self.sink.name));
            }
            if let Some(wanted) = driver.wishes() {
                self.board.post(&self.sink.name, wanted);
            }
            if let Some(checkpoint) = driver.checkpoint() {
                self.gauge.set_filling(checkpoint.filling());
            }
            match turn {
                DriverStep::Worked => {}
                DriverStep::Idle(_) if is_finishing => break,
                DriverStep::Idle(pause) => thread::park_timeout(pause),
                DriverStep::Failed(error, pause) => {
                    self.note_failure(error, &mut logged);
                    if self.capture_failed.is_set() {
                        break;
                    }
                    wait_out(pause, stop);
                }
            }
        }
        driver.close(&mut log)
    }

    fn note_failure(&self, error: Error, logged: &mut Option<Instant>) {
        self.gauge.set(SinkState::Retrying, Some(&error));
        if logged.is_none_or(|at| at.elapsed() >= REMINDER_INTERVAL) {
            let error = self.sink.blame(error);
            report::line("warning", &format_args!("{error} Trying again."));
            *logged = Some(Instant::now());
        }
    }
}

/// Capture's commits do not cut a backoff short.
fn wait_out(pause: Duration, stop: &Flag) {
    let end = Instant::now() + pause;
    while !stop.is_set()
        && let Some(left) = end.checked_duration_since(Instant::now())
    {
        thread::park_timeout(left);
    }
}
