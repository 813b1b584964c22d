//! `binspool skip`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use binspool_formats::{Destination, EncoderOptions, encoder};
use binspool_io::directory::{Access, Directory, blame};
use binspool_io::password::mask_password;
use binspool_io::{data_dir, report};
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::{Cursor, CursorOwner, LogFailure, Mark};
use binspool_sinks::{RunOptions, Sinks};
use binspool_types::change::StatementKinds;
use binspool_types::error::{ChangeError, Error};
use binspool_types::print::Output;
use clap::Args;

use super::options::DEFAULT_DIR;
use crate::background::wait_out;
use crate::monitor;
use crate::skips::{Refusal, SkipFolder};

/// How long a running sink gets to pass the change, so that a second `skip` finds the next one.
const PATIENCE: Duration = Duration::from_secs(10);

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
    let of_url = Sinks::parse(std::slice::from_ref(&sink), &RunOptions::default())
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
        folder
            .keep(&refusal, |file| write_change(&dir, &refusal, file))
            .map_err(|error| {
                Error::transient(
                    format!("cannot keep the change in {}: {error}", path.display()),
                    "Check that this user may write there, and that there is space",
                )
            })?;
    }
    if monitor::read_status_file(&dir).0 {
        wait_out(PATIENCE, || {
            folder
                .stopped_at()
                .is_none_or(|it| folder.path_of(&it) != path)
        });
    }
    let Refusal { txn, index, .. } = refusal;
    report::line(
        "info",
        &format_args!(
            "sink {name}: skips txn {txn}, index {index}, which is kept in {}; `binspool diff --repair` brings its row in line",
            path.display()
        ),
    );
    Ok(())
}

/// Writes the change as a line of the `json` format.
fn write_change(dir: &Path, refusal: &Refusal, file: &File) -> io::Result<()> {
    let options = ReadOptions {
        from_txn: refusal.txn,
        sink: Some(refusal.sink.clone()),
        statements: StatementKinds::FOR_COPIES,
        ..ReadOptions::default()
    };
    let (mut log, mut encoder) = (
        Directory::new(dir, Access::Read),
        encoder(&EncoderOptions::default()),
    );
    let (mut out, mut is_passed) = (Output::new(Box::new(file), 64 << 10), false);
    let mut reader = Reader::open(&mut log, &options).map_err(io::Error::other)?;
    while let Some(reader) = reader
        .as_mut()
        .filter(|it| !is_passed && it.next_txn() <= refusal.txn)
    {
        let step = reader.visit(&mut log, &mut |entry| {
            let changes = &mut entry.changes;
            is_passed =
                (changes.transaction.txn, changes.end_index()) > (refusal.txn, refusal.index);
            if !is_passed
                || changes.transaction.txn != refusal.txn
                || changes.index() > refusal.index
            {
                return Ok(());
            }
            changes.skip_to(refusal.index);
            changes.end_before(refusal.index + 1);
            match encoder.encode(changes, Destination::Lines(&mut out)) {
                // The sink may have stopped because no format can show this change. The first line still names it.
                Err(ChangeError::Failed(_)) => Ok(()),
                encoded => encoded,
            }
        });
        if step.map_err(io::Error::other)? != ReadStep::Worked {
            break;
        }
    }
    out.flush()
}
