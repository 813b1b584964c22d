//! Sends records in Kafka transactions that end with the checkpoint, which is the last committed
//! record of a compacted topic with one partition.

use std::collections::BTreeSet;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Sink, SinkSession, Takeover};
use binspool_formats::{Destination, Encoder, EncoderOptions, Record, encoder, topic_name};
use binspool_log::read::Entry;
use binspool_types::error::{ChangeError, Error};

use super::transport::{KafkaTransport, PartitionReader, Producer};

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact"), ("segment.bytes", "16777216")];
/// Topics have no order among them, so this header tells which records came before an `undo`.
const UNDOS_HEADER: &str = "binspool-undos";

pub struct KafkaSink {
    transport: Box<dyn KafkaTransport>,
    format: EncoderOptions,
    /// Also the transactional id.
    checkpoint_topic: String,
    /// Left from reading the checkpoint, so that the takeover needs no new one.
    reader: Option<Box<dyn PartitionReader>>,
}

struct KafkaSession {
    sender: RecordSender,
    encoder: Box<dyn Encoder>,
    checkpoint_topic: String,
}

struct RecordSender {
    producer: Box<dyn Producer>,
    /// The topics that are known to exist.
    topics: BTreeSet<String>,
    is_in_transaction: bool,
    /// How many `undo` markers are committed, if any.
    undos: Option<String>,
}

impl KafkaSink {
    /// `format` must be keyed.
    pub fn new(transport: Box<dyn KafkaTransport>, format: EncoderOptions) -> Self {
        Self {
            transport,
            checkpoint_topic: format!("_binspool.{}", topic_name(&format.name)),
            format,
            reader: None,
        }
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
        let session = KafkaSession {
            sender: RecordSender {
                producer,
                topics: BTreeSet::from([topic.clone()]),
                is_in_transaction: false,
                undos: None,
            },
            encoder: encoder(&self.format),
            checkpoint_topic: topic.clone(),
        };
        Ok(Takeover {
            session: Box::new(session),
            checkpoint,
        })
    }
}

fn last_checkpoint(reader: &mut dyn PartitionReader) -> Result<Option<Checkpoint>, Error> {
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

    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        self.encoder.encode(
            &mut entry.changes,
            Destination::Records(&mut |record| self.sender.send(&record, None)),
        )
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.encoder.skip(&entry.changes);
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        self.encoder.encode_undo(
            txn,
            Destination::Records(&mut |record| self.sender.send(&record, None)),
        )
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let (sender, json) = (&mut self.sender, checkpoint.encode());
        let record = Record {
            topic: &self.checkpoint_topic,
            key: Some(b"checkpoint"),
            value: Some(json.as_bytes()),
        };
        sender.send(&record, Some(0))?;
        sender.producer.flush()?;
        sender.is_in_transaction = false;
        sender.undos = (checkpoint.undos > 0).then(|| checkpoint.undos.to_string());
        sender.producer.commit()
    }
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
    fn send(&mut self, record: &Record<'_>, partition: Option<i32>) -> Result<(), Error> {
        if !self.topics.contains(record.topic) {
            self.producer.create_topic(record.topic, None, &[])?;
            self.topics.insert(record.topic.to_owned());
        }
        if !self.is_in_transaction {
            self.producer.begin()?;
            self.is_in_transaction = true;
        }
        // Only within one partition do records without a key keep their order.
        let partition = partition.or(record.key.is_none().then_some(0));
        self.producer.send(
            record,
            partition,
            self.undos.as_deref().map(|count| (UNDOS_HEADER, count)),
        )
    }
}
