//! All that surrounds binspool in a run, at either level: it deals the faults, and judges the results.

mod consumer;
mod crashes;
mod damage;
mod follower;
mod notices;
mod schedule;
mod snapshots;

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use binspool_capture::capture::{Config, EndPoint, Limits, StartPoint};
use binspool_log::disk::Disk;
use binspool_log::storage::{
    Address, DiskJob, LogSizes, MAX_PAYLOAD, Mark, Retention, segment_name, segments,
};
use binspool_mysql::wire::Credentials;
use binspool_types::filter::Filter;

use self::crashes::Recovery;
use self::damage::Rot;
use self::follower::Follower;
use crate::disk::{Directory, FaultyDisk};
use crate::link::{Link, NetworkFaults};
use crate::memory::{self, Account, charge};
use crate::model::gtid::mariadb_text;
use crate::model::session::{PASSWORD, USER};
use crate::model::source::Source;
use crate::model::table::{CAPTURED_DB, EXCLUDED_COLUMN, FILTERED_DB};
use crate::model::{Flavor, workload};
use crate::plan::{Faults, Pace, Plan, Start};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{count, tell};
use crate::verdict::{Invariant, Verdict};

/// No run needs as many, so binspool is going in circles.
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
    /// Of all that binspool sent and wrote, and when it sent it.
    pub digest: u32,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} changes from {} bytes of binlog, through {} crashes and {} connections; \
             capture held at most {} KiB and a reader {} KiB; digest {:08x}",
            self.changes,
            self.binlog_bytes,
            self.crashes,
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
    /// If it runs with `--until end`: how many groups and servers there were at its start.
    until: Option<(usize, usize)>,
    /// The fuse asks it to stop, in place of killing it.
    is_gentle: bool,
    was_asked_to_stop: bool,
    closed_log: bool,
    /// The fuse to light once the log is open.
    later_fuse: Option<u64>,
    began_in_calm: bool,
    earlier_flips: u64,
    has_requests: bool,
    /// Since the log was last opened.
    has_discovered: bool,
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
    /// How many groups were logged when binspool first ran.
    head_start: usize,
    /// How many groups lay before the position that binspool, with its log newly open, first read the tables at.
    discovered: usize,
    /// Whether DDL ran before the log had begun.
    raced_discovery: bool,
    /// What the next recovery must come to.
    recovery: Option<Recovery>,
    rot: Option<Rot>,
    /// Damage was reported, as it had to be.
    needs_repair: bool,
    /// From a repair until binspool says that all is there again.
    is_refetching: bool,
    first_commit: Address,
    has_said_copied: bool,
    has_refused_impostor: bool,
    /// The log has a finished copy before this transaction.
    copied_before: Option<u64>,
}

impl World {
    pub fn new(plan: &Plan) -> Self {
        let mut rng = plan.rng.clone();
        let mut source = Source::new(Rc::new(workload::generate(
            rng.fork(),
            plan.dialect,
            &plan.mix,
        )));
        // The last row is always still to come.
        for _ in 0..plan.head_start.min(source.history.steps.len() - 1) {
            source.step(0);
        }
        let config = config(plan, &source);
        Self {
            now: Duration::ZERO,
            pace: plan.pace,
            faults: plan.faults,
            disk: FaultyDisk::new(rng.fork(), plan.faults.disk),
            life: Life::default(),
            follower: Follower::new(rng.fork(), config.limits.log.frame, &source),
            summary: Summary::default(),
            source_at: Duration::ZERO,
            reader_at: Duration::MAX,
            unrest_until: schedule::LONGEST_UNREST,
            calm_since: None,
            head_start: source.server().places.len(),
            discovered: 0,
            raced_discovery: false,
            recovery: None,
            rot: None,
            needs_repair: false,
            is_refetching: false,
            first_commit: Address::default(),
            has_said_copied: false,
            has_refused_impostor: false,
            copied_before: None,
            plan: plan.clone(),
            config,
            source,
            rng,
        }
    }

    /// A moment up to `longest` from now.
    pub fn after(&mut self, longest: Duration) -> Duration {
        self.now + self.rng.pause(longest)
    }

    pub fn start_process(&mut self) -> Config {
        let mut config = self.config.clone();
        config.entropy = (u128::from(self.rng.bits()) << 64 | 1).to_be_bytes();
        self.life = Life {
            earlier_flips: self.source.flips.get(),
            began_in_calm: self.calm_since.is_some(),
            ..Life::default()
        };
        if self.calm_since.is_none() && self.rng.one_in(12) {
            config.until = Some(EndPoint::End);
            self.life.until = Some((self.source.server().places.len(), self.source.servers.len()));
        }
        tell!(
            "binspool: starts{}",
            if config.until.is_some() {
                " with --until end"
            } else {
                ""
            }
        );
        self.light_fuse();
        config
    }

