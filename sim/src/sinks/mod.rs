//! The sinks' level: the sink driver moves a growing log into a model server or onto the faulty disk.
//!
//! Processes die, or live on as zombies beside their successors. Acknowledgements are lost and commits
//! arrive late. The data directory is lost, and another log of the same history takes its place.

pub mod eager;
mod files;
mod recording;
mod server;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{
    CommitPolicy, DriverConfig, DriverStep, Sink, SinkDriver, Tracking, WriterIdentity,
};
use binspool_formats::{EncoderOptions, Format, encoder};
use binspool_log::read::{Delivery, ReadOptions};
use binspool_log::storage::LogSizes;
use binspool_sinks::file::{FileSink, Rotation};

use self::files::{Booted, Shared};
use self::recording::Recording;
use self::server::{Flaw, Server, ServerSink};
use crate::disk::{DiskFaults, FaultyDisk};
use crate::plan::Plan;
use crate::rng::Rng;
use crate::story::{self, tell};
use crate::verdict::{Invariant, Verdict};
use crate::world::Summary;

const TURNS_OF_UNREST: u64 = 1500;
/// No log here has as many records.
const MOST_CALM_TURNS: u64 = 200_000;

enum Destination {
    Server(Rc<RefCell<Server>>),
    /// The number counts power losses.
    Files(Shared, Rotation, u64),
}

struct Process {
    driver: SinkDriver,
    sink: Box<dyn Sink>,
    /// Which log it reads.
    log: usize,
}

struct Run {
    rng: Rng,
    now: Duration,
    format: EncoderOptions,
    logs: [Recording; 2],
    destination: Destination,
    expected: Vec<u8>,
    /// How much a follower of the target has seen. `None` after a power loss, which may tear what is unsynced.
    seen: Option<usize>,
    summary: Summary,
}

pub fn run(plan: &Plan) -> Verdict<Summary> {
    run_with(plan, None)
}

fn run_with(plan: &Plan, flaw: Option<Flaw>) -> Verdict<Summary> {
    let mut run = Run::new(plan, flaw)?;
    let log = run.unrest()?;
    run.calm(log)?;
    Ok(Summary {
        changes: run.expected.iter().filter(|&&byte| byte == b'\n').count() as u64,
        digest: run.rng.bits() as u32,
        ..run.summary
    })
}

impl Run {
    fn new(plan: &Plan, flaw: Option<Flaw>) -> Verdict<Self> {
        let mut rng = Rng::at(plan.rng.clone().bits(), 1);
        let mut record = |log_id| {
            let frame = rng.pick(&[64, 100, 256, 700]);
            let sizes = LogSizes {
                frame,
                segment: rng.pick(&[1500, 4000, 1 << 20]),
                batch: frame * 3,
            };
            Recording::capture(plan, log_id, Some(sizes))
        };
        let mut logs = [record(1)?, record(2)?];
        let format = EncoderOptions {
            format: rng.pick(&[Format::Json, Format::Json, Format::Nifi, Format::Debezium]),
            ..EncoderOptions::default()
        };
        let expected = logs[0].lines(&format);
        assert!(expected == logs[1].lines(&format), "the logs differ");
        for log in &mut logs {
            log.grow();
        }
        Ok(Self {
            destination: Destination::choose(&mut rng, flaw),
            rng,
            now: Duration::from_secs(1_700_000_000),
            format,
            logs,
            expected,
            seen: Some(0),
            summary: Summary::default(),
        })
    }

    /// Returns which log is in use at the end.
    fn unrest(&mut self) -> Verdict<usize> {
        let (crash_odds, growth_odds) = (self.rng.pick(&[15, 60, 400]), self.rng.pick(&[2, 25]));
        let (mut process, mut zombie) = (self.start(0), None::<Process>);
        for _ in 0..TURNS_OF_UNREST {
            if self.rng.one_in(growth_odds) {
                self.logs[process.log].grow();
            }
            if let Some(old) = zombie.as_mut().filter(|_| self.rng.one_in(3))
                && self.turn(old, true)?.is_none()
            {
                zombie = None;
            }
            let is_alive = self.turn(&mut process, true)?.is_some();
            if !is_alive || self.rng.one_in(crash_odds) || self.destination.has_killed() {
                self.summary.crashes += 1;
                let is_lost = process.log == 0 && self.rng.one_in(6);
                tell!(
                    "binspool: dies{}",
                    if is_lost { " with its log" } else { "" }
                );
                if self.destination.after_crash(&mut self.rng) {
                    self.seen = None;
                }
                let next = self.start(process.log + usize::from(is_lost));
                let old = std::mem::replace(&mut process, next);
                if is_alive && self.destination.allows_zombies() && self.rng.one_in(2) {
                    zombie = Some(old);
                }
            }
        }
        Ok(process.log)
    }

    fn calm(&mut self, log: usize) -> Verdict {
        tell!("the faults end");
        self.destination.mend();
        while self.logs[log].grow() {}
        let mut process = self.start(log);
        process.driver.finish();
        for _ in 0..MOST_CALM_TURNS {
            if let Some(DriverStep::Idle(_)) = self.turn(&mut process, false)? {
                self.seen = Some(self.expected.len());
                return self.check();
            }
        }
        Err(Invariant::Progress.broken("the sink does not catch up"))
    }

    fn start(&mut self, log: usize) -> Process {
        let config = driver_config(&mut self.rng, &self.format, Delivery::Committed, 1024);
        Process {
            driver: SinkDriver::new(config),
            sink: self.destination.sink(&self.format),
            log,
        }
    }

