//! Reads a table in chunks: the SELECT for each, and its rows in the binlog's encoding.

mod encode;
mod find;
mod key_text;
mod select;
mod transcode;

pub use find::find_query;
pub use key_text::{key_from_texts, key_text};
pub use select::{ChunkRange, KeyOrder, Scan};
pub use transcode::RowTranscoder;
