//! Verifying a log, and cutting a damaged one back.

use binspool_log::storage::{
    Commit, Effects, LogFailure, MARK_FILE, Repaired, VerifyReport, repair, segment_name, verify,
};

use super::retention::{keeping, log_of, trim};
use super::support::*;

fn cut(next_txn: u64, epoch: u32) -> Repaired {
    let aside = format!("cut-{epoch}-");
    Repaired::Cut { next_txn, aside }
}

/// Five transactions, the third of them damaged, and then repaired.
fn repaired(renumber: bool) -> Log {
    let mut log = Log::holding(2, LARGE);
    let third = log.end();
    log.add(3);
    log.disk.flip(third.plus(6));
    assert_eq!(repair(&mut log.disk, renumber, 64).unwrap(), cut(3, 1));
    Log::open(log.disk, LARGE)
}

#[test]
fn a_sound_log_verifies_and_needs_no_repair() {
    let mut trimmed = log_of(4);
    trim(&mut trimmed, keeping(6000), false);
    for (mut log, segments, next_txn) in
        [(Log::new(LARGE), 0, 1), (log_of(3), 4, 4), (trimmed, 3, 5)]
    {
        // What lies past the mark may be in the making.
        log.begin();
        log.settle();
        for has_damaged_mark_copy in [false, true] {
            let verified = VerifyReport {
                segments,
                next_txn,
                has_damaged_mark_copy,
            };
            assert_eq!(verify(&mut log.disk, 64).unwrap(), verified);
            assert_eq!(repair(&mut log.disk, false, 64).unwrap(), Repaired::Sound);
            // The mark that it went by is made durable in both copies, and nothing else is touched.
            let ops = log.disk.take_ops();
            assert_eq!(
                ops.replace("@4096", "@0"),
                "write mark@0, sync mark, write mark@0, sync mark, sync directory"
            );
            log.disk.flip_slot(0);
        }
    }
}

#[test]
fn a_history_that_starts_inside_a_transaction_verifies() {
    let mut log = Log::new(SMALL);
    for _ in 0..12 {
        log.begin();
        log.grow(1);
        log.commit(Effects::default());
    }
    log.settle();
    for bytes in (0..log.writer.bytes()).rev().step_by(SMALL as usize) {
        trim(&mut log, keeping(bytes), false);
        assert_eq!(verify(&mut log.disk, READ_SIZE).unwrap().next_txn, 13);
    }
}

#[test]
fn a_mark_that_no_commit_ends_at_is_damage() {
    let mut log = Log::holding(1, LARGE);
    let short = (log.end().offset - 1).to_le_bytes();
    // The committed offset moves back, and then the visible one, which must not lie past it.
    for (field, words) in [(48, "`mark`"), (88, "no commit ends at the mark")] {
        for slot in SLOTS {
            forge(&mut log.disk.file(MARK_FILE)[slot..], field, &short);
        }
        assert_fails(verify(&mut log.disk, 64), words);
    }
}

#[test]
fn a_repair_never_cuts_back_to_nothing() {
    let mut log = repaired(false);
    let visible_address = 80;
    for slot in SLOTS {
        forge(
            &mut log.disk.file(MARK_FILE)[slot..],
            visible_address,
            &[0; 16],
        );
    }
    log.disk.take_ops();
    assert_fails(repair(&mut log.disk, false, 64), "no sound commit");
    assert_eq!(log.disk.take_ops(), "");
}

