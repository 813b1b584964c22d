//! Changes that are not rows.

use serde::{Deserialize, Serialize};

use super::SchemaChange;
use crate::row::TableName;

/// DDL, a `TRUNCATE` or a marker. The log stores it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub kind: StatementKind,
    /// The captured tables that it names, old and new names alike. Empty for a database's DDL.
    pub tables: Vec<TableName>,
    /// The database that the statement is about, or that holds its first table.
    pub db: String,
    /// The connection's default database; empty if there was none.
    pub default_db: String,
    pub sql: String,
    pub sql_mode: u64,
    /// `None` for a marker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<DdlSession>,
    /// Empty for a `TRUNCATE`. The marker that begins a copy has the table's definition here.
    #[serde(default)]
    pub schema: SchemaChange,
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
    /// These two enclose a copy that takes the place of what a reader has. They have no SQL.
    CopyBegin,
    CopyEnd,
    /// These two enclose a table's first copy. Only sinks that hold tables are shown them.
    SnapshotBegin,
    SnapshotEnd,
    /// One of these stands before the rows that `diff --repair` has delivered again, and one after them.
    RowRepair,
}

impl StatementKind {
    pub fn is_marker(self) -> bool {
        self.begins_copy() || self.ends_copy() || self == Self::RowRepair
    }

    pub fn begins_copy(self) -> bool {
        matches!(self, Self::CopyBegin | Self::SnapshotBegin)
    }

    pub fn ends_copy(self) -> bool {
        matches!(self, Self::CopyEnd | Self::SnapshotEnd)
    }
}

/// A set of [`StatementKind`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatementKinds(u16);

impl StatementKinds {
    pub const FOR_COPIES: Self = Self(u16::MAX);
    /// All that a feed can show.
    pub const ALL: Self = Self::FOR_COPIES
        .without(StatementKind::SnapshotBegin)
        .without(StatementKind::SnapshotEnd)
        .without(StatementKind::RowRepair);
    pub const NONE: Self = Self(0);
    /// DDL and `TRUNCATE`: all but the markers of a snapshot.
    pub const FROM_SOURCE: Self = Self::ALL
        .without(StatementKind::CopyBegin)
        .without(StatementKind::CopyEnd);

    #[must_use]
    pub const fn without(self, kind: StatementKind) -> Self {
        Self(self.0 & !(1 << kind as u16))
    }

    pub fn contains(self, kind: StatementKind) -> bool {
        self.0 >> kind as u16 & 1 == 1
    }
}
