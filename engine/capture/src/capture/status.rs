//! What a capture is doing, for people and for metrics.

use std::time::Duration;

use binspool_mysql::position::Position;
use binspool_types::gtid::GtidSet;

use crate::notice::Notice;
use crate::snapshot;
use crate::transaction::OpenTransaction;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub activity: Activity,
    /// The member of `Config::hosts` that is in use, or is tried next.
    pub host: usize,
    /// The end of the last verified event, also inside a transaction. `None` until the log has begun.
    pub position: Option<Position>,
    pub gtids: GtidSet,
    /// The source's time at the last commit, in seconds since 1970; zero if there was none.
    pub last_commit_time: u32,
    /// A heartbeat has said that the source has nothing more.
    pub is_idle: bool,
    pub risks: Risks,
    pub open: Option<OpenTransaction>,
    pub snapshot: Option<snapshot::SnapshotProgress>,
    /// Readers can have every transaction with a lower number.
    pub next_txn: u64,
    /// Over the life of the log. The counters after it are this run's.
    pub total_changes: u64,
    pub received_bytes: u64,
    pub reconnects: u64,
    pub skipped: u64,
    pub log_bytes: u64,
    /// Why the connection, the disk or a snapshot failed last.
    pub last_error: Option<String>,
    /// How long ago the source last sent something new, or said that there is nothing.
    pub since_progress: Duration,
}

impl Status {
    pub(super) fn count(&mut self, notice: &Notice) {
        match notice {
            Notice::Reconnecting { reason, .. } => {
                self.reconnects += 1;
                self.last_error = Some(reason.clone());
            }
            Notice::DiskFailed { error, .. } => self.last_error = Some(error.clone()),
            Notice::CopyDelayed { .. } | Notice::NotCopied { .. } => {
                self.last_error = Some(notice.to_string())
            }
            Notice::Skipped { .. } => self.skipped += 1,
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Opening,
    Connecting,
    Locating,
    DiscoveringSchema,
    Streaming,
    /// Until the filesystem has space.
    DiskFull,
    /// Until retention brings the log under `--max-bytes`.
    AtMaxBytes,
    Stopping,
}

/// Ways in which the server's binlog could stop growing with no error on the dump. The driver checks for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Risks {
    /// If the server became a replica, its binlog would lack what it applies.
    pub omits_updates: bool,
    /// The server may leave this cluster, and there are other hosts to fail over to.
    pub cluster: Option<super::Cluster>,
}
