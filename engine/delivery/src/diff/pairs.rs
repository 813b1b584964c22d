//! Brings each row of the source together with the target's row of the same id.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use binspool_mysql::key::Key;
use binspool_types::error::Error;
use serde::{Deserialize, Serialize};

use super::suspects::{DifferenceKind, Finding};
use crate::grouping::{Groups, Merge, NewSpillFile};

/// The digests of a cell that a row lacks, and of NULL. A document need not have a field that is NULL.
pub(super) const ABSENT: u64 = 0;
const NULL: u64 = 1;

/// A row is compared by the digests of its cells.
pub fn digest(cell: Option<&[u8]>) -> u64 {
    cell.map_or(NULL, |bytes| hash(bytes).max(NULL + 1))
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// What a target says of one id.
#[derive(Serialize, Deserialize)]
pub enum Held {
    /// A row of a table. A second one with the same id is an extra row, not an update.
    Row(Vec<u64>),
    /// This and the following variants are records of a topic.
    Inserted(Vec<u64>),
    /// The cells that it lacks stay as they were.
    Updated(Vec<u64>),
    Deleted,
}

#[derive(Default, Serialize, Deserialize)]
struct Pair {
    source: Option<(Key, Vec<u64>)>,
    target: Option<Held>,
    /// How many more rows with this id the source has, beyond those two.
    surplus: i64,
}

pub struct RowPairs<'a> {
    pairs: Groups<'a, Pair>,
    /// The source logs only some of a row's columns, so a cell that the target lacks is no difference.
    pub allows_absent_cells: bool,
}

impl<'a> RowPairs<'a> {
    pub fn new(new_file: NewSpillFile<'a>) -> Self {
        Self {
            pairs: Groups::new(new_file),
            allows_absent_cells: false,
        }
    }

    pub fn add_source(&mut self, id: &[u8], key: Key, cells: Vec<u64>) -> Result<(), Error> {
        self.pairs.add(
            id,
            Pair {
                source: Some((key, cells)),
                ..Pair::default()
            },
        )
    }

    pub fn add_target(&mut self, id: &[u8], held: Held) -> Result<(), Error> {
        self.pairs.add(
            id,
            Pair {
                target: Some(held),
                ..Pair::default()
            },
        )
    }

    /// Counts rows that have no key: 1 for a row of the source, and -1 for one of the target.
    pub fn count(&mut self, id: &[u8], surplus: i64) -> Result<(), Error> {
        self.pairs.add(
            id,
            Pair {
                surplus,
                ..Pair::default()
            },
        )
    }

    pub(super) fn drain(
        self,
        each: &mut impl FnMut(&[u8], Finding) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.pairs.drain(&mut |id, pair| {
            pair.finding(self.allows_absent_cells)
                .map_or(Ok(()), |finding| each(id, finding))
        })
    }
}

impl Pair {
    fn target_cells(&self) -> Option<&[u64]> {
        match self.target.as_ref()? {
            Held::Row(cells) | Held::Inserted(cells) | Held::Updated(cells) => Some(cells),
            Held::Deleted => None,
        }
    }

    fn finding(&self, allows_absent_cells: bool) -> Option<Finding> {
        let (source, target) = (
            self.source.as_ref().map(|(_, cells)| cells),
            self.target_cells(),
        );
        let surplus = self.surplus + i64::from(source.is_some()) - i64::from(target.is_some());
        let mut cells = Vec::new();
        let kind = match (surplus, source.zip(target)) {
            (1.., _) => DifferenceKind::Missing,
            (..0, _) => DifferenceKind::Extra,
            (0, None) => return None,
            (0, Some((source, target))) => {
                for index in 0..source.len().max(target.len()) {
                    let [own, other] =
                        [&source[..], target].map(|it| it.get(index).copied().unwrap_or(ABSENT));
                    if own.max(NULL) != other.max(NULL) && (other != ABSENT || !allows_absent_cells)
                    {
                        cells.push((index, hash((own, other))));
                    }
                }
                (!cells.is_empty()).then_some(DifferenceKind::Changed)?
            }
        };
        Some(Finding {
            kind,
            key: self.source.as_ref().map(|(key, _)| key.clone()),
            cells,
            rows: surplus.unsigned_abs().max(1),
        })
    }
}

