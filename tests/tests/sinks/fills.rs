//! A sink that lacks history fills itself.

use std::fs;

use binspool_tests::{Capture, Server, SharedServer, Signal, Version};

use crate::mysql::checksums;
use crate::support::{any_version, sink_status};

const ORDERS: &str = "CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE bag (n INT);
    INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); INSERT INTO bag VALUES (1), (1), (NULL)";

fn pair(version: Version) -> (SharedServer, SharedServer) {
    let source = Server::shared(version);
    source.execute(ORDERS);
    (source, Server::shared_target(version))
}

fn capture_one_table(source: &Server, target: &Server) -> Capture {
    Capture::begin(
        source,
        &[
            "--include",
            "d.t",
            "--snapshot",
            "--sink",
            &target.sink_url(),
        ],
    )
}

fn copied_rows(capture: &Capture) -> usize {
    capture
        .read(&[])
        .json()
        .iter()
        .filter(|it| it["op"] == "r")
        .count()
}

#[test]
fn a_sink_that_comes_after_retention_is_filled_and_no_reader_gets_the_rows_again() {
    let (source, target) = pair(any_version());
    let capture = Capture::begin(&source, &["--snapshot", "--retain-bytes", "2MiB"]);
    source.execute("CREATE TABLE d.pad (id INT PRIMARY KEY AUTO_INCREMENT, b LONGBLOB)");
    for _ in 0..80 {
        source.execute("INSERT INTO d.pad (b) VALUES (REPEAT('x', 60000)); DELETE FROM d.pad");
    }
    let run = capture.start(&[]);
    run.wait_for("retention", || {
        !capture.dir().join("000000000001.seg").exists()
    });
    run.terminate().success();
    source.execute("UPDATE d.t SET v = 7 WHERE id = 1");
    capture
        .run_to_end(&["--sink", &target.sink_url()])
        .success();
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
    assert_eq!(copied_rows(&capture), 0);
}

#[test]
fn a_table_that_was_dropped_on_the_target_is_filled_again() {
    for version in Version::selected() {
        let (source, target) = pair(version);
        let capture = Capture::begin(&source, &["--snapshot", "--sink", &target.sink_url()]);
        target.execute("DROP TABLE d.t, d.bag");
        capture.catch_up();
        assert_eq!(checksums(&target, "d"), checksums(&source, "d"));

        let run = capture.start(&[]);
        source.execute("INSERT INTO d.t VALUES (4, 4)");
        let has_rows = |count: usize| {
            target
                .session()
                .query("SELECT id FROM d.t")
                .is_ok_and(|it| it.len() == count)
        };
        run.wait_for("the row", || has_rows(4));
        target.execute("DROP TABLE d.t");
        source.execute("INSERT INTO d.t VALUES (5, 5)");
        run.wait_for("all rows", || has_rows(5));
        run.terminate().success();
        assert_eq!(copied_rows(&capture), 6);
    }
}

#[test]
fn status_names_the_tables_that_are_not_whole_and_a_copy_never_stands_empty() {
    let (source, target) = pair(any_version());
    let capture = capture_one_table(&source, &target);
    source.execute("USE d; CREATE TABLE new LIKE t; INSERT INTO new SELECT * FROM t WHERE id > 1; RENAME TABLE t TO old, new TO t");
    let mut lock = source.session();
    lock.execute("LOCK TABLES d.t WRITE");
    let run = capture.start(&[]);
    run.wait_for("the status", || {
        sink_status(&capture, "mysql")["filling"]
            .to_string()
            .contains("d.t")
    });
    assert!(
        capture
            .spawn("status", &[])
            .finish()
            .stdout
            .contains("not whole")
    );
    assert_eq!(
        target.session().column("SELECT id FROM d.t"),
        ["1", "2", "3"]
    );
    lock.execute("UNLOCK TABLES");
    run.wait_for("the copy", || {
        let ids = target.session().column("SELECT id FROM d.t");
        assert!(ids.ends_with(&["2".into(), "3".into()]));
        ids.len() == 2
    });
    run.wait_for("the status", || {
        !sink_status(&capture, "mysql")["filling"]
            .to_string()
            .contains("d.t")
    });
}

