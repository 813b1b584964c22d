//! Which topic each table has. The checkpoint's topic holds a record for each, so that no two tables get one
//! topic unasked, and so that a deleted topic can be told from a new table's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binspool_delivery::Checkpoint;
use binspool_delivery::rules::Rules;
use binspool_formats::{EncoderOptions, KeyFormat, TopicTemplate, table_id, topic_name};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

use super::transport::{PartitionReader, ScannedRecord};

const KEY_PREFIX: &str = "topic ";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicUse {
    #[serde(skip)]
    pub topic: String,
    #[serde(flatten)]
    pub table: TableName,
    /// The table is gone, and its keys have their tombstones.
    pub is_dropped: bool,
    /// The template that named the topic, unless that was the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// The name that a rule has given the topic, which beats any template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// `None` for plain keys under a template that names source and table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_form: Option<KeyForm>,
    /// The options that its keys were last written under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_format: Option<KeyFormat>,
}

/// How a table's keys are written.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyForm {
    pub columns: Vec<String>,
    /// The CRC-32 of the schema, or its id, that each key starts with.
    pub preamble: u32,
}

/// Tells one table's records from the others in its topic.
pub struct TopicUser {
    /// What its records have in their header. `None` if the topic's name says as much.
    pub id: Option<String>,
    pub is_shared: bool,
}

impl TopicUser {
    pub fn has(&self, record: &ScannedRecord<'_>) -> bool {
        match (&self.id, record.table) {
            (None, _) => true,
            (Some(id), Some(named)) => id.as_bytes() == named,
            // Another program has written it.
            (Some(id), None) => {
                !self.is_shared || record.key.is_some_and(|it| ends_with_id(it, id))
            }
        }
    }
}

/// Whether the key's last field is this text, in JSON or in Avro.
fn ends_with_id(key: &[u8], id: &str) -> bool {
    let json = [&b"\"}"[..], b"\"}}"].map(|end| key.strip_suffix(end));
    // Avro's length is doubled, and its last byte holds the highest seven bits.
    let length = if id.len() < 64 {
        id.len() << 1
    } else {
        id.len() >> 6
    };
    let (text, opening) = match json.into_iter().flatten().next() {
        Some(text) => (text, b'"'),
        None => (key, length as u8),
    };
    text.strip_suffix(id.as_bytes())
        .is_some_and(|it| it.ends_with(&[opening]))
}

