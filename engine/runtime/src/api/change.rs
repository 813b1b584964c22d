//! Transactions, and the rows and statements in them.

use binspool_types::change::{self, Changes, Content, StatementKind};
use binspool_types::error;
use binspool_types::row::{ColumnLayout, Presence, RowOp, TableLayout, TableName};
use binspool_types::value::Side;

use super::error::Error;
use super::value::{Cells, Value};

/// One committed transaction of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction(pub(super) change::Transaction);

impl Transaction {
    /// Its number in the log: the `txn` of the `json` format.
    pub fn txn(&self) -> u64 {
        self.0.txn
    }

    /// Its GTID, if the source gave it one.
    pub fn gtid(&self) -> Option<String> {
        self.0.gtid.as_ref().map(ToString::to_string)
    }

    /// When the source logged it, in seconds since 1970.
    pub fn timestamp(&self) -> u32 {
        self.0.timestamp
    }
}

/// One change of a transaction.
pub enum Change<'a> {
    /// A row was inserted, updated or deleted, or a snapshot read it.
    Row(Row<'a>),
    /// DDL, a `TRUNCATE`, or a marker around a `resnapshot`.
    Statement(Statement<'a>),
}

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    /// The row has only an after image.
    Insert,
    /// The row has both images.
    Update,
    /// The row has only a before image.
    Delete,
    /// A snapshot read the row. It has only an after image.
    Read,
}

/// A view of one changed row. A value is decoded only when it is asked for.
pub struct Row<'a> {
    layout: &'a TableLayout,
    /// The layout's index of each column that is captured.
    shown: &'a [usize],
    op: RowOp,
    cells: &'a mut dyn Cells,
}

impl<'a> Row<'a> {
    /// The table's database.
    pub fn db(&self) -> &'a str {
        &self.layout.name.db
    }

    /// The table's name.
    pub fn table(&self) -> &'a str {
        &self.layout.name.table
    }

    /// What happened to the row.
    pub fn operation(&self) -> Operation {
        match self.op {
            RowOp::Insert => Operation::Insert,
            RowOp::Update | RowOp::PartialUpdate => Operation::Update,
            RowOp::Delete => Operation::Delete,
            RowOp::Read => Operation::Read,
        }
    }

    /// The names of the captured columns. The other methods number columns by their place in this list.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = &'a str> + use<'a> {
        let columns = &self.layout.columns;
        self.shown.iter().map(|&index| columns[index].name.as_str())
    }

    /// The columns of the table's key, in the key's order. There are none if it has no key.
    pub fn key(&self) -> impl Iterator<Item = usize> + use<'a> {
        let shown = self.shown;
        self.layout
            .key
            .iter()
            .filter_map(move |index| shown.binary_search(index).ok())
    }

    /// A column's value before the change.
    ///
    /// # Errors
    ///
    /// If the table has no such column, or the log is damaged.
    pub fn before(&mut self, column: usize) -> Result<Value<'_>, Error> {
        let has_image = matches!(self.operation(), Operation::Update | Operation::Delete);
        self.value(has_image.then_some(Side::First), column)
    }

    /// A column's value after the change.
    ///
    /// # Errors
    ///
    /// If the table has no such column, or the log is damaged.
    pub fn after(&mut self, column: usize) -> Result<Value<'_>, Error> {
        let side = match self.operation() {
            Operation::Insert | Operation::Read => Some(Side::First),
            Operation::Update => Some(Side::Second),
            Operation::Delete => None,
        };
        self.value(side, column)
    }

    fn value(&mut self, side: Option<Side>, column: usize) -> Result<Value<'_>, Error> {
        let Some(&index) = self.shown.get(column) else {
            return Err(Error(error::Error::usage(
                format!(
                    "{} has no column with the number {column}",
                    self.layout.name
                ),
                "Take the number from `Row::columns`",
            )));
        };
        side.map_or(Ok(Value::Absent), |side| {
            self.cells
                .get(side, index, &self.layout.columns[index])
                .map_err(Error::of_value)
        })
    }
}

/// A change that is not a row.
pub struct Statement<'a>(&'a change::Statement);

/// What a [`Statement`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// It creates, alters or renames tables or a database.
    Define,
    /// It drops its tables, or without any its database.
    Drop,
    /// It empties its table.
    Truncate,
    /// A `resnapshot` of its table begins.
    CopyBegin,
    /// That `resnapshot` has read every row.
    CopyEnd,
}

impl<'a> Statement<'a> {
    /// What it does.
    pub fn effect(&self) -> Effect {
        match self.0.kind {
            StatementKind::DropTable | StatementKind::DropDatabase => Effect::Drop,
            StatementKind::Truncate => Effect::Truncate,
            StatementKind::CopyBegin => Effect::CopyBegin,
            StatementKind::CopyEnd => Effect::CopyEnd,
            _ => Effect::Define,
        }
    }

    /// The text that the source ran. It is empty for a marker.
    pub fn sql(&self) -> &'a str {
        &self.0.sql
    }

    /// The database that the statement is about, or that holds its first table.
    pub fn db(&self) -> &'a str {
        &self.0.db
    }

    /// The captured tables that it names, each with its database.
    pub fn tables(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.0.tables.iter().map(pair)
    }

    /// The old and the new name of each table that it renames, in order.
    pub fn renames(&self) -> impl Iterator<Item = [(&'a str, &'a str); 2]> + use<'a> {
        self.0.schema.renames().map(|names| names.map(pair))
    }
}

fn pair(name: &TableName) -> (&str, &str) {
    (&name.db, &name.table)
}

/// Hands over each change. The outer error is the log's, and the inner one the visitor's.
pub(super) fn visit<E>(
    changes: &mut Changes<'_>,
    mut visitor: impl FnMut(Change<'_>) -> Result<(), E>,
) -> Result<Result<(), E>, error::ChangeError> {
    let rows = match &mut changes.content {
        Content::Statement(statement) => {
            return Ok(visitor(Change::Statement(Statement(statement))));
        }
        Content::Rows(rows) => rows,
    };
    let (table, head) = (rows.table, rows.head);
    let layout = &table.layout;
    let is_shown = |(index, column): (usize, &ColumnLayout)| {
        (column.presence == Presence::Shown).then_some(index)
    };
    let shown: &Vec<_> = table.columns.memo.get_or_init(|| {
        layout
            .columns
            .iter()
            .enumerate()
            .filter_map(is_shown)
            .collect()
    });
    let mut cursor = rows.cursor();
    while let Some(mut row) = cursor.next_row()? {
        if head.needs_edits {
            row.require_documents()?;
        }
        if let Err(error) = visitor(Change::Row(Row {
            layout,
            shown,
            op: head.op,
            cells: &mut row,
        })) {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}
