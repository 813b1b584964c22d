//! `diff` and `diff --repair`, while nothing else writes.

use std::fs;

use binspool_tests::{Capture, GTIDS_OFF, SearchNode, Server, Version};

use crate::kafka::broker;
use crate::search::node;
use crate::support::{any_version, differences, with_sinks};

const SHOP: &str = "CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
    CREATE TABLE orders (id INT PRIMARY KEY, total DECIMAL(9, 2), memo VARCHAR(20), secret INT);
    INSERT INTO orders VALUES (1, 1, 'a', 1), (2, 2, 'b', 2), (3, 3, 'c', 3), (4, 4, NULL, 4), (5, 5, 'e', 5), (7, 7, 'g', 7);
    CREATE TABLE pairs (code VARCHAR(9), raw VARBINARY(4), n FLOAT, PRIMARY KEY (code, raw));
    INSERT INTO pairs VALUES ('it''s', 0x00ff, 1), ('é', 0x27, 1.0000001);
    CREATE TABLE days (day DATETIME(3) PRIMARY KEY, n INT);
    INSERT INTO days VALUES ('2024-02-29 01:02:03.5', 1), ('2024-03-01', 2)";

/// What no binlog holds makes each copy differ in the same way.
const UNLOGGED: &str = "SET sql_log_bin = 0; USE shop;
    UPDATE orders SET total = 7.01 WHERE id = 7; UPDATE orders SET memo = 'A' WHERE id = 1; UPDATE orders SET memo = 'b ' WHERE id = 2;
    UPDATE orders SET memo = '' WHERE id = 4; UPDATE orders SET secret = 0; DELETE FROM orders WHERE id = 3; INSERT INTO orders VALUES (9, 9, 'i', 9);
    DELETE FROM pairs WHERE raw = 0x00ff; UPDATE pairs SET n = 1.0000002; UPDATE days SET n = 0 WHERE n = 1";

