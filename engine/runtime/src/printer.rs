//! Renders a directory's changes into a writer.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use binspool_formats::Output;
use binspool_log::disk::Disk;
use binspool_log::read::{ReadOptions, Reader, Step};
use binspool_log::storage::Mark;
use binspool_types::change::RenderError;
use binspool_types::error::Error;

use crate::crew::Crew;
use crate::directory::{Access, Directory, blame};
use crate::output::{raw_stdout, unwritable};

const BUFFER_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Printed {
    /// All that is committed.
    Everything,
    /// The caller wanted a pause.
    Part,
    /// Nobody reads the output any more.
    PipeClosed,
}

pub struct Printer<'a> {
    path: PathBuf,
    directory: Directory,
    options: ReadOptions,
    /// `None` until the directory has a log.
    reader: Option<Reader>,
    out: Output<'a>,
    crew: Option<Crew>,
    written_txn: u64,
}

impl<'a> Printer<'a> {
    pub fn new(path: &Path, options: ReadOptions, output: impl Write + 'a) -> Self {
        Self {
            path: path.to_owned(),
            directory: Directory::new(path, Access::Read),
            written_txn: options.from_txn,
            options,
            reader: None,
            out: buffered(output),
            crew: None,
        }
    }

    pub fn to_stdout(path: &Path, options: ReadOptions) -> Result<Self, Error> {
        Ok(Self {
            crew: Crew::new(raw_stdout()?, &options.format),
            ..Self::new(path, options, raw_stdout()?)
        })
    }

    /// Every transaction with a lower number has been rendered.
    pub fn next_txn(&self) -> u64 {
        self.reader
            .as_ref()
            .map_or(self.options.from_txn, Reader::next_txn)
    }

    /// The same, but only as far as the output has taken it.
    pub fn written_txn(&self) -> u64 {
        self.written_txn
    }

    /// Every transaction that is committed now has a lower number.
    pub fn end_txn(&mut self) -> Result<u64, Error> {
        let mark =
            Mark::read(&mut self.directory).map_err(|failure| blame(&self.path, failure.into()))?;
        Ok(mark.map_or(0, |mark| mark.next_txn))
    }

    /// Prints until it has caught up or `pause` says so, which gets the next transaction's number
    /// between records. Leaves nothing unwritten.
    pub fn print(&mut self, pause: impl FnMut(u64) -> bool) -> Result<Printed, Error> {
        self.directory.refresh(Instant::now());
        let mut printed = self.render(pause);
        if let Some(crew) = &mut self.crew {
            printed = crew.finish(&mut self.out).and(printed);
        }
        let flushed = self.out.flush().map_err(RenderError::Output);
        let has_gap = matches!(printed, Err(RenderError::Output(_)))
            || self.crew.as_ref().is_some_and(Crew::has_failed);
        if flushed.is_ok() && !has_gap {
            self.written_txn = self.next_txn();
        }
        printed
            .and_then(|printed| flushed.map(|()| printed))
            .or_else(|error| cut_short(&self.path, error, "Try another --format"))
    }

    fn render(&mut self, mut pause: impl FnMut(u64) -> bool) -> Result<Printed, RenderError> {
        loop {
            if self.reader.is_none() {
                self.reader = Reader::open(&mut self.directory, &self.options)?;
            }
            let Some(reader) = &mut self.reader else {
                return Ok(Printed::Everything);
            };
            while !pause(reader.next_txn()) {
                let step = reader.visit(&mut self.directory, &mut |changes| match &mut self.crew {
                    Some(crew) => crew.take(changes, &mut self.out),
                    None => changes.render(&mut self.out),
                });
                match step? {
                    Step::Worked => {}
                    Step::CaughtUp => return Ok(Printed::Everything),
                    Step::Reopen => {
                        self.options.from_txn = reader.next_txn();
                        self.reader = None;
                        break;
                    }
                }
            }
            if self.reader.is_some() {
                return Ok(Printed::Part);
            }
            self.directory.close_files();
        }
    }
}

pub fn buffered<'a>(output: impl Write + 'a) -> Output<'a> {
    Output::new(Box::new(output), BUFFER_SIZE)
}

/// What `error` means for printing the log at `path`. `remedy` is for a change that cannot be rendered.
pub fn cut_short(path: &Path, error: RenderError, remedy: &str) -> Result<Printed, Error> {
    match error {
        RenderError::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Ok(Printed::PipeClosed)
        }
        RenderError::Output(error) => Err(unwritable(&error)),
        RenderError::Failed(error) => Err(blame(path, error)),
        RenderError::Malformed(_) => Err(error.with_remedy(remedy)),
    }
}
