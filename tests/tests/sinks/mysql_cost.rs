//! What the target has to do grows no faster than the job. The target's own counters tell.

use binspool_tests::{Capture, Server, announce};

use crate::mysql::checksums;
use crate::support::shared_pair;

/// By how much `counter` rises on the target while the sink delivers `job`.
fn cost(counter: &str, set_up: &str, job: impl FnOnce(&Server, &Capture)) -> u64 {
    let (source, target) = shared_pair();
    source.execute(&format!("CREATE DATABASE d; USE d; {set_up}"));
    let capture = Capture::begin(&source, &["--snapshot", "--sink", &target.sink_url()]);
    let count = || {
        let rows = target
            .session()
            .rows(&format!("SHOW GLOBAL STATUS LIKE '{counter}'"));
        rows.iter()
            .map(|row| row[1].as_ref().unwrap().parse::<u64>().unwrap())
            .sum::<u64>()
    };
    job(&source, &capture);
    target.execute("FLUSH TABLES");
    let before = count();
    capture.catch_up();
    let cost = count() - before;
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
    cost
}

#[track_caller]
fn assert_linear(what: &str, usual: u64, cost: impl Fn(u64) -> u64) {
    let (small, large) = (cost(usual), cost(usual * 10));
    announce(&format!(
        "{what}: {small} for {usual}, and {large} for ten times that"
    ));
    assert!(large < small * 13, "{what}: {small}, {large}");
}

#[test]
fn a_bulk_change_of_a_table_without_a_key_reads_it_a_few_times() {
    assert_linear("rows read", 3000, |rows| {
        let values: Vec<_> = (0..rows).map(|n| format!("({}, 0)", n / 3)).collect();
        cost(
            "Handler_read%",
            &format!(
                "CREATE TABLE t (n INT, v INT); INSERT INTO t VALUES {}",
                values.join(",")
            ),
            |source, _| {
                source.execute(&format!(
                    "UPDATE d.t SET v = 1 LIMIT {}; DELETE FROM d.t LIMIT {}",
                    rows - 1,
                    rows / 2 + 1
                ));
            },
        )
    });
}

#[test]
fn a_resnapshot_of_many_tables_sends_as_much_for_each() {
    assert_linear("bytes sent", 20, |tables| {
        let set_up: Vec<_> = (0..tables)
            .map(|n| format!("CREATE TABLE t{n} (id INT PRIMARY KEY)"))
            .collect();
        cost("Bytes_received", &set_up.join(";"), |_, capture| {
            drop(capture.spawn("resnapshot", &["d.*"]).finish().success())
        })
    });
}

#[test]
fn ddl_on_one_table_has_no_other_described_again() {
    let queries = |tables: usize, between: &str| {
        let set_up: String = (0..tables)
            .map(|n| format!("CREATE TABLE t{n} (id INT PRIMARY KEY);"))
            .collect();
        cost(
            "Com_select",
            &(set_up + "CREATE TABLE other (id INT PRIMARY KEY)"),
            |source, _| {
                for id in 0..10 {
                    let inserts: String = (0..tables)
                        .map(|n| format!("INSERT INTO d.t{n} VALUES ({id});"))
                        .collect();
                    source.execute(&(inserts + between));
                }
            },
        )
    };
    let extra = |tables| queries(tables, "TRUNCATE d.other") - queries(tables, "DO 0");
    assert!(extra(20) <= extra(2) + 10);
}

#[test]
fn the_first_row_of_a_table_opens_no_other_on_the_target() {
    let opened = |others: usize| {
        let tables: String = (0..others)
            .map(|n| format!("CREATE TABLE t{n} (id INT PRIMARY KEY);"))
            .collect();
        cost(
            "Opened_table%",
            &(tables + "CREATE TABLE own (id INT PRIMARY KEY)"),
            |source, _| {
                source.execute("INSERT INTO d.own VALUES (1)");
            },
        )
    };
    assert!(opened(100) < opened(1) + 20);
}
