//! What the benchmarks share: the workloads, the server that they run on, and the peers.

pub mod connect;
pub mod debezium;
pub mod link;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use binspool_tests::{Server, Version, workload};

pub struct Workload {
    pub name: &'static str,
    sql: &'static str,
    /// At the side-by-side run's usual size.
    pub rows: u64,
}

/// In this order: the update changes the rows that the insert made.
pub const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "wide_insert",
        sql: include_str!("../../tests/workloads/wide_insert.sql"),
        rows: 500_000,
    },
    Workload {
        name: "wide_update",
        sql: workload::WIDE_UPDATE,
        rows: 500_000,
    },
    Workload {
        name: "small",
        sql: include_str!("../../tests/workloads/small.sql"),
        rows: 200_000,
    },
];

/// MySQL 8.4 with the workloads' tables.
pub fn start_server() -> Server {
    let unsynced = ["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0"];
    let server = Server::start(
        Version::Mysql84,
        &[&workload::ROOMY[..], &unsynced].concat(),
    );
    server.script(workload::SCHEMA);
    server
}

impl Workload {
    /// Runs it at this size, and returns the binlog file that holds it and nothing else.
    pub fn run(&self, server: &Server, rows: u64) -> PathBuf {
        logged_alone(server, || {
            drop(server.script(format!("SET @rows = {rows};\n{}", self.sql)))
        })
    }
}

/// Returns the binlog file that holds what `write` does, and nothing else.
pub fn logged_alone(server: &Server, write: impl FnOnce()) -> PathBuf {
    server.execute("FLUSH BINARY LOGS");
    let file = server.position().file;
    write();
    server.execute("FLUSH BINARY LOGS");
    server.binlog_path(&file)
}

/// Writing back what came before must not slow what is measured next.
pub fn settle_disk() {
    assert!(Command::new("sync").status().unwrap().success());
}

/// The value that this share of the others lies below: 0.5 gives the median.
pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// The time of `work`, which starts once the disk has settled.
pub fn seconds(work: impl FnOnce()) -> f64 {
    settle_disk();
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
