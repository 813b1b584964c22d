//! Which tables are still to be copied, as DDL and the filters change that.

use std::collections::BTreeSet;

use binspool_log::storage::{CopyChange, Copying};
use binspool_mysql::schema::{Ddl, Fate, TableList};
use binspool_types::definition::same_name;
use binspool_types::row::TableName;
use binspool_types::xa::XaId;
use serde::{Deserialize, Serialize};

use super::Spooler;
use super::watch::Touches;
use crate::notice::Notice;

/// One `binspool resnapshot`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Rises from one to the next, so that each is taken in once.
    pub number: u64,
    pub tables: Vec<TableName>,
}

/// What follows from the log and the options, and so need not survive a crash.
#[derive(Debug, Default)]
pub struct Agenda {
    /// Whether the server has been asked for its tables.
    pub is_listed: bool,
    /// What `--snapshot` may have yet to copy.
    pub waiting: BTreeSet<TableName>,
    /// Those that the log has not taken in, oldest first.
    pub requests: Vec<Request>,
    /// How far the server's list of tables has come.
    pub list: TableList,
    /// The table that the snapshot is copying or about to, and how much DDL may have been about such a table.
    pub next: Option<TableName>,
    pub ddl_count: u64,
    /// DDL may have outdated what the server has said of the table that is being copied.
    pub is_redefined: bool,
    /// The table that definitions were last read for, and how much DDL had come by then.
    surveyed: Option<(TableName, u64)>,
}

impl Agenda {
    /// False if the definitions have been read for this table already, with no DDL on it since.
    pub fn first_survey_for(&mut self, table: &TableName) -> bool {
        let survey = Some((table.clone(), self.ddl_count));
        std::mem::replace(&mut self.surveyed, survey.clone()) != survey
    }
}

impl Spooler {
    pub fn add_requests(&mut self, requests: &[Request]) {
        let taken = self.log.state.copies.last_request;
        self.agenda.requests = requests
            .iter()
            .filter(|it| it.number > taken)
            .cloned()
            .collect();
    }

    pub fn wants_copy_of(&self, table: &TableName) -> bool {
        self.policy
            .copies
            .as_ref()
            .is_some_and(|it| it.captures(table))
            && !self.log.state.copies.done.contains(table)
    }

    /// The copy under way, unless it is that of a `--snapshot` that is no longer given.
    pub fn active_copy(&self) -> Option<&Copying> {
        let current = self.log.state.copies.current.as_ref();
        current.filter(|it| it.is_marked || self.wants_copy_of(&it.table))
    }

    #[inline]
    pub fn has_copy_work(&self) -> bool {
        self.policy.copies.is_some() && !self.agenda.is_listed
            || !self.agenda.waiting.is_empty()
            || !self.agenda.requests.is_empty()
            || !self.log.state.copies.requested.is_empty()
            || self.active_copy().is_some()
    }

    /// The log is about to miss the changes of tables that are no longer captured.
    pub fn forget_uncaptured(&mut self) {
        let tables = self.log.state.copies.tables();
        let uncaptured = tables.filter(|table| !self.policy.filter.captures(table));
        let changes: Vec<_> = uncaptured.cloned().map(CopyChange::Forgotten).collect();
        if !changes.is_empty() && self.group.is_none() {
            self.change_copies(changes);
        }
    }

    /// The catalog has taken the statement in.
    pub(super) fn follow_fates(&mut self, ddl: &Ddl) {
        self.agenda.ddl_count += u64::from(
            self.agenda
                .next
                .as_ref()
                .is_some_and(|it| ddl.may_affect(it)),
        );
        let (copies, is_on) = (&self.log.state.copies, self.policy.copies.is_some());
        let Some(group) = self.group.as_mut().filter(|_| is_on || !copies.is_empty()) else {
            return;
        };
        let current = copies.current.as_ref();
        if current.is_some_and(|it| ddl.may_affect(&it.table)) {
            group.touches.is_unsure = true;
            self.watch.forget_prepared();
            self.agenda.is_redefined = true;
        }
        let catalog = &self.log.state.catalog;
        let captures = |table| self.policy.filter.captures(table);
        let forget = |table: &TableName| CopyChange::Forgotten(table.clone());
        for fate in &ddl.fates {
            group.copies.extend(match fate {
                Fate::Created(table) if is_on && captures(table) => {
                    Some(CopyChange::Done(table.clone()))
                }
                // Copying it costs little, and is right either way, unless it has no key.
                Fate::ProbablyCreated(table) => {
                    let lacks_key = catalog
                        .table(table)
                        .is_some_and(|it| it.defined_key().is_empty());
                    (is_on && captures(table) && lacks_key).then(|| CopyChange::Done(table.clone()))
                }
                Fate::ColumnReplaced(table, column) => current
                    .filter(|it| {
                        it.table == *table
                            && it
                                .key_columns
                                .iter()
                                .any(|[name, _]| same_name(name, column))
                    })
                    .map(|_| CopyChange::Restarted),
                Fate::Renamed(from, to) if captures(to) => {
                    Some(CopyChange::Renamed(from.clone(), to.clone()))
                }
                Fate::Created(table) | Fate::Renamed(table, _) | Fate::Ended(table) => {
                    Some(forget(table))
                }
                Fate::DatabaseEnded(db) => Some(CopyChange::DatabaseForgotten(db.clone())),
                Fate::Collated(table) => current
                    .filter(|it| it.table == *table && it.has_text_key())
                    .map(|_| CopyChange::Restarted),
            });
        }
        for table in &ddl.tables {
            let is_wanted = self
                .policy
                .copies
                .as_ref()
                .is_some_and(|it| it.captures(table));
            if is_wanted && self.log.state.catalog.names(table) {
                self.agenda.waiting.insert(table.clone());
            } else {
                self.agenda.waiting.remove(table);
            }
        }
    }

    /// An XA transaction commits whose rows the log may lack. If `--snapshot` covers every captured
    /// table, copying them again makes up for that, and this returns true.
    pub(super) fn copy_after_xa(&mut self, id: &XaId) -> bool {
        let Some(group) = &mut self.group else {
            return false;
        };
        self.watch.note_xa_commit(id);
        group.touches = Touches::unsure();
        if self.policy.copies.as_ref() != Some(&self.policy.filter) {
            return false;
        }
        let copies = &self.log.state.copies;
        group.copies.push(CopyChange::Requested {
            number: copies.last_request,
            tables: copies.tables().cloned().collect(),
        });
        self.notices.push_back(Notice::CopyingAfterXa(id.clone()));
        true
    }
}
