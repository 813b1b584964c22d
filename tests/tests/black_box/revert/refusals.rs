//! What cannot be undone.

use binspool_tests::{PASSWORD, Version};

use super::{Scene, WAYS, Way, assert_fails, next_txn, scenes};

const TABLES: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 0, 0), (2, 0, 0);
    CREATE TABLE other (id INT PRIMARY KEY, a INT); INSERT INTO other VALUES (1, 0)";

/// Makes the change together with a change of the table `other`. Both ways must refuse it, and undo the rest once `d.t` is left out.
#[track_caller]
fn assert_refused(scene: &Scene, change: &str, later: &str, words: &[&str]) -> String {
    let txns = scene.change(&format!("UPDATE other SET a = 1; {change}"));
    scene.server.execute(&format!("USE d; {later}"));
    scene.capture.catch_up();
    for way in WAYS {
        assert_fails(way, scene.revert(way, &txns, &[]), words);
        assert_eq!(scene.rows("other"), "1,1");
    }
    scene
        .revert(Way::Client, &txns, &["--exclude", "d.t"])
        .success();
    assert_eq!(scene.rows("other"), "1,0");
    txns
}

#[test]
fn partial_images_ddl_and_truncates_are_refused() {
    for scene in scenes(TABLES) {
        for (change, later, word) in [
            (
                "SET binlog_row_image = MINIMAL; UPDATE t SET a = 5",
                "DO 0",
                "partial row images",
            ),
            (
                "SET binlog_row_image = MINIMAL; DELETE FROM t WHERE id = 2",
                "DO 0",
                "partial row images",
            ),
            (
                "UPDATE t SET a = 300; ALTER TABLE t ADD c INT",
                "DO 0",
                "has DDL",
            ),
            (
                "UPDATE t SET a = 1",
                "ALTER TABLE t MODIFY a TINYINT",
                "type for a",
            ),
            ("TRUNCATE t", "DO 0", "was truncated"),
            (
                "INSERT INTO t (id) VALUES (1)",
                "DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY)",
                "was dropped",
            ),
        ] {
            assert_refused(&scene, change, later, &["d.t", word]);
        }
    }
}

#[test]
fn a_trigger_is_refused_unless_it_is_allowed_or_is_for_another_operation() {
    let trigger =
        "CREATE TRIGGER count_updates BEFORE UPDATE ON t FOR EACH ROW SET NEW.b = NEW.b + 10";
    for scene in scenes(&format!("{TABLES}; {trigger}")) {
        let txns = assert_refused(&scene, "UPDATE t SET a = 5", "DO 0", &["d.t", "trigger"]);
        scene
            .revert(
                Way::Apply,
                &txns,
                &["--include", "d.t", "--allow", "triggers"],
            )
            .success();
        assert_eq!(scene.rows("t"), "1,0,10 2,0,10");
        scene
            .revert(Way::Apply, &scene.change("DELETE FROM t"), &[])
            .success();
        assert_eq!(scene.rows("t"), "1,0,10 2,0,10");

        // Only the server knows this one, so the script has to ask.
        scene.server.execute(&format!(
            "DROP TRIGGER d.count_updates; USE d; SET sql_log_bin = 0; {trigger}"
        ));
        assert_refused(
            &scene,
            "UPDATE t SET a = 6",
            "DO 0",
            &["d.t", "trigger that would fire"],
        );
    }
}

#[test]
fn an_account_that_cannot_see_triggers_is_refused() {
    for scene in scenes(TABLES) {
        let txns = scene.change("UPDATE t SET a = 5");
        scene.server.execute(&format!(
            "SET sql_log_bin = 0; DROP USER IF EXISTS mender; CREATE USER mender IDENTIFIED BY '{PASSWORD}';
             GRANT SELECT, INSERT, UPDATE, DELETE ON d.* TO mender; GRANT ALL ON `_binspool_reverts`.* TO mender"
        ));
        let url = scene.server.url_as("mender", PASSWORD);
        let apply = || {
            (scene
                .capture
                .spawn("revert", &["--txn", &txns, "--apply", &url]))
            .finish()
        };
        let refused = apply().failure(3, &["d.t", "TRIGGER privilege"]);
        assert!(!refused.stderr.contains(PASSWORD));
        scene
            .server
            .execute("SET sql_log_bin = 0; GRANT TRIGGER ON d.* TO mender");
        apply().success();
        scene
            .server
            .execute("SET sql_log_bin = 0; DROP USER mender");
        assert_eq!(scene.rows("t"), "1,0,0 2,0,0");
    }
}

