//! Capture, as one state machine: inputs go in by `handle_*`, and commands come out of `poll`.
//!
//! A driver repeats this:
//!
//! 1. Call [`Capture::poll`] until it gives `None`, and carry out each [`Command`].
//! 2. If it holds received bytes and [`Capture::wants_bytes`], give them to [`Capture::handle_bytes`],
//!    keep what that leaves, and go to 1.
//! 3. Wait for the connection to open or break, for bytes (only while they are wanted), for the disk
//!    job to end, or for [`Capture::wake_at`], and tell the capture.
//!
//! There are several connections, so steps 2 and 3 apply to each of [`Lane::all`].
//!
//! Time is a `Duration` since any fixed moment.

mod compare;
mod config;
mod database_filters;
mod ddl_scan;
mod facts;
mod follow;
mod history;
mod inspect;
mod locate;
mod membership;
mod planner;
mod session;
mod snapshot_lane;
mod status;
mod storage;

use std::collections::VecDeque;
use std::time::Duration;

use binspool_log::storage::{DiskJob, Mark};
use binspool_mysql::binlog::Handler;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Credentials, Tls};
use binspool_types::error::Error;

pub use self::config::{Config, EndPoint, Limits, StartPoint};
pub use self::database_filters::DatabaseFilters;
pub use self::membership::Cluster;
use self::planner::ConnectionPlanner;
use self::session::{SessionContext, SessionStatus, SourceSession};
pub use self::status::{Activity, Risks, Status};
use self::storage::{Storage, StorageEvent};
use crate::notice::Notice;
use crate::snapshot::{Request, RowRepair, Snapshotter, Wishes};
use crate::transaction::Assembler;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Binlog,
    /// One of the snapshot's connections, which are open only while there is something to copy.
    Snapshot(usize),
}

impl Lane {
    /// In the order of their [`index`](Self::index).
    pub fn all(config: &Config) -> Vec<Self> {
        let snapshot = (0..config.snapshot.connections).map(Self::Snapshot);
        [Self::Binlog].into_iter().chain(snapshot).collect()
    }

    pub fn index(self) -> usize {
        match self {
            Self::Binlog => 0,
            Self::Snapshot(number) => 1 + number,
        }
    }
}

#[derive(Debug)]
pub enum Command {
    /// Open a connection to this member of `Config::hosts`.
    Connect(Lane, usize),
    Send(Lane, Vec<u8>),
    /// Send these bytes in the clear, then start TLS. Later sends wait for it.
    StartTls(Lane, Vec<u8>),
    /// Close the connection, or stop opening it. Drop what was received from it, and report nothing more of it.
    Disconnect(Lane),
    /// Run this, off the network's thread, and hand it back. There is one at a time.
    Disk(DiskJob),
    /// The log's mark is now this: readers may find more.
    Committed(Mark),
    Notice(Notice),
    /// All that was committed is durable. Nothing follows. A recovery may be under way, which is safe to kill.
    Exit(Result<(), Error>),
}

enum ConnectionState {
    Down { retry_at: Duration },
    Connecting,
    Up(Box<SourceSession>),
}

enum RunState {
    Capturing,
    /// Waiting for the disk to finish.
    Ending(Result<(), Error>),
    Ended,
}

pub struct Capture {
    config: Config,
    run: RunState,
    commands: VecDeque<Command>,
    planner: ConnectionPlanner,
    snapshotter: Snapshotter,
    requests: Vec<Request>,
    wishes: Wishes,
    row_repair: Option<RowRepair>,

    storage: Storage,
    /// Only its counters and its last error are kept current.
    counters: Status,
    last_advanced: Duration,
    is_paused: bool,

    link: ConnectionState,
    host: usize,
    link_failures: u32,
    has_logged_in: bool,
    last_heard: Duration,
    /// The log had no room, so the session may hold output that needs no more input.
    is_stalled: bool,
    is_announced: bool,
    /// How often locating has timed out since the last dump worked.
    locate_timeouts: u32,
}

