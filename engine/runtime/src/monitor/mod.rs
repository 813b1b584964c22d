//! What a running capture shows of itself: a status file, a progress line, and metrics.

mod http;
mod metrics;
mod probe;
mod progress;
mod readers;
mod sinks;
mod snapshot;
mod status_file;
mod tracker;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use binspool_capture::capture::{Config, Risks, Status};
use binspool_io::flag::Flag;
use binspool_io::network::Tcp;
use binspool_io::report;
use binspool_types::error::Error;
use tokio::net::TcpListener;

pub use self::http::{ListenAddress, listen};
use self::progress::Progress;
pub use self::readers::{Reader, readers};
pub use self::sinks::{SinkGauge, SinkState, SinkView};
pub use self::snapshot::Snapshot;
use self::status_file::StatusFile;
pub use self::status_file::read as read_status_file;
use self::tracker::Tracker;
pub use self::tracker::{Incident, Open, State, View};
use crate::background::Worker;

const REDRAW: Duration = Duration::from_millis(250);

/// What capture has told, for the threads and tasks that show it.
struct Board {
    dir: PathBuf,
    max_bytes: Option<u64>,
    tracker: Mutex<Tracker>,
    risks: Mutex<Risks>,
    /// Why the server's binlog no longer gets the source's writes, as the probe has found.
    finding: Mutex<Option<&'static str>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Board {
    fn tracker(&self) -> MutexGuard<'_, Tracker> {
        lock(&self.tracker)
    }

    fn view(&self) -> View {
        self.tracker().view(Now::read())
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy)]
struct Now {
    instant: Instant,
    seconds: u64,
}

impl Now {
    fn read() -> Self {
        Self {
            instant: Instant::now(),
            seconds: wall_clock(),
        }
    }
}

pub struct Monitor {
    board: Arc<Board>,
    /// A slow disk or a stopped terminal blocks this thread, and not the capture.
    publisher: Worker,
}

impl Monitor {
    pub fn start(
        dir: &Path,
        config: &Config,
        metrics: Option<TcpListener>,
        shows_progress: bool,
    ) -> Self {
        let board = Arc::new(Board {
            dir: dir.to_owned(),
            max_bytes: config.retention.max_bytes,
            tracker: Mutex::new(Tracker::new(config.hosts.clone(), Now::read())),
            risks: Mutex::default(),
            finding: Mutex::default(),
        });
        if let Some(listener) = metrics {
            tokio::spawn(http::serve(listener, Arc::clone(&board)));
        }
        let shared = Arc::clone(&board);
        let publisher = Worker::spawn(move |stop| {
            publish(&shared, shows_progress, stop);
            Ok(())
        });
        Self { board, publisher }
    }

    pub fn update(&self, status: Status) {
        *lock(&self.board.risks) = status.risks;
        if self.board.tracker().update(status, Now::read()) {
            self.publisher.thread().unpark();
        }
    }

    pub fn sink(&self, name: &str) -> SinkGauge {
        SinkGauge::new(&self.board, name)
    }

    /// Measures the lag in bytes, for as long as it is polled.
    pub async fn probe(&self, network: &Tcp) -> Infallible {
        probe::run(&self.board, network).await
    }

    /// Each reason that the probe finds for a new connection, once.
    pub fn take_finding(&self) -> Option<&'static str> {
        lock(&self.board.finding).take()
    }

    pub async fn finish(self, result: &Result<(), Error>) {
        if let Err(error) = result {
            self.board.tracker().record(error.to_string(), Now::read());
        }
        let _ = self.publisher.stop().await;
    }
}

fn publish(board: &Board, shows_progress: bool, stop: &Flag) {
    let mut file = StatusFile::new(&board.dir);
    let mut progress = shows_progress.then(Progress::default);
    while !stop.is_set() {
        let view = board.view();
        file.write_if_due(&view);
        if let Some(progress) = &mut progress {
            report::progress(&progress.line(&view, Instant::now()));
        }
        thread::park_timeout(if shows_progress {
            REDRAW
        } else {
            status_file::BUSY_INTERVAL
        });
    }
    if shows_progress {
        report::progress("");
    }
    file.write(&board.view());
}

/// Seconds since 1970.
pub fn wall_clock() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// What this user may still write on the filesystem of `path`.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let filesystem = rustix::fs::statvfs(path).ok()?;
    Some(filesystem.f_bavail.saturating_mul(filesystem.f_frsize))
}
