//! The `postgres://` sink beside Debezium's MySQL connector, Kafka and Debezium's JDBC sink. Prints a Markdown table. The
//! argument is the number of rows.

use std::env;
use std::time::Duration;

use binspool_benches::connect::{SourceConnector, require_no_failure};
use binspool_benches::{WORKLOADS, seconds, start_server};
use binspool_tests::{Broker, Capture, ConnectWorker, JdbcSink, Postgres, Server};

/// Looking more often would take time from the peer.
const POLL_TIME: Duration = Duration::from_millis(500);
/// Large batches. The JDBC sink's `UNNEST` inserts fail on the workloads' binary and `DATETIME` columns, so they stay off.
const SINK_TUNING: &str = "batch.size=5000
    consumer.override.max.poll.records=5000
    consumer.override.max.partition.fetch.bytes=33554432";

struct Peer {
    source: SourceConnector,
    sink: ConnectWorker,
    _broker: Broker,
}

impl Peer {
    fn start(server: &Server, target: &Postgres) -> Self {
        let broker = Broker::start(&[]);
        let source = SourceConnector::start(server, &broker, "topic.creation.default.partitions=1");
        let settings = format!(
            "{}\n{SINK_TUNING}",
            JdbcSink::settings(r"peer\.bench\..*", target)
        );
        Self {
            source,
            sink: ConnectWorker::start(&broker, "connect", &settings),
            _broker: broker,
        }
    }

    /// Lets it work through the backlog, which ends with the row that the query finds.
    fn catch_up(&self, target: &Postgres, last_row: &str) {
        self.source.run_until(POLL_TIME, || {
            require_no_failure(&self.sink);
            target.try_rows(last_row).is_ok_and(|it| it.len() == 1)
        });
    }
}

/// Both start at the same backlog in the binlog, and end when the target has committed it all.
fn main() {
    let rows = env::args()
        .nth(1)
        .map_or(100_000, |it| it.parse().expect("a number of rows"));
    let (source, target) = (
        start_server(),
        Postgres::start(&["fsync=on", "shared_buffers=512MB", "max_wal_size=2GB"]),
    );
    let capture = Capture::begin(
        &source,
        &[
            "--snapshot",
            "--include",
            "bench.wide",
            "--include",
            "bench.small",
            "--sink",
            &target.url(),
        ],
    );
    let peer = Peer::start(&source, &target);
    println!(
        "| Workload | Debezium, rows/s | binspool, rows/s | Times Debezium |\n|---|--:|--:|--:|"
    );
    // The first round warms the JVMs up.
    for (is_timed, rows) in [(false, rows / 10), (true, rows)] {
        for workload in &WORKLOADS {
            workload.run(&source, rows);
            let (table, column) = if workload.name == "small" {
                ("small", "k")
            } else {
                ("wide", "version")
            };
            let last = source.session().value(&format!(
                "SELECT {column} FROM bench.{table} WHERE id = {rows}"
            ));
            let last_row =
                format!("SELECT 1 FROM peer_bench_{table} WHERE id = {rows} AND {column} = {last}");
            let own = seconds(|| drop(capture.catch_up()));
            let theirs = seconds(|| peer.catch_up(&target, &last_row));
            let sums =
                |table: &str| format!("SELECT count(*), sum(id), sum({column}) FROM {table}");
            let expected = source.session().rows(&sums(&format!("bench.{table}")));
            for copy in [format!("bench.{table}"), format!("peer_bench_{table}")] {
                assert_eq!(target.try_rows(&sums(&copy)).unwrap(), expected, "{copy}");
            }
            if is_timed {
                let [their_rate, own_rate] = [theirs, own].map(|it| rows as f64 / it / 1e3);
                println!(
                    "| `{}` | {their_rate:.1}k | {own_rate:.1}k | {:.1} |",
                    workload.name,
                    theirs / own
                );
            }
        }
        // The JDBC sink follows no `TRUNCATE`.
        source.execute("TRUNCATE bench.wide; TRUNCATE bench.small");
        target.execute("TRUNCATE peer_bench_wide, peer_bench_small");
        capture.catch_up();
    }
}
