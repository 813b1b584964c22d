//! What `scripts/demo` shows: a few changes, a giant transaction with a SIGKILL in its middle, and its undo.

use std::io::BufRead;
use std::process::Stdio;
use std::thread;
use std::time::Instant;

use binspool_tests::workload::{self, check_wide_update, fill_wide};
use binspool_tests::{Capture, Process, Server, Version, wait_until};
use serde_json::Value;

const ROWS: u64 = 200_000;
/// About a third of what updating `ROWS` rows adds to the log.
const KILL_AFTER_BYTES: u64 = 48_000_000;

fn main() {
    // The workload needs recursive queries.
    let version = Version::selected_where(|version| version != Version::Mysql57)[0];
    println!("Starting a throwaway {version} on loopback.");
    let server = Server::start_target(version, &workload::ROOMY);
    server.script(workload::SCHEMA);
    let capture = Capture::new(&server, &[]);
    let run = capture.start(&[]).measured();
    let last_txn = show_changes(&server, &capture);
    println!("\nLoading {ROWS} rows of 40 columns, outside the binlog.");
    fill_wide(&server, ROWS);
    let before = digest(&server);
    update_and_kill(&server, &capture, run, last_txn + 1);
    undo(&server, &capture, last_txn + 1, &before);
}

/// Returns the number of the last transaction.
fn show_changes(server: &Server, capture: &Capture) -> u64 {
    println!("`binspool run` captures it, and `binspool read --follow` prints each change.");
    let mut follower = capture.spawn("read", &["--follow"]);
    let mut lines = follower.stdout().lines();
    let mut last_txn = 0;
    for sql in [
        "CREATE TABLE bench.orders (id INT PRIMARY KEY, item VARCHAR(20), total DECIMAL(8,2))",
        "INSERT INTO bench.orders VALUES (7, 'tea', 12.50)",
        "UPDATE bench.orders SET total = 13 WHERE id = 7",
        "DELETE FROM bench.orders WHERE id = 7",
    ] {
        println!("\n> {sql}");
        server.execute(sql);
        let line = lines.next().expect("the follower ended").unwrap();
        println!("{line}");
        let change: Value = serde_json::from_str(&line).unwrap();
        last_txn = change["txn"].as_u64().unwrap();
    }
    last_txn
}

fn update_and_kill(server: &Server, capture: &Capture, run: Process, from_txn: u64) {
    let from_txn = from_txn.to_string();
    let read = ["--from-txn", from_txn.as_str()];

    println!("Updating all of them in one transaction.");
    let size_before = capture.size();
    let spooled = || capture.size().saturating_sub(size_before);
    let (killed, first_part) = thread::scope(|scope| {
        scope.spawn(|| server.script(workload::WIDE_UPDATE));
        run.wait_for("the update's first rows", || spooled() > 1 << 20);
        let began = Instant::now();
        run.wait_for("the update's middle", || spooled() > KILL_AFTER_BYTES);
        (run.kill(), began.elapsed())
    });
    let visible = capture.read(&read).stdout.lines().count();
    println!(
        "Killed binspool with SIGKILL after {} MB. A reader sees {visible} rows of the update.",
        spooled() / 1_000_000
    );

    println!("Starting it again on the same directory.");
    let began = Instant::now();
    let resumed = capture.spawn("run", &["--until", "end"]).measured();
    let resumed = resumed.finish().success();
    let capturing = first_part + began.elapsed();

    let began = Instant::now();
    let reader = Process::spawn(capture.command("read", &read).stdout(Stdio::null()));
    let reader = reader.measured().finish().success();
    let reading = began.elapsed();

    let found = check_wide_update(server, capture.spawn("read", &read).stdout());
    let run_peak = f64::max(killed.usage().peak_mib(), resumed.usage().peak_mib());
    println!("\nrows expected        {ROWS}");
    println!("rows found           {found}, each once and in order");
    println!("peak memory of run   {run_peak:.1} MiB");
    println!("peak memory of read  {:.1} MiB", reader.usage().peak_mib());
    let rate = |time: std::time::Duration| (ROWS as f64 / time.as_secs_f64()).round();
    println!(
        "server to log        {} rows a second, restart included",
        rate(capturing)
    );
    println!("log to JSON          {} rows a second", rate(reading));
    assert_eq!(found, ROWS);
}

fn undo(server: &Server, capture: &Capture, txn: u64, before: &str) {
    println!("\nThat update had no WHERE.\n\n> binspool history --min-changes 1000");
    let listing = capture.spawn("history", &["--min-changes", "1000"]);
    print!("{}", listing.finish().success().stdout);
    assert_ne!(digest(server), before);

    println!("\n> binspool revert --txn {txn} --apply mysql://writer@127.0.0.1");
    let options = ["--txn", &txn.to_string(), "--apply", &server.sink_url()];
    let reverting = capture.spawn("revert", &options).measured();
    let mut shown = 0;
    wait_until("the undo", || {
        let (has_ended, said) = (reverting.has_ended(), reverting.stderr());
        print!("{}", &said[shown..]);
        shown = said.len();
        has_ended
    });
    let usage = reverting.finish().success().usage();
    let after = digest(server);
    println!("\nchecksum before the update  {before}");
    println!("checksum after the revert   {after}");
    println!(
        "revert took                 {:.0} s in {:.1} MiB",
        usage.seconds,
        usage.peak_mib()
    );
    assert_eq!(after, before);
}

/// Of every cell. MySQL's `CHECKSUM TABLE` is not repeatable for JSON.
fn digest(server: &Server) -> String {
    let mut sql = server.session();
    let columns = sql.column(
        "SELECT column_name FROM information_schema.columns WHERE table_schema = 'bench' AND table_name = 'wide' ORDER BY ordinal_position",
    );
    let cells: Vec<_> = columns
        .iter()
        .map(|it| format!("CAST(`{it}` AS BINARY)"))
        .collect();
    sql.value(&format!(
        "SELECT SUM(CRC32(CONCAT_WS(',', {}))) FROM bench.wide",
        cells.join(",")
    ))
}
