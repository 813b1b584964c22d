//! The order of disk operations, on which surviving a power loss rests.

use binspool_log::storage::{Effects, MARK_FILE, Outcome, segment_name};

use super::support::*;

#[test]
fn a_new_log_is_a_mark_that_appears_whole() {
    let mut disk = Recorder::default();
    disk.recover().unwrap();
    assert_eq!(
        disk.take_ops(),
        "create mark.new, write mark.new@0, sync mark.new, rename mark.new, sync directory, \
         sync directory, write mark@0, sync mark, write mark@4096, sync mark, write mark@0"
    );
}

#[test]
fn a_commit_is_synced_before_the_mark_shows_it() {
    let mut log = Log::new(LARGE);
    log.transaction();
    log.flush(false);
    assert_eq!(
        log.disk.take_ops(),
        "create 1, sync directory, write 1@0, sync 1, write mark@0"
    );
    // The other slot is not touched until this one is synced.
    let end = log.end().offset;
    log.transaction();
    log.transaction();
    assert_eq!(
        log.settle(),
        format!("write 1@{end}, sync 1, write mark@0, sync mark, write mark@4096")
    );
    assert_eq!(log.settle(), "");
    let end = log.end().offset;
    log.transaction();
    log.flush(false);
    assert_eq!(
        log.disk.take_ops(),
        format!("write 1@{end}, sync 1, write mark@4096")
    );
    assert_eq!(log.settle(), "sync mark, write mark@0");
}

#[test]
fn an_open_transaction_is_written_without_a_sync() {
    let mut log = Log::holding(1, LARGE);
    let begin = log.begin();
    assert_eq!(log.settle(), format!("write 1@{}", begin.offset));
}

#[test]
fn a_segment_is_synced_before_the_next_exists() {
    let mut log = Log::holding(1, SMALL);
    let begin = log.begin();
    log.grow(1);
    assert_eq!(
        log.settle(),
        format!(
            "write 1@{}, sync 1, create 2, sync directory, write 2@0",
            begin.offset
        )
    );
}

#[test]
fn a_rewind_within_the_batch_never_reaches_the_disk() {
    let mut log = Log::holding(1, LARGE);
    let mut plain = Log::holding(1, LARGE);
    for _ in 0..2 {
        let tail = log.writer.tail();
        log.begin();
        log.writer.rewind(tail);
        log.transaction();
        plain.transaction();
    }
    assert_eq!(log.settle(), plain.settle());
    assert_eq!(log.disk.memory, plain.disk.memory);
}

#[test]
fn a_rewind_is_synced_before_its_space_is_reused() {
    for (segments, removals) in [(0, ""), (2, "remove 3, remove 2, sync directory, ")] {
        let mut log = Log::holding(1, SMALL);
        let tail = log.writer.tail();
        log.begin();
        log.grow(segments);
        log.settle();
        log.writer.rewind(tail);
        log.begin();
        let end = tail.address.offset;
        assert_eq!(
            log.settle(),
            format!("{removals}truncate 1@{end}, sync 1, write 1@{end}")
        );
        assert_eq!(log.writer.bytes(), log.disk.segment_bytes());
        log.commit(Effects::default());
        log.settle();
        assert_eq!(log.disk.read_from(0), up_to(2));
    }
}

#[test]
fn a_rewind_within_a_batch_that_spans_segments_keeps_what_precedes_it() {
    for kept in 0..=2 {
        let mut log = Log::holding(1, SMALL);
        log.begin();
        log.grow(kept);
        let tail = log.writer.tail();
        log.grow(2 - kept);
        log.progress();
        log.writer.rewind(tail);
        log.commit(Effects::default());
        log.settle();
        assert_eq!(log.disk.read_from(0), up_to(2));
        assert_eq!(log.writer.bytes(), log.disk.segment_bytes());
    }
}

#[test]
fn a_recovery_cuts_and_rewrites_before_it_moves_the_mark() {
    let mut log = Log::holding(1, 1000);
    let (marked, mark) = (log.end().offset, log.disk.file(MARK_FILE).clone());
    log.add(1);
    let end = log.end().offset;
    log.begin();
    log.grow(2);
    log.settle();
    *log.disk.file(MARK_FILE) = mark;
    log.disk.recover().unwrap();
    assert_eq!(
        log.disk.take_ops(),
        format!(
            "remove 3, remove 2, sync directory, truncate 1@{end}, write 1@{marked}, sync 1, \
             write mark@4096, sync mark, write mark@0, sync mark, write mark@4096"
        )
    );
}

#[test]
fn a_recovery_rewrites_all_of_a_last_segment_that_the_mark_has_not_reached() {
    let mut log = Log::holding(1, SMALL);
    log.begin();
    log.grow(1);
    log.progress();
    log.settle();
    log.disk.recover().unwrap();
    assert!(log.disk.take_ops().contains("write 2@0, sync 2"));
}

#[test]
fn a_job_stops_at_its_first_failure() {
    let mut log = Log::holding(1, LARGE);
    let begin = log.transaction();
    log.disk.broken = Some(segment_name(1));
    assert!(matches!(log.flush(true), Outcome::Failed(_)));
    assert_eq!(log.disk.take_ops(), format!("write 1@{}", begin.offset));
}

#[test]
fn a_job_takes_one_step_for_each_operation() {
    let mut log = Log::holding(1, LARGE);
    assert!(!log.writer.take_job(true).has_written());
    log.transaction();
    let mut job = log.writer.take_job(false);
    assert!(job.has_written());
    assert_eq!(
        [(); 3].map(|()| job.step(&mut log.disk)),
        [false, false, true]
    );
    // With no new bytes, only the mark's sync and its other copy are left.
    let mut job = log.writer.take_job(true);
    assert_eq!([(); 2].map(|()| job.step(&mut log.disk)), [false, true]);
}

#[test]
fn a_removal_may_find_its_segment_gone_but_not_fail() {
    for is_broken in [false, true] {
        let mut log = Log::holding(1, SMALL);
        let tail = log.writer.tail();
        log.begin();
        log.grow(1);
        log.settle();
        log.disk.memory.files.remove(&segment_name(2));
        log.disk.broken = is_broken.then(|| segment_name(2));
        log.writer.rewind(tail);
        assert_eq!(matches!(log.flush(true), Outcome::Failed(_)), is_broken);
    }
}
