//! What the Elasticsearch sink needs of a cluster.

use std::time::Duration;

use binspool_types::error::Error;

pub use crate::http_client::{Bytes, Method, Response};

pub trait SearchTransport {
    /// The connection starts with the host that the last one would have used next.
    fn connect(&self) -> Result<Box<dyn HttpConnection>, Error>;

    /// Seconds since 1970.
    fn wall_clock(&self) -> u64;
}

/// Sends requests to one host at a time, and turns to the next when that one cannot be reached.
pub trait HttpConnection {
    fn exchange(&mut self, method: Method, path: &str, body: Bytes) -> Result<Response, Error>;

    fn host_count(&self) -> usize;

    fn leave_host(&mut self);

    fn pause(&mut self, time: Duration);
}
