//! Binlog events, read as a stream: no event is ever held whole unless it is small.

mod body;
mod control;
mod event;
mod fragments;
mod framer;
mod header;
mod payload;
pub mod query;
mod rows;
mod signer;
mod stream;
pub mod table_map;

pub use body::Sizes;
pub use event::{Event, Handler, Origin};
pub use header::{CHECKSUM_SIZE, HEADER_SIZE, Header, kind};
pub use rows::RowsStart;
pub use signer::RowsSigner;
pub use stream::EventStream;
