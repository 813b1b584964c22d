//! `Disk` on a real filesystem.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use binspool_log::disk::Disk;
use binspool_types::error::Error;

const OPEN_FILES: usize = 4;
const WRITEBACK_SIZE: u64 = 2 << 20;
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// For a log that does not outlive the process: nothing is synced.
    Scratch,
    /// Writing files for other programs, with what the umask leaves of this mode.
    Publish(u32),
    /// The same, whatever the umask.
    PublishExactly(u32),
}

pub struct Directory {
    path: PathBuf,
    access: Access,
    /// The most recently used comes last.
    open: Vec<(String, File)>,
    refreshed_at: Instant,
    _lock: Option<File>,
}

impl Directory {
    pub fn new(path: &Path, access: Access) -> Self {
        Self {
            path: path.to_owned(),
            access,
            open: Vec::new(),
            refreshed_at: Instant::now(),
            _lock: None,
        }
    }

    /// Keeps a lock for as long as the directory is in use.
    #[must_use]
    pub fn holding(self, lock: File) -> Self {
        Self {
            _lock: Some(lock),
            ..self
        }
    }

    /// Closes the open files now and then, since they hide that a log was removed, and keep the space of
    /// deleted segments.
    pub fn refresh(&mut self, now: Instant) {
        if now >= self.refreshed_at + REOPEN_INTERVAL {
            self.close_files();
            self.refreshed_at = now;
        }
    }

    pub fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::new();
        let mode = match self.access {
            Access::Publish(mode) | Access::PublishExactly(mode) => mode,
            Access::Read | Access::Write | Access::Scratch => 0o600,
        };
        options
            .read(true)
            .write(self.access != Access::Read)
            .mode(mode);
        options
    }

    fn file(&mut self, name: &str) -> io::Result<&File> {
        let entry = match self.open.iter().rposition(|(open, _)| open == name) {
            Some(index) => self.open.remove(index),
            None => (name.to_owned(), self.options().open(self.path.join(name))?),
        };
        if self.open.len() == OPEN_FILES {
            self.open.remove(0);
        }
        Ok(&self.open.push_mut(entry).1)
    }

    fn close(&mut self, name: &str) {
        self.open.retain(|(open, _)| open != name);
    }
}

impl Disk for Directory {
    fn list(&mut self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn size(&mut self, name: &str) -> io::Result<u64> {
        Ok(self.file(name)?.metadata()?.len())
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.file(name)?;
        let mut done = 0;
        while done < buffer.len() {
            match file.read_at(&mut buffer[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.close(name);
        let file = self
            .options()
            .create(true)
            .truncate(true)
            .open(self.path.join(name))?;
        match self.access {
            Access::PublishExactly(mode) => file.set_permissions(Permissions::from_mode(mode)),
            _ => Ok(()),
        }
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let is_synced_later = self.access != Access::Scratch;
        let file = self.file(name)?;
        file.write_all_at(bytes, offset)?;
        let [first, last] =
            [offset, offset + bytes.len() as u64].map(|at| at - at % WRITEBACK_SIZE);
        if is_synced_later && first < last {
            start_writeback(file, first..last);
        }
        Ok(bytes.len())
    }

    fn truncate(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.file(name)?.set_len(size)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        if self.access == Access::Scratch {
            Ok(())
        } else {
            self.file(name)?.sync_data()
        }
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.close(from);
        self.close(to);
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.close(name);
        fs::remove_file(self.path.join(name))
    }

    fn sync_dir(&mut self) -> io::Result<()> {
        if self.access == Access::Scratch {
            Ok(())
        } else {
            File::open(&self.path)?.sync_all()
        }
    }

    fn close_files(&mut self) {
        self.open.clear();
    }
}

/// Lets the disk work while more is written, so that the next sync has little left to wait for. That sync
/// also reports any failure.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "no crate that is in use wraps this call")]
fn start_writeback(file: &File, bytes: Range<u64>) {
    use std::os::fd::AsRawFd;

    let [start, length] = [bytes.start, bytes.end - bytes.start].map(u64::cast_signed);
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), start, length, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: Range<u64>) {}

/// Puts the directory's name in front of an error about it.
pub fn blame(path: &Path, error: Error) -> Error {
    Error {
        cause: format!("{}: {}", path.display(), error.cause),
        ..error
    }
}

/// A directory's name lives in its parent, which must be synced too.
pub fn create_durably(path: &Path, mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path
        .ancestors()
        .take_while(|ancestor| !ancestor.exists())
        .count();
    DirBuilder::new().recursive(true).mode(mode).create(&path)?;
    path.ancestors()
        .skip(1)
        .take(missing)
        .try_for_each(|parent| File::open(parent)?.sync_all())
}
