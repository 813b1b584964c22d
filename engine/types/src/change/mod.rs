//! What the log's reader hands over: typed rows and statements, each with its transaction.

mod schema;
mod statement;

pub use self::schema::{ColumnOrigin, OnUnlogged, TableChange, Unlogged};
pub use self::statement::{
    DdlSession, Move, SchemaChange, Statement, StatementKind, StatementKinds,
};
use crate::gtid::Gtid;
use crate::value::Rows;

/// One committed transaction of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    pub txn: u64,
    pub gtid: Option<Gtid>,
    pub server_id: u32,
    /// The binlog file that holds its rows.
    pub file: String,
    /// Where its first event starts.
    pub begin_position: u64,
    /// Where its last event starts.
    pub commit_position: u64,
    /// Seconds since 1970, from its last event.
    pub timestamp: u32,
    pub xid: Option<u64>,
    /// Whether its rows come from a snapshot, and not from the binlog.
    pub is_copy: bool,
    /// Of the table and the keys that such a transaction holds. Zero in log format 1.
    pub copy_digest: u32,
}

/// A change's `txn` and `index`.
pub type ChangeId = (u64, u64);

/// Where a run of rows, or a statement, stands in its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordinal {
    /// The `index` of the first change.
    pub index: u64,
    /// Whether the final change here is the final one that the transaction emits.
    pub last: bool,
}

/// Consecutive changes of one transaction: a run of rows of one table, or one statement.
pub struct Changes<'a> {
    pub transaction: &'a Transaction,
    pub ordinal: Ordinal,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    Rows(Rows<'a>),
    Statement(&'a Statement),
}

impl Changes<'_> {
    /// Runs `work` on these changes under the names that a sink's rules give their tables.
    #[inline]
    pub fn renamed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (table, statement) = match &mut self.content {
            Content::Rows(Rows { table, .. }) => (
                table
                    .renamed
                    .as_ref()
                    .map(|it| std::mem::replace(table, it)),
                None,
            ),
            Content::Statement(statement) => (
                None,
                statement
                    .schema
                    .renamed
                    .as_deref()
                    .map(|it| std::mem::replace(statement, it)),
            ),
        };
        let result = work(self);
        match (&mut self.content, table, statement) {
            (Content::Rows(rows), Some(table), _) => rows.table = table,
            (Content::Statement(own), _, Some(statement)) => *own = statement,
            _ => {}
        }
        result
    }

    /// The `index` of the first change that is not skipped.
    pub fn index(&self) -> u64 {
        self.ordinal.index.saturating_add(match &self.content {
            Content::Rows(rows) => rows.skipped,
            Content::Statement(_) => 0,
        })
    }

    /// The `index` that follows the last change.
    pub fn end_index(&self) -> u64 {
        self.ordinal.index.saturating_add(match &self.content {
            Content::Rows(rows) => rows.end,
            Content::Statement(_) => 1,
        })
    }

    /// Leaves out the changes from `index` on, and takes back an earlier limit.
    pub fn end_before(&mut self, index: u64) {
        if let Content::Rows(rows) = &mut self.content {
            rows.end = index
                .saturating_sub(self.ordinal.index)
                .min(rows.head.count);
        }
    }

    /// Leaves out the changes before `index`, and says whether any remain.
    pub fn skip_to(&mut self, index: u64) -> bool {
        if let Content::Rows(rows) = &mut self.content {
            rows.skipped = index.saturating_sub(self.ordinal.index);
        }
        index < self.end_index()
    }
}
