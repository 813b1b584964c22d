//! Changes single rows. It reads no data file, and writes none.

use std::ops::Bound;

use binspool_types::error::Error;
use redb::CursorError;

use super::links::Links;
use super::set::RowSet;
use crate::iceberg::format::cell::{cells, patched};
use crate::iceberg::index::{self, Entries, Part, failed, id_in, ids_under, with_id};
use crate::iceberg::workspace::Workspace;

/// Roughly what a patch takes in its map beside its cells.
const PATCH_OVERHEAD: usize = 80;
const MOST_DEFERRED: usize = 8192;
/// For fewer keys, a cursor costs more than it saves.
const FEWEST_FOR_CURSOR: usize = 8;

/// Its changes are complete only after [`finish`](Self::finish).
pub struct Editor<'a> {
    pub(super) set: &'a mut RowSet,
    work: &'a Workspace,
    /// A unique key maps to its row's id. Other keys have the id appended, so that equal rows stay apart.
    keys: Entries<'a>,
    links: Option<Entries<'a>>,
    key: Vec<u8>,
    partition: Vec<u8>,
    /// Keys that are not indexed yet: their concatenated bytes, and each key's end offset and row id.
    deferred: (Vec<u8>, Vec<(usize, u64)>),
}

impl RowSet {
    pub fn edit<'a>(&'a mut self, work: &'a Workspace) -> Result<Editor<'a>, Error> {
        Ok(Editor {
            keys: work.index.part(self.number, Part::Keys)?,
            links: self
                .links
                .as_ref()
                .map(|_| work.index.part(self.number, Part::Links))
                .transpose()?,
            set: self,
            work,
            key: Vec::new(),
            partition: Vec::new(),
            deferred: Default::default(),
        })
    }
}

impl Editor<'_> {
    pub fn rows(&self) -> &RowSet {
        self.set
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.index_deferred()
    }

    /// Adds a whole row in the place of any with its unique key.
    #[inline]
    pub fn insert(&mut self, row: &[u8]) -> Result<(), Error> {
        let set = &mut *self.set;
        let id = set.next_id;
        set.next_id += 1;
        set.shape.write_partition(row, &mut self.partition);
        set.staging
            .push(&self.work.index, set.number, &self.partition, id, row)?;
        self.work.note_buffered(row.len());
        self.index(id, row)
    }

    /// Makes a row findable. One whose key is NULL is from before DDL, and waits for a copy to remove it.
    #[inline]
    pub(super) fn index(&mut self, id: u64, row: &[u8]) -> Result<(), Error> {
        if let Some((links, entries)) = self.set.links.as_mut().zip(self.links.as_mut()) {
            links.add(entries, id, row)?;
        }
        if self.set.shape.write_key(row, &mut self.key) {
            let (keys, ends) = &mut self.deferred;
            keys.extend_from_slice(&self.key);
            if !self.set.shape.key.is_unique {
                keys.extend(id.to_be_bytes());
            }
            ends.push((keys.len(), id));
        }
        if self.deferred.1.len() < MOST_DEFERRED {
            Ok(())
        } else {
            self.index_deferred()
        }
    }

    fn index_deferred(&mut self) -> Result<(), Error> {
        let (mut keys, mut ends) = std::mem::take(&mut self.deferred);
        let starts = [0].into_iter().chain(ends.iter().map(|it| it.0));
        let mut entries = starts
            .zip(&ends)
            .map(|(start, &(end, id))| (&keys[start..end], id.to_be_bytes()))
            .peekable();
        // Rising keys that the index lacks, as a snapshot has them, go in many times faster through a cursor.
        if let Some((first, _)) = entries.peek().filter(|_| ends.len() >= FEWEST_FOR_CURSOR) {
            let mut cursor = self
                .keys
                .lower_bound_mut(Bound::Included(*first))
                .map_err(failed)?;
            while let Some((key, id)) = entries.peek() {
                match cursor.insert_before(*key, &id[..]) {
                    Ok(()) => drop(entries.next()),
                    Err(CursorError::UnorderedKey) => break,
                    Err(why) => return Err(failed(why)),
                }
            }
            cursor.close().map_err(failed)?;
        }
        for (key, id) in entries {
            let replaced = self
                .keys
                .insert(key, &id[..])
                .map_err(failed)?
                .map(|it| id_in(it.value()));
            replaced
                .filter(|old| *old != u64::from_be_bytes(id))
                .map_or(Ok(()), |old| self.delete(old))?;
        }
        keys.clear();
        ends.clear();
        self.deferred = (keys, ends);
        Ok(())
    }

    /// Takes a row's key out of the index, and gives its id. Among equal rows it picks `known`, if that is given.
    pub fn take(&mut self, row: &[u8], known: Option<u64>) -> Result<Option<u64>, Error> {
        self.index_deferred()?;
        if !self.set.shape.write_key(row, &mut self.key) {
            return Ok(known);
        }
        if self.set.shape.key.is_unique {
            let id = self
                .keys
                .remove(&self.key[..])
                .map_err(failed)?
                .map(|it| id_in(it.value()));
            return Ok(id.filter(|it| *it >= self.set.floor));
        }
        let id = ids_under(&self.keys, &self.key, known.unwrap_or(self.set.floor), 1)?.pop();
        id.iter()
            .try_for_each(|&id| index::remove(&mut self.keys, &with_id(&self.key, id)))?;
        Ok(id)
    }

    /// Marks a row as deleted. Its key must already be out of the index.
    pub fn delete(&mut self, id: u64) -> Result<(), Error> {
        let set = &mut *self.set;
        let is_staged = set.staging.first_id.is_some_and(|first| id >= first);
        if is_staged {
            &mut set.staging.dead
        } else {
            &mut set.dead
        }
        .insert(id);
        self.work.note_buffered(size_of::<u16>());
        set.patches.remove(&id);
        self.unlink(id).map(drop)
    }

    fn unlink(&mut self, id: u64) -> Result<Option<Vec<u8>>, Error> {
        let links = self.set.links.as_ref().zip(self.links.as_mut());
        links.map_or(Ok(None), |(links, entries)| links.remove(entries, id))
    }

    /// Gives some of a row's cells new values. `known` is what was taken from the index.
    pub fn patch(&mut self, id: u64, known: &[u8], cells: &[u8]) -> Result<(), Error> {
        let earlier = self.set.patches.remove(&id);
        self.set.patches.insert(
            id,
            earlier.map_or_else(|| cells.to_vec(), |it| patched(&it, cells)),
        );
        self.set.patch_bytes += cells.len() + PATCH_OVERHEAD;
        self.work.note_buffered(cells.len() + PATCH_OVERHEAD);
        let carried = self.unlink(id)?;
        self.index(id, &patched(carried.as_deref().unwrap_or(known), cells))
    }

    /// The next rows from the id `first` on that have these values in the columns of a search.
    pub fn referring(
        &mut self,
        search: usize,
        values: &[u8],
        first: u64,
        most: usize,
    ) -> Result<Vec<u64>, Error> {
        self.index_deferred()?;
        let prefix = self
            .set
            .links
            .as_ref()
            .and_then(|it| it.prefix(search, cells(values)));
        prefix
            .zip(self.links.as_ref())
            .map_or(Ok(Vec::new()), |(prefix, entries)| {
                ids_under(entries, &prefix, first, most)
            })
    }

    /// The cells that cascades need of a row. `None` if it is gone.
    pub fn carried(&mut self, id: u64) -> Result<Option<Vec<u8>>, Error> {
        self.index_deferred()?;
        self.links
            .as_ref()
            .map_or(Ok(None), |entries| Links::row(entries, id))
    }
}
