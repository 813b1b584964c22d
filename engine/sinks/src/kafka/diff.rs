//! Compares a topic, read by key, with its table.

use std::borrow::Cow;
use std::sync::Arc;

use binspool_delivery::diff::{
    CopyReader, EachTouch, FieldDigests, Held, RowPairs, SourceReader, TableReading, Touch,
    key_from_json,
};
use binspool_delivery::rules::Rules;
use binspool_formats::{
    BigintMode, Destination, Encoder, EncoderOptions, Format, avro_field_name, encoder,
};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_types::change::Changes;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{TableLayout, TableName};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::avro_copy::AvroCopy;
use super::registry::SchemaRegistry;
use super::topics::{Topics, checkpoint_topic};
use super::transport::{KafkaTransport, PartitionReader};

pub struct KafkaCopy {
    reader: Box<dyn PartitionReader>,
    topics: Topics,
    rules: Arc<Rules>,
    format: EncoderOptions,
    encoder: Box<dyn Encoder>,
    records: RecordReader,
}

struct RecordReader {
    format: EncoderOptions,
    avro: Option<AvroCopy>,
}

#[derive(Deserialize)]
struct WithSchema<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// What any format's record says of its row.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RowRecord<'a> {
    #[serde(alias = "type")]
    op: String,
    #[serde(borrow, alias = "data", alias = "columns")]
    after: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct NifiColumn<'a> {
    name: String,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl KafkaCopy {
    pub fn open(
        transport: &dyn KafkaTransport,
        format: EncoderOptions,
        registry: Option<SchemaRegistry>,
        rules: Arc<Rules>,
    ) -> Result<Self, Error> {
        let reader = transport.reader(&checkpoint_topic(&format.name))?;
        let mut copy = Self {
            reader,
            topics: Topics::default(),
            rules,
            encoder: encoder(&format),
            records: RecordReader {
                format: format.clone(),
                avro: registry.map(AvroCopy::new),
            },
            format,
        };
        copy.read_topics().map(|()| copy)
    }

    fn read_topics(&mut self) -> Result<(), Error> {
        let stored = self
            .reader
            .has_topic()?
            .then(|| checkpoint_topic(&self.format.name));
        self.topics = Topics::read(
            &mut *self.reader,
            stored.as_deref(),
            &self.format,
            &self.rules,
        )?;
        Ok(())
    }
}

impl RecordReader {
    fn id<'a>(&mut self, key: &'a [u8]) -> Result<Cow<'a, [u8]>, Error> {
        match &mut self.avro {
            Some(avro) => avro.id(key).map(Cow::Owned),
            None => Ok(key.into()),
        }
    }

    fn held(&mut self, value: Option<&[u8]>, fields: &mut FieldDigests) -> Result<Held, Error> {
        let Some(value) = value else {
            return Ok(Held::Deleted);
        };
        let json: Cow<'_, [u8]> = match &mut self.avro {
            Some(avro) => avro.read(value)?.to_string().into_bytes().into(),
            None if self.format.schemas => serde_json::from_slice(value)
                .map_or(&[][..], |it: WithSchema<'_>| it.payload.get().as_bytes())
                .into(),
            None => value.into(),
        };
        Ok(match self.format.is_flat {
            true => Held::Inserted(fields.of_object(&json)),
            false => read_record(self.format.format, &json, fields),
        })
    }

    /// What the records call a column.
    fn field_name(&self, column: &str) -> String {
        match self.avro {
            Some(_) => avro_field_name(column),
            None => column.to_owned(),
        }
    }
}

fn read_record(format: Format, value: &[u8], fields: &mut FieldDigests) -> Held {
    let record: RowRecord<'_> = serde_json::from_slice(value).unwrap_or_default();
    let row = record.after.map_or("", RawValue::get);
    let cells = match format {
        Format::Nifi => {
            let columns: Vec<NifiColumn<'_>> = serde_json::from_str(row).unwrap_or_default();
            fields.of_fields(columns.iter().map(|it| (&*it.name, it.value)))
        }
        Format::Canal => fields.of_object(row.trim_matches(['[', ']']).as_bytes()),
        Format::Json | Format::Debezium | Format::Maxwell | Format::Avro => {
            fields.of_object(row.as_bytes())
        }
    };
    match &*record.op.to_ascii_lowercase() {
        "d" | "delete" => Held::Deleted,
        "u" | "update" => Held::Updated(cells),
        _ => Held::Inserted(cells),
    }
}

