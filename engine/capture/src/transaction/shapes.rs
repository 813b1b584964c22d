//! The columns of the captured tables that rows have come for. Tables that are alike share one shape.
//!
//! All shapes lie in a few shared vectors. An allocation for each would fragment the heap, among the
//! large blocks that resolving a table frees, to three times what it holds.

use std::sync::Arc;

use binspool_log::storage::{Address, columns};
use binspool_mysql::schema::{LabelDoubt, Resolved};
use binspool_types::row::{Cascades, Encoding, Outline, Presence};

#[derive(Default)]
pub(super) struct Shapes {
    entries: Vec<ShapeEntry>,
    bytes: Vec<u8>,
    columns: Vec<(Encoding, Presence)>,
    keys: Vec<usize>,
}

struct ShapeEntry {
    mapped: VecRange,
    record: VecRange,
    columns: VecRange,
    key: VecRange,
    doubts: Box<[LabelDoubt]>,
    cascades: Option<Arc<Cascades>>,
    has_excluded_columns: bool,
    stored_at: Option<Address>,
}

pub(super) struct TableShape<'a> {
    pub outline: Outline<'a>,
    pub doubts: &'a [LabelDoubt],
    pub has_excluded_columns: bool,
    pub cascades: Option<&'a Cascades>,
    /// The payload of its `Columns` record.
    pub record: &'a [u8],
}

impl Shapes {
    /// `mapped` is the table map after the names. Returns the shape's index.
    pub fn push(&mut self, mapped: &[u8], Resolved { layout, doubts }: Resolved) -> usize {
        let outline = layout.outline();
        self.entries.push(ShapeEntry {
            mapped: VecRange::append(&mut self.bytes, mapped),
            record: VecRange::append(&mut self.bytes, &columns::encode(&layout)),
            columns: VecRange::append(&mut self.columns, &outline.columns),
            key: VecRange::append(&mut self.keys, outline.key),
            doubts: doubts.into(),
            has_excluded_columns: layout
                .columns
                .iter()
                .any(|it| it.presence == Presence::Excluded),
            cascades: layout.cascades.clone(),
            stored_at: None,
        });
        self.entries.len() - 1
    }

    #[inline]
    pub fn get(&self, index: usize) -> TableShape<'_> {
        let entry = &self.entries[index];
        TableShape {
            outline: Outline {
                columns: entry.columns.of(&self.columns).into(),
                key: entry.key.of(&self.keys),
            },
            doubts: &entry.doubts,
            has_excluded_columns: entry.has_excluded_columns,
            cascades: entry.cascades.as_deref(),
            record: entry.record.of(&self.bytes),
        }
    }

    pub fn is_for(&self, index: usize, mapped: &[u8]) -> bool {
        self.entries[index].mapped.of(&self.bytes) == mapped
    }

    /// Where the log holds the shape's `Columns` record.
    #[inline]
    pub fn stored_at(&mut self, index: usize) -> &mut Option<Address> {
        &mut self.entries[index].stored_at
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.entries)
            + self.bytes.len()
            + size_of_val(&*self.columns)
            + size_of_val(&*self.keys)
    }
}

/// A part of a shared vector. The caches are dropped long before one has 2^32 items.
#[derive(Clone, Copy)]
pub(super) struct VecRange {
    start: u32,
    length: u32,
}

impl VecRange {
    pub fn append<T: Copy>(all: &mut Vec<T>, items: &[T]) -> Self {
        let (start, length) = (all.len() as u32, items.len() as u32);
        all.extend_from_slice(items);
        Self { start, length }
    }

    #[inline]
    pub fn of<T>(self, all: &[T]) -> &[T] {
        &all[self.start as usize..][..self.length as usize]
    }
}
