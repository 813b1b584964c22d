//! A sink with eager delivery, beside the pure level's capture and all its faults. It has faults of
//! its own, and a consumer that follows its `undo` markers must end with what the log has committed.

use std::io;
use std::time::Duration;

use binspool_delivery::{Checkpoint, DriverStep, Sink, SinkDriver};
use binspool_formats::EncoderOptions;
use binspool_log::disk::{Disk, MemoryDisk};
use binspool_log::read::Delivery;
use binspool_log::storage::Mark;

use super::recording::lines_of;
use super::{Destination, MOST_CALM_TURNS, driver_config};
use crate::disk::Directory;
use crate::plan::Plan;
use crate::pure;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached, tell};
use crate::verdict::{Invariant, Verdict};
use crate::world::Summary;

const PLANS_PER_SINK: u64 = 3;

struct EagerSink {
    rng: Rng,
    now: Duration,
    format: EncoderOptions,
    read_size: usize,
    destination: Destination,
    process: Option<(SinkDriver, Box<dyn Sink>)>,
    cursors: MemoryDisk,
    crash_odds: u64,
    most_turns: u64,
    /// The whole lines that a follower of the target has seen.
    seen: Vec<u8>,
    /// A power loss may tear what is unsynced.
    may_be_torn: bool,
    was_ahead: bool,
}

/// Runs the plan at the pure level, and for some plans the sink too.
pub fn run(plan: &Plan) -> Verdict<Summary> {
    let mut rng = Rng::at(plan.rng.clone().bits(), 2);
    // The log must stay whole, and be small enough to hold as lines.
    let suits = plan.retention.is_none()
        && plan.faults.disk.full == 0
        && !plan.faults.bit_rot
        && plan.mix.bulk.is_none()
        && plan.mix.padding.is_none();
    if !suits || !rng.one_in(PLANS_PER_SINK) {
        return pure::run_watched(plan, |_| {}, |_| {});
    }
    let (mut sink, mut verdict) = (EagerSink::new(rng), Ok(()));
    let summary = pure::run_watched_to_end(
        plan,
        |_| {},
        |log, is_over| {
            if verdict.is_ok() && has_begun(log) {
                verdict = if is_over {
                    sink.end(log)
                } else {
                    sink.work(log)
                };
            }
        },
    )?;
    verdict.map(|()| summary)
}

fn has_begun(log: &mut Directory) -> bool {
    matches!(Mark::read(log), Ok(Some(mark)) if mark.visible.segment != 0)
}

impl EagerSink {
    fn new(mut rng: Rng) -> Self {
        let destination = Destination::choose(&mut rng, None);
        if let Destination::Server(server) = &destination {
            let policy = &mut server.borrow_mut().policy;
            (policy.splits_transactions, policy.isolates_statements) = (true, false);
        }
        Self {
            now: Duration::from_secs(1_700_000_000),
            format: EncoderOptions::default(),
            read_size: rng.pick(&[64, 1024]),
            destination,
            process: None,
            cursors: MemoryDisk::default(),
            crash_odds: rng.pick(&[0, 100, 1000]),
            most_turns: rng.pick(&[2, 8, 100]),
            seen: Vec::new(),
            may_be_torn: false,
            was_ahead: false,
            rng,
        }
    }

    fn work(&mut self, log: &mut Directory) -> Verdict {
        for _ in 0..self.rng.below(self.most_turns) {
            let turn = self.turn(log)?;
            if self.rng.one_in(self.crash_odds) || self.destination.has_killed() {
                return self.crash();
            }
            match turn {
                DriverStep::Worked => {}
                DriverStep::Idle(_) => break,
                DriverStep::Failed(..) => return self.follow(),
            }
        }
        Ok(())
    }

    fn turn(&mut self, log: &mut Directory) -> Verdict<DriverStep> {
        self.now += self.rng.pause(Duration::from_millis(500));
        let (driver, sink) = self.process.get_or_insert_with(|| {
            let delivery = if self.rng.one_in(10) {
                Delivery::Committed
            } else {
                Delivery::Eager
            };
            let config = driver_config(&mut self.rng, &self.format, delivery, self.read_size);
            (SinkDriver::new(config), self.destination.sink(&self.format))
        });
        let was_healthy = driver.is_healthy();
        let cursors = &mut self.cursors;
        let turn = driver.turn(self.now, &mut Overlay { log, cursors }, &mut **sink);
        self.count_paths(was_healthy);
        turn.map_err(|error| Invariant::Progress.broken(format!("the eager sink stops: {error}")))
    }

