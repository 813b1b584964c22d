//! Changes that are not rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::schema::{TableChange, Unlogged};
use crate::charset::Collation;
use crate::row::TableName;
use crate::serde_util::is_default;
use crate::server::ServerVersion;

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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchemaChange {
    /// In the statement's order. A rename lists each step, also those of tables that are not captured.
    #[serde(skip_serializing_if = "is_default")]
    pub tables: Vec<TableChange>,
    /// MariaDB's `CREATE OR REPLACE`, which first drops the table or the database that it names.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: bool,
    /// The server whose dialect the definitions are in.
    #[serde(skip_serializing_if = "is_default")]
    pub server: Option<ServerVersion>,
    /// For a statement about a database, its default collation afterwards.
    #[serde(skip_serializing_if = "is_default")]
    pub collation: Option<Collation>,
    /// The statement as a feed's record has it, if a rule has given one of its tables another name.
    #[serde(skip)]
    pub renamed: Option<Box<Statement>>,
}

/// Where a table was before a statement, and where it is afterwards.
pub struct Move<'a> {
    pub from: &'a TableName,
    pub to: &'a TableName,
    pub first: &'a TableChange,
    pub last: &'a TableChange,
}

impl SchemaChange {
    /// The old and the new name of each table that it renames, in order.
    pub fn renames(&self) -> impl Iterator<Item = [&TableName; 2]> {
        self.tables.iter().filter_map(TableChange::rename)
    }

    /// For each table that ends up under another name, its first and its last step.
    pub fn moves(&self) -> Vec<Move<'_>> {
        let mut moves = BTreeMap::<&TableName, Move<'_>>::new();
        for step in &self.tables {
            if let Some([from, to]) = step.rename() {
                let (from, first) = moves
                    .remove(from)
                    .map_or((from, step), |it| (it.from, it.first));
                moves.insert(
                    to,
                    Move {
                        from,
                        to,
                        first,
                        last: step,
                    },
                );
            }
        }
        moves.into_values().filter(|it| it.from != it.to).collect()
    }

    /// Leaves out what concerns only other tables than these. Of a rename, the names stay.
    pub fn retain(&mut self, is_captured: impl Fn(&TableName) -> bool) {
        self.tables.retain_mut(|change| {
            if change
                .old_name
                .iter()
                .chain(&change.new_name)
                .any(&is_captured)
            {
                return true;
            }
            let (old_name, new_name) = (change.old_name.take(), change.new_name.take());
            *change = TableChange {
                old_name,
                new_name,
                ..TableChange::default()
            };
            change.rename().is_some()
        });
    }

    pub fn has(&self, cause: Unlogged) -> bool {
        self.tables.iter().any(|it| it.unlogged.contains(&cause))
    }
}
