//! Types, names, and what PostgreSQL cannot hold.

use binspool_tests::Version;

use super::Pair;
use crate::support::{any_version, sink_status};

/// The source's type, a literal, and the target's type and text. `%` stands for U+FDD0.
const TYPES: &[[&str; 4]] = &[
    ["BOOL", "-128", "smallint", "-128"],
    ["TINYINT UNSIGNED", "255", "smallint", "255"],
    ["SMALLINT", "-32768", "smallint", "-32768"],
    ["SMALLINT UNSIGNED", "65535", "integer", "65535"],
    ["MEDIUMINT UNSIGNED", "16777215", "integer", "16777215"],
    ["INT", "-2147483648", "integer", "-2147483648"],
    ["INT UNSIGNED", "4294967295", "bigint", "4294967295"],
    [
        "BIGINT",
        "-9223372036854775808",
        "bigint",
        "-9223372036854775808",
    ],
    [
        "BIGINT UNSIGNED",
        "18446744073709551615",
        "numeric(20,0)",
        "18446744073709551615",
    ],
    ["DECIMAL(9,5)", "-0.00001", "numeric(9,5)", "-0.00001"],
    [
        "DECIMAL(12,2)",
        "100000000",
        "numeric(12,2)",
        "100000000.00",
    ],
    ["DECIMAL(4,4)", "0", "numeric(4,4)", "0.0000"],
    [
        "DECIMAL(65,30)",
        "-12345678901234567890123456789012345.000000000100000000020000000003",
        "numeric(65,30)",
        "-12345678901234567890123456789012345.000000000100000000020000000003",
    ],
    ["FLOAT", "1.1", "real", "1.1"],
    [
        "DOUBLE",
        "-1.7976931348623157e308",
        "double precision",
        "-1.7976931348623157e+308",
    ],
    ["BIT(1)", "b'1'", "smallint", "1"],
    [
        "BIT(64)",
        "0xffffffffffffffff",
        "numeric(20,0)",
        "18446744073709551615",
    ],
    ["YEAR", "2155", "smallint", "2155"],
    ["DATE", "'9999-12-31'", "date", "9999-12-31"],
    ["DATE", "'0000-01-01'", "date", "0001-01-01 BC"],
    ["DATE", "'0000-00-00'", "date", "-infinity"],
    ["DATE", "'0000-00-01'", "date", "10000-01-02"],
    ["DATE", "'2024-02-30'", "date", "12305-07-14"],
    [
        "TIME(6)",
        "'-838:59:58.999999'",
        "interval",
        "-838:59:58.999999",
    ],
    [
        "DATETIME(3)",
        "'1000-02-28 23:59:59.001'",
        "timestamp without time zone",
        "1000-02-28 23:59:59.001",
    ],
    [
        "DATETIME",
        "'0000-00-00 00:00:00'",
        "timestamp without time zone",
        "-infinity",
    ],
    [
        "DATETIME",
        "'0000-00-00 00:00:01'",
        "timestamp without time zone",
        "10000-01-01 00:00:01",
    ],
    [
        "TIMESTAMP(6) NULL",
        "'2038-01-19 03:14:07.999999'",
        "timestamp with time zone",
        "2038-01-19 03:14:07.999999+00",
    ],
    [
        "TIMESTAMP NULL",
        "'0000-00-00 00:00:00'",
        "timestamp with time zone",
        "-infinity",
    ],
    ["CHAR(5)", "'a  '", "text", "a"],
    ["VARCHAR(9)", r"'😀''\\ '", "text", r"😀'\ "],
    ["VARCHAR(9)", "_utf8mb4 x'6100efb790'", "text", "a%00%%"],
    ["VARCHAR(9) CHARSET latin1", "'é€'", "text", "é€"],
    ["VARCHAR(9) CHARSET utf16", "'é😀'", "text", "é😀"],
    [
        "VARCHAR(9) CHARSET cp932",
        "_cp932 x'fbfceee0'",
        "text",
        "髙%EE%E0",
    ],
    ["TEXT", "''", "text", ""],
    ["ENUM('a', 'é')", "'é'", "text", "é"],
    ["SET('a', 'b', 'c')", "'a,c'", "text", "a,c"],
    ["BINARY(3)", "x'01'", "bytea", r"\x010000"],
    ["VARBINARY(3)", "x'00ff'", "bytea", r"\x00ff"],
    ["LONGBLOB", "'a'", "bytea", r"\x61"],
    [
        "POINT",
        "POINT(1, 2)",
        "bytea",
        r"\x000000000101000000000000000000f03f0000000000000040",
    ],
];
const MYSQL_TYPES: &[[&str; 4]] = &[[
    "JSON",
    r#"'{"b":[1.0,"\\u0000"],"a":null}'"#,
    "json",
    r#"{"a": null, "b": [1.0, "\u0000"]}"#,
]];
const MARIADB_TYPES: &[[&str; 4]] = &[
    ["JSON", "'{\"b\":1}'", "text", "{\"b\":1}"],
    ["TEXT COMPRESSED", "REPEAT('a', 3)", "text", "aaa"],
];
const ADDRESS_TYPES: &[[&str; 4]] = &[
    [
        "UUID",
        "'123e4567-e89b-12d3-a456-426614174000'",
        "uuid",
        "123e4567-e89b-12d3-a456-426614174000",
    ],
    ["INET4", "'192.0.2.0'", "inet", "192.0.2.0"],
    ["INET6", "'2001:db8::1'", "inet", "2001:db8::1"],
];
const VECTOR_TYPES: &[[&str; 4]] = &[["VECTOR(1)", "x'0000803f'", "bytea", r"\x0000803f"]];
const LAX: &str = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';";

