//! Rows in the binlog's encoding: what their columns are, and where each row ends.

mod cascades;
mod details;
mod head;
mod layout;
mod op;
mod walk;

pub use crate::table_name::TableName;
pub use cascades::{CascadePlan, CascadeStep, Cascades, Effect, Holding, Reference};
pub use details::{Details, TextOrder};
pub use head::RowsHead;
pub use layout::{
    ColumnLayout, Encoding, Outline, Presence, Special, TableLayout, UNKNOWN_MEMBER, Width,
};
pub use op::RowOp;
pub use walk::{RowShape, RowWalker, Visitor};
