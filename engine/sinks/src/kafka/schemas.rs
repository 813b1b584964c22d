//! The schemas of the sink's records. Rows come without their columns' defaults, so the checkpoint's topic keeps
//! those that DDL or a copy has shown: a registry and the JDBC sink refuse a new `NOT NULL` column without one.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_delivery::Checkpoint;
use binspool_formats::{
    AvroSchema, ColumnDefaults, EncoderOptions, PreambleCache, Preambles, RecordSchemas, Schema,
    avro_preamble, column_defaults, table_id, topic_name,
};
use binspool_types::change::{Statement, StatementKind};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::value::TableDecoder;
use serde::{Deserialize, Serialize};

use super::registry::{Part, SchemaRegistry, record_subject, table_subject, topic_subject};
use super::sender::RecordSender;
use super::transport::PartitionReader;

const KEY_PREFIX: &str = "defaults ";

#[derive(Serialize, Deserialize)]
struct StoredDefaults {
    #[serde(flatten)]
    table: TableName,
    defaults: ColumnDefaults,
}

pub struct Schemas {
    format: EncoderOptions,
    /// `None` if each record has its schema in JSON.
    registry: Option<SchemaRegistry>,
    defaults: BTreeMap<TableName, ColumnDefaults>,
    cache: PreambleCache,
}

impl Schemas {
    pub fn read(
        reader: &mut dyn PartitionReader,
        checkpoint_topic: Option<&str>,
        format: &EncoderOptions,
        registry: Option<SchemaRegistry>,
    ) -> Result<Self, Error> {
        let mut defaults = BTreeMap::new();
        if let Some(topic) = checkpoint_topic {
            reader.scan(topic, "", &mut |record| {
                let is_own = record
                    .key
                    .is_some_and(|it| it.starts_with(KEY_PREFIX.as_bytes()));
                if let Some(json) = record.value.filter(|_| is_own) {
                    let found: StoredDefaults =
                        serde_json::from_slice(json).map_err(|_| Checkpoint::unreadable())?;
                    defaults.insert(found.table, found.defaults);
                }
                Ok(())
            })?;
        }
        defaults.retain(|_, it| !it.is_empty());
        Ok(Self {
            format: format.clone(),
            registry,
            defaults,
            cache: PreambleCache::default(),
        })
    }

    pub fn of_rows(
        &mut self,
        decoder: &TableDecoder,
        topic: &str,
    ) -> Result<Arc<Preambles>, Error> {
        let layout = &decoder.layout;
        if let Some(known) = self.cache.get(layout) {
            return Ok(known);
        }
        let (format, none) = (&self.format, ColumnDefaults::new());
        let defaults = self.defaults.get(&layout.name).unwrap_or(&none);
        let schemas = RecordSchemas::of_rows(decoder.shown(), defaults, format);
        let preambles = preambles(&schemas, self.registry.as_mut(), |part, schema| {
            table_subject(topic, part, schema, format)
        })?;
        Ok(self.cache.insert(layout, preambles))
    }

    pub fn of_statement(&mut self, kind: StatementKind) -> Result<Arc<Preambles>, Error> {
        let topic = topic_name(&self.format.name);
        let schemas = RecordSchemas::of_statement(kind, &self.format);
        let subject = |part, schema: &AvroSchema| match kind {
            // The topic's own subjects are those of DDL.
            StatementKind::Truncate => record_subject(&topic, schema),
            _ => topic_subject(&topic, part),
        };
        preambles(&schemas, self.registry.as_mut(), subject).map(Arc::new)
    }

    /// Stores the defaults that the statement leaves, in the transaction that has the statement.
    pub fn follow(
        &mut self,
        statement: &Statement,
        sender: &mut RecordSender,
    ) -> Result<(), Error> {
        for (nth, change) in statement.schema.tables.iter().enumerate() {
            let after = change
                .after
                .as_ref()
                .map(|it| column_defaults(&it.unpack()));
            if statement.kind.is_marker() {
                if let Some((table, defaults)) = statement.tables.get(nth).zip(after) {
                    self.set(table, defaults, sender)?;
                }
                continue;
            }
            let mut moved = None;
            if let Some(old) = change
                .old_name
                .as_ref()
                .filter(|_| change.old_name != change.new_name)
            {
                moved = self.defaults.get(old).cloned();
                self.set(old, ColumnDefaults::new(), sender)?;
            }
            if let Some(table) = &change.new_name {
                let moved = moved.filter(|_| statement.kind == StatementKind::RenameTable);
                self.set(table, after.or(moved).unwrap_or_default(), sender)?;
            }
        }
        Ok(())
    }

    fn set(
        &mut self,
        table: &TableName,
        defaults: ColumnDefaults,
        sender: &mut RecordSender,
    ) -> Result<(), Error> {
        self.cache.remove(table);
        if self
            .defaults
            .get(table)
            .map_or(defaults.is_empty(), |known| *known == defaults)
        {
            return Ok(());
        }
        let stored = StoredDefaults {
            table: table.clone(),
            defaults,
        };
        sender.store(
            format!("{KEY_PREFIX}{}", table_id(&self.format.name, table)).as_bytes(),
            &serde_json::to_vec(&stored).expect("text is always JSON"),
        )?;
        match stored.defaults.is_empty() {
            true => self.defaults.remove(table),
            false => self.defaults.insert(stored.table, stored.defaults),
        };
        Ok(())
    }
}

fn preambles(
    schemas: &RecordSchemas,
    registry: Option<&mut SchemaRegistry>,
    subject: impl Fn(Part, &AvroSchema) -> String,
) -> Result<Preambles, Error> {
    let Some(registry) = registry else {
        return Ok(Preambles::of_json(schemas));
    };
    let mut register = |part, schema: &Schema| {
        let schema = AvroSchema::new(schema)?;
        registry
            .register(&subject(part, &schema), &schema)
            .map(avro_preamble)
    };
    let key = schemas.key.as_ref().map(|it| register(Part::Key, it));
    Ok(Preambles {
        key: key.transpose()?.unwrap_or_default(),
        value: register(Part::Value, &schemas.value)?,
    })
}
