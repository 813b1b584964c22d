//! The `kafka://` sink, read back by Kafka's own consumer.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use binspool_tests::{Broker, Capture, PASSWORD, Server, Signal, binspool, workload};
use serde_json::Value;

use crate::support::{
    LEDGER, any_version, deliver_large_row, deliver_within_bound, kill_often, sink_status,
    under_load, wide_server, wide_version,
};

/// For one test at a time. It aborts a transaction after five seconds.
pub fn broker() -> MutexGuard<'static, Broker> {
    static BROKER: OnceLock<Mutex<Broker>> = OnceLock::new();
    let settings = [
        "transaction.max.timeout.ms=5000",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
    ];
    let broker = BROKER.get_or_init(|| Mutex::new(Broker::start(&settings)));
    broker.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The lines of each topic and key, in order.
pub fn by_key<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let (key, _) = line.split_once(",\"value\":").unwrap();
        keys.entry(key).or_default().push(line);
    }
    keys
}

#[track_caller]
pub fn assert_holds_the_log(broker: &Broker, capture: &Capture, name: &str, format: &str) {
    let dump = broker
        .dump(&format!("{name}(\\..*)?"))
        .finish()
        .success()
        .stdout;
    let log = capture
        .read(&["--keyed", "--name", name, "--format", format])
        .stdout;
    let records = dump.lines().map(|line| line.split_once('\t').unwrap().1);
    assert_eq!(dump.lines().count(), log.lines().count());
    assert!(!log.is_empty() && by_key(records) == by_key(log.lines()));
}

fn place(capture: &Capture) -> Value {
    sink_status(capture, "kafka")["next_txn"].clone()
}

#[test]
fn kills_and_crashes_of_the_broker_leave_every_change_once() {
    let (mut broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &broker.url(), "--name", "kills"]);
    server.execute(&format!(
        "{LEDGER}; CREATE TABLE shop.`no key` (n INT); INSERT INTO shop.`no key` VALUES (3), (1), (2), (1)"
    ));
    under_load(&server, || {
        kill_often(&capture, || place(&capture), |_| broker.restart())
    });
    capture.catch_up();
    assert_holds_the_log(&broker, &capture, "kills", "json");
}

#[test]
fn a_frozen_writer_outlives_its_transaction_and_one_that_was_replaced_stops() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let sink = format!("{}?format=debezium", broker.url());
    let [old, new] =
        [(); 2].map(|()| Capture::begin(&server, &["--sink", &sink, "--name", "fence"]));
    server.execute(LEDGER);
    let zombie = old.start(&[]);
    under_load(&server, || {
        let mut tool = broker.tool("org.apache.kafka.tools.TransactionsCommand");
        tool.args(["--bootstrap-server", &broker.address(), "describe"]);
        tool.args(["--transactional-id", "_binspool.fence"]);
        let mut state = || String::from_utf8(tool.output().unwrap().stdout).unwrap();
        let advance = || {
            let before = place(&old);
            zombie.wait_for("the sink to advance", || place(&old) != before);
        };
        // Until a freeze has met an open transaction, which the broker then aborts.
        zombie.wait_for("a timeout", || {
            advance();
            zombie.signal(Signal::STOP);
            let mut last = String::new();
            zombie.wait_for("the transaction to end", || {
                last = state();
                last.contains("Complete") || last.contains("Empty")
            });
            zombie.signal(Signal::CONT);
            last.contains("CompleteAbort")
        });
        zombie.wait_for_stderr("delivering again");
        zombie.signal(Signal::STOP);
        new.catch_up();
        zombie.signal(Signal::CONT);
        zombie.wait_for_stderr("another binspool has taken the target over");
    });
    new.catch_up();
    assert_holds_the_log(&broker, &new, "fence", "debezium");
}

#[test]
fn a_record_that_is_too_large_stops_the_sink_until_its_topic_takes_it() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let capture = Capture::begin(&server, &["--sink", &broker.url(), "--name", "large"]);
    server.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, b LONGTEXT);
         INSERT INTO d.t VALUES (1, 'small'), (2, REPEAT('x', 20000000)), (3, 'small')",
    );
    capture
        .run_to_end(&[])
        .failure(3, &["large.d.t", r#"{"id":2}"#, "max.message.bytes"]);
    let mut tool = broker.tool("kafka.admin.ConfigCommand");
    tool.args([
        "--bootstrap-server",
        &broker.address(),
        "--alter",
        "--topic",
        "large.d.t",
    ]);
    assert!(
        tool.args(["--add-config", "max.message.bytes=30000000"])
            .output()
            .unwrap()
            .status
            .success()
    );
    deliver_large_row(&capture, 20_000_000);
    assert_holds_the_log(&broker, &capture, "large", "json");
}

#[test]
fn tls_and_sasl_work_and_check_names_what_does_not() {
    let (broker, server) = (broker(), Server::shared(any_version()));
    let sink = |password: &str, parameters: &str| {
        let parameters = broker.certificates.expand(parameters);
        format!(
            "kafka://writer:{password}@{}?{parameters}",
            broker.secure_address()
        )
    };
    let check = |sink: &str| binspool(&["check", "--source", &server.url(), "--sink", sink]);
    check(&sink(PASSWORD, "sasl=plain&ssl-mode=required")).success();
    for (sink, words) in [
        (
            sink("Wrong-4711", "sasl=scram-sha-512&ssl-ca=$ca.pem"),
            "the password",
        ),
        (
            sink(PASSWORD, "sasl=plain&ssl-ca=$other-ca.pem"),
            "Check ssl-ca",
        ),
    ] {
        let failed = check(&sink).failure(2, &["sink"]);
        assert!(
            failed.stdout.contains(words) && !failed.stdout.contains("-4711"),
            "{}",
            failed.stdout
        );
    }
    let good = sink(
        PASSWORD,
        "sasl=scram-sha-512&ssl-mode=verify_identity&ssl-ca=$ca.pem&format=maxwell",
    );
    let capture = Capture::begin(&server, &["--sink", &good, "--name", "secure"]);
    server.execute(&format!(
        "{LEDGER}; INSERT INTO shop.ledger VALUES (1, 1, 'x')"
    ));
    capture.catch_up();
    assert_holds_the_log(&broker, &capture, "secure", "maxwell");
    for file in capture.files() {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(PASSWORD));
    }
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    let (server, rows) = wide_server(wide_version(), &[]);
    let capture = Capture::begin(&server, &["--name", "giant"]);
    server.script(workload::WIDE_UPDATE);
    let broker = broker();
    deliver_within_bound(&capture, &broker.url(), rows);
    let (mut dump, mut seen) = (broker.dump("giant.bench.wide"), vec![false; rows as usize]);
    for line in dump.stdout().lines().map(Result::unwrap) {
        let (_, index) = line.rsplit_once("\"index\":").unwrap();
        let index: usize = index.split(',').next().unwrap().parse().unwrap();
        assert!(
            line.contains(&format!("\"key\":{{\"id\":{}}}", index + 1)),
            "{line}"
        );
        assert!(!std::mem::replace(&mut seen[index], true), "twice: {line}");
    }
    dump.finish().success();
    assert!(seen.iter().all(|&seen| seen));
}
