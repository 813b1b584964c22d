//! Delivers single rows to one sink again, for `diff --repair`.
//!
//! The sink first removes the rows that were found to be extra. Those keys are then read like the
//! others, so a row that the source has got since comes back.

use binspool_log::storage::{CopyChange, Copying, Wanted};
use binspool_mysql::chunk::Scan;
use binspool_mysql::schema::CopyPlan;

use super::request::{RepairedRows, RowRepair};
use super::watch::fit;
use super::{SnapshotContext, records};

impl SnapshotContext<'_> {
    pub fn add_row_repair(&mut self, repair: &RowRepair) {
        let is_new = repair.id != self.spool.log.state.copies.last_row_repair;
        self.queue.row_repair = is_new.then(|| repair.clone());
    }

    /// No copy may be under way. Returns the one that it has begun.
    pub(super) fn take_row_repair(&mut self) -> Option<Copying> {
        let RowRepair {
            id,
            sink,
            table: name,
            rows,
        } = self.queue.row_repair.take()?;
        let (spool, taken) = (&*self.spool, CopyChange::RowRepairTaken(id));
        let (table, filter) = (spool.dialect.stored_table(&name), &spool.policy.filter);
        let plan = CopyPlan::new(&table, &spool.log.state.catalog, spool.dialect, filter).ok();
        let key_columns = plan
            .filter(|_| filter.captures(&table))
            .map(|it| it.key_columns());
        let is_usable = |rows: &RepairedRows| {
            key_columns.as_ref() == Some(&rows.key_columns)
                && !rows.keys.is_empty()
                && fit(&rows.keys, self.watch.budget)
        };
        let Some(rows) = rows.filter(is_usable) else {
            self.owe(
                sink,
                &Wanted {
                    tables: [table].into(),
                    ..Wanted::default()
                },
                None,
            );
            records::change_copies(self.appendable(), vec![taken]);
            return None;
        };
        let copying = Copying {
            table,
            is_marked: true,
            is_owed: !rows.extra.is_empty(),
            is_first: false,
            is_row_repair: true,
            audience: vec![sink],
            key_columns: rows.key_columns,
            scan: Scan {
                is_over: true,
                ..Scan::default()
            },
            to_read_again: rows.keys.into_iter().collect(),
            rows: 0,
        };
        self.watch.forget_prepared();
        records::mark_row_repair(self.appendable(), copying.clone(), name, rows.extra, taken);
        Some(copying)
    }
}
