//! Turns what capture tells into lag and health.

use std::time::{Duration, Instant};

use binspool_capture::capture::{Activity, Status};
use binspool_io::units;
use binspool_mysql::position::{Position, compare_files};
use serde::{Deserialize, Serialize};

use super::{Incident, Now, SinkState, SinkView, SnapshotStatus};

/// Longer than it takes to give up on a silent link and connect again.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// A server sends what it has at once, so a pause this long means that it has no more...
const SHORTEST_QUIET: Duration = Duration::from_secs(1);
/// ...unless its heartbeats are missing too.
const LONGEST_QUIET: Duration = Duration::from_secs(12);
/// The binlog's times are whole seconds, so less is noise.
const BEHIND_SECONDS: u64 = 3;
const PROBE_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureState {
    Opening,
    Connecting,
    Locating,
    Surveying,
    Streaming,
    Paused,
    Stopping,
    Stopped,
}

impl CaptureState {
    pub const RUNNING: [Self; 7] = [
        Self::Opening,
        Self::Connecting,
        Self::Locating,
        Self::Surveying,
        Self::Streaming,
        Self::Paused,
        Self::Stopping,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A capture at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaptureView {
    /// In seconds since 1970.
    pub time: u64,
    pub state: CaptureState,
    /// Why capture does not advance.
    pub stuck: Option<String>,
    pub host: String,
    pub position: Option<Position>,
    pub is_behind: bool,
    pub lag_seconds: Option<u64>,
    pub lag_bytes: Option<u64>,
    pub open: Option<OpenTransactionView>,
    pub snapshot: Option<SnapshotStatus>,
    pub next_txn: u64,
    pub total_changes: u64,
    pub received_bytes: u64,
    pub reconnects: u64,
    pub skipped: u64,
    pub log_bytes: u64,
    pub last_error: Option<Incident>,
    #[serde(default)]
    pub sinks: Vec<SinkView>,
}

/// `run` writes its status several times within this many seconds.
const STALE_AFTER: u64 = 60;

impl CaptureView {
    /// Why a person is needed: capture is stuck, or a sink has stopped.
    pub fn trouble(&self) -> Option<String> {
        let stopped = self.sinks.iter().find(|it| it.state == SinkState::Stopped);
        self.stuck
            .clone()
            .or(stopped.map(|it| format!("the sink {} has stopped", it.name)))
    }

    /// Says so if the process that wrote this seems to hang.
    pub fn silence(&self, now: u64) -> Option<String> {
        let age = now.saturating_sub(self.time);
        (age >= STALE_AFTER).then(|| format!("`run` has not reported for {}", units::time(age)))
    }
}

/// The transaction that is being received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransactionView {
    pub bytes: u64,
    pub total_bytes: Option<u64>,
    pub changes: Option<u64>,
}

impl OpenTransactionView {
    pub fn describe(&self) -> String {
        let mut text = match self.total_bytes.filter(|&total| total > 0) {
            Some(total) => {
                let percent = self.bytes.min(total).saturating_mul(100) / total;
                format!("{percent}% of {}", units::size(total))
            }
            None => format!("{} so far", units::size(self.bytes)),
        };
        text.extend(self.changes.map(|changes| format!(", {changes} changes")));
        text
    }
}

/// A server's binlog files, with their sizes.
pub(super) struct Listing {
    pub host: usize,
    pub at: Instant,
    pub files: Vec<(String, u64)>,
}

pub(super) struct Tracker {
    pub hosts: Vec<String>,
    status: Status,
    told_at: Instant,
    /// When a heartbeat last said that nothing was missing, in seconds since 1970.
    complete_at: u64,
    pub listing: Option<Listing>,
    pub sinks: Vec<SinkView>,
    last_error: Option<Incident>,
}

impl Tracker {
    pub fn new(hosts: Vec<String>, now: Now) -> Self {
        Self {
            hosts,
            status: Status::default(),
            told_at: now.instant,
            complete_at: 0,
            listing: None,
            sinks: Vec::new(),
            last_error: None,
        }
    }

    pub fn host(&self) -> usize {
        self.status.host
    }

    /// Says whether capture's activity has changed.
    pub fn update(&mut self, status: Status, now: Now) -> bool {
        let before = std::mem::replace(&mut self.status, status);
        self.told_at = now.instant;
        if self.status.is_idle {
            self.complete_at = now
                .seconds
                .saturating_sub(self.status.since_progress.as_secs());
        }
        if let Some(message) = self.status.last_error.clone()
            && (self.status.last_error != before.last_error
                || self.status.reconnects != before.reconnects)
        {
            self.record(message, now);
        }
        self.status.activity != before.activity
    }

    pub fn record(&mut self, message: String, now: Now) {
        let ts_ms = now.seconds.saturating_mul(1000);
        self.last_error = Some(Incident { ts_ms, message });
    }

