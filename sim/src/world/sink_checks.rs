//! What is checked of a sink while it runs.

use super::sink::RunningSink;
use crate::disk::{Directory, FaultyDisk};
use crate::model::table::CAPTURED_DB;
use crate::oracle::iceberg;
use crate::oracle::tables::{self, Digests};
use crate::reach::Path;
use crate::story::{self, count};
use crate::targets::Target;
use crate::verdict::{Invariant, Verdict};
use binspool_capture::capture::Config;
use binspool_delivery::DriverStep;
use binspool_log::storage::CursorOwner;
use binspool_mysql::position::Position;

impl RunningSink {
    /// A process that has finished must have left a checkpoint at the end of the log, between transactions.
    pub fn check_finished(&self, next_txn: u64, source: Option<Position>) -> Verdict {
        let process = self
            .process
            .as_ref()
            .filter(|it| it.driver.next_txn().is_some());
        let Some(stored) = process.and_then(|it| it.probe.stored.borrow().clone()) else {
            return Ok(());
        };
        let position = stored.source.as_ref().map(|it| &it.position);
        // A new sink gets no number from a log whose transactions retention has all deleted.
        let has_had_none = stored.txn == 0 && (next_txn == 1 || position == source.as_ref());
        let is_at_end = (stored.txn == next_txn || has_had_none)
            && (stored.index, stored.ahead) == (0, None)
            && position
                .zip(source.as_ref())
                .is_none_or(|(own, end)| own == end);
        match is_at_end || self.terms.has_changed_logs {
            true => Ok(()),
            false => Err(Invariant::Delivery.broken(format!(
                "the log ends before txn {next_txn}, at {source:?}, and a sink has finished with {stored:?}"
            ))),
        }
    }

    /// Replaces the idle process, which then fails on what its successor has done. It must name the successor.
    pub fn check_replacement(&mut self, config: &Config, disk: &mut FaultyDisk) -> Verdict {
        let Some(mut old) = self.process.take_if(|_| self.plan.has_rivals) else {
            return Ok(());
        };
        self.start(config, false);
        let has_claimed = matches!(self.turn(disk)?, Some(Ok(DriverStep::Worked)));
        old.probe.is_surprised.set(true);
        match self.drive(&mut old, &mut disk.directory)? {
            Err(error) if has_claimed && !error.cause.contains("another binspool has taken") => {
                Err(Invariant::Refusal.broken(format!("a writer that was replaced says: {error}")))
            }
            _ => Ok(()),
        }
    }

    /// An SQL or an Iceberg copy never shows a part of a transaction, and never goes back, but for the tables that it says are not whole.
    pub fn check_moment(&mut self, digests: &[Digests]) -> Verdict {
        let commits = match &self.target {
            Target::MySql(server) => server.borrow().commits,
            Target::Postgres(server) => server.borrow().commits,
            // No dump is loaded into Iceberg, so it is compared only if the source was empty at its start.
            Target::Iceberg(lake)
                if digests[..=*self.terms.start.end()]
                    .iter()
                    .all(Vec::is_empty) =>
            {
                lake.borrow().commits
            }
            _ => return Ok(()),
        };
        let group = self.copy_at.0;
        if commits == self.copy_at.1 || self.grounds.has_lost_table {
            return Ok(());
        }
        let moment = match &self.target {
            Target::MySql(server) => Some((
                server.borrow().checkpoint(),
                tables::digests_of_target(&server.borrow()),
            )),
            Target::Postgres(server) => Some((
                (server.borrow().checkpoint(), false),
                tables::digests_of_postgres(&server.borrow()),
            )),
            Target::Iceberg(lake) => iceberg::moment(lake, &self.format.name)?
                .map(|(checkpoint, own)| ((checkpoint, false), own)),
            _ => None,
        };
        let Some(((checkpoint, is_in_ddl), own)) = moment else {
            return Ok(());
        };
        let filling = checkpoint.filling();
        let is_whole = |(name, _): &&(String, u64)| {
            !filling
                .iter()
                .any(|it| it == "*.*" || it.split_once('.') == Some((CAPTURED_DB, name)))
        };
        let later = digests[group..]
            .iter()
            .position(|it| it.iter().filter(is_whole).eq(own.iter().filter(is_whole)));
        // The table that is not whole may have its new name already, and may then match a later moment by chance.
        let is_unclear = (is_in_ddl || checkpoint.index > 0) && !filling.is_empty();
        let Some(later) = is_unclear.then_some(0).or(later) else {
            return Err(Invariant::Wholeness.broken(format!(
                "the source has never had the copy's rows, from group {group} on, and only {filling:?} are being filled"
            )));
        };
        if digests[group + later] != own {
            count(Path::TableFilling);
        }
        self.copy_at = (group + later, commits);
        Ok(())
    }

    /// The same log under another `--name` must leave this sink's tables as they are.
    pub fn check_other_source(&mut self, config: &Config, log: &mut Directory) -> Verdict {
        if !self.plan.kind.is_sql() || self.plan.keeps_journal {
            return Ok(());
        }
        let (before, name) = (
            self.target.backup(),
            std::mem::replace(&mut self.format.name, "other".into()),
        );
        log.delete(&CursorOwner::Sink(self.name()).file());
        let mut process = self.new_process(config, false);
        self.format.name = name;
        let mut turns = (0..10_000).map(|_| {
            process
                .driver
                .turn(story::wall_clock(), log, &mut *process.sink)
        });
        if let Some(Err(error)) = turns.find(|step| *step != Ok(DriverStep::Worked))
            && error.cause.contains("holds the rows of")
        {
            count(Path::OtherSourceRefused);
        }
        match before.and_then(|it| self.target.changed_since(&it)) {
            Some(name) => {
                Err(Invariant::Ownership.broken(format!("a second source has changed {name}")))
            }
            None => Ok(()),
        }
    }

    /// A program that follows the files never sees a line taken back, unless another log has other lines past the checkpoint.
    pub fn check_followed(&mut self) -> Verdict {
        let (Target::Files(folder), Some(followed)) = (&self.target, &mut self.followed) else {
            return Ok(());
        };
        let mut lines = folder
            .borrow_mut()
            .lines()
            .map_err(|why| Invariant::Delivery.broken(why))?;
        if !lines.starts_with(followed) && !self.terms.has_changed_logs {
            return Err(
                Invariant::Delivery.broken("a line is gone that a follower of the files has seen")
            );
        }
        lines.truncate(memchr::memrchr(b'\n', &lines).map_or(0, |end| end + 1));
        *followed = lines;
        Ok(())
    }
}