impl CopyReader for KafkaCopy {
    fn tables(&mut self) -> Result<Vec<TableName>, Error> {
        self.read_topics()?;
        Ok(self
            .topics
            .tables()
            .filter(|it| self.topics.lack(it).is_none())
            .cloned()
            .collect())
    }

    fn read(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error> {
        let table = &plan.layout.name;
        if !self.format.has_tombstones {
            return Ok(TableReading::NotComparable(
                "the sink sends no tombstones, so its topic keeps the keys that are gone",
            ));
        }
        if plan.layout.key.is_empty() {
            return Ok(TableReading::NotComparable(
                "it has no key, so its topic cannot be read as a table",
            ));
        }
        pairs.allows_absent_cells = source
            .server()
            .texts("SELECT @@global.binlog_row_image")?
            .concat()
            != ["FULL"];
        if self.topics.get(table).is_none() || self.topics.lack(table).is_some() {
            self.read_topics()?;
        }
        if let Some(avro) = &mut self.records.avro {
            let shown = TableLayout {
                name: self.rules.route(table).table_of(table),
                ..plan.layout.clone()
            };
            let preambles = avro.preambles(&shown, &self.topics.name(table), &self.format)?;
            self.encoder.set_preambles(Arc::new(preambles));
        }
        let columns = || {
            plan.selected
                .iter()
                .map(|it| &plan.layout.columns[it.index].name)
        };
        let names: Vec<_> = columns().map(|it| self.records.field_name(it)).collect();
        let mut fields = FieldDigests::new(names.iter().map(String::as_str));
        let usual = self.topics.encoded_name(table);
        source.scan(plan, &mut |changes, key| {
            self.encoder.encode(
                changes,
                Destination::Records(&mut |record| match record
                    .key
                    .filter(|_| record.topic == usual)
                {
                    Some(id)
                        if let Held::Inserted(cells) =
                            self.records.held(record.value, &mut fields)? =>
                    {
                        pairs.add_source(&self.records.id(id)?, key.clone(), cells)
                    }
                    _ => Ok(()),
                }),
            )
        })?;
        if self.topics.get(table).is_none() || self.topics.lack(table).is_some() {
            self.read_topics()?;
        }
        let (topic, user) = (self.topics.name(table), self.topics.user(table));
        if self.topics.existing.contains(&topic) {
            if user.id.is_some() {
                self.reader.await_other_writers(&topic)?;
            }
            self.reader.scan(&topic, "", &mut |record| {
                record
                    .key
                    .filter(|_| user.has(&record))
                    .map_or(Ok(()), |key| {
                        let held = self.records.held(record.value, &mut fields)?;
                        pairs.add_target(&self.records.id(key)?, held)
                    })
            })?;
        }
        let others = fields.names.into_iter().skip(names.len());
        Ok(TableReading::Compared {
            cells: columns().cloned().chain(others).collect(),
            unlike_columns: Vec::new(),
            has_usable_key: true,
        })
    }

    fn touches(
        &mut self,
        changes: &mut Changes<'_>,
        each: EachTouch<'_>,
    ) -> Result<(), ChangeError> {
        self.encoder.encode(
            changes,
            Destination::Records(&mut |record| {
                record
                    .key
                    .map_or(Ok(()), |key| each(&self.records.id(key)?, Touch::Row))
            }),
        )
    }

    fn key_of(&self, plan: &CopyPlan, id: &str) -> Option<Key> {
        let (mut fields, format): (Value, _) = (id.parse().ok()?, self.format.format);
        if self.format.schemas && format == Format::Debezium {
            fields = fields.get_mut("payload")?.take();
        }
        // Such a number is in base64, and may pass for digits.
        let has_wide_integers = self.format.bigint_unsigned == BigintMode::Precise
            && (plan.layout.key.iter()).any(|&at| plan.layout.columns[at].unsigned);
        if has_wide_integers {
            return None;
        }
        key_from_json(
            &plan.layout,
            format != Format::Canal,
            |_, name| match format {
                Format::Maxwell => fields.get(format!("pk.{}", name.to_lowercase())).cloned(),
                _ => fields.get(self.records.field_name(name)).cloned(),
            },
        )
    }

    /// The partitions of one transaction become readable one by one.
    fn lags_behind_checkpoint(&self) -> bool {
        true
    }
}
