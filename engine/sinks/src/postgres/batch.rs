//! One table's changes that have yet to be sent, folded so that each key has one.
//!
//! The old rows are deleted first, and the new ones then copied in. So keys may swap in any order.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use binspool_types::error::Error;
use binspool_types::row::TableName;
use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::names;
use super::shape::Field;
use super::table::TargetTable;
use super::transport::{Database, Step, TuplePlace, Tuples, numbered};
use super::values::tuple;
use crate::replica::MEND_DRIFT;

/// What the target has under a key before the batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Before {
    Nothing,
    Row,
    /// The table is being filled, or the sink overwrites what differs.
    Unknown,
}

#[derive(Clone)]
enum After {
    Nothing,
    Row(Range<usize>),
    /// The row keeps the values of all but these columns.
    Patched(Rc<[usize]>, Range<usize>),
}

struct Entry {
    key: Range<usize>,
    before: Before,
    after: After,
}

pub struct Batch {
    pub table: Rc<TargetTable>,
    /// The tuples that the entries point at.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    by_key: HashTable<usize>,
    /// For a table without a key: its new rows, and the old ones that go to `collected`.
    pub appended: Vec<u8>,
    pub removed: Vec<u8>,
    pub collected: Option<Collected>,
}

/// The old rows of a table without a key. They wait in a temporary table, so that one scan finds them all.
pub struct Collected {
    pub name: TableName,
    pub columns: Rc<[usize]>,
    pub count: u64,
    /// Whether the target must have them all.
    pub is_exact: bool,
}

fn drifted(missing: u64) -> Error {
    let rows = if missing == 1 {
        "a row is".to_owned()
    } else {
        format!("{missing} rows are")
    };
    Error::needs_person(
        format!("the target has drifted: {rows} missing there"),
        MEND_DRIFT,
    )
}

/// Fails if the target had to have these rows, and has `found` fewer.
pub fn require(before: Before, expected: u64, found: u64) -> Result<(), Error> {
    match before == Before::Row && found < expected {
        true => Err(drifted(expected - found)),
        false => Ok(()),
    }
}

fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

