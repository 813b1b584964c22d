//! What a reader is to hand over.

use std::ops::Range;
use std::sync::Arc;

use binspool_types::change::StatementKinds;
use binspool_types::filter::Filter;

use super::stage::NewStage;

#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub filter: Filter,
    /// Statements of other kinds are passed over.
    pub statements: StatementKinds,
    /// The reader also gets the copies that were made for this sink alone.
    pub sink: Option<String>,
    /// It also gets the rows of other tables that cascade into those of `filter`, with a hidden layout.
    pub hidden_parents: bool,
    /// A sink's rules.
    pub stage: Option<Arc<dyn NewStage>>,
    /// Transactions with lower numbers are passed over. Zero is the oldest that is retained.
    pub from_txn: u64,
    /// So are those with higher numbers...
    pub to_txn: u64,
    /// ...and those that commit at other times, in seconds since 1970.
    pub seconds: Range<u64>,
    /// How much is read from the disk at once.
    pub read_size: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            filter: Filter::everything(),
            statements: StatementKinds::ALL,
            sink: None,
            hidden_parents: false,
            stage: None,
            from_txn: 0,
            to_txn: u64::MAX,
            seconds: 0..u64::MAX,
            read_size: 512 << 10,
        }
    }
}