#[test]
fn a_repair_keeps_what_it_cuts_and_moves_the_mark_last() {
    let mut log = log_of(3);
    log.disk.flip(at(2, 2000));
    assert_fails(verify(&mut log.disk, 64), "fails its checksum");
    let damaged = [2, 3, 4].map(|segment| log.disk.segment(segment).clone());
    assert_eq!(repair(&mut log.disk, false, 4096).unwrap(), cut(2, 1));
    let (kept, end) = ("cut-1-000000000002", log.disk.segment(2).len());
    assert_eq!(
        log.disk.take_ops(),
        format!(
            "write mark@4096, sync mark, write mark@0, sync mark, write mark@4096, \
             create {kept}, write {kept}@0, write {kept}@4096, sync {kept}, rename 4, rename 3, \
             sync directory, truncate 2@{end}, sync 2, write mark@4096, sync mark, write mark@0, \
             sync mark, write mark@4096, sync mark"
        )
    );
    for (segment, bytes) in (2..).zip(damaged) {
        assert_eq!(
            *log.disk.file(&format!("cut-1-{}", segment_name(segment))),
            bytes
        );
    }
    assert_eq!(verify(&mut log.disk, 64).unwrap().segments, 2);
    assert_eq!(log.disk.recover().unwrap().mark.checkpoint, at(2, HEADER));
}

#[test]
fn a_cut_before_every_checkpoint_leaves_none_in_the_mark() {
    let mut log = Log::holding(1, SMALL);
    let second = log.end();
    log.add(9);
    log.disk.flip(second.plus(6));
    assert_eq!(repair(&mut log.disk, false, 64).unwrap(), cut(2, 1));
    assert_eq!(log.disk.mark().checkpoint, at(0, 0));
    assert_eq!(log.disk.recover().unwrap().state.last_txn, 1);
}

#[test]
fn what_is_fetched_again_shows_once_it_has_proved_the_same() {
    let mut log = repaired(false);
    for left in [3, 2, 1] {
        log = Log::open(log.disk, LARGE);
        assert_eq!(log.writer.left_to_refetch(), Some(left));
        assert_eq!(log.disk.read_from(0), up_to(2));
        log.add(1);
    }
    assert_eq!(log.writer.left_to_refetch(), None);
    assert_eq!(log.disk.read_from(0), up_to(5));
}

#[test]
fn earlier_damage_while_fetching_again_takes_readers_further_back() {
    let mut log = Log::holding(1, LARGE);
    let begins = [(); 3].map(|()| log.transaction());
    log.settle();
    for (begin, next_txn, epoch) in [(begins[2], 4, 1), (begins[0], 2, 2)] {
        log.disk.flip(begin.plus(6));
        let repaired = repair(&mut log.disk, false, 64).unwrap();
        assert_eq!(repaired, cut(next_txn, epoch));
        assert_eq!(log.disk.read_from(0), up_to(next_txn - 1));
    }
    let mut log = Log::open(log.disk, LARGE);
    log.add(3);
    assert_eq!(log.disk.read_from(0), up_to(4));
}

#[test]
fn the_checkpoint_before_a_cut_stays_until_what_is_fetched_again_shows() {
    let mut log = Log::holding(9, SMALL);
    let checkpoint = log.disk.mark().checkpoint;
    let tenth = log.transaction();
    log.add(40);
    log.disk.flip(tenth.plus(6));
    assert_eq!(repair(&mut log.disk, false, 64).unwrap(), cut(10, 1));

    let mut log = Log::open(log.disk, SMALL);
    log.add(30);
    let oldest = trim(&mut log, keeping(0), false);
    let mark = log.disk.mark();
    assert!(checkpoint.segment < mark.first_segment && mark.visible < mark.checkpoint);
    let mut disk = log.disk.clone();
    assert_eq!(repair(&mut disk, true, 64).unwrap(), cut(10, 2));
    assert_eq!(disk.recover().unwrap().state.total_changes, 9);
    assert_eq!(oldest, checkpoint.segment);

    log.add(11);
    assert!(trim(&mut log, keeping(0), false) >= mark.checkpoint.segment);
}

#[test]
fn a_history_that_comes_back_different_stays_hidden_until_it_is_renumbered() {
    let mut log = repaired(false);
    log.add(2);
    log.begin();
    log.writer.commit(Commit {
        gtid: Some(gtid(77)),
        ..commit(5)
    });
    log.settle();
    assert_eq!(log.writer.left_to_refetch(), Some(0));
    assert_eq!(log.disk.read_from(0), up_to(2));
    assert_eq!(repair(&mut log.disk, true, 64).unwrap(), cut(3, 2));
    let mut log = Log::open(log.disk, LARGE);
    log.add(1);
    assert_eq!(log.disk.read_from(0), Ok(vec![1, 2, 6]));
}

