//! Every kind of key, over several chunks.

use std::collections::BTreeSet;

use binspool_tests::{Capture, Server, Version};

use crate::support::numbers;

/// More than the first chunk has.
const ROWS: u64 = 1500;

/// The columns before `n`, the key, and the values of those columns for row `n`.
const ALL: &[[&str; 3]] = &[
    [
        "a BIGINT",
        "PRIMARY KEY (a)",
        "(n - 700) * 9000000000000000",
    ],
    [
        "a BIGINT UNSIGNED",
        "PRIMARY KEY (a)",
        "18446744073709551615 - n * 5000000000000000",
    ],
    [
        "a MEDIUMINT, b TINYINT, c INT",
        "PRIMARY KEY (c, a, b)",
        "n DIV 7 - 99, n % 7 - 3, n % 2",
    ],
    [
        "a DECIMAL(65, 30)",
        "PRIMARY KEY (a)",
        "(n - 700) * 0.000000000000000000000000000001",
    ],
    ["a DECIMAL(4, 0) ZEROFILL", "PRIMARY KEY (a)", "n"],
    ["a FLOAT", "PRIMARY KEY (a)", "(n - 700) / 7e0"],
    ["a DOUBLE", "PRIMARY KEY (a)", "1e0 + n * 3e-16"],
    ["a FLOAT(7, 3)", "PRIMARY KEY (a)", "n / 1000"],
    ["a BIT(64)", "PRIMARY KEY (a)", "n << 53"],
    [
        "a YEAR, b INT",
        "PRIMARY KEY (a, b)",
        "IF(n % 3, 2153 + n % 3, 0), n",
    ],
    [
        "a DATE, b INT",
        "PRIMARY KEY (a, b)",
        "ELT(n % 3 + 1, '0000-00-00', '2024-02-31', '2024-00-01'), n",
    ],
    [
        "a TIME(3)",
        "PRIMARY KEY (a)",
        "SEC_TO_TIME((n - 700) * 3600.001)",
    ],
    [
        "a DATETIME(6)",
        "PRIMARY KEY (a)",
        "'2024-01-01' + INTERVAL n MICROSECOND",
    ],
    [
        "a TIMESTAMP(1) NOT NULL DEFAULT 0, b INT",
        "PRIMARY KEY (a, b)",
        "IF(n < 400, 0, FROM_UNIXTIME(n * 1000000.1)), n",
    ],
    [
        "a VARCHAR(40) CHARSET utf8mb4",
        "PRIMARY KEY (a)",
        "CONCAT(ELT(n % 5 + 1, 'é', 'E', '😀', '\\'', '\\\\'), n)",
    ],
    [
        "a VARCHAR(40) CHARSET latin1 COLLATE latin1_german2_ci",
        "PRIMARY KEY (a)",
        "CONCAT(ELT(n % 3 + 1, 'ß', 'ss', 'Ä'), n)",
    ],
    [
        "a CHAR(20) CHARSET utf16",
        "PRIMARY KEY (a)",
        "CONCAT(ELT(n % 2 + 1, 'z', '€'), n)",
    ],
    [
        "a VARCHAR(20) CHARSET sjis COLLATE sjis_bin",
        "PRIMARY KEY (a)",
        "CONCAT('表', n)",
    ],
    [
        "a BINARY(8)",
        "PRIMARY KEY (a)",
        "UNHEX(LEFT(SHA2(n, 224), 10))",
    ],
    [
        "a VARBINARY(20)",
        "PRIMARY KEY (a)",
        "CONCAT(CHAR(n DIV 10), REPEAT(CHAR(0), n % 10))",
    ],
    [
        "a TEXT",
        "PRIMARY KEY (a(10))",
        "CONCAT(n, REPEAT(' long', 300))",
    ],
    [
        "a ENUM('z', '2', 'a'), b INT",
        "PRIMARY KEY (a, b)",
        "n % 3 + 1, n",
    ],
    [
        "a SET('z', 'a', 'm'), b INT",
        "PRIMARY KEY (a, b)",
        "n % 8, n",
    ],
    ["a INT, b INT", "PRIMARY KEY (a DESC, b)", "n % 4, n"],
    [
        "a INT, b VARCHAR(9) NOT NULL",
        "UNIQUE (a), UNIQUE (b)",
        "NULL, n",
    ],
    ["`a``, ?` INT", "PRIMARY KEY (`a``, ?`)", "n"],
];
const ADDRESSES: &[[&str; 3]] = &[
    [
        "a UUID",
        "PRIMARY KEY (a)",
        "CONCAT(LEFT(MD5(n), 12), '1', MID(MD5(n), 14, 3), '8', RIGHT(MD5(n), 15))",
    ],
    ["a INET6", "PRIMARY KEY (a)", "UNHEX(MD5(n))"],
    ["a INET4", "PRIMARY KEY (a)", "INET_NTOA(n * 2000000)"],
];
const MARIADB: &[[&str; 3]] = &[
    ["a TEXT NOT NULL", "UNIQUE (a)", "LEFT(SHA2(n, 224), 40)"],
    [
        "a CHAR(10) COLLATE utf8mb4_nopad_bin",
        "PRIMARY KEY (a)",
        "CONCAT(LPAD((n + 2) DIV 3, 4, '0'), ELT(n % 3 + 1, '', '\t', '\n'))",
    ],
    ["a YEAR(2), b INT", "PRIMARY KEY (a, b)", "1970 + n % 99, n"],
];

