//! A source under load, and a binspool that is killed over and over.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use binspool_tests::{
    Capture, Finished, Process, Server, SharedServer, Version, announce, sized, workload,
};
use serde_json::Value;

pub const MEMORY_BOUND_MIB: f64 = 128.0;

pub const LEDGER: &str = "CREATE DATABASE shop;
    CREATE TABLE shop.ledger (id BIGINT PRIMARY KEY, n INT NOT NULL, memo VARCHAR(300))";

/// One selected version, for a test that does not depend on the source's kind.
pub fn any_version() -> Version {
    *Version::selected().last().expect("a server is selected")
}

/// The same, where a test loads the wide table. If no selected server can, one that can is taken.
pub fn wide_version() -> Version {
    let mut versions = Version::selected().into_iter();
    versions
        .rfind(|it| it.runs_wide_workloads())
        .unwrap_or(Version::Mysql84)
}

/// A shared source and a shared target, for a test that depends on neither's kind.
pub fn shared_pair() -> (SharedServer, SharedServer) {
    (
        Server::shared(any_version()),
        Server::shared_target(any_version()),
    )
}

/// The sink's entry in `status --json`, or null while it has none.
pub fn sink_status(capture: &Capture, prefix: &str) -> Value {
    let status = capture.spawn("status", &["--json"]).finish();
    let status: Value = serde_json::from_str(&status.stdout).unwrap_or_default();
    let mut readers = status["readers"].as_array().into_iter().flatten();
    let sink = readers.find(|reader| reader["name"].as_str().unwrap().starts_with(prefix));
    sink.cloned().unwrap_or_default()
}

/// Writes to `shop.ledger` while `work` runs: single rows, changes of key, and transactions of many records.
pub fn under_load(server: &Server, work: impl FnOnce()) {
    struct End<'a>(&'a AtomicBool);
    impl Drop for End<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (is_over, mut sql) = (AtomicBool::new(false), server.session());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut rng, mut id) = (fastrand::Rng::with_seed(1), 0_i64);
            while !is_over.load(Ordering::Relaxed) {
                let count = if rng.u8(..200) == 0 { 1500 } else { 2 };
                let memo = |id| format!("({id}, 0, REPEAT('é\\\\\"', {}))", id % 100);
                let rows: Vec<_> = (id + 1..=id + count).map(memo).collect();
                id += count;
                let [one, other, third] = [(); 3].map(|()| rng.i64(1..=id));
                sql.execute(&format!(
                    "BEGIN; INSERT INTO shop.ledger VALUES {};
                     UPDATE shop.ledger SET n = n + 1 WHERE id BETWEEN {one} AND {one} + {count};
                     UPDATE shop.ledger SET id = -id WHERE id = {other}; COMMIT;
                     DELETE FROM shop.ledger WHERE id = {third}; DO SLEEP(0.02)",
                    rows.join(",")
                ));
            }
        });
        let _end = End(&is_over);
        work();
    });
}

/// Kills `run` dozens of times, each soon after `progress` has changed or at once. Every twelfth time,
/// `disturb` gets a turn while it runs.
pub fn kill_often<T: PartialEq>(
    capture: &Capture,
    mut progress: impl FnMut() -> T,
    mut disturb: impl FnMut(&Process),
) {
    let mut rng = fastrand::Rng::with_seed(2);
    for round in 1..=sized(24, 60) {
        let run = capture.start(&[]);
        if round % 12 == 4 {
            disturb(&run);
        }
        if round % 4 != 1 {
            let before = progress();
            run.wait_for("the sink to advance", || {
                assert!(!run.stderr().contains("has stopped"), "{}", run.stderr());
                progress() != before
            });
        }
        // Not a wait: it picks the moment of the crash.
        thread::sleep(std::time::Duration::from_millis(rng.u64(..120)));
        run.kill();
    }
}

/// A server with `bench.wide` filled without binlog events, and how many rows that has.
pub fn wide_server(version: Version, options: &[&str]) -> (Server, u64) {
    let server = Server::start(version, &[&workload::ROOMY, options].concat());
    let rows = sized(30_000, 4_000_000);
    server.script(workload::SCHEMA);
    workload::fill_wide(&server, rows);
    (server, rows)
}

/// Catches up through a row that takes `size` bytes in the target's text, within what the manual states.
pub fn deliver_large_row(capture: &Capture, size: u64) {
    let run = capture.spawn("run", &["--until", "end"]);
    let peak = run.measured().finish().success().usage().peak_rss;
    announce(&format!(
        "a row of {} MiB took {} MiB",
        size >> 20,
        peak >> 20
    ));
    assert!(peak < (48 << 20) + 3 * size, "{peak} bytes");
}

/// Captures and delivers all, within the bound on memory.
pub fn deliver_within_bound(capture: &Capture, sink: &str, rows: u64) {
    let began = std::time::Instant::now();
    let run = capture.spawn("run", &["--sink", sink, "--until", "end"]);
    let peak = run.measured().finish().success().usage().peak_mib();
    let kind = sink.split(':').next().unwrap();
    announce(&format!(
        "{kind}: an update of {rows} rows took {:.1?} and {peak:.1} MiB",
        began.elapsed()
    ));
    assert!(peak < MEMORY_BOUND_MIB, "{peak} MiB");
}

/// Waits until the sink is in this state, as `status` names it.
#[track_caller]
pub fn wait_for_state(run: &Process, capture: &Capture, prefix: &str, state: &str) {
    run.wait_for(&format!("{prefix} to be {state}"), || {
        sink_status(capture, prefix)["state"] == state
    });
}

/// The lines of `diff` for the sinks of one kind, each as its table, key, kind and columns, sorted.
pub fn differences(diff: &Finished, prefix: &str) -> Vec<String> {
    let lines = diff
        .json()
        .into_iter()
        .filter(|it| it["sink"].as_str().unwrap().starts_with(prefix));
    let mut lines: Vec<_> = lines
        .map(|it| {
            format!(
                "{} {} {} {}",
                it["table"].as_str().unwrap(),
                it["key"],
                it["kind"].as_str().unwrap(),
                it["columns"]
            )
        })
        .collect();
    lines.sort();
    lines
}

/// These options, and a `--sink` for each URL.
pub fn with_sinks<'a>(options: &[&'a str], urls: &'a [String]) -> Vec<&'a str> {
    let sinks = urls.iter().flat_map(|url| ["--sink", url]);
    options.iter().copied().chain(sinks).collect()
}
