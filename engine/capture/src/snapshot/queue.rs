//! Which tables are still to be copied.

use std::collections::BTreeSet;

use binspool_log::storage::{Copying, Wanted};
use binspool_mysql::chunk::Scan;
use binspool_mysql::schema::{CopyPlan, Ddl, TableList};
use binspool_types::row::TableName;

use super::request::{Request, RowRepair};
use crate::spool::Spool;

/// All of this follows from the log and the options, so it need not survive a crash.
#[derive(Debug, Default)]
pub(super) struct SnapshotQueue {
    /// Whether the server has been asked for its tables.
    pub is_listed: bool,
    /// The tables that `--snapshot` may have yet to copy.
    pub waiting: BTreeSet<TableName>,
    /// The requests that the log has not recorded yet, oldest first.
    pub requests: Vec<Request>,
    /// What sinks want that the log has not recorded yet, each with its sink's name.
    pub wishes: Vec<(String, Wanted)>,
    pub row_repair: Option<RowRepair>,
    /// How far the server's list of tables has been read.
    pub list: TableList,
    /// The table that is being copied, or is about to be.
    pub next: Option<TableName>,
    /// The small tables that were last read together. Those that are still due are read alone.
    pub tried_together: Vec<TableName>,
    /// Counts the DDL that may have been about `next`. A task compares it at its start and its end.
    pub ddl_count: u64,
    /// DDL may have outdated what the server has said of the table that is being copied.
    pub is_redefined: bool,
    /// The table that schema discovery last ran for, and `ddl_count` at that time.
    discovered: Option<(TableName, u64)>,
}

impl SnapshotQueue {
    #[inline]
    pub fn has_work(&self, spool: &Spool) -> bool {
        spool.policy.copies.is_some() && !self.is_listed
            || !self.waiting.is_empty()
            || !self.requests.is_empty()
            || !self.wishes.is_empty()
            || self.row_repair.is_some()
            || !spool.log.state.copies.owed.is_empty()
            || !spool.log.state.copies.requested.is_empty()
            || active_copy(spool).is_some()
    }

    /// False if schema discovery has run for this table already, with no DDL on it since.
    pub fn first_discovery_for(&mut self, table: &TableName) -> bool {
        let discovery = Some((table.clone(), self.ddl_count));
        std::mem::replace(&mut self.discovered, discovery.clone()) != discovery
    }

    /// Queues the tables that a statement has made, and drops those that it has removed.
    pub fn follow_ddl(&mut self, ddl: &Ddl, spool: &Spool) {
        for table in &ddl.tables {
            let is_wanted = spool
                .policy
                .copies
                .as_ref()
                .is_some_and(|it| it.captures(table));
            if is_wanted && spool.log.state.catalog.names(table) {
                self.waiting.insert(table.clone());
            } else {
                self.waiting.remove(table);
            }
        }
    }
}

/// Whether `--snapshot` covers this table, and has not copied it yet.
pub(super) fn wants_copy_of(spool: &Spool, table: &TableName) -> bool {
    spool
        .policy
        .copies
        .as_ref()
        .is_some_and(|it| it.captures(table))
        && !spool.log.state.copies.done.contains(table)
}

/// The copy under way, unless it is that of a `--snapshot` that is no longer given.
pub(super) fn active_copy(spool: &Spool) -> Option<&Copying> {
    let current = spool.log.state.copies.current.as_ref();
    current.filter(|it| it.is_marked || it.is_owed || wants_copy_of(spool, &it.table))
}

/// Whether a copy of the table has yet to begin.
pub(super) fn is_due(queue: &SnapshotQueue, spool: &Spool, table: &TableName) -> bool {
    let copies = &spool.log.state.copies;
    copies.requested.contains(table)
        || copies.owed_to(table).next().is_some()
        || queue.waiting.contains(table) && wants_copy_of(spool, table)
}

/// The tables whose copy has yet to begin, the most urgent first. One may come more than once.
pub(super) fn due_tables<'a>(
    queue: &'a SnapshotQueue,
    spool: &'a Spool,
) -> impl Iterator<Item = &'a TableName> {
    let copies = &spool.log.state.copies;
    let owed = copies.owed.iter().map(|(table, _)| table);
    let waiting = queue.waiting.iter().filter(|it| wants_copy_of(spool, it));
    owed.chain(&copies.requested).chain(waiting)
}

/// Parents come first, since a copy can follow a cascade only through tables that are whole.
pub(super) fn next_table(queue: &SnapshotQueue, spool: &Spool) -> Option<TableName> {
    let state = &spool.log.state;

    let first = due_tables(queue, spool).next()?;
    let due = state
        .catalog
        .cascading_ancestors(first)
        .into_iter()
        .filter(|it| is_due(queue, spool, it));
    due.chain([first.clone()])
        .min_by_key(|table| state.catalog.cascading_ancestors(table).len())
}

/// `None` if nothing calls for a copy of the table, or if another copy has yet to end.
pub(super) fn new_copy(table: &TableName, plan: &CopyPlan, spool: &Spool) -> Option<Copying> {
    let copies = &spool.log.state.copies;
    let is_for_all = copies.awaits(table, None);
    let is_first = wants_copy_of(spool, table);
    let is_owed = copies.owed_to(table).next().is_some();
    let sinks = copies
        .owed_to(table)
        .flatten()
        .filter(|_| !is_for_all && !is_first);
    let copying = Copying {
        table: table.clone(),
        is_marked: is_for_all || !is_first,
        is_owed,
        is_first: is_first && !is_for_all && !is_owed,
        is_row_repair: false,
        audience: sinks.map(str::to_owned).collect(),
        key_columns: plan.key_columns(),
        scan: Scan::default(),
        to_read_again: BTreeSet::new(),
        rows: 0,
    };
    ((is_for_all || is_first || is_owed) && active_copy(spool).is_none()).then_some(copying)
}