impl Batch {
    pub fn new(table: Rc<TargetTable>) -> Self {
        Self {
            table,
            bytes: Vec::new(),
            entries: Vec::new(),
            by_key: HashTable::new(),
            appended: Vec::new(),
            removed: Vec::new(),
            collected: None,
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..]) + self.appended.len() + self.removed.len()
    }

    fn store(&mut self, tuple: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(tuple);
        self.bytes.len() - tuple.len()..self.bytes.len()
    }

    /// The index of the key's entry, and whether that entry is new.
    fn entry(&mut self, key: &[u8], before: Before) -> (usize, bool) {
        let hashed = hash(key);
        if let Some(&at) = self.by_key.find(hashed, |&at| {
            self.bytes[self.entries[at].key.clone()] == *key
        }) {
            return (at, false);
        }
        let (at, key) = (self.entries.len(), self.store(key));
        self.entries.push(Entry {
            key,
            before,
            after: After::Nothing,
        });
        self.by_key.insert_unique(hashed, at, |&at| {
            hash(&self.bytes[self.entries[at].key.clone()])
        });
        (at, true)
    }

    /// `before` counts only for the batch's first change of a key.
    pub fn put(&mut self, key: &[u8], before: Before, row: Option<&[u8]>) {
        let (at, _) = self.entry(key, before);
        self.entries[at].after = row.map_or(After::Nothing, |it| After::Row(self.store(it)));
    }

    pub fn patch(&mut self, key: &[u8], before: Before, columns: &Rc<[usize]>, values: &[u8]) {
        let (at, is_new) = self.entry(key, before);
        let table = Rc::clone(&self.table);
        let earlier = self.entries[at].after.clone();
        let (earlier_columns, range) = match &earlier {
            After::Nothing if is_new => {
                self.entries[at].after = After::Patched(Rc::clone(columns), self.store(values));
                return;
            }
            After::Nothing => return,
            After::Row(range) => (&table.all[..], range),
            After::Patched(columns, range) => (&columns[..], range),
        };
        let (mut old, mut new, mut merged) = (&self.bytes[range.clone()], values, Vec::new());
        let mut cells =
            BTreeMap::from_iter(earlier_columns.iter().copied().zip(tuple::take(&mut old)));
        cells.extend(columns.iter().copied().zip(tuple::take(&mut new)));
        tuple::put(cells.values().copied(), &mut merged);
        let columns = cells.into_keys().collect();
        self.entries[at].after = match earlier {
            After::Row(_) => After::Row(self.store(&merged)),
            _ => After::Patched(columns, self.store(&merged)),
        };
    }

    pub fn send(&mut self, db: &mut dyn Database) -> Result<(), Error> {
        if let Err(error) = self.send_keyed(db).and_then(|()| self.send_keyless(db)) {
            let key = match &self.entries[..] {
                [only] => Some(only.key.clone()),
                _ => None,
            };
            return Err(self.table.blame(error, key.map(|it| &self.bytes[it])));
        }
        let collected = self.collected.take();
        *self = Self {
            collected,
            ..Self::new(Rc::clone(&self.table))
        };
        Ok(())
    }

    /// Sends all, and deletes the rows that were collected.
    pub fn finish(&mut self, db: &mut dyn Database) -> Result<(), Error> {
        self.send(db)?;
        let (Some(old), table) = (self.collected.take(), &self.table) else {
            return Ok(());
        };
        let before = if old.is_exact {
            Before::Row
        } else {
            Before::Unknown
        };
        let deleted = db.delete_equal(&table.rows.table, &table.fields(&old.columns), &old.name);
        deleted
            .and_then(|it| require(before, old.count, it))
            .map_err(|it| table.blame(it, None))?;
        db.alter(&old.name, &[Step::Drop])?
    }

    /// Prepares for old rows that have these columns.
    pub fn collect(
        &mut self,
        db: &mut dyn Database,
        columns: &Rc<[usize]>,
    ) -> Result<&mut Collected, Error> {
        if self
            .collected
            .as_ref()
            .is_some_and(|it| it.columns != *columns)
        {
            self.finish(db)?;
        }
        let collected = match self.collected.take() {
            Some(collected) => collected,
            None => {
                let source = &self.table.layout.name;
                let name = names::temporary(&names::index(&source.db, &source.table));
                db.alter(&name, &[Step::Create(self.table.fields(columns))])??;
                Collected {
                    name,
                    columns: Rc::clone(columns),
                    count: 0,
                    is_exact: true,
                }
            }
        };
        Ok(self.collected.insert(collected))
    }

    fn send_keyed(&self, db: &mut dyn Database) -> Result<(), Error> {
        let (table, bytes) = (&*self.table, |range: &Range<usize>| {
            &self.bytes[range.clone()]
        });
        let key_types = table.types(&table.key);
        for before in [Before::Row, Before::Unknown] {
            let (mut keys, mut count, mut patches) =
                (Vec::new(), 0, BTreeMap::<_, (Vec<u8>, u64)>::new());
            for entry in self.entries.iter().filter(|it| it.before == before) {
                if let After::Patched(columns, values) = &entry.after {
                    let (tuples, count) = patches.entry(columns).or_default();
                    let (mut key, mut values) = (bytes(&entry.key), bytes(values));
                    tuple::put(
                        tuple::take(&mut key).chain(tuple::take(&mut values)),
                        tuples,
                    );
                    *count += 1;
                } else {
                    keys.extend_from_slice(bytes(&entry.key));
                    count += 1;
                }
            }
            if count > 0 {
                let keys = Tuples {
                    types: &key_types,
                    place: TuplePlace::Inline(&keys),
                };
                require(
                    before,
                    count,
                    db.delete(&table.by_key, keys, before == Before::Unknown)?,
                )?;
            }
            for (columns, (tuples, count)) in patches {
                let types = [&key_types[..], &table.types(columns)].concat();
                let tuples = Tuples {
                    types: &types,
                    place: TuplePlace::Inline(&tuples),
                };
                require(
                    before,
                    count,
                    db.update(&table.by_key, tuples, &table.fields(columns))?,
                )?;
            }
        }
        let rows = self.entries.iter().filter_map(|it| match &it.after {
            After::Row(row) => Some(bytes(row)),
            _ => None,
        });
        copy(db, &table.rows.table, &table.fields(&table.all), rows)?;
        let Some(seen) = &table.seen else {
            return Ok(());
        };
        let written = self
            .entries
            .iter()
            .filter(|it| !matches!(it.after, After::Nothing));
        copy(
            db,
            seen,
            &numbered(key_types),
            written.map(|it| bytes(&it.key)),
        )
    }

    fn send_keyless(&self, db: &mut dyn Database) -> Result<(), Error> {
        let table = &self.table;
        copy(
            db,
            &table.rows.table,
            &table.fields(&table.all),
            [&self.appended[..]],
        )?;
        match &self.collected {
            Some(old) => copy(
                db,
                &old.name,
                &table.fields(&old.columns),
                [&self.removed[..]],
            ),
            None => Ok(()),
        }
    }
}

fn copy<'a>(
    db: &mut dyn Database,
    table: &TableName,
    fields: &[Field],
    tuples: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(), Error> {
    let mut tuples = tuples.into_iter().filter(|it| !it.is_empty()).peekable();
    if tuples.peek().is_none() {
        return Ok(());
    }
    db.begin_copy(table, fields)?;
    tuples.try_for_each(|it| db.copy_data(it))?;
    db.end_copy()
}
