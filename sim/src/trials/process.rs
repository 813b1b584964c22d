//! One process of binspool with `--until end`, on a network without faults.

use std::time::Duration;

use binspool_capture::capture::{Capture, Command, Config, EndPoint, Lane};
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::{Request, RowRepair, Wishes};
use binspool_log::disk::Disk;
use binspool_log::storage::{DiskJob, LogId, Outcome, Recovered, Retention, Summary, summary};
use binspool_types::error::{Error, Severity};

use crate::disk::Directory;
use crate::link::{Arrival, Link, NetworkFaults};
use crate::model::source::Source;
use crate::model::successor::Successor;
use crate::rng::Rng;
use crate::story::tell;

/// A process that exceeds either of these two limits counts as waiting.
const MOST_CONNECTIONS: u64 = 12;
const LONGEST_RUN: Duration = Duration::from_secs(120);

/// `None` if the process goes on waiting, or has died.
pub type Exit = Option<Result<(), Error>>;

pub fn is_refusal(exit: &Exit) -> bool {
    matches!(exit, Some(Err(error)) if error.severity != Severity::Transient)
}

pub struct Process {
    pub config: Config,
    pub requests: Vec<Request>,
    pub wishes: Wishes,
    pub row_repair: Option<RowRepair>,
    /// The process dies instead of starting a disk job beyond this count.
    pub most_disk_jobs: u64,
    /// The server logs this statement between a snapshot's first question about a table and the answer.
    pub ddl_at_lookup: Option<String>,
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
            ddl_at_lookup: None,
        }
    }

    pub fn run_at(&self, disk: &mut dyn Disk, current: &Successor) -> Exit {
        let source = &mut Source::fixed(&current.history, &current.server);
        self.run(disk, source, |_, _| {})
    }

    /// Runs at a server that has the log's history, and checks that the log gets each of its new changes once.
    pub fn catch_up(
        &self,
        directory: &mut Directory,
        current: &mut Successor,
    ) -> Result<(), String> {
        let (before, due) = (
            summarize(directory).total_changes,
            std::mem::take(&mut current.news),
        );
        let exit = self.run_at(directory, current);
        let news = summarize(directory).total_changes - before;
        match exit == Some(Ok(())) && news == due {
            true => Ok(()),
            false => Err(format!(
                "binspool took {news} of {due} changes and ended with {exit:?}"
            )),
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
        let mut ddl = self.ddl_at_lookup.as_ref();
        let lanes = Lane::all(&self.config);
        let mut links: Vec<Option<Link>> = lanes.iter().map(|_| None).collect();
        while connections <= MOST_CONNECTIONS && now < LONGEST_RUN {
            match capture.poll(now) {
                Some(Command::Connect(lane, _)) => {
                    connections += u64::from(lane == Lane::Binlog);
                    links[lane.index()] = Link::open(
                        source,
                        None,
                        &NetworkFaults::default(),
                        1 << 16,
                        Rng::new(connections),
                    );
                    capture.handle_connected(now, lane);
                }
                Some(Command::Send(lane, bytes) | Command::StartTls(lane, bytes)) => {
                    links[lane.index()]
                        .iter_mut()
                        .for_each(|link| link.send(source, &bytes));
                    if let Some(sql) =
                        ddl.take_if(|_| String::from_utf8_lossy(&bytes).contains("TABLE_ROWS"))
                    {
                        source.log_ddl(sql);
                    }
                }
                Some(Command::Disconnect(lane)) => links[lane.index()] = None,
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
                    now = receive(&mut capture, &lanes, &mut links, source, now)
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
    lanes: &[Lane],
    links: &mut [Option<Link>],
    source: &Source,
    now: Duration,
) -> Duration {
    let mut wake_at = capture.wake_at().unwrap_or(Duration::MAX);
    for (&lane, slot) in lanes.iter().zip(links) {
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
    recover_as(directory, [1; 16])
}

/// The id is for a new log.
pub fn recover_as(directory: &mut Directory, log_id: LogId) -> Recovered {
    let mut job = DiskJob::recover(log_id, 4096);
    job.run(directory);
    match job.take_outcome() {
        Outcome::Recovered(recovered) => *recovered,
        other => panic!("a sound log does not open: {other:?}"),
    }
}