#[test]
fn every_type_arrives_by_the_binlog_by_a_copy_and_as_a_default() {
    for version in Version::selected() {
        let pair = Pair::new(version);
        let mut types = [
            TYPES,
            if version.is_mysql() {
                MYSQL_TYPES
            } else {
                MARIADB_TYPES
            },
        ]
        .concat();
        types.extend(ADDRESS_TYPES.iter().filter(|_| version.has_address_types()));
        types.extend(
            VECTOR_TYPES
                .iter()
                .filter(|_| ["mariadb-11.8", "mysql-9.6"].contains(&version.name())),
        );
        let each = |part: &dyn Fn(usize, &[&str; 4]) -> String| {
            Vec::from_iter(types.iter().enumerate().map(|(nth, it)| part(nth, it))).join(", ")
        };
        let (columns, values) = (
            each(&|nth, it| format!("c{nth} {}", it[0])),
            each(&|_, it| it[1].into()),
        );
        pair.follow(&format!(
            "{LAX} CREATE DATABASE d CHARSET utf8mb4; USE d; CREATE TABLE t ({columns}, id INT PRIMARY KEY); CREATE TABLE bag ({columns});
             INSERT INTO t VALUES ({values}, 1); INSERT INTO t (id) VALUES (2);
             INSERT INTO bag VALUES ({values}), ({values}); INSERT INTO bag VALUES (); DELETE FROM bag WHERE c0 IS NOT NULL LIMIT 1"
        ));
        let texts = Vec::from_iter(types.iter().map(|it| Some(it[3].replace('%', "\u{fdd0}"))));
        let select = |table: &str| {
            pair.target.rows(&format!(
                "SELECT {} FROM d.{table} ORDER BY c0",
                each(&|nth, _| format!("c{nth}"))
            ))
        };
        let expected = [texts.clone(), vec![None; types.len()]];
        assert_eq!(
            [select("t"), select("bag")],
            [expected.clone(), expected.clone()]
        );
        let declared = pair.lines(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'd.bag'::regclass AND attnum > 0 ORDER BY attnum",
        );
        assert_eq!(declared, Vec::from_iter(types.iter().map(|it| it[2])));
        // Eight values in each of three rows.
        assert_eq!(sink_status(&pair.capture, "postgres")["changed_values"], 24);
        pair.require_equal();

        pair.target.execute("DROP TABLE d.t");
        pair.capture.catch_up();
        assert_eq!(select("t"), expected);

        // The rest take no literal as a default, or one that the sink leaves to a copy.
        types.truncate(TYPES.len());
        types.retain(|it| {
            !["TEXT", "LONGBLOB", "POINT", "TIMESTAMP(6) NULL"].contains(&it[0])
                && !it[1].starts_with('_')
        });
        let added = types
            .iter()
            .enumerate()
            .map(|(nth, it)| format!("ADD c{nth} {} DEFAULT {}", it[0], it[1]));
        pair.follow(&format!(
            "{LAX} USE d; CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1); ALTER TABLE u {};
             SET binlog_row_image = MINIMAL; INSERT INTO u (id) VALUES (2)",
            Vec::from_iter(added).join(", ")
        ));
        for row in pair.target.rows("SELECT * FROM d.u") {
            assert_eq!(
                row[1..],
                Vec::from_iter(types.iter().map(|it| Some(it[3].to_owned())))
            );
        }
        pair.require_equal();
    }
}

