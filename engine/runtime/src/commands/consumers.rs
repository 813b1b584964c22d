//! `binspool consumers`.

use std::fs;
use std::path::PathBuf;

use binspool_io::data_dir;
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::stdout::print_text;
use binspool_log::storage::{Cursor, CursorOwner, LogFailure, Mark};
use binspool_types::error::Error;
use clap::Args;

use super::options::DEFAULT_DIR;

#[derive(Args)]
pub struct ConsumersArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// Forget this consumer or sink, so that it holds no history back
    #[arg(long, value_name = "NAME")]
    remove: Option<String>,
}

pub fn run(ConsumersArgs { dir, remove }: ConsumersArgs) -> Result<(), Error> {
    data_dir::require_log(&dir)?;
    let failed = |failure: LogFailure| blame(&dir, failure.into());
    let mut disk = Directory::new(&dir, Access::Read);
    let mark = Mark::require(&mut disk).map_err(failed)?;
    let cursors = Cursor::list(&mut disk, mark.log_id).map_err(|error| failed(error.into()))?;
    let Some(name) = remove else {
        return print_text(
            &cursors
                .iter()
                .map(|(owner, next_txn)| line(owner, *next_txn))
                .collect::<String>(),
        );
    };
    // Consumers are listed first, so of two with one name the sink goes second.
    let (owner, _) = cursors
        .iter()
        .find(|(owner, _)| owner.name() == name)
        .ok_or_else(|| {
            Error::usage(
                format!("{} has no consumer or sink named {name:?}", dir.display()),
                "`binspool consumers` lists them",
            )
        })?;
    let _lock = data_dir::claim_cursor(&dir, owner)?;
    for folder in [data_dir::outbox(&dir, &name), data_dir::index(&dir, &name)] {
        if matches!(owner, CursorOwner::Sink(_)) && folder.exists() {
            fs::remove_dir_all(folder).map_err(|error| failed(error.into()))?;
        }
    }
    Cursor::remove(&mut disk, owner).map_err(|error| failed(error.into()))
}

/// Name, kind and next transaction, with tabs between.
fn line(owner: &CursorOwner, next_txn: Option<u64>) -> String {
    let kind = if matches!(owner, CursorOwner::Sink(_)) {
        "sink"
    } else {
        "consumer"
    };
    format!(
        "{}\t{kind}\t{}\n",
        owner.name(),
        next_txn.map_or("damaged".to_owned(), |txn| txn.to_string())
    )
}
