//! A transactional producer that bounds what is in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use binspool_formats::Record;
use binspool_io::blocking::EventLoop;
use binspool_types::error::{Error, Severity};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};

use super::config::{Brokers, config};
use super::reports::{Reports, TIMEOUT, code, judge, refused_record, unconfigurable};
use crate::kafka::transport::Producer;

/// The most bytes that may be unacknowledged, counting `OVERHEAD` for each record.
const MOST_IN_FLIGHT: usize = 12 << 20;
const OVERHEAD: usize = 300;
/// The first that the brokers allow is used. A transaction stays open for about a second.
const TRANSACTION_TIMEOUTS_MS: [u32; 4] = [60_000, 15_000, 5000, 2000];
/// By default a broker hangs up on a request of over 100 MiB, and says nothing.
const LARGEST_RECORD: usize = (100 << 20) - (64 << 10);
/// Leaves the choice to the brokers.
const BROKERS_DEFAULT: i32 = -1;

pub struct RealProducer {
    brokers: Brokers,
    producer: BaseProducer<Reports>,
    admin: Option<AdminClient<Reports>>,
}

impl RealProducer {
    pub fn open(
        brokers: &Brokers,
        transactional_id: &str,
        batch_size: &Arc<AtomicUsize>,
    ) -> Result<Self, Error> {
        let mut timeouts = TRANSACTION_TIMEOUTS_MS.iter().peekable();
        loop {
            let timeout = timeouts.next().expect("the last one returns");
            let mut config = config(brokers);
            config
                .set("transactional.id", transactional_id)
                .set("transaction.timeout.ms", timeout.to_string())
                .set("partitioner", "murmur2_random")
                .set("message.max.bytes", LARGEST_RECORD.to_string())
                .set("batch.size", batch_size.load(Ordering::Relaxed).to_string())
                // `MOST_IN_FLIGHT` decides what may wait.
                .set("queue.buffering.max.kbytes", "2097151");
            config.extend(brokers.settings.iter().cloned());
            let producer = config
                .create_with_context(Reports::of_producer(batch_size))
                .map_err(unconfigurable)?;
            let opened = Self {
                brokers: brokers.clone(),
                producer,
                admin: None,
            };
            match opened.producer.init_transactions(TIMEOUT) {
                Ok(()) => return Ok(opened),
                Err(error)
                    if code(&error) == Some(Code::InvalidTransactionTimeout)
                        && timeouts.peek().is_some() => {}
                Err(error) => return Err(opened.explain("start transactions", &error)),
            }
        }
    }

    /// Waits until at most `weight` is in flight. It needs no deadline, since a record times out with its transaction.
    fn drain_to(&self, weight: usize) -> Result<(), Error> {
        let reports = self.reports();
        let require_delivered = || reports.undelivered().map_err(|it| self.first_failure(it));
        while reports.in_flight.load(Ordering::Relaxed) > weight {
            require_delivered()?;
            self.producer.poll(Duration::from_millis(1));
        }
        require_delivered()
    }

    /// One refused record fails all later calls, so its error is preferred to a transient one.
    fn first_failure(&self, error: Error) -> Error {
        self.producer.poll(Duration::from_millis(100));
        match self.reports().undelivered() {
            Err(refusal)
                if error.severity == Severity::Transient
                    && refusal.severity != Severity::Transient =>
            {
                refusal
            }
            _ => error,
        }
    }

    fn reports(&self) -> &Reports {
        self.producer.context()
    }

    fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        self.producer.poll(Duration::from_millis(10));
        self.first_failure(self.reports().explain(doing, error))
    }
}

impl Producer for RealProducer {
    fn create_topic(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        settings: &[(&str, &str)],
    ) -> Result<bool, Error> {
        let metadata = self.producer.client().fetch_metadata(Some(name), TIMEOUT);
        let metadata = metadata.map_err(|error| self.explain("look a topic up", &error))?;
        let is_missing = metadata.topics().iter().any(|it| it.error().is_some());
        let mut is_new = false;
        if is_missing {
            let admin = match &mut self.admin {
                Some(admin) => admin,
                admin => {
                    let client = config(&self.brokers).create_with_context(Reports::default());
                    admin.insert(client.map_err(unconfigurable)?)
                }
            };
            let topic = NewTopic::new(
                name,
                partitions.unwrap_or(BROKERS_DEFAULT),
                TopicReplication::Fixed(BROKERS_DEFAULT),
            );
            let topic = &settings
                .iter()
                .fold(topic, |topic, (key, value)| topic.set(key, value));
            let options = AdminOptions::new()
                .request_timeout(Some(TIMEOUT))
                .operation_timeout(Some(TIMEOUT));
            let results = EventLoop::new()?.run(admin.create_topics([topic], &options));
            match results
                .map_err(|error| self.explain("create a topic", &error))?
                .pop()
            {
                Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
                    return Err(judge(
                        format!("cannot create the topic {name}: {code}"),
                        Some(code),
                    ));
                }
                result => is_new = matches!(result, Some(Ok(_))),
            }
        }
        Ok(is_new)
    }

    fn abort(&mut self) {
        self.producer
            .purge(PurgeConfig::default().queue().inflight());
        self.producer.poll(Duration::from_millis(20));
        let _ = self.producer.abort_transaction(Duration::from_secs(1));
    }

    fn begin(&mut self) -> Result<(), Error> {
        let begun = self.producer.begin_transaction();
        begun.map_err(|error| self.explain("begin a transaction", &error))
    }

    fn send(
        &mut self,
        record: &Record<'_>,
        partition: Option<i32>,
        headers: &[(&str, &str)],
    ) -> Result<(), Error> {
        let size = record.value.map_or(0, <[u8]>::len);
        let weight = size + record.key.map_or(0, <[u8]>::len) + OVERHEAD;
        self.drain_to(MOST_IN_FLIGHT.saturating_sub(weight))?;
        let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(record.topic, weight);
        (message.key, message.payload) = (record.key, record.value);
        message.headers = (!headers.is_empty()).then(|| {
            headers
                .iter()
                .fold(OwnedHeaders::new(), |all, &(key, value)| {
                    all.insert(Header {
                        key,
                        value: Some(value),
                    })
                })
        });
        message.partition = partition;
        if let Err((error, _)) = self.producer.send(message) {
            return Err(self.first_failure(refused_record(record.topic, record.key, size, &error)));
        }
        self.reports()
            .in_flight
            .fetch_add(weight, Ordering::Relaxed);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.drain_to(0)
    }

    fn commit(&mut self) -> Result<(), Error> {
        let committed = self.producer.commit_transaction(TIMEOUT);
        committed.map_err(|error| self.explain("commit", &error))
    }
}
