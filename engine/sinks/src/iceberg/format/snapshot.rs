//! Writes the manifests of a table's next snapshot. Small manifests are merged on the way.

use std::collections::BTreeMap;

use binspool_types::error::Error;

use super::files::Files;
use super::manifest::{self, DataFile, FileContent, ManifestEntry, Status};
use super::manifest_list::{self, Manifest};
use super::metadata::{Draft, Metadata, Snapshot};
use crate::iceberg::transport::{Properties, damaged};

/// A manifest with this many live files is kept until one of them is removed.
const ENOUGH_ENTRIES: usize = 200;
const MOST_ENTRIES: usize = 500;

#[derive(Default)]
pub struct FileChanges<'a> {
    pub added: &'a [DataFile],
    pub removes: Option<&'a dyn Fn(&DataFile) -> bool>,
}

struct SnapshotWriter<'a> {
    files: &'a Files,
    metadata: &'a Metadata,
    snapshot: Snapshot,
    manifests: Vec<Manifest>,
    /// By whether they are deletes, and by their spec's id.
    waiting: BTreeMap<(bool, i32), Vec<ManifestEntry>>,
    counts: BTreeMap<String, i64>,
    written: Vec<String>,
    /// Part of each file's name, since some stores accept only names like those of Iceberg's Java library.
    uuid: String,
}

/// Writes a snapshot and makes it the draft's current one. Returns the files that were written for it.
pub fn add_snapshot(
    files: &Files,
    draft: &mut Draft,
    changes: &FileChanges<'_>,
    summary: Properties,
) -> Result<Vec<String>, Error> {
    let spec_ids = Vec::from_iter(
        changes
            .added
            .iter()
            .map(|it| draft.provide_spec(&it.partition.spec)),
    );
    let (metadata, transport) = (&draft.metadata, &files.transport);
    let (snapshot_id, uuid) = (
        (transport.random()? >> 1).max(1) as i64,
        transport.random_uuid()?,
    );
    let mut writer = SnapshotWriter {
        files,
        metadata,
        snapshot: Snapshot {
            snapshot_id,
            parent_snapshot_id: metadata.snapshot().map(|it| it.snapshot_id),
            sequence_number: metadata.last_sequence_number.saturating_add(1),
            timestamp_ms: (transport.wall_clock().as_millis() as i64).max(metadata.last_updated_ms),
            manifest_list: metadata.folder(&format!("metadata/snap-{snapshot_id}-1-{uuid}.avro")),
            summary,
            schema_id: Some(metadata.current_schema_id),
            first_row_id: (metadata.format_version >= 3).then(|| metadata.next_row_id.unwrap_or(0)),
            added_rows: (metadata.format_version >= 3).then_some(0),
        },
        manifests: Vec::new(),
        waiting: BTreeMap::new(),
        counts: [
            "data-files",
            "delete-files",
            "records",
            "position-deletes",
            "equality-deletes",
            "files-size",
        ]
        .map(|it| (format!("total-{it}"), 0))
        .into(),
        written: Vec::new(),
        uuid,
    };
    for manifest in files.manifests(metadata.snapshot())? {
        writer.carry_over(manifest, changes)?;
    }
    for (file, spec_id) in changes.added.iter().zip(spec_ids) {
        let sequence = writer.snapshot.sequence_number;
        writer.count("added", file);
        writer.count("total", file);
        writer.push(
            spec_id,
            ManifestEntry {
                status: Status::Added,
                snapshot_id,
                sequence,
                file_sequence: sequence,
                file: file.clone(),
            },
        )?;
    }
    let (snapshot, written) = writer.finish()?;
    draft.set_snapshot(snapshot);
    Ok(written)
}

