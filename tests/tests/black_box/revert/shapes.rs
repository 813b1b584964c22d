//! Tables that have changed since, and values that are hard to write.

use binspool_tests::Version;

use super::{Scene, WAYS, Way, assert_fails, scenes};

#[test]
fn it_follows_later_renames_and_added_columns() {
    for scene in scenes("DO 0") {
        for way in WAYS {
            scene.server.execute(
                "USE d; DROP TABLE IF EXISTS t, u; CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, gone INT);
                 INSERT INTO t VALUES (1, 10, 20, 0), (2, 11, 21, 0)",
            );
            let txns = scene.change("UPDATE t SET a = 99, gone = 1; DELETE FROM t WHERE id = 2");
            scene.change(
                "SET timestamp = 1700000000; ALTER TABLE t CHANGE a b BIGINT, CHANGE b a INT, DROP gone;
                 RENAME TABLE t TO u; CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 99, 99);
                 ALTER TABLE u ADD added INT NOT NULL FIRST, ADD at DATETIME DEFAULT '2020-01-01' ON UPDATE NOW()",
            );
            scene.revert(way, &txns, &[]).success();
            assert_eq!(
                scene.rows("u"),
                "0,1,10,20,2020-01-01 00:00:00 0,2,11,21,2020-01-01 00:00:00"
            );
            assert_eq!(scene.rows("t"), "1,99,99");
        }
    }
}

#[test]
fn it_follows_an_online_schema_change_to_the_new_table() {
    for scene in scenes("CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 10)")
    {
        let txns = scene.change("UPDATE t SET a = 99");
        scene.change(
            "CREATE TABLE _t_gho (id INT PRIMARY KEY, more INT, a INT); INSERT INTO _t_gho SELECT id, 5, a FROM t;
             RENAME TABLE t TO _t_del, _t_gho TO t",
        );
        scene.revert(Way::Apply, &txns, &[]).success();
        assert_eq!([scene.rows("t"), scene.rows("_t_del")], ["1,5,10", "1,99"]);
    }
}

#[test]
fn apply_notices_ddl_that_the_log_does_not_have_yet() {
    for scene in scenes(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 300, 0)",
    ) {
        let txns = scene.change("UPDATE t SET a = 0");
        for (ddl, back, word) in [
            (
                "CHANGE a b INT, CHANGE b a INT",
                "CHANGE a b INT, CHANGE b a INT",
                "moved or renamed",
            ),
            ("MODIFY a TINYINT", "MODIFY a INT", "type for a"),
            (
                "CHANGE a c INT",
                "CHANGE c a INT",
                "no longer has the column a",
            ),
        ] {
            scene.server.execute(&format!("ALTER TABLE d.t {ddl}"));
            scene
                .revert(Way::Apply, &txns, &["--on-conflict", "skip"])
                .failure(3, &[word]);
            scene.server.execute(&format!("ALTER TABLE d.t {back}"));
        }
        assert_eq!(scene.rows("t"), "1,0,0");
    }
}

