//! The options of `run`, and what they come to.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use binspool_capture::capture::{Config, EndPoint, StartPoint};
use binspool_capture::snapshot;
use binspool_capture::spool::SinkProfile;
use binspool_delivery::rules::MaskKey;
use binspool_io::host::Host;
use binspool_io::network::Tcp;
use binspool_io::report::LogFormat;
use binspool_io::text_file;
use binspool_io::units;
use binspool_io::url::ServerUrl;
use binspool_log::read::Delivery;
use binspool_log::storage::Retention;
use binspool_sinks::{RunOptions, SinkSection, Sinks};
use binspool_types::change::OnUnlogged;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use clap::Args;

use crate::commands::options::{BinlogOptions, DEFAULT_DIR, FormatOptions, TableOptions};
use crate::commands::source::SourceOptions;
use crate::entropy::entropy;
use crate::monitor;
use crate::settings::Settings;
use crate::sink::LeaseOptions;

const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(86_400);

#[derive(Args)]
pub struct RunArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    #[command(flatten)]
    source: SourceOptions,
    /// Where a new log starts: now (the default), earliest, FILE:POS or gtid:SET
    #[arg(long, value_name = "POINT")]
    from: Option<StartPoint>,
    /// Exit once this point is captured and delivered: end, FILE:POS or gtid:SET
    #[arg(long, value_name = "POINT")]
    until: Option<EndPoint>,
    #[command(flatten)]
    tables: TableOptions,
    /// Keep these columns' values out of the log. Repeatable
    #[arg(long, value_name = "DB.TABLE.COLUMN")]
    exclude_column: Vec<String>,
    /// Keep the statements that the server logs beside rows, for `history`
    #[arg(long)]
    keep_sql: bool,
    #[command(flatten)]
    binlog: BinlogOptions,
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// Where changes go besides the log: stdout, file:DIR, iceberg:DIR, or a URL of kafka, mysql, postgres, elasticsearch or https. Repeatable
    #[arg(long, value_name = "URL", help_heading = "Output")]
    sink: Vec<String>,
    /// The file with the secret for the `hash` masks in the rules of --config
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    mask_key_file: Option<PathBuf>,
    /// When stdout, files and Kafka get rows: committed, or eager for those of the open transaction too
    #[arg(
        long,
        value_name = "WHEN",
        default_value = "committed",
        help_heading = "Output"
    )]
    delivery: Delivery,
    #[command(flatten)]
    format: FormatOptions,
    #[command(flatten)]
    retention: RetentionOptions,
    /// Capture, but deliver only once the sinks' writer has been silent for --lease
    #[arg(long, help_heading = "Standby")]
    standby: bool,
    /// How long a writer may be silent before a standby takes its place
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_lease, help_heading = "Standby")]
    lease: Duration,
    /// Serve /metrics and /healthz at this address, such as 127.0.0.1:9474
    #[arg(long, value_name = "ADDR", help_heading = "Monitoring")]
    metrics: Option<monitor::ListenAddress>,
    /// How messages on standard error are written: plain or json
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "plain",
        help_heading = "Monitoring"
    )]
    pub log_format: LogFormat,
}

#[derive(Args)]
#[command(next_help_heading = "Snapshots")]
struct SnapshotOptions {
    /// Also copy the rows that exist, for each captured table that is not copied yet
    #[arg(long)]
    snapshot: bool,
    /// Capture the changes of these tables, but leave them out of --snapshot. Repeatable
    #[arg(long, value_name = "DB.TABLE")]
    snapshot_exclude: Vec<String>,
    /// Copy no more than this in a second, such as 10MiB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    snapshot_rate: Option<u64>,
    /// Read so many chunks at once, each on a connection of its own
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = parse_connections)]
    snapshot_connections: usize,
    /// On MySQL without GTIDs, allow shared locks on the rows of one chunk while it is read
    #[arg(long)]
    snapshot_locks: bool,
    /// When a table's rows change without row events, or a sink lacks some: copy it again, stop, or skip with a warning
    #[arg(long, value_name = "ACTION", default_value = "copy", value_parser = parse_on_unlogged)]
    on_unlogged: OnUnlogged,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let time = units::parse_time(text).map_err(|why| why.to_string())?;
    LEASES
        .contains(&time)
        .then_some(time)
        .ok_or_else(|| "expected a time from 1s to 1d".to_owned())
}

