//! What the statements ask of one row.

use binspool_mysql::literal::LiteralWriter;
use binspool_types::row::Encoding;
use binspool_types::value::source::Span;
use binspool_types::value::{Cell, Result, Row, RowBytes, Side, Value};

use super::table::TargetColumn;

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

    /// Only a lax server stores an `ENUM` that has no label.
    pub(super) fn lacks_label(&mut self, side: Side, column: &TargetColumn) -> Result<bool> {
        Ok(matches!(
            self.row.value(side, column.index)?,
            Some(Value::Enum(0))
        ))
    }

    /// A server stores a geometry of no bytes only where a lax insert leaves the column out.
    pub(super) fn is_empty_geometry(&mut self, side: Side, column: &TargetColumn) -> Result<bool> {
        Ok(matches!(column.encoding, Encoding::Geometry { .. })
            && matches!(
                self.row.value(side, column.index)?,
                Some(Value::Geometry(Span { len: 0, .. }))
            ))
    }

    /// Writes a value that the column is to get.
    pub(super) fn write_stored(
        &mut self,
        side: Side,
        column: &TargetColumn,
        sql: &mut Vec<u8>,
    ) -> Result {
        match column.is_parsed {
            true => self
                .literals
                .write_parsed(&mut self.row, side, column.index, sql),
            false => self.write(side, column.index, sql),
        }
    }

    pub fn write(&mut self, side: Side, column: usize, sql: &mut Vec<u8>) -> Result {
        self.literals.write(&mut self.row, side, column, sql)
    }

    pub(super) fn write_assigned(&mut self, column: &TargetColumn, sql: &mut Vec<u8>) -> Result {
        match self.row.edits_without_document(column.index) {
            Some(edits) => self
                .literals
                .edits(self.row.source, &column.quoted, edits, sql),
            None => self.write_stored(Side::Second, column, sql),
        }
    }
}

pub fn put<const N: usize>(sql: &mut Vec<u8>, parts: [&str; N]) {
    for part in parts {
        sql.extend_from_slice(part.as_bytes());
    }
}
