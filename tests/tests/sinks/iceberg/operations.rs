//! Kills, losses, standbys, `diff` and refusals.

use std::fs;

use binspool_tests::{Capture, Server, Signal, Warehouse, binspool};

use super::{Lake, require_equal};
use crate::support::{any_version, differences, kill_often, sink_status, wait_for_state};

const ORDERS: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); CREATE TABLE bag (n INT); INSERT INTO bag VALUES (1), (1), (NULL)";

#[test]
fn kills_never_show_half_a_transaction_or_a_row_twice() {
    let accounts = Vec::from_iter((0..50).map(|id| format!("({id}, 0)"))).join(",");
    let mut lake = Lake::new(
        any_version(),
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES {accounts}; CREATE TABLE bag (n INT)"
        ),
        "commit-interval=0s",
    );
    let (mut sql, mut rng, mut looks) = (lake.source.session(), fastrand::Rng::with_seed(3), 0);
    let progress = || {
        let [from, to] = [(); 2].map(|()| rng.u8(..50));
        sql.execute(&format!("BEGIN; UPDATE d.t SET v = v - 5 WHERE id = {from}; INSERT INTO d.bag VALUES (1); UPDATE d.t SET v = v + 5 WHERE id = {to}; COMMIT"));
        looks += 1;
        if looks % 4 == 0 {
            let rows = lake.reader.read("d.t").unwrap().rows;
            assert_eq!(
                (
                    rows.len(),
                    rows.iter()
                        .map(|it| it[1].as_ref().unwrap().parse::<i64>().unwrap())
                        .sum()
                ),
                (50, 0)
            );
        }
        lake.warehouse
            .metadata("d.bag")
            .map(|it| it["current-snapshot-id"].clone())
    };
    kill_often(&lake.capture, progress, |_| {});
    assert!(!lake.apply("DO 0").contains("not whole"));
    lake.require_equal(&["t", "bag"]);
}

#[test]
fn a_lost_index_table_or_data_directory_is_made_up_for() {
    let mut lake = Lake::new(any_version(), ORDERS, "");
    let index = lake
        .capture
        .files()
        .into_iter()
        .find(|it| it.ends_with("index"))
        .unwrap();
    let mut bytes = fs::read(&index).unwrap();
    bytes.iter_mut().skip(4096).for_each(|it| *it ^= 0x55);
    fs::write(&index, bytes).unwrap();
    let mut said =
        lake.apply("UPDATE t SET v = 7 WHERE id = 1; DELETE FROM bag WHERE n = 1 LIMIT 1");
    fs::remove_file(&index).unwrap();
    said += &lake.apply("DELETE FROM t WHERE id = 2; UPDATE bag SET n = 2");
    assert!(!said.contains("not whole"), "{said}");
    lake.require_equal(&["t", "bag"]);

    fs::remove_dir_all(lake.warehouse.folder("d.t")).unwrap();
    assert!(lake.apply("DO 0").contains("d.t is not whole"));
    fs::remove_dir_all(lake.capture.dir()).unwrap();
    lake.apply("INSERT INTO bag VALUES (9); DELETE FROM t WHERE id = 3");
    lake.require_equal(&["t", "bag"]);

    let other = Capture::new(
        &lake.source,
        &[
            "--snapshot",
            "--name",
            "other",
            "--sink",
            &lake.warehouse.url(""),
        ],
    );
    other
        .run_to_end(&[])
        .failure(3, &["holds the rows of the source binspool"]);
    lake.require_equal(&["t", "bag"]);
}

#[test]
fn diff_finds_and_repairs_single_rows() {
    let mut lake = Lake::new(any_version(), ORDERS, "");
    lake.source.execute("SET sql_log_bin = 0; USE d; UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 4); DELETE FROM bag WHERE n = 1 LIMIT 1");
    let expected = [
        "bag null extra []",
        r#"t {"id":1} changed ["v"]"#,
        r#"t {"id":2} extra []"#,
        r#"t {"id":4} missing []"#,
    ];
    assert_eq!(
        differences(&lake.capture.diff(&[]), "iceberg")
            .iter()
            .map(|it| it.replace("{}", "null"))
            .collect::<Vec<_>>(),
        expected
    );
    lake.capture.diff(&["--repair"]).success();
    lake.require_equal(&["t", "bag"]);
}

