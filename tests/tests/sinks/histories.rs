//! Random histories that move rows in every way that a binlog does not show.

use binspool_tests::Version;
use fastrand::Rng;

/// Each has `id` and `v`, and its key stays within those. Only `bag` has none.
pub const TABLES: [&str; 8] = ["a", "b", "parts", "spare", "parent", "child", "leaf", "bag"];

pub fn schema(db: &str) -> String {
    format!(
        "CREATE DATABASE {db}; USE {db};
         CREATE TABLE a (id INT NOT NULL, v INT NOT NULL, PRIMARY KEY (id)); CREATE TABLE b LIKE a; CREATE TABLE spare LIKE a;
         CREATE TABLE parts (id INT NOT NULL, v INT NOT NULL, PRIMARY KEY (id))
             PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (20), PARTITION high VALUES LESS THAN (100));
         CREATE TABLE root (id INT PRIMARY KEY, v INT);
         CREATE TABLE parent (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES root (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE child (id INT, v INT, PRIMARY KEY (v, id), UNIQUE (id), FOREIGN KEY (v) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE leaf (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES child (id) ON DELETE SET NULL ON UPDATE CASCADE);
         CREATE TABLE bag (id INT, v INT)"
    )
}

/// Statements for the database of [`schema`]. The server may refuse some, which then end the step.
pub fn step(rng: &mut Rng, version: Version) -> String {
    // An index cannot follow a generated column that updates leave out.
    let computed = if version.omits_generated_columns() {
        "INT DEFAULT (id + 1)"
    } else {
        "INT AS (id + 1) STORED"
    };
    let [one, other] = [(); 2].map(|()| rng.u8(1..30));
    let any = *rng.choice(&TABLES).unwrap();
    let plain = *rng.choice(&["a", "b"]).unwrap();
    let linked = *rng.choice(&["root", "parent", "child"]).unwrap();
    let column = format!("c{}", rng.u8(..3));
    match rng.u8(..40) {
        0..=7 => fill(rng, any),
        8..=11 => ["root", "parent", "child", "leaf"].map(|table| fill(rng, table)).join("; "),
        12..=14 => format!("UPDATE IGNORE {any} SET v = {one} WHERE id % 5 = {}", other % 5),
        15 => format!("UPDATE {any} SET id = {one} WHERE id = {other}"),
        16 => format!("DELETE FROM {any} WHERE id % 7 = {}", one % 7),
        17..=18 => format!("DELETE FROM {linked} WHERE id % 9 = {}", one % 9),
        19..=20 => format!("UPDATE {linked} SET id = id + 30 WHERE id < 30 AND id % 6 = {}", one % 6),
        21..=23 => format!(
            "DROP TABLE IF EXISTS _new; CREATE TABLE _new LIKE {plain}; INSERT INTO _new SELECT * FROM {plain} WHERE id % 4 <> {};
             RENAME TABLE {plain} TO _old, _new TO {plain}; DROP TABLE _old", one % 5),
        24 => "RENAME TABLE a TO t, b TO a, t TO b".into(),
        25 => format!("TRUNCATE {}", rng.choice(&["a", "parts", "leaf", "bag"]).unwrap()),
        26 => "ALTER TABLE parts TRUNCATE PARTITION low".into(),
        27 => "ALTER TABLE parts DROP PARTITION high; ALTER TABLE parts ADD PARTITION (PARTITION high VALUES LESS THAN (100))".into(),
        28 => "DELETE FROM spare WHERE id >= 20; ALTER TABLE parts EXCHANGE PARTITION low WITH TABLE spare".into(),
        29..=30 => format!("ALTER TABLE {plain} DROP PRIMARY KEY, ADD PRIMARY KEY ({})", rng.choice(&["id", "id, v", "v, id"]).unwrap()),
        31..=32 => format!("ALTER TABLE {plain} MODIFY {} {} NOT NULL", rng.choice(&["id", "v"]).unwrap(),
            rng.choice(&["BIGINT", "DECIMAL(9, 2)", "VARCHAR(20)", "INT"]).unwrap()),
        33..=34 => format!("ALTER TABLE {} ADD {column} {}", rng.choice(&["a", "b", "child", "bag"]).unwrap(),
            rng.choice(&["INT", "INT NOT NULL DEFAULT 7", "VARCHAR(9) DEFAULT 'x'", computed]).unwrap()),
        35 => format!("ALTER TABLE {any} DROP {column}"),
        36 => format!("ALTER TABLE {plain} CHANGE {column} c{} VARCHAR(20)", one % 3),
        37 => format!("ALTER TABLE {plain} ADD serial INT NOT NULL AUTO_INCREMENT UNIQUE; ALTER TABLE {plain} DROP serial"),
        38 => format!("DROP TABLE {plain}; CREATE TABLE {plain} (id INT NOT NULL, v INT NOT NULL, PRIMARY KEY (id))"),
        _ => "INSERT INTO bag (id, v) SELECT id, v FROM bag LIMIT 40; UPDATE bag SET v = v % 3".into(),
    }
}

/// Rows that lack their parent are passed over.
pub fn fill(rng: &mut Rng, table: &str) -> String {
    let rows: Vec<_> = (0..rng.u8(1..25))
        .map(|_| format!("({}, {})", rng.u8(1..30), rng.u8(1..30)))
        .collect();
    format!(
        "INSERT IGNORE INTO {table} (id, v) VALUES {}",
        rows.join(", ")
    )
}
