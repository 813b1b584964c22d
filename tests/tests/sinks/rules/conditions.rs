//! `where` beside the server's own `WHERE`.

use std::collections::{BTreeMap, BTreeSet};

use binspool_tests::{Capture, Server, Version, announce, sized};
use fastrand::Rng;
use serde_json::Value;

use super::{Configured, section};

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "7",
    "100",
    "0.1",
    "0.10",
    "-0.1",
    "7.000",
    "1e2",
    "'7'",
    "9007199254740993",
    "9007199254740992",
];
const LARGE: &[&str] = &[
    "0",
    "7",
    "18446744073709551615",
    "18446744073709551614",
    "9007199254740993",
];
const DECIMALS: &[&str] = &[
    "0",
    "0.1",
    "-0.1",
    "7",
    "12345678901234567890123456789012.000000000000000000000000000001",
    "12345678901234567890123456789012",
    "-12345678901234567890123456789012.5",
];
const TEXTS: &[&str] = &[
    "''", "' '", "'a'", "'A'", "'a '", "'ab'", "'aB'", "'b'", "'B  '", "'Zed'", "'a1'", "'9'",
    "'draft'", "'DRAFT'",
];
const MARKED: &[&str] = &[
    "''", "'a'", "'A'", "'a '", "'a\\t'", "'a%'", "'a_b'", "'it''s'", "'é'", "'É'", "'😀'",
    "'a\\\\b'",
];
const MOMENTS: &[&str] = &[
    "'2024-02-29'",
    "'2024-02-29 00:00:00'",
    "'2024-02-29 10:00:00.5'",
    "'1999-12-31 23:59:59'",
    "'2024-03-01'",
];
const PATTERNS: &[&str] = &[
    "'%'",
    "''",
    "'a%'",
    "'%b'",
    "'_'",
    "'a_'",
    "'%a%b%'",
    "'A_%'",
    "'%_ '",
    "'a\\%'",
    "'a|_b' ESCAPE '|'",
    "'%%7'",
    "'2024%'",
    "'%é'",
];

/// Each with its type, its family and its values. Columns of one family are compared with each other too.
const COLUMNS: &[(&str, &str, u8, &[&str])] = &[
    ("i", "BIGINT", 1, NUMBERS),
    ("u", "BIGINT UNSIGNED", 1, LARGE),
    ("n", "DECIMAL(20,2)", 1, NUMBERS),
    ("wide", "DECIMAL(65,30)", 1, DECIMALS),
    ("f", "FLOAT", 2, NUMBERS),
    ("x", "DOUBLE", 2, NUMBERS),
    ("flags", "BIT(9)", 0, &["0", "1", "7", "300"]),
    ("y", "YEAR", 0, &["1901", "2024", "2155"]),
    ("s", "VARCHAR(20) CHARACTER SET utf8mb4", 3, TEXTS),
    ("s2", "VARCHAR(20) CHARACTER SET utf8mb4", 3, TEXTS),
    (
        "g",
        "VARCHAR(20) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci",
        0,
        TEXTS,
    ),
    ("c", "CHAR(8) CHARACTER SET latin1", 0, TEXTS),
    ("t", "TEXT CHARACTER SET utf16", 0, TEXTS),
    (
        "cs",
        "VARCHAR(20) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        0,
        MARKED,
    ),
    (
        "b",
        "VARBINARY(20)",
        0,
        &["''", "'a'", "'A'", "'a '", "x'00ff'", "0x61"],
    ),
    (
        "e",
        "ENUM('draft','paid','Sent') CHARACTER SET utf8mb4",
        0,
        &["'draft'", "'PAID'", "'sent'"],
    ),
    ("d", "DATE", 4, MOMENTS),
    ("dt", "DATETIME(6)", 4, MOMENTS),
    ("ts", "TIMESTAMP(1)", 4, MOMENTS),
    (
        "tm",
        "TIME(1)",
        0,
        &[
            "'00:00:00'",
            "'-00:00:00.5'",
            "'10:00:00'",
            "'838:59:59'",
            "'-100:00:00'",
        ],
    ),
];

fn pick<'a>(rng: &mut Rng, from: &[&'a str]) -> &'a str {
    from[rng.usize(..from.len())]
}

