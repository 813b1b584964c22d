//! The format's bytes, which every later release has to read.

use binspool_log::storage::{Begin, Commit, FrameReader, RecordKind, RowsRecord};
use binspool_mysql::position::Fingerprint;
use binspool_mysql::signature::Signature;
use binspool_types::gtid::{Gtid, GtidSource};
use binspool_types::row::{RowOp, RowsHead};

use super::support::*;

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    encode(&mut out);
    out
}

/// The CRC of the frame at `start`, which has no payload.
fn crc(bytes: &[u8], segment: u32, start: usize) -> [u8; 4] {
    let previous = u32::from_le_bytes(bytes[start - 4..start].try_into().unwrap());
    let initial = previous ^ start as u32 ^ segment.reverse_bits();
    let mut crc = crc32fast::Hasher::new_with_initial(initial);
    crc.update(&bytes[start..start + 4]);
    crc.finalize().to_le_bytes()
}

#[test]
fn a_frame_is_its_size_its_kind_and_a_crc_that_covers_its_place() {
    use RecordKind::*;
    let kinds = [
        (Begin, 1),
        (Table, 2),
        (Rows, 3),
        (LongRow, 4),
        (RowData, 5),
        (Statement, 6),
        (Savepoint, 7),
        (Progress, 8),
        (Commit, 9),
        (Update, 10),
        (Checkpoint, 11),
        (Columns, 13),
        (Optional, 64),
        (Query, 65),
    ];
    let mut log = Log::new(SMALL);
    log.grow(3);
    for ((kind, byte), continues) in kinds.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let address = log.writer.frame(kind, continues, &[], &[]);
        log.settle();
        let (bytes, start) = (log.disk.segment(3), address.offset as usize);
        let head = [0, 0, 0, byte + if continues { 128 } else { 0 }];
        assert_eq!(bytes[start..], [head, crc(bytes, 3, start)].concat());
        let frame = FrameReader::new(ID, 64)
            .next(&mut log.disk, address)
            .unwrap();
        assert_eq!((frame.kind, frame.continues), (kind, continues));
    }
    let start = log.end().offset as usize;
    for (byte, kind) in [(0, None), (14, None), (63, None), (127, Some(Optional))] {
        let bytes = log.disk.segment(3);
        bytes.truncate(start);
        bytes.extend([0, 0, 0, byte]);
        bytes.extend(crc(bytes, 3, start));
        let frame = FrameReader::new(ID, 64).next(&mut log.disk, at(3, start as u64));
        assert_eq!(frame.ok().map(|frame| frame.kind), kind);
    }
}

#[test]
fn a_begin_holds_a_gtid_of_either_flavor() {
    let begin = Begin {
        server_id: 300,
        offset: 4,
        file: "f",
        thread: None,
    };
    let mysql = Gtid::MySql {
        source: GtidSource::new(*b"0123456789abcdef", b"t").unwrap(),
        number: 9,
    };
    for (gtid, tail) in [
        (None, &b"\0"[..]),
        (Some(mysql), b"\x010123456789abcdef\x01t\x09"),
        (Some(gtid(5)), b"\x02\0\x01\x05"),
    ] {
        let bytes = [b"\xac\x02\x04\x01f", tail].concat();
        assert_eq!(encoded(|out| begin.encode(gtid.as_ref(), out)), bytes);
        assert_eq!(Begin::decode(&bytes), Ok((begin, gtid)));
    }
    let (threaded, _) = Begin::decode(b"\x01\x04\x01f\0\x2d").unwrap();
    assert_eq!(threaded.thread, Some(45));
    assert!(Begin::decode(b"\x01\x04\x01f\x03").is_err());
    assert!(Begin::decode(b"\x80\x80\x80\x80\x10\x04\x01f\0").is_err());
}

#[test]
fn a_commit_says_in_its_first_byte_what_it_has() {
    let mut full = Commit {
        xid: Some(6),
        repeated: true,
        ..commit(2)
    };
    full.place.after = Some(Fingerprint {
        kind: 16,
        size: 31,
        timestamp: 3,
        crc: 0x6463_6261,
    });
    full.effects.changes_at = Some(at(1, 2));
    let common = b"\x02\x02\xe8\x07\x64\x64\x02\0\x01\x02";
    let rest = b"\x06\x10\x1f\x03abcd\x27{\"changes_at\":{\"segment\":1,\"offset\":2}}";
    for (commit, flags, rest) in [(commit(2), 0, &[][..]), (full, 15, rest)] {
        let bytes = [&[flags][..], common, rest].concat();
        assert_eq!(encoded(|out| commit.encode(out)), bytes);
        assert_eq!(Commit::decode(&bytes), Ok(commit));
    }
}

#[test]
fn a_signature_ends_its_commit() {
    let signature = Signature {
        time: 998,
        table: 0x6261,
        layout: 0x6463,
        row: 0x6665,
    };
    let commit = Commit {
        signature: Some(signature),
        ..commit(2)
    };
    let bytes = b"\x10\x02\x02\xe8\x07\x64\x64\x02\0\x01\x02\x02abcdef";
    assert_eq!(encoded(|out| commit.encode(out)), bytes);
    assert_eq!(Commit::decode(bytes), Ok(commit));
}

#[test]
fn rows_name_their_operation_and_a_possible_count() {
    let record = |op, first_row, count| RowsRecord {
        table: at(1, 2),
        name: None,
        head: RowsHead {
            op,
            first_columns: b"a",
            second_columns: b"",
            skips_cascades: false,
            needs_edits: false,
            table_id: 3,
            position: 4,
            timestamp: 5,
            first_row,
            count,
        },
    };
    use RowOp::*;
    for (byte, op) in (0..).zip([Insert, Update, PartialUpdate, Delete, Read]) {
        let bytes = [byte, 1, 2, 3, 4, 5, 6, 1, 1, b'a', 0];
        assert_eq!(encoded(|out| record(op, 6, 1).encode(out)), bytes);
        assert_eq!(RowsRecord::decode(&bytes), Ok((record(op, 6, 1), &[][..])));
    }
    let most = i64::MAX as u64;
    for (first_row, count, is_sound) in [
        (most, 3, true),
        (most + 1, 3, false),
        (0, 4, false),
        (0, 0, false),
    ] {
        let mut bytes = encoded(|out| record(Insert, first_row, count).encode(out));
        bytes.extend(b"abc");
        assert_eq!(RowsRecord::decode(&bytes).is_ok(), is_sound);
    }
}

#[test]
fn the_digest_of_a_history_never_changes() {
    let step = |digest: u64, number: u64| (digest ^ number).wrapping_mul(0x100_0000_01b3);
    let mut log = Log::new(LARGE);
    for commit in [
        commit(1),
        commit(0),
        Commit {
            gtid: None,
            ..commit(2)
        },
    ] {
        log.writer.commit(commit);
    }
    log.settle();
    let digest = [1, 1, 1, 2, 2, 100].into_iter().fold(0, step);
    assert_eq!(log.disk.mark().digest, digest);
}
