//! The recipe in `deploy/flink.sql`, from the source through Kafka and Flink into Kudu, and its advice on types and joins.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::ChildStdout;

use binspool_tests::{Broker, Capture, JavaProject, Process, Server, Version};

use crate::kafka::broker;
use crate::support::any_version;

const RECIPE: &str = include_str!("../../../deploy/flink.sql");
const JSON_OPTIONS: &str =
    "'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601'";
/// Each of binspool's formats that Flink reads, with Flink's options for it.
const FORMATS: [(&str, &str); 3] = [
    ("json", JSON_OPTIONS),
    ("canal", "'canal-json'"),
    ("maxwell", "'maxwell-json'"),
];
const JAVA_OPTIONS: [&str; 4] = [
    "-Xmx2g",
    "-Duser.timezone=UTC",
    "-Dfile.encoding=UTF-8",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];

#[test]
#[ignore = "it fetches Flink and Kudu; run scripts/test-flink"]
fn kudu_ends_equal_to_the_source_in_each_format_that_flink_reads() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let mut sql = server.session();
    sql.execute(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE orders (id BIGINT PRIMARY KEY, customer VARCHAR(40), total DECIMAL(12, 2), placed DATETIME(3))",
    );
    let mut insert = |ids: std::ops::Range<u32>| {
        let row = |id| {
            format!(
                "({id}, IF({id} % 7, 'Zoë \"{id}\"', NULL), {id} / 4, '2024-02-29 13:14:15.123' + INTERVAL {id} HOUR)"
            )
        };
        sql.execute(&format!(
            "INSERT INTO orders VALUES {}",
            ids.map(row).collect::<Vec<_>>().join(",")
        ));
    };
    insert(0..500);
    let captures = FORMATS.map(|(format, options)| {
        let flags = [
            "--snapshot",
            "--sink",
            &broker.url(),
            "--name",
            format,
            "--format",
            format,
        ];
        let capture = Capture::begin(&server, &flags);
        assert!(RECIPE.contains(JSON_OPTIONS));
        let script = (RECIPE.replace(JSON_OPTIONS, options))
            .replace("kafka:9092", &broker.address())
            .replace("shop.shop.orders", &format!("{format}.shop.orders"));
        fs::write(capture.scratch().join(format), script).unwrap();
        (capture.scratch().join(format), capture)
    });
    let mut command = JavaProject::new("flink").command(&JAVA_OPTIONS, "Job.java");
    let mut job = Process::spawn(command.args(captures.iter().map(|(script, _)| script)));
    let mut lines = job.stdout().lines();
    let mut wait_until_equal = || {
        let expected = server.session().column(
            "SELECT CONCAT_WS(',', id, IFNULL(customer, 'null'), total, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', placed))
             FROM shop.orders ORDER BY id",
        );
        let (expected, mut are_equal) = (expected.join(";"), BTreeMap::new());
        job.wait_for("Kudu to equal the source", || {
            let line = lines.next().and_then(Result::ok).unwrap_or_default();
            let (table, rows) = line.split_once(' ').unwrap_or_default();
            are_equal.insert(table.to_owned(), rows == expected);
            FORMATS
                .iter()
                .all(|(format, _)| are_equal.get(*format) == Some(&true))
        });
    };
    wait_until_equal();

    insert(500..1000);
    server.execute(
        "USE shop; UPDATE orders SET total = total + 1, customer = IF(customer IS NULL, 'new', NULL) WHERE id % 3 = 0;
         UPDATE orders SET id = id + 5000 WHERE id % 5 = 0; DELETE FROM orders WHERE id % 11 = 0;
         ALTER TABLE orders ADD note TEXT; UPDATE orders SET total = -total WHERE id < 100",
    );
    for (_, capture) in &captures {
        capture.catch_up();
    }
    wait_until_equal();
    // Its closed output ends it, and Kudu with it.
    drop(lines);
    job.finish().success();
}

