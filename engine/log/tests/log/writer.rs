//! The writer's state, its checkpoints, and when it wants the disk.

use binspool_log::storage::{Commit, LogState, RecordKind, Update, segment_name, summary};

use super::support::*;

#[test]
fn commits_and_updates_move_the_source() {
    let mut state = LogState::default();
    state.apply_update(Update {
        schema_file: Some(9),
        ..Update::moving_to(source())
    });
    state.apply_update(Update::moving_to(source()));
    assert_eq!(state.schema_file, Some(9));
    for (sequence, repeated, gtids, suffice) in [
        (Some(5), false, "0-1-5", true),
        (Some(3), true, "0-1-5", true),
        (None, false, "0-1-5", false),
    ] {
        state.apply_commit(Commit {
            gtid: sequence.map(gtid),
            repeated,
            ..commit(0)
        });
        let source = state.source.as_ref().unwrap();
        assert_eq!(
            (&*source.gtids.to_string(), source.gtids_suffice),
            (gtids, suffice)
        );
        assert_eq!((source.place.offset, state.next_txn()), (100, 1));
    }
}

#[test]
fn a_prepared_transaction_holds_its_segments_until_it_is_resolved() {
    let mut log = Log::holding(8, SMALL);
    let first = log.prepare(1);
    log.add(8);
    let second = log.prepare(2);
    log.add(8);
    assert_eq!(log.writer.oldest_needed_segment(), first.segment);
    log.commit_prepared(1, first);
    assert_eq!(log.writer.oldest_needed_segment(), second.segment);
    log.commit_prepared(2, second);
    assert_eq!(log.writer.oldest_needed_segment(), log.end().segment);
}

#[test]
fn a_segment_ends_at_the_first_record_past_its_size() {
    for (size, segment) in [(SMALL - 1, 1), (SMALL, 2)] {
        let mut log = Log::new(SMALL);
        assert_eq!(log.writer.segment_size(), SMALL);
        let filler = vec![0; (size - HEADER - 8) as usize];
        log.writer.frame(RecordKind::Rows, false, &filler, &[]);
        assert_eq!(
            log.writer.frame(RecordKind::Rows, false, &[], &[]).segment,
            segment
        );
    }
}

#[test]
fn a_segment_holds_a_record_however_small_its_size() {
    for size in [1, HEADER] {
        let mut log = Log::holding(2, size);
        assert_eq!(log.disk.read_from(0), up_to(2));
    }
}

#[test]
fn a_checkpoint_waits_for_most_of_a_segment_and_for_twenty_times_its_size() {
    /// How many bytes of frames precede each of the first two checkpoints.
    fn spacing(restarts: bool) -> [u64; 2] {
        let mut log = Log::new(2000);
        [(); 2].map(|()| {
            let (before, mut written) = (log.writer.mark().checkpoint, 0);
            while log.writer.mark().checkpoint == before && written < 10_000 {
                log.writer.frame(RecordKind::Optional, false, &[0; 73], &[]);
                log.writer.commit(commit(0));
                log.settle();
                written += 100;
                if restarts && written % 1000 == 0 {
                    log = Log::open(log.disk.clone(), 2000);
                }
            }
            assert_eq!(log.writer.mark().checkpoint, at(log.end().segment, HEADER));
            written
        })
    }
    let size = {
        let mut state = LogState::default();
        state.apply_commit(commit(0));
        serde_json::to_vec(&state).unwrap().len() as u64
    };
    // After a restart, the size counts the checkpoint's two frames too.
    for (restarts, size) in [(false, size), (true, size + 16)] {
        assert_eq!(spacing(restarts), [1500, (20 * size).next_multiple_of(100)]);
    }
}

#[test]
fn a_job_is_due_when_a_reader_waits_or_a_quarter_of_the_batch_is_full() {
    let mut log = Log::holding(1, LARGE);
    let standing = |log: &Log| (log.writer.is_due(), log.writer.is_settled());
    assert_eq!(
        (standing(&log), log.writer.frame_size()),
        ((false, true), 100)
    );
    log.writer.commit(commit(0));
    assert_eq!(standing(&log), (false, false));
    log.writer.commit(commit(2));
    log.writer.commit(commit(3));
    log.writer.commit(commit(0));
    assert_eq!(standing(&log), (true, false));
    log.flush(false);
    assert_eq!(standing(&log), (false, false));
    log.settle();
    assert_eq!(standing(&log), (false, true));
    log.writer.update(Update::moving_to(source()));
    assert_eq!(standing(&log), (true, false));
    log.settle();

    let tail = log.writer.tail();
    for (size, is_due, has_room) in [
        (499, false, true),
        (500, true, true),
        (1999, true, true),
        (2000, true, false),
    ] {
        log.writer.rewind(tail);
        log.writer
            .frame(RecordKind::Rows, false, &vec![0; size - 8], &[]);
        assert_eq!(
            (log.writer.is_due(), log.writer.has_room()),
            (is_due, has_room)
        );
    }
    log.settle();
    log.writer.rewind(tail);
    assert_eq!(standing(&log), (false, false));
}

#[test]
fn a_recycled_buffer_brings_no_old_bytes() {
    let mut log = Log::new(LARGE);
    for _ in 0..4 {
        log.transaction();
        let mut job = log.writer.take_job(true);
        job.run(&mut log.disk);
        log.writer.recycle(job);
        assert!(log.writer.is_settled());
    }
    assert_eq!(log.disk.read_from(0), up_to(4));
}

#[test]
fn a_recycled_buffer_is_filled_again() {
    let mut log = Log::holding(1, LARGE);
    let write = |log: &mut Log| {
        log.transaction();
        let mut job = log.writer.take_job(true);
        job.run(&mut log.disk);
        (job, log.disk.last_buffer)
    };
    let (job, buffer) = write(&mut log);
    log.writer.recycle(job);
    // The batch after it had its own already.
    let _held = write(&mut log);
    assert_eq!(write(&mut log).1, buffer);
}

#[test]
#[should_panic(expected = "a committed record cannot be taken back")]
fn a_commit_cannot_be_rewound() {
    let mut log = Log::holding(1, LARGE);
    let tail = log.writer.tail();
    log.transaction();
    log.writer.rewind(tail);
}

#[test]
fn a_summary_tells_what_is_committed_from_what_is_not() {
    assert!(summary(&mut Recorder::default()).unwrap().is_none());
    let mut log = Log::new(SMALL);
    let empty = summary(&mut log.disk).unwrap().unwrap();
    assert_eq!((empty.first_txn, empty.bytes, empty.source), (1, 0, None));

    log.writer.update(Update::moving_to(source()));
    log.prepare(1);
    log.add(9);
    let committed = log.disk.segment_bytes();
    log.begin();
    log.grow(2);
    log.settle();
    let found = summary(&mut log.disk).unwrap().unwrap();
    assert_eq!(
        (found.first_txn, found.total_changes, found.prepared_xa),
        (1, 9, 1)
    );
    assert_eq!(
        (found.last_commit_time, &found.source),
        (1000, &log.writer.state.source)
    );
    assert_eq!(found.bytes, log.disk.segment_bytes());
    assert_eq!(found.uncommitted_bytes, found.bytes - committed);
    log.disk.broken = Some(segment_name(log.end().segment));
    assert_fails(summary(&mut log.disk), "broken");
}
