//! Whether a path is a data directory, and which process owns its log and each of its cursors.

use std::fs::{File, TryLockError};
use std::io;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use binspool_log::disk::Disk;
use binspool_log::storage::{CursorOwner, MARK_FILE, check_directory};
use binspool_types::error::{Error, Severity};

use crate::directory::{Access, Directory, blame, create_durably};

const LOCK_FILE: &str = "lock";

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::usage(
        format!(
            "{} cannot serve as the data directory: {error}",
            path.display()
        ),
        "Give --dir a directory that this user may use",
    )
}

/// Refuses a directory that is not binspool's. Says whether it holds a log; one that does not exist holds none.
pub fn has_log(path: &Path) -> Result<bool, Error> {
    let list = || match Directory::new(path, Access::Read).list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        names => names.map_err(|error| unusable(path, &error)),
    };
    // A listing made while another process starts the log can show a segment and miss the mark.
    let mut names = list()?;
    if check_directory(&names).is_err() {
        names = list()?;
    }
    check_directory(&names).map_err(|error| blame(path, error))?;
    Ok(names.iter().any(|name| name == MARK_FILE))
}

pub fn require_log(path: &Path) -> Result<(), Error> {
    if has_log(path)? {
        return Ok(());
    }
    Err(Error::usage(
        format!("{} holds no log", path.display()),
        "Give --dir the directory of a `binspool run`",
    ))
}

/// Creates the directory if need be, and locks it until the process ends: the disk thread may outlive the caller.
pub fn claim(path: &Path) -> Result<ManuallyDrop<[File; 2]>, Error> {
    has_log(path)?;
    create_durably(path, 0o700).map_err(|error| unusable(path, &error))?;
    lock_log(path).map(ManuallyDrop::new)
}

/// The same for a log that exists, though it may have lost its mark.
pub fn claim_damaged(path: &Path) -> Result<[File; 2], Error> {
    match require_log(path) {
        Err(error) if error.severity != Severity::NeedsPerson => Err(error),
        _ => lock_log(path),
    }
}

/// Locks the directory itself too, since someone may take the lock's file for stale and delete it.
/// Only that file works where a filesystem cannot lock directories.
fn lock_log(path: &Path) -> Result<[File; 2], Error> {
    let directory = File::open(path).map_err(|error| unusable(path, &error))?;
    let file = match directory.try_lock() {
        Err(TryLockError::WouldBlock) => None,
        _ => lock(path, LOCK_FILE)?,
    };
    file.map(|file| [directory, file]).ok_or_else(|| {
        Error::transient(
            format!(
                "the directory {} is in use by another binspool",
                path.display()
            ),
            "Stop that one first, or use another --dir",
        )
    })
}

/// Locks a cursor until the returned file is dropped.
pub fn claim_cursor(path: &Path, owner: &CursorOwner) -> Result<File, Error> {
    lock(path, &format!("{}.lock", owner.file_stem()))?.ok_or_else(|| {
        Error::transient(
            format!(
                "in {}, {:?} is in use by another binspool",
                path.display(),
                owner.name()
            ),
            "Stop that one first, or use another name",
        )
    })
}

/// Where a sink keeps its checkpoint if its target cannot.
pub fn outbox(path: &Path, sink: &str) -> PathBuf {
    let stem = CursorOwner::Sink(sink.to_owned()).file_stem();
    path.join("outbox").join(stem)
}

/// Where a sink keeps what it can work out again from its target.
pub fn index(path: &Path, sink: &str) -> PathBuf {
    path.join("index")
        .join(CursorOwner::Sink(sink.to_owned()).file_stem())
}

/// `None` if another process holds it.
fn lock(path: &Path, name: &str) -> Result<Option<File>, Error> {
    let file = Directory::new(path, Access::Write)
        .options()
        .create(true)
        .open(path.join(name))
        .map_err(|error| unusable(path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(unusable(path, &error)),
    }
}
