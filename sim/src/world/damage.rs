//! Flipped bits and deleted files: whether they are reported, and the repair that follows.

use binspool_log::disk::Disk;
use binspool_log::storage::{
    Address, Cursor, CursorOwner, MARK_FILE, Mark, Repaired, SegmentHeader, repair, segment_name,
    segments, verify,
};
use binspool_types::error::{Error, Severity};

use super::consumer::Stop;
use super::follower::Follower;
use super::{LogFacts, World, mark};
use crate::aim;
use crate::disk::Directory;
use crate::reach::Path;
use crate::story::{count, reached, tell};
use crate::verdict::{Invariant, Verdict};

/// The mark's file has a copy of this size at each end.
const MARK_COPY: u64 = 160;

/// Where a bit has flipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rot {
    /// In what the mark vouches for. It must be reported.
    Vouched { at: Address, mark: Address },
    /// It must be cut, and fetched again.
    Unvouched,
    /// The other copy serves, unless the crash tore that one or the whole file is gone.
    InMark,
}

fn idle_consumer() -> CursorOwner {
    CursorOwner::Consumer("idle".into())
}

impl World {
    pub(super) fn damage_log(&mut self) -> Verdict {
        let may_copy = self.may_copy();
        let directory = &mut self.disk.directory;
        let mark = mark(directory).committed;
        let all = segments(directory).unwrap_or_default();
        if mark == Address::default() || all.is_empty() {
            return Ok(());
        }
        let segment = all[self.rng.index(all.len()).max(self.rng.index(all.len()))];
        if !may_copy && self.rng.one_in(5) {
            reached!(Path::MarkLost, "operator: deletes the mark");
            directory.delete(MARK_FILE);
            (self.rot, self.recovery, self.faults.bit_rot) = (Some(Rot::InMark), None, false);
            return Ok(());
        }
        if self.plan.sinks.is_empty() && !may_copy && mark.segment > 2 && self.rng.one_in(2) {
            let reading = self.follower.release_all(directory, &self.source);
            reached!(Path::SegmentDeleted, "operator: deletes the oldest segment");
            // A repair that only trims keeps the numbers in any case.
            self.plan.faults.renumbers = false;
            let log_id = super::mark(directory).log_id;
            Cursor::open(directory, log_id, idle_consumer()).expect("it has no faults");
            let _ = directory
                .remove(&segment_name(1))
                .and_then(|()| directory.sync_dir());
            let at = Address {
                segment: 1,
                offset: 0,
            };
            (self.rot, self.recovery, self.faults.bit_rot) =
                (Some(Rot::Vouched { at, mark }), None, false);
            return self.judge_reading(reading).map(drop);
        }
        let in_mark = self.rng.one_in(6);
        let name = if in_mark {
            MARK_FILE.into()
        } else {
            segment_name(segment)
        };
        let Ok(size @ 1..) = directory.size(&name) else {
            return Ok(());
        };
        let at = Address {
            segment,
            offset: self.rng.below(size),
        };
        let (offset, rot) = if in_mark {
            (
                (size - MARK_COPY + self.rng.below(2 * MARK_COPY)) % size,
                Rot::InMark,
            )
        } else if at < mark {
            (at.offset, Rot::Vouched { at, mark })
        } else {
            (at.offset, Rot::Unvouched)
        };
        reached!(
            Path::FlippedOnDisk,
            "disk: a bit of {name} flips at {offset}, and the mark is at {mark}"
        );
        if let Ok(file) = directory.file(&name) {
            file.flip(offset as usize, self.rng.below(8));
        }
        (self.rot, self.recovery, self.faults.bit_rot) = (Some(rot), None, false);
        if rot == Rot::Unvouched && self.may_copy() {
            self.has_other_chunks = true;
            self.forget_numbers(0);
        } else if rot == Rot::Unvouched {
            self.follower.start_over(&self.source);
        }
        Ok(())
    }

