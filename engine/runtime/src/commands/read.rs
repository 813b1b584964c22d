//! `binspool read`.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use binspool_io::data_dir::{has_log, require_log};
use binspool_io::flag::Flag;
use binspool_io::{cursor_file, report};
use binspool_log::storage::CursorOwner;
use binspool_types::error::Error;
use clap::Args;

use super::options::{DEFAULT_DIR, FormatOptions, TableOptions, TimeOptions};
use crate::background::Worker;
use crate::signals;
use crate::sink::PrintJob;

/// A follower looks often while changes flow, and less often the longer none has come.
const SHORTEST_WAIT: Duration = Duration::from_micros(250);
const LONGEST_WAIT: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct ReadArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// Keep printing as changes are committed
    #[arg(long, conflicts_with = "before")]
    follow: bool,
    /// Start at the transaction with this `txn`, or the next after it
    #[arg(long, value_name = "N")]
    from_txn: Option<u64>,
    /// End after the transaction with this `txn`
    #[arg(long, value_name = "N")]
    to_txn: Option<u64>,
    #[command(flatten)]
    times: TimeOptions,
    /// Go on where this name left off, and keep retention from deleting what it has not read
    #[arg(long, value_name = "NAME", value_parser = cursor_file::parse_name, conflicts_with_all = ["since", "before"])]
    consumer: Option<String>,
    /// What moves the consumer: auto, as its lines leave the pipe, or manual, only `binspool ack`
    #[arg(
        long,
        value_name = "HOW",
        default_value = "auto",
        requires = "consumer",
        ignore_case = true,
        hide_possible_values = true
    )]
    ack: Ack,
    #[command(flatten)]
    tables: TableOptions,
    #[command(flatten)]
    format: FormatOptions,
}

/// What moves a consumer's cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Ack {
    Auto,
    Manual,
}

pub fn run(
    ReadArgs {
        dir,
        follow,
        from_txn,
        to_txn,
        times,
        consumer,
        ack,
        tables,
        format,
    }: ReadArgs,
) -> Result<(), Error> {
    if from_txn.zip(to_txn).is_some_and(|(from, to)| from > to) {
        return Err(Error::usage(
            "--from-txn is above --to-txn, so nothing lies between",
            "Swap them",
        ));
    }
    let job = PrintJob {
        to_txn: to_txn.unwrap_or(u64::MAX),
        seconds: times.seconds()?,
        filter: tables.reader_filter()?,
        from_txn: from_txn.unwrap_or(0),
        owner: consumer.map(CursorOwner::Consumer),
        acks: ack == Ack::Auto,
        ..PrintJob::new(&dir, format.for_lines()?)
    };
    signals::block_on(async |mut signals| {
        let finish = Flag::default();
        if !follow {
            require_log(&dir)?;
            finish.set();
        } else if !has_log(&dir)? {
            report::line(
                "info",
                &format_args!("waiting for a log in {}", dir.display()),
            );
        }
        let worker = Worker::spawn(move |stop| {
            let mut wait = SHORTEST_WAIT;
            job.run(&finish, stop, |has_printed| {
                wait = if has_printed {
                    SHORTEST_WAIT
                } else {
                    (wait + wait / 4).min(LONGEST_WAIT)
                };
                thread::park_timeout(wait);
            })
        });
        worker.join(signals.received()).await
    })
}
