//! What the statements ask of one row.

use binspool_mysql::literal::LiteralWriter;
use binspool_types::value::{Cell, Result, Row, RowBytes, Side, Value};

/// Columns go by their index in the table's layout.
pub struct SqlRow<'a, 'bytes> {
    pub row: Row<'a, RowBytes<'bytes>>,
    pub literals: &'a mut LiteralWriter,
}

impl SqlRow<'_, '_> {
    pub fn has(&self, side: Side, column: usize) -> bool {
        self.row.cell(side, column) != Cell::Absent
    }

    pub fn is_null(&self, side: Side, column: usize) -> bool {
        self.row.cell(side, column) == Cell::Null
    }

    /// Whether an update gives the column a value that it may not have had.
    pub fn is_assigned(&mut self, column: usize) -> Result<bool> {
        match (
            self.has(Side::First, column),
            self.has(Side::Second, column),
        ) {
            (_, false) => Ok(self.row.edits_without_document(column).is_some()),
            (false, true) => Ok(true),
            (true, true) => self.row.is_changed(column),
        }
    }

    pub fn is_invalid_enum(&mut self, side: Side, column: usize) -> Result<bool> {
        Ok(matches!(
            self.row.value(side, column)?,
            Some(Value::Enum(0))
        ))
    }

    pub fn write(&mut self, side: Side, column: usize, sql: &mut Vec<u8>) -> Result {
        self.literals.write(&mut self.row, side, column, sql)
    }

    pub fn write_assigned(&mut self, column: usize, name: &str, sql: &mut Vec<u8>) -> Result {
        self.literals
            .write_assigned(&mut self.row, column, name, sql)
    }
}

pub fn put<const N: usize>(sql: &mut Vec<u8>, parts: [&str; N]) {
    for part in parts {
        sql.extend_from_slice(part.as_bytes());
    }
}
