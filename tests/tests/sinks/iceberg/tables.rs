//! What becomes of types, DDL and large changes.

use binspool_tests::{
    Capture, IcebergReader, Server, Version, Warehouse, announce, sized, workload,
};
use serde_json::Value;

use super::Lake;
use crate::support::{any_version, wide_server, wide_version};

/// A type, its Arrow type, and values with what a reader gets.
type TypeCase = (
    &'static str,
    &'static str,
    [(&'static str, &'static str); 2],
);

const TYPES: &[TypeCase] = &[
    ("TINYINT", "int32", [("-128", "-128"), ("127", "127")]),
    (
        "MEDIUMINT UNSIGNED",
        "int32",
        [("0", "0"), ("16777215", "16777215")],
    ),
    (
        "INT UNSIGNED",
        "int64",
        [("0", "0"), ("4294967295", "4294967295")],
    ),
    (
        "BIGINT",
        "int64",
        [("-9223372036854775808", "-9223372036854775808"), ("7", "7")],
    ),
    (
        "BIGINT UNSIGNED",
        "decimal128(20, 0)",
        [("0", "0"), ("18446744073709551615", "18446744073709551615")],
    ),
    ("BIT(9)", "int64", [("0", "0"), ("511", "511")]),
    (
        "BIT(64)",
        "decimal128(20, 0)",
        [("1", "1"), ("18446744073709551615", "18446744073709551615")],
    ),
    ("YEAR", "int32", [("0", "0"), ("2155", "2155")]),
    ("FLOAT", "float", [("-1.5", "-1.5"), ("0.25", "0.25")]),
    ("DOUBLE", "double", [("1e308", "1e+308"), ("0.1", "0.1")]),
    (
        "DECIMAL(9, 2)",
        "decimal128(9, 2)",
        [("-9999999.99", "-9999999.99"), ("0.1", "0.10")],
    ),
    (
        "DECIMAL(18, 0)",
        "decimal128(18, 0)",
        [("-999999999999999999", "-999999999999999999"), ("1", "1")],
    ),
    (
        "DECIMAL(38, 30)",
        "decimal128(38, 30)",
        [
            (
                "-99999999.000000000000000000000000000001",
                "-99999999.000000000000000000000000000001",
            ),
            ("1", "1.000000000000000000000000000000"),
        ],
    ),
    (
        "DECIMAL(41, 2)",
        "string",
        [
            (
                "-100000000000000000000000000000000000000.5",
                "-100000000000000000000000000000000000000.50",
            ),
            ("0", "0.00"),
        ],
    ),
    (
        "DATE",
        "date32[day]",
        [("'1969-12-31'", "-1"), ("'9999-12-31'", "2932896")],
    ),
    (
        "DATE",
        "date32[day]",
        [("'0000-00-00'", "-719529"), ("'0000-01-00'", "-719561")],
    ),
    (
        "DATETIME(6)",
        "timestamp[us]",
        [
            ("'1970-01-01 00:00:01.000002'", "1000002"),
            ("'0000-00-00'", "-62167305600000000"),
        ],
    ),
    (
        "DATETIME",
        "timestamp[us]",
        [("'1969-12-31 23:59:59'", "-1000000"), ("'1970-01-01'", "0")],
    ),
    (
        "TIMESTAMP(3) NULL",
        "timestamp[us, tz=UTC]",
        [
            ("'1970-01-02 00:00:00.5'", "86400500000"),
            ("'0000-00-00'", "-62167305600000000"),
        ],
    ),
    (
        "TIME(1)",
        "int64",
        [
            ("'-838:59:58.5'", "-3020398500000"),
            ("'00:00:01'", "1000000"),
        ],
    ),
    (
        "CHAR(3) CHARACTER SET latin1",
        "string",
        [("'é '", "é"), ("''", "")],
    ),
    (
        "VARCHAR(9)",
        "string",
        [(r"'a\0😀 '", "a\0😀 "), ("'x'", "x")],
    ),
    ("ENUM('a', 'b')", "string", [("'b'", "b"), ("'a'", "a")]),
    ("SET('a', 'b')", "string", [("'b,a'", "a,b"), ("''", "")]),
    (
        "BINARY(3)",
        "binary",
        [("x'ff'", "FF0000"), ("x'010203'", "010203")],
    ),
    ("VARBINARY(3)", "binary", [("x'00ff'", "00FF"), ("''", "")]),
];
/// These take no literal as their default.
const LARGE_TYPES: &[TypeCase] = &[
    (
        "JSON",
        "string",
        [
            (r#"'{"a": [1, "é"]}'"#, r#"{"a": [1, "é"]}"#),
            ("'null'", "null"),
        ],
    ),
    ("LONGBLOB", "binary", [("x'00'", "00"), ("''", "")]),
    (
        "POINT",
        "binary",
        [
            (
                "POINT(0, 0)",
                "00000000010100000000000000000000000000000000000000",
            ),
            (
                "POINT(0, 2)",
                "00000000010100000000000000000000000000000000000040",
            ),
        ],
    ),
];

/// Each value comes by snapshot, by insert, through a partial update and as a new column's default.
pub fn check_types(
    version: Version,
    warehouse: &Warehouse,
    parameters: &str,
    readers: &mut [IcebergReader],
) {
    let (source, all) = (Server::shared(version), [TYPES, LARGE_TYPES].concat());
    let mut sql = source.session();
    let columns = String::from_iter(
        all.iter()
            .enumerate()
            .map(|(nth, it)| format!(", c{nth} {}", it.0)),
    );
    let insert = |id: usize| {
        format!(
            "INSERT INTO t VALUES ({id}, 0{})",
            String::from_iter(all.iter().map(|it| format!(", {}", it.2[id % 2].0)))
        )
    };
    sql.execute(&format!("SET sql_mode = '', time_zone = '+00:00'; CREATE DATABASE types CHARACTER SET utf8mb4; USE types; CREATE TABLE t (id INT PRIMARY KEY, n INT{columns})"));
    sql.execute(&format!("{}; {}; INSERT INTO t (id) VALUES (4); CREATE TABLE added (id INT PRIMARY KEY); INSERT INTO added VALUES (0)", insert(0), insert(1)));
    let capture = Capture::begin(
        &source,
        &[
            "--snapshot",
            "--name=types",
            "--sink",
            &warehouse.url(parameters),
        ],
    );
    sql.execute(&format!(
        "{}; {}; SET binlog_row_image = MINIMAL; UPDATE t SET n = 1 WHERE id < 2",
        insert(2),
        insert(3)
    ));
    for (nth, (kind, _, values)) in (0..).zip(
        TYPES
            .iter()
            .flat_map(|it| it.2.map(|value| (it.0, it.1, value))),
    ) {
        sql.execute(&format!(
            "ALTER TABLE added ADD c{nth} {kind} DEFAULT {}",
            values.0
        ));
        // The copy that one column calls for would hide the wrong constant of an earlier one.
        if nth % 4 == 3 {
            capture.catch_up();
            let added = readers[0].read("types.added").unwrap();
            let expected = TYPES
                .iter()
                .flat_map(|it| it.2)
                .map(|it| Some(it.1.to_owned()))
                .take(nth + 1);
            assert_eq!(added.rows[0][1..], Vec::from_iter(expected));
        }
    }
    capture.catch_up();
    assert_eq!(capture.diff(&[]).success().stdout, "");
    for reader in readers {
        let mut table = reader.read("types.t").unwrap();
        table.rows.sort();
        for (nth, (kind, arrow, values)) in all.iter().enumerate() {
            let cells = Vec::from_iter(table.rows.iter().map(|row| row[nth + 2].as_deref()));
            let [first, second] = values.map(|it| Some(it.1));
            assert_eq!(
                cells,
                [first, second, first, second, None],
                "{kind} in {}",
                reader.engine
            );
            assert_eq!(
                table.columns[nth + 2]
                    .1
                    .replace("large_", "")
                    .replace("Etc/", ""),
                *arrow,
                "{kind} in {}",
                reader.engine
            );
        }
    }
}

#[test]
fn every_type_keeps_its_values() {
    for version in Version::selected() {
        let warehouse = Warehouse::directory();
        check_types(
            version,
            &warehouse,
            "",
            &mut [warehouse.reader("pyiceberg")],
        );
    }
}

fn fields(metadata: &Value) -> Vec<String> {
    let schema = metadata["schemas"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["schema-id"] == metadata["current-schema-id"])
        .unwrap();
    let field = |it: &Value| {
        format!(
            "{} {} {}",
            it["id"],
            it["name"].as_str().unwrap(),
            it["type"].as_str().unwrap()
        )
    };
    schema["fields"]
        .as_array()
        .unwrap()
        .iter()
        .map(field)
        .collect()
}

#[test]
fn field_ids_follow_ddl_and_no_table_is_copied_again_for_it() {
    let mut lake = Lake::new(
        any_version(),
        "CREATE TABLE t (id INT PRIMARY KEY, a DECIMAL(5, 2), b INT, u INT UNSIGNED); INSERT INTO t VALUES (1, 1.5, 2, 3), (2, 2.5, 3, 4)",
        "",
    );
    let files = |lake: &Lake| {
        std::fs::read_dir(lake.warehouse.folder("d.t").join("data"))
            .unwrap()
            .count()
    };
    let mut said = lake.apply("ALTER TABLE t MODIFY id BIGINT, CHANGE a `a b` DECIMAL(20, 2), DROP b; ALTER TABLE t ADD b INT FIRST");
    assert_eq!(
        fields(&lake.warehouse.metadata("d.t").unwrap()),
        ["5 b int", "1 id long", "2 a b decimal(20, 2)", "4 u long"]
    );
    assert_eq!(files(&lake), 1);
    lake.require_equal(&["t"]);

    let uuid = lake.warehouse.metadata("d.t").unwrap()["table-uuid"].clone();
    said += &lake.apply(
        "ALTER TABLE t MODIFY u BIGINT UNSIGNED, ADD c VARCHAR(9) NOT NULL DEFAULT 'x'; DELETE FROM t WHERE id = 1;
         CREATE TABLE `../n` LIKE t; INSERT INTO `../n` SELECT * FROM t; INSERT INTO `../n` (id) VALUES (9);
         RENAME TABLE t TO old, `../n` TO t; UPDATE t SET b = 7; ALTER TABLE old DROP PRIMARY KEY; UPDATE old SET b = 1",
    );
    lake.require_equal(&["t", "old"]);
    assert_eq!(lake.warehouse.metadata("d.t").unwrap()["table-uuid"], uuid);
    assert!(
        !said.contains("not whole")
            && lake
                .capture
                .read(&[])
                .json()
                .iter()
                .all(|it| it["op"] != "copy_begin"),
        "{said}"
    );

    lake.apply("DROP TABLE old; TRUNCATE t");
    lake.require_equal(&["t"]);
    assert_eq!(
        std::fs::read_dir(lake.warehouse.folder("d"))
            .unwrap()
            .count(),
        1
    );
    assert_eq!(
        std::fs::read_dir(lake.warehouse.folder(""))
            .unwrap()
            .count(),
        2
    );
}

#[test]
fn cascades_reach_every_level_without_a_copy() {
    let mut lake = Lake::new(
        Version::selected()[0],
        "CREATE TABLE parent (code VARCHAR(9) PRIMARY KEY);
         CREATE TABLE child (code VARCHAR(9), n INT UNIQUE, PRIMARY KEY (code, n), FOREIGN KEY (code) REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE bag (n INT, memo TEXT, FOREIGN KEY (n) REFERENCES child (n) ON DELETE SET NULL);
         CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
         INSERT INTO parent VALUES ('a'), ('b'); INSERT INTO child VALUES ('A', 1), ('a', 2), ('b', 3);
         INSERT INTO bag VALUES (1, 'x'), (1, 'x'), (3, 'y'); INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, NULL)",
        "version=3",
    );
    let mut said = lake.apply("UPDATE parent SET code = 'c' WHERE code = 'a'; INSERT INTO child VALUES ('c', 4); UPDATE parent SET code = 'C' WHERE code = 'c'");
    lake.require_equal(&["child"]);
    said += &lake.apply("DELETE FROM parent WHERE code = 'c'; DELETE FROM bag WHERE n IS NULL LIMIT 1; DELETE FROM tree WHERE id = 1");
    lake.require_equal(&["parent", "child", "bag", "tree"]);
    assert!(!said.contains("not whole"), "{said}");
}

#[test]
fn commits_keep_files_and_snapshots_few() {
    for version in [2, 3] {
        let rows = Vec::from_iter((0..400).map(|id| format!("({id}, 0)"))).join(",");
        let mut lake = Lake::new(
            any_version(),
            &format!("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES {rows}"),
            &format!("commit-interval=0s&snapshots=4&version={version}"),
        );
        let (run, mut sql) = (lake.capture.start(&[]), lake.source.session());
        let sequence = || {
            lake.warehouse
                .metadata("d.t")
                .map(|it| it["last-sequence-number"].clone())
        };
        for id in 0..30 {
            let before = sequence();
            sql.execute(&format!("UPDATE d.t SET n = n + 1 WHERE id IN ({id}, 399)"));
            run.wait_for("a commit", || {
                sequence().is_some_and(|it| Some(it) != before)
            });
        }
        run.terminate().success();
        lake.require_equal(&["t"]);
        let metadata = lake.warehouse.metadata("d.t").unwrap();
        let summary = &metadata["snapshots"][3]["summary"];
        assert!(
            metadata["snapshots"][4].is_null()
                && summary["total-data-files"]
                    .as_str()
                    .unwrap()
                    .parse::<u8>()
                    .unwrap()
                    <= 4,
            "{summary}"
        );
        let count = |folder: &str| {
            std::fs::read_dir(lake.warehouse.folder(folder))
                .unwrap()
                .count()
        };
        let counts = [
            "d.t/data",
            "d.t/metadata",
            "binspool_sinks.binspool/metadata",
        ]
        .map(count);
        assert!(counts.iter().all(|&it| it <= 26), "{counts:?}");
    }
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    let ((source, rows), warehouse) = (wide_server(wide_version(), &[]), Warehouse::directory());
    let capture = Capture::new(
        &source,
        &[
            "--snapshot",
            "--include",
            "bench.wide",
            "--include",
            "bench.big_blob",
            "--sink",
            &warehouse.url(""),
        ],
    );
    let blob = format!(
        "INSERT INTO bench.big_blob VALUES (1, REPEAT('x', {}))",
        sized(1 << 20, 20 << 20)
    );
    for (what, sql) in [
        ("a snapshot", "DO 0"),
        ("an update", workload::WIDE_UPDATE),
        ("a large cell beside a table", &blob),
    ] {
        source.script(sql);
        let began = std::time::Instant::now();
        let peak = capture
            .spawn("run", &["--until", "end"])
            .measured()
            .finish()
            .success()
            .usage()
            .peak_mib();
        announce(&format!(
            "iceberg: {what} of {rows} rows took {:.1?} and {peak:.1} MiB",
            began.elapsed()
        ));
        assert!(peak < 256.0, "{peak} MiB");
    }
    assert_eq!(capture.diff(&[]).success().stdout, "");
    let snapshots = warehouse.metadata("bench.wide").unwrap()["snapshots"].take();
    assert_eq!(
        snapshots.as_array().unwrap().last().unwrap()["summary"]["total-records"],
        rows.to_string()
    );
}

#[test]
fn a_key_that_is_no_text_stops_the_sink() {
    let mut lake = Lake::new(
        any_version(),
        "CREATE TABLE t (code VARCHAR(9) CHARACTER SET cp1250 PRIMARY KEY); INSERT INTO t VALUES ('a?')",
        "",
    );
    lake.source
        .execute("SET sql_mode = ''; INSERT INTO d.t VALUES (_cp1250 x'6181')");
    lake.capture
        .run_to_end(&[])
        .failure(3, &["`code`", "no text"]);
    assert_eq!(
        lake.reader.read("d.t").unwrap().rows,
        [[Some("a?".to_owned())]]
    );
}
