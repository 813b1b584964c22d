//! The disk that capture writes to: a [`Directory`] with injected failures, and a countdown to a crash (the fuse).

mod directory;
mod file;
mod store;

use std::io;

use binspool_log::disk::Disk;
use binspool_log::storage::MARK_FILE;
use memchr::memmem;

use crate::aim::{self, Fault, Side, State};
use crate::model::filler::SECRET;
use crate::reach::Path;
use crate::rng::Rng;
use crate::story::{reached, tell};
pub use directory::Directory;

/// The odds of each fault: one in so many operations, and 0 is never.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskFaults {
    pub failed_sync: u64,
    pub failed_write: u64,
    pub short_write: u64,
    pub full: u64,
}

#[derive(Debug)]
pub struct FaultyDisk {
    pub directory: Directory,
    pub faults: DiskFaults,
    /// The process dies in the operation that finds this at 0, and all later ones fail.
    pub fuse: Option<u64>,
    pub blown: bool,
    /// How many operations have failed on purpose.
    pub failures: u64,
    /// Whether any write has held an excluded value.
    pub has_leaked: bool,
    /// A CRC of every write and its offset, for the determinism check.
    pub digest: crc32fast::Hasher,
    /// How many more writes find no room.
    full_for: u64,
    secret: memmem::Finder<'static>,
    rng: Rng,
    side: Side,
}

fn io_error() -> io::Error {
    io::ErrorKind::Other.into()
}

impl FaultyDisk {
    pub fn new(rng: Rng, faults: DiskFaults, side: Side) -> Self {
        Self {
            directory: Directory::default(),
            faults,
            fuse: None,
            blown: false,
            failures: 0,
            has_leaked: false,
            digest: crc32fast::Hasher::new(),
            full_for: 0,
            secret: memmem::Finder::new(SECRET),
            rng,
            side,
        }
    }

    pub fn mend(&mut self) {
        (self.faults, self.full_for, self.failures) = (DiskFaults::default(), 0, 0);
    }

    pub fn holds_secret(&mut self) -> bool {
        let names = self.directory.list().expect("it has no faults");
        names
            .iter()
            .any(|name| self.secret.find(&self.directory.contents(name)).is_some())
    }

    /// Lets another process, with a fuse of its own, use the disk.
    pub fn lend<T>(&mut self, fuse: Option<u64>, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = (self.fuse, self.blown);
        (self.fuse, self.blown) = (fuse, false);
        let result = work(self);
        (self.fuse, self.blown) = own;
        result
    }

    fn burn(&mut self) -> io::Result<()> {
        self.blown |= self.fuse == Some(0);
        self.fuse = self.fuse.and_then(|left| left.checked_sub(1));
        if self.blown { Err(io_error()) } else { Ok(()) }
    }

    /// Starts an operation that changes something. Says whether a failure is aimed at it.
    fn is_aimed_at(&mut self) -> bool {
        let fault = if self.blown {
            None
        } else {
            aim::step(self.side)
        };
        if let Some(Fault::Kill | Fault::PowerLoss) = fault {
            self.fuse = Some(0);
        }
        fault == Some(Fault::Failure)
    }

    fn fails(&mut self, is_aimed_at: bool, odds: u64) -> bool {
        let fails = is_aimed_at || self.rng.one_in(odds);
        if fails {
            self.failures += 1;
            aim::record(Fault::Failure);
        }
        fails
    }

    /// Starts an operation that fails only when a fault is aimed at it.
    fn begin(&mut self, state: State) -> io::Result<()> {
        let is_aimed_at = self.is_aimed_at();
        self.burn()?;
        if self.fails(is_aimed_at, 0) {
            tell!("disk: an operation fails");
            return Err(io_error());
        }
        match (self.side, state) {
            (Side::Log, _) => aim::enter(state),
            (Side::Target, State::Renamed) => aim::enter(State::TargetRenamed),
            _ => {}
        }
        Ok(())
    }

    fn demand_room(&mut self, name: &str) -> io::Result<()> {
        if self.full_for == 0 {
            return Ok(());
        }
        self.full_for -= 1;
        self.failures += 1;
        reached!(Path::FullDisk, "disk: no room for {name}");
        Err(io::ErrorKind::StorageFull.into())
    }

    fn store(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        tell!("disk: writes {} bytes to {name} at {offset}", bytes.len());
        self.digest.update(&offset.to_le_bytes());
        self.digest.update(bytes);
        self.directory.write(name, offset, bytes)
    }

