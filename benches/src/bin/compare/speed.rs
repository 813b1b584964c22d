//! How fast each program clears a backlog.

use std::fs;
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use binspool_benches::debezium::{self, Debezium, FAST_JVM, Place, copy_files};
use binspool_benches::{WORKLOADS, link, logged_alone, percentile};
use binspool_tests::{
    Capture, PASSWORD, Server, Sysbench, USER, Usage, announce, binspool_command,
};

use crate::{TO_JSON, chart, finish, plain_url, settle_disk, socket};

const ROUNDS: usize = 5;
/// Debezium takes part in this many, and in one under TLS and over the delayed link, since it takes most of the time.
const DEBEZIUM_ROUNDS: usize = 3;

const SOCKET: &str = "bare socket";
const RAW_DUMP: &str = "mysqlbinlog --raw";
const DISK: &str = "bare disk";
const DISKLESS: &str = "binspool, to a log in memory";
const DEBEZIUM: &str = "Debezium";
const CAPTURE: &str = "binspool, to the log";
const END_TO_END: &str = "binspool, to JSON";
const TLS: &str = "binspool, to JSON, under TLS";
const DEBEZIUM_TLS: &str = "Debezium, under TLS";
const FAR: &str = "binspool, to JSON, over 20 ms";
const DEBEZIUM_FAR: &str = "Debezium, over 20 ms";
const READ_ALONE: &str = "read, one core";
const READ: &str = "read, all cores";
/// Each with the run of Debezium that it is compared with.
const PROGRAMS: [(&str, &str); 13] = [
    (SOCKET, DEBEZIUM),
    (DISK, DEBEZIUM),
    (RAW_DUMP, DEBEZIUM),
    (CAPTURE, DEBEZIUM),
    (DISKLESS, DEBEZIUM),
    (END_TO_END, DEBEZIUM),
    (DEBEZIUM, DEBEZIUM),
    (TLS, DEBEZIUM_TLS),
    (DEBEZIUM_TLS, DEBEZIUM_TLS),
    (FAR, DEBEZIUM_FAR),
    (DEBEZIUM_FAR, DEBEZIUM_FAR),
    (READ_ALONE, DEBEZIUM),
    (READ, DEBEZIUM),
];

const SYSBENCH_TABLES: u32 = 1000;
const SYSBENCH_ROWS: u64 = 100;
const SYSBENCH_CHANGES: u64 = 400_000;

