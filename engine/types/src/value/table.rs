//! What the decoder works out about a table before its first row.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::decode::ValueType;
use crate::row::{Encoding, TableLayout, TableName, Width};

pub struct TableDecoder {
    pub layout: TableLayout,
    /// Shared by the tables that have the same columns and key.
    pub columns: Arc<ColumnDecoders>,
    pub memo: Memo,
    /// The same for the reader's rules, which come before that consumer.
    pub rules_memo: Memo,
    /// The table as a feed's records name it, if a rule has given it another name.
    pub renamed: Option<Arc<Self>>,
}

/// Each list is in the order of the layout's columns.
pub struct ColumnDecoders {
    pub types: Box<[ValueType]>,
    pub(super) widths: Box<[Width]>,
    pub(super) json_columns: Box<[usize]>,
    pub memo: Memo,
    pub rules_memo: Memo,
}

/// Room for what a reader's one consumer compiles for a table. The reader's cache of decoders then
/// bounds that memory too, and a run of rows needs no second lookup.
#[derive(Default)]
pub struct Memo(OnceLock<Box<dyn Any + Send + Sync>>);

impl TableDecoder {
    pub fn new(layout: TableLayout) -> Self {
        let encodings = layout.columns.iter().map(|column| column.encoding);
        let is_json =
            |(index, encoding)| matches!(encoding, Encoding::Json { .. }).then_some(index);
        let columns = ColumnDecoders {
            types: layout.columns.iter().map(ValueType::of).collect(),
            widths: encodings.clone().map(Encoding::width).collect(),
            json_columns: encodings.enumerate().filter_map(is_json).collect(),
            memo: Memo::default(),
            rules_memo: Memo::default(),
        };
        Self {
            layout,
            columns: Arc::new(columns),
            rules_memo: Memo::default(),
            renamed: None,
            memo: Memo::default(),
        }
    }

    /// The layout under the name that a feed's records have.
    pub fn shown(&self) -> &TableLayout {
        self.renamed.as_ref().map_or(&self.layout, |it| &it.layout)
    }

    /// The decoder of another table that has the same columns and key.
    #[must_use]
    pub fn for_table(&self, name: TableName) -> Self {
        let layout = TableLayout {
            name,
            columns: Arc::clone(&self.layout.columns),
            key: self.layout.key.clone(),
            cascades: self.layout.cascades.clone(),
            details: Arc::clone(&self.layout.details),
        };
        Self {
            layout,
            columns: Arc::clone(&self.columns),
            rules_memo: Memo::default(),
            renamed: None,
            memo: Memo::default(),
        }
    }
}

impl Memo {
    /// # Panics
    ///
    /// If an earlier call stored another type.
    #[inline]
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let stored = self.0.get_or_init(|| Box::new(make()));
        stored.downcast_ref().expect("a reader has one consumer")
    }
}
