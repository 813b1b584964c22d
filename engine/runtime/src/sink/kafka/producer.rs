//! Sends records in Kafka transactions that end with the checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use binspool_delivery::{Checkpoint, Manner, Record, Records, Target};
use binspool_log::read::Changes;
use binspool_types::change::RenderError;
use binspool_types::error::{Error, Severity};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};

use super::Settings;
use super::client::{PATIENCE, Reports, code, judge, refused_record, unconfigurable};
use super::store::{self, Store};
use crate::sink::blocking::EventLoop;

/// How much may wait for the brokers' answer, with `OVERHEAD` for each record.
const MOST_IN_FLIGHT: usize = 12 << 20;
const OVERHEAD: usize = 300;
/// A transaction is committed each second. The first that the brokers allow is used.
const TRANSACTION_TIMEOUTS_MS: [u32; 4] = [60_000, 15_000, 5000, 2000];
/// Leaves the choice to the brokers.
const BROKERS_DEFAULT: i32 = -1;
/// Topics have no order among them, so this header tells which records came before an `undo`.
const UNDOS_HEADER: &str = "binspool-undos";

pub struct Producer {
    settings: Arc<Settings>,
    records: Records,
    /// Between `connect` and `take_over`.
    store: Option<Store>,
    link: Option<Link>,
}

struct Link {
    settings: Arc<Settings>,
    producer: BaseProducer<Reports>,
    admin: Option<AdminClient<Reports>>,
    /// Those that are known to exist.
    topics: BTreeSet<String>,
    is_open: bool,
    /// How many `undo` markers are committed.
    undos: u64,
}

impl Producer {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self {
            settings: Arc::clone(settings),
            records: Records::default(),
            store: None,
            link: None,
        }
    }
}

impl Target for Producer {
    fn manner(&self) -> Manner {
        Manner {
            splits_transactions: true,
            isolates_statements: false,
            linger: Duration::from_millis(100),
        }
    }

    fn connect(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.store.insert(Store::open(&self.settings)?).read()
    }

    fn take_over(&mut self) -> Result<Option<Checkpoint>, Error> {
        let link = self.link.insert(Link::open(&self.settings)?);
        let topic = store::topic(&self.settings);
        let compacted = NewTopic::new(&topic, 1, TopicReplication::Fixed(BROKERS_DEFAULT))
            .set("cleanup.policy", "compact")
            .set("segment.bytes", "16777216");
        let is_new = link.create(&compacted)?;
        let store = self.store.take().expect("the pump has connected");
        // A topic may be unknown to a broker for a moment, which must not pass for an empty one.
        if is_new {
            Ok(None)
        } else {
            store.read_existing()
        }
    }

    fn write(&mut self, changes: &mut Changes<'_>) -> Result<(), RenderError> {
        let link = self.link.as_mut().expect("the pump has taken over");
        self.records
            .split(changes, |record| link.send(&record, None))
    }

    fn write_undo(&mut self, line: &str) -> Result<(), Error> {
        let link = self.link.as_mut().expect("the pump has taken over");
        link.send(&Record::of_line(line.trim_end().as_bytes()), None)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, _: Duration) -> Result<(), Error> {
        let link = self.link.as_mut().expect("the pump has taken over");
        let (topic, json) = (store::topic(&self.settings), checkpoint.encode());
        let record = Record {
            topic: &topic,
            key: Some(b"checkpoint"),
            value: Some(json.as_bytes()),
        };
        link.send(&record, Some(0))?;
        link.drain_to(0)?;
        (link.is_open, link.undos) = (false, checkpoint.undos);
        let committed = link.producer.commit_transaction(PATIENCE);
        committed.map_err(|error| link.explain("commit", &error))
    }

    fn disconnect(&mut self) {
        // Until it is aborted or times out, it holds consumers up.
        if let Some(link) = self.link.take().filter(|link| link.is_open) {
            link.abort();
        }
        self.store = None;
    }
}

