//! What the Iceberg sink needs of the world: files, a catalog's HTTP, its index, a clock and random names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use binspool_types::error::Error;
pub use redb;

pub use crate::http_client::{Bytes, Method, Response};

pub type Properties = BTreeMap<String, String>;

/// A location is an absolute path or a URI. What a call has written is durable when it returns.
pub trait IcebergTransport {
    /// For metadata. `None` if there is no such file.
    fn read(&self, location: &str) -> Result<Option<Bytes>, Error>;

    fn open(&self, location: &str) -> Result<Arc<dyn ReadAt>, Error>;

    /// Readers may see the file before it is finished.
    fn create(&self, location: &str) -> Result<Box<dyn Upload>, Error>;

    /// Gives a local file a second name. False if the first is gone, or the second is taken.
    fn link(&self, from: &str, to: &str) -> Result<bool, Error>;

    /// Puts a local file in another's place, unless it is gone.
    fn rename(&self, from: &str, to: &str) -> Result<(), Error>;

    /// A file that is gone is no failure.
    fn delete(&self, location: &str) -> Result<(), Error>;

    /// Removes a local folder in one step.
    fn delete_folder(&self, folder: &str) -> Result<(), Error>;

    /// The names of a folder's files.
    fn list(&self, folder: &str) -> Result<Vec<String>, Error>;

    /// Takes the settings and the credentials that a catalog has given for the files below `folder`.
    fn grant(&self, folder: &str, config: Properties);

    /// `path` starts at the REST catalog's `/v1`.
    fn request(&self, method: Method, path: &str, body: String) -> Result<Response, Error>;

    /// An empty database takes the place of one that is damaged.
    fn open_index(&self) -> Result<redb::Database, Error>;

    fn random(&self) -> Result<u64, Error>;

    /// The time since 1970.
    fn wall_clock(&self) -> Duration;

    fn random_uuid(&self) -> Result<String, Error> {
        let [high, low] = [self.random()?, self.random()?];
        Ok(format!(
            "{:08x}-{:04x}-4{:03x}-a{:03x}-{:012x}",
            high >> 32,
            high as u16,
            (high >> 16) & 0xfff,
            low >> 52,
            low << 16 >> 16
        ))
    }

    fn write(&self, location: &str, bytes: &[u8]) -> Result<(), Error> {
        let mut upload = self.create(location)?;
        upload.append(bytes)?;
        upload.finish()
    }
}

pub trait ReadAt: Send + Sync {
    /// Gives all of the range, or fails.
    fn read_at(&self, range: Range<u64>) -> Result<Bytes, Error>;
}

pub trait Upload {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error>;

    fn finish(self: Box<Self>) -> Result<(), Error>;
}

pub const REFILL: &str = "Drop that table, and it is filled again";

/// Transient, since another writer may have expired the file since the table was loaded.
pub fn missing(location: &str) -> Error {
    Error::transient(
        format!("{location} is gone"),
        "If that lasts, drop its table, and it is filled again",
    )
}

pub fn damaged(location: &str, why: impl std::fmt::Display) -> Error {
    Error::needs_person(format!("{location} cannot be read: {why}"), REFILL)
}
