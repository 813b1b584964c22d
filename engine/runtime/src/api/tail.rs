//! A reader of a data directory that outlasts repairs and retention.

use std::path::{Path, PathBuf};
use std::time::Instant;

use binspool_io::data_dir::require_log;
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::stdout::unwritable;
use binspool_log::disk::Disk;
use binspool_log::read::{Entry, ReadOptions, ReadStep, Reader};
use binspool_log::storage::Mark;
use binspool_types::change::Transaction;
use binspool_types::error::ChangeError;

use super::error::Error;

pub struct LogTail {
    path: PathBuf,
    pub directory: Directory,
    /// Where the next reader starts.
    from_txn: u64,
    reader: Option<Reader>,
}

impl LogTail {
    pub fn open(path: &Path, from_txn: u64) -> Result<Self, Error> {
        require_log(path).map_err(Error)?;
        Ok(Self {
            path: path.to_owned(),
            directory: Directory::new(path, Access::Read),
            from_txn,
            reader: None,
        })
    }

    pub fn mark(&mut self) -> Result<Mark, Error> {
        self.directory.refresh(Instant::now());
        let mark = Mark::require(&mut self.directory);
        mark.map_err(|failure| self.explain(failure.into()))
    }

    /// Every transaction with a lower number has been handed over whole.
    pub fn next_txn(&self) -> u64 {
        self.reader.as_ref().map_or(self.from_txn, Reader::next_txn)
    }

    /// The transaction whose changes the next steps hand over, if there is one.
    pub fn transaction(&self) -> Option<&Transaction> {
        let reader = self.reader.as_ref()?;
        (!reader.is_between_transactions()).then(|| reader.transaction())
    }

    /// Handles one record. After an error, the transaction that was under way comes again whole.
    pub fn step(
        &mut self,
        visitor: &mut impl FnMut(&mut Entry<'_>) -> Result<(), ChangeError>,
    ) -> Result<ReadStep, Error> {
        let step = match &mut self.reader {
            Some(reader) => reader.visit(&mut self.directory, visitor),
            None => return self.open_reader().map_err(|error| self.explain(error)),
        };
        if matches!(step, Ok(ReadStep::Reopen) | Err(_)) {
            self.start_at(self.next_txn());
        }
        step.map_err(|error| self.explain(error))
    }

    pub fn start_at(&mut self, txn: u64) {
        (self.from_txn, self.reader) = (txn, None);
        self.directory.close_files();
    }

    fn open_reader(&mut self) -> Result<ReadStep, ChangeError> {
        let options = ReadOptions {
            from_txn: self.from_txn,
            ..ReadOptions::default()
        };
        self.reader = Reader::open(&mut self.directory, &options)?;
        Ok(if self.reader.is_some() {
            ReadStep::Worked
        } else {
            ReadStep::CaughtUp
        })
    }

    pub fn explain(&self, error: ChangeError) -> Error {
        Error(match error {
            ChangeError::Output(error) => unwritable(&error),
            error => blame(
                &self.path,
                error.with_remedy("Run `binspool verify` on the data directory"),
            ),
        })
    }
}
