//! The embedded store in the data directory. It can be rebuilt from the tables and the log.

use std::fmt::Display;

use binspool_types::error::Error;
use redb::{Database, ReadableTable, Table, TableDefinition, WriteTransaction};
use roaring::RoaringTreemap;

pub type Entries<'a> = Table<'a, &'static [u8], &'static [u8]>;

/// The parts that the store has for each set of rows.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// From a row's key to its id.
    Keys,
    /// From the columns of foreign keys to rows.
    Links,
    /// For each data file, the ids of its rows and those that are deleted.
    Bitmaps,
    /// Rows that wait for their file.
    Staged,
}

const STATES: &str = "states";

pub struct Index {
    /// `None` after a failed commit.
    transaction: Option<WriteTransaction>,
    database: Database,
}

pub fn failed(why: impl Display) -> Error {
    Error::transient(
        format!("its index in the data directory has failed: {why}"),
        "Check that disk and its free space",
    )
}

impl Index {
    pub fn new(database: Database) -> Result<Self, Error> {
        Ok(Self {
            transaction: Some(database.begin_write().map_err(failed)?),
            database,
        })
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        self.transaction
            .take()
            .map_or(Ok(()), WriteTransaction::commit)
            .map_err(failed)?;
        self.transaction = Some(self.database.begin_write().map_err(failed)?);
        Ok(())
    }

    fn transaction(&self) -> Result<&WriteTransaction, Error> {
        self.transaction
            .as_ref()
            .ok_or_else(|| failed("it is closed"))
    }

    fn open(&self, name: &str) -> Result<Entries<'_>, Error> {
        self.transaction()?
            .open_table(TableDefinition::new(name))
            .map_err(failed)
    }

    /// A part can be open only once at a time.
    pub fn part(&self, set: u64, part: Part) -> Result<Entries<'_>, Error> {
        self.open(&format!("{set:x} {part:?}"))
    }

    pub fn delete(&self, set: u64, parts: &[Part]) -> Result<(), Error> {
        for part in parts {
            let name = format!("{set:x} {part:?}");
            self.transaction()?
                .delete_table(TableDefinition::<&[u8], &[u8]>::new(&name))
                .map_err(failed)?;
        }
        Ok(())
    }

    /// Removes and returns a table's state as of the last commit. The next commit stores it again.
    pub fn take_state(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self
            .open(STATES)?
            .remove(key.as_bytes())
            .map_err(failed)?
            .map(|it| it.value().to_vec()))
    }

    pub fn set_state(&self, key: &str, state: &[u8]) -> Result<(), Error> {
        put(&mut self.open(STATES)?, key.as_bytes(), state)
    }

    pub fn bitmap(&self, set: u64, key: &[u8]) -> Result<RoaringTreemap, Error> {
        let bytes = get(&self.part(set, Part::Bitmaps)?, key)?
            .ok_or_else(|| failed("a file's rows are missing"))?;
        RoaringTreemap::deserialize_from(&*bytes).map_err(failed)
    }

    pub fn set_bitmap(
        &self,
        set: u64,
        key: &[u8],
        bitmap: &mut RoaringTreemap,
    ) -> Result<(), Error> {
        let mut bytes = Vec::new();
        bitmap.optimize();
        bitmap.serialize_into(&mut bytes).map_err(failed)?;
        put(&mut self.part(set, Part::Bitmaps)?, key, &bytes)
    }
}

pub fn get(entries: &Entries<'_>, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    Ok(entries
        .get(key)
        .map_err(failed)?
        .map(|it| it.value().to_vec()))
}

pub fn put(entries: &mut Entries<'_>, key: &[u8], value: &[u8]) -> Result<(), Error> {
    entries.insert(key, value).map(drop).map_err(failed)
}

pub fn remove(entries: &mut Entries<'_>, key: &[u8]) -> Result<(), Error> {
    entries.remove(key).map(drop).map_err(failed)
}

pub fn with_id(prefix: &[u8], id: u64) -> Vec<u8> {
    [prefix, &id.to_be_bytes()].concat()
}

/// The id at the end of a key or a value.
pub fn id_in(bytes: &[u8]) -> u64 {
    bytes.last_chunk().map_or(0, |it| u64::from_be_bytes(*it))
}

/// The first `most` ids from `first` on that are stored as `prefix` and the id.
pub fn ids_under(
    entries: &Entries<'_>,
    prefix: &[u8],
    first: u64,
    most: usize,
) -> Result<Vec<u64>, Error> {
    let [start, end] = [first, u64::MAX].map(|id| with_id(prefix, id));
    let range = entries.range(&start[..]..&end[..]).map_err(failed)?;
    range
        .take(most)
        .map(|entry| Ok(id_in(entry.map_err(failed)?.0.value())))
        .collect()
}
