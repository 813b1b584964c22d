//! Which topic each table has. The checkpoint's topic holds a record for each, so that no two tables get one
//! topic, and so that a deleted topic can be told from a new table's.

use std::collections::{BTreeMap, BTreeSet};

use binspool_delivery::Checkpoint;
use binspool_formats::{distinct_topic, table_topic, topic_name};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

use super::transport::PartitionReader;

const KEY_PREFIX: &str = "topic ";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicUse {
    #[serde(skip)]
    pub topic: String,
    #[serde(flatten)]
    pub table: TableName,
    /// The table is gone, and its keys have their tombstones.
    pub is_dropped: bool,
}

#[derive(Default)]
pub struct Topics {
    source_name: String,
    uses: BTreeMap<TableName, TopicUse>,
    /// Kafka takes names for the same that differ only in `.` and `_`.
    taken: BTreeSet<String>,
    /// What the cluster is known to have.
    pub existing: BTreeSet<String>,
}

pub fn checkpoint_topic(source_name: &str) -> String {
    format!("_binspool.{}", topic_name(source_name))
}

fn folded(topic: &str) -> String {
    topic.replace('.', "_")
}

impl Topics {
    pub fn read(
        reader: &mut dyn PartitionReader,
        checkpoint_topic: Option<&str>,
        source_name: &str,
    ) -> Result<Self, Error> {
        let mut topics = Self {
            source_name: source_name.to_owned(),
            existing: reader.topics()?,
            ..Self::default()
        };
        let Some(checkpoint_topic) = checkpoint_topic else {
            return Ok(topics);
        };
        reader.scan(checkpoint_topic, "", &mut |record| {
            if let Some((topic, json)) = record
                .key
                .and_then(|it| it.strip_prefix(KEY_PREFIX.as_bytes()))
                .zip(record.value)
            {
                let found = serde_json::from_slice(json).map_err(|_| Checkpoint::unreadable())?;
                topics.note(TopicUse {
                    topic: String::from_utf8_lossy(topic).into_owned(),
                    ..found
                });
            }
            Ok(())
        })?;
        Ok(topics)
    }

    pub fn get(&self, table: &TableName) -> Option<&TopicUse> {
        self.uses.get(table)
    }

    /// The table's topic, or the one that it would get.
    pub fn name(&self, table: &TableName) -> String {
        if let Some(known) = self.get(table) {
            return known.topic.clone();
        }
        let usual = table_topic(&self.source_name, table);
        if self.taken.contains(&folded(&usual)) {
            distinct_topic(&self.source_name, table)
        } else {
            usual
        }
    }

    /// Why the table's topic cannot have its earlier rows, if that is so.
    pub fn lack(&self, table: &TableName) -> Option<&'static str> {
        match self.get(table) {
            Some(known) => (!known.is_dropped && !self.existing.contains(&known.topic))
                .then_some("its topic was deleted"),
            None => {
                let (plain, own) = (
                    topic_name(&format!("{}.{table}", self.source_name)),
                    self.name(table),
                );
                (own != plain
                    && self.existing.contains(&plain)
                    && !self.taken.contains(&folded(&plain)))
                .then_some("its topic has a new name")
            }
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.uses
            .values()
            .filter(|it| !it.is_dropped)
            .map(|it| &it.table)
    }

    /// Returns the key and the value of the record that stores it.
    pub fn note(&mut self, found: TopicUse) -> [Vec<u8>; 2] {
        let record = [
            format!("{KEY_PREFIX}{}", found.topic).into(),
            serde_json::to_vec(&found).expect("text is always JSON"),
        ];
        self.taken.insert(folded(&found.topic));
        self.uses.insert(found.table.clone(), found);
        record
    }
}
