//! Checking every frame, and cutting a damaged log back so that capture fetches the rest again.

use std::io;

use binspool_types::error::{Error, Malformed};

use super::block::Slot;
use super::recovery::copy;
use super::replay::Replay;
use super::{
    Address, Commit, Cursor, FrameReader, LogFailure, LogId, LogState, Mark, RecordKind,
    SegmentHeader, segment_name, segments,
};
use crate::disk::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerifyReport {
    pub segments: u64,
    pub next_txn: u64,
    /// The other copy serves, and the next `run` writes both anew.
    pub has_damaged_mark_copy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Repaired {
    /// Nothing was changed.
    Sound,
    /// The oldest segments had been deleted, and all else is sound.
    Trimmed {
        /// The first transaction that the log still holds.
        first_txn: u64,
    },
    Cut {
        /// The first transaction that the log no longer holds.
        next_txn: u64,
        /// What the names of the files set aside start with.
        aside: String,
    },
}

/// Checks every retained frame up to the mark. Capture may run meanwhile.
pub fn verify(disk: &mut dyn Disk, read_size: usize) -> Result<VerifyReport, LogFailure> {
    loop {
        let mark = Mark::require(disk)?;
        let checked =
            check(disk, mark, read_size).and_then(|(replay, result)| result.map(|()| replay));
        let now = Mark::require(disk)?;
        // Retention may have deleted the segments under way.
        if checked.is_ok() || !mark.is_outdated_by(&now) {
            checked?;
            let mut is_damaged = || {
                Mark::read_copies(disk)
                    .map(|copies| copies.into_iter().flatten().any(|copy| copy.is_none()))
            };
            return Ok(VerifyReport {
                segments: mark
                    .committed
                    .segment
                    .saturating_sub(mark.first_segment.saturating_sub(1)),
                next_txn: mark.next_txn,
                // One bad read may be a write in progress.
                has_damaged_mark_copy: is_damaged()? && is_damaged()?,
            });
        }
    }
}

/// Replays all that is retained, up to the mark.
fn check(
    disk: &mut dyn Disk,
    mark: Mark,
    read_size: usize,
) -> Result<(Replay, Result<(), LogFailure>), LogFailure> {
    if mark.committed == Address::default() {
        return Ok((Replay::default(), Ok(())));
    }
    let start = oldest_frame(disk, &mark)?;
    let (replay, result) = Replay::run(disk, mark, start, Some(mark.committed), read_size);
    let ends_at_mark = (replay.boundary.address == mark.committed).then_some(());
    let result = result.and(ends_at_mark.ok_or(LogFailure::Unsound(
        mark.committed,
        Malformed("no commit ends at the mark"),
    )));
    Ok((replay, result))
}

/// Prepared transactions and the checkpoint may lie before the retained history.
fn oldest_frame(disk: &mut dyn Disk, mark: &Mark) -> Result<Address, LogFailure> {
    let needed = SegmentHeader::read(disk, mark.log_id, mark.first_segment)?.oldest_needed;
    Ok(SegmentHeader::first_frame(
        needed.min(mark.checkpoint.segment).max(1),
    ))
}

/// Cuts the log back to the last sound commit before any damage, and keeps what it cuts.
///
/// Capture then fetches the rest again under the numbers that it had, so readers just go on. With
/// `renumber`, what follows the cut gets new numbers instead. It is safe to run again after a crash.
pub fn repair(
    disk: &mut dyn Disk,
    renumber: bool,
    read_size: usize,
) -> Result<Repaired, LogFailure> {
    let (old, slot, was_lost) = match Mark::read_with_slot(disk) {
        Ok(Some((mark, slot))) => (mark, slot, false),
        Ok(None) | Err(LogFailure::NoMark) => {
            (rebuild_mark(disk, read_size)?, Slot::default(), true)
        }
        Err(failure) => return Err(failure),
    };
    let new_start = start_after_deletion(disk, &old)?;
    if new_start.is_some() {
        pin_new_cursors(disk, old.log_id)?;
    }
    let first_segment = new_start.map_or(old.first_segment, |header| header.segment);
    // What an earlier repair has had fetched again is not trusted yet.
    let trusted = Mark {
        committed: old.visible,
        checkpoint: old.visible_checkpoint(disk)?,
        is_refetching: false,
        first_segment,
        ..old
    };
    let (replay, result) = check(disk, trusted, read_size).map_err(beyond_repair)?;
    match result {
        Ok(()) if !old.is_refetching && !was_lost => {
            if let Some(header) = new_start {
                Mark {
                    first_segment,
                    ..old
                }
                .supersede(disk, &old, slot)?;
                disk.sync(super::MARK_FILE)?;
                return Ok(Repaired::Trimmed {
                    first_txn: header.next_txn,
                });
            }
            // An interrupted repair may have left the mark that makes it sound unsynced, or in one copy only.
            old.make_durable(disk, slot)?;
            old.make_durable(disk, slot.other())?;
            disk.sync_dir()?;
            return Ok(Repaired::Sound);
        }
        Err(failure @ LogFailure::Unsound(..))
            if replay.boundary.address.segment < first_segment.max(1) =>
        {
            return Err(beyond_repair(failure));
        }
        // No log has a segment 0, so there is nothing to cut back to.
        Ok(()) if replay.boundary.address.segment == 0 => {
            return Err(beyond_repair(LogFailure::NoMark));
        }
        Ok(()) | Err(LogFailure::Unsound(..)) => {}
        Err(failure) => return Err(failure),
    }
    let mut seen = count_commits_past(disk, old, read_size)?;
    if !renumber && seen.last_copy_txn >= replay.state.next_txn() {
        return Err(LogFailure::Refused(Error::needs_person(
            format!(
                "the damage lies before txn {}, which a snapshot made, so what follows txn {} cannot come back under the same numbers",
                seen.last_copy_txn, replay.state.last_txn
            ),
            "Run `binspool repair --renumber`. Those rows are then copied again, and readers that were past the damage get the changes since then again",
        )));
    }
    // What is set aside below could not be counted again after a power loss.
    let old = if was_lost {
        old
    } else {
        seen.supersede(disk, &old, slot)?;
        seen
    };
    let end = replay.boundary.address;
    let mut mark = Mark {
        epoch: old.epoch.saturating_add(1),
        next_txn: old.next_txn,
        digest: old.digest,
        is_refetching: true,
        ..replay.mark
    };
    mark.advance(end, &replay.state);
    mark.is_refetching &= !renumber;

    let aside = format!("cut-{}-", mark.epoch);
    set_aside(disk, end, &aside, read_size)?;
    if was_lost {
        mark.create(disk)?;
    } else {
        mark.supersede(disk, &old, slot)?;
        disk.sync(super::MARK_FILE)?;
    }
    Ok(Repaired::Cut {
        next_txn: replay.state.next_txn(),
        aside,
    })
}

/// Counts the sound commits past the mark into it. Readers may have seen them under a newer mark that
/// a power loss took back, so their numbers must not be given to other transactions.
fn count_commits_past(
    disk: &mut dyn Disk,
    mark: Mark,
    read_size: usize,
) -> Result<Mark, LogFailure> {
    if mark.is_refetching {
        return Ok(mark);
    }
    let mut state = LogState {
        last_txn: mark.next_txn.saturating_sub(1),
        digest: mark.digest,
        last_copy_txn: mark.last_copy_txn,
        ..LogState::default()
    };
    let (mut frames, mut next) = (FrameReader::new(mark.log_id, read_size), mark.committed);
    let mut pass_frame = || {
        let frame = frames.next(disk, next)?;
        next = frame.end.address;
        if frame.kind == RecordKind::Commit {
            let (bytes, end) = frames.record(disk, &frame)?;
            state.apply_commit(Commit::decode(bytes).map_err(LogFailure::at(frame.address))?);
            next = end.address;
        }
        Ok(())
    };
    loop {
        match pass_frame() {
            Ok(()) => {}
            Err(LogFailure::Unsound(..)) => break,
            Err(failure) => return Err(failure),
        }
    }
    Ok(match state.next_txn() > mark.next_txn {
        true => Mark {
            next_txn: state.next_txn(),
            digest: state.digest,
            last_copy_txn: state.last_copy_txn,
            is_refetching: true,
            ..mark
        },
        false => mark,
    })
}

/// Where the history can start, if someone has deleted its oldest segments.
fn start_after_deletion(
    disk: &mut dyn Disk,
    mark: &Mark,
) -> Result<Option<SegmentHeader>, LogFailure> {
    let numbers = segments(disk)?;
    let left = &numbers[numbers.partition_point(|&segment| segment < mark.first_segment)..];
    let Some(mut oldest) = left.first().copied() else {
        return Ok(None);
    };
    while oldest > 1 && numbers.binary_search(&(oldest - 1)).is_ok() {
        oldest -= 1;
    }
    for &segment in left
        .iter()
        .take_while(|&&it| it <= mark.visible.segment && mark.checkpoint.segment >= oldest)
    {
        match SegmentHeader::read(disk, mark.log_id, segment) {
            Ok(header) if header.oldest_needed < oldest => {}
            Ok(header) => return Ok(Some(header).filter(|_| segment != mark.first_segment)),
            Err(LogFailure::Unsound(..)) => break,
            Err(failure) => return Err(failure),
        }
    }
    Ok(None)
}

/// A cursor that has never moved would start at the oldest segment that is left, and miss the rest in silence.
fn pin_new_cursors(disk: &mut dyn Disk, log_id: LogId) -> Result<(), LogFailure> {
    for (owner, next_txn) in Cursor::list(disk, log_id)? {
        if next_txn == Some(0) {
            let mut cursor = Cursor::open(disk, log_id, owner)?;
            cursor.save_ahead(disk, cursor.next_txn.max(1), cursor.is_ahead)?;
        }
    }
    Ok(())
}

/// Moves all from `end` on into files with this prefix. The log then falls short of its mark, and so
/// stays damaged, until the mark is replaced.
fn set_aside(disk: &mut dyn Disk, end: Address, prefix: &str, read_size: usize) -> io::Result<()> {
    let name = segment_name(end.segment);
    let size = disk.size(&name)?;
    if size > end.offset {
        let kept = format!("{prefix}{name}");
        disk.create(&kept)?;
        copy(disk, &name, &kept, 0..size, read_size)?;
    }
    for segment in segments(disk)?
        .into_iter()
        .rev()
        .take_while(|&segment| segment > end.segment)
    {
        let name = segment_name(segment);
        disk.rename(&name, &format!("{prefix}{name}"))?;
    }
    disk.sync_dir()?;
    disk.truncate(&name, end.offset)?;
    disk.sync(&name)
}

/// With the mark lost, the log is what its segments hold as far as they are sound.
fn rebuild_mark(disk: &mut dyn Disk, read_size: usize) -> Result<Mark, LogFailure> {
    let numbers = segments(disk)?;
    let oldest = *numbers
        .first()
        .ok_or_else(|| beyond_repair(LogFailure::NoMark))?;
    let mut first = None;
    for &segment in &numbers {
        let header = SegmentHeader::read_any(disk, segment).map_err(beyond_repair)?;
        if header.oldest_needed >= oldest {
            first = Some(header);
            break;
        }
    }
    let first = first.ok_or_else(|| beyond_repair(LogFailure::NoMark))?;
    let mark = Mark {
        first_segment: first.segment,
        ..Mark::of_new_log(first.log_id)
    };
    match Replay::run(
        disk,
        mark,
        SegmentHeader::first_frame(oldest),
        None,
        read_size,
    ) {
        (replay, Err(LogFailure::Unsound(..)))
            if replay.boundary.address.segment >= first.segment =>
        {
            Ok(replay.mark)
        }
        (_, result) => Err(beyond_repair(result.err().unwrap_or(LogFailure::NoMark))),
    }
}

fn beyond_repair(failure: LogFailure) -> LogFailure {
    if !matches!(failure, LogFailure::Unsound(..) | LogFailure::NoMark) {
        return failure;
    }
    LogFailure::Refused(Error::needs_person(
        format!(
            "{}, and no sound commit with a known state lies before that",
            Error::from(failure).cause
        ),
        "Restore the directory from a backup, or capture into a new one with --from set to the last change delivered",
    ))
}
