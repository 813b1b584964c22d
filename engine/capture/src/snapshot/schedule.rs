//! What the snapshotter does between two transactions: it concludes one task, and plans the next.

use std::time::Duration;

use binspool_log::storage::{CopyChange, Copying};
use binspool_mysql::chunk::{ChunkRange, Scan};
use binspool_mysql::schema::{CopyPlan, Uncopyable};
use binspool_mysql::stream_error::StreamError;
use binspool_types::change::StatementKind;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::chunk_read::{ChunkRead, ReadFailure};
use super::chunk_sizer::ChunkSizer;
use super::context::SnapshotContext;
use super::queue::{active_copy, wants_copy_of};
use super::refusals::{check_keys, needs_gtids, no_key, unknown};
use super::task::{SnapshotTask, TableInfo, TaskGoal};
use super::watch::fit;
use super::{CurrentTable, SnapshotSettings, Snapshotter, records};
use crate::notice::Notice;

/// After the same failure this many times in a row, it counts as permanent.
const MAX_PERSISTENT_FAILURES: u32 = 3;
const MOST_KEYS_PER_SELECT: u64 = 256;

impl Snapshotter {
    /// `None` if there is nothing to do.
    pub(super) fn plan(
        &mut self,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Option<TaskGoal> {
        take_requests(context);
        if settings.options.tables.is_some() && !context.queue.is_listed {
            return Some(TaskGoal::List);
        }
        if let Some(copying) = active_copy(context.spool).cloned() {
            context.queue.waiting.remove(&copying.table);
            if !copying.scan.is_over || !copying.to_read_again.is_empty() {
                return Some(self.go_on_with(copying, context));
            }
            self.finish(copying, context);
        }
        while context
            .queue
            .waiting
            .first()
            .is_some_and(|table| !wants_copy_of(context.spool, table))
        {
            context.queue.waiting.pop_first();
        }
        let requested = context.spool.log.state.copies.requested.first();
        let table = requested.or(context.queue.waiting.first())?.clone();
        context.queue.next = Some(table.clone());
        Some(TaskGoal::Find { table, info: None })
    }

    fn go_on_with(&mut self, mut copying: Copying, context: &mut SnapshotContext<'_>) -> TaskGoal {
        context.queue.next = Some(copying.table.clone());
        if std::mem::take(&mut context.queue.is_redefined) {
            self.current_table = None;
        }
        let current_table = self
            .current_table
            .as_ref()
            .filter(|current_table| current_table.table == copying.table);
        let Some((current_table, mut plan)) =
            current_table.zip(plan_of(&copying.table, context).ok())
        else {
            return TaskGoal::Find {
                table: copying.table,
                info: None,
            };
        };
        plan.layout.name.clone_from(&current_table.name);
        plan.has_unpadded_chars = current_table.has_unpadded_chars;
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
        // A row to read again may change during every read, so such rows wait until they fill half their budget.
        let range = if scan.is_over || !fit(&to_read_again, context.watch.budget / 2) {
            let count = current_table.sizer.rows.min(MOST_KEYS_PER_SELECT) as usize;
            ChunkRange::Again(to_read_again.into_iter().take(count).collect())
        } else if scan.after.is_some() && scan.up_to.is_none() {
            ChunkRange::Last
        } else {
            ChunkRange::Next {
                scan,
                limit: current_table.sizer.rows,
            }
        };
        TaskGoal::Read(Box::new(ChunkRead::new(
            plan,
            range,
            current_table.sizer.most_bytes(),
        )))
    }

    fn finish(&mut self, copying: Copying, context: &mut SnapshotContext<'_>) {
        let Copying {
            table,
            rows,
            is_marked,
            ..
        } = copying;
        let current_table = self
            .current_table
            .take()
            .filter(|current_table| current_table.table == table);
        let name = current_table.map_or(table.clone(), |current_table| current_table.name);
        if is_marked {
            records::mark_copy(
                context.appendable(),
                StatementKind::CopyEnd,
                name.clone(),
                self.server_id,
                CopyChange::Done(table),
            );
        } else {
            records::change_copies(context.appendable(), vec![CopyChange::Done(table)]);
        }
        context
            .spool
            .notices
            .push_back(Notice::Copied { table: name, rows });
    }

    pub(super) fn conclude(
        &mut self,
        task: SnapshotTask,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let has_met_ddl = task.ddl_count != context.queue.ddl_count;
        match task.goal {
            TaskGoal::List => Ok(complete_list(context)?),
            TaskGoal::Find { table, info } => match (info, plan_of(&table, context)) {
                (Some(info), Ok(plan)) => {
                    let is_watched = active_copy(context.spool).is_some_and(|it| it.table == table);
                    context.queue.is_redefined |= has_met_ddl && !is_watched;
                    self.begin(info, &plan, now, settings, context)
                }
                _ if has_met_ddl => Ok(()),
                (Some(_), Err(Uncopyable::Unknown(why))) => {
                    if context.queue.first_discovery_for(&table) {
                        return Err(StreamError::UnknownTable(Box::new(table), why));
                    }
                    refuse(unknown(&table, &why), table, context)
                }
                (Some(_), Err(Uncopyable::NoKey)) => refuse(no_key(&[&table]), table, context),
                (None, _) => {
                    decline(table, "the user sees no such table; if there is one, grant SELECT on it and start again".into(), context);
                    Ok(())
                }
            },
            TaskGoal::Read(reading) => {
                let concluded = self.commit(*reading, now, settings, context);
                context.spool.log.waiting_chunk = None;
                concluded
            }
        }
    }

    fn begin(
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
            let is_marked = context.spool.log.state.copies.requested.contains(&table);
            // Meanwhile DDL has created the table anew, or given its name to a table that is already copied.
            if !is_marked && !wants_copy_of(context.spool, &table) {
                return Ok(());
            }
            let began = CopyChange::Began(Copying {
                table: table.clone(),
                is_marked,
                key_columns: plan.key_columns(),
                scan: Scan::default(),
                to_read_again: Default::default(),
                rows: 0,
            });
            context.watch.forget_prepared();
            if is_marked {
                records::mark_copy(
                    context.appendable(),
                    StatementKind::CopyBegin,
                    name.clone(),
                    self.server_id,
                    began,
                );
            } else {
                records::change_copies(context.appendable(), vec![began]);
            }
        }
        let rows = resumed.unwrap_or(0);
        context.spool.notices.push_back(Notice::Copying {
            table: name.clone(),
            rows,
            estimate,
        });
        let sizer = ChunkSizer::new(
            context.spool.log.segment_size(),
            context.watch.budget,
            settings.options.rate,
        );
        self.current_table = Some(CurrentTable {
            table,
            name,
            estimate,
            has_unpadded_chars,
            sizer,
            since: (now, rows),
        });
        self.persistent_failures = 0;
        Ok(())
    }

