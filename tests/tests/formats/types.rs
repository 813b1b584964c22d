//! Edge values of each type, against `SELECT`.

use std::fmt::Write;

use binspool_tests::{Server, Version};
use serde_json::json;

use crate::{LAX, after_images, as_text, captured};

/// A column's type, the expression that gives `json`'s text for its value `v`, and its values.
struct Case(String, &'static str, &'static [&'static str]);

const BASE64: &str = r"REPLACE(TO_BASE64(v), '\n', '')";

fn check(server: &Server, prelude: &str, cases: &[Case]) {
    let mut script = format!("{LAX} {prelude}");
    for (table, Case(declared, _, values)) in cases.iter().enumerate() {
        let rows = values.join("), (");
        writeln!(
            script,
            "CREATE TABLE t{table} (id SERIAL, v {declared} NULL); INSERT INTO t{table} (v) VALUES ({rows}), (NULL);"
        )
        .unwrap();
    }
    let mut images = after_images(&captured(server, script)).into_iter();
    let mut sql = server.session();
    for (table, Case(declared, expression, values)) in cases.iter().enumerate() {
        let expected = sql.rows(&format!("SELECT {expression} FROM d.t{table} ORDER BY id"));
        let found: Vec<_> = images
            .by_ref()
            .take(values.len() + 1)
            .map(|image| as_text(&image["v"]))
            .collect();
        assert_eq!(found, expected.concat(), "{declared}");
    }
    assert_eq!(images.next(), None);
}

fn temporal_cases() -> Vec<Case> {
    let times = &[
        "'-838:59:59'",
        "'838:59:59.999999'",
        "0",
        "'-00:00:00.000001'",
        "'-00:00:00.5'",
        "'-00:00:01.123456'",
        "'99:59:59.010203'",
        "'-100:00:00.9'",
    ];
    let moments = &[
        "0",
        "'0000-01-01'",
        "'1970-01-01 00:00:00.5'",
        "'1970-01-01 00:00:01'",
        "'2024-02-29 23:59:58.123456'",
        "'2021-02-31 01:02:03.000001'",
        "'2020-00-00'",
        "'2038-01-19 03:14:07.4'",
        "'9999-12-31 23:59:59.499999'",
    ];
    let with_digits = |digits| {
        [
            Case(format!("TIME({digits})"), "v", times),
            Case(
                format!("DATETIME({digits})"),
                "REPLACE(v, ' ', 'T')",
                moments,
            ),
            Case(
                format!("TIMESTAMP({digits})"),
                "CONCAT(REPLACE(v, ' ', 'T'), 'Z')",
                moments,
            ),
        ]
    };
    let mut cases: Vec<_> = (0..=6).flat_map(with_digits).collect();
    cases.push(Case("DATE".into(), "v", moments));
    cases
}

#[test]
fn numbers_times_and_strings() {
    let numbers = &[
        "0",
        "1",
        "-1",
        "99999999",
        "100000000",
        "-0.000000000000000000000000000001",
        "1e70",
        "-1e70",
        "1000000000000000001.000000001",
        "-12345678901234567890123456789012345.678901234567890123456789012345",
    ];
    let strings = &["''", "' a  '", "'é\"\\\\\\0'", "REPEAT('ü', 255)"];
    let mut cases = temporal_cases();
    for integer in ["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"] {
        cases.extend(["", "UNSIGNED"].map(|sign| Case(format!("{integer} {sign}"), "v", numbers)));
    }
    for size in [
        "1,0", "1,1", "9,0", "9,9", "10,1", "18,9", "19,0", "27,3", "30,30", "65,0", "65,30",
    ] {
        cases.push(Case(format!("DECIMAL({size})"), "v", numbers));
    }
    for charset in ["latin1", "utf8mb4", "ucs2", "utf16le", "utf32", "gbk"] {
        let kinds = [
            "CHAR(5)",
            "CHAR(255)",
            "VARCHAR(300)",
            "TINYTEXT",
            "MEDIUMTEXT",
        ];
        cases.extend(kinds.map(|kind| Case(format!("{kind} CHARSET {charset}"), "v", strings)));
    }
    let bytes = &["''", "X'00'", "X'0100'", "X'FF2020'", "REPEAT(X'FE', 255)"];
    cases.extend(
        ["BINARY(3)", "BINARY(255)", "VARBINARY(256)", "LONGBLOB"]
            .map(|kind| Case(kind.into(), BASE64, bytes)),
    );
    cases.extend(
        [1, 8, 9, 63, 64]
            .map(|bits| Case(format!("BIT({bits})"), "v + 0", &["0", "1", "258", "~0"])),
    );
    cases.push(Case("YEAR".into(), "v + 0", &["0", "1901", "2155"]));
    cases.push(Case(
        "ENUM('', 'é', 'a\"b') CHARSET latin1".into(),
        "v",
        &["0", "1", "2", "3"],
    ));
    cases.push(Case(
        "SET('', 'a', 'b')".into(),
        "v",
        &["0", "1", "3", "6", "7"],
    ));
    cases.push(Case("SET('a', '', 'b')".into(), "v", &["2", "3", "6", "7"]));
    for version in Version::selected() {
        check(
            &Server::shared(version),
            "SET sql_mode = CONCAT(@@sql_mode, ',PAD_CHAR_TO_FULL_LENGTH');",
            &cases,
        );
    }
}

#[test]
fn mariadb_old_temporal_formats() {
    for version in Version::selected_where(Version::is_mariadb) {
        let server = Server::start(version, &["--mysql56-temporal-format=OFF"]);
        check(&server, "", &temporal_cases());
    }
}

#[test]
fn mariadb_addresses() {
    let inet6 = &[
        "'::'",
        "'::1'",
        "'1::'",
        "'::1.2.3.4'",
        "'::0.0.1.0'",
        "'::ffff:1.2.3.0'",
        "'1:0:2:3:4:5:6:7'",
        "'1:0:0:2:0:0:3:4'",
        "'1:0:0:2:0:0:0:4'",
        "'1:2:3:4:5:6:7:0'",
        "'0:2:3:4:5:6:7:8'",
        "'a:b:c:d:e:f:abcd:ffff'",
    ];
    let uuids = &[
        "'00000000-0000-0000-0000-000000000000'",
        "'123e4567-e89b-12d3-a456-426655440000'",
        "'f81d4fae-7dec-41d0-a765-00a0c91e6bf6'",
    ];
    let cases = [
        Case("INET6".into(), "v", inet6),
        Case(
            "INET4".into(),
            "v",
            &["'0.0.0.0'", "'10.0.0.0'", "'255.1.2.3'"],
        ),
        Case("UUID".into(), "v", uuids),
    ];
    for version in Version::selected_where(Version::has_address_types) {
        check(&Server::shared(version), "", &cases);
    }
}

#[test]
fn mariadb_json_and_compressed_columns() {
    let contents = &[
        "''",
        "'short'",
        "REPEAT('é\"', 100)",
        "REPEAT(MD5(1), 9000)",
    ];
    let cases = [
        Case("JSON".into(), "v", &[r#"'{"a":  1}'"#]),
        Case(
            "VARCHAR(255) COMPRESSED CHARSET latin1".into(),
            "v",
            contents,
        ),
        Case("LONGTEXT COMPRESSED CHARSET utf16".into(), "v", contents),
        Case("MEDIUMBLOB COMPRESSED".into(), BASE64, contents),
    ];
    for version in Version::selected_where(Version::is_mariadb) {
        for wrapped in ["ON", "OFF"] {
            check(
                &Server::shared(version),
                &format!("SET column_compression_zlib_wrap = {wrapped};"),
                &cases,
            );
        }
    }
}

#[test]
fn vectors_are_arrays() {
    for version in Version::selected_where(|version| version == Version::Mysql96) {
        let script = format!(
            "{LAX} CREATE TABLE t (v VECTOR(3)); INSERT INTO t VALUES (TO_VECTOR('[1.1,-2,0]'))"
        );
        let images = after_images(&captured(&Server::shared(version), script));
        assert_eq!(images, [json!({"v": [1.1, -2.0, 0.0]})]);
    }
}
