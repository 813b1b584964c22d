//! Reads the checkpoint, and the topics that are swept.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use binspool_types::error::Error;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::config::{Brokers, config};
use super::reports::{Reports, TIMEOUT, unconfigurable};
use crate::kafka::transport::{PartitionReader, ScannedRecord, TABLE_HEADER};

const DOING: &str = "read from the brokers";

pub struct RealReader {
    consumer: BaseConsumer<Reports>,
    topic: String,
    brokers: Brokers,
}

impl RealReader {
    pub fn open(brokers: &Brokers, topic: &str) -> Result<Self, Error> {
        let consumer = config(brokers)
            // `assign` needs a group id, though no group is joined. The lease is kept under it too.
            .set("group.id", topic)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "10")
            .set("queued.max.messages.kbytes", "4096")
            .set("fetch.max.bytes", "4194304")
            .set("fetch.queue.backoff.ms", "5")
            .set("receive.message.max.bytes", "2147483647")
            .create_with_context(Reports::default())
            .map_err(unconfigurable)?;
        Ok(Self {
            consumer,
            topic: topic.to_owned(),
            brokers: brokers.clone(),
        })
    }

    /// Stops librdkafka's background fetches, which go on while a partition is assigned.
    pub fn unassign(&self) -> Result<(), Error> {
        self.consumer
            .unassign()
            .map_err(|error| self.explain(&error))
    }

    /// What the group has committed with its offset in the checkpoint's topic.
    pub fn group_note(&self) -> Result<String, Error> {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(&self.topic, 0);
        let committed = self
            .consumer
            .committed_offsets(partitions, TIMEOUT)
            .map_err(|error| self.explain(&error))?;
        let elements = committed.elements();
        Ok(elements
            .iter()
            .filter(|it| matches!(it.offset(), Offset::Offset(_)))
            .map(|it| it.metadata())
            .collect())
    }

    pub fn set_group_note(&mut self, note: &str) -> Result<(), Error> {
        // At the end, the group shows no lag.
        let (end, mut partitions) = (self.offsets()?.end, TopicPartitionList::new());
        let mut partition = partitions.add_partition(&self.topic, 0);
        partition.set_metadata(note);
        partition
            .set_offset(Offset::Offset(end))
            .and_then(|()| self.consumer.commit(&partitions, CommitMode::Sync))
            .map_err(|error| self.explain(&error))
    }

    fn partitions_of(&self, topic: &str) -> Result<BTreeSet<i32>, Error> {
        let metadata = self
            .consumer
            .fetch_metadata(Some(topic), TIMEOUT)
            .map_err(|error| self.explain(&error))?;
        let partitions = metadata.topics().iter().flat_map(|it| it.partitions());
        let ids: BTreeSet<_> = partitions.map(|it| it.id()).collect();
        match ids.is_empty() {
            true => Err(self.explain(&KafkaError::MetadataFetch(Code::UnknownTopicOrPartition))),
            false => Ok(ids),
        }
    }

    fn reports(&self) -> &Reports {
        self.consumer.context()
    }

    fn explain(&self, error: &KafkaError) -> Error {
        // librdkafka hands over connection errors only during a poll.
        for _ in 0..32 {
            self.consumer.poll(Duration::ZERO);
        }
        self.reports().explain(DOING, error)
    }
}

impl PartitionReader for RealReader {
    fn await_other_writers(&mut self, topic: &str) -> Result<(), Error> {
        let uncommitted: BaseConsumer<Reports> = config(&self.brokers)
            .set("isolation.level", "read_uncommitted")
            .create_with_context(Reports::default())
            .map_err(unconfigurable)?;
        let end = |consumer: &BaseConsumer<Reports>, id| {
            consumer
                .fetch_watermarks(topic, id, TIMEOUT)
                .map(|it| it.1)
                .map_err(|error| self.explain(&error))
        };
        let began = Instant::now();
        for id in self.partitions_of(topic)? {
            let written = end(&uncommitted, id)?;
            while end(&self.consumer, id)? < written {
                if began.elapsed() > TIMEOUT * 6 {
                    return Err(Error::transient(
                        format!("another writer's transaction in the topic {topic} is still open"),
                        "Wait for it to end or to time out",
                    ));
                }
                self.consumer.poll(Duration::from_millis(50));
            }
        }
        Ok(())
    }

