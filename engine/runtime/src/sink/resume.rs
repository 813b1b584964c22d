//! Asks the sinks where an empty data directory has to start.

use std::path::Path;
use std::sync::Arc;

use binspool_capture::capture::{Config, StartPoint};
use binspool_delivery::Resumption;
use binspool_io::directory::{self, Access, Directory};
use binspool_io::report;
use binspool_log::storage::{self, Cursor, CursorOwner, Mark};
use binspool_sinks::{SinkSpec, Sinks};
use binspool_types::error::Error;

/// A damaged log counts as begun: that is for capture to report.
pub fn has_begun(dir: &Path) -> bool {
    let disk = &mut Directory::new(dir, Access::Read);
    match Mark::read(disk) {
        Ok(Some(mark)) if mark.first_segment == 1 => {
            !storage::summary(disk).is_ok_and(|it| it.is_none_or(|it| it.source.is_none()))
        }
        found => !matches!(found, Ok(None)),
    }
}

/// Does nothing once the log has begun. The caller owns the directory.
pub async fn resume(
    sinks: &[Arc<SinkSpec>],
    dir: &Path,
    config: &mut Config,
    is_standby: bool,
) -> Result<(), Error> {
    let mut disk = Directory::new(dir, Access::Write);
    if sinks.is_empty() || has_begun(dir) {
        return Ok(());
    }
    let ask = |sink: &Arc<SinkSpec>| {
        let sink = Arc::clone(sink);
        tokio::task::spawn_blocking(move || sink.sink().read_checkpoint())
    };
    let mut checkpoints = Vec::new();
    for (sink, asked) in sinks.iter().zip(sinks.iter().map(ask).collect::<Vec<_>>()) {
        match asked.await.expect("a sink has panicked") {
            Ok(checkpoint) => checkpoints.extend(checkpoint.map(|it| (sink.name.clone(), it))),
            Err(error) => report::line(
                "warning",
                &format_args!(
                    "{} The new log starts without regard to its checkpoint.",
                    sink.blame(error)
                ),
            ),
        }
    }
    let Some(found) = Resumption::find(&checkpoints, config.snapshot.tables.as_ref())? else {
        return Ok(());
    };
    report::line(
        "info",
        &"the directory is empty, so the log starts where the sinks' checkpoints say",
    );
    if found.copies_again && !is_standby {
        report::line(
            "warning",
            &"a new log cannot know which tables were copied, so --snapshot copies them all again; leave it out to avoid that",
        );
    }
    config.from = Some(StartPoint::At(found.from));
    Mark::start_numbers_at(&mut disk, config.entropy, found.first_txn)
        .map_err(|failure| directory::blame(dir, failure.into()))
}

/// A sink whose host has a new name has a new cursor, and the old one would hold history for ever.
pub fn warn_of_idle_cursors(sinks: &Sinks, dir: &Path) {
    let mut disk = Directory::new(dir, Access::Read);
    let Ok(Some(mark)) = Mark::read(&mut disk) else {
        return;
    };

    for (owner, _) in Cursor::list(&mut disk, mark.log_id).unwrap_or_default() {
        if let CursorOwner::Sink(name) = owner
            && !sinks.has(&name)
        {
            report::line(
                "warning",
                &format_args!(
                    "the sink {name} does not run, but holds history back; if it is gone or has a new address, run `binspool consumers --remove {name}`"
                ),
            );
        }
    }
}
