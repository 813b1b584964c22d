//! All that surrounds binspool in a run, at either level: it deals the faults, and judges the results.

mod config;
mod consumer;
mod crashes;
mod damage;
mod decoding;
mod delivery;

mod follower;
mod footprint;
mod log_view;
mod mistakes;
mod notices;
mod operator;
mod refusals;
mod schedule;
mod sink;
mod sink_checks;
mod snapshots;
mod standbys;
mod trials;
mod until;

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use binspool_capture::capture::{Config, StartPoint};
use binspool_log::storage::{Address, DiskJob};

use self::crashes::Recovery;
use self::damage::Rot;
use self::follower::Follower;
use self::log_view::mark;
use self::operator::Backup;
use self::sink::RunningSink;
use self::until::Until;
use crate::aim::{self, Side};
use crate::disk::FaultyDisk;
use crate::link::{Link, NetworkFaults};
use crate::memory::{self, Account, charge};
use crate::model::history::{Coverage, Step};
use crate::model::impostor::Impostor;
use crate::model::server::Server;
use crate::model::source::Source;
use crate::model::table::CAPTURED_DB;
use crate::model::workload;
use crate::oracle::tables::Digests;
use crate::plan::{Act, Decoy, Faults, Mistake, Pace, Plan};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, reached, tell};
use crate::verdict::{Invariant, Verdict};

/// A run with more connections than this counts as stuck.
const MOST_CONNECTIONS: u64 = 3000;

/// What a run that passed came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub changes: u64,
    pub binlog_bytes: u64,
    pub crashes: u64,
    pub connections: u64,
    pub capture_memory: usize,
    pub reader_memory: usize,
    /// A CRC of all that binspool sent and wrote, and of when it sent it.
    pub digest: u32,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} changes from {} bytes of binlog, through {} crashes",
            self.changes, self.binlog_bytes, self.crashes,
        )?;
        // A trial that runs alone counts no connections and no memory.
        if self.connections == 0 {
            return Ok(());
        }
        write!(
            f,
            " and {} connections; capture held at most {} KiB and a reader {} KiB; digest {:08x}",
            self.connections,
            self.capture_memory.div_ceil(1024),
            self.reader_memory.div_ceil(1024),
            self.digest,
        )
    }
}

/// What the world knows of the binspool process that is running.
#[derive(Debug, Default)]
struct Life {
    has_open_log: bool,
    /// How many servers there were at its start.
    servers: usize,
    until: Option<Until>,
    /// The process is to get a SIGTERM in place of a crash.
    is_gentle: bool,
    was_asked_to_stop: bool,
    closed_log: bool,
    /// The disk's countdown to a crash, which starts once the log is open.
    later_fuse: Option<u64>,
    began_in_calm: bool,
    earlier_flips: u64,
    has_requests: bool,
    has_new_wishes: bool,
    began_at_impostor: bool,
    has_met_impostor: bool,
    /// Its latest connection is a dump that feeds the log.
    is_following: bool,
    has_just_compared: bool,
    /// An impostor has come since its latest connection opened.
    has_stale_connection: bool,
    /// How often the true server has failed it.
    lost_connections: u64,
    /// How often it has opened the log anew.
    disk_failures: u64,
    /// The operator has killed it.
    is_killed: bool,
}

/// What the world knows of the log in the data directory.
#[derive(Clone, Debug, Default)]
struct LogFacts {
    coverage: Coverage,
    /// It takes the place of one that was lost.
    is_successor: bool,
    /// The groups that `--from` has named, until the log begins.
    asked_starts: Vec<usize>,
    /// How many groups were logged when `--from now` was first asked for.
    now_since: Option<usize>,
    first_commit: Address,
    has_said_copied: bool,
    /// It has a finished copy before this transaction.
    copied_before: Option<u64>,
}

pub struct World {
    pub now: Duration,
    pub source: Source,
    pub pace: Pace,
    plan: Plan,
    rng: Rng,
    config: Config,
    faults: Faults,
    pub disk: FaultyDisk,
    life: Life,
    follower: Follower,
    summary: Summary,

