//! Runs retention on a copy of the directory. It must delete exactly what its limits and the cursors allow.

use std::io;
use std::time::Duration;

use binspool_log::disk::Disk;
use binspool_log::storage::{
    Cursor, CursorOwner, DiskJob, LogSizes, LogWriter, Mark, Outcome, Retention, SegmentHeader,
    segment_name, segments,
};
use binspool_log::storage::{summary, verify};

use super::process::recover;
use super::repairs;
use crate::disk::Directory;
use crate::disk::delegate_disk;
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

const SOUND: &str = "the copy is sound, and has no faults";

fn run(mut job: DiskJob, directory: &mut Directory) -> Outcome {
    job.run(directory);
    job.take_outcome()
}

pub fn bytes_from(first: u64, directory: &mut Directory) -> u64 {
    let all = segments(directory).expect(SOUND).into_iter();
    all.filter(|&segment| segment >= first)
        .map(|segment| directory.size(&segment_name(segment)).expect(SOUND))
        .sum()
}

/// Only in a log that `has_waiting_groups`, from XA or snapshots, does a commit point back.
pub fn check(
    mut directory: Directory,
    sizes: LogSizes,
    has_waiting_groups: bool,
    rng: &mut Rng,
) -> Verdict {
    let directory = &mut directory;
    let recovered = recover(directory);
    let (mark, mut writer) = (recovered.mark, LogWriter::new(sizes, recovered));
    let headers: Vec<_> = (mark.first_segment..=mark.visible.segment)
        .map(|segment| SegmentHeader::read(directory, mark.log_id, segment).expect(SOUND))
        .collect();
    if let Some(header) =
        (headers.iter()).find(|it| !has_waiting_groups && it.oldest_needed != it.entry.segment)
    {
        return Err(Invariant::Memory.broken(format!("{header:?} holds history for nothing")));
    }

    let [one, other] = [(); 2].map(|()| headers[rng.index(headers.len())]);
    let (bytes, age) = (bytes_from(one.segment, directory), rng.below(3));
    writer.clock = other.created + age;
    writer.retention = Retention {
        bytes: rng.pick(&[None, Some(0), Some(bytes), Some(bytes + 1)]),
        time: rng.pick(&[None, Some(Duration::from_secs(age))]),
        max_bytes: None,
        sinks: usize::from(rng.one_in(3)),
    };
    let held_from = place_cursors(directory, &mark, writer.retention.sinks, rng);
    let is_pressed = rng.one_in(4);
    let limits = writer.retention;
    let is_released = |header: &&SegmentHeader| header.next_txn <= held_from;
    let released = headers[1..].iter().take_while(is_released).count();
    let mut has_expired = |header: &&SegmentHeader| {
        (limits.bytes).is_some_and(|bytes| bytes_from(header.segment, directory) >= bytes)
            || limits.time.is_some() && header.created <= other.created
    };
    let expired = headers[1..].iter().take_while(&mut has_expired).count();
    let needed = |header: &SegmentHeader| header.oldest_needed.min(mark.checkpoint.segment);
    let (oldest, unfreeable) = (
        segments(directory).expect(SOUND)[0],
        bytes_from(needed(&headers[headers.len() - 1]), directory),
    );

    let untrimmed = directory.clone();
    writer.review(is_pressed);
    let Outcome::Reviewed(decision) = run(writer.take_job(false), directory) else {
        panic!("{SOUND}");
    };
    let said_unfreeable = writer.apply_retention(decision);
    run(writer.take_job(true), directory);

    let first = Mark::read(directory)
        .ok()
        .flatten()
        .expect(SOUND)
        .first_segment;
    let deleted = (first - mark.first_segment) as usize;
    // A full disk takes at least the oldest file, unless a cursor or the checkpoint holds it.
    let least = usize::from(headers[0].oldest_needed == oldest);
    let allowed = match is_pressed {
        true => expired.max(least).min(released)..=released,
        false => expired.min(released)..=expired.min(released),
    };
    let found = (
        segments(directory).expect(SOUND)[0],
        writer.bytes(),
        said_unfreeable,
    );
    let expected = (
        needed(&headers[deleted]).max(oldest),
        bytes_from(0, directory),
        Some(unfreeable),
    );
    if !allowed.contains(&deleted) || found != expected {
        return Err(Invariant::Durability.broken(format!(
            "under {limits:?}, with txn {held_from} held, retention gives up {deleted} segments in place of {allowed:?}; \
             the oldest file, the size and what cannot be freed are {found:?} in place of {expected:?}"
        )));
    }
    check_race(untrimmed, directory, rng)?;
    repairs::lose_mark(directory, &mark).map_err(|evidence| Invariant::Damage.broken(evidence))
}

/// A directory that retention trims after so many operations.
struct Trimmed<'a> {
    before: Directory,
    after: &'a mut Directory,
    left: u64,
}

impl Trimmed<'_> {
    fn operate<T>(
        &mut self,
        _: bool,
        work: impl FnOnce(&mut dyn Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        self.left = self.left.saturating_sub(1);
        work(if self.left > 0 {
            &mut self.before
        } else {
            self.after
        })
    }
}

delegate_disk!(Trimmed<'_>);

/// `verify` and `status` run beside capture, so a segment that retention deletes meanwhile is no damage.
fn check_race(before: Directory, after: &mut Directory, rng: &mut Rng) -> Verdict {
    let disk = &mut Trimmed {
        before,
        after,
        left: rng.skewed(24),
    };
    let result = match rng.one_in(2) {
        true => verify(disk, 4096).map(drop),
        false => summary(disk).map(drop),
    };
    result
        .map_err(|failure| Invariant::Damage.broken(format!("retention is taken for {failure:?}")))
}

/// Replaces the cursors. Returns the first transaction that must stay.
fn place_cursors(directory: &mut Directory, mark: &Mark, sinks: usize, rng: &mut Rng) -> u64 {
    for (owner, _) in Cursor::list(directory, mark.log_id).expect(SOUND) {
        Cursor::remove(directory, &owner).expect(SOUND);
    }
    let mut held_from = u64::MAX;
    let owners = [
        CursorOwner::Consumer("a b".into()),
        CursorOwner::Sink("a.b".into()),
    ];
    for owner in owners {
        let next_txn = match rng.below(8) {
            // A sink that has yet to make its cursor holds everything, and so does a damaged cursor.
            0..3 if sinks > 0 && matches!(owner, CursorOwner::Sink(_)) => 0,
            0..3 => u64::MAX,
            3 => directory.create(&owner.file()).map(|()| 0).expect(SOUND),
            _ => {
                let next_txn = rng
                    .below(mark.next_txn + 1)
                    .max(rng.below(mark.next_txn + 1));
                let mut cursor = Cursor::open(directory, mark.log_id, owner).expect(SOUND);
                cursor.save(directory, next_txn).expect(SOUND);
                next_txn
            }
        };
        held_from = held_from.min(next_txn.max(1));
    }
    held_from
}
