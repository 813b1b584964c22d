//! `revert` beside `mariadb-binlog --flashback`, and `history` beside `read`, on MariaDB. Prints Markdown tables.
//! The one argument is the size of the log for `history`, in GB. The table has 100,000 rows for each.

use std::io::BufRead;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use binspool_benches::{percentile, settle_disk};
use binspool_tests::workload::{self, fill_wide};
use binspool_tests::{Capture, Process, Server, Usage, Version, binspool_command};

const ROUNDS: usize = 5;
const FEWEST_ROWS: u64 = 200_000;

fn main() {
    let gigabytes = std::env::args().nth(1).map(|it| it.parse::<f64>());
    let gigabytes = gigabytes.map_or(10.0, |it| it.expect("the argument is a size in GB"));
    let unsynced = ["--innodb-flush-log-at-trx-commit=0"];
    let server = Server::start(
        Version::Mariadb118,
        &[&workload::ROOMY[..], &unsynced].concat(),
    );
    server.script(workload::SCHEMA);
    let rows = FEWEST_ROWS.max((gigabytes * 1e5) as u64);
    fill_wide(&server, rows);
    let capture = Capture::begin(&server, &[]);
    compare_undo(&server, &capture, rows);
    compare_listing(&server, &capture, rows, (gigabytes * 1e9) as u64);
}

fn compare_undo(server: &Server, capture: &Capture, rows: u64) {
    server.execute("FLUSH BINARY LOGS");
    server.script(workload::WIDE_UPDATE);
    server.execute("FLUSH BINARY LOGS");
    capture.catch_up();
    // MariaDB gives a large transaction a file of its own.
    let size = |file: &PathBuf| std::fs::metadata(file).unwrap().len();
    let file = server.binlog_paths().into_iter().max_by_key(size).unwrap();
    let schema = capture.scratch().join("schema.sql");
    std::fs::write(&schema, server.dump_schema(&["bench"])).unwrap();

    let mut flashback = server.version().program("mariadb-binlog");
    flashback.arg("--flashback").arg(&file);
    let mut from_file = binspool_command();
    from_file
        .args(["revert", "--txn", "1", "--schema"])
        .arg(schema);
    from_file.arg("--binlog").arg(&file);
    let from_log = capture.command("revert", &["--txn", "1"]);
    let mut commands = [
        ("`mariadb-binlog --flashback`", flashback),
        ("`revert`", from_log),
        ("`revert --binlog`", from_file),
    ];
    for (name, command) in &mut commands[1..] {
        let mut process = Process::spawn(command);
        let lines = process.stdout().split(b'\n').map(Result::unwrap);
        let updates = lines.filter(|it| it.starts_with(b"UPDATE")).count() as u64;
        process.finish().success();
        assert_eq!(updates, rows, "the statements of {name}");
    }
    let size = size(&file) / 1_000_000;
    compare(
        &format!("Undo of {rows} rows, {size} MB of binlog"),
        &mut commands,
    );
}

/// Each turn adds a transaction on half of `all` rows, and ever more of 5,000 rows, of 100 and of one.
fn compare_listing(server: &Server, capture: &Capture, all: u64, bytes: u64) {
    let catch_up = || {
        server.execute("FLUSH BINARY LOGS");
        capture.catch_up();
        server.purge_binlogs();
    };
    let mut sql = server.session();
    let mut update = |rows: u64, count: u64| {
        for first in (0..count).map(|nth| nth * rows) {
            let range = format!("id > {first} AND id <= {}", first + rows);
            sql.execute(&format!(
                "UPDATE bench.wide SET version = version + 1 WHERE {range}"
            ));
        }
    };
    while capture.size() < bytes {
        for (rows, count) in [
            (all / 2, 1),
            (5000, all / 10_000),
            (100, all / 1000),
            (1, all / 100),
        ] {
            update(rows, count);
        }
        catch_up();
    }
    let commands = |capture: &Capture| {
        [
            ("`read`", capture.command("read", &[])),
            ("`history`", capture.command("history", &[])),
            ("`history --json`", capture.command("history", &["--json"])),
            (
                "`history --min-changes 100000`",
                capture.command("history", &["--min-changes", "100000"]),
            ),
        ]
    };
    let heading = |capture: &Capture| {
        let listed = capture.spawn("history", &["--json"]).finish().success();
        let (count, size) = (listed.stdout.lines().count(), capture.size() / 1_000_000);
        format!("{count} transactions, {size} MB of log")
    };
    compare(&heading(capture), &mut commands(capture));

    let small = Capture::begin(server, &[]);
    update(1, all / 10);
    small.catch_up();
    compare(&heading(&small), &mut commands(&small)[..3]);
}

/// The commands take turns, and write to `/dev/null`. Ratios are to the first.
fn compare(heading: &str, commands: &mut [(&str, Command)]) {
    let measure = |(_, command): &mut (&str, Command)| {
        settle_disk();
        let process = Process::spawn(command.stdout(Stdio::null()));
        process.measured().finish().success().usage()
    };
    let round = |_| commands.iter_mut().map(measure).collect::<Vec<Usage>>();
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    println!(
        "| {heading} | Seconds | Times as fast | Lowest to highest | Peak MiB |\n|---|--:|--:|--:|--:|"
    );
    for (nth, (name, _)) in commands.iter().enumerate() {
        let seconds = percentile(rounds.iter().map(|it| it[nth].seconds), 0.5);
        let ratios = || rounds.iter().map(|it| it[0].seconds / it[nth].seconds);
        let [lowest, median, highest] = [0.0, 0.5, 1.0].map(|share| percentile(ratios(), share));
        let peak = percentile(rounds.iter().map(|it| it[nth].peak_mib()), 1.0);
        println!(
            "| {name} | {seconds:.2} | {median:.1} | {lowest:.1} to {highest:.1} | {peak:.0} |"
        );
    }
    println!();
}
