//! Runs the sinks beside capture, judges their stops, and checks their targets in the end.

use std::time::Duration;

use binspool_delivery::DriverStep;
use binspool_formats::Format;
use binspool_log::storage::summary;
use binspool_types::error::Error;

use super::sink::RunningSink;
use super::{World, log_view, mark};
use crate::model::history::Gap;
use crate::model::table::Table;
use crate::oracle::{feed, iceberg, tables};
use crate::plan::SinkPlan;
use crate::reach::Path;
use crate::story::{self, count, reached, tell};
use crate::targets::{Target, TargetKind};
use crate::verdict::{Invariant, Verdict};

/// A limit on a sink's turns, above the number of records in any simulated log.
const MOST_FINAL_TURNS: u64 = 50_000;
/// An idle sink is woken by commits, so it need not look as often as it asks to.
const LONGEST_SLEEP: Duration = Duration::from_secs(90);

impl World {
    pub(super) fn add_sink(&mut self, plan: SinkPlan) {
        let mut sink = RunningSink::new(plan, &self.source.history, self.rng.fork());
        sink.has_all_history = self.plan.retention.is_none() && self.plan.faults.disk.full == 0;
        sink.has_waiting_groups = self.plan.mix.has_waiting_groups();
        if self.may_copy() {
            sink.expect_copies();
        }
        if plan.kind.is_sql() || plan.kind == TargetKind::Iceberg {
            self.digests = self
                .source
                .history
                .states
                .iter()
                .map(tables::digests)
                .collect();
        }
        if self.follower.has_begun() {
            sink.begin(self.log.coverage.start, &self.source.history);
            self.allow_late_start(&mut sink);
        }
        self.sinks.push(sink);
    }

    /// Retention may have deleted all that the follower has had.
    fn allow_late_start(&self, sink: &mut RunningSink) {
        if self.plan.deletes_history() {
            sink.terms.start = self.log.coverage.start..=self.follower.delivered();
            sink.terms.may_lack_copies = true;
        }
    }

    pub(super) fn start_sinks(&mut self) {
        for index in 0..self.sinks.len() {
            let due_at = self.after(self.pace.reader_turn);
            let sink = &mut self.sinks[index];
            sink.has_posted = false;
            sink.start(&self.config, self.calm_since.is_none());
            (sink.due_at, sink.is_backing_off) = (due_at, false);
        }
    }

    pub(super) fn wake_sinks(&mut self, is_commit: bool) {
        for sink in self
            .sinks
            .iter_mut()
            .filter(|it| it.process.is_some() && !it.is_backing_off)
        {
            if is_commit || sink.plan.is_eager {
                sink.due_at = sink.due_at.min(self.now + self.rng.pause(sink.plan.pace));
            }
        }
    }

    pub(super) fn let_sinks_work(&mut self) -> Verdict {
        for index in (0..self.sinks.len()).rev() {
            if self.sinks[index].due_at <= self.now {
                self.sinks[index].due_at = Duration::MAX;
                if !self.process_is_dead() {
                    self.let_sink_work(index)?;
                    if index < self.sinks.len() {
                        self.note_wishes(index);
                    }
                }
            }
        }
        Ok(())
    }

    fn let_sink_work(&mut self, index: usize) -> Verdict {
        let is_unrest = self.calm_since.is_none();
        // Until recovery, and after a repair, the mark may be behind a sink.
        let is_marked = self.life.has_open_log && !self.plan.faults.bit_rot;
        let may_finish = is_unrest && is_marked && self.follower.has_begun();
        if may_finish && self.rng.one_in(40) {
            return self.finish_early(index);
        }
        let sink = &mut self.sinks[index];
        let mut pause = self.rng.pause(if is_unrest {
            sink.plan.pace
        } else {
            self.pace.reader_turn
        });
        sink.is_backing_off = false;
        for _ in 0..self.rng.skewed(64) {
            if self.rng.one_in(8) {
                sink.target.deliver_late();
            }
            if self.rng.one_in(2) {
                sink.let_rival_work()?;
            }
            let step = sink.turn(&mut self.disk)?;
            sink.check_moment(&self.digests)?;
            match step {
                None => return Ok(()),
                Some(Err(error)) => return self.judge_sink_stop(index, &error).map(drop),
                // Sinks know only the log, so one can crash without the cost of a new capture.
                _ if is_unrest && self.rng.one_in(sink.plan.crashes) => {
                    tell!("sink {}: crashes", sink.name());
                    sink.check_followed()?;
                    sink.crash(&self.disk.directory, true);
                    sink.start(&self.config, true);
                }
                Some(Ok(DriverStep::Worked)) => {}
                Some(Ok(DriverStep::Idle(time) | DriverStep::Waiting(time))) => {
                    pause = if self.rng.one_in(2) {
                        time
                    } else {
                        time + self.rng.pause(LONGEST_SLEEP)
                    };
                    break;
                }
                Some(Ok(DriverStep::Failed(_, time))) => {
                    (pause, sink.is_backing_off) = (time, true);
                    break;
                }
            }
        }
        sink.due_at = self.now + pause;
        Ok(())
    }

