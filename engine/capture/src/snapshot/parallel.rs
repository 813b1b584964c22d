//! Reads several chunks at once: the next key ranges of one table, or small tables whole.
//!
//! The main lane's task spans them all. It checks what the server shows before any is read, and asks
//! where the binlog ends after the last. They then commit in order, as if one lane had read them.

use std::time::Duration;

use binspool_mysql::chunk::{ChunkRange, Scan};
use binspool_mysql::stream_error::StreamError;
use binspool_types::row::TableName;

use super::chunk_read::ChunkRead;
use super::config::SnapshotSettings;
use super::context::SnapshotContext;
use super::lane::SnapshotLane;
use super::queue::{active_copy, due_tables, is_due};
use super::schedule::{needs_pin, plan_of};
use super::task::{SnapshotTask, TaskGoal, TaskStep};
use super::watch::ChangedKeys;
use super::{MAIN, Snapshotter};
use crate::notice::Notice;

/// For each lane, so many waiting tables are considered.
const CANDIDATES_PER_LANE: usize = 4;
/// A key range may have grown by this share since its bounds were read, and still fit its chunk.
const RANGE_GROWTH: u64 = 8;

impl Snapshotter {
    /// How many lanes can take a chunk now. The others are connected for later.
    pub(super) fn free_lanes(&mut self) -> usize {
        // After a failure, one lane reads alone until a chunk has committed.
        if self.failed_tasks > 0 || !self.lanes[MAIN].can_read_in_parallel() {
            return 1;
        }
        self.wants_extra_lanes = true;
        1 + self.free_extra_lanes().count()
    }

    fn free_extra_lanes(&mut self) -> impl Iterator<Item = &mut SnapshotLane> {
        let extra = self.lanes.iter_mut().skip(1);
        extra.filter(|it| it.task.is_none() && it.can_read_in_parallel())
    }

    pub(super) fn connect_extra_lanes(&mut self, now: Duration) {
        for lane in self.lanes.iter_mut().skip(1) {
            if self.wants_extra_lanes && lane.connection.is_none() && now >= lane.retry_at {
                lane.connect(now);
            }
        }
    }

    /// Once the main lane has read the bounds, gives it the first range and each extra lane a later one.
    pub(super) fn share_ranges(&mut self) {
        let lanes = 1 + self.free_extra_lanes().count();
        let (Some(task), Some(table)) = (&mut self.lanes[MAIN].task, &self.current_table) else {
            return;
        };
        let is_answered = task.step == TaskStep::End && !task.is_sent;
        let Some(found) = task
            .reading_mut()
            .filter(|it| is_answered && it.failure.is_none())
        else {
            return;
        };
        let ChunkRange::Bounds { scan, spacing, .. } = found.range.clone() else {
            return;
        };
        let (plan, bounds_bytes, most_bytes) =
            (found.plan.clone(), found.bytes, table.sizer.most_bytes());
        let bounds = std::mem::take(&mut found.bounds).into_iter();
        let bounds: Vec<_> = bounds.take(lanes - 1).map(Some).collect();
        let starts = [scan.after].into_iter().chain(bounds.clone());
        let ends = bounds
            .into_iter()
            .map(|end| (end, spacing + 1 + spacing / RANGE_GROWTH));
        let mut readings =
            starts
                .zip(ends.chain([(scan.up_to, spacing)]))
                .map(|(after, (up_to, limit))| {
                    let scan = Scan {
                        after,
                        up_to,
                        is_over: false,
                    };
                    let range = ChunkRange::Next { scan, limit };
                    Box::new(ChunkRead::new(plan.clone(), range, most_bytes))
                });
        if let Some(mut first) = readings.next() {
            first.bounds_bytes = bounds_bytes;
            (task.goal, task.step) = (TaskGoal::Read(first), TaskStep::Goal);
        }
        for (lane, reading) in self.free_extra_lanes().zip(readings) {
            lane.task = Some(SnapshotTask::extra(TaskGoal::Read(reading)));
        }
    }

    /// Gives `first` to the main lane, and the tables after it to the extra ones. `None` if it must be read alone.
    pub(super) fn plan_small_tables(
        &mut self,
        first: &TableName,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Option<TaskGoal> {
        let (queue, spool) = (&*context.queue, &*context.spool);
        let has_others = due_tables(queue, spool).any(|it| it != first);
        if !has_others || queue.tried_together.contains(first) {
            return None;
        }
        let (lanes, sizer) = (self.free_lanes(), self.new_sizer(settings, context));
        let mut chosen = Vec::new();
        let others = due_tables(queue, spool).take(lanes * CANDIDATES_PER_LANE);
        for table in [first].into_iter().chain(others) {
            if chosen.len() == lanes || chosen.iter().any(|(it, _)| it == table) {
                continue;
            }
            let parents = spool.log.state.catalog.cascading_ancestors(table);
            let may_begin = !queue.tried_together.contains(table)
                && !parents.iter().any(|it| is_due(queue, spool, it));
            match plan_of(table, context) {
                Ok(plan) if may_begin && !needs_pin(table, &plan, context) => {
                    chosen.push((table.clone(), plan));
                }
                _ if table == first => return None,
                _ => {}
            }
        }
        if chosen.len() < 2 {
            return None;
        }
        context.queue.tried_together = chosen.iter().map(|(it, _)| it.clone()).collect();
        context.watch.unchanged_tables = context.queue.tried_together.clone();
        let mut goals = chosen.into_iter().map(|(table, plan)| {
            let range = ChunkRange::Next {
                scan: Scan::default(),
                limit: sizer.most_rows(),
            };
            let reading = Box::new(ChunkRead::new(plan, range, sizer.most_bytes()));
            TaskGoal::Small {
                table,
                info: None,
                reading,
            }
        });
        let main = goals.next();
        for (lane, goal) in self.free_extra_lanes().zip(goals) {
            lane.task = Some(SnapshotTask::extra(goal));
        }
        main
    }

    /// No copy had begun when these were read, so only a table that the binlog has not touched since can use its rows.
    pub(super) fn commit_small_tables(
        &mut self,
        goals: impl Iterator<Item = TaskGoal>,
        now: Duration,
        settings: SnapshotSettings<'_>,
        context: &mut SnapshotContext<'_>,
    ) -> Result<(), StreamError> {
        let unchanged = std::mem::take(&mut context.watch.unchanged_tables);
        let mut usable = Vec::new();
        for goal in goals {
            if let TaskGoal::Small {
                table,
                info: Some(info),
                reading,
            } = goal
                && unchanged.contains(&table)
                && reading.failure.is_none()
            {
                usable.push((table, info, reading));
            }
        }
        // A table with more rows than its chunk stays the current copy, so no other can follow it.
        usable.sort_by_key(|(.., reading)| !reading.has_whole_range());
        let mut copied = 0;
        for (table, info, reading) in usable {
            let (None, Ok(plan)) = (active_copy(context.spool), plan_of(&table, context)) else {
                break;
            };
            self.begin(info, &plan, now, settings, context)?;
            context.watch.window = Some(ChangedKeys::default());
            self.commit(*reading, Vec::new(), now, settings, context)?;
            if let Some(copying) = active_copy(context.spool)
                .filter(|it| it.scan.is_over)
                .cloned()
            {
                if copying.audience.is_empty() {
                    context.queue.waiting.remove(&table);
                }
                self.finish(copying, context);
                copied += 1;
            }
        }
        context
            .spool
            .notices
            .push_back(Notice::CopiedTogether(copied));
        Ok(())
    }
}
