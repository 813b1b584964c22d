//! When a run stops for a trial, and for which.

use binspool_formats::EncoderOptions;
use binspool_log::storage::{MARK_FILE, Mark, repair};

use super::{World, log_view, mark};
use crate::aim::{self, Side};
use crate::disk::{Directory, DiskFaults, FaultyDisk};
use crate::model::successor::Successor;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story;
use crate::trials::process::{Process, recover, summarize};
use crate::trials::{
    claims, comparisons, copy_marks, cursors, eager, failing_disk, foreign, forgery, listing,
    paused_copy, records, refusals, released, repairs, requests, retention, rules, servers,
    swapped_copy, topics, torn_scans,
};
use crate::verdict::{Invariant, Verdict};

impl World {
    pub(super) fn has_small_sound_log(&self) -> bool {
        self.follower.has_begun() && !self.plan.faults.bit_rot && self.plan.mix.bulk.is_none()
    }

    /// Draws and runs the trials that follow a run.
    pub(super) fn try_at_end(&mut self) -> Verdict {
        if !self.has_small_sound_log() {
            return Ok(());
        }
        if self.rng.one_in(3) {
            self.try_standbys()?;
        }
        // A generator of its own leaves the other trials their draws.
        let mut rng = Rng::at(self.rng.clone().bits(), 1);
        if rng.one_in(50) {
            rules::check(&self.plan, rng)?;
        }
        let mark = mark(&mut self.disk.directory);
        let mut rng = Rng::at(self.rng.clone().bits(), 2);
        if rng.one_in(3) {
            listing::check(&mut self.disk.directory.clone(), &mark, &mut rng)?;
        }
        let mut rng = Rng::at(self.rng.clone().bits(), 3);
        if rng.one_in(64) {
            story::quietly(|| copy_marks::check(&mut rng))?;
        }
        if self.plan.mix.stock > 0 && rng.one_in(8) {
            let (directory, mut source) = (self.disk.directory.copy(), self.source.clone());
            source.lag.get_mut().spoiled_reads = 0;
            aim::aside(|| swapped_copy::check(directory, &self.config, source))?;
        }
        let may_copy = self.may_copy();
        let (directory, mix, rng) = (&self.disk.directory, &self.plan.mix, &mut self.rng);
        match rng.below(64) {
            0..4 => forgery::check(directory, &mark, rng),
            4..14 => {
                story::count(Path::RetentionJudged);
                retention::check(
                    directory.copy(),
                    self.config.limits.log,
                    mix.has_waiting_groups() || may_copy,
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
            22..26 => story::quietly(|| eager::check(rng)),
            26..29 => story::quietly(|| claims::check(rng)),
            29 => story::quietly(|| refusals::check(rng).and_then(|()| topics::check(rng))),
            30..36 => story::quietly(|| records::check(rng)),
            // After a replica with another order, a refusal could be right for any checkpoint.
            36..42 if mark.first_segment == 1 && !mix.reorders => {
                foreign::check(&mut directory.clone(), self.plan.dialect.flavor, rng)
            }
            42.. if mix.stock > 0 => {
                story::count(Path::RequestJudged);
                self.source.lag.get_mut().spoiled_reads = 0;
                aim::aside(|| {
                    requests::check(directory.copy(), &self.config, self.source.clone(), rng)
                })
            }
            _ => Ok(()),
        }
    }

    /// Runs a trial on a copy of the log as a crash has left it.
    pub(super) fn try_other_servers(&mut self) -> Verdict {
        let (mix, forks) = (&self.plan.mix, self.follower.groups_read());
        let is_plain = !self.may_copy()
            && mix.padding.is_none()
            && !mix.deletes_domain
            && !self.plan.dialect.has_wide_labels;
        let is_first_server = self.source.servers.len() == 1
            && !self.life.has_met_impostor
            && self.plan.decoy.is_none();
        let has_changes = self.follower.changes() > 0 && !forks.is_empty();
        if !(self.has_small_sound_log()
            && is_plain
            && is_first_server
            && has_changes
            && self.rng.one_in(2))
        {
            return Ok(());
        }
        let mut directory = self.disk.directory.clone();
        let log = recover(&mut directory);
        let cursor = log.state.source.expect("the log has begun");
        // The log knows that the server has gone further than the trial's.
        if cursor
            .overlap_until
            .as_ref()
            .is_some_and(|end| end.file != cursor.file)
        {
            return Ok(());
        }
        let end = log_view::before_cursor(&cursor, &self.source);
        let current = Successor::before(
            end.expect("it is of this server"),
            self.source.server(),
            &self.source.history,
        );
        let mut rng = Rng::at(self.rng.clone().bits(), 4);
        aim::aside(|| match rng.below(32) {
            0..8 => torn_scans::check(directory.clone(), &self.config, current.clone(), &mut rng),
            8..16 => comparisons::check(directory.clone(), &self.config, current.clone(), &mut rng),
            _ => Ok(()),
        })?;
        aim::aside(|| match self.rng.below(50) {
            1..6 if !self.plan.dialect.is_lone_node => {
                paused_copy::check(directory, &self.config, current, &mut self.rng)
            }
            0 => failing_disk::check(directory, &self.config, current, &mut self.rng),
            _ => servers::Trial::new(
                directory,
                log.state.total_changes,
                &self.config,
                current,
                forks,
            )
            .run(&mut self.rng),
        })
    }

    /// Capture has stopped at JSON edits without their document. For sinks that apply edits it must go on, and `read` must stop there.
    pub(super) fn try_sinks_that_apply_edits(&mut self) -> Verdict {
        let (mut directory, mut process) =
            (self.disk.directory.clone(), Process::like(&self.config));
        process.config.sinks_apply_edits = true;
        let (source, before) = (
            &mut self.source.clone(),
            summarize(&mut directory).total_changes,
        );
        let exit = aim::aside(|| process.run(&mut directory, source, |_, _| {}));
        // The same transaction may also need --schema, which the run itself judges.
        if matches!(&exit, Some(Err(error)) if error.cause.contains("the columns of")) {
            return Ok(());
        }
        let read = records::read_all(&mut directory);
        match summarize(&mut directory).total_changes > before && read.is_err() {
            true => Ok(()),
            false => Err(Invariant::Refusal.broken(format!(
                "for sinks that apply edits, capture ends with {exit:?} and a reader with {read:?}"
            ))),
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
