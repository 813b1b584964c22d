//! The `mysql://` sink beside a native replica, and the `kafka://` sink beside Kafka's own producer
//! benchmark. Prints Markdown tables. The arguments are `mysql` or `kafka`, and the number of rounds.

use std::env;
use std::io::BufRead;

use binspool_benches::{WORKLOADS, percentile, seconds, start_server};
use binspool_tests::{Broker, Capture, PASSWORD, Server, USER, Version, wait_until, workload};

/// Commits are synced, as a server that holds data runs. A replica may be tuned not to, hence the second.
const DURABILITIES: [(&str, &[&str]); 2] = [
    (
        "synced",
        &[
            "--innodb-flush-log-at-trx-commit=1",
            "--innodb-flush-method=fsync",
        ],
    ),
    ("unsynced", &["--innodb-flush-log-at-trx-commit=0"]),
];
/// A replica would take minutes for the usual number of small transactions.
const SCALE_DOWN: [u64; 3] = [1, 1, 8];

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let rounds = arguments
        .get(1)
        .map_or(3, |it| it.parse().expect("a number of rounds"));
    match arguments.first().map(String::as_str) {
        Some("mysql") => mysql(rounds),
        Some("kafka") => kafka(rounds),
        _ => panic!("give mysql or kafka"),
    }
}

/// Both start at a backlog on the source, and end when the target has committed it all.
fn mysql(rounds: usize) {
    let source = start_server();
    let before = source.gtids();
    let start = format!("gtid:{before}");
    let ends = WORKLOADS.iter().zip(SCALE_DOWN).map(|(workload, scale)| {
        workload.run(&source, workload.rows / scale);
        (workload.name, workload.rows / scale, source.gtids())
    });
    let ends: Vec<_> = ends.collect();
    let checksums = |server: &Server| {
        server
            .session()
            .rows("CHECKSUM TABLE bench.wide, bench.small")
    };
    println!(
        "| Workload | Commits | Replica, rows/s | binspool, rows/s | Times the replica | Lowest to highest |\n|---|---|--:|--:|--:|--:|"
    );
    for (durability, options) in DURABILITIES {
        let target = || {
            let own = ["--skip-log-bin", "--replica-parallel-workers=0"];
            let target = Server::start_target(
                Version::Mysql84,
                &[&workload::ROOMY, &own[..], options].concat(),
            );
            target.script(workload::SCHEMA);
            target
        };
        let mut times = vec![[Vec::new(), Vec::new()]; ends.len()];
        for _ in 0..rounds {
            let replica = target();
            replica.execute(&format!(
                "SET GLOBAL gtid_purged = '+{before}';
                 CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = '{USER}',
                 SOURCE_PASSWORD = '{PASSWORD}', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1",
                source.port()
            ));
            // The relay log is filled first, and so is binspool's log: only applying is timed.
            replica.execute("START REPLICA IO_THREAD");
            wait_until("the relay log", || {
                let status = replica.session().rows("SHOW REPLICA STATUS").concat();
                status.contains(&Some(source.position().file))
            });
            for ((_, _, gtids), [times, _]) in ends.iter().zip(&mut times) {
                let mut session = replica.session();
                times.push(seconds(|| {
                    session.execute(&format!(
                        "START REPLICA SQL_THREAD UNTIL SQL_AFTER_GTIDS = '{gtids}';
                         DO WAIT_FOR_EXECUTED_GTID_SET('{gtids}')"
                    ));
                }));
                session.execute("STOP REPLICA SQL_THREAD");
            }
            assert_eq!(checksums(&replica), checksums(&source));
            drop(replica);

            let (target, capture) = (target(), Capture::new(&source, &["--from", &start]));
            let sink = format!("{}?ssl-mode=disabled", target.sink_url());
            // The sink's tables are set up beforehand, as the replica's were.
            let idle = ["--until", &start, "--sink", &sink];
            capture.spawn("run", &idle).finish().success();
            for ((_, _, gtids), [_, times]) in ends.iter().zip(&mut times) {
                let until = ["--until", &format!("gtid:{gtids}"), "--sink", &sink];
                capture.spawn("run", &until[..2]).finish().success();
                times.push(seconds(|| {
                    drop(capture.spawn("run", &until).finish().success())
                }));
            }
            assert_eq!(checksums(&target), checksums(&source));
        }
        for (&(name, rows, _), times) in ends.iter().zip(times) {
            let ratios = times[0]
                .iter()
                .zip(&times[1])
                .map(|(replica, own)| replica / own);
            let [lowest, ratio, highest] = [0.0, 0.5, 1.0].map(|it| percentile(ratios.clone(), it));
            let [replica, own] = times.map(|times| rows as f64 / percentile(times, 0.5) / 1e3);
            println!(
                "| `{name}` | {durability} | {replica:.1}k | {own:.1}k | {ratio:.2} | {lowest:.2} to {highest:.2} |"
            );
        }
    }
}

/// Both send as many records of the same mean size to three partitions, with `acks=all` and no compression.
fn kafka(rounds: usize) {
    let (source, broker) = (start_server(), Broker::start(&[]));
    println!(
        "| Workload | Bytes a record | `ProducerPerformance`, MB/s | binspool, MB/s | Ratio |\n|---|--:|--:|--:|--:|"
    );
    for workload in WORKLOADS {
        let capture = Capture::begin(&source, &[]);
        workload.run(&source, workload.rows);
        capture.catch_up();
        let (mut read, mut bytes) = (capture.spawn("read", &[]), 0);
        for line in read.stdout().split(b'\n') {
            bytes += line.unwrap().len() as u64;
        }
        let (mut theirs, mut own) = (Vec::new(), Vec::new());
        for round in 0..rounds {
            let name = format!("{}{round}", workload.name);
            own.push(seconds(|| {
                drop(
                    capture
                        .run_to_end(&["--sink", &broker.url(), "--name", &name])
                        .success(),
                )
            }));
            let sink = broker.url();
            capture
                .spawn("consumers", &["--remove", &sink])
                .finish()
                .success();
            let mut tool = broker.tool("org.apache.kafka.tools.ProducerPerformance");
            tool.args([
                "--throughput",
                "-1",
                "--num-records",
                &workload.rows.to_string(),
            ]);
            tool.args([
                "--record-size",
                &(bytes / workload.rows).to_string(),
                "--producer-props",
            ]);
            tool.arg(format!("bootstrap.servers={}", broker.address()));
            tool.args(["acks=all", "batch.size=1000000", "linger.ms=5"]);
            let table = if workload.name == "small" {
                "small"
            } else {
                "wide"
            };
            tool.args(["--topic", &format!("{name}.bench.{table}")]);
            // Its own figure, which leaves out the start of the JVM.
            let report = String::from_utf8(tool.output().unwrap().stdout).unwrap();
            let rate = report
                .lines()
                .last()
                .and_then(|line| line.split(' ').nth(3)?.parse::<f64>().ok());
            theirs.push(workload.rows as f64 / rate.unwrap_or_else(|| panic!("{report}")));
        }
        let [theirs, own] = [theirs, own].map(|times| bytes as f64 / percentile(times, 0.5) / 1e6);
        let (name, size) = (workload.name, bytes / workload.rows);
        println!(
            "| `{name}` | {size} | {theirs:.0} | {own:.0} | {:.2} |",
            own / theirs
        );
    }
}
