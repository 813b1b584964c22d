//! Trials on a copy of the directory, for sequences of faults that a run would meet too seldom.

use binspool_formats::EncoderOptions;
use binspool_log::storage::{MARK_FILE, Mark, repair};

use super::{World, log_view, mark};
use crate::aim::Side;
use crate::disk::{Directory, DiskFaults, FaultyDisk};
use crate::oracle::{cursors, forgery, released, repairs, retention};
use crate::reach::Path;
use crate::story;
use crate::verdict::{Invariant, Verdict};

impl World {
    fn has_small_sound_log(&self) -> bool {
        self.follower.has_begun() && !self.plan.faults.bit_rot && self.plan.mix.bulk.is_none()
    }

    /// At most one, at the end of a run.
    pub(super) fn try_drill(&mut self) -> Verdict {
        if !self.has_small_sound_log() {
            return Ok(());
        }
        let mark = mark(&mut self.disk.directory);
        let (directory, mix, rng) = (&self.disk.directory, &self.plan.mix, &mut self.rng);
        match rng.below(64) {
            0..4 => forgery::check(directory, &mark, rng),
            4..14 => {
                story::count(Path::RetentionJudged);
                retention::check(
                    directory.copy(),
                    self.config.limits.log,
                    mix.has_waiting_groups(),
                    rng,
                )
            }
            14..20 if mark.first_segment == 1 => {
                story::count(Path::RepairJudged);
                repairs::check(directory.copy(), &mark, self.log.first_commit, rng)
            }
            20 => {
                story::count(Path::ReleaseOpened);
                let read = |it: &mut Directory| log_view::lines(it, &EncoderOptions::default());
                story::quietly(|| released::check(read, rng))
            }
            21 => story::quietly(|| cursors::check(rng)),
            _ => Ok(()),
        }
    }

    /// A repair that dies in its last steps must leave a mark, and so must the one that follows it.
    pub(super) fn try_interrupted_repair(&mut self) -> Verdict {
        if !self.has_small_sound_log() || !self.rng.one_in(16) {
            return Ok(());
        }
        let (mut directory, is_lost) = (self.disk.directory.clone(), self.rng.one_in(3));
        if is_lost {
            directory.delete(MARK_FILE);
        }
        let early = self.rng.skewed(6);
        let fuse = self
            .steps_of_repair(directory.clone(), true)
            .checked_sub(early);
        let mut disk = self.trial_disk(directory, fuse);
        let has_mark = story::quietly(|| {
            let _ = repair(&mut disk, true, 4096);
            let is_refused = is_lost && repair(&mut disk.directory, true, 4096).is_err();
            disk.directory.lose_power(&mut self.rng);
            is_refused || matches!(Mark::read(&mut disk.directory), Ok(Some(_)))
        });
        match has_mark {
            true => Ok(()),
            false => Err(Invariant::Durability
                .broken("an interrupted repair and a power loss leave no mark")),
        }
    }

    /// How many operations a repair of this directory takes.
    pub(super) fn steps_of_repair(&mut self, directory: Directory, renumbers: bool) -> u64 {
        const LONG: u64 = 1 << 30;
        let mut trial = self.trial_disk(directory, Some(LONG));
        let _ = story::quietly(|| repair(&mut trial, renumbers, 4096));
        LONG - trial.fuse.unwrap_or(0)
    }

    fn trial_disk(&mut self, directory: Directory, fuse: Option<u64>) -> FaultyDisk {
        let mut disk = FaultyDisk::new(self.rng.fork(), DiskFaults::default(), Side::Trial);
        (disk.directory, disk.fuse) = (directory, fuse);
        disk
    }
}
