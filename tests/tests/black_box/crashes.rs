//! binspool is killed, the connection is cut, the server goes away: nothing is lost or repeated.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use binspool_tests::{Capture, GTIDS_OFF, Server, Version, announce, sized};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{
    Follower, insert, own_server, own_servers_with_gtids_on_and_off, parse, story,
};

#[test]
fn kills_under_load_with_gtids_on() {
    for version in Version::selected() {
        kills_under_load(version, &[]);
    }
}

#[test]
fn kills_under_load_with_gtids_off() {
    for version in Version::selected_where(Version::is_mysql) {
        kills_under_load(version, &GTIDS_OFF);
    }
}

/// Ends the load even if the test fails, so that the failure is reported.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn kills_under_load(version: Version, options: &[&str]) {
    let kills = sized(100, 400);
    let server = own_server(version, &[options, &["--max-binlog-size=256K"]].concat());
    let capture = Capture::new(&server, &[]);
    let follower = Follower::of(&capture);
    let mut rng = Rng::with_seed(1);
    // The first kills fall while the directory is being made.
    for micros in (0..20_000).step_by(2_000) {
        let run = capture.spawn("run", &[]);
        thread::sleep(Duration::from_micros(micros));
        assert_eq!(run.kill().code, None, "it ended by itself");
    }
    capture.catch_up();

    let stop = AtomicBool::new(false);
    let expected = thread::scope(|scope| {
        let load = scope.spawn(|| write_until(&server, &stop));
        let stopper = StopOnDrop(&stop);
        for _ in 0..kills {
            let seen = follower.count();
            let run = capture.spawn("run", &[]);
            // Half of the kills come after progress, and the others in recovery or the login.
            if rng.bool() {
                run.wait_for("progress", || follower.count() > seen || load.is_finished());
            }
            thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            let killed = run.kill();
            assert_eq!(killed.code, None, "it ended by itself: {}", killed.stderr);
        }
        drop(stopper);
        load.join().unwrap()
    });

    capture.catch_up();
    let log = capture.read(&[]);
    let changes = log.json();
    story(&changes);
    let transactions = changes.chunk_by(|a, b| a["txn"] == b["txn"]);
    let found: Vec<Vec<&Value>> = transactions
        .filter(|changes| changes[0]["op"] != "ddl")
        .map(|changes| changes.iter().map(|change| &change["after"]).collect())
        .collect();
    for (n, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert!(
            found.iter().copied().eq(expected),
            "transaction {n} differs"
        );
    }
    assert_eq!(found.len(), expected.len(), "transactions");
    let followed = follower.stop_after(changes.len());
    assert!(log.stdout.lines().eq(&followed), "the follower differs");

    let files = server.binlog_paths().len();
    assert!(files > 2, "the binlog hardly rotated");
    announce(&format!(
        "{kills} kills on {version} {options:?}: {} transactions, {} changes, {files} binlog files",
        found.len(),
        changes.len()
    ));
}

/// Returns the rows of each committed transaction. A column changes its name as the load goes on.
fn write_until(server: &Server, stop: &AtomicBool) -> Vec<Vec<Value>> {
    let (mut sql, mut rng) = (server.session(), Rng::with_seed(2));
    let (mut committed, mut ids, mut column) = (Vec::new(), 0_u32.., "v".to_owned());
    while committed.len() < 200 || !stop.load(Ordering::Relaxed) {
        let (rows, length) = match committed.len() % 100 {
            // Larger than a frame, so that kills fall inside it.
            50 => (30, 50_000),
            _ => (rng.usize(1..6), rng.usize(..200)),
        };
        let ids: Vec<u32> = ids.by_ref().take(rows).collect();
        sql.execute("BEGIN");
        for id in &ids {
            sql.execute(&format!(
                "INSERT INTO d.t VALUES ({id}, REPEAT('x', {length}))"
            ));
        }
        if rng.u8(..20) == 0 {
            sql.execute("ROLLBACK");
            continue;
        }
        sql.execute("COMMIT");
        let row = |id| json!({"id": id, &column: "x".repeat(length)});
        committed.push(ids.iter().map(row).collect());
        if committed.len() % 70 == 0 {
            let renamed = format!("v{}", committed.len());
            sql.execute(&format!(
                "ALTER TABLE d.t CHANGE {column} {renamed} LONGTEXT"
            ));
            column = renamed;
        }
        thread::sleep(Duration::from_millis(3));
    }
    committed
}

#[test]
fn run_outlives_cut_connections_and_server_restarts() {
    for mut server in own_servers_with_gtids_on_and_off(Version::selected()) {
        let capture = Capture::new(&server, &[]);
        let run = Follower::new(capture.start(&["--sink", "stdout"]));
        let faults: [fn(&mut Server); 4] = [
            |server| server.drop_connections(),
            |server| server.restart(),
            |server| {
                server.kill();
                server.restart();
            },
            |server| server.execute("FLUSH BINARY LOGS"),
        ];
        for (id, fault) in (1..).zip(faults) {
            insert(&server, [id]);
            fault(&mut server);
            run.wait_for(id as usize);
        }
        insert(&server, [5]);
        let expected = "c1 | c2 | c3 | c4 | c5";
        assert_eq!(story(&parse(&run.stop_after(5))), expected);
        assert_eq!(story(&capture.changes()), expected);
    }
}

#[test]
fn a_kill_inside_a_large_transaction_shows_none_of_it_and_then_all() {
    let rows = 2_000;
    for server in own_servers_with_gtids_on_and_off(Version::selected()) {
        let capture = Capture::begin(&server, &[]);
        let values: Vec<_> = (0..rows)
            .map(|id| format!("({id}, REPEAT('x', 20000))"))
            .collect();
        server.execute(&format!("INSERT INTO d.t VALUES {}", values.join(",")));
        for megabytes in [4, 12, 20] {
            let run = capture.spawn("run", &[]);
            while capture.size() < megabytes << 20 && !run.has_ended() {
                thread::sleep(Duration::from_millis(1));
            }
            run.kill();
            let visible = capture.read(&[]).stdout.lines().count();
            assert!(visible == 0 || visible == rows, "{visible} rows");
        }
        let all: Vec<_> = (0..rows).map(|id| format!("c{id}")).collect();
        assert!(story(&capture.changes()) == all.join(" "));
    }
}
