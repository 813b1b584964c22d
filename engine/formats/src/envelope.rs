//! What makes a format: the envelope around a row's values, their style, and its statements.

use binspool_types::change::{Ordinal, Statement, StatementKinds};
use binspool_types::print::{Escape, Output};
use binspool_types::row::{ColumnLayout, RowsHead, TableLayout, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, Side, ValueType};

use crate::context::ChangeContext;
use crate::options::EncoderOptions;
use crate::record::RecordWriter;
use crate::row::JsonRow;
use crate::value::Style;

/// A format whose records are JSON.
pub trait Envelope: Default {
    const ESCAPE: Escape = Escape::MINIMAL;
    /// Whether a change of key is a delete and a create in unkeyed lines too.
    const SPLITS_KEY_CHANGES: bool = false;
    /// Whether a run of rows comes out the same without the runs before it.
    const IS_STATELESS: bool = true;

    /// The statements that get a record.
    fn statements(options: &EncoderOptions) -> StatementKinds;

    fn style(column: &ColumnLayout, value_type: ValueType, options: &EncoderOptions) -> Style;

    /// Two different keys must never come out the same.
    fn key_style(column: &ColumnLayout, value_type: ValueType, options: &EncoderOptions) -> Style {
        Self::style(column, value_type, options)
    }

    /// Compiles what comes before a column's value.
    fn label(_index: usize, column: &ColumnLayout, out: &mut Output) {
        label(&column.name, out);
    }

    fn key_label(column: &ColumnLayout, out: &mut Output) {
        label(&column.name, out);
    }

    /// Compiles [`TablePlan::heading`](crate::plan::TablePlan::heading).
    fn table_heading(_name: &TableName, _out: &mut Output) {}

    /// Compiles [`ColumnsPlan::heading`](crate::plan::ColumnsPlan::heading).
    fn columns_heading(_layout: &TableLayout, _out: &mut Output) {}

    /// Writes a keyed record's key but for its closing brace, for a table that has one.
    fn open_key(row: &mut JsonRow<impl RowSource>, side: Side, out: &mut Output) -> Result {
        out.byte(b'{');
        row.fields(&row.columns.key, side, false, out)
    }

    fn row(change: &RowChange, row: &mut JsonRow<impl RowSource>, out: &mut Output) -> Result;

    fn statement(
        context: &ChangeContext,
        statement: &Statement,
        ordinal: Ordinal,
        records: &mut RecordWriter,
    ) -> Result;

    /// Copies the envelope's state, if it has any, so that an `encode` can be taken back.
    fn save_to(&self, _copy: &mut Self) {}

    /// Notes rows of `db` that an earlier process wrote, in the transaction that this one resumes.
    fn skip_rows(&mut self, _db: &str) {}

    fn before_rows(
        &mut self,
        _context: &ChangeContext,
        _db: &str,
        _head: &RowsHead,
        _records: &mut RecordWriter,
    ) -> Result {
        Ok(())
    }

    fn after_transaction(
        &mut self,
        _context: &ChangeContext,
        _records: &mut RecordWriter,
    ) -> Result {
        Ok(())
    }
}

/// What one record says about a row, beside its values.
#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub context: &'a ChangeContext,
    pub head: &'a RowsHead<'a>,
    pub action: RowAction,
    /// The row's index within its event.
    pub row: u64,
    pub ordinal: Ordinal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowAction {
    /// An insert, or the second half of a change of key.
    Create(Side),
    Update,
    Delete,
    Read,
}

impl RowAction {
    pub fn letter(self) -> u8 {
        match self {
            Self::Create(_) => b'c',
            Self::Update => b'u',
            Self::Delete => b'd',
            Self::Read => b'r',
        }
    }

    /// Whether a tombstone is all that the action gets.
    #[inline]
    pub fn is_tombstone_alone(self, options: &EncoderOptions) -> bool {
        options.is_flat && self == Self::Delete && !options.marks_deletes()
    }

    pub fn before(self) -> Option<Side> {
        matches!(self, Self::Update | Self::Delete).then_some(Side::First)
    }

    pub fn after(self) -> Option<Side> {
        match self {
            Self::Create(side) => Some(side),
            Self::Update => Some(Side::Second),
            Self::Delete => None,
            Self::Read => Some(Side::First),
        }
    }

    /// All that is known of the row as it is now, or as it was when it was deleted.
    pub fn latest(self) -> Side {
        match self {
            Self::Create(side) => side,
            Self::Update => Side::Merged,
            Self::Delete | Self::Read => Side::First,
        }
    }
}

pub fn label(name: &str, out: &mut Output) {
    out.text(name);
    out.byte(b':');
}

pub fn first_table(statement: &Statement) -> Option<&str> {
    statement.tables.first().map(|name| name.table.as_str())
}