    fn commit(
        &mut self,
        mut reading: ChunkRead,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let window = context
            .watch
            .window
            .take()
            .filter(|window| !window.is_unsure);
        let (Some(mut copying), Some(current_table)) =
            (active_copy(context.spool).cloned(), &mut self.current_table)
        else {
            return Ok(());
        };
        let settled = match (window, reading.failure.take()) {
            (None, _) => None,
            (Some(window), None) => reading.settle(window, &mut copying, context.watch.budget),
            (_, Some(ReadFailure::Persistent(error)))
                if self.persistent_failures + 1 >= MAX_PERSISTENT_FAILURES =>
            {
                return refuse(error, copying.table, context);
            }
            (_, Some(failure)) => {
                current_table.sizer.shrink();
                self.persistent_failures +=
                    u32::from(matches!(failure, ReadFailure::Persistent(_)));
                let (ReadFailure::Transient(reason)
                | ReadFailure::Persistent(Error { cause: reason, .. })) = failure;
                let delay = self.back_off(now, settings);
                context
                    .spool
                    .notices
                    .push_back(Notice::CopyDelayed { reason, delay });
                return Ok(());
            }
        };
        let Some(left_out) = settled else {
            current_table.sizer.shrink();
            self.back_off(now, settings);
            context.spool.notices.push_back(Notice::ChunkDiscarded);
            return Ok(());
        };
        let [first, last] = reading.times.unwrap_or([now; 2]);
        if matches!(reading.range, ChunkRange::Next { .. }) {
            current_table
                .sizer
                .adapt(reading.rows(), reading.bytes, last.saturating_sub(first));
        }
        self.paused_until = first + current_table.sizer.time_for(reading.bytes);
        let is_unchanged = active_copy(context.spool) == Some(&copying);
        context.spool.notices.push_back(Notice::ChunkCommitted {
            left_out: left_out.len(),
            to_read_again: copying.to_read_again.len(),
        });
        records::commit_chunk(
            context.appendable(),
            reading.rows(),
            reading.digest(&left_out),
            left_out,
            CopyChange::Advanced(copying),
        );
        if is_unchanged {
            self.back_off(now, settings);
        } else {
            (self.failed_tasks, self.persistent_failures, self.timeouts) = (0, 0, 0);
        }
        Ok(())
    }
}

