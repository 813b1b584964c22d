//! Writes records that pass their checksums. A reader must report as damage those that no capture could
//! have written, and accept those that are only unusual.

use binspool_formats::{Destination, EncoderOptions, encoder};
use binspool_log::read::{ReadOptions, ReadStep, Reader};
use binspool_log::storage::{Address, Effects, Mark, RecordKind, verify};
use binspool_types::error::Error;
use binspool_types::print::Output;

use super::small_log::{ROW, SmallLog};
use crate::disk::Directory;
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

#[derive(Clone, Copy, Debug)]
enum Oddity {
    /// Records of a later release, inside a transaction and outside.
    OptionalRecords,
    LongState,
    /// With the sizes of its frames.
    LongRow(&'static [usize]),
    Inside(RecordKind),
    RowsOutside,
    /// With the count and the first row that its head gives.
    Count(u64, u64),
    LeftOutBeyond,
    ColumnsInHeader,
}

/// Each case, and whether a reader must accept it.
const ODDITIES: [(Oddity, bool); 19] = [
    (Oddity::OptionalRecords, true),
    (Oddity::LongState, true),
    (Oddity::LongRow(&[2, 2, 1]), true),
    (Oddity::LongRow(&[5]), true),
    (Oddity::LongRow(&[2, 1, 2]), false),
    (Oddity::LongRow(&[3, 1, 1]), false),
    (Oddity::LongRow(&[2, 3]), false),
    (Oddity::LongRow(&[2, 2]), false),
    (Oddity::LongRow(&[0, 0]), false),
    (Oddity::Inside(RecordKind::Begin), false),
    (Oddity::Inside(RecordKind::Update), false),
    (Oddity::Inside(RecordKind::Checkpoint), false),
    (Oddity::RowsOutside, false),
    (Oddity::Count(0, 0), false),
    (Oddity::Count(u64::MAX, 0), false),
    (Oddity::Count(1, i64::MAX as u64), true),
    (Oddity::Count(1, u64::MAX), false),
    (Oddity::LeftOutBeyond, false),
    (Oddity::ColumnsInHeader, false),
];

/// A transaction of one row.
fn write(oddity: Oddity, log: &mut SmallLog) {
    match oddity {
        Oddity::OptionalRecords => drop(log.writer.put_record(RecordKind::Optional, b"later")),
        Oddity::LongState => log.move_to("long".repeat(5000) + ".000001"),
        Oddity::RowsOutside => log.insert("shop"),
        _ => {}
    }
    log.begin();
    let (mut record, mut effects) = (log.head("shop"), Effects::default());
    match oddity {
        Oddity::OptionalRecords => drop(log.writer.put_record(RecordKind::Optional, b"later")),
        Oddity::Inside(kind) => drop(log.writer.put_record(kind, b"{}")),
        Oddity::Count(count, first_row) => {
            (record.head.count, record.head.first_row) = (count, first_row)
        }
        Oddity::LeftOutBeyond => (record.head.count, effects.left_out) = (3, vec![2]),
        Oddity::ColumnsInHeader => {
            record.table = Address {
                offset: 2,
                ..record.table
            }
        }
        _ => {}
    }
    if let Oddity::LongRow(sizes) = oddity {
        log.put_rows(RecordKind::LongRow, &record, &[]);
        let mut rest = &ROW[..];
        for (left, &size) in (0..sizes.len()).rev().zip(sizes) {
            let piece = rest.split_off(..size).expect("the row has as many bytes");
            log.writer.frame(RecordKind::RowData, left > 0, &[], piece);
        }
    } else {
        log.put_rows(RecordKind::Rows, &record, &ROW);
    }
    log.commit(effects);
    log.flush();
}

/// Returns how many lines `read` prints.
pub fn read_all(directory: &mut Directory) -> Result<usize, Error> {
    let options = ReadOptions {
        read_size: 4096,
        ..ReadOptions::default()
    };
    let mut reader = Reader::open(directory, &options)?.expect("there is a mark");
    let (mut encoder, mut out) = (encoder(&EncoderOptions::default()), Output::growing());
    let mut visit = || {
        reader.visit(directory, &mut |entry| {
            encoder.encode(&mut entry.changes, Destination::Lines(&mut out))
        })
    };
    while visit().map_err(|error| error.with_remedy(""))? == ReadStep::Worked {}
    Ok(memchr::memchr_iter(b'\n', out.buffered()).count())
}

/// A reader must not go on in a log that has taken the place of its own.
fn check_replaced(mut log: SmallLog) -> Verdict {
    let options = ReadOptions {
        read_size: 4096,
        ..ReadOptions::default()
    };
    let mut reader = Reader::open(&mut log.directory, &options)
        .ok()
        .flatten()
        .expect("there is a mark");
    let mut next = |directory: &mut Directory| reader.visit(directory, &mut |_| Ok(()));
    while let Ok(ReadStep::Worked) = next(&mut log.directory) {}
    let mut other = Directory::default();
    Mark::start_numbers_at(&mut other, [2; 16], 1).expect("it has no faults");
    match next(&mut other) {
        Ok(step) => {
            Err(Invariant::Refusal.broken(format!("in another log, a reader says {step:?}")))
        }
        Err(_) => Ok(()),
    }
}

pub fn check(rng: &mut Rng) -> Verdict {
    let (mut log, (oddity, is_sound)) = (SmallLog::new(rng), rng.pick(&ODDITIES));
    write(oddity, &mut log);
    let (read, verified) = (
        read_all(&mut log.directory),
        verify(&mut log.directory, 4096),
    );
    let is_misplaced = matches!(oddity, Oddity::Inside(_) | Oddity::RowsOutside);
    let is_right = match &read {
        Ok(lines) => is_sound && *lines == 1,
        Err(error) => !is_sound && error.cause.starts_with("the log is damaged"),
    };
    match is_right && verified.is_err() == is_misplaced {
        true if is_sound => check_replaced(log),
        true => Ok(()),
        false => Err(Invariant::Damage.broken(format!(
            "of {oddity:?}, a reader says {read:?} and verify {verified:?}"
        ))),
    }
}