struct Runs {
    workload: &'static str,
    rows: u64,
    all: Vec<(&'static str, Usage)>,
}

pub fn compare(debezium: &Debezium) {
    println!(
        "| Workload | Program | Rows/s | Slowest to fastest | × raw dump | × Debezium | CPU s | Peak MiB | MB written |\n\
         |---|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    let server = debezium.server;
    let mut all = Vec::from(
        WORKLOADS.map(|it| measure(debezium, it.name, it.rows, || it.run(server, it.rows))),
    );
    let sysbench = Sysbench::prepare(server, SYSBENCH_TABLES, SYSBENCH_ROWS);
    all.push(measure(debezium, "sysbench", SYSBENCH_CHANGES, || {
        logged_alone(server, || sysbench.run(SYSBENCH_ROWS, SYSBENCH_CHANGES / 4))
    }));
    server.execute("DROP DATABASE sbtest");
    let bars = |runs: &Runs| {
        (
            runs.workload.to_owned(),
            [END_TO_END, DEBEZIUM].map(|it| Some(runs.rate(it, 0.5))),
        )
    };
    let groups: Vec<_> = all.iter().map(bars).collect();
    chart::draw(
        "throughput",
        "From the server to Debezium's JSON, in thousands of rows a second",
        &groups,
    );
}

/// `write` makes the backlog, and returns its binlog file.
fn measure(
    debezium: &Debezium,
    workload: &'static str,
    rows: u64,
    write: impl FnOnce() -> PathBuf,
) -> Runs {
    announce(&format!("running {workload} on the server"));
    let (server, far_port) = (debezium.server, link::delayed(debezium.server.port()));
    let place = debezium.place();
    let before = Capture::begin(server, &[]);
    let binlog = write();
    settle_disk();
    let mut runs = Vec::new();
    for round in 0..ROUNDS {
        let far_url =
            plain_url(server).replace(&format!(":{}?", server.port()), &format!(":{far_port}?"));
        let tls_url = format!("{}?ssl-mode=required", server.url());
        let [silent, printing, encrypted, far] =
            [plain_url(server), plain_url(server), tls_url, far_url].map(|url| {
                let capture = Capture::from_source(&url, &[]);
                copy_files(&before.dir(), &capture.dir());
                capture
            });
        let (to_log, json) = (&TO_JSON[..2], &TO_JSON[4..]);
        let memory = tempfile::tempdir_in("/dev/shm").unwrap();
        copy_files(&before.dir(), memory.path());
        let mut diskless = binspool_command();
        diskless.args(["run", "--source", &plain_url(server), "--dir"]);
        diskless.arg(memory.path()).args(to_log);
        let read = silent.command("read", json);
        let mut pinned = Command::new("taskset");
        pinned.args(["--cpu-list", "0"]).arg(read.get_program());
        pinned.args(read.get_args());
        runs.push((SOCKET, bare_socket(server, &binlog)));
        runs.push((RAW_DUMP, raw_dump(server, &binlog)));
        for (name, command) in [
            (CAPTURE, silent.command("run", to_log)),
            (DISKLESS, diskless),
            (END_TO_END, printing.command("run", &TO_JSON)),
            (TLS, encrypted.command("run", &TO_JSON)),
            (FAR, far.command("run", &TO_JSON)),
            (READ_ALONE, pinned),
            (READ, read),
        ] {
            runs.push((name, finish(command).usage()));
        }
        runs.push((DISK, bare_disk(silent.size())));
        if round == 0 {
            let mut read = printing.spawn("read", json);
            let lines = read.stdout().lines().count();
            assert_eq!(lines as u64, rows, "binspool's count of changes");
            let far_setting = format!("database.port={far_port}");
            for (name, setting) in [
                (DEBEZIUM_TLS, "database.ssl.mode=required"),
                (DEBEZIUM_FAR, &far_setting),
            ] {
                runs.push((name, run_debezium(debezium, &place, rows, &[setting])));
            }
        }
        if round < DEBEZIUM_ROUNDS {
            runs.push((DEBEZIUM, run_debezium(debezium, &place, rows, &[])));
        }
    }
    let runs = Runs {
        workload,
        rows,
        all: runs,
    };
    runs.print();
    runs
}

impl Runs {
    fn figure(&self, program: &str, share: f64, of: impl Fn(&Usage) -> f64) -> f64 {
        let own = self.all.iter().filter(|(name, _)| *name == program);
        percentile(own.map(|(_, usage)| of(usage)), share)
    }

    /// In thousands of rows a second.
    fn rate(&self, program: &str, share: f64) -> f64 {
        self.figure(program, share, |usage| {
            self.rows as f64 / usage.seconds / 1e3
        })
    }

    fn print(&self) {
        for (program, peer) in PROGRAMS {
            let [slowest, rate, fastest] = [0.0, 0.5, 1.0].map(|it| self.rate(program, it));
            let [raw, peer] = [RAW_DUMP, peer].map(|it| rate / self.rate(it, 0.5));
            let costs = match program {
                SOCKET | DISK => "| |".to_owned(),
                _ => format!(
                    "{:.2} | {:.0} | {:.0}",
                    self.figure(program, 0.5, |usage| usage.cpu_seconds),
                    self.figure(program, 0.5, Usage::peak_mib),
                    self.figure(program, 0.5, |usage| usage.written as f64 / 1e6),
                ),
            };
            println!(
                "| `{}` | {program} | {rate:.0}k | {slowest:.0}k to {fastest:.0}k | {raw:.2} | {peer:.1} | {costs} |",
                self.workload
            );
        }
    }
}

fn run_debezium(debezium: &Debezium, place: &Place, rows: u64, settings: &[&str]) -> Usage {
    let place = place.copy();
    let mut command = debezium.command(&place, &FAST_JVM, rows);
    command.args(settings);
    let finished = finish(command);
    let [count, seconds, cpu_seconds] = debezium::report(&finished);
    assert_eq!(count, rows as f64, "Debezium's count of changes");
    Usage {
        seconds,
        cpu_seconds,
        ..finished.usage()
    }
}

fn bare_socket(server: &Server, binlog: &Path) -> Usage {
    let (bytes, time) = socket::discard_dump(server, binlog.file_name().unwrap().to_str().unwrap());
    assert!(bytes > fs::metadata(binlog).unwrap().len(), "a short dump");
    Usage {
        seconds: time.as_secs_f64(),
        ..Usage::default()
    }
}

/// Writes as many bytes as the log has, and syncs once.
fn bare_disk(bytes: u64) -> Usage {
    let mut file = tempfile::tempfile().unwrap();
    let (block, start) = (vec![1; 1 << 20], Instant::now());
    for _ in 0..bytes.div_ceil(block.len() as u64) {
        file.write_all(&block).unwrap();
    }
    file.sync_data().unwrap();
    Usage {
        seconds: start.elapsed().as_secs_f64(),
        ..Usage::default()
    }
}

fn raw_dump(server: &Server, binlog: &Path) -> Usage {
    let target = tempfile::tempdir().unwrap();
    let mut command = server.version().program("mysqlbinlog");
    command.args([
        "--read-from-remote-server",
        "--raw",
        "--host=127.0.0.1",
        "--ssl-mode=DISABLED",
        "--get-server-public-key",
    ]);
    command.args([
        format!("--port={}", server.port()),
        format!("--user={USER}"),
        format!("--password={PASSWORD}"),
    ]);
    let name = binlog.file_name().unwrap();
    command.arg(name).current_dir(target.path());
    let usage = finish(command).usage();
    assert_eq!(
        fs::metadata(target.path().join(name)).unwrap().len(),
        fs::metadata(binlog).unwrap().len()
    );
    usage
}
