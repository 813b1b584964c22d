//! `binspool skip`.

use std::path::PathBuf;
use std::time::Duration;

use binspool_io::directory::{Access, Directory, blame};
use binspool_io::password::mask_password;
use binspool_io::{data_dir, report};
use binspool_log::storage::{Cursor, CursorOwner, LogFailure, Mark};
use binspool_sinks::{RunOptions, SinkSection, Sinks};
use binspool_types::error::Error;
use clap::Args;

use super::options::DEFAULT_DIR;
use crate::background::wait_out;
use crate::monitor;
use crate::skips::{Refusal, SkipFolder};

/// How long a running sink gets to pass the change, so that a second `skip` finds the next one.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct SkipArgs {
    /// The data directory
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// The sink's name, as `binspool status` shows it, or its URL
    sink: String,
}

pub fn run(SkipArgs { dir, sink }: SkipArgs) -> Result<(), Error> {
    data_dir::require_log(&dir)?;
    let mut log = Directory::new(&dir, Access::Read);
    let failed = |failure: LogFailure| blame(&dir, failure.into());
    let mark = Mark::require(&mut log).map_err(failed)?;
    let cursors = Cursor::list(&mut log, mark.log_id).map_err(|error| failed(error.into()))?;
    let of_url = Sinks::parse(&[SinkSection::of_url(&sink)], None, &RunOptions::default())
        .ok()
        .and_then(|mut it| it.others.pop());
    let names = [Some(&sink), of_url.as_ref().map(|it| &it.name)];
    let Some(name) = names.into_iter().flatten().find(|name| {
        cursors
            .iter()
            .any(|it| it.0 == CursorOwner::Sink((*name).clone()))
    }) else {
        return Err(Error::usage(
            format!(
                "{} has no sink named {:?}",
                dir.display(),
                mask_password(&sink)
            ),
            "`binspool status` lists them",
        ));
    };
    let folder = SkipFolder::new(&dir, name);
    let Some(refusal) = folder.stopped_at().filter(|it| it.epoch == mark.epoch) else {
        return Err(Error::usage(
            format!("the sink {name} has not stopped at a change, so there is nothing to skip"),
            "`binspool status` shows its state, and its last error",
        ));
    };
    let path = folder.path_of(&refusal);
    if !path.exists() {
        folder.keep(&refusal, &dir).map_err(|error| {
            Error::transient(
                format!("cannot keep the change in {}: {error}", path.display()),
                "Check that this user may write there, and that there is space",
            )
        })?;
    }
    if monitor::read_status_file(&dir).0 {
        wait_out(TIMEOUT, || {
            folder
                .stopped_at()
                .is_none_or(|it| folder.path_of(&it) != path)
        });
    }
    let Refusal { txn, index, .. } = refusal;
    report::line(
        "info",
        &format_args!(
            "sink {name}: skips txn {txn}, index {index}, which is kept in {}; in a table, an index or a topic, `binspool diff --repair` brings its row in line",
            path.display()
        ),
    );
    Ok(())
}
