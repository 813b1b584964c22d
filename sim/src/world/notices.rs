//! What binspool says as it runs.

use binspool_capture::capture::Risks;
use binspool_capture::notice::{Abandonment, Notice};
use binspool_log::storage::{Address, Mark};

use std::rc::Rc;

use super::{World, log_view};
use crate::model::history::Gap;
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
            self.begin_log(mark)?;
        }
        // A reader may have seen a little more than the mark that the repair went by.
        self.is_refetching &= mark.is_refetching || mark.next_txn <= self.follower.last_txn();
        self.note_copies();
        self.wake_reader();
        self.wake_sinks(true);
        Ok(())
    }

    fn begin_log(&mut self, mark: Mark) -> Verdict {
        let (log, logged) = (&mut self.log, self.source.server().places.len());
        let is_asked = |start: &usize| {
            log.asked_starts.contains(start)
                || log
                    .now_since
                    .is_some_and(|since| (since..=logged).contains(start))
        };
        let found = log_view::start(&mut self.disk.directory, &self.source);
        let Some(start) = found.filter(is_asked) else {
            return Err(Invariant::Prefix.broken(format!(
                "the log starts before group {found:?}, which --from has not named"
            )));
        };
        tell!("the log starts before group {start}");
        (log.coverage.start, log.first_commit) = (start, mark.committed);
        Rc::make_mut(&mut self.source.history).cover(&log.coverage);
        self.follower
            .begin(start, &mut self.disk.directory, &self.source);
        if !log.is_successor {
            self.sinks
                .iter_mut()
                .for_each(|sink| sink.begin(start, &self.source.history));
        }
        if self.plan.deletes_history() {
            self.follower.keep_cursor(&mut self.disk.directory)?;
        }
        Ok(())
    }

    /// binspool must not reconnect to a single host that it has never logged in to, and must report the server's risks.
    pub fn check_connection(
        &self,
        notice: &Notice,
        has_logged_in: bool,
        risks: impl FnOnce() -> Risks,
    ) -> Verdict {
        let (plan, dialect) = (&self.plan, self.plan.dialect);
        let is_right = match notice {
            Notice::Reconnecting { .. } => {
                has_logged_in || plan.hosts > 1 || self.mistake.is_some()
            }
            Notice::Capturing { .. } if !self.life.has_met_impostor => {
                let Risks {
                    omits_updates,
                    cluster,
                } = risks();
                (omits_updates, cluster.is_some())
                    == (
                        dialect.omits_updates,
                        plan.hosts > 1 && (dialect.galera || dialect.is_in_group),
                    )
            }
            _ => true,
        };
        is_right.then_some(()).ok_or_else(|| {
            Invariant::Refusal.broken(format!(
                "binspool misjudges its server as it says: {notice}"
            ))
        })
    }

    pub fn noticed(&mut self, notice: &Notice) -> Verdict {
        tell!("binspool: {notice}");
        match notice {
            Notice::ComparedBySignature => {
                self.life.has_just_compared = true;
                // That answer was the true server's, and no server is restored before the next connection.
                if self.life.has_stale_connection && self.impostor.is_some() {
                    self.dismiss_impostor();
                }
            }
            Notice::Reconnecting { .. } | Notice::Located(_) => self.life.has_just_compared = false,
            _ => {}
        }
        self.life.lost_connections += u64::from(
            matches!(notice, Notice::Reconnecting { reason, .. } if !reason.contains("log_slave_updates")),
        );
        self.life.is_following |= matches!(notice, Notice::Capturing { .. });
        if self.life.is_following {
            self.check_mistake(false)?;
        }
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

                return self.recovered(open_transaction);
            }
            Notice::SchemaDiscovered(_) if self.follower.has_begun() => Path::DiscoveredAgain,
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
                self.log.has_said_copied = true;
                Path::Copied
            }
            Notice::ChunkCommitted { left_out: 1.., .. } => Path::RowsLeftOut,
            Notice::ChunkCommitted { is_extra: true, .. } => Path::ExtraChunk,
            Notice::ChunkCommitted { parts: 2.., .. } => Path::ChunkInParts,
            Notice::CopiedTogether(2..) => Path::CopiedTogether,
            Notice::FewerConnections(_) => Path::FewerConnections,
            Notice::CopyingAgain(_) => {
                self.has_needed_copy = true;
                for sink in &mut self.sinks {
                    sink.expect_copies();
                }
                Path::CopyOwed
            }
            Notice::CopyingAfterXa(_) => Path::CopiedAfterXa,
            Notice::ChunkDiscarded => Path::ChunkDiscarded,
            Notice::CopyDelayed { .. } => Path::CopyDelayed,
            Notice::Abandoned(Abandonment::NeedsKeys) => Path::AbandonedForKeys,
            Notice::Resumed => Path::Resumed,
            Notice::Refetched => Path::Refetched,
            Notice::ComparedByHeader => Path::ComparedByHeader,
            Notice::ComparedBySignature => Path::ComparedBySignature,
            Notice::StartMoved(_) => Path::StartMoved,
            Notice::SearchedForSavepoint => Path::SearchedForSavepoint,
            Notice::Repeated => Path::Repeated,
            Notice::Located(_) => Path::Located,
            Notice::Scanning { .. } => Path::Scanned,
            Notice::RolledBackToSavepoint => Path::CutToSavepoint,
            Notice::DiskFailed { .. } => {
                self.life.disk_failures += 1;
                self.life.has_open_log = false;
                Path::Reopened
            }
            Notice::Abandoned(Abandonment::RolledBack) => Path::AbandonedRolledBack,
            Notice::Abandoned(Abandonment::Torn) => Path::AbandonedTorn,
            Notice::Abandoned(Abandonment::OtherHistory) => Path::AbandonedElsewhere,
            Notice::Abandoned(Abandonment::Compressed) => Path::AbandonedCompressed,
            Notice::Abandoned(Abandonment::NeedsSchema) => Path::AbandonedForSchema,
            Notice::Abandoned(Abandonment::OtherFilters) => Path::AbandonedForFilters,
            Notice::Skipped { .. }
                if self.source.history.groups.iter().any(|it| {
                    it.gap != Gap::None || it.prepared_in.is_some() && !self.follower.has_begun()
                }) =>
            {
                return Ok(());
            }
            // The table was named only by a torn transaction, so it never existed.
            Notice::NotCopied { ref table, .. }
                if self
                    .source
                    .history
                    .states
                    .iter()
                    .flatten()
                    .all(|it| it.table.name != table.table) =>
            {
                return Ok(());
            }
            Notice::Skipped { .. } | Notice::Unnamed(..) | Notice::NotCopied { .. } => {
                return Err(Invariant::Prefix.broken(format!("binspool says: {notice}")));
            }
            _ => return Ok(()),
        });
        Ok(())
    }
}
