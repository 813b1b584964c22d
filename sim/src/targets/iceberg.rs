//! A directory of Iceberg tables, and the sink's index on the writer's own disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use binspool_delivery::{Checkpoint, Sink};
use binspool_sinks::iceberg::transport::redb::{BackendError, Database, StorageBackend};
use binspool_sinks::iceberg::transport::{
    Bytes, IcebergTransport, Method, Properties, ReadAt, Response, Upload, missing,
};
use binspool_sinks::iceberg::{
    CatalogKind, IcebergSettings, IcebergSink, TableContents, read_contents,
};
use binspool_types::error::Error;

use super::route::broken;
use super::{Route, Routed, Shared};
use crate::model::table::{CAPTURED_DB, STOCK};
use crate::rng::Rng;
use crate::story::{self, tell};

const ROOT: &str = "/lake";

#[derive(Clone)]
pub struct Lake {
    files: BTreeMap<String, Bytes>,
    late: VecDeque<Write>,
    index: IndexFile,
    settings: IcebergSettings,
    /// How many metadata files have been published under their final names.
    pub commits: u64,
}

#[derive(Clone)]
enum Write {
    Put(String, Bytes),
    Link(String, String),
    Rename(String, String),
    Delete(String),
    DeleteFolder(String),
}

#[derive(Clone, Debug, Default)]
struct IndexFile(Arc<Mutex<Vec<u8>>>);

struct OpenFile(Bytes);

struct NewFile(Routed<Lake>, String, Vec<u8>);

impl Lake {
    pub fn new(rng: &mut Rng) -> Self {
        let settings = IcebergSettings {
            catalog: CatalogKind::Directory(ROOT.to_owned()),
            name: String::new(),
            rules: Arc::default(),
            format_version: rng.pick(&[2, 3]),
            commit_interval: Duration::from_secs(rng.pick(&[0, 5, 60])),
            kept_snapshots: rng.pick(&[2, 2, 5]),
        };
        Self {
            files: BTreeMap::new(),
            late: VecDeque::new(),
            index: IndexFile::default(),
            settings,
            commits: 0,
        }
    }

    fn apply(&mut self, write: Write) -> bool {
        match write {
            Write::Put(path, bytes) => drop(self.files.insert(path, bytes)),
            Write::Link(from, to) => {
                let Some(bytes) = self
                    .files
                    .get(&from)
                    .filter(|_| !self.files.contains_key(&to))
                    .cloned()
                else {
                    return false;
                };
                tell!("target: has {to}");
                self.commits += 1;
                self.files.insert(to, bytes);
            }
            Write::Rename(from, to) => {
                let bytes = self.files.remove(&from);
                self.files.extend(bytes.map(|it| (to, it)));
            }
            Write::Delete(path) => drop(self.files.remove(&path)),
            Write::DeleteFolder(folder) => self
                .files
                .retain(|path, _| !path.starts_with(&format!("{folder}/"))),
        }
        true
    }

    pub fn deliver_late(&mut self) -> bool {
        self.late.pop_front().map(|it| self.apply(it)).is_some()
    }

    pub fn delete_stock(&mut self) -> bool {
        let stock = self
            .files
            .keys()
            .find(|it| it.starts_with(&format!("{ROOT}/{CAPTURED_DB}/{STOCK}")));
        let folder = stock.map(|it| Vec::from_iter(it.split('/').take(4)).join("/"));
        folder.is_some_and(|it| self.apply(Write::DeleteFolder(it)))
    }
}

fn settings(lake: &Shared<Lake>, name: &str) -> IcebergSettings {
    IcebergSettings {
        name: name.to_owned(),
        ..lake.borrow().settings.clone()
    }
}

pub fn sink(lake: Routed<Lake>, name: &str) -> IcebergSink {
    let settings = settings(&lake.target, name);
    IcebergSink::new(Rc::new(lake), settings)
}

