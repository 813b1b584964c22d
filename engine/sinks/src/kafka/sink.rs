//! Sends records in Kafka transactions that end with the checkpoint, which is the last committed
//! record of a compacted topic with one partition.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::rules::Rules;
use binspool_delivery::{
    Checkpoint, CommitPolicy, Fills, Groups, OpenCopy, Sink, SinkSession, Takeover,
};
use binspool_formats::{Destination, Encoder, EncoderOptions, Format, Record, encoder};
use binspool_log::read::Entry;
use binspool_types::change::{Content, Statement, StatementKind, TableChange};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;
use binspool_types::simulation::{self, RareStep};
use binspool_types::value::TableDecoder;

use super::keys::KeyGuard;
use super::registry::SchemaRegistry;
use super::schemas::Schemas;
use super::sender::{COPY_HEADER, Headers, RecordSender};
use super::sweep::{KeyState, avro_key};
use super::topics::{TopicUser, Topics, checkpoint_topic};
use super::transport::{KafkaTransport, PartitionReader, RegistryTransport};

/// Confluent Cloud allows no smaller segments.
const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact"), ("segment.bytes", "52428800")];
/// Keeps a sweep's transactions well within their timeout.
const TOMBSTONES_PER_COMMIT: u64 = 10_000;

pub struct KafkaSink {
    transport: Rc<dyn KafkaTransport>,
    format: EncoderOptions,
    registry: Option<Rc<dyn RegistryTransport>>,
    rules: Arc<Rules>,
    /// Also the transactional id.
    checkpoint_topic: String,
    /// Left from reading the checkpoint, so that the takeover needs no new one.
    reader: Option<Box<dyn PartitionReader>>,
}

struct KafkaSession {
    sender: RecordSender,
    encoder: Box<dyn Encoder>,
    transport: Rc<dyn KafkaTransport>,
    reader: Box<dyn PartitionReader>,
    committed: Checkpoint,
    format: EncoderOptions,
    /// `None` if the format has no schemas.
    schemas: Option<Schemas>,
    keys: KeyGuard,
    /// The tables whose shared topic was deleted, until their copies are requested.
    orphans: Vec<TableName>,
}

impl KafkaSink {
    /// `format` must be keyed.
    pub fn new(transport: Box<dyn KafkaTransport>, format: EncoderOptions) -> Self {
        Self {
            transport: transport.into(),
            checkpoint_topic: checkpoint_topic(&format.name),
            format,
            registry: None,
            rules: Arc::default(),
            reader: None,
        }
    }

    #[must_use]
    pub fn with_rules(self, rules: Arc<Rules>) -> Self {
        Self { rules, ..self }
    }

    /// The `avro` format needs a registry.
    #[must_use]
    pub fn with_registry(self, registry: Option<Rc<dyn RegistryTransport>>) -> Self {
        Self { registry, ..self }
    }
}

impl Sink for KafkaSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.reader = None;
        let mut reader = self.transport.reader(&self.checkpoint_topic)?;
        let checkpoint = if reader.has_topic()? {
            last_checkpoint(&mut *reader)?
        } else {
            None
        };
        self.reader = Some(reader);
        Ok(checkpoint)
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        let topic = &self.checkpoint_topic;
        let mut reader = self
            .reader
            .take()
            .map_or_else(|| self.transport.reader(topic), Ok)?;
        let mut producer = self.transport.producer(topic)?;
        // A topic may be unknown to a broker for a moment, which must not pass for an empty one.
        let is_new = producer.create_topic(topic, Some(1), COMPACTED)?;
        let checkpoint = if is_new {
            None
        } else {
            last_checkpoint(&mut *reader)?
        };
        let stored = checkpoint.as_ref().map(|_| &**topic);
        let mut topics = Topics::read(&mut *reader, stored, &self.format, &self.rules)?;
        let registry = self.registry.clone().map(SchemaRegistry::new);
        let schemas = (self.format.has_schemas())
            .then(|| Schemas::read(&mut *reader, stored, &self.format, registry))
            .transpose()?;
        topics.existing.insert(topic.clone());
        let session = KafkaSession {
            transport: Rc::clone(&self.transport),
            reader,
            committed: Checkpoint::default(),
            format: self.format.clone(),
            schemas,
            keys: KeyGuard::default(),
            orphans: topics.orphans(),
            sender: RecordSender {
                producer,
                topics,
                checkpoint_topic: topic.clone(),
                is_in_transaction: false,
                created: BTreeSet::new(),
                undos: None,
            },
            encoder: encoder(&self.format),
        };
        Ok(Takeover {
            session: Box::new(session),
            checkpoint,
        })
    }
}

