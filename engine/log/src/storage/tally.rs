//! What a transaction did, in numbers. A large one has this in its commit, so that a listing need not read its rows.

use binspool_types::row::RowOp;
use binspool_types::serde_util::is_default;
use serde::{Deserialize, Serialize};

use super::Address;

/// Once the tally holds this many bytes of SQL, later statements are left out.
const MOST_SQL: usize = 8 << 10;
const MORE_SQL: &str = ";\n…";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Sorted by name.
    pub tables: Vec<TableTally>,
    /// The first statements that were kept, with a semicolon and a line end between them.
    #[serde(skip_serializing_if = "is_default")]
    pub sql: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableTally {
    pub db: String,
    pub table: String,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSummary {
    pub begin: Address,
    /// The offset of the last commit with a summary before this one, in the same segment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: u64,
    pub tally: Tally,
}

impl Tally {
    /// The table's counts, which start at zero.
    #[inline]
    pub fn table(&mut self, db: &str, table: &str) -> &mut TableTally {
        let found = self
            .tables
            .binary_search_by(|it| (&*it.db, &*it.table).cmp(&(db, table)));
        let index = found.unwrap_or_else(|index| {
            let new = TableTally {
                db: db.to_owned(),
                table: table.to_owned(),
                ..TableTally::default()
            };
            self.tables.insert(index, new);
            index
        });
        &mut self.tables[index]
    }

    pub fn add_sql(&mut self, statement: &str) {
        if self.sql.len() < MOST_SQL {
            let joint = if self.sql.is_empty() { "" } else { ";\n" };
            self.sql.extend([joint, statement]);
        } else if !self.sql.ends_with(MORE_SQL) {
            self.sql += MORE_SQL;
        }
    }

    pub fn rows(&self) -> u64 {
        let each = self.tables.iter().map(TableTally::rows);
        each.fold(0, u64::saturating_add)
    }
}

impl TableTally {
    #[inline]
    pub fn add(&mut self, op: RowOp, rows: u64) {
        let count = match op {
            RowOp::Insert | RowOp::Read => &mut self.inserted,
            RowOp::Update | RowOp::PartialUpdate => &mut self.updated,
            RowOp::Delete => &mut self.deleted,
        };
        *count = count.saturating_add(rows);
    }

    pub fn rows(&self) -> u64 {
        self.inserted
            .saturating_add(self.updated)
            .saturating_add(self.deleted)
    }
}
