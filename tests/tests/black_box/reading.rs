//! What `read` and the `stdout` sink print, and how they end.

use std::io::BufRead;
use std::process::{Command, Stdio};

use binspool_tests::{Capture, Process, Signal, Version, workload};
use serde_json::json;

use crate::support::{Follower, insert, parse, servers, servers_where, story};

#[test]
fn a_change_has_the_documented_envelope() {
    for server in servers() {
        server.execute("INSERT INTO d.t VALUES (7, 'old')");
        let capture = Capture::begin(&server, &[]);
        let start = server.position();
        server.execute("SET timestamp = 1700000000; UPDATE d.t SET v = 'new'");
        let changes = capture.changes();
        let (pos, txn) = (&changes[0]["source"]["pos"], &changes[0]["txn"]);
        assert!((start.offset..server.position().offset).contains(&pos.as_u64().unwrap()));
        let expected = json!({
            "op": "u",
            "before": {"id": 7, "v": "old"},
            "after": {"id": 7, "v": "new"},
            "source": {
                "db": "d", "table": "t", "server_id": 1,
                "gtid": server.gtids().replace(":1-", ":"),
                "file": start.file, "pos": pos, "ts_ms": 1_700_000_000_000_u64,
            },
            "txn": txn, "index": 0, "last": true,
        });
        assert_eq!(changes, [expected]);
    }
}

#[test]
fn ddl_appears_with_its_text() {
    let statements = [
        "CREATE DATABASE e",
        "CREATE TABLE e.u (id INT)",
        "ALTER TABLE e.u ADD w INT",
        "DROP DATABASE e",
    ];
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        server.execute(&statements.join(";"));
        let changes = capture.changes();
        assert!(changes.iter().all(|change| change["op"] == "ddl"));
        let texts: Vec<_> = changes.iter().map(|change| &change["sql"]).collect();
        assert_eq!(texts, statements);
    }
}

#[test]
fn the_sink_a_follower_and_a_later_read_print_the_same_bytes() {
    for server in servers() {
        let capture = Capture::new(&server, &[]);
        let follower = Follower::of(&capture);
        let sink = Follower::new(capture.start(&["--sink", "stdout"]));
        insert(&server, [1, 2]);
        server.execute("UPDATE d.t SET v = 'x'; DELETE FROM d.t WHERE id = 1");
        let sunk = sink.stop_after(5);
        assert_eq!(story(&parse(&sunk)), "c1 | c2 | u1 u2 | d1");
        assert_eq!(follower.stop_after(5), sunk);
        assert!(capture.read(&[]).stdout.lines().eq(&sunk));
    }
}

#[test]
fn the_stdout_sink_delivers_after_a_kill_what_it_had_not() {
    for server in servers().take(1) {
        let capture = Capture::new(&server, &[]);
        // Nobody reads this pipe, so the sink is stuck while capture goes on.
        let stuck = capture.start(&["--sink", "stdout"]);
        server.execute("INSERT INTO d.t VALUES (1, REPEAT('x', 4000000))");
        insert(&server, [2]);
        Follower::of(&capture).stop_after(2);
        stuck.kill();
        let again = capture.run_to_end(&["--sink", "stdout"]).success();
        assert_eq!(story(&again.json()), "c1 | c2");
    }
}

