//! How far snapshots have come. Commits change it, so it never disagrees with the rows in the log.

use std::collections::BTreeSet;

use binspool_mysql::chunk::Scan;
use binspool_mysql::key::Key;
use binspool_types::charset::Charset;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Copies {
    /// The tables that the log has had every row of.
    pub done: BTreeSet<TableName>,
    pub current: Option<Copying>,
    /// What `resnapshot` has asked for, and no copy has begun for since.
    pub requested: BTreeSet<TableName>,
    /// The number of the last request that was taken in.
    pub last_request: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copying {
    pub table: TableName,
    /// A `copy_begin` is in the log, so a `copy_end` is owed.
    pub is_marked: bool,
    /// The name, and the type with its charset, of each column that the keys below are made of.
    pub key_columns: Vec<[String; 2]>,
    pub scan: Scan,
    /// Rows that the log has had only parts of.
    pub to_read_again: BTreeSet<Key>,
    pub rows: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopyChange {
    Requested {
        number: u64,
        tables: Vec<TableName>,
    },
    /// A copy begins, which meets any request for its table.
    Began(Copying),
    Advanced(Copying),
    ReadAgain(Vec<Key>),
    /// The current copy goes back to its first row.
    Restarted,
    /// The copy of this table, or the request for one, is given up.
    Declined(TableName),
    Done(TableName),
    Renamed(TableName, TableName),
    Forgotten(TableName),
    DatabaseForgotten(String),
}

impl Copying {
    pub fn has_text_key(&self) -> bool {
        let mut types = self.key_columns.iter().map(|[_, declared]| declared);
        types.any(|declared| !declared.ends_with(Charset::Binary.name()))
    }

    pub fn restart(&mut self) {
        (self.scan, self.rows) = (Scan::default(), 0);
        self.to_read_again.clear();
    }
}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.done.is_empty() && self.current.is_none() && self.requested.is_empty()
    }

    /// Every table that is copied, being copied or requested.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        let current = self.current.iter().map(|current| &current.table);
        self.done.iter().chain(current).chain(&self.requested)
    }

    pub fn apply(&mut self, change: CopyChange) {
        match change {
            CopyChange::Requested { number, tables } => {
                self.last_request = number;
                self.requested.extend(tables);
            }
            CopyChange::Began(copying) => {
                self.requested.remove(&copying.table);
                self.current = Some(copying);
            }
            CopyChange::Advanced(copying) => self.current = Some(copying),
            CopyChange::ReadAgain(keys) => {
                if let Some(current) = &mut self.current {
                    current.to_read_again.extend(keys);
                }
            }
            CopyChange::Restarted => self.current.iter_mut().for_each(Copying::restart),
            CopyChange::Declined(table) => {
                self.current.take_if(|current| current.table == table);
                self.requested.remove(&table);
            }
            CopyChange::Done(table) => {
                self.current.take_if(|current| current.table == table);
                self.done.insert(table);
            }
            CopyChange::Renamed(from, to) => self.rename(&from, to),
            CopyChange::Forgotten(table) => self.forget(&table),
            CopyChange::DatabaseForgotten(db) => {
                self.current.take_if(|current| current.table.db == db);
                self.done.retain(|table| table.db != db);
                self.requested.retain(|table| table.db != db);
            }
        }
    }

    fn forget(&mut self, table: &TableName) {
        self.current.take_if(|current| current.table == *table);
        self.done.remove(table);
        self.requested.remove(table);
    }

    fn rename(&mut self, from: &TableName, to: TableName) {
        if *from == to {
            return;
        }
        self.forget(&to);
        for tables in [&mut self.done, &mut self.requested] {
            if tables.remove(from) {
                tables.insert(to.clone());
            }
        }
        if let Some(current) = self.current.as_mut().filter(|it| it.table == *from) {
            current.table = to;
        }
    }
}
