//! The target of `file:`: numbered files of lines, and a checkpoint that says where they end.
//!
//! A log always renders to the same bytes. So after a crash what lies past the checkpoint is written
//! over with itself, and a program that follows the last file never sees a line taken back.
//! Uncommitted changes may never come again, so their lines stay, and an `undo` follows them.

use std::io;
use std::time::Duration;

use binspool_log::disk::{self, Disk};
use binspool_log::read::Changes;
use binspool_types::change::RenderError;
use binspool_types::error::Error;
use serde::{Deserialize, Serialize};

use super::checkpoint::START_OVER;
use super::{Checkpoint, Manner, Target};

const CHECKPOINT_FILE: &str = ".checkpoint";
const MAX_CHECKPOINT: u64 = 16 << 20;
const EXTENSION: &str = ".jsonl";
const BUFFER_SIZE: usize = 256 << 10;

/// A file that holds lines is closed once it is this large or this old.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub bytes: u64,
    pub time: Duration,
}

pub struct FileTarget<D> {
    pub disk: D,
    rotation: Rotation,
    end: End,
    /// Bytes that follow `end`.
    buffer: Vec<u8>,
    /// How far an earlier process had written the file.
    leftover: u64,
    boot: Option<String>,
    /// Whether the machine has stayed up since the checkpoint, so that what is left over is not torn.
    is_same_boot: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct End {
    file: u64,
    length: u64,
    /// When its first line was committed, in seconds since 1970.
    since: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stored<C> {
    #[serde(flatten)]
    checkpoint: C,
    end: End,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    boot: Option<String>,
}

impl End {
    fn of_new(file: u64) -> Self {
        Self {
            file,
            length: 0,
            since: None,
        }
    }

    fn name(self) -> String {
        format!("{:012}{EXTENSION}", self.file)
    }
}

impl<D: Disk> FileTarget<D> {
    /// `boot` changes whenever the machine starts.
    pub fn new(disk: D, rotation: Rotation, boot: Option<String>) -> Self {
        Self {
            disk,
            rotation,
            end: End::of_new(1),
            buffer: Vec::new(),
            leftover: 0,
            boot,
            is_same_boot: false,
        }
    }

    fn size(&mut self, name: &str) -> Result<Option<u64>, Error> {
        match self.disk.size(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            size => size.map(Some).map_err(unwritable),
        }
    }

    /// Cuts what is left over if it is not what comes now: it was torn, or written in another format.
    fn compare_leftover(&mut self) -> io::Result<()> {
        let (name, start) = (self.end.name(), self.end.length);
        let mut old = vec![0; (self.leftover - start).min(self.buffer.len() as u64) as usize];
        self.disk.read(&name, start, &mut old)?;
        if let Some(same) = old
            .iter()
            .zip(&self.buffer)
            .position(|(old, new)| old != new)
        {
            self.disk.truncate(&name, start + same as u64)?;
            self.leftover = 0;
        }
        Ok(())
    }

    /// Moves the end past the whole lines that are left over.
    fn keep_leftover(&mut self) -> io::Result<()> {
        let (name, mut at) = (self.end.name(), self.end.length);
        let mut piece = vec![0; BUFFER_SIZE];
        while at < self.leftover {
            let count = self.disk.read(&name, at, &mut piece)?;
            // No line holds a zero, but a page that a failed sync has lost may.
            let sound = memchr::memchr(0, &piece[..count]).unwrap_or(count);
            // After a failed sync, only what is written again reaches the disk.
            disk::write_all(&mut self.disk, &name, at, &piece[..sound])?;
            if let Some(end) = memchr::memrchr(b'\n', &piece[..sound]) {
                self.end.length = at + end as u64 + 1;
            }
            if sound < piece.len() {
                break;
            }
            at += sound as u64;
        }
        Ok(())
    }

    fn cut_leftover(&mut self) -> io::Result<()> {
        if self.leftover > self.end.length {
            self.disk.truncate(&self.end.name(), self.end.length)?;
            self.disk.sync(&self.end.name())?;
            self.leftover = self.end.length;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.leftover > self.end.length && !self.buffer.is_empty() {
            self.compare_leftover()?;
        }
        disk::write_all(
            &mut self.disk,
            &self.end.name(),
            self.end.length,
            &self.buffer,
        )?;
        self.end.length += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn store(&mut self, checkpoint: &Checkpoint, now: Duration) -> io::Result<()> {
        self.flush()?;
        if checkpoint.ahead.is_some() {
            self.cut_leftover()?;
        }
        if self.end.length > 0 {
            self.disk.sync(&self.end.name())?;
            self.end.since.get_or_insert(now.as_secs());
        }
        if self.wants_commit(now) {
            (self.end, self.leftover) = (End::of_new(self.end.file.saturating_add(1)), 0);
        }
        let end = self.end;
        let boot = checkpoint.ahead.and_then(|_| self.boot.clone());
        let json = serde_json::to_vec(&Stored {
            checkpoint,
            end,
            boot,
        })?;
        disk::replace(&mut self.disk, CHECKPOINT_FILE, &json)?;
        // Only now, so that a file which has a successor is never written again.
        if end.length == 0 && self.leftover == 0 {
            self.disk.create(&end.name())?;
            self.disk.sync_dir()?;
        }
        Ok(())
    }
}

impl<D: Disk> Target for FileTarget<D> {
    fn manner(&self) -> Manner {
        Manner {
            splits_transactions: true,
            isolates_statements: false,
            linger: Duration::from_secs(1),
        }
    }

    fn connect(&mut self) -> Result<Option<Checkpoint>, Error> {
        let Some(size) = self.size(CHECKPOINT_FILE)? else {
            let names = self.disk.list().map_err(unwritable)?;
            if let Some(name) = names.iter().find(|name| name.ends_with(EXTENSION)) {
                return Err(Error::needs_person(
                    format!("the directory holds {name}, but no {CHECKPOINT_FILE}"),
                    "Give the sink a directory without such files",
                ));
            }
            self.end = End::of_new(1);
            return Ok(None);
        };
        let mut json = vec![0; size.min(MAX_CHECKPOINT) as usize];
        let read = self.disk.read(CHECKPOINT_FILE, 0, &mut json);
        read.map_err(unwritable)?;
        let checkpoint = Checkpoint::decode(&json)?;
        let stored: Stored<Checkpoint> =
            serde_json::from_slice(&json).map_err(|_| Checkpoint::unreadable())?;
        self.end = stored.end;
        self.is_same_boot = stored.boot.is_some() && stored.boot == self.boot;
        Ok(Some(checkpoint))
    }

    /// The caller's lock on the directory keeps other writers out.
    fn take_over(&mut self) -> Result<Option<Checkpoint>, Error> {
        let checkpoint = self.connect()?;
        let name = self.end.name();
        self.leftover = self.size(&name)?.unwrap_or(0);
        if self.leftover < self.end.length {
            return Err(Error::needs_person(
                format!("{name} is gone or cut short, and it was not finished"),
                format!(
                    "Put it back; only files that have a successor may go. Otherwise: {START_OVER}"
                ),
            ));
        }
        if self.is_same_boot && checkpoint.as_ref().is_some_and(|it| it.ahead.is_some()) {
            self.keep_leftover().map_err(unwritable)?;
        }
        // The process that made the file may have died before its name was durable.
        self.disk.sync_dir().map_err(unwritable)?;
        Ok(checkpoint)
    }

    fn write(&mut self, changes: &mut Changes<'_>) -> Result<(), RenderError> {
        changes.pieces(|piece| {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= BUFFER_SIZE {
                self.flush().map_err(unwritable)?;
            }
            Ok(())
        })
    }

    fn write_undo(&mut self, line: &str) -> Result<(), Error> {
        self.buffer.extend_from_slice(line.as_bytes());
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        self.store(checkpoint, now).map_err(unwritable)
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        self.flush().map_err(unwritable)
    }

    fn wants_commit(&self, now: Duration) -> bool {
        let length = self.end.length + self.buffer.len() as u64;
        let is_old = |since| now.saturating_sub(Duration::from_secs(since)) >= self.rotation.time;
        length >= self.leftover.max(1)
            && (length >= self.rotation.bytes || self.end.since.is_some_and(is_old))
    }

    fn disconnect(&mut self) {
        self.buffer.clear();
    }
}

fn unwritable(error: io::Error) -> Error {
    Error::transient(
        format!("its directory cannot be read or written: {error}"),
        "Check its disk, its free space and its permissions",
    )
}
