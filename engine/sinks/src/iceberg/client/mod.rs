//! The sink's transport on real files, S3 and a REST catalog.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

mod http;
mod local;
mod rest;
mod s3;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use binspool_io::directory::{self, Access, Directory};
use binspool_types::error::Error;
use redb::Database;

use self::rest::RestClient;
pub use self::rest::{Login, RestSettings};
use self::s3::S3Client;
pub use self::s3::S3Settings;
use super::index;
use super::transport::{Bytes, IcebergTransport, Method, Properties, ReadAt, Response, Upload};

const INDEX_CACHE_BYTES: usize = 48 << 20;
const INDEX_FILE: &str = "index";

#[derive(Clone)]
pub struct ClientSettings {
    /// `None` for a directory of tables.
    pub rest: Option<RestSettings>,
    pub s3: S3Settings,
    pub root: Option<PathBuf>,
}

pub struct IcebergClient {
    rest: RefCell<Option<RestClient>>,
    s3: S3Client,
    root: Option<PathBuf>,
    index_folder: PathBuf,
}

impl IcebergClient {
    /// It does not connect yet.
    pub fn new(settings: &ClientSettings, index_folder: PathBuf) -> Self {
        Self {
            rest: RefCell::new(settings.rest.clone().map(RestClient::new)),
            s3: S3Client::new(settings.s3.clone()),
            root: settings.root.clone(),
            index_folder,
        }
    }
}

/// `None` for a location in S3.
fn local_path(location: &str) -> Result<Option<PathBuf>, Error> {
    let path = location
        .strip_prefix("file://")
        .or(location.strip_prefix("file:"))
        .unwrap_or(location);
    match path.split_once("://") {
        _ if path.starts_with('/') => Ok(Some(path.into())),
        Some(("s3" | "s3a" | "s3n", _)) => Ok(None),
        _ => Err(Error::usage(
            format!(
                "a table's files are at {location}, and binspool reaches only S3 and local paths"
            ),
            "Give the catalog a warehouse in one of those",
        )),
    }
}

impl IcebergTransport for IcebergClient {
    fn read(&self, location: &str) -> Result<Option<Bytes>, Error> {
        local_path(location)?.map_or_else(
            || self.s3.object(location)?.read(),
            |path| local::read(&path),
        )
    }

    fn open(&self, location: &str) -> Result<Arc<dyn ReadAt>, Error> {
        local_path(location)?
            .map_or_else(|| Ok(Arc::new(self.s3.object(location)?) as _), local::open)
    }

    fn create(&self, location: &str) -> Result<Box<dyn Upload>, Error> {
        // A new directory is as private as the log. The files in it follow the umask.
        self.root.iter().try_for_each(|root| {
            directory::create_durably(root, 0o700).map_err(|why| local::failed(root, &why))
        })?;
        local_path(location)?.map_or_else(|| Ok(self.s3.object(location)?.upload()), local::create)
    }

    fn link(&self, from: &str, to: &str) -> Result<bool, Error> {
        local::link(from.as_ref(), to.as_ref())
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        local::rename(from.as_ref(), to.as_ref())
    }

    fn delete(&self, location: &str) -> Result<(), Error> {
        local_path(location)?.map_or_else(
            || self.s3.object(location)?.delete(),
            |path| local::delete(&path),
        )
    }

    fn delete_folder(&self, folder: &str) -> Result<(), Error> {
        local::delete_folder(folder.as_ref())
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        local_path(folder)?
            .map_or_else(|| self.s3.object(folder)?.list(), |path| local::list(&path))
    }

    fn grant(&self, folder: &str, config: Properties) {
        self.s3.grant(folder, config);
    }

    fn request(&self, method: Method, path: &str, body: String) -> Result<Response, Error> {
        self.rest
            .borrow_mut()
            .as_mut()
            .expect("only a REST catalog makes requests")
            .request(&self.s3, &method, path, body)
    }

    fn open_index(&self) -> Result<Database, Error> {
        directory::create_durably(&self.index_folder, 0o700).map_err(index::failed)?;
        let open = |is_emptied: bool| {
            let file = Directory::new(&self.index_folder, Access::Write)
                .options()
                .create(true)
                .truncate(is_emptied)
                .open(self.index_folder.join(INDEX_FILE))?;
            Database::builder()
                .set_cache_size(INDEX_CACHE_BYTES)
                .set_check_integrity_on_open(true)
                .create_with_backend(redb::backends::FileBackend::new(file))
        };
        match open(false) {
            Err(why @ redb::DatabaseError::DatabaseAlreadyOpen) => Err(why),
            Err(_) => open(true),
            opened => opened,
        }
        .map_err(index::failed)
    }

    fn random(&self) -> Result<u64, Error> {
        getrandom::u64().map_err(|why| {
            Error::transient(
                format!("the system gives no random bytes: {why}"),
                "Check /dev/urandom",
            )
        })
    }

    fn wall_clock(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}
