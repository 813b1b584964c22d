//! `binspool decode`: spools files into a scratch log, and prints that as it grows.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use binspool_capture::capture::Limits;
use binspool_capture::decode::{DecodeOptions, Decoder};
use binspool_capture::notice::Notice;
use binspool_io::directory::{Access, Directory};
use binspool_io::flag::Flag;
use binspool_io::report;
use binspool_log::disk::Disk;
use binspool_log::storage::{LogFailure, segment_name};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use clap::Args;

use super::options::{BinlogOptions, FormatOptions, TableOptions};
use crate::background::Worker;
use crate::signals;
use crate::sink::{PrintJob, Printed, Printer};

const READ_SIZE: usize = 1 << 20;

#[derive(Args)]
pub struct DecodeArgs {
    /// Binlog files, in order; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    tables: TableOptions,
    #[command(flatten)]
    binlog: BinlogOptions,
    #[command(flatten)]
    format: FormatOptions,
}

pub fn run(
    DecodeArgs {
        mut files,
        tables,
        binlog,
        format,
    }: DecodeArgs,
) -> Result<(), Error> {
    let format = format.for_lines()?;
    // A shell's `binlog.*` also matches the server's list of files, and MariaDB's index of each.
    let is_index = |file: &PathBuf| {
        file.extension()
            .is_some_and(|it| it == "idx" || it == "index")
    };
    if !files.iter().all(is_index) {
        files.retain(|file| !is_index(file));
    }
    let decode = DecodeOptions {
        filter: tables.filter(&[])?.with_user_tables_of_mysql(),
        on_statement: binlog.on_statement,
        schema_file: binlog.schema_file()?,
        limits: Limits::default(),
    };
    signals::block_on(async |mut signals| {
        let scratch = tempfile::Builder::new()
            .prefix("binspool-decode-")
            .tempdir()
            .map_err(|error| {
                Error::transient(
                    format!("cannot make a scratch directory: {error}"),
                    "Set TMPDIR to a directory with room for the largest transaction",
                )
            })?;
        let path = scratch.path().to_owned();
        let worker = Worker::spawn(move |stop| {
            let mut directory = Directory::new(&path, Access::Scratch);
            let decoder = Decoder::new(&mut directory, decode)?;
            let mut job = DecodeJob {
                decoder,
                directory,
                printer: PrintJob::new(&path, format).printer(None, stop)?,
                stop,
                oldest_segment: 1,
                warned: BTreeSet::new(),
            };
            for file in &files {
                if job.decode(file)? != Printed::Everything {
                    break;
                }
            }
            job.printer.close()
        });
        worker.join(signals.received()).await
    })
}

struct DecodeJob<'a> {
    decoder: Decoder,
    directory: Directory,
    printer: Printer,
    stop: &'a Flag,
    oldest_segment: u64,
    warned: BTreeSet<TableName>,
}

impl DecodeJob<'_> {
    fn decode(&mut self, path: &Path) -> Result<Printed, Error> {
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
        self.decoder.start_file(
            &path
                .file_name()
                .unwrap_or(path.as_os_str())
                .to_string_lossy(),
        );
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
                match self.deliver()? {
                    Printed::Everything if has_more? => {}
                    Printed::Everything => break,
                    stopped => return Ok(stopped),
                }
            }
        }
        if self.decoder.end_file()? {
            report::line(
                "info",
                &format_args!("{} ends inside an event", path.display()),
            );
        }
        self.deliver()
    }

    fn deliver(&mut self) -> Result<Printed, Error> {
        for notice in self.decoder.notices() {
            if !matches!(&notice, Notice::Unnamed(table, _) if !self.warned.insert(table.clone())) {
                crate::notices::report(&notice);
            }
        }
        let printed = self.printer.print(|| self.stop.is_set())?;
        while printed == Printed::Everything
            && self.oldest_segment < self.decoder.oldest_needed_segment()
        {
            self.directory
                .remove(&segment_name(self.oldest_segment))
                .map_err(LogFailure::Io)?;
            self.oldest_segment += 1;
        }
        Ok(printed)
    }
}
