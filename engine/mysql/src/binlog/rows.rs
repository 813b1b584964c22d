//! What comes before the rows in a rows event.

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;
use binspool_types::row::RowOp;

use super::header::kind;

const ENDS_STATEMENT: u16 = 0x01;
const NO_FOREIGN_KEY_CHECKS: u16 = 0x02;
/// From MySQL 9.6 the server itself cascades, and logs those rows too.
const LOGS_CASCADES: u16 = 0x10;
const MAX_COLUMNS: u64 = 8192;

#[derive(Clone, Copy, Debug)]
pub struct RowsStart<'a> {
    pub op: RowOp,
    pub table_id: u64,
    /// The statement's table maps end with this event.
    pub ends_statement: bool,
    pub skips_cascades: bool,
    /// The session had `foreign_key_checks=0`.
    pub skips_foreign_keys: bool,
    pub column_count: usize,
    pub first_columns: &'a [u8],
    /// Empty but for an update.
    pub second_columns: &'a [u8],
}

/// How one kind of rows event is laid out.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowsKind {
    op: RowOp,
    has_extra_data: bool,
    pub compressed: bool,
}

impl RowsKind {
    pub fn of(event_kind: u8) -> Option<Self> {
        let (op, has_extra_data, compressed) = match event_kind {
            kind::WRITE_ROWS => (RowOp::Insert, true, false),
            kind::UPDATE_ROWS => (RowOp::Update, true, false),
            kind::DELETE_ROWS => (RowOp::Delete, true, false),
            kind::PARTIAL_UPDATE_ROWS => (RowOp::PartialUpdate, true, false),
            kind::WRITE_ROWS_V1 => (RowOp::Insert, false, false),
            kind::UPDATE_ROWS_V1 => (RowOp::Update, false, false),
            kind::DELETE_ROWS_V1 => (RowOp::Delete, false, false),
            kind::WRITE_ROWS_COMPRESSED => (RowOp::Insert, true, true),
            kind::UPDATE_ROWS_COMPRESSED => (RowOp::Update, true, true),
            kind::DELETE_ROWS_COMPRESSED => (RowOp::Delete, true, true),
            kind::WRITE_ROWS_COMPRESSED_V1 => (RowOp::Insert, false, true),
            kind::UPDATE_ROWS_COMPRESSED_V1 => (RowOp::Update, false, true),
            kind::DELETE_ROWS_COMPRESSED_V1 => (RowOp::Delete, false, true),
            _ => return None,
        };
        Some(Self {
            op,
            has_extra_data,
            compressed,
        })
    }

    /// Leaves `fields` at the rows, or at their zlib stream.
    pub fn parse<'a>(self, fields: &mut Fields<'a>) -> Result<RowsStart<'a>, Malformed> {
        let (table_id, flags) = (fields.uint(6)?, fields.u16()?);
        if self.has_extra_data {
            let size_with_itself = usize::from(fields.u16()?);
            fields.take(size_with_itself.saturating_sub(2))?;
        }
        let column_count = fields.packed()?;
        if column_count > MAX_COLUMNS {
            return Err(Malformed("a rows event has too many columns"));
        }
        let column_count = column_count as usize;
        let first_columns = fields.take(column_count.div_ceil(8))?;
        let is_update = matches!(self.op, RowOp::Update | RowOp::PartialUpdate);
        let second_columns = fields.take(if is_update { first_columns.len() } else { 0 })?;
        if self.compressed {
            skip_compression_header(fields)?;
        }
        Ok(RowsStart {
            op: self.op,
            table_id,
            ends_statement: flags & ENDS_STATEMENT != 0,
            skips_cascades: self.op != RowOp::Insert
                && flags & (NO_FOREIGN_KEY_CHECKS | LOGS_CASCADES) != 0,
            // A server that logs its cascades gives them this flag too, but they never end a statement.
            skips_foreign_keys: flags & NO_FOREIGN_KEY_CHECKS != 0
                && flags & (LOGS_CASCADES | ENDS_STATEMENT) != LOGS_CASCADES,
            column_count,
            first_columns,
            second_columns,
        })
    }
}

/// MariaDB puts a marker byte and the inflated size before a zlib stream.
pub(super) fn skip_compression_header(fields: &mut Fields<'_>) -> Result<(), Malformed> {
    match fields.u8()? {
        marker @ 0x81..=0x84 => fields.take(usize::from(marker & 7)).map(drop),
        _ => Err(Malformed("a compressed event names an unknown algorithm")),
    }
}
