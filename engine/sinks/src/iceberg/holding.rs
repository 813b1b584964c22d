//! One source table's rows in an Iceberg table, from their first change after a commit until the next commit.

use std::collections::BTreeSet;

use binspool_delivery::START_OVER;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde::{Deserialize, Serialize};

use super::catalog::Loaded;
use super::format::manifest::{DataFile, FileId};
use super::format::metadata::Metadata;
use super::record::{COMMIT, Place, SourceRecord, digest_of, short_digest};
use super::rows::{Destination, RowSet};
use super::shape::{Field, Shape};
use super::table_commit::{TableBase, TableCommit};
use super::workspace::Workspace;

pub struct Holding {
    pub place: Place,
    /// `None` if the place is to hold no rows.
    pub source: Option<TableName>,
    pub rows: RowSet,
    /// Why the rows may not be the source's, as a clause.
    pub lack: Option<&'static str>,
    pub last_column_id: i32,
    /// The last `txn` in which a copy of a table without a key has replaced the rows.
    pub replaced_in: Option<u64>,
    base: TableBase,
    record: SourceRecord,
    committed: BTreeSet<FileId>,
    needs_commit: bool,
}

/// The sink that opens a table.
pub struct Owner<'a> {
    pub name: &'a str,
    /// The UUID of the sink's own table.
    pub control: &'a str,
    /// The last commit that has changed the place, as that table has it.
    pub commit: Option<u64>,
}

/// What the index keeps between commits.
#[derive(Serialize, Deserialize)]
struct IndexState<T> {
    uuid: String,
    files: u64,
    rows: T,
}

impl Holding {
    pub fn open(
        work: &Workspace,
        owner: &Owner<'_>,
        place: Place,
        Loaded { metadata, .. }: &Loaded,
    ) -> Result<Self, Error> {
        let mut files = work.warehouse.files.live(metadata)?;
        let stored = place.record(metadata, owner.name)?;
        require_own(work, owner, &place, metadata, (stored.as_ref(), &files))?;
        files.retain(|it| place.has(it));
        let (digest, record) = (
            digest_of(files.iter().map(DataFile::id)),
            stored.unwrap_or_default(),
        );
        let is_rewritten = digest != record.files;
        let (mut shape, mut generation) = match record.source {
            Some(_) => (record.shape.clone(), record.generation),
            None => (unused_fields(metadata, &place), None),
        };
        let lack = if record.source.is_none() {
            Some("its table is missing")
        } else if (&*record.control, Some(record.commit)) != (owner.control, owner.commit) {
            Some("its table is not at the checkpoint")
        } else if is_rewritten && generation.take().is_some() {
            Some("another engine has rewritten its files during a copy")
        } else if is_rewritten && has_foreign_changes(metadata, record.sequence) {
            Some("another engine has changed its rows")
        } else {
            shape
                .fields
                .iter()
                .any(|it| metadata.field(it.id).is_none())
                .then_some("another engine has dropped a column")
        };
        // A field that another engine has widened cannot be narrowed again.
        for field in &mut shape.fields {
            field.kind = metadata
                .kind_of(field.id)
                .and_then(|it| it.wider(field.kind))
                .filter(|_| place.origin.is_none())
                .unwrap_or(field.kind);
        }
        let destination = Destination {
            folder: metadata.folder("data"),
            tag: format!(
                "{:016x}",
                short_digest(&format!("{} {}", owner.control, place.property(owner.name)))
            ),
            format_version: metadata.format_version,
        };
        let state = work
            .index
            .take_state(&state_key(&place))?
            .and_then(|it| serde_json::from_slice::<IndexState<RowSet>>(&it).ok());
        let rows = match state {
            Some(IndexState { uuid, files, rows })
                if uuid == metadata.table_uuid
                    && files == digest
                    && rows.shape == shape
                    && rows.generation() == generation
                    && rows.destination == destination =>
            {
                rows
            }
            outdated => {
                outdated.map_or(Ok(()), |it| it.rows.discard(work))?;
                let mut rows = RowSet::new(work, shape, destination)?;
                rows.rebuild(work, &files, generation)?;
                rows.flush(work)?;
                rows
            }
        };
        let lack =
            lack.or((rows.count() != record.rows).then_some("another engine has changed its rows"));
        Ok(Self {
            place,
            source: record.source.clone(),
            rows,
            lack,
            needs_commit: lack.is_some(),
            last_column_id: metadata.last_column_id,
            replaced_in: None,
            base: TableBase {
                uuid: metadata.table_uuid.clone(),
                format_version: metadata.format_version,
                last_column_id: metadata.last_column_id,
                files: digest,
            },
            record: SourceRecord {
                control: owner.control.to_owned(),
                commit: if record.control == owner.control {
                    record.commit
                } else {
                    0
                },
                ..record
            },
            committed: files.iter().map(DataFile::id).collect(),
        })
    }

    pub fn uuid(&self) -> &str {
        &self.base.uuid
    }

