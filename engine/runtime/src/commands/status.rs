//! `binspool status`: what the log holds, and what `run` last said.

use std::path::{Path, PathBuf};

use binspool_io::directory::{Access, Directory, blame};
use binspool_io::report::printable;
use binspool_io::stdout::print_text;
use binspool_io::{data_dir, units};
use binspool_log::storage::{self, LogFailure};
use binspool_types::error::Error;
use clap::Args;
use serde::Serialize;

use super::options::DEFAULT_DIR;
use crate::monitor::{
    self, CaptureState, Incident, OpenTransactionView, ReaderStatus, SnapshotStatus,
};
use crate::skips::SkipFolder;

#[derive(Args)]
pub struct StatusArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Users read this as JSON, so its field names are fixed.
#[derive(Serialize)]
struct Report {
    running: bool,
    state: CaptureState,
    stuck: Option<String>,
    host: Option<String>,
    file: Option<String>,
    pos: Option<u64>,
    gtids: Option<String>,
    last_commit_ts_ms: Option<u64>,
    lag_seconds: Option<u64>,
    lag_bytes: Option<u64>,
    first_txn: u64,
    next_txn: u64,
    changes: u64,
    log_bytes: u64,
    open_transaction: Option<OpenTransactionView>,
    prepared_xa: usize,
    snapshot: Option<SnapshotStatus>,
    copied_tables: usize,
    readers: Vec<ReaderStatus>,
    last_error: Option<Incident>,
}

pub fn run(StatusArgs { dir, json }: StatusArgs) -> Result<(), Error> {
    data_dir::require_log(&dir)?;
    let now = monitor::wall_clock();
    let report = Report::read(&dir, now).map_err(|failure| blame(&dir, failure.into()))?;
    print_text(&if json {
        serde_json::to_string(&report).expect("text and numbers are always JSON") + "\n"
    } else {
        report.text(now)
    })
}

impl Report {
    fn read(dir: &Path, now: u64) -> Result<Self, LogFailure> {
        let mut disk = Directory::new(dir, Access::Read);
        let summary = storage::summary(&mut disk)?.ok_or(LogFailure::NoMark)?;
        let (running, said) = monitor::read_status_file(dir);
        let source = summary.source.as_ref();
        let mut report = Self {
            running,
            state: if running {
                CaptureState::Opening
            } else {
                CaptureState::Stopped
            },
            stuck: None,
            host: said.as_ref().map(|view| view.host.clone()),
            file: source.map(|source| source.file.clone()),
            pos: source.map(|source| source.place.offset),
            gtids: source.map(|source| source.gtids.to_string()),
            last_commit_ts_ms: Some(u64::from(summary.last_commit_time) * 1000)
                .filter(|&time| time > 0),
            lag_seconds: None,
            lag_bytes: None,
            first_txn: summary.first_txn,
            next_txn: summary.mark.next_txn,
            changes: summary.total_changes,
            log_bytes: summary.bytes,
            open_transaction: (!running && summary.uncommitted_bytes > 0).then_some(
                OpenTransactionView {
                    bytes: summary.uncommitted_bytes,
                    total_bytes: None,
                    changes: None,
                },
            ),
            prepared_xa: summary.prepared_xa,
            snapshot: SnapshotStatus::in_log(&summary.copies),
            copied_tables: summary.copies.done.len(),
            readers: monitor::readers(&mut disk, &summary.mark)?,
            last_error: said.as_ref().and_then(|view| view.last_error.clone()),
        };
        let sinks = said.as_ref().map_or(&[][..], |view| &view.sinks);
        let waiting = said
            .iter()
            .filter_map(|view| view.snapshot.as_ref())
            .flat_map(|it| &it.next_tables);
        for reader in &mut report.readers {
            reader.add(sinks, running);
            if reader.kind == "sink" {
                reader.skipped = SkipFolder::new(dir, &reader.name).count();
            }
            reader.add_unfinished(&summary.copies, waiting.clone());
        }
        if let Some(view) = said.filter(|_| running) {
            report.state = view.state;
            match view.silence(now) {
                Some(silence) => report.stuck = Some(silence),
                None => {
                    (report.lag_seconds, report.lag_bytes) = (view.lag_seconds, view.lag_bytes);
                    (report.stuck, report.open_transaction) = (view.stuck, view.open);
                    report.snapshot = view.snapshot;
                }
            }
        }
        Ok(report)
    }

    fn text(&self, now: u64) -> String {
        let mut text = String::new();
        let mut line = |label: &str, value: Option<String>| {
            text.extend(value.map(|value| format!("{label:<13}{}\n", printable(&value))));
        };
        let ago = |ts_ms: u64| format!("{} ago", units::time(now.saturating_sub(ts_ms / 1000)));
        let stuck = self.stuck.as_ref().map(|why| format!(": {why}"));
        line(
            "state",
            Some(self.state.name() + &stuck.unwrap_or_default()),
        );
        line("source", self.host.clone());
        let position = self.file.as_ref().zip(self.pos);
        line(
            "position",
            position.map(|(file, pos)| format!("{file}:{pos}")),
        );
        line(
            "gtids",
            self.gtids.clone().filter(|gtids| !gtids.is_empty()),
        );
        line("last commit", self.last_commit_ts_ms.map(ago));
        let lag_bytes = self
            .lag_bytes
            .map(|bytes| format!(", {}", units::size(bytes)));
        line(
            "lag",
            self.lag_seconds
                .map(|lag| units::time(lag) + &lag_bytes.unwrap_or_default()),
        );
        let held = match self.next_txn.saturating_sub(1) {
            last if last >= self.first_txn => format!("txn {} to {last}", self.first_txn),
            _ => "no transaction".to_owned(),
        };
        line(
            "log",
            Some(format!("{}, {held}", units::size(self.log_bytes))),
        );
        line(
            "transaction",
            self.open_transaction
                .as_ref()
                .map(OpenTransactionView::describe),
        );
        line(
            "prepared XA",
            (self.prepared_xa > 0).then(|| self.prepared_xa.to_string()),
        );
        line(
            "copying",
            self.snapshot.as_ref().map(SnapshotStatus::describe),
        );
        line(
            "copied",
            (self.copied_tables > 0).then(|| units::counted(self.copied_tables as u64, "table")),
        );
        for reader in &self.readers {
            let place = match reader.next_txn.zip(reader.lag_transactions) {
                Some((_, 0)) if !reader.filling.is_empty() => "being filled".to_owned(),
                Some((_, 0)) => "up to date".to_owned(),
                Some((next_txn, lag)) => format!("at txn {next_txn}, {lag} behind"),
                None => "its cursor is damaged".to_owned(),
            };
            let state = reader
                .state
                .map(|state| format!(", {}", state.words()))
                .unwrap_or_default();
            line(
                reader.kind,
                Some(format!("{}: {place}{state}", reader.name)),
            );
            line(
                "  not whole",
                (!reader.filling.is_empty()).then(|| reader.filling.join(", ")),
            );
            line(
                "  skipped",
                (reader.skipped > 0).then(|| reader.skipped.to_string()),
            );
            line(
                "  changed",
                (reader.changed_values > 0).then(|| {
                    format!(
                        "{} values that its target cannot hold",
                        reader.changed_values
                    )
                }),
            );
            let error = reader.last_error.as_ref();
            line(
                "  its error",
                error.map(|error| format!("{}: {}", ago(error.ts_ms), error.message)),
            );
        }
        let error = self.last_error.as_ref();
        line(
            "last error",
            error.map(|error| format!("{}: {}", ago(error.ts_ms), error.message)),
        );
        text
    }
}
