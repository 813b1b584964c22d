//! One capture feeds every kind of sink through random kills, resets and restarts of the source.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, thread};

use binspool_tests::{Capture, PgDatabase, SearchNode, Server, Warehouse, announce};
use fastrand::Rng;
use serde_json::Value;

use crate::differential::{Row, rows_of, selected_rows};
use crate::endpoint::Endpoint;
use crate::faults_support::{Footprint, mib};
use crate::proxy::Proxy;
use crate::support::{LEDGER, MEMORY_BOUND_MIB, any_version, sink_status, with_sinks};
use crate::{file, iceberg, kafka, postgres, search};

const TABLE: &str = "shop.ledger";
const WRITES_BETWEEN_FAULTS: u32 = 12;
const PAUSE: Duration = Duration::from_millis(250);

#[test]
#[ignore = "it takes minutes; run scripts/soak"]
fn every_sink_ends_exact() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let length = Duration::from_secs(setting("TESTBED_SOAK_SECONDS", 60));
    let mut rng = Rng::with_seed(setting("TESTBED_SOAK_SEED", 0));

    let version = any_version();
    let (mut source, mysql) = (Server::start(version, &[]), Server::shared_target(version));
    let (broker, node, database) = (kafka::broker(), search::node(), PgDatabase::create());
    let (endpoint, warehouse) = (Endpoint::start(None), Warehouse::directory());
    let (files, mut reader) = (tempfile::tempdir().unwrap(), warehouse.reader("pyiceberg"));
    let sinks = [
        format!("file:{}?rotate-bytes=256KiB", files.path().display()),
        broker.url(),
        endpoint.origin.clone(),
        mysql.sink_url(),
        database.url(),
        node.url(),
        warehouse.url("commit-interval=2s"),
    ];
    let proxy = Proxy::to(&source);
    let capture = Capture::from_source(&proxy.url(), &with_sinks(&["--name", "soak"], &sinks));
    capture.catch_up();
    source.execute(LEDGER);

    let (mut run, mut last_id, mut samples) = (capture.start(&[]), 0, Vec::new());
    let (mut kills, mut resets, mut restarts) = (0, 0, 0);
    // A killed process cannot show a leak, so the second half has no kills, and only it is measured.
    for may_kill in [true, false] {
        samples.clear();
        let end = Instant::now() + length / 2;
        while Instant::now() < end {
            for _ in 0..WRITES_BETWEEN_FAULTS {
                source.execute(&transaction(&mut rng, &mut last_id));
                thread::sleep(PAUSE);
                assert!(!run.has_ended(), "{}", run.stderr());
                samples.push(Footprint::of(&run));
            }
            assert!(!run.stderr().contains("has stopped"), "{}", run.stderr());
            // Every transaction is longer than this, so the fault meets one that is half sent.
            proxy.hold_after(rng.u64(1..200), &run, || {
                source.execute(&transaction(&mut rng, &mut last_id));
            });
            match rng.u8(..12) {
                0 => {
                    proxy.release();
                    source.restart();
                    restarts += 1;
                }
                1..=7 if may_kill => {
                    proxy.release();
                    // Not a wait: it varies how far the sinks have come.
                    thread::sleep(Duration::from_millis(rng.u64(..120)));
                    let killed = run.kill();
                    assert_eq!(killed.code, None, "{}", killed.stderr);
                    run = capture.start(&[]);
                    kills += 1;
                }
                _ => {
                    proxy.reset();
                    resets += 1;
                }
            }
        }
    }
    // A new process would hide a sink that hangs in this one.
    for url in &sinks {
        let kind = url.split(':').next().unwrap();
        run.wait_for(&format!("{kind} to catch up"), || {
            sink_status(&capture, kind)["lag_transactions"] == 0
        });
    }
    run.terminate().success();
    capture.catch_up();

    let rows = |server: &Server| selected_rows(server, TABLE, |it| Some(it.to_owned()), "TRUE");
    let (expected, log) = (rows(&source), capture.read(&[]).stdout);
    assert!(!expected.is_empty() && replay(&log) == expected, "the log");
    assert!(file::contents(files.path()) == log, "the files");
    assert!(endpoint.lines() == log, "the HTTP endpoint");
    kafka::assert_holds_the_log(&broker, &capture, "soak", "json");
    assert!(rows(&mysql) == expected, "MySQL");
    let copied = postgres::copied_rows(&database, TABLE);
    assert!(copied == expected, "PostgreSQL");
    let documents = search::documents(&*node, &format!("soak.{TABLE}"));
    assert!(rows_of(documents.values()) == expected, "the index");
    iceberg::require_equal(&mut reader, &source, TABLE);

    let third = samples.len() / 3;
    let [early, late] = [&samples[..third], &samples[samples.len() - third..]].map(|part| {
        let resident = part.iter().map(|it| it.resident).max().unwrap();
        let descriptors = part.iter().map(|it| it.descriptors).max().unwrap();
        (mib(resident), descriptors)
    });
    announce(&format!(
        "{version}: {} changes exact in {} sinks after {kills} kills, {resets} resets and {restarts} server restarts. \
         From the first third of the time without kills to the last, peak memory went from {:.1} to {:.1} MiB, \
         and descriptors from {} to {}",
        log.lines().count(),
        sinks.len(),
        early.0,
        late.0,
        early.1,
        late.1
    ));
    // A sample may fall on a commit, for which each sink opens files or connections.
    assert!(late.0 < MEMORY_BOUND_MIB && late.1 <= early.1 + 2 * sinks.len());
}

/// A few inserts and updates, a change of key and a delete.
fn transaction(rng: &mut Rng, last_id: &mut i64) -> String {
    let first = *last_id + 1;
    *last_id += rng.i64(2..8);
    let row = |id: i64| format!("({id}, 0, REPEAT('é', {}))", 50 + id % 100);
    let rows: Vec<_> = (first..=*last_id).map(row).collect();
    let [updated, moved, deleted] = [(); 3].map(|()| rng.i64(1..=*last_id));
    format!(
        "BEGIN; INSERT INTO {TABLE} VALUES {};
         UPDATE {TABLE} SET n = n + 1 WHERE id BETWEEN {updated} AND {updated} + 2;
         UPDATE {TABLE} SET id = -id WHERE id = {moved};
         DELETE FROM {TABLE} WHERE id = {deleted}; COMMIT",
        rows.join(",")
    )
}

/// The rows that these `json` lines leave. Panics at a change that does not fit those before it.
fn replay(lines: &str) -> Vec<Row> {
    let mut rows = BTreeMap::<i64, Value>::new();
    for line in lines.lines() {
        let change: Value = line.parse().unwrap();
        let (before, after) = (&change["before"], &change["after"]);
        if let Some(id) = before["id"].as_i64() {
            assert_eq!(rows.remove(&id).as_ref(), Some(before), "{line}");
        }
        if let Some(id) = after["id"].as_i64() {
            assert_eq!(rows.insert(id, after.clone()), None, "{line}");
        }
    }
    rows_of(rows.values())
}