pub fn last_checkpoint(reader: &mut dyn PartitionReader) -> Result<Option<Checkpoint>, Error> {
    let offsets = reader.offsets()?;
    // Markers and aborted records take offsets too, so the search reaches ever further back.
    let mut span = 16_i64;
    loop {
        let start = offsets.end.saturating_sub(span).max(offsets.start);
        match reader.last_value(start)? {
            Some(json) => return Checkpoint::decode(&json).map(Some),
            None if start == offsets.start => return Ok(None),
            None => span = span.saturating_mul(8),
        }
    }
}

impl SinkSession for KafkaSession {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: true,
            isolates_statements: false,
            linger: Duration::from_millis(100),
        }
    }

    fn prepare(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<bool, ChangeError> {
        for table in std::mem::take(&mut self.orphans) {
            fills.want(&table, entry.state, "the topic that it shares is new")?;
        }
        let statement = match &entry.changes.content {
            Content::Statement(statement) if statement.kind == StatementKind::RowRepair => {
                return Ok(false);
            }
            Content::Statement(statement) => statement,
            Content::Rows(rows) => {
                let table = &rows.table.layout.name;
                self.sender
                    .topics
                    .lack(table)
                    .iter()
                    .try_for_each(|why| fills.want(table, entry.state, why))?;
                return Ok(false);
            }
        };
        // Topics without keys cannot be read as tables.
        let has_key = |change: &TableChange| {
            change
                .after
                .as_ref()
                .is_none_or(|it| !it.unpack().defined_key().is_empty())
        };
        if statement.schema.tables.iter().any(has_key) {
            fills.want_reshaped(statement)?;
        }
        for step in statement
            .schema
            .moves()
            .iter()
            .filter(|it| !it.last.is_copied_again && has_key(it.last))
        {
            fills.want_after_ddl(
                step.to,
                &format!("its rows are in the topic of {}", step.from),
            )?;
        }
        // If the next schema stops the sink, no row of the old one may be left to send.
        let may_change_schemas = self.schemas.is_some() && !statement.kind.is_marker();
        Ok(may_change_schemas
            || !self.emptied(statement, fills).is_empty()
            || swept_copy(statement, fills).is_some())
    }

    fn write(&mut self, entry: &mut Entry<'_>, fills: &mut Fills) -> Result<(), ChangeError> {
        let decoder = match &entry.changes.content {
            Content::Rows(rows) => rows.table,
            Content::Statement(statement) if statement.kind == StatementKind::RowRepair => {
                return Ok(self.remove_extra_rows(statement)?);
            }
            Content::Statement(statement) => {
                self.sweep_for(statement, entry.changes.transaction.txn, fills)?;
                if let Some(schemas) = &mut self.schemas {
                    schemas.follow(statement, &mut self.sender)?;
                }
                if !self.encoder.statements().contains(statement.kind) {
                    return Ok(());
                }
                if let Some(schemas) = &mut self.schemas {
                    self.encoder
                        .set_preambles(schemas.of_statement(statement.kind)?);
                }
                return self.encoder.encode(
                    &mut entry.changes,
                    Destination::Records(&mut |record| {
                        self.sender.send(&record, Headers::default())
                    }),
                );
            }
        };
        let (table, topic) = (&decoder.layout.name, self.topic_for_rows(decoder)?);
        let usual = self.sender.topics.encoded_name(table);
        let user = self.sender.topics.user(table);
        let mark = fills
            .copy
            .as_ref()
            .filter(|it| it.table == *table && it.mark != 0)
            .map(|it| it.mark.to_string());
        self.encoder.encode(
            &mut entry.changes,
            Destination::Records(&mut |record| match record.topic == usual {
                true => self.sender.send(
                    &Record {
                        topic: &topic,
                        ..record
                    },
                    Headers {
                        copy_mark: mark.as_deref(),
                        table: user.id.as_deref(),
                    },
                ),
                false => self.sender.send(&record, Headers::default()),
            }),
        )
    }

    fn missing_tables(&mut self, _: &BTreeSet<TableName>) -> Result<Vec<TableName>, Error> {
        let topics = &mut self.sender.topics;
        topics.existing = self.reader.topics()?;
        // A broker may not have heard yet of a topic that was just made.
        topics.existing.append(&mut self.sender.created);
        self.orphans = topics.orphans();
        Ok(topics
            .tables()
            .filter(|it| topics.lack(it).is_some())
            .cloned()
            .collect())
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.encoder.skip(&entry.changes);
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        self.encoder.encode_undo(
            txn,
            Destination::Records(&mut |record| self.sender.send(&record, Headers::default())),
        )
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.sender.producer.flush()
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let is_claim = self.committed.writer.is_empty();
        self.committed.clone_from(checkpoint);
        self.sender.commit(checkpoint)?;
        let moved = if is_claim {
            self.sender.topics.moved()
        } else {
            Vec::new()
        };
        for (table, topic, user) in moved {
            if checkpoint.filter()?.captures(&table) {
                self.sweep_topic(&topic, &user, None)?;
                self.sender.commit(checkpoint)?;
            }
        }
        Ok(())
    }
}

