//! What a capture is told to do.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use binspool_log::storage::{LogId, LogSizes, Retention};
use binspool_mysql::binlog::Sizes;
use binspool_mysql::position::Point;
use binspool_mysql::wire::{Credentials, Tls};
use binspool_types::backoff::Backoff;
use binspool_types::change::OnUnlogged;
use binspool_types::filter::{Filter, Pattern};

use crate::snapshot;
use crate::spool::{OnStatement, SinkProfile};

#[derive(Clone, Debug)]
pub struct Config {
    /// How messages name each member of the topology. The driver knows their addresses.
    pub hosts: Vec<String>,
    pub credentials: Credentials,
    pub tls: Tls,
    /// `None` is `now`, but gives no notice once the log has begun.
    pub from: Option<StartPoint>,
    pub until: Option<EndPoint>,
    pub filter: Filter,
    /// The patterns of their filters are checked against the server's tables too.
    pub sinks: Vec<SinkProfile>,
    /// The `match` of each of the sinks' rules. The log remembers which have matched a table.
    pub rule_patterns: Vec<Pattern>,
    pub on_unlogged: OnUnlogged,
    pub on_statement: OnStatement,
    /// There are sinks, and each can apply JSON edits to a document that the binlog lacks.
    pub sinks_apply_edits: bool,
    /// The log keeps the statements that the server logs beside rows.
    pub keeps_sql: bool,
    pub snapshot: snapshot::SnapshotConfig,
    /// The contents of `--schema`.
    pub schema_file: Option<Vec<u8>>,
    /// Random bytes: the id of a new log, and the source of the id that the dump goes by.
    pub entropy: LogId,
    pub retention: Retention,
    /// Seconds since 1970 at time zero.
    pub wall_clock: u64,
    pub limits: Limits,
}

impl Config {
    pub fn new(hosts: Vec<String>, credentials: Credentials, entropy: LogId) -> Self {
        Self {
            hosts,
            credentials,
            tls: Tls::Off,
            from: None,
            until: None,
            filter: Filter::default(),
            sinks: Vec::new(),
            on_unlogged: OnUnlogged::Copy,
            on_statement: OnStatement::Stop,
            sinks_apply_edits: false,
            keeps_sql: false,
            snapshot: snapshot::SnapshotConfig::default(),
            schema_file: None,
            entropy,
            retention: Retention::default(),
            rule_patterns: Vec::new(),
            wall_clock: 0,
            limits: Limits::default(),
        }
    }

    /// Every pattern that the user has given, once.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let filters = [&self.filter]
            .into_iter()
            .chain(&self.snapshot.tables)
            .chain(self.sinks.iter().map(|sink| &sink.filter));
        let mut keys = BTreeSet::new();
        filters
            .flat_map(Filter::patterns)
            .chain(&self.rule_patterns)
            .filter(move |pattern| keys.insert(pattern.key()))
    }
}

/// Sizes and times. Only the simulator and tests change them.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub log: LogSizes,
    /// How much is kept of an event that is not rows.
    pub kept_event: usize,
    pub heartbeat: Duration,
    /// How long a connection may stay silent.
    pub silence: Duration,
    pub backoff: Backoff,
    /// How long records that no reader waits for may stay unwritten, and the mark unsynced.
    pub settle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            log: LogSizes {
                frame: 256 << 10,
                segment: 64 << 20,
                batch: 768 << 10,
            },
            kept_event: 1 << 20,
            heartbeat: Duration::from_secs(5),
            silence: Duration::from_secs(25),
            backoff: Backoff {
                shortest: Duration::from_millis(50),
                longest: Duration::from_secs(5),
            },
            settle: Duration::from_secs(1),
        }
    }
}

impl Limits {
    pub fn stream_sizes(&self) -> Sizes {
        Sizes {
            piece: self.log.frame.min(64 << 10),
            kept_event: self.kept_event,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartPoint {
    Now,
    Earliest,
    At(Point),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndPoint {
    /// All that the source has at the first connection.
    End,
    At(Point),
}

impl FromStr for StartPoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("now") => Ok(Self::Now),
            word if word.eq_ignore_ascii_case("earliest") => Ok(Self::Earliest),
            point => Point::parse(point, "now, earliest").map(Self::At),
        }
    }
}

impl FromStr for EndPoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("end") => Ok(Self::End),
            point => Point::parse(point, "end").map(Self::At),
        }
    }
}
