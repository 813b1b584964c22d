//! `binspool repair`.

use std::path::PathBuf;

use binspool_io::directory::{Access, Directory, blame};
use binspool_io::{data_dir, report};
use binspool_log::read::ReadOptions;
use binspool_log::storage::{self, Repaired};
use binspool_types::error::Error;
use clap::Args;

use super::options::DEFAULT_DIR;

#[derive(Args)]
pub struct RepairArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// Give what is fetched again new numbers, so that readers past the cut get it twice. For when `run` cannot fetch the same again
    #[arg(long)]
    renumber: bool,
}

pub fn run(RepairArgs { dir, renumber }: RepairArgs) -> Result<(), Error> {
    let _lock = data_dir::claim_damaged(&dir)?;
    let repaired = storage::repair(
        &mut Directory::new(&dir, Access::Write),
        renumber,
        ReadOptions::default().read_size,
    );
    let outcome = match repaired.map_err(|failure| blame(&dir, failure.into()))? {
        Repaired::Sound => "the log is sound, and nothing was changed".to_owned(),
        Repaired::Trimmed { first_txn } => format!(
            "the oldest segments were deleted, so the log now starts at txn {first_txn}. A sink or consumer that had not come so far stops, and says so"
        ),
        Repaired::Cut { next_txn, aside } => format!(
            "the log now ends before txn {next_txn}. Start `binspool run` with the same options as before, and it fetches the rest again. \
             What was cut is in {}*, to delete once that has worked",
            dir.join(aside).display()
        ),
    };
    report::line("info", &outcome);
    Ok(())
}
