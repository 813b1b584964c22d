//! What the operator does to binspool, its directory and its targets.

use std::rc::Rc;

use binspool_capture::capture::StartPoint;
use binspool_delivery::Resumption;
use binspool_log::storage::{Cursor, CursorOwner, Mark};
use binspool_types::error::Error;

use super::follower::{Follower, Memory};
use super::sink::RunningSink;
use super::{LogFacts, World, config, log_view, mark};
use crate::disk::Directory;
use crate::plan::Act;
use crate::reach::Path;
use crate::story::{self, reached, tell};
use crate::targets::Target;
use crate::verdict::{Invariant, Verdict};

/// A copy of the directory, with all that the world knew of it then.
pub(super) struct Backup {
    directory: Directory,
    facts: LogFacts,
    follower: Memory,
}

impl World {
    /// Between two processes.
    pub(super) fn let_operator_act(&mut self) -> Verdict {
        let is_sound = self.follower.has_begun()
            && self.rot.is_none()
            && !self.is_refetching
            && !self.needs_repair;
        if std::mem::take(&mut self.needs_schema) && self.settle_log()? {
            self.supply_schema();
        }
        while is_sound
            && self.calm_since.is_none()
            && self.impostor.is_none()
            && self.follower.has_begun()
            && !self.rng.one_in(3)
        {
            let Some(&act) = self.acts.last() else { break };
            if !self.act(act)? {
                break;
            }
            self.acts.pop();
        }
        Ok(())
    }

    /// Recovers the log and reads it to its end, so that it is known where the next process goes on.
    fn settle_log(&mut self) -> Verdict<bool> {
        self.recover_in_peace()?;
        let reading = self
            .follower
            .catch_up(&mut self.disk.directory, &self.source);
        Ok(!self.needs_repair && self.judge_reading(reading)?.is_some())
    }

    /// False if the act has to wait.
    fn act(&mut self, act: Act) -> Verdict<bool> {
        let sink = self.rng.index(self.sinks.len());
        match act {
            Act::Refilter => {
                self.settle_log()?;
                let group = log_view::end(&mut self.disk.directory, &self.source)
                    .expect("the log has begun");
                reached!(
                    Path::Refiltered,
                    "operator: changes the filters before group {group}"
                );
                self.log.coverage.switches.push(group);
                self.config.filter =
                    config::filter(&self.plan, self.log.coverage.has_optional_db(group));
                Rc::make_mut(&mut self.source.history).cover(&self.log.coverage);
                self.follower.reopen(&self.source);
            }
            // Until the log holds a GTID, nothing would show that a replica has its history.
            Act::BackUp if self.follower.delivered() == 0 => return Ok(false),
            Act::BackUp => {
                tell!("operator: copies the directory");
                self.backup = Some(Backup {
                    directory: self.disk.directory.copy(),
                    facts: self.log.clone(),
                    follower: self.follower.memory(),
                });
            }
            Act::Restore
                if self
                    .backup
                    .as_ref()
                    .is_some_and(|it| self.follower.last_txn() < it.follower.seen.last_txn + 3) =>
            {
                return Ok(false);
            }
            Act::Restore => {
                let Some(Backup {
                    directory,
                    facts,
                    follower,
                }) = self.backup.take()
                else {
                    return Ok(true);
                };
                reached!(Path::DirectoryRestored, "operator: restores the directory");
                self.replace_directory(directory, facts);
                self.has_other_chunks = self.may_copy();
                self.follower.recall(follower, &self.source);
                self.follower
                    .crash(&mut self.disk.directory, &self.source)?;
            }
            Act::LoseDirectory => return Ok(self.lose_directory()),
            Act::AddSink(plan) => {
                reached!(Path::SinkAdded, "operator: adds a sink to {:?}", plan.kind);
                self.add_sink(plan);
            }
            _ if self.sinks.is_empty() => {}
            Act::RemoveSink => {
                reached!(
                    Path::SinkRemoved,
                    "operator: removes the sink {}",
                    self.sinks[sink].name()
                );
                self.remove_sink(sink)?;
            }
            Act::StartRival if self.sinks[sink].plan.has_rivals => {
                reached!(
                    Path::Rival,
                    "operator: starts a second binspool on a copy of the directory"
                );
                let process = self.sinks[sink].new_process(&self.config, true);
                self.sinks[sink].add_rival(process, &self.disk.directory);
            }
            Act::StartRival => {}
            Act::DeleteTargetTable => {
                let sink = &mut self.sinks[sink];
                if !sink.target.delete_stock() {
                    return Ok(false);
                }
                reached!(
                    Path::TargetTableDeleted,
                    "operator: deletes a table of {}",
                    sink.name()
                );
                sink.grounds.has_lost_table = true;
            }
            Act::BackUpTarget => self
                .sinks
                .iter_mut()
                .for_each(|sink| sink.backup = sink.target.backup()),
            // Only a target that has had something can go back.
            Act::RestoreTarget if self.follower.last_txn() < 2 => return Ok(false),
            Act::RestoreTarget => self.sinks.iter_mut().for_each(restore_target),
        }
        Ok(true)
    }

