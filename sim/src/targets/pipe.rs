//! A program that reads `stdout` through a pipe. It dies with binspool, and so does what is in the pipe.

use std::collections::VecDeque;
use std::io;

use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_log::read::Entry;
use binspool_sinks::stdout::transport::{CursorStore, Pipe};
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;

use super::Routed;
use super::route::{Fate, broken};

#[derive(Default)]
pub struct Consumer {
    pub lines: Vec<u8>,
    cursor: (u64, bool),
    /// The output may be a file, of which only this much is sure to outlive a power loss.
    synced: usize,
}

impl Consumer {
    pub fn lose_power(&mut self) {
        self.lines.truncate(self.synced);
    }

    /// Drops the part of a line that an earlier process has left. Returns where the cursor is.
    pub fn attach(&mut self) -> u64 {
        self.lines
            .truncate(memchr::memrchr(b'\n', &self.lines).map_or(0, |end| end + 1));
        self.synced = self.synced.min(self.lines.len());
        self.cursor.0
    }
}

pub struct Writer {
    consumer: Routed<Consumer>,
    encoder: Box<dyn Encoder>,
    unflushed: Output<'static>,
    in_pipe: VecDeque<u8>,
    taken: u64,
}

impl Writer {
    pub fn new(consumer: Routed<Consumer>, format: &EncoderOptions) -> Self {
        Self {
            consumer,
            encoder: encoder(format),
            unflushed: Output::growing(),
            in_pipe: VecDeque::new(),
            taken: 0,
        }
    }

    fn let_consumer_read(&mut self, is_all: bool) -> io::Result<u64> {
        let route = &self.consumer.route;
        if route.fate() != Fate::Answered && route.is_dead() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let rng = &mut *route.rng.borrow_mut();
        let count = if is_all || rng.one_in(2) {
            self.in_pipe.len()
        } else {
            rng.index(self.in_pipe.len())
        };
        self.consumer
            .target
            .borrow_mut()
            .lines
            .extend(self.in_pipe.drain(..count));
        self.taken += count as u64;
        Ok(self.taken)
    }
}

impl Pipe for Writer {
    fn write(&mut self, entry: &mut Entry<'_>) -> Result<(), ChangeError> {
        self.encoder
            .encode(&mut entry.changes, Destination::Lines(&mut self.unflushed))
    }

    fn write_undo(&mut self, txn: u64) -> Result<(), ChangeError> {
        self.encoder
            .encode_undo(txn, Destination::Lines(&mut self.unflushed))
    }

    fn flush(&mut self) -> Result<Option<u64>, ChangeError> {
        self.in_pipe.extend(self.unflushed.buffered());
        self.unflushed.clear();
        let taken = self.let_consumer_read(false).map_err(ChangeError::Output)?;
        Ok(Some(taken + self.in_pipe.len() as u64))
    }

    fn taken(&mut self) -> io::Result<u64> {
        self.let_consumer_read(false)
    }

    fn wait_until_taken(&mut self) -> io::Result<()> {
        self.let_consumer_read(true).map(drop)
    }

    fn sync(&mut self) -> io::Result<()> {
        let consumer = &mut *self.consumer.target.borrow_mut();
        if !self.consumer.route.is_dead() {
            consumer.synced = consumer.lines.len();
        }
        Ok(())
    }

    fn is_closed(&mut self) -> bool {
        false
    }
}

impl CursorStore for Routed<Consumer> {
    fn position(&self) -> (u64, bool) {
        self.target.borrow().cursor
    }

    fn advance(&mut self, next_txn: u64) {
        if self.route.fate() == Fate::Answered {
            self.target.borrow_mut().cursor.0 = next_txn;
        }
    }

    fn set(&mut self, next_txn: u64, is_ahead: bool) -> Result<(), Error> {
        if self.route.is_dead() {
            return Err(broken());
        }
        self.target.borrow_mut().cursor = (next_txn, is_ahead);
        Ok(())
    }
}
