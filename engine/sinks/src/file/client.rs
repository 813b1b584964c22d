//! The sink's directory on a real filesystem.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use binspool_io::directory::{self, Access, Directory};
use binspool_log::disk::Disk;
use binspool_types::error::Error;

use super::sink::FileTransport;

#[derive(Clone)]
pub struct LocalDirectory {
    pub path: PathBuf,
    pub mode: Option<u32>,
}

impl LocalDirectory {
    /// A new directory is as private as the log, unless `mode=` is given. Files inherit the directory's mode.
    fn create(&self) -> io::Result<(File, Access)> {
        let is_new = !self.path.exists();
        let entered = |mode: u32| mode | (mode & 0o444) >> 2;
        directory::create_durably(&self.path, entered(self.mode.unwrap_or(0o600)))?;
        let directory = File::open(&self.path)?;
        if let Some(mode) = self.mode.filter(|_| is_new) {
            directory.set_permissions(Permissions::from_mode(entered(mode)))?;
        }
        let inherited = Access::Publish(directory.metadata()?.permissions().mode() & 0o666 | 0o600);
        Ok((
            directory,
            self.mode.map_or(inherited, Access::PublishExactly),
        ))
    }

    pub fn check(&self) -> Result<(), Error> {
        use rustix::fs::Access as May;
        let mut ancestors = self.path.ancestors();
        let nearest = ancestors.find(|path| path.exists()).unwrap_or(&self.path);
        if !nearest.is_dir() {
            return Err(unusable(nearest, &io::ErrorKind::NotADirectory.into()));
        }
        rustix::fs::access(nearest, May::WRITE_OK | May::EXEC_OK)
            .map_err(|error| unusable(nearest, &error.into()))
    }
}

impl FileTransport for LocalDirectory {
    fn open(&self) -> Option<Box<dyn Disk>> {
        self.path
            .exists()
            .then(|| Box::new(Directory::new(&self.path, Access::Read)) as _)
    }

    fn lock(&self) -> Result<Box<dyn Disk>, Error> {
        let (lock, access) = self
            .create()
            .map_err(|error| unusable(&self.path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Box::new(Directory::new(&self.path, access).holding(lock))),
            Err(TryLockError::Error(error)) => Err(unusable(&self.path, &error)),
            Err(TryLockError::WouldBlock) => Err(Error::transient(
                "another binspool writes to its directory",
                "Stop that one, or give this one another directory",
            )),
        }
    }

    fn boot_id(&self) -> Option<String> {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot write in {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::StorageFull => Error::transient(cause, "Free some space"),
        _ => Error::usage(cause, "Give the sink a directory that this user may use"),
    }
}
