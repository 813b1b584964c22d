//! What moves a cursor: lines that have left the pipe, and `ack`.

use std::io::{BufRead, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use binspool_tests::{Capture, Process, binspool_command};

use crate::support::{Follower, insert, parse, servers, story};

/// Takes one line off the pipe and no more, as a shell's `read` does, and leaves after the cursor was due.
fn take_one_line(mut process: Process) {
    let mut pipe = process.stdout().into_inner();
    let mut byte = [0];
    while byte != *b"\n" {
        pipe.read_exact(&mut byte).unwrap();
    }
    thread::sleep(Duration::from_millis(1500));
    drop(pipe);
    process.finish().success();
}

fn next_txn(capture: &Capture) -> u64 {
    let listed = capture.spawn("consumers", &[]).finish().success().stdout;
    listed
        .split_whitespace()
        .nth(2)
        .map_or(0, |txn| txn.parse().unwrap())
}

#[test]
fn lines_that_were_left_in_the_pipe_come_again() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        insert(&server, 1..=100);
        capture.catch_up();
        for (command, arguments) in [
            ("read", &["--consumer", "once"][..]),
            ("read", &["--consumer", "following", "--follow"]),
            ("run", &["--sink", "stdout", "--until", "end"]),
        ] {
            take_one_line(capture.spawn(command, arguments));
            let arguments: Vec<_> = arguments
                .iter()
                .copied()
                .filter(|&it| it != "--follow")
                .collect();
            let count = || {
                capture
                    .spawn(command, &arguments)
                    .finish()
                    .success()
                    .json()
                    .len()
            };
            assert!(count() >= 99, "{arguments:?}");
            assert_eq!(count(), 0, "{arguments:?}");
        }
    }
}

#[test]
fn eager_lines_that_were_left_in_the_pipe_come_again() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        insert(&server, 1..=100);
        capture.catch_up();
        let arguments = ["--sink", "stdout", "--delivery", "eager", "--until", "end"];
        take_one_line(capture.spawn("run", &arguments));
        assert!(
            capture
                .spawn("run", &arguments)
                .finish()
                .success()
                .json()
                .len()
                >= 99
        );
    }
}

#[test]
fn a_consumer_cannot_start_past_the_end() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        capture.catch_up();
        let read = capture.spawn("read", &["--consumer", "c", "--from-txn", "1000000"]);
        read.finish().failure(2, &["--from-txn 2"]);
        assert_eq!(story(&capture.read(&["--consumer", "c"]).json()), "c1");
        capture.read(&["--consumer", "c", "--from-txn", "2"]);
    }
}

#[test]
fn under_manual_only_ack_moves_a_consumer() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        insert(&server, 1..=3);
        capture.catch_up();
        let ack = |name: &str, txn: &str| capture.spawn("ack", &[name, txn]).finish();
        let manual = ["--consumer", "c", "--ack", "manual"];
        ack("c", "1").failure(2, &["no consumer"]);
        for _ in 0..2 {
            assert_eq!(story(&capture.read(&manual).json()), "c1 | c2 | c3");
        }
        let follower = Follower::new(capture.spawn("read", &[&manual[..], &["--follow"]].concat()));
        follower.wait_for(3);
        ack("c", "2").success();
        ack("c", "1").success();
        ack("c", "4").failure(2, &["no txn 4"]);
        assert_eq!(parse(&follower.stop_after(3)).len(), 3);
        capture.read(&[&manual[..], &["--from-txn", "1"]].concat());
        assert_eq!(story(&capture.read(&manual).json()), "c3");
        assert_eq!(
            capture.spawn("read", &["--ack", "manual"]).finish().code,
            Some(2)
        );
    }
}

#[test]
fn the_manuals_python_consumer_loses_nothing_whenever_it_dies() {
    let manual =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/commands.md"))
            .unwrap();
    let program = manual
        .split("```python\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap();
    assert!(program.lines().count() <= 10);
    let binary = binspool_command();
    let directory = Path::new(binary.get_program()).parent().unwrap().display();
    let path = format!("{directory}:{}", env::var("PATH").unwrap());
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        for first in (1..60).step_by(3) {
            server.execute(&format!(
                "INSERT INTO d.t (id) VALUES ({first}), ({first} + 1), ({first} + 2)"
            ));
        }
        capture.catch_up();
        let mut seen = String::new();
        for lines in [1, 5, 4, 8, 2, 11, 0] {
            let mut python = Command::new("python3");
            python
                .args(["-c", program])
                .env("PATH", &path)
                .env("BINSPOOL_DIR", capture.dir());
            let mut consumer = Process::spawn(python.stdout(Stdio::piped()));
            let mut output = consumer.stdout();
            for _ in 0..lines {
                output.read_line(&mut seen).unwrap();
            }
            if lines == 0 {
                consumer.wait_for("the last ack", || next_txn(&capture) == 21);
            }
            consumer.kill();
            output.read_to_string(&mut seen).unwrap();
        }
        for id in 1..=60 {
            assert!(seen.contains(&format!("'id': {id},")), "{id} is lost");
        }
    }
}
