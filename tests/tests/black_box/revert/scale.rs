//! Transactions and cells far larger than the memory that `revert` may use.

use std::process::Stdio;

use binspool_tests::workload::{self, fill_wide};
use binspool_tests::{Capture, Process, Server, Version, announce, sized};

use super::{Scene, Way, next_txn, scenes};

const MEMORY_LIMIT: u64 = 64 << 20;

#[track_caller]
fn within_limit(what: &str, capture: &Capture, options: &[&str]) {
    let mut command = capture.command("revert", options);
    let process = Process::spawn(command.stdout(Stdio::null())).measured();
    let usage = process.finish().success().usage();
    announce(&format!(
        "{what}: {:.1} MiB, {:.1} s",
        usage.peak_mib(),
        usage.seconds
    ));
    assert!(usage.peak_rss <= MEMORY_LIMIT);
}

#[test]
fn a_giant_update_is_undone_in_constant_memory() {
    for version in Version::selected_where(Version::is_mariadb) {
        let server = Server::start_target(version, &workload::ROOMY);
        server.script(workload::SCHEMA);
        let rows = sized(20_000, 4_000_000);
        fill_wide(&server, rows);
        let checksum = || server.session().rows("CHECKSUM TABLE bench.wide");
        let (before, capture) = (checksum(), Capture::begin(&server, &[]));
        server.script(workload::WIDE_UPDATE);
        let txn = (next_txn(&capture) - 1).to_string();
        assert_ne!(checksum(), before);
        server.execute("FLUSH BINARY LOGS");
        server.purge_binlogs();
        within_limit(
            &format!("printing the undo of {rows} rows"),
            &capture,
            &["--txn", &txn],
        );
        within_limit(
            "applying it",
            &capture,
            &["--txn", &txn, "--apply", &server.sink_url()],
        );
        assert_eq!(checksum(), before);
    }
}

#[test]
fn cells_longer_than_the_clients_packet_come_back() {
    let size = sized(9 << 20, 256 << 20);
    let schema = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB, j JSON); CREATE TABLE keyless (a LONGTEXT, b MEDIUMTEXT);
         INSERT INTO t VALUES (0, 'short', NULL), (1, REPEAT(X'005C27FF', {size} / 4),
             JSON_ARRAY(DATE '2024-02-29', JSON_EXTRACT(CONCAT('[', REPEAT('1.5,', 150000), '1]'), '$'))), (2, 'short', NULL);
         INSERT INTO keyless VALUES (REPEAT('é', 300000), REPEAT('b', 200000))"
    );
    for scene in scenes(&schema) {
        let digests = |Scene { server, .. }: &Scene| {
            server.session().rows(
                "SELECT SHA2(body, 256), SHA2(j, 256), JSON_TYPE(JSON_EXTRACT(j, '$[0]')) FROM d.t ORDER BY id;
                 SELECT SHA2(a, 256), SHA2(b, 256) FROM d.keyless",
            )
        };
        let before = digests(&scene);
        let change = "BEGIN; UPDATE keyless SET b = CONCAT(b, 'x'); UPDATE t SET j = JSON_ARRAY(j) WHERE j IS NULL; DELETE FROM t; COMMIT";
        scene
            .revert(Way::Client, &scene.change(change), &[])
            .success();
        assert_eq!(digests(&scene), before);
        let options = [
            "--txn",
            &scene.change(change),
            "--apply",
            &scene.server.sink_url(),
        ];
        within_limit(
            &format!("undoing a cell of {} MiB", size >> 20),
            &scene.capture,
            &options,
        );
        assert_eq!(digests(&scene), before);
    }
}