impl Link {
    /// Fences earlier producers, and waits until their last transaction is committed or aborted.
    fn open(settings: &Arc<Settings>) -> Result<Self, Error> {
        let mut timeouts = TRANSACTION_TIMEOUTS_MS.iter().peekable();
        loop {
            let timeout = timeouts.next().expect("the last one returns");
            let producer = super::config(settings)
                .set("transactional.id", store::topic(settings))
                .set("transaction.timeout.ms", timeout.to_string())
                .set("partitioner", "murmur2_random")
                // The brokers decide what is too large, and `MOST_IN_FLIGHT` what may wait.
                .set("message.max.bytes", "1000000000")
                .set("queue.buffering.max.kbytes", "2097151")
                .create_with_context(Reports::default())
                .map_err(unconfigurable)?;
            let link = Self {
                settings: Arc::clone(settings),
                producer,
                admin: None,
                topics: BTreeSet::new(),
                is_open: false,
                undos: 0,
            };
            match link.producer.init_transactions(PATIENCE) {
                Ok(()) => return Ok(link),
                Err(error)
                    if code(&error) == Some(Code::InvalidTransactionTimeout)
                        && timeouts.peek().is_some() => {}
                Err(error) => return Err(link.explain("start transactions", &error)),
            }
        }
    }

    fn send(&mut self, record: &Record<'_>, partition: Option<i32>) -> Result<(), Error> {
        if !self.topics.contains(record.topic) {
            let replication = TopicReplication::Fixed(BROKERS_DEFAULT);
            self.create(&NewTopic::new(record.topic, BROKERS_DEFAULT, replication))?;
        }
        if !self.is_open {
            let begun = self.producer.begin_transaction();
            begun.map_err(|error| self.explain("begin a transaction", &error))?;
            self.is_open = true;
        }
        let size = record.value.map_or(0, <[u8]>::len);
        let weight = size + record.key.map_or(0, <[u8]>::len) + OVERHEAD;
        self.drain_to(MOST_IN_FLIGHT.saturating_sub(weight))?;
        let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(record.topic, weight);
        (message.key, message.payload) = (record.key, record.value);
        if self.undos > 0 {
            message.headers = Some(OwnedHeaders::new_with_capacity(1).insert(Header {
                key: UNDOS_HEADER,
                value: Some(&self.undos.to_string()),
            }));
        }
        // Only within one partition do records without a key keep their order.
        message.partition = partition.or(record.key.is_none().then_some(0));
        if let Err((error, _)) = self.producer.send(message) {
            return Err(self.first_failure(refused_record(record.topic, record.key, size, &error)));
        }
        self.reports()
            .in_flight
            .fetch_add(weight, Ordering::Relaxed);
        Ok(())
    }

    /// Ends by itself: a record times out with its transaction.
    fn drain_to(&self, weight: usize) -> Result<(), Error> {
        while self.reports().in_flight.load(Ordering::Relaxed) > weight {
            self.producer.poll(Duration::from_millis(1));
            if let Err(error) = self.reports().undelivered() {
                return Err(self.first_failure(error));
            }
        }
        Ok(())
    }

    /// After one refusal everything fails, so this looks for the refusal.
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

    /// Says whether it has made the topic.
    fn create(&mut self, topic: &NewTopic<'_>) -> Result<bool, Error> {
        let name = topic.name;
        let metadata = self.producer.client().fetch_metadata(Some(name), PATIENCE);
        let metadata = metadata.map_err(|error| self.explain("look a topic up", &error))?;
        let is_missing = metadata.topics().iter().any(|it| it.error().is_some());
        let mut is_new = false;
        if is_missing {
            let admin = match &mut self.admin {
                Some(admin) => admin,
                admin => {
                    let client =
                        super::config(&self.settings).create_with_context(Reports::default());
                    admin.insert(client.map_err(unconfigurable)?)
                }
            };
            let options = AdminOptions::new()
                .request_timeout(Some(PATIENCE))
                .operation_timeout(Some(PATIENCE));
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
        self.topics.insert(name.to_owned());
        Ok(is_new)
    }

    fn abort(&self) {
        self.producer
            .purge(PurgeConfig::default().queue().inflight());
        self.producer.poll(Duration::from_millis(20));
        let _ = self.producer.abort_transaction(Duration::from_secs(1));
    }

    fn reports(&self) -> &Reports {
        self.producer.context()
    }

    fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        self.producer.poll(Duration::from_millis(10));
        self.first_failure(self.reports().explain(doing, error))
    }
}
