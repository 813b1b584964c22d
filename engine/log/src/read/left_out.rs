//! The rows of a snapshot's chunk that its commit leaves out.

use binspool_types::change::Ordinal;
use binspool_types::error::{ChangeError, Malformed};
use binspool_types::row::{RowShape, RowsHead, TableLayout};

#[derive(Default)]
pub(super) struct LeftOut {
    /// The rows' indexes in the chunk, ascending.
    pub rows: Vec<u32>,
    shape: RowShape,
}

impl LeftOut {
    fn among<'a>(rows: &'a [u32], head: &RowsHead) -> &'a [u32] {
        let before = |place: u64| rows.partition_point(|&row| u64::from(row) < place);
        let range = before(head.first_row)..before(head.first_row.saturating_add(head.count));
        rows.get(range).unwrap_or_default()
    }

    /// How many of a record's rows are not left out.
    #[inline]
    pub fn kept(&self, head: &RowsHead) -> u64 {
        let left_out = Self::among(&self.rows, head).len();
        head.count.saturating_sub(left_out as u64)
    }

    /// Cuts a record into the runs of rows that are not left out.
    pub fn for_each_run(
        &mut self,
        layout: &TableLayout,
        head: &RowsHead,
        mut bytes: &[u8],
        ordinal: Ordinal,
        mut each: impl FnMut(&RowsHead, &[u8], Ordinal) -> Result<(), ChangeError>,
    ) -> Result<(), ChangeError> {
        const UNEVEN: Malformed = Malformed("a commit leaves out rows that its chunk lacks");
        let end_index = ordinal.index.wrapping_add(self.kept(head));
        self.shape
            .set(layout, head.op, head.first_columns, head.second_columns);
        let gaps = Self::among(&self.rows, head).iter().map(|&row| row.into());
        let (mut first_row, mut index) = (head.first_row, ordinal.index);
        for gap in gaps.chain([head.first_row.saturating_add(head.count)]) {
            let count = u64::checked_sub(gap, first_row).ok_or(UNEVEN)?;
            let (found, size) = self.shape.whole_rows(bytes, count);
            if found != count {
                return Err(UNEVEN.into());
            }
            let (run, rest) = bytes.split_at(size);
            if count > 0 {
                let last = ordinal.last && index.wrapping_add(count) == end_index;
                let head = RowsHead {
                    first_row,
                    count,
                    ..*head
                };
                each(&head, run, Ordinal { index, last })?;
            }
            bytes = &rest[self.shape.whole_rows(rest, 1).1..];
            (first_row, index) = (gap.saturating_add(1), index.wrapping_add(count));
        }
        Ok(())
    }
}