    fn store_part(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let count = 1 + self.rng.index(bytes.len());
        self.store(name, offset, &bytes[..count])
    }
}

impl Disk for FaultyDisk {
    fn list(&mut self) -> io::Result<Vec<String>> {
        self.burn()?;
        self.directory.list()
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        self.burn()?;
        self.directory.size(name)
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.burn()?;
        self.directory.read(name, offset, buffer)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.begin(State::Created)?;
        let is_stale_segment = name.ends_with(".seg")
            && !name.starts_with("cut-")
            && self.directory.file(name).is_ok();
        assert!(
            !is_stale_segment,
            "{name} was left behind by a rewind or a recovery"
        );
        assert!(
            !name.contains(".cursor") || !self.directory.may_forget(|it| it == MARK_FILE),
            "a power loss could leave {name} without a mark"
        );
        self.demand_room(name)?;
        tell!("disk: creates {name}");
        self.directory.create(name)
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return self.burn().map(|()| 0);
        }
        if self.secret.find(bytes).is_some() {
            tell!("disk: the next write holds an excluded value");
            self.has_leaked = true;
        }
        let is_aimed_at = self.is_aimed_at();
        if name == MARK_FILE && self.side == Side::Log {
            aim::enter(State::MarkWritten);
        }
        if self.fuse == Some(0) && !self.blown {
            reached!(
                Path::CrashInWrite,
                "disk: the next write is the process's last"
            );
            self.store_part(name, offset, bytes)?;
        }
        self.burn()?;
        if offset + bytes.len() as u64 > self.directory.size(name)? {
            self.demand_room(name)?;
            if self.rng.one_in(self.faults.full) {
                self.full_for = self.rng.skewed(8);
                return self.store_part(name, offset, bytes);
            }
        }
        if self.fails(is_aimed_at, self.faults.failed_write) {
            reached!(Path::FailedWrite, "disk: the next write reports an error");
            return self.store_part(name, offset, bytes).and(Err(io_error()));
        }
        if self.rng.one_in(self.faults.short_write) {
            reached!(Path::ShortWrite, "disk: the next write is short");
            return self.store_part(name, offset, bytes);
        }
        self.store(name, offset, bytes)
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.begin(State::Truncated)?;
        tell!("disk: cuts {name} to {size} bytes");
        self.directory.truncate(name, size)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        let is_aimed_at = self.is_aimed_at();
        self.burn()?;
        if self.fails(is_aimed_at, self.faults.failed_sync) {
            reached!(Path::FailedSync, "disk: fails to sync {name}");
            self.directory.file(name)?.fail_sync(&mut self.rng);
            return Err(io_error());
        }
        tell!("disk: syncs {name}");
        self.directory.sync(name)
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.begin(State::Renamed)?;
        tell!("disk: renames {from} to {to}");
        self.directory.rename(from, to)
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.begin(State::Removed)?;
        tell!("disk: removes {name}");
        self.directory.remove(name)
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        let is_aimed_at = self.is_aimed_at();
        self.burn()?;
        if self.fails(is_aimed_at, self.faults.failed_sync) {
            reached!(Path::FailedSync, "disk: fails to sync the directory");
            return Err(io_error());
        }
        tell!("disk: syncs the directory");
        self.directory.sync_dir()
    }
}

/// Implements [`Disk`] through a method `operate`, which is told whether the operation changes anything.
macro_rules! delegate_disk {
    ($type:ty) => {
        impl Disk for $type {
            fn list(&mut self) -> io::Result<Vec<String>> {
                self.operate(false, |disk| disk.list())
            }

            fn size(&mut self, name: &str) -> io::Result<u64> {
                self.operate(false, |disk| disk.size(name))
            }

            fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
                self.operate(false, |disk| disk.read(name, offset, buffer))
            }

            fn create(&mut self, name: &str) -> io::Result<()> {
                self.operate(true, |disk| disk.create(name))
            }

            fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
                self.operate(true, |disk| disk.write(name, offset, bytes))
            }

            fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
                self.operate(true, |disk| disk.truncate(name, size))
            }

            fn sync(&mut self, name: &str) -> io::Result<()> {
                self.operate(true, |disk| disk.sync(name))
            }

            fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
                self.operate(true, |disk| disk.rename(from, to))
            }

            fn remove(&mut self, name: &str) -> io::Result<()> {
                self.operate(true, |disk| disk.remove(name))
            }

            fn sync_dir(&mut self) -> io::Result<()> {
                self.operate(true, |disk| disk.sync_dir())
            }
        }
    };
}

pub(crate) use delegate_disk;
