//! Opens the first release's directory through crashes. It must give the lines that the release gave.

use binspool_log::disk::Disk;
use binspool_log::storage::{Cursor, DiskJob, MARK_FILE, Mark, Outcome, segment_name, verify};

use crate::aim::Side;
use crate::disk::{Directory, DiskFaults, FaultyDisk};
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

macro_rules! released {
    ($file:literal) => {
        include_bytes!(concat!("../../../tests/released/0.1.0/", $file)).as_slice()
    };
}

/// `read` gives the `json` lines of a directory.
pub fn check(read: impl Fn(&mut Directory) -> Vec<u8>, rng: &mut Rng) -> Verdict {
    let mut directory = Directory::default();
    let files = [
        (MARK_FILE, released!("data/mark")),
        ("consumer-c.cursor", released!("data/consumer-c.cursor")),
        (&segment_name(1), released!("data/000000000001.seg")),
    ];
    for (name, contents) in files {
        let written = (directory.create(name)).and_then(|()| directory.write(name, 0, contents));
        written.expect("it has no faults");
    }
    let mut disk = FaultyDisk::new(rng.fork(), DiskFaults::default(), Side::Trial);
    disk.directory = directory.copy();
    for fuse in [Some(rng.below(40)), Some(rng.below(40)), None] {
        (disk.fuse, disk.blown) = (fuse, false);
        let mut job = DiskJob::recover([1; 16], 4096);
        job.run(&mut disk);
        let has_opened = disk.blown || matches!(job.take_outcome(), Outcome::Recovered(_));
        let directory = &mut disk.directory;
        directory.lose_power(rng);
        let mark = Mark::read(directory).ok().flatten().unwrap_or_default();
        let cursors = Cursor::list(directory, mark.log_id).unwrap_or_default();
        let verified = verify(directory, 4096).map(drop);
        let is_whole = has_opened
            && matches!(cursors[..], [(_, Some(2..))])
            && verified.is_ok()
            && read(directory) == released!("read.jsonl");
        if !is_whole {
            return Err(Invariant::Durability.broken(format!("a directory of 0.1.0 does not open whole: it has {mark:?} and {cursors:?}, and verifies as {verified:?}")));
        }
    }
    Ok(())
}
