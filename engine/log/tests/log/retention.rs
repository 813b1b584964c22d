//! Which segments go, and in what order.

use std::time::Duration;

use binspool_log::storage::{
    Cursor, CursorOwner, Effects, Outcome, RecordKind, Retention, RetentionDecision, segment_name,
    summary,
};

use super::support::*;

const NO_LIMIT: Retention = Retention {
    sinks: 0,
    bytes: None,
    time: None,
    max_bytes: None,
};

/// Segment `n` holds transaction `n`, and one more follows. All but the first start with a
/// checkpoint, at time `100 * n`.
pub fn log_of(transactions: u64) -> Log {
    let mut log = Log::new(5000);
    for txn in 1..=transactions {
        log.writer.clock = 100 * (txn + 1);
        log.begin();
        log.writer.frame(RecordKind::Table, false, &[0; 4200], &[]);
        log.commit(Effects::default());
        assert_eq!(log.end().segment, txn + 1);
    }
    log.settle();
    Log::open(log.disk, LARGE)
}

fn review(log: &mut Log, is_pressed: bool) -> RetentionDecision {
    log.writer.review(is_pressed);
    assert!(log.writer.is_due());
    match log.flush(false) {
        Outcome::Reviewed(verdict) => verdict,
        other => panic!("{other:?}"),
    }
}

/// Returns the oldest segment that is left.
pub fn trim(log: &mut Log, retention: Retention, is_pressed: bool) -> u64 {
    log.writer.retention = retention;
    let verdict = review(log, is_pressed);
    log.writer.apply_retention(verdict);
    log.settle();
    assert_eq!(log.writer.bytes(), log.disk.segment_bytes());
    log.disk.segments()[0]
}

pub fn keeping(bytes: u64) -> Retention {
    Retention {
        bytes: Some(bytes),
        ..NO_LIMIT
    }
}

fn place_cursor(log: &mut Log, name: &str, next_txn: u64) {
    let cursor = Cursor::open(&mut log.disk, ID, CursorOwner::Consumer(name.to_owned()));
    cursor.unwrap().save(&mut log.disk, next_txn).unwrap();
}

fn bytes_from(log: &mut Log, first: u64) -> u64 {
    (first..=log.end().segment)
        .map(|it| log.disk.segment(it).len() as u64)
        .sum()
}

#[test]
fn history_goes_once_enough_lies_after_it() {
    let mut log = log_of(5);
    assert_eq!(trim(&mut log, NO_LIMIT, false), 1);
    let bytes = bytes_from(&mut log, 3);
    assert_eq!(trim(&mut log, keeping(bytes + 1), false), 2);
    assert_eq!(trim(&mut log, keeping(bytes), false), 3);
    assert_eq!(log.disk.read_from(0), Ok(vec![3, 4, 5]));
    assert!(
        log.disk
            .read_from(2)
            .unwrap_err()
            .contains("retention has deleted")
    );
    assert_eq!(summary(&mut log.disk).unwrap().unwrap().first_txn, 3);
    let mut log = Log::open(log.disk, LARGE);
    assert!(log.writer.has_history());
    assert_eq!(trim(&mut log, keeping(0), false), 6);
    assert!(!log.writer.has_history());
}

#[test]
fn history_goes_once_the_next_segment_is_old_enough() {
    let mut log = log_of(5);
    let week = 7 * 24 * 3600;
    assert_eq!(Retention::default().time, Some(Duration::from_secs(week)));
    for (clock, oldest) in [(week - 1, 1), (week + 299, 2), (week + 300, 3)] {
        log.writer.clock = clock;
        assert_eq!(trim(&mut log, Retention::default(), false), oldest);
    }
}

#[test]
fn the_slowest_cursor_holds_history_and_a_damaged_one_all_of_it() {
    let mut log = log_of(5);
    place_cursor(&mut log, "fast", 5);
    for (next_txn, oldest) in [(0, 1), (1, 1), (2, 2), (3, 3)] {
        place_cursor(&mut log, "slow", next_txn);
        assert_eq!(trim(&mut log, keeping(0), false), oldest);
    }
    log.disk.file("consumer-slow.cursor").fill(0);
    assert_eq!(trim(&mut log, keeping(0), false), 3);
}

