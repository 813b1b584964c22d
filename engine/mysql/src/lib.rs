//! The MySQL protocol, binlog events, DDL and the catalog.
//!
//! This crate is internal: anything in it may change in any release.

pub mod binlog;
pub mod chunk;
pub mod key;
pub mod literal;
pub mod position;
pub mod schema;
pub mod signature;
pub mod sql;
pub mod stream_error;
pub mod wire;
