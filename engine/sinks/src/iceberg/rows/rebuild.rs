//! Makes a set's index from the table's files, after it was lost or another engine has rewritten them.

use binspool_types::error::Error;
use roaring::RoaringTreemap;

use super::file::RowFile;
use super::set::{CopyStart, RowSet};
use crate::iceberg::format::deletes::Deletes;
use crate::iceberg::format::manifest::{DataFile, FileContent};
use crate::iceberg::transport::damaged;
use crate::iceberg::workspace::Workspace;

impl RowSet {
    /// Fills an empty set. `generation` is that of a copy under way. It stays empty if the files cannot be read.
    pub fn rebuild(
        &mut self,
        work: &Workspace,
        files: &[DataFile],
        generation: Option<u64>,
    ) -> Result<(), Error> {
        let Some(mut deletes) = Deletes::of(work.transport(), files)? else {
            return Ok(());
        };
        let data = files
            .iter()
            .filter(|it| it.content == FileContent::Data && it.rows > 0);
        let (copied, others): (Vec<_>, Vec<_>) = data.partition(|it| {
            generation.is_some()
                && self.destination.numbers_of(&it.path).map(|it| it[1]) == generation
        });
        let first_id = others
            .iter()
            .fold(0_u64, |sum, it| sum.saturating_add(it.rows as u64));
        self.copy = generation.map(|generation| CopyStart {
            generation,
            first_id,
        });
        for data in others.into_iter().chain(copied) {
            // The ids are allotted before the file is opened, so a false count must not get that far.
            let rows = Some(data.rows as u64)
                .filter(|it| *it <= u32::MAX.into())
                .ok_or_else(|| damaged(&data.path, "it claims too many rows"))?;
            let (first, mut ids) = (self.next_id, RoaringTreemap::new());
            self.next_id += rows;
            ids.insert_range(first..self.next_id);
            let mut file = RowFile::new(&work.index, self.number, data.clone(), ids)?;
            let (positions, holder) = deletes.take(work.transport(), data)?;
            file.delete(
                &work.index,
                self.number,
                &positions.iter().map(|it| first + it).collect(),
            )?;
            file.deletes = holder.cloned().filter(|_| file.dead_count > 0);
            self.files.push(file);
        }
        self.reindex(work)
    }
}
