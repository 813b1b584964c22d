//! What the HTTP sink needs of its endpoint and of its outbox.

use std::io::Read;
use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_types::error::Error;

pub trait HttpTransport {
    /// For reading. `None` if the outbox does not exist.
    fn open_outbox(&self) -> Option<Box<dyn Disk>>;

    /// Makes the outbox if need be. The lock on the sink's cursor keeps other writers out.
    fn create_outbox(&self) -> Result<Box<dyn Disk>, Error>;

    /// Sends `length` bytes of `body`. After a failure they may have arrived, or may still arrive.
    fn post(&self, key: &str, length: u64, body: &mut dyn Read) -> Result<Answer, Error>;

    /// The time since 1970.
    fn wall_clock(&self) -> Duration;
}

/// Its texts hold none of the request's secrets.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub status: u16,
    /// The start of the body.
    pub text: String,
    /// The values of these headers.
    pub retry_after: Option<String>,
    pub date: Option<String>,
    pub location: Option<String>,
}
