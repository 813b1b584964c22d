//! Records in the log what calls for a copy: `resnapshot`, a sink, or a wider filter.

use std::collections::BTreeSet;

use binspool_log::storage::{CopyChange, Wanted};

use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use super::queue::wants_copy_of;
use super::request::{Request, Wishes};
use super::{SnapshotContext, group, records};
use crate::notice::Notice;

impl SnapshotContext<'_> {
    pub fn add_requests(&mut self, requests: &[Request]) {
        let taken = self.spool.log.state.copies.last_request;
        self.queue.requests = requests
            .iter()
            .filter(|it| it.number > taken)
            .cloned()
            .collect();
    }

    pub fn add_wishes(&mut self, wishes: &Wishes) {
        self.queue.wishes.clear();
        for (sink, wanted) in wishes {
            let answered = self.spool.log.state.copies.answered.get(sink);
            let first = wanted
                .iter()
                .position(|it| Some(&it.id) == answered)
                .map_or(0, |at| at + 1);
            self.queue
                .wishes
                .extend(wanted[first..].iter().map(|it| (sink.clone(), it.clone())));
        }
    }

    /// The log is about to miss the changes of tables that are no longer captured.
    pub fn forget_uncaptured(&mut self) {
        let tables = self.spool.log.state.copies.tables();
        let uncaptured = tables.filter(|table| !self.spool.policy.filter.captures(table));
        let changes: Vec<_> = uncaptured.cloned().map(CopyChange::Forgotten).collect();
        if !changes.is_empty() && self.is_between_transactions {
            records::change_copies(self.appendable(), changes);
        }
    }

    /// Copies lack what an earlier filter kept out. Call this before the first row under the new one.
    pub fn note_filter(&mut self) -> Result<(), Error> {
        let (state, policy) = (&self.spool.log.state, &self.spool.policy);
        let (old, new) = (&state.copies.filter, policy.filter.texts());
        if *old == new || !self.is_between_transactions {
            return Ok(());
        }
        let earlier = Filter::new(&old.include, &old.exclude, &old.exclude_columns)?;
        let is_stale = |table: &TableName| {
            state.last_txn > 0
                && policy.filter.is_wider_for(table, &earlier)
                && !wants_copy_of(self.spool, table)
        };
        let mut owed = Vec::new();
        for table in state.catalog.table_names().filter(is_stale) {
            if state.copies.done.contains(&table) {
                owed.push((table.clone(), CopyChange::Owed(table)));
                continue;
            }
            for sink in policy
                .sinks
                .iter()
                .filter(|it| it.is_copy && it.filter.captures(&table))
            {
                owed.push((
                    table.clone(),
                    CopyChange::OwedTo {
                        sink: sink.name.clone(),
                        id: None,
                        tables: vec![table.clone()],
                    },
                ));
            }
        }
        let (mut changes, offset) = (
            vec![CopyChange::Filtered(new)],
            group::place(self.spool).offset,
        );
        for (table, change) in owed {
            if self
                .spool
                .report_unlogged(offset, &table, "an earlier filter kept them out")?
            {
                changes.push(change);
            }
        }
        records::change_copies(self.appendable(), changes);
        Ok(())
    }

    pub(super) fn take_requests(&mut self) {
        for request in std::mem::take(&mut self.queue.requests) {
            let named = request
                .tables
                .iter()
                .map(|table| self.spool.dialect.stored_table(table));
            let (tables, others): (Vec<_>, _) =
                named.partition(|table| self.spool.policy.filter.captures(table));
            for table in others {
                let why = "--include or --exclude leaves it out".into();
                self.spool
                    .notices
                    .push_back(Notice::NotCopied { table, why });
            }
            records::change_copies(
                self.appendable(),
                vec![CopyChange::Requested {
                    number: request.number,
                    tables,
                }],
            );
        }
        for (sink, wanted) in std::mem::take(&mut self.queue.wishes) {
            self.owe(sink, &wanted, Some(wanted.id));
        }
    }

    /// Lets a sink's checkpoint say that `--snapshot` is over, which a standby has to know.
    pub(super) fn note_snapshot_done(&mut self) {
        let (spool, copies) = (&*self.spool, &self.spool.log.state.copies);
        let Some(filter) = spool
            .policy
            .copies
            .as_ref()
            .filter(|_| self.queue.is_listed)
        else {
            return;
        };
        let mut left = copies
            .current
            .iter()
            .map(|it| &it.table)
            .chain(&self.queue.waiting);
        if !left.any(|table| wants_copy_of(spool, table))
            && copies.snapshot_done != Some(filter.digest())
        {
            let done = CopyChange::SnapshotDone(filter.digest());
            records::change_copies(self.appendable(), vec![done]);
        }
    }

    pub(super) fn owe(&mut self, sink: String, wanted: &Wanted, id: Option<u64>) {
        let (catalog, policy) = (&self.spool.log.state.catalog, &self.spool.policy);
        let profile = policy.sinks.iter().find(|it| it.name == sink);
        let patterns = wanted
            .patterns
            .iter()
            .flat_map(|it| Filter::only("exclude", it));
        let filters: Vec<_> = patterns
            .chain(wanted.snapshot_tables(policy.copies.as_ref()))
            .collect();
        let mut tables: BTreeSet<_> = wanted
            .tables
            .iter()
            .map(|it| self.spool.dialect.stored_table(it))
            .collect();
        if !filters.is_empty() {
            tables.extend(
                catalog
                    .table_names()
                    .filter(|table| filters.iter().any(|it| it.captures(table))),
            );
        }
        tables.retain(|table| {
            policy.filter.captures(table) && profile.is_none_or(|it| it.filter.captures(table))
        });
        let (gone, tables): (Vec<_>, _) = tables
            .into_iter()
            .partition(|table| catalog.is_absent(table));
        // A copy that has missed a stretch of the binlog may have missed their DROP.
        let gone = if profile.is_some_and(|it| it.is_copy) {
            gone
        } else {
            Vec::new()
        };
        for table in gone {
            records::drop_for(self.appendable(), table, &sink);
        }
        records::change_copies(
            self.appendable(),
            vec![CopyChange::OwedTo { sink, id, tables }],
        );
    }
}
