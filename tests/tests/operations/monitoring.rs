//! `status`, `/metrics` and `/healthz` tell what is true.

use std::fs;
use std::net::TcpStream;
use std::process::Stdio;

use binspool_tests::{Capture, PASSWORD, Process};
use serde_json::{Value, json};

use crate::support::{Watched, exchange, get, repository, servers, status};

#[test]
fn status_follows_a_capture_through_a_kill_and_a_failure() {
    for server in servers() {
        let capture = Capture::new(&server, &[]);
        capture
            .spawn("status", &[])
            .finish()
            .failure(2, &["no log"]);
        let run = capture.start(&[]);
        server.execute("INSERT INTO d.t VALUES (1, 'a')");
        run.wait_for("the row", || status(&capture)["changes"] == 1);
        capture.read(&["--consumer", "billing"]);
        server.execute("INSERT INTO d.t VALUES (2, 'b'), (3, 'c')");
        run.wait_for("no lag", || {
            let status = status(&capture);
            status["changes"] == 3 && status["lag_seconds"] == 0 && status["state"] == "streaming"
        });
        let (live, end) = (status(&capture), server.position());
        assert_eq!(
            (&live["running"], &live["stuck"]),
            (&json!(true), &Value::Null)
        );
        assert_eq!(
            (&live["file"], &live["pos"]),
            (&json!(end.file), &json!(end.offset))
        );
        assert_eq!(live["gtids"], server.gtids());
        let billing = json!({"kind": "consumer", "filling": [], "name": "billing", "next_txn": 2, "lag_transactions": 1, "skipped": 0, "changed_values": 0, "state": null, "last_error": null});
        assert_eq!(live["readers"], json!([billing]));
        let manual = fs::read_to_string(repository("docs/commands.md")).unwrap();
        for key in live.as_object().unwrap().keys() {
            assert!(
                manual.contains(&format!("`{key}`")),
                "docs/commands.md lacks {key}"
            );
        }

        run.kill();
        let dead = status(&capture);
        assert_eq!(
            (&dead["running"], &dead["state"]),
            (&json!(false), &json!("stopped"))
        );
        assert_eq!(
            (&dead["lag_seconds"], &dead["pos"]),
            (&Value::Null, &live["pos"])
        );

        server.execute("SET SESSION binlog_format = STATEMENT; INSERT INTO d.t VALUES (4, 'd')");
        let error = capture.run_to_end(&[]).failure(3, &[]).stderr;
        let message = error.rsplit_once("error: ").unwrap().1;
        let text = capture.spawn("status", &[]).finish().success().stdout;
        for expected in [
            "stopped",
            &end.to_string(),
            "txn 1 to 2",
            "billing: at txn 2, 1 behind",
            message,
        ] {
            assert!(text.contains(expected), "{expected} is not in {text}");
        }
        assert!(
            !fs::read_to_string(capture.dir().join("status"))
                .unwrap()
                .contains(PASSWORD)
        );
    }
}