    /// The sink is told to finish, as at `--until`, while the log may have an open transaction.
    fn finish_early(&mut self, index: usize) -> Verdict {
        let end = mark(&mut self.disk.directory).next_txn;
        let sink = &mut self.sinks[index];
        let Some(process) = &mut sink.process else {
            return Ok(());
        };
        process.is_finishing = true;
        let source = if self.rng.one_in(2) {
            process.driver.finish_before(end);
            None
        } else {
            process.driver.finish();
            let summary = summary(&mut self.disk.directory).ok().flatten();
            summary.and_then(|it| Some(it.source?.position()))
        };
        for _ in 0..MOST_FINAL_TURNS {
            let step = sink.turn(&mut self.disk)?;
            sink.check_moment(&self.digests)?;
            match step {
                None => return Ok(()),
                Some(Ok(DriverStep::Worked)) => continue,
                Some(Ok(DriverStep::Idle(_))) => sink.check_finished(end, source)?,
                Some(Ok(DriverStep::Failed(..) | DriverStep::Waiting(_))) => {}
                Some(Err(error)) => return self.judge_sink_stop(index, &error).map(drop),
            }
            break;
        }
        reached!(
            Path::FinishedEarly,
            "sink {}: has finished, and starts again",
            sink.name()
        );
        sink.close(&mut self.disk);
        sink.start(&self.config, true);
        sink.due_at = self.now;
        Ok(())
    }

    /// Applies the remedy for a stop that has a cause. False if the sink is given up.
    fn judge_sink_stop(&mut self, index: usize, error: &Error) -> Verdict<bool> {
        let has_deleted = mark(&mut self.disk.directory).first_segment > 1;
        let sink = &mut self.sinks[index];
        let (name, grounds, says) = (sink.name(), &sink.grounds, |words| {
            error.cause.contains(words)
        });
        if says("another binspool has taken") && grounds.has_had_rival {
            reached!(
                Path::RefusedRival,
                "sink {name}: stops, and is started again: {}",
                error.cause
            );
            sink.start(&self.config, self.calm_since.is_none());
            sink.due_at = self.now;
            return Ok(true);
        }
        let path = if says("is of another log, and")
            && (self.log.is_successor || self.has_other_chunks)
            && (grounds.was_missed || has_deleted)
            || says("another history") && grounds.was_missed
            || says("its checkpoint at txn") && self.log.is_successor && self.plan.deletes_history()
            || says("lies past the log's end")
                && sink.terms.has_changed_logs
                && self.plan.deletes_history()
            // Its cursor has had the restored log's numbers for the old ones, and retention has gone by it.
            || says("retention has deleted the history") && self.has_other_chunks && has_deleted
            || says("has other numbers") && has_deleted && sink.terms.has_changed_logs
        {
            Path::RefusedLateLog
        } else if says("another history") && self.has_other_chunks && !sink.plan.kind.is_copy() {
            Path::RefusedOtherChunks
        } else if (says("checkpoint is gone") || says("retention has deleted") && has_deleted)
            && grounds.has_gone_back
        {
            Path::RefusedLostCheckpoint
        } else {
            return self
                .judge_complaint(&format!("the sink {name}"), error)
                .map(|()| false);
        };
        reached!(path, "sink {name}: stops: {}", error.cause);
        self.remove_sink(index).map(|()| false)
    }

    /// The running process counts on the sink's cursor, so it has to start again.
    pub(super) fn remove_sink(&mut self, index: usize) -> Verdict {
        let mut sink = self.sinks.remove(index);
        sink.crash(&self.disk.directory, false);
        sink.end_rival();
        self.life.is_killed = true;
        match sink.plan.kind {
            TargetKind::Kafka => self.check_target(&mut sink, false),
            _ => Ok(()),
        }
    }

    pub(super) fn end_sinks(&mut self, is_crash: bool) -> Verdict {
        for sink in &mut self.sinks {
            match is_crash {
                true => sink.crash(&self.disk.directory, self.calm_since.is_none()),
                false => sink.close(&mut self.disk),
            }
            sink.due_at = Duration::MAX;
            sink.check_followed()?;
        }
        Ok(())
    }

    pub(super) fn cut_power_of_sinks(&mut self) {
        for sink in &mut self.sinks {
            if let Some(folder) = sink.target.folder() {
                let folder = &mut *folder.borrow_mut();
                folder.disk.directory.lose_power(&mut self.rng);
                folder.boots += 1;
                sink.followed = None;
            } else if let Target::Stdout(consumer) = &sink.target {
                consumer.borrow_mut().lose_power();
            }
        }
    }

