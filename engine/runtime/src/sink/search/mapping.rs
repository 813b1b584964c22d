//! What a table, a column and a key become in an index.

use std::fmt;

use binspool_types::charset::Charset;
use binspool_types::row::{ColumnLayout, Encoding, Presence, Special, TableLayout, TableName};
use ring::digest::{SHA256, digest};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

const LONGEST_ID: usize = 512;
const LONGEST_NAME: usize = 255;

/// Two tables can get one name, so an index also says in its mapping whose it is.
pub fn index_name(source_name: &str, table: &TableName) -> String {
    let name = format!("{source_name}.{table}").to_lowercase();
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
        .map(|column| (column.name.clone(), field(column)))
        .collect()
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

/// From a keyed record's key: its only value, or a JSON array of its values.
pub fn document_id(key: &[u8]) -> Option<String> {
    struct Values;
    impl<'a> Visitor<'a> for Values {
        type Value = Vec<&'a str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a key")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut values = Vec::new();
            while let Some((_, value)) = map.next_entry::<IgnoredAny, &RawValue>()? {
                values.push(value.get());
            }
            Ok(values)
        }
    }
    let values = serde_json::Deserializer::from_slice(key).deserialize_map(Values);
    let id = match values.ok()?[..] {
        [only] => serde_json::from_str(only).unwrap_or_else(|_| only.to_owned()),
        ref several => format!("[{}]", several.join(",")),
    };
    if (1..=LONGEST_ID).contains(&id.len()) {
        return Some(id);
    }
    let hash = digest(&SHA256, id.as_bytes());
    let digits: String = hash.as_ref().iter().map(|it| format!("{it:02x}")).collect();
    Some(format!("sha256:{digits}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_the_keys_order_and_always_fit() {
        let id = |key: &str| document_id(key.as_bytes()).unwrap();
        assert_eq!(id(r#"{"id":18446744073709551615}"#), "18446744073709551615");
        assert_eq!(id(r#"{"id":"a\"é"}"#), "a\"é");
        assert_eq!(id(r#"{"z":"a,","a":1.5}"#), r#"["a,",1.5]"#);
        assert_eq!(
            id(r#"{"id":""}"#),
            "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
        );
        assert_eq!(id(&format!(r#"{{"id":"{}"}}"#, "x".repeat(513))).len(), 71);
    }
}
