//! The one directory that the core stores things in, as a driver or the simulator provides it.

use std::collections::BTreeMap;
use std::io;

/// A flat directory of files. Nothing is durable until it is synced: file contents by
/// [`sync`](Disk::sync), and created, renamed or removed names by [`sync_dir`](Disk::sync_dir).
///
/// A missing file is [`io::ErrorKind::NotFound`], and a full disk [`io::ErrorKind::StorageFull`].
pub trait Disk {
    /// The names of all files, in any order.
    fn list(&mut self) -> io::Result<Vec<String>>;

    fn size(&mut self, name: &str) -> io::Result<u64>;

    /// Fills `buffer` as far as the file reaches, and returns how far that was.
    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Makes an empty file, or empties the one that has this name.
    fn create(&mut self, name: &str) -> io::Result<()>;

    /// Writes some of `bytes`, perhaps not all, and returns how many.
    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize>;

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()>;

    /// After a failure, what was unsynced may read back yet never reach the disk, whatever later syncs say.
    fn sync(&mut self, name: &str) -> io::Result<()>;

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&mut self, name: &str) -> io::Result<()>;

    fn sync_dir(&mut self) -> io::Result<()>;

    /// From now on each name means the file that has it then, though another process replaced it.
    fn close_files(&mut self) {}
}

pub fn write_all(disk: &mut dyn Disk, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match disk.write(name, offset + done as u64, &bytes[done..])? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

/// Gives `name` these contents durably. A crash leaves the old contents or the new.
pub fn replace(disk: &mut dyn Disk, name: &str, contents: &[u8]) -> io::Result<()> {
    let draft = format!("{name}.new");
    disk.create(&draft)?;
    write_all(disk, &draft, 0, contents)?;
    disk.sync(&draft)?;
    disk.rename(&draft, name)?;
    disk.sync_dir()
}

/// A disk in memory that never fails, for tests, fuzzers and benchmarks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryDisk {
    pub files: BTreeMap<String, Vec<u8>>,
}

impl MemoryDisk {
    fn file(&mut self, name: &str) -> io::Result<&mut Vec<u8>> {
        self.files
            .get_mut(name)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Disk for MemoryDisk {
    fn list(&mut self) -> io::Result<Vec<String>> {
        Ok(self.files.keys().cloned().collect())
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        Ok(self.file(name)?.len() as u64)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(
            &mut self.file(name)?.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.files.insert(name.to_owned(), Vec::new());
        Ok(())
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let mut cursor = io::Cursor::new(self.file(name)?);
        cursor.set_position(offset);
        io::Write::write(&mut cursor, bytes)
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.file(name).map(|file| file.resize(size as usize, 0))
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.file(name).map(drop)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let contents = self.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        self.files.insert(to.to_owned(), contents);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.files
            .remove(name)
            .map(drop)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        Ok(())
    }
}