#[test]
fn rows_that_a_cascade_removed_are_refused_unless_the_server_logged_them() {
    let child = "CREATE TABLE child (t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)";
    for scene in scenes(&format!("{TABLES}; {child}")) {
        if scene.server.version() == Version::Mysql96 {
            scene
                .revert(Way::Apply, &scene.change("DELETE FROM t"), &[])
                .success();
            assert_eq!([scene.rows("t"), scene.rows("child")], ["1,0,0 2,0,0", "1"]);
            continue;
        }
        let txns = assert_refused(
            &scene,
            "DELETE FROM t",
            "DO 0",
            &["d.t cascades into d.child", "--allow cascades"],
        );
        let allowed = scene
            .revert(
                Way::Apply,
                &txns,
                &["--exclude", "d.child", "--exclude", "d.other"],
            )
            .success();
        assert!(
            allowed
                .stderr
                .contains("warning: d.t cascades into d.child"),
            "{}",
            allowed.stderr
        );
        assert_eq!([scene.rows("t"), scene.rows("child")], ["1,0,0 2,0,0", ""]);

        scene.server.execute(&format!(
            "DROP TABLE d.child; USE d; SET sql_log_bin = 0; {child}"
        ));
        assert_refused(
            &scene,
            "DELETE FROM t",
            "DO 0",
            &["d.t", "foreign key that the log does not know"],
        );
    }
}

#[test]
fn a_cascade_from_a_table_that_is_not_captured_is_refused() {
    let child = "CREATE TABLE child (t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)";
    for version in Version::selected_where(|it| it != Version::Mysql96) {
        let scene = Scene::new(
            version,
            &["--exclude", "d.t"],
            &format!("{TABLES}; {child}"),
        );
        assert_refused(
            &scene,
            "DELETE FROM t",
            "DO 0",
            &["d.t is not captured", "d.child"],
        );
    }
}

#[test]
fn deleted_rows_with_an_excluded_column_are_refused() {
    for version in Version::selected() {
        let scene = Scene::new(version, &["--exclude-column", "d.t.b"], TABLES);
        let updated = scene
            .revert(Way::Apply, &scene.change("UPDATE t SET a = 5"), &[])
            .success();
        assert!(
            updated.stderr.contains("excluded column b"),
            "{}",
            updated.stderr
        );
        let txns = assert_refused(
            &scene,
            "DELETE FROM t",
            "DO 0",
            &["d.t", "excluded column b"],
        );
        scene
            .revert(
                Way::Apply,
                &txns,
                &["--include", "d.t", "--allow", "excluded-columns"],
            )
            .success();
        assert_eq!(scene.rows("t"), "1,0,NULL 2,0,NULL");
    }
}

#[test]
fn a_table_that_cannot_roll_back_is_refused() {
    for scene in scenes(&format!("{TABLES}; ALTER TABLE t ENGINE = MyISAM")) {
        let txns = assert_refused(
            &scene,
            "DELETE FROM t",
            "DO 0",
            &["d.t", "cannot roll back"],
        );
        for said in ["undid 2", "already undone"] {
            let allowed = ["--include", "d.t", "--allow", "non-transactional"];
            let applied = scene.revert(Way::Apply, &txns, &allowed).success();
            assert!(applied.stderr.contains(said), "{}", applied.stderr);
            assert_eq!(scene.rows("t"), "1,0,0 2,0,0");
        }
    }
}

#[test]
fn a_range_that_the_log_lacks_is_wrong_usage() {
    let scene = Scene::new(Version::selected()[0], &[], TABLES);
    let next = next_txn(&scene.capture);
    let (past, last) = (next.to_string(), (next - 1).to_string());
    scene
        .revert(Way::Client, &past, &[])
        .failure(2, &["has no txn", "history"]);
    scene
        .revert(Way::Client, &last, &["--include", "d.t"])
        .failure(2, &["no rows"]);
    for txns in ["0", "3..2", "x", "1.."] {
        scene.revert(Way::Client, txns, &[]).failure(2, &["--txn"]);
    }
}
