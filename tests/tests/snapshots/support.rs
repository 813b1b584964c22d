//! A table to copy, and ways to catch a snapshot halfway through it.

use binspool_tests::{Capture, Process, Server, SharedServer, Version};
use serde_json::Value;

/// So slow that a table of `ROWS` is never done while a test acts.
pub const CRAWL: [&str; 2] = ["--snapshot-rate", "4KiB"];
pub const ROWS: u64 = 20_000;

/// A table expression whose column `n` counts from 1.
pub fn numbers(count: u64) -> String {
    let digits: Vec<_> = (0..10).map(|digit| format!("SELECT {digit} n")).collect();
    let digits = digits.join(" UNION ALL ");
    let places = 0..=(count.max(2) - 1).ilog10();
    let tables: Vec<_> = places
        .clone()
        .map(|it| format!("({digits}) d{it}"))
        .collect();
    let sum: String = places
        .map(|it| format!(" + d{it}.n * {}", 10u64.pow(it)))
        .collect();
    format!(
        "(SELECT 1{sum} n FROM {} HAVING n <= {count} LIMIT {count}) numbers",
        tables.join(", ")
    )
}

pub fn fill(server: &Server, rows: u64) {
    server.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT NOT NULL, note TEXT);
         INSERT INTO d.t SELECT n * 10, 0, LEFT(SHA2(n, 224), 40) FROM {} ORDER BY n",
        numbers(rows)
    ));
}

/// Each selected server in turn, with so many rows in `d.t`.
pub fn servers(rows: u64) -> impl Iterator<Item = SharedServer> {
    servers_where(|_| true, rows)
}

pub fn servers_where(
    has_feature: fn(Version) -> bool,
    rows: u64,
) -> impl Iterator<Item = SharedServer> {
    let servers = Version::selected_where(has_feature)
        .into_iter()
        .map(Server::shared);
    servers.inspect(move |server| fill(server, rows))
}

#[track_caller]
pub fn status(capture: &Capture) -> Value {
    let status = capture.spawn("status", &["--json"]).finish().success();
    status.json().remove(0)
}

/// Starts `run`, and waits until it has copied more than `rows` rows of its table.
#[track_caller]
pub fn start_crawling(capture: &Capture, rows: u64, options: &[&str]) -> Process {
    let run = capture.start(&[&CRAWL, options].concat());
    let has_rows = || status(capture)["snapshot"]["rows"].as_u64() > Some(rows);
    run.wait_for("rows of the snapshot", has_rows);
    run
}

pub fn count(changes: &[Value], op: &str) -> u64 {
    changes.iter().filter(|change| change["op"] == op).count() as u64
}
