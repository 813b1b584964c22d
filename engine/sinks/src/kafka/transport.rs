//! What the Kafka sink needs of a cluster, and of a schema registry.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use binspool_delivery::SpillFile;
use binspool_formats::Record;
use binspool_types::error::Error;

pub trait KafkaTransport {
    fn reader(&self, topic: &str) -> Result<Box<dyn PartitionReader>, Error>;

    /// Fences earlier producers with this id, and waits until their last transaction is committed or aborted.
    fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>, Error>;

    /// An empty file that is gone once it is dropped.
    fn spill_file(&self) -> io::Result<Box<dyn SpillFile>>;
}

/// Names a record's table and source, where its topic's name does not.
pub const TABLE_HEADER: &str = "binspool-table";

pub trait RegistryTransport {
    /// A `POST` of the body, or a `GET` without one. `path` follows that of the registry's URL.
    fn exchange(&self, path: &str, body: Option<String>) -> Result<RegistryAnswer, Error>;
}

pub struct RegistryAnswer {
    pub status: u16,
    pub body: Vec<u8>,
}

/// A committed record, with the value of the header that was asked for.
pub struct ScannedRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub header: Option<&'a [u8]>,
    /// The value of [`TABLE_HEADER`].
    pub table: Option<&'a [u8]>,
}

/// Reads committed records, and unless it says otherwise those of partition 0 of the checkpoint's topic.
pub trait PartitionReader {
    /// Waits until the transactions that are open in the topic have ended. No reader gets past the start of one,
    /// so another writer's would hide this one's committed records.
    fn await_other_writers(&mut self, topic: &str) -> Result<(), Error>;

    fn has_topic(&mut self) -> Result<bool, Error>;

    /// Fails if the topic is unknown.
    fn offsets(&mut self) -> Result<Range<i64>, Error>;

    /// The value of the last record at `start` or after it.
    fn last_value(&mut self, start: i64) -> Result<Option<Vec<u8>>, Error>;

    /// The names of all topics.
    fn topics(&mut self) -> Result<BTreeSet<String>, Error>;

    /// Reads every partition of a topic, each in its order. An error of `each` ends that.
    fn scan(
        &mut self,
        topic: &str,
        header: &str,
        each: &mut dyn FnMut(ScannedRecord<'_>) -> Result<(), Error>,
    ) -> Result<(), Error>;
}

pub trait Producer {
    /// Makes the topic if it is missing, and says whether it was. `None` leaves the count to the brokers.
    fn create_topic(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        settings: &[(&str, &str)],
    ) -> Result<bool, Error>;

    fn begin(&mut self) -> Result<(), Error>;

    /// Without a `partition`, the key decides. A failure may show only in a later call.
    fn send(
        &mut self,
        record: &Record<'_>,
        partition: Option<i32>,
        headers: &[(&str, &str)],
    ) -> Result<(), Error>;

    /// Waits until the brokers have every record that was sent.
    fn flush(&mut self) -> Result<(), Error>;

    /// Must follow a `flush` that succeeded: librdkafka would commit with a record that no broker has confirmed.
    fn commit(&mut self) -> Result<(), Error>;

    fn abort(&mut self);
}
