//! Tells whether updates of a parent change a column that a foreign key refers to. Most do not.

use binspool_mysql::binlog::RowsStart;
use binspool_types::bytes::bit;
use binspool_types::error::Malformed;
use binspool_types::row::{Cascades, Presence, RowShape, RowWalker, TableLayout, Visitor};

#[derive(Debug)]
pub struct ParentWatch {
    /// Such a change may give rows of the watched table other keys.
    pub moves_children: bool,
    /// The rows assign a referenced column that cannot be compared: it is excluded, or lacks its old value.
    is_unsure: bool,
    shape: RowShape,
    walker: RowWalker,
    cells: ReferencedCells,
}

#[derive(Debug)]
struct ReferencedCells {
    /// For each image, the indexes among its cells.
    places: [Vec<usize>; 2],
    /// One for each of those cells, or `None` for NULL.
    digests: [Vec<Option<crc32fast::Hasher>>; 2],
}

impl ParentWatch {
    pub fn new(
        layout: &TableLayout,
        cascades: &Cascades,
        rows: &RowsStart<'_>,
        moves_children: bool,
    ) -> Self {
        let referenced = cascades
            .direct()
            .flat_map(|it| &it.parent_columns)
            .filter_map(|name| layout.position(name));
        let assigned: Vec<_> = referenced
            .chain(layout.row_end())
            .filter(|&index| bit(rows.second_columns, index))
            .collect();
        let is_unsure = assigned.iter().any(|&index| {
            !bit(rows.first_columns, index) || layout.columns[index].presence == Presence::Excluded
        });
        let places = [rows.first_columns, rows.second_columns].map(|present| {
            let held = assigned.iter().filter(|&&index| bit(present, index));
            held.map(|&index| (0..index).filter(|&it| bit(present, it)).count())
                .collect()
        });
        let mut shape = RowShape::default();
        shape.set(layout, rows.op, rows.first_columns, rows.second_columns);
        Self {
            moves_children,
            is_unsure,
            shape,
            walker: RowWalker::default(),
            cells: ReferencedCells {
                places,
                digests: [(); 2].map(|()| vec![None; assigned.len()]),
            },
        }
    }

    /// Whether a row that ends in `bytes` may cascade.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<bool, Malformed> {
        let mut cascades = false;
        while !bytes.is_empty() {
            if self.walker.walk(&self.shape, &mut bytes, &mut self.cells)? {
                let [before, after] = &mut self.cells.digests;
                for (old, new) in before.iter_mut().zip(after) {
                    let [old, new] =
                        [old, new].map(|it| it.take().map(crc32fast::Hasher::finalize));
                    cascades |= self.is_unsure || old != new;
                }
            }
        }
        Ok(cascades)
    }
}

impl ReferencedCells {
    fn digest(
        &mut self,
        in_second_image: bool,
        nth: usize,
    ) -> Option<&mut Option<crc32fast::Hasher>> {
        let image = usize::from(in_second_image);
        let at = self.places[image].iter().position(|&it| it == nth)?;
        self.digests[image].get_mut(at)
    }
}

impl Visitor for ReferencedCells {
    fn cell(&mut self, in_second_image: bool, nth: usize) {
        if let Some(digest) = self.digest(in_second_image, nth) {
            *digest = Some(crc32fast::Hasher::new());
        }
    }

    fn value(&mut self, in_second_image: bool, nth: usize, piece: &[u8]) {
        if let Some(Some(digest)) = self.digest(in_second_image, nth) {
            digest.update(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use binspool_types::charset::Charset;
    use binspool_types::row::{ColumnLayout, Encoding, Reference, RowOp};

    use super::*;

    /// Whether an update of two referenced strings may cascade. Each image is a null bitmap and the cells.
    fn may_cascade(images: [&[u8]; 2], presence: Presence) -> bool {
        let names = ["a", "b"].map(String::from);
        let column = |name| ColumnLayout {
            name,
            encoding: Encoding::Blob {
                length_bytes: 1,
                compressed: false,
            },
            declared: "tinyblob".into(),
            nullable: true,
            unsigned: false,
            generated: false,
            charset: Charset::Binary,
            labels: Vec::new(),
            special: None,
            presence,
        };
        let layout = TableLayout {
            name: Default::default(),
            columns: names.clone().map(column).into(),
            key: Vec::new(),
            cascades: None,
            details: Default::default(),
        };
        let cascades = Cascades {
            references: vec![Reference {
                parent_columns: names.into(),
                ..Reference::default()
            }],
            ..Cascades::default()
        };
        let rows = RowsStart {
            op: RowOp::Update,
            table_id: 1,
            ends_statement: true,
            skips_cascades: false,
            skips_foreign_keys: false,
            column_count: 2,
            first_columns: &[0b11],
            second_columns: &[0b11],
        };
        ParentWatch::new(&layout, &cascades, &rows, false)
            .push(&images.concat())
            .unwrap()
    }

    #[test]
    fn only_an_update_that_keeps_each_referenced_cell_cannot_cascade() {
        let row = b"\0\x02ab\x01c";
        assert!(!may_cascade([row, row], Presence::Shown));
        assert!(may_cascade([row, b"\0\x01a\x02bc"], Presence::Shown));
        assert!(may_cascade([b"\0\0\x01c", b"\x01\x01c"], Presence::Shown));
        assert!(may_cascade([row, row], Presence::Excluded));
    }
}
