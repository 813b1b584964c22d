//! Which keys of a topic need a tombstone.

use binspool_delivery::Merge;
use serde::{Deserialize, Serialize};

/// What a record says of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyState {
    /// It has a value from before the copy, or the table was emptied since.
    Stale,
    Deleted,
    /// The copy has named it. No other record outweighs that, since partitions have no order among them.
    Named,
}

impl Merge for KeyState {
    fn merge(&mut self, later: Self) {
        if *self != Self::Named {
            *self = later;
        }
    }
}
