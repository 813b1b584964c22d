//! The ends of a process, what they do to the disk, and what must hold afterwards.

use std::time::Duration;

use binspool_log::storage::{Address, DiskJob, LogSizes, MARK_FILE, Mark, Outcome};
use binspool_types::error::{Error, Severity};

use super::damage::Rot;
use super::{World, mark};
use crate::aim::{self, Fault};
use crate::disk::Directory;
use crate::plan::Decoy;
use crate::reach::Path;
use crate::story::{count, reached, tell};
use crate::trials::retention::bytes_from;
use crate::verdict::{Invariant, Verdict};

/// Where a recovery leaves the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Recovery {
    committed: Address,
    next_txn: u64,
    open_transaction: bool,
}

impl World {
    pub(super) fn light_fuse(&mut self) {
        let is_doomed = self.faults.crashes > 0;
        self.life.is_gentle = is_doomed && self.recovery.is_none() && self.rng.one_in(10);
        (self.disk.blown, self.disk.fuse) = (false, None);
        if !is_doomed || self.life.is_gentle {
            return;
        }
        if self.recovery.is_some() || self.rng.one_in(8) {
            // Recovery reads a little before it starts to change things.
            self.disk.fuse = Some(self.rng.range(4..=40));
        } else {
            self.life.later_fuse = Some(self.rng.below(self.faults.crash_span));
        }
    }

    /// True once, when the process is to get a SIGTERM.
    pub fn take_stop_request(&mut self) -> bool {
        let stops = self.life.is_gentle && self.life.was_asked_to_stop;
        if stops {
            self.life.is_gentle = false;
            tell!("binspool: is asked to stop");
        }
        stops
    }

    pub fn process_is_dead(&self) -> bool {
        self.disk.blown
            || aim::crash().is_some()
            || self.life.is_killed
            || self.needs_repair
            || self.has_caught_up()
    }

    pub fn exited(&mut self, result: Result<(), Error>) -> Verdict {
        self.end_sinks(false)?;
        let Err(error) = result else {
            return self.exited_cleanly();
        };
        tell!("binspool: exits with {}: {error}", error.severity as u8);
        let flips = self.source.flips.get() - self.life.earlier_flips;
        let may_give_up = self.may_give_up(&error);
        // A batch and a checkpoint may not have reached the disk.
        let LogSizes { frame, batch, .. } = self.config.limits.log;
        let size = bytes_from(0, &mut self.disk.directory) + (batch + frame + 8192) as u64;
        match (error.severity, &mut self.config.retention.max_bytes) {
            (Severity::Transient, _) if may_give_up => count(Path::GaveUp),
            (Severity::NeedsPerson, Some(max))
                if error.cause.contains("can never fit") && size >= *max =>
            {
                *max *= 2;
                reached!(Path::NeverFits, "--max-bytes is raised to {max}");
            }
            // The same event has come damaged again and again.
            (Severity::NeedsPerson, _) if flips > 2 && error.cause.contains("checksum") => {}
            // Network faults have kept binspool from the true server, so it may stop at the decoy.
            (Severity::Usage, _)
                if matches!(self.plan.decoy, Some((_, Decoy::SilentReplica)))
                    && self.life.lost_connections >= 1
                    && error.cause.contains("log_slave_updates=OFF") => {}
            _ => self.judge_stop(&error)?,
        }
        Ok(())
    }

    /// A full disk is waited for, and other failures of the disk are tried again, unless the run is ending.
    fn may_give_up(&self, error: &Error) -> bool {
        let is_ending = self.life.was_asked_to_stop || self.life.until.is_some();
        let has_tried = self.life.disk_failures >= 3 && !error.cause.contains("no storage space");
        !self.life.began_in_calm
            && (is_ending || has_tried || error.cause.starts_with("cannot connect"))
    }

    fn exited_cleanly(&mut self) -> Verdict {
        self.life.closed_log = self.life.has_open_log;
        match self.life.until {
            _ if self.life.was_asked_to_stop => reached!(Path::Stopped, "binspool: has stopped"),
            Some(until) => self.arrived(until)?,
            None => return Err(self.stuck("an exit that nobody asked for")),
        }
        Ok(())
    }

