//! `binspool ack`.

use std::path::PathBuf;

use binspool_io::directory::{Access, Directory, blame};
use binspool_io::{cursor_file, data_dir};
use binspool_log::storage::{CursorOwner, LogFailure, Mark};
use binspool_types::error::Error;
use clap::Args;

use super::options::DEFAULT_DIR;

#[derive(Args)]
pub struct AckArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// The consumer, as in `read --consumer`
    name: String,
    /// The `txn` of the last transaction that it has dealt with, whole
    txn: u64,
}

pub fn run(AckArgs { dir, name, txn }: AckArgs) -> Result<(), Error> {
    data_dir::require_log(&dir)?;
    let failed = |failure: LogFailure| blame(&dir, failure.into());
    let mark = Mark::require(&mut Directory::new(&dir, Access::Read)).map_err(failed)?;
    let owner = CursorOwner::Consumer(name);
    if !dir.join(owner.file()).exists() {
        return Err(Error::usage(
            format!("{} has no consumer named {:?}", dir.display(), owner.name()),
            "`binspool consumers` lists them, and `binspool read --consumer` makes one",
        ));
    }
    if txn >= mark.next_txn {
        return Err(Error::usage(
            format!(
                "the log has no txn {txn} yet: its next will be {}",
                mark.next_txn
            ),
            "Give the `txn` of a line that the consumer has read",
        ));
    }
    cursor_file::advance(&dir, mark.log_id, &owner, txn + 1)
        .map(drop)
        .map_err(failed)
}
