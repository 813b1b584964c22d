//! Reads a set's rows as they were when the reader was made, while the set takes new ones.

use binspool_types::error::Error;
use roaring::RoaringTreemap;

use super::file::{RowFile, positions};
use super::set::RowSet;
use super::staging::StagedRows;
use crate::iceberg::format::parquet_reader::{EachRow, Wanted, read_rows};
use crate::iceberg::workspace::Workspace;

pub struct RowReader {
    set: u64,
    columns: Vec<Wanted>,
    only: Option<RoaringTreemap>,
    files: Vec<RowFile>,
    staged: Vec<StagedRows>,
    staged_dead: RoaringTreemap,
}

impl RowSet {
    /// It gives the rows with the ids in `only`, or all. Fields that are not needed may be absent.
    pub(super) fn reader(
        &mut self,
        work: &Workspace,
        only: Option<RoaringTreemap>,
        is_needed: impl Fn(usize) -> bool,
    ) -> Result<RowReader, Error> {
        self.apply_deletes(work)?;
        self.staging.spill(&work.index, self.number)?;
        let files = self
            .files
            .iter()
            .filter(|file| only.as_ref().is_none_or(|ids| file.may_have(ids)));
        let of_files = self.file_reader(files.cloned().collect(), is_needed);
        Ok(RowReader {
            staged: self.staging.partitions.values().cloned().collect(),
            staged_dead: self.staging.dead.clone(),
            only,
            ..of_files
        })
    }

    pub(super) fn file_reader(
        &self,
        files: Vec<RowFile>,
        is_needed: impl Fn(usize) -> bool,
    ) -> RowReader {
        RowReader {
            set: self.number,
            columns: self
                .shape
                .fields
                .iter()
                .enumerate()
                .map(|(at, it)| is_needed(at).then_some((it.id, it.kind)))
                .collect(),
            only: None,
            files,
            staged: Vec::new(),
            staged_dead: RoaringTreemap::new(),
        }
    }
}

impl RowReader {
    /// Gives the files' rows first, file by file.
    pub fn scan(&self, work: &Workspace, each: EachRow<'_>) -> Result<(), Error> {
        for file in &self.files {
            let all = file.all_ids(&work.index, self.set)?;
            let live = self
                .only
                .as_ref()
                .map_or_else(|| all.clone(), |only| only & &all)
                - file.dead_ids(&work.index, self.set)?;
            read_rows(
                work.transport(),
                &file.data,
                &self.columns,
                &mut positions(&all, &live),
                each,
            )?;
        }
        let is_wanted = |id| {
            !self.staged_dead.contains(id)
                && self.only.as_ref().is_none_or(|only| only.contains(id))
        };
        self.staged.iter().try_for_each(|rows| {
            rows.scan(&work.index, self.set, self.only.as_ref(), &mut |id, row| {
                if is_wanted(id) { each(id, row) } else { Ok(()) }
            })
        })
    }
}
