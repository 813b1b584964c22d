//! The checkpoint: the last committed record of a compacted topic with one partition.

use std::time::{Duration, Instant};

use binspool_delivery::Checkpoint;
use binspool_types::error::Error;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Settings;
use super::client::{PATIENCE, Reports, unconfigurable};

const DOING: &str = "read the checkpoint";

pub fn topic(settings: &Settings) -> String {
    format!("_binspool.{}", settings.prefix)
}

pub struct Store {
    consumer: BaseConsumer<Reports>,
    topic: String,
}

impl Store {
    pub fn open(settings: &Settings) -> Result<Self, Error> {
        let topic = topic(settings);
        let consumer = super::config(settings)
            // librdkafka wants one, though no group is joined.
            .set("group.id", &topic)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "10")
            .set("queued.max.messages.kbytes", "1024")
            .create_with_context(Reports::default())
            .map_err(unconfigurable)?;
        Ok(Self { consumer, topic })
    }

    pub fn read(&self) -> Result<Option<Checkpoint>, Error> {
        if self.has_topic()? {
            self.read_existing()
        } else {
            Ok(None)
        }
    }

    /// Fails if the topic is unknown.
    pub fn read_existing(&self) -> Result<Option<Checkpoint>, Error> {
        let ends = self.consumer.fetch_watermarks(&self.topic, 0, PATIENCE);
        let (first, end) = ends.map_err(|error| self.explain(&error))?;
        // Markers and aborted records take offsets too.
        let mut span = 16_i64;
        loop {
            let start = end.saturating_sub(span).max(first);
            match self.last_from(start)? {
                Some(json) => return Checkpoint::decode(&json).map(Some),
                None if start == first => return Ok(None),
                None => span = span.saturating_mul(8),
            }
        }
    }

    fn has_topic(&self) -> Result<bool, Error> {
        let (began, mut wait) = (Instant::now(), Duration::from_millis(500));
        // In steps, so that a refused login is reported at once.
        let metadata = loop {
            match self.consumer.fetch_metadata(Some(&self.topic), wait) {
                Ok(metadata) => break metadata,
                Err(error) => {
                    let error = self.explain(&error);
                    if began.elapsed() >= PATIENCE / 2 || self.reports().refused_login().is_some() {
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

    fn last_from(&self, start: i64) -> Result<Option<Vec<u8>>, Error> {
        let mut partitions = TopicPartitionList::new();
        partitions
            .add_partition_offset(&self.topic, 0, Offset::Offset(start))
            .and_then(|()| self.consumer.assign(&partitions))
            .map_err(|error| self.explain(&error))?;
        let (began, mut last) = (Instant::now(), None);
        while began.elapsed() < PATIENCE {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => last = record.payload().map(<[u8]>::to_vec),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(last),
                Some(Err(error)) => return Err(self.explain(&error)),
                None => {}
            }
        }
        Err(self.explain(&KafkaError::MessageConsumption(Code::RequestTimedOut)))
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
