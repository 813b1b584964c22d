//! Keeps what `history` says of the open transaction: its rows by table, and the statements that made them.

use binspool_log::storage::{LogWriter, RecordKind, Tally};
use binspool_types::row::{RowOp, TableName};

/// Each progress record repeats the tally. A transaction on more tables gets no summary.
const MOST_TABLES: usize = 256;
/// Up to this many tables stay in the tally between transactions, so that small ones allocate nothing.
const KEPT_TABLES: usize = 8;

#[derive(Default)]
pub(super) struct Recorder {
    tally: Tally,
    /// How many of the group's changes the tally has seen. `None` once it has missed some, or some were taken back.
    counted: Option<u64>,
    /// The current event's operation, if its rows are shown.
    op: Option<RowOp>,
    /// The statement whose rows come next, until its first rows event has ended.
    statement: Option<String>,
}

impl Recorder {
    #[inline]
    pub fn start(&mut self) {
        if self.tally.tables.len() > KEPT_TABLES {
            self.tally.tables.clear();
        }
        for table in &mut self.tally.tables {
            (table.inserted, table.updated, table.deleted) = (0, 0, 0);
        }
        self.tally.sql.clear();
        (self.counted, self.statement) = (Some(0), None);
    }

    /// Goes on from a progress record.
    pub fn resume(&mut self, tally: Option<Tally>, changes: u64) {
        self.counted = tally.is_some().then_some(changes);
        self.tally = tally.unwrap_or_default();
    }

    pub fn announce(&mut self, statement: Option<String>) {
        self.statement = statement;
    }

    /// Starts a rows event that readers will get. The statement's text is logged as part of that event,
    /// so a rewind removes both.
    #[inline]
    pub fn start_shown_rows(
        &mut self,
        op: RowOp,
        log: &mut LogWriter,
        may_keep: impl FnOnce(&str, &LogWriter) -> bool,
    ) {
        self.op = Some(op);
        self.statement.take_if(|text| !may_keep(text, log));
        if let Some(text) = &self.statement {
            log.put_record(RecordKind::Query, text.as_bytes());
        }
    }

    #[inline]
    pub fn skip_rows(&mut self) {
        self.op = None;
    }

    /// The event has added `rows` to the group's `changes_before`.
    #[inline]
    pub fn end_rows(&mut self, table: &TableName, rows: u64, changes_before: u64) {
        let is_right =
            |&counted: &u64| counted == changes_before && self.tally.tables.len() <= MOST_TABLES;
        self.counted = self.counted.filter(is_right).map(|it| it + rows);
        let Some(op) = self.op.take() else {
            return;
        };
        let statement = self.statement.take();
        if self.counted.is_some() {
            self.tally.table(&table.db, &table.table).add(op, rows);
            statement.inspect(|text| self.tally.add_sql(text));
        }
    }

    /// `None` unless the tally covers exactly `changes`. DDL is never counted, so a group with DDL gets
    /// no summary and `history` reads its statements.
    pub fn tally(&self, changes: u64) -> Option<Tally> {
        (self.counted == Some(changes)).then(|| {
            let mut tally = self.tally.clone();
            tally.tables.retain(|it| it.rows() > 0);
            tally
        })
    }
}