#[test]
fn a_restored_directory_and_a_second_one_leave_the_target_whole() {
    let (source, target) = pair(any_version());
    let options = ["--snapshot", "--sink", &target.sink_url()];
    let capture = Capture::begin(&source, &options);
    let backup = capture.scratch().join("backup");
    assert!(
        std::process::Command::new("cp")
            .arg("-r")
            .args([capture.dir(), backup.clone()])
            .status()
            .unwrap()
            .success()
    );
    capture.spawn("resnapshot", &["d.t"]).finish().success();
    capture.catch_up();
    fs::remove_dir_all(capture.dir()).unwrap();
    fs::rename(backup, capture.dir()).unwrap();
    source.execute("INSERT INTO d.t VALUES (4, 4)");
    capture.catch_up();
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));

    source.execute("DELETE FROM d.t WHERE id = 1; DELETE FROM d.bag LIMIT 1");
    let second = Capture::begin(&source, &options[..1]);
    source.execute("INSERT INTO d.t VALUES (5, 5)");
    second.run_to_end(&options[1..]).success();
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
}

#[test]
fn a_table_that_was_left_out_during_ddl_gets_that_too_and_keeps_its_own_columns() {
    let (source, target) = pair(any_version());
    let capture = Capture::begin(&source, &["--snapshot"]);
    let run = |parameters: &str| {
        capture
            .run_to_end(&["--sink", &(target.sink_url() + parameters)])
            .success()
    };
    run("");
    target.execute("ALTER TABLE d.t ADD own INT");
    source.execute("ALTER TABLE d.t DROP v, MODIFY id VARCHAR(9), ADD w INT NOT NULL, DROP PRIMARY KEY, ADD PRIMARY KEY (w, id)");
    run("?exclude=d.t");
    source.execute("ALTER TABLE d.t ADD x INT; INSERT INTO d.t VALUES ('a', 1, 1), ('a', 2, 2)");
    run("");
    let rows = |server: &Server| {
        server
            .session()
            .rows("SELECT id, w, x FROM d.t ORDER BY 1, 2")
    };
    assert_eq!(rows(&target), rows(&source));
    assert_eq!(
        target.session().column("SHOW COLUMNS FROM d.t"),
        ["id", "w", "x", "own"]
    );
}

#[test]
fn on_unlogged_stops_or_skips() {
    let (source, target) = pair(any_version());
    let capture = capture_one_table(&source, &target);
    source.execute("USE d; CREATE TABLE new LIKE t; RENAME TABLE t TO old, new TO t");
    capture
        .run_to_end(&["--on-unlogged", "stop"])
        .failure(3, &["d.t", "--on-unlogged"]);
    assert_eq!(target.session().column("SELECT id FROM d.t").len(), 3);
    let warnings = capture
        .run_to_end(&["--on-unlogged", "skip"])
        .success()
        .stderr;
    assert!(warnings.contains("d.t"), "{warnings}");
    assert_eq!(copied_rows(&capture), 3);
}

#[test]
fn a_table_without_a_key_is_copied_exactly_while_it_is_written() {
    for version in Version::selected() {
        let (source, target) = pair(version);
        source.execute(&"INSERT INTO d.bag SELECT n + 1 FROM d.bag;".repeat(12));
        let capture = Capture::new(&source, &["--snapshot", "--sink", &target.sink_url()]);
        let (run, mut sql, mut n) = (capture.start(&[]), source.session(), 0);
        let mut has_rows = || {
            n += 1;
            sql.execute(&format!("INSERT INTO d.bag VALUES ({n}), ({n}); UPDATE d.bag SET n = -n WHERE n = {n} LIMIT 1; DELETE FROM d.bag WHERE n IS NULL LIMIT 1"));
            target
                .session()
                .query("SELECT 1 FROM d.bag LIMIT 12000, 1")
                .is_ok_and(|it| !it.is_empty())
        };
        run.wait_for("the copy", &mut has_rows);
        assert!(has_rows());
        run.signal(Signal::KILL);
        run.finish();
        capture.catch_up();
        assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
    }
}