#[derive(Default)]
pub struct Topics {
    source_name: String,
    template: TopicTemplate,
    pub key_format: KeyFormat,
    rules: Arc<Rules>,
    uses: BTreeMap<TableName, TopicUse>,
    /// The topics in use, each with its table unless it is shared. The names are [`folded`], since Kafka refuses
    /// two that differ only in `.` and `_`.
    taken: BTreeMap<String, Option<TableName>>,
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
        stored: Option<&str>,
        format: &EncoderOptions,
        rules: &Arc<Rules>,
    ) -> Result<Self, Error> {
        let mut topics = Self {
            source_name: format.name.clone(),
            template: format.topic.clone(),
            key_format: KeyFormat::of(format),
            rules: Arc::clone(rules),
            taken: [topic_name(&format.name), checkpoint_topic(&format.name)]
                .map(|own| (folded(&own), None))
                .into(),
            existing: reader.topics()?,
            ..Self::default()
        };
        let Some(checkpoint_topic) = stored else {
            return Ok(topics);
        };
        reader.scan(checkpoint_topic, "", &mut |record| {
            if let Some((topic, json)) = record
                .key
                .and_then(|it| it.strip_prefix(KEY_PREFIX.as_bytes()))
                .zip(record.value)
            {
                let found = serde_json::from_slice(json).map_err(|_| Checkpoint::unreadable())?;
                let topic = topic.split(|&byte| byte == b' ').next().unwrap_or(topic);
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

    pub fn user(&self, table: &TableName) -> TopicUser {
        let route = self.rules.route(table);
        let is_shared = route.origin.is_some() && route.name.is_some() || self.template.is_shared();
        TopicUser {
            id: (is_shared || route.name.is_some() || !self.template.names_source())
                .then(|| table_id(&self.source_name, table)),
            is_shared,
        }
    }

    /// What the table's record should say now.
    pub fn wanted(&self, table: &TableName, is_dropped: bool) -> TopicUse {
        TopicUse {
            topic: self.name(table),
            table: table.clone(),
            is_dropped,
            template: (!self.template.is_usual()).then(|| self.template.as_str().to_owned()),
            to: self.rules.route(table).name,
            key_form: self.key_form(table).cloned(),
            key_format: Some(self.last_key_format(table).unwrap_or(self.key_format)),
        }
    }

    /// How the sink last wrote the table's keys in the topic that it has now.
    pub fn key_form(&self, table: &TableName) -> Option<&KeyForm> {
        self.present_use(table)?.key_form.as_ref()
    }

    pub fn last_key_format(&self, table: &TableName) -> Option<KeyFormat> {
        self.present_use(table)?.key_format
    }

    fn present_use(&self, table: &TableName) -> Option<&TopicUse> {
        self.get(table).filter(|it| it.topic == self.name(table))
    }

    /// Whether the rule or the template that is in force has named this topic.
    pub fn is_current(&self, known: &TopicUse) -> bool {
        known.to == self.rules.route(&known.table).name
            && known
                .template
                .as_deref()
                .map_or(self.template.is_usual(), |it| it == self.template.as_str())
    }

    /// The table's topic, or the one that it would get.
    pub fn name(&self, table: &TableName) -> String {
        if let Some(known) = self.get(table).filter(|it| self.is_current(it)) {
            return known.topic.clone();
        }
        if let Some(to) = self.rules.route(table).name {
            return topic_name(&to);
        }
        let usual = self.template.topic(&self.source_name, table);
        let is_taken = match self.template.is_shared() {
            true => folded(&usual) == folded(&checkpoint_topic(&self.source_name)),
            false => self
                .taken
                .get(&folded(&usual))
                .is_some_and(|by| by.as_ref() != Some(table)),
        };
        match is_taken {
            true => self.template.distinct_topic(&self.source_name, table),
            false => usual,
        }
    }

    /// The topic that an encoder gives the table's records.
    pub fn encoded_name(&self, table: &TableName) -> String {
        self.template
            .topic(&self.source_name, &self.rules.route(table).table_of(table))
    }

    /// The tables that a rule has sent to another topic, each with the old one and its records there.
    pub fn moved(&self) -> Vec<(TableName, String, TopicUser)> {
        let has_moved = |it: &&TopicUse| {
            !it.is_dropped
                && it.to != self.rules.route(&it.table).name
                && it.topic != self.name(&it.table)
        };
        let old = |it: &TopicUse| {
            let is_shared = it.to.is_some() || self.template.is_shared();
            let id = (is_shared || !self.template.names_source())
                .then(|| table_id(&self.source_name, &it.table));
            (
                it.table.clone(),
                it.topic.clone(),
                TopicUser { id, is_shared },
            )
        };
        self.uses.values().filter(has_moved).map(old).collect()
    }

    /// Refuses a rule's `to` that names a topic which has another use.
    pub fn require_free(&self, table: &TableName) -> Result<(), Error> {
        let (route, topic) = (self.rules.route(table), self.name(table));
        if route.name.is_none() {
            return Ok(());
        }
        let is_other = |it: &&TopicUse| {
            it.table != *table
                && !it.is_dropped
                && self.is_current(it)
                && folded(&it.topic) == folded(&topic)
        };
        let is_own = [
            topic_name(&self.source_name),
            checkpoint_topic(&self.source_name),
        ]
        .iter()
        .any(|it| folded(it) == folded(&topic));
        let user = match self
            .taken
            .get(&folded(&topic))
            .and_then(|it| self.get(it.as_ref()?))
            .filter(is_other)
        {
            _ if is_own => "binspool itself".to_owned(),
            Some(other)
                if route.origin.is_none() || self.rules.route(&other.table).origin.is_none() =>
            {
                other.table.to_string()
            }
            _ => return Ok(()),
        };
        Err(Error::usage(
            format!("{table} goes to the topic {topic}, which {user} has"),
            "Give its rule another `to`, or both tables an origin-column",
        ))
    }

    /// Why the table's topic cannot have its earlier rows, if that is so.
    pub fn lack(&self, table: &TableName) -> Option<&'static str> {
        const RENAMED: &str = "its topic has a new name";
        match self.get(table) {
            Some(known) if known.is_dropped => None,
            Some(known) if !self.is_current(known) && known.topic != self.name(table) => {
                Some(RENAMED)
            }
            Some(known) => {
                (!self.existing.contains(&known.topic)).then_some("its topic was deleted")
            }
            None => {
                let plain = self.template.plain_topic(&self.source_name, table);
                (self.template.is_usual()
                    && self.name(table) != plain
                    && self.existing.contains(&plain)
                    && !self.taken.contains_key(&folded(&plain)))
                .then_some(RENAMED)
            }
        }
    }

    /// Whether the table's topic may hold records of it.
    pub fn may_have_records(&self, table: &TableName) -> bool {
        // Otherwise the first copy of each table would read all that the others have sent.
        self.existing.contains(&self.name(table))
            && (!self.user(table).is_shared || self.get(table).is_some())
    }

    /// The tables whose shared topic was deleted. To be called before one of them creates the topic again.
    pub fn orphans(&self) -> Vec<TableName> {
        let tables = self.tables().filter(|it| self.user(it).is_shared);
        tables
            .filter(|it| self.lack(it).is_some())
            .cloned()
            .collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.uses
            .values()
            .filter(|it| !it.is_dropped)
            .map(|it| &it.table)
    }

    /// Remembers a table's topic. Returns the key and the value of the record that stores this.
    pub fn note(&mut self, found: TopicUse) -> [Vec<u8>; 2] {
        let template = found.template.as_deref().and_then(|it| it.parse().ok());
        let is_shared = template.is_some_and(|it: TopicTemplate| it.is_shared());
        let mut key = format!("{KEY_PREFIX}{}", found.topic);
        if is_shared || found.to.is_some() {
            key = format!("{key} {}", table_id(&self.source_name, &found.table));
        }
        let record = [
            key.into(),
            serde_json::to_vec(&found).expect("text is always JSON"),
        ];
        self.taken.insert(
            folded(&found.topic),
            (!is_shared).then(|| found.table.clone()),
        );
        self.uses.insert(found.table.clone(), found);
        record
    }
}