impl Capture {
    pub fn new(config: Config, now: Duration) -> Self {
        Self {
            snapshotter: Snapshotter::new(&config.snapshot),
            config,
            run: RunState::Capturing,
            commands: VecDeque::new(),
            planner: ConnectionPlanner::default(),
            requests: Vec::new(),
            wishes: Wishes::new(),
            row_repair: None,
            storage: Storage::new(now),
            counters: Status::default(),
            last_advanced: now,
            is_paused: false,
            link: ConnectionState::Down { retry_at: now },
            host: 0,
            link_failures: 0,
            has_logged_in: false,
            last_heard: now,
            is_stalled: false,
            is_announced: false,
            locate_timeouts: 0,
        }
    }

    pub fn poll(&mut self, now: Duration) -> Option<Command> {
        if self.commands.is_empty() {
            self.drive_link(now);
            self.drive_snapshotter(now);
            self.collect_notices();
            self.drive_disk(now);
        }
        let command = self.commands.pop_front();
        if let Some(Command::Notice(notice)) = &command {
            self.counters.count(notice);
        }
        command
    }

    /// When `poll` will have something to do although no input came.
    pub fn wake_at(&self) -> Option<Duration> {
        let link = match self.link {
            ConnectionState::Down { retry_at } => Some(retry_at).filter(|_| self.may_connect()),
            _ if self.is_stalled => None,
            _ => Some(self.last_heard + self.silence_timeout()),
        };
        link.into_iter()
            .chain(self.snapshotter_wake_at())
            .chain(
                self.storage
                    .wake_at(&self.config)
                    .filter(|_| matches!(self.run, RunState::Capturing)),
            )
            .min()
    }

    pub fn wants_bytes(&self, lane: Lane) -> bool {
        match (lane, &self.storage.assembler) {
            (Lane::Binlog, _) => matches!(self.link, ConnectionState::Up(_)) && !self.is_stalled,
            (Lane::Snapshot(lane), assembler) => assembler
                .as_ref()
                .is_some_and(|it| self.snapshotter.wants_bytes(lane, it.snapshot_has_tail())),
        }
    }

    /// Sets the login for the connections that open from now on.
    pub fn set_login(&mut self, credentials: Credentials, tls: Tls) {
        (self.config.credentials, self.config.tls) = (credentials, tls);
    }

    /// Takes what `config` says of the sinks, and nothing else.
    pub fn set_sinks(&mut self, config: Config) {
        let own = &mut self.config;
        (own.sinks, own.sinks_apply_edits, own.retention.sinks) = (
            config.sinks,
            config.sinks_apply_edits,
            config.retention.sinks,
        );
        if let Some(spool) = self.storage.assembler.as_mut().map(Assembler::spool_mut) {
            spool.policy.sinks.clone_from(&own.sinks);
            (spool.policy.sinks_apply_edits, spool.log.retention) =
                (own.sinks_apply_edits, own.retention);
        }
    }

    pub fn handle_connected(&mut self, now: Duration, lane: Lane) {
        if let Lane::Snapshot(lane) = lane {
            self.snapshotter
                .handle_connected(now, lane, &self.config.credentials, self.config.tls);
        } else if matches!(self.link, ConnectionState::Connecting) {
            self.link = ConnectionState::Up(Box::new(SourceSession::new(&self.config)));
            self.last_heard = now;
        }
    }

    /// The connection could not be opened, or has broken.
    pub fn handle_disconnected(&mut self, now: Duration, lane: Lane, reason: &str) {
        if let Lane::Snapshot(lane) = lane {
            self.handle_snapshot_failure(now, lane, StreamError::Connection(reason.to_owned()));
        } else if !matches!(self.link, ConnectionState::Down { .. }) {
            self.handle_failure(now, StreamError::Connection(reason.to_owned()));
        }
    }

