//! Records with schemas, through Kafka Connect's JDBC sink into PostgreSQL.

use binspool_tests::{Capture, JdbcSink, Postgres, Server, Version, announce};

use crate::kafka::broker;

/// Each column's definition and value, and its text in MySQL and in PostgreSQL, where `{}` is its name.
const COLUMNS: [[&str; 4]; 17] = [
    ["TINYINT UNSIGNED", "i % 256", "{}", "{}"],
    ["INT UNSIGNED NOT NULL", "4294967295 - i", "{}", "{}"],
    ["BIGINT", "-9223372036854775807 + i", "{}", "{}"],
    ["BIGINT UNSIGNED", "18446744073709551615 - i", "{}", "{}"],
    ["BOOL", "i % 2", "{}", "{}::int"],
    ["DECIMAL(30, 4)", "i * -12345678901234567.0001", "{}", "{}"],
    [
        "FLOAT",
        "i / 4",
        "CAST({} AS DECIMAL(9, 2))",
        "{}::numeric(9, 2)",
    ],
    [
        "DOUBLE",
        "i / 8",
        "CAST({} AS DECIMAL(9, 3))",
        "{}::numeric(9, 3)",
    ],
    [
        "VARCHAR(40) DEFAULT 'unset'",
        "IF(i % 7, CONCAT('Zoë \"😀\" ', i), NULL)",
        "{}",
        "{}",
    ],
    [
        "BLOB",
        "UNHEX(MD5(i))",
        "LOWER(HEX({}))",
        "encode({}, 'hex')",
    ],
    ["DATE", "'1969-01-01' + INTERVAL i DAY", "{}", "{}"],
    [
        "TIME(6)",
        "SEC_TO_TIME(i + 0.000001)",
        "{}",
        "to_char({}, 'HH24:MI:SS.US')",
    ],
    [
        "DATETIME(3)",
        "'2024-02-29 13:14:15.123' + INTERVAL i HOUR",
        "{}",
        "to_char({}, 'YYYY-MM-DD HH24:MI:SS.MS')",
    ],
    [
        "TIMESTAMP(6) NULL",
        "FROM_UNIXTIME(1700000000.000001 + i)",
        "UNIX_TIMESTAMP({})",
        "extract(epoch FROM {})",
    ],
    ["YEAR", "1901 + i % 200", "{}", "{}"],
    ["ENUM('s', 'm')", "1 + i % 2", "{}", "{}"],
    ["JSON", "JSON_OBJECT('n', i)", "{}", "{}::jsonb"],
];

#[test]
#[ignore = "it fetches Kafka Connect and PostgreSQL; run scripts/test-connect"]
fn the_jdbc_sink_keeps_postgresql_equal_to_the_source() {
    let (broker, server, target) = (
        broker(),
        Server::shared(Version::Mysql84),
        Postgres::start(&[]),
    );
    let listed = |part: usize| {
        let named = |(nth, column): (usize, &[&str; 4])| match part {
            0 => format!("c{nth} {}", column[0]),
            _ => column[part].replace("{}", &format!("c{nth}")),
        };
        Vec::from_iter(COLUMNS.iter().enumerate().map(named)).join(", ")
    };
    let insert = |from: u32| {
        let numbers = format!(
            "WITH RECURSIVE n (i) AS (SELECT {from} UNION ALL SELECT i + 1 FROM n WHERE i < {from} + 499)"
        );
        server.execute(&format!(
            "INSERT INTO shop.t {numbers} SELECT i, {} FROM n",
            listed(1)
        ));
    };
    let captures = [("whole", "false"), ("flat", "true")].map(|(name, is_flat)| {
        let sink = format!("{}?flat={is_flat}", broker.url());
        let options = [
            "--format=debezium",
            "--schemas",
            "--bigint-unsigned=precise",
            "--sink",
            &sink,
            "--name",
            name,
        ];
        Capture::begin(&server, &options)
    });
    let connect = JdbcSink::start(&broker, r"(whole|flat)\.shop\..*", &target);
    let wait_until_equal = |added: &str| {
        let expected = server.session().rows(&format!(
            "SELECT id, {}{added} FROM shop.t ORDER BY id",
            listed(2)
        ));
        for (capture, name) in captures.iter().zip(["whole", "flat"]) {
            capture.catch_up();
            let query = format!(
                "SELECT id, {}{added} FROM {name}_shop_t ORDER BY id",
                listed(3)
            );
            connect
                .process
                .wait_for("PostgreSQL to equal the source", || {
                    let log = connect.process.stderr();
                    assert!(!log.contains("unrecoverable"), "{log}");
                    target.try_rows(&query).is_ok_and(|rows| rows == expected)
                });
        }
        announce(&format!(
            "PostgreSQL has the source's {} rows",
            expected.len()
        ));
    };
    server.execute(&format!(
        "CREATE DATABASE shop CHARSET utf8mb4; CREATE TABLE shop.t (id INT PRIMARY KEY, {})",
        listed(0)
    ));
    insert(1);
    wait_until_equal("");

    insert(501);
    server.execute(
        "USE shop; UPDATE t SET c5 = c5 + 1, c8 = IF(c8 IS NULL, 'new', NULL) WHERE id % 3 = 0;
         UPDATE t SET id = id + 5000 WHERE id % 5 = 0; DELETE FROM t WHERE id % 11 = 0",
    );
    wait_until_equal("");

    server.execute("USE shop; ALTER TABLE t ADD note TEXT, ADD n INT NOT NULL DEFAULT 9; UPDATE t SET note = 'x', n = id WHERE id < 100");
    wait_until_equal(", note, n");

    server.execute("USE shop; TRUNCATE t; INSERT INTO t (id, c1) VALUES (1, 1)");
    wait_until_equal(", note, n");
}
