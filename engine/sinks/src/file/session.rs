//! Writes the files and their checkpoint.
//!
//! A log always renders to the same bytes. So after a crash the bytes past the checkpoint are overwritten
//! with equal ones, and a program that follows the last file never sees a line taken back.
//! Uncommitted changes may never come again, so their lines stay, and an `undo` follows them.

use std::io;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Fills, START_OVER, SinkSession, Takeover};
use binspool_formats::{Destination, Encoder};
use binspool_log::disk::{self, Disk};
use binspool_log::read::Entry;
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;
use serde::{Deserialize, Serialize};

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

pub struct FileSession {
    files: LineFiles,
    encoder: Box<dyn Encoder>,
    /// The memory that the encoder writes into.
    pieces: Vec<u8>,
}

struct LineFiles {
    disk: Box<dyn Disk>,
    rotation: Rotation,
    end: FileEnd,
    /// Bytes that follow `end`.
    buffer: Vec<u8>,
    /// How far an earlier process had written the file.
    leftover: u64,
    boot: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct FileEnd {
    file: u64,
    length: u64,
    /// When its first line was committed, in seconds since 1970.
    since: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct CheckpointFile<C> {
    #[serde(flatten)]
    checkpoint: C,
    end: FileEnd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    boot: Option<String>,
}

impl FileEnd {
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

pub fn read_checkpoint(disk: &mut dyn Disk) -> Result<Option<Checkpoint>, Error> {
    let stored = read_stored(disk)?;
    // Its writer may have died before its name was durable, and a new log may start from it.
    disk.sync_dir().map_err(unwritable)?;
    Ok(stored.map(|stored| stored.checkpoint))
}

fn read_stored(disk: &mut dyn Disk) -> Result<Option<CheckpointFile<Checkpoint>>, Error> {
    let Some(size) = size(disk, CHECKPOINT_FILE)? else {
        let names = disk.list().map_err(unwritable)?;
        return match names.iter().find(|name| name.ends_with(EXTENSION)) {
            Some(name) => Err(Error::needs_person(
                format!("the directory holds {name}, but no {CHECKPOINT_FILE}"),
                "Give the sink a directory without such files",
            )),
            None => Ok(None),
        };
    };
    let mut json = vec![0; size.min(MAX_CHECKPOINT) as usize];
    disk.read(CHECKPOINT_FILE, 0, &mut json)
        .map_err(unwritable)?;
    // Reports a later version as such, and not as damage.
    Checkpoint::decode(&json)?;
    serde_json::from_slice(&json)
        .map(Some)
        .map_err(|_| Checkpoint::unreadable())
}

fn size(disk: &mut dyn Disk, name: &str) -> Result<Option<u64>, Error> {
    match disk.size(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        size => size.map(Some).map_err(unwritable),
    }
}

impl LineFiles {
    fn append(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.buffer.extend_from_slice(piece);
        if self.buffer.len() >= BUFFER_SIZE {
            self.flush().map_err(unwritable)?;
        }
        Ok(())
    }

    fn is_due_to_rotate(&self, now: Duration) -> bool {
        let length = self.end.length + self.buffer.len() as u64;
        let is_old = |since| now.saturating_sub(Duration::from_secs(since)) >= self.rotation.time;
        length >= self.leftover.max(1)
            && (length >= self.rotation.bytes || self.end.since.is_some_and(is_old))
    }

    /// Truncates an earlier process's bytes where they differ from the buffer: they were torn, or in another format.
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
            disk::write_all(&mut *self.disk, &name, at, &piece[..sound])?;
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
            self.leftover = self.end.length;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        // A handle would go on writing to a file that is deleted, or past the end of one that is emptied.
        self.disk.close_files();
        if self.end.length > 0 && self.disk.size(&self.end.name())? < self.end.length {
            return Err(io::Error::other("its last file was cut short"));
        }
        if self.leftover > self.end.length && !self.buffer.is_empty() {
            self.compare_leftover()?;
        }
        disk::write_all(
            &mut *self.disk,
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
        if self.is_due_to_rotate(now) {
            (self.end, self.leftover) = (FileEnd::of_new(self.end.file.saturating_add(1)), 0);
        }
        let end = self.end;
        let boot = checkpoint.ahead.and_then(|_| self.boot.clone());
        let json = serde_json::to_vec(&CheckpointFile {
            checkpoint,
            end,
            boot,
        })?;
        disk::replace(&mut *self.disk, CHECKPOINT_FILE, &json)?;
        // The next file is created after the checkpoint, so that a file which has a successor is never written again.
        if end.length == 0 && self.leftover == 0 {
            self.disk.create(&end.name())?;
            self.disk.sync_dir()?;
        }
        Ok(())
    }
}

impl FileSession {
    /// The lock on `disk` keeps other writers out.
    pub fn take_over(
        mut disk: Box<dyn Disk>,
        rotation: Rotation,
        boot: Option<String>,
        encoder: Box<dyn Encoder>,
    ) -> Result<Takeover, Error> {
        let stored = read_stored(&mut *disk)?;
        let end = stored.as_ref().map_or(FileEnd::of_new(1), |it| it.end);
        let name = end.name();
        let leftover = size(&mut *disk, &name)?.unwrap_or(0);
        if leftover < end.length {
            return Err(Error::needs_person(
                format!("{name} is gone or cut short, and it was not finished"),
                format!(
                    "Put it back; only files that have a successor may go. Otherwise: {START_OVER}"
                ),
            ));
        }
        let mut files = LineFiles {
            disk,
            rotation,
            end,
            buffer: Vec::new(),
            leftover,
            boot,
        };
        // If the machine has stayed up since the checkpoint, what is left over is not torn.
        let is_whole = |it: &CheckpointFile<_>| it.boot.is_some() && it.boot == files.boot;
        if stored
            .as_ref()
            .is_some_and(|it| is_whole(it) && it.checkpoint.ahead.is_some())
        {
            files.keep_leftover().map_err(unwritable)?;
        }
        Ok(Takeover {
            session: Box::new(Self {
                files,
                encoder,
                pieces: Vec::new(),
            }),
            checkpoint: stored.map(|it| it.checkpoint),
        })
    }
}

impl SinkSession for FileSession {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: true,
            isolates_statements: false,
            linger: Duration::from_secs(1),
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<(), ChangeError> {
        Output::in_pieces(
            &mut self.pieces,
            |piece| self.files.append(piece),
            |out| {
                self.encoder
                    .encode(&mut entry.changes, Destination::Lines(out))
            },
        )
    }

    fn skip(&mut self, entry: &Entry<'_>) {
        self.encoder.skip(&entry.changes);
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        Output::in_pieces(
            &mut self.pieces,
            |piece| self.files.append(piece),
            |out| self.encoder.encode_undo(txn, Destination::Lines(out)),
        )
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        self.files.store(checkpoint, now).map_err(unwritable)
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        self.files.flush().map_err(unwritable)
    }

    fn wants_commit(&self, now: Duration) -> bool {
        self.files.is_due_to_rotate(now)
    }
}

fn unwritable(error: io::Error) -> Error {
    Error::transient(
        format!("its directory cannot be read or written: {error}"),
        "Check its disk, its free space and its permissions",
    )
}
