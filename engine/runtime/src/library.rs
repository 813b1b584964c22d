//! The Rust API.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use binspool_log::read::ReadOptions;

use crate::data_dir::require_log;
use crate::output::unwritable;
use crate::printer::{Printed, Printer};

/// Reads a data directory, also while `binspool run` writes it, and writes its changes as lines of
/// the `json` format. Its memory does not depend on the size of a transaction, a row or a cell.
///
/// It holds no history back: retention may delete what it has not read yet, which is then an error.
pub struct LogReader<'a>(Printer<'a>);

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
        require_log(dir.as_ref()).map_err(Error)?;
        Ok(Self(Printer::new(
            dir.as_ref(),
            ReadOptions {
                from_txn,
                ..ReadOptions::default()
            },
            output,
        )))
    }

    /// Writes every transaction that is committed by now, and returns the number to open a later
    /// reader with. Call it again for what has been committed since.
    ///
    /// # Errors
    ///
    /// If the log is damaged, or the output fails. Open a new reader after an error.
    pub fn catch_up(&mut self) -> Result<u64, Error> {
        let end = self.0.end_txn().map_err(Error)?;
        match self.0.print(|next_txn| next_txn >= end).map_err(Error)? {
            Printed::Everything | Printed::Part => Ok(self.0.next_txn()),
            Printed::PipeClosed => Err(Error(unwritable(&io::ErrorKind::BrokenPipe.into()))),
        }
    }
}

/// Why a log could not be read. It displays as the cause and its remedy.
#[derive(Debug)]
pub struct Error(binspool_types::error::Error);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
