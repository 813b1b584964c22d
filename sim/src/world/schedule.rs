//! When the source and the reader take their turns, and when the faults end.

use std::time::Duration;

use super::World;
use crate::aim;
use crate::model::history::Step;
use crate::model::impostor::Impostor;
use crate::plan::Pace;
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
        let sinks = self.sinks.iter().map(|sink| sink.due_at);
        sinks.fold(
            self.source_at.min(self.reader_at).min(deadline),
            Duration::min,
        )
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
        self.let_sinks_work()?;
        Ok(self.source_at <= now && self.let_source_step())
    }

    fn let_source_step(&mut self) -> bool {
        match (self.impostor, self.source.upcoming()) {
            (Some(Impostor::Lagging), _) => self.dismiss_impostor(),
            (Some(_), _) | (_, None) => return self.hold_source(),
            _ if self.source.lag.borrow().has_locks() => {
                self.source_at = self.after(Duration::from_secs(1));
                return false;
            }
            // Until the log holds a GTID, no replica can take over, which a stranger tests.
            (_, Some(Step::Failover { .. })) if self.follower.delivered() == 0 => {
                return self.hold_source();
            }
            // The log would otherwise have the replica's order, and the oracle knows only one.
            (
                _,
                Some(&Step::Failover {
                    groups,
                    is_reordered: true,
                    ..
                }),
            ) if self.follower.delivered() + 1 < groups => return self.hold_source(),
            (_, Some(step)) => {
                let (is_failover, is_purge) = (
                    matches!(step, Step::Failover { .. }),
                    matches!(step, Step::Purge),
                );
                if !self.send_impostor() {
                    self.source_at = self.after(if is_failover {
                        LONGEST_LAG
                    } else {
                        self.pace.server_step
                    });
                    let first_file = if is_purge { self.purge_up_to() } else { 0 };
                    self.source.step(first_file);
                }
            }
        }
        true
    }

    fn hold_source(&mut self) -> bool {
        self.source_at = Duration::MAX;
        false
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
        // The source may have been waiting for the reader.
        if self.source_at == Duration::MAX {
            self.source_at = self.now;
        }
        Ok(())
    }

    fn lift_faults(&mut self) {
        tell!("all faults are lifted");
        self.calm_since = Some(self.now);
        aim::end();
        for sink in &mut self.sinks {
            sink.lift_faults();
        }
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
        if let Some(kind) = self.impostor {
            return Invariant::Refusal.broken(format!(
                "after {after}, binspool has not stopped at a server that is {kind:?}"
            ));
        }
        Invariant::Progress.broken(format!(
            "after {after}, the reader has {delivered} of {logged} groups and is at txn {}, and copies are over before txn {:?}", self.follower.next_txn(), self.log.copied_before
        ))
    }
}
