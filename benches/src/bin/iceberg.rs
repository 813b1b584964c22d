//! The Iceberg sink: a snapshot beside one that ends in the log, and a table after many commits beside a fresh one.
//! Prints Markdown tables. The argument `snapshot` or `scan` picks one.

use std::time::Instant;

use binspool_benches::{percentile, settle_disk, start_server};
use binspool_tests::workload::fill_wide;
use binspool_tests::{Capture, Server, Warehouse};

const SIZES: [u64; 2] = [100_000, 1_000_000];
const ROUNDS: usize = 5;
const COMMITS: u64 = 2000;
const SCANNED_ROWS: u64 = 500_000;
const TABLE: &str = "bench.wide";

fn main() {
    let (server, only) = (start_server(), std::env::args().nth(1));
    if only.as_deref() != Some("scan") {
        println!(
            "| Rows | Into the log, rows/s | Into Iceberg, rows/s | Ratio, median | Lowest to highest | Peak MiB |\n|--:|--:|--:|--:|--:|--:|"
        );
        SIZES.into_iter().for_each(|rows| snapshot(&server, rows));
    }
    if only.as_deref() != Some("snapshot") {
        println!(
            "\n| Version | Reader | Fresh, ms | After {COMMITS} commits, ms | Ratio, median |\n|--:|---|--:|--:|--:|"
        );
        scan(&server);
    }
}

fn capture(server: &Server, sinks: &[String]) -> Capture {
    let options = ["--snapshot", "--include", TABLE]
        .into_iter()
        .chain(sinks.iter().flat_map(|it| ["--sink", it]));
    Capture::from_source(
        &format!("{}?ssl-mode=disabled", server.url()),
        &Vec::from_iter(options),
    )
}

fn snapshot(server: &Server, rows: u64) {
    fill_wide(server, rows);
    let mut peak = 0_f64;
    let mut rate = |has_sink: bool| {
        let warehouse = Warehouse::directory();
        let capture = capture(server, has_sink.then(|| warehouse.url("")).as_slice());
        settle_disk();
        let began = Instant::now();
        peak = peak.max(
            capture
                .spawn("run", &["--until", "end"])
                .measured()
                .finish()
                .success()
                .usage()
                .peak_mib(),
        );
        let seconds = began.elapsed().as_secs_f64();
        let written = warehouse.metadata(TABLE).map(|it| {
            it["snapshots"].as_array().unwrap().last().unwrap()["summary"]["total-records"]
                .to_string()
        });
        assert_eq!(written, has_sink.then(|| format!("\"{rows}\"")));
        rows as f64 / seconds / 1e3
    };
    let rates = Vec::from_iter((0..ROUNDS).map(|_| [false, true].map(&mut rate)));
    let [lowest, ratio, highest] =
        [0.0, 0.5, 1.0].map(|it| percentile(rates.iter().map(|[log, iceberg]| iceberg / log), it));
    let [log, iceberg] = [0, 1].map(|side| percentile(rates.iter().map(|it| it[side]), 0.5));
    println!(
        "| {rows} | {log:.0}k | {iceberg:.0}k | {ratio:.2} | {lowest:.2} to {highest:.2} | {peak:.0} |"
    );
}

/// Each commit updates ten rows from all over the table.
fn scan(server: &Server) {
    fill_wide(server, SCANNED_ROWS);
    let [aged, fresh] = [(); 2].map(|()| [2, 3].map(|version| (version, Warehouse::directory())));
    let urls = |warehouses: &[(u8, Warehouse); 2]| {
        warehouses
            .each_ref()
            .map(|(version, it)| it.url(&format!("version={version}&commit-interval=0s")))
    };
    let aging = capture(server, &urls(&aged));
    aging.catch_up();
    let (run, mut sql) = (aging.start(&[]), server.session());
    let hint = |warehouse: &Warehouse| {
        std::fs::read(warehouse.folder(TABLE).join("metadata/version-hint.text")).unwrap()
    };
    for commit in 0..COMMITS {
        let before = aged.each_ref().map(|it| hint(&it.1));
        let ids = Vec::from_iter(
            (0..10).map(|nth| ((commit * 10 + nth) * 7919 % SCANNED_ROWS + 1).to_string()),
        );
        sql.execute(&format!(
            "UPDATE {TABLE} SET version = version + 1 WHERE id IN ({})",
            ids.join(",")
        ));
        run.wait_for("a commit", || {
            aged.iter()
                .zip(&before)
                .all(|(it, before)| hint(&it.1) != *before)
        });
    }
    run.terminate().success();
    aging.diff(&[]).success();
    capture(server, &urls(&fresh).map(|it| it.replace("=0s", "=1m"))).catch_up();
    settle_disk();
    for (((version, aged), (_, fresh)), engine) in aged
        .iter()
        .zip(&fresh)
        .flat_map(|it| [(it, "duckdb"), (it, "pyiceberg")])
    {
        let mut readers = [fresh, aged].map(|it| it.reader(engine));
        let mut round = || {
            readers.each_mut().map(|reader| {
                let (seconds, rows) = reader.time(TABLE);
                assert_eq!(rows, SCANNED_ROWS);
                seconds * 1e3
            })
        };
        // The first round loads the reader's code.
        round();
        let times = Vec::from_iter((0..ROUNDS).map(|_| round()));
        let [fresh, aged] = [0, 1].map(|side| percentile(times.iter().map(|it| it[side]), 0.5));
        println!(
            "| {version} | {engine} | {fresh:.0} | {aged:.0} | {:.2} |",
            percentile(times.iter().map(|[fresh, aged]| aged / fresh), 0.5)
        );
    }
}