#[test]
fn the_values_inside_a_document_keep_their_types() {
    let values = [
        "DATE '2024-02-29'",
        "CAST('-01:02:03.5' AS TIME(1))",
        "CAST('2024-02-29 13:14:15.000120' AS DATETIME(6))",
        "123.450",
        "_binary X'00FF'",
        "5",
        "CAST(5 AS UNSIGNED)",
        "CAST(5000000000 AS SIGNED)",
        "CAST(5000000000 AS UNSIGNED)",
        "-9223372036854775808",
        "0.9999999999999999e0",
        "2.2250738585072011e-308",
        "19.99e0",
        "2e0",
        "TRUE",
        "'it''s \\\\ é'",
    ];
    let rows = values
        .iter()
        .enumerate()
        .map(|(id, it)| format!("({id}, JSON_OBJECT('v', {it}), 0)"));
    let schema = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON, at TIMESTAMP NULL); INSERT INTO t VALUES {}",
        rows.collect::<Vec<_>>()
            .join(",")
            .replace(", 0)", ", NULL)")
    );
    for version in Version::selected_where(Version::is_mysql) {
        let scene = Scene::new(version, &[], &schema);
        let typed =
            || (scene.server.session()).rows("SELECT j, JSON_TYPE(j->'$.v') FROM d.t ORDER BY id");
        let before = typed();
        for way in WAYS {
            scene
                .revert(
                    way,
                    &scene.change("UPDATE t SET j = JSON_ARRAY(j); DELETE FROM t"),
                    &[],
                )
                .success();
            assert_eq!(typed(), before);
        }
        scene
            .server
            .execute("UPDATE d.t SET at = NOW(), j = JSON_OBJECT('v', at)");
        let (before, txns) = (scene.rows("t"), scene.change("DELETE FROM t"));
        assert_fails(
            Way::Apply,
            scene.revert(Way::Apply, &txns, &[]),
            &["TIMESTAMP", "json-types"],
        );
        scene
            .revert(Way::Apply, &txns, &["--allow", "json-types"])
            .success();
        assert_eq!(scene.rows("t"), before);
    }
}

#[test]
fn names_and_values_stay_text_in_the_script() {
    let name = "`t'; -- \\! x /* ``?`";
    let schema = format!(
        r"CREATE TABLE {name} (`k;\g` VARCHAR(99) PRIMARY KEY, v BLOB);
          INSERT INTO {name} VALUES ('\'; DROP TABLE t; \\! exit\n-- \\', X'000D0A1A5C27'), ('\r\nDELIMITER x\Z é', '\\q')"
    );
    for scene in scenes(&schema) {
        let before = scene.rows(name);
        let txns = scene.change(&format!("UPDATE {name} SET v = 1; DELETE FROM {name}"));
        for on_conflict in ["skip", "overwrite"] {
            scene
                .revert(Way::Client, &txns, &["--on-conflict", on_conflict])
                .success();
            assert_eq!(scene.rows(name), before);
        }
        let txns = scene.change("CREATE TABLE `ends\\` (a INT); INSERT INTO `ends\\` VALUES (1)");
        let (_, last) = txns.split_once("..").unwrap();
        scene
            .revert(Way::Client, last, &[])
            .failure(3, &["misread"]);
        scene.revert(Way::Apply, last, &[]).success();
    }
}

#[test]
fn a_versioned_table_without_a_key_may_name_its_own_period() {
    for version in Version::selected_where(Version::is_mariadb) {
        let scene = Scene::new(
            version,
            &[],
            "CREATE TABLE t (a INT, s TIMESTAMP(6) AS ROW START INVISIBLE, e TIMESTAMP(6) AS ROW END INVISIBLE,
             PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING; INSERT INTO t (a) VALUES (1), (2)",
        );
        for way in WAYS {
            let txns = scene.change("DELETE FROM t WHERE a = 2");
            scene.revert(way, &txns, &[]).success();
            assert_eq!(scene.rows("t"), "1 2");
        }
    }
}

#[test]
fn an_xa_transaction_is_undone_at_its_commit() {
    for version in Version::selected_where(Version::logs_xa_prepare) {
        let scene = Scene::new(
            version,
            &[],
            "CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 0), (2, 0)",
        );
        let mut xa = scene.server.session();
        xa.execute("XA START 'x'; UPDATE d.t SET a = 1 WHERE id = 1; XA END 'x'; XA PREPARE 'x'");
        let between = scene.change("UPDATE t SET a = 2 WHERE id = 2");
        xa.execute("XA COMMIT 'x'");
        let commit = (super::next_txn(&scene.capture) - 1).to_string();
        scene.revert(Way::Apply, &between, &[]).success();
        assert_eq!(scene.rows("t"), "1,1 2,0");
        scene.revert(Way::Apply, &commit, &[]).success();
        assert_eq!(scene.rows("t"), "1,0 2,0");
    }
}