#[test]
fn no_two_keys_and_no_two_names_become_one() {
    let pair = Pair::new(any_version());
    let long = "é".repeat(32);
    pair.follow(&format!(
        r#"{LAX} CREATE DATABASE pg_shop CHARSET utf8mb4; USE pg_shop;
        CREATE TABLE {long}a ({long}a INT PRIMARY KEY, {long}b INT, ctid INT, `a"; --` INT); CREATE TABLE {long}b LIKE {long}a;
        INSERT INTO {long}a VALUES (1, 2, 3, 4); INSERT INTO {long}b VALUES (5, 6, 7, 8); UPDATE {long}b SET ctid = 9;
        CREATE DATABASE d CHARSET utf8mb4; USE d;
        CREATE TABLE days (k DATE PRIMARY KEY); INSERT INTO days VALUES ('0000-00-00'), ('2024-00-00'), ('2024-02-00'), ('2024-02-30'), ('2024-03-01');
        CREATE TABLE texts (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY); INSERT INTO texts VALUES (x'6100'), (x'61efb7903030'), ('a0'), (x'610062');
        CREATE TABLE bytes (k VARCHAR(9) CHARSET cp1250 COLLATE cp1250_bin PRIMARY KEY); INSERT INTO bytes VALUES ('?'), (_cp1250 x'81'), (_cp1250 x'83');
        CREATE TABLE labels (k ENUM('', 'a') PRIMARY KEY); INSERT INTO labels VALUES (''), ('a'), ('none');
        CREATE TABLE long_keys (k VARCHAR(3072) CHARSET latin1 PRIMARY KEY, v INT, w TEXT, KEY (w(10)));
        INSERT INTO long_keys SELECT CONCAT(REPEAT('é', 3000), k), 0, REPEAT(SHA2(k, 512), 99) FROM days;
        UPDATE long_keys SET v = 1; DELETE FROM long_keys WHERE k LIKE '%-00'"#
    ));
    let counts = ["days", "texts", "bytes", "labels", "long_keys WHERE v = 1"]
        .map(|it| format!("(SELECT count(*) FROM d.{it})"));
    assert_eq!(
        pair.lines(&format!("SELECT {}", counts.join(", "))),
        ["5|4|3|3|2"]
    );
    let tables = pair.lines(
        "SELECT format('%I.%I', schema_name, table_name) FROM _binspool.owners WHERE source_db = 'pg_shop' ORDER BY source_table",
    );
    let rows = Vec::from_iter(
        tables
            .iter()
            .flat_map(|it| pair.lines(&format!("SELECT * FROM {it}"))),
    );
    assert_eq!(rows, ["1|2|3|4", "5|6|9|8"]);
    pair.require_equal();
}
