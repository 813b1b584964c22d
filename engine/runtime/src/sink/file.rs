//! The `file:` sink on a real filesystem.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use binspool_delivery::{Checkpoint, FileTarget, Manner, Rotation, Target};
use binspool_log::disk::Disk;
use binspool_log::read::Changes;
use binspool_types::change::RenderError;
use binspool_types::error::Error;
use percent_encoding::percent_decode_str;

use super::url::Parameters;
use super::{Destination, Sink};
use crate::directory::{self, Access, Directory};
use crate::settings::units;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const DEFAULT_ROTATION: Rotation = Rotation {
    bytes: 256 << 20,
    time: Duration::from_secs(3600),
};

struct Files {
    path: PathBuf,
    rotation: Rotation,
    mode: Option<u32>,
}

/// Reads what follows `file`.
pub fn parse(rest: &str, options: &binspool_formats::Options) -> Result<Sink, Error> {
    let (path, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let mut parameters = Parameters::parse("file", parameters)?;
    let path = path.strip_prefix(':').unwrap_or(path);
    let path = percent_decode_str(path.strip_prefix("//").unwrap_or(path)).decode_utf8();
    // So that the cursor is the same from any working directory.
    let path = path.ok().and_then(|path| std::path::absolute(&*path).ok());
    let path: PathBuf = path
        .ok_or_else(|| parameters.invalid("names no directory", "Write it as file:DIR"))?
        .components()
        .collect();
    let bytes = parameters.take("rotate-bytes", units::parse_size)?;
    let time = parameters.take("rotate-time", units::parse_time)?;
    let rotation = Rotation {
        bytes: bytes.unwrap_or(DEFAULT_ROTATION.bytes),
        time: time.unwrap_or(DEFAULT_ROTATION.time),
    };
    let mode = parameters.take("mode", parse_mode)?;
    let name = super::fitting(format!("file:{}", path.display()));
    let format = parameters.format(options)?;
    Sink::new(
        name,
        format,
        parameters,
        Files {
            path,
            rotation,
            mode,
        },
    )
}

fn parse_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8)
        .ok()
        .filter(|mode| mode & !0o177 == 0o600);
    mode.map(|mode| mode & 0o666).ok_or("expected the files' permissions in octal, such as 640, with which their owner may read and write")
}

impl Destination for Files {
    fn target(&self) -> Box<dyn Target> {
        let boot = fs::read_to_string(BOOT_ID).ok();
        Box::new(Locked {
            path: self.path.clone(),
            files: FileTarget::new(
                Directory::new(&self.path, Access::Write),
                self.rotation,
                boot,
            ),
            mode: self.mode,
            lock: None,
        })
    }

    fn takes_eager_delivery(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), Error> {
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

/// The core's target, in a directory that is made when needed and that one process writes to.
struct Locked {
    path: PathBuf,
    files: FileTarget<Directory>,
    mode: Option<u32>,
    lock: Option<File>,
}

impl Locked {
    /// A new directory is as private as the log, unless `mode=` is given. Files take after their directory.
    fn open_directory(&mut self) -> io::Result<File> {
        let is_new = !self.path.exists();
        let entered = |mode: u32| mode | (mode & 0o444) >> 2;
        directory::create_durably(&self.path, entered(self.mode.unwrap_or(0o600)))?;
        let directory = File::open(&self.path)?;
        if let Some(mode) = self.mode.filter(|_| is_new) {
            directory.set_permissions(Permissions::from_mode(entered(mode)))?;
        }
        let inherited = Access::Publish(directory.metadata()?.permissions().mode() & 0o666 | 0o600);
        self.files.disk = Directory::new(
            &self.path,
            self.mode.map_or(inherited, Access::PublishExactly),
        );
        Ok(directory)
    }
}

impl Target for Locked {
    fn manner(&self) -> Manner {
        self.files.manner()
    }

    fn connect(&mut self) -> Result<Option<Checkpoint>, Error> {
        if self.path.exists() {
            self.files.connect()
        } else {
            Ok(None)
        }
    }

    fn take_over(&mut self) -> Result<Option<Checkpoint>, Error> {
        let lock = self
            .open_directory()
            .map_err(|error| unusable(&self.path, &error))?;
        match lock.try_lock() {
            Ok(()) => self.lock = Some(lock),
            Err(TryLockError::Error(error)) => return Err(unusable(&self.path, &error)),
            Err(TryLockError::WouldBlock) => {
                return Err(Error::transient(
                    "another binspool writes to its directory",
                    "Stop that one, or give this one another directory",
                ));
            }
        }
        self.files.take_over()
    }

    fn write(&mut self, changes: &mut Changes<'_>) -> Result<(), RenderError> {
        self.files.write(changes)
    }

    fn write_undo(&mut self, line: &str) -> Result<(), Error> {
        self.files.write_undo(line)
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        self.files.commit(checkpoint, now)
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        self.files.caught_up()
    }

    fn wants_commit(&self, now: Duration) -> bool {
        self.files.wants_commit(now)
    }

    fn disconnect(&mut self) {
        self.files.disconnect();
        self.files.disk.close_files();
        self.lock = None;
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot write in {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::StorageFull => Error::transient(cause, "Free some space"),
        _ => Error::usage(cause, "Give the sink a directory that this user may use"),
    }
}
