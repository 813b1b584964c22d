//! How far snapshots have come. Commits change it, so it never disagrees with the rows in the log.

use std::collections::{BTreeMap, BTreeSet};

use binspool_mysql::chunk::Scan;
use binspool_mysql::key::Key;
use binspool_types::charset::Charset;
use binspool_types::filter::{Filter, FilterTexts};
use binspool_types::row::TableName;
use binspool_types::serde_util::is_default;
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
    /// The copies without which a target would be wrong, each for one sink or, with `None`, for all readers.
    #[serde(skip_serializing_if = "is_default")]
    pub owed: BTreeSet<(TableName, Option<String>)>,
    /// For each sink, the last of its [`Wanted`] that was taken in.
    #[serde(skip_serializing_if = "is_default")]
    pub answered: BTreeMap<String, u64>,
    /// The filter that capture last ran with.
    #[serde(skip_serializing_if = "is_default")]
    pub filter: FilterTexts,
    /// The digest of the `--snapshot` filter for which no table was left to copy.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot_done: Option<u32>,
    /// The id of the last request of `diff --repair` that was taken in.
    #[serde(skip_serializing_if = "is_default")]
    pub last_row_repair: u64,
}

/// Tables that one sink needs a copy of. Its checkpoint holds this until the log has taken it in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wanted {
    pub id: u64,
    pub tables: BTreeSet<TableName>,
    /// Every table that one of these matches.
    pub patterns: BTreeSet<String>,
    /// Every table that `--snapshot` covers.
    pub snapshot: bool,
}

