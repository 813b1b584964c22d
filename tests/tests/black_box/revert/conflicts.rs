//! Rows that have changed since.

use std::fs::{self, File};
use std::process::Stdio;

use binspool_tests::Process;

use super::{Scene, WAYS, Way, assert_fails, scenes};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b INT, u INT UNIQUE)";

/// Of each pair of rows, the second is in conflict. Row 1 has a later change in another column.
fn accident(scene: &Scene) -> String {
    scene.server.execute(
        "DELETE FROM d.t; INSERT INTO d.t (id, a, b) VALUES (1,'old',0), (2,'old',0), (3,'old',0), (4,'old',0)",
    );
    let txns = scene.change(
        "BEGIN; UPDATE t SET a = 'new' WHERE id < 3; DELETE FROM t WHERE id > 2;
         INSERT INTO t (id, a, b) VALUES (5,'new',0), (6,'new',0); COMMIT",
    );
    scene.server.execute(
        "USE d; UPDATE t SET b = 1 WHERE id IN (1, 6); UPDATE t SET a = 'NEW' WHERE id = 2;
         INSERT INTO t (id, a, b) VALUES (4,'later',1)",
    );
    txns
}

#[test]
fn a_conflict_stops_all_or_is_skipped_or_overwritten() {
    for scene in scenes(TABLE) {
        for way in WAYS {
            let txns = accident(&scene);
            let damaged = scene.rows("t");
            // The client ends at the server's error for the duplicate.
            let named: &[&str] = match way {
                Way::Apply => &["d.t id=6", "d.t id=4", "rolled back"],
                Way::Client => &["Duplicate entry '4'"],
            };
            assert_fails(way, scene.revert(way, &txns, &[]), named);
            assert_eq!(scene.rows("t"), damaged);

            let skipped = scene
                .revert(way, &txns, &["--on-conflict", "skip"])
                .success();
            let left = skipped.stdout.lines().filter(|it| *it != "left_alone");
            assert!(
                left.eq(["d.t id=6", "d.t id=4", "d.t id=2"]),
                "{}",
                skipped.stdout
            );
            assert_eq!(
                scene.rows("t"),
                "1,old,1,NULL 2,NEW,0,NULL 3,old,0,NULL 4,later,1,NULL 6,new,1,NULL"
            );

            let txns = accident(&scene);
            let overwritten = scene.revert(way, &txns, &["--on-conflict", "overwrite"]);
            assert_eq!(overwritten.success().stdout, "");
            assert_eq!(
                scene.rows("t"),
                "1,old,1,NULL 2,old,0,NULL 3,old,0,NULL 4,old,0,NULL"
            );
        }
    }
}

#[test]
fn the_script_names_its_conflicts_and_commits_nothing_even_if_the_client_goes_on() {
    for scene in scenes(&format!(
        "{TABLE}; INSERT INTO t (id, b) VALUES (1,0), (2,0), (3,0)"
    )) {
        let txns = scene.change("UPDATE t SET b = 1");
        scene
            .server
            .execute("UPDATE d.t SET b = 2 WHERE id = 1; DELETE FROM d.t WHERE id = 3");
        let damaged = scene.rows("t");
        for way in WAYS {
            assert_fails(
                way,
                scene.revert(way, &txns, &[]),
                &["d.t id=3", "d.t id=1"],
            );
        }
        let path = scene.capture.scratch().join("undo.sql");
        let mut client = scene.server.client();
        client.arg("--force").stdin(File::open(&path).unwrap());
        let forced = Process::spawn(client.stdout(Stdio::piped())).finish();
        assert!(forced.stderr.contains("not committed"), "{}", forced.stderr);
        assert_eq!(scene.rows("t"), damaged);
        let script = fs::read_to_string(path).unwrap();
        assert!(
            script.contains("\nUPDATE `d`.`t` SET `b`=0 WHERE `id`=2 AND `b`=1;\n"),
            "{script}"
        );

        // Nothing brings back a row that was deleted since.
        let overwritten = scene.revert(Way::Apply, &txns, &["--on-conflict", "overwrite"]);
        assert_eq!(overwritten.success().stdout, "d.t id=3\n");
        assert_eq!(scene.rows("t"), "1,NULL,0,NULL 2,NULL,0,NULL");
    }
}

#[test]
fn a_unique_value_a_parent_or_children_that_have_changed_since_are_conflicts() {
    let schema = format!(
        "{TABLE}; CREATE TABLE strict (t INT, FOREIGN KEY (t) REFERENCES t (id));
         CREATE TABLE loose (t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)"
    );
    for scene in scenes(&schema) {
        for way in WAYS {
            for (accident, later, named) in [
                (
                    "UPDATE t SET u = 9",
                    "INSERT INTO t (id, u) VALUES (2, 1)",
                    "d.t id=1",
                ),
                (
                    "INSERT INTO t (id) VALUES (2)",
                    "INSERT INTO loose VALUES (2)",
                    "d.t id=2",
                ),
                (
                    "INSERT INTO t (id) VALUES (2)",
                    "INSERT INTO strict VALUES (2)",
                    "d.t id=2",
                ),
                ("DELETE FROM strict", "DELETE FROM t", "d.strict t=1"),
            ] {
                scene.server.execute(
                    "USE d; DELETE FROM strict; DELETE FROM t; INSERT INTO t (id, u) VALUES (1, 1); INSERT INTO strict VALUES (1)",
                );
                let txns = scene.change(accident);
                scene.server.execute(&format!("USE d; {later}"));
                let all = || ["t", "strict", "loose"].map(|table| scene.rows(table));
                let damaged = all();
                assert_fails(way, scene.revert(way, &txns, &[]), &[]);
                let skipped = scene
                    .revert(way, &txns, &["--on-conflict", "skip"])
                    .success();
                assert_eq!(skipped.stdout.lines().last(), Some(named));
                assert_eq!(all(), damaged, "after {accident} and {later}");
            }
        }
    }
}

#[test]
fn a_moved_key_takes_later_children_back_or_is_refused() {
    let schema = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1);
        CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON UPDATE CASCADE);
        INSERT INTO c VALUES (1, 1)";
    for scene in scenes(schema) {
        let txns = scene.change("UPDATE p SET id = 2");
        scene.server.execute("INSERT INTO d.c VALUES (2, 2)");
        for way in WAYS {
            let finished = scene.revert(way, &txns, &[]);
            // This server logs the children's updates, which are then undone one by one.
            if scene.server.version() == binspool_tests::Version::Mysql96 {
                assert_fails(way, finished, &["lose the parent"]);
                assert_eq!(scene.rows("c"), "1,2 2,2");
            } else {
                finished.success();
                assert_eq!(scene.rows("c"), "1,1 2,1");
                scene.server.execute("UPDATE d.p SET id = 2");
            }
        }
    }
}
