//! The work on a set's rows that reads or writes its files.

use binspool_types::error::Error;
use binspool_types::simulation::{self, RareStep};

use super::links::{Links, Search};
use super::set::{CopyStart, RowSet};
use crate::iceberg::format::cell::patched;
use crate::iceberg::index::{Part, failed};
use crate::iceberg::shape::Shape;
use crate::iceberg::workspace::Workspace;

/// Staged rows of this size give a file that is worth opening.
const FILE_BYTES: u64 = 256 << 20;
const FILE_ROWS: u64 = 4 << 20;
const MOST_STAGED_PARTITIONS: usize = 2048;
/// What all tables together keep in memory.
const MOST_BUFFERED: usize = 24 << 20;

impl RowSet {
    /// Whether the tables of a session should [`spill`](Self::spill).
    pub fn is_crowded(work: &Workspace) -> bool {
        work.buffered.get() > MOST_BUFFERED
    }

    /// To be called between edits. Writes files once enough rows are staged.
    pub fn relieve(&mut self, work: &Workspace) -> Result<(), Error> {
        if self.is_full() || simulation::takes(RareStep::Spill) {
            self.flush(work)
        } else {
            Ok(())
        }
    }

    pub fn is_full(&self) -> bool {
        self.staging.bytes > FILE_BYTES
            || self.staging.count > FILE_ROWS
            || self.staging.partitions.len() > MOST_STAGED_PARTITIONS
    }

    /// Frees the memory that its changes take.
    pub fn spill(&mut self, work: &Workspace) -> Result<(), Error> {
        self.apply_patches(work)?;
        self.apply_deletes(work)?;
        self.staging.spill(&work.index, self.number)
    }

    /// Afterwards every row is in a file.
    pub fn flush(&mut self, work: &Workspace) -> Result<(), Error> {
        self.apply_patches(work)?;
        self.write_staged(work)?;
        self.apply_deletes(work)
    }

    /// Reads the rows that have patches, all in one pass, and stages their new versions.
    fn apply_patches(&mut self, work: &Workspace) -> Result<(), Error> {
        let mut patches = std::mem::take(&mut self.patches);
        self.patch_bytes = 0;
        if patches.is_empty() {
            return Ok(());
        }
        let reader = self.reader(work, Some(patches.keys().collect()), |_| true)?;
        let mut editor = self.edit(work)?;
        reader.scan(work, &mut |id, row| {
            let row = patched(row, &patches.remove(&id).unwrap_or_default());
            // A unique key is replaced by the insert.
            if !editor.set.shape.key.is_unique {
                editor.take(&row, Some(id))?;
            }
            editor.delete(id)?;
            editor.insert(&row)?;
            editor.set.limit_memory(work)
        })?;
        editor.finish()?;
        patches.first_key_value().map_or(Ok(()), |_| {
            Err(failed("it has a key whose row is in no file"))
        })
    }

    /// Spills staged rows during work that may stage a whole table, such as a rewrite.
    fn limit_memory(&mut self, work: &Workspace) -> Result<(), Error> {
        const ROWS_BETWEEN_LOOKS: u64 = 256;
        if self.staging.count.is_multiple_of(ROWS_BETWEEN_LOOKS)
            && self.staging.memory() > MOST_BUFFERED
        {
            self.staging.spill(&work.index, self.number)?;
        }
        Ok(())
    }

    pub fn begin_copy(&mut self, work: &Workspace) -> Result<(), Error> {
        self.flush(work)?;
        self.copy = Some(CopyStart {
            generation: work.transport().random()?.max(1),
            first_id: self.next_id,
        });
        Ok(())
    }

    /// Removes the rows that the copy has not named.
    pub fn end_copy(&mut self, work: &Workspace) -> Result<(), Error> {
        self.apply_patches(work)?;
        if let Some(CopyStart { first_id, .. }) =
            self.copy.take().filter(|it| it.first_id > self.floor)
        {
            self.floor = first_id;
            self.remove_files(work, |it| it.ids[0] < first_id)?;
            self.drop_links(work)?;
        }
        Ok(())
    }

    fn drop_links(&mut self, work: &Workspace) -> Result<(), Error> {
        self.links
            .take()
            .map_or(Ok(()), |_| work.index.delete(self.number, &[Part::Links]))
    }

    /// For a change that leaves the files as they are. Fields that they lack read as NULL.
    pub fn set_shape(&mut self, work: &Workspace, shape: Shape) -> Result<(), Error> {
        let ids = |shape: &Shape| Vec::from_iter(shape.fields.iter().map(|it| (it.id, it.kind)));
        if ids(&shape) != ids(&self.shape) || shape.key != self.shape.key {
            self.flush(work)?;
            self.drop_links(work)?;
        }
        let old = std::mem::replace(&mut self.shape, shape);
        if old.key_ids() == self.shape.key_ids() {
            Ok(())
        } else {
            self.reindex(work)
        }
    }

    /// Makes the keys and the links anew. Of rows with the same unique key, one stays.
    pub(super) fn reindex(&mut self, work: &Workspace) -> Result<(), Error> {
        self.apply_patches(work)?;
        work.index.delete(self.number, &[Part::Keys, Part::Links])?;
        let carried = self.links.iter().flat_map(|it| &it.carried);
        let needed = Vec::from_iter(carried.chain(&self.shape.key.fields).copied());
        let reader = self.reader(work, None, |at| needed.contains(&at))?;
        let mut editor = self.edit(work)?;
        reader.scan(work, &mut |id, row| editor.index(id, row))?;
        editor.finish()
    }

    /// Makes the rows findable by `search`, with the cells of `carried`. Gives the search's number, unless it could miss a row.
    pub fn provide_search(
        &mut self,
        work: &Workspace,
        search: &Search,
        carried: &[usize],
    ) -> Result<Option<usize>, Error> {
        let is_provided = |links: &Links| {
            links.searches.contains(search) && carried.iter().all(|it| links.carried.contains(it))
        };
        if !self.links.as_ref().is_some_and(is_provided) {
            self.apply_patches(work)?;
            let links = self.links.get_or_insert_default();
            links.carried.extend(
                carried
                    .iter()
                    .chain(&search.fields)
                    .chain(&self.shape.key.fields),
            );
            if !links.searches.contains(search) {
                links.searches.push(search.clone());
            }
            self.reindex(work)?;
        }
        Ok(self.links.as_ref().and_then(|links| {
            links
                .searches
                .iter()
                .position(|it| it == search)
                .filter(|it| !links.odd.contains(it))
        }))
    }

    /// Puts what `convert` makes of each row into `other`, which is empty. A copy that is under way goes on there.
    pub fn rewrite_into(
        &mut self,
        work: &Workspace,
        other: &mut Self,
        convert: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Result<(), Error> {
        self.flush(work)?;
        let (old, new): (Vec<_>, _) = self
            .files
            .iter()
            .cloned()
            .partition(|it| self.is_before_copy(it.ids[0]));
        for (files, is_copied) in [(old, false), (new, self.copy.is_some())] {
            if is_copied {
                other.begin_copy(work)?;
            }
            for file in files {
                let mut editor = other.edit(work)?;
                self.file_reader(vec![file], |_| true)
                    .scan(work, &mut |_, row| {
                        editor.insert(&convert(row))?;
                        editor.set.limit_memory(work)
                    })?;
                editor.finish()?;
                other.relieve(work)?;
            }
        }
        Ok(())
    }
}
