//! The HTTP sink, which sends the batch in its outbox when it takes over.

use std::io::Read;
use std::time::Duration;

use binspool_delivery::Sink;
use binspool_formats::EncoderOptions;
use binspool_log::disk::{Disk, MemoryDisk};
use binspool_sinks::http::HttpSink;
use binspool_sinks::http::transport::{Answer, HttpTransport};
use binspool_types::error::Error;

use super::replies::response;
use crate::settings::SETTINGS;

const OUTBOX_SEED: &[u8] = include_bytes!("../../corpus/answers/checkpoint-of-outbox");
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

struct Endpoint {
    outbox: MemoryDisk,
    answer: Answer,
}

/// The input is a status and a body, and then a line each for `Location`, `Date` and `Retry-After`.
pub fn answer(input: &[u8]) -> bool {
    let Some(response) = response(input) else {
        return false;
    };
    let text = String::from_utf8_lossy(&response.body);
    let mut lines = text.rsplitn(4, '\n').map(str::to_owned);
    let answer = Answer {
        status: response.status,
        retry_after: lines.next(),
        date: lines.next(),
        location: lines.next(),
        text: lines.next().unwrap_or_default(),
    };
    take_over(&OUTBOX_SEED[SETTINGS..], answer)
}

/// The input is the outbox's checkpoint.
pub fn outbox(input: &[u8]) -> bool {
    let answer = Answer {
        status: 200,
        ..Answer::default()
    };
    take_over(input, answer)
}

/// Says whether the batch is settled, or the sink has understood how long to wait.
fn take_over(checkpoint: &[u8], answer: Answer) -> bool {
    let mut outbox = MemoryDisk::default();
    outbox
        .files
        .insert("checkpoint".into(), checkpoint.to_vec());
    outbox.files.insert("batch".into(), Vec::new());
    let endpoint = Box::new(Endpoint { outbox, answer });
    let mut sink = HttpSink::new(endpoint, 1000, EncoderOptions::default());
    let Err(error) = sink.take_over() else {
        return true;
    };
    assert!(!error.cause.contains(char::is_control), "{error:?}");
    let wait = sink.take_wait();
    assert!(wait <= LONGEST_WAIT, "the sink waits for {wait:?}");
    !wait.is_zero()
}

impl HttpTransport for Endpoint {
    fn open_outbox(&self) -> Option<Box<dyn Disk>> {
        self.create_outbox().ok()
    }

    fn create_outbox(&self) -> Result<Box<dyn Disk>, Error> {
        Ok(Box::new(self.outbox.clone()))
    }

    fn post(&self, _: &str, _: u64, _: &mut dyn Read) -> Result<Answer, Error> {
        Ok(self.answer.clone())
    }

    fn wall_clock(&self) -> Duration {
        Duration::ZERO
    }
}
