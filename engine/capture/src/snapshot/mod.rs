//! Copies the rows that tables hold into the log, chunk by chunk, while the binlog goes on.
//!
//! Every task runs the same way. It begins between two transactions, and queries the server on the
//! snapshot's main connection. It then asks where the binlog ends, and concludes once capture has
//! passed that point. By then the log has every change and all DDL that the answer could reflect.

mod chunk_read;
mod chunk_sizer;
mod chunk_writer;
mod config;
mod connection;
mod context;
mod group;
mod intake;
mod lane;
mod parallel;
mod parent_watch;
mod pin;
mod queue;
mod records;
mod refusals;
mod request;
mod row_repair;
mod schedule;
mod task;
mod tracker;
mod watch;

use std::time::Duration;

use binspool_log::storage::Retention;
use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Credentials, Tls};
use binspool_types::row::TableName;

pub use self::chunk_sizer::ChunkSizer;
pub use self::config::{MOST_CONNECTIONS, SnapshotConfig, SnapshotSettings};
pub use self::connection::ConnectionAction;
pub(crate) use self::connection::UNASKED;
pub use self::context::SnapshotContext;
use self::lane::SnapshotLane;
use self::queue::active_copy;
pub use self::request::{RepairedRows, Request, RowRepair, Wishes};
use self::task::{SnapshotTask, TaskStep};
pub use self::tracker::{SnapshotEffects, SnapshotTracker};
use crate::notice::Notice;
use crate::spool::Spool;

/// The lane that runs every task. The extra lanes only read further chunks for it.
pub const MAIN: usize = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotProgress {
    /// The table that is being copied.
    pub table: Option<TableName>,
    pub rows: u64,
    /// The server's estimate of the table's rows.
    pub estimate: Option<u64>,
    pub time_left: Option<Duration>,
    /// The tables that wait, and the one that is being copied.
    pub tables_left: u64,
    /// The first of those that `--snapshot` has yet to begin.
    pub next_tables: Vec<TableName>,
}

#[derive(Default)]
pub struct Snapshotter {
    lanes: Vec<SnapshotLane>,
    /// There has been work for more than the main lane.
    wants_extra_lanes: bool,
    has_lost_extra_lane: bool,
    /// No query is sent before this time.
    paused_until: Duration,
    /// Consecutive tasks that failed or were discarded. It sets the backoff.
    failed_tasks: u32,
    /// How many of those failed in a way that a retry may not mend.
    persistent_failures: u32,
    /// How many of those timed out.
    timeouts: u32,
    current_table: Option<CurrentTable>,

    /// The `server_id` that the last connection found.
    server_id: u32,
}

/// What the server has said of the table that is being copied.
struct CurrentTable {
    table: TableName,
    /// The table's name in the server's own letter case.
    name: TableName,
    estimate: Option<u64>,
    has_unpadded_chars: bool,
    sizer: ChunkSizer,
    /// When this process began to copy the table, and how many rows were copied by then.
    since: (Duration, u64),
    needs_locks: bool,
    /// How many reads in a row the binlog has overtaken, and how often the copy went back to its start.
    setbacks: u32,
    restarts: u32,
    /// The rows that the copy had when it last went on.
    rows: u64,
}

impl Snapshotter {
    pub fn new(options: &SnapshotConfig) -> Self {
        let lanes = (0..options.connections.max(1)).map(|_| SnapshotLane::default());
        Self {
            lanes: lanes.collect(),
            ..Self::default()
        }
    }

    /// What the driver must do, each with the number of its lane.
    pub fn take_actions(&mut self) -> impl Iterator<Item = (usize, ConnectionAction)> {
        let lanes = self.lanes.iter_mut().enumerate();
        lanes.flat_map(|(number, lane)| lane.actions.drain(..).map(move |it| (number, it)))
    }

    /// Drops the current task. After the dump has ended, another server may answer.
    pub fn interrupt(&mut self, context: Option<&mut SnapshotContext<'_>>) {
        self.hang_up();
        self.lanes.iter_mut().for_each(|it| it.task = None);
        if let Some(context) = context {
            context.end_task();
        }
    }

    fn hang_up(&mut self) {
        self.wants_extra_lanes = false;
        self.lanes.iter_mut().for_each(SnapshotLane::hang_up);
    }

