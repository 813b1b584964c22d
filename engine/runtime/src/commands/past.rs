//! The log that `history` and `revert` look at: a data directory, or one that is made of binlog files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use binspool_io::data_dir::require_log;
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::flag::Flag;
use binspool_log::storage::Mark;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use clap::Args;

use super::binlog_files::{Spooler, scratch_directory};
use super::options::{BinlogOptions, DEFAULT_DIR};
use crate::background::Worker;
use crate::signals;

#[derive(Args)]
pub struct PastOptions {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// Read these binlog files instead, in order; - is standard input. Repeatable
    #[arg(long, value_name = "FILE", num_args = 1..)]
    binlog: Vec<PathBuf>,
    #[command(flatten)]
    understanding: BinlogOptions,
}

pub struct Past<'a> {
    pub log: Directory,
    pub mark: Mark,
    /// The tables whose columns were guessed, each with the reason.
    pub guessed: BTreeMap<TableName, String>,
    pub stop: &'a Flag,
}

impl PastOptions {
    /// Runs `work` on another thread. A signal sets its flag, and `stopped` is the result unless the work ends in time.
    pub fn examine(
        self,
        keeps_sql: bool,
        stopped: Result<(), Error>,
        work: impl FnOnce(Past<'_>) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        // No filter may change the numbers that the transactions get.
        let options = self.understanding.for_files(Filter::default())?;
        if self.binlog.is_empty() && options.schema_file.is_some() {
            return Err(Error::usage(
                "--schema is for --binlog: a data directory has its own definitions",
                "Leave it out",
            ));
        }
        signals::block_on(async |mut signals| {
            let scratch = (!self.binlog.is_empty())
                .then(|| scratch_directory("the rows of all the files"))
                .transpose()?;
            let dir = scratch.as_ref().map_or(self.dir, |it| it.path().to_owned());
            let cut_short = stopped.clone();
            let mut worker = Worker::spawn(move |stop| {
                let mut guessed = BTreeMap::new();
                if !self.binlog.is_empty() {
                    let mut spooler = Spooler::new(&dir, options)?;
                    if keeps_sql {
                        spooler.decoder.keep_sql();
                    }
                    if !spooler.spool(&self.binlog, &mut |_| Ok(!stop.is_set()))? {
                        return cut_short;
                    }
                    guessed = spooler.guessed;
                }
                require_log(&dir)?;
                let mut log = Directory::new(&dir, Access::Read);
                let mark = Mark::require(&mut log).map_err(|it| blame(&dir, it.into()))?;
                let past = Past {
                    log,
                    mark,
                    guessed,
                    stop,
                };
                work(past).map_err(|error| explain(error, &dir, &mark))
            });
            tokio::select! {
                result = worker.ended() => result,
                () = signals.received() => worker.stop_within_grace().await.unwrap_or(stopped),
            }
        })
    }
}

/// Files that retention or a repair has changed meanwhile are not damaged.
fn explain(error: Error, dir: &Path, mark: &Mark) -> Error {
    if !error.cause.starts_with("the log is damaged") {
        return error;
    }
    let error = match Mark::read(&mut Directory::new(dir, Access::Read)) {
        Ok(Some(now)) if (now.first_segment, now.epoch) != (mark.first_segment, mark.epoch) => {
            Error::transient(
                "retention or a repair has changed the log while it was read",
                "Run the command again",
            )
        }
        _ => error,
    };
    blame(dir, error)
}
