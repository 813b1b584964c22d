//! The rows that have differed, with all that may excuse them.

use binspool_mysql::key::Key;
use serde::{Deserialize, Serialize};

use crate::grouping::Merge;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    Missing,
    Extra,
    Changed,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub kind: DifferenceKind,
    /// Known if the source has the row.
    pub key: Option<Key>,
    /// The index of each cell that differs, with a digest of both its values.
    pub cells: Vec<(usize, u64)>,
    /// How many rows this stands for. More than 1 only for duplicates.
    pub rows: u64,
}

/// What the sink writes anew of a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Touch {
    Row,
    /// By their index among a row's cells.
    Cells(Vec<usize>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Suspect {
    pub found: Option<Finding>,
    /// The difference that the previous look left unexcused.
    pub earlier: Option<Finding>,
    pub touch: Option<Touch>,
}

impl Suspect {
    /// What differs although the log has not changed it. After the first look it must also have differed alike before.
    pub fn unexcused(self, is_first_look: bool) -> Option<Finding> {
        let mut found = self.found?;
        match self.touch {
            Some(Touch::Row) => return None,
            Some(Touch::Cells(touched)) => {
                found.cells.retain(|(index, _)| !touched.contains(index))
            }
            None => {}
        }
        if !is_first_look {
            let earlier = self.earlier.filter(|it| it.kind == found.kind)?;
            found.cells.retain(|it| earlier.cells.contains(it));
            found.rows = found.rows.min(earlier.rows);
        }
        (found.kind != DifferenceKind::Changed || !found.cells.is_empty()).then_some(found)
    }
}

impl Merge for Suspect {
    fn merge(&mut self, later: Self) {
        self.found = later.found.or(self.found.take());
        self.earlier = later.earlier.or(self.earlier.take());
        match (&mut self.touch, later.touch) {
            (Some(Touch::Row), _) | (_, None) => {}
            (Some(Touch::Cells(cells)), Some(Touch::Cells(more))) => {
                cells.extend(more);
                cells.sort_unstable();
                cells.dedup();
            }
            (_, later) => self.touch = later,
        }
    }

    fn heap_size(&self) -> usize {
        let size =
            |it: &Finding| it.key.as_ref().map_or(0, Key::size) + size_of_val(&it.cells[..]) + 32;
        let touched = match &self.touch {
            Some(Touch::Cells(cells)) => 2 * size_of_val(&cells[..]),
            _ => 0,
        };
        self.found
            .iter()
            .chain(&self.earlier)
            .map(size)
            .sum::<usize>()
            + touched
    }
}
