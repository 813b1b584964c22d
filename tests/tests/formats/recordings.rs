//! Whole outputs, byte for byte.

use std::{env, fs};

use binspool_tests::{Server, Version};

use crate::{assert_same_text, captured, cases};

/// Replaces each of these fields, whose values hold no comma or brace, with `replacement(name)`.
fn rewrite(text: &str, names: &[&str], replacement: fn(&str) -> String) -> String {
    names.iter().fold(text.to_owned(), |text, name| {
        let opening = format!(",\"{name}\":");
        let mut parts = text.split(&opening);
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |done, part| {
            done + &replacement(name) + &part[part.find([',', '}']).unwrap()..]
        })
    })
}

fn as_recorded(output: &str) -> String {
    let unrecorded = [
        "ts_ms",
        "ts_us",
        "ts_ns",
        "server_id",
        "gtid",
        "file",
        "pos",
        "thread",
    ];
    // Debezium gives tables one topic whose names differ only in letters that Kafka lacks.
    let output = output.replace("odd_name__-5d70896e4605cfb4", "odd_name__");
    let rows = output
        .split_inclusive('\n')
        .filter(|line| !line.starts_with(r#"{"topic":"golden","#));
    rows.map(
        |line| match line.rsplit_once(r#""source":{"version":"3.6.3.Final","#) {
            Some((images, rest)) => format!(
                "{images}\"source\":{{{}",
                rewrite(rest, &unrecorded, |_| String::new())
            ),
            None => line.to_owned(),
        },
    )
    .collect()
}

#[test]
fn debezium_equals_every_recording() {
    let files = fs::read_dir(cases())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let scripts: Vec<_> = files
        .filter(|path| path.to_str().unwrap().ends_with("_a.sql"))
        .collect();
    assert_eq!(scripts.len(), 12);
    let server = Server::shared(Version::Mysql84);
    for script in scripts {
        let capture = captured(&server, fs::read(&script).unwrap());
        for (decimal, extension) in [("precise", "jsonl"), ("string", "decimal-string.jsonl")] {
            let recording = fs::read_to_string(script.with_extension(extension))
                .or_else(|_| fs::read_to_string(script.with_extension("jsonl")));
            let options = [
                "--format=debezium",
                "--keyed",
                "--name=golden",
                "--decimal",
                decimal,
            ];
            let found = as_recorded(&capture.read(&options).stdout);
            assert_same_text(
                &found,
                &recording.unwrap(),
                &format!("{script:?}, {decimal}"),
            );
        }
    }
}

#[test]
fn every_format_equals_its_pinned_output() {
    let server = Server::shared(Version::Mysql84);
    let capture = captured(&server, fs::read(cases().join("pinned.sql")).unwrap());
    for format in ["json", "debezium", "canal", "maxwell", "nifi"] {
        let output = capture.read(&["--format", format, "--keyed"]).stdout;
        let mut varying = vec!["gtid", "txn", "xid", "table_id", "pos", "binlog_position"];
        varying.extend((format == "canal").then_some("id"));
        let found = rewrite(&output, &varying, |name| format!(",\"{name}\":\"*\""));
        let path = cases().join(format!("pinned.{format}.jsonl"));
        if env::var_os("UPDATE_PINNED").is_some() {
            fs::write(&path, &found).unwrap();
        }
        assert_same_text(&found, &fs::read_to_string(path).unwrap(), format);
    }
}

#[test]
fn unkeyed_debezium_and_maxwell_hold_rows_alone() {
    let server = Server::shared(Version::Mysql84);
    let capture = captured(&server, fs::read(cases().join("pinned.sql")).unwrap());
    for (format, field, expected) in [
        ("debezium", "op", "ccccuudcd"),
        ("maxwell", "type", "iiiiuuud"),
    ] {
        let records = capture.read(&["--format", format]).json();
        let initials: String = records
            .iter()
            .map(|record| &record[field].as_str().unwrap()[..1])
            .collect();
        assert_eq!(initials, expected);
    }
}

#[test]
fn nifi_gives_ddl_without_a_default_database_an_empty_one() {
    for version in Version::selected() {
        let capture = captured(
            &Server::shared(version),
            "CREATE DATABASE d; CREATE TABLE d.t (n INT)",
        );
        let events = capture.read(&["--format", "nifi"]).json();
        assert_eq!(events[0]["database"], "", "{events:?}");
    }
}
