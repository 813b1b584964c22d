//! What recovery keeps, cuts and refuses.

use binspool_log::storage::{
    Effects, FORMAT_VERSION, LogFailure, MARK_FILE, Mark, RecordKind, Update, check_directory,
    segment_name,
};
use binspool_types::error::{Error, Severity};

use super::support::*;

#[test]
fn a_sound_log_comes_back_as_it_was() {
    for (count, segment) in [(0, LARGE), (3, LARGE), (30, SMALL)] {
        let mut log = Log::holding(count, segment);
        let (before, bytes) = (log.writer.mark(), log.writer.bytes());
        let recovered = log.disk.recover().unwrap();
        assert_eq!(recovered.state, log.writer.state);
        assert!(!recovered.cut && !recovered.passed_mark && recovered.open.is_none());
        let sequence = before.sequence + 1;
        assert_eq!(recovered.mark, Mark { sequence, ..before });
        assert_eq!(log.disk.mark(), recovered.mark);
        let mut log = Log::open(log.disk, segment);
        assert_eq!(log.writer.bytes(), bytes);
        log.add(2);
        assert_eq!(log.disk.read_from(0), up_to(count + 2));
    }
}

#[test]
fn only_a_new_log_can_be_told_where_its_numbers_start() {
    for (asked, first) in [(0, 1), (7, 7)] {
        let mut disk = Recorder::default();
        Mark::start_numbers_at(&mut disk, ID, asked).unwrap();
        Mark::start_numbers_at(&mut disk, ID, 99).unwrap();
        let mut log = Log::open(disk, LARGE);
        log.add(2);
        assert_eq!(log.disk.read_from(0), Ok(vec![first, first + 1]));
    }
}

#[test]
fn an_update_after_the_checkpoint_is_replayed() {
    let mut log = Log::holding(1, LARGE);
    log.writer.update(Update::moving_to(source()));
    log.settle();
    assert_eq!(log.disk.recover().unwrap().state.source, Some(source()));
}

#[test]
fn a_tail_torn_at_any_byte_is_cut_to_the_last_commit() {
    let mut log = Log::holding(1, LARGE);
    let (first, mark) = (log.end().offset, log.disk.file(MARK_FILE).clone());
    log.add(1);
    let second = log.end().offset;
    *log.disk.file(MARK_FILE) = mark;
    for size in first..=second {
        let mut disk = log.disk.clone();
        disk.segment(1).truncate(size as usize);
        let recovered = disk.recover().unwrap();
        let (txn, end) = if size == second {
            (2, second)
        } else {
            (1, first)
        };
        assert_eq!((recovered.state.last_txn, disk.segment_bytes()), (txn, end));
        assert_eq!(
            (recovered.cut, recovered.passed_mark),
            (size != end, txn == 2)
        );
        assert_eq!(disk.mark().visible, at(1, end));
    }
}

#[test]
fn a_sound_commit_behind_a_torn_one_is_cut_too() {
    let mut log = Log::holding(1, LARGE);
    let (end, mark) = (log.end(), log.disk.file(MARK_FILE).clone());
    log.add(2);
    *log.disk.file(MARK_FILE) = mark;
    log.disk.flip(end.plus(6));
    assert!(log.disk.recover().unwrap().cut);
    assert_eq!(log.disk.read_from(0), up_to(1));
}

#[test]
fn a_segment_without_a_commit_is_removed() {
    for count in [0, 1] {
        let mut log = Log::holding(count, LARGE);
        let before = log.disk.segments();
        (log.disk.memory.files).insert(segment_name(count + 1), Vec::new());
        assert!(log.disk.recover().unwrap().cut);
        assert_eq!(log.disk.segments(), before);
    }
}

#[test]
fn any_damage_before_the_mark_is_refused_and_changes_nothing() {
    let mut log = Log::holding(2, LARGE);
    for offset in 0..log.end().offset {
        let mut disk = log.disk.clone();
        disk.flip(at(1, offset));
        assert_fails(
            disk.recover(),
            "the log is damaged at 000000000001.seg offset",
        );
        assert_eq!(disk.take_ops(), "");
    }
    log.disk.segment(1).pop();
    assert_fails(log.disk.recover(), "a frame ends early");
    log.disk.memory.files.remove(&segment_name(1));
    assert_fails(log.disk.recover(), "the segment is missing");
}

#[test]
fn a_failing_disk_is_not_taken_for_a_torn_tail() {
    for file in [MARK_FILE.to_owned(), segment_name(2)] {
        let mut log = Log::holding(1, SMALL);
        log.begin();
        log.grow(1);
        log.settle();
        log.disk.broken = Some(file);
        let error = Error::from(log.disk.recover().unwrap_err());
        assert_eq!(error.severity, Severity::Transient);
        assert_eq!(log.disk.take_ops(), "");
    }
}

