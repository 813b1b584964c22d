//! Tables in folders, as Iceberg's Hadoop catalog has them. A commit creates the next `vN.metadata.json`.
//!
//! Old versions are deleted, so a stalled writer could create one again. Each writer therefore writes a draft first,
//! then checks that it is the latest, and only then gives the draft its name. Every later commit deletes that draft.

use std::rc::Rc;

use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde_json::json;

use super::interface::{Catalog, Loaded, NewTable, escaped};
use crate::iceberg::format::metadata::{Draft, Metadata};
use crate::iceberg::transport::{IcebergTransport, damaged, missing};

const KEPT_VERSIONS: u64 = 10;
const HINT: &str = "version-hint.text";

pub struct DirectoryCatalog {
    pub transport: Rc<dyn IcebergTransport>,
    pub root: String,
}

fn version_file(folder: &str, version: u64) -> String {
    format!("{folder}/v{version}.metadata.json")
}

fn version_of(file: &str) -> Option<u64> {
    file.strip_prefix('v')?
        .strip_suffix(".metadata.json")?
        .parse()
        .ok()
}

fn draft_version_of(file: &str) -> Option<u64> {
    file.strip_prefix(".draft-")?
        .split_once('-')?
        .0
        .parse()
        .ok()
}

fn latest(files: &[String]) -> u64 {
    files
        .iter()
        .filter_map(|it| version_of(it))
        .max()
        .unwrap_or(0)
}

impl DirectoryCatalog {
    fn location(&self, name: &TableName) -> String {
        format!(
            "{}/{}/{}",
            self.root.trim_end_matches('/'),
            escaped(&name.db),
            escaped(&name.table)
        )
    }

    fn folder(&self, name: &TableName) -> String {
        self.location(name) + "/metadata"
    }

    fn write_draft(&self, folder: &str, version: u64, bytes: &[u8]) -> Result<String, Error> {
        let draft = format!("{folder}/.draft-{version}-{:x}", self.transport.random()?);
        self.transport.write(&draft, bytes).map(|()| draft)
    }

    /// Says whether the table has become this version.
    fn write_version(&self, table: &Loaded) -> Result<bool, Error> {
        let folder = self.folder(&table.name);
        let bytes = serde_json::to_vec(&table.metadata).expect("it was JSON before");
        let draft = self.write_draft(&folder, table.version, &bytes)?;
        let is_next = match self.load(&table.name)? {
            Some(now) => {
                now.version + 1 == table.version
                    && now.metadata.table_uuid == table.metadata.table_uuid
            }
            None => table.version == 1,
        };
        let is_written = is_next
            && self
                .transport
                .link(&draft, &version_file(&folder, table.version))?;
        self.transport.delete(&draft)?;
        if is_written {
            self.publish(table)?;
        }
        Ok(is_written)
    }
}

impl Catalog for DirectoryCatalog {
    fn load(&self, name: &TableName) -> Result<Option<Loaded>, Error> {
        let folder = self.folder(name);
        let version = latest(&self.transport.list(&folder)?);
        if version == 0 {
            return Ok(None);
        }
        let file = version_file(&folder, version);
        let bytes = self.transport.read(&file)?.ok_or_else(|| missing(&file))?;
        let metadata: Metadata =
            serde_json::from_slice(&bytes).map_err(|why| damaged(&file, why))?;
        let location = self.location(name);
        if metadata
            .location
            .trim_start_matches("file:")
            .trim_matches('/')
            != location.trim_matches('/')
        {
            return Err(Error::usage(
                format!(
                    "the table in {location} was made in {}, and Iceberg's files name each other by their whole paths",
                    metadata.location
                ),
                "Move it back and give that path, or start the sink over in an empty directory",
            ));
        }
        Ok(Some(Loaded {
            name: name.clone(),
            metadata,
            version,
        }))
    }

    fn create(&self, name: &TableName, table: NewTable) -> Result<(), Error> {
        let uuid = self.transport.random_uuid()?;
        let mut metadata = Metadata::new(
            table.format_version,
            uuid,
            self.location(name),
            table.schema,
            table.properties,
        );
        metadata.last_updated_ms = self.transport.wall_clock().as_millis() as i64;
        self.write_version(&Loaded {
            name: name.clone(),
            metadata,
            version: 1,
        })
        .map(drop)
    }

    fn commit(
        &self,
        base: &Loaded,
        Draft { mut metadata, .. }: Draft,
    ) -> Result<Option<Loaded>, Error> {
        let log = &mut metadata.metadata_log;
        log.push(json!({"timestamp-ms": base.metadata.last_updated_ms, "metadata-file": version_file(&self.folder(&base.name), base.version)}));
        log.drain(..log.len().saturating_sub(KEPT_VERSIONS as usize));
        let table = Loaded {
            name: base.name.clone(),
            metadata,
            version: base.version.saturating_add(1),
        };
        Ok(self.write_version(&table)?.then_some(table))
    }

    fn publish(&self, table: &Loaded) -> Result<(), Error> {
        let (folder, version) = (self.folder(&table.name), table.version);
        let draft = self.write_draft(&folder, version, version.to_string().as_bytes())?;
        let files = self.transport.list(&folder)?;
        if latest(&files) != version {
            return self.transport.delete(&draft);
        }
        let delete = |is_unused: &dyn Fn(&str) -> bool| {
            files
                .iter()
                .filter(|it| is_unused(it))
                .try_for_each(|it| self.transport.delete(&format!("{folder}/{it}")))
        };
        // Hadoop leaves a checksum beside the hint, which the new hint would not match.
        delete(&|file| {
            draft_version_of(file).is_some_and(|it| it < version) || file == format!(".{HINT}.crc")
        })?;
        self.transport.rename(&draft, &format!("{folder}/{HINT}"))?;
        delete(&|file| {
            version_of(file).is_some_and(|it| it < version.saturating_sub(KEPT_VERSIONS))
        })
    }

    fn drop_table(&self, name: &TableName) -> Result<(), Error> {
        self.transport.delete_folder(&self.location(name))
    }

    fn missing<'a>(
        &self,
        _: &str,
        tables: Vec<&'a TableName>,
    ) -> Result<Vec<&'a TableName>, Error> {
        let mut missing = Vec::new();
        for table in tables {
            missing
                .extend((latest(&self.transport.list(&self.folder(table))?) == 0).then_some(table));
        }
        Ok(missing)
    }
}
