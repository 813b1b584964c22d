//! The `stdout` sink.

use std::path::Path;
use std::thread;
use std::time::Duration;

use binspool_log::read::{Delivery, ReadOptions};
use binspool_log::storage::Holder;
use binspool_types::error::Error;

use crate::background::Flag;
use crate::feed::{Ack, Feed};

/// Runs until `stop` is set, or `capture_ended` is and all is delivered. Capture unparks it at each commit.
pub fn run(
    path: &Path,
    format: binspool_formats::Options,
    delivery: Delivery,
    capture_ended: &Flag,
    stop: &Flag,
) -> Result<(), Error> {
    let options = ReadOptions {
        format,
        ..ReadOptions::default()
    };
    let feed = Feed {
        path,
        options,
        holder: Some(Holder::Sink("stdout".into())),
        ack: Ack::Auto,
        delivery,
        finish: capture_ended,
        stop,
    };
    feed.run(|_| thread::park_timeout(Duration::from_millis(500)))
}
