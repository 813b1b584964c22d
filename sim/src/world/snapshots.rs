//! A snapshot's part in a run: when it is asked for again, and when it is over.

use binspool_capture::snapshot::Request;
use binspool_log::storage::{Summary, summary};
use binspool_types::row::TableName;

use super::{World, log_view};
use crate::model::table::{CAPTURED_DB, STOCK};
use crate::story::tell;
use crate::verdict::Verdict;

impl World {
    /// Once for each process, from the moment that half the history is logged.
    pub fn take_requests(&mut self) -> Option<Vec<Request>> {
        let is_due = self.plan.mix.resnapshot
            && self.source.server().places.len() >= self.source.history.groups.len() / 2;
        if !is_due || std::mem::replace(&mut self.life.has_requests, true) {
            return None;
        }
        tell!("binspool: finds a request to copy {STOCK} again");
        let table = TableName {
            db: CAPTURED_DB.into(),
            table: STOCK.into(),
        };
        Some(vec![Request {
            number: 1,
            tables: vec![table],
        }])
    }

    /// Notes where the log ends, once it has the whole history and says that no copy is left to do.
    pub(super) fn note_copies(&mut self) {
        let (source, groups) = (&self.source, self.source.history.groups.len());
        if !self.log.has_said_copied
            || self.log.copied_before.is_some()
            || source.server().places.len() < groups
        {
            return;
        }
        let is_over = |Summary {
                           copies,
                           source: cursor,
                           ..
                       }: &Summary| {
            let is_done = |name: &String| copies.done.iter().any(|it| it.table == *name);
            cursor
                .as_ref()
                .and_then(|it| log_view::before_cursor(it, source))
                == Some(groups)
                && copies.current.is_none()
                && copies.requested.is_empty()
                && source
                    .history
                    .stock(groups)
                    .all(|it| is_done(&it.table.name))
        };
        let summary = summary(&mut self.disk.directory).ok().flatten();
        self.log.copied_before = summary.filter(is_over).map(|it| it.mark.next_txn);
    }

    /// Whether the reader has had all that snapshots give, going by binspool's own word.
    pub(super) fn has_copied(&self) -> bool {
        self.plan.mix.stock == 0
            || self
                .log
                .copied_before
                .is_some_and(|txn| self.follower.next_txn() >= txn)
                && (!self.plan.mix.resnapshot || self.follower.copied().has_ended_resnapshot())
    }

    /// Checks that word.
    pub(super) fn check_copies(&self) -> Verdict {
        if self.plan.mix.stock == 0 {
            return Ok(());
        }
        let (copied, groups) = (self.follower.copied(), self.follower.groups_read());
        copied.check_needed(groups.start, &self.source.history)?;
        copied.check_whole(groups, &self.source.history)
    }
}