fn condition(rng: &mut Rng, depth: u8) -> String {
    let (name, _, family, values) = COLUMNS[rng.usize(..COLUMNS.len())];
    let (not, operator) = (
        pick(rng, &["", "NOT "]),
        pick(rng, &["=", "<>", "!=", "<", "<=", ">", ">=", "<=>"]),
    );
    let value = |rng: &mut Rng| {
        if rng.u8(..12) == 0 {
            "NULL"
        } else {
            pick(rng, values)
        }
    };
    // In a list, one constant with quotes or an exponent makes the server compare all as doubles.
    let member = |rng: &mut Rng| {
        Some(value(rng))
            .filter(|it| !(1..=2).contains(&family) || !it.contains(['e', '\'']))
            .unwrap_or("7")
    };
    match rng.u8(..if depth == 0 { 8 } else { 15 }) {
        0 => format!("{} {operator} {name}", value(rng)),
        1 => format!(
            "{name} {not}IN ({}, {}, {})",
            member(rng),
            member(rng),
            member(rng)
        ),
        2 => format!("{name} {not}BETWEEN {} AND {}", member(rng), member(rng)),
        3 => format!("{name} IS {not}NULL"),
        4 if ["s", "g", "cs", "b", "i", "n", "dt", "e"].contains(&name) => {
            format!("{name} {not}LIKE {}", pick(rng, PATTERNS))
        }
        5 if family != 0 => format!(
            "{name} {operator} {}",
            rng.choice(Vec::from_iter(COLUMNS.iter().filter(|it| it.2 == family)))
                .unwrap()
                .0
        ),
        4..=7 => format!("`{name}` {operator} {}", value(rng)),
        8 => format!("NOT {}", condition(rng, depth - 1)),
        9 => format!("NOT ({})", condition(rng, depth - 1)),
        _ => format!(
            "({} {} {})",
            condition(rng, depth - 1),
            pick(rng, &["AND", "OR", "or"]),
            condition(rng, depth - 1)
        ),
    }
}

fn values(rng: &mut Rng) -> Vec<&'static str> {
    COLUMNS
        .iter()
        .map(|it| {
            if rng.u8(..6) == 0 {
                "NULL"
            } else {
                pick(rng, it.3)
            }
        })
        .collect()
}

#[test]
fn a_feed_holds_the_rows_that_the_server_selects() {
    for (seed, version) in Version::selected().into_iter().enumerate() {
        let (mut rng, source, count) = (
            Rng::with_seed(seed as u64),
            Server::shared(version),
            sized(150, 3000),
        );
        let conditions: Vec<_> = (0..count)
            .map(|nth| condition(&mut rng, (nth % 4) as u8))
            .collect();
        let columns = String::from_iter(
            COLUMNS
                .iter()
                .map(|(name, kind, ..)| format!(", {name} {kind} NULL")),
        );
        let rows =
            Vec::from_iter((0..40).map(|id| format!("({id}, {})", values(&mut rng).join(", "))))
                .join(", ");
        let mut sql = source.session();
        sql.execute(&format!("SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = ''; CREATE DATABASE d; USE d; CREATE TABLE model (id INT PRIMARY KEY{columns}); INSERT INTO model VALUES {rows}"));
        let each = |statement: &str| {
            Vec::from_iter((0..count).map(|nth| statement.replace('@', &format!("t{nth}"))))
                .join(";")
        };
        sql.execute(&each(
            "CREATE TABLE @ LIKE model; INSERT INTO @ SELECT * FROM model WHERE id < 20",
        ));
        let rules = conditions
            .iter()
            .enumerate()
            .map(|(nth, it)| format!("match = 'd.t{nth}'\nwhere = {}", Value::from(&**it)));
        let configured = Configured(Capture::new(
            &source,
            &["--snapshot", "--exclude", "d.model"],
        ));
        let mut changes = configured
            .write(&section("out", "stdout", &Vec::from_iter(rules)))
            .run()
            .success()
            .json();
        sql.execute(&each("INSERT INTO @ SELECT * FROM model WHERE id >= 20"));
        for round in 0..6 {
            let set = COLUMNS
                .iter()
                .zip(values(&mut rng))
                .filter(|_| rng.bool())
                .map(|(it, value)| format!(", {} = {value}", it.0));
            let update = format!(
                "UPDATE @ SET id = id + {}{} WHERE id % 7 = {round}",
                round / 4 * 700,
                String::from_iter(set)
            );
            sql.execute(&format!(
                "BEGIN; {}; COMMIT",
                each(&format!("{update}; DELETE FROM @ WHERE id % 23 = {round}"))
            ));
        }
        changes.extend(configured.run().success().json());

        let mut held = BTreeMap::<String, BTreeSet<i64>>::new();
        for (nth, change) in changes.iter().enumerate() {
            let ends = changes
                .get(nth + 1)
                .is_none_or(|next| next["txn"] != change["txn"]);
            assert_eq!(change["last"], ends, "{change}");
            let ids = held
                .entry(
                    change["source"]["table"]
                        .as_str()
                        .unwrap_or_default()
                        .into(),
                )
                .or_default();
            assert!(
                change["before"]["id"]
                    .as_i64()
                    .is_none_or(|id| ids.remove(&id)),
                "{change}"
            );
            assert!(
                change["after"]["id"]
                    .as_i64()
                    .is_none_or(|id| ids.insert(id)),
                "{change}"
            );
        }
        let mut selective = 0;
        let differing = conditions
            .iter()
            .enumerate()
            .filter_map(|(nth, condition)| {
                let expected = BTreeSet::from_iter(
                    sql.column(&format!("SELECT id FROM t{nth} WHERE {condition}"))
                        .iter()
                        .map(|it| it.parse().unwrap()),
                );
                let found = held.remove(&format!("t{nth}")).unwrap_or_default();
                selective += usize::from((1..25).contains(&expected.len()));
                (found != expected)
                    .then(|| format!("{condition}: {} rows, not {}", found.len(), expected.len()))
            });
        assert_eq!(Vec::from_iter(differing), [""; 0], "on {version}");
        assert!(selective > count / 3, "{selective}");
        announce(&format!(
            "{version}: {count} conditions select as the server does"
        ));
    }
}

