//! Reading frames, and finding transactions and savepoints.

use binspool_log::storage::{
    Effects, FrameReader, LogFailure, MAX_PAYLOAD, Outcome, RecordKind, Savepoint, SegmentHeader,
    segment_name,
};

use super::support::*;

#[test]
fn a_reader_starts_at_any_transaction() {
    let mut log = Log::holding(3, SMALL);
    let prepared = log.prepare(1);
    log.begin();
    log.grow(3);
    log.commit(Effects::default());
    log.add(3);
    log.commit_prepared(1, prepared);
    log.add(2);
    for txn in 1..=11 {
        assert_eq!(log.disk.read_from(txn), Ok((txn..=10).collect()));
    }
    // It gets there by the headers, not by reading all before.
    log.disk.flip(at(1, HEADER + 6));
    assert_eq!(log.disk.read_from(10), Ok(vec![10]));
    assert!(log.disk.read_from(1).is_err());
}

#[test]
fn a_header_says_where_the_next_transaction_to_commit_begins() {
    let mut log = Log::holding(1, SMALL);
    log.writer.clock = 77;
    let begin = log.begin();
    log.grow(2);
    log.settle();
    assert_eq!(log.disk.header(1).entry, at(1, HEADER));
    let header = log.disk.header(3);
    assert_eq!((header.entry, header.next_txn), (begin, 2));
    assert_eq!((header.oldest_needed, header.created), (1, 77));
}

#[test]
fn a_segment_of_another_log_place_or_history_is_damage() {
    for (offset, words) in [
        (12, "another log"),
        (28, "another place"),
        (36, "does not follow the one before"),
    ] {
        let mut disk = Log::holding(6, SMALL).disk;
        let other = !disk.segment(2)[offset];
        forge(disk.segment(2), offset, &[other]);
        assert!(disk.read_from(0).unwrap_err().contains(words));
    }
}

#[test]
fn frames_read_back_through_a_window_of_any_size() {
    let mut log = Log::new(SMALL);
    let payloads = Vec::from_iter((0..40u8).map(|size| vec![size; size.into()]));
    let addresses = Vec::from_iter(payloads.iter().map(|payload| {
        let (head, body) = payload.split_at(payload.len() / 3);
        log.writer.frame(RecordKind::Rows, false, head, body)
    }));
    log.settle();
    for read_size in [1, 8, 13, 30, 100, 4096] {
        let mut frames = FrameReader::new(ID, read_size);
        let mut next = at(1, HEADER);
        log.disk.largest_read = 0;
        for (payload, &address) in payloads.iter().zip(&addresses) {
            let frame = frames.next(&mut log.disk, next).unwrap();
            assert_eq!(
                (frames.payload(&frame), frame.address),
                (&payload[..], address)
            );
            assert_eq!(frame.span(), payload.len() as u64 + 8);
            next = frame.end.address;
        }
        assert_eq!(log.disk.largest_read, read_size.max(SegmentHeader::SIZE));
        assert_fails(
            frames.next(&mut log.disk, next),
            &format!("{next}: a frame ends early"),
        );
        for (payload, &address) in payloads.iter().zip(&addresses).rev() {
            let frame = frames.next(&mut log.disk, address).unwrap();
            assert_eq!(frames.payload(&frame), payload);
        }
    }
}

#[test]
fn a_window_is_read_once() {
    let mut log = Log::new(LARGE);
    log.writer.frame(RecordKind::Rows, false, &[], &[]);
    let addresses = [(); 9].map(|()| log.writer.frame(RecordKind::Rows, false, b"ab", &[]));
    log.settle();
    log.disk.bytes_read = 0;
    let mut frames = FrameReader::new(ID, READ_SIZE);
    for address in addresses {
        frames.next(&mut log.disk, address).unwrap();
    }
    assert_eq!(log.disk.bytes_read, 4 + 9 * 10);
}

