//! What is known of an index that cascades reach.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// The index of a table that cascades reach.
pub struct ChildIndex {
    pub alias: String,
    pub fields: Map<String, Value>,
    /// For the fields that were looked at, whether each value is [`is_plain`].
    pub plain: BTreeMap<String, bool>,
}

/// Whether the JSON is ASCII and no string in it ends in a space. Under a case-insensitive collation, such texts
/// are equal only if they differ in nothing but case.
pub fn is_plain(json: &[u8]) -> bool {
    json.is_ascii() && memchr::memmem::find(json, b" \"").is_none()
}