#[test]
fn each_kind_of_copy_shows_its_differences_by_bytes_and_gets_just_those_rows_again() {
    let (broker, node) = (broker(), node());
    let formats = ["json", "debezium", "canal", "maxwell", "nifi"];
    for (nth, format) in formats.into_iter().enumerate() {
        let version = Version::selected()[nth % Version::selected().len()];
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        source.execute(SHOP);
        let (name, topics) = (
            format!("diff{nth}"),
            format!("{}?format={format}", broker.url()),
        );
        let sinks = [target.sink_url(), node.url(), topics];
        let capture = Capture::begin(
            &source,
            &with_sinks(
                &[
                    "--snapshot",
                    "--name",
                    &name,
                    "--exclude-column",
                    "shop.orders.secret",
                ],
                &sinks,
            ),
        );
        let equal = capture.diff(&[]).success();
        assert_eq!(
            (
                &*equal.stdout,
                equal
                    .stderr
                    .matches("compared 10 rows of 3 tables: no differences")
                    .count()
            ),
            ("", 3),
            "{}",
            equal.stderr
        );

        source.execute(UNLOGGED);
        let diff = capture.diff(&[]);
        assert_eq!(diff.code, Some(3), "{}", diff.stderr);
        assert!(diff.stdout.contains(
            r#","db":"shop","table":"orders","key":{"id":7},"kind":"changed","columns":["total"]}"#
        ));
        for kind in ["mysql", "elasticsearch", "kafka"] {
            // Canal writes bytes as text, from which the key cannot be worked out.
            let raw = if (kind, format) == ("kafka", "canal") {
                r"\u0000ÿ"
            } else {
                "AP8="
            };
            let expected = [
                r#"days {"day":"2024-02-29T01:02:03.500"} changed ["n"]"#,
                r#"orders {"id":1} changed ["memo"]"#,
                r#"orders {"id":2} changed ["memo"]"#,
                r#"orders {"id":3} extra []"#,
                r#"orders {"id":4} changed ["memo"]"#,
                r#"orders {"id":7} changed ["total"]"#,
                r#"orders {"id":9} missing []"#,
                &format!(r#"pairs {{"code":"it's","raw":"{raw}"}} extra []"#),
                r#"pairs {"code":"é","raw":"Jw=="} changed ["n"]"#,
            ];
            assert_eq!(differences(&diff, kind), expected, "{kind} in {format}");
        }
        assert_eq!(capture.diff(&["shop.days"]).json().len(), 3);

        // Every other time, `diff` has to capture for itself.
        let run = (nth % 2 == 0).then(|| capture.start(&[]));
        let records = || {
            broker
                .dump(&format!("{name}.shop.orders"))
                .finish()
                .success()
                .stdout
                .lines()
                .count()
        };
        let before = (nth == 0).then(records);
        assert_eq!(capture.diff(&["--repair"]).success().json().len(), 27);
        assert_eq!(capture.diff(&[]).success().stdout, "");
        assert!(before.is_none_or(|before| records() == before + 6));
        assert_eq!(
            target.session().column("SELECT id FROM shop.orders"),
            ["1", "2", "4", "5", "7", "9"]
        );
        assert!(
            !capture.read(&[]).stdout.contains("7.01"),
            "a reader has got the repair"
        );
        drop(run);
    }
}

#[test]
fn tables_and_columns_that_differ_are_found_and_mended() {
    for version in Version::selected() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        source.execute(SHOP);
        source.execute("USE shop; CREATE TABLE bag (a INT, b TEXT); INSERT INTO bag VALUES (1, 'x'), (1, 'x'), (2, NULL); CREATE TABLE gone (id INT PRIMARY KEY);
            CREATE TABLE coded (code VARCHAR(9) PRIMARY KEY); INSERT INTO coded VALUES ('abc')");
        let capture = Capture::begin(
            &source,
            &[
                "--snapshot",
                "--sink",
                &format!("{}?rename=shop:copy", target.sink_url()),
            ],
        );
        target.execute("USE copy; DROP TABLE days; ALTER TABLE orders DROP memo, MODIFY total DECIMAL(12, 4), ADD own INT;
            INSERT INTO bag VALUES (1, 'x'), (1, 'x'); DELETE FROM bag WHERE a = 2; UPDATE coded SET code = 'ABC'; CREATE TABLE users_own (a INT)");
        source.execute("DROP TABLE shop.gone");
        let diff = capture
            .diff(&[])
            .failure(3, &["5 rows and 3 tables", "may only be behind"]);
        let expected = [
            "bag {} extra []",
            "bag {} extra []",
            "bag {} missing []",
            r#"coded {"code":"ABC"} extra []"#,
            r#"coded {"code":"abc"} missing []"#,
            "days null missing []",
            "gone null extra []",
            r#"orders null changed ["total","memo","own"]"#,
        ];
        assert_eq!(differences(&diff, "mysql"), expected, "{version}");
        target.execute("ALTER TABLE copy.orders DROP own, MODIFY total DECIMAL(9, 2)");
        capture.diff(&["--repair"]).success();
        assert_eq!(
            target.session().column("SELECT code FROM copy.coded"),
            ["abc"]
        );
        assert_eq!(
            target
                .session()
                .value("SELECT COUNT(memo) FROM copy.orders"),
            "5"
        );
    }
}

#[test]
fn no_type_raises_a_false_alarm() {
    let (broker, node) = (broker(), node());
    let (source, target) = (
        Server::shared(Version::Mysql84),
        Server::shared_target(any_version()),
    );
    let sinks = [
        target.sink_url(),
        node.url(),
        format!("{}?format=debezium", broker.url()),
    ];
    let capture = Capture::begin(
        &source,
        &with_sinks(&["--name", "alarms", "--snapshot"], &sinks),
    );
    for case in [
        "binary", "decimals", "enum_set", "geometry", "integers", "json", "strings", "temporal",
    ] {
        source.script(
            fs::read(format!("{}/cases/{case}_a.sql", env!("CARGO_MANIFEST_DIR"))).unwrap(),
        );
    }
    capture.catch_up();
    let diff = capture.diff(&[]);
    assert_eq!((diff.code, &*diff.stdout), (Some(0), ""), "{}", diff.stderr);
    assert!(!diff.stderr.contains("compared 0 rows"), "{}", diff.stderr);
}

#[test]
fn a_key_of_any_type_bounds_chunks_and_is_repaired() {
    let keys = [
        ("BIGINT UNSIGNED", "18446744073709551615 - n"),
        ("INT(9) ZEROFILL", "n"),
        ("DECIMAL(20, 3)", "(n - 700) / 8"),
        ("DOUBLE", "n / 7e0"),
        ("TIME(2)", "SEC_TO_TIME(n - 700.25)"),
        ("TIMESTAMP(6)", "FROM_UNIXTIME(n + 1e9 + 0.5)"),
        ("DATE", "'2000-01-01' + INTERVAL n DAY"),
        ("BIT(20)", "n"),
        ("CHAR(9) CHARSET latin1", "CONCAT('é', n)"),
        ("BINARY(6)", "n"),
    ];
    for version in Version::selected() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        source.execute(&format!(
            "CREATE DATABASE d; CREATE TABLE d.n (n INT PRIMARY KEY); INSERT INTO d.n VALUES {}",
            Vec::from_iter((1..1500).map(|n| format!("({n})"))).join(",")
        ));
        for (nth, (declared, value)) in keys.iter().enumerate() {
            source.execute(&format!("CREATE TABLE d.t{nth} (k {declared} NOT NULL, n INT, PRIMARY KEY (k)); INSERT INTO d.t{nth} SELECT {value}, n FROM d.n"));
        }
        let capture = Capture::begin(&source, &["--snapshot", "--sink", &target.sink_url()]);
        for nth in 0..keys.len() {
            source.execute(&format!("SET sql_log_bin = 0; DELETE FROM d.t{nth} WHERE n = 2; UPDATE d.t{nth} SET k = k, n = 0 WHERE n = 1400"));
        }
        let diff = capture.diff(&["--repair"]).success();
        assert_eq!(
            diff.json().len(),
            2 * keys.len(),
            "{version}: {}",
            diff.stdout
        );
        assert!(!diff.stderr.contains("copying"), "{}", diff.stderr);
        assert!(
            diff.stdout.contains(r#""key":{"k":"-87.250"}"#)
                && diff.stdout.contains(r#""key":{"k":"é2"}"#),
            "{}",
            diff.stdout
        );
    }
}

#[test]
fn what_cannot_be_compared_or_repaired_is_refused_with_the_reason() {
    let source = Server::start(Version::Mysql84, &GTIDS_OFF);
    let (target, capture) = (
        Server::shared_target(any_version()),
        Capture::new(&source, &[]),
    );
    let sink = format!("--sink={}", target.sink_url());
    capture
        .diff(&["--sink=stdout"])
        .failure(2, &["nothing to compare"]);
    capture.diff(&[&sink]).failure(2, &["holds no log"]);
    capture.catch_up();
    source.execute(SHOP);
    capture.run_to_end(&[&sink]).success();
    capture
        .diff(&[&sink, "shop.order"])
        .failure(2, &["shop.order"]);
    target.execute("DELETE FROM shop.orders WHERE id = 1");
    capture
        .diff(&[&sink, "--repair"])
        .failure(2, &["gtid_mode", "--snapshot-locks"]);
    assert_eq!(
        capture
            .diff(&[&sink, "--repair", "--snapshot-locks"])
            .success()
            .json()
            .len(),
        1
    );
    source.execute("SET sql_log_bin = 0; CREATE TABLE shop.unseen (a INT)");
    capture
        .diff(&[&sink])
        .failure(3, &["1 table could not be compared"]);
}
