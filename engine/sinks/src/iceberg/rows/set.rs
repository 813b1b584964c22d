//! The state of one table's rows, and how it reaches data files.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::error::Error;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::file::RowFile;
use super::links::Links;
use super::staging::Staging;
use crate::iceberg::format::manifest::DataFile;
use crate::iceberg::format::parquet_reader::EachRow;
use crate::iceberg::format::parquet_writer::{ParquetColumn, ParquetWriter};
use crate::iceberg::format::partition::Partition;
use crate::iceberg::index::{Part, failed};
use crate::iceberg::shape::Shape;
use crate::iceberg::workspace::Workspace;

/// Each has a file of its own, which the sink keeps track of in memory.
const MOST_PARTITIONS: usize = 20_000;

#[derive(Serialize, Deserialize)]
pub struct RowSet {
    /// Names its parts of the index.
    pub(super) number: u64,
    pub shape: Shape,
    pub destination: Destination,
    /// In the order of their lowest ids.
    pub(super) files: Vec<RowFile>,
    pub(super) next_id: u64,
    /// The index may still have the keys of lower ids, but their rows are gone.
    pub(super) floor: u64,
    pub(super) copy: Option<CopyStart>,
    pub(super) links: Option<Links>,
    #[serde(skip)]
    pub(super) staging: Staging,
    /// Deleted rows that their files do not know of yet.
    #[serde(skip)]
    pub(super) dead: RoaringTreemap,
    /// By id, the new cells of rows whose other cells have yet to be read.
    #[serde(skip)]
    pub(super) patches: BTreeMap<u64, Vec<u8>>,
    #[serde(skip)]
    pub(super) patch_bytes: usize,
}

/// Where a copy of the table has begun. Earlier rows are removed when the copy ends.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CopyStart {
    /// It is in the names of the files since, so that the table itself tells them apart.
    pub generation: u64,
    pub first_id: u64,
}

/// Where a set's files go, and what they are called.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub folder: String,
    /// Starts the name of each file that this sink writes for this source table.
    pub tag: String,
    pub format_version: u8,
}

impl Destination {
    /// The commit and the generation of one of its files.
    pub fn numbers_of(&self, path: &str) -> Option<[u64; 2]> {
        let mut numbers = path
            .rsplit('/')
            .next()?
            .strip_prefix(&self.tag)?
            .split('-')
            .skip(1)
            .map(|it| it.parse().ok());
        Some([numbers.next()??, numbers.next()??])
    }
}

impl RowSet {
    pub fn new(work: &Workspace, shape: Shape, destination: Destination) -> Result<Self, Error> {
        Ok(Self {
            number: work.transport().random()?,
            shape,
            destination,
            files: Vec::new(),
            next_id: 0,
            floor: 0,
            copy: None,
            links: None,
            staging: Staging::default(),
            dead: RoaringTreemap::new(),
            patches: BTreeMap::new(),
            patch_bytes: 0,
        })
    }

    /// Removes it from the index.
    pub fn discard(self, work: &Workspace) -> Result<(), Error> {
        work.index.delete(
            self.number,
            &[Part::Keys, Part::Links, Part::Bitmaps, Part::Staged],
        )
    }

    /// A copy that is under way goes on.
    pub fn clear(&mut self, work: &Workspace) -> Result<(), Error> {
        let mut empty = Self::new(work, self.shape.clone(), self.destination.clone())?;
        empty.copy = self.copy.map(|it| CopyStart { first_id: 0, ..it });
        std::mem::replace(self, empty).discard(work)
    }

    /// False only if it has no row.
    pub fn may_have_rows(&self) -> bool {
        !self.files.is_empty() || self.staging.count > 0
    }

    /// Whether every row is from before a copy that is under way.
    pub fn awaits_copy(&self) -> bool {
        self.copy.is_some_and(|it| it.first_id == self.next_id)
    }

    pub fn generation(&self) -> Option<u64> {
        self.copy.map(|it| it.generation)
    }

    pub fn is_before_copy(&self, id: u64) -> bool {
        self.copy.is_some_and(|it| id < it.first_id)
    }

    /// The number of live rows. Staged rows do not count.
    pub fn count(&self) -> u64 {
        self.files.iter().map(RowFile::live_count).sum()
    }

