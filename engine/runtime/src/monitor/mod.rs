//! What a running capture shows of itself: a status file, a progress line, and metrics.

mod http;
mod incident;
mod metrics;
mod probe;
mod progress;
mod readers;
mod sink_view;
mod sinks;
mod snapshot;
mod space;
mod state;
mod status_file;
mod time;
mod tracker;

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use binspool_capture::capture::{Config, Status};
use binspool_io::flag::Flag;
use binspool_io::network::Tcp;
use binspool_io::report;
use binspool_types::error::Error;
use tokio::net::TcpListener;

pub use self::http::{ListenAddress, listen};
pub use self::incident::Incident;
use self::progress::ProgressLine;
pub use self::readers::{ReaderStatus, readers};
pub use self::sink_view::{SinkState, SinkView};
pub use self::sinks::SinkGauge;
pub use self::snapshot::SnapshotStatus;
pub use self::space::free_bytes;
use self::state::{MonitorState, lock};
use self::status_file::StatusFile;
pub use self::status_file::read as read_status_file;
use self::time::Now;
pub use self::time::wall_clock;
use self::tracker::Tracker;
pub use self::tracker::{CaptureState, CaptureView, OpenTransactionView};
use crate::background::Worker;

const REDRAW: Duration = Duration::from_millis(250);

pub struct Monitor {
    state: Arc<MonitorState>,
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
        let state = Arc::new(MonitorState {
            dir: dir.to_owned(),
            max_bytes: Mutex::new(config.retention.max_bytes),
            tracker: Mutex::new(Tracker::new(config.hosts.clone(), Now::read())),
            risks: Mutex::default(),
            finding: Mutex::default(),
            publisher: OnceLock::new(),
        });
        if let Some(listener) = metrics {
            tokio::spawn(http::serve(listener, Arc::clone(&state)));
        }
        let shared = Arc::clone(&state);
        let publisher = Worker::spawn(move |stop| {
            publish(&shared, shows_progress, stop);
            Ok(())
        });
        state.publisher.get_or_init(|| publisher.thread());
        Self { state, publisher }
    }

    pub fn update(&self, status: Status) {
        *lock(&self.state.risks) = status.risks;
        if self.state.tracker().update(status, Now::read()) {
            self.publisher.thread().unpark();
        }
    }

    pub fn sink(&self, name: &str) -> SinkGauge {
        SinkGauge::new(&self.state, name)
    }

    /// Forgets the other sinks, and returns their names.
    pub fn keep_sinks(&self, is_kept: impl Fn(&str) -> bool) -> Vec<String> {
        self.state
            .tracker()
            .sinks
            .extract_if(.., |it| !is_kept(&it.name))
            .map(|it| it.name)
            .collect()
    }

    pub fn reconfigure(&self, config: &Config) {
        self.state.tracker().hosts.clone_from(&config.hosts);
        *lock(&self.state.max_bytes) = config.retention.max_bytes;
    }

    /// Measures the lag in bytes, for as long as it is polled.
    pub async fn probe(&self, network: &Tcp) -> Infallible {
        probe::run(&self.state, network).await
    }

    /// Each reason that the probe finds for a new connection, once.
    pub fn take_finding(&self) -> Option<&'static str> {
        lock(&self.state.finding).take()
    }

    pub async fn finish(self, result: &Result<(), Error>) {
        if let Err(error) = result {
            self.state.tracker().record(error.to_string(), Now::read());
        }
        let _ = self.publisher.stop().await;
    }
}

fn publish(state: &MonitorState, shows_progress: bool, stop: &Flag) {
    let mut file = StatusFile::new(&state.dir);
    let mut progress = shows_progress.then(ProgressLine::default);
    while !stop.is_set() {
        let view = state.view();
        file.write_if_due(&view);
        if let Some(progress) = &mut progress {
            report::progress(&progress.line(&view, Instant::now()));
        }
        thread::park_timeout(if !file.is_open() {
            REDRAW / 25
        } else if shows_progress {
            REDRAW
        } else {
            status_file::BUSY_INTERVAL
        });
    }
    if shows_progress {
        report::progress("");
    }
    file.write(&state.view());
}
