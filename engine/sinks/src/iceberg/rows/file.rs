//! A data file, with the ids of its rows.

use binspool_types::error::Error;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::iceberg::format::manifest::DataFile;
use crate::iceberg::index::{self, Index, Part, with_id};

#[derive(Clone, Serialize, Deserialize)]
pub struct RowFile {
    pub data: DataFile,
    /// The lowest and the highest id. No other file of the set has the same lowest.
    pub ids: [u64; 2],
    pub dead_count: u64,
    /// The file that holds all of its deletes. `None` if it has none, or if that file is out of date.
    pub deletes: Option<DataFile>,
}

impl RowFile {
    pub fn new(
        index: &Index,
        set: u64,
        data: DataFile,
        mut ids: RoaringTreemap,
    ) -> Result<Self, Error> {
        let file = Self {
            data,
            ids: [ids.min(), ids.max()].map(Option::unwrap_or_default),
            dead_count: 0,
            deletes: None,
        };
        index
            .set_bitmap(set, &file.key(b"ids"), &mut ids)
            .map(|()| file)
    }

    fn key(&self, kind: &[u8]) -> Vec<u8> {
        with_id(kind, self.ids[0])
    }

    pub fn live_count(&self) -> u64 {
        (self.data.rows as u64).saturating_sub(self.dead_count)
    }

    pub fn may_have(&self, ids: &RoaringTreemap) -> bool {
        ids.range_cardinality(self.ids[0]..=self.ids[1]) > 0
    }

    pub fn all_ids(&self, index: &Index, set: u64) -> Result<RoaringTreemap, Error> {
        index.bitmap(set, &self.key(b"ids"))
    }

    pub fn dead_ids(&self, index: &Index, set: u64) -> Result<RoaringTreemap, Error> {
        match self.dead_count {
            0 => Ok(RoaringTreemap::new()),
            _ => index.bitmap(set, &self.key(b"dead")),
        }
    }

    /// Deletes those of `ids` that it has.
    pub fn delete(&mut self, index: &Index, set: u64, ids: &RoaringTreemap) -> Result<(), Error> {
        if !self.may_have(ids) {
            return Ok(());
        }
        let mut dead = (self.all_ids(index, set)? & ids) | self.dead_ids(index, set)?;
        if dead.len() > self.dead_count {
            (self.dead_count, self.deletes) = (dead.len(), None);
            index.set_bitmap(set, &self.key(b"dead"), &mut dead)?;
        }
        Ok(())
    }

    pub fn forget(&self, index: &Index, set: u64) -> Result<(), Error> {
        let mut bitmaps = index.part(set, Part::Bitmaps)?;
        [&b"ids"[..], b"dead"]
            .iter()
            .try_for_each(|kind| index::remove(&mut bitmaps, &self.key(kind)))
    }
}

/// Yields `(position, id)` for each id in `chosen`. The position is its rank in `all`.
pub fn positions<'a>(
    all: &'a RoaringTreemap,
    chosen: &'a RoaringTreemap,
) -> Box<dyn Iterator<Item = (u64, u64)> + 'a> {
    // A rank costs about as much as stepping over this many ids.
    const RANK_COST: u64 = 64;
    if chosen.len() * RANK_COST < all.len() {
        return Box::new(chosen.iter().map(|id| (all.rank(id).saturating_sub(1), id)));
    }
    let mut chosen = chosen.iter().peekable();
    Box::new(
        (0..)
            .zip(all)
            .filter(move |(_, id)| chosen.next_if_eq(id).is_some()),
    )
}
