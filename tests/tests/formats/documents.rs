//! MySQL's binary JSON and its partial updates, against `SELECT`.

use std::fs;

use binspool_tests::{Capture, Server, Version};
use serde_json::json;

use crate::{LAX, after_images, assert_same_text, captured};

/// Runs each statement, which must change the one row of `t`, and compares that row with its change.
fn check(server: &Server, prelude: &str, statements: &[String]) {
    let capture = Capture::begin(server, &[]);
    let mut sql = server.session();
    sql.execute(&format!(
        "{LAX} CREATE TABLE t (id INT PRIMARY KEY, a JSON, n INT, b JSON); {prelude}"
    ));
    let mut expected = Vec::new();
    for statement in statements {
        sql.execute(statement);
        expected.extend(sql.rows("SELECT a, b FROM t"));
    }
    capture.catch_up();
    let images = after_images(&capture);
    assert_eq!(images.len(), statements.len());
    let mut row = serde_json::Map::new();
    for ((image, expected), statement) in images.iter().zip(expected).zip(statements) {
        row.extend(image.as_object().unwrap().clone());
        for (name, expected) in ["a", "b"].into_iter().zip(expected) {
            let found = row.get(name).and_then(|value| value.as_str());
            assert_same_text(
                found.unwrap_or("NULL"),
                expected.as_deref().unwrap_or("NULL"),
                statement,
            );
        }
    }
}

/// An object of some megabytes.
const BIG: &str = r#"(
    SELECT CONCAT('{', GROUP_CONCAT('"key ', n, '": [', n, ', {"é": "', REPEAT('😀x', n % 50), '"}]'), '}')
    FROM (SELECT a.n * 1000 + b.n * 100 + c.n * 10 + d.n AS n FROM ten a, ten b, ten c, ten d) numbers)"#;
const FOR_BIG: &str = "SET group_concat_max_len = 100000000;
    CREATE VIEW ten AS SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4
    UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9;";

#[test]
fn documents_print_as_on_the_server() {
    let powers: Vec<_> = (-30..30)
        .flat_map(|power| {
            ["1", "-1.5", "1.2345678901234567"].map(|digits| format!("{digits}e{power}"))
        })
        .collect();
    let values = [
        format!("'[{}, 5e-324, 1.7976931348623157e308, 0.0]'", powers.join(",")),
        "'[32767, -32769, 65535, 2147483648, -9223372036854775808, 18446744073709551615]'".into(),
        "JSON_ARRAY(CAST(65535 AS UNSIGNED), CAST(4000000000 AS UNSIGNED), REPEAT('x', 70000), -40000)".into(),
        r#"JSON_OBJECT('', CONVERT(X'00011F7F225C2F080C0A0D09' USING utf8mb4), 'q"é', '😀')"#.into(),
        "JSON_ARRAY(0.00, -0.05, 12345678901234567890123456789012345.678901234567890123456789012345)".into(),
        "JSON_ARRAY(DATE'0001-01-01', TIME'-23:59:58.5', TIMESTAMP'9999-12-31 23:59:59.999999')".into(),
        "JSON_ARRAY(X'', X'CAFE', CAST(REPEAT('a', 57) AS BINARY), CAST(REPEAT('b', 130) AS BINARY))".into(),
        "CONCAT(REPEAT('[{\"a\":', 49), '[1]', REPEAT('}]', 49))".into(),
        "'null'".into(),
        "'\"text\"'".into(),
        BIG.into(),
    ];
    let mut statements = vec!["INSERT INTO t (id) VALUES (1)".to_owned()];
    statements.extend(values.map(|value| format!("UPDATE t SET a = {value}")));
    for version in Version::selected_where(Version::is_mysql8) {
        check(&Server::shared(version), FOR_BIG, &statements);
    }
}

#[test]
fn partial_updates_give_whole_documents() {
    let edits = [
        r#"a = JSON_SET(a, '$.l[last]', 7, '$.l[9]', 8, '$.new', JSON_OBJECT('k', 1), '$.new.z', 2)"#,
        r#"a = JSON_SET(a, '$."q\\"é\\n"', 6, '$."é"', 2.50, '$.""', NULL, '$.s[0]', 'five', '$."a.b[0]"', 1)"#,
        "a = JSON_REMOVE(a, '$.l[0]', '$.l[last]', '$.new.k'), b = JSON_ARRAY(1)",
        "a = JSON_SET(a, '$.s[1]', 5), b = JSON_SET(b, '$[0]', 2)",
        "a = JSON_SET(a, '$[0].l[0][0]', 5, '$.l[last-9]', 1, '$.l[last-1]', DATE'2024-02-29')",
        "a = JSON_REMOVE(a, '$[0].l[last][last]', '$[0].s[0]', '$[last].new'), n = 1",
        "a = JSON_REPLACE(a, '$.absent', 1), n = 2",
        "a = JSON_REPLACE(a, '$.pad', 'shorter'), b = NULL",
        &format!("b = {BIG}"),
        r#"b = JSON_SET(b, '$."key 5000"[1]."é"', 1, '$."key 77777"', REPEAT('y', 1200000), '$.a', 0)"#,
        r#"b = JSON_REMOVE(b, '$."key 0"', '$."key 9999"[0]')"#,
    ];
    let first = r#"JSON_OBJECT('l', JSON_ARRAY(1, 2, 3), 'pad', REPEAT('x', 900), 's', 4, 'é', 1)"#;
    let mut statements = vec![format!("INSERT INTO t (id, a) VALUES (1, {first})")];
    statements.extend(edits.map(|edit| format!("UPDATE t SET {edit}")));
    for version in Version::selected_where(Version::is_mysql8) {
        let server = Server::shared(version);
        let logged = |options: &str| {
            let start = server.position().offset;
            check(
                &server,
                &format!("{FOR_BIG} SET binlog_row_value_options = '{options}'"),
                &statements,
            );
            fs::metadata(&server.binlog_paths()[0]).unwrap().len() - start
        };
        assert!(
            logged("PARTIAL_JSON") < logged("") - 1_000_000,
            "the server logged no diffs"
        );
    }
}

#[test]
fn a_minimal_image_beside_partial_json_has_its_columns() {
    for version in Version::selected_where(Version::is_mysql8) {
        // The image lacks `a`, yet the bits that mark diffs count it.
        let script = format!(
            "{LAX} CREATE TABLE t (id INT PRIMARY KEY, a JSON, b JSON, n INT);
             INSERT INTO t VALUES (1, '1', JSON_ARRAY(1, REPEAT('x', 200)), 4);
             SET binlog_row_image = MINIMAL, binlog_row_value_options = PARTIAL_JSON;
             UPDATE t SET b = JSON_ARRAY(2), n = 5;"
        );
        let capture = captured(&Server::shared(version), script);
        assert_eq!(after_images(&capture)[1], json!({"b": "[2]", "n": 5}));
    }
}
