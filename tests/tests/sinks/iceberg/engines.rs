//! pyiceberg, DuckDB and Spark, on local files and through REST catalogs. They are too slow for every run.

use binspool_tests::{Capture, Server, Version, Warehouse};

use super::differential::check;
use super::require_equal;
use super::rules::{check_partitions, check_shards};
use super::tables::check_types;
use crate::differential::seeds;
use crate::support::any_version;

fn check_with_every_engine(warehouse: &Warehouse, version: &str) {
    let readers = &mut ["pyiceberg", "duckdb", "spark"].map(|it| warehouse.reader(it));
    check_types(Version::selected()[0], warehouse, version, readers);
    check_partitions(warehouse, version, readers);
    check_shards(warehouse, &mut readers[2]);
    seeds("0..4").for_each(|seed| check(seed, warehouse, readers));

    let (source, [reader, _, spark]) = (Server::shared(any_version()), readers);
    for version in [2, 3] {
        let (db, rows) = (
            format!("v{version}"),
            Vec::from_iter((0..400).map(|id| format!("({id}, 0)"))).join(","),
        );
        source.execute(&format!("CREATE DATABASE {db}; CREATE TABLE {db}.t (id INT PRIMARY KEY, v INT); INSERT INTO {db}.t VALUES {rows}"));
        let sink = warehouse.url(&format!("version={version}&snapshots=3"));
        let capture = Capture::begin(
            &source,
            &[
                "--snapshot",
                "--name",
                &db,
                "--include",
                &format!("{db}.*"),
                "--sink",
                &sink,
            ],
        );
        // Each says whether it changes the rows.
        let statements = [
            ("SELECT 1".to_owned(), false),
            (
                format!(
                    "CALL c.system.rewrite_position_delete_files(table => '{db}.t', options => map('rewrite-all', 'true'))"
                ),
                false,
            ),
            (format!("CALL c.system.rewrite_manifests('{db}.t')"), false),
            (
                format!(
                    "CALL c.system.rewrite_data_files(table => '{db}.t', strategy => 'sort', sort_order => 'id DESC', options => map('rewrite-all', 'true'))"
                ),
                false,
            ),
            (
                format!(
                    "CALL c.system.expire_snapshots(table => '{db}.t', older_than => TIMESTAMP '2100-01-01 00:00:00')"
                ),
                false,
            ),
            (format!("UPDATE c.{db}.t SET v = -1 WHERE id = 300"), true),
            (format!("ALTER TABLE c.{db}.t DROP COLUMN v"), true),
        ];
        for (nth, (statement, changes_rows)) in statements.iter().enumerate() {
            spark.sql(statement);
            source.execute(&format!("UPDATE {db}.t SET v = v + 1 WHERE id IN ({nth}, 399); DELETE FROM {db}.t WHERE id = 100 + {nth}"));
            let said = capture.catch_up().stderr;
            assert_eq!(
                said.contains("another engine"),
                *changes_rows,
                "{statement}: {said}"
            );
            require_equal(reader, &source, &format!("{db}.t"));
            require_equal(spark, &source, &format!("{db}.t"));
        }
        if version == 3 {
            assert_eq!(
                spark.sql("SELECT COUNT(*) - COUNT(DISTINCT _row_id) FROM c.v3.t"),
                [["0"]]
            );
        }
    }
}

#[test]
#[ignore = "scripts/test-iceberg runs it"]
fn every_engine_reads_a_directory() {
    check_with_every_engine(&Warehouse::directory(), "version=3");
}

#[test]
#[ignore = "scripts/test-iceberg runs it"]
fn every_engine_reads_through_a_rest_catalog_and_s3() {
    check_with_every_engine(&Warehouse::rest(true), "version=2");
}

#[test]
#[ignore = "scripts/test-iceberg runs it"]
fn a_rest_catalog_may_have_local_files() {
    let warehouse = Warehouse::rest(false);
    check(1, &warehouse, &mut [warehouse.reader("pyiceberg")]);
}

#[test]
#[ignore = "scripts/test-iceberg runs it"]
fn a_catalog_takes_signed_requests_and_s3_a_file_in_parts() {
    let (warehouse, source) = (Warehouse::seaweed(), Server::shared(any_version()));
    source.execute("CREATE DATABASE big; USE big; CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, n INT, noise BLOB); INSERT INTO t VALUES (1, 0, '')");
    (0..15).for_each(|_| {
        source.execute("INSERT INTO big.t (noise) SELECT RANDOM_BYTES(600) FROM big.t")
    });
    let capture = Capture::begin(&source, &["--snapshot", "--sink", &warehouse.url("")]);
    source.execute("SET binlog_row_image = MINIMAL; UPDATE big.t SET n = 1 WHERE id % 1000 = 1");
    capture.catch_up();
    assert!(
        capture
            .diff(&[])
            .success()
            .stderr
            .contains("compared 32768 rows")
    );
    let refused = Capture::new(
        &source,
        &[
            "--sink",
            &warehouse.url("").replace("=testbed", "=stranger"),
        ],
    )
    .run_to_end(&[]);
    assert!(
        !refused
            .failure(2, &["InvalidAccessKeyId", "credentials"])
            .stderr
            .contains(binspool_tests::PASSWORD)
    );
}