    fn count_paths(&mut self, was_healthy: bool) {
        let Destination::Server(server) = &self.destination else {
            return;
        };
        let json = &server.borrow().checkpoint;
        let is_ahead = json.as_ref().is_some_and(|json| json.contains("\"ahead\""));
        if std::mem::replace(&mut self.was_ahead, is_ahead) && !is_ahead {
            let checkpoint = json
                .as_ref()
                .map(|json| Checkpoint::decode(json.as_bytes()));
            if matches!(checkpoint, Some(Ok(it)) if it.index > 0) {
                reached!(Path::EagerConfirmed, "sink: its rows are committed");
            } else if was_healthy {
                reached!(Path::EagerUndone, "sink: its rows are undone");
            } else {
                reached!(Path::EagerRestarted, "sink: undoes what it sent before");
            }
        }
    }

    fn crash(&mut self) -> Verdict {
        tell!("sink: dies");
        self.process = None;
        self.follow()?;
        self.may_be_torn |= self.destination.after_crash(&mut self.rng);
        Ok(())
    }

    fn follow(&mut self) -> Verdict {
        let mut lines = match &self.destination {
            Destination::Files(disk, ..) => disk.lines().0,
            Destination::Server(server) => server.borrow().lines.clone(),
        };
        if !self.may_be_torn && !lines.starts_with(&self.seen) {
            return Err(Invariant::Delivery.broken("a line is gone that a follower has seen"));
        }
        lines.truncate(memchr::memrchr(b'\n', &lines).map_or(0, |end| end + 1));
        self.seen = lines;
        Ok(())
    }

    fn end(&mut self, log: &mut Directory) -> Verdict {
        self.destination.mend();
        for _ in 0..MOST_CALM_TURNS {
            let is_finishing = self.process.as_mut().map(|(driver, _)| driver.finish());
            if matches!(self.turn(log)?, DriverStep::Idle(_)) && is_finishing.is_some() {
                self.follow()?;
                let (kept, expected) = (apply(&self.seen)?, lines_of(log, &self.format));
                let same = kept.iter().zip(&expected).take_while(|(a, b)| a == b);
                return match kept == expected {
                    true => Ok(()),
                    false => Err(Invariant::Delivery.broken(format!(
                        "an eager consumer differs from the log at byte {}",
                        same.count()
                    ))),
                };
            }
        }
        Err(Invariant::Progress.broken("the eager sink does not catch up"))
    }
}

/// What a consumer keeps. These targets repeat nothing that they have not undone, so it drops no repeats.
fn apply(lines: &[u8]) -> Verdict<Vec<u8>> {
    fn field<'a>(line: &'a str, key: &str) -> &'a str {
        let rest = line.rsplit_once(key).map_or("", |(_, rest)| rest);
        rest.split([',', '}']).next().unwrap_or_default()
    }
    let text = String::from_utf8_lossy(lines);
    let (mut kept, mut undone) = (Vec::<&str>::new(), None);
    for line in text.split_inclusive('\n') {
        let txn = field(line, "\"txn\":");
        if !line.starts_with("{\"op\":\"undo\"") {
            if let Some(old) = undone.take()
                && field(old, "\"pos\":") != field(line, "\"pos\":")
            {
                count(Path::EagerReplaced);
            }
            kept.push(line);
            continue;
        }
        while let Some(old) = kept.pop_if(|old| field(old, "\"txn\":") == txn) {
            if field(old, "\"last\":") == "true" {
                return Err(
                    Invariant::Delivery.broken(format!("txn {txn} is undone after its end"))
                );
            }
            undone = Some(old);
        }
    }
    Ok(kept.concat().into_bytes())
}

/// Keeps the sink's cursor out of capture's directory, so that capture runs as it would alone.
struct Overlay<'a> {
    log: &'a mut Directory,
    cursors: &'a mut MemoryDisk,
}

impl Overlay<'_> {
    fn holding(&mut self, name: &str) -> &mut dyn Disk {
        match name.starts_with("sink-") {
            true => self.cursors,
            false => self.log,
        }
    }
}

impl Disk for Overlay<'_> {
    fn list(&mut self) -> io::Result<Vec<String>> {
        self.log.list()
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        self.holding(name).size(name)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.holding(name).read(name, offset, buffer)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.cursors.create(name)
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        self.cursors.write(name, offset, bytes)
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.cursors.truncate(name, size)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.cursors.sync(name)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.cursors.rename(from, to)
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.cursors.remove(name)
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        self.cursors.sync_dir()
    }
}
