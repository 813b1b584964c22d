//! The directory of a `file:` sink, on a faulty disk of its own.

use std::io;
use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_sinks::file::{FileTransport, Rotation};
use binspool_types::error::Error;

use super::Routed;
use crate::aim::Side;
use crate::disk::{DiskFaults, FaultyDisk, delegate_disk};
use crate::rng::Rng;

pub struct Folder {
    pub disk: FaultyDisk,
    pub rotation: Rotation,
    /// How often the power has failed.
    pub boots: u64,
}

impl Folder {
    pub fn new(rng: &mut Rng) -> Self {
        let odds = rng.pick(&[0, 16, 60, 400]);
        let faults = DiskFaults {
            failed_sync: odds,
            failed_write: odds,
            short_write: 5,
            full: odds * 2,
        };
        let rotation = Rotation {
            bytes: rng.pick(&[1, 900, 1 << 20]),
            time: Duration::from_secs(rng.pick(&[1, 30, 3600])),
        };
        Self {
            disk: FaultyDisk::new(rng.fork(), faults, Side::Target),
            rotation,
            boots: 0,
        }
    }

    /// What `cat *.jsonl` prints.
    pub fn lines(&mut self) -> Result<Vec<u8>, &'static str> {
        let directory = &mut self.disk.directory;
        let mut names = directory.list().expect("it has no faults");
        names.retain(|name| name.ends_with(".jsonl"));
        let mut lines = Vec::new();
        names.sort();
        for name in names {
            if lines.last().is_some_and(|&byte| byte != b'\n') {
                return Err("a file that has a successor ends inside a line");
            }
            lines.extend(directory.contents(&name));
        }
        Ok(lines)
    }
}

impl Routed<Folder> {
    fn operate<T>(
        &mut self,
        _is_write: bool,
        work: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.route.is_dead() {
            return Err(io::ErrorKind::Other.into());
        }
        let disk = &mut self.target.borrow_mut().disk;
        let result = work(disk);
        if std::mem::take(&mut disk.blown) {
            self.route.kill();
        }
        result
    }
}

delegate_disk!(Routed<Folder>);

impl FileTransport for Routed<Folder> {
    fn open(&self) -> Option<Box<dyn Disk>> {
        Some(Box::new(self.clone()))
    }

    fn lock(&self) -> Result<Box<dyn Disk>, Error> {
        Ok(Box::new(self.clone()))
    }

    fn boot_id(&self) -> Option<String> {
        Some(self.target.borrow().boots.to_string())
    }
}
