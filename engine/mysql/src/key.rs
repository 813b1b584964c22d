//! Picks the keys out of rows that arrive in pieces.

use binspool_types::bytes::bit;
use binspool_types::error::Malformed;
use binspool_types::row::{ColumnLayout, RowOp, RowShape, RowWalker, TableLayout, Visitor};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Row, Side};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::literal::key as literal;

/// An index holds 3,072 bytes at most, so only a key on a prefix or a hash can have a longer cell.
const MAX_CELL: usize = 8 << 10;
/// No literal of a key's cell holds this character.
const SEPARATOR: char = ',';

/// The SQL literal of each of a key's cells.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(String);

/// A fixed-size id of a key of any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(pub [u8; 16]);

impl Key {
    /// Joins literals that [`literal`] wrote. `None` if one is missing.
    pub fn of_literals(literals: impl Iterator<Item = Option<String>>) -> Option<Self> {
        Some(Self(
            literals
                .collect::<Option<Vec<_>>>()?
                .join(&SEPARATOR.to_string()),
        ))
    }

    /// The inverse of [`text`](Self::text).
    pub fn from_text(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// The key in these columns of a row. `None` if the image lacks one, or it is too long.
    pub fn of_row(row: &mut Row<impl RowSource>, side: Side, columns: &[usize]) -> Option<Self> {
        Self::of_literals(columns.iter().map(|&index| {
            let Cell::Value(span) = row.cell(side, index) else {
                return None;
            };
            let (cell, mut text) = (
                (span.len <= MAX_CELL as u64)
                    .then(|| row.source.to_vec(span))?
                    .ok()?,
                String::new(),
            );
            literal::write(&row.table.layout.columns[index], &cell, &mut text).ok()?;
            Some(text)
        }))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.0.split(SEPARATOR)
    }

    /// Becomes `other` without allocating.
    pub fn set(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// A short key is its own id. The last byte tells it from a digest.
    pub fn id(&self) -> KeyId {
        let mut id = [0; 16];
        match id[..15].get_mut(..self.0.len()) {
            Some(start) => start.copy_from_slice(self.0.as_bytes()),
            None => {
                id.copy_from_slice(&Sha256::digest(&self.0)[..16]);
                id[15] |= 1;
            }
        }
        KeyId(id)
    }
}

/// The keys of one row: in its first image, and in an update's second. `None` where one is too long.
pub type RowKeys<'a> = [Option<&'a Key>; 2];

#[derive(Debug, Default)]
pub struct KeyReader {
    shape: RowShape,
    walker: RowWalker,
    columns: Vec<ColumnLayout>,
    images: KeyImages,
    keys: [Key; 2],
}

/// The key's cells in each image.
#[derive(Debug, Default)]
struct KeyImages([Vec<KeyCell>; 2]);

#[derive(Debug)]
struct KeyCell {
    /// The key cell's index among the cells of its image, if the image holds it.
    nth: Option<usize>,
    bytes: Vec<u8>,
}

impl Visitor for KeyImages {
    #[inline]
    fn value(&mut self, in_second_image: bool, nth: usize, piece: &[u8]) {
        for cell in &mut self.0[usize::from(in_second_image)] {
            if cell.nth == Some(nth) {
                let room = (MAX_CELL + 1).saturating_sub(cell.bytes.len());
                cell.bytes
                    .extend_from_slice(&piece[..piece.len().min(room)]);
            }
        }
    }
}

impl KeyReader {
    /// Prepares for rows with these columns. Returns false if their first image lacks part of the key.
    pub fn start(
        &mut self,
        layout: &TableLayout,
        key: &[usize],
        op: RowOp,
        present: [&[u8]; 2],
    ) -> bool {
        self.shape.set(layout, op, present[0], present[1]);
        self.walker.reset();
        let columns = key.iter().filter_map(|&index| layout.columns.get(index));
        self.columns = columns.cloned().collect();
        self.images = KeyImages(present.map(|present| {
            let cell = |&index: &usize| KeyCell {
                nth: bit(present, index).then(|| (0..index).filter(|&it| bit(present, it)).count()),
                bytes: Vec::new(),
            };
            key.iter().map(cell).collect()
        }));
        self.images.0[0].iter().all(|cell| cell.nth.is_some())
    }

    /// Calls `each` at the end of every row. A key's cell that the second image lacks has not changed.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        mut each: impl FnMut(RowKeys<'_>),
    ) -> Result<(), Malformed> {
        let last_cell = self.images.0[0].iter().filter_map(|cell| cell.nth).max();
        let count = last_cell.map_or(0, |nth| nth + 1);
        while !bytes.is_empty() {
            if self.walker.is_between_rows()
                && let Some(size) = self.shape.leading_values(bytes, count, &mut self.images)
            {
                bytes = &bytes[size..];
            } else if !self
                .walker
                .walk(&self.shape, &mut bytes, &mut self.images)?
            {
                continue;
            }
            let has_second = self.images.0[1].iter().any(|cell| cell.nth.is_some());
            let first = self.encode(0)?;
            let second = if has_second { self.encode(1)? } else { first };
            each([
                first.then_some(&self.keys[0]),
                second.then_some(&self.keys[usize::from(has_second)]),
            ]);
            self.images
                .0
                .iter_mut()
                .flatten()
                .for_each(|cell| cell.bytes.clear());
        }
        Ok(())
    }

    /// Returns false if the key is too long.
    fn encode(&mut self, image: usize) -> Result<bool, Malformed> {
        let Key(text) = &mut self.keys[image];
        text.clear();
        let cells = self.images.0[image].iter().zip(&self.images.0[0]);
        for (column, (cell, earlier)) in self.columns.iter().zip(cells) {
            let bytes = if cell.nth.is_some() {
                &cell.bytes
            } else {
                &earlier.bytes
            };
            if bytes.len() > MAX_CELL {
                return Ok(false);
            }
            literal::write(column, bytes, text)
                .map_err(|_| Malformed("a key does not follow its encoding"))?;
            text.push(SEPARATOR);
        }
        text.pop();
        Ok(true)
    }
}