    /// Every frame must be sound, and give the lines that it gave before.
    pub(super) fn audit(&mut self) -> Verdict {
        // A full disk takes the first segments, with their damage, if they hold no transaction.
        let mark = mark(&mut self.disk.directory);
        let header = SegmentHeader::read(&mut self.disk.directory, mark.log_id, mark.first_segment);
        let first = header.map_or(mark.first_segment, |it| {
            it.oldest_needed.min(mark.checkpoint.segment)
        });
        self.rot
            .take_if(|rot| matches!(rot, Rot::Vouched { at, .. } if at.segment < first));
        let is_damaged = matches!(self.rot, Some(Rot::Vouched { .. }));
        if self.rot.is_some() || self.rng.one_in(8) {
            let verified = verify(&mut self.disk.directory, 4096).map_err(Error::from);
            if verified.is_err() != is_damaged {
                return Err(Invariant::Damage
                    .broken(format!("after {:?}, verify says {verified:?}", self.rot)));
            }
        }
        if self.rot.is_none() && self.rng.one_in(16) {
            let repaired =
                repair(&mut self.disk.directory, self.rng.one_in(2), 4096).map_err(Error::from);
            if repaired != Ok(Repaired::Sound) {
                return Err(
                    Invariant::Damage.broken(format!("of a sound log, repair says {repaired:?}"))
                );
            }
        }
        let reading = self
            .follower
            .read_all_again(&mut self.disk.directory, &self.source);
        if self.judge_reading(reading)?.is_some() && self.rot.is_some() {
            // `verify` also reads what lies before the first retained transaction.
            if matches!(self.rot, Some(Rot::Vouched { at, .. }) if at.segment >= mark.first_segment)
            {
                return Err(Invariant::Damage
                    .broken("neither recovery nor a reader reported the flipped bit"));
            }
            count(Path::DamageOutlived);
        }
        Ok(())
    }

    /// `None` if the reader has rightly reported damage.
    pub(super) fn judge_reading<T>(&mut self, reading: Result<T, Stop>) -> Verdict<Option<T>> {
        match reading {
            Ok(value) => Ok(Some(value)),
            Err(Stop::Wrong(violation)) => Err(violation),
            Err(Stop::Complained(error)) => self.judge_complaint("a reader", &error).map(|()| None),
        }
    }

    pub(super) fn judge_complaint(&mut self, who: &str, error: &Error) -> Verdict {
        let is_damage = error.severity == Severity::NeedsPerson
            && error.cause.starts_with("the log is damaged");
        match self.rot {
            Some(Rot::Vouched { .. }) if is_damage => {}
            Some(Rot::InMark)
                if is_damage && !matches!(Mark::read(&mut self.disk.directory), Ok(Some(_))) => {}
            _ => {
                let invariant = if is_damage {
                    Invariant::Damage
                } else {
                    Invariant::Refusal
                };
                return Err(invariant.broken(format!("{who} stopped without cause: {error}")));
            }
        }
        reached!(Path::DamageReported, "{who} reports: {error}");
        self.needs_repair = true;
        Ok(())
    }

    /// Runs `binspool repair` until it gets through. False if the log is rightly given up.
    pub(super) fn repair(&mut self) -> Verdict<bool> {
        self.disk.mend();
        if !self.follower.may_outlive_repair() {
            self.follower
                .crash(&mut self.disk.directory, &self.source)?;
        }
        // The frames past the mark chain from the CRC before it, so damage there hides their commits.
        let was_vouched = matches!(self.rot, Some(Rot::Vouched { at, mark })
            if (at.segment, at.offset + 4) < (mark.segment, mark.offset));
        let mut renumbers = self.plan.faults.renumbers;
        self.config.schema_file = None;
        loop {
            aim::forget_process();
            tell!(
                "binspool: repairs{}",
                if renumbers { " with --renumber" } else { "" }
            );
            (self.disk.blown, self.disk.fuse) = (false, self.fuse_for_repair(renumbers));
            let mut was_cut = false;
            let result = repair(&mut self.disk, renumbers, 4096).map_err(Error::from);
            match (result, self.rot) {
                _ if self.disk.blown => count(Path::CrashInRepair),
                (Err(error), _) if error.severity == Severity::Transient => {}
                (Err(error), _)
                    if error.cause.contains("which a snapshot made")
                        && self.may_copy()
                        && !renumbers =>
                {
                    renumbers = true
                }
                (Ok(repaired), _) => {
                    was_cut = matches!(repaired, Repaired::Cut { .. });
                    reached!(Path::Repaired, "binspool: {repaired:?}");
                    (self.rot, self.needs_repair) = (None, false);
                }
                // Without its first record the log does not know where it began.
                (Err(error), Some(Rot::Vouched { at, .. }))
                    if at < self.log.first_commit
                        || mark(&mut self.disk.directory).first_segment > 1 =>
                {
                    tell!("binspool: {error}");
                    return Ok(false);
                }
                (Err(error), _) => {
                    return Err(Invariant::Damage.broken(format!("repair failed: {error}")));
                }
            }
            if self.rng.one_in(if self.needs_repair { 3 } else { 1 }) && !self.rng.one_in(4) {
                tell!("the power fails");
                let aside = self.files_set_aside();
                self.disk.directory.lose_power(&mut self.rng);
                if !self.needs_repair {
                    self.check_mark_copies()?;
                    if aside != self.files_set_aside() {
                        return Err(
                            Invariant::Damage.broken("what the repair has set aside is gone")
                        );
                    }
                }
                self.cut_power_of_sinks();
                self.follower
                    .crash(&mut self.disk.directory, &self.source)?;
            }
            if !self.needs_repair {
                let end = mark(&mut self.disk.directory).committed.segment;
                if was_cut
                    && segments(&mut self.disk.directory).is_ok_and(|all| all.last() != Some(&end))
                {
                    return Err(Invariant::Damage
                        .broken("the repair has not set aside all that follows its cut"));
                }
                // Without a cut, recovery finds the commits that lie past the mark.
                if was_vouched
                    && was_cut
                    && mark(&mut self.disk.directory).next_txn <= self.follower.last_txn()
                {
                    return Err(Invariant::Durability
                        .broken("the repair has forgotten a number that a reader has seen"));
                }
                self.check_idle_consumer()?;
                self.go_on_after_repair(renumbers);
                return Ok(true);
            }
        }
    }

