//! Inspects the few rows whose values binspool may not know: doubtful labels, and JSON edits without a document.

use std::collections::VecDeque;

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
    /// At most one of each kind.
    problems: VecDeque<RowProblem>,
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
        self.watched.problems.clear();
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

    /// Returns the first problem in `bytes`, and [`Self::next_problem`] any other. An event gives each
    /// kind once: a caller may accept one kind, and must still learn of the other.
    #[inline]
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<Option<RowProblem>, Malformed> {
        while !bytes.is_empty() && self.is_watching() {
            if self
                .walker
                .walk(&self.shape, &mut bytes, &mut self.watched)?
            {
                self.watched.json_bitmap.clear();
            }
        }
        Ok(self.next_problem())
    }

    #[inline]
    pub fn next_problem(&mut self) -> Option<RowProblem> {
        self.watched.problems.pop_front()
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
            let why = cell.doubt.why.clone();
            self.problems.push_back(RowProblem::DoubtfulLabel(why));
            self.cells.clear();
        }
    }

    fn json_bitmap(&mut self, piece: &[u8]) {
        self.json_bitmap.extend_from_slice(piece);
        if self
            .lone_documents
            .iter()
            .any(|&nth| bit(&self.json_bitmap, nth))
        {
            self.problems.push_back(RowProblem::EditsAlone);
            self.lone_documents.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_label_is_found_after_edits_without_their_document() {
        let table = Outline {
            columns: vec![
                (Encoding::Enum { bytes: 1 }, Presence::Shown),
                (Encoding::Json { length_bytes: 1 }, Presence::Shown),
            ]
            .into(),
            key: &[0],
        };
        let doubts = [LabelDoubt {
            column: 0,
            labels: vec![1],
            why: "why".into(),
        }];
        let start = RowsStart {
            op: RowOp::PartialUpdate,
            table_id: 1,
            ends_statement: true,
            skips_cascades: false,
            skips_foreign_keys: false,
            column_count: 2,
            first_columns: &[0b01],
            second_columns: &[0b10],
        };
        // Nulls and the label; value options and the JSON bitmap; nulls and one byte of edits.
        let row = |label: u8| [0, label, 1, 1, 0, 1, 0xff];
        let rows = [row(1), row(2), row(2)].concat();
        for piece_size in 1..=rows.len() {
            let (mut guard, mut found) = (RowGuard::default(), Vec::new());
            guard.start(&table, &doubts, &start);
            for piece in rows.chunks(piece_size) {
                found.extend(guard.push(piece).unwrap());
                found.extend(guard.next_problem());
            }
            let label = RowProblem::DoubtfulLabel("why".into());
            assert_eq!(found, [RowProblem::EditsAlone, label], "{piece_size}");
        }
    }
}
