//! The real standard output and cursor.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

mod render_pool;

use std::io;
use std::time::{Duration, Instant};

use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_io::cursor_file::CursorFile;
use binspool_io::flag::Flag;
use binspool_io::report;
use binspool_io::stdout::{Stdout, raw_stdout};
use binspool_log::read::Entry;
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;

use self::render_pool::RenderPool;
use super::transport::{CursorStore, Pipe};

const BUFFER_SIZE: usize = 256 << 10;
const LONGEST_POLL: Duration = Duration::from_millis(20);
/// After a signal, the pipe's reader has this long to take the last lines.
const LAST_WAIT: Duration = Duration::from_secs(1);

pub struct StandardOutput {
    stdout: Stdout,
    out: Output<'static>,
    encoder: Box<dyn Encoder>,
    pool: Option<RenderPool>,
    has_refused_bytes: bool,
    stop: Flag,
}

impl StandardOutput {
    /// `stop` is set at a signal.
    pub fn new(format: &EncoderOptions, stop: Flag) -> Result<Self, Error> {
        Ok(Self {
            stdout: raw_stdout()?,
            out: Output::new(Box::new(raw_stdout()?), BUFFER_SIZE),
            encoder: encoder(format),
            pool: RenderPool::new(raw_stdout()?, format),
            has_refused_bytes: false,
            stop,
        })
    }

    fn finish_pool(&mut self) -> Result<(), ChangeError> {
        self.pool.as_mut().map_or(Ok(()), |pool| {
            pool.finish(&mut *self.encoder, &mut self.out)
        })
    }

    fn note(&mut self, result: Result<(), ChangeError>) -> Result<(), ChangeError> {
        self.has_refused_bytes |= matches!(result, Err(ChangeError::Output(_)));
        result
    }
}

impl Pipe for StandardOutput {
    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        let result = match &mut self.pool {
            Some(pool) => pool.take(entry, &mut *self.encoder, &mut self.out),
            None => self
                .encoder
                .encode(&mut entry.changes, Destination::Lines(&mut self.out)),
        };
        self.note(result)
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        let result = self.finish_pool().and_then(|()| {
            self.encoder
                .encode_undo(txn, Destination::Lines(&mut self.out))
        });
        self.note(result)
    }

    fn flush(&mut self) -> Result<Option<u64>, ChangeError> {
        let result = self
            .finish_pool()
            .and(self.out.flush().map_err(ChangeError::Output));
        self.note(result)?;
        let has_gap =
            self.has_refused_bytes || self.pool.as_ref().is_some_and(RenderPool::has_failed);
        Ok((!has_gap).then(|| self.stdout.written()))
    }

    fn taken(&mut self) -> io::Result<u64> {
        self.stdout.taken()
    }

    fn wait_until_taken(&mut self) -> io::Result<()> {
        let (mut pause, mut stopped_at, mut is_closed) = (Duration::from_micros(100), None, false);
        while self.stdout.taken()? < self.stdout.written() {
            if is_closed {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if self.stop.is_set()
                && stopped_at.get_or_insert_with(Instant::now).elapsed() >= LAST_WAIT
            {
                return Err(io::ErrorKind::TimedOut.into());
            }
            is_closed = self.stdout.is_closed_within(pause);
            pause = (pause * 2).min(LONGEST_POLL);
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.stdout.sync()
    }

    fn is_closed(&mut self) -> bool {
        self.stdout.is_closed_within(Duration::ZERO)
    }
}

impl CursorStore for CursorFile {
    fn position(&self) -> (u64, bool) {
        (self.cursor().next_txn, self.cursor().is_ahead)
    }

    fn advance(&mut self, next_txn: u64) {
        if let Err(failure) = Self::advance(self, next_txn) {
            let (name, cause) = (self.cursor().owner.name(), Error::from(failure).cause);
            report::line(
                "warning",
                &format_args!("cannot save the cursor of {name}: {cause}"),
            );
        }
    }

    fn set(&mut self, next_txn: u64, is_ahead: bool) -> Result<(), Error> {
        Ok(Self::set(self, next_txn, is_ahead)?)
    }
}