#[test]
fn metrics_count_what_happened() {
    for server in servers() {
        let capture = Capture::new(&server, &[]);
        let [good, bad] = ["good", "data/lock"]
            .map(|name| format!("file:{}", capture.scratch().join(name).display()));
        let sinks = ["--sink", "stdout", "--sink", &good, "--sink", &bad];
        let watched = Watched::start(
            &capture,
            &[&["--on-statement", "skip"], &sinks[..]].concat(),
        );
        watched.wait_for(&format!(r#"sink_up{{name="{good}"}}"#), 1);
        watched.wait_for(&format!(r#"sink_up{{name="{bad}"}}"#), 0);
        watched.wait_for(&format!(r#"sink_failures_total{{name="{good}"}}"#), 0);
        capture.read(&["--consumer", r#"a "b"\c"#]);
        server.execute(
            "INSERT INTO d.t VALUES (1, REPEAT('a', 9000)), (2, 'b'); DELETE FROM d.t WHERE id = 2",
        );
        watched.wait_for("changes_total", 3);
        watched.wait_for("transactions_total", 2);
        watched.wait_for(
            r#"reader_lag_transactions{kind="consumer",name="a \"b\"\\c"}"#,
            2,
        );
        watched.wait_for(
            &format!(r#"reader_next_txn{{kind="sink",name="{good}"}}"#),
            3,
        );
        // Nobody reads that pipe yet.
        watched.wait_for(r#"reader_lag_transactions{kind="sink",name="stdout"}"#, 2);
        assert!(watched.metric("received_bytes_total") > Some(9000));
        assert!(watched.metric("log_bytes") > Some(9000));

        server.execute("SET SESSION binlog_format = STATEMENT; INSERT INTO d.t VALUES (4, 'd')");
        watched.wait_for("skipped_total", 1);
        assert_eq!(watched.metric("reconnects_total"), Some(0));
        server.drop_connections();
        watched.wait_for("reconnects_total", 1);
        watched.wait_for(r#"state{state="streaming"}"#, 1);
        watched.wait_for("lag_seconds", 0);
        watched.run.wait_for("the last error", || {
            status(&capture)["last_error"].is_object()
        });

        let manual = fs::read_to_string(repository("docs/operations.md")).unwrap();
        let (_, page) = get(&watched.address, "/metrics");
        for line in page
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE binspool_"))
        {
            let name = line.split(' ').next().unwrap();
            assert!(
                manual.contains(&format!("`{name}`")),
                "docs/operations.md lacks {name}"
            );
        }
        watched.run.terminate().success();
    }
}

#[test]
fn a_paused_capture_is_unhealthy_and_knows_its_backlog() {
    for server in servers() {
        let capture = Capture::begin(&server, &["--max-bytes", "16MiB"]);
        capture.read(&["--consumer", "absent"]);
        let watched = Watched::start(&capture, &[]);
        assert_eq!(get(&watched.address, "/healthz"), (200, "ok\n".into()));
        for id in 0..40 {
            server.execute(&format!(
                "INSERT INTO d.t VALUES ({id}, REPEAT('x', 1 << 20))"
            ));
            if id == 30 {
                server.execute("FLUSH BINARY LOGS");
            }
        }
        watched.wait_for("healthy", 0);
        let (code, why) = get(&watched.address, "/healthz");
        assert!(code == 503 && why.contains("--max-bytes"), "{code} {why}");
        watched.run.wait_for("40 MiB less what the log holds", || {
            let both = watched.metric("lag_bytes").zip(watched.metric("log_bytes"));
            both.is_some_and(|(lag, log)| (lag + log).abs_diff(40 << 20) < 2 << 20)
        });
        watched.run.wait_for("the pause in the status", || {
            status(&capture)["state"] == "paused"
        });

        let follower = Process::spawn(
            (capture.command("read", &["--consumer", "absent", "--follow"])).stdout(Stdio::null()),
        );
        watched.wait_for("changes_total", 40);
        watched.wait_for("lag_bytes", 0);
        watched.wait_for("healthy", 1);
        follower.terminate().success();
    }
}

#[test]
fn the_endpoint_answers_wrong_requests_and_outlasts_silent_clients() {
    let server = servers().next().unwrap();
    let capture = Capture::new(&server, &[]);
    let Watched { run, address } = Watched::start(&capture, &[]);
    let silent: Vec<_> = (0..100)
        .map(|_| TcpStream::connect(&address).unwrap())
        .collect();
    assert_eq!(get(&address, "/healthz?verbose").0, 200);
    assert_eq!(get(&address, "/").0, 404);
    assert_eq!(
        exchange(&address, "HEAD /metrics HTTP/1.1\r\nHost: x\r\n\r\n"),
        (200, String::new())
    );
    assert_eq!(exchange(&address, "POST /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(exchange(&address, "\x16\x03\x01 hello").0, 400);
    drop(silent);

    let second = Capture::new(&server, &["--metrics", &address]);
    second.run_to_end(&[]).failure(1, &["metrics", "in use"]);
    run.terminate().success();
}
