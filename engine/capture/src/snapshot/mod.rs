//! Copies the rows that tables hold into the log, chunk by chunk, while the binlog goes on.
//!
//! Every task runs the same way. It begins between two transactions, and queries the server on the
//! snapshot's own connection. It then asks where the binlog ends, and concludes once capture has
//! passed that point. By then the log has every change and all DDL that the answer could reflect.

mod chunk_read;
mod chunk_sizer;
mod chunk_writer;
mod config;
mod connection;
mod context;
mod intake;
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

use binspool_mysql::stream_error::StreamError;
use binspool_mysql::wire::{Credentials, Reply, Tls};
use binspool_types::error::Malformed;
use binspool_types::row::TableName;

use self::chunk_read::ReadFlow;
pub use self::chunk_sizer::ChunkSizer;
pub use self::config::{SnapshotConfig, SnapshotSettings};
pub use self::connection::ConnectionAction;
use self::connection::SnapshotConnection;
pub use self::context::SnapshotContext;
use self::queue::active_copy;
pub use self::request::{RepairedRows, Request, RowRepair, Wishes};

use self::task::{SnapshotTask, TaskGoal, TaskStep};
pub use self::tracker::{SnapshotEffects, SnapshotTracker};
use crate::notice::Notice;
use crate::spool::Spool;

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
    pub actions: Vec<ConnectionAction>,
    connection: Option<SnapshotConnection>,
    task: Option<SnapshotTask>,
    /// No query is sent before this time.
    paused_until: Duration,
    /// Consecutive tasks that failed or were discarded. It sets the backoff.
    failed_tasks: u32,
    /// How many of those failed in a way that a retry may not mend.
    persistent_failures: u32,
    /// How many of those timed out.
    timeouts: u32,
    /// Whether the connection may have a transaction open.
    is_pinning: bool,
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
    /// Drops the current task. After the dump has ended, another server may answer.
    pub fn interrupt(&mut self, context: Option<&mut SnapshotContext<'_>>) {
        self.hang_up();
        self.task = None;
        if let Some(context) = context {
            context.release_tail();
            (context.watch.window, context.spool.log.waiting_chunk) = (None, None);
            (context.watch.pin, context.chunk.stop_at) = (None, None);
        }
    }

    fn hang_up(&mut self) {
        self.is_pinning = false;
        if self.connection.take().is_some() {
            self.actions.clear();
            self.actions.push(ConnectionAction::Disconnect);
        }
    }

    /// `has_tail` says whether the snapshot may append to the log now.
    pub fn wake_at(&self, settings: SnapshotSettings<'_>, has_tail: bool) -> Option<Duration> {
        let asks = self.task.as_ref().is_none_or(SnapshotTask::has_query);
        match self.deadline(settings, has_tail) {
            None if asks && self.paused_until > Duration::ZERO => Some(self.paused_until),
            deadline => deadline,
        }
    }

    fn deadline(&self, settings: SnapshotSettings<'_>, has_tail: bool) -> Option<Duration> {
        let since = self.connection.as_ref()?.waiting_since?;
        // A SELECT may have to scan many deleted rows, and each try starts over, so the timeout doubles.
        Some(
            since
                + match self.is_blocked(has_tail) {
                    true => settings.tail_timeout,
                    false => settings.silence * (1 << self.timeouts.min(5)),
                },
        )
    }

    fn is_blocked(&self, has_tail: bool) -> bool {
        self.task.as_ref().is_some_and(SnapshotTask::is_receiving) && !has_tail
    }

    pub fn wants_bytes(&self, has_tail: bool) -> bool {
        self.connection
            .as_ref()
            .is_some_and(SnapshotConnection::is_open)
            && !self.is_blocked(has_tail)
    }

    /// Does what is due. Call it only while the dump feeds the log.
    pub fn drive(
        &mut self,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        if self
            .deadline(settings, context.has_tail())
            .is_some_and(|at| now >= at)
        {
            if self.is_blocked(context.has_tail()) {
                // The server holds a read view open for the chunk, so the chunk may not wait long.
                self.interrupt(Some(context));
                context.spool.notices.push_back(Notice::ChunkDiscarded);
            } else {
                self.timeouts += 1;
                self.fail(now, "the server has not answered".into(), settings, context);
            }
        }
        if let Some(task) = &mut self.task {
            task.reach_view(context);
        }
        if let Some(task) = self
            .task
            .take_if(|it| it.is_caught_up(context) && context.acquire_tail())
        {
            let concluded = self.conclude(task, now, settings, context);
            if concluded.is_ok() {
                context.note_snapshot_done();
            }
            context.release_tail();
            (context.watch.pin, context.chunk.stop_at) = (None, None);
            if std::mem::take(&mut self.is_pinning)
                && let Some(connection) = &mut self.connection
            {
                connection.end_transaction(now, &mut self.actions);
            }
            concluded?;
        }
        if now < self.paused_until {
            return Ok(());
        }
        self.paused_until = Duration::ZERO;
        // After a repair, the transaction numbers that were cut are kept for the refetched transactions.
        if self.task.is_none() && context.spool.log.left_to_refetch().is_none() {
            if context.queue.has_work(context.spool) && context.acquire_tail() {
                self.task = self
                    .plan(settings, context)
                    .map(|goal| SnapshotTask::begin(goal, context));
                context.note_snapshot_done();
                // The binlog must not pass a view before its place is known.
                self.is_pinning = self.task.as_ref().is_some_and(|it| it.pin().is_some());
                if !self.is_pinning {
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

    fn ask(&mut self, now: Duration, context: &SnapshotContext<'_>) {
        let Some(task) = self.task.as_mut().filter(|it| it.has_query()) else {
            return;
        };
        match &mut self.connection {
            None => {
                self.connection = Some(SnapshotConnection::new(now));
                self.actions.push(ConnectionAction::Connect);
            }
            Some(connection) if connection.waiting_since.is_none() => {
                task.ask(connection, context);
                connection.waiting_since = Some(now);
                self.actions.push(ConnectionAction::Send(std::mem::take(
                    &mut connection.outbox,
                )));
            }
            Some(_) => {}
        }
    }

    pub fn handle_connected(&mut self, now: Duration, credentials: &Credentials, tls: Tls) {
        if let Some(connection) = &mut self.connection {
            connection.open(now, credentials, tls);
        }
    }

    /// Drops the current task, and tries it again after a backoff.
    pub fn fail(
        &mut self,
        now: Duration,
        reason: String,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) {
        if self.task.is_some() {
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
        (self.failed_tasks, self.paused_until) = (self.failed_tasks.saturating_add(1), now + delay);
        delay
    }

    /// Consumes `input`, unless rows have to wait for the log.
    pub fn feed(
        &mut self,
        now: Duration,
        input: &mut &[u8],
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        while let Some(connection) = &mut self.connection {
            connection.waiting_since = connection.waiting_since.and(Some(now));
            let after_rows = self
                .task
                .as_ref()
                .map_or(TaskStep::End, SnapshotTask::after_rows);
            if let Some(SnapshotTask {
                goal: TaskGoal::Read(reading),
                step,
                is_sent,
                ..
            }) = &mut self.task
                && reading.is_receiving()
            {
                let flow = reading.receive(
                    input,
                    &mut connection.client,
                    connection.server_id,
                    context,
                )?;
                if reading.bytes > 0 {
                    reading.times.get_or_insert([now; 2])[1] = now;
                }
                if flow == ReadFlow::Waiting {
                    break;
                }
                reading.stop_receiving();
                if reading.failure.is_some() {
                    context.release_tail();
                } else {
                    context.chunk.close(context.spool)?;
                }
                if flow == ReadFlow::CutShort {
                    (*step, *is_sent) = (after_rows, false);
                    self.hang_up();
                    break;
                }
            }
            let reply = connection.receive(input, &mut self.actions, context.spool)?;
            self.server_id = connection.server_id;
            match (reply, &mut self.task) {
                (None, _) => break,
                (Some(reply), Some(task)) if task.is_sent => {
                    // After a refusal, the statements that were sent with this one would still be answered.
                    let is_done = matches!(reply, Reply::Done(_)) && task.step != TaskStep::Open;
                    let is_completed = matches!(reply, Reply::Completed(_));
                    let pause = task.handle(reply, connection, settings, context)?;
                    if is_done || is_completed && !task.is_sent {
                        connection.waiting_since = None;
                        self.paused_until = pause.map_or(Duration::ZERO, |pause| now + pause);
                    } else if !task.is_sent {
                        self.hang_up();
                    }
                }
                _ => return Err(Malformed("a reply comes that nothing asked for").into()),
            }
        }
        Ok(())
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
