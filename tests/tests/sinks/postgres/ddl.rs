//! What the sink follows by itself, where a copy would hide a fault.

use binspool_tests::{Capture, Version};

use super::Pair;
use crate::support::any_version;

const INDEXES: &str = "SELECT tablename, indexdef LIKE '%UNIQUE%', substring(indexdef FROM 'USING (.*)') FROM pg_indexes
    WHERE schemaname IN ('d', 'e') ORDER BY 1, 3";

#[test]
fn tables_keys_and_indexes_follow_ddl_without_a_copy() {
    for version in Version::selected() {
        let pair = Pair::new(version);
        pair.follow(
            "CREATE DATABASE d; CREATE DATABASE e; USE d;
             CREATE TABLE a (id INT PRIMARY KEY, x INT NOT NULL, y INT, z INT, UNIQUE (x), KEY by_y (y, z)); CREATE TABLE b LIKE a;
             INSERT INTO a VALUES (1, 2, 3, 4); INSERT INTO b VALUES (5, 6, 7, 8)",
        );
        pair.target.execute("CREATE INDEX mine ON d.a ((id + 1))");
        pair.follow(
            "USE d; ALTER TABLE a CHANGE x y BIGINT NOT NULL, CHANGE y x INT, DROP z, ADD z VARCHAR(5) NOT NULL DEFAULT 'new';
             ALTER TABLE b DROP PRIMARY KEY, ADD PRIMARY KEY (x, id), DROP INDEX by_y; CREATE INDEX by_z ON b (z);
             RENAME TABLE a TO t, b TO a, t TO b; ALTER TABLE b RENAME TO e.c, ADD n INT; CREATE TABLE b (id INT PRIMARY KEY) SELECT id FROM a;
             INSERT INTO e.c VALUES (2, 1 << 40, 0, 'z', 1); UPDATE a SET id = 9",
        );
        assert_eq!(
            pair.lines("SELECT id, y, x, z, n FROM e.c ORDER BY 1"),
            ["1|2|3|new|-", "2|1099511627776|0|z|1"]
        );
        assert_eq!(pair.lines("SELECT * FROM d.a, d.b"), ["9|6|7|8|5"]);
        let expected = [
            "a|f|btree (x)",
            "a|t|btree (x, id)",
            "a|f|btree (z)",
            "b|t|btree (id)",
            "c|f|btree (((id + 1)))",
            "c|t|btree (id)",
            "c|f|btree (x)",
            "c|f|btree (y)",
        ];
        let mut found = pair.lines(INDEXES);
        // Whether `by_y` keeps a column that is dropped and added again is the source's matter.
        found
            .iter_mut()
            .for_each(|it| *it = it.replace("(x, z)", "(x)"));
        assert_eq!(found, expected);
        pair.require_equal();
        pair.follow("TRUNCATE d.a; DROP TABLE d.b; DROP DATABASE e");
        assert_eq!(
            pair.lines("SELECT source_table, (SELECT count(*) FROM d.a) FROM _binspool.owners"),
            ["a|0"]
        );
        assert_eq!(
            pair.lines("SELECT tablename FROM pg_tables WHERE schemaname IN ('d', 'e')"),
            ["a"]
        );
    }
}

