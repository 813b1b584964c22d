//! DDL meets a copy that waits for a process with `--snapshot`. What the log knows of its copies must follow.

use binspool_capture::capture::Config;
use binspool_log::storage::{Commit, Copies, CopyChange, Copying, Effects, LogWriter};
use binspool_types::change::OnUnlogged;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;

use super::copy_marks::new_copy;
use super::process::{Process, recover, summarize};
use crate::disk::Directory;
use crate::model::successor::Successor;
use crate::model::table::CAPTURED_DB;
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

const PAUSED: &str = "paused";
const DONE: &str = "done";
const MADE: &str = "made";

fn table(name: &str) -> TableName {
    TableName::new(CAPTURED_DB, name)
}

/// A statement, and what it does to the copies.
type Step = (&'static str, fn(&mut Copies, bool));

fn restart(copies: &mut Copies, restarts: bool) {
    copies
        .current
        .iter_mut()
        .for_each(|it| it.rows *= u64::from(!restarts));
}

/// The flag says whether the paused copy's key is text.
const STEPS: [Step; 13] = [
    (
        "ALTER TABLE paused CONVERT TO CHARACTER SET latin1",
        restart,
    ),
    (
        "ALTER TABLE done CONVERT TO CHARACTER SET latin1",
        |_, _| {},
    ),
    (
        "ALTER TABLE paused DROP COLUMN id, ADD COLUMN id INT",
        |copies, _| restart(copies, true),
    ),
    (
        "ALTER TABLE paused DROP COLUMN c, ADD COLUMN c INT",
        |_, _| {},
    ),
    (
        "ALTER TABLE done DROP COLUMN id, ADD COLUMN id INT",
        |_, _| {},
    ),
    ("RENAME TABLE paused TO other", |copies, _| {
        copies
            .current
            .iter_mut()
            .for_each(|it| it.table = table("other"))
    }),
    ("RENAME TABLE done TO other", |copies, _| {
        copies.done = [table("other")].into()
    }),
    ("RENAME TABLE paused TO elsewhere.paused", |copies, _| {
        copies.current = None
    }),
    ("DROP TABLE done", |copies, _| copies.done.clear()),
    ("DROP DATABASE shop", |copies, _| {
        *copies = Copies::default()
    }),
    ("CREATE TABLE made (id INT)", |_, _| {}),
    ("CREATE TABLE IF NOT EXISTS made (id INT)", |_, _| {}),
    (
        "CREATE TABLE IF NOT EXISTS made (id INT PRIMARY KEY)",
        |_, _| {},
    ),
];

/// The log has been recovered, and ends where `current` does.
pub fn check(
    mut directory: Directory,
    config: &Config,
    mut current: Successor,
    rng: &mut Rng,
) -> Verdict {
    let (has_text_key, (sql, apply)) = (rng.one_in(2), rng.pick(&STEPS));
    let (declared, charset) = if has_text_key {
        ("varchar(9)", "utf8mb4")
    } else {
        ("int", "binary")
    };
    let copying = Copying {
        is_marked: false,
        key_columns: vec![["id".into(), format!("{declared} {charset}")]],
        rows: 5,
        ..new_copy(table(PAUSED))
    };
    let mut process = Process::like(config);
    // The server could not copy the table again.
    process.config.on_unlogged = OnUnlogged::Skip;
    for name in [PAUSED, DONE] {
        current.state(format!(
            "CREATE TABLE {name} (id {declared} PRIMARY KEY, c INT) CHARSET utf8mb4"
        ));
    }
    process.run_at(&mut directory, &current);
    let mut changes = vec![CopyChange::Began(copying), CopyChange::Done(table(DONE))];
    changes.truncate(1 + rng.index(2) + usize::from(sql.contains(DONE)));
    let mut expected = record(changes, &mut directory, config);
    apply(&mut expected, has_text_key);
    // A snapshot takes a table for copied only if it is sure to be new.
    if sql.contains(MADE) && !sql.contains("IF NOT EXISTS") && rng.one_in(2) {
        process.config.snapshot.tables = Filter::only("the trial", "*.ma*").ok();
        expected.done.insert(table(MADE));
        expected.snapshot_done = process.config.snapshot.tables.as_ref().map(Filter::digest);
    }
    current.state(sql.into());
    let exit = process.run_at(&mut directory, &current);
    let found = Copies {
        filter: expected.filter.clone(),
        ..summarize(&mut directory).copies
    };
    match exit == Some(Ok(())) && found == expected {
        true => Ok(()),
        false => Err(Invariant::Snapshot.broken(format!("after {sql}, binspool ends with {exit:?}, and the log has {found:?} in place of {expected:?}"))),
    }
}

/// Appends what a snapshot would have, and returns what the log then knows.
pub(super) fn record(
    copies: Vec<CopyChange>,
    directory: &mut Directory,
    config: &Config,
) -> Copies {
    let mut writer = LogWriter::new(config.limits.log, recover(directory));
    let state = &writer.state;
    writer.commit(Commit {
        txn: 0,
        total_changes: state.total_changes,
        timestamp: state.timestamp,
        xid: None,
        gtid: None,
        repeated: true,
        place: state.source.as_ref().expect("the log has begun").place,
        signature: None,
        effects: Effects {
            is_copy: true,
            copies,
            ..Effects::default()
        },
    });
    writer.take_job(true).run(directory);
    writer.state.copies
}
