//! The log as lines of JSON.

use std::io::Write;
use std::path::Path;

use binspool_formats::{Destination, Encoder, EncoderOptions, encoder};
use binspool_log::read::ReadStep;
use binspool_types::error::ChangeError;
use binspool_types::print::Output;

use super::error::Error;
use super::tail::LogTail;

const BUFFER_SIZE: usize = 256 << 10;

/// Reads a data directory, also while `binspool run` writes it, and writes its changes as lines of
/// the `json` format. Its memory does not depend on the size of a transaction, a row or a cell.
///
/// It holds no history back: retention may delete what it has not read yet, which is then an error.
pub struct LogReader<'a> {
    tail: LogTail,
    encoder: Box<dyn Encoder>,
    out: Output<'a>,
}

impl<'a> LogReader<'a> {
    /// Starts at the transaction numbered `from_txn`, or the next after it. Zero is the oldest that is retained.
    ///
    /// # Errors
    ///
    /// If `dir` holds no log.
    pub fn open(
        dir: impl AsRef<Path>,
        from_txn: u64,
        output: impl Write + 'a,
    ) -> Result<Self, Error> {
        Ok(Self {
            tail: LogTail::open(dir.as_ref(), from_txn)?,
            encoder: encoder(&EncoderOptions::default()),
            out: Output::new(Box::new(output), BUFFER_SIZE),
        })
    }

    /// Writes every transaction that is committed by now, and returns the number to open a later
    /// reader with. Call it again for what has been committed since.
    ///
    /// # Errors
    ///
    /// If the log is damaged, or the output fails. Open a new reader after an error.
    pub fn catch_up(&mut self) -> Result<u64, Error> {
        let written = self.write_committed();
        let flushed = self
            .out
            .flush()
            .map_err(|error| self.tail.explain(ChangeError::Output(error)));
        written.and(flushed).map(|()| self.tail.next_txn())
    }

    fn write_committed(&mut self) -> Result<(), Error> {
        let (end, Self { tail, encoder, out }) = (self.tail.mark()?.next_txn, self);
        while tail.next_txn() < end
            && tail
                .step(&mut |entry| encoder.encode(&mut entry.changes, Destination::Lines(out)))?
                != ReadStep::CaughtUp
        {}
        Ok(())
    }
}
