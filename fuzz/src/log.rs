//! A data directory of any bytes: reading, verifying, repairing and recovering it, and writing on.
//!
//! The input holds the mark's two slots, then the segments, each known by its magic number.

use binspool_capture::notice::Abandonment;
use binspool_capture::spool::{OnStatement, Policy};
use binspool_capture::transaction::Assembler;
use binspool_formats::encoder;
use binspool_log::disk::MemoryDisk;
use binspool_log::read::{GroupReader, History, ReadOptions, Reader};
use binspool_log::storage::{
    Commit, DiskJob, Effects, LogFailure, LogSizes, MARK_FILE, Mark, Outcome, Recovered, Repaired,
    SegmentHeader, repair, segment_name, summary, verify,
};
use binspool_mysql::position::EventBoundary;
use binspool_mysql::schema::Fallback;
use binspool_types::bytes::{little_endian, take_up_to};
use binspool_types::change::OnUnlogged;
use binspool_types::filter::Filter;
use binspool_types::print::Output;

use crate::lines::{Lines, catch_up};
use crate::memory::{SmallDisk, within};
use crate::settings;

const SLOT_SIZE: usize = SegmentHeader::SIZE;
const SLOT_DISTANCE: usize = 4096;
const SEGMENT_MAGIC: &[u8] = b"BINSPOOL";
const SEGMENT_NUMBER_AT: usize = 28;
const PREVIOUS_CRC_AT: usize = 36;
/// Recovery keeps a size for each missing segment, up to 65,536 of them.
const FIXED_MEMORY: usize = 1 << 20;
const MEMORY_PER_BYTE: usize = 64;

pub fn check(input: &[u8]) -> bool {
    let ([format, flags, read_size, from_txn, segment, ..], files) = settings::split(input);
    let [keeps_checksums, renumbers, ..] = settings::flags(flags);
    let mut disk = SmallDisk::holding(unpack(files, !keeps_checksums));
    let bound = FIXED_MEMORY + MEMORY_PER_BYTE * files.len();
    let read_size = usize::from(!read_size) * 4 + 1;
    let format = settings::format(format);
    let options = ReadOptions {
        statements: encoder(&format).statements(),
        from_txn: (from_txn % 8).into(),
        read_size,
        ..ReadOptions::default()
    };
    let read = |disk: &mut SmallDisk| {
        let mut lines = Lines::default();
        let result = within(bound, || match Reader::open(disk, &options)? {
            Some(mut reader) => catch_up(
                &mut reader,
                disk,
                &mut *encoder(&format),
                &mut Output::new(Box::new(&mut lines), read_size),
            ),
            None => Ok(()),
        });
        (result.is_ok(), lines.whole().to_owned())
    };
    let recover = |disk: &mut SmallDisk| within(bound, || recover(disk, read_size));

    let (was_readable, seen) = read(&mut disk);
    let found = disk.contents.clone();
    within(bound, || list(&mut disk, &options));
    let is_verified = within(bound, || {
        summary(&mut disk).is_ok() & verify(&mut disk, read_size).is_ok()
    });
    assert!(disk.contents == found, "looking changed the directory");
    let first = recover(&mut disk).ok();
    let is_sound = was_readable && is_verified && first.is_some() && !seen.is_empty();
    let first = match first {
        Some(first) => {
            assert!(
                read(&mut disk).1.starts_with(&seen),
                "recovery took back {seen}"
            );
            first
        }
        None => {
            assert!(disk.contents == found, "a refusal changed the directory");
            match within(bound, || repair(&mut disk, renumbers, read_size)) {
                Ok(Repaired::Cut { .. }) => recover(&mut disk).expect("a repaired log recovers"),
                Ok(Repaired::Trimmed { .. }) => return false,
                Ok(Repaired::Sound) => {
                    assert_same_log(found, disk.contents);
                    return false;
                }
                Err(_) => {
                    assert!(disk.contents == found, "a refusal changed the directory");
                    return false;
                }
            }
        }
    };

    let mut recovered = disk.contents.clone();
    let second = recover(&mut disk).expect("a recovered log recovers");
    assert!(!second.cut && !second.passed_mark);
    assert_eq!(first.state, second.state);
    assert_eq!(first.mark.committed, second.mark.committed);
    assert_eq!(format!("{:?}", first.open), format!("{:?}", second.open));
    let mark = disk.contents.files[MARK_FILE].clone();
    recovered.files.insert(MARK_FILE.to_owned(), mark);
    assert!(disk.contents == recovered, "the segments changed again");

    let txn = second.state.next_txn();
    within(bound, || commit(second, txn, segment, &mut disk));
    let third = recover(&mut disk).expect("a log that was written on recovers");
    assert_eq!((third.state.last_txn, third.cut), (txn, false));
    is_sound
}

