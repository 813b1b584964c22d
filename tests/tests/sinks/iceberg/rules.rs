//! Partitions, and shards that share a table.

use binspool_tests::{Capture, IcebergReader, Server, Warehouse};

use super::rows_of;
use crate::differential::selected_rows;
use crate::rules::{Configured, hmac, section};
use crate::support::any_version;

/// Gives `parts.t` three kinds of partition in turn.
pub fn check_partitions(warehouse: &Warehouse, parameters: &str, readers: &mut [IcebergReader]) {
    let source = Server::shared(any_version());
    source.execute(
        "CREATE DATABASE parts; USE parts; CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, kind INT UNSIGNED, email VARCHAR(40));
         INSERT INTO t VALUES (1, '2026-01-31 23:59:59', 1, 'a'), (2, '2026-02-01', 2, 'b'), (3, '2026-02-02', 2, 'c'), (4, NULL, NULL, 'd'), (5, '1969-12-31', 1, 'e')",
    );
    let configured = Configured(Capture::new(&source, &["--snapshot", "--name=parts"]));
    for (partition, sql) in [
        (
            "day(at)",
            "UPDATE t SET at = at + INTERVAL 1 DAY WHERE id < 3",
        ),
        (
            "MONTH(`At`)",
            "ALTER TABLE t CHANGE at made DATETIME; SET binlog_row_image = MINIMAL; UPDATE t SET made = '2026-03-01' WHERE id = 3",
        ),
        (
            "kind",
            "UPDATE t SET kind = 3 WHERE id = 1; ALTER TABLE t MODIFY kind BIGINT UNSIGNED; DELETE FROM t WHERE id = 2",
        ),
    ] {
        let rule =
            format!("match = 'parts.t'\npartition = '{partition}'\nmask = {{ email = 'hash' }}");
        configured
            .write(&section("lake", &warehouse.url(parameters), &[rule]))
            .run()
            .success();
        source.execute(&format!("USE parts; {sql}"));
        assert!(!configured.run().success().stderr.contains("not whole"));
        configured.diff(&[]).success();
        let expression = |name: &str| {
            Some(match name {
                "email" => hmac(name),
                "at" | "made" => format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {name})"),
                _ => name.to_owned(),
            })
        };
        for reader in &mut *readers {
            assert_eq!(
                rows_of(reader.read("parts.t").unwrap()),
                selected_rows(&source, "parts.t", expression, "TRUE"),
                "{partition} in {}",
                reader.engine
            );
            // A filter on a partition's column goes by the partition's values and by the files' bounds.
            if reader.engine == "spark" && partition.starts_with("MONTH") {
                assert_eq!(reader.sql("SELECT id FROM c.parts.t WHERE made >= '2026-02-02' AND made < '2026-03-01'"), [["2"]]);
            }
        }
    }
}

#[test]
fn a_table_follows_its_rule_s_partitions() {
    let warehouse = Warehouse::directory();
    check_partitions(&warehouse, "", &mut [warehouse.reader("pyiceberg")]);
    let metadata = warehouse.metadata("parts.t").unwrap();
    let specs = metadata["partition-specs"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["fields"][0]["transform"].as_str());
    assert_eq!(Vec::from_iter(specs), ["day", "month", "identity"]);
    assert_eq!(
        metadata["snapshots"].as_array().unwrap().last().unwrap()["summary"]["total-data-files"],
        "4"
    );
}

#[test]
fn a_partition_that_cannot_be_is_refused() {
    let (source, warehouse) = (Server::shared(any_version()), Warehouse::directory());
    source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, at DATETIME)");
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    for (url, partition, words) in [
        ("stdout", "day(at)", "only an Iceberg sink"),
        ("", "week(at)", "month(created_at)"),
        ("", "day(ta)", "nearest name"),
        ("", "day(id)", "a date or a time"),
    ] {
        let url = if url.is_empty() {
            &warehouse.url("")
        } else {
            url
        };
        configured
            .write(&section(
                "lake",
                url,
                &[format!("match = 'd.t'\npartition = '{partition}'")],
            ))
            .run()
            .failure(2, &[words]);
    }
}

/// Two processes with a shard each.
pub fn check_shards(warehouse: &Warehouse, reader: &mut IcebergReader) {
    let source = Server::shared(any_version());
    let processes = ["s1", "s2"].map(|db| {
        source.execute(&format!("CREATE DATABASE {db}; CREATE TABLE {db}.t (id INT PRIMARY KEY, v INT); INSERT INTO {db}.t VALUES (1, 1), (2, 2)"));
        let configured = Configured(Capture::new(&source, &["--snapshot", "--name", db, "--include", &format!("{db}.*")]));
        configured.write(&section("lake", &warehouse.url(""), &["match = '*.t'\nto = 'all.t'\norigin-column = 'shard'"]));
        configured
    });
    let mut step = |sql: &str, columns: &[&str], shards: &[&str]| {
        source.execute(sql);
        std::thread::scope(|scope| {
            processes
                .iter()
                .for_each(|it| drop(scope.spawn(|| it.run().success())))
        });
        processes.iter().for_each(|it| drop(it.diff(&[]).success()));
        let Some(table) = reader.read("all.t") else {
            return assert!(shards.is_empty());
        };
        let mut names = Vec::from_iter(
            table
                .columns
                .iter()
                .map(|it| it.0.trim_end_matches(|it: char| it.is_ascii_digit())),
        );
        names.sort_unstable();
        assert_eq!(names, columns, "{sql}");
        let of_shard = |db: &&str| {
            let rows = selected_rows(
                &source,
                &format!("{db}.t"),
                |it| Some(it.to_owned()),
                "TRUE",
            );
            Vec::from_iter(rows.into_iter().map(|row| {
                row.into_iter()
                    .chain([("shard".to_owned(), format!("{db}.{db}.t"))])
                    .collect()
            }))
        };
        let mut expected: Vec<crate::differential::Row> =
            shards.iter().flat_map(of_shard).collect();
        expected.sort();
        let own_name =
            |(name, cell): (String, String)| (name.split('_').next().unwrap().to_owned(), cell);
        let mut found: Vec<crate::differential::Row> = rows_of(table)
            .into_iter()
            .map(|row| row.into_iter().map(own_name).collect())
            .collect();
        found.sort();
        assert_eq!(found, expected, "{sql}");
    };
    let both = ["s1", "s2"];
    step(
        "UPDATE s1.t SET v = 7 WHERE id = 1",
        &["id", "shard", "v"],
        &both,
    );
    step(
        "ALTER TABLE s1.t ADD n INT DEFAULT 5; ALTER TABLE s2.t CHANGE v w BIGINT; DELETE FROM s2.t WHERE id = 1",
        &["id", "n", "shard", "v", "w"],
        &both,
    );
    step(
        "ALTER TABLE s1.t CHANGE v w VARCHAR(9)",
        &["id", "n", "shard", "w", "w_"],
        &both,
    );
    step(
        "ALTER TABLE s2.t MODIFY w VARCHAR(9); TRUNCATE s1.t; INSERT INTO s1.t (id) VALUES (2)",
        &["id", "n", "shard", "w"],
        &both,
    );
    step("DROP TABLE s1.t", &["id", "shard", "w"], &["s2"]);
    step("DROP TABLE s2.t", &[], &[]);
}

#[test]
fn shards_of_two_processes_share_a_table() {
    let warehouse = Warehouse::directory();
    check_shards(&warehouse, &mut warehouse.reader("pyiceberg"));
}
