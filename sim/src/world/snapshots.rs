//! A snapshot's part in a run: when it is asked for again, and when it is over.

use binspool_capture::snapshot::Request;
use binspool_capture::snapshot::Wishes;
use binspool_log::storage::{Summary, summary};
use binspool_types::row::TableName;

use super::sink::RunningSink;
use super::{World, log_view};
use crate::model::table::{CAPTURED_DB, STOCK};
use crate::reach::Path;
use crate::story::count;
use crate::story::tell;
use crate::verdict::Verdict;

impl World {
    /// Gives each process one `resnapshot` request, once half the history is logged.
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
        self.log.copied_before = None;
        if !self.may_copy()
            || self.plan.mix.stock > 0 && !self.log.has_said_copied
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
            let is_answered = |sink: &RunningSink| {
                sink.wanted
                    .last()
                    .is_none_or(|it| copies.answered.get(&sink.name()) == Some(&it.id))
            };
            cursor
                .as_ref()
                .and_then(|it| log_view::before_cursor(it, source))
                == Some(groups)
                && copies.current.is_none()
                && copies.requested.is_empty()
                && copies.owed.is_empty()
                && self.sinks.iter().all(is_answered)
                && source
                    .history
                    .stock(groups)
                    .all(|it| is_done(&it.table.name))
        };
        let summary = summary(&mut self.disk.directory).ok().flatten();
        self.log.copied_before = summary.filter(is_over).map(|it| match it.mark.epoch {
            0 => it.mark.next_txn,
            // A repair that renumbers leaves a gap after the last commit, which no reader passes.
            _ => log_view::next_txn(&mut self.disk.directory).unwrap_or(it.mark.next_txn),
        });
    }

    pub(super) fn may_copy(&self) -> bool {
        self.plan.mix.stock > 0 || self.source.history.has_unlogged_ddl || self.has_needed_copy
    }

    /// What the sinks' checkpoints want, if that has changed.
    pub fn take_wishes(&mut self) -> Option<Wishes> {
        let posted = self.sinks.iter().filter(|it| it.has_posted);
        std::mem::take(&mut self.life.has_new_wishes)
            .then(|| posted.map(|it| (it.name(), it.wanted.clone())).collect())
    }

    /// After a turn of this sink.
    pub(super) fn note_wishes(&mut self, index: usize) {
        if self.sinks[index].post_wishes() {
            count(Path::WishTaken);
            (self.life.has_new_wishes, self.has_needed_copy) = (true, true);
            self.sinks.iter_mut().for_each(RunningSink::expect_copies);
            self.note_copies();
        }
    }

    /// Whether the reader has had all that snapshots give, by what the log says of its copies.
    pub(super) fn has_copied(&self) -> bool {
        let mut stock = self.source.history.stock(0);
        !self.may_copy()
            || self
                .log
                .copied_before
                .is_some_and(|txn| self.follower.next_txn() >= txn)
                && (!self.plan.mix.resnapshot
                    || stock.any(|it| self.follower.copied().has_ended_copy_of(it.table.serial)))
    }

    /// Checks the copies against the history, since `has_copied` trusts the log.
    pub(super) fn check_copies(&self) -> Verdict {
        let (copied, groups) = (self.follower.copied(), self.follower.groups_read());
        copied.check_needed(groups.start, &self.source.history)?;
        copied.check_whole(groups, &self.source.history)
    }
}