    /// `has_tail` says whether the snapshot may append to the log now.
    pub fn wake_at(&self, settings: SnapshotSettings<'_>, has_tail: bool) -> Option<Duration> {
        let asks = self.lanes[MAIN]
            .task
            .as_ref()
            .is_none_or(SnapshotTask::has_query);
        let pause_end = (asks
            && self.paused_until > Duration::ZERO
            && self.deadline(MAIN, settings, has_tail).is_none())
        .then_some(self.paused_until);
        let lanes = 0..self.lanes.len();
        let deadlines = lanes.filter_map(|lane| self.deadline(lane, settings, has_tail));
        deadlines.chain(pause_end).min()
    }

    fn deadline(
        &self,
        lane: usize,
        settings: SnapshotSettings<'_>,
        has_tail: bool,
    ) -> Option<Duration> {
        let lane = &self.lanes[lane];
        let since = lane.connection.as_ref()?.waiting_since?;
        // A SELECT may have to scan many deleted rows, and each try starts over, so the timeout doubles.
        Some(
            since
                + match lane.needs_tail() && !has_tail {
                    true => settings.tail_timeout,
                    false => settings.silence * (1 << self.timeouts.min(5)),
                },
        )
    }

    /// False while another lane's rows are open at the log's tail.
    fn may_write(&self, lane: usize) -> bool {
        let holder = self.lanes.iter().position(SnapshotLane::holds_tail);
        holder.is_none_or(|it| it == lane)
    }

    pub fn wants_bytes(&self, lane: usize, has_tail: bool) -> bool {
        self.lanes.get(lane).is_some_and(|it| {
            it.connection.as_ref().is_some_and(|it| it.is_open())
                && (!it.needs_tail() || has_tail && self.may_write(lane))
        })
    }

    /// Does what is due. Call it only while the dump feeds the log.
    pub fn drive(
        &mut self,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        self.check_deadlines(now, settings, context);
        self.share_ranges();
        let main = &mut self.lanes[MAIN];
        if let Some(task) = &mut main.task {
            task.reach_view(context);
        }
        if let Some(task) = main
            .task
            .take_if(|it| it.is_caught_up(context) && context.acquire_tail())
        {
            let concluded = self.conclude(task, now, settings, context);
            if concluded.is_ok() {
                context.note_snapshot_done();
            }
            context.end_task();
            let main = &mut self.lanes[MAIN];
            if std::mem::take(&mut main.is_pinning)
                && let Some(connection) = &mut main.connection
            {
                connection.end_transaction(now, &mut main.actions);
            }
            concluded?;
        }
        if now < self.paused_until {
            return Ok(());
        }
        self.paused_until = Duration::ZERO;
        // After a repair, the transaction numbers that were cut are kept for the refetched transactions.
        if self.lanes[MAIN].task.is_none() && context.spool.log.left_to_refetch().is_none() {
            if context.queue.has_work(context.spool) && context.acquire_tail() {
                let task = self
                    .plan(settings, context)
                    .map(|goal| SnapshotTask::begin(goal, context));
                context.note_snapshot_done();
                // The binlog must not pass a view before its place is known.
                let is_pinning = task.as_ref().is_some_and(|it| it.pin().is_some());
                (self.lanes[MAIN].task, self.lanes[MAIN].is_pinning) = (task, is_pinning);
                if !is_pinning {
                    context.release_tail();
                }
            }
            if !context.queue.has_work(context.spool) {
                // The transaction that the snapshot has waited for may have dropped its table.
                context.release_tail();
                self.hang_up();
            }
        }
        self.ask(now, context);
        Ok(())
    }

    fn check_deadlines(
        &mut self,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) {
        for lane in 0..self.lanes.len() {
            // Waiting for another lane's long row is no fault of the server's.
            if self.lanes[lane].needs_tail()
                && !self.may_write(lane)
                && let Some(connection) = &mut self.lanes[lane].connection
            {
                connection.waiting_since = Some(now);
            }
        }
        for lane in 0..self.lanes.len() {
            self.request_tail(context);
            let has_tail = context.has_tail();
            if self
                .deadline(lane, settings, has_tail)
                .is_none_or(|at| now < at)
            {
                continue;
            }
            if self.lanes[lane].needs_tail() && !has_tail {
                // The server holds a read view open for the chunk, so the chunk may not wait long.
                self.interrupt(Some(context));
                context.spool.notices.push_back(Notice::ChunkDiscarded);
            } else {
                self.timeouts += u32::from(lane == MAIN);
                self.fail(
                    now,
                    lane,
                    "the server has not answered".into(),
                    settings,
                    context,
                );
            }
        }
    }

    /// A lane that releases the tail gives it to the binlog, also while other lanes wait for it.
    fn request_tail(&self, context: &mut SnapshotContext<'_>) {
        if self.lanes.iter().any(SnapshotLane::needs_tail) {
            context.chunk.request_tail();
        }
    }