#[test]
fn a_standby_takes_over_from_a_writer_that_hangs() {
    let mut lake = Lake::new(any_version(), ORDERS, "commit-interval=0s");
    let second = Capture::new(
        &lake.source,
        &[
            "--snapshot",
            "--sink",
            &lake.warehouse.url("commit-interval=0s"),
        ],
    );
    let first = lake.capture.start(&["--standby", "--lease", "1s"]);
    wait_for_state(&first, &lake.capture, "iceberg", "delivering");
    let standby = second.start(&["--standby", "--lease", "3s"]);
    wait_for_state(&standby, &second, "iceberg", "standing_by");
    lake.source.execute("INSERT INTO d.bag VALUES (5)");
    first.signal(Signal::STOP);
    lake.source
        .execute("INSERT INTO d.bag VALUES (6); UPDATE d.t SET v = v + 1");
    wait_for_state(&standby, &second, "iceberg", "delivering");
    first.signal(Signal::CONT);
    lake.source.execute("INSERT INTO d.bag VALUES (7)");
    first.wait_for("one writer", || {
        [&lake.capture, &second]
            .iter()
            .any(|it| sink_status(it, "iceberg")["state"] == "standing_by")
    });
    assert!(!first.terminate().success().stderr.contains("has stopped"));
    standby.terminate().success();
    second.catch_up();
    lake.require_equal(&["t", "bag"]);
}

#[test]
fn rows_wait_for_the_interval_and_until_commits_them() {
    let (source, warehouse) = (Server::shared(any_version()), Warehouse::directory());
    let capture = Capture::begin(&source, &["--sink", &warehouse.url("commit-interval=1h")]);
    // A sink commits at once when it finds its place in a log that is new to it.
    source.execute("CREATE DATABASE d");
    capture.catch_up();
    let run = capture.start(&[]);
    source.execute(&format!("USE d; {ORDERS}"));
    run.wait_for("the last table", || warehouse.metadata("d.bag").is_some());
    assert!(warehouse.metadata("d.t").unwrap()["current-snapshot-id"].is_null());
    run.terminate().success();
    capture.catch_up();
    require_equal(&mut warehouse.reader("pyiceberg"), &source, "d.bag");
    let checked = binspool(&[
        "check",
        "--source",
        &source.url(),
        "--sink",
        &warehouse.url(""),
    ])
    .success();
    assert!(
        checked.stdout.contains("its checkpoint is at txn"),
        "{}",
        checked.stdout
    );
}

#[test]
fn a_bad_url_names_its_remedy_and_no_secret() {
    let capture = Capture::from_source("mysql://u@127.0.0.1:1", &[]);
    for (url, words) in [
        ("iceberg:", "iceberg:DIR"),
        ("iceberg:s3://bucket/tables", "iceberg+https://"),
        ("iceberg:/a/../b", "whole path"),
        ("iceberg:/tables?version=1", "2 or 3"),
        ("iceberg:/tables?commit-interval=soon", "commit-interval"),
        ("iceberg:/tables?warehouse=w", "unknown parameter"),
        (
            "iceberg+http://id:sesame@127.0.0.1:1?sigv4=glue",
            "two kinds of login",
        ),
        (
            "iceberg+http://127.0.0.1:1?s3.access-key-id=k",
            "s3.secret-file",
        ),
        (
            "iceberg+http://127.0.0.1:1?s3.endpoint=https://k:sesame%40h",
            "s3.endpoint",
        ),
        (
            "iceberg+https://127.0.0.1:1?ssl-mode=disabled",
            "contradict",
        ),
        ("iceberg+https:", "names no host"),
    ] {
        assert!(
            !capture
                .run_to_end(&["--sink", url])
                .failure(2, &[words])
                .stderr
                .contains("sesame"),
            "{url}"
        );
    }
}