    /// Deletes the files that earlier sessions have written for commits that never came.
    pub fn remove_orphans(&self, work: &Workspace) -> Result<(), Error> {
        let destination = &self.rows.destination;
        let is_orphan = |file: &&String| {
            destination
                .numbers_of(file)
                .is_some_and(|[commit, _]| self.record.commit < commit && commit < work.commit)
        };
        let files = work.transport().list(&destination.folder)?;
        work.warehouse.files.discard(
            files
                .iter()
                .filter(is_orphan)
                .map(|it| format!("{}/{it}", destination.folder)),
        );
        Ok(())
    }

    /// Writes its files, and leaves its state in the index. `None` if the table stays as it is.
    pub fn finish(mut self, work: &Workspace) -> Result<Option<TableCommit>, Error> {
        self.rows.prepare_commit(work)?;
        let files = BTreeSet::from_iter(self.rows.files().map(DataFile::id));
        let record = SourceRecord {
            source: self.source.clone(),
            is_shard: self.place.origin.is_some(),
            shape: if self.source.is_some() {
                self.rows.shape.clone()
            } else {
                Shape::default()
            },
            generation: self.rows.generation(),
            rows: self.rows.count(),
            files: digest_of(files.iter().cloned()),
            ..self.record.clone()
        };
        let added = self
            .rows
            .files()
            .filter(|it| !self.committed.contains(&it.id()))
            .cloned()
            .collect();
        if self.source.is_some() {
            self.rows.forget_details();
            let state = IndexState {
                uuid: self.base.uuid.clone(),
                files: record.files,
                rows: &self.rows,
            };
            work.index.set_state(
                &state_key(&self.place),
                &serde_json::to_vec(&state).expect("text and numbers are always JSON"),
            )?;
        } else {
            self.rows.discard(work)?;
        }
        Ok(
            (self.needs_commit || record != self.record || record.files != self.base.files).then(
                || TableCommit {
                    removed: (!files.is_disjoint(&self.committed))
                        .then(|| &self.committed - &files),
                    place: self.place,
                    base: self.base,
                    record: SourceRecord {
                        commit: work.commit,
                        ..record
                    },
                    added,
                },
            ),
        )
    }
}

fn state_key(place: &Place) -> String {
    serde_json::json!(place).to_string()
}

/// The fields of a table that holds no rows yet, whose ids its first columns take.
fn unused_fields(metadata: &Metadata, place: &Place) -> Shape {
    let fields = metadata.fields().iter().filter(|_| place.origin.is_none());
    let fields = fields.filter_map(|it| {
        Some(Field {
            id: it.id,
            name: it.name.clone(),
            kind: it.kind()?,
            default: None,
        })
    });
    Shape {
        fields: fields.collect(),
        ..Shape::default()
    }
}

fn require_own(
    work: &Workspace,
    owner: &Owner<'_>,
    place: &Place,
    metadata: &Metadata,
    (record, files): (Option<&SourceRecord>, &[DataFile]),
) -> Result<(), Error> {
    let (table, elsewhere) = (
        &place.table,
        "Drop that table, or give this one another name with a rule's `to`",
    );
    if !(2..=3).contains(&metadata.format_version) {
        return Err(Error::usage(
            format!(
                "{table} has Iceberg's format version {}, and binspool writes 2 and 3",
                metadata.format_version
            ),
            elsewhere,
        ));
    }
    if let Some(rival) = place.rival(metadata, owner.name)? {
        return Err(Error::needs_person(
            format!("{table} holds the rows of the source {rival}"),
            format!("{elsewhere}. To merge the two, give both an origin-column"),
        ));
    }
    let is_foreign = match place.origin {
        Some(_) => {
            files.iter().any(|it| it.partition.spec.is_empty())
                || !files.is_empty() && SourceRecord::live(metadata)?.is_empty()
        }
        None => !files.is_empty() && record.is_none_or(|it| it.source.is_none()),
    };
    if is_foreign {
        return Err(Error::needs_person(
            format!("{table} holds rows that binspool has not written"),
            elsewhere,
        ));
    }
    match record.is_some_and(|it| it.control == owner.control && it.commit >= work.commit) {
        true => Err(Error::needs_person(
            format!("{table} is ahead of the checkpoint"),
            START_OVER,
        )),
        false => Ok(()),
    }
}

/// Whether the table was rolled back to before `sequence`, or has had a commit since that is neither binspool's nor a compaction.
fn has_foreign_changes(metadata: &Metadata, sequence: i64) -> bool {
    let ancestry = metadata.ancestry();
    let (later, earlier) =
        ancestry.split_at(ancestry.partition_point(|it| it.sequence_number > sequence));
    later.iter().any(|it| {
        !it.summary.contains_key(COMMIT)
            && it.summary.get("operation").is_none_or(|it| it != "replace")
    }) || earlier
        .first()
        .is_some_and(|it| it.sequence_number < sequence)
}