#[test]
fn keys_swap_and_partial_images_merge() {
    for version in Version::selected() {
        let pair = Pair::new(version);
        pair.follow("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, u INT UNIQUE, v INT DEFAULT 7, b BLOB)");
        for image in ["FULL", "MINIMAL", "NOBLOB"] {
            let set_up = format!("USE d; SET binlog_row_image = {image};");
            pair.follow(&format!("{set_up} DELETE FROM t; INSERT INTO t VALUES (1, 1, 1, 'a'), (2, 2, 2, 'b'), (3, 3, 3, 'c')"));
            pair.follow(&format!(
                "{set_up} BEGIN; UPDATE t SET v = 30 WHERE id = 3; UPDATE t SET u = 33 WHERE id = 3;
                 INSERT INTO t (id) VALUES (4), (5); UPDATE t SET u = 4 WHERE id = 4; DELETE FROM t WHERE id = 5;
                 UPDATE t SET id = 0, u = 0 WHERE id = 1; UPDATE t SET id = 1, u = 1 WHERE id = 2; UPDATE t SET id = 2, u = 2 WHERE id = 0; COMMIT"
            ));
            let rows = pair.lines("SELECT id, u, v, encode(b, 'escape') FROM d.t ORDER BY id");
            assert_eq!(
                rows,
                ["1|1|2|b", "2|2|1|a", "3|33|30|c", "4|4|7|-"],
                "{image}"
            );
        }
    }
}

#[test]
fn cascades_go_through_every_level_and_text_of_another_case_is_copied() {
    let pair = Pair::new(any_version());
    pair.follow(
        "CREATE DATABASE d CHARSET utf8mb4 COLLATE utf8mb4_general_ci; USE d; CREATE TABLE lands (code VARCHAR(2) PRIMARY KEY);
         CREATE TABLE towns (id INT PRIMARY KEY, land VARCHAR(2), FOREIGN KEY (land) REFERENCES lands (code) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE shops (town INT, FOREIGN KEY (town) REFERENCES towns (id) ON DELETE SET NULL);
         INSERT INTO lands VALUES ('fr'), ('it'), ('uk'); INSERT INTO towns VALUES (1, 'fr'), (2, 'IT'), (3, 'uk');
         INSERT INTO shops VALUES (1), (2), (3); DELETE FROM lands WHERE code = 'fr'; UPDATE lands SET code = 'gb' WHERE code = 'uk'",
    );
    let joined = "SELECT town, land FROM d.shops FULL JOIN d.towns ON id = town ORDER BY 1";
    assert_eq!(pair.lines(joined), ["2|IT", "3|gb", "-|-"]);
    assert!(
        pair.deliver("DELETE FROM d.lands WHERE code = 'it'")
            .contains("d.towns is not whole")
    );
    assert_eq!(pair.lines(joined), ["3|gb", "-|-", "-|-"]);
}

#[test]
fn a_table_of_someone_else_is_left_alone_and_an_altered_one_is_restored() {
    let pair = Pair::new(any_version());
    pair.target
        .execute("CREATE SCHEMA d; CREATE TABLE d.t (id int); INSERT INTO d.t VALUES (9)");
    pair.source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT); INSERT INTO d.t VALUES (1, 1)");
    pair.capture
        .run_to_end(&[])
        .failure(3, &["d.t is not a table of binspool's", "rename="]);
    assert_eq!(pair.lines("SELECT * FROM d.t"), ["9"]);
    pair.target.execute("DROP TABLE d.t");
    pair.capture.catch_up();

    let stranger = Capture::new(&pair.source, &["--snapshot", "--name", "other"]);
    stranger
        .run_to_end(&["--sink", &pair.target.url()])
        .failure(3, &["d.t holds the rows of the source named"]);

    // A `real` has as many bytes as an `integer`.
    pair.target.execute("ALTER TABLE d.t ALTER v TYPE real");
    assert!(
        pair.deliver("INSERT INTO d.t VALUES (2, 16777217)")
            .contains("filled again")
    );
    assert_eq!(
        pair.lines("SELECT * FROM d.t ORDER BY id"),
        ["1|1", "2|16777217"]
    );

    pair.target.execute("CREATE TABLE d.notes (id int REFERENCES d.t ON DELETE CASCADE); INSERT INTO d.notes VALUES (1)");
    pair.source.execute("UPDATE d.t SET v = 0");
    pair.capture
        .run_to_end(&[])
        .failure(3, &["d.t has a trigger or a foreign key"]);
    assert_eq!(pair.lines("SELECT * FROM d.notes"), ["1"]);
}