#[test]
fn what_cannot_be_read_back_whole_is_not_written_again() {
    let mut log = Log::holding(1, LARGE);
    let mark = log.disk.file(MARK_FILE).clone();
    log.add(1);
    *log.disk.file(MARK_FILE) = mark;
    let (mut trial, mut short) = (log.disk.clone(), log.disk.clone());
    trial.recover().unwrap();
    short.segment(1).pop();
    // The last read is of what lies past the mark.
    log.disk.becomes(trial.looks - 1, &short);
    assert!(matches!(log.disk.recover(), Err(LogFailure::Io(_))));
    assert_eq!(log.disk.memory, short.memory);
}

#[test]
fn an_open_transaction_goes_on_from_its_last_progress() {
    let mut log = Log::holding(1, LARGE);
    let (start, begin) = (log.writer.tail(), log.begin());
    log.progress();
    log.writer.frame(RecordKind::Optional, false, b"new", &[]);
    let (progress, end) = (log.progress(), log.writer.tail());
    log.writer
        .frame(RecordKind::Rows, false, b"unverified", &[]);
    log.settle();

    let recovered = log.disk.recover().unwrap();
    let open = recovered.open.unwrap();
    assert_eq!((open.start, open.begin, open.offset), (start, begin, 44));
    assert_eq!((open.gtid, open.progress), (Some(gtid(2)), progress));
    assert_eq!((recovered.cut, recovered.mark.committed), (true, begin));

    let mut log = Log::open(log.disk, LARGE);
    assert_eq!(log.writer.tail(), end);
    log.commit(Effects::default());
    log.settle();
    assert!(log.disk.recover().unwrap().open.is_none());
    assert_eq!(log.disk.read_from(0), up_to(2));
}

#[test]
fn a_record_out_of_place_is_damage() {
    for (is_open, kind) in [
        (false, RecordKind::Rows),
        (false, RecordKind::Progress),
        (true, RecordKind::Begin),
        (true, RecordKind::Update),
        (true, RecordKind::Checkpoint),
    ] {
        let mut log = Log::holding(1, LARGE);
        if is_open {
            log.begin();
        }
        log.writer.frame(kind, false, b"{}", &[]);
        log.commit(Effects::default());
        log.settle();
        assert_fails(log.disk.recover(), "cannot stand here");
    }
}

#[test]
fn recovery_reads_nothing_before_the_checkpoint() {
    let mut log = Log::new(SMALL);
    log.writer.update(Update::moving_to(source()));
    log.add(50);
    let checkpoint = log.disk.mark().checkpoint;
    assert!(checkpoint.segment > 2);
    for segment in 1..checkpoint.segment {
        log.disk.segment(segment).fill(0);
    }
    assert_eq!(log.disk.recover().unwrap().state, log.writer.state);
    log.disk.flip(checkpoint.plus(9));
    assert_fails(log.disk.recover(), "fails its checksum");
}

#[test]
fn the_newer_slot_of_the_mark_wins_and_either_serves_alone() {
    for count in [1, 2] {
        let mut log = Log::new(LARGE);
        for _ in 0..count {
            log.add(1);
        }
        for slot in SLOTS {
            let mut disk = log.disk.clone();
            disk.flip_slot(slot);
            assert_eq!(disk.read_from(0), up_to(count));
        }
        log.transaction();
        log.flush(false);
        assert_eq!(log.disk.read_from(0), up_to(count + 1));

        log.disk.flip_slot(SLOTS[count as usize % 2]);
        assert_eq!(log.disk.read_from(0), up_to(count));
        assert!(log.disk.recover().unwrap().passed_mark);
        assert_eq!(log.disk.read_from(0), up_to(count + 1));
    }
}

#[test]
fn a_log_without_a_sound_mark_is_refused() {
    let mut disk = Log::holding(1, LARGE).disk;
    for slot in SLOTS {
        forge(&mut disk.file(MARK_FILE)[slot..], 0, b"BINSPOOL");
    }
    assert!(matches!(disk.recover(), Err(LogFailure::NoMark)));
    disk.memory.files.remove(MARK_FILE);
    assert_fails(disk.recover(), "`mark`, which is missing");
    assert_eq!(disk.take_ops(), "");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let newer = FORMAT_VERSION + 1;
    for (file, offset) in [(MARK_FILE, 0), (MARK_FILE, 4096), (&segment_name(1), 0)] {
        let mut disk = Log::holding(1, LARGE).disk;
        forge(&mut disk.file(file)[offset..], 8, &newer.to_le_bytes());
        assert_fails(disk.recover(), &format!("has format version {newer}"));
        assert_eq!(disk.take_ops(), "");
    }
}

#[test]
fn a_directory_that_holds_other_things_is_left_alone() {
    let check = |names: &str| check_directory(&Vec::from_iter(names.split(' ').map(String::from)));
    assert_eq!(check("lock mark.new lost+found"), Ok(()));
    assert_eq!(check("notes mark"), Ok(()));
    for stranger in ["notes", "1.seg", "+00000000001.seg", "000000000001"] {
        let error = check(&format!("lock {stranger}")).unwrap_err();
        assert_eq!(error.severity, Severity::Usage);
        assert!(error.cause.contains(stranger));
    }
    let mut disk = Recorder::default();
    disk.memory.files.insert("notes".to_owned(), Vec::new());
    assert_fails(disk.recover(), "not binspool's");
    assert_eq!(disk.take_ops(), "");
}
