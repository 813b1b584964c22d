//! Which keys of a topic need a tombstone.

use base64::Engine;
use binspool_delivery::Merge;
use binspool_types::base64::ENGINE;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// An Avro name has no space, so this is no key column's.
const BYTES_FIELD: &str = "key bytes";

/// What `diff` calls the row with this Avro key. The log keeps such an id as text.
#[cfg_attr(
    not(feature = "kafka"),
    expect(dead_code, reason = "only `diff` uses it")
)]
pub fn avro_key_id(mut fields: Map<String, Value>, key: &[u8]) -> String {
    fields.insert(BYTES_FIELD.to_owned(), ENGINE.encode(key).into());
    Value::Object(fields).to_string()
}

/// The key of the row that has this id.
pub fn avro_key(id: &str) -> Option<Vec<u8>> {
    ENGINE
        .decode(id.parse::<Value>().ok()?[BYTES_FIELD].as_str()?)
        .ok()
}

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