/// A MySQL type, and two of its values.
type SourceColumn = (&'static str, [&'static str; 2]);
/// The formats for which the page advises a Flink type, that type, and the two values as Java prints them.
type Reading = (&'static str, &'static str, [&'static str; 2]);

const ALL: &str = "json canal maxwell";
#[rustfmt::skip]
const TYPES: &[(SourceColumn, &[Reading])] = &[
    (("TINYINT", ["-128", "127"]), &[(ALL, "TINYINT", ["-128", "127"])]),
    (("TINYINT UNSIGNED", ["0", "255"]), &[(ALL, "SMALLINT", ["0", "255"])]),
    (("SMALLINT", ["-32768", "32767"]), &[(ALL, "SMALLINT", ["-32768", "32767"])]),
    (("SMALLINT UNSIGNED", ["0", "65535"]), &[(ALL, "INT", ["0", "65535"])]),
    (("MEDIUMINT UNSIGNED", ["0", "16777215"]), &[(ALL, "INT", ["0", "16777215"])]),
    (("INT", ["-2147483648", "2147483647"]), &[(ALL, "INT", ["-2147483648", "2147483647"])]),
    (("INT UNSIGNED", ["0", "4294967295"]), &[(ALL, "BIGINT", ["0", "4294967295"])]),
    (("BIGINT", ["-9223372036854775808", "~0 >> 1"]), &[(ALL, "BIGINT", ["-9223372036854775808", "9223372036854775807"])]),
    (("BIGINT UNSIGNED", ["0", "~0"]), &[(ALL, "DECIMAL(20, 0)", ["0", "18446744073709551615"])]),
    // The page warns of the second.
    (("BOOL", ["FALSE", "TRUE"]), &[(ALL, "TINYINT", ["0", "1"])]),
    (("BOOL", ["FALSE", "TRUE"]), &[(ALL, "BOOLEAN", ["false", "false"])]),
    (("BIT(1)", ["0", "1"]), &[(ALL, "TINYINT", ["0", "1"])]),
    (("BIT(64)", ["261", "~0"]), &[(ALL, "DECIMAL(20, 0)", ["261", "18446744073709551615"])]),
    (("YEAR", ["0", "2155"]), &[(ALL, "INT", ["0", "2155"])]),
    (("FLOAT", ["1.1", "-3e38"]), &[(ALL, "FLOAT", ["1.1", "-3.0E38"])]),
    (("DOUBLE", ["1e-300", "1.7976931348623157e308"]), &[(ALL, "DOUBLE", ["1.0E-300", "1.7976931348623157E308"])]),
    (("DECIMAL(38, 10)", ["0.0000000001", "-1234567890123456789012345678.0123456789"]),
        &[(ALL, "DECIMAL(38, 10)", ["0.0000000001", "-1234567890123456789012345678.0123456789"])]),
    (("DECIMAL(65, 2)", ["0.25", "1234567890123456789012345678901234567890123.45"]),
        &[(ALL, "STRING", ["0.25", "1234567890123456789012345678901234567890123.45"])]),
    (("DATE", ["'1000-01-01'", "'9999-12-31'"]), &[(ALL, "DATE", ["1000-01-01", "9999-12-31"])]),
    (("DATE", ["'0000-00-00'", "'2024-02-29'"]), &[(ALL, "STRING", ["0000-00-00", "2024-02-29"])]),
    (("TIME", ["'00:00:01'", "'23:59:59'"]), &[(ALL, "TIME", ["00:00:01", "23:59:59"])]),
    (("TIME(6)", ["'-838:59:59'", "'01:02:03.456789'"]), &[(ALL, "STRING", ["-838:59:59.000000", "01:02:03.456789"])]),
    (("DATETIME", ["'1000-01-01 00:00:01'", "'9999-12-31 23:59:59'"]),
        &[(ALL, "TIMESTAMP(0)", ["1000-01-01T00:00:01", "9999-12-31T23:59:59"])]),
    (("DATETIME(6)", ["'1969-12-31 23:59:59.999999'", "'2024-03-31 02:30:00.000001'"]),
        &[(ALL, "TIMESTAMP(6)", ["1969-12-31T23:59:59.999999", "2024-03-31T02:30:00.000001"])]),
    (("TIMESTAMP(6) NULL", ["FROM_UNIXTIME(1)", "FROM_UNIXTIME(2147483647.999999)"]), &[
        ("json", "TIMESTAMP_LTZ(6)", ["1970-01-01T00:00:01Z", "2038-01-19T03:14:07.999999Z"]),
        ("canal maxwell", "TIMESTAMP(6)", ["1970-01-01T00:00:01", "2038-01-19T03:14:07.999999"])]),
    (("CHAR(5) CHARSET latin1", ["'é€ '", "''"]), &[(ALL, "STRING", ["é€", ""])]),
    (("TEXT CHARSET utf8mb4", [r#"'😀 "\\'"#, "'null'"]), &[(ALL, "STRING", [r#"😀 "\"#, "null"])]),
    (("BINARY(3)", ["x'ff'", "x'000102'"]), &[("json maxwell", "BYTES", ["ff0000", "000102"])]),
    (("BLOB", ["x'e9ff41'", "''"]), &[("json maxwell", "BYTES", ["e9ff41", ""]), ("canal", "STRING", ["éÿA", ""])]),
    (("ENUM('a', 'b')", ["'a'", "'b'"]), &[("json maxwell", "STRING", ["a", "b"]), ("canal", "INT", ["1", "2"])]),
    (("SET('a', 'b', 'c')", ["'a,c'", "''"]), &[
        ("json", "STRING", ["a,c", ""]), ("canal", "BIGINT", ["5", "0"]), ("maxwell", "ARRAY<STRING>", ["[a, c]", "[]"])]),
    (("JSON", [r#"'["é"]'"#, "'[[1.5]]'"]), &[(ALL, "STRING", [r#"["é"]"#, "[[1.5]]"])]),
    (("POINT", ["POINT(1, 2)", "POINT(0, 0)"]), &[
        ("json", "ROW<wkb BYTES, srid INT>", ["0101000000000000000000f03f0000000000000040|null", "010100000000000000000000000000000000000000|null"]),
        ("maxwell", "STRING", ["POINT (1 2)", "POINT (0 0)"])]),
];

/// A table of Flink's on the topic of `shop.TABLE`, with the recipe's options.
fn source_table(
    broker: &Broker,
    name: &str,
    (format, options): (&str, &str),
    table: &str,
    columns: &str,
) -> String {
    let (_, with) = RECIPE.split_once(") WITH (").unwrap();
    let with = (with
        .split(';')
        .next()
        .unwrap()
        .replace(JSON_OPTIONS, options))
    .replace("kafka:9092", &broker.address())
    .replace("shop.shop.orders", &format!("{name}-{format}.shop.{table}"));
    format!(
        "CREATE TABLE {table}_{format} ({columns}, PRIMARY KEY (id) NOT ENFORCED) WITH ({with};"
    )
}

/// One for each format.
fn begin_captures(broker: &Broker, server: &Server, name: &str) -> [Capture; 3] {
    FORMATS.map(|(format, _)| {
        let (url, name) = (broker.url(), format!("{name}-{format}"));
        Capture::begin(
            server,
            &["--sink", &url, "--name", &name, "--format", format],
        )
    })
}

fn snapshot_and_catch_up(captures: &[Capture]) {
    for capture in captures {
        capture.run_to_end(&["--snapshot"]).success();
    }
}

struct Queries {
    results: Lines<BufReader<ChildStdout>>,
    flink: Process,
}

impl Queries {
    fn start(scripts: &[String]) -> Self {
        let mut command = JavaProject::new("flink").command(&JAVA_OPTIONS, "Query.java");
        let mut flink = Process::spawn(command.args(scripts));
        Self {
            results: flink.stdout().lines(),
            flink,
        }
    }

    /// On a failure, the test's output has how each result differed.
    fn wait_for(&mut self, mut rows: Vec<String>) {
        rows.sort();
        let mut earlier = String::new();
        self.flink.wait_for("Flink's result to be right", || {
            let line = self.results.next().and_then(Result::ok).unwrap_or_default();
            let found: Vec<_> = line.split(';').collect();
            let difference = rows.iter().zip(&found).find(|(row, it)| row != *it);
            if line != earlier {
                println!("{} of {} rows: {difference:?}", found.len(), rows.len());
                earlier.clone_from(&line);
            }
            found == rows
        });
    }
}

#[test]
#[ignore = "it fetches Flink; run scripts/test-flink"]
fn flink_reads_each_column_type_as_the_page_advises() {
    let broker = broker();
    for (nth, version) in Version::selected().into_iter().enumerate() {
        let server = Server::shared(version);
        let list = |each: &dyn Fn(usize, SourceColumn) -> String| {
            let items = TYPES.iter().enumerate().map(|(at, it)| each(at, it.0));
            items.collect::<Vec<_>>().join(", ")
        };
        // The third of each column's values is NULL.
        let write = |statement: &str, id: usize, nth: usize, end: &str| {
            let values =
                list(&|at, (_, values)| format!("c{at} = {}", values.get(nth).unwrap_or(&"NULL")));
            server.execute(&format!(
                "SET sql_mode = ''; {statement} shop.types SET id = {id}, {values} {end}"
            ));
        };
        let columns = list(&|at, (kind, _)| format!("c{at} {kind}"));
        server.execute(&format!(
            "CREATE DATABASE shop; CREATE TABLE shop.types (id INT PRIMARY KEY, {columns})"
        ));
        (0..3).for_each(|id| write("INSERT", id, id, ""));
        let name = format!("types{nth}");
        let captures = begin_captures(&broker, &server, &name);
        snapshot_and_catch_up(&captures);

        let readings = |format: &'static str| {
            TYPES
                .iter()
                .enumerate()
                .filter_map(move |(at, (_, readings))| {
                    Some((at, readings.iter().find(|it| it.0.contains(format))?))
                })
        };
        let mut queries = Queries::start(&FORMATS.map(|it @ (format, _)| {
            let columns: String = readings(format)
                .map(|(at, it)| format!(", c{at} {}", it.1))
                .collect();
            source_table(&broker, &name, it, "types", &format!("id INT{columns}"))
                + &format!("SELECT '{format}', * FROM types_{format}")
        }));
        let expected = |rows: &[(usize, usize)]| {
            let row = |format, (id, nth): (usize, usize)| {
                let values: Vec<_> = readings(format)
                    .map(|(_, it)| *it.2.get(nth).unwrap_or(&"null"))
                    .collect();
                format!("{format}|{id}|{}", values.join("|"))
            };
            FORMATS
                .iter()
                .flat_map(|it| rows.iter().map(|&at| row(it.0, at)))
                .collect()
        };
        queries.wait_for(expected(&[(0, 0), (1, 1), (2, 2)]));

        // Each old row must be retracted with the very values that it came with.
        (0..3).for_each(|id| write("UPDATE", id, (id + 1) % 3, &format!("WHERE id = {id}")));
        (3..6).for_each(|id| write("INSERT", id, id % 3, ""));
        server.execute(
            "DELETE FROM shop.types WHERE id = 4; UPDATE shop.types SET id = 6 WHERE id = 3",
        );
        snapshot_and_catch_up(&captures);
        queries.wait_for(expected(&[(0, 1), (1, 2), (2, 0), (5, 2), (6, 0)]));
    }
}

#[test]
#[ignore = "it fetches Flink; run scripts/test-flink"]
fn a_join_and_an_aggregate_equal_the_servers_though_changes_come_before_the_snapshot() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let rows =
        |count: u32, row: fn(u32) -> String| (0..count).map(row).collect::<Vec<_>>().join(",");
    server.execute(&format!(
        "CREATE DATABASE shop; USE shop; CREATE TABLE customers (id INT PRIMARY KEY, city VARCHAR(20));
         CREATE TABLE orders (id INT PRIMARY KEY, customer INT, total DECIMAL(12, 2));
         INSERT INTO customers VALUES {}; INSERT INTO orders VALUES {}",
        rows(50, |id| format!("({id}, 'city {}')", id % 7)),
        rows(1000, |id| format!("({id}, {}, {id} / 4)", id % 60)),
    ));
    let change = |step: u32| {
        server.execute(&format!(
            "USE shop; UPDATE orders SET total = total + 1, customer = (customer + 1) % 60 WHERE id % 3 = {step};
             UPDATE orders SET id = id + 5000 WHERE id % 5 = {step}; DELETE FROM orders WHERE id % 11 = {step};
             UPDATE customers SET city = CONCAT('town ', id % 2) WHERE id % 4 = {step}; DELETE FROM customers WHERE id % 9 = {step};
             INSERT INTO customers VALUES (50 + {step}, 'new'); INSERT INTO orders VALUES (2000 + {step}, 50, 9.99)"
        ));
    };
    let captures = begin_captures(&broker, &server, "join");
    // The topics get updates and deletes of rows that they never had, and then those rows again.
    change(0);
    captures.iter().for_each(|it| drop(it.catch_up()));
    snapshot_and_catch_up(&captures);
    let changes = captures[0].read(&[]).json();
    let first = |op| changes.iter().position(|it| it["op"] == op).unwrap();
    assert!(first("u") < first("r") && first("d") < first("r"));

    // Both engines take it.
    let query = |format: &str, suffix: &str| {
        let from = format!("FROM orders{suffix} o JOIN customers{suffix} c ON o.customer = c.id");
        format!(
            "SELECT '{format}', o.id, c.city, o.total {from} UNION ALL SELECT '{format}', -COUNT(*), c.city, SUM(o.total) {from} GROUP BY c.city"
        )
    };
    let mut queries = Queries::start(&FORMATS.map(|it @ (format, _)| {
        "SET 'table.exec.source.cdc-events-duplicate' = 'true';".to_owned()
            + &source_table(&broker, "join", it, "customers", "id INT, city STRING")
            + &source_table(
                &broker,
                "join",
                it,
                "orders",
                "id INT, customer INT, total DECIMAL(12, 2)",
            )
            + &query(format, &format!("_{format}"))
    }));
    let mut sql = server.session();
    sql.execute("USE shop");
    let mut expected = || {
        let rows = FORMATS
            .iter()
            .flat_map(|(format, _)| sql.rows(&query(format, "")));
        rows.map(|row| row.into_iter().flatten().collect::<Vec<_>>().join("|"))
            .collect()
    };
    queries.wait_for(expected());
    change(1);
    change(2);
    snapshot_and_catch_up(&captures);
    queries.wait_for(expected());
}
