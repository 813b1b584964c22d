//! Kills, rivals, drift and refusals.

use std::cell::RefCell;

use binspool_tests::{Capture, Postgres, Process, Server, Signal, binspool_command};

use super::Pair;
use crate::support::{
    LEDGER, any_version, differences, kill_often, sink_status, under_load, wait_for_state,
};

#[test]
fn kills_of_both_sides_lose_and_repeat_nothing() {
    let (source, target) = (
        Server::shared(any_version()),
        RefCell::new(Postgres::start(&[])),
    );
    let capture = Capture::begin(&source, &["--sink", &target.borrow().url()]);
    source.execute(LEDGER);
    // A repeated insert or a lost one would stop the sink as drift.
    under_load(&source, || {
        let progress = || {
            target
                .borrow()
                .try_rows("SELECT count(*), sum(n) FROM shop.ledger")
                .ok()
        };
        kill_often(&capture, progress, |_| target.borrow_mut().restart());
    });
    assert!(!capture.catch_up().stderr.contains("filled again"));
    let sums = "SELECT count(*), sum(id), sum(n), sum(octet_length(memo)) FROM shop.ledger";
    assert_eq!(
        target.borrow().try_rows(sums).unwrap(),
        source.session().rows(sums)
    );
    capture.diff(&[]).success();
}

#[test]
fn a_standby_shuts_out_a_writer_that_hangs_inside_a_transaction() {
    let pair = Pair::new(any_version());
    pair.follow(
        "CREATE DATABASE d; CREATE TABLE d.a (id INT PRIMARY KEY); CREATE TABLE d.b LIKE d.a",
    );
    let other = Capture::new(
        &pair.source,
        &["--sink", &pair.target.url(), "--lease", "2s"],
    );
    let writer = pair.capture.start(&["--lease", "2s"]);
    wait_for_state(&writer, &pair.capture, "postgres", "delivering");
    let standby = other.start(&["--standby"]);
    wait_for_state(&standby, &other, "postgres", "standing_by");
    let has = |condition: &str| {
        let sql = format!(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
        );
        pair.lines(&sql) == ["t"]
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            pair.target
                .try_rows("BEGIN; LOCK d.b IN SHARE MODE; SELECT pg_sleep(3600)")
        });
        standby.wait_for("the lock", || has("wait_event = 'PgSleep'"));
        pair.source
            .execute("BEGIN; INSERT INTO d.a VALUES (1); INSERT INTO d.b VALUES (1); COMMIT");
        standby.wait_for("the writer to wait", || has("wait_event_type = 'Lock'"));
        writer.signal(Signal::STOP);
        pair.target.execute("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'");
    });
    let counts = "SELECT (SELECT count(*) FROM d.a), (SELECT count(*) FROM d.b)";
    standby.wait_for("the transaction", || {
        let found = pair.lines(counts);
        assert!(found == ["0|0"] || found == ["1|1"], "{found:?}");
        found == ["1|1"]
    });
    writer.signal(Signal::CONT);
    writer.wait_for_stderr("another binspool has taken the target over");
    pair.source.execute("INSERT INTO d.a VALUES (2)");
    standby.wait_for("the next", || pair.lines(counts) == ["2|1"]);
}

#[test]
fn drift_and_refusals_name_their_row_and_are_skipped_or_repaired() {
    let pair = Pair::new(any_version());
    pair.follow(
        "CREATE DATABASE d; USE d; CREATE TABLE t (name VARCHAR(9), id INT, v INT, PRIMARY KEY (name, id)); CREATE TABLE bag (v INT);
         INSERT INTO t VALUES ('a', 1, 1), ('b', 2, 2), ('c', 3, 3); INSERT INTO bag VALUES (1), (1)",
    );
    let skip = |words: &[&str]| {
        pair.capture.run_to_end(&[]).failure(3, words);
        let name = sink_status(&pair.capture, "postgres")["name"]
            .as_str()
            .unwrap()
            .to_owned();
        pair.capture.spawn("skip", &[&name]).finish().success();
    };
    pair.target.execute(
        "DELETE FROM d.t WHERE id = 2; INSERT INTO d.t VALUES ('e', 5, 0), ('x', 9, 0); INSERT INTO d.bag VALUES (1);
         ALTER TABLE d.t ADD CONSTRAINT small CHECK (v < 100)",
    );
    pair.source.execute("USE d; UPDATE t SET v = v + 10; INSERT INTO t VALUES ('d', 4, 4), ('e', 5, 5), ('f', 6, 600), ('g', 7, 7)");
    skip(&[
        "has drifted",
        "the row of d.t with name = b, id = 2",
        "binspool skip",
    ]);
    skip(&["has drifted", "the row of d.t with name = e, id = 5"]);
    skip(&["\"small\"", "the row of d.t with name = f, id = 6"]);
    pair.capture.catch_up();
    assert_eq!(
        pair.lines("SELECT v FROM d.t ORDER BY id"),
        ["11", "13", "4", "0", "7", "0"]
    );

    pair.target.execute("ALTER TABLE d.t DROP CONSTRAINT small");
    let expected = [
        "bag {} extra []",
        r#"t {"id":2,"name":"b"} missing []"#,
        r#"t {"id":5,"name":"e"} changed ["v"]"#,
        r#"t {"id":6,"name":"f"} missing []"#,
        r#"t {"id":9,"name":"x"} extra []"#,
    ];
    assert_eq!(
        differences(&pair.capture.diff(&["--repair"]).success(), "postgres"),
        expected
    );
    assert_eq!(
        pair.lines("SELECT v FROM d.t ORDER BY id"),
        ["11", "12", "13", "4", "5", "600", "7"]
    );
    pair.require_equal();

    pair.target
        .execute("DELETE FROM d.t WHERE id = 1; INSERT INTO d.t VALUES ('h', 8, 0)");
    pair.source
        .execute("USE d; UPDATE t SET v = 0 WHERE id = 1; INSERT INTO t VALUES ('h', 8, 8)");
    let mut overwriting = binspool_command();
    overwriting
        .args([
            "run",
            "--until",
            "end",
            "--source",
            &pair.source.url(),
            "--dir",
        ])
        .arg(pair.capture.dir());
    overwriting.args(["--sink", &(pair.target.url() + "?on-drift=overwrite")]);
    Process::spawn(&mut overwriting).finish().success();
    pair.require_equal();
}
