//! A cursor that one reader owns, while `binspool ack` may move it too.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use binspool_log::storage::{Cursor, CursorOwner, LogFailure, LogId};
use binspool_types::error::Error;

use crate::data_dir;
use crate::directory::{Access, Directory, blame};

/// A consumer's name must fit in a file name once it is escaped.
const MAX_NAME: usize = 64;
/// How long to wait for the lock, which the `read` process of a consumer that has just died may still hold.
const HANDOVER: Duration = Duration::from_millis(300);

pub struct CursorFile {
    cursor: Cursor,
    path: PathBuf,
    log_id: LogId,
    directory: Directory,
}

impl CursorFile {
    /// Fails if another process reads under that name.
    pub fn open(path: &Path, log_id: LogId, owner: CursorOwner) -> Result<Self, Error> {
        let lock = data_dir::claim_cursor(path, &owner).or_else(|_| {
            thread::sleep(HANDOVER);
            data_dir::claim_cursor(path, &owner)
        })?;
        let mut directory = Directory::new(path, Access::Write).holding(lock);
        let _writing = lock_for_writing(path, &owner);
        let cursor = Cursor::open(&mut directory, log_id, owner)
            .map_err(|failure| blame(path, failure.into()))?;
        Ok(Self {
            cursor,
            path: path.to_owned(),
            log_id,
            directory,
        })
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Moves the cursor forward, unless `binspool ack` has moved it further.
    pub fn advance(&mut self, next_txn: u64) -> Result<(), LogFailure> {
        match &self.cursor.owner {
            CursorOwner::Sink(_) => return self.set(next_txn, false),
            consumer => self.cursor = advance(&self.path, self.log_id, consumer, next_txn)?,
        }
        Ok(())
    }

    /// Moves the cursor in either direction.
    pub fn set(&mut self, next_txn: u64, is_ahead: bool) -> Result<(), LogFailure> {
        let _writing = lock_for_writing(&self.path, &self.cursor.owner);
        Ok(self
            .cursor
            .save_ahead(&mut self.directory, next_txn, is_ahead)?)
    }
}

/// Moves a consumer's cursor, but never back: its reader and `binspool ack` may both be at work.
pub fn advance(
    path: &Path,
    log_id: LogId,
    owner: &CursorOwner,
    next_txn: u64,
) -> Result<Cursor, LogFailure> {
    let _turn = lock_for_writing(path, owner)?;
    let mut directory = Directory::new(path, Access::Write);
    let mut cursor = Cursor::open(&mut directory, log_id, owner.clone())?;
    if next_txn > cursor.next_txn {
        cursor.save(&mut directory, next_txn)?;
    }
    Ok(cursor)
}

/// Keeps others from writing the cursor until the file is dropped. Fails if there is no cursor yet.
fn lock_for_writing(path: &Path, owner: &CursorOwner) -> io::Result<File> {
    let file = Directory::new(path, Access::Write)
        .options()
        .open(path.join(owner.file()))?;
    file.lock().map(|()| file)
}

/// Checks the name of a consumer.
pub fn parse_name(name: &str) -> Result<String, String> {
    if name.is_empty() || name.len() > MAX_NAME || name.contains(char::is_control) {
        return Err(format!("expected 1 to {MAX_NAME} bytes of printable text"));
    }
    Ok(name.to_owned())
}