fn plan_of(table: &TableName, context: &SnapshotContext<'_>) -> Result<CopyPlan, Uncopyable> {
    CopyPlan::new(
        table,
        &context.spool.log.state.catalog,
        context.spool.dialect,
        &context.spool.policy.filter,
    )
}

fn take_requests(context: &mut SnapshotContext<'_>) {
    for request in std::mem::take(&mut context.queue.requests) {
        let named = request
            .tables
            .iter()
            .map(|table| context.spool.dialect.stored_table(table));
        let (tables, others): (Vec<_>, _) =
            named.partition(|table| context.spool.policy.filter.captures(table));
        for table in others {
            let why = "--include or --exclude leaves it out".into();
            context
                .spool
                .notices
                .push_back(Notice::NotCopied { table, why });
        }
        records::change_copies(
            context.appendable(),
            vec![CopyChange::Requested {
                number: request.number,
                tables,
            }],
        );
    }
}

/// Adds the tables that the binlog has shown, and refuses at once what would be refused later.
fn complete_list(context: &mut SnapshotContext<'_>) -> Result<(), Error> {
    let catalog = &context.spool.log.state.catalog;
    let wanted: Vec<_> = catalog
        .table_names()
        .filter(|it| wants_copy_of(context.spool, it))
        .collect();
    check_keys(&wanted, catalog)?;
    context.queue.waiting.extend(wanted);
    context.queue.is_listed = true;
    Ok(())
}

/// What `--snapshot` cannot do ends the run. A `resnapshot` must not, since a restart would meet it again.
fn refuse(
    error: Error,
    table: TableName,
    context: &mut SnapshotContext<'_>,
) -> Result<(), StreamError> {
    if wants_copy_of(context.spool, &table) {
        return Err(error.into());
    }
    decline(table, format!("{}. {}", error.cause, error.remedy), context);
    Ok(())
}

fn decline(table: TableName, why: String, context: &mut SnapshotContext<'_>) {
    let copies = &context.spool.log.state.copies;
    let is_current = copies.current.as_ref().is_some_and(|it| it.table == table);
    let is_asked_for = is_current || copies.requested.contains(&table);
    if is_asked_for {
        records::change_copies(
            context.appendable(),
            vec![CopyChange::Declined(table.clone())],
        );
    }
    context.queue.waiting.remove(&table);
    if is_asked_for || context.spool.log.state.catalog.names(&table) {
        context
            .spool
            .notices
            .push_back(Notice::NotCopied { table, why });
    }
}
