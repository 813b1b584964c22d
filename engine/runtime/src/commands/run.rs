//! `binspool run`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::thread::{self, Thread};
use std::time::Duration;

use binspool_capture::capture::{Config, EndPoint, StartPoint, Status};
use binspool_capture::notice::Notice;
use binspool_capture::snapshot::{self, Request, Wishes};
use binspool_capture::spool::SinkProfile;
use binspool_io::directory::{Access, Directory};
use binspool_io::flag::Flag;
use binspool_io::host::Host;
use binspool_io::network::{Protocol, Tcp};
use binspool_io::report::{self, LogFormat};
use binspool_io::url::ServerUrl;
use binspool_io::{data_dir, units};
use binspool_log::read::Delivery;
use binspool_log::storage::{CursorOwner, Mark, Retention};
use binspool_sinks::{RunOptions, Sinks};
use binspool_types::change::OnUnlogged;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use clap::Args;

use super::options::{BinlogOptions, DEFAULT_DIR, FormatOptions, TableOptions};
use super::source::SourceOptions;
use crate::background::Worker;
use crate::disk_thread::DiskThread;
use crate::driver::{self, Alarm, Observer};
use crate::entropy::entropy;
use crate::first_contact;
use crate::monitor::{self, Monitor};
use crate::requests::Requests;
use crate::settings::Settings;
use crate::signals::{self, Signals};
use crate::sink::{self, PrintJob, SinkThreads, WishBoard};
use crate::watchdog::Watchdog;

const MOST_ROUNDS: u32 = 16;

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
    #[command(flatten)]
    binlog: BinlogOptions,
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// Where changes go besides the log: stdout, file:DIR, kafka://HOST, mysql://USER@HOST or elasticsearch://HOST. Repeatable
    #[arg(long, value_name = "URL", help_heading = "Output")]
    sink: Vec<String>,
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
    /// On MySQL without GTIDs, allow shared locks on the rows of one chunk while it is read
    #[arg(long)]
    snapshot_locks: bool,
    /// When a table's rows change without row events, or a sink lacks some: copy it again, stop, or skip with a warning
    #[arg(long, value_name = "ACTION", default_value = "copy", value_parser = parse_on_unlogged)]
    on_unlogged: OnUnlogged,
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
    metrics: Option<monitor::ListenAddress>,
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
        };
        let sinks = Sinks::parse(&self.sink, &run)?;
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
            metrics: self.metrics,
        })
    }
}

pub fn run(options: RunArgs, settings: &Settings) -> Result<(), Error> {
    let mut plan = options.plan(settings)?;
    signals::block_on(async |mut signals| {
        let sinks = plan.sinks.others.iter().filter_map(|sink| sink.server());
        tokio::select! {
            verified = first_contact::verify(sinks.chain([(&plan.url, Protocol::MySql)])) => verified?,
            () = signals.received() => return Ok(()),
        }
        let _lock = data_dir::claim(&plan.dir)?;
        tokio::select! {
            resumed = sink::resume(&plan.sinks.others, &plan.dir, &mut plan.config) => resumed?,
            () = signals.received() => return Ok(()),
        }
        let listener = match &plan.metrics {
            Some(address) => Some(monitor::listen(address).await?),
            None => None,
        };
        let prints_to_terminal = plan.sinks.stdout.is_some() && io::stdout().is_terminal();
        let shows_progress = report::can_show_progress() && !prints_to_terminal;
        let monitor = Monitor::start(&plan.dir, &plan.config, listener, shows_progress);
        sink::warn_of_idle_cursors(&plan.sinks, &plan.dir);
        let result = capture_until_whole(plan, &monitor, signals).await;
        monitor.finish(&result).await;
        result
    })
}

/// A sink may find only at the end of the log that it lacks a table. Capture then starts again to copy that.
async fn capture_until_whole(
    mut plan: Plan,
    monitor: &Monitor,
    mut signals: Signals,
) -> Result<(), Error> {
    let board = WishBoard::default();
    for _ in 0..MOST_ROUNDS {
        let is_cut_short = capture(&plan, monitor, &board, &mut signals).await?;
        if is_cut_short || plan.config.until != Some(EndPoint::End) || board.is_empty() {
            return Ok(());
        }
        plan.config.from = None;
        plan.config.wall_clock = monitor::wall_clock();
    }
    Err(Error::transient(
        "the source keeps changing in ways that call for new copies, so some tables are not whole yet",
        "Run again, or without --until",
    ))
}