#[test]
fn with_no_reader_a_lack_of_space_frees_half_unless_a_sink_is_yet_to_start() {
    let mut log = log_of(5);
    let with_sink = Retention {
        sinks: 1,
        ..NO_LIMIT
    };
    assert_eq!(trim(&mut log, with_sink, true), 1);
    assert_eq!(trim(&mut log, NO_LIMIT, true), 4);
}

#[test]
fn a_lack_of_space_frees_half_but_only_what_a_cursor_has_passed() {
    for is_pressed in [false, true] {
        let mut log = log_of(5);
        let retention = Retention {
            max_bytes: (!is_pressed).then_some(log.writer.bytes()),
            ..NO_LIMIT
        };
        place_cursor(&mut log, "c", 1);
        assert_eq!(trim(&mut log, retention, is_pressed), 1);
        place_cursor(&mut log, "c", 6);
        assert_eq!(trim(&mut log, NO_LIMIT, false), 1);
        assert_eq!(trim(&mut log, retention, is_pressed), 4);
    }
}

#[test]
fn a_log_at_its_greatest_size_takes_no_more_and_writes_what_it_has() {
    let mut log = Log::holding(1, LARGE);
    let standing = |log: &Log| (log.writer.has_room(), log.writer.is_due());
    log.writer.retention.max_bytes = Some(log.writer.bytes() + 8);
    assert_eq!(standing(&log), (true, false));
    log.writer.frame(RecordKind::Optional, false, &[], &[]);
    assert_eq!(standing(&log), (false, true));
    log.settle();
    assert_eq!(standing(&log), (false, false));
}

#[test]
fn both_copies_of_the_mark_are_synced_before_a_segment_goes() {
    let mut log = log_of(2);
    let verdict = review(&mut log, false);
    log.writer.apply_retention(verdict);
    assert!(log.writer.is_settled());

    log.writer.retention = keeping(0);
    let verdict = review(&mut log, false);
    let unfreeable = log.writer.apply_retention(verdict);
    assert_eq!(unfreeable, Some(bytes_from(&mut log, 3)));
    assert!(log.writer.is_due() && !log.writer.is_settled());
    log.flush(false);
    assert_eq!(
        log.disk.take_ops(),
        "sync 3, write mark@4096, sync mark, write mark@0, sync mark, remove 1, remove 2"
    );

    let verdict = review(&mut log, false);
    log.transaction();
    assert_eq!(log.writer.apply_retention(verdict), None);
    assert!(log.writer.is_due());
}

#[test]
fn the_checkpoint_and_a_prepared_transaction_stay() {
    let mut log = Log::holding(8, SMALL);
    let checkpoint = log.writer.mark().checkpoint.segment;
    assert!(checkpoint < log.end().segment);
    assert_eq!(trim(&mut log, keeping(0), false), checkpoint);

    let prepared = log.prepare(1);
    log.add(30);
    assert_eq!(trim(&mut log, keeping(0), false), prepared.segment);
    log.commit_prepared(1, prepared);
    log.settle();
    assert_eq!(log.disk.read_from(39), Ok(vec![39]));
}

#[test]
fn a_segment_that_a_power_loss_brought_back_goes_again() {
    let mut log = log_of(5);
    let first = log.disk.segment(1).clone();
    let bytes = bytes_from(&mut log, 4);
    assert_eq!(trim(&mut log, keeping(bytes), false), 4);
    log.disk.memory.files.insert(segment_name(1), first);
    assert_eq!(trim(&mut Log::open(log.disk, LARGE), NO_LIMIT, false), 4);
}

#[test]
fn small_limits_make_small_segments() {
    const MIB: u64 = 1 << 20;
    for (bytes, max_bytes, size) in [
        (None, None, 64 * MIB),
        (Some(40 * MIB), None, 10 * MIB),
        (Some(1), None, MIB),
        (Some(40 * MIB), Some(32 * MIB), 2 * MIB),
        (None, Some(0), 1),
    ] {
        let retention = Retention {
            bytes,
            max_bytes,
            ..NO_LIMIT
        };
        assert_eq!(retention.segment_size(64 * MIB), size);
    }
}
