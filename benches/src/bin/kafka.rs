//! From the server to Kafka, beside Debezium on Kafka Connect. Prints a Markdown table. The argument is the number of rounds.

use std::env;
use std::time::Duration;

use binspool_benches::connect::SourceConnector;
use binspool_benches::{WORKLOADS, percentile, seconds, start_server};
use binspool_tests::{Broker, Capture};

const POLL_TIME: Duration = Duration::from_millis(100);
/// The same records as binspool's, in as many partitions.
const PEER_SETTINGS: &str = "topic.creation.default.partitions=3
    key.converter=org.apache.kafka.connect.json.JsonConverter
    key.converter.schemas.enable=false
    value.converter=org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable=false";

/// Both start at the same backlog in the binlog, and end when the broker has acknowledged it all.
fn main() {
    let rounds: usize = env::args()
        .nth(1)
        .map_or(3, |it| it.parse().expect("a number of rounds"));
    let (source, broker) = (start_server(), Broker::start(&[]));
    let url = format!("{}?ssl-mode=disabled", source.url());
    let capture = Capture::from_source(&url, &["--sink", &broker.url(), "--format", "debezium"]);
    capture.catch_up();
    let peer = SourceConnector::start(&source, &broker, PEER_SETTINGS);
    let mut times = WORKLOADS.map(|_| Vec::new());
    // The first round warms the JVMs up.
    for round in 0..=rounds {
        for (workload, times) in WORKLOADS.iter().zip(&mut times) {
            let rows = workload.rows / if round == 0 { 5 } else { 1 };
            let table = if workload.name == "small" {
                "small"
            } else {
                "wide"
            };
            let count = |prefix| broker.end_offsets(&format!("{prefix}.bench.{table}"));
            let [own_before, peer_before] = ["binspool", "peer"].map(count);
            workload.run(&source, rows);
            let own = seconds(|| drop(capture.catch_up()));
            let theirs =
                seconds(|| peer.run_until(POLL_TIME, || count("peer") >= peer_before + rows));
            assert_eq!(
                count("peer"),
                peer_before + rows,
                "Debezium's count of records"
            );
            let markers = (count("binspool") - own_before).checked_sub(rows);
            assert!(
                markers.is_some_and(|it| it < rows / 100),
                "binspool's count of records"
            );
            times.extend((round > 0).then_some([theirs, own]));
        }
        // A truncate in the binlog would make binspool write a tombstone for each key.
        source.execute("SET sql_log_bin = 0; TRUNCATE bench.wide; TRUNCATE bench.small");
    }
    println!(
        "| Workload | Debezium, rows/s | binspool, rows/s | Times Debezium | Lowest to highest |\n|---|--:|--:|--:|--:|"
    );
    for (workload, times) in WORKLOADS.iter().zip(times) {
        let rate = |side: usize| {
            workload.rows as f64 / percentile(times.iter().map(|it| it[side]), 0.5) / 1e3
        };
        let ratios = times.iter().map(|[theirs, own]| theirs / own);
        let [lowest, ratio, highest] = [0.0, 0.5, 1.0].map(|it| percentile(ratios.clone(), it));
        let (name, theirs, own) = (workload.name, rate(0), rate(1));
        println!(
            "| `{name}` | {theirs:.0}k | {own:.0}k | {ratio:.1} | {lowest:.1} to {highest:.1} |"
        );
    }
}
