//! One process of binspool with `--until end`, on a network without faults.

use std::time::Duration;

use binspool_capture::capture::{Capture, Command, Config, EndPoint, Lane};
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::{Request, RowRepair, Wishes};
use binspool_log::disk::Disk;
use binspool_log::storage::{DiskJob, Outcome, Recovered, Retention, Summary, summary};
use binspool_types::error::Error;

use crate::disk::Directory;
use crate::link::{Arrival, Link, NetworkFaults};
use crate::model::source::Source;
use crate::rng::Rng;
use crate::story::tell;

const LANES: [Lane; 2] = [Lane::Binlog, Lane::Snapshot];
/// A process that has needed as many connections to start capturing, or as long, is waiting for something.
const MOST_CONNECTIONS: u64 = 8;
const LONGEST_RUN: Duration = Duration::from_secs(120);

/// `None` if the process goes on waiting, or has died.
pub type Exit = Option<Result<(), Error>>;

pub struct Process {
    pub config: Config,
    pub requests: Vec<Request>,
    pub wishes: Wishes,
    pub row_repair: Option<RowRepair>,
    /// It dies before it starts one more.
    pub most_disk_jobs: u64,
}

impl Process {
    /// It keeps the run's filters and sizes, and deletes no history.
    pub fn like(config: &Config) -> Self {
        let config = Config {
            from: None,
            until: Some(EndPoint::End),
            schema_file: None,
            retention: Retention {
                time: None,
                ..Retention::default()
            },
            ..config.clone()
        };
        Self {
            config,
            requests: Vec::new(),
            wishes: Wishes::new(),
            row_repair: None,
            most_disk_jobs: u64::MAX,
        }
    }

    /// `noticed` may put another server at the source's address.
    pub fn run(
        &self,
        disk: &mut dyn Disk,
        source: &mut Source,
        mut noticed: impl FnMut(&Notice, &mut Source),
    ) -> Exit {
        let (mut now, mut connections) = (Duration::ZERO, 0);
        let mut capture = Capture::new(self.config.clone(), now);
        capture.handle_requests(self.requests.clone());
        capture.handle_wishes(self.wishes.clone());
        self.row_repair
            .iter()
            .for_each(|it| capture.handle_row_repair(it.clone()));
        let mut disk_jobs = 0..self.most_disk_jobs;
        let mut links: [Option<Link>; LANES.len()] = Default::default();
        while connections <= MOST_CONNECTIONS && now < LONGEST_RUN {
            match capture.poll(now) {
                Some(Command::Connect(lane, _)) => {
                    connections += u64::from(lane == Lane::Binlog);
                    links[lane as usize] = Link::open(
                        source,
                        None,
                        &NetworkFaults::default(),
                        1 << 16,
                        Rng::new(connections),
                    );
                    capture.handle_connected(now, lane);
                }
                Some(Command::Send(lane, bytes) | Command::StartTls(lane, bytes)) => {
                    links[lane as usize]
                        .iter_mut()
                        .for_each(|link| link.send(source, &bytes));
                }
                Some(Command::Disconnect(lane)) => links[lane as usize] = None,
                Some(Command::Disk(mut job)) => {
                    disk_jobs.next()?;
                    job.run(disk);
                    capture.handle_disk(now, job);
                }
                Some(Command::Committed(_)) => {}
                Some(Command::Notice(notice)) => {
                    tell!("trial: {notice}");
                    if matches!(notice, Notice::Capturing { .. }) {
                        connections = 0;
                    }
                    noticed(&notice, source);
                }
                Some(Command::Exit(result)) => return Some(result),
                None => {
                    now = receive(&mut capture, &mut links, source, now)
                        .max(now + Duration::from_micros(1))
                }
            }
        }
        None
    }
}

/// Returns when there is next something to do.
fn receive(
    capture: &mut Capture,
    links: &mut [Option<Link>],
    source: &Source,
    now: Duration,
) -> Duration {
    let mut wake_at = capture.wake_at().unwrap_or(Duration::MAX);
    for (lane, slot) in LANES.into_iter().zip(links) {
        let Some(link) = slot.as_mut().filter(|_| capture.wants_bytes(lane)) else {
            continue;
        };
        match link.arrival(source, now) {
            Arrival::Bytes(bytes) => {
                let count = capture.handle_bytes(now, lane, bytes);
                link.take(count, now);
                return now;
            }
            Arrival::Nothing(until) => wake_at = until.map_or(wake_at, |until| until.min(wake_at)),
            Arrival::Closed => {
                *slot = None;
                capture.handle_disconnected(now, lane, "connection closed");
                return now;
            }
        }
    }
    wake_at
}

pub fn summarize(directory: &mut Directory) -> Summary {
    summary(directory).ok().flatten().expect("the log is sound")
}

pub fn recover(directory: &mut Directory) -> Recovered {
    let mut job = DiskJob::recover([1; 16], 4096);
    job.run(directory);
    match job.take_outcome() {
        Outcome::Recovered(recovered) => *recovered,
        other => panic!("a sound log does not open: {other:?}"),
    }
}
