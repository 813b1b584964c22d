//! The transport on librdkafka.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

mod config;
mod consumer;
mod lease;
mod producer;
mod registry;
mod reports;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use binspool_delivery::SpillFile;
use binspool_types::error::Error;

pub use self::config::{Brokers, check_setting};
pub use self::lease::KafkaLease;
pub use self::registry::{RegistryClient, RegistryUrl};
pub use self::reports::FIRST_BATCH_SIZE;
use super::transport::{KafkaTransport, PartitionReader, Producer};

pub struct KafkaClient {
    pub brokers: Brokers,
    /// Where keys go that do not fit in memory.
    pub spill_dir: PathBuf,
    /// The largest batch, which shrinks whenever a topic refuses one.
    pub batch_size: Arc<AtomicUsize>,
}

impl KafkaTransport for KafkaClient {
    fn reader(&self, topic: &str) -> Result<Box<dyn PartitionReader>, Error> {
        Ok(Box::new(consumer::RealReader::open(&self.brokers, topic)?))
    }

    fn producer(&self, transactional_id: &str) -> Result<Box<dyn Producer>, Error> {
        Ok(Box::new(producer::RealProducer::open(
            &self.brokers,
            transactional_id,
            &self.batch_size,
        )?))
    }

    fn spill_file(&self) -> io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(tempfile::tempfile_in(&self.spill_dir)?))
    }
}
