//! Tells whether updates of a parent change a column that a foreign key refers to. Most do not.

use binspool_mysql::binlog::RowsStart;
use binspool_types::bytes::bit;
use binspool_types::error::Malformed;
use binspool_types::row::{Cascades, RowShape, RowWalker, TableLayout, Visitor};

#[derive(Debug)]
pub struct ParentWatch {
    /// Such a change may give rows of the watched table other keys.
    pub moves_children: bool,
    shape: RowShape,
    walker: RowWalker,
    cells: ReferencedCells,
}

#[derive(Debug, Default)]
struct ReferencedCells {
    /// For each image, the indexes among its cells.
    places: [Vec<usize>; 2],
    digests: [crc32fast::Hasher; 2],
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
        let places = [rows.first_columns, rows.second_columns].map(|present| {
            let held = assigned.iter().filter(|&&index| bit(present, index));
            held.map(|&index| (0..index).filter(|&it| bit(present, it)).count())
                .collect()
        });
        let mut shape = RowShape::default();
        shape.set(layout, rows.op, rows.first_columns, rows.second_columns);
        Self {
            moves_children,
            shape,
            walker: RowWalker::default(),
            cells: ReferencedCells {
                places,
                ..ReferencedCells::default()
            },
        }
    }

    /// Whether a row that ends in `bytes` may cascade.
    pub fn push(&mut self, mut bytes: &[u8]) -> Result<bool, Malformed> {
        let mut cascades = false;
        while !bytes.is_empty() {
            if self.walker.walk(&self.shape, &mut bytes, &mut self.cells)? {
                let [before, after] =
                    std::mem::take(&mut self.cells.digests).map(crc32fast::Hasher::finalize);
                cascades |=
                    before != after || self.cells.places[0].len() != self.cells.places[1].len();
            }
        }
        Ok(cascades)
    }
}

impl Visitor for ReferencedCells {
    fn value(&mut self, in_second_image: bool, nth: usize, piece: &[u8]) {
        let image = usize::from(in_second_image);
        if self.places[image].contains(&nth) {
            self.digests[image].update(piece);
        }
    }
}
