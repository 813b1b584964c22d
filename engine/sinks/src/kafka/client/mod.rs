//! The transport on librdkafka.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

mod config;
mod consumer;
mod producer;
mod reports;

use binspool_types::error::Error;

pub use self::config::Brokers;
use super::transport::{KafkaTransport, PartitionReader, Producer};

pub struct KafkaClient(pub Brokers);

impl KafkaTransport for KafkaClient {
    fn reader(&self, topic: &str) -> Result<Box<dyn PartitionReader>, Error> {
        Ok(Box::new(consumer::RealReader::open(&self.0, topic)?))
    }

    fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>, Error> {
        Ok(Box::new(producer::RealProducer::open(
            &self.0,
            transactional_id,
        )?))
    }
}