    /// Returns how many bytes it consumed.
    pub fn handle_bytes(&mut self, now: Duration, lane: Lane, bytes: &[u8]) -> usize {
        match lane {
            Lane::Binlog => self.feed_session(now, bytes),
            Lane::Snapshot(lane) => self.feed_snapshotter(now, lane, bytes),
        }
    }

    fn feed_session(&mut self, now: Duration, bytes: &[u8]) -> usize {
        let (ConnectionState::Up(session), Some(assembler)) =
            (&mut self.link, &mut self.storage.assembler)
        else {
            return bytes.len();
        };
        let mut input = bytes;
        let status = session.feed(
            &mut input,
            &mut SessionContext {
                config: &self.config,
                planner: &mut self.planner,
                assembler,
            },
        );
        self.last_heard = now;
        self.has_logged_in |= session.has_logged_in();
        self.is_stalled = session.follow().is_some() && !assembler.is_ready();
        self.counters.received_bytes += (bytes.len() - input.len()) as u64;
        if session.is_advancing() {
            self.last_advanced = now;
        }
        // After a repair, the source's end or the old end of the log must show the same history.
        let is_at_end = status == Ok(SessionStatus::Arrived)
            || session.follow().is_some_and(|follow| follow.is_idle);
        let is_misnumbered = assembler
            .spool()
            .log
            .left_to_refetch()
            .is_some_and(|left| left == 0 || is_at_end);
        self.commands.extend(
            session
                .tls_request
                .take()
                .map(|request| Command::StartTls(Lane::Binlog, request)),
        );
        if !session.outbox.is_empty() {
            self.commands.push_back(Command::Send(
                Lane::Binlog,
                std::mem::take(&mut session.outbox),
            ));
        }
        match status {
            _ if is_misnumbered => self.end(now, Err(misnumbered())),
            Ok(SessionStatus::Working) => {}
            Ok(SessionStatus::Served) => self.hang_up(now),
            Ok(SessionStatus::Arrived) => self.end(now, Ok(())),
            Err(failure) => self.handle_failure(now, failure),
        }
        bytes.len() - input.len()
    }

    pub fn handle_disk(&mut self, now: Duration, job: DiskJob) {
        let before = self.storage.published;
        match self.storage.finish(
            now,
            job,
            !matches!(self.run, RunState::Capturing),
            &self.config,
        ) {
            Ok(StorageEvent::None) => {}
            Ok(StorageEvent::Opened(notice)) => {
                self.planner.restart();
                let requests = std::mem::take(&mut self.requests);
                self.handle_requests(requests);
                let wishes = std::mem::take(&mut self.wishes);
                self.handle_wishes(wishes);
                if let Some(repair) = self.row_repair.take() {
                    self.handle_row_repair(repair);
                }
                self.commands.push_back(Command::Notice(notice));
            }
            Ok(StorageEvent::Lost(notice)) => {
                self.hang_up(now);
                self.commands.push_back(Command::Notice(notice));
            }
            Err(error) => self.fail(now, error),
        }
        if let Some(mark) = self.storage.published.filter(|&mark| before != Some(mark)) {
            self.commands.push_back(Command::Committed(mark));
            if before.is_some_and(|before| before.is_refetching) && !mark.is_refetching {
                self.commands.push_back(Command::Notice(Notice::Refetched));
            }
        }
    }

    /// Ends the run with this error, or an earlier one, once all that is committed is durable.
    pub fn fail(&mut self, now: Duration, error: Error) {
        if matches!(self.run, RunState::Ending(Ok(()))) {
            self.run = RunState::Capturing;
        }
        self.end(now, Err(error));
    }

    /// Ends the run once all that is committed is durable.
    pub fn stop(&mut self, now: Duration) {
        self.end(now, Ok(()));
    }