    pub(super) fn replace_directory(&mut self, directory: Directory, facts: LogFacts) {
        (self.disk.directory, self.log, self.recovery) = (directory, facts, None);
        // The file describes one moment of the old log.
        self.config.schema_file = None;
        self.sinks
            .iter_mut()
            .for_each(|sink| (sink.terms.has_changed_logs, sink.wanted) = (true, Vec::new()));
    }

    fn lose_directory(&mut self) -> bool {
        // A position means nothing on a replica, and a copy that has no checkpoint would need another dump.
        let (config, may_fail_over) = (&self.config, self.plan.mix.failover);
        let can_resume = |sink: &mut RunningSink| {
            let restart = sink
                .read_checkpoint(config, false)
                .ok()
                .flatten()
                .and_then(|it| it.restart);
            restart
                .is_some_and(|it| !may_fail_over || it.gtids.is_some_and(|gtids| !gtids.is_empty()))
        };
        if !self.sinks.iter_mut().all(can_resume) {
            return false;
        }
        reached!(Path::DirectoryLost, "operator: loses the directory");
        for sink in &mut self.sinks {
            sink.history = Some(self.source.history.clone());
        }
        self.replace_directory(
            Directory::default(),
            LogFacts {
                is_successor: true,
                ..LogFacts::default()
            },
        );
        self.follower = Follower::new(self.rng.fork(), self.config.limits.log.frame, &self.source);
        true
    }

    /// Asks the sinks where a new log has to start, as `run` does.
    pub(super) fn resume_from_sinks(&mut self, log_id: [u8; 16]) -> Verdict {
        let mut checkpoints = Vec::new();
        for sink in &mut self.sinks {
            let is_down = self.calm_since.is_none() && self.rng.one_in(4);
            match sink
                .read_checkpoint(&self.config, false)
                .ok()
                .filter(|_| !is_down)
            {
                Some(found) => {
                    sink.grounds.was_missed |= self.plan.deletes_history()
                        && found.as_ref().is_some_and(|it| it.source.is_none());
                    checkpoints.extend(found.map(|it| (sink.name(), it)));
                }
                None => sink.grounds.was_missed = true,
            }
        }
        let without_cause = |error: Error| {
            Invariant::Refusal.broken(format!("a new log stopped without cause: {error}"))
        };
        let found = Resumption::find(&checkpoints, self.config.snapshot.tables.as_ref())
            .map_err(without_cause)?;
        tell!("binspool: its sinks say {found:?}");
        self.config.from = Some(StartPoint::Now);
        if let Some(Resumption {
            from, first_txn, ..
        }) = found
        {
            if checkpoints.iter().any(|(_, it)| it.txn >= first_txn) {
                return Err(
                    Invariant::Delivery.broken(format!("a target has had txn {first_txn} already"))
                );
            }
            self.config.from = Some(StartPoint::At(from));
            let is_empty = mark(&mut self.disk.directory) == Mark::default();
            Mark::start_numbers_at(&mut self.disk.directory, log_id, first_txn)
                .map_err(|it| without_cause(it.into()))?;
            if is_empty && mark(&mut self.disk.directory).next_txn != first_txn {
                return Err(Invariant::Delivery
                    .broken(format!("the new log does not start at txn {first_txn}")));
            }
        }
        Ok(())
    }

    /// As `binspool consumers --remove` does, for the sinks that no longer run.
    pub(super) fn remove_stale_cursors(&mut self) -> Verdict {
        let directory = &mut self.disk.directory;
        let log_id = mark(directory).log_id;
        for (owner, _) in Cursor::list(directory, log_id).unwrap_or_default() {
            if matches!(owner, CursorOwner::Sink(_))
                && self
                    .sinks
                    .iter()
                    .all(|sink| sink.cursor().as_ref() != Some(&owner))
            {
                Cursor::remove(directory, &owner).expect("it has no faults");
                let mut later = directory.clone();
                story::quietly(|| later.lose_power(&mut self.rng));
                if later.file(&owner.file()).is_ok() {
                    return Err(Invariant::Durability
                        .broken("a power loss would bring a removed cursor back"));
                }
            }
        }
        Ok(())
    }
}

fn restore_target(sink: &mut RunningSink) {
    if let Some(target @ (Target::Kafka(_) | Target::MySql(_) | Target::Postgres(_))) =
        sink.backup.take()
    {
        reached!(
            Path::TargetRestored,
            "operator: restores the target of {}",
            sink.name()
        );
        sink.end_rival();
        (sink.target, sink.grounds.has_gone_back) = (target, true);
        sink.copy_at = (*sink.terms.start.start(), 0);
    }
}
