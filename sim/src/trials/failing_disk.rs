//! binspool gives up on a disk that never works, and not on one that fails between stretches of progress.

use std::io;

use binspool_capture::capture::Config;
use binspool_capture::notice::Notice;
use binspool_log::disk::Disk;
use binspool_log::storage::LogSizes;
use binspool_types::error::Severity;

use super::process::{Process, summarize};
use super::retention::bytes_from;
use crate::disk::{Directory, delegate_disk};
use crate::model::history::Entry;
use crate::model::source::Source;
use crate::model::successor::Successor;
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

const FAILURES: u64 = 6;
/// The log grows by this much between two failures, which takes several batches.
const STRETCH: u64 = 4000;
const STATEMENTS: usize = 400;

struct FailingDisk {
    directory: Directory,
    error: io::ErrorKind,
    /// The next write fails once the log has this size.
    fails_at: u64,
    stretch: u64,
    failures_left: u64,
}

impl FailingDisk {
    fn operate<T>(
        &mut self,
        is_write: bool,
        work: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        if is_write && self.failures_left > 0 {
            let size = bytes_from(0, &mut self.directory);
            if size >= self.fails_at {
                (self.fails_at, self.failures_left) = (size + self.stretch, self.failures_left - 1);
                return Err(self.error.into());
            }
        }
        work(&mut self.directory)
    }
}

delegate_disk!(FailingDisk);

/// The log has been recovered, and ends where `current` does.
pub fn check(
    mut directory: Directory,
    config: &Config,
    mut current: Successor,
    rng: &mut Rng,
) -> Verdict {
    let (error, stretch) = rng.pick(&[
        (io::ErrorKind::Other, 0),
        (io::ErrorKind::Other, STRETCH),
        (io::ErrorKind::StorageFull, 0),
        (io::ErrorKind::ReadOnlyFilesystem, 0),
    ]);
    let pattern = current
        .history
        .groups
        .last_mut()
        .expect("there is a pattern");
    let statements = if stretch > 0 { STATEMENTS } else { 1 };
    pattern.entries = std::iter::repeat_n(&pattern.entries[..2], statements)
        .flatten()
        .cloned()
        .chain([Entry::Xid])
        .collect();
    current.write(0);
    let mut process = Process::like(config);
    process.config.limits.log = LogSizes {
        frame: 64,
        batch: 256,
        segment: 1 << 20,
    };
    let (before, fails_at) = (
        summarize(&mut directory).total_changes,
        bytes_from(0, &mut directory) + stretch,
    );
    let (mut disk, mut retries) = (
        FailingDisk {
            directory,
            error,
            fails_at,
            stretch,
            failures_left: FAILURES,
        },
        0,
    );
    let exit = process.run(
        &mut disk,
        &mut Source::fixed(&current.history, &current.server),
        |notice, _| {
            retries += u64::from(matches!(notice, Notice::DiskFailed { .. }));
        },
    );
    let has_given_up = matches!(&exit, Some(Err(error)) if error.severity == Severity::Transient);
    let is_right = match error {
        io::ErrorKind::ReadOnlyFilesystem => has_given_up && retries == 0,
        io::ErrorKind::Other if stretch == 0 => has_given_up && retries > 1,
        // The last failure may come while the process shuts down.
        _ => {
            (exit == Some(Ok(()))
                && summarize(&mut disk.directory).total_changes == before + statements as u64)
                || has_given_up && bytes_from(0, &mut disk.directory) > fails_at + 3 * STRETCH
        }
    };
    match is_right {
        true => Ok(()),
        false => Err(Invariant::Refusal.broken(format!("on a disk that fails with {error:?} every {stretch} bytes, binspool tries {retries} more times and ends with {exit:?}"))),
    }
}
