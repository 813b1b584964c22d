//! Opens the log after any kind of stop.
//!
//! | What reading from the checkpoint meets | What happens |
//! |---|---|
//! | an unsound frame before the mark | damage: refuse, and change nothing |
//! | an unsound frame or the end, at or past the mark | a torn tail: cut after the last record that vouches for all before it |
//! | sound records past the mark | keep them, write them again, sync, and move the mark |
//!
//! Each step can be repeated, so a crash in here changes nothing that the next recovery cannot handle.

use std::io;
use std::ops::Range;

use binspool_types::error::{Error, Malformed};
use binspool_types::invariant;

use super::address::parse_segment_name;
use super::block::Slot;
use super::replay::Replay;
use super::retention::SegmentSizes;
use super::segment_index::Indexer;
use super::{
    Address, LogFailure, LogId, LogState, MARK_FILE, Mark, OpenGroup, SegmentHeader, Tail,
    segment_name, segments,
};
use crate::disk::{self, Disk};

/// What a directory may hold before it has a log.
const HARMLESS_FILES: [&str; 3] = ["lock", "mark.new", "lost+found"];

#[derive(Debug)]
pub struct Recovered {
    pub state: LogState,
    /// A transaction that can go on from its last progress record.
    pub open: Option<OpenGroup>,
    pub mark: Mark,
    /// Bytes were cut off the end.
    pub cut: bool,
    /// Commits lay past the mark, and were kept.
    pub passed_mark: bool,
    pub(super) tail: Tail,
    /// The slot to overwrite: the other is synced.
    pub(super) slot: Slot,
    pub(super) sealed: SegmentSizes,
    pub(super) since_checkpoint: u64,
    pub(super) checkpoint_size: u64,
    pub(super) indexer: Indexer,
}

/// Refuses a directory that holds other things than a log.
pub fn check_directory(names: &[String]) -> Result<(), Error> {
    if names.iter().any(|name| name == MARK_FILE) {
        return Ok(());
    }
    if names.iter().any(|name| parse_segment_name(name).is_some()) {
        return Err(LogFailure::NoMark.into());
    }
    match names
        .iter()
        .filter(|name| !HARMLESS_FILES.contains(&name.as_str()))
        .min()
    {
        Some(name) => Err(Error::usage(
            format!("the directory is not binspool's: it holds {name:?} and no log"),
            "Give --dir an empty directory, a new one, or one that binspool wrote",
        )),
        None => Ok(()),
    }
}

pub(super) fn recover(
    disk: &mut dyn Disk,
    new_log_id: LogId,
    read_size: usize,
) -> Result<Recovered, LogFailure> {
    let (old, slot) = match Mark::read_with_slot(disk)? {
        Some(found) => found,
        None => {
            check_directory(&disk.list()?)?;
            let mark = Mark::of_new_log(new_log_id);
            mark.create(disk)?;
            (mark, Slot::default())
        }
    };
    let (replay, stop) = Replay::run(
        disk,
        old,
        old.checkpoint.max(SegmentHeader::first_frame(1)),
        None,
        read_size,
    );
    let Replay {
        mut state,
        boundary,
        open,
        mut mark,
        checkpoint_size,
        since_checkpoint,
        indexer,
        ..
    } = replay;
    match stop {
        Err(LogFailure::Unsound(..)) if boundary.address >= old.committed => {}
        stop => {
            return Err(stop.err().unwrap_or(LogFailure::Unsound(
                old.committed,
                Malformed("the log ends early"),
            )));
        }
    }
    // A repair that renumbers leaves the mark's number above the last commit's.
    if !old.is_refetching && state.next_txn() < old.next_txn {
        state.last_txn = old.next_txn - 1;
        mark.next_txn = old.next_txn;
    }
    let (open, tail) = open.map_or((None, boundary), |(open, end)| (Some(open), end));
    invariant!(
        old.committed <= mark.committed
            && mark.committed <= tail.address
            && old.next_txn <= mark.next_txn,
        "recovery keeps all that the mark vouched for"
    );
    let cut = cut_tail(disk, tail.address)?;
    make_durable(disk, old.committed, tail.address, read_size)?;
    mark.supersede(disk, &old, slot)?;
    let sealed = measure(disk, tail.address.segment)?;
    Ok(Recovered {
        state,
        open,
        mark,
        cut,
        passed_mark: mark.committed > old.committed,
        tail,
        slot,
        sealed,
        since_checkpoint,
        checkpoint_size,
        indexer,
    })
}

/// Removes all that follows `end`, and says whether there was anything.
fn cut_tail(disk: &mut dyn Disk, end: Address) -> io::Result<bool> {
    let mut cut = false;
    for segment in segments(disk)?
        .into_iter()
        .rev()
        .take_while(|&segment| segment > end.segment)
    {
        disk.remove(&segment_name(segment))?;
        cut = true;
    }
    disk.sync_dir()?;
    if end.segment != 0 {
        let name = segment_name(end.segment);
        cut |= disk.size(&name)? > end.offset;
        disk.truncate(&name, end.offset)?;
    }
    Ok(cut)
}

/// After a failed sync the kernel may hold pages that read back but that no later sync will write.
/// Writing them again makes them dirty. Only the last segment can have any.
fn make_durable(
    disk: &mut dyn Disk,
    synced: Address,
    end: Address,
    read_size: usize,
) -> io::Result<()> {
    if end.segment == 0 {
        return Ok(());
    }
    let name = segment_name(end.segment);
    let start = if synced.segment == end.segment {
        synced.offset
    } else {
        0
    };
    copy(disk, &name, &name, start..end.offset, read_size)
}

/// Writes a range of one file to the same place in another, or in itself, and syncs it.
pub(super) fn copy(
    disk: &mut dyn Disk,
    from: &str,
    to: &str,
    range: Range<u64>,
    read_size: usize,
) -> io::Result<()> {
    let mut buffer = vec![0; read_size];
    for offset in range.clone().step_by(read_size) {
        let part = &mut buffer[..(range.end - offset).min(read_size as u64) as usize];
        if disk.read(from, offset, part)? < part.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        disk::write_all(disk, to, offset, part)?;
    }
    disk.sync(to)
}

/// Retention removes segments without a sync, so after a power loss stray ones may lie before a gap.
fn measure(disk: &mut dyn Disk, last: u64) -> io::Result<SegmentSizes> {
    let numbers = segments(disk)?;
    const WIDEST_GAP: u64 = 1 << 16;
    let earliest = last.saturating_sub(numbers.len() as u64 + WIDEST_GAP);
    let mut sizes =
        SegmentSizes::starting_at(numbers.first().map_or(1, |&first| first.max(earliest)));
    for segment in sizes.oldest..last {
        sizes.push(if numbers.binary_search(&segment).is_ok() {
            disk.size(&segment_name(segment))?
        } else {
            0
        });
    }
    Ok(sizes)
}
