//! One producer's transactions, and the topics that its records go to.

use super::topics::{TopicUse, Topics};
use super::transport::Producer;
use binspool_delivery::Checkpoint;
use binspool_formats::Record;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use std::collections::BTreeSet;

/// Topics have no order among them, so this header tells which records came before an `undo`.
const UNDOS_HEADER: &str = "binspool-undos";
/// Tells the records that were sent during a copy from the stale ones before it.
pub const COPY_HEADER: &str = "binspool-copy";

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
            .is_none_or(|known| known.is_dropped != is_dropped)
        {
            let [key, value] = self.topics.note(TopicUse {
                topic: topic.clone(),
                table: table.clone(),
                is_dropped,
            });
            self.store(&key, &value)?;
        }
        if !is_dropped {
            self.provide(&topic)?;
        }
        Ok(topic)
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

    pub fn send(&mut self, record: &Record<'_>, copy_mark: Option<&str>) -> Result<(), Error> {
        self.provide(record.topic)?;
        self.begin()?;
        let headers = [
            (UNDOS_HEADER, self.undos.as_deref()),
            (COPY_HEADER, copy_mark),
        ];
        let headers: Vec<_> = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
        // Only within one partition do records without a key keep their order.
        self.producer
            .send(record, record.key.is_none().then_some(0), &headers)
    }

    fn store(&mut self, key: &[u8], value: &[u8]) -> Result<(), Error> {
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
