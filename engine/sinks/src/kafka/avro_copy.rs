//! Reads Avro records as JSON, so that `diff` compares them as it does those of the `debezium` format.

use std::collections::BTreeMap;

use binspool_formats::{
    AvroReader, AvroSchema, ColumnDefaults, EncoderOptions, Preambles, RecordSchemas,
    avro_preamble, split_avro_preamble,
};
use binspool_types::error::Error;
use binspool_types::row::TableLayout;
use serde_json::{Map, Value};

use super::registry::{Part, SchemaRegistry, table_subject};
use super::sweep::avro_key_id;

/// Stand for the schemas of the source's rows. A registry's ids are below 2^31.
const SOURCE_KEY: u32 = u32::MAX;
const SOURCE_VALUE: u32 = u32::MAX - 1;
const MOST_READERS: usize = 1024;

pub struct AvroCopy {
    registry: SchemaRegistry,
    /// By id. `None` if the registry has no Avro schema under it.
    readers: BTreeMap<u32, Option<AvroReader>>,
}

impl AvroCopy {
    pub fn new(registry: SchemaRegistry) -> Self {
        Self {
            registry,
            readers: BTreeMap::new(),
        }
    }

    /// For encoding the source's rows, with the keys that the sink gives them. It registers nothing.
    pub fn preambles(
        &mut self,
        layout: &TableLayout,
        topic: &str,
        format: &EncoderOptions,
    ) -> Result<Preambles, Error> {
        let schemas = RecordSchemas::of_rows(layout, &ColumnDefaults::new(), format);
        let mut preambles = Preambles::default();
        if let Some(key) = &schemas.key {
            let key = AvroSchema::new(key)?;
            let subject = table_subject(topic, Part::Key, &key, format);
            let id = self.registry.find(&subject, &key)?.unwrap_or(SOURCE_KEY);
            self.readers.insert(id, AvroReader::new(&key.text));
            preambles.key = avro_preamble(id);
        }
        let value = AvroSchema::new(&schemas.value)?;
        self.readers
            .insert(SOURCE_VALUE, AvroReader::new(&value.text));
        preambles.value = avro_preamble(SOURCE_VALUE);
        Ok(preambles)
    }

    /// The key's fields and its bytes, as one JSON object.
    pub fn id(&mut self, key: &[u8]) -> Result<Vec<u8>, Error> {
        let fields = match self.read(key)? {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        Ok(avro_key_id(fields, key).into())
    }

    /// Null for bytes that no schema of the registry reads.
    pub fn read(&mut self, bytes: &[u8]) -> Result<Value, Error> {
        let Some((id, rest)) = split_avro_preamble(bytes) else {
            return Ok(Value::Null);
        };
        if !self.readers.contains_key(&id) {
            if self.readers.len() >= MOST_READERS {
                self.readers.retain(|&id, _| id >= SOURCE_VALUE);
            }
            let schema = match i32::try_from(id) {
                Ok(_) => self.registry.schema(id)?,
                Err(_) => None,
            };
            self.readers
                .insert(id, schema.and_then(|it| AvroReader::new(&it)));
        }
        let reader = self.readers.get(&id).and_then(Option::as_ref);
        Ok(reader.and_then(|it| it.read(rest)).unwrap_or_default())
    }
}
