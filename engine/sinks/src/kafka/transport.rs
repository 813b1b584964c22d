//! What the Kafka sink needs of a cluster.

use std::ops::Range;

use binspool_formats::Record;
use binspool_types::error::Error;

pub trait KafkaTransport {
    fn reader(&self, topic: &str) -> Result<Box<dyn PartitionReader>, Error>;

    /// Fences earlier producers with this id, and waits until their last transaction is committed or aborted.
    fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>, Error>;
}

/// Reads the committed records of a topic's partition 0.
pub trait PartitionReader {
    fn has_topic(&mut self) -> Result<bool, Error>;

    /// Fails if the topic is unknown.
    fn offsets(&mut self) -> Result<Range<i64>, Error>;

    /// The value of the last record at `start` or after it.
    fn last_value(&mut self, start: i64) -> Result<Option<Vec<u8>>, Error>;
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
        header: Option<(&str, &str)>,
    ) -> Result<(), Error>;

    /// Waits until the brokers have every record that was sent.
    fn flush(&mut self) -> Result<(), Error>;

    fn commit(&mut self) -> Result<(), Error>;

    fn abort(&mut self);
}
