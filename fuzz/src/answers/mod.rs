//! What a sink's target answers or has stored. The first byte picks the parser.

mod checkpoint;
mod elasticsearch;
mod http;
mod iceberg;
mod registry;
mod replies;

use crate::memory::within;
use crate::settings::{self, pick};

const FIXED_MEMORY: usize = 8 << 20;
/// Avro's blocks may be compressed, and each value that is read from them is allocated.
const MEMORY_PER_BYTE: usize = 1024;

/// Each says whether the sink has accepted the bytes. The seeds depend on this order.
pub const PARSERS: [fn(&[u8]) -> bool; 14] = [
    http::answer,
    elasticsearch::bulk,
    elasticsearch::scroll,
    registry::answers,
    iceberg::rest_answers,
    |bytes| iceberg::file(iceberg::CONTROL_METADATA, bytes),
    |bytes| iceberg::file(iceberg::METADATA, bytes),
    |bytes| iceberg::file(iceberg::MANIFEST_LIST, bytes),
    |bytes| iceberg::file(iceberg::DATA_MANIFEST, bytes),
    |bytes| iceberg::file(iceberg::DELETE_MANIFEST, bytes),
    |bytes| iceberg::file(iceberg::VECTOR, bytes),
    checkpoint::plain,
    checkpoint::of_file_sink,
    http::outbox,
];

pub fn check(input: &[u8]) -> bool {
    let ([parser, ..], bytes) = settings::split(input);
    let parse = pick(&PARSERS, parser);
    within(FIXED_MEMORY + MEMORY_PER_BYTE * bytes.len(), || {
        parse(bytes)
    })
}
