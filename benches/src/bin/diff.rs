//! `diff` beside `pt-table-sync --print`, between two servers of each kind. Prints a Markdown table.
//! It needs Debian's `percona-toolkit` and `libdbd-mysql-perl`.

use std::process::{Command, Stdio};

use binspool_benches::{percentile, settle_disk};
use binspool_tests::{Capture, Process, Server, Sysbench, Version, workload};

const ROUNDS: usize = 3;
const SIZES: [u64; 2] = [200_000, 2_000_000];
const PLANTED: u64 = 100;

fn main() {
    println!(
        "| Server | Rows | Differences | `pt-table-sync`, s | `diff`, s | Ratio, median | Peak MiB of each |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for version in Version::selected() {
        for rows in SIZES {
            let (source, target) = (
                Server::start(version, &workload::ROOMY),
                Server::start_target(version, &workload::ROOMY),
            );
            Sysbench::prepare(&source, 1, rows);
            let capture = Capture::begin(&source, &["--snapshot", "--sink", &target.sink_url()]);
            let _run = capture.start(&[]);
            for planted in [0, PLANTED] {
                target.execute(&format!(
                    "UPDATE sbtest.sbtest1 SET k = k + 1 WHERE id % {} = 0 LIMIT {planted}",
                    rows / PLANTED
                ));
                settle_disk();
                compare([&source, &target], &capture, rows, planted);
            }
        }
    }
}

fn compare(servers: [&Server; 2], capture: &Capture, rows: u64, planted: u64) {
    let measure = |command: &mut Command| {
        let finished = Process::spawn(command.stdout(Stdio::piped()))
            .measured()
            .finish();
        assert_eq!(
            (
                finished.stdout.lines().count() as u64,
                finished.code == Some(0)
            ),
            (planted, planted == 0),
            "{}",
            finished.stderr
        );
        finished.usage()
    };
    let [source, target] =
        servers.map(|it| format!("S={},u=root,D=sbtest,t=sbtest1", it.socket().display()));
    let mut peer = Command::new("pt-table-sync");
    peer.args([
        "--no-version-check",
        "--no-check-slave",
        "--print",
        &source,
        &target,
    ]);
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            [
                measure(&mut peer),
                measure(&mut capture.command("diff", &[])),
            ]
        })
        .collect();
    let [peer, own] = [0, 1].map(|nth| percentile(rounds.iter().map(|it| it[nth].seconds), 0.5));
    let [peer_peak, own_peak] =
        [0, 1].map(|nth| percentile(rounds.iter().map(|it| it[nth].peak_mib()), 1.0));
    let ratio = percentile(
        rounds.iter().map(|[peer, own]| peer.seconds / own.seconds),
        0.5,
    );
    println!(
        "| {} | {rows} | {planted} | {peer:.2} | {own:.2} | {ratio:.2} | {peer_peak:.0}, {own_peak:.0} |",
        servers[0].version()
    );
}
