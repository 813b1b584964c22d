//! Spools binlog files into a scratch log, for the commands that need no server.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::notice::Notice;
use binspool_io::directory::{Access, Directory};
use binspool_io::report;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use tempfile::TempDir;

const READ_SIZE: usize = 1 << 20;

pub struct Spooler {
    pub decoder: Decoder,
    pub directory: Directory,
    /// The tables whose columns were guessed, each with the reason.
    pub guessed: BTreeMap<TableName, String>,
}

/// `needed` names what the directory must have room for, in the error's remedy.
pub fn scratch_directory(needed: &str) -> Result<TempDir, Error> {
    let made = tempfile::Builder::new()
        .prefix("binspool-decode-")
        .tempdir();
    made.map_err(|error| {
        Error::transient(
            format!("cannot make a scratch directory: {error}"),
            format!("Set TMPDIR to a directory with room for {needed}"),
        )
    })
}

impl Spooler {
    pub fn new(scratch: &Path, options: DecodeOptions) -> Result<Self, Error> {
        let mut directory = Directory::new(scratch, Access::Scratch);
        Ok(Self {
            decoder: Decoder::new(&mut directory, options)?,
            directory,
            guessed: BTreeMap::new(),
        })
    }

    /// Calls `go_on` whenever the log may have grown, also before an error. False if `go_on` has ended it early.
    pub fn spool(
        &mut self,
        files: &[PathBuf],
        go_on: &mut dyn FnMut(&mut Self) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        // A shell's `binlog.*` also matches the server's list of files, and MariaDB's index of each.
        let is_index = |file: &PathBuf| {
            file.extension()
                .is_some_and(|it| it == "idx" || it == "index")
        };
        let has_others = !files.iter().all(is_index);
        for file in files.iter().filter(|it| !has_others || !is_index(it)) {
            if !self.spool_file(file, go_on)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn spool_file(
        &mut self,
        path: &Path,
        go_on: &mut dyn FnMut(&mut Self) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let unreadable = |error: io::Error| {
            let severity = if error.kind() == io::ErrorKind::NotFound {
                Error::usage
            } else {
                Error::needs_person
            };
            severity(
                format!("cannot read {}: {error}", path.display()),
                "Check the path and its permissions",
            )
        };
        let mut input: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(unreadable)?)
        };
        let name = path.file_name().unwrap_or(path.as_os_str());
        self.decoder.start_file(&name.to_string_lossy());
        let mut buffer = vec![0; READ_SIZE];
        loop {
            let mut bytes = match input.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => &buffer[..count],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(unreadable(error)),
            };
            loop {
                let has_more = self.decoder.feed(&mut self.directory, &mut bytes);
                self.report_notices();
                if !go_on(self)? {
                    return Ok(false);
                }
                if !has_more? {
                    break;
                }
            }
        }
        if self.decoder.end_file()? {
            report::line(
                "info",
                &format_args!("{} ends inside an event", path.display()),
            );
        }
        self.report_notices();
        go_on(self)
    }

    fn report_notices(&mut self) {
        for notice in self.decoder.notices() {
            let is_known = matches!(&notice, Notice::Unnamed(table, why)
                if self.guessed.insert(table.clone(), why.clone()).is_some());
            if !is_known {
                crate::notices::report(&notice);
            }
        }
    }
}
