//! What the file sink needs of its directory.

use binspool_delivery::{Checkpoint, Sink, Takeover};
use binspool_formats::{EncoderOptions, encoder};
use binspool_log::disk::Disk;
use binspool_types::error::Error;

use super::session::{FileSession, Rotation, read_checkpoint};

pub trait FileTransport {
    /// For reading. `None` if the directory does not exist.
    fn open(&self) -> Option<Box<dyn Disk>>;

    /// Makes the directory if need be, and keeps other writers out until the result is dropped.
    fn lock(&self) -> Result<Box<dyn Disk>, Error>;

    /// Changes whenever the machine starts.
    fn boot_id(&self) -> Option<String>;
}

pub struct FileSink {
    pub transport: Box<dyn FileTransport>,
    pub rotation: Rotation,
    pub format: EncoderOptions,
}

impl Sink for FileSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        self.transport
            .open()
            .map_or(Ok(None), |mut disk| read_checkpoint(&mut *disk))
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        FileSession::take_over(
            self.transport.lock()?,
            self.rotation,
            self.transport.boot_id(),
            encoder(&self.format),
        )
    }
}
