//! Reads a table in chunks: the SELECT for each, and its rows in the binlog's encoding.

mod encode;
mod select;
mod transcode;

pub use select::{ChunkRange, Scan};
pub use transcode::RowTranscoder;
