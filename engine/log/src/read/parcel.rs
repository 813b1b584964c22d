//! Runs of rows, copied out of the reader so that another thread can render them.

use std::ops::Range;
use std::sync::Arc;

use binspool_formats::{Output, Renderer, TablePlan};
use binspool_types::change::{Ordinal, RenderError, RowsHead, Transaction};
use binspool_types::row::RowOp;

use super::changes::{Changes, Content};
use crate::storage::{Address, LogFailure};

/// What a parcel holds when it is full. One record can take it past that.
const FULL_WEIGHT: usize = 96 << 10;
/// Roughly what a plan takes for a column. A parcel may be all that keeps a plan alive.
const COLUMN_WEIGHT: usize = 256;

#[derive(Default)]
pub struct Parcel {
    runs: Vec<Run>,
    bytes: Vec<u8>,
    weight: usize,
}

struct Run {
    /// Set for the first run of a transaction in the parcel.
    transaction: Option<Transaction>,
    txn: u64,

    plan: Arc<TablePlan>,
    address: Address,
    ordinal: Ordinal,
    /// Without its bitmaps.
    head: RowsHead<'static>,
    /// The two bitmaps and the rows, within the parcel's bytes.
    parts: [Range<usize>; 3],
}

impl Changes<'_> {
    /// The size of the rows, if they can go into a parcel.
    pub fn parcel_size(&self) -> Option<usize> {
        match self.content {
            // Applying JSON diffs takes megabytes, which only one thread may spend.
            Content::Rows(_, head, _) if head.op == RowOp::PartialUpdate => None,
            Content::Rows(..) if self.renderer.is_stateless() => {
                self.stored_rows().map(<[u8]>::len)
            }
            _ => None,
        }
    }
}

impl Parcel {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.weight >= FULL_WEIGHT
    }

    /// Takes changes that have a [`Changes::parcel_size`], and says whether it did.
    pub fn add(&mut self, changes: &Changes<'_>) -> bool {
        let (Some(size), &Content::Rows(plan, head, rows)) =
            (changes.parcel_size(), &changes.content)
        else {
            return false;
        };
        let (previous, txn) = (self.runs.last(), changes.transaction.txn);
        self.weight += size + 2 * head.first_columns.len() + size_of::<Run>();
        if previous.is_none_or(|run| !Arc::ptr_eq(&run.plan, plan)) {
            self.weight += plan.layout().columns.len() * COLUMN_WEIGHT;
        }
        let is_new = previous.is_none_or(|run| run.txn != txn);
        let parts = [head.first_columns, head.second_columns, rows].map(|part| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        });
        self.runs.push(Run {
            transaction: is_new.then(|| changes.transaction.clone()),
            txn,

            plan: Arc::clone(plan),
            address: changes.address,
            ordinal: changes.ordinal,
            head: RowsHead {
                first_columns: &[],
                second_columns: &[],
                ..*head
            },
            parts,
        });
        true
    }

    /// Writes what the reader would have, given a renderer with its options, and empties the parcel.
    pub fn render(
        &mut self,
        renderer: &mut Renderer,
        out: &mut Output<'_>,
    ) -> Result<(), RenderError> {
        let rendered = self.runs.drain(..).try_for_each(|run| {
            if let Some(transaction) = &run.transaction {
                renderer.begin(transaction);
            }

            let [first_columns, second_columns, rows] = run.parts.map(|part| &self.bytes[part]);
            let head = RowsHead {
                first_columns,
                second_columns,
                ..run.head
            };
            match renderer.rows(&run.plan, &head, rows, run.ordinal, out) {
                Err(RenderError::Malformed(why)) => {
                    Err(LogFailure::Unsound(run.address, why).into())
                }
                result => result,
            }
        });
        self.bytes.clear();
        self.weight = 0;
        rendered
    }
}