/// The key is the file's bytes, less any white space at the end and any mark that an editor has put in front.
fn read_mask_key(path: &Path) -> Result<MaskKey, Error> {
    let bytes = text_file::read_bytes("--mask-key-file", path)?;
    let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let refuse = |what| {
        Error::usage(
            format!("--mask-key-file {} {what}", path.display()),
            "Make a key with: openssl rand -hex 32",
        )
    };
    match line.trim_ascii_end() {
        [] => Err(refuse("is empty")),
        [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => Err(refuse(
            "is UTF-16, so its bytes are not the key that it shows",
        )),
        key => Ok(MaskKey::new(key)),
    }
}

fn parse_connections(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok();
    count
        .filter(|it| (1..=snapshot::MOST_CONNECTIONS).contains(it))
        .ok_or_else(|| format!("expected a number from 1 to {}", snapshot::MOST_CONNECTIONS))
}

fn parse_on_unlogged(word: &str) -> Result<OnUnlogged, &'static str> {
    match word.trim().to_ascii_lowercase().as_str() {
        "copy" => Ok(OnUnlogged::Copy),
        "stop" => Ok(OnUnlogged::Stop),
        "skip" => Ok(OnUnlogged::Skip),
        _ => Err("expected copy, stop or skip"),
    }
}

impl SnapshotOptions {
    fn of(self, captured: &Filter) -> Result<snapshot::SnapshotConfig, Error> {
        let copied = captured
            .clone()
            .without("--snapshot-exclude", &self.snapshot_exclude)?;
        if self.snapshot_rate == Some(0) {
            return Err(Error::usage(
                "at a --snapshot-rate of 0, nothing would be copied",
                "Give a size such as 10MiB, or leave the option out for no limit",
            ));
        }
        Ok(snapshot::SnapshotConfig {
            tables: self.snapshot.then_some(copied),
            may_lock: self.snapshot_locks,
            rate: self.snapshot_rate,
            connections: self.snapshot_connections,
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Retention")]
struct RetentionOptions {
    /// Keep delivered history this long, such as 12h or 30d; 7d by default
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    retain_time: Option<Duration>,
    /// Keep no more delivered history than this, such as 512MiB or 10GB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    retain_bytes: Option<u64>,
    /// Pause capture while the log is this large
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    max_bytes: Option<u64>,
}

/// The options, once they are known to make sense.
pub struct Plan {
    pub config: Config,
    pub url: ServerUrl,
    pub network: Tcp,
    pub dir: PathBuf,
    pub sinks: Sinks,
    /// `--name`.
    pub source_name: String,
    pub lease: LeaseOptions,
    pub metrics: Option<monitor::ListenAddress>,
}

impl RunArgs {
    pub fn plan(self, settings: &Settings) -> Result<Plan, Error> {
        let url = self.source.resolve(settings)?;
        let filter = self.tables.filter(&self.exclude_column)?;
        let on_unlogged = self.snapshot.on_unlogged;
        let snapshot = self.snapshot.of(&filter)?;
        let run = RunOptions {
            format: self.format.into(),
            delivery: self.delivery,
            dir: self.dir.clone(),
            ..RunOptions::default()
        };
        let sections: Vec<_> = self
            .sink
            .iter()
            .map(|it| SinkSection::of_url(it))
            .chain(settings.sinks.clone())
            .collect();
        let key = self
            .mask_key_file
            .as_deref()
            .map(read_mask_key)
            .transpose()?;
        let sinks = Sinks::parse(&sections, key.as_ref(), &run)?;
        if self.standby {
            sinks.require_fencing()?;
        }
        let hosts = url.hosts.iter().map(Host::to_string).collect();
        let config = Config {
            sinks: sinks
                .others
                .iter()
                .map(|sink| SinkProfile {
                    name: sink.name.clone(),
                    filter: sink.filter().clone(),
                    is_copy: sink.is_copy,
                })
                .collect(),
            on_unlogged,
            keeps_sql: self.keep_sql,
            rule_patterns: sinks
                .rules()
                .flat_map(|(.., rules)| rules.patterns().cloned())
                .collect(),
            wall_clock: monitor::wall_clock(),
            from: self.from,
            until: self.until,
            snapshot,
            filter,
            on_statement: self.binlog.on_statement,
            sinks_apply_edits: sinks.apply_edits(),
            schema_file: self.binlog.schema_file()?,
            retention: Retention {
                time: self.retention.retain_time.or(Retention::default().time),
                bytes: self.retention.retain_bytes,
                max_bytes: self.retention.max_bytes,
                sinks: sinks.others.len() + usize::from(sinks.stdout.is_some()),
            },
            ..Config::new(hosts, url.credentials(), entropy()?)
        };
        Ok(Plan {
            config,
            network: Tcp::new(&url)?,
            url,
            dir: self.dir,
            sinks,
            source_name: run.format.name,
            lease: LeaseOptions {
                time: self.lease,
                is_standby: self.standby,
            },
            metrics: self.metrics,
        })
    }
}
