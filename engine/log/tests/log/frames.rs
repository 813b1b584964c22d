//! Records read back as they were written, and no damaged or moved frame does.

use binspool_log::disk::MemoryDisk;
use binspool_log::storage::{
    Address, Begin, Commit, DiskJob, Effects, FrameReader, LogId, LogSizes, LogWriter, MARK_FILE,
    Outcome, RecordKind, SegmentHeader, segment_name,
};
use binspool_mysql::position::{EventBoundary, Fingerprint};
use binspool_types::gtid::{Gtid, GtidSource};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

/// Each run tries the same cases.
fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn write(records: &[Vec<u8>], frame: usize, segment: u64) -> (MemoryDisk, Vec<Address>) {
    let mut disk = MemoryDisk::default();
    let mut job = DiskJob::recover(LogId::default(), 64);
    job.run(&mut disk);
    let Outcome::Recovered(recovered) = job.take_outcome() else {
        panic!("an empty disk has no log");
    };
    let sizes = LogSizes {
        frame,
        segment,
        batch: 64,
    };
    let mut writer = LogWriter::new(sizes, *recovered);
    let addresses = (records.iter())
        .map(|record| writer.record(RecordKind::Table, |_, out| out.extend(record)))
        .collect();
    writer.take_job(true).run(&mut disk);
    disk.files.remove(MARK_FILE);
    (disk, addresses)
}

/// The records up to the first that is not sound.
fn read(disk: &mut MemoryDisk, read_size: usize) -> Vec<Vec<u8>> {
    let mut frames = FrameReader::new(LogId::default(), read_size);
    let (mut records, mut next) = (Vec::new(), SegmentHeader::first_frame(1));
    while let Ok(first) = frames.next(disk, next)
        && let Ok((record, end)) = frames.record(disk, &first)
    {
        records.push(record.to_vec());
        next = end.address;
    }
    records
}

fn any_records() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(vec(any::<u8>(), 0..80), 1..10)
}

fn any_number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(number, shift)| number >> shift)
}

fn any_gtid() -> impl Strategy<Value = Option<Gtid>> {
    let mysql =
        (any::<[u8; 16]>(), "[a-z_]{0,32}", any_number()).prop_map(|(uuid, tag, number)| {
            Gtid::MySql {
                source: GtidSource { uuid, tag },
                number,
            }
        });
    let mariadb =
        (any::<u32>(), any::<u32>(), any_number()).prop_map(|(domain, server_id, sequence)| {
            Gtid::MariaDb {
                domain,
                server_id,
                sequence,
            }
        });
    option::of(prop_oneof![mysql, mariadb])
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn records_read_back(records in any_records(), frame in 1..90usize, segment in 1..600u64, read_size in 1..200usize) {
        prop_assert_eq!(read(&mut write(&records, frame, segment).0, read_size), records);
    }

    #[test]
    fn a_flipped_bit_ends_the_log_there(records in any_records(), frame in 1..90usize, segment in 1..600u64, place: Index, bit in 0..8) {
        let (mut disk, _) = write(&records, frame, segment);
        let mut bytes = Vec::from_iter(disk.files.values_mut().flatten());
        **place.get_mut(&mut bytes) ^= 1u8 << bit;
        let found = read(&mut disk, 64);
        prop_assert!(found.len() < records.len() && records.starts_with(&found));
    }

    #[test]
    fn a_frame_is_sound_nowhere_else(size in 0..20usize, segment in 1..400u64, from in 0..12usize, step in 1..12usize) {
        let (mut disk, addresses) = write(&vec![vec![7; size]; 12], 64, segment);
        let (from, to) = (addresses[from], addresses[(from + step) % 12]);
        // Even the CRC that it chains from moves with it.
        let span = |at: Address| at.offset as usize - 4..at.offset as usize + size + 8;
        let moved = disk.files[&segment_name(from.segment)][span(from)].to_vec();
        disk.files.get_mut(&segment_name(to.segment)).unwrap()[span(to)].copy_from_slice(&moved);
        prop_assert!(FrameReader::new(LogId::default(), 64).next(&mut disk, to).is_err());
    }

    #[test]
    fn a_frame_of_an_earlier_attempt_does_not_follow_a_new_one(records in any_records(), place: Index) {
        let records = [&[vec![0]], &records[..]].concat();
        let mut new = records.clone();
        new[0][0] = 1;
        let (old, addresses) = write(&records, 100, u64::MAX);
        let (mut disk, _) = write(&new, 100, u64::MAX);
        let kept = 1 + place.index(records.len() - 1);
        let (name, stale) = (segment_name(1), addresses[kept].offset as usize..);
        disk.files.get_mut(&name).unwrap()[stale.clone()].copy_from_slice(&old.files[&name][stale]);
        prop_assert_eq!(&read(&mut disk, 64), &new[..kept]);
    }

    #[test]
    fn begins_and_commits_read_back_and_no_part_of_one_does(
        gtid in any_gtid(),
        file in ".{0,9}",
        [txn, total_changes, offset] in [any_number(), any_number(), any_number()],
        (timestamp, seekable, repeated) in any::<(u32, u32, bool)>(),
        xid in option::of(any_number()),
        after in option::of(any::<(u8, u32, u32, u32)>()),
        signature in option::of(any::<(u32, u16, u16, u16)>()),
        changes_at in option::of((any_number(), any_number())),
        cut: Index,
    ) {
        let (begin, mut bytes) = (Begin { server_id: seekable, offset, file: &file, thread: None }, Vec::new());
        begin.encode(gtid.as_ref(), &mut bytes);
        prop_assert!(Begin::decode(&bytes[..cut.index(bytes.len())]).is_err());
        prop_assert_eq!(Begin::decode(&bytes), Ok((begin, gtid.clone())));

        let after = after.map(|(kind, size, timestamp, crc)| Fingerprint { kind, size, timestamp, crc });
        let changes_at = changes_at.map(|(segment, offset)| Address { segment, offset });
        let (place, effects) = (EventBoundary { offset, after, seekable }, Effects { changes_at, ..Effects::default() });
        let signature = signature.map(|(time, table, layout, row)| binspool_mysql::signature::Signature { time, table, layout, row });
        let commit = Commit { txn, total_changes, timestamp, xid, gtid, repeated, place, signature, effects };
        let mut bytes = Vec::new();
        commit.encode(&mut bytes);
        prop_assert!(Commit::decode(&bytes[..cut.index(bytes.len())]).is_err());
        bytes.extend(b"what a later release adds");
        prop_assert_eq!(Commit::decode(&bytes), Ok(commit));
    }
}