#[test]
fn a_second_source_cannot_write_the_same_table() {
    let (source, target) = pair(any_version());
    source.execute("CREATE DATABASE e; CREATE TABLE e.t LIKE d.t; INSERT INTO e.t VALUES (1, 9)");
    Capture::begin(
        &source,
        &[
            "--snapshot",
            "--include",
            "d.*",
            "--name",
            "one",
            "--sink",
            &target.sink_url(),
        ],
    );
    let other = Capture::new(
        &source,
        &["--snapshot", "--include", "e.*", "--name", "other"],
    );
    let run = |rename: &str| {
        other.run_to_end(&["--sink", &format!("{}?rename={rename}", target.sink_url())])
    };
    run("e*:d").failure(2, &["whole names"]);
    run("e:d").failure(3, &["d.t", "\"one\"", "rename="]);
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
}

#[test]
fn a_blob_that_escapes_would_double_and_a_uuid_reach_mysql() {
    for version in Version::selected_where(Version::has_address_types) {
        let (source, target) = (
            Server::shared(version),
            Server::start_target(Version::Mysql84, &["--max-allowed-packet=16M"]),
        );
        source.execute("CREATE DATABASE d; CREATE TABLE d.t (u UUID PRIMARY KEY, b LONGBLOB, c LONGBLOB);
            INSERT INTO d.t VALUES (UUID(), REPEAT(X'00', 9000000), NULL), (UUID(), NULL, REPEAT(X'27', 9000000))");
        Capture::begin(&source, &["--snapshot", "--sink", &target.sink_url()]);
        let rows = |server: &Server| {
            server
                .session()
                .rows("SELECT u, SHA1(b), SHA1(c) FROM d.t ORDER BY 2")
        };
        assert_eq!(rows(&target), rows(&source));
    }
}

#[test]
fn a_file_that_is_deleted_or_emptied_while_it_is_written_costs_no_later_line() {
    let source = Server::shared(any_version());
    source.execute(ORDERS);
    for empties in [false, true] {
        let capture = Capture::begin(&source, &[]);
        let out = capture.scratch().join("out");
        let run = capture.start(&["--sink", &format!("file:{}", out.display())]);
        source.execute("INSERT INTO d.bag VALUES (1)");
        let lines = || {
            fs::read_dir(&out)
                .ok()?
                .flatten()
                .map(|it| it.path())
                .find(|it| fs::read_to_string(it).is_ok_and(|it| it.contains("\"after\"")))
        };
        run.wait_for("the line", || lines().is_some());
        let path = lines().unwrap();
        if empties {
            fs::write(&path, "")
        } else {
            fs::remove_file(&path)
        }
        .unwrap();
        source.execute("INSERT INTO d.bag VALUES (2)");
        let has_line = |path| {
            fs::read_to_string(path)
                .is_ok_and(|it| it.contains(r#""after":{"n":2}"#) && !it.contains('\0'))
        };
        run.wait_for("the later line", || lines().is_some_and(has_line));
    }
}

#[test]
fn check_tells_of_a_sink_that_has_stopped_and_run_of_one_that_is_gone() {
    let (source, target) = pair(any_version());
    let (capture, sink) = (Capture::begin(&source, &["--snapshot"]), target.sink_url());
    capture.run_to_end(&["--sink", &sink]).success();
    target.execute("DELETE FROM d.t");
    source.execute("UPDATE d.t SET v = 0");
    capture
        .run_to_end(&["--sink", &sink])
        .failure(3, &["drifted"]);
    let found = capture
        .spawn("check", &["--source", &source.url(), "--sink", &sink])
        .finish()
        .stdout;
    assert!(
        found.contains("the sink stopped") && found.contains("drifted"),
        "{found}"
    );
    let said = capture.catch_up().stderr;
    assert!(
        said.contains(&format!("127.0.0.1:{}", target.port()))
            && said.contains("consumers --remove"),
        "{said}"
    );
}
