//! What comes before each key and each value to tell its schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_types::print::Output;
use binspool_types::row::{ColumnLayout, TableLayout, TableName};

use super::records::RecordSchemas;

/// Each thread that renders has a cache, which starts over at this size.
const CACHE_BYTES: usize = 2 << 20;
const BYTES_PER_COLUMN: usize = 192;

/// The schema itself in JSON, or its id in Avro. Both are empty where records have no schema.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Preambles {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Preambles {
    pub fn of_json(schemas: &RecordSchemas) -> Self {
        Self {
            key: (schemas.key.as_ref()).map_or(Vec::new(), |it| it.json_preamble()),
            value: schemas.value.json_preamble(),
        }
    }

    /// Writes a JSON key or value behind its preamble.
    #[inline(always)]
    pub(crate) fn enclose<T>(
        preamble: &[u8],
        out: &mut Output,
        payload: impl FnOnce(&mut Output) -> T,
    ) -> T {
        if !preamble.is_empty() {
            out.bytes(preamble);
        }
        let result = payload(out);
        if !preamble.is_empty() {
            out.byte(b'}');
        }
        result
    }
}

/// The preambles of each table's latest layout.
#[derive(Default)]
pub struct PreambleCache {
    tables: BTreeMap<TableName, Cached>,
    bytes: usize,
}

struct Cached {
    columns: Arc<[ColumnLayout]>,
    key: Vec<usize>,
    preambles: Arc<Preambles>,
}

impl PreambleCache {
    pub fn get(&self, layout: &TableLayout) -> Option<Arc<Preambles>> {
        let known = self.tables.get(&layout.name)?;
        let is_alike =
            Arc::ptr_eq(&known.columns, &layout.columns) || known.columns == layout.columns;
        (is_alike && known.key == layout.key).then(|| Arc::clone(&known.preambles))
    }

    pub fn insert(&mut self, layout: &TableLayout, preambles: Preambles) -> Arc<Preambles> {
        if self.bytes > CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += preambles.key.len() + preambles.value.len();
        self.bytes += (layout.columns.len() + 1) * BYTES_PER_COLUMN;
        let preambles = Arc::new(preambles);
        let cached = Cached {
            columns: Arc::clone(&layout.columns),
            key: layout.key.clone(),
            preambles: Arc::clone(&preambles),
        };
        self.tables.insert(layout.name.clone(), cached);
        preambles
    }

    pub fn remove(&mut self, table: &TableName) {
        self.tables.remove(table);
    }
}
