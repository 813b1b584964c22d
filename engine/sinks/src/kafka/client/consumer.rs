//! Reads the topic of the checkpoint.

use std::ops::Range;
use std::time::{Duration, Instant};

use binspool_types::error::Error;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::config::{Brokers, config};
use super::reports::{Reports, TIMEOUT, unconfigurable};
use crate::kafka::transport::PartitionReader;

const DOING: &str = "read the checkpoint";

pub struct RealReader {
    consumer: BaseConsumer<Reports>,
    topic: String,
}

impl RealReader {
    pub fn open(brokers: &Brokers, topic: &str) -> Result<Self, Error> {
        let consumer = config(brokers)
            // librdkafka wants one, though no group is joined.
            .set("group.id", topic)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "10")
            .set("queued.max.messages.kbytes", "1024")
            .create_with_context(Reports::default())
            .map_err(unconfigurable)?;
        Ok(Self {
            consumer,
            topic: topic.to_owned(),
        })
    }

    fn reports(&self) -> &Reports {
        self.consumer.context()
    }

    fn explain(&self, error: &KafkaError) -> Error {
        // Reports come only by polling.
        for _ in 0..32 {
            self.consumer.poll(Duration::ZERO);
        }
        self.reports().explain(DOING, error)
    }
}

impl PartitionReader for RealReader {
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

    fn offsets(&mut self) -> Result<Range<i64>, Error> {
        let ends = self.consumer.fetch_watermarks(&self.topic, 0, TIMEOUT);
        ends.map(|(first, end)| first..end)
            .map_err(|error| self.explain(&error))
    }
}
