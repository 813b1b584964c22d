//! Rows in the binlog's encoding: what their columns are, and where each row ends.

mod head;
mod layout;
mod walk;

pub use head::RowsHead;
pub use layout::{
    ColumnLayout, Encoding, Outline, Presence, Special, TableLayout, TableName, UNKNOWN_MEMBER,
    Width,
};
pub use walk::{RowOp, RowShape, RowWalker, Visitor};
