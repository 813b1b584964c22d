//! Reads a record back as JSON, for `diff`. Bytes become base64, as in the `debezium` format.

use std::collections::BTreeMap;

use binspool_types::bytes::Fields;
use binspool_types::print::{Output, base64};
use serde_json::{Map, Value};

/// Debezium's records are shallower, and another writer's schema may refer to itself.
const MOST_LEVELS: usize = 12;
/// Bounds the work for values that take no bytes, such as nulls and empty records.
const STEPS_PER_BYTE: usize = 16;

/// Knows the types that Debezium's schemas use.
pub struct AvroReader {
    root: Value,
    /// The records, by their names without a namespace.
    named: BTreeMap<String, Value>,
}

struct Input<'a> {
    rest: Fields<'a>,
    steps: usize,
}

impl AvroReader {
    pub fn new(schema: &str) -> Option<Self> {
        let (root, mut named) = (schema.parse().ok()?, BTreeMap::new());
        collect_records(&root, &mut named);
        Some(Self { root, named })
    }

    /// `None` unless the bytes are exactly one value.
    pub fn read(&self, bytes: &[u8]) -> Option<Value> {
        let mut input = Input {
            rest: Fields::new(bytes),
            steps: (bytes.len() + 4) * STEPS_PER_BYTE,
        };
        let value = self.value(&self.root, &mut input, 0)?;
        input.rest.is_empty().then_some(value)
    }

    fn value(&self, schema: &Value, input: &mut Input, level: usize) -> Option<Value> {
        input.steps = input.steps.checked_sub(1).filter(|_| level < MOST_LEVELS)?;
        let inner = |schema, input: &mut Input| self.value(schema, input, level + 1);
        if let Value::Array(branches) = schema {
            return inner(branches.get(usize::try_from(input.long()?).ok()?)?, input);
        }
        let float = |number: f64| match number.is_finite() {
            true => Value::from(number),
            false => number.to_string().into(),
        };
        Some(match schema.get("type").unwrap_or(schema).as_str()? {
            "null" => Value::Null,
            "boolean" => (input.take()? != [0]).into(),
            "int" | "long" => input.long()?.into(),
            "float" => float(f32::from_le_bytes(input.take()?).into()),
            "double" => float(f64::from_le_bytes(input.take()?)),
            "string" => str::from_utf8(input.bytes()?).ok()?.into(),
            "bytes" => {
                let mut out = Output::growing();
                base64::string(input.bytes()?, &mut out);
                serde_json::from_slice(out.buffered()).ok()?
            }
            "record" => {
                let mut fields = Map::new();
                for field in schema["fields"].as_array()? {
                    fields.insert(
                        field["name"].as_str()?.into(),
                        inner(&field["type"], input)?,
                    );
                }
                fields.into()
            }
            "array" => {
                let mut items = Vec::new();
                while let count @ 1.. = input.block()? {
                    for _ in 0..count {
                        items.push(inner(&schema["items"], input)?);
                    }
                }
                items.into()
            }
            name => inner(self.named.get(name.rsplit('.').next()?)?, input)?,
        })
    }
}

fn collect_records(schema: &Value, named: &mut BTreeMap<String, Value>) {
    match schema {
        Value::Array(items) => items.iter().for_each(|it| collect_records(it, named)),
        Value::Object(fields) => {
            if let (Some("record"), Some(name)) = (schema["type"].as_str(), schema["name"].as_str())
            {
                let name = name.rsplit('.').next().unwrap_or(name);
                named.insert(name.to_owned(), schema.clone());
            }
            fields.values().for_each(|it| collect_records(it, named));
        }
        _ => {}
    }
}

impl<'a> Input<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.array().ok()
    }

    fn long(&mut self) -> Option<i64> {
        let zigzag = self.rest.varint().ok()?;
        Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.rest.take(length).ok()
    }

    /// How many items the next block has. A negative count is followed by the block's size.
    fn block(&mut self) -> Option<u64> {
        let count = self.long()?;
        if count < 0 {
            self.long()?;
        }
        Some(count.unsigned_abs())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const LIST: &str = r#"{"type":"record","name":"a.List","fields":[{"name":"n","type":"long"},
        {"name":"s","type":"string"},{"name":"nulls","type":{"type":"array","items":"null"}},
        {"name":"next","type":["null","List"]}]}"#;

    #[test]
    fn reads_the_examples_of_the_specification() {
        let reader = AvroReader::new(LIST).unwrap();
        assert_eq!(
            reader.read(b"\x36\x06foo\x00\x02\x7f\x00\x03\x00\x00\x00"),
            Some(json!({"n": 27, "s": "foo", "nulls": [],
                "next": {"n": -64, "s": "", "nulls": [null, null], "next": null}}))
        );
        assert_eq!(reader.read(b"\x36\x06foo\x00\x00\x00"), None);
        assert_eq!(reader.read(b"\x00\x00\xfe\xff\xff\xff\xff\x7f"), None);
    }

    proptest! {
        #[test]
        fn a_record_that_is_cut_short_is_none(bytes in prop::collection::vec(0_u8..5, 1..40)) {
            let reader = AvroReader::new(LIST).unwrap();
            let whole = (0..=bytes.len()).filter(|&end| reader.read(&bytes[..end]).is_some());
            prop_assert!(whole.count() <= 1);
        }
    }
}
