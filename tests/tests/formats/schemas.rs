//! `--schemas` and `--flat`, beside Debezium's recordings.

use std::collections::BTreeSet;
use std::fs;

use binspool_tests::{Capture, Server, Version};
use serde_json::{Value, json};

use crate::{assert_same_text, captured, cases};

const KEYED: [&str; 4] = ["--format=debezium", "--keyed", "--name=golden", "--schemas"];

/// Takes out each column's default, which only the Kafka sink knows.
fn without_defaults(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.split_once(r#","default":"#) {
        kept += before;
        text = &rest[rest.find(r#","field":"#).unwrap()..];
        if text.starts_with(r#","field":"snapshot""#) {
            kept += r#","default":"false""#;
        }
    }
    kept + text
}

/// The text of a key's or a value's schema, and what follows its payload's name.
fn schema_of(text: &str) -> (&str, &str) {
    match text.strip_prefix(r#"{"schema":"#) {
        Some(rest) => rest.split_once(r#","payload":"#).unwrap(),
        None => ("null", text),
    }
}

#[test]
fn schemas_equal_debeziums_and_leave_the_payloads_as_they_are() {
    let files = fs::read_dir(cases()).unwrap().map(|it| it.unwrap().path());
    let scripts = files
        .filter(|it| it.to_str().unwrap().ends_with("_a.sql") || it.ends_with("more_types.sql"));
    let (server, mut found) = (Server::shared(Version::Mysql84), BTreeSet::new());
    for script in scripts {
        let capture = captured(&server, fs::read(&script).unwrap());
        let output = capture.read(&KEYED);
        let payloads = output.json().into_iter().map(|it| {
            json!({"topic": it["topic"], "key": it["key"]["payload"], "value": it["value"]["payload"]})
        });
        assert!(payloads.eq(capture.read(&KEYED[..3]).json()), "{script:?}");
        for line in output.stdout.split_terminator('\n') {
            let (key, rest) = schema_of(line.split_once(r#","key":"#).unwrap().1);
            if let Some(at) = rest.find(r#"{"schema":"#) {
                found.insert(format!(
                    r#"{{"key":{key},"value":{}}}"#,
                    schema_of(&rest[at..]).0
                ));
            }
        }
    }
    // Debezium skips truncates.
    found.retain(|it| !it.contains(r#""name":"golden.Envelope""#));
    let recorded = without_defaults(&fs::read_to_string(cases().join("schemas.jsonl")).unwrap());
    // Debezium takes a `REAL` for a float, and the server for a double.
    let real = |kind| format!(r#"{{"type":"{kind}","optional":true,"field":"r"}}"#);
    let recorded = recorded.replace(&real("float"), &real("double"));
    let recorded: BTreeSet<_> = recorded.lines().collect();
    for (found, recorded) in found.iter().zip(&recorded) {
        assert_same_text(found, recorded, "a schema");
    }
    assert_eq!(found.len(), recorded.len());
}

#[test]
fn flat_records_equal_debeziums() {
    let server = Server::shared(Version::Mysql84);
    let capture = captured(&server, fs::read(cases().join("more_types.sql")).unwrap());
    let rows = |options: &[&str]| {
        let output = capture
            .read(&[&KEYED[..], &["--flat"], options].concat())
            .stdout;
        let rows = output
            .lines()
            .filter(|it| !it.starts_with(r#"{"topic":"golden","#));
        rows.map(String::from).collect::<Vec<_>>()
    };
    let recorded = |name: &str| without_defaults(&fs::read_to_string(cases().join(name)).unwrap());

    // Debezium's converter gives the delete's tombstone a schema, so that it is no longer a tombstone.
    let expected = recorded("more_types.flat.jsonl");
    let expected = format!(
        "{},\"value\":null}}",
        expected.rsplit_once(",\"value\":").unwrap().0
    );
    let found = rows(&["--decimal=string", "--bigint-unsigned=precise"]);
    assert_same_text(&found.join("\n"), &expected, "with tombstones");

    // Debezium's router names the schemas after the topic, and an odd name gets no digest there.
    let found = rows(&["--no-tombstones", "--topic=all"]).join("\n") + "\n";
    let odd = found
        .split('"')
        .find(|it| it.ends_with(".Key") && it.contains("odd"))
        .unwrap();
    let odd = odd.trim_end_matches(".Key");
    let found = (found.replace(&format!("{odd}."), "all."))
        .replace("golden.more_types.defaults.", "all.")
        .replace(odd, "golden.more_types.2_odd-names");
    assert_same_text(
        &found,
        &recorded("more_types.flat-shared.jsonl"),
        "without tombstones",
    );

    let unkeyed = capture.read(&["--format=debezium", "--flat"]).json();
    assert_eq!(
        unkeyed[2],
        json!({"1st": 1, "a-b": 2, "größe": 3, "__deleted": "true"})
    );
}

#[test]
fn rows_that_a_reader_would_mistake_are_refused() {
    for version in Version::selected() {
        let server = Server::shared(version);
        let capture = captured(
            &server,
            "CREATE DATABASE d; USE d;
             CREATE TABLE wide (id BIGINT UNSIGNED PRIMARY KEY); INSERT INTO wide VALUES (1), (18446744073709551615);
             CREATE TABLE bag (n INT); INSERT INTO bag VALUES (1); DELETE FROM bag;
             CREATE TABLE part (id INT PRIMARY KEY, a INT, b INT); INSERT INTO part VALUES (1, 2, 3);
             SET binlog_row_image = MINIMAL; UPDATE part SET a = 4",
        );
        let read = |table: &str, options: &[&str]| {
            let common = ["--format=debezium", "--keyed", "--include", table];
            capture.spawn("read", &[&common, options].concat()).finish()
        };
        read("d.wide", &["--schemas"]).failure(3, &["d.wide.id", "--bigint-unsigned precise"]);
        let precise = read("d.wide", &["--schemas", "--bigint-unsigned=precise"]).success();
        let last: Value = precise.json().pop().unwrap();
        assert_eq!(last["key"]["payload"]["id"], "AP//////////");
        read("d.bag", &["--flat"]).failure(3, &["d.bag has no key", "--no-tombstones"]);
        read("d.bag", &["--flat", "--no-tombstones"]).success();
        for option in ["--schemas", "--flat"] {
            read("d.part", &[option]).failure(3, &["d.part.", "binlog_row_image=FULL"]);
        }
    }
}

#[test]
fn options_that_cannot_work_together_are_refused() {
    let capture = Capture::from_source("mysql://u@127.0.0.1:1", &[]);
    let read = |options: &[&str]| capture.spawn("read", options).finish();
    read(&["--schemas"]).failure(2, &["schemas", "--format debezium"]);
    read(&["--flat", "--format=canal"]).failure(2, &["flat", "--format debezium"]);
    read(&["--format=avro"]).failure(2, &["kafka://"]);
    read(&["--topic={tabel}"]).failure(2, &["{table}"]);
    for (sink, word) in [
        ("stdout?format=avro", "kafka://"),
        ("stdout?schemas=true", "debezium"),
        ("stdout?tombstones=never", "tombstones"),
        ("kafka://127.0.0.1:1?format=avro", "schema-registry"),
        (
            "kafka://127.0.0.1:1?schema-registry=http://127.0.0.1:1",
            "avro",
        ),
        (
            "kafka://127.0.0.1:1?format=avro&schema-registry=127.0.0.1:1",
            "https://",
        ),
        (
            "kafka://127.0.0.1:1?format=avro&schema-registry=http://u:secret%40127.0.0.1:1",
            "password-file",
        ),
        (
            "kafka://127.0.0.1:1?format=avro&schema-registry=http://127.0.0.1:1&schema-registry.ssl-mode=required",
            "contradict",
        ),
        (
            "kafka://127.0.0.1:1?format=avro&schema-registry=http://127.0.0.1:1&schema-registry.password=secret",
            "unknown parameter",
        ),
    ] {
        let refusal = capture.run_to_end(&["--sink", sink]).failure(2, &[word]);
        assert!(!refusal.stderr.contains("secret"), "{}", refusal.stderr);
    }
}
