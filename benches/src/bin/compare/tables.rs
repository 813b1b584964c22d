//! Cost against the number of tables, and of prepared XA transactions.

use std::fmt::Write;

use binspool_benches::debezium::copy_files;
use binspool_benches::{percentile, settle_disk};
use binspool_tests::{Capture, Server, Usage, Version};

use crate::{finish, plain_capture};

const TABLES: [usize; 2] = [200, 20_000];
const COLUMNS: usize = 20;
const ROWS: usize = 400_000;
const PREPARED: [usize; 2] = [1000, 10_000];
const ROUNDS: usize = 5;

/// MariaDB makes 20,000 tables in a fraction of MySQL's time.
fn start_server() -> Server {
    let options = [
        "--innodb-file-per-table=0",
        "--innodb-buffer-pool-size=1G",
        "--innodb-flush-log-at-trx-commit=0",
        "--table-open-cache=30000",
        "--table-definition-cache=30000",
    ];
    Server::start(Version::Mariadb118, &options)
}

pub fn compare() {
    println!(
        "| Tables | Columns | CPU µs a row | Log bytes a row | Peak MiB | With three sinks | At the first start |\n\
         |--:|---|--:|--:|--:|--:|--:|"
    );
    for (shapes, are_alike) in [("alike", true), ("all different", false)] {
        for tables in TABLES {
            let server = start_server();
            server.script(definitions(tables, are_alike));
            let before = plain_capture(&server);
            let first = finish(before.command("run", &["--until", "end"])).usage();
            server.script(inserts(tables));
            settle_disk();
            let runs = [(); ROUNDS].map(|()| go_on(&server, &before, 0, ROWS));
            let cpu = percentile(runs.iter().map(|(usage, _)| usage.cpu_seconds), 0.5);
            let peak = percentile(runs.iter().map(|(usage, _)| usage.peak_mib()), 1.0);
            println!(
                "| {tables} | {shapes} | {:.2} | {} | {peak:.0} | {:.0} | {:.0} |",
                cpu * 1e6 / ROWS as f64,
                runs[0].1 / ROWS as u64,
                go_on(&server, &before, 3, ROWS).0.peak_mib(),
                first.peak_mib(),
            );
        }
    }
    println!("\n| Prepared XA transactions | CPU seconds | Peak MiB |\n|--:|--:|--:|");
    for count in PREPARED {
        let mut server = start_server();
        server.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)");
        let before = Capture::begin(&server, &[]);
        for id in 0..count {
            server.execute(&format!(
                "XA START '{id}'; INSERT INTO d.t VALUES ({id}); XA END '{id}'; XA PREPARE '{id}'"
            ));
        }
        // A restart frees them all from their sessions, which end at their own pace.
        server.stop();
        server.restart();
        server.script(String::from_iter(
            (0..count).map(|id| format!("XA COMMIT '{id}';\n")),
        ));
        let runs = [(); ROUNDS].map(|()| go_on(&server, &before, 0, count).0);
        let cpu = percentile(runs.iter().map(|usage| usage.cpu_seconds), 0.5);
        let peak = percentile(runs.iter().map(Usage::peak_mib), 1.0);
        println!("| {count} | {cpu:.2} | {peak:.0} |");
    }
}

/// Captures to the end from a copy of `before`. Also gives the bytes that the log has grown by.
fn go_on(server: &Server, before: &Capture, sinks: usize, changes: usize) -> (Usage, u64) {
    let capture = plain_capture(server);
    copy_files(&before.dir(), &capture.dir());
    let mut command = capture.command("run", &["--until", "end"]);
    for sink in 0..sinks {
        command.arg(format!(
            "--sink=file:{}/{sink}",
            capture.scratch().display()
        ));
    }
    let usage = finish(command).usage();
    let status = capture.spawn("status", &["--json"]).finish().success();
    assert_eq!(status.json()[0]["changes"], changes);
    (usage, capture.size() - before.size())
}

fn definitions(tables: usize, are_alike: bool) -> String {
    let mut sql = String::from("CREATE DATABASE d; USE d;\n");
    for table in 0..tables {
        let own = if are_alike { 0 } else { table };
        write!(sql, "CREATE TABLE t{table} (id INT PRIMARY KEY").unwrap();
        for column in 1..COLUMNS {
            let kind = ["INT", "VARCHAR(40)"][column % 2];
            write!(sql, ", column_{own}_{column} {kind}").unwrap();
        }
        sql += ");\n";
    }
    sql
}

/// One row in each transaction, into the tables in turn.
fn inserts(tables: usize) -> String {
    let values: Vec<_> = (1..COLUMNS).map(|it| ["7", "'text'"][it % 2]).collect();
    let values = values.join(",");
    let insert = |id| format!("INSERT INTO d.t{} VALUES ({id},{values});\n", id % tables);
    (0..ROWS).map(insert).collect()
}