#[test]
fn every_row_comes_once() {
    for version in Version::selected() {
        let server = Server::shared(version);
        let own = if version.is_mariadb() { MARIADB } else { &[] };
        let addresses = if version.has_address_types() {
            ADDRESSES
        } else {
            &[]
        };
        let cases = [ALL, own, addresses].concat();
        let mut sql = server.session();
        sql.execute(
            "CREATE DATABASE `d'` CHARSET utf8mb4; USE `d'`; SET sql_mode = 'ALLOW_INVALID_DATES'",
        );
        for (case, [columns, key, values]) in cases.iter().enumerate() {
            sql.execute(&format!(
                "CREATE TABLE `t``{case}` ({columns}, n INT, {key});
                 INSERT INTO `t``{case}` SELECT {values}, n FROM {}",
                numbers(ROWS)
            ));
        }
        let copy = |options: &[&str]| {
            Capture::new(&server, &[&["--snapshot"], options].concat()).changes()
        };
        let in_turn = copy(&["--snapshot-connections", "1"]);
        for (case, definition) in cases.iter().enumerate() {
            let table = format!("t`{case}");
            // Several connections share a table's key ranges only if no other small table waits.
            let at_once = copy(&[
                "--snapshot-connections",
                "3",
                "--include",
                &format!("*.{table}"),
            ]);
            for changes in [&in_turn, &at_once] {
                let rows: Vec<_> = changes
                    .iter()
                    .filter(|it| it["source"]["table"] == table)
                    .collect();
                let distinct: BTreeSet<_> =
                    rows.iter().map(|it| it["after"]["n"].as_u64()).collect();
                let counts = (rows.len() as u64, distinct.len() as u64);
                assert_eq!(counts, (ROWS, ROWS), "{definition:?} on {version}");
                assert_ne!(
                    rows[0]["txn"],
                    rows[rows.len() - 1]["txn"],
                    "it took one chunk"
                );
            }
        }
    }
}

#[test]
fn other_engines_partitions_and_empty_tables_are_copied() {
    for version in Version::selected() {
        let server = Server::shared(version);
        server.execute(
            "CREATE DATABASE d; USE d;
             CREATE TABLE none (id INT PRIMARY KEY);
             CREATE TABLE heap (id INT PRIMARY KEY) ENGINE = MEMORY;
             CREATE TABLE isam (id INT PRIMARY KEY) ENGINE = MyISAM;
             CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 3;
             CREATE VIEW seen AS SELECT * FROM isam",
        );
        for table in ["heap", "isam", "parts"] {
            server.execute(&format!(
                "INSERT INTO d.{table} SELECT n FROM {}",
                numbers(ROWS)
            ));
        }
        let changes = Capture::new(&server, &["--snapshot"]).changes();
        let ids: Vec<_> = changes
            .iter()
            .map(|it| it["after"]["id"].as_u64().unwrap())
            .collect();
        assert_eq!(ids, Vec::from_iter(1..=ROWS).repeat(3), "on {version}");
    }
}

#[test]
fn the_history_of_a_versioned_table_is_copied_as_it_was_streamed() {
    for version in Version::selected_where(Version::is_mariadb) {
        let server = Server::shared(version);
        let streamed = Capture::begin(&server, &[]);
        server.execute(
            "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT) WITH SYSTEM VERSIONING;
             INSERT INTO d.t VALUES (1, 1); UPDATE d.t SET v = 2",
        );
        let streamed = streamed.changes();
        let copied = Capture::new(&server, &["--snapshot"]).changes();
        let copied: Vec<_> = copied.iter().map(|it| &it["after"]).collect();
        assert_eq!(copied, [&streamed[4]["after"], &streamed[3]["after"]]);
    }
}