    /// Returns when the next process starts, or `None` if the run is over.
    pub fn end_process(&mut self) -> Verdict<Option<Duration>> {
        self.check_footprint()?;
        self.check_gaps()?;
        self.end_sinks(true)?;
        let crashes = (self.faults.crashes > 0 || aim::crash().is_some()) && !self.needs_repair;
        if crashes {
            self.crash()?;
        }
        // A crash or a failed write can leave the mark behind what a reader has seen, until recovery.
        if (crashes || !self.life.has_open_log) && self.has_caught_up() && !self.needs_repair {
            self.recover_in_peace()?;
        }
        if self.has_caught_up() && !self.needs_repair {
            self.audit()?;
        }
        self.check_gaps()?;
        aim::forget_process();
        if self.is_given_up || self.needs_repair && !self.repair()? {
            return Ok(None);
        }
        self.let_operator_act()?;
        // A sink may find only at the end of the log that it lacks a table, as under `--until end`.
        if self.has_caught_up() && !self.needs_repair && !self.sinks.is_empty() {
            self.end_disk_faults();
            self.finish_sinks()?;
        }
        let goes_on = !self.has_caught_up() || self.needs_repair;
        Ok(goes_on.then(|| self.after(Duration::from_secs(2))))
    }

    fn crash(&mut self) -> Verdict {
        self.faults.crashes -= u64::from(aim::crash().is_none());
        self.summary.crashes += 1;
        if !self.life.has_open_log {
            count(Path::CrashInRecovery);
        }
        // A reader that has caught up makes the durability check stricter.
        if self.rng.one_in(2) {
            let reading = self
                .follower
                .catch_up(&mut self.disk.directory, &self.source);
            self.judge_reading(reading)?;
        }
        let usual = if self.rng.one_in(self.faults.power_loss) {
            Fault::PowerLoss
        } else {
            Fault::Kill
        };
        let fault = aim::crash().unwrap_or(usual);
        aim::record(fault);
        if fault == Fault::PowerLoss {
            self.lose_power()?;
        } else {
            reached!(Path::Kill, "the process is gone");
            self.try_interrupted_repair()?;
        }
        self.try_other_servers()
    }

    pub(super) fn recover_in_peace(&mut self) -> Verdict {
        tell!("binspool: recovers with no fault in its way");
        match recover(&mut self.disk.directory) {
            Ok(recovery) => self.recovered(recovery.open_transaction),
            Err(error) => self.judge_complaint("recovery", &error),
        }
    }

    fn lose_power(&mut self) -> Verdict {
        reached!(Path::PowerLoss, "the power fails");
        let before = mark(&mut self.disk.directory);
        self.disk.directory.lose_power(&mut self.rng);
        self.cut_power_of_sinks();
        self.follower
            .crash(&mut self.disk.directory, &self.source)?;
        if self.life.closed_log && mark(&mut self.disk.directory).committed < before.committed {
            return Err(Invariant::Durability.broken("the mark was not durable after a clean exit"));
        }
        if self.rot.is_none() {
            self.check_mark_copies()?;
        }
        if self.faults.bit_rot && self.follower.has_begun() && !self.needs_schema {
            self.damage_log()?;
        }
        let may_compare = self.recovery.is_none() && self.faults.crashes > 0 && self.rot.is_none();
        if may_compare && self.rng.one_in(4) {
            tell!("a copy of the disk is recovered in peace, for comparison");
            self.recovery = recover(&mut self.disk.directory.clone()).ok();
        }
        Ok(())
    }

    pub(super) fn recovered(&mut self, open_transaction: bool) -> Verdict {
        self.life.has_open_log = true;
        if self
            .disk
            .directory
            .may_forget(|name| name == MARK_FILE || name.ends_with(".seg"))
        {
            return Err(Invariant::Durability.broken("a power loss would undo the recovery"));
        }
        self.disk.fuse = self.life.later_fuse.take().or(self.disk.fuse);
        let Mark {
            committed,
            next_txn,
            ..
        } = mark(&mut self.disk.directory);
        let found = Recovery {
            committed,
            next_txn,
            open_transaction,
        };
        if let Some(expected) = self.recovery.take() {
            count(Path::RecoveriesCompared);
            if expected != found {
                return Err(
                    Invariant::Recovery.broken(format!("in peace {expected:?}, and now {found:?}"))
                );
            }
        }
        if let Some(Rot::Vouched { mark, .. }) = self.rot
            && committed < mark
        {
            return Err(
                Invariant::Damage.broken(format!("the log was cut from {mark} to {committed}"))
            );
        }
        if self.is_refetching {
            return Ok(());
        }
        let reading = self
            .follower
            .check_last_survives(&mut self.disk.directory, &self.source);
        self.judge_reading(reading).map(drop)
    }
}

/// Runs the engine's recovery with no fault in its way.
fn recover(directory: &mut Directory) -> Result<Recovery, Error> {
    let mut job = DiskJob::recover([1; 16], 4096);
    job.run(directory);
    match job.take_outcome() {
        Outcome::Recovered(log) => Ok(Recovery {
            committed: log.mark.committed,
            next_txn: log.mark.next_txn,
            open_transaction: log.open.is_some(),
        }),
        Outcome::Failed(failure) => Err(failure.into()),
        other => unreachable!("a recovery ended in {other:?}"),
    }
}
