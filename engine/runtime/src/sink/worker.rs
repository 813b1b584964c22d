//! The thread of one sink. It carries out what the core's pump decides.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use binspool_delivery::{Pump, PumpConfig, Turn};
use binspool_log::storage::{Holder, MARK_FILE};
use binspool_types::error::{Error, Severity};

use super::{Sink, blame};
use crate::background::Flag;
use crate::directory::{Access, Directory};
use crate::monitor::{SinkGauge, SinkState};
use crate::{data_dir, report};

/// How often a failure that goes on is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

pub struct Job {
    pub sink: Arc<Sink>,
    pub dir: PathBuf,
    pub config: PumpConfig,
    pub gauge: SinkGauge,
    /// Once this is set, the job ends when all is delivered.
    pub capture_ended: Flag,
    /// Once this is set, it also ends at a failure, so that the one of capture is not kept waiting.
    pub capture_failed: Flag,
}

impl Job {
    /// Capture unparks it at each commit.
    pub fn run(self, stop: &Flag) -> Result<(), Error> {
        self.deliver(stop).map_err(|error| {
            self.gauge.set(SinkState::Stopped, Some(&error));
            let error = blame(&self.sink.name, error);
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
        let _lock = data_dir::claim_cursor(&self.dir, &Holder::Sink(self.config.name.clone()))?;
        let (epoch, began) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
        let password = || {
            self.sink
                .server()
                .map(|(url, _)| url.credentials().password)
        };
        let start = || {
            (
                password(),
                Pump::new(self.config.clone()),
                self.sink.destination.target(),
            )
        };
        let (mut first_password, mut pump, mut target) = start();
        let mut log = Directory::new(&self.dir, Access::Write);
        let (mut is_healthy, mut logged) = (false, None);
        while !stop.is_set() {
            let now = Instant::now();
            log.refresh(now);
            let is_finishing = self.capture_ended.is_set();
            if is_finishing {
                pump.finish();
            }
            let turn = match pump.turn(epoch + (now - began), &mut log, &mut *target) {
                // A client that is open goes on with the password that it was made with.
                Err(error) if error.severity == Severity::Usage && password() != first_password => {
                    target.disconnect();
                    (first_password, pump, target) = start();
                    continue;
                }
                turn => turn?,
            };
            if !std::mem::replace(&mut is_healthy, pump.is_healthy()) && is_healthy {
                self.gauge.set(SinkState::Delivering, None);
                if logged.take().is_some() {
                    let name = &self.sink.name;
                    report::line("info", &format_args!("sink {name}: delivering again"));
                }
            }
            match turn {
                Turn::Worked => {}
                Turn::Idle(_) if is_finishing => break,
                Turn::Idle(pause) => thread::park_timeout(pause),
                Turn::Failed(error, pause) => {
                    self.note_failure(error, &mut logged);
                    if self.capture_failed.is_set() {
                        break;
                    }
                    wait_out(pause, stop);
                }
            }
        }
        pump.close(&mut log, &mut *target);
        Ok(())
    }

    fn note_failure(&self, error: Error, logged: &mut Option<Instant>) {
        self.gauge.set(SinkState::Retrying, Some(&error));
        if logged.is_none_or(|at| at.elapsed() >= REMINDER_INTERVAL) {
            let error = blame(&self.sink.name, error);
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