    source_at: Duration,
    reader_at: Duration,
    unrest_until: Duration,
    /// When the faults were lifted.
    calm_since: Option<Duration>,
    /// What the next recovery must come to.
    recovery: Option<Recovery>,
    rot: Option<Rot>,
    /// Damage was reported, as it had to be.
    needs_repair: bool,
    /// From a repair until binspool says that all is there again.
    is_refetching: bool,
    /// Since a repair, the filters leave out all that it has cut.
    has_wrong_filters: bool,
    needs_schema: bool,
    /// binspool was right to stop, and there is no remedy.
    is_given_up: bool,
    /// The log has gone back, and a snapshot may have put its chunks under other numbers.
    has_other_chunks: bool,
    log: LogFacts,
    impostor: Option<Impostor>,
    mistake: Option<Mistake>,
    /// The cluster's former member, once it has left.
    former_member: Option<Server>,
    /// What the operator has still to do, the last first.
    acts: Vec<Act>,
    backup: Option<Backup>,
    sinks: Vec<RunningSink>,
    /// The tables' digests at each moment of the history, if a copy is compared with them.
    digests: Vec<Digests>,
    has_needed_copy: bool,
}

impl World {
    pub fn new(plan: &Plan) -> Self {
        let mut rng = plan.rng.clone();
        let mut source = Source::new(Rc::new(workload::generate(
            rng.fork(),
            plan.dialect,
            &plan.mix,
        )));
        source.lag.get_mut().spoiled_reads = plan.faults.spoiled_reads;
        // The last row is always still to come.
        for _ in 0..plan.head_start.min(source.history.steps.len() - 1) {
            // The log must have the primary's order before it meets another.
            if let Some(Step::Failover {
                is_reordered: true, ..
            }) = source.upcoming()
            {
                break;
            }
            source.step(0);
        }
        let config = config::config(plan, &source);
        aim::begin(plan.faults.aim, rng.fork());
        let mut world = Self {
            now: Duration::ZERO,
            pace: plan.pace,
            faults: plan.faults,
            disk: FaultyDisk::new(rng.fork(), plan.faults.disk, Side::Log),
            life: Life::default(),
            follower: Follower::new(rng.fork(), config.limits.log.frame, &source),
            summary: Summary::default(),
            source_at: Duration::ZERO,
            reader_at: Duration::MAX,
            unrest_until: schedule::LONGEST_UNREST,
            calm_since: None,
            recovery: None,
            rot: None,
            needs_repair: false,
            is_refetching: false,
            has_wrong_filters: false,
            needs_schema: false,
            is_given_up: false,
            has_other_chunks: false,
            log: LogFacts::default(),
            impostor: None,
            mistake: plan.mistake,
            former_member: None,
            acts: plan.acts.iter().rev().copied().collect(),
            backup: None,
            sinks: Vec::new(),
            digests: Vec::new(),
            has_needed_copy: false,
            plan: plan.clone(),
            config,
            source,
            rng,
        };
        plan.sinks.iter().for_each(|&sink| world.add_sink(sink));
        world.prepare_mistake();
        world
    }

    /// A moment up to `longest` from now.
    pub fn after(&mut self, longest: Duration) -> Duration {
        self.now + self.rng.pause(longest)
    }

    pub fn start_process(&mut self) -> Verdict<Config> {
        aim::forget_process();
        self.config.entropy = (u128::from(self.rng.bits()) << 64 | 1).to_be_bytes();
        if !self.follower.has_begun() {
            self.note_start()?;
        }
        if !self.plan.sinks.is_empty() && self.rot.is_none() {
            self.remove_stale_cursors()?;
        }
        let mut config = self.config.clone();
        config.sinks = self
            .sinks
            .iter()
            .filter(|it| it.cursor().is_some())
            .map(RunningSink::profile)
            .collect();
        config.retention.sinks = match self.plan.faults.bit_rot {
            // A repair needs all history, so a sink that never starts holds it.
            true => usize::MAX,
            false => self.sinks.iter().filter_map(RunningSink::cursor).count(),
        };
        if self.has_wrong_filters {
            config.filter = config
                .filter
                .without("--exclude", &[format!("{CAPTURED_DB}.*")])
                .expect("the pattern is well-formed");
        }
        self.life = Life {
            earlier_flips: self.source.flips.get(),
            began_in_calm: self.calm_since.is_some(),
            began_at_impostor: self.impostor.is_some(),
            has_met_impostor: self.impostor.is_some(),
            servers: self.source.servers.len(),
            ..Life::default()
        };
        tell!("binspool: starts");
        if self.calm_since.is_none() && self.rng.one_in(10) {
            config.until = Some(self.choose_until());
        }
        self.make_mistake(&mut config);
        self.light_fuse();
        self.start_sinks();
        Ok(config)
    }

    /// Notes where this process may start the log.
    fn note_start(&mut self) -> Verdict {
        if self.log.is_successor
            && log_view::start(&mut self.disk.directory, &self.source).is_none()
        {
            self.resume_from_sinks(self.config.entropy)?;
        }
        match &self.config.from {
            Some(StartPoint::Earliest) => self.log.asked_starts.push(0),
            Some(StartPoint::At(point)) => self
                .log
                .asked_starts
                .extend(log_view::before_point(point, &self.source)),
            _ => drop(
                self.log
                    .now_since
                    .get_or_insert(self.source.server().places.len()),
            ),
        }
        Ok(())
    }

