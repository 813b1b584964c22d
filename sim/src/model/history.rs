//! What happens at the source, apart from any server's files.

use std::rc::Rc;

use super::Dialect;
use super::gtid::Gtid;
use super::rows::Rows;
use super::stock::Stock;
use super::table::{Catalog, Table};

#[derive(Debug)]
pub struct History {
    pub dialect: Dialect,
    /// Whether the first file has checksums.
    pub checksum: bool,
    /// The tables that are older than the binlog.
    pub catalog: Rc<Catalog>,
    pub groups: Vec<Group>,
    pub steps: Vec<Step>,
    /// Where a snapshot is to run: its table before each group, and after the last.
    pub stocks: Vec<Rc<Stock>>,
}

#[derive(Debug)]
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
        checksum: bool,
    },
    /// The server deletes the files that binspool has no more need for.
    Purge,
    /// MariaDB deletes the domain that no later group uses, once it is purged.
    DeleteDomain(usize),
    /// The source loses its last groups, and logs as many others under their GTIDs. A replica that has
    /// only those may take its address; otherwise it purges the file of the lost ones. binspool must stop.
    ReuseGtids {
        lost: usize,
        fails_over: bool,
    },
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
    /// What a reader must get once this group is logged.
    pub changes: Vec<Change>,
    /// The tables afterwards.
    pub catalog: Rc<Catalog>,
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
    Ddl {
        sql: String,
        table: Rc<Table>,
        truncate: bool,
    },
    /// The text of the statement whose rows follow.
    Annotation,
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

/// An entry that gives lines. Its group is an earlier one if XA prepared it.
#[derive(Clone, Copy, Debug)]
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
