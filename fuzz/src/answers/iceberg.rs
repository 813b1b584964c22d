//! Reads an Iceberg table that is made of the seeds, with the input in place of one file or of the catalog.
//!
//! The table's one data file does not exist. Reading succeeds because the deletion vector removes both of its rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use binspool_delivery::Sink;
use binspool_sinks::iceberg::transport::{
    Bytes, IcebergTransport, Method, Properties, ReadAt, Response, Upload, damaged, missing, redb,
};
use binspool_sinks::iceberg::{CatalogKind, IcebergSettings, IcebergSink, read_contents};
use binspool_types::error::Error;

use super::replies::Replies;
use crate::settings::SETTINGS;

pub const CONTROL_METADATA: &str = "/w/binspool_sinks/s/metadata/v1.metadata.json";
pub const METADATA: &str = "/w/d/t/metadata/v1.metadata.json";
pub const MANIFEST_LIST: &str = "/w/d/t/metadata/snap.avro";
pub const DATA_MANIFEST: &str = "/w/d/t/metadata/m0.avro";
pub const DELETE_MANIFEST: &str = "/w/d/t/metadata/m1.avro";
pub const VECTOR: &str = "/w/d/t/data/a.puffin";

const SEEDS: [(&str, &[u8]); 6] = [
    (
        CONTROL_METADATA,
        include_bytes!("../../corpus/answers/iceberg-control"),
    ),
    (
        METADATA,
        include_bytes!("../../corpus/answers/iceberg-metadata"),
    ),
    (
        MANIFEST_LIST,
        include_bytes!("../../corpus/answers/iceberg-list"),
    ),
    (
        DATA_MANIFEST,
        include_bytes!("../../corpus/answers/iceberg-data"),
    ),
    (
        DELETE_MANIFEST,
        include_bytes!("../../corpus/answers/iceberg-deletes"),
    ),
    (
        VECTOR,
        include_bytes!("../../corpus/answers/iceberg-vector"),
    ),
];
/// The delete manifest states the blob's size, so every vector is padded to this.
const VECTOR_BYTES: usize = 16 << 10;
/// By default the Avro crate allocates up to 512 MiB for a false length, which would hide the sink's own memory.
const AVRO_BYTES: usize = 256 << 10;

struct Warehouse {
    files: BTreeMap<String, Bytes>,
    catalog: Replies,
}

struct OpenFile(Bytes);

pub fn file(location: &str, input: &[u8]) -> bool {
    let transport = warehouse(Some((location, input)), &[]);
    let settings = settings(CatalogKind::Directory("/w".to_owned()));
    let mut sink = IcebergSink::new(Rc::clone(&transport), settings.clone());
    let has_checkpoint = matches!(sink.read_checkpoint(), Ok(Some(_)));
    has_table(&transport, &settings) && has_checkpoint
}

/// The input answers for the catalog's configuration, the sink's own table, and the source's table.
pub fn rest_answers(input: &[u8]) -> bool {
    let settings = settings(CatalogKind::Rest(Default::default()));
    has_table(&warehouse(None, input), &settings)
}

fn has_table(transport: &Rc<dyn IcebergTransport>, settings: &IcebergSettings) -> bool {
    apache_avro::util::max_allocation_bytes(AVRO_BYTES);
    matches!(read_contents(transport, settings), Ok(Some(tables)) if !tables.is_empty())
}

fn settings(catalog: CatalogKind) -> IcebergSettings {
    IcebergSettings {
        catalog,
        name: "s".to_owned(),
        rules: Arc::default(),
        format_version: 3,
        commit_interval: Duration::ZERO,
        kept_snapshots: 2,
    }
}

fn warehouse(replaced: Option<(&str, &[u8])>, answers: &[u8]) -> Rc<dyn IcebergTransport> {
    let mut files = BTreeMap::new();
    let seeds = SEEDS.map(|(location, seed)| (location, &seed[SETTINGS..]));
    for (location, bytes) in seeds.iter().copied().chain(replaced) {
        let bytes = match location {
            VECTOR => puffin(bytes),
            _ => bytes.to_vec(),
        };
        files.insert(location.to_owned(), Bytes::from(bytes));
    }
    Rc::new(Warehouse {
        files,
        catalog: Replies::new(answers),
    })
}

/// Gives a vector its length and a valid checksum. The sink reads no footer.
fn puffin(vector: &[u8]) -> Vec<u8> {
    let mut vector = vector.to_vec();
    vector.resize(VECTOR_BYTES, 0);
    let [length, checksum] = [VECTOR_BYTES as u32, crc32fast::hash(&vector)].map(u32::to_be_bytes);
    [&b"PFA1"[..], &length[..], &vector[..], &checksum[..]].concat()
}

fn never_written() -> ! {
    panic!("reading a table has changed it")
}

impl ReadAt for OpenFile {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let part = self.0.get(range.start as usize..range.end as usize);
        part.map(Bytes::copy_from_slice)
            .ok_or_else(|| damaged("a file", "it is too short"))
    }
}

impl IcebergTransport for Warehouse {
    fn read(&self, location: &str) -> Result<Option<Bytes>, Error> {
        Ok(self.files.get(location).cloned())
    }

    fn open(&self, location: &str) -> Result<Arc<dyn ReadAt>, Error> {
        let bytes = self.files.get(location).ok_or_else(|| missing(location))?;
        Ok(Arc::new(OpenFile(bytes.clone())))
    }

    fn create(&self, _: &str) -> Result<Box<dyn Upload>, Error> {
        never_written()
    }

    fn link(&self, _: &str, _: &str) -> Result<bool, Error> {
        never_written()
    }

    fn rename(&self, _: &str, _: &str) -> Result<(), Error> {
        never_written()
    }

    fn delete(&self, _: &str) -> Result<(), Error> {
        never_written()
    }

    fn delete_folder(&self, _: &str) -> Result<(), Error> {
        never_written()
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let paths = self.files.keys();
        let names = paths.filter_map(|it| it.strip_prefix(folder)?.strip_prefix('/'));
        Ok(names.map(str::to_owned).collect())
    }

    fn grant(&self, _: &str, _: Properties) {}

    fn request(&self, _: Method, _: &str, _: String) -> Result<Response, Error> {
        self.catalog.take()
    }

    fn open_index(&self) -> Result<redb::Database, Error> {
        never_written()
    }

    fn random(&self) -> Result<u64, Error> {
        Ok(0)
    }

    fn wall_clock(&self) -> Duration {
        Duration::ZERO
    }
}
