//! One producer's transactions, and the topics that its records go to.

use std::collections::BTreeSet;

use binspool_delivery::Checkpoint;
use binspool_formats::Record;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::topics::{KeyForm, TopicUse, TopicUser, Topics};
use super::transport::{Producer, TABLE_HEADER};

/// Topics have no order among them, so this header tells which records came before an `undo`.
const UNDOS_HEADER: &str = "binspool-undos";
/// Tells the records that were sent during a copy from the stale ones before it.
pub const COPY_HEADER: &str = "binspool-copy";

/// What a record's headers say of it.
#[derive(Clone, Copy, Default)]
pub struct Headers<'a> {
    pub copy_mark: Option<&'a str>,
    pub table: Option<&'a str>,
}

pub struct RecordSender {
    pub producer: Box<dyn Producer>,
    pub checkpoint_topic: String,
    pub topics: Topics,
    pub is_in_transaction: bool,
    /// The topics that were made since the cluster last listed them.
    pub created: BTreeSet<String>,
    /// How many `undo` markers are committed, if any.
    pub undos: Option<String>,
}

impl Drop for RecordSender {
    /// An open transaction would hold consumers up until it times out.
    fn drop(&mut self) {
        if self.is_in_transaction {
            self.producer.abort();
        }
    }
}

impl RecordSender {
    /// Returns the table's topic, and stores what is new about that.
    pub fn use_topic(&mut self, table: &TableName, is_dropped: bool) -> Result<String, Error> {
        let topic = self.topics.name(table);
        if self
            .topics
            .get(table)
            .is_none_or(|known| known.is_dropped != is_dropped || !self.topics.is_current(known))
        {
            if !is_dropped {
                self.topics.require_free(table)?;
            }
            let [key, value] = self.topics.note(self.topics.wanted(table, is_dropped));
            self.store(&key, &value)?;
        }
        if !is_dropped {
            self.provide(&topic)?;
        }
        Ok(topic)
    }

    /// The table must have its topic.
    pub fn use_key_form(
        &mut self,
        table: &TableName,
        key_form: Option<KeyForm>,
    ) -> Result<(), Error> {
        let key_format = Some(self.topics.key_format);
        if self.topics.key_form(table) == key_form.as_ref()
            && self.topics.last_key_format(table) == key_format
        {
            return Ok(());
        }
        let [key, value] = self.topics.note(TopicUse {
            key_form,
            key_format,
            ..self.topics.wanted(table, false)
        });
        self.store(&key, &value)
    }

    fn provide(&mut self, topic: &str) -> Result<(), Error> {
        if !self.topics.existing.contains(topic) {
            self.producer.create_topic(topic, None, &[])?;
            self.topics.existing.insert(topic.to_owned());
            self.created.insert(topic.to_owned());
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Error> {
        if !self.is_in_transaction {
            self.producer.begin()?;
            self.is_in_transaction = true;
        }
        Ok(())
    }

    pub fn send(&mut self, record: &Record<'_>, headers: Headers<'_>) -> Result<(), Error> {
        self.provide(record.topic)?;
        self.begin()?;
        let headers = [
            (UNDOS_HEADER, self.undos.as_deref()),
            (COPY_HEADER, headers.copy_mark),
            (TABLE_HEADER, headers.table),
        ];
        let headers: Vec<_> = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
        // Only within one partition do records without a key keep their order.
        self.producer
            .send(record, record.key.is_none().then_some(0), &headers)
    }

    pub fn send_tombstone(
        &mut self,
        topic: &str,
        key: &[u8],
        user: &TopicUser,
    ) -> Result<(), Error> {
        let record = Record {
            topic,
            key: Some(key),
            value: None,
        };
        let headers = Headers {
            table: user.id.as_deref(),
            ..Headers::default()
        };
        self.send(&record, headers)
    }

    /// Sends a record to the checkpoint's topic.
    pub fn store(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        self.begin()?;
        self.producer.send(
            &Record {
                topic: &self.checkpoint_topic,
                key: Some(key),
                value: Some(value),
            },
            Some(0),
            &[],
        )
    }

    pub fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.store(b"checkpoint", checkpoint.encode().as_bytes())?;
        self.producer.flush()?;
        self.is_in_transaction = false;
        self.undos = (checkpoint.undos > 0).then(|| checkpoint.undos.to_string());
        self.producer.commit()
    }
}