    /// Its data files and delete files.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.files
            .iter()
            .flat_map(|it| [&it.data].into_iter().chain(&it.deletes))
    }

    /// Drops the files' statistics, once a commit has put them into a manifest.
    pub fn forget_details(&mut self) {
        for file in self
            .files
            .iter_mut()
            .flat_map(|it| [&mut it.data].into_iter().chain(&mut it.deletes))
        {
            *file.details = Default::default();
        }
    }

    pub fn memory(&self) -> usize {
        self.staging.memory() + self.patch_bytes + self.dead.serialized_size()
    }

    /// A new file's location, without its ending.
    pub(super) fn new_stem(&self, work: &Workspace) -> Result<String, Error> {
        let Destination { folder, tag, .. } = &self.destination;
        Ok(format!(
            "{folder}/{tag}-{}-{}-{:016x}",
            work.commit,
            self.generation().unwrap_or(0),
            work.transport().random()?
        ))
    }

    /// Writes the rows that `scan` gives, in the order of their ids. `None` if it gives none.
    pub(super) fn write_file(
        &self,
        work: &Workspace,
        partition: Partition,
        scan: impl FnOnce(EachRow<'_>) -> Result<(), Error>,
    ) -> Result<Option<(DataFile, RoaringTreemap)>, Error> {
        let (mut writer, mut ids) = (None, RoaringTreemap::new());
        // Ids mostly follow each other, and a range goes into the bitmap far faster than its members.
        let mut run = 0..0;
        scan(&mut |id, row| {
            if id < run.end {
                return Err(failed("rows are out of order"));
            }
            if id > run.end {
                ids.insert_range(std::mem::replace(&mut run, id..id));
            }
            run.end = id + 1;
            match &mut writer {
                Some(writer) => writer,
                none => {
                    let path = self.new_stem(work)? + ".parquet";
                    work.uploaded.borrow_mut().push(path.clone());
                    let columns = self.shape.fields.iter().map(|it| ParquetColumn {
                        id: it.id,
                        name: &it.name,
                        kind: it.kind,
                        is_required: false,
                    });
                    none.insert(ParquetWriter::create(work.transport(), path, columns)?)
                }
            }
            .push(row)
        })?;
        ids.insert_range(run);
        writer
            .map(|it| {
                Ok((
                    DataFile {
                        partition,
                        ..it.finish()?
                    },
                    ids,
                ))
            })
            .transpose()
    }

    /// Writes the staged rows to a file for each partition. No patch may be waiting for one of them.
    pub(super) fn write_staged(&mut self, work: &Workspace) -> Result<(), Error> {
        let Staging {
            partitions, dead, ..
        } = std::mem::take(&mut self.staging);
        if partitions.is_empty() {
            return Ok(());
        }
        let known = self
            .files
            .iter()
            .map(|it| &it.data.partition)
            .filter(|it| it.spec == self.shape.spec)
            .map(|it| &it.values);
        if BTreeSet::from_iter(known.chain(partitions.keys())).len() > MOST_PARTITIONS {
            return Err(Error::usage(
                format!(
                    "the table in {} would have more than {MOST_PARTITIONS} partitions",
                    self.destination.folder
                ),
                "Give its rule a coarser `partition`",
            ));
        }
        for (values, rows) in partitions {
            let partition = Partition {
                spec: self.shape.spec.clone(),
                values,
            };
            let scan = |each: EachRow<'_>| {
                rows.scan(&work.index, self.number, None, &mut |id, row| {
                    if dead.contains(id) {
                        Ok(())
                    } else {
                        each(id, row)
                    }
                })
            };
            if let Some((data, ids)) = self.write_file(work, partition, scan)? {
                self.files
                    .push(RowFile::new(&work.index, self.number, data, ids)?);
            }
        }
        self.files.sort_by_key(|it| it.ids[0]);
        work.index.delete(self.number, &[Part::Staged])
    }

    /// Records the deleted rows in their files, and drops the files that have no live row.
    pub(super) fn apply_deletes(&mut self, work: &Workspace) -> Result<(), Error> {
        let dead = std::mem::take(&mut self.dead);
        if !dead.is_empty() {
            self.files
                .iter_mut()
                .try_for_each(|it| it.delete(&work.index, self.number, &dead))?;
        }
        self.remove_files(work, |it| it.live_count() == 0)
    }

    pub(super) fn remove_files(
        &mut self,
        work: &Workspace,
        is_removed: impl Fn(&RowFile) -> bool,
    ) -> Result<(), Error> {
        self.files
            .extract_if(.., |it| is_removed(it))
            .try_for_each(|it| it.forget(&work.index, self.number))
    }
}
