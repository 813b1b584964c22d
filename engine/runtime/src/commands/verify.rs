//! `binspool verify`.

use std::path::PathBuf;

use binspool_io::data_dir::require_log;
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::report;
use binspool_log::read::ReadOptions;
use binspool_log::storage;
use binspool_types::error::Error;
use clap::Args;

use super::options::DEFAULT_DIR;

#[derive(Args)]
pub struct VerifyArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

pub fn run(VerifyArgs { dir }: VerifyArgs) -> Result<(), Error> {
    require_log(&dir)?;
    let verified = storage::verify(
        &mut Directory::new(&dir, Access::Read),
        ReadOptions::default().read_size,
    );
    let storage::VerifyReport {
        segments,
        next_txn,
        has_damaged_mark_copy,
    } = verified.map_err(|failure| blame(&dir, failure.into()))?;
    if has_damaged_mark_copy {
        report::line(
            "warning",
            &"one of the mark's two copies is damaged; the next `binspool run` writes it anew",
        );
    }
    report::line(
        "info",
        &format_args!(
            "the log is sound: {segments} segment(s), up to txn {}",
            next_txn.saturating_sub(1)
        ),
    );
    Ok(())
}
