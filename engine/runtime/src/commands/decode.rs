//! `binspool decode`: spools files into a scratch log, and prints that as it grows.

use std::path::PathBuf;

use binspool_log::disk::Disk;
use binspool_log::storage::{LogFailure, segment_name};
use binspool_types::error::Error;
use clap::Args;

use super::binlog_files::{Spooler, scratch_directory};
use super::options::{BinlogOptions, FormatOptions, TableOptions};
use crate::background::Worker;
use crate::signals;
use crate::sink::{PrintJob, Printed};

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
        files,
        tables,
        binlog,
        format,
    }: DecodeArgs,
) -> Result<(), Error> {
    let format = format.for_lines()?;
    let options = binlog.for_files(tables.filter(&[])?)?;
    signals::block_on(async |mut signals| {
        let scratch = scratch_directory("the largest transaction")?;
        let path = scratch.path().to_owned();
        let worker = Worker::spawn(move |stop| {
            let mut spooler = Spooler::new(&path, options)?;
            let mut printer = PrintJob::new(&path, format).printer(None, stop)?;
            let mut oldest_segment = 1;
            spooler.spool(&files, &mut |spooler| {
                let is_printed = printer.print(|| stop.is_set())? == Printed::Everything;
                while is_printed && oldest_segment < spooler.decoder.oldest_needed_segment() {
                    let name = segment_name(oldest_segment);
                    spooler.directory.remove(&name).map_err(LogFailure::Io)?;
                    oldest_segment += 1;
                }
                Ok(is_printed)
            })?;
            printer.close()
        });
        worker.join(signals.received()).await
    })
}