#[test]
fn nothing_past_the_limit_is_read() {
    let mut log = Log::new(SMALL);
    log.grow(2);
    let [first, second] = [(); 2].map(|()| log.writer.frame(RecordKind::Rows, false, b"row", &[]));
    log.grow(1);
    log.settle();
    let mut frames = FrameReader::new(ID, READ_SIZE);
    frames.set_limit(second);
    for address in [at(1, HEADER), first] {
        frames.next(&mut log.disk, address).unwrap();
    }
    for address in [second, second.plus(11), at(3, HEADER)] {
        assert_fails(frames.next(&mut log.disk, address), "ends early");
    }
}

#[test]
fn a_frame_is_checked_for_its_place_size_and_kind() {
    let mut log = Log::new(LARGE * 2);
    let largest = log
        .writer
        .frame(RecordKind::Rows, false, &vec![0; MAX_PAYLOAD], &[]);
    assert_eq!(MAX_PAYLOAD, 1_052_672);
    log.settle();
    let next = |disk: &mut Recorder, address| FrameReader::new(ID, READ_SIZE).next(disk, address);
    let disk = &mut log.disk;
    next(disk, largest).unwrap();
    assert_fails(next(disk, at(1, HEADER - 1)), "into a segment's header");
    assert_fails(next(disk, at(2, HEADER)), "the segment is missing");
    assert_fails(next(disk, at(1, u64::MAX)), "ends early");
    let mut frames = FrameReader::new(ID, READ_SIZE);
    assert_fails(
        frames.expect(disk, largest, RecordKind::Table),
        "cannot stand here",
    );
    disk.broken = Some(segment_name(2));
    assert!(matches!(next(disk, at(2, HEADER)), Err(LogFailure::Io(_))));

    // A size that the file cannot hold gets no memory.
    disk.segment(1).pop();
    disk.largest_read = 0;
    assert_fails(next(disk, largest), "ends early");
    assert_eq!(disk.largest_read, READ_SIZE);
    disk.flip(largest);
    assert_fails(next(disk, largest), "impossible size");
}

#[test]
fn a_record_of_any_size_stays_in_one_segment() {
    for size in [0, 1, 99, 100, 101, 200, 1500] {
        let mut log = Log::new(SMALL);
        let bytes = Vec::from_iter((0..size).map(|index| index as u8));
        let address = log
            .writer
            .record(RecordKind::Table, |_, out| out.extend(&bytes));
        log.settle();
        let frame_count = u64::div_ceil(size, 100).max(1);
        assert_eq!(log.end(), at(1, HEADER + size + 8 * frame_count));
        let mut frames = FrameReader::new(ID, 64);
        let first = frames.next(&mut log.disk, address).unwrap();
        let read = frames.record(&mut log.disk, &first).unwrap();
        assert_eq!(read, (&bytes[..], log.writer.tail()));
    }
}

#[test]
fn the_newest_savepoint_of_a_name_is_found_through_the_chain() {
    let mut log = Log::new(SMALL);
    log.begin();
    let mut set = Vec::new();
    for (changes, name) in (0..).zip(["a", "b", "a", "c"]) {
        let savepoint = Savepoint {
            name: name.to_owned(),
            changes,
            previous: set.last().map(|&(address, _, _)| address),
        };
        let address = log.writer.json(RecordKind::Savepoint, &savepoint);
        set.push((address, log.writer.tail(), changes));
        log.grow(1);
    }
    for (name, index) in [("a", Some(2)), ("b", Some(1)), ("c", Some(3)), ("d", None)] {
        log.writer.find_savepoint(set[3].0, name.to_owned());
        assert!(log.writer.is_due());
        let Outcome::Searched(found) = log.flush(false) else {
            panic!("no search ran");
        };
        let found = found.map(|it| (it.address, it.end, it.changes));
        assert_eq!(found, index.map(|index: usize| set[index]));
    }
}

#[test]
fn a_chain_of_savepoints_cannot_loop() {
    let mut log = Log::holding(1, LARGE);
    let savepoint = Savepoint {
        name: "a".to_owned(),
        changes: 0,
        previous: Some(log.end()),
    };
    let address = log.writer.json(RecordKind::Savepoint, &savepoint);
    log.writer.find_savepoint(address, "b".to_owned());
    assert!(matches!(log.flush(false), Outcome::Searched(None)));
}
