//! Runs of rows, copied out of the reader so that another thread can decode them.

use std::ops::Range;
use std::sync::Arc;

use binspool_types::change::{Changes, Content, Ordinal, Transaction};
use binspool_types::error::ChangeError;
use binspool_types::row::{RowOp, RowsHead};
use binspool_types::value::{RowBuffers, RowData, Rows, TableDecoder};

use super::entry::{Entry, locate};
use crate::storage::Address;

/// What a batch holds when it is full. One record can take it past that.
const FULL_WEIGHT: usize = 96 << 10;
/// Roughly what a decoder takes for a column. A batch may be all that keeps a decoder alive.
const COLUMN_WEIGHT: usize = 256;

#[derive(Default)]
pub struct RowBatch {
    transactions: Vec<Transaction>,
    runs: Vec<CopiedRun>,
    bytes: Vec<u8>,
    weight: usize,
}

struct CopiedRun {
    /// An index into the batch's transactions.
    transaction: usize,
    table: Arc<TableDecoder>,
    address: Address,
    ordinal: Ordinal,
    /// Without its bitmaps.
    head: RowsHead<'static>,
    /// The two bitmaps and the rows, within the batch's bytes.
    parts: [Range<usize>; 3],
}

impl RowBatch {
    /// The size of an entry's rows, if a batch can take them.
    pub fn size_of(entry: &Entry<'_>) -> Option<usize> {
        copyable(entry).map(|(_, bytes)| bytes.len())
    }

    pub fn is_full(&self) -> bool {
        self.weight >= FULL_WEIGHT
    }

    /// Takes an entry that has a [`size_of`](Self::size_of), and says whether it did.
    pub fn add(&mut self, entry: &Entry<'_>) -> bool {
        let Some((&Rows { table, head, .. }, rows)) = copyable(entry) else {
            return false;
        };
        self.weight += rows.len() + 2 * head.first_columns.len() + size_of::<CopiedRun>();
        if self
            .runs
            .last()
            .is_none_or(|run| !Arc::ptr_eq(&run.table, table))
        {
            self.weight += table.layout.columns.len() * COLUMN_WEIGHT;
        }
        let transaction = entry.changes.transaction;
        if self.transactions.last() != Some(transaction) {
            self.weight += size_of::<Transaction>();
            self.transactions.push(transaction.clone());
        }
        let parts = [head.first_columns, head.second_columns, rows].map(|part| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        });
        self.runs.push(CopiedRun {
            transaction: self.transactions.len() - 1,
            table: Arc::clone(table),
            address: entry.address,
            ordinal: entry.changes.ordinal,
            head: RowsHead {
                first_columns: &[],
                second_columns: &[],
                ..*head
            },
            parts,
        });
        true
    }

    /// Hands over the changes as the reader did, and empties the batch.
    pub fn drain(
        &mut self,
        buffers: &mut RowBuffers,
        mut visitor: impl FnMut(&mut Changes<'_>) -> Result<(), ChangeError>,
    ) -> Result<(), ChangeError> {
        let result = self.runs.drain(..).try_for_each(|run| {
            let [first_columns, second_columns, rows] = run.parts.map(|part| &self.bytes[part]);
            let head = RowsHead {
                first_columns,
                second_columns,
                ..run.head
            };
            let changes = &mut Changes {
                transaction: &self.transactions[run.transaction],
                ordinal: run.ordinal,
                content: Content::Rows(Rows::new(
                    &run.table,
                    &head,
                    RowData::InMemory(rows),
                    buffers,
                )),
            };
            visitor(changes).map_err(locate(run.address))
        });
        self.transactions.clear();
        self.bytes.clear();
        self.weight = 0;
        result
    }
}

fn copyable<'a, 'b>(entry: &'a Entry<'b>) -> Option<(&'a Rows<'b>, &'b [u8])> {
    match &entry.changes.content {
        // Applying JSON diffs takes megabytes, which only one thread may spend.
        Content::Rows(rows) if rows.head.op != RowOp::PartialUpdate => {
            Some((rows, rows.encoded()?))
        }
        _ => None,
    }
}