impl Wanted {
    /// The tables that `snapshot` stands for. A process without `--snapshot` cannot know which were meant, and takes all.
    pub fn snapshot_tables(&self, copied: Option<&Filter>) -> Option<Filter> {
        self.snapshot
            .then(|| copied.cloned().unwrap_or_else(Filter::everything))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copying {
    pub table: TableName,
    /// Feeds get the copy's begin and end markers too.
    pub is_marked: bool,
    /// The copy satisfies an entry of [`Copies::owed`], so it may not be given up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_owed: bool,
    /// The copy is the initial snapshot, and nothing else has requested it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_first: bool,
    /// The copy delivers only some rows again, so it satisfies no request for the table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_row_repair: bool,
    /// The sinks that alone get it. Empty for all readers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audience: Vec<String>,
    /// The name, and the type with its charset, of each column that the keys below are made of.
    pub key_columns: Vec<[String; 2]>,
    pub scan: Scan,
    /// The keys of rows that the log has only partial images of.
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
    /// The table's rows have changed without row events. A copy of it that is under way is void.
    Owed(TableName),
    /// A sink gets these tables again. The id is that of its [`Wanted`], if it has asked.
    OwedTo {
        sink: String,
        id: Option<u64>,
        tables: Vec<TableName>,
    },
    Filtered(FilterTexts),
    SnapshotDone(u32),
    RowRepairTaken(u64),
    /// A copy begins. Unless it is a row repair, it satisfies its audience's requests for the table.
    Began(Copying),
    Advanced(Copying),
    /// The current copy has had so many more rows, and goes on after this key.
    Scanned {
        after: Option<Key>,
        rows: u64,
    },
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
    pub fn is_for(&self, sink: Option<&str>) -> bool {
        is_among(&self.audience, sink)
    }

    pub fn has_text_key(&self) -> bool {
        let mut types = self.key_columns.iter().map(|[_, declared]| declared);
        types.any(|declared| !declared.ends_with(Charset::Binary.name()))
    }

    pub fn restart(&mut self) {
        (self.scan, self.rows) = (Scan::default(), 0);
        self.to_read_again.clear();
    }
}

/// An empty audience is everyone.
pub fn is_among(audience: &[String], sink: Option<&str>) -> bool {
    audience.is_empty() || audience.iter().any(|it| Some(&**it) == sink)
}

impl Copies {
    /// The sinks that a copy of this table is owed to. `None` stands for all readers.
    pub fn owed_to(&self, table: &TableName) -> impl Iterator<Item = Option<&str>> {
        let from = self.owed.range((table.clone(), None)..);
        from.take_while(move |(own, _)| own == table)
            .map(|(_, sink)| sink.as_deref())
    }

    /// Whether a copy of the table has yet to begin that this sink will get.
    pub fn awaits(&self, table: &TableName, sink: Option<&str>) -> bool {
        self.requested.contains(table)
            || !self.owed.is_empty() && self.owed_to(table).any(|to| to.is_none() || to == sink)
    }

    /// The tables whose copy for this sink is under way or asked for.
    pub fn unfinished(&self, sink: Option<&str>) -> impl Iterator<Item = &TableName> {
        let current = self
            .current
            .iter()
            .filter(move |it| it.is_for(sink))
            .map(|it| &it.table);
        let owed = self
            .owed
            .iter()
            .filter(move |(_, to)| to.is_none() || to.as_deref() == sink);
        current
            .chain(&self.requested)
            .chain(owed.map(|(table, _)| table))
    }

    fn take_owed(&mut self, table: &TableName) -> Vec<Option<String>> {
        let owed: Vec<_> = self
            .owed_to(table)
            .map(|sink| sink.map(str::to_owned))
            .collect();
        for sink in &owed {
            self.owed.remove(&(table.clone(), sink.clone()));
        }
        owed
    }

    pub fn is_empty(&self) -> bool {
        self.done.is_empty()
            && self.current.is_none()
            && self.requested.is_empty()
            && self.owed.is_empty()
    }

    /// Every table that is copied, being copied or requested.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        let current = self.current.iter().map(|current| &current.table);
        self.done
            .iter()
            .chain(current)
            .chain(&self.requested)
            .chain(self.owed.iter().map(|(table, _)| table))
    }

    pub fn apply(&mut self, change: CopyChange) {
        match change {
            CopyChange::Requested { number, tables } => {
                self.last_request = number;
                self.requested.extend(tables);
            }
            CopyChange::Owed(table) => {
                self.current.take_if(|current| current.table == table);
                self.owed.insert((table, None));
            }
            CopyChange::OwedTo { sink, id, tables } => {
                self.owed
                    .extend(tables.into_iter().map(|table| (table, Some(sink.clone()))));
                self.answered.extend(id.map(|id| (sink, id)));
            }
            CopyChange::Filtered(filter) => (self.filter, self.snapshot_done) = (filter, None),
            CopyChange::SnapshotDone(digest) => self.snapshot_done = Some(digest),
            CopyChange::RowRepairTaken(id) => self.last_row_repair = id,
            CopyChange::Began(copying) if copying.is_row_repair => self.current = Some(copying),
            CopyChange::Began(copying) => {
                if copying.audience.is_empty() {
                    self.requested.remove(&copying.table);
                    self.take_owed(&copying.table);
                }
                for sink in &copying.audience {
                    self.owed
                        .remove(&(copying.table.clone(), Some(sink.clone())));
                }
                self.current = Some(copying);
            }
            CopyChange::Advanced(copying) => self.current = Some(copying),
            CopyChange::Scanned { after, rows } => {
                if let Some(current) = &mut self.current {
                    (current.scan.after, current.rows) = (after, current.rows.saturating_add(rows));
                }
            }
            CopyChange::ReadAgain(keys) => {
                if let Some(current) = &mut self.current {
                    current.to_read_again.extend(keys);
                }
            }
            CopyChange::Restarted => self.current.iter_mut().for_each(Copying::restart),
            CopyChange::Declined(table) => {
                self.current.take_if(|current| current.table == table);
                self.requested.remove(&table);
                self.take_owed(&table);
            }
            CopyChange::Done(table) => {
                let ended = self.current.take_if(|current| current.table == table);
                if ended.is_none_or(|it| it.audience.is_empty()) {
                    self.done.insert(table);
                }
            }
            CopyChange::Renamed(from, to) => self.rename(&from, to),
            CopyChange::Forgotten(table) => self.forget(&table),
            CopyChange::DatabaseForgotten(db) => {
                self.current.take_if(|current| current.table.db == db);
                self.done.retain(|table| table.db != db);
                self.requested.retain(|table| table.db != db);
                self.owed.retain(|(table, _)| table.db != db);
            }
        }
    }

    fn forget(&mut self, table: &TableName) {
        self.current.take_if(|current| current.table == *table);
        self.done.remove(table);
        self.requested.remove(table);
        self.take_owed(table);
    }

    fn rename(&mut self, from: &TableName, to: TableName) {
        if *from == to {
            return;
        }
        self.forget(&to);
        for sink in self.take_owed(from) {
            self.owed.insert((to.clone(), sink));
        }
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
