//! When the source and the reader take their turns, and when the faults end.

use std::time::Duration;

use super::World;
use crate::model::history::{Shape, Step};
use crate::plan::{Pace, Start};
use crate::story::{self, tell};
use crate::verdict::{Invariant, Verdict, Violation};

/// Faults are lifted after this long, if the run has not ended by then.
pub(super) const LONGEST_UNREST: Duration = Duration::from_secs(300);
/// From then on the log has this long to catch up.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(600);
/// Longer than the server waits for a client to read.
const HANG: Duration = Duration::from_secs(3700);
const LONGEST_LAG: Duration = Duration::from_secs(20);
const BRISK: Duration = Duration::from_micros(200);
const MOST_DISK_FAILURES: u64 = 6;

impl World {
    pub fn wake_at(&self) -> Duration {
        let deadline = self
            .calm_since
            .map_or(self.unrest_until, |since| since + PROGRESS_TIMEOUT);
        self.source_at.min(self.reader_at).min(deadline)
    }

    /// How long the disk's next operation takes.
    pub fn disk_pause(&mut self) -> Duration {
        if self.calm_since.is_none() && self.rng.one_in(self.faults.disk_hang) {
            tell!("disk: hangs for {HANG:?}");
            self.faults.disk_hang = 0;
            self.unrest_until += HANG;
            return HANG;
        }
        self.rng.pause(self.pace.disk_step)
    }

    /// Lets all happen that is due by then, other than binspool's own steps.
    pub fn run_until(&mut self, time: Duration) -> Verdict {
        while self.wake_at() < time {
            self.advance(self.wake_at())?;
        }
        self.advance(time).map(drop)
    }

    /// Moves the clock, and says whether the source has changed.
    pub fn advance(&mut self, now: Duration) -> Verdict<bool> {
        self.now = now;
        story::set_time(now);
        match self.calm_since {
            None if now >= self.unrest_until => self.lift_faults(),
            Some(since) if now >= since + PROGRESS_TIMEOUT => {
                return Err(self.stuck(&format!("{PROGRESS_TIMEOUT:?} without a fault")));
            }
            _ if self.disk.failures >= MOST_DISK_FAILURES => self.disk.mend(),
            _ => {}
        }
        if self.reader_at <= now {
            self.reader_at = Duration::MAX;
            self.let_reader_read()?;
        }
        let steps = self.source_at <= now && self.may_step();
        if steps {
            self.raced_discovery |= !self.follower.has_begun() && self.ddl_is_next();
            self.source_at = match self.source.upcoming() {
                Some(Step::Failover { .. }) => self.after(LONGEST_LAG),
                _ => self.after(self.pace.server_step),
            };
            self.source.step(self.follower.delivered());
        } else if self.source_at <= now {
            self.source_at = Duration::MAX;
        }
        Ok(steps)
    }

    pub(super) fn wake_reader(&mut self) {
        if self.reader_at == Duration::MAX && self.follower.has_begun() {
            self.reader_at = self.after(self.pace.reader_turn);
        }
    }

    fn let_reader_read(&mut self) -> Verdict {
        if self.needs_repair {
            return Ok(());
        }
        let turn = self
            .follower
            .take_turn(&mut self.disk, &self.source, self.faults.reader_crash);
        if self.judge_reading(turn)? == Some(true) {
            self.wake_reader();
        }
        // It may have been waiting for the reader.
        if self.source_at == Duration::MAX {
            self.source_at = self.now;
        }
        Ok(())
    }

    /// Holds back the steps after which binspool would be right to stop and ask for help.
    fn may_step(&self) -> bool {
        let (has_begun, delivered) = (self.follower.has_begun(), self.follower.delivered());
        match self.source.upcoming() {
            None => false,
            // Until the log holds a GTID, nothing shows that the replica has the same history.
            Some(Step::Failover { .. }) => has_begun && delivered > 0,
            Some(Step::ReuseGtids { .. }) => {
                self.follower.last_txn() > 0 && delivered == self.source.history.groups.len()
            }
            // No one can name the columns of rows that lie between the start and DDL that ran before
            // the table's definition was read.
            _ if self.plan.start == Start::Earliest || !self.ddl_is_next() => true,
            _ if has_begun && !self.raced_discovery => true,
            _ => self.source.server().places.len() <= delivered.max(self.head_start),
        }
    }

    fn ddl_is_next(&self) -> bool {
        let groups = &self.source.history.groups;
        matches!(self.source.upcoming(), Some(Step::Commit(group))
            if matches!(groups[*group].shape, Shape::Ddl | Shape::CreateAsSelect))
    }

    fn lift_faults(&mut self) {
        tell!("all faults are lifted");
        self.calm_since = Some(self.now);
        (
            self.faults.crashes,
            self.faults.bad_connections,
            self.faults.reader_crash,
        ) = (0, 0, 0);
        self.disk.mend();
        (self.disk.fuse, self.life.later_fuse) = (None, None);
        self.pace = Pace {
            server_step: BRISK,
            disk_step: BRISK,
            network_read: BRISK,
            reader_turn: BRISK,
        };
    }

    pub(super) fn stuck(&self, after: &str) -> Violation {
        let (delivered, logged) = (self.follower.delivered(), self.source.server().places.len());
        Invariant::Progress.broken(format!(
            "after {after}, the reader has {delivered} of {logged} groups"
        ))
    }
}
