//! What the snapshotter does between two transactions: it concludes one task, and plans the next.

use std::time::Duration;

use binspool_log::storage::{CopyChange, Copying};
use binspool_mysql::chunk::ChunkRange;
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::stream_error::StreamError;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::simulation::{self, RareStep, Window};

use super::chunk_read::{ChunkRead, ReadFailure};
use super::context::SnapshotContext;
use super::pin::PinMethod;
use super::queue::{active_copy, new_copy, next_table, wants_copy_of};
use super::refusals::{needs_gtids, refuse, refuse_unseen, unknown};
use super::task::{SnapshotTask, TableInfo, TaskGoal};
use super::watch::{ChangedKeys, fit};
use super::{CurrentTable, SnapshotSettings, Snapshotter, records};
use crate::notice::Notice;

/// After the same failure this many times in a row, it counts as permanent.
const MAX_PERSISTENT_FAILURES: u32 = 3;
const MOST_KEYS_PER_SELECT: u64 = 256;
/// After so many setbacks, a table that cascades reach is copied in one piece.
const MOST_SETBACKS: u32 = 8;
/// A view that the binlog has spoiled costs little, so this many are tried without a pause.
const QUICK_VIEWS: u32 = 500;

impl Snapshotter {
    /// `None` if there is nothing to do.
    pub(super) fn plan(
        &mut self,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Option<TaskGoal> {
        context.take_requests();
        if settings.options.tables.is_some() && !context.queue.is_listed {
            return Some(TaskGoal::List);
        }
        if let Some(copying) = active_copy(context.spool).cloned() {
            if copying.audience.is_empty() {
                context.queue.waiting.remove(&copying.table);
            }
            if !copying.scan.is_over || !copying.to_read_again.is_empty() {
                return Some(self.go_on_with(copying, settings, context));
            }
            self.finish(copying, context);
        }
        if let Some(copying) = context.take_row_repair() {
            return Some(self.go_on_with(copying, settings, context));
        }
        while context
            .queue
            .waiting
            .first()
            .is_some_and(|table| !wants_copy_of(context.spool, table))
        {
            context.queue.waiting.pop_first();
        }
        let table = next_table(context.queue, context.spool)?;
        context.queue.next = Some(table.clone());
        Some(
            match self
                .described(&table, context)
                .filter(|plan| needs_pin(&table, plan, context))
            {
                Some(plan) => self.pinned_read(plan, settings),
                None => self
                    .plan_small_tables(&table, settings, context)
                    .unwrap_or(TaskGoal::Find { table, info: None }),
            },
        )
    }

    /// `None` if the server has to be asked about the table first.
    fn described(
        &mut self,
        table: &TableName,
        context: &mut SnapshotContext<'_>,
    ) -> Option<CopyPlan> {
        if std::mem::take(&mut context.queue.is_redefined) {
            self.current_table = None;
        }
        let current_table = self
            .current_table
            .as_ref()
            .filter(|it| it.table == *table)?;
        let mut plan = plan_of(table, context).ok()?;
        plan.layout.name.clone_from(&current_table.name);
        plan.has_unpadded_chars = current_table.has_unpadded_chars;
        Some(plan)
    }

    fn pinned_read(&self, plan: CopyPlan, settings: SnapshotSettings<'_>) -> TaskGoal {
        let wants_locks = |it: &CurrentTable| {
            it.needs_locks || settings.options.may_lock && it.setbacks > QUICK_VIEWS
        };
        let method = match &self.current_table {
            _ if !plan.has_read_views => PinMethod::Quiet,
            Some(table) if wants_locks(table) => PinMethod::Locks,
            _ => PinMethod::View,
        };
        let mut reading = ChunkRead::new(plan, ChunkRange::Whole, u64::MAX);
        reading.pin = Some(method);
        TaskGoal::Read(Box::new(reading))
    }

    fn go_on_with(
        &mut self,
        mut copying: Copying,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> TaskGoal {
        context.queue.next = Some(copying.table.clone());
        let (Some(plan), Some(current_table)) = (
            self.described(&copying.table, context),
            &mut self.current_table,
        ) else {
            return TaskGoal::Find {
                table: copying.table,
                info: None,
            };
        };
        current_table.restarts +=
            u32::from(std::mem::replace(&mut current_table.rows, copying.rows) > copying.rows);
        let is_overrun = current_table.setbacks + current_table.restarts >= MOST_SETBACKS
            && !context
                .spool
                .log
                .state
                .catalog
                .cascading_ancestors(&copying.table)
                .is_empty();
        if is_overrun
            || needs_pin(&copying.table, &plan, context)
            || simulation::takes(RareStep::Pin)
        {
            return self.pinned_read(plan, settings);
        }
        if copying.key_columns != plan.key_columns() {
            copying.restart();
            copying.key_columns = plan.key_columns();
            records::change_copies(
                context.appendable(),
                vec![CopyChange::Advanced(copying.clone())],
            );
        }
        let Copying {
            scan,
            to_read_again,
            ..
        } = copying;
        let (rows, mut most_bytes) = (current_table.sizer.rows, current_table.sizer.most_bytes());
        // A row to read again may change during every read, so such rows wait until they fill half their budget.
        let range = if scan.is_over || !fit(&to_read_again, context.watch.budget / 2) {
            let count = rows.min(MOST_KEYS_PER_SELECT) as usize;
            ChunkRange::Again(to_read_again.into_iter().take(count).collect())
        } else if scan.after.is_some() && scan.up_to.is_none() {
            ChunkRange::Last
        } else if scan.up_to.is_some()
            && let lanes @ 2.. = self.free_lanes()
        {
            most_bytes = u64::MAX;
            ChunkRange::Bounds {
                scan,
                spacing: rows,
                count: lanes as u64 - 1,
            }
        } else {
            ChunkRange::Next { scan, limit: rows }
        };
        TaskGoal::Read(Box::new(ChunkRead::new(plan, range, most_bytes)))
    }

    pub(super) fn finish(&mut self, copying: Copying, context: &mut SnapshotContext<'_>) {
        let current_table = self
            .current_table
            .take()
            .filter(|it| it.table == copying.table);
        let (name, rows) = (
            current_table.map_or(copying.table.clone(), |it| it.name),
            copying.rows,
        );
        let notice = (!copying.is_row_repair).then(|| Notice::Copied {
            table: name.clone(),
            rows,
        });
        records::mark_end(context.appendable(), copying, name, self.server_id);
        context.spool.notices.extend(notice);
    }

    pub(super) fn conclude(
        &mut self,
        task: SnapshotTask,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let has_met_ddl = task.ddl_count != context.queue.ddl_count;
        if task.pin().is_none() {
            self.keep_to_rate(&task, settings, context);
        }
        let extra: Vec<_> = self
            .lanes
            .iter_mut()
            .filter_map(|it| Some(it.task.take()?.goal))
            .collect();
        match task.goal {
            TaskGoal::List => {
                complete_list(context);
                Ok(())
            }
            TaskGoal::Find { table, info } => match (info, plan_of(&table, context)) {
                (Some(info), Ok(plan)) => {
                    let is_watched = active_copy(context.spool).is_some_and(|it| it.table == table);
                    context.queue.is_redefined |= has_met_ddl && !is_watched;
                    self.begin(info, &plan, now, settings, context)
                }
                _ if has_met_ddl => Ok(()),
                (Some(_), Err(why)) => {
                    if context.queue.first_discovery_for(&table) {
                        return Err(StreamError::UnknownTable(Box::new(table), why));
                    }
                    refuse(unknown(&table, &why), table, context)
                }
                (None, _) => refuse_unseen(table, context),
            },
            TaskGoal::Read(reading) if reading.pin.is_some() => {
                self.commit_whole(*reading, now, settings, context)
            }
            TaskGoal::Read(reading) => self.commit(*reading, extra, now, settings, context),
            goal @ TaskGoal::Small { .. } => {
                self.commit_small_tables([goal].into_iter().chain(extra), now, settings, context)
            }
        }
    }

    /// Pauses for all that the task's lanes have read, whether or not it commits.
    fn keep_to_rate(
        &mut self,
        main: &SnapshotTask,
        settings: SnapshotSettings<'_>,
        context: &SnapshotContext<'_>,
    ) {
        let tasks = self
            .lanes
            .iter()
            .filter_map(|it| it.task.as_ref())
            .chain([main]);
        let readings = tasks.filter_map(SnapshotTask::reading);
        let bytes = readings.clone().map(|it| it.bytes + it.bounds_bytes).sum();
        if let Some(first) = readings.filter_map(|it| Some(it.times?[0])).min() {
            self.paused_until = first + self.new_sizer(settings, context).time_for(bytes);
        }
    }

    pub(super) fn begin(
        &mut self,
        info: TableInfo,
        plan: &CopyPlan,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let TableInfo {
            name,
            estimate,
            needs_locks,
            has_unpadded_chars,
        } = info;
        let table = plan.layout.name.clone();
        if needs_locks && !settings.options.may_lock {
            return refuse(needs_gtids(), table, context);
        }
        let resumed = active_copy(context.spool)
            .filter(|it| it.table == table)
            .map(|it| it.rows);
        if resumed.is_none() {
            // Meanwhile DDL has created the table anew, or given its name to another table.
            let Some(copying) = new_copy(&table, plan, context.spool) else {
                return Ok(());
            };
            if !needs_pin(&table, plan, context) {
                context.watch.forget_prepared();
                records::mark_begin(
                    context.appendable(),
                    copying,
                    name.clone(),
                    false,
                    self.server_id,
                );
            }
        }
        let rows = resumed.unwrap_or(0);
        if !active_copy(context.spool).is_some_and(|it| it.is_row_repair) {
            context.spool.notices.push_back(Notice::Copying {
                table: name.clone(),
                rows,
                estimate,
            });
        }
        let sizer = self.new_sizer(settings, context);
        self.current_table = Some(CurrentTable {
            table,
            name,
            estimate,
            has_unpadded_chars,
            sizer,
            since: (now, rows),
            needs_locks,
            setbacks: 0,
            restarts: 0,
            rows,
        });
        self.persistent_failures = 0;
        Ok(())
    }

    /// Commits the main lane's chunk, and then those of the `extra` lanes as long as they leave no gap.
    pub(super) fn commit(
        &mut self,
        mut reading: ChunkRead,
        extra: Vec<TaskGoal>,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let window = context
            .watch
            .window
            .take()
            .filter(|window| !window.is_unsure)
            .map(ChangedKeys::into_last_changes);
        let (Some(mut copying), Some(current_table)) =
            (active_copy(context.spool).cloned(), &mut self.current_table)
        else {
            return Ok(());
        };
        let budget = context.watch.budget;
        let settled = match (&window, reading.failure.take()) {
            (None, _) => None,
            (Some(window), None) => reading.settle(window, &mut copying, budget),
            (_, Some(failure)) => {
                current_table.sizer.shrink();
                return self.handle_read_failure(failure, copying.table, now, settings, context);
            }
        };
        let (Some(changed), Some(left_out)) = (window, settled) else {
            current_table.sizer.shrink();
            current_table.setbacks += 1;
            self.back_off(now, settings);
            context.spool.notices.push_back(Notice::ChunkDiscarded);
            return Ok(());
        };
        current_table.setbacks = 0;
        let [first, last] = reading.times.unwrap_or([now; 2]);
        if matches!(reading.range, ChunkRange::Next { .. }) {
            current_table
                .sizer
                .adapt(reading.rows(), reading.bytes, last.saturating_sub(first));
        }
        let is_unchanged = active_copy(context.spool) == Some(&copying);
        commit_settled(&reading, &left_out, &copying, false, context);
        for goal in extra {
            if let TaskGoal::Read(next) = goal
                && next.failure.is_none()
                && next.follows(&copying)
            {
                let Some(left_out) = next.settle(&changed, &mut copying, budget) else {
                    break;
                };
                commit_settled(&next, &left_out, &copying, true, context);
            }
        }

        if is_unchanged {
            self.back_off(now, settings);
        } else {
            (self.failed_tasks, self.persistent_failures, self.timeouts) = (0, 0, 0);
        }
        Ok(())
    }

    /// A pinned copy begins, gets its rows and ends at one point of the log.
    fn commit_whole(
        &mut self,
        mut reading: ChunkRead,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let (Some(pin), Some(current_table)) = (context.watch.pin.take(), &mut self.current_table)
        else {
            return Ok(());
        };
        let resumed = active_copy(context.spool)
            .filter(|it| it.table == pin.table)
            .cloned();
        let Some(mut copying) =
            resumed.or_else(|| new_copy(&pin.table, &reading.plan, context.spool))
        else {
            return Ok(());
        };
        if pin.is_spoiled {
            current_table.setbacks += 1;
            if current_table.setbacks > QUICK_VIEWS || reading.pin != Some(PinMethod::View) {
                let delay = self.back_off(now, settings);
                let reason = format!(
                    "{} can only be copied in one piece, and has changed during each try",
                    pin.table
                );
                context
                    .spool
                    .notices
                    .push_back(Notice::CopyDelayed { reason, delay });
            }
            return Ok(());
        }
        if let Some(failure) = reading.failure.take() {
            return self.handle_read_failure(failure, pin.table, now, settings, context);
        }
        simulation::enter(Window::PinnedCopy);
        copying.restart();
        copying.key_columns = reading.plan.key_columns();
        // Without a key, only the markers tell a reader which rows the copy replaces.
        copying.is_marked |= copying.key_columns.is_empty();
        // Beginning anew also meets a request that has come meanwhile.
        let copies = &context.spool.log.state.copies;
        copying.is_marked |= copying.audience.is_empty() && copies.awaits(&pin.table, None);
        copying.is_first &=
            !copies.awaits(&pin.table, None) && copies.owed_to(&pin.table).next().is_none();
        copying.is_row_repair = false;
        let (name, rows) = (current_table.name.clone(), reading.rows());
        context.watch.forget_prepared();
        records::mark_begin(
            context.appendable(),
            copying.clone(),
            name,
            rows == 0,
            self.server_id,
        );
        (copying.scan.is_over, copying.rows) = (true, rows);
        records::commit_chunk(context.appendable(), &reading, &[], copying.clone());
        self.finish(copying, context);

        (self.failed_tasks, self.persistent_failures, self.timeouts) = (0, 0, 0);
        Ok(())
    }

    fn handle_read_failure(
        &mut self,
        failure: ReadFailure,
        table: TableName,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        self.persistent_failures += u32::from(matches!(failure, ReadFailure::Persistent(_)));
        let reason = match failure {
            ReadFailure::Persistent(error)
                if self.persistent_failures >= MAX_PERSISTENT_FAILURES =>
            {
                return refuse(error, table, context);
            }
            ReadFailure::Transient(reason)
            | ReadFailure::Persistent(Error { cause: reason, .. }) => reason,
        };
        let delay = self.back_off(now, settings);
        context
            .spool
            .notices
            .push_back(Notice::CopyDelayed { reason, delay });
        Ok(())
    }
}

fn commit_settled(
    reading: &ChunkRead,
    left_out: &[u32],
    copying: &Copying,
    is_extra: bool,
    context: &mut SnapshotContext<'_>,
) {
    context.spool.notices.push_back(Notice::ChunkCommitted {
        parts: reading.parts.len(),
        left_out: left_out.len(),
        to_read_again: copying.to_read_again.len(),
        is_extra,
    });
    records::commit_chunk(context.appendable(), reading, left_out, copying.clone());
}

pub(super) fn plan_of(
    table: &TableName,
    context: &SnapshotContext<'_>,
) -> Result<CopyPlan, String> {
    let (catalog, filter) = (
        &context.spool.log.state.catalog,
        &context.spool.policy.filter,
    );
    let plan = CopyPlan::new(table, catalog, context.spool.dialect, filter)?;
    let names: Vec<_> = plan.layout.columns.iter().map(|it| &*it.name).collect();
    catalog
        .check_patterns_of(table, &names, filter)
        .map_err(|error| error.cause)?;
    Ok(plan)
}

/// In a cycle of foreign keys, a cascade would pass through rows that a copy does not have yet.
pub(super) fn needs_pin(table: &TableName, plan: &CopyPlan, context: &SnapshotContext<'_>) -> bool {
    plan.layout.key.is_empty()
        || context
            .spool
            .log
            .state
            .catalog
            .cascading_ancestors(table)
            .contains(table)
}

/// Adds the tables that the binlog has shown.
fn complete_list(context: &mut SnapshotContext<'_>) {
    let tables = context.spool.log.state.catalog.table_names();
    context
        .queue
        .waiting
        .extend(tables.filter(|it| wants_copy_of(context.spool, it)));
    context.queue.is_listed = true;
}
