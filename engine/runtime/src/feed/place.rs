//! A feed's cursor, which never passes lines that are still in the pipe.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use binspool_log::storage::{Cursor, Holder, LogFailure, LogId};
use binspool_types::change::RenderError;
use binspool_types::error::Error;

use super::{Ack, SAVE_INTERVAL};
use crate::background::Flag;
use crate::directory::{Access, Directory, blame};
use crate::output::{Stdout, raw_stdout, unwritable};
use crate::{data_dir, report};

const HANDOVER: Duration = Duration::from_millis(300);
const LONGEST_LOOK: Duration = Duration::from_millis(20);
/// After a signal, the pipe's reader has this long to take the last lines.
const LAST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Place {
    pub cursor: Cursor,
    ack: Ack,
    path: PathBuf,
    log_id: LogId,
    directory: Directory,
    out: Stdout,
    /// How many bytes had been written when all before each transaction number was, oldest first.
    in_pipe: VecDeque<(u64, u64)>,
    saved_at: Instant,
    _lock: File,
}

impl Place {
    pub fn open(path: &Path, log_id: LogId, holder: Holder, ack: Ack) -> Result<Self, Error> {
        // The reader of a consumer that has just died needs a moment to notice.
        let lock = data_dir::claim_cursor(path, &holder).or_else(|_| {
            thread::sleep(HANDOVER);
            data_dir::claim_cursor(path, &holder)
        })?;
        let mut directory = Directory::new(path, Access::Write);
        let _turn = take_turn(path, &holder);
        let cursor = Cursor::open(&mut directory, log_id, holder)
            .map_err(|failure| blame(path, failure.into()))?;
        Ok(Self {
            cursor,
            ack,
            path: path.to_owned(),
            log_id,
            directory,
            out: raw_stdout()?,
            in_pipe: VecDeque::new(),
            saved_at: Instant::now(),
            _lock: lock,
        })
    }

    pub fn is_due(&self) -> bool {
        self.ack == Ack::Auto && self.saved_at.elapsed() >= SAVE_INTERVAL
    }

    /// History has to be held before it is read again.
    pub fn move_back(&mut self, next_txn: u64) -> Result<(), Error> {
        if self.ack == Ack::Manual {
            return Ok(());
        }
        let _turn = take_turn(&self.path, &self.cursor.holder);
        let saved = self.cursor.save(&mut self.directory, next_txn);
        saved.map_err(|error| blame(&self.path, LogFailure::from(error).into()))
    }

    /// All before `next_txn` is written, and no write is under way.
    pub fn printed(&mut self, next_txn: u64) {
        let newest = self
            .in_pipe
            .back()
            .map_or(self.cursor.next_txn, |&(_, txn)| txn);
        if self.ack == Ack::Auto && next_txn > newest {
            let written = self.out.written();
            self.in_pipe.pop_back_if(|(bytes, _)| *bytes == written);
            self.in_pipe.push_back((written, next_txn));
        }
    }

    /// Moves past all that has left the pipe.
    pub fn save(&mut self) -> Result<(), Error> {
        self.saved_at = Instant::now();
        let taken = self.out.taken().map_err(|error| unwritable(&error))?;
        let count = self.in_pipe.partition_point(|&(bytes, _)| bytes <= taken);
        let Some((_, next_txn)) = self.in_pipe.drain(..count).next_back() else {
            return Ok(());
        };
        self.out.sync().map_err(|error| unwritable(&error))?;
        let saved = match &self.cursor.holder {
            Holder::Sink(_) => self
                .cursor
                .save(&mut self.directory, next_txn)
                .map_err(LogFailure::from),
            consumer => advance(&self.path, self.log_id, consumer, next_txn)
                .map(|cursor| self.cursor = cursor),
        };
        // An old cursor only means repeats, which is no reason to stop delivering.
        if let Err(failure) = saved {
            let (name, cause) = (self.cursor.holder.name(), Error::from(failure).cause);
            report::line(
                "warning",
                &format_args!("cannot save the cursor of {name}: {cause}"),
            );
        }
        Ok(())
    }

    /// The last save, which waits for the pipe's reader.
    pub fn close(&mut self, stop: &Flag) -> Result<(), Error> {
        if self.in_pipe.is_empty() {
            return Ok(());
        }
        match self.wait_until_taken(stop) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::TimedOut => Err(unwritable(&error)),
            _ => self.save(),
        }
    }

    /// For eager delivery. Unlike an ordinary save, this one must not fail: an undo would be missed, or come too late.
    pub fn turn(&mut self, txn: u64, is_ahead: bool, stop: &Flag) -> Result<(), RenderError> {
        self.wait_until_taken(stop)
            .map_err(|error| match error.kind() {
                io::ErrorKind::TimedOut => RenderError::Output(io::ErrorKind::BrokenPipe.into()),
                _ => RenderError::Output(error),
            })?;
        self.out.sync().map_err(RenderError::Output)?;
        self.in_pipe.clear();
        Ok(self
            .cursor
            .save_ahead(&mut self.directory, txn, is_ahead)
            .map_err(LogFailure::from)?)
    }

    fn wait_until_taken(&self, stop: &Flag) -> io::Result<()> {
        let (mut pause, mut stopped_at, mut is_closed) = (Duration::from_micros(100), None, false);
        while self.out.taken()? < self.out.written() {
            if is_closed {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if stop.is_set() && stopped_at.get_or_insert_with(Instant::now).elapsed() >= LAST_WAIT {
                return Err(io::ErrorKind::TimedOut.into());
            }
            is_closed = self.out.is_closed_within(pause);
            pause = (pause * 2).min(LONGEST_LOOK);
        }
        Ok(())
    }
}

/// Moves a consumer's cursor, but never back: its reader and `binspool ack` may both be at work.
pub fn advance(
    path: &Path,
    log_id: LogId,
    holder: &Holder,
    next_txn: u64,
) -> Result<Cursor, LogFailure> {
    let _turn = take_turn(path, holder)?;
    let mut directory = Directory::new(path, Access::Write);
    let mut cursor = Cursor::open(&mut directory, log_id, holder.clone())?;
    if next_txn > cursor.next_txn {
        cursor.save(&mut directory, next_txn)?;
    }
    Ok(cursor)
}

/// Keeps others from writing the cursor until the file is dropped. Fails if there is no cursor yet.
fn take_turn(path: &Path, holder: &Holder) -> io::Result<File> {
    let file = Directory::new(path, Access::Write)
        .options()
        .open(path.join(holder.file()))?;
    file.lock().map(|()| file)
}
