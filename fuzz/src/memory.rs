//! Counts what the engine allocates. The disk and the output are not its memory.

use std::io;

use binspool_log::disk::{Disk, MemoryDisk};

/// A compressed event can fill any disk, and reading that much back would find nothing new.
const DISK_SIZE: usize = 1 << 20;

/// Panics if `work` ever holds more than `bound` bytes.
#[track_caller]
pub fn within<T>(bound: usize, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    assert!(
        peak <= bound as u64,
        "the engine held {peak} bytes, and the bound is {bound}"
    );
    result.expect("the work has run")
}

pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let mut result = None;
    allocation_counter::opt_out(|| result = Some(work()));
    result.expect("the work has run")
}

#[derive(Default)]
pub struct SmallDisk {
    pub contents: MemoryDisk,
    written: usize,
}

impl SmallDisk {
    pub fn holding(contents: MemoryDisk) -> Self {
        Self {
            contents,
            written: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.written > DISK_SIZE
    }
}

impl Disk for SmallDisk {
    fn list(&mut self) -> io::Result<Vec<String>> {
        self.contents.list()
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        self.contents.size(name)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.contents.read(name, offset, buffer)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        uncounted(|| self.contents.create(name))
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        self.written += bytes.len();
        if self.is_full() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        uncounted(|| self.contents.write(name, offset, bytes))
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        assert!(size <= self.size(name)?, "a truncation makes {name} longer");
        self.contents.truncate(name, size)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.contents.sync(name)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        uncounted(|| self.contents.rename(from, to))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        uncounted(|| self.contents.remove(name))
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        self.contents.sync_dir()
    }
}
