//! The sans-IO core of binspool: protocol, events, schema, spooling, recovery, reading and formats.
//!
//! This crate is internal and offers no API: anything in it may change in any release.

pub mod backoff;
mod base64;
pub mod binlog;
pub mod bytes;
pub mod capture;
pub mod change;
pub mod charset;
pub mod decode;
pub mod definition;
pub mod disk;
pub mod error;
pub mod fault;
pub mod filter;
pub mod format;
pub mod gtid;
mod hash;
pub mod key;
pub mod log;
pub mod notice;
pub mod position;
pub mod read;
pub mod row;
pub mod schema;
pub mod server;
pub mod signature;
pub mod sink;
pub mod snapshot;
pub mod spool;
pub mod sql;
mod value;
pub mod wire;
pub mod xa;