/// The checkpoint and the tables, as a reader finds them between two commits.
pub fn contents(
    lake: &Shared<Lake>,
    name: &str,
) -> Result<Option<(Checkpoint, Vec<TableContents>)>, Error> {
    let transport: Rc<dyn IcebergTransport> = Rc::new(Route::new(Rng::at(0, 0), 0, false).to(lake));
    let checkpoint = IcebergSink::new(transport.clone(), settings(lake, name)).read_checkpoint()?;
    Ok(checkpoint.zip(read_contents(&transport, &settings(lake, name))?))
}

impl Routed<Lake> {
    fn change(&self, write: Write) -> Result<bool, Error> {
        // A local call is late only while its process hangs, so it never outlives the deletion of a folder.
        self.request(write, Lake::apply, |lake, write| {
            lake.late
                .extend(Some(write).filter(|it| !matches!(it, Write::DeleteFolder(_))))
        })
    }

    /// Reads are so frequent that they would otherwise get most of the faults.
    fn look<T>(&self, look: impl FnOnce(&BTreeMap<String, Bytes>) -> T) -> Result<T, Error> {
        (!self.route.is_dead())
            .then(|| look(&self.target.borrow().files))
            .ok_or_else(broken)
    }
}

impl IcebergTransport for Routed<Lake> {
    fn read(&self, location: &str) -> Result<Option<Bytes>, Error> {
        self.look(|files| files.get(location).cloned())
    }

    fn open(&self, location: &str) -> Result<Arc<dyn ReadAt>, Error> {
        Ok(Arc::new(OpenFile(
            self.read(location)?.ok_or_else(|| missing(location))?,
        )))
    }

    fn create(&self, location: &str) -> Result<Box<dyn Upload>, Error> {
        Ok(Box::new(NewFile(
            self.clone(),
            location.to_owned(),
            Vec::new(),
        )))
    }

    fn link(&self, from: &str, to: &str) -> Result<bool, Error> {
        self.change(Write::Link(from.to_owned(), to.to_owned()))
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        self.change(Write::Rename(from.to_owned(), to.to_owned()))
            .map(drop)
    }

    fn delete(&self, location: &str) -> Result<(), Error> {
        self.change(Write::Delete(location.to_owned())).map(drop)
    }

    fn delete_folder(&self, folder: &str) -> Result<(), Error> {
        self.change(Write::DeleteFolder(folder.to_owned()))
            .map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let folder = format!("{folder}/");
        self.look(|files| {
            files
                .range(folder.clone()..)
                .map_while(|it| it.0.strip_prefix(&folder))
                .map(str::to_owned)
                .collect()
        })
    }

    fn grant(&self, _: &str, _: Properties) {}

    fn request(&self, _: Method, _: &str, _: String) -> Result<Response, Error> {
        unreachable!("a directory has no REST catalog")
    }

    /// The index is lost now and then, and a rival writer has its own.
    fn open_index(&self) -> Result<Database, Error> {
        let index = &mut self.target.borrow_mut().index;
        if Arc::strong_count(&index.0) > 1 || self.route.rng.borrow_mut().one_in(4) {
            *index = IndexFile::default();
        }
        Ok(Database::builder()
            .create_with_backend(index.clone())
            .expect("memory does not fail"))
    }

    fn random(&self) -> Result<u64, Error> {
        Ok(self.route.rng.borrow_mut().bits())
    }

    fn wall_clock(&self) -> Duration {
        story::wall_clock()
    }
}

impl ReadAt for OpenFile {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes, Error> {
        Ok(self.0.slice(range.start as usize..range.end as usize))
    }
}

impl Upload for NewFile {
    fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.2.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        self.0.change(Write::Put(self.1, self.2.into())).map(drop)
    }
}

impl IndexFile {
    fn with<T>(&self, work: impl FnOnce(&mut Vec<u8>) -> T) -> Result<T, BackendError> {
        Ok(work(&mut self.0.lock().expect("one thread uses it")))
    }
}

impl StorageBackend for IndexFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.with(|bytes| bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.with(|bytes| out.copy_from_slice(&bytes[offset as usize..][..out.len()]))
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.with(|bytes| bytes.resize(len as usize, 0))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.with(|bytes| bytes[offset as usize..][..data.len()].copy_from_slice(data))
    }
}