/// The copy that ends with this statement, if its topic had records before it.
fn swept_copy(statement: &Statement, fills: &Fills) -> Option<OpenCopy> {
    fills.copy.clone().filter(|it| {
        statement.kind.ends_copy() && it.mark != 0 && statement.tables.contains(&it.table)
    })
}

impl KafkaSession {
    /// Makes the table's topic and the encoder ready for rows of this layout.
    fn topic_for_rows(&mut self, decoder: &TableDecoder) -> Result<String, Error> {
        let layout = &decoder.layout;
        let (table, topics) = (&layout.name, &self.sender.topics);
        let preambles = (self.schemas.as_mut())
            .map(|it| it.of_rows(decoder, &topics.name(table)))
            .transpose()?;
        let of_key = preambles.as_ref().map_or(&[][..], |it| &it.key);
        let key_form = self.keys.admit(layout, of_key, topics, &mut *self.reader)?;
        if let Some(preambles) = preambles {
            self.encoder.set_preambles(preambles);
        }
        let topic = self.sender.use_topic(table, false)?;
        self.sender.use_key_form(table, key_form)?;
        Ok(topic)
    }

    fn remove_extra_rows(&mut self, marker: &Statement) -> Result<(), Error> {
        for (table, change) in marker.tables.iter().zip(&marker.schema.tables) {
            let topic = self.sender.use_topic(table, false)?;
            let user = self.sender.topics.user(table);
            for id in change
                .extra_rows
                .iter()
                .filter(|_| self.format.has_tombstones)
            {
                let key = avro_key(id).filter(|_| self.format.format == Format::Avro);
                self.sender.send_tombstone(
                    &topic,
                    key.as_deref().unwrap_or(id.as_bytes()),
                    &user,
                )?;
            }
        }
        Ok(())
    }