    /// A consumer that has never read must not take what a deletion has left for the whole history.
    fn check_idle_consumer(&mut self) -> Verdict {
        let directory = &mut self.disk.directory;
        let mark = mark(directory);
        let cursors = Cursor::list(directory, mark.log_id).unwrap_or_default();
        // A consumer goes by the higher copy of its cursor, and the list by the lower.
        if mark.first_segment > 1
            && cursors.contains(&(idle_consumer(), Some(0)))
            && Cursor::open(directory, mark.log_id, idle_consumer())
                .is_ok_and(|cursor| cursor.next_txn == 0)
        {
            return Err(Invariant::Refusal.broken("a consumer would pass over deleted history"));
        }
        let _ = Cursor::remove(directory, &idle_consumer());
        Ok(())
    }

    /// After how many operations the repair crashes: often in its last steps, which a dry run on a copy counts.
    fn fuse_for_repair(&mut self, renumbers: bool) -> Option<u64> {
        match self.rng.below(5) {
            0 | 1 => None,
            2 => Some(self.rng.skewed(200)),
            _ => {
                let steps = self.steps_of_repair(self.disk.directory.clone(), renumbers);
                steps.checked_sub(self.rng.skewed(12))
            }
        }
    }

    fn files_set_aside(&mut self) -> Vec<String> {
        let mut names = self.disk.directory.list().unwrap_or_default();
        names.retain(|name| name.starts_with("cut-"));
        names
    }

    /// Either copy of the mark must serve alone, should the other be damaged.
    pub(super) fn check_mark_copies(&mut self) -> Verdict {
        let directory = &mut self.disk.directory;
        let Ok(size @ 1..) = directory.size(MARK_FILE) else {
            return Ok(());
        };
        for offset in [0, size as usize - 1] {
            let flip = |directory: &mut Directory| {
                directory.file(MARK_FILE).map(|file| file.flip(offset, 0))
            };
            let other = flip(directory)
                .map(|()| mark(directory))
                .unwrap_or_default();
            let _ = flip(directory);
            let start = Address {
                segment: other.first_segment,
                offset: 0,
            };
            let mut places = [start, other.checkpoint, other.committed]
                .into_iter()
                .filter(|it| it.segment > 0 && other.committed.segment > 0);
            if let Some(gone) = places.find(|it| {
                directory
                    .size(&segment_name(it.segment))
                    .map_or(true, |size| size < it.offset)
            }) {
                return Err(Invariant::Damage.broken(format!(
                    "a copy of the mark points at {gone}, which is gone"
                )));
            }
        }
        Ok(())
    }

    /// Transactions may come again under other numbers, but under none below `fresh`.
    fn forget_numbers(&mut self, fresh: u64) {
        let (directory, facts) = (std::mem::take(&mut self.disk.directory), self.log.clone());
        self.replace_directory(
            directory,
            LogFacts {
                copied_before: None,
                ..facts
            },
        );
        let follower = Follower::new(self.rng.fork(), self.config.limits.log.frame, &self.source);
        let former = std::mem::replace(&mut self.follower, follower);
        self.follower.follow_renumbered(former, fresh, &self.source);
    }

    fn go_on_after_repair(&mut self, renumbers: bool) {
        let mark = mark(&mut self.disk.directory);
        if renumbers {
            count(Path::Renumbered);
            self.forget_numbers(mark.next_txn);
        }
        self.is_refetching = true;
        let is_plain = !self.may_copy()
            && self.plan.mix.xa == 0
            && !self.plan.mix.optional_db
            && self.calm_since.is_none();
        self.has_wrong_filters = is_plain && mark.is_refetching && self.rng.one_in(2);
    }
}
