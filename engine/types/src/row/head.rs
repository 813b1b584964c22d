//! What the rows of one binlog event have in common.

use super::RowOp;

/// Describes a run of rows from one binlog event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowsHead<'a> {
    pub op: RowOp,
    /// One bit for each column that a row's first image holds. Padding bits mean nothing.
    pub first_columns: &'a [u8],
    /// The same for an update's after image; otherwise empty.
    pub second_columns: &'a [u8],
    /// No unlogged rows changed with these: `foreign_key_checks` was off, or the server logs its cascades.
    pub skips_cascades: bool,
    /// Capture has let JSON edits without their document pass, for sinks that apply them. No format may leave them out.
    pub needs_edits: bool,
    /// The table map's id for the table.
    pub table_id: u64,
    /// Where the event starts in its binlog file.
    pub position: u64,
    /// Seconds since 1970, from the event.
    pub timestamp: u32,
    /// How many rows of the event came before this run.
    pub first_row: u64,
    pub count: u64,
}