#[test]
fn a_row_that_the_binlog_has_in_part_stops_the_sink() {
    let source = Server::shared(crate::support::any_version());
    source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, tenant INT, v INT); INSERT INTO d.t VALUES (1, 7, 0)");
    let configured = Configured(Capture::begin(&source, &[]));
    source.execute("SET binlog_row_image = MINIMAL; UPDATE d.t SET v = 1");
    let run = configured
        .write(&section(
            "out",
            "stdout",
            &["match = 'd.t'\nwhere = 'tenant = 7'"],
        ))
        .run();
    assert_eq!(
        run.failure(3, &["lacks the column `tenant`", "binlog_row_image"])
            .stdout,
        ""
    );
}

#[test]
fn edits_of_a_document_pass_the_rules() {
    for version in Version::selected_where(Version::is_mysql8) {
        let source = Server::shared(version);
        source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, gone JSON, secret JSON, tenant INT, doc JSON);
            SET @j = JSON_OBJECT('a', 1, 'pad', REPEAT('x', 200)); INSERT INTO d.t VALUES (1, @j, @j, 7, @j), (2, @j, @j, 0, @j)");
        let configured = Configured(Capture::begin(&source, &[]));
        source.execute("SET binlog_row_value_options = PARTIAL_JSON;
            UPDATE d.t SET tenant = 7, gone = JSON_SET(gone, '$.a', 2), secret = JSON_SET(secret, '$.a', 3), doc = JSON_SET(doc, '$.a', 4)");
        let rule = "match = 'd.t'\nwhere = 'tenant = 7'\nexclude-columns = 'gone'\nmask = { secret = 'hash' }";
        let changes = configured
            .write(&section("out", "stdout", &[rule]))
            .run()
            .success()
            .json();
        let hash = source.session().value(&format!(
            "SELECT {} FROM d.t LIMIT 1",
            super::hmac("secret")
        ));
        let after = |id| serde_json::json!({"id": id, "secret": hash, "tenant": 7, "doc": format!(r#"{{"a": 4, "pad": "{}"}}"#, "x".repeat(200))});
        let found = Vec::from_iter(
            changes
                .iter()
                .map(|it| (it["op"].as_str().unwrap(), it["after"].clone())),
        );
        assert_eq!(found, [("u", after(1)), ("c", after(2))]);
    }
}
