//! Tables and DDL from each kind of server to each other.

use binspool_tests::{Capture, Server, Version};

const TABLES: &str = r"
    SET sql_mode = ''; CREATE DATABASE d CHARACTER SET latin1; USE d;
    CREATE TABLE parent (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, code CHAR(3) CHARSET utf8mb4 NOT NULL UNIQUE);
    CREATE TABLE empty_one (n TINYINT(1) DEFAULT 1, body TEXT, FULLTEXT KEY words (body));
    CREATE TABLE t (
        id INT PRIMARY KEY, p BIGINT UNSIGNED, name VARCHAR(20) NOT NULL DEFAULT 'it''s é', word VARCHAR(9) CHARSET utf8mb4 COLLATE utf8mb4_bin,
        old VARCHAR(9) CHARSET utf8, price DECIMAL(9, 2) DEFAULT 1.5, flags BIT(9) DEFAULT b'101', size ENUM('s', 'm') DEFAULT 'm',
        tags SET('a', 'b'), mark VARBINARY(4) DEFAULT 0x4127, day DATE DEFAULT '0000-00-00', y YEAR, doc JSON, place POINT,
        at TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3), twice INT AS (id * 2) STORED,
        KEY by_name (name(5), id), KEY by_p (p), CONSTRAINT up FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO parent VALUES (0, 'a'), (2, 'b'), (3, 'c');
    INSERT INTO t (id, p, doc, place, size) VALUES (1, 1, '[1]', POINT(1, 2), 'none'), (2, 2, NULL, NULL, 's'), (3, 3, NULL, NULL, NULL)";

const CHANGES: &str = r"
    SET sql_mode = ''; USE d;
    DELETE FROM parent WHERE id = 3; UPDATE parent SET id = 20 WHERE id = 2;
    ALTER TABLE t ADD note VARCHAR(9) CHARSET utf8mb4 DEFAULT '東京' AFTER id, DROP tags, CHANGE word term VARCHAR(30) CHARSET utf8mb4, ADD UNIQUE KEY by_term (term);
    ALTER TABLE t MODIFY price INT, MODIFY y SMALLINT FIRST, ALTER name SET DEFAULT 'x', DROP INDEX by_name;
    INSERT INTO t (id, term) VALUES (4, '😀'); UPDATE t SET name = 'new' WHERE id = 1;
    CREATE TABLE like_t LIKE t; INSERT INTO like_t (id) VALUES (1); CREATE INDEX by_day ON like_t (day);
    ALTER TABLE like_t CONVERT TO CHARACTER SET utf8mb4; ALTER TABLE like_t RENAME TO other;
    ALTER TABLE t DROP FOREIGN KEY up; DELETE FROM parent; SET foreign_key_checks = 0; ALTER TABLE t ADD CONSTRAINT down FOREIGN KEY (p) REFERENCES parent (id) ON DELETE SET NULL";

/// What has to be alike, in words that every server prints the same.
fn account(server: &Server) -> Vec<Vec<Vec<Option<String>>>> {
    let queries = [
        "SELECT table_name, column_name, ordinal_position, is_nullable, character_maximum_length, numeric_scale,
            REPLACE(character_set_name, 'mb3', '') FROM information_schema.columns WHERE table_schema = 'd' AND column_name <> 'doc'",
        "SELECT table_name, index_name, column_name, non_unique, sub_part FROM information_schema.statistics WHERE table_schema = 'd'",
        "SELECT table_name, constraint_name, referenced_table_name, delete_rule = 'CASCADE'
            FROM information_schema.referential_constraints WHERE constraint_schema = 'd'",
        "SELECT * FROM d.t", "SELECT * FROM d.parent", "SELECT COUNT(*) FROM d.empty_one",
        "SELECT DEFAULT(name), DEFAULT(price), DEFAULT(flags) + 0, DEFAULT(size), HEX(DEFAULT(mark)) FROM d.t",
    ];
    let answer = |query: &&str| {
        let rows = server.session().raw_rows(query).into_iter();
        let text = |cell: Option<Vec<u8>>| cell.map(|it| it.escape_ascii().to_string());
        let mut rows: Vec<Vec<_>> = rows
            .map(|row| row.into_iter().map(text).collect())
            .collect();
        rows.sort();
        rows
    };
    queries.iter().map(answer).collect()
}

#[test]
fn tables_come_out_as_the_source_has_them_by_snapshot_and_by_ddl() {
    for from in Version::selected() {
        for (to, is_snapshot) in Version::selected()
            .into_iter()
            .flat_map(|it| [(it, true), (it, false)])
        {
            let (source, target) = (Server::shared(from), Server::shared_target(to));
            let capture = Capture::new(&source, &["--snapshot", "--sink", &target.sink_url()]);
            if !is_snapshot {
                capture.catch_up();
            }
            for sql in [TABLES, CHANGES] {
                source.execute(sql);
                let said = capture.catch_up().stderr;
                let diff = capture.diff(&[]);
                assert_eq!(
                    (diff.code, &*diff.stdout),
                    (Some(0), ""),
                    "from {from} to {to}: {}",
                    diff.stderr
                );
                for (got, expected) in account(&target).into_iter().zip(account(&source)) {
                    assert_eq!(
                        got, expected,
                        "from {from} to {to}, by snapshot: {is_snapshot}\n{said}"
                    );
                }
            }
        }
    }
}
