//! `run --snapshot` beside `mysqldump --single-transaction` and Debezium's snapshot: on loopback on each server, and over
//! a delayed link. Prints a Markdown table.

use std::fs::{self, File};
use std::io::BufRead;
use std::process::Stdio;

use binspool_benches::debezium::{Debezium, FAST_JVM, Place, report};
use binspool_benches::{link, percentile, seconds};
use binspool_tests::workload::{self, fill_wide};
use binspool_tests::{Capture, PASSWORD, Process, Server, Sysbench, USER, Version};

const ROUNDS: usize = 3;
const SIZES: [u64; 2] = [100_000, 1_000_000];
const SMALL_TABLES: u32 = 50;
const SMALL_ROWS: u64 = 1000;

struct Case<'a> {
    server: &'a Server,
    /// Debezium takes part in one round, since it takes most of the time.
    debezium: Option<&'a Debezium<'a>>,
    port: u16,
    /// A database and a table, or `*` for all of its tables.
    tables: [&'a str; 2],
    rows: u64,
    connections: &'a [usize],
}

fn main() {
    println!(
        "| Server | Link | Data | Program | Rows/s | × `mysqldump` | Lowest to highest | Peak MiB |\n\
         |---|---|---|---|--:|--:|--:|--:|"
    );
    for version in Version::selected() {
        let server = Server::start(version, &workload::ROOMY);
        server.script(workload::SCHEMA);
        let debezium = (version == Version::Mysql84).then(|| Debezium::install(&server));
        let wide = |rows| Case {
            server: &server,
            debezium: debezium.as_ref(),
            port: server.port(),
            tables: ["bench", "wide"],
            rows,
            connections: &[1, 2],
        };
        for rows in SIZES {
            fill_wide(&server, rows);
            wide(rows).compare();
        }
        if debezium.is_some() {
            let far = Case {
                port: link::delayed(server.port()),
                connections: &[1, 2, 4, 8],
                ..wide(SIZES[1])
            };
            far.compare();
            Sysbench::prepare(&server, SMALL_TABLES, SMALL_ROWS);
            Case {
                tables: ["sbtest", "*"],
                rows: u64::from(SMALL_TABLES) * SMALL_ROWS,
                ..far
            }
            .compare();
        }
    }
}

impl Case<'_> {
    fn compare(&self) {
        let (mut dumps, mut copies) = (Vec::new(), vec![Vec::new(); self.connections.len()]);
        for round in 0..ROUNDS {
            dumps.push(self.dump());
            for (&connections, copies) in self.connections.iter().zip(&mut copies) {
                copies.push(self.copy(connections, round == 0));
            }
        }
        self.print("`mysqldump`", &dumps, &dumps);
        if let Some(debezium) = self.debezium {
            self.print("Debezium", &[self.by_debezium(debezium)], &dumps);
        }
        for (connections, copies) in self.connections.iter().zip(copies) {
            self.print(&format!("binspool, {connections} at once"), &copies, &dumps);
        }
    }

    /// Each run is its seconds and its peak MiB.
    fn print(&self, program: &str, runs: &[[f64; 2]], dumps: &[[f64; 2]]) {
        let ratios = dumps.iter().zip(runs).map(|(dump, run)| dump[0] / run[0]);
        let [lowest, ratio, highest] = [0.0, 0.5, 1.0].map(|it| percentile(ratios.clone(), it));
        let link = match self.port == self.server.port() {
            true => "loopback".to_owned(),
            false => format!("{} ms", link::ROUND_TRIP.as_millis()),
        };
        let data = match self.tables {
            [_, "*"] => format!("{SMALL_TABLES} tables of {SMALL_ROWS} rows"),
            _ => format!("{} wide rows", self.rows),
        };
        println!(
            "| {} | {link} | {data} | {program} | {:.0}k | {ratio:.2} | {lowest:.2} to {highest:.2} | {:.0} |",
            self.server.version(),
            self.rows as f64 / percentile(runs.iter().map(|it| it[0]), 0.5) / 1e3,
            percentile(runs.iter().map(|it| it[1]), 1.0),
        );
    }

    fn copy(&self, connections: usize, counts_rows: bool) -> [f64; 2] {
        let url = format!(
            "mysql://{USER}:{PASSWORD}@127.0.0.1:{}?ssl-mode=disabled",
            self.port
        );
        let capture = Capture::from_source(
            &url,
            &[
                "--snapshot",
                "--include",
                &self.tables.join("."),
                "--until",
                "end",
            ],
        );
        let (options, mut peak) = (["--snapshot-connections", &connections.to_string()], 0.0);
        let time = seconds(|| {
            peak = capture
                .spawn("run", &options)
                .measured()
                .finish()
                .success()
                .usage()
                .peak_mib()
        });
        if counts_rows {
            let mut read = capture.spawn("read", &[]);
            let lines = read.stdout().split(b'\n').count();
            assert_eq!(lines as u64, self.rows, "binspool's count of rows");
        }
        [time, peak]
    }

    fn by_debezium(&self, debezium: &Debezium) -> [f64; 2] {
        let place = Place::default();
        let mut command = debezium.command(&place, &FAST_JVM, self.rows);
        command.args([
            "snapshot.mode=initial".to_owned(),
            format!(
                "table.include.list={}",
                self.tables.join("[.]").replace('*', ".*")
            ),
            format!("database.port={}", self.port),
        ]);
        let finished = Process::spawn(command.stdout(Stdio::null()))
            .measured()
            .finish()
            .success();
        let [count, time, _] = report(&finished);
        assert_eq!(count, self.rows as f64, "Debezium's count of rows");
        [time, finished.usage().peak_mib()]
    }

    /// Its file is not synced.
    fn dump(&self) -> [f64; 2] {
        let (version, scratch) = (self.server.version(), tempfile::tempdir().unwrap());
        let mut command = version.program(if version.is_mariadb() {
            "mariadb-dump"
        } else {
            "mysqldump"
        });
        if version.is_mysql() {
            command.args([
                "--ssl-mode=DISABLED",
                "--set-gtid-purged=OFF",
                "--no-tablespaces",
            ]);
        }
        if version.is_mariadb() {
            command.arg("--skip-ssl");
        }
        if version.is_mysql8() {
            command.args(["--get-server-public-key", "--column-statistics=0"]);
        }
        command.args([
            format!("--port={}", self.port),
            format!("--user={USER}"),
            format!("--password={PASSWORD}"),
        ]);
        command.args([
            "--host=127.0.0.1",
            "--single-transaction",
            "--skip-triggers",
        ]);
        command.args(self.tables.iter().filter(|it| **it != "*"));
        let (path, mut peak) = (scratch.path().join("dump.sql"), 0.0);
        command.stdout(File::create(&path).unwrap());
        let time = seconds(|| {
            peak = Process::spawn(&mut command)
                .measured()
                .finish()
                .success()
                .usage()
                .peak_mib()
        });
        assert!(
            fs::metadata(path).unwrap().len() > self.rows * 100,
            "a short dump"
        );
        [time, peak]
    }
}
