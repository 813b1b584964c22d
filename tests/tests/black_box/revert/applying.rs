//! `--apply`: on the right server, and once. And both commands without a data directory.

use std::fs;
use std::path::Path;

use binspool_tests::{Server, Version, binspool};

use super::{Scene, Way, scenes};

#[test]
fn a_killed_run_leaves_nothing_and_no_later_run_undoes_twice() {
    let digits = "(SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7)";
    let schema = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 0);
         CREATE TABLE keyless (n INT);
         INSERT INTO keyless SELECT a.n FROM {digits} a, {digits} b, {digits} c, {digits} e"
    );
    for scene in scenes(&schema) {
        let before = scene.rows("keyless");
        let txns = scene.change("BEGIN; UPDATE t SET a = 1; DELETE FROM keyless; COMMIT");
        // The undo reaches this row last.
        let mut blocker = scene.server.session();
        blocker.execute("BEGIN; SELECT * FROM d.t FOR UPDATE");
        let options = ["--txn", &txns, "--apply", &scene.server.sink_url()];
        let first = scene.capture.spawn("revert", &options);
        let mut observer = scene.server.session();
        let waiting =
            "SELECT id FROM information_schema.processlist WHERE info LIKE 'UPDATE `d`.`t`%'";
        first.wait_for("its last change", || !observer.column(waiting).is_empty());
        let second = scene.capture.spawn("revert", &options);
        second.wait_for_stderr("waiting for the server's session");
        first.kill();
        assert_eq!(scene.rows("keyless"), "");
        blocker.execute("ROLLBACK");
        let second = second.finish().success();
        assert!(
            second.stderr.contains("undid 4097 changes"),
            "{}",
            second.stderr
        );

        // This is also what a run finds after a kill between the commit and its answer.
        scene.server.execute("UPDATE d.t SET a = 1");
        let third = scene.revert(Way::Apply, &txns, &[]).success();
        assert!(third.stderr.contains("already undone"), "{}", third.stderr);
        let overwrite = ["--on-conflict", "overwrite"];
        scene
            .revert(Way::Apply, &txns, &overwrite)
            .failure(3, &["undone before", "--allow repeat"]);
        assert_eq!(
            [scene.rows("t"), scene.rows("keyless")],
            ["1,1".to_owned(), before]
        );
        scene
            .revert(
                Way::Apply,
                &txns,
                &["--include", "d.t", "--allow", "repeat"],
            )
            .success();
        assert_eq!(scene.rows("t"), "1,0");
        let changes = scene.capture.changes();
        assert!(
            changes.iter().all(|it| it["source"]["db"] == "d"),
            "the markers are captured"
        );
    }
}

#[test]
fn another_server_with_the_same_id_and_tables_is_refused() {
    let schema = "CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 0)";
    for scene in scenes(schema) {
        let txns = scene.change("UPDATE t SET a = 1");
        let other = Server::shared_target(scene.server.version());
        other.execute(&format!(
            "CREATE DATABASE d; USE d; {schema}, (2, 0); UPDATE t SET a = 5; UPDATE t SET a = 1"
        ));
        let apply = |more: &[&str]| {
            let options = ["--txn", &txns, "--apply", &other.sink_url()];
            scene
                .capture
                .spawn("revert", &[&options, more].concat())
                .finish()
        };
        apply(&[]).failure(3, &["not the source", "other-server"]);
        assert_eq!(other.session().value("SELECT SUM(a) FROM d.t"), "2");
        apply(&["--allow", "other-server"]).success();
        assert_eq!(other.session().value("SELECT SUM(a) FROM d.t"), "1");
    }
}

#[test]
fn binlog_files_serve_without_a_data_directory() {
    for version in Version::selected() {
        let Scene { server, capture } = &Scene::new(
            version,
            &[],
            "CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, a TEXT, b TEXT); INSERT INTO t VALUES (1, 'é', 'x'), (4000000000, 'b', 'y')",
        );
        let dump = capture.scratch().join("dump.sql");
        fs::write(&dump, server.dump_schema(&["d"])).unwrap();
        fs::remove_dir_all(capture.dir()).unwrap();
        let logs_text = if version.is_mysql() {
            "binlog_rows_query_log_events"
        } else {
            "binlog_annotate_row_events"
        };
        server.execute(&format!(
            "FLUSH BINARY LOGS; SET {logs_text} = 1; UPDATE d.t SET b = 'z' WHERE id = 1; UPDATE d.t SET a = 'oops';
             FLUSH BINARY LOGS; ALTER TABLE d.t CHANGE a c TEXT"
        ));
        let files = server.binlog_paths();
        let files = ["--binlog", path(&files[1]), "--binlog", path(&files[2])];
        let run = |command: &[&str]| binspool(&[command, &files].concat());
        let listed = run(&["history", "--min-changes", "2", "--json"])
            .success()
            .json();
        assert_eq!(listed.len(), 1);
        assert_eq!(
            (&listed[0]["txn"], &listed[0]["sql"]),
            (&2.into(), &"UPDATE d.t SET a = 'oops'".into())
        );

        let apply = ["revert", "--txn", "2", "--apply", &server.sink_url()];
        run(&apply).failure(3, &["d.t has unknown columns", "--schema"]);
        for said in ["undid 2", "already undone"] {
            let applied = run(&[&apply[..], &["--schema", path(&dump)]].concat()).success();
            assert!(applied.stderr.contains(said), "{}", applied.stderr);
        }
        assert_eq!(
            server
                .session()
                .column("SELECT CONCAT(c, b) FROM d.t ORDER BY id"),
            ["éz", "by"]
        );
    }
}

fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}
