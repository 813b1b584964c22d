//! What the log's reader hands to a format.

use std::io;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Malformed};
use crate::gtid::Gtid;
use crate::row::{RowOp, TableName};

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
    /// Whether a snapshot made it, and not the source.
    pub is_copy: bool,
}

/// Describes a run of rows from one binlog event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowsHead<'a> {
    pub op: RowOp,
    /// One bit for each column that a row's first image holds. Padding bits mean nothing.
    pub first_columns: &'a [u8],
    /// The same for an update's after image; otherwise empty.
    pub second_columns: &'a [u8],
    /// They were updated or deleted under `foreign_key_checks=0`, so no other rows went with them.
    pub skips_cascades: bool,
    /// Capture has let JSON edits without their document pass, for sinks that apply them. No format may leave them out.
    pub needs_edits: bool,
    /// The table map's id for the table.
    pub table_id: u64,
    /// Where the event starts in its binlog file.
    pub position: u64,
    /// Seconds since 1970, from the event.
    pub timestamp: u32,
    /// How many rows of the event came before this run.
    pub first_row: u64,
    pub count: u64,
}

/// Where a run of rows, or a statement, stands in its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordinal {
    /// The `index` of the first change.
    pub index: u64,
    /// Whether the final change here is the final one that the transaction emits.
    pub last: bool,
}

/// The bytes of a row that is larger than a frame, read from the log as they are needed.
pub trait LongRow {
    fn size(&self) -> u64;

    /// The bytes from `offset` to the end of their frame: at least one, or an error.
    fn chunk(&mut self, offset: u64) -> Result<&[u8], RenderError>;
}

/// DDL, a `TRUNCATE` or a marker. The log stores it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub kind: StatementKind,
    /// The captured tables that it names, old and new names alike. Empty for a database's DDL.
    pub tables: Vec<TableName>,
    /// The database that it is about, or that holds its first table.
    pub db: String,
    /// The connection's default database; empty if there was none.
    pub default_db: String,
    pub sql: String,
    pub sql_mode: u64,
    /// `None` for a marker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<DdlSession>,
    /// Where the event starts in its binlog file.
    pub position: u64,
    /// Seconds since 1970, from the event.
    pub timestamp: u32,
}

/// The settings beside `sql_mode` that decide what DDL makes of a table and its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DdlSession {
    /// `None` if the server does not log it.
    pub explicit_defaults_for_timestamp: Option<bool>,
    /// The increment and the offset.
    pub auto_increment: [u16; 2],
    /// What a new database gets by default.
    pub server_collation: Option<u16>,
    /// Whether a time that loses digits is rounded. Each flavour has its own `sql_mode` bit for that.
    pub rounds_fractions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatementKind {
    CreateDatabase,
    AlterDatabase,
    DropDatabase,
    CreateTable,
    AlterTable,
    RenameTable,
    DropTable,
    CreateIndex,
    DropIndex,
    Truncate,
    /// These two enclose a `resnapshot`. They have no SQL.
    CopyBegin,
    CopyEnd,
}

impl StatementKind {
    pub fn is_marker(self) -> bool {
        matches!(self, Self::CopyBegin | Self::CopyEnd)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// A row does not follow its encoding.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The log could not be read, or the format cannot express a change.
    #[error(transparent)]
    Failed(#[from] Error),
    /// The output refused bytes.
    #[error(transparent)]
    Output(io::Error),
}

impl RenderError {
    /// `remedy` serves unless it has one of its own.
    pub fn with_remedy(self, remedy: &str) -> Error {
        match self {
            Self::Failed(error) => error,
            why => Error::needs_person(format!("a change cannot be rendered: {why}"), remedy),
        }
    }
}
