//! What binspool says as it runs.

use binspool_capture::notice::{Abandonment, Notice};
use binspool_log::storage::{Address, Mark, Summary, summary};

use super::World;
use crate::model::stock::STOCK;
use crate::plan::Start;
use crate::reach::Path;
use crate::story::{count, tell};
use crate::verdict::{Invariant, Verdict};

impl World {
    pub fn committed(&mut self, mark: Mark) -> Verdict {
        tell!(
            "binspool: has committed up to {}, before txn {}",
            mark.committed,
            mark.next_txn
        );
        if !self.follower.has_begun() && mark.committed != Address::default() {
            let start = match self.plan.start {
                Start::Earliest => 0,
                Start::Position | Start::Gtids => self.head_start,
                // "Now" is some moment since the first process started, and binspool has said which.
                Start::Now => self.discovered.max(self.head_start),
            };
            self.follower.begin(start, &self.source);
            self.first_commit = mark.committed;
            // A full disk takes history that no cursor holds.
            if self.plan.retention.is_some()
                || self.plan.faults.disk.full != 0 && !self.plan.faults.bit_rot
            {
                self.follower.keep_cursor(&mut self.disk.directory)?;
            }
        }
        // A reader may have seen a little more than the mark that the repair went by.
        self.is_refetching &= mark.is_refetching || mark.next_txn <= self.follower.last_txn();
        if self.has_said_copied && self.copied_before.is_none() {
            let summary = summary(&mut self.disk.directory).ok().flatten();
            let is_copied = |it: &Summary| {
                it.copies
                    .done
                    .iter()
                    .any(|name| name.table.starts_with(STOCK))
            };
            self.copied_before = summary.filter(is_copied).map(|it| it.mark.next_txn);
        }
        self.wake_reader();
        Ok(())
    }

    pub fn noticed(&mut self, notice: &Notice) -> Verdict {
        tell!("binspool: {notice}");
        count(match *notice {
            Notice::Recovered {
                cut,
                passed_mark,
                open_transaction,
                ..
            } => {
                let paths = [
                    (cut, Path::TailCut),
                    (passed_mark, Path::PassedMark),
                    (open_transaction, Path::OpenTransactionKept),
                ];
                paths
                    .into_iter()
                    .filter(|(taken, _)| *taken)
                    .for_each(|(_, path)| count(path));
                self.life.has_discovered = false;
                return self.recovered(open_transaction);
            }
            Notice::SchemaDiscovered(ref at) => {
                let server = self.source.server();
                let here = (
                    server.file_named(at.file.as_bytes()).unwrap_or(0),
                    at.offset,
                );
                if !std::mem::replace(&mut self.life.has_discovered, true) {
                    self.discovered = server
                        .places
                        .partition_point(|place| (place.file, place.end) <= here);
                }
                if self.follower.has_begun() {
                    Path::DiscoveredAgain
                } else {
                    return Ok(());
                }
            }
            Notice::Capturing {
                inside_transaction: true,
                ..
            } => Path::ResumedInside,
            Notice::Reconnecting { ref reason, .. } if reason.contains("is behind") => {
                Path::WaitedForReplica
            }
            Notice::Reconnecting { ref reason, .. } if reason.contains("same server id") => {
                Path::TookNewId
            }
            Notice::Copying { rows: 1.., .. } => Path::CopyResumed,
            Notice::Copied { .. } => {
                self.has_said_copied = true;
                Path::Copied
            }
            Notice::ChunkCommitted { left_out: 1.., .. } => Path::RowsLeftOut,
            Notice::ChunkDiscarded => Path::ChunkDiscarded,
            Notice::CopyDelayed { .. } => Path::CopyDelayed,
            Notice::Abandoned(Abandonment::NeedsKeys) => Path::AbandonedForKeys,
            Notice::Resumed => Path::Resumed,
            Notice::Refetched => Path::Refetched,
            Notice::ComparedByHeader => Path::ComparedByHeader,
            Notice::ComparedBySignature => Path::ComparedBySignature,
            Notice::StartMoved(_) => Path::StartMoved,
            Notice::SearchedForSavepoint => Path::SearchedForSavepoint,
            Notice::Located(_) => Path::Located,
            Notice::Scanning { .. } => Path::Scanned,
            Notice::RolledBackToSavepoint => Path::CutToSavepoint,
            Notice::DiskFailed { .. } => {
                self.life.has_open_log = false;
                Path::Reopened
            }
            Notice::Abandoned(Abandonment::RolledBack) => Path::AbandonedRolledBack,
            Notice::Abandoned(Abandonment::Torn) => Path::AbandonedTorn,
            Notice::Abandoned(Abandonment::OtherHistory) => Path::AbandonedElsewhere,
            Notice::Abandoned(Abandonment::Compressed) => Path::AbandonedCompressed,
            Notice::Abandoned(Abandonment::NeedsSchema) => Path::AbandonedForSchema,
            Notice::Skipped { .. } | Notice::Unnamed(..) | Notice::NotCopied { .. } => {
                return Err(Invariant::Prefix.broken(format!("binspool says: {notice}")));
            }
            _ => return Ok(()),
        });
        Ok(())
    }
}
