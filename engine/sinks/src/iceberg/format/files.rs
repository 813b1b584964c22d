//! Reads a table's manifests. They are immutable, so recent ones are cached.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use binspool_types::error::Error;

use super::manifest::{self, DataFile, ManifestEntry, Status};
use super::manifest_list::{self, Manifest};
use super::metadata::{Metadata, Snapshot};
use crate::iceberg::transport::{Bytes, IcebergTransport, missing};

const MOST_CACHED_BYTES: usize = 8 << 20;

pub struct Files {
    pub transport: Rc<dyn IcebergTransport>,
    /// Files by location, and the sum of their sizes.
    cache: RefCell<(BTreeMap<String, Bytes>, usize)>,
}

impl Files {
    pub fn new(transport: Rc<dyn IcebergTransport>) -> Self {
        Self {
            transport,
            cache: RefCell::default(),
        }
    }

    fn read(&self, location: &str) -> Result<Bytes, Error> {
        if let Some(bytes) = self.cache.borrow().0.get(location) {
            return Ok(bytes.clone());
        }
        let bytes = self
            .transport
            .read(location)?
            .ok_or_else(|| missing(location))?;
        self.keep(location, bytes.clone());
        Ok(bytes)
    }

    pub fn write(&self, location: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.transport.write(location, &bytes)?;
        self.keep(location, bytes.into());
        Ok(())
    }

    fn keep(&self, location: &str, bytes: Bytes) {
        let cache = &mut *self.cache.borrow_mut();
        if cache.1 > MOST_CACHED_BYTES {
            *cache = Default::default();
        }
        cache.1 += location.len() + bytes.len();
        cache.0.insert(location.to_owned(), bytes);
    }

    /// A file that stays does no harm, so a failure is not reported.
    pub fn discard(&self, locations: impl IntoIterator<Item = impl AsRef<str>>) {
        let _ = locations
            .into_iter()
            .try_for_each(|it| self.transport.delete(it.as_ref()));
    }

    pub fn manifests(&self, snapshot: Option<&Snapshot>) -> Result<Vec<Manifest>, Error> {
        snapshot.map_or(Ok(Vec::new()), |it| {
            manifest_list::decode(&it.manifest_list, &self.read(&it.manifest_list)?)
        })
    }

    pub fn entries(
        &self,
        metadata: &Metadata,
        manifest: &Manifest,
    ) -> Result<Vec<ManifestEntry>, Error> {
        manifest::decode(metadata, manifest, &self.read(&manifest.path)?)
    }

    /// The current snapshot's files, oldest first and without their details.
    pub fn live(&self, metadata: &Metadata) -> Result<Vec<DataFile>, Error> {
        let mut live = Vec::new();
        for manifest in self.manifests(metadata.snapshot())? {
            let entries = self
                .entries(metadata, &manifest)?
                .into_iter()
                .filter(|it| it.status != Status::Deleted);
            live.extend(entries.map(|it| {
                (
                    it.sequence,
                    DataFile {
                        details: Box::default(),
                        ..it.file
                    },
                )
            }));
        }
        live.sort_by_key(|it| it.0);
        Ok(live.into_iter().map(|it| it.1).collect())
    }
}
