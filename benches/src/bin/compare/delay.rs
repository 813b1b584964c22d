//! The time from a commit to its line, at a steady 1,000 transactions a second.

use std::io::{BufRead, Write};
use std::thread;
use std::time::{Duration, Instant};

use binspool_benches::debezium::wait_for_dump;
use binspool_benches::debezium::{Debezium, FAST_JVM};
use binspool_benches::percentile;
use binspool_tests::{Process, Server};

use crate::{plain_capture, settle_disk};

const INTERVAL: Duration = Duration::from_millis(1);
/// These let the JVM compile, and are not counted.
const WARM_UP: u32 = 15_000;
const COUNTED: u32 = 10_000;

pub fn compare(debezium: &Debezium) {
    let server = debezium.server;
    println!("| Milliseconds | Median | 99th percentile |\n|---|--:|--:|");
    settle_disk();
    let capture = plain_capture(server);
    let run = capture.start(&["--sink", "stdout", "--format", "debezium"]);
    print("commit to output, binspool", &delays(server, run, 1));
    print("an append and its sync", &syncs());

    let place = debezium.place();
    server.drop_connections();
    let count = u64::from(WARM_UP + COUNTED);
    let run = Process::spawn(&mut debezium.command(&place, &FAST_JVM, count));
    wait_for_dump(debezium.server, &run);
    print("commit to output, Debezium", &delays(server, run, 2));
}

fn print(what: &str, times: &[Duration]) {
    let millis = times.iter().map(|time| time.as_secs_f64() * 1e3);
    let [median, high] = [0.5, 0.99].map(|share| percentile(millis.clone(), share));
    println!("| {what} | {median:.2} | {high:.2} |");
}

fn paced<T>(count: u32, mut work: impl FnMut(u32) -> T) -> Vec<T> {
    let start = Instant::now();
    let step = |nth| {
        thread::sleep((INTERVAL * nth).saturating_sub(start.elapsed()));
        work(nth)
    };
    (0..count).map(step).collect()
}

/// From the server's answer to the line's arrival through a pipe.
fn delays(server: &Server, mut run: Process, series: u32) -> Vec<Duration> {
    let (total, mut session) = (WARM_UP + COUNTED, server.session());
    let lines = run.stdout().lines().take(total as usize);
    let arrivals = thread::spawn(|| lines.map(|_| Instant::now()).collect::<Vec<_>>());
    let commits = paced(total, |nth| {
        let id = series * total + nth;
        session.execute(&format!(
            "INSERT INTO bench.small VALUES (-{id}, 1, 12.5, MD5({id}), NOW(6))"
        ));
        Instant::now()
    });
    let arrivals = arrivals.join().unwrap();
    assert_eq!(arrivals.len(), commits.len(), "{}", run.stderr());
    let pairs = arrivals.iter().zip(commits).skip(WARM_UP as usize);
    pairs.map(|(arrival, commit)| *arrival - commit).collect()
}

/// On the disk that holds the log, at the same pace.
fn syncs() -> Vec<Duration> {
    let mut file = tempfile::tempfile().unwrap();
    paced(COUNTED, |_| {
        let start = Instant::now();
        file.write_all(&[1; 200]).unwrap();
        file.sync_data().unwrap();
        start.elapsed()
    })
}