impl SnapshotWriter<'_> {
    fn carry_over(
        &mut self,
        mut manifest: Manifest,
        changes: &FileChanges<'_>,
    ) -> Result<(), Error> {
        let mut entries = self.files.entries(self.metadata, &manifest)?;
        entries.retain(|it| it.status != Status::Deleted);
        for entry in &mut entries {
            if changes.removes.is_some_and(|removes| removes(&entry.file)) {
                (entry.status, entry.snapshot_id) = (Status::Deleted, self.snapshot.snapshot_id);
                self.count("removed", &entry.file);
            } else {
                entry.status = Status::Existing;
                self.count("total", &entry.file);
            }
        }
        if entries.len() < ENOUGH_ENTRIES || entries.iter().any(|it| it.status == Status::Deleted) {
            return entries
                .into_iter()
                .try_for_each(|it| self.push(manifest.spec_id, it));
        }
        self.assign_row_ids(&mut manifest, &entries);
        self.manifests.push(manifest);
        Ok(())
    }

    fn count(&mut self, prefix: &str, file: &DataFile) {
        let [files, rows] = match file.content {
            FileContent::Data => ["data-files", "records"],
            FileContent::PositionDeletes => ["delete-files", "position-deletes"],
            FileContent::EqualityDeletes => ["delete-files", "equality-deletes"],
        };
        let own = if (prefix, file.content) == ("removed", FileContent::Data) {
            "deleted"
        } else {
            prefix
        };
        for (key, amount) in [
            (format!("{own}-{files}"), 1),
            (format!("{own}-{rows}"), file.rows),
            (format!("{prefix}-files-size"), file.size),
        ] {
            let count = self.counts.entry(key).or_default();
            *count = count.saturating_add(amount);
        }
    }

    fn push(&mut self, spec_id: i32, entry: ManifestEntry) -> Result<(), Error> {
        let kind = (entry.file.content != FileContent::Data, spec_id);
        let entries = self.waiting.entry(kind).or_default();
        entries.push(entry);
        if entries.len() < MOST_ENTRIES {
            Ok(())
        } else {
            self.write_manifest(kind)
        }
    }

    fn write_manifest(&mut self, (has_deletes, spec_id): (bool, i32)) -> Result<(), Error> {
        let entries = self
            .waiting
            .remove(&(has_deletes, spec_id))
            .unwrap_or_default();
        let Snapshot {
            snapshot_id,
            sequence_number: sequence,
            ..
        } = self.snapshot;
        let path = self.metadata.folder(&format!(
            "metadata/{}-m{}.avro",
            self.uuid,
            self.written.len()
        ));
        let spec = self
            .metadata
            .spec(spec_id)
            .ok_or_else(|| damaged(&self.metadata.location, "a partition spec is unknown"))?;
        let mut manifest = Manifest {
            path,
            spec_id,
            has_deletes,
            sequence,
            snapshot_id,
            ..Manifest::default()
        };
        let bytes = manifest::encode(self.metadata, spec, &mut manifest, &entries)?;
        self.files.write(&manifest.path, bytes)?;
        self.assign_row_ids(&mut manifest, &entries);
        self.written.push(manifest.path.clone());
        self.manifests.push(manifest);
        Ok(())
    }

    /// In version 3, the files that have no row ids inherit them from their manifest.
    fn assign_row_ids(&mut self, manifest: &mut Manifest, entries: &[ManifestEntry]) {
        if let (Some(first), Some(added), None, false) = (
            self.snapshot.first_row_id,
            &mut self.snapshot.added_rows,
            manifest.first_row_id,
            manifest.has_deletes,
        ) {
            manifest.first_row_id = Some(first.saturating_add(*added));
            let inheriting = entries
                .iter()
                .filter(|it| it.file.details.first_row_id.is_none());
            *added = inheriting.fold(*added, |sum, it| sum.saturating_add(it.file.rows));
        }
    }

    fn finish(mut self) -> Result<(Snapshot, Vec<String>), Error> {
        while let Some(&kind) = self.waiting.keys().next() {
            self.write_manifest(kind)?;
        }
        let has = |key: &str| self.counts.contains_key(key);
        let operation = match (
            has("added-data-files"),
            has("removed-files-size") || has("added-delete-files"),
        ) {
            (_, false) => "append",
            (false, true) => "delete",
            (true, true) => "overwrite",
        };
        let counts = self
            .counts
            .into_iter()
            .map(|(key, count)| (key, count.to_string()));
        self.snapshot
            .summary
            .extend(counts.chain([("operation".to_owned(), operation.to_owned())]));
        let list = manifest_list::encode(
            self.metadata.format_version,
            &self.snapshot,
            &self.manifests,
        )?;
        self.files.write(&self.snapshot.manifest_list, list)?;
        self.written.push(self.snapshot.manifest_list.clone());
        Ok((self.snapshot, self.written))
    }
}