    fn ask(&mut self, now: Duration, context: &SnapshotContext<'_>) {
        let Some(step) = self.lanes[MAIN].task.as_ref().map(|it| it.step.clone()) else {
            return;
        };
        self.connect_extra_lanes(now);
        let (main, extra) = self.lanes.split_at_mut(1);
        if !matches!(step, TaskStep::Visibility | TaskStep::XaVisibility) {
            extra.iter_mut().for_each(|it| it.ask(now, context));
        }
        // The binlog's end must lie past all that any of the chunks reflects.
        if step != TaskStep::End || !extra.iter().any(SnapshotLane::is_busy) {
            main[MAIN].ask(now, context);
        }
    }

    pub fn handle_connected(
        &mut self,
        now: Duration,
        lane: usize,
        credentials: &Credentials,
        tls: Tls,
    ) {
        if let Some(connection) = &mut self.lanes[lane].connection {
            connection.open(now, credentials, tls);
        }
    }

    /// The main lane's task is tried again after a backoff. An extra lane loses only its own chunk.
    pub fn fail(
        &mut self,
        now: Duration,
        lane: usize,
        reason: String,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) {
        if lane != MAIN {
            if self.lanes[lane].needs_tail() && self.may_write(lane) {
                context.release_tail();
            }
            let lost = &mut self.lanes[lane];
            lost.hang_up();
            (lost.task, lost.retry_at) = (None, now + settings.backoff.longest);
            self.request_tail(context);
            if !std::mem::replace(&mut self.has_lost_extra_lane, true) {
                context
                    .spool
                    .notices
                    .push_back(Notice::FewerConnections(reason));
            }
            return;
        }
        if self.lanes[MAIN].task.is_some() {
            let delay = self.back_off(now, settings);
            context
                .spool
                .notices
                .push_back(Notice::CopyDelayed { reason, delay });
        }
        self.interrupt(Some(context));
    }

    fn back_off(&mut self, now: Duration, settings: SnapshotSettings<'_>) -> Duration {
        let delay = settings.backoff.after(self.failed_tasks);
        self.failed_tasks = self.failed_tasks.saturating_add(1);
        self.paused_until = self.paused_until.max(now + delay);
        delay
    }

    /// Consumes `input`, unless rows have to wait for the log.
    pub fn feed(
        &mut self,
        now: Duration,
        lane: usize,
        input: &mut &[u8],
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let may_write = self.may_write(lane);
        if let Some(pause) = self.lanes[lane].feed(now, input, may_write, settings, context)? {
            self.paused_until = now + pause;
        }
        if let Some(connection) = &self.lanes[MAIN].connection {
            self.server_id = connection.server_id;
        }
        Ok(())
    }

    fn new_sizer(
        &self,
        settings: SnapshotSettings<'_>,
        context: &SnapshotContext<'_>,
    ) -> ChunkSizer {
        let log = &context.spool.log;
        // Chunks that wait cannot be freed, so together they must stay well below `--max-bytes`.
        let share = Retention {
            max_bytes: log
                .retention
                .max_bytes
                .map(|max| max / self.lanes.len() as u64),
            ..log.retention
        };
        ChunkSizer::new(
            share.segment_size(log.segment_size()),
            context.watch.budget,
            settings.options.rate,
        )
    }

    /// `None` if there is nothing to copy.
    pub fn progress(
        &self,
        now: Duration,
        tracker: &SnapshotTracker,
        spool: &Spool,
    ) -> Option<SnapshotProgress> {
        let current = active_copy(spool);
        let current_table = self
            .current_table
            .as_ref()
            .filter(|current_table| current.is_some_and(|it| it.table == current_table.table));
        let rows = current.map_or(0, |it| it.rows);
        let estimate = current_table.and_then(|current_table| current_table.estimate);
        let time_left = current_table
            .zip(estimate)
            .and_then(|(current_table, estimate)| {
                let (since, earlier_rows) = current_table.since;
                let left =
                    u128::from(estimate.checked_sub(rows)?) * now.saturating_sub(since).as_millis();
                let millis = left.checked_div(rows.checked_sub(earlier_rows)?.into())?;
                Some(Duration::from_millis(millis.try_into().ok()?))
            });
        let waiting = tracker.tables_waiting(spool);
        tracker.has_work(spool).then(|| SnapshotProgress {
            table: current.map(|it| it.table.clone()),
            rows,
            estimate,
            time_left,
            next_tables: tracker.first_waiting(spool),
            tables_left: waiting as u64 + u64::from(current.is_some()),
        })
    }
}
