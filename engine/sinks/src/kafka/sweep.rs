//! Finds the keys of a topic that need a tombstone, in bounded memory. Keys that do not fit are spread over
//! files by their hash, and each file is then treated like the topic.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use binspool_types::error::Error;
use binspool_types::simulation::{self, RareStep};

use super::transport::SpillFile;

const MOST_BYTES: usize = 16 << 20;
/// Roughly what a key takes in the map beside its bytes.
const KEY_OVERHEAD: usize = 96;
const FILES: usize = 64;

/// What a record says of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    /// It has a value from before the copy, or the table was emptied since.
    Stale,
    Deleted,
    /// The copy has named it. No other record outweighs that, since partitions have no order among them.
    Named,
}

const STATES: [KeyState; 3] = [KeyState::Stale, KeyState::Deleted, KeyState::Named];

pub struct KeyStates<'a> {
    new_file: &'a dyn Fn() -> io::Result<Box<dyn SpillFile>>,
    most_bytes: usize,
    keys: BTreeMap<Vec<u8>, KeyState>,
    bytes: usize,
    files: Vec<BufWriter<Box<dyn SpillFile>>>,
    level: u8,
}

impl<'a> KeyStates<'a> {
    pub fn new(new_file: &'a dyn Fn() -> io::Result<Box<dyn SpillFile>>) -> Self {
        let most_bytes = if simulation::takes(RareStep::Spill) {
            4 * KEY_OVERHEAD
        } else {
            MOST_BYTES
        };
        Self {
            new_file,
            most_bytes,
            keys: BTreeMap::new(),
            bytes: 0,
            files: Vec::new(),
            level: 0,
        }
    }

    pub fn note(&mut self, key: &[u8], state: KeyState) -> Result<(), Error> {
        match self.keys.get_mut(key) {
            Some(KeyState::Named) => {}
            Some(known) => *known = state,
            None => {
                self.bytes += key.len() + KEY_OVERHEAD;
                self.keys.insert(key.to_vec(), state);
            }
        }
        if self.bytes > self.most_bytes && self.keys.len() > 1 {
            self.spill().map_err(unspillable)?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        while self.files.len() < FILES {
            self.files.push(BufWriter::new((self.new_file)()?));
        }
        for (key, state) in std::mem::take(&mut self.keys) {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.level, &key));
            let file = &mut self.files[hash as usize % FILES];
            file.write_all(&[state as u8])?;
            file.write_all(&(key.len() as u32).to_le_bytes())?;
            file.write_all(&key)?;
        }
        self.bytes = 0;
        Ok(())
    }

    pub fn for_each_stale(
        mut self,
        each: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.files.is_empty() {
            return self
                .keys
                .iter()
                .filter(|(_, state)| **state == KeyState::Stale)
                .try_for_each(|(key, _)| each(key));
        }
        self.spill().map_err(unspillable)?;
        for file in std::mem::take(&mut self.files) {
            let mut file = file
                .into_inner()
                .map_err(|error| unspillable(error.into_error()))?;
            file.rewind().map_err(unspillable)?;
            let (mut file, mut key) = (BufReader::new(file), Vec::new());
            let mut part = Self {
                level: self.level + 1,
                most_bytes: self.most_bytes,
                ..Self::new(self.new_file)
            };
            while let Some(state) = read_entry(&mut file, &mut key).map_err(unspillable)? {
                part.note(&key, state)?;
            }
            part.for_each_stale(each)?;
        }
        Ok(())
    }
}

fn read_entry(file: &mut impl Read, key: &mut Vec<u8>) -> io::Result<Option<KeyState>> {
    let (mut state, mut length) = ([0], [0; 4]);
    if file.read(&mut state)? == 0 {
        return Ok(None);
    }
    file.read_exact(&mut length)?;
    key.clear();
    file.take(u32::from_le_bytes(length).into())
        .read_to_end(key)?;
    STATES
        .get(usize::from(state[0]))
        .map(|it| Some(*it))
        .ok_or(io::ErrorKind::InvalidData.into())
}

fn unspillable(error: io::Error) -> Error {
    Error::transient(
        format!("the keys of a topic cannot be kept in the data directory: {error}"),
        "Check its disk and its free space",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_spill_over_two_levels_keep_their_last_state() {
        let new_file = || Ok(Box::new(io::Cursor::new(Vec::new())) as Box<dyn SpillFile>);
        let mut states = KeyStates {
            most_bytes: 10 * KEY_OVERHEAD,
            ..KeyStates::new(&new_file)
        };
        for (step, state) in [
            (1, KeyState::Stale),
            (2, KeyState::Deleted),
            (3, KeyState::Named),
            (4, KeyState::Stale),
        ] {
            (0..3000_u32)
                .step_by(step)
                .for_each(|key| states.note(&key.to_be_bytes(), state).unwrap());
        }
        let mut stale = Vec::new();
        states
            .for_each_stale(&mut |key| {
                stale.push(u32::from_be_bytes(key.try_into().unwrap()));
                Ok(())
            })
            .unwrap();
        stale.sort_unstable();
        assert_eq!(
            stale,
            Vec::from_iter((0..3000).filter(|key| key % 3 != 0 && key % 4 != 2))
        );
    }
}
