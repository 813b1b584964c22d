//! Finding where rows end, whole or in pieces, and dropping excluded cells on the way.

use binspool_types::bytes::bit;
use binspool_types::charset::Charset;
use binspool_types::row::{
    ColumnLayout, Encoding, Presence, RowOp, RowShape, RowWalker, TableLayout, TableName, Width,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const MOST_COLUMNS: usize = 19;
const ENCODINGS: &[Encoding] = &[
    Encoding::Year,
    Encoding::Double,
    Encoding::Char { max_bytes: 255 },
    Encoding::Char { max_bytes: 256 },
    Encoding::Geometry { length_bytes: 3 },
    Encoding::Json { length_bytes: 4 },
];

#[derive(Clone, Debug)]
struct Event {
    /// With whether each is excluded.
    columns: Vec<(Encoding, bool)>,
    op: RowOp,
    present: [[u8; 3]; 2],
}

/// For each image and column, a cell's size or NULL; and whether the row has JSON diffs.
type Row = ([Vec<Option<u8>>; 2], bool);

impl Event {
    fn images(&self) -> &[[u8; 3]] {
        &self.present[..if self.op == RowOp::Insert { 1 } else { 2 }]
    }

    fn shape(&self) -> RowShape {
        let column = |&(encoding, excluded)| ColumnLayout {
            name: String::new(),
            encoding,
            declared: String::new(),
            nullable: true,
            unsigned: false,
            generated: false,
            charset: Charset::Binary,
            labels: Vec::new(),
            special: None,
            presence: if excluded {
                Presence::Excluded
            } else {
                Presence::Shown
            },
        };
        let layout = TableLayout {
            cascades: None,
            details: Default::default(),
            name: TableName {
                db: String::new(),
                table: String::new(),
            },
            columns: self.columns.iter().map(column).collect(),
            key: Vec::new(),
        };
        let mut shape = RowShape::default();
        let second = self.images().get(1).map_or(&[][..], |it| it);
        shape.set(&layout, self.op, &self.present[0], second);
        shape
    }

    fn encode(&self, (sizes, has_diffs): &Row, redacted: bool) -> Vec<u8> {
        let mut out = Vec::new();
        for (image, present) in self.images().iter().enumerate() {
            if image == 1 && self.op == RowOp::PartialUpdate {
                let json = self
                    .columns
                    .iter()
                    .filter(|it| matches!(it.0, Encoding::Json { .. }));
                out.push(u8::from(*has_diffs));
                out.extend(vec![
                    0xff;
                    usize::from(*has_diffs) * json.count().div_ceil(8)
                ]);
            }
            let indexes = Vec::from_iter((0..self.columns.len()).filter(|&it| bit(present, it)));
            let nulls = out.len();
            out.resize(nulls + indexes.len().div_ceil(8), 0);
            for (nth, index) in indexes.into_iter().enumerate() {
                let (encoding, excluded) = self.columns[index];
                match (
                    sizes[image][index].filter(|_| !(redacted && excluded)),
                    encoding.width(),
                ) {
                    (None, _) => out[nulls + nth / 8] |= 1 << (nth % 8),
                    (Some(byte), Width::Fixed(size)) => out.extend(vec![byte; size.into()]),
                    (Some(size), Width::Prefixed(width)) => {
                        out.extend(&[size, 0, 0, 0][..width.into()]);
                        out.extend(vec![index as u8; size.into()]);
                    }
                }
            }
        }
        out
    }
}

fn any_event() -> impl Strategy<Value = Event> {
    let columns = vec(
        (select(ENCODINGS), prop::bool::weighted(0.2)),
        1..=MOST_COLUMNS,
    );
    let op = select(&[RowOp::Insert, RowOp::Update, RowOp::PartialUpdate][..]);
    (columns, op, any::<[[u8; 3]; 2]>())
        .prop_map(|(columns, op, present)| Event {
            columns,
            op,
            present,
        })
        .prop_filter("its rows take no bytes", |event| !event.shape().is_empty())
}

fn any_row() -> impl Strategy<Value = Row> {
    let image = || vec(prop::option::of(0..9u8), MOST_COLUMNS);
    ([image(), image()], any::<bool>())
}

/// Where each whole row ends, and the bytes that are kept.
fn walk(shape: &RowShape, bytes: &[u8], piece_size: usize) -> (Vec<usize>, Vec<u8>) {
    let (mut walker, mut ends, mut kept, mut fed) = (RowWalker::default(), vec![], vec![], 0);
    for mut piece in bytes.chunks(piece_size) {
        fed += piece.len();
        while !piece.is_empty() {
            if walker.walk(shape, &mut piece, &mut kept).unwrap() {
                ends.push(fed - piece.len());
            }
        }
    }
    (ends, kept)
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn rows_end_where_they_were_made_to_and_lose_only_excluded_cells(
        event in any_event(),
        rows in vec(any_row(), 1..4),
        piece_size in 1..40usize,
    ) {
        let (mut bytes, mut ends, mut redacted) = (Vec::new(), Vec::new(), Vec::new());
        for row in &rows {
            bytes.extend(event.encode(row, false));
            ends.push(bytes.len());
            redacted.extend(event.encode(row, true));
        }
        let (shape, count) = (event.shape(), rows.len() as u64);
        prop_assert_eq!(shape.whole_rows(&bytes, u64::MAX), (count, bytes.len()));
        prop_assert_eq!(shape.whole_rows(&bytes[..bytes.len() - 1], u64::MAX).0, count - 1);
        prop_assert!(shape.redacts() || redacted == bytes);
        prop_assert_eq!(walk(&shape, &bytes, piece_size), (ends, redacted));
    }

    #[test]
    fn both_ways_agree_on_any_bytes(
        event in any_event(),
        bytes in vec(prop_oneof![4 => Just(0), 1 => 0..4u8, 1 => any::<u8>()], 0..150),
        piece_size in 1..40usize,
    ) {
        let shape = event.shape();
        let (ends, _) = walk(&shape, &bytes, piece_size);
        let end = ends.last().copied().unwrap_or(0);
        prop_assert_eq!(shape.whole_rows(&bytes, u64::MAX), (ends.len() as u64, end));
    }
}
