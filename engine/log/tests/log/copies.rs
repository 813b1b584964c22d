//! How commits change what the log knows of snapshots.

use binspool_log::storage::{Copies, CopyChange, Copying, Effects};
use binspool_mysql::chunk::Scan;
use binspool_mysql::key::Key;
use binspool_types::row::TableName;

use super::support::*;

fn table(name: &str) -> TableName {
    let (db, table) = name.split_once('.').unwrap();
    TableName {
        db: db.to_owned(),
        table: table.to_owned(),
    }
}

fn key(literal: &str) -> Key {
    serde_json::from_value(literal.into()).unwrap()
}

fn copying(name: &str) -> Copying {
    Copying {
        table: table(name),
        is_marked: true,
        is_owed: false,
        is_first: false,
        is_row_repair: false,
        audience: Vec::new(),
        key_columns: vec![["id".to_owned(), "int binary".to_owned()]],
        scan: Scan::default(),
        to_read_again: [].into(),
        rows: 0,
    }
}

/// From lists of names: the tables that are done, the one being copied, and those requested.
fn copies([done, current, requested]: [&str; 3]) -> Copies {
    Copies {
        done: done.split_whitespace().map(table).collect(),
        current: current.split_whitespace().map(copying).next(),
        requested: requested.split_whitespace().map(table).collect(),
        ..Copies::default()
    }
}

#[track_caller]
fn assert_leads(before: [&str; 3], change: CopyChange, after: [&str; 3]) {
    let mut changed = copies(before);
    changed.apply(change);
    assert_eq!(changed, copies(after));
}

#[test]
fn a_table_counts_whether_it_is_done_being_copied_or_requested() {
    assert!(Copies::default().is_empty());
    for lists in [["d.a", "", ""], ["", "d.a", ""], ["", "", "d.a"]] {
        let copies = copies(lists);
        assert!(!copies.is_empty());
        assert_eq!(Vec::from_iter(copies.tables()), [&table("d.a")]);
    }
}

#[test]
fn a_copy_meets_the_requests_that_came_before_it_began() {
    let mut found = Copies::default();
    let request = |number, name| CopyChange::Requested {
        number,
        tables: vec![table(name)],
    };
    for change in [
        request(1, "d.a"),
        request(2, "d.b"),
        CopyChange::Began(copying("d.a")),
    ] {
        found.apply(change);
    }
    let expected = |last_request, lists| Copies {
        last_request,
        ..copies(lists)
    };
    assert_eq!(found, expected(2, ["", "d.a", "d.b"]));
    found.apply(request(3, "d.a"));
    found.apply(CopyChange::Done(table("d.a")));
    assert_eq!(found, expected(3, ["d.a", "", "d.a d.b"]));
}

#[test]
fn a_restart_forgets_all_that_the_copy_has_read() {
    let mut found = copies(["", "d.a", ""]);
    let mut advanced = Copying {
        scan: Scan {
            after: Some(key("5")),
            up_to: Some(key("9")),
            is_over: false,
        },
        to_read_again: [key("1")].into(),
        rows: 5,
        ..copying("d.a")
    };
    found.apply(CopyChange::Advanced(advanced.clone()));
    found.apply(CopyChange::ReadAgain(vec![key("2")]));
    advanced.to_read_again.insert(key("2"));
    assert_eq!(found.current, Some(advanced));
    found.apply(CopyChange::Restarted);
    assert_eq!(found.current, Some(copying("d.a")));
}

#[test]
fn what_ends_for_one_table_or_database_leaves_the_others_alone() {
    use CopyChange::*;
    let before = ["d.a e.b", "d.a", "d.a e.b"];
    for (change, after) in [
        (Declined(table("d.a")), ["d.a e.b", "", "e.b"]),
        (Declined(table("e.b")), ["d.a e.b", "d.a", "d.a"]),
        (Done(table("e.c")), ["d.a e.b e.c", "d.a", "d.a e.b"]),
        (Forgotten(table("d.a")), ["e.b", "", "e.b"]),
        (Forgotten(table("e.b")), ["d.a", "d.a", "d.a"]),
        (DatabaseForgotten("d".to_owned()), ["e.b", "", "e.b"]),
        (DatabaseForgotten("e".to_owned()), ["d.a", "d.a", "d.a"]),
    ] {
        assert_leads(before, change, after);
    }
}

#[test]
fn a_renamed_table_keeps_its_own_standing_and_inherits_none() {
    let before = ["d.a", "d.b", "d.a d.c"];
    for (from, to, after) in [
        ("d.a", "d.a", before),
        ("d.a", "d.x", ["d.x", "d.b", "d.c d.x"]),
        ("d.b", "d.x", ["d.a", "d.x", "d.a d.c"]),
        ("d.x", "d.a", ["", "d.b", "d.c"]),
        ("d.c", "d.b", ["d.a", "", "d.a d.b"]),
    ] {
        assert_leads(before, CopyChange::Renamed(table(from), table(to)), after);
    }
}

#[test]
fn a_key_is_text_if_any_of_its_columns_has_a_charset() {
    let mut copying = copying("d.a");
    assert!(!copying.has_text_key());
    let name = ["name", "varchar(9) utf8mb4"].map(String::from);
    copying.key_columns.push(name);
    assert!(copying.has_text_key());
}

#[test]
fn snapshots_outlast_a_restart_and_a_checkpoint() {
    for later in [0, 30] {
        let mut log = Log::new(SMALL);
        log.begin();
        log.commit(Effects {
            is_copy: true,
            copies: vec![CopyChange::Began(copying("d.a"))],
            ..Effects::default()
        });
        log.add(later);
        let state = log.disk.recover().unwrap().state;
        assert_eq!(state.copies, copies(["", "d.a", ""]));
        assert_eq!(state.last_copy_txn, 1);
    }
}
