//! What happens at the source, apart from any server's files.

use std::ops::Range;
use std::rc::Rc;

use super::Dialect;
use super::contents::{Contents, Database};
use super::gtid::Gtid;
use super::rows::Rows;
use super::table::{CAPTURED_DB, OPTIONAL_DB, Table};

#[derive(Clone, Debug)]
pub struct History {
    pub dialect: Dialect,
    /// Whether the first file has checksums.
    pub checksum: bool,
    /// No filter and no rollback keeps a transaction's first rows out of the log.
    pub has_plain_rows: bool,
    /// Some DDL may remove or convert rows without logging them.
    pub has_unlogged_ddl: bool,
    pub groups: Vec<Group>,
    pub steps: Vec<Step>,
    /// The tables before each group, and after the last.
    pub states: Vec<Database>,
}

/// Which part of the history a log is to hold.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub start: usize,
    /// The groups from which the optional database is captured, and from which it no longer is, in turn.
    pub switches: Vec<usize>,
}

impl Coverage {
    pub fn has_optional_db(&self, group: usize) -> bool {
        self.switches.iter().filter(|&&at| at <= group).count() % 2 == 1
    }

    fn has(&self, table: &Table, group: usize) -> bool {
        table.db == CAPTURED_DB || table.db == OPTIONAL_DB && self.has_optional_db(group)
    }
}

impl History {
    pub fn entry(&self, change: Change) -> &Entry {
        &self.groups[change.group].entries[change.entry]
    }

    /// The tables that snapshots copy, before this group.
    pub fn stock(&self, group: usize) -> impl Iterator<Item = &Contents> {
        self.tables(group).filter(|it| it.table.is_stock())
    }

    /// All tables before this group. DDL or a sink may call for a copy of any.
    pub fn tables(&self, group: usize) -> impl Iterator<Item = &Contents> {
        self.states.get(group).into_iter().flatten().map(|it| &**it)
    }

    pub fn has_stock(&self) -> bool {
        self.stock(0).next().is_some()
    }

    /// The rows that these groups log for captured tables, whether or not they take effect.
    pub fn logged_rows(&self, groups: Range<usize>) -> impl Iterator<Item = (usize, &Rows)> {
        let entries = groups.flat_map(|at| self.groups[at].entries.iter().map(move |it| (at, it)));
        entries.filter_map(|(at, entry)| match entry {
            Entry::Rows { rows, .. } if rows.table.db == CAPTURED_DB => Some((at, &**rows)),
            _ => None,
        })
    }

    /// Decides what each group gives a reader of such a log.
    pub fn cover(&mut self, coverage: &Coverage) {
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            let is_captured = |change: Change, at| {
                self.entry(change)
                    .table()
                    .is_some_and(|it| coverage.has(it, at))
            };
            let is_held = |change: &Change| {
                change.group >= coverage.start && is_captured(*change, change.group)
            };
            let committed = group.committed.iter().copied();
            let changes = committed.clone().filter(is_held).collect();
            let lacks_rows = group.lacks_rows
                || committed
                    .clone()
                    .any(|it| is_captured(it, index) && !is_held(&it));
            let is_in_doubt = |at| {
                at < coverage.start
                    || coverage.has_optional_db(at) != coverage.has_optional_db(index)
            };
            let gap = match group.prepared_in {
                _ if lacks_rows => Gap::Certain,
                Some(at) if is_in_doubt(at) => Gap::Possible,
                _ => Gap::None,
            };
            (self.groups[index].changes, self.groups[index].gap) = (changes, gap);
        }
    }
}

/// Whether a group changes captured rows that the log cannot have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    None,
    /// No rows are missing, but binspool cannot know that.
    Possible,
    Certain,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// The server logs the groups up to and including this one.
    Commit(usize),
    Rotate {
        checksum: bool,
    },
    Restart {
        clean: bool,
    },
    /// MariaDB dies while it writes a group, and keeps its first `kept` events and perhaps half of one more.
    Tear {
        group: Group,
        kept: usize,
        mid_event: bool,
    },
    /// The primary is gone for good. Its replica, which has this many groups, takes its address.
    Failover {
        groups: usize,
        /// The last of them is its own, which it has logged before the primary's last.
        is_reordered: bool,
        checksum: bool,
    },
    /// The server deletes old files.
    Purge,
    /// MariaDB deletes the domain that no later group uses, once it is purged.
    DeleteDomain(usize),
}

/// The events under one GTID.
#[derive(Clone, Debug)]
pub struct Group {
    pub gtid: Gtid,
    /// Seconds since 1970.
    pub timestamp: u32,
    pub shape: Shape,
    pub compressed: bool,
    /// All but the GTID event and the `BEGIN` or `XA START` that the flavor may put behind it.
    pub entries: Vec<Entry>,
    /// What takes effect at the source, captured or not.
    pub committed: Vec<Change>,
    /// The group whose XA transaction it commits.
    pub prepared_in: Option<usize>,
    /// It changes captured rows in a way that the binlog does not hold.
    pub lacks_rows: bool,
    /// What a reader must get once this group is logged.
    pub changes: Vec<Change>,
    pub gap: Gap,
}

impl Group {
    /// Makes the rows those of another table.
    pub fn move_rows(&mut self, table: &Rc<Table>) {
        for entry in &mut self.entries {
            match entry {
                Entry::Map(mapped) => *mapped = table.clone(),
                Entry::Rows { rows, .. } => Rc::make_mut(rows).table = table.clone(),
                _ => {}
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Transaction,
    MyIsam,
    Ddl,
    CreateAsSelect,
    XaPrepare(Xid),
    XaEnd(Xid),
}

#[derive(Clone, Debug)]
pub enum Entry {
    Query(String),
    /// Flagged as depending on its session, which may have temporary tables.
    SessionQuery {
        sql: String,
        session: u32,
    },
    /// An event of this type with this body.
    Raw(u8, Vec<u8>),
    Ddl {
        sql: String,
        table: Rc<Table>,
        truncate: bool,
    },
    /// The text of the statement whose rows follow.
    /// The flag says whether that text holds an excluded value.
    Annotation(bool),
    Map(Rc<Table>),
    Rows {
        rows: Rc<Rows>,
        ends_statement: bool,
    },
    Xid,
    XaPrepare {
        xid: Xid,
        one_phase: bool,
    },
}

impl Entry {
    /// The table of an entry that gives lines.
    pub fn table(&self) -> Option<&Table> {
        match self {
            Self::Rows { rows, .. } => Some(&rows.table),
            Self::Ddl { table, .. } => Some(table),
            _ => None,
        }
    }
}

/// An entry that gives lines. Its group is an earlier one if XA prepared it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub group: usize,
    pub entry: usize,
}

/// An XA identifier of one byte, so that it is used again and again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xid(pub u8);

impl Xid {
    pub fn statement(self, verb: &str) -> String {
        format!("XA {verb} X'{:02x}',X'',1", self.0)
    }
}
