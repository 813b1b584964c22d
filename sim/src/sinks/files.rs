//! The directory of a `file:` sink, on the faulty disk.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use binspool_log::disk::Disk;
use binspool_sinks::file::FileTransport;
use binspool_types::error::Error;

use crate::disk::FaultyDisk;

/// Outlives the processes that write to it.
#[derive(Clone)]
pub struct Shared(pub Rc<RefCell<FaultyDisk>>);

impl Shared {
    /// What `cat *.jsonl` prints, and whether each file but the last ends with a line.
    pub fn lines(&self) -> (Vec<u8>, bool) {
        let directory = &mut self.0.borrow_mut().directory;
        let mut names = directory.list().expect("it has no faults");
        names.retain(|name| name.ends_with(".jsonl"));
        names.sort();
        let (mut lines, mut are_whole) = (Vec::new(), true);
        for name in names {
            let start = lines.len();
            are_whole &= lines.last().is_none_or(|&byte| byte == b'\n');
            lines.resize(start + directory.size(&name).expect("listed") as usize, 0);
            directory
                .read(&name, 0, &mut lines[start..])
                .expect("listed");
        }
        (lines, are_whole)
    }
}

impl Disk for Shared {
    fn list(&mut self) -> io::Result<Vec<String>> {
        self.0.borrow_mut().list()
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        self.0.borrow_mut().size(name)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(name, offset, buffer)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.0.borrow_mut().create(name)
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(name, offset, bytes)
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.0.borrow_mut().truncate(name, size)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.0.borrow_mut().sync(name)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.0.borrow_mut().rename(from, to)
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.0.borrow_mut().remove(name)
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        self.0.borrow_mut().sync_dir()
    }
}

/// The directory, as a process sees it that started after this many power losses.
pub struct Booted(pub Shared, pub u64);

impl FileTransport for Booted {
    fn open(&self) -> Option<Box<dyn Disk>> {
        Some(Box::new(self.0.clone()))
    }

    fn lock(&self) -> Result<Box<dyn Disk>, Error> {
        Ok(Box::new(self.0.clone()))
    }

    fn boot_id(&self) -> Option<String> {
        Some(self.1.to_string())
    }
}