/// What `history` and `revert` read. `None` if the log is unsound.
fn list(disk: &mut SmallDisk, options: &ReadOptions) -> Option<()> {
    let mark = Mark::read(disk).ok()??;
    let (mut history, mut reader) = (
        History::new(mark, options, 0),
        GroupReader::new(&mark, options),
    );
    while let Some(listed) = history.next(disk).ok()? {
        reader
            .backward(disk, &listed.records, &mut |_| Ok(()))
            .ok()?;
    }
    Some(())
}

fn recover(disk: &mut SmallDisk, read_size: usize) -> Result<Recovered, LogFailure> {
    let mut job = DiskJob::recover([7; 16], read_size);
    job.run(disk);
    match job.take_outcome() {
        Outcome::Recovered(recovered) => Ok(*recovered),
        Outcome::Failed(failure) => Err(failure),
        other => panic!("a recovery ended in {other:?}"),
    }
}

/// Compares the marks as values: `repair` writes the mark again, which zeroes its unused bytes.
fn assert_same_log(before: MemoryDisk, after: MemoryDisk) {
    let [before, after] = [before, after].map(|mut disk| {
        let mark = Mark::read(&mut disk).expect("a sound log has a mark");
        disk.files.remove(MARK_FILE);
        (mark, disk)
    });
    assert!(before == after, "repair changed a log that it called sound");
}

/// Gives up any open transaction, and commits an empty one.
fn commit(recovered: Recovered, txn: u64, segment: u8, disk: &mut SmallDisk) {
    let sizes = LogSizes {
        frame: 256,
        segment: u64::from(!segment) * 16,
        batch: 1024,
    };
    let policy = Policy {
        filter: Filter::default(),
        on_statement: OnStatement::Stop,
        sinks_apply_edits: false,
        on_unlogged: OnUnlogged::Copy,
        keeps_sql: true,
        sinks: Vec::new(),
        fallback: Fallback::None,
        skips_repeats: true,
        copies: None,
    };
    let mut assembler = Assembler::new(sizes, policy, recovered);
    assembler.abandon(Abandonment::Torn);
    assembler.spool_mut().log.commit(Commit {
        signature: None,
        txn,
        total_changes: 0,
        timestamp: 0,
        xid: None,
        gtid: None,
        repeated: false,
        place: EventBoundary::at(4),
        effects: Effects::default(),
    });
    let mut job = assembler.spool_mut().log.take_job(true);
    job.run(disk);
    let outcome = job.take_outcome();
    assert!(matches!(outcome, Outcome::Done), "{outcome:?}");
}

/// The input, without its settings, that stands for this directory.
pub fn pack(disk: &MemoryDisk) -> Vec<u8> {
    let mark = &disk.files[MARK_FILE];
    let mut bytes = [&mark[..SLOT_SIZE], &mark[SLOT_DISTANCE..]].concat();
    let segments = disk.files.values();
    bytes.extend(
        segments
            .filter(|it| it.starts_with(SEGMENT_MAGIC))
            .flatten(),
    );
    bytes
}

pub(crate) fn unpack(mut bytes: &[u8], mends: bool) -> MemoryDisk {
    let mut disk = MemoryDisk::default();
    let mut mark = Vec::new();
    for start in [0, SLOT_DISTANCE] {
        mark.resize(start, 0);
        mark.extend(take_up_to(&mut bytes, SLOT_SIZE));
        if mends && mark.len() == start + SLOT_SIZE {
            seal(&mut mark[start..], 0);
        }
    }
    disk.files.insert(MARK_FILE.to_owned(), mark);
    let mut crc = 0;
    while !bytes.is_empty() {
        let next = (1..bytes.len()).find(|&at| bytes[at..].starts_with(SEGMENT_MAGIC));
        let mut segment = take_up_to(&mut bytes, next.unwrap_or(usize::MAX)).to_vec();
        let number = segment.get(SEGMENT_NUMBER_AT).map_or(1, |&low| low.into());
        if mends {
            crc = mend_segment(&mut segment, number, crc);
        }
        disk.files.insert(segment_name(number), segment);
    }
    disk
}

/// Recomputes the chain of CRCs from `crc` on, and returns its end.
fn mend_segment(mut segment: &mut [u8], number: u64, mut crc: u32) -> u32 {
    let Some(header) = segment.split_off_mut(..SegmentHeader::SIZE) else {
        return crc;
    };
    header[PREVIOUS_CRC_AT..][..4].copy_from_slice(&crc.to_le_bytes());
    crc = seal(header, 0);
    let mut offset = header.len();
    while let Some(size) = segment.get(..3).map(|size| little_endian(size) as usize)
        && let Some(frame) = segment.split_off_mut(..size + 8)
    {
        crc = seal(frame, crc ^ offset as u32 ^ (number as u32).reverse_bits());
        offset += frame.len();
    }
    crc
}

fn seal(block: &mut [u8], initial: u32) -> u32 {
    let (covered, stored) = block.split_at_mut(block.len() - 4);
    let mut hasher = crc32fast::Hasher::new_with_initial(initial);
    hasher.update(covered);
    let crc = hasher.finalize();
    stored.copy_from_slice(&crc.to_le_bytes());
    crc
}
