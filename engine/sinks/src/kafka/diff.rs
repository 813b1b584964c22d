//! Compares a topic, read by key, with its table.

use binspool_delivery::diff::{
    CopyReader, EachTouch, FieldDigests, Held, RowPairs, SourceReader, TableReading, Touch,
    key_from_json,
};
use binspool_formats::{Destination, Encoder, EncoderOptions, Format, encoder, table_topic};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_types::change::Changes;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::topics::{Topics, checkpoint_topic};
use super::transport::{KafkaTransport, PartitionReader};

pub struct KafkaCopy {
    reader: Box<dyn PartitionReader>,
    topics: Topics,
    format: EncoderOptions,
    encoder: Box<dyn Encoder>,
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
    pub fn open(transport: &dyn KafkaTransport, format: EncoderOptions) -> Result<Self, Error> {
        let reader = transport.reader(&checkpoint_topic(&format.name))?;
        let mut copy = Self {
            reader,
            topics: Topics::default(),
            encoder: encoder(&format),
            format,
        };
        copy.read_topics().map(|()| copy)
    }

    fn read_topics(&mut self) -> Result<(), Error> {
        let stored = self
            .reader
            .has_topic()?
            .then(|| checkpoint_topic(&self.format.name));
        self.topics = Topics::read(&mut *self.reader, stored.as_deref(), &self.format.name)?;
        Ok(())
    }
}

fn read_record(format: Format, value: Option<&[u8]>, fields: &mut FieldDigests) -> Held {
    let Some(value) = value else {
        return Held::Deleted;
    };
    let record: RowRecord<'_> = serde_json::from_slice(value).unwrap_or_default();
    let row = record.after.map_or("", RawValue::get);
    let cells = match format {
        Format::Nifi => {
            let columns: Vec<NifiColumn<'_>> = serde_json::from_str(row).unwrap_or_default();
            fields.of_fields(columns.iter().map(|it| (&*it.name, it.value)))
        }
        Format::Canal => fields.of_object(row.trim_matches(['[', ']']).as_bytes()),
        Format::Json | Format::Debezium | Format::Maxwell => fields.of_object(row.as_bytes()),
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
        let (table, format) = (&plan.layout.name, self.format.format);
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
        let mut fields = FieldDigests::new(
            plan.selected
                .iter()
                .map(|it| &*plan.layout.columns[it.index].name),
        );
        let usual = table_topic(&self.format.name, table);
        source.scan(plan, &mut |changes, key| {
            self.encoder.encode(
                changes,
                Destination::Records(&mut |record| match record
                    .key
                    .filter(|_| record.topic == usual)
                {
                    Some(id)
                        if let Held::Inserted(cells) =
                            read_record(format, record.value, &mut fields) =>
                    {
                        pairs.add_source(id, key.clone(), cells)
                    }
                    _ => Ok(()),
                }),
            )
        })?;
        if self.topics.get(table).is_none() || self.topics.lack(table).is_some() {
            self.read_topics()?;
        }
        let topic = self.topics.name(table);
        if self.topics.existing.contains(&topic) {
            self.reader.scan(&topic, "", &mut |record| {
                record.key.map_or(Ok(()), |id| {
                    pairs.add_target(id, read_record(format, record.value, &mut fields))
                })
            })?;
        }
        Ok(TableReading::Compared {
            cells: fields.names,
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
                record.key.map_or(Ok(()), |id| each(id, Touch::Row))
            }),
        )
    }

    fn key_of(&self, plan: &CopyPlan, id: &str) -> Option<Key> {
        let (fields, format): (Value, _) = (id.parse().ok()?, self.format.format);
        key_from_json(
            &plan.layout,
            format != Format::Canal,
            |_, name| match format {
                Format::Maxwell => fields.get(format!("pk.{}", name.to_lowercase())).cloned(),
                _ => fields.get(name).cloned(),
            },
        )
    }

    /// The partitions of one transaction become readable one by one.
    fn lags_behind_checkpoint(&self) -> bool {
        true
    }
}
