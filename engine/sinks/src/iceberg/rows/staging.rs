//! Rows that wait for their data file, by partition. All but the latest are in the index's store.

use std::collections::BTreeMap;

use binspool_types::error::Error;
use redb::ReadableTable;
use roaring::RoaringTreemap;

use crate::iceberg::format::parquet_reader::EachRow;
use crate::iceberg::index::{self, Index, Part};

/// Just under a size that the store allocates.
const CHUNK_BYTES: usize = (1 << 20) - 4096;
const HEADER: usize = 12;

#[derive(Default)]
pub struct Staging {
    pub partitions: BTreeMap<Vec<u8>, StagedRows>,
    pub bytes: u64,
    pub count: u64,
    /// The lowest id, if it has rows.
    pub first_id: Option<u64>,
    /// The rows that a later change has deleted or replaced.
    pub dead: RoaringTreemap,
}

#[derive(Clone, Default)]
pub struct StagedRows {
    /// The lowest and the highest id of each chunk in the store.
    chunks: Vec<[u64; 2]>,
    /// The next chunk. Each row follows its id and its length.
    tail: Vec<u8>,
    tail_ids: [u64; 2],
}

impl Staging {
    #[inline]
    pub fn push(
        &mut self,
        index: &Index,
        set: u64,
        partition: &[u8],
        id: u64,
        row: &[u8],
    ) -> Result<(), Error> {
        self.first_id.get_or_insert(id);
        (self.bytes, self.count) = (self.bytes + row.len() as u64, self.count + 1);
        let rows = match self.partitions.get_mut(partition) {
            Some(rows) => rows,
            None => self.partitions.entry(partition.to_vec()).or_default(),
        };
        if rows.tail.len() + HEADER + row.len() > CHUNK_BYTES {
            rows.spill(index, set)?;
        }
        rows.tail_ids = [
            if rows.tail.is_empty() {
                id
            } else {
                rows.tail_ids[0]
            },
            id,
        ];
        rows.tail.extend(id.to_le_bytes());
        rows.tail.extend((row.len() as u32).to_le_bytes());
        rows.tail.extend_from_slice(row);
        Ok(())
    }

    pub fn memory(&self) -> usize {
        self.partitions.values().map(|it| it.tail.capacity()).sum()
    }

    /// Leaves no row in memory.
    pub fn spill(&mut self, index: &Index, set: u64) -> Result<(), Error> {
        for rows in self.partitions.values_mut() {
            rows.spill(index, set)?;
            rows.tail = Vec::new();
        }
        Ok(())
    }
}

impl StagedRows {
    fn spill(&mut self, index: &Index, set: u64) -> Result<(), Error> {
        if !self.tail.is_empty() {
            index::put(
                &mut index.part(set, Part::Staged)?,
                &self.tail_ids[0].to_be_bytes(),
                &self.tail,
            )?;
            self.chunks.push(self.tail_ids);
            self.tail.clear();
        }
        Ok(())
    }

    /// Hands over the rows in the order of their ids. With `only`, it passes over chunks that have none of those.
    pub fn scan(
        &self,
        index: &Index,
        set: u64,
        only: Option<&RoaringTreemap>,
        each: EachRow<'_>,
    ) -> Result<(), Error> {
        let mut chunk = Vec::new();
        for &[first, last] in &self.chunks {
            if only.is_none_or(|ids| ids.range_cardinality(first..=last) > 0) {
                // `each` may stage rows, so the part must not stay open.
                let chunks = index.part(set, Part::Staged)?;
                let stored = chunks
                    .get(&first.to_be_bytes()[..])
                    .map_err(index::failed)?
                    .ok_or_else(|| index::failed("staged rows are missing"))?;
                stored.value().clone_into(&mut chunk);
                drop(stored);
                drop(chunks);
                split(&chunk, each)?;
            }
        }
        split(&self.tail, each)
    }
}

fn split(mut chunk: &[u8], each: EachRow<'_>) -> Result<(), Error> {
    while let Some((id, rest)) = chunk.split_first_chunk() {
        let row = rest
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (row, rest) = row.ok_or_else(|| index::failed("a staged row is cut off"))?;
        each(u64::from_le_bytes(*id), row)?;
        chunk = rest;
    }
    Ok(())
}