    fn has_topic(&mut self) -> Result<bool, Error> {
        let (began, mut wait) = (Instant::now(), Duration::from_millis(500));
        // In steps, so that a refused login is reported at once.
        let metadata = loop {
            match self.consumer.fetch_metadata(Some(&self.topic), wait) {
                Ok(metadata) => break metadata,
                Err(error) => {
                    let error = self.explain(&error);
                    if began.elapsed() >= TIMEOUT / 2 || self.reports().refused_login().is_some() {
                        return Err(error);
                    }
                    wait *= 2;
                }
            }
        };
        let error = metadata.topics().first().and_then(|topic| topic.error());
        match error.map(Code::from) {
            None => Ok(true),
            Some(Code::UnknownTopicOrPartition) => Ok(false),
            Some(code) => Err(self.explain(&KafkaError::MetadataFetch(code))),
        }
    }

    fn last_value(&mut self, start: i64) -> Result<Option<Vec<u8>>, Error> {
        let mut partitions = TopicPartitionList::new();
        partitions
            .add_partition_offset(&self.topic, 0, Offset::Offset(start))
            .and_then(|()| self.consumer.assign(&partitions))
            .map_err(|error| self.explain(&error))?;
        let (began, mut last) = (Instant::now(), None);
        while began.elapsed() < TIMEOUT {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => last = record.payload().map(<[u8]>::to_vec),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(last),
                Some(Err(error)) => return Err(self.explain(&error)),
                None => {}
            }
        }
        Err(self.explain(&KafkaError::MessageConsumption(Code::RequestTimedOut)))
    }

    fn topics(&mut self) -> Result<BTreeSet<String>, Error> {
        let metadata = self
            .consumer
            .fetch_metadata(None, TIMEOUT)
            .map_err(|error| self.explain(&error))?;
        Ok(metadata
            .topics()
            .iter()
            .map(|it| it.name().to_owned())
            .collect())
    }

    fn scan(
        &mut self,
        topic: &str,
        header: &str,
        each: &mut dyn FnMut(ScannedRecord<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut unread, mut partitions) = (self.partitions_of(topic)?, TopicPartitionList::new());
        unread
            .iter()
            .try_for_each(|&id| partitions.add_partition_offset(topic, id, Offset::Beginning))
            .and_then(|()| self.consumer.assign(&partitions))
            .map_err(|error| self.explain(&error))?;
        let mut last_heard = Instant::now();
        while !unread.is_empty() {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    let named = |name| record.headers()?.iter().find(|it| it.key == name)?.value;
                    each(ScannedRecord {
                        key: record.key(),
                        value: record.payload(),
                        header: named(header),
                        table: named(TABLE_HEADER),
                    })
                    .inspect_err(|_| drop(self.unassign()))?;
                }
                Some(Err(KafkaError::PartitionEOF(id))) => drop(unread.remove(&id)),
                Some(Err(error)) => return Err(self.explain(&error)),
                None if last_heard.elapsed() < TIMEOUT * 6 => continue,
                None => {
                    return Err(
                        self.explain(&KafkaError::MessageConsumption(Code::RequestTimedOut))
                    );
                }
            }
            last_heard = Instant::now();
        }
        self.unassign()
    }

    fn offsets(&mut self) -> Result<Range<i64>, Error> {
        let ends = self.consumer.fetch_watermarks(&self.topic, 0, TIMEOUT);
        ends.map(|(first, end)| first..end)
            .map_err(|error| self.explain(&error))
    }
}
