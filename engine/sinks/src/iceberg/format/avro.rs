//! The Avro files of Iceberg, in whose schemas each field has an id.

use apache_avro::types::Value;
use apache_avro::util::max_allocation_bytes;
use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use binspool_types::error::Error;
use serde_json::{Value as Json, json};

use crate::iceberg::transport::damaged;

/// Bounds what a false length can allocate. It leaves room for a writer that puts a whole manifest in one block.
const LARGEST_BLOCK: usize = 64 << 20;

pub fn required(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

pub fn optional(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

pub fn record_type(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn list_type(element_id: i32, kind: impl Into<Json>) -> Json {
    json!({"type": "array", "items": kind.into(), "element-id": element_id})
}

/// The value of an [`optional`] field.
pub fn maybe(value: Option<impl Into<Value>>) -> Value {
    match value {
        Some(value) => Value::Union(1, Box::new(value.into())),
        None => Value::Union(0, Box::new(Value::Null)),
    }
}

/// NULL for an empty list.
pub fn maybe_list(items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    let items: Vec<_> = items.into_iter().map(Into::into).collect();
    maybe((!items.is_empty()).then_some(Value::Array(items)))
}

pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Record(
        fields
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    )
}

/// `marker` is random, and separates the file's blocks.
pub fn encode(
    schema: &Json,
    properties: &[(&str, String)],
    marker: u64,
    records: impl Iterator<Item = Value>,
) -> Result<Vec<u8>, Error> {
    let encode = || {
        let schema = Schema::parse_str(&schema.to_string())?;
        let marker = (u128::from(marker) << 64 | u128::from(!marker)).to_le_bytes();
        let mut writer = Writer::builder()
            .schema(&schema)
            .writer(Vec::new())
            .codec(Codec::Deflate(DeflateSettings::default()))
            .marker(marker)
            .build()?;
        for (key, value) in properties {
            writer.add_user_metadata((*key).to_owned(), value)?;
        }
        for record in records {
            writer.unvalidated_append_value(record)?;
        }
        writer.into_inner()
    };
    encode().map_err(|why: apache_avro::Error| {
        Error::needs_person(
            format!("a manifest cannot be written: {why}"),
            "Check what another engine has done to the table",
        )
    })
}

/// `each` gives `None` for a record that lacks what Iceberg requires.
pub fn decode<T>(
    location: &str,
    bytes: &[u8],
    mut each: impl FnMut(Node<'_>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    // Only the first call in a process sets the limit.
    max_allocation_bytes(LARGEST_BLOCK);
    let records = Reader::new(bytes).map_err(|why| damaged(location, why))?;
    records
        .map(|record| {
            let record = record.map_err(|why| damaged(location, why))?;
            each(Node(&record)).ok_or_else(|| {
                damaged(
                    location,
                    "a record lacks a field, or has a type that binspool does not read",
                )
            })
        })
        .collect()
}

/// A value that was read. A field that is missing reads as NULL.
#[derive(Clone, Copy)]
pub struct Node<'a>(pub &'a Value);

impl<'a> Node<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Union(_, value) => Self(value),
            value => Self(value),
        }
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let fields = if let Value::Record(fields) = self.0 {
            &fields[..]
        } else {
            &[]
        };
        fields
            .iter()
            .map(|(name, value)| (&**name, Self::of(value)))
    }

    pub fn get(self, name: &str) -> Self {
        self.fields()
            .find(|it| it.0 == name)
            .map_or(Self(&Value::Null), |it| it.1)
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = if let Value::Array(items) = self.0 {
            &items[..]
        } else {
            &[]
        };
        items.iter().map(Self::of)
    }

    pub fn long(self) -> Option<i64> {
        match *self.0 {
            Value::Int(number) | Value::Date(number) => Some(number.into()),
            Value::Long(number)
            | Value::TimestampMicros(number)
            | Value::LocalTimestampMicros(number) => Some(number),
            _ => None,
        }
    }

    pub fn int(self) -> Option<i32> {
        self.long()?.try_into().ok()
    }

    pub fn text(self) -> Option<String> {
        if let Value::String(text) = self.0 {
            Some(text.clone())
        } else {
            None
        }
    }

    pub fn bytes(self) -> Option<Vec<u8>> {
        match self.0 {
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => Some(bytes.clone()),
            Value::String(text) => Some(text.clone().into()),
            Value::Decimal(decimal) => decimal.try_into().ok(),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_block_length_is_refused() {
        let mut bytes = encode(&json!("long"), &[], 1, [Value::Long(5)].into_iter()).unwrap();
        assert_eq!(decode("file", &bytes, |it| it.long()), Ok(vec![5]));
        // A block of one record and 256 MiB.
        bytes.extend([2, 0x80, 0x80, 0x80, 0x80, 2]);
        let error = decode("file", &bytes, |it| it.long()).unwrap_err();
        assert!(
            error.cause.contains(&LARGEST_BLOCK.to_string()),
            "{}",
            error.cause
        );
    }
}
