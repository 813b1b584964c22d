//! Several processes with one source and the same sinks.

use std::thread;
use std::time::Duration;

use binspool_tests::{Capture, SearchNode, Server, Signal, Sysbench, Version, announce, sized};
use serde_json::Value;

use crate::kafka::broker;
use crate::proxy::Proxy;
use crate::search::node;
use crate::support::{LEDGER, shared_pair, sink_status, wait_for_state, with_sinks};

/// The records without their numbers, which differ between logs, and apart from them how many a snapshot gave.
fn unnumbered<'a>(lines: impl Iterator<Item = &'a str>) -> (Vec<String>, usize) {
    let (mut records, mut copied) = (Vec::new(), 0);
    for line in lines {
        let mut record: Value = line.parse().unwrap();
        record["value"].as_object_mut().map(|it| it.remove("txn"));
        if record["value"]["op"] == "r" {
            copied += 1
        } else {
            records.push(record.to_string())
        }
    }
    records.sort();
    (records, copied)
}

#[test]
fn forced_takeovers_under_sysbench_leave_every_target_exact() {
    const ROWS: u64 = 2000;
    let (broker, node) = (broker(), node());
    for (nth, version) in Version::selected().into_iter().enumerate() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        let (sysbench, name) = (Sysbench::prepare(&source, 1, ROWS), format!("standby{nth}"));
        let sinks = [target.sink_url(), broker.url(), node.url()];
        let options = with_sinks(
            &[
                "--snapshot",
                "--name",
                &name,
                "--lease",
                "2s",
                "--retain-bytes",
                "1MiB",
            ],
            &sinks,
        );
        let (witness, captures) = (
            Capture::begin(&source, &[]),
            [
                Capture::begin(&source, &options),
                Capture::new(&source, &options),
            ],
        );
        let load = sysbench.start(ROWS, sized(60, 200));
        let mut runs = captures.each_ref().map(|it| it.start(&["--standby"]));
        let rounds = sized(3, 20);
        for round in 0..rounds {
            let mut writer = None;
            runs[0].wait_for("a writer", || {
                writer = captures
                    .iter()
                    .position(|it| sink_status(it, "mysql")["state"] == "delivering");
                writer.is_some()
            });
            let (old, new) = writer.map(|it| (it, 1 - it)).unwrap();
            let hangs = round % 2 == 1;
            runs[old].signal(if hangs { Signal::STOP } else { Signal::KILL });
            for kind in ["mysql", "kafka", "elasticsearch"] {
                wait_for_state(&runs[new], &captures[new], kind, "delivering");
            }
            assert!(
                !runs[old].stderr().contains("has stopped"),
                "{}",
                runs[old].stderr()
            );
            if hangs {
                runs[old].signal(Signal::CONT)
            } else {
                runs[old] = captures[old].start(&["--standby"])
            }
            for kind in ["mysql", "kafka", "elasticsearch"] {
                runs[old].wait_for("one writer", || {
                    captures
                        .iter()
                        .any(|it| sink_status(it, kind)["state"] == "standing_by")
                });
            }
        }
        assert!(!load.has_ended(), "{}", load.stderr());
        drop(load);
        // This would stop the MySQL sink if it came twice.
        source.execute("INSERT INTO sbtest.sbtest1 (id) VALUES (1000000)");
        for run in runs {
            assert!(!run.terminate().success().stderr.contains("has stopped"));
        }
        captures[1].run_to_end(&["--standby"]).success();
        captures[1].diff(&[]).success();

        let rows = |server: &Server| {
            server
                .session()
                .rows("SELECT * FROM sbtest.sbtest1 ORDER BY id")
        };
        assert!(rows(&source) == rows(&target), "{version}");
        witness.catch_up();
        let (expected, _) = unnumbered(witness.read(&["--keyed", "--name", &name]).stdout.lines());
        let dump = broker
            .dump(&format!("{name}(\\..*)?"))
            .finish()
            .success()
            .stdout;
        let (got, copied) = unnumbered(dump.lines().map(|it| it.split_once('\t').unwrap().1));
        assert_eq!(
            (got.len(), copied as u64),
            (expected.len(), ROWS),
            "{version}"
        );
        assert!(got == expected);
        announce(&format!(
            "{version}: {} records are exact after {rounds} takeovers",
            got.len()
        ));
    }
}

#[test]
fn a_writer_keeps_its_lease_while_it_is_idle_or_busy_and_loses_it_when_cut_off() {
    let (source, target) = shared_pair();
    let (proxy, options) = (
        Proxy::to(&source),
        ["--lease", "3s", "--sink", &target.sink_url()],
    );
    let first = Capture::from_source(&proxy.url(), &options);
    let writer = first.start(&[]);
    source.execute(LEDGER);
    first.diff(&[]).success();
    let second = Capture::new(&source, &options);
    let standby = second.start(&["--standby"]);
    wait_for_state(&standby, &second, "mysql", "standing_by");
    second.diff(&[]).failure(2, &["standby"]);

    // Not a wait: the writer's transaction is kept open for longer than the lease.
    let mut blocker = target.session();
    blocker.execute("BEGIN; INSERT INTO shop.ledger VALUES (1, 0, '')");
    source.execute("INSERT INTO shop.ledger VALUES (1, 1, 'a')");
    thread::sleep(Duration::from_secs(7));
    blocker.execute("ROLLBACK");
    first.diff(&[]).success();
    assert!(
        !standby.stderr().contains("taking over"),
        "{}",
        standby.stderr()
    );

    drop(proxy);
    source.execute("INSERT INTO shop.ledger VALUES (2, 2, 'b')");
    wait_for_state(&standby, &second, "mysql", "delivering");
    second.diff(&[]).success();
    writer.wait_for_stderr("another binspool has taken the target");
}

#[test]
fn a_sink_that_cannot_fence_is_refused() {
    let capture = Capture::from_source("mysql://u@127.0.0.1:1", &["--standby"]);
    for sink in ["stdout", &format!("file:{}", capture.scratch().display())] {
        capture
            .run_to_end(&["--sink", sink])
            .failure(2, &["cannot fence", sink]);
    }
    assert_eq!(capture.run_to_end(&["--lease", "0s"]).code, Some(2));
    assert!(!capture.dir().exists());
}