    fn end(&mut self, now: Duration, result: Result<(), Error>) {
        self.hang_up(now);
        if matches!(self.run, RunState::Capturing) {
            self.run = RunState::Ending(result);
        }
    }

    fn may_connect(&self) -> bool {
        matches!(self.run, RunState::Capturing)
            && self
                .storage
                .assembler
                .as_ref()
                .is_some_and(|assembler| !assembler.is_waiting())
    }

    fn drive_link(&mut self, now: Duration) {
        match self.link {
            ConnectionState::Down { retry_at } if now >= retry_at && self.may_connect() => {
                if let Some(assembler) = &mut self.storage.assembler {
                    assembler.interrupt();
                }
                self.link = ConnectionState::Connecting;
                self.last_heard = now;
                self.commands
                    .push_back(Command::Connect(Lane::Binlog, self.host));
            }
            ConnectionState::Down { .. } => {}
            _ if self.is_stalled
                && self
                    .storage
                    .assembler
                    .as_ref()
                    .is_some_and(Assembler::is_ready) =>
            {
                self.feed_session(now, &[]);
            }
            _ if !self.is_stalled && now >= self.last_heard + self.silence_timeout() => {
                let reason = format!("nothing came for {:?}", self.silence_timeout());
                self.locate_timeouts += u32::from(self.is_locating());
                self.handle_failure(now, StreamError::Connection(reason));
            }
            _ => {}
        }
    }

    fn is_locating(&self) -> bool {
        self.session()
            .is_some_and(|session| session.activity() == Activity::Locating)
    }

    /// MariaDB sends nothing while it searches a file for a GTID, and each try starts that search over.
    fn silence_timeout(&self) -> Duration {
        let doublings = if self.is_locating() {
            self.locate_timeouts.min(5)
        } else {
            0
        };
        self.config.limits.silence * (1 << doublings)
    }

    fn hang_up(&mut self, retry_at: Duration) {
        self.interrupt_snapshotter();
        if !matches!(self.link, ConnectionState::Down { .. }) {
            self.commands.push_back(Command::Disconnect(Lane::Binlog));
        }
        self.link = ConnectionState::Down { retry_at };
        self.is_stalled = false;
        self.is_announced = false;
    }

    fn handle_failure(&mut self, now: Duration, failure: StreamError) {
        self.interrupt_snapshotter();
        let Some(assembler) = &mut self.storage.assembler else {
            return;
        };
        let session = match &self.link {
            ConnectionState::Up(session) => Some(session),
            _ => None,
        };
        if session
            .and_then(|session| session.follow())
            .is_some_and(|follow| follow.is_healthy)
        {
            (self.link_failures, self.locate_timeouts) = (0, 0);
            if matches!(failure, StreamError::Connection(_)) {
                self.planner.reset_failures();
            }
        }
        if session.is_some_and(|session| session.has_read_catalog) {
            self.link_failures = 0;
        }
        let (dump, flavor) = (
            session.and_then(|session| session.dump()),
            session.and_then(|session| session.flavor),
        );
        match self
            .planner
            .handle_failure(failure, dump, flavor, &self.config, assembler)
        {
            Ok(None) => self.hang_up(now),
            Ok(Some(reason)) => self.reconnect(now, &reason),
            Err(error) => self.end(now, Err(error)),
        }
    }

    /// Tries the same host again first, then each in turn.
    fn reconnect(&mut self, now: Duration, reason: &str) {
        let hosts = &self.config.hosts;
        let host = hosts.get(self.host).map_or("the source", String::as_str);
        if !self.has_logged_in && self.host + 1 >= hosts.len() {
            let remedy = "Check the host and the port in --source, and that the server runs and takes connections from here";
            return self.end(
                now,
                Err(Error::transient(
                    format!("cannot connect to {host}: {reason}"),
                    remedy,
                )),
            );
        }
        let delay = self
            .config
            .limits
            .backoff
            .after(self.link_failures / hosts.len().max(1) as u32);
        let notice = Notice::Reconnecting {
            reason: format!("{host}: {reason}"),
            delay,
        };
        if self.link_failures > 0 || !self.has_logged_in {
            self.host = (self.host + 1) % hosts.len().max(1);
        }
        self.link_failures = self.link_failures.saturating_add(1);
        self.hang_up(now + delay);
        self.commands.push_back(Command::Notice(notice));
    }

