//! Merges values by key in bounded memory. Keys that do not fit are spread over files by their hash, and
//! each file is then treated like the whole.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use binspool_types::error::Error;
use binspool_types::simulation::{self, RareStep};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MOST_BYTES: usize = 8 << 20;
/// Roughly what an entry takes in the map beside its key's bytes and its value.
const OVERHEAD: usize = 96;
const FILES: usize = 64;

pub trait SpillFile: Read + Write + Seek {}

impl<T: Read + Write + Seek> SpillFile for T {}

/// Makes an empty file that is gone once it is dropped.
pub type NewSpillFile<'a> = &'a dyn Fn() -> io::Result<Box<dyn SpillFile>>;

pub trait Merge: Serialize + DeserializeOwned {
    /// The result may depend on the values' order, but not on which neighbours are merged first.
    fn merge(&mut self, later: Self);

    fn heap_size(&self) -> usize {
        0
    }

    /// Whether the key is of no more interest.
    fn is_settled(&self) -> bool {
        false
    }
}

pub struct Groups<'a, V> {
    new_file: NewSpillFile<'a>,
    most_bytes: usize,
    values: BTreeMap<Vec<u8>, V>,
    bytes: usize,
    files: Vec<BufWriter<Box<dyn SpillFile>>>,
    level: u8,
}

impl<'a, V: Merge> Groups<'a, V> {
    pub fn new(new_file: NewSpillFile<'a>) -> Self {
        let most_bytes = if simulation::takes(RareStep::Spill) {
            4 * OVERHEAD
        } else {
            MOST_BYTES
        };
        Self {
            new_file,
            most_bytes,
            values: BTreeMap::new(),
            bytes: 0,
            files: Vec::new(),
            level: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.files.is_empty()
    }

    /// False only if the key has no value.
    pub fn may_have(&self, key: &[u8]) -> bool {
        !self.files.is_empty() || self.values.contains_key(key)
    }

    pub fn add(&mut self, key: &[u8], later: V) -> Result<(), Error> {
        // A node of the map is half empty at worst.
        let size = |value: &V| key.len() + OVERHEAD + 2 * size_of::<V>() + value.heap_size();
        if let Some(value) = self.values.get_mut(key) {
            self.bytes -= size(value);
            value.merge(later);
            if value.is_settled() {
                self.values.remove(key);
            } else {
                self.bytes += size(value);
            }
        } else {
            self.bytes += size(&later);
            self.values.insert(key.to_vec(), later);
        }
        if self.bytes > self.most_bytes && self.values.len() > 1 {
            self.spill().map_err(unspillable)?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        while self.files.len() < FILES {
            self.files.push(BufWriter::new((self.new_file)()?));
        }
        for entry in std::mem::take(&mut self.values) {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.level, &entry.0));
            let (file, bytes) = (
                &mut self.files[hash as usize % FILES],
                postcard::to_allocvec(&entry).map_err(io::Error::other)?,
            );
            file.write_all(&(bytes.len() as u64).to_le_bytes())?;
            file.write_all(&bytes)?;
        }
        self.bytes = 0;
        Ok(())
    }

    /// Hands over each key once, in no useful order.
    pub fn drain(
        mut self,
        each: &mut impl FnMut(&[u8], V) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.files.is_empty() {
            return self
                .values
                .into_iter()
                .try_for_each(|(key, value)| each(&key, value));
        }
        self.spill().map_err(unspillable)?;
        for file in std::mem::take(&mut self.files) {
            let mut file = file
                .into_inner()
                .map_err(|error| unspillable(error.into_error()))?;
            file.rewind().map_err(unspillable)?;
            let (mut file, mut bytes) = (BufReader::new(file), Vec::new());
            let mut part = Self {
                level: self.level + 1,
                most_bytes: self.most_bytes,
                ..Self::new(self.new_file)
            };
            while let Some((key, value)) = read_entry(&mut file, &mut bytes).map_err(unspillable)? {
                part.add(key, value)?;
            }
            part.drain(each)?;
        }
        Ok(())
    }
}

fn read_entry<'a, V: Merge>(
    file: &mut impl BufRead,
    bytes: &'a mut Vec<u8>,
) -> io::Result<Option<(&'a [u8], V)>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    bytes.clear();
    file.take(u64::from_le_bytes(length)).read_to_end(bytes)?;
    postcard::from_bytes(bytes)
        .map(Some)
        .map_err(io::Error::other)
}

fn unspillable(error: io::Error) -> Error {
    Error::transient(
        format!("keys cannot be kept in the data directory: {error}"),
        "Check its disk, its free space, and that this user may write there",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Merge for Vec<u32> {
        fn merge(&mut self, later: Self) {
            self.extend(later);
        }

        fn is_settled(&self) -> bool {
            self.last() == Some(&0)
        }
    }

    #[test]
    fn values_keep_their_order_through_files_of_several_levels() {
        let new_file = || Ok(Box::new(io::Cursor::new(Vec::new())) as _);
        let mut groups = Groups {
            most_bytes: 2000,
            ..Groups::new(&new_file)
        };
        for round in 1..=3 {
            for key in 0..5000_u32 {
                groups.add(&key.to_le_bytes(), vec![round]).unwrap();
                assert!(groups.bytes <= 2000);
            }
        }
        let mut keys = Vec::new();
        groups
            .drain(&mut |key, rounds| {
                assert_eq!(rounds, [1, 2, 3]);
                keys.push(u32::from_le_bytes(key.try_into().unwrap()));
                Ok(())
            })
            .unwrap();
        keys.sort_unstable();
        assert_eq!(keys, Vec::from_iter(0..5000));
    }

    #[test]
    fn a_settled_key_takes_no_room() {
        let new_file = || Err(io::ErrorKind::StorageFull.into());
        let mut groups = Groups {
            most_bytes: 2000,
            ..Groups::new(&new_file)
        };
        for key in 0..5000_u32 {
            for value in [1, 0] {
                groups.add(&key.to_le_bytes(), vec![value]).unwrap();
            }
        }
        assert!(groups.is_empty());
    }
}
