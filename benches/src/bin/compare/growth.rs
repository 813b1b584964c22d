//! Time and memory against the size of one transaction, from the server to JSON.

use binspool_benches::debezium::{Debezium, copy_files};
use binspool_benches::{WORKLOADS, percentile};
use binspool_tests::Capture;

use crate::{TO_JSON, finish, plain_capture, settle_disk};

const ROWS: [u64; 2] = [150_000, 1_500_000];
const ROUNDS: usize = 3;

pub fn compare(debezium: &Debezium) {
    let server = debezium.server;
    println!("| Rows | Seconds | Seconds for a million | Peak MiB |\n|--:|--:|--:|--:|");
    for rows in ROWS {
        server.execute("TRUNCATE bench.wide");
        let before = Capture::begin(server, &[]);
        WORKLOADS[0].run(server, rows);
        settle_disk();
        let runs = [(); ROUNDS].map(|()| {
            let capture = plain_capture(server);
            copy_files(&before.dir(), &capture.dir());
            finish(capture.command("run", &TO_JSON)).usage()
        });
        let seconds = percentile(runs.iter().map(|usage| usage.seconds), 0.5);
        let peak = percentile(runs.iter().map(|usage| usage.peak_mib()), 1.0);
        let rate = seconds * 1e6 / rows as f64;
        println!("| {rows} | {seconds:.2} | {rate:.2} | {peak:.0} |");
    }
    println!();
    crate::tables::compare();
}