    fn collect_notices(&mut self) {
        let has_begun = self
            .storage
            .published
            .is_some_and(|mark| mark.committed.segment != 0);
        let follow = self
            .session()
            .and_then(SourceSession::follow)
            .filter(|_| has_begun && !self.is_announced);
        let announcement = follow.and_then(|follow| follow.announcement());
        let Some(assembler) = &mut self.storage.assembler else {
            return;
        };
        if self.is_paused != assembler.spool().log.is_at_max_bytes() {
            self.is_paused = !self.is_paused;
            assembler.notify(if self.is_paused {
                Notice::Paused
            } else {
                Notice::Resumed
            });
        }
        self.is_announced |= announcement.is_some();
        assembler.spool_mut().notices.extend(announcement);
        self.commands
            .extend(assembler.spool_mut().notices.drain(..).map(Command::Notice));
    }

    fn drive_disk(&mut self, now: Duration) {
        let is_ending = match self.run {
            RunState::Capturing => false,
            RunState::Ending(_) => true,
            RunState::Ended => return,
        };
        if let Some(job) = self.storage.poll(now, is_ending, &self.config) {
            self.commands.push_back(Command::Disk(job));
        } else if is_ending
            && !self.storage.is_writing()
            && let RunState::Ending(result) = std::mem::replace(&mut self.run, RunState::Ended)
        {
            self.commands.push_back(Command::Exit(result));
        }
    }

    pub fn status(&self, now: Duration) -> Status {
        let session = self.session();
        let activity = match (&self.run, &self.storage.assembler) {
            (RunState::Ending(_) | RunState::Ended, _) => Activity::Stopping,
            _ if self.storage.is_full => Activity::DiskFull,
            (_, None) => Activity::Opening,
            _ if self.storage.is_at_max_bytes() => Activity::AtMaxBytes,
            _ => session.map_or(Activity::Connecting, SourceSession::activity),
        };
        let mut status = Status {
            activity,
            host: self.host,
            risks: self.planner.risks,
            is_idle: session
                .and_then(SourceSession::follow)
                .is_some_and(|follow| follow.is_idle),
            next_txn: self.storage.published.map_or(0, |mark| mark.next_txn),
            since_progress: now.saturating_sub(self.last_advanced),
            ..self.counters.clone()
        };
        if let Some(assembler) = &self.storage.assembler {
            status.position = assembler.verified_position();
            status.gtids = assembler
                .source()
                .map(|source| source.gtids.clone())
                .unwrap_or_default();
            status.open =
                assembler.open_transaction(session.map_or(0, SourceSession::bytes_in_event));
            (status.last_commit_time, status.total_changes) = (
                assembler.spool().log.state.timestamp,
                assembler.spool().log.state.total_changes,
            );
            status.log_bytes = assembler.spool().log.bytes();
            status.snapshot =
                self.snapshotter
                    .progress(now, assembler.snapshots(), assembler.spool());
        }
        status
    }

    fn session(&self) -> Option<&SourceSession> {
        match &self.link {
            ConnectionState::Up(session) => Some(session),
            _ => None,
        }
    }
}

fn misnumbered() -> Error {
    Error::needs_person(
        "what was fetched again since the repair is not what the log held before, so readers are not shown it",
        "Run `binspool repair` again and then `run` with the source and the filters of that time. \
         Or run `binspool repair --renumber`: readers that were past the cut then get those changes again, under new numbers",
    )
}
