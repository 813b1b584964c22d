//! What the snapshotter is told to do.

use std::time::Duration;

use binspool_types::backoff::Backoff;
use binspool_types::filter::Filter;

pub const MOST_CONNECTIONS: usize = 16;

#[derive(Clone, Debug)]
pub struct SnapshotConfig {
    /// The tables that `--snapshot` copies.
    pub tables: Option<Filter>,
    /// Whether rows may be locked where nothing else is safe.
    pub may_lock: bool,
    /// Bytes a second.
    pub rate: Option<u64>,
    /// How many chunks are read at once.
    pub connections: usize,
}

impl Default for SnapshotConfig {
    fn default() -> Self {
        Self {
            tables: None,
            may_lock: false,
            rate: None,
            connections: 1,
        }
    }
}

/// The options and the timeouts that the snapshotter works with.
#[derive(Clone, Copy)]
pub struct SnapshotSettings<'a> {
    pub options: &'a SnapshotConfig,
    pub user: &'a str,
    /// How long the server may stay silent.
    pub silence: Duration,
    /// How long a result may wait for the log's tail.
    pub tail_timeout: Duration,
    pub backoff: Backoff,
}
