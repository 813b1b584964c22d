//! The time from a giant transaction's commit to its last row in each sink, beside Debezium and a native replica.
//! Prints a Markdown table. The argument is the number of rows.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Instant;
use std::{env, thread};

use binspool_benches::debezium::{Debezium, FAST_JVM, report, wait_for_dump};
use binspool_benches::{settle_disk, start_server};
use binspool_tests::workload::{self, fill_wide};
use binspool_tests::{
    Broker, Capture, OpenSearch, PASSWORD, Postgres, Process, SearchNode, Server, USER, Version,
    Warehouse,
};

/// Debezium's program waits this long after its last line, for a change too many.
const PEER_LINGER: f64 = 0.3;

fn main() {
    let rows = env::args()
        .nth(1)
        .map_or(500_000, |it| it.parse().expect("a number of rows"));
    let source = start_server();
    fill_wide(&source, rows);
    source.execute(
        "CREATE DATABASE seed; RENAME TABLE bench.wide TO seed.wide; CREATE TABLE bench.wide LIKE seed.wide",
    );
    let peer = to_debezium(&source, rows);
    println!(
        "| Target | Seconds | Times as soon as Debezium's JSON | Peak MiB |\n|---|--:|--:|--:|"
    );
    let print = |target: &str, (seconds, peak): (f64, String)| {
        println!(
            "| {target} | {seconds:.1} | {:.1} | {peak} |",
            peer.0 / seconds
        );
    };
    let to_sink = |target, url: &str| print(target, deliver(&source, url, rows));
    print("Debezium, to JSON", peer.clone());
    to_sink("`stdout`", "stdout");
    let files = tempfile::tempdir().unwrap();
    to_sink("Files", &format!("file:{}", files.path().display()));
    drop(files);
    to_sink("HTTP", &discarding_endpoint());
    to_sink("Kafka", &Broker::start(&[]).url());
    to_sink("Iceberg", &Warehouse::directory().url("commit-interval=1s"));
    to_sink(
        "PostgreSQL",
        &Postgres::start(&["shared_buffers=512MB", "max_wal_size=2GB"]).url(),
    );
    to_sink("OpenSearch", &OpenSearch::start().url());
    to_sink("MySQL", &(mysql_target().sink_url() + "?ssl-mode=disabled"));
    print(
        "MySQL, by a native replica",
        (to_replica(&source), String::new()),
    );
}

/// Returns when the server answered the commit.
fn commit_giant(source: &Server) -> Instant {
    let mut session = source.session();
    session.execute("BEGIN; INSERT INTO bench.wide SELECT * FROM seed.wide");
    settle_disk();
    session.execute("COMMIT");
    Instant::now()
}

fn empty_table(source: &Server) {
    source.execute("TRUNCATE bench.wide");
}

/// `run` is already capturing, and ends once the sink has the next transaction.
fn deliver(source: &Server, sink: &str, rows: u64) -> (f64, String) {
    empty_table(source);
    let url = format!("{}?ssl-mode=disabled", source.url());
    let capture = Capture::from_source(
        &url,
        &["--include", "bench.wide", "--snapshot", "--sink", sink],
    );
    capture.catch_up();
    let gtids = source.gtids();
    let (earlier, last) = gtids.rsplit_once('-').unwrap();
    let until = format!("gtid:{earlier}-{}", last.parse::<u64>().unwrap() + 1);
    let mut command = capture.command("run", &["--until", &until]);
    let run = Process::spawn(command.stdout(Stdio::null())).measured();
    run.wait_for_stderr("capturing");
    let committed_at = commit_giant(source);
    let usage = run.finish().success().usage();
    let seconds = committed_at.elapsed().as_secs_f64();
    let status = &capture
        .spawn("status", &["--json"])
        .finish()
        .success()
        .json()[0];
    assert!(status["changes"].as_u64() >= Some(rows), "{status}");
    assert_eq!(
        status["readers"][0]["next_txn"], status["next_txn"],
        "{status}"
    );
    (seconds, format!("{:.0}", usage.peak_mib()))
}

fn to_debezium(source: &Server, rows: u64) -> (f64, String) {
    let debezium = Debezium::install(source);
    let place = debezium.place();
    source.drop_connections();
    let run = Process::spawn(
        debezium
            .command(&place, &FAST_JVM, rows)
            .stdout(Stdio::null()),
    )
    .measured();
    wait_for_dump(source, &run);
    let committed_at = commit_giant(source);
    let finished = run.finish().success();
    let seconds = committed_at.elapsed().as_secs_f64() - PEER_LINGER;
    assert_eq!(
        report(&finished)[0],
        rows as f64,
        "Debezium's count of changes"
    );
    (seconds, format!("{:.0}", finished.usage().peak_mib()))
}

fn mysql_target() -> Server {
    Server::start_target(
        Version::Mysql84,
        &[&workload::ROOMY[..], &["--skip-log-bin"]].concat(),
    )
}

fn to_replica(source: &Server) -> f64 {
    empty_table(source);
    let replica = mysql_target();
    replica.script(workload::SCHEMA);
    replica.execute(&format!(
        "SET GLOBAL gtid_purged = '+{}';
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = '{USER}',
         SOURCE_PASSWORD = '{PASSWORD}', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1; START REPLICA",
        source.gtids(),
        source.port()
    ));
    let committed_at = commit_giant(source);
    replica.execute(&format!(
        "DO WAIT_FOR_EXECUTED_GTID_SET('{}')",
        source.gtids()
    ));
    committed_at.elapsed().as_secs_f64()
}

/// Returns its URL.
fn discarding_endpoint() -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|it| drop(discard_requests(it)))
    });
    url
}

fn discard_requests(client: TcpStream) -> io::Result<()> {
    let (mut client, mut line, mut length) =
        (BufReader::with_capacity(1 << 18, client), String::new(), 0);
    while client.read_line(&mut line)? > 0 {
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().unwrap();
        } else if line == "\r\n" {
            io::copy(&mut client.by_ref().take(length), &mut io::sink())?;
            client
                .get_mut()
                .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
        }
        line.clear();
    }
    Ok(())
}