#[test]
fn renumbering_goes_on_above_every_number_given_out() {
    let mut log = Log::open(repaired(true).disk, LARGE);
    assert_eq!(
        (log.writer.left_to_refetch(), log.disk.mark().next_txn),
        (None, 6)
    );
    log.add(2);
    assert_eq!(log.disk.read_from(0), Ok(vec![1, 2, 6, 7]));
    assert_eq!(log.disk.recover().unwrap().state, log.writer.state);
}

#[test]
fn a_cut_before_what_a_snapshot_made_needs_new_numbers() {
    for (damaged, needs_renumbering) in [(2, true), (3, true), (4, false)] {
        let mut log = Log::new(LARGE);
        let begins = [1, 2, 3, 4].map(|txn| {
            let begin = log.begin();
            log.commit(Effects {
                is_copy: txn == 3,
                ..Effects::default()
            });
            begin
        });
        log.settle();
        log.disk.flip(begins[damaged as usize - 1].plus(6));
        if needs_renumbering {
            let refused = repair(&mut log.disk, false, 64);
            assert_fails(refused, "before txn 3, which a snapshot made");
            assert_eq!(log.disk.take_ops(), "");
        }
        let repaired = repair(&mut log.disk, needs_renumbering, 64).unwrap();
        assert_eq!(repaired, cut(damaged, 1));
    }
}

#[test]
fn a_lost_mark_is_rebuilt_from_the_segments() {
    for (bytes, first, is_missing) in [(u64::MAX, 1, true), (6000, 3, false)] {
        let mut log = log_of(4);
        trim(&mut log, keeping(bytes), false);
        log.disk.file(MARK_FILE).fill(0);
        if is_missing {
            log.disk.memory.files.remove(MARK_FILE);
        }
        assert!(matches!(verify(&mut log.disk, 64), Err(LogFailure::NoMark)));
        assert_eq!(repair(&mut log.disk, false, 64).unwrap(), cut(5, 1));
        assert!(!log.disk.take_ops().contains("cut-"));
        assert_eq!(log.disk.read_from(0), Ok((first..=4).collect()));
        assert_eq!(log.disk.recover().unwrap().state, log.writer.state);
    }
}

#[test]
fn damage_before_any_known_state_is_beyond_repair() {
    for (offset, loses_mark) in [
        (5, false),
        (5, true),
        (HEADER + 6, false),
        (HEADER + 6, true),
    ] {
        let mut log = log_of(4);
        let first = trim(&mut log, keeping(6000), false);
        let mut disk = log.disk.clone();
        disk.flip(at(first, offset));
        if loses_mark {
            disk.memory.files.remove(MARK_FILE);
        }
        assert_fails(
            repair(&mut disk, false, 64),
            "no sound commit with a known state",
        );
        assert_eq!(disk.take_ops(), "");

        log.disk.flip(at(first, 2000));
        if loses_mark {
            log.disk.memory.files.remove(MARK_FILE);
        }
        assert_eq!(repair(&mut log.disk, false, 64).unwrap(), cut(first, 1));
    }
    assert_fails(
        repair(&mut Recorder::default(), false, 64),
        "no sound commit",
    );
}

#[test]
fn a_failing_disk_is_not_taken_for_damage() {
    for (segment, loses_mark) in [(1, false), (2, false), (2, true)] {
        let mut disk = log_of(2).disk;
        disk.broken = Some(segment_name(segment));
        if loses_mark {
            disk.memory.files.remove(MARK_FILE);
        }
        assert!(matches!(
            repair(&mut disk, false, 64),
            Err(LogFailure::Io(_))
        ));
        assert_eq!(disk.take_ops(), "");
    }
}
