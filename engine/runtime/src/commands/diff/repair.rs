//! `--repair`: asks capture to deliver rows again, and runs one if there is none.

use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use binspool_capture::capture::Config;
use binspool_capture::snapshot::{RepairedRows, RowRepair};
use binspool_delivery::diff::{Difference, DifferenceKind};
use binspool_io::network::Tcp;
use binspool_mysql::schema::CopyPlan;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use tokio::sync::watch;

use super::progress::{RunProgress, keeps_copy};
use crate::background::wait_out;
use crate::commands::run::{Plan, serve};
use crate::entropy::entropy;
use crate::monitor::{self, CaptureState};
use crate::requests::{PostedRepair, unwritable};
use crate::signals::{self, Signals};

/// What capture keeps in memory of the rows that it has to read again.
const MOST_KEYS: usize = 1000;
const MOST_KEY_BYTES: usize = 64 << 10;

/// The requests for one table.
pub struct TableRepair<'a> {
    dir: &'a Path,
    sink: &'a str,
    table: &'a TableName,
    /// `None` once the whole table has to be copied.
    rows: Option<RepairedRows>,
    key_bytes: usize,
}

impl<'a> TableRepair<'a> {
    pub fn whole(dir: &'a Path, sink: &'a str, table: &'a TableName) -> Self {
        Self {
            dir,
            sink,
            table,
            rows: None,
            key_bytes: 0,
        }
    }

    /// Where many of a table's rows differ, a copy is faster.
    pub fn of_rows(
        dir: &'a Path,
        sink: &'a str,
        plan: &'a CopyPlan,
        [differing, all]: [u64; 2],
    ) -> Self {
        let is_few = differing <= (MOST_KEYS as u64).max(all / 4);
        let rows = is_few.then(|| RepairedRows {
            key_columns: plan.key_columns(),
            ..RepairedRows::default()
        });
        Self {
            rows,
            ..Self::whole(dir, sink, &plan.layout.name)
        }
    }

    pub fn add(
        &mut self,
        difference: Difference<'_>,
        progress: &mut RunProgress<'_>,
    ) -> Result<(), Error> {
        let (Some(rows), Some(key)) = (&mut self.rows, difference.key) else {
            self.rows = None;
            return Ok(());
        };
        self.key_bytes += key.size();
        rows.keys.push(key);
        rows.extra.extend(
            (difference.kind == DifferenceKind::Extra)
                .then(|| String::from_utf8_lossy(difference.id).into_owned()),
        );
        if rows.keys.len() < MOST_KEYS && self.key_bytes < MOST_KEY_BYTES {
            Ok(())
        } else {
            self.post(progress)
        }
    }

    /// Returns once the log has the request.
    pub fn post(&mut self, progress: &mut RunProgress<'_>) -> Result<(), Error> {
        if self.rows.as_ref().is_some_and(|it| it.keys.is_empty()) {
            return Ok(());
        }
        let id = u128::from_le_bytes(entropy()?) as u64 | 1;
        let repair = RowRepair {
            id,
            sink: self.sink.to_owned(),
            table: self.table.clone(),
            rows: self.rows.clone(),
        };
        let _posted =
            PostedRepair::new(self.dir, &repair).map_err(|error| unwritable(self.dir, &error))?;
        if let Some(rows) = &mut self.rows {
            (rows.keys, rows.extra, self.key_bytes) = (Vec::new(), Vec::new(), 0);
        }
        progress
            .await_state(|state| state.copies.last_row_repair == id)
            .map(drop)
    }
}

/// A `run` inside this process, for the sinks that are compared.
pub struct OwnRun {
    stop: watch::Sender<()>,
    thread: JoinHandle<Result<(), Error>>,
}

impl OwnRun {
    pub fn start(plan: &Plan) -> Result<Self, Error> {
        if plan.lease.is_standby {
            return Err(Error::usage(
                "no `run` runs in this directory, and another process may be the sinks' writer",
                "Repair with the directory of the process that delivers",
            ));
        }
        let mut sinks = plan.sinks.clone();
        sinks.stdout = None;
        sinks.others.retain(|it| keeps_copy(it));
        let own = Plan {
            config: Config {
                from: None,
                until: None,
                ..plan.config.clone()
            },
            url: plan.url.clone(),
            network: Tcp::new(&plan.url)?,
            dir: plan.dir.clone(),
            sinks,
            source_name: plan.source_name.clone(),
            lease: plan.lease,
            metrics: None,
        };
        let ((stop, stopped), began) = (watch::channel(()), monitor::wall_clock());
        let run = Self {
            stop,
            thread: thread::spawn(move || signals::run(serve(own, Signals::Thread(stopped), None))),
        };
        // Until its first status is written, the file holds that of the run before.
        let is_up = || matches!(monitor::read_status_file(&plan.dir), (true, Some(view)) if view.time >= began && view.state == CaptureState::Streaming);
        wait_out(Duration::from_secs(3600), || {
            is_up() || run.thread.is_finished()
        });
        match run.thread.is_finished() {
            true => run.finish().and(Err(Error::transient(
                "capture has ended at once",
                "Run `binspool run` to see why",
            ))),
            false => Ok(run),
        }
    }

    pub fn finish(self) -> Result<(), Error> {
        drop(self.stop);
        self.thread.join().expect("capture has panicked")
    }
}
