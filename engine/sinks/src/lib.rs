//! The sinks. Each has a folder, in which all but the `client` module decides without doing I/O.
//!
//! This crate is internal: anything in it may change in any release.

#[cfg(feature = "elasticsearch")]
pub mod elasticsearch;
#[cfg(feature = "file")]
pub mod file;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "http-client")]
pub mod http_client;
#[cfg(feature = "iceberg")]
pub mod iceberg;
pub mod kafka;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
mod registry;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod replica;
mod spec;
pub mod stdout;

pub use self::registry::{SinkSection, Sinks, StdoutSpec};
pub use self::spec::{Connector, RunOptions, SinkSpec};
