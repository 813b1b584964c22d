//! What binspool has held in memory, and what it has let onto the disk.

use binspool_log::storage::{LogSizes, MAX_PAYLOAD, summary};

use super::World;
use crate::memory::{self, Account};
use crate::trials::retention::bytes_from;
use crate::verdict::{Invariant, Verdict};

impl World {
    /// The log must count the changes that the reader has had. The reader counts no snapshot's.
    pub(super) fn check_count(&mut self) -> Verdict {
        if self.plan.faults.bit_rot || self.may_copy() || !self.rng.one_in(4) {
            return Ok(());
        }
        let summary = summary(&mut self.disk.directory).ok().flatten();
        let (counted, read) = (summary.map(|it| it.total_changes), self.follower.changes());
        match counted == Some(read) {
            true => Ok(()),
            false => Err(Invariant::Prefix.broken(format!(
                "the log counts {counted:?} changes, and a reader has had {read}"
            ))),
        }
    }

    pub(super) fn check_footprint(&mut self) -> Verdict {
        // An event's checksum comes after its rows, so a flipped bit can pass one cell off as another
        // for a while. That must be gone by the end.
        if self.disk.has_leaked && self.source.flips.get() == 0 {
            return Err(Invariant::Privacy.broken("one was written"));
        }
        let limits = self.config.limits;
        let LogSizes { frame, batch, .. } = limits.log;
        if let Some(max) = self.config.retention.max_bytes {
            let size = bytes_from(0, &mut self.disk.directory);
            if size > max + (4 * frame + (16 << 10)) as u64 {
                return Err(Invariant::Memory.broken(format!(
                    "the log has {size} bytes, and --max-bytes is {max}"
                )));
            }
        }
        // The size of a torn or damaged frame is noise, and may be any that the format allows.
        let damaged_frame = usize::from(self.plan.faults.bit_rot) * MAX_PAYLOAD;
        // Each snapshot connection converts rows into a buffer of its own.
        let unwritten_rows = 8 * frame * self.config.snapshot.connections;
        let bounds = [
            (Account::Recovery, (192 << 10) + 12 * frame + MAX_PAYLOAD),
            (
                Account::Capture,
                (192 << 10) + 4 * batch + 12 * frame + 2 * limits.kept_event + unwritten_rows,
            ),
            // A megabyte of it is the cache in front of a long row. There are three readers.
            (
                Account::Reader,
                3 * ((1120 << 10) + 6 * frame) + damaged_frame,
            ),
        ];
        for (account, bound) in bounds {
            let peak = memory::peak(account);
            if peak > bound {
                let evidence =
                    format!("{account:?} held {peak} bytes, and its sizes allow {bound}");
                return Err(Invariant::Memory.broken(evidence));
            }
        }
        Ok(())
    }
}
