//! A copy that reads its table in one piece, and commits at the very point of the binlog that it shows.
//!
//! Rows without a key cannot be matched with their changes, and a cascade does not say which rows it
//! changes. The binlog waits at that point while the rows arrive.

use std::collections::VecDeque;

use binspool_mysql::position::Position;
use binspool_mysql::sql::quote_table;
use binspool_mysql::wire::ResultRow;
use binspool_types::definition::Dialect;
use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::row::TableName;

use super::connection::{SnapshotConnection, text};

const START_VIEW: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const NEXT_ISOLATION: &str = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ";
/// A table that DDL has touched is opened anew, which raises this count.
const OPENED: &str = "SHOW GLOBAL STATUS LIKE 'Opened_table_definitions'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinMethod {
    /// A read view, which is taken before the rows are read.
    View,
    /// Shared locks on every row, which are held until the binlog's end is known.
    Locks,
    /// For an engine without transactions: nothing may change the table while it is read.
    Quiet,
}

/// Watches the binlog between the start of the task and the point that the copy commits at.
#[derive(Debug)]
pub struct Pin {
    pub table: TableName,
    pub seen: Seen,
    /// The rows may not be those of that point.
    pub is_spoiled: bool,
}

/// Which of those transactions the read is sure to reflect.
#[derive(Debug)]
pub enum Seen {
    All,
    Only(GtidSet),
}

impl Pin {
    pub fn pass(&mut self, gtid: Option<&Gtid>, changes_table: bool) {
        self.is_spoiled |= changes_table
            && matches!(&self.seen, Seen::Only(seen) if !gtid.is_some_and(|it| seen.contains(it)));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Ignored,
    Executed,
    Opened,
    ViewPlace,
    End,
}

/// The statements that start the read's transaction. They go in one packet, so that little can come between.
pub struct Opening {
    due: VecDeque<Answer>,
    pub seen: Seen,
    pub place: Position,
    opened: Vec<String>,
}

impl Opening {
    pub fn send(
        method: PinMethod,
        table: &TableName,
        dialect: Dialect,
        connection: &mut SnapshotConnection,
    ) -> Self {
        // This takes the lock that keeps DDL out.
        let touch = format!("SELECT 1 FROM {} LIMIT 0", quote_table(table));
        let mut statements = vec![(NEXT_ISOLATION, Answer::Ignored)];
        let view = [(START_VIEW, Answer::Ignored), (&touch, Answer::Ignored)];
        match method {
            PinMethod::View if dialect.is_mariadb() => {
                statements.push((OPENED, Answer::Opened));
                statements.extend(view);
                statements.extend([
                    (OPENED, Answer::Opened),
                    ("SHOW STATUS LIKE 'binlog_snapshot_%'", Answer::ViewPlace),
                ]);
            }
            // MySQL does not say where its view lies, only between which two points.
            PinMethod::View => {
                statements.push((
                    "SELECT @@global.gtid_mode, @@global.gtid_executed",
                    Answer::Executed,
                ));
                statements.extend(view);
                statements.push((dialect.binlog_status_query(), Answer::End));
            }
            PinMethod::Locks | PinMethod::Quiet => {
                statements.push(("START TRANSACTION", Answer::Ignored))
            }
        }
        statements.iter().for_each(|(sql, _)| connection.queue(sql));
        Self {
            due: statements.into_iter().map(|(_, answer)| answer).collect(),
            seen: if method == PinMethod::Quiet {
                Seen::Only(GtidSet::default())
            } else {
                Seen::All
            },
            place: Position::default(),
            opened: Vec::new(),
        }
    }

    pub fn read_row(&mut self, row: &ResultRow) -> Option<()> {
        let cell = |index| text(row, index);
        match self.due.front()? {
            Answer::Ignored => {}
            Answer::Executed => self.seen = Seen::Only(cell(1)?.parse().ok()?),
            Answer::Opened if self.opened.len() < 2 => self.opened.push(cell(1)?.to_owned()),
            Answer::Opened => return None,
            Answer::ViewPlace => read_view_place(row, &mut self.place)?,
            Answer::End => {
                self.place = Position {
                    file: cell(0)?.to_owned(),
                    offset: cell(1)?.parse().ok()?,
                }
            }
        }
        Some(())
    }

    /// Says whether that was the last answer.
    pub fn end_answer(&mut self) -> bool {
        self.due.pop_front();
        self.due.is_empty()
    }

    /// Whether DDL may have come between the view and the lock.
    pub fn may_have_met_ddl(&self) -> bool {
        self.opened.first() != self.opened.last()
    }
}

/// One row of MariaDB's `binlog_snapshot_` status.
pub fn read_view_place(row: &ResultRow, place: &mut Position) -> Option<()> {
    match text(row, 0)?
        .to_ascii_lowercase()
        .strip_prefix("binlog_snapshot_")?
    {
        "file" => text(row, 1)?.clone_into(&mut place.file),
        "position" => place.offset = text(row, 1)?.parse().ok()?,
        _ => {}
    }
    Some(())
}