#[test]
fn from_txn_starts_at_that_transaction() {
    for server in servers().take(1) {
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        server.execute("INSERT INTO d.t (id) VALUES (2), (3)");
        insert(&server, [4]);
        let changes = capture.changes();
        let txn = |index: usize| changes[index]["txn"].as_u64().unwrap();
        let from = |txn: u64| capture.read(&["--from-txn", &txn.to_string()]).json();
        assert_eq!(from(0), changes);
        assert_eq!(from(txn(0)), changes);
        assert_eq!(from(txn(1)), changes[1..]);
        assert_eq!(from(txn(3)), changes[3..]);
        assert_eq!(from(txn(3) + 1), changes[4..]);

        let next = (txn(3) + 1).to_string();
        let follower = Follower::new(capture.spawn("read", &["--follow", "--from-txn", &next]));
        insert(&server, [5]);
        capture.catch_up();
        assert_eq!(story(&parse(&follower.stop_after(1))), "c5");
    }
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    for server in servers().take(1) {
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        server.execute("INSERT INTO d.t VALUES (2, REPEAT('x', 4000000))");
        capture.catch_up();
        let mut decode = binspool_tests::binspool_command();
        decode.arg("decode").args(server.binlog_paths());
        for mut command in [
            capture.command("read", &[]),
            capture.command("read", &["--follow"]),
            capture.command("run", &["--sink", "stdout"]),
            decode,
        ] {
            let mut process = Process::spawn(&mut command);
            process.stdout().lines().next().unwrap().unwrap();
            let said = process.finish().success().stderr.to_lowercase();
            assert!(!said.contains("error") && !said.contains("pipe"), "{said}");
        }
    }
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly() {
    for server in servers().take(1) {
        let capture = Capture::new(&server, &[]);
        for (id, signal) in [(1, Signal::TERM), (2, Signal::INT)] {
            let run = capture.start(&[]);
            let mut follower = capture.spawn("read", &["--follow"]);
            insert(&server, [id]);
            let mut lines = follower.stdout().lines();
            lines.nth(id as usize - 1).unwrap().unwrap();
            for process in [run, follower] {
                process.signal(signal);
                process.finish().success();
            }
        }
        assert_eq!(story(&capture.changes()), "c1 | c2");
    }
}

#[test]
fn two_captures_of_one_server_do_not_displace_each_other() {
    for server in servers() {
        let captures = [(); 2].map(|()| Capture::new(&server, &[]));
        let runs = captures.each_ref().map(|capture| capture.start(&[]));
        insert(&server, [1]);
        for capture in &captures {
            Follower::of(capture).stop_after(1);
        }
        for run in runs {
            let said = run.terminate().success().stderr;
            assert_eq!(said.matches("capturing").count(), 1, "{said}");
        }
    }
}

#[test]
fn several_cores_print_what_one_does() {
    for server in servers_where(Version::runs_wide_workloads).take(1) {
        server.script(workload::SCHEMA);
        let capture = Capture::begin(&server, &[]);
        let wide_insert = include_str!("../../workloads/wide_insert.sql");
        server.script(format!("SET @rows = 3000;\n{wide_insert}"));
        // Between runs that are shared out come small rows, DDL, and rows longer than a frame.
        server.execute(
            "CALL bench.load_small(300); ALTER TABLE bench.small ADD z INT;
             BEGIN; UPDATE bench.wide SET version = 2; INSERT INTO d.t VALUES (1, REPEAT('x', 900000));
             UPDATE bench.wide SET id = -id WHERE id % 3 = 0; DELETE FROM bench.small; COMMIT",
        );
        capture.catch_up();
        for format in ["json", "debezium", "canal", "maxwell", "nifi"] {
            let options = ["--keyed", "--format", format];
            let read = capture.command("read", &options);
            let mut pinned = Command::new("taskset");
            let core = rustix::thread::sched_getcpu().to_string();
            pinned.args(["--cpu-list", &core]).arg(read.get_program());
            let alone = Process::spawn(pinned.args(read.get_args()).stdout(Stdio::piped()));
            let alone = alone.finish().success().stdout;
            assert!(alone.lines().count() > 7600, "{format}");
            assert!(capture.read(&options).stdout == alone, "{format}");
        }

        let mut cut_short = capture.spawn("read", &["--consumer", "c"]);
        cut_short.stdout().lines().nth(1000).unwrap().unwrap();
        cut_short.finish().success();
        assert!(capture.read(&["--consumer", "c"]).stdout == capture.read(&[]).stdout);
    }
}