    /// `None` if the process has found that another has taken over.
    fn turn(&mut self, process: &mut Process, has_rivals: bool) -> Verdict<Option<DriverStep>> {
        self.now += self.rng.pause(Duration::from_secs(4));
        story::set_time(self.now);
        if let Destination::Server(server) = &self.destination
            && self.rng.one_in(8)
        {
            server.borrow_mut().deliver_late();
        }
        let log = &mut self.logs[process.log].directory;
        let turn = match process.driver.turn(self.now, log, &mut *process.sink) {
            Ok(turn) => Some(turn),
            Err(error) if has_rivals && error.cause.starts_with("another binspool") => None,
            Err(error) => return Err(Invariant::Progress.broken(format!("it stops: {error}"))),
        };
        if let Some(DriverStep::Failed(error, pause)) = &turn {
            tell!("binspool: {error} It waits for {pause:?}");
            self.summary.connections += 1;
        }
        self.check().map(|()| turn)
    }

    fn check(&mut self) -> Verdict {
        let Some(seen) = &mut self.seen else {
            return Ok(());
        };
        let (lines, is_whole) = match &self.destination {
            Destination::Files(disk, ..) => disk.lines(),
            Destination::Server(server) => {
                let server = server.borrow();
                let is_whole = server.policy.splits_transactions || !server.has_split;
                (server.lines.clone(), is_whole)
            }
        };
        let wrong = if !self.expected.starts_with(&lines) {
            let pairs = lines.iter().zip(&self.expected);
            let same = pairs.take_while(|(got, wanted)| got == wanted).count();
            format!("it differs from the log at byte {same}")
        } else if lines.len() < *seen {
            format!("it has {} bytes, and should have {seen}", lines.len())
        } else if !is_whole {
            "a line or a transaction is cut in two".to_owned()
        } else {
            *seen = lines.len();
            return Ok(());
        };
        Err(Invariant::Delivery.broken(wrong))
    }
}

/// The config of a new process.
fn driver_config(
    rng: &mut Rng,
    format: &EncoderOptions,
    delivery: Delivery,
    read_size: usize,
) -> DriverConfig {
    let identity = WriterIdentity {
        name: "model".into(),
        filters: 0,
        process: u128::from(rng.bits()).to_le_bytes(),
    };
    DriverConfig {
        read: ReadOptions {
            statements: encoder(format).statements(),
            read_size,
            ..ReadOptions::default()
        },
        delivery,
        tracking: Tracking::InTarget(identity),
        // Mostly one record a turn, so that a fault can come between any two.
        turn_size: rng.pick(&[1, 1, 1, 8]),
    }
}

impl Destination {
    fn choose(rng: &mut Rng, flaw: Option<Flaw>) -> Self {
        let odds = rng.pick(&[0, 8, 30, 200]);
        if flaw.is_none() && rng.one_in(3) {
            let faults = DiskFaults {
                failed_sync: odds * 2,
                failed_write: odds * 2,
                short_write: 5,
                full: odds * 4,
            };
            let rotation = Rotation {
                bytes: rng.pick(&[1, 900, 1 << 20]),
                time: Duration::from_secs(rng.pick(&[1, 30, 3600])),
            };
            let disk = FaultyDisk::new(rng.fork(), faults);
            return Self::Files(Shared(Rc::new(RefCell::new(disk))), rotation, 0);
        }
        let is_database = rng.one_in(2);
        Self::Server(Rc::new(RefCell::new(Server {
            policy: CommitPolicy {
                splits_transactions: !is_database,
                isolates_statements: is_database,
                linger: Duration::from_millis(rng.pick(&[0, 100])),
            },
            flaw,
            rng: rng.fork(),
            odds,
            lines: Vec::new(),
            checkpoint: None,
            generation: 0,
            late: Vec::new(),
            has_split: false,
        })))
    }

    fn sink(&self, format: &EncoderOptions) -> Box<dyn Sink> {
        match self {
            Self::Server(server) => Box::new(ServerSink {
                server: Rc::clone(server),
                format: format.clone(),
            }),
            Self::Files(disk, rotation, boot) => Box::new(FileSink {
                transport: Box::new(Booted(disk.clone(), *boot)),
                rotation: *rotation,
                format: format.clone(),
            }),
        }
    }

    /// Says whether the power was lost too.
    fn after_crash(&mut self, rng: &mut Rng) -> bool {
        let Self::Files(disk, _, boot) = self else {
            return false;
        };
        let disk = &mut *disk.0.borrow_mut();
        (disk.fuse, disk.blown) = (Some(rng.skewed(200)), false);
        let loses_power = rng.one_in(4);
        if loses_power {
            disk.directory.lose_power(rng);
            *boot += 1;
        }
        loses_power
    }

    /// A lock keeps them out of a directory.
    fn allows_zombies(&self) -> bool {
        matches!(self, Self::Server(_))
    }

    fn has_killed(&self) -> bool {
        matches!(self, Self::Files(disk, ..) if disk.0.borrow().blown)
    }

    fn mend(&self) {
        match self {
            Self::Server(server) => server.borrow_mut().odds = 0,
            Self::Files(disk, ..) => {
                let disk = &mut *disk.0.borrow_mut();
                disk.mend();
                (disk.fuse, disk.blown) = (None, false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zombies_and_lost_acknowledgements_would_harm_a_flawed_target() {
        for flaw in [Flaw::NoFencing, Flaw::LooseCheckpoint] {
            let is_caught = |seed| {
                let verdict = run_with(&Plan::of_seed(seed), Some(flaw));
                verdict.is_err_and(|violation| violation.invariant == Invariant::Delivery)
            };
            assert!((0..30).any(is_caught), "{flaw:?}");
        }
    }
}
