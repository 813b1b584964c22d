//! A schema registry's answers, while the Kafka sink registers the schemas of a DDL record.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use binspool_delivery::{Fills, Sink, SpillFile};
use binspool_formats::{EncoderOptions, Format, Record};
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_sinks::kafka::KafkaSink;
use binspool_sinks::kafka::transport::{
    KafkaTransport, PartitionReader, Producer, RegistryAnswer, RegistryTransport, ScannedRecord,
};
use binspool_types::error::Error;

use super::replies::Replies;
use crate::log::unpack;
use crate::settings::SETTINGS;

/// Only a reader makes the entries that a sink writes. This log starts with a `CREATE TABLE`.
const LOG_SEED: &[u8] = include_bytes!("../../corpus/log/mysql-json");

/// Has no topic, and accepts every record.
struct EmptyCluster;

pub fn answers(input: &[u8]) -> bool {
    let format = EncoderOptions {
        format: Format::Avro,
        keyed: true,
        ..EncoderOptions::default()
    };
    let registry: Rc<dyn RegistryTransport> = Rc::new(Replies::new(input));
    let mut sink = KafkaSink::new(Box::new(EmptyCluster), format).with_registry(Some(registry));
    let mut session = sink.take_over().expect("the cluster never fails").session;
    let mut disk = unpack(&LOG_SEED[SETTINGS..], true);
    let reader = Reader::open(&mut disk, &ReadOptions::default());
    let mut reader = reader.ok().flatten().expect("the seed is a log");
    let mut is_written = None;
    loop {
        let step = reader.visit(&mut disk, &mut |entry| {
            is_written = Some(session.write(entry, &mut Fills::default()).is_ok());
            Ok(())
        });
        if let Some(is_written) = is_written {
            return is_written;
        }
        assert!(matches!(step, Ok(ReadStep::Worked)), "the log is empty");
    }
}

impl RegistryTransport for Replies {
    fn exchange(&self, _: &str, _: Option<String>) -> Result<RegistryAnswer, Error> {
        self.take().map(|response| RegistryAnswer {
            status: response.status,
            body: response.body.to_vec(),
        })
    }
}

impl KafkaTransport for EmptyCluster {
    fn reader(&self, _: &str) -> Result<Box<dyn PartitionReader>, Error> {
        Ok(Box::new(Self))
    }

    fn producer(&self, _: &str) -> Result<Box<dyn Producer>, Error> {
        Ok(Box::new(Self))
    }

    fn spill_file(&self) -> io::Result<Box<dyn SpillFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl PartitionReader for EmptyCluster {
    fn await_other_writers(&mut self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    fn has_topic(&mut self) -> Result<bool, Error> {
        Ok(false)
    }

    fn offsets(&mut self) -> Result<Range<i64>, Error> {
        Ok(Range::default())
    }

    fn last_value(&mut self, _: i64) -> Result<Option<Vec<u8>>, Error> {
        Ok(None)
    }

    fn topics(&mut self) -> Result<BTreeSet<String>, Error> {
        Ok(BTreeSet::new())
    }

    fn scan(
        &mut self,
        _: &str,
        _: &str,
        _: &mut dyn FnMut(ScannedRecord<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        Ok(())
    }
}

impl Producer for EmptyCluster {
    fn create_topic(&mut self, _: &str, _: Option<i32>, _: &[(&str, &str)]) -> Result<bool, Error> {
        Ok(true)
    }

    fn begin(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn send(&mut self, _: &Record<'_>, _: Option<i32>, _: &[(&str, &str)]) -> Result<(), Error> {
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn abort(&mut self) {}
}
