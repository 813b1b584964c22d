//! Looking at a log while another process writes it.

use binspool_log::storage::{LogFailure, summary, verify};

use super::retention::{keeping, log_of, trim};
use super::support::*;

/// What `look` finds for each moment at which `change` can come.
fn at_each_moment<T>(
    disk: &Recorder,
    change: impl Fn(&mut Recorder, usize),
    look: impl Fn(&mut Recorder) -> Result<T, LogFailure>,
) -> Vec<T> {
    let mut undisturbed = disk.clone();
    look(&mut undisturbed).unwrap();
    Vec::from_iter((disk.looks..undisturbed.looks).map(|moment| {
        let mut disk = disk.clone();
        change(&mut disk, moment);
        look(&mut disk).unwrap()
    }))
}

/// Disks before and after retention has removed segments. It moves the start of the first one's
/// history. In the second, only a new checkpoint has let them go.
fn trimmings() -> [[Recorder; 2]; 2] {
    let mut moved = log_of(3);
    let before_move = moved.disk.clone();
    assert_eq!(trim(&mut moved, keeping(0), false), 4);

    let mut held = Log::holding(8, SMALL);
    let oldest = trim(&mut held, keeping(0), false);
    let before_checkpoint = held.disk.clone();
    held.add(30);
    assert!(trim(&mut held, keeping(u64::MAX), false) > oldest);
    [[before_move, moved.disk], [before_checkpoint, held.disk]]
}

#[test]
fn a_summary_does_not_take_retention_for_damage() {
    for [before, after] in trimmings() {
        let change = |disk: &mut Recorder, moment| disk.becomes(moment, &after);
        let found = at_each_moment(&before, change, |disk| summary(disk));
        assert!(found.iter().all(Option::is_some));
    }
}

#[test]
fn a_summary_passes_over_segments_that_a_rollback_removes() {
    let mut log = Log::holding(1, SMALL);
    let tail = log.writer.tail();
    log.begin();
    log.grow(2);
    log.settle();
    let before = log.disk.clone();
    log.writer.rewind(tail);
    log.settle();
    let change = |disk: &mut Recorder, moment| disk.becomes(moment, &log.disk);
    for found in at_each_moment(&before, change, |disk| summary(disk)) {
        let found = found.unwrap();
        assert_eq!(found.bytes - found.uncommitted_bytes, tail.address.offset);
    }
}

#[test]
fn verifying_does_not_take_retention_for_damage() {
    for [before, after] in trimmings() {
        let change = |disk: &mut Recorder, moment| disk.becomes(moment, &after);
        let found = at_each_moment(&before, change, |disk| verify(disk, READ_SIZE));
        assert!(found.iter().all(|it| !it.has_damaged_mark_copy));
    }
}

#[test]
fn a_copy_of_the_mark_that_is_being_written_is_not_damaged() {
    let sound = Log::holding(1, LARGE).disk;
    let mut torn = sound.clone();
    torn.flip_slot(0);
    let change = |disk: &mut Recorder, moment| {
        disk.becomes(moment, &torn);
        disk.becomes(moment + 1, &sound);
    };
    let found = at_each_moment(&sound, change, |disk| verify(disk, READ_SIZE));
    assert!(found.iter().all(|it| !it.has_damaged_mark_copy));
}