    /// The tables with a topic that have no rows after the statement, and whether each is gone.
    fn emptied(&self, statement: &Statement, fills: &Fills) -> Vec<(TableName, bool)> {
        let (topics, schema) = (&self.sender.topics, &statement.schema);
        let mut emptied: Vec<_> = match statement.kind {
            StatementKind::Truncate => statement
                .tables
                .iter()
                .map(|it| (it.clone(), false))
                .collect(),
            StatementKind::CreateTable if schema.replaces => statement
                .tables
                .iter()
                .map(|it| (it.clone(), false))
                .collect(),
            StatementKind::CreateDatabase if !schema.replaces => Vec::new(),
            StatementKind::DropDatabase | StatementKind::CreateDatabase => topics
                .tables()
                .filter(|it| it.db == statement.db)
                .map(|it| (it.clone(), true))
                .collect(),
            _ => {
                let moves = schema.moves();
                let vacated = moves
                    .iter()
                    .map(|it| it.from)
                    .filter(|from| moves.iter().all(|it| it.to != *from));
                let dropped = schema
                    .tables
                    .iter()
                    .filter(|it| it.new_name.is_none())
                    .filter_map(|it| it.old_name.as_ref());
                vacated
                    .chain(dropped)
                    .map(|it| (it.clone(), true))
                    .collect()
            }
        };
        emptied.retain(|(table, _)| {
            fills.delivers(table)
                && (topics.get(table).is_some() || topics.existing.contains(&topics.name(table)))
        });
        emptied
    }

    fn sweep_for(
        &mut self,
        statement: &Statement,
        txn: u64,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        for (table, is_dropped) in self.emptied(statement, fills) {
            // A tombstone cannot be undone, so for an uncommitted statement a copy takes its place.
            if self.committed.ahead.is_some() {
                fills.want_after_ddl(&table, "it was replaced")?;
                continue;
            }
            self.sweep(&table, None)?;
            self.sender.use_topic(&table, is_dropped)?;
        }
        if let Some(copy) = swept_copy(statement, fills) {
            self.sweep(&copy.table, Some(copy.mark))?;
        }
        if let Some(table) = statement
            .tables
            .first()
            .filter(|_| statement.kind.begins_copy())
        {
            let topics = &self.sender.topics;
            let has_records = self.format.has_tombstones && topics.may_have_records(table);
            // Another log may have begun a copy under the same number.
            let mark = txn ^ u64::from(crc32fast::hash(self.committed.log.as_bytes())) << 32;
            fills.copy = Some(OpenCopy {
                table: table.clone(),
                mark: if has_records { mark } else { 0 },
            });
            // A topic that was deleted comes back even if its table is empty.
            if topics.lack(table).is_some() {
                self.sender.use_topic(table, false)?;
            }
        }
        Ok(())
    }

    /// Sends a tombstone for each key that has a value, unless the copy with this mark has sent one. A repeat
    /// finds only the keys that are left.
    fn sweep(&mut self, table: &TableName, mark: Option<u64>) -> Result<(), Error> {
        self.sweep_topic(
            &self.sender.topics.name(table),
            &self.sender.topics.user(table),
            mark,
        )
    }

    fn sweep_topic(
        &mut self,
        topic: &str,
        user: &TopicUser,
        mark: Option<u64>,
    ) -> Result<(), Error> {
        if !self.format.has_tombstones || !self.sender.topics.existing.contains(topic) {
            return Ok(());
        }
        // A commit returns before readers can see it, but the next one waits for that.
        self.sender.commit(&self.committed)?;
        if user.id.is_some() {
            self.reader.await_other_writers(topic)?;
        }
        let (new_file, mark) = (
            || self.transport.spill_file(),
            mark.map(|it| it.to_string()),
        );
        let mut states = Groups::new(&new_file);
        self.reader.scan(topic, COPY_HEADER, &mut |record| {
            if !user.has(&record) {
                return Ok(());
            }
            let state = match record.value {
                _ if mark.is_some() && record.header == mark.as_deref().map(str::as_bytes) => {
                    KeyState::Named
                }
                Some(_) => KeyState::Stale,
                None => KeyState::Deleted,
            };
            record.key.map_or(Ok(()), |key| states.add(key, state))
        })?;
        let mut count = 0_u64;
        states.drain(&mut |key, state| {
            if state != KeyState::Stale {
                return Ok(());
            }
            self.sender.send_tombstone(topic, key, user)?;
            count += 1;
            if count.is_multiple_of(TOMBSTONES_PER_COMMIT)
                || simulation::takes(RareStep::SinkCommit)
            {
                self.sender.commit(&self.committed)
            } else {
                Ok(())
            }
        })
    }
}
