//! Inspects the few rows whose values binspool may not know: doubtful labels, and JSON edits without a document.

use binspool_mysql::binlog::RowsStart;
use binspool_mysql::schema::LabelDoubt;
use binspool_types::bytes::{bit, little_endian};
use binspool_types::error::Malformed;
use binspool_types::row::{Encoding, Outline, Presence, RowOp, RowShape, RowWalker, Visitor};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RowProblem {
    /// A row uses a label that is in doubt, for this reason.
    DoubtfulLabel(String),
    /// A row holds edits of a JSON document, and not the document.
    EditsAlone,
}

#[derive(Default)]
pub(crate) struct RowGuard {
    shape: RowShape,
    walker: RowWalker,
    watched: Watched,
}

#[derive(Default)]
struct Watched {
    cells: Vec<DoubtfulCell>,
    /// Among the table's JSON columns, those that only the after image holds.
    lone_documents: Vec<usize>,
    /// What has come of the current cell, and of the current row's bitmap of JSON columns.
    value: Vec<u8>,
    json_bitmap: Vec<u8>,
    problem: Option<RowProblem>,
}

struct DoubtfulCell {
    /// Whether it is in the second image, and its index there.
    place: (bool, usize),
    encoding: Encoding,
    doubt: LabelDoubt,
}

impl RowGuard {
    pub fn skip(&mut self) {
        self.watched.cells.clear();
        self.watched.lone_documents.clear();
    }

    #[inline]
    pub fn start(&mut self, table: &Outline<'_>, doubts: &[LabelDoubt], rows: &RowsStart<'_>) {
        self.skip();
        if doubts.is_empty() && rows.op != RowOp::PartialUpdate {
            return;
        }
        self.watched = Watched::default();
        for (is_second, present) in [(false, rows.first_columns), (true, rows.second_columns)] {
            let held = doubts.iter().filter(|doubt| bit(present, doubt.column));
            self.watched.cells.extend(held.map(|doubt| DoubtfulCell {
                place: (
                    is_second,
                    (0..doubt.column).filter(|&at| bit(present, at)).count(),
                ),
                encoding: table.columns[doubt.column].0,
                doubt: doubt.clone(),
            }));
        }
        if rows.op == RowOp::PartialUpdate {
            let documents = (0..table.columns.len())
                .filter(|&at| matches!(table.columns[at].0, Encoding::Json { .. }));
            let is_lone = |at: usize| {
                table.columns[at].1 == Presence::Shown
                    && bit(rows.second_columns, at)
                    && !bit(rows.first_columns, at)
            };
            let lone = documents.enumerate().filter(|&(_, at)| is_lone(at));
            self.watched.lone_documents.extend(lone.map(|(nth, _)| nth));
        }
        self.shape
            .set_outline(table, rows.op, rows.first_columns, rows.second_columns);
        self.walker.reset();
    }

    /// After a problem, the rest of the event is not inspected.
    #[inline]
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<Option<RowProblem>, Malformed> {
        while !bytes.is_empty() && self.is_watching() {
            if self
                .walker
                .walk(&self.shape, &mut bytes, &mut self.watched)?
            {
                self.watched.json_bitmap.clear();
            }
            if self.watched.problem.is_some() {
                self.skip();
                return Ok(self.watched.problem.take());
            }
        }
        Ok(None)
    }

    fn is_watching(&self) -> bool {
        !self.watched.cells.is_empty() || !self.watched.lone_documents.is_empty()
    }
}

impl Visitor for Watched {
    fn value(&mut self, in_second_image: bool, nth: usize, piece: &[u8]) {
        let Some(cell) = self
            .cells
            .iter()
            .find(|cell| cell.place == (in_second_image, nth))
        else {
            return;
        };
        let (Encoding::Enum { bytes } | Encoding::Set { bytes }) = cell.encoding else {
            return;
        };
        self.value.extend_from_slice(piece);
        if self.value.len() < bytes.into() {
            return;
        }
        let labels = &cell.doubt.labels;
        let is_used = match cell.encoding {
            Encoding::Set { .. } => labels.iter().any(|&label| bit(&self.value, label)),
            _ => (little_endian(&self.value) as usize)
                .checked_sub(1)
                .is_some_and(|label| labels.binary_search(&label).is_ok()),
        };
        self.value.clear();
        if is_used {
            self.problem = Some(RowProblem::DoubtfulLabel(cell.doubt.why.clone()));
        }
    }

    fn json_bitmap(&mut self, piece: &[u8]) {
        self.json_bitmap.extend_from_slice(piece);
        if self
            .lone_documents
            .iter()
            .any(|&nth| bit(&self.json_bitmap, nth))
        {
            self.problem.get_or_insert(RowProblem::EditsAlone);
        }
    }
}