    /// One more process, with no faults, brings each target up to the end of the log.
    pub(super) fn finish_sinks(&mut self) -> Verdict {
        (0..self.sinks.len())
            .rev()
            .try_for_each(|index| self.finish_sink(index).map(drop))
    }

    pub(super) fn check_targets(&mut self) -> Verdict {
        let mut sinks = std::mem::take(&mut self.sinks);
        let verdict = sinks
            .iter_mut()
            .try_for_each(|sink| self.check_target(sink, true));
        self.sinks = sinks;
        verdict
    }

    fn finish_sink(&mut self, index: usize) -> Verdict<bool> {
        let end = mark(&mut self.disk.directory).next_txn;
        let sink = &mut self.sinks[index];
        sink.lift_faults();
        sink.start(&self.config, false);
        let is_by_number = sink.cursor().is_none() && self.rng.one_in(2);
        for _ in 0..MOST_FINAL_TURNS {
            let sink = &mut self.sinks[index];
            match &mut sink.process {
                Some(process) if is_by_number => process.driver.finish_before(end),
                Some(process) => process.driver.finish(),
                None => break,
            }
            let step = sink.turn(&mut self.disk)?;
            sink.target.deliver_late();
            sink.check_moment(&self.digests)?;
            match step {
                Some(Ok(DriverStep::Idle(_))) => {
                    self.note_wishes(index);
                    let sink = &mut self.sinks[index];
                    if self.rng.one_in(8) {
                        sink.check_replacement(&self.config, &mut self.disk)?;
                    }
                    sink.close(&mut self.disk);
                    while sink.target.deliver_late() {}
                    return Ok(true);
                }
                Some(Ok(DriverStep::Failed(_, pause))) => {
                    self.now += pause;
                    story::set_time(self.now);
                }
                Some(Err(error)) if !self.judge_sink_stop(index, &error)? => return Ok(false),
                _ => {}
            }
        }
        Err(Invariant::Progress.broken(format!(
            "the sink {} does not catch up",
            self.sinks[index].name()
        )))
    }

    fn check_target(&mut self, sink: &mut RunningSink, is_complete: bool) -> Verdict {
        self.compare_target(sink, is_complete)?;
        if self.rng.one_in(4) {
            sink.check_other_source(&self.config, &mut self.disk.directory.copy())?;
        }
        sink.check_followed()
    }

    pub(super) fn compare_target(&mut self, sink: &mut RunningSink, is_complete: bool) -> Verdict {
        let history = sink.history.as_ref().unwrap_or(&self.source.history);
        let mut verdict = match (&sink.target, sink.target.lines()) {
            (Target::MySql(server), _) => {
                tables::check_mysql(&server.borrow(), self.source.database())
            }
            (Target::Postgres(server), _) => {
                tables::check_postgres(&server.borrow(), self.source.database())
            }
            (Target::Iceberg(lake), _) => iceberg::check(
                lake,
                &sink.format.name,
                self.source.database(),
                &history.states[..=*sink.terms.start.end()],
            ),
            (Target::Search(cluster), _) => {
                tables::check_search(&cluster.borrow(), self.source.database())
            }
            (_, Some(Ok(lines))) if sink.format.format == Format::Json => {
                feed::check(&lines, history, &sink.terms, is_complete)
            }
            (_, Some(Ok(lines)))
                if lines == log_view::lines(&mut self.disk.directory, &sink.format) =>
            {
                Ok(())
            }
            (_, Some(Err(why))) => Err(Invariant::Delivery.broken(why)),
            _ => Err(Invariant::Delivery.broken("it differs from what `read` prints")),
        };
        // Undone records displace others, and a skipped statement leaves keys stale.
        if let Target::Kafka(cluster) = &sink.target
            && is_complete
            && !sink.plan.is_eager
            && history.groups.iter().all(|it| it.gap == Gap::None)
        {
            count(Path::TopicsEqual);
            let is_whole = |table: &Table| {
                table.is_stock()
                    || history
                        .tables(*sink.terms.start.end())
                        .all(|it| it.table.serial != table.serial)
            };
            verdict = verdict.and(tables::check_topics(
                &cluster.borrow(),
                self.source.database(),
                is_whole,
            ));
        }

        count(match sink.plan.kind {
            TargetKind::Files => Path::FilesEqual,
            TargetKind::Kafka => Path::KafkaEqual,
            TargetKind::Stdout => Path::StdoutEqual,
            TargetKind::MySql => Path::MySqlEqual,
            TargetKind::Postgres => Path::PostgresEqual,
            TargetKind::Search => Path::SearchEqual,
            TargetKind::Iceberg => Path::IcebergEqual,
            TargetKind::Http => Path::HttpEqual,
        });
        verdict.map_err(|it| {
            it.invariant
                .broken(format!("sink {}: {}", sink.name(), it.evidence))
        })
    }

    pub fn into_targets(self) -> Vec<Target> {
        self.sinks.into_iter().map(|sink| sink.target).collect()
    }
}