    /// `None` if the connection is refused.
    pub fn connect(&mut self, host: usize) -> Verdict<Option<Link>> {
        tell!("binspool: connects");
        self.summary.connections += 1;
        (self.life.is_following, self.life.has_stale_connection) = (false, false);
        if self.summary.connections > MOST_CONNECTIONS {
            return Err(self.stuck(&format!("{MOST_CONNECTIONS} connections")));
        }
        let mut faults = self.faults.network;
        if self.summary.connections > self.faults.bad_connections {
            faults = NetworkFaults {
                storm: faults.storm,
                ..NetworkFaults::default()
            };
        }
        // Until the log has begun, nothing of a connection's work is kept for the next.
        faults.storm.take_if(|_| !self.follower.has_begun());
        let decoy = match self.plan.decoy.filter(|it| it.0 == host) {
            Some((_, decoy)) => match self.server_of(decoy) {
                None => return Ok(None),
                server => server,
            },
            None => None,
        };
        Ok(Link::open(
            &self.source,
            decoy,
            &faults,
            self.plan.longest_read,
            self.rng.fork(),
        ))
    }

    /// `None` while it is down.
    fn server_of(&mut self, decoy: Decoy) -> Option<Server> {
        reached!(Path::DecoyMet, "network: this host is a {decoy:?}");
        let (history, held) = (&self.source.history, self.follower.delivered());
        match decoy {
            Decoy::SilentReplica => {
                let mut server = Server::third(history, 0, history.checksum);
                server.settings = vec![("log_slave_updates", "OFF"), ("replicas_running", "1")];
                Some(server)
            }
            // It has no more than the log, so that no line can come from its files.
            Decoy::FormerMember if held > 0 => {
                let server = self.former_member.get_or_insert_with(|| {
                    let mut server = Server::third(history, held, history.checksum);
                    server.settings.push(("membership", "left"));
                    server
                });
                Some(server.clone())
            }
            Decoy::Down | Decoy::FormerMember => None,
        }
    }

    pub fn send(&mut self, link: &mut Link, bytes: &[u8]) {
        self.disk.digest.update(&self.now.as_nanos().to_le_bytes());
        self.disk.digest.update(bytes);
        link.send(&self.source, bytes);
        if link.is_copying() && self.source_at != Duration::MAX && self.rng.one_in(3) {
            self.source_at = self.now;
        }
    }

    /// Says whether the job is over.
    pub fn step_job(&mut self, job: &mut DiskJob) -> bool {
        // A reader in another process may look at any moment.
        if self.rng.one_in(8) {
            self.wake_reader();
        }
        self.wake_sinks(false);
        if self.life.is_gentle {
            self.life.was_asked_to_stop |= self.rng.one_in(self.faults.crash_span / 2);
        }
        let account = if self.life.has_open_log {
            Account::Capture
        } else {
            Account::Recovery
        };
        charge(account, || job.step(&mut self.disk))
    }

    fn has_caught_up(&self) -> bool {
        self.follower.delivered() == self.source.history.groups.len()
            && !self.is_refetching
            && self.has_copied()
            && self.impostor.is_none()
    }

    fn end_disk_faults(&mut self) {
        aim::end();
        self.disk.mend();
        (self.disk.fuse, self.disk.blown) = (None, false);
    }

    /// The last checks, once the run is over.
    pub fn finish(&mut self) -> Verdict<Summary> {
        // The files that a repair sets aside may still hold the excluded value.
        if self.disk.has_leaked && !self.plan.faults.bit_rot && self.disk.holds_secret() {
            return Err(Invariant::Privacy.broken("one has stayed"));
        }
        if self.faults.network.storm.is_some() {
            count(Path::Storm);
        }
        self.check_footprint()?;
        if self.has_caught_up() {
            self.check_mistake(true)?;
            self.check_copies()?;
            self.check_count()?;
            self.end_disk_faults();
            if !self.needs_repair && !self.is_given_up {
                self.check_targets()?;
            }

            self.try_at_end()?;
            self.try_decode()?;
        }
        let files = self.source.server().files.iter();
        Ok(Summary {
            changes: self.follower.changes(),
            binlog_bytes: files.map(|file| file.end).sum(),
            capture_memory: memory::peak(Account::Capture),
            reader_memory: memory::peak(Account::Reader),
            digest: self.disk.digest.clone().finalize(),
            ..self.summary
        })
    }
}
