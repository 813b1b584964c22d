//! Finds the rows that refer to a parent. A table gets these entries at the first cascade that reaches it.

use std::collections::BTreeSet;

use binspool_types::error::Error;
use serde::{Deserialize, Serialize};

use crate::iceberg::format::cell::{Cell, cell_at, cells, row_of};
use crate::iceberg::index::{self, Entries, with_id};
use crate::iceberg::shape::write_key;

/// Starts the key of a row's own entry. That of a search starts with the search's number, from 1.
const ROW: [u8; 1] = [0];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Links {
    /// The fields that each row's entry holds: those of its key, and those that cascades read.
    pub carried: BTreeSet<usize>,
    pub searches: Vec<Search>,
    /// The searches for which a row has had a value that [`is_odd`].
    pub odd: BTreeSet<usize>,
}

/// The columns of a foreign key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    pub fields: Vec<usize>,
    /// Which of them are text.
    pub texts: Vec<bool>,
    pub ignores_case: bool,
}

/// Whether a collation may match a value in a way that ASCII case folding misses, as with trailing spaces.
pub fn is_odd<'a>(search: &Search, values: impl Iterator<Item = Cell<'a>>) -> bool {
    values.zip(&search.texts).any(|value| match value {
        (Cell::Bytes(text), true) => {
            text.ends_with(b" ")
                || search.ignores_case && !text.iter().all(|it| (b' '..=b'~').contains(it))
        }
        _ => false,
    })
}

impl Links {
    /// What the entries of the rows with these values start with. `None` if one is NULL.
    pub fn prefix<'a>(
        &self,
        nth: usize,
        values: impl Iterator<Item = Cell<'a>>,
    ) -> Option<Vec<u8>> {
        let (search, mut folded) = (&self.searches[nth], Vec::new());
        for (value, &is_text) in values.zip(&search.texts) {
            match value {
                Cell::Absent | Cell::Null => return None,
                Cell::Bytes(text) if is_text && search.ignores_case => {
                    Cell::Bytes(&text.to_ascii_lowercase()).write(&mut folded)
                }
                value => value.write(&mut folded),
            }
        }
        let mut prefix = vec![nth as u8 + 1];
        write_key(cells(&folded), &mut prefix);
        Some(prefix)
    }

    fn values<'a>(&'a self, nth: usize, row: &'a [u8]) -> impl Iterator<Item = Cell<'a>> {
        self.searches[nth].fields.iter().map(|&at| cell_at(row, at))
    }

    pub fn add(&mut self, entries: &mut Entries<'_>, id: u64, row: &[u8]) -> Result<(), Error> {
        for nth in 0..self.searches.len() {
            if is_odd(&self.searches[nth], self.values(nth, row)) {
                self.odd.insert(nth);
            }
            if let Some(prefix) = self.prefix(nth, self.values(nth, row)) {
                index::put(entries, &with_id(&prefix, id), &[])?;
            }
        }
        let carried = cells(row).enumerate().map(|(at, cell)| {
            if self.carried.contains(&at) {
                cell
            } else {
                Cell::Absent
            }
        });
        index::put(entries, &with_id(&ROW, id), &row_of(carried))
    }

    /// The carried cells of a row.
    pub fn row(entries: &Entries<'_>, id: u64) -> Result<Option<Vec<u8>>, Error> {
        index::get(entries, &with_id(&ROW, id))
    }

    /// Returns the row's carried cells.
    pub fn remove(&self, entries: &mut Entries<'_>, id: u64) -> Result<Option<Vec<u8>>, Error> {
        let Some(row) = Self::row(entries, id)? else {
            return Ok(None);
        };
        for prefix in
            (0..self.searches.len()).filter_map(|nth| self.prefix(nth, self.values(nth, &row)))
        {
            index::remove(entries, &with_id(&prefix, id))?;
        }
        index::remove(entries, &with_id(&ROW, id)).map(|()| Some(row))
    }
}
