//! What the handlers of a transaction's events may change.

use binspool_log::storage::FoundSavepoint;

use super::group::Group;
use super::tables::Tables;
use crate::notice::Notice;
use crate::snapshot::SnapshotTracker;
use crate::spool::Spool;

pub(super) struct TransactionContext<'a> {
    pub group: &'a mut Group,
    pub spool: &'a mut Spool,
    pub tables: &'a mut Tables,
    pub snapshots: &'a mut SnapshotTracker,
}

impl TransactionContext<'_> {
    pub fn roll_back_to(&mut self, savepoint: FoundSavepoint) {
        self.group.roll_back_to(savepoint, &mut self.spool.log);
        self.tables.forget_from(savepoint.end.address);
        self.spool.notices.push_back(Notice::RolledBackToSavepoint);
    }
}
