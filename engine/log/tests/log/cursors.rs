//! Where sinks and consumers go on.

use binspool_log::storage::{Cursor, CursorOwner};

use super::support::*;

const FILE: &str = "sink-s.cursor";

fn sink() -> CursorOwner {
    CursorOwner::Sink("s".to_owned())
}

#[test]
fn any_name_makes_a_safe_file_and_lists_as_itself() {
    let mut disk = Log::holding(1, LARGE).disk;
    let consumer = CursorOwner::Consumer("../a-b_é".to_owned());
    assert_eq!(consumer.file_stem(), "consumer-%2E%2E%2Fa-b_%C3%A9");
    assert_eq!(consumer.name(), "../a-b_é");
    Cursor::open(&mut disk, ID, consumer.clone()).unwrap();
    let mut cursor = Cursor::open(&mut disk, ID, sink()).unwrap();
    disk.take_ops();
    cursor.save(&mut disk, 5).unwrap();
    assert_eq!(
        disk.take_ops(),
        format!("write {FILE}@0, sync {FILE}, write {FILE}@4096, sync {FILE}")
    );
    assert_eq!(Cursor::open(&mut disk, ID, sink()).unwrap(), cursor);
    assert_eq!(
        Cursor::list(&mut disk, ID).unwrap(),
        [(consumer.clone(), Some(0)), (sink(), Some(5))]
    );
    disk.take_ops();
    Cursor::remove(&mut disk, &sink()).unwrap();
    assert_eq!(disk.take_ops(), format!("remove {FILE}, sync directory"));
    assert_eq!(Cursor::list(&mut disk, ID).unwrap(), [(consumer, Some(0))]);
}

#[test]
fn a_cursor_remembers_that_its_holder_is_ahead_until_the_next_save() {
    let mut disk = Recorder::default();
    let stored = |disk: &mut Recorder| {
        let cursor = Cursor::open(disk, ID, sink()).unwrap();
        (cursor.next_txn, cursor.is_ahead)
    };
    let mut cursor = Cursor::open(&mut disk, ID, sink()).unwrap();
    cursor.save_ahead(&mut disk, 5, true).unwrap();
    assert_eq!(stored(&mut disk), (5, true));
    cursor.save(&mut disk, 6).unwrap();
    assert_eq!(stored(&mut disk), (6, false));
}

#[test]
fn the_lower_sound_copy_counts() {
    let mut disk = Recorder::default();
    Cursor::open(&mut disk, ID, sink())
        .unwrap()
        .save(&mut disk, 5)
        .unwrap();
    let next_txn = |disk: &mut Recorder| Cursor::list(disk, ID).unwrap()[0].1;
    forge(disk.file(FILE), 28, &[9]);
    assert_eq!(next_txn(&mut disk), Some(5));
    assert_fails(Cursor::open(&mut disk, [8; 16], sink()), "another log");
    disk.file(FILE)[4096] ^= 1;
    assert_eq!(next_txn(&mut disk), Some(9));
    disk.file(FILE)[0] ^= 1;
    assert_eq!(next_txn(&mut disk), None);
    assert_fails(Cursor::open(&mut disk, ID, sink()), "is damaged");
    disk.broken = Some(FILE.to_owned());
    assert!(Cursor::list(&mut disk, ID).is_err());
}
