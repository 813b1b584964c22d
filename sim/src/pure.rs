//! The fast level: the core's state machine, driven directly on a virtual clock.

use std::time::Duration;

use binspool_capture::capture::{Capture, Command, Lane};
use binspool_log::storage::DiskJob;

use crate::link::{Arrival, Link};
use crate::memory::{Account, charge};

use crate::story::tell;
use crate::verdict::{Invariant, Verdict};
use crate::world::{Summary, World};

const NEVER: Duration = Duration::MAX;

pub fn run(world: &mut World) -> Verdict<Summary> {
    loop {
        let config = world.start_process()?;
        let lanes = Lane::all(&config);
        let mut process = Process {
            capture: charge(Account::Capture, || Capture::new(config, world.now)),
            wires: lanes.iter().map(|_| Wire::default()).collect(),
            lanes,
            job: None,
            disk_at: NEVER,
            has_logged_in: false,
        };
        while process.obey(world)? && process.take_turn(world)? {}
        drop(process);
        match world.end_process()? {
            Some(restart_at) => world.run_until(restart_at)?,
            None => return world.finish(),
        }
    }
}

struct Process {
    capture: Capture,
    lanes: Vec<Lane>,
    wires: Vec<Wire>,
    job: Option<DiskJob>,
    disk_at: Duration,
    has_logged_in: bool,
}

#[derive(Default)]
struct Wire {
    link: Option<Link>,
    is_connecting: bool,
    host: usize,
    due_at: Duration,
}

impl Process {
    /// Carries out commands until there are none. False if one was to exit.
    fn obey(&mut self, world: &mut World) -> Verdict<bool> {
        while let Some(command) = charge(Account::Capture, || self.capture.poll(world.now)) {
            match command {
                Command::Connect(lane, host) => {
                    let wire = &mut self.wires[lane.index()];
                    assert!(wire.link.is_none(), "two connections in one lane");
                    (wire.is_connecting, wire.host, wire.due_at) =
                        (true, host, world.after(world.pace.network_read));
                }
                Command::Send(lane, bytes) | Command::StartTls(lane, bytes) => {
                    // Only a command has the sequence number 0.
                    self.has_logged_in |= bytes[3] == 0;
                    if let Wire {
                        link: Some(link),
                        due_at,
                        ..
                    } = &mut self.wires[lane.index()]
                    {
                        world.send(link, &bytes);
                        *due_at = world.after(world.pace.network_read).min(*due_at);
                    }
                }

                Command::Disconnect(lane) => {
                    tell!("binspool: hangs up its {lane:?} connection");
                    self.wires[lane.index()] = Wire::default();
                }
                Command::Disk(job) => {
                    assert!(self.job.replace(job).is_none(), "two disk jobs at once");
                    self.disk_at = world.now + world.disk_pause();
                }
                Command::Committed(mark) => world.committed(mark)?,
                Command::Notice(notice) => {
                    world.check_connection(&notice, self.has_logged_in, || {
                        self.capture.status(world.now).risks
                    })?;
                    world.noticed(&notice)?;
                }
                Command::Exit(Err(error))
                    if self.has_logged_in && error.cause.starts_with("cannot connect") =>
                {
                    return Err(Invariant::Refusal
                        .broken(format!("after a login, binspool gives up: {error}")));
                }
                Command::Exit(result) => return world.exited(result).map(|()| false),
            }
        }
        Ok(true)
    }

    /// Lets the next thing happen. False if the process is to end.
    fn take_turn(&mut self, world: &mut World) -> Verdict<bool> {
        let due_at = |&lane: &Lane| {
            let wire = &self.wires[lane.index()];
            let listens =
                wire.is_connecting || wire.link.is_some() && self.capture.wants_bytes(lane);
            (if listens { wire.due_at } else { NEVER }, lane)
        };
        let (network_at, lane) = self
            .lanes
            .iter()
            .map(due_at)
            .min_by_key(|it| it.0)
            .expect("there are lanes");
        let timer_at = self.capture.wake_at().unwrap_or(NEVER);
        let now = network_at
            .min(self.disk_at)
            .min(timer_at)
            .min(world.wake_at());
        // Even a timer that is always due must let time pass, or the deadline would never come.
        let now = now.max(world.now + Duration::from_nanos(100));
        if world.advance(now)? {
            let is_listening = |(lane, wire): &(Lane, &mut Wire)| {
                !wire.is_connecting && (*lane == Lane::Binlog || wire.link.is_some())
            };
            for (_, wire) in self
                .lanes
                .iter()
                .copied()
                .zip(&mut self.wires)
                .filter(is_listening)
            {
                wire.due_at = wire.due_at.min(world.after(world.pace.network_read));
            }
        }
        if world.process_is_dead() {
            return Ok(false);
        }
        if self.disk_at <= now {
            self.step_disk(world);
        } else if network_at <= now {
            self.step_network(lane, world)?;
        }
        if let Some(requests) = world.take_requests() {
            charge(Account::Capture, || self.capture.handle_requests(requests));
        }
        if let Some(wishes) = world.take_wishes() {
            charge(Account::Capture, || self.capture.handle_wishes(wishes));
        }
        if world.take_stop_request() {
            charge(Account::Capture, || self.capture.stop(now));
        }
        Ok(!world.process_is_dead())
    }

    fn step_disk(&mut self, world: &mut World) {
        let done = self.job.take_if(|job| world.step_job(job));
        self.disk_at = match done {
            Some(job) => {
                charge(Account::Capture, || {
                    self.capture.handle_disk(world.now, job)
                });
                NEVER
            }
            None => world.now + world.disk_pause(),
        };
    }

    fn step_network(&mut self, lane: Lane, world: &mut World) -> Verdict {
        let (now, capture, wire) = (world.now, &mut self.capture, &mut self.wires[lane.index()]);
        wire.due_at = world.after(world.pace.network_read);
        let Some(link) = &mut wire.link else {
            wire.is_connecting = false;
            wire.link = world.connect(wire.host)?;
            charge(Account::Capture, || match wire.link {
                Some(_) => capture.handle_connected(now, lane),
                None => capture.handle_disconnected(now, lane, "connection refused"),
            });
            return Ok(());
        };
        match link.arrival(&world.source, now) {
            Arrival::Bytes(bytes) => {
                let count = charge(Account::Capture, || capture.handle_bytes(now, lane, bytes));
                link.take(count, now);
            }
            Arrival::Nothing(until) => wire.due_at = until.unwrap_or(NEVER),
            Arrival::Closed => {
                wire.link = None;
                charge(Account::Capture, || {
                    capture.handle_disconnected(now, lane, "connection closed")
                });
            }
        }
        Ok(())
    }
}