/// Says whether a signal or a closed pipe has ended it.
async fn capture(
    plan: &Plan,
    monitor: &Monitor,
    board: &WishBoard,
    signals: &mut Signals,
) -> Result<bool, Error> {
    let capture_ended = Flag::default();
    let mut sink = plan.sinks.stdout.clone().map(|(format, delivery)| {
        let job = PrintJob {
            owner: Some(CursorOwner::Sink("stdout".into())),
            delivery,
            ..PrintJob::new(&plan.dir, format)
        };
        let capture_ended = capture_ended.clone();
        // Capture unparks it at each commit.
        Worker::spawn(move |stop| {
            job.run(&capture_ended, stop, |_| {
                thread::park_timeout(Duration::from_millis(500))
            })
        })
    });
    let threads = SinkThreads::start(&plan.sinks.others, &plan.dir, &plan.config, monitor, board);
    let mut observer = RunObserver {
        sinks: threads
            .threads()
            .chain(sink.as_ref().map(Worker::thread))
            .collect(),
        monitor,
        requests: Requests::new(&plan.dir),
        board,
        wishes: Wishes::new(),
        watchdog: Watchdog::new(&plan.dir),
    };
    let (mut is_signalled, mut sink_result) = (false, None);
    let stop = async {
        tokio::select! {
            () = signals.received() => is_signalled = true,
            Some(result) = async { Some(sink.as_mut()?.ended().await) } => sink_result = Some(result),
        }
    };
    let mut disk = DiskThread::spawn(Directory::new(&plan.dir, Access::Write));
    let captured = tokio::select! {
        biased;
        // First, since a busy capture uses up the task's turn and would starve it.
        never = monitor.probe(&plan.network) => match never {},
        captured = driver::drive(plan.config.clone(), &plan.network, &mut disk, &mut observer, stop) => captured,
    };

    let captured = observer
        .watchdog
        .check()
        .and(captured.map_err(|error| plan.network.explain(error)));

    // What was committed before a failure is still delivered.
    capture_ended.set();
    threads.capture_ended(captured.is_err());
    observer.wake_sinks();
    // The end of stdout, as at a closed pipe, ends the run like a signal.
    let mut is_cut_short = is_signalled || sink_result.is_some();
    let delivered = match (sink_result, sink) {
        (Some(result), _) => result,
        (None, Some(sink)) if is_signalled => sink.stop().await,
        (None, Some(sink)) => {
            let stop = async {
                signals.received().await;
                is_cut_short = true;
            };
            sink.join(stop).await
        }
        (None, None) => Ok(()),
    };
    let stop = async {
        if !is_cut_short {
            signals.received().await;
            is_cut_short = true;
        }
    };
    let joined = threads.join(stop).await;
    captured.and(delivered).and(joined).map(|()| is_cut_short)
}

struct RunObserver<'a> {
    sinks: Vec<Thread>,
    monitor: &'a Monitor,
    requests: Requests,
    board: &'a WishBoard,
    /// What capture was last told.
    wishes: Wishes,
    watchdog: Watchdog,
}

impl RunObserver<'_> {
    fn wake_sinks(&self) {
        self.sinks.iter().for_each(Thread::unpark);
    }
}

impl Observer for RunObserver<'_> {
    fn notice(&mut self, notice: &Notice) {
        crate::notices::report(notice);
    }

    fn committed(&mut self, mark: &Mark) {
        self.wake_sinks();
        self.watchdog.committed(mark);
    }

    fn alarm(&mut self) -> Option<Alarm> {
        self.watchdog
            .check()
            .err()
            .map(Alarm::Fail)
            .or_else(|| self.monitor.take_finding().map(Alarm::Reconnect))
    }

    fn requests(&mut self) -> Option<Vec<Request>> {
        self.requests.look()
    }

    fn wishes(&mut self) -> Option<Wishes> {
        let wishes = self.board.wishes();
        (std::mem::replace(&mut self.wishes, wishes.clone()) != wishes).then_some(wishes)
    }

    fn status(&mut self, status: Status) {
        self.monitor.update(status);
    }
}
