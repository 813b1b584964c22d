//! One table's part of a commit that is decided. Carrying it out again does nothing.

use std::collections::BTreeSet;

use binspool_delivery::Checkpoint;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::catalog::Loaded;
use super::format::expiry::expire;
use super::format::manifest::{DataFile, FileId};
use super::format::metadata::{Draft, Metadata, SchemaField, Update};
use super::format::snapshot::{FileChanges, add_snapshot};
use super::merged;
use super::record::{CHECKPOINT, COMMIT, Place, SourceRecord, digest_of};
use super::settings::IcebergSettings;
use super::transport::Properties;
use super::workspace::Warehouse;

/// Other shards may commit to the same table.
pub const MOST_TRIES: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct TableCommit {
    pub place: Place,
    pub base: TableBase,
    pub record: SourceRecord,
    pub added: Vec<DataFile>,
    /// `None` for all that the place has.
    pub removed: Option<BTreeSet<FileId>>,
}

/// The table as it was when a commit began to be prepared.
#[derive(Clone, Serialize, Deserialize)]
pub struct TableBase {
    pub uuid: String,
    pub format_version: u8,
    pub last_column_id: i32,
    /// A digest of the place's files.
    pub files: u64,
}

pub fn contended(table: &TableName) -> Error {
    Error::transient(
        format!("another writer has changed {table} meanwhile"),
        "The commit is made again",
    )
}

impl TableCommit {
    /// Whether the table is still one that these files and fields were written for.
    pub fn fits(
        &self,
        warehouse: &Warehouse,
        name: &str,
        metadata: &Metadata,
    ) -> Result<bool, Error> {
        let has_fields = match self.place.origin {
            Some(_) => self
                .record
                .shape
                .fields
                .iter()
                .all(|it| metadata.field(it.id).is_some()),
            None => metadata.last_column_id == self.base.last_column_id,
        };
        if (&metadata.table_uuid, metadata.format_version)
            != (&self.base.uuid, self.base.format_version)
            || !has_fields
            || self.place.rival(metadata, name)?.is_some()
        {
            return Ok(false);
        }
        Ok(self.removed.is_none()
            || digest_of(
                warehouse
                    .files
                    .live(metadata)?
                    .iter()
                    .filter(|it| self.place.has(it))
                    .map(DataFile::id),
            ) == self.base.files)
    }

    /// False if another engine has come between, so that the table lacks these changes.
    pub fn carry_out(
        &self,
        warehouse: &Warehouse,
        settings: &IcebergSettings,
        checkpoint: &Checkpoint,
    ) -> Result<bool, Error> {
        for _ in 0..MOST_TRIES {
            let Some(table) = warehouse.catalog.load(&self.place.table)? else {
                return Ok(false);
            };
            let earlier = self.place.record(&table.metadata, &settings.name)?;
            if earlier.as_ref().is_some_and(|it| {
                it.control == self.record.control && it.commit >= self.record.commit
            }) {
                warehouse.catalog.publish(&table)?;
                return drop_if_unused(warehouse, &table).map(|()| true);
            }
            if !self.fits(warehouse, &settings.name, &table.metadata)? {
                return Ok(false);
            }
            let mut draft = self.define(
                &table.metadata,
                settings,
                checkpoint,
                &earlier.unwrap_or_default(),
            )?;
            let removes = |file: &DataFile| {
                self.place.has(file)
                    && self
                        .removed
                        .as_ref()
                        .is_none_or(|it| it.contains(&file.id()))
            };
            let summary = Properties::from(
                [
                    (COMMIT, self.record.commit),
                    ("binspool.txn", checkpoint.txn),
                ]
                .map(|(key, number)| (key.to_owned(), number.to_string())),
            );
            let written = add_snapshot(
                &warehouse.files,
                &mut draft,
                &FileChanges {
                    added: &self.added,
                    removes: Some(&removes),
                },
                summary,
            )?;
            let unused = expire(&warehouse.files, &mut draft, settings.kept_snapshots)?;
            match warehouse.catalog.commit(&table, draft)? {
                Some(table) => {
                    warehouse.files.discard(unused);
                    return drop_if_unused(warehouse, &table).map(|()| true);
                }
                None => warehouse.files.discard(written),
            }
        }
        Err(contended(&self.place.table))
    }

    /// The updates of the properties, the schema and the spec.
    fn define(
        &self,
        metadata: &Metadata,
        settings: &IcebergSettings,
        checkpoint: &Checkpoint,
        earlier: &SourceRecord,
    ) -> Result<Draft, Error> {
        let mut draft = Draft::new(metadata);
        let record = SourceRecord {
            sequence: metadata.last_sequence_number.saturating_add(1),
            ..self.record.clone()
        };
        let updates = [
            (
                self.place.property(&settings.name),
                json!(record).to_string(),
            ),
            (
                format!("{CHECKPOINT}.{}", settings.name),
                checkpoint.encode(),
            ),
        ];
        draft.push(Update::SetProperties {
            updates: updates.into(),
        });
        let fields = match self.place.origin {
            Some(_) => merged::fields_after(&draft.metadata, &earlier.shape)?,
            None => record
                .shape
                .fields
                .iter()
                .map(|it| {
                    metadata.field(it.id).map_or_else(
                        || SchemaField::new(it.id, &it.name, it.kind),
                        |old| old.changed(&it.name, it.kind),
                    )
                })
                .collect(),
        };
        if record.source.is_some() || !SourceRecord::live(&draft.metadata)?.is_empty() {
            draft.set_fields(fields);
        }
        let default_spec = metadata
            .spec(metadata.default_spec_id)
            .map(|it| it.partitionings())
            .unwrap_or_default();
        if record.source.is_some() {
            draft.set_spec(&record.shape.spec);
        } else if default_spec
            .iter()
            .any(|it| draft.metadata.field(it.source_id).is_none())
        {
            draft.set_spec(&default_spec[..1]);
        }
        Ok(draft)
    }
}

fn drop_if_unused(warehouse: &Warehouse, table: &Loaded) -> Result<(), Error> {
    match SourceRecord::live(&table.metadata)?.is_empty() {
        true => warehouse.catalog.drop_table(&table.name),
        false => Ok(()),
    }
}