impl Merge for Pair {
    fn merge(&mut self, later: Self) {
        self.source = later.source.or(self.source.take());
        self.surplus += later.surplus;
        match (&mut self.target, later.target) {
            (_, None) => {}
            (Some(Held::Row(_)), Some(Held::Row(_))) => self.surplus -= 1,
            (Some(Held::Inserted(cells) | Held::Updated(cells)), Some(Held::Updated(newer))) => {
                cells.resize(cells.len().max(newer.len()), ABSENT);
                cells
                    .iter_mut()
                    .zip(newer)
                    .filter(|(_, new)| *new != ABSENT)
                    .for_each(|(cell, new)| *cell = new);
            }
            (Some(Held::Deleted), Some(Held::Updated(cells))) => {
                self.target = Some(Held::Inserted(cells))
            }
            (_, later) => self.target = later,
        }
    }

    fn heap_size(&self) -> usize {
        let source = self
            .source
            .as_ref()
            .map_or(0, |(key, cells)| key.size() + size_of_val(&cells[..]) + 32);
        source
            + self
                .target_cells()
                .map_or(0, |cells| size_of_val(cells) + 16)
    }

    fn is_settled(&self) -> bool {
        self.surplus == 0
            && match (&self.source, &self.target) {
                (Some((_, source)), Some(Held::Row(target))) => source == target,
                (source, target) => source.is_none() && target.is_none(),
            }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn judge(source: Option<&[u64]>, records: Vec<Held>) -> Option<(DifferenceKind, Vec<usize>)> {
        let new_file = || Err(io::ErrorKind::StorageFull.into());
        let (mut pairs, mut found) = (RowPairs::new(&new_file), None);
        if let Some(cells) = source {
            pairs
                .add_source(b"7", Key::default(), cells.to_vec())
                .unwrap();
        }
        records
            .into_iter()
            .for_each(|held| pairs.add_target(b"7", held).unwrap());
        pairs
            .drain(&mut |_, it| {
                found = Some((it.kind, it.cells.iter().map(|it| it.0).collect()));
                Ok(())
            })
            .unwrap();
        found
    }

    #[test]
    fn a_topic_counts_by_the_last_value_of_each_cell() {
        use Held::{Deleted, Inserted, Updated};
        let source = Some(&[5, 6, NULL][..]);
        assert_eq!(
            judge(source, vec![Inserted(vec![5, 9]), Updated(vec![ABSENT, 6])]),
            None
        );
        assert_eq!(
            judge(source, vec![Inserted(vec![5, 6]), Updated(vec![5, 9])]),
            Some((DifferenceKind::Changed, vec![1]))
        );
        assert_eq!(
            judge(source, vec![Inserted(vec![5, 6]), Deleted]),
            Some((DifferenceKind::Missing, vec![]))
        );
        assert_eq!(
            judge(
                source,
                vec![Inserted(vec![5, 6]), Deleted, Updated(vec![5])]
            ),
            Some((DifferenceKind::Changed, vec![1]))
        );
        assert_eq!(judge(None, vec![Inserted(vec![5]), Deleted]), None);
        assert_eq!(
            judge(None, vec![Inserted(vec![5])]),
            Some((DifferenceKind::Extra, vec![]))
        );
    }

    #[test]
    fn a_second_row_with_one_key_is_extra() {
        for first in [5, 9] {
            let found = judge(Some(&[5]), vec![Held::Row(vec![first]), Held::Row(vec![5])]);
            assert_eq!(found, Some((DifferenceKind::Extra, vec![])));
        }
    }
}
