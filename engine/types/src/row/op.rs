//! What a rows event does.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowOp {
    Insert,
    Update,
    /// An update whose after image starts with value options, and may hold JSON diffs.
    PartialUpdate,
    Delete,
    /// A row that a snapshot copied.
    Read,
}
