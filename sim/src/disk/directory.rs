//! A directory whose only fault is that it forgets what was not synced when the power goes.

use std::collections::BTreeMap;
use std::io;

use binspool_log::disk::Disk;

use super::file::File;
use crate::memory::{Account, charge};
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::reached;

/// An atomic create, remove or rename. The number is an index into the files.
#[derive(Clone, Debug)]
struct NameChange {
    gone: Option<String>,
    linked: Option<(String, usize)>,
}

impl NameChange {
    fn apply(self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = self.gone {
            names.remove(&name);
        }
        names.extend(self.linked);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced: Vec<NameChange>,
    /// Where segments were cut since their last sync, by index into the files.
    unsynced_cuts: BTreeMap<usize, u64>,
    /// How often a file has been truncated or removed.
    pub cuts: u64,
}

impl Directory {
    pub fn file(&mut self, name: &str) -> io::Result<&mut File> {
        let index = self.index(name)?;
        Ok(&mut self.files[index])
    }

    /// All bytes of a file, which must exist.
    pub fn contents(&self, name: &str) -> Vec<u8> {
        let file = &self.files[self.names[name]];
        let mut contents = vec![0; file.size()];
        file.read(0, &mut contents);
        contents
    }

    /// What `cp` and then `sync` leave on another disk.
    pub fn copy(&self) -> Self {
        let mut copy = Self::default();
        for name in self.names.keys() {
            let written = copy
                .create(name)
                .and_then(|()| copy.write(name, 0, &self.contents(name)));
            written
                .and_then(|_| copy.sync(name))
                .and_then(|()| copy.sync_dir())
                .expect("it has no faults");
        }
        copy
    }

    /// What `rm` and then `sync` do to a file that exists.
    pub fn delete(&mut self, name: &str) {
        let removed = self.remove(name).and_then(|()| self.sync_dir());
        removed.expect("it has no faults");
    }

    fn index(&self, name: &str) -> io::Result<usize> {
        self.names
            .get(name)
            .copied()
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, gone: Option<&str>, linked: Option<(&str, usize)>) {
        charge(Account::Simulator, || {
            let change = NameChange {
                gone: gone.map(String::from),
                linked: linked.map(|(name, index)| (name.into(), index)),
            };
            change.clone().apply(&mut self.names);
            self.unsynced.push(change);
        });
    }

    /// Whether a power loss could take such a name away, or bring one back.
    pub fn may_forget(&self, is_named: impl Fn(&str) -> bool) -> bool {
        self.unsynced.iter().any(|NameChange { gone, linked }| {
            let mut names = gone.iter().chain(linked.as_ref().map(|(name, _)| name));
            names.any(|name| is_named(name))
        })
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        for change in self.unsynced.drain(..) {
            if rng.one_in(2) {
                change.apply(&mut self.durable_names);
            } else {
                reached!(Path::NameLost, "disk: the directory forgets {change:?}");
            }
        }
        self.names.clone_from(&self.durable_names);
        self.unsynced_cuts.clear();
        for (name, &index) in &self.names {
            self.files[index].lose_power(name, rng);
        }
    }
}

impl Disk for Directory {
    fn list(&mut self) -> io::Result<Vec<String>> {
        // Backwards, so that nothing can come to rely on sorted names.
        charge(Account::Simulator, || {
            Ok(self.names.keys().rev().cloned().collect())
        })
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        Ok(self.file(name)?.size() as u64)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.file(name)?.read(offset as usize, buffer))
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        if self.names.contains_key(name) {
            self.truncate(name, 0)?;
            // The file is meant to be replaced whole.
            self.unsynced_cuts.remove(&self.index(name)?);
            return Ok(());
        }
        charge(Account::Simulator, || {
            self.files.push(File::default());
        });
        self.change_names(None, Some((name, self.files.len() - 1)));
        Ok(())
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let cut = self.unsynced_cuts.get(&self.index(name)?);
        assert!(
            cut.is_none_or(|&cut| offset + bytes.len() as u64 <= cut),
            "a power loss could mix these frames with those that were cut from {name}"
        );
        let file = self.file(name)?;
        charge(Account::Simulator, || file.write(offset as usize, bytes));
        Ok(bytes.len())
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.cuts += 1;
        if name.ends_with(".seg") && !name.starts_with("cut-") && size < self.size(name)? {
            let index = self.index(name)?;
            charge(Account::Simulator, || {
                self.unsynced_cuts.insert(index, size)
            });
        }
        let file = self.file(name)?;
        charge(Account::Simulator, || file.resize(size as usize));
        Ok(())
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.unsynced_cuts.remove(&self.index(name)?);
        let file = self.file(name)?;
        charge(Account::Simulator, || file.sync());
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(Some(from), Some((to, self.index(from)?)));
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.index(name)?;
        self.cuts += 1;
        self.change_names(Some(name), None);
        Ok(())
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        charge(Account::Simulator, || {
            for change in self.unsynced.drain(..) {
                change.apply(&mut self.durable_names);
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// What the file `a` can hold after the power goes.
    fn outcomes(directory: &Directory) -> BTreeSet<Option<Vec<u8>>> {
        let outcome = |seed| {
            let mut directory = directory.clone();
            directory.lose_power(&mut Rng::new(seed));
            let mut buffer = [0; 8];
            let count = directory.read("a", 0, &mut buffer).ok()?;
            Some(buffer[..count].to_vec())
        };
        (0..500).map(outcome).collect()
    }

    #[test]
    fn only_what_was_synced_is_sure_to_survive() -> io::Result<()> {
        let mut directory = Directory::default();
        directory.create("a")?;
        directory.write("a", 0, b"12")?;
        directory.sync("a")?;
        assert_eq!(outcomes(&directory), [None, Some(b"12".to_vec())].into());
        directory.sync_dir()?;
        directory.write("a", 2, b"34")?;
        directory.write("a", 4, b"56")?;
        let found = outcomes(&directory);
        for possible in [&b"12"[..], b"123", b"1234", b"123456", b"12\0\x0056"] {
            assert!(found.contains(&Some(possible.to_vec())), "{possible:?}");
        }
        assert!(
            found
                .iter()
                .all(|file| file.as_ref().is_some_and(|f| f.starts_with(b"12")))
        );
        Ok(())
    }

    #[test]
    fn a_second_sync_does_not_save_what_the_first_one_lost() -> io::Result<()> {
        let mut directory = Directory::default();
        directory.create("a")?;
        directory.sync_dir()?;
        directory.write("a", 0, b"12")?;
        directory.file("a")?.fail_sync(&mut Rng::new(0));
        directory.sync("a")?;
        let mut buffer = [0; 2];
        directory.read("a", 0, &mut buffer)?;
        assert_eq!(&buffer, b"12");
        assert_eq!(outcomes(&directory), [Some(vec![0, 0])].into());
        Ok(())
    }
}
