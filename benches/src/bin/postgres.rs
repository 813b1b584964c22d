//! The `postgres://` sink beside Debezium's MySQL connector, Kafka and Debezium's JDBC sink. Prints a Markdown table. The
//! argument is the number of rows.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

use binspool_benches::{WORKLOADS, settle_disk, start_server};
use binspool_tests::{
    Broker, Capture, ConnectWorker, JdbcSink, PASSWORD, Postgres, Server, Signal,
};

/// Looking more often would take time from the peer.
const POLL_TIME: Duration = Duration::from_millis(500);
/// Large batches. The JDBC sink's `UNNEST` inserts fail on the workloads' binary and `DATETIME` columns, so they stay off.
const SINK_TUNING: &str = "batch.size=5000
    consumer.override.max.poll.records=5000
    consumer.override.max.partition.fetch.bytes=33554432";

struct Peer {
    source: ConnectWorker,
    sink: ConnectWorker,
    _broker: Broker,
}

impl Peer {
    fn start(server: &Server, target: &Postgres) -> Self {
        // Its dump waits while the source runs a workload.
        server.execute(&format!(
            "SET GLOBAL net_write_timeout = 3600; CREATE USER debezium IDENTIFIED BY '{PASSWORD}';
             GRANT SELECT, RELOAD, SHOW DATABASES, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO debezium"
        ));
        let broker = Broker::start(&[]);
        let settings = format!(
            "name=source
             connector.class=io.debezium.connector.mysql.MySqlConnector
             topic.prefix=peer
             database.hostname=127.0.0.1
             database.port={}
             database.user=debezium
             database.password={PASSWORD}
             database.server.id=4711
             database.ssl.mode=disabled
             driver.allowPublicKeyRetrieval=true
             driver.connectionTimeZone=UTC
             table.include.list=bench.wide,bench.small
             snapshot.mode=no_data
             connect.keep.alive=false
             include.schema.changes=false
             extended.headers.enabled=false
             schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
             schema.history.internal.file.filename=history
             topic.creation.default.partitions=1
             topic.creation.default.replication.factor=1
             max.batch.size=2048
             max.queue.size=16384
             poll.interval.ms=10
             producer.override.batch.size=1000000
             producer.override.linger.ms=20
             producer.override.compression.type=lz4",
            server.port()
        );
        let source = ConnectWorker::start(&broker, "debezium", &settings);
        let dumps = "SELECT id FROM information_schema.processlist WHERE user = 'debezium' AND command LIKE 'Binlog Dump%'";
        source.process.wait_for("Debezium's dump", || {
            !server.session().column(dumps).is_empty()
        });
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
        self.source.process.signal(Signal::CONT);
        while !target.try_rows(last_row).is_ok_and(|it| it.len() == 1) {
            for said in [&self.source, &self.sink].map(|it| it.process.stderr()) {
                assert!(!said.contains("unrecoverable exception"), "{said}");
            }
            sleep(POLL_TIME);
        }
        self.source.process.signal(Signal::STOP);
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    settle_disk();
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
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
    peer.source.process.signal(Signal::STOP);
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
