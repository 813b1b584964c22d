//! The decoders of the tables that a reader has met: compiled once for each record of columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_types::filter::Filter;
use binspool_types::hash::FixedHashMap;
use binspool_types::row::{TableLayout, TableName};
use binspool_types::value::TableDecoder;

use super::ReadOptions;
use crate::disk::Disk;
use crate::storage::{Address, FrameReader, LogFailure, LogId, RecordKind, RowsRecord, columns};

/// Roughly how much the decoders may take before they are dropped: enough for 20,000 tables of a few shapes.
const CACHE_BYTES: usize = 20 << 20;
/// These estimates include what a consumer caches in a decoder's memos.
const BYTES_PER_DECODER: usize = 496;
const BYTES_PER_COLUMN: usize = 384;
const BYTES_PER_TABLE: usize = 128;
/// The three numbers that come before the names in a key.
const KEY_HEAD: usize = 24;
const READ_SIZE: usize = 8 << 10;

pub(super) struct DecoderCache {
    /// The cache has its own window, so that a look back does not move the reader's.
    frames: FrameReader,
    hidden_parents: bool,
    /// The index of the decoder of some table that has the columns at each address.
    models: BTreeMap<Address, usize>,
    /// Indexes into `decoders`, by the address of the columns and the table's name.
    by_table: FixedHashMap<Box<[u8]>, usize>,
    /// `None` for a table that the filter leaves out.
    decoders: Vec<Option<Arc<TableDecoder>>>,
    /// The last key that was looked up.
    key: Vec<u8>,
    /// That key's address, the length of its database's name, and its index into `decoders`.
    last: Option<(Address, usize, usize)>,
    bytes: usize,
    /// How many decoders stay when the cache is full, and their bytes. Tables that are written in turn
    /// would otherwise all be dropped before their next row.
    kept: (usize, usize),
    /// The segment of the newest record of columns.
    segment: u64,
}

impl DecoderCache {
    pub fn new(log_id: LogId, options: &ReadOptions) -> Self {
        Self {
            frames: FrameReader::new(log_id, options.read_size.min(READ_SIZE)),
            hidden_parents: options.hidden_parents,
            models: BTreeMap::new(),
            by_table: FixedHashMap::default(),
            decoders: Vec::new(),
            key: Vec::new(),
            last: None,
            bytes: 0,
            kept: (0, 0),
            segment: 0,
        }
    }

    #[inline]
    pub fn get(
        &mut self,
        disk: &mut dyn Disk,
        rows: &RowsRecord<'_>,
        committed: Address,
        filter: &Filter,
    ) -> Result<Option<&Arc<TableDecoder>>, LogFailure> {
        let [db, table] = rows.name.unwrap_or_default().map(str::as_bytes);
        // Both passes over a small transaction ask for the same table.
        if let Some((address, db_length, index)) = self.last
            && (address, db_length) == (rows.table, db.len())
            && self.key.ends_with(table)
            && self.key[KEY_HEAD..].starts_with(db)
            && self.key.len() == KEY_HEAD + db.len() + table.len()
        {
            return Ok(self.decoders[index].as_ref());
        }
        self.last = None;
        self.key.clear();
        for number in [rows.table.segment, rows.table.offset, db.len() as u64] {
            self.key.extend(number.to_le_bytes());
        }
        self.key.extend_from_slice(db);
        self.key.extend_from_slice(table);
        let index = match self.by_table.get(&self.key[..]) {
            Some(&index) => index,
            None => self.add(disk, rows, committed, filter)?,
        };
        self.last = Some((rows.table, db.len(), index));
        Ok(self.decoders[index].as_ref())
    }

    #[cold]
    fn add(
        &mut self,
        disk: &mut dyn Disk,
        rows: &RowsRecord<'_>,
        committed: Address,
        filter: &Filter,
    ) -> Result<usize, LogFailure> {
        // Each segment repeats the columns that it needs, so older decoders are seldom used again.
        if rows.table.segment > self.segment {
            (self.kept, self.segment) = ((0, 0), rows.table.segment);
            self.drop_newest();
        } else if self.bytes > CACHE_BYTES {
            self.drop_newest();
        } else if self.bytes <= CACHE_BYTES - CACHE_BYTES / 8 {
            self.kept = (self.decoders.len(), self.bytes);
        }
        let model = self
            .models
            .get(&rows.table)
            .and_then(|&index| self.decoders[index].as_ref());
        let name = rows.name.map(|[db, table]| TableName::new(db, table));
        let decoder = match (name, model) {
            (Some(name), _) if !self.hidden_parents && !filter.captures(&name) => None,
            (Some(name), Some(model))
                if model
                    .layout
                    .cascades
                    .as_ref()
                    .is_none_or(|it| it.is_unknown) =>
            {
                filter
                    .captures(&name)
                    .then(|| Arc::new(model.for_table(name)))
            }
            (name, _) => {
                self.frames.set_limit(committed);
                let layout = self.read_layout(disk, rows.table, name)?;
                let texts = layout
                    .columns
                    .iter()
                    .map(|it| 4 * (it.name.len() + it.declared.len()));
                self.bytes += layout.columns.len() * BYTES_PER_COLUMN + texts.sum::<usize>();
                self.bytes += layout
                    .cascades
                    .as_ref()
                    .map_or(0, |it| it.references.len() * BYTES_PER_COLUMN);
                let lineage = layout.details.lineage();
                self.bytes += (lineage.tables.len() + lineage.columns.len()) * BYTES_PER_TABLE;
                let decoder = self
                    .admit(layout, filter)
                    .map(|layout| Arc::new(TableDecoder::new(layout)));
                if decoder.is_some() {
                    self.models.insert(rows.table, self.decoders.len());
                }
                decoder
            }
        };
        self.bytes += BYTES_PER_TABLE
            + self.key.len()
            + decoder
                .as_ref()
                .map_or(0, |_| BYTES_PER_DECODER + 2 * self.key.len());
        self.by_table
            .insert(self.key[..].into(), self.decoders.len());
        self.decoders.push(decoder);
        Ok(self.decoders.len() - 1)
    }

    fn admit(&self, mut layout: TableLayout, filter: &Filter) -> Option<TableLayout> {
        if filter.captures(&layout.name) && !layout.is_hidden() {
            return Some(layout);
        }
        let cascades = Arc::make_mut(layout.cascades.as_mut().filter(|_| self.hidden_parents)?);
        cascades.is_hidden = true;
        let reaches = cascades
            .references
            .iter()
            .any(|it| it.is_captured && filter.captures(&it.child));
        reaches.then_some(layout)
    }

    fn drop_newest(&mut self) {
        let count;
        (count, self.bytes) = self.kept;
        self.decoders.truncate(count);
        self.models.retain(|_, index| *index < count);
        self.by_table.retain(|_, index| *index < count);
    }

    fn read_layout(
        &mut self,
        disk: &mut dyn Disk,
        address: Address,
        name: Option<TableName>,
    ) -> Result<TableLayout, LogFailure> {
        let Some(name) = name else {
            let frame = self.frames.expect(disk, address, RecordKind::Table)?;
            return Ok(self.frames.json(disk, &frame)?.0);
        };
        let frame = self.frames.expect(disk, address, RecordKind::Columns)?;
        let (bytes, _) = self.frames.record(disk, &frame)?;
        columns::decode(bytes, name).map_err(LogFailure::at(address))
    }
}
