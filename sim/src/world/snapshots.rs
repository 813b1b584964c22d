//! A snapshot's part in a run: when it is asked for again, and when it is over.

use binspool_capture::snapshot;
use binspool_capture::snapshot::Request;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use super::World;
use crate::model::table::{CAPTURED_DB, STOCK};
use crate::plan::Plan;
use crate::story::tell;
use crate::verdict::Verdict;

pub(super) fn options(plan: &Plan) -> snapshot::SnapshotConfig {
    let tables = || Filter::only("the plan", &format!("{CAPTURED_DB}.{STOCK}*"));
    snapshot::SnapshotConfig {
        tables: (plan.mix.stock > 0).then(|| tables().expect("the pattern is well-formed")),
        may_lock: true,
        rate: plan.mix.copy_rate,
    }
}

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
        self.follower
            .copied()
            .check_whole(self.follower.groups_read(), &self.source.history)
    }
}
