//! The lease is the metadata of a consumer group's offset in the checkpoint's topic. A record would have to wait for
//! the writer's open transaction before anyone could read it.

use binspool_delivery::{Checkpoint, LeaseStore, Renewal};
use binspool_types::error::Error;

use super::config::Brokers;
use super::consumer::RealReader;
use crate::kafka::sink::last_checkpoint;
use crate::kafka::topics::checkpoint_topic;
use crate::kafka::transport::PartitionReader;

pub struct KafkaLease {
    brokers: Brokers,
    topic: String,
    reader: Option<RealReader>,
}

impl KafkaLease {
    pub fn new(brokers: Brokers, source_name: &str) -> Self {
        Self {
            brokers,
            topic: checkpoint_topic(source_name),
            reader: None,
        }
    }

    /// A client that has failed is not used again, since its password may be outdated.
    fn with_reader<T>(
        &mut self,
        work: impl FnOnce(&mut RealReader) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut reader = self
            .reader
            .take()
            .map_or_else(|| RealReader::open(&self.brokers, &self.topic), Ok)?;
        work(&mut reader).inspect(|_| self.reader = Some(reader))
    }
}

impl LeaseStore for KafkaLease {
    fn checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.with_reader(|reader| {
            let checkpoint = if reader.has_topic()? {
                last_checkpoint(reader)?
            } else {
                None
            };
            reader.unassign().map(|()| checkpoint)
        })
    }

    fn renewal(&mut self) -> Result<Option<Renewal>, Error> {
        self.with_reader(|reader| Ok(Renewal::decode(&reader.group_note()?)))
    }

    fn renew(&mut self, renewal: &Renewal) -> Result<(), Error> {
        self.with_reader(|reader| reader.set_group_note(&renewal.encode()))
    }
}
