//! The fields, the key and the partitions that one source table's rows have in Iceberg.

use binspool_types::definition::same_name;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::format::cell::{Cell, Type, cell_at};
use super::format::partition::Partitioning;

/// A longer key ends in its digest.
const LONGEST_KEY: usize = 96;
const DIGEST_BYTES: usize = 24;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub fields: Vec<Field>,
    pub key: RowKey,
    pub spec: Vec<Partitioning>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    /// It may be wider than the column needs, since Iceberg narrows no type.
    pub kind: Type,
    /// The cell for an insert that leaves the column out, if that is known.
    pub default: Option<Vec<u8>>,
}

/// The fields by which a change finds its row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowKey {
    pub fields: Vec<usize>,
    /// False for a table without a key, whose rows are found by all their cells.
    pub is_unique: bool,
}

impl Shape {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|it| same_name(&it.name, name))
    }

    pub fn key_ids(&self) -> (Vec<Option<i32>>, bool) {
        (
            self.key
                .fields
                .iter()
                .map(|&at| Some(self.fields.get(at)?.id))
                .collect(),
            self.key.is_unique,
        )
    }

    /// False if the row lacks a cell of the key.
    #[inline]
    pub fn write_key(&self, row: &[u8], key: &mut Vec<u8>) -> bool {
        key.clear();
        if self.key.is_unique {
            let cells = self.key.fields.iter().map(|&at| cell_at(row, at));
            write_key(cells.clone(), key);
            return cells.clone().all(Cell::is_value);
        }
        let (mut digest, mut rest, mut fields) =
            (Sha256::new(), row, self.key.fields.iter().peekable());
        for at in 0..self.fields.len() {
            let (start, cell) = (rest, Cell::read(&mut rest));
            if fields.next_if_eq(&&at).is_some() {
                if cell.is_none_or(|it| it == Cell::Absent) {
                    return false;
                }
                digest.update(&start[..start.len() - rest.len()]);
            }
        }
        key.extend_from_slice(&digest.finalize()[..DIGEST_BYTES]);
        true
    }

    #[inline]
    pub fn write_partition(&self, row: &[u8], values: &mut Vec<u8>) {
        values.clear();
        for part in &self.spec {
            let source = self
                .fields
                .iter()
                .enumerate()
                .find(|(_, it)| it.id == part.source_id);
            source
                .map_or(Cell::Null, |(at, field)| {
                    part.apply(field.kind, cell_at(row, at))
                })
                .write(values);
        }
    }
}

/// Appends bytes that sort as the cells do, so that neighbours in the source are neighbours in the index.
#[inline]
pub fn write_key<'a>(cells: impl Iterator<Item = Cell<'a>>, key: &mut Vec<u8>) {
    let start = key.len();
    for cell in cells {
        match cell {
            Cell::Absent | Cell::Null => {}
            Cell::Int(number) => key.extend((number ^ i64::MIN).to_be_bytes()),
            Cell::Float(number) => key.extend(number.to_be_bytes()),
            Cell::Decimal(number) => key.extend((number ^ i128::MIN).to_be_bytes()),
            Cell::Bytes(bytes) => {
                for piece in bytes.split_inclusive(|it| *it == 0) {
                    key.extend_from_slice(piece);
                    key.extend(piece.ends_with(&[0]).then_some(1));
                }
                key.extend([0, 0]);
            }
        }
    }
    if key.len() - start >= LONGEST_KEY {
        let digest = Sha256::digest(&key[start..]);
        key.truncate(start + LONGEST_KEY - DIGEST_BYTES);
        key.extend_from_slice(&digest[..DIGEST_BYTES]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_keys_are_written_alike() {
        let long = |last: u8| [&[7; 200][..], &[last]].concat();
        let texts = [
            &b""[..],
            b"\0",
            b"\0\0",
            b"\0\x01",
            b"a",
            b"a\0",
            b"a\0\0b",
            b"b",
            &long(1),
            &long(2),
        ];
        let mut keys = std::collections::BTreeSet::new();
        for (first, second) in texts
            .iter()
            .flat_map(|first| texts.map(|second| (first, second)))
        {
            let mut key = Vec::new();
            write_key(
                [Cell::Bytes(first), Cell::Bytes(second)].into_iter(),
                &mut key,
            );
            assert!(
                key.len() <= LONGEST_KEY && keys.insert(key),
                "{first:?} {second:?}"
            );
        }
    }
}