    /// `None` if the connection is refused.
    pub fn connect(&mut self) -> Verdict<Option<Link>> {
        tell!("binspool: connects");
        self.summary.connections += 1;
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
        Ok(Link::open(
            &self.source,
            &faults,
            self.plan.longest_read,
            self.rng.fork(),
        ))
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
            // An empty log has nothing that reused GTIDs could be told from.
            && (!self.plan.mix.reuses_gtids || self.has_refused_impostor || self.follower.last_txn() == 0)
    }

    /// The last checks, once the run is over.
    pub fn finish(&mut self) -> Verdict<Summary> {
        // What a repair sets aside may still hold it.
        if self.disk.has_leaked
            && !self.plan.faults.bit_rot
            && !matches!(self.disk.holds_secret(), Ok(false))
        {
            return Err(Invariant::Privacy.broken("one has stayed"));
        }
        if self.faults.network.storm.is_some() {
            count(Path::Storm);
        }
        self.check_footprint()?;
        if self.has_caught_up() {
            self.check_copies()?;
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

    /// What binspool has held in memory, and what it has let onto the disk.
    fn check_footprint(&mut self) -> Verdict {
        // An event's checksum comes after its rows, so a flipped bit can pass one cell off as another
        // for a while. That must be gone by the end.
        if self.disk.has_leaked && self.source.flips.get() == 0 {
            return Err(Invariant::Privacy.broken("one was written"));
        }
        let limits = self.config.limits;
        let LogSizes { frame, batch, .. } = limits.log;
        if let Some(max) = self.config.retention.max_bytes {
            let directory = &mut self.disk.directory;
            let all = segments(directory).unwrap_or_default().into_iter();
            let size: u64 = all
                .filter_map(|segment| directory.size(&segment_name(segment)).ok())
                .sum();
            if size > max + (4 * frame + (16 << 10)) as u64 {
                return Err(Invariant::Memory.broken(format!(
                    "the log has {size} bytes, and --max-bytes is {max}"
                )));
            }
        }
        // The size of a torn or damaged frame is noise, and may be any that the format allows.
        let damaged_frame = usize::from(self.plan.faults.bit_rot) * MAX_PAYLOAD;
        let bounds = [
            (Account::Recovery, (192 << 10) + 12 * frame + MAX_PAYLOAD),
            (
                Account::Capture,
                (192 << 10) + 4 * batch + 12 * frame + 2 * limits.kept_event,
            ),
            // A megabyte of it is the cache in front of a long row. A second reader checks on the first.
            (
                Account::Reader,
                2 * ((1120 << 10) + 6 * frame) + damaged_frame,
            ),
        ];
        for (account, bound) in bounds {
            let peak = memory::peak(account);
            if peak > bound {
                let evidence =
                    format!("{account:?} held {peak} bytes, and its sizes allow {bound}");
                return Err(Invariant::Memory.broken(evidence));
            }
        }
        Ok(())
    }
}

/// A mark that is missing or damaged vouches for nothing.
fn mark(directory: &mut Directory) -> Mark {
    Mark::read(directory).ok().flatten().unwrap_or_default()
}

fn config(plan: &Plan, source: &Source) -> Config {
    let server = source.server();
    let from = match (plan.start, plan.dialect.flavor) {
        (Start::Earliest, _) => "earliest".into(),
        (Start::Now, _) => "now".into(),
        (Start::Position, _) => format!("{}:{}", server.current().name, server.current().end),
        (Start::Gtids, Flavor::MySql) => format!("gtid:{}", server.executed.mysql_text()),
        (Start::Gtids, Flavor::MariaDb) => {
            format!("gtid:{}", mariadb_text(server.executed.position()))
        }
    };
    tell!("binspool: will run with --from {}", from.replace('\n', ""));
    let (tables, columns) = match plan.mix.filters {
        true => (
            vec![format!("{FILTERED_DB}.*")],
            vec![format!("{CAPTURED_DB}.*.{EXCLUDED_COLUMN}")],
        ),
        false => Default::default(),
    };
    let mut limits = Limits::default();
    if let Some(sizes) = plan.sizes {
        limits.log = sizes;
        limits.kept_event = 2000;
    }
    let credentials = Credentials {
        user: USER.into(),
        password: PASSWORD.into(),
    };
    Config {
        from: Some(
            from.parse::<StartPoint>()
                .expect("the start is well-formed"),
        ),
        filter: Filter::new(&[], &tables, &columns).expect("the patterns are well-formed"),
        retention: Retention {
            // A repair needs all history, so a sink that never starts holds it.
            sinks: if plan.faults.bit_rot { usize::MAX } else { 0 },
            ..plan.retention.unwrap_or_default()
        },
        snapshot: snapshots::options(plan),
        limits,
        ..Config::new(vec!["source".into()], credentials, [0; 16])
    }
}
