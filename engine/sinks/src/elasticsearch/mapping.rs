//! What a table, a column and a key become in an index.

use std::borrow::Cow;
use std::collections::BTreeMap;

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Presence, Special, TableLayout, TableName};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

const LONGEST_ID: usize = 512;
pub const HASHED_ID: &str = "sha256:";
const LONGEST_NAME: usize = 255;
const RESERVED: &str = "data_stream_timestamp doc_count feature field_names id ignored ignored_source index index_mode \
    inference_fields nested_path primary_term routing seq_no size source tier tsid ts_routing_hash type uid version";

/// A document's fields, each as the text that it has.
pub type Fields = BTreeMap<String, Box<RawValue>>;

/// Two tables can get one name, so an index also says in its mapping whose it is.
pub fn index_name(source_name: &str, table: &TableName) -> String {
    plain_name(&format!("{source_name}.{table}"))
}

/// With only what a cluster allows in the name of an index.
pub fn plain_name(name: &str) -> String {
    let name = name.to_lowercase();
    let is_allowed = |it: char| it.is_alphanumeric() || matches!(it, '.' | '-');
    let name = name.replace(|it| !is_allowed(it), "_");
    let name = name.trim_start_matches(['_', '-', '.']);
    name[..name.floor_char_boundary(LONGEST_NAME)].to_owned()
}

pub fn properties(layout: &TableLayout) -> Map<String, Value> {
    let shown = layout
        .columns
        .iter()
        .filter(|it| it.presence == Presence::Shown);
    shown
        .map(|column| (field_name(&column.name).into_owned(), field(column)))
        .collect()
}

/// A column that has the name of one of the cluster's own fields gets a `_` after it.
pub fn field_name(column: &str) -> Cow<'_, str> {
    let is_reserved = RESERVED
        .split(' ')
        .any(|it| Some(it) == column.strip_prefix('_'));
    if is_reserved {
        format!("{column}_").into()
    } else {
        column.into()
    }
}

pub fn has_reserved_names(layout: &TableLayout) -> bool {
    layout
        .columns
        .iter()
        .any(|it| it.name.starts_with('_') && field_name(&it.name) != it.name)
}

/// A row's JSON under the names of its fields.
pub fn with_field_names(row: &[u8]) -> Vec<u8> {
    let fields: Fields = serde_json::from_slice(row).expect("the encoder writes JSON");
    document_of(
        &fields
            .into_iter()
            .map(|(name, value)| (field_name(&name).into_owned(), value))
            .collect(),
    )
    .into()
}

pub fn document_of(fields: &Fields) -> String {
    serde_json::to_string(fields).expect("names and JSON are always JSON")
}

fn field(column: &ColumnLayout) -> Value {
    use Encoding as Is;
    let is_bytes = column.charset == Charset::Binary && column.special.is_none();
    let kind = match column.encoding {
        Is::Int { bytes: 8 } if column.unsigned => "unsigned_long",
        Is::Bit { bits: 64 } => "unsigned_long",
        Is::Int { .. } | Is::Bit { .. } | Is::Year => "long",
        // The document keeps a decimal's every digit.
        Is::Double | Is::Decimal { .. } => "double",
        Is::Float | Is::Vector { .. } => "float",
        Is::Date
        | Is::DateTime { .. }
        | Is::Timestamp { .. }
        | Is::OldDateTime { .. }
        | Is::OldTimestamp { .. } => {
            // A zero date stays in the document, and is not indexed.
            return json!({"type": "date", "ignore_malformed": true});
        }
        Is::Geometry { .. } => return json!({"type": "object", "enabled": false}),
        Is::Json { .. } => "text",
        _ if column.special == Some(Special::JsonText) => "text",
        // A short one may be an id, which has to be searchable.
        Is::Char { max_bytes: ..=255 }
        | Is::VarChar {
            max_bytes: ..=255, ..
        } if is_bytes => "keyword",
        Is::Char { .. } | Is::VarChar { .. } | Is::Blob { .. } if is_bytes => "binary",
        Is::Blob { .. } => "text",
        Is::Char { .. }
        | Is::VarChar { .. }
        | Is::Enum { .. }
        | Is::Set { .. }
        | Is::Time { .. }
        | Is::OldTime { .. } => return json!({"type": "keyword", "ignore_above": 8191}),
    };
    json!({"type": kind})
}

/// The `_id` for a key's text, which may be empty or too long for one.
pub fn document_id(key: &str) -> Cow<'_, str> {
    if (1..=LONGEST_ID).contains(&key.len()) {
        return key.into();
    }
    let digits: String = Sha256::digest(key)
        .iter()
        .map(|it| format!("{it:02x}"))
        .collect();
    format!("{HASHED_ID}{digits}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_always_fit() {
        assert_eq!(document_id("a\"é"), "a\"é");
        assert_eq!(
            document_id(""),
            "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
        );
        assert_eq!(document_id(&"x".repeat(513)).len(), 71);
    }
}