    pub fn view(&self, now: Now) -> CaptureView {
        let status = &self.status;
        let still_for = status.since_progress + (now.instant - self.told_at);
        let (state, pause) = match status.activity {
            Activity::Opening => (CaptureState::Opening, None),
            Activity::Connecting => (CaptureState::Connecting, None),
            Activity::Locating => (CaptureState::Locating, None),
            Activity::DiscoveringSchema => (CaptureState::Surveying, None),
            Activity::Streaming => (CaptureState::Streaming, None),
            Activity::DiskFull => (CaptureState::Paused, Some("the disk is full")),
            Activity::AtMaxBytes => (
                CaptureState::Paused,
                Some("the log has reached --max-bytes"),
            ),
            Activity::Stopping => (CaptureState::Stopping, None),
        };
        let stuck = pause.map(str::to_owned).or_else(|| {
            (still_for >= STUCK_AFTER).then(|| {
                format!(
                    "nothing has advanced for {}",
                    units::time(still_for.as_secs())
                )
            })
        });

        let listed_lag = self.listed_lag(now);
        let is_quiet = status.since_progress >= SHORTEST_QUIET
            && status.open.is_none()
            && listed_lag.unwrap_or(0) == 0;
        let is_at_end = state == CaptureState::Streaming
            && still_for < LONGEST_QUIET
            && (status.is_idle || is_quiet);
        let source_time = status
            .last_commit_time
            .max(status.open.map_or(0, |open| open.time));
        let lag_seconds = match self.complete_at.max(source_time.into()) {
            _ if is_at_end => Some(0),
            0 => None,
            known_until => Some(now.seconds.saturating_sub(known_until)),
        };
        let is_behind = lag_seconds.is_none_or(|lag| lag >= BEHIND_SECONDS);
        CaptureView {
            time: now.seconds,
            state,
            stuck,
            host: self.hosts.get(status.host).cloned().unwrap_or_default(),
            position: status.position.clone(),
            is_behind,
            lag_seconds,
            lag_bytes: if is_behind { listed_lag } else { Some(0) },
            open: status.open.map(|open| OpenTransactionView {
                bytes: open.bytes,
                total_bytes: open.size,
                changes: Some(open.changes),
            }),
            snapshot: status.snapshot.as_ref().map(SnapshotStatus::from),
            next_txn: status.next_txn,
            total_changes: status.total_changes,
            received_bytes: status.received_bytes,
            reconnects: status.reconnects,
            skipped: status.skipped,
            log_bytes: status.log_bytes,
            last_error: self.last_error.clone(),
            sinks: self.sinks.clone(),
        }
    }

    /// The bytes between the position and where the binlog ended at the last probe.
    fn listed_lag(&self, now: Now) -> Option<u64> {
        let (listing, position) = (self.listing.as_ref()?, self.status.position.as_ref()?);
        let is_current =
            listing.host == self.status.host && now.instant - listing.at < PROBE_LIFETIME;
        let left =
            listing
                .files
                .iter()
                .map(|(file, size)| match compare_files(file, &position.file) {
                    std::cmp::Ordering::Less => 0,
                    std::cmp::Ordering::Equal => size.saturating_sub(position.offset),
                    std::cmp::Ordering::Greater => *size,
                });
        is_current.then(|| left.fold(0, u64::saturating_add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Scene {
        tracker: Tracker,
        now: Now,
    }

    impl Scene {
        fn new() -> Self {
            let now = Now {
                instant: Instant::now(),
                seconds: 10_000,
            };
            Self {
                tracker: Tracker::new(vec!["db:3306".into()], now),
                now,
            }
        }

        fn wait(&mut self, seconds: u64) -> CaptureView {
            self.now.instant += Duration::from_secs(seconds);
            self.now.seconds += seconds;
            self.tracker.view(self.now)
        }

        fn tell(&mut self, activity: Activity, is_idle: bool, quiet_seconds: u64) -> CaptureView {
            let status = Status {
                activity,
                is_idle,
                since_progress: Duration::from_secs(quiet_seconds),
                last_commit_time: 9_000,
                position: Some(Position {
                    file: "b.999999".into(),
                    offset: 40,
                }),
                ..Status::default()
            };
            self.tracker.update(status, self.now);
            self.wait(0)
        }
    }

    fn lag(view: CaptureView) -> (Option<u64>, Option<u64>) {
        (view.lag_seconds, view.lag_bytes)
    }

    #[test]
    fn a_backlog_is_measured_from_the_last_commit_and_the_last_probe() {
        let mut scene = Scene::new();
        assert_eq!(lag(scene.wait(0)), (None, None));
        assert_eq!(
            lag(scene.tell(Activity::Streaming, false, 0)),
            (Some(1000), None)
        );
        let files = [("b.999998", 7), ("b.999999", 100), ("b.1000000", 500)];
        scene.tracker.listing = Some(Listing {
            host: 0,
            at: scene.now.instant,
            files: files.map(|(name, size)| (name.to_owned(), size)).into(),
        });
        // A pause inside a known backlog is not its end.
        assert_eq!(
            lag(scene.tell(Activity::Streaming, false, 2)),
            (Some(1000), Some(560))
        );
        assert_eq!(lag(scene.wait(30)), (Some(1030), None));
    }

    #[test]
    fn an_idle_source_has_no_lag_until_its_heartbeats_stop() {
        let mut scene = Scene::new();
        assert_eq!(
            lag(scene.tell(Activity::Streaming, false, 1)),
            (Some(0), Some(0))
        );
        assert_eq!(
            lag(scene.tell(Activity::Streaming, true, 0)),
            (Some(0), Some(0))
        );
        scene.wait(20);
        assert_eq!(
            lag(scene.tell(Activity::Streaming, true, 20)),
            (Some(20), None)
        );
        scene.wait(20);
        assert_eq!(
            lag(scene.tell(Activity::Connecting, false, 40)),
            (Some(40), None)
        );
    }

    #[test]
    fn capture_is_stuck_when_paused_or_still_for_a_minute() {
        let mut scene = Scene::new();
        assert_eq!(scene.tell(Activity::Connecting, false, 59).stuck, None);
        let still = Some("nothing has advanced for 1m".to_owned());
        assert_eq!(scene.tell(Activity::Connecting, false, 60).stuck, still);
        assert_eq!(scene.tell(Activity::Streaming, true, 0).stuck, None);
        // The capture itself has fallen silent.
        assert_eq!(scene.wait(60).stuck, still);
        assert_eq!(
            scene.tell(Activity::DiskFull, false, 0).stuck.unwrap(),
            "the disk is full"
        );
    }
}
