//! What is known of the open transaction's changes to a table without a key.

use std::rc::Rc;

use binspool_types::row::TableName;

use super::sql::TargetTable;

#[derive(Default)]
pub struct KeylessChanges {
    pub searches: u64,
    pub collected: Option<Collected>,
}

pub struct Collected {
    pub table: Rc<TargetTable>,
    /// The table of the old rows, and one that counts them by digest.
    pub old: Rc<TargetTable>,
    pub counts: TableName,
    pub rows: u64,
    pub is_exact: bool,
}
