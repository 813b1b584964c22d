//! Rows in the binlog's encoding: what their columns are, and where each row ends.

mod layout;
mod walk;

pub use layout::{
    ColumnLayout, Encoding, Outline, Presence, Special, TableLayout, TableName, Width,
};
pub use walk::{RowOp, RowShape, RowWalker, Visitor};
