//! One SQL session, with every value as the text or bytes that the server sent.

use std::fmt;
use std::path::{Path, PathBuf};

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, Value};

use crate::process::patience;

/// A place in the binlog. It prints as `FILE:POS`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: String,
    pub offset: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// A session as root, in utf8mb4. A call may hold several statements, divided by semicolons.
pub struct Sql(Conn, PathBuf);

impl Sql {
    pub(crate) fn connect(socket: &Path) -> mysql::Result<Self> {
        let options = OptsBuilder::new()
            .socket(socket.to_str())
            .user(Some("root"))
            .read_timeout(Some(patience()))
            .init(vec!["SET NAMES utf8mb4"]);
        Ok(Self(Conn::new(options)?, socket.to_owned()))
    }

    /// A new session on the same server.
    pub fn another(&self) -> Self {
        Self::connect(&self.1).expect("the server is up")
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.raw_rows(sql);
    }

    /// For statements that the server may refuse.
    pub fn try_execute(&mut self, sql: &str) -> mysql::Result<()> {
        self.query(sql).map(drop)
    }

    /// The rows of every result, with `None` for NULL.
    #[track_caller]
    pub fn raw_rows(&mut self, sql: &str) -> Vec<Vec<Option<Vec<u8>>>> {
        match self.query(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error} in: {sql:.2000}"),
        }
    }

    /// The rows of every result, with `None` for NULL and U+FFFD for what is not UTF-8.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Vec<Option<String>>> {
        let text = |cell: Option<Vec<u8>>| Some(String::from_utf8_lossy(&cell?).into_owned());
        let rows = self.raw_rows(sql).into_iter();
        rows.map(|row| row.into_iter().map(text).collect())
            .collect()
    }

    /// The first column, which must hold no NULL.
    #[track_caller]
    pub fn column(&mut self, sql: &str) -> Vec<String> {
        let rows = self.rows(sql).into_iter();
        rows.map(|mut row| row.swap_remove(0).expect("a NULL"))
            .collect()
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut column = self.column(sql);
        assert_eq!(column.len(), 1, "rows of: {sql}");
        column.remove(0)
    }

    /// As `raw_rows`, for a query that the server may refuse.
    pub fn query(&mut self, sql: &str) -> mysql::Result<Vec<Vec<Option<Vec<u8>>>>> {
        let cell = |value| match value {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        };
        let mut rows = Vec::new();
        let mut results = self.0.query_iter(sql)?;
        while let Some(result) = results.iter() {
            for row in result {
                rows.push(row?.unwrap().into_iter().map(cell).collect());
            }
        }
        Ok(rows)
    }
}
