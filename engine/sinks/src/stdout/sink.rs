//! Decides when the cursor may move.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use binspool_delivery::{Checkpoint, CommitPolicy, Fills, Sink, SinkSession, Takeover};
use binspool_io::stdout::unwritable;
use binspool_log::read::Entry;
use binspool_types::error::{ChangeError, Error};

use super::transport::{CursorStore, Pipe};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// For a driver that goes [by number](binspool_delivery::Tracking::ByNumber).
pub struct StdoutSink(Rc<RefCell<StdoutState>>);

/// Sessions share it, so that a reader that is opened anew repeats nothing.
struct StdoutState {
    pipe: Box<dyn Pipe>,
    cursor: Option<Box<dyn CursorStore>>,
    /// Every transaction with a lower number has gone to `pipe`, or was not asked for.
    next_txn: u64,
    is_ahead: bool,
    /// How many bytes had been written when all before each transaction number was, oldest first.
    in_pipe: VecDeque<(u64, u64)>,
    saved_at: Duration,
    /// Whether anything was written since the reader last caught up.
    has_written: bool,
    output_failure: Option<(Error, io::ErrorKind)>,
}

impl StdoutSink {
    /// Starts at `from_txn`. Without a `cursor`, nothing remembers how far it came.
    pub fn new(pipe: Box<dyn Pipe>, cursor: Option<Box<dyn CursorStore>>, from_txn: u64) -> Self {
        Self(Rc::new(RefCell::new(StdoutState {
            pipe,
            is_ahead: cursor.as_ref().is_some_and(|it| it.position().1),
            cursor,
            next_txn: from_txn,
            in_pipe: VecDeque::new(),
            saved_at: Duration::ZERO,
            has_written: false,
            output_failure: None,
        })))
    }

    /// How the output failed, if that is what `error` reports. Any other error is the log's.
    pub fn output_failure(&self, error: &Error) -> Option<io::ErrorKind> {
        let (first, kind) = self.0.borrow().output_failure.clone()?;
        (first == *error).then_some(kind)
    }
}

impl Sink for StdoutSink {
    fn read_checkpoint(&mut self) -> Result<Option<Checkpoint>, Error> {
        let StdoutState {
            next_txn, is_ahead, ..
        } = *self.0.borrow();
        Ok(Some(Checkpoint {
            txn: next_txn,
            ahead: is_ahead.then_some(next_txn),
            ..Checkpoint::default()
        }))
    }

    fn take_over(&mut self) -> Result<Takeover, Error> {
        Ok(Takeover {
            checkpoint: self.read_checkpoint()?,
            session: Box::new(Self(Rc::clone(&self.0))),
        })
    }
}

impl SinkSession for StdoutSink {
    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            splits_transactions: true,
            isolates_statements: false,
            linger: SAVE_INTERVAL,
        }
    }

    fn write(&mut self, entry: &mut Entry<'_>, _: &mut Fills) -> Result<(), ChangeError> {
        let state = &mut *self.0.borrow_mut();
        state.has_written = true;
        state.pipe.write(entry).map_err(|error| state.note(error))?;
        if entry.changes.ordinal.last {
            state.next_txn = entry.changes.transaction.txn.saturating_add(1);
        }
        Ok(())
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        let state = &mut *self.0.borrow_mut();
        state
            .pipe
            .write_undo(txn)
            .map_err(|error| state.note(error))
    }

    fn commit(&mut self, checkpoint: &Checkpoint, now: Duration) -> Result<(), Error> {
        let state = &mut *self.0.borrow_mut();
        state.next_txn = state
            .next_txn
            .max(checkpoint.ahead.unwrap_or(checkpoint.txn));
        state.saved_at = now;
        state.flush()?;
        match checkpoint.ahead.is_some() {
            is_ahead if is_ahead != state.is_ahead => state.set_ahead(is_ahead),
            _ => state.save(),
        }
    }

    fn caught_up(&mut self) -> Result<(), Error> {
        let state = &mut *self.0.borrow_mut();
        if std::mem::take(&mut state.has_written) {
            return state.flush();
        }
        // Otherwise the process would hold its consumer's name until the next change comes.
        match state.pipe.is_closed() {
            true => Err(state.fail(&io::ErrorKind::BrokenPipe.into())),
            false => Ok(()),
        }
    }

    fn wants_commit(&self, now: Duration) -> bool {
        let state = self.0.borrow();
        !state.in_pipe.is_empty() && now >= state.saved_at + SAVE_INTERVAL
    }

    /// The last save waits for the pipe's reader.
    fn close(&mut self) -> Result<(), Error> {
        let state = &mut *self.0.borrow_mut();
        state.flush()?;
        if state.in_pipe.is_empty() {
            return Ok(());
        }
        match state.pipe.wait_until_taken() {
            Err(error) if error.kind() != io::ErrorKind::TimedOut => Err(state.fail(&error)),
            _ => state.save(),
        }
    }
}

impl StdoutState {
    fn flush(&mut self) -> Result<(), Error> {
        let written = self
            .pipe
            .flush()
            .map_err(|error| self.note(error).with_remedy("Try another --format"))?;
        let (Some(written), Some(cursor), false) = (written, &self.cursor, self.is_ahead) else {
            return Ok(());
        };
        let newest = self
            .in_pipe
            .back()
            .map_or(cursor.position().0, |&(_, txn)| txn);
        if self.next_txn > newest {
            self.in_pipe.pop_back_if(|(bytes, _)| *bytes == written);
            self.in_pipe.push_back((written, self.next_txn));
        }
        Ok(())
    }

    /// Moves the cursor past all that has left the pipe.
    fn save(&mut self) -> Result<(), Error> {
        let taken = self.pipe.taken().map_err(|error| self.fail(&error))?;
        let count = self.in_pipe.partition_point(|&(bytes, _)| bytes <= taken);
        let Some((_, next_txn)) = self.in_pipe.drain(..count).next_back() else {
            return Ok(());
        };
        self.pipe.sync().map_err(|error| self.fail(&error))?;
        if let Some(cursor) = &mut self.cursor {
            cursor.advance(next_txn);
        }
        Ok(())
    }

    /// Unlike an ordinary save, this one must not fail or lag: an undo would be missed, or come too late.
    fn set_ahead(&mut self, is_ahead: bool) -> Result<(), Error> {
        let taken = self.pipe.wait_until_taken().and_then(|()| self.pipe.sync());
        taken.map_err(|error| match error.kind() {
            io::ErrorKind::TimedOut => self.fail(&io::ErrorKind::BrokenPipe.into()),
            _ => self.fail(&error),
        })?;
        self.in_pipe.clear();
        if let Some(cursor) = &mut self.cursor {
            cursor.set(self.next_txn, is_ahead)?;
        }
        self.is_ahead = is_ahead;
        Ok(())
    }

    fn note(&mut self, error: ChangeError) -> ChangeError {
        match error {
            ChangeError::Output(error) => self.fail(&error).into(),
            error => error,
        }
    }

    fn fail(&mut self, error: &io::Error) -> Error {
        self.output_failure
            .get_or_insert((unwritable(error), error.kind()));
        unwritable(error)
    }
}
