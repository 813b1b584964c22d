//! A sink that has stopped: it tries again, and passes over a change when it is told to.

use std::fs;

use binspool_tests::{Capture, SearchNode, Server, Version};
use serde_json::Value;

use crate::kafka::broker;
use crate::search::{documents, node};
use crate::support::{LEDGER, any_version, sink_status, wait_for_state};

/// One statement of 3,000 rows, in which those with these ids have a long memo.
fn insert(odd: &[u32]) -> String {
    let rows = (1..=3000).map(|id| {
        format!(
            "({id}, {id}, {})",
            if odd.contains(&id) {
                "REPEAT('x', 300)"
            } else {
                "'7'"
            }
        )
    });
    format!(
        "INSERT INTO shop.ledger VALUES {}",
        rows.collect::<Vec<_>>().join(",")
    )
}

fn skip(capture: &Capture, sink: &str) {
    capture.spawn("skip", &[sink]).finish().success();
}

/// The two lines of each change that was kept.
fn kept(capture: &Capture) -> Vec<[Value; 2]> {
    let files = capture
        .files()
        .into_iter()
        .filter(|it| it.extension().is_some_and(|it| it == "json"));
    let lines = |text: String| {
        Vec::from_iter(text.lines().map(|it| it.parse().unwrap()))
            .try_into()
            .unwrap()
    };
    let mut kept: Vec<[Value; 2]> = files
        .map(|it| lines(fs::read_to_string(it).unwrap()))
        .collect();
    kept.sort_by_key(|[refusal, _]| (refusal["txn"].as_u64(), refusal["index"].as_u64()));
    kept
}

#[test]
fn each_skip_passes_one_row_of_a_transaction_and_keeps_it() {
    for version in Version::selected() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        let (url, name) = (
            target.sink_url(),
            format!("mysql://127.0.0.1:{}", target.port()),
        );
        let capture = Capture::begin(&source, &["--sink", &url]);
        source.execute(LEDGER);
        capture.catch_up();
        capture
            .spawn("skip", &[&name])
            .finish()
            .failure(2, &["nothing to skip"]);
        let unknown = capture
            .spawn("skip", &["mysql://u:sesame@elsewhere"])
            .finish()
            .failure(2, &["no sink named"]);
        assert!(!unknown.stderr.contains("sesame"));
        target.execute("INSERT INTO shop.ledger VALUES (1500, 0, 'own'), (1501, 0, 'own')");
        source.execute(&insert(&[]));
        capture.run_to_end(&[]).failure(
            3,
            &["drifted", "index 1499", &format!("binspool skip {name}")],
        );
        // Running `skip` again does not skip a second change.
        skip(&capture, &url);
        skip(&capture, &name);

        let run = capture.start(&[]);
        run.wait_for_stderr("index 1500");
        assert_eq!(
            target.session().value("SELECT COUNT(*) FROM shop.ledger"),
            "2"
        );
        skip(&capture, &name);
        wait_for_state(&run, &capture, "mysql", "delivering");
        assert_eq!(
            target
                .session()
                .value("SELECT CONCAT(COUNT(*), ' ', SUM(n = 0)) FROM shop.ledger"),
            "3000 2"
        );
        assert_eq!(sink_status(&capture, "mysql")["skipped"], 2);
        for ([refusal, change], id) in kept(&capture).iter().zip(1500..) {
            assert!(
                refusal["reason"]
                    .as_str()
                    .unwrap()
                    .contains("Duplicate entry"),
                "{refusal}"
            );
            assert_eq!(change["after"]["id"], id);
        }
        assert_eq!(capture.diff(&["--repair"]).success().json().len(), 2);
    }
}

#[test]
fn a_refused_document_or_record_is_skipped_alone() {
    let (broker, node, source) = (broker(), node(), Server::shared(any_version()));
    let topics = format!("{}?producer.message.max.bytes=2000", broker.url());
    let capture = Capture::begin(
        &source,
        &["--name", "picky", "--sink", &node.url(), "--sink", &topics],
    );
    node.request(
        "PUT /picky.shop.ledger",
        r#"{"mappings":{"properties":{"memo":{"type":"long"}}}}"#,
    );
    source.execute(&LEDGER.replace("VARCHAR(300)", "TEXT"));
    source.execute(&insert(&[1234]).replace("300)", "3000)"));
    let run = capture.start(&[]);
    for (kind, url) in [("elasticsearch", node.url()), ("kafka", broker.url())] {
        wait_for_state(&run, &capture, kind, "stopped");
        skip(&capture, &url);
        wait_for_state(&run, &capture, kind, "delivering");
    }
    run.terminate().success();
    capture.catch_up();
    assert_eq!(
        Vec::from_iter(
            kept(&capture)
                .iter()
                .map(|[_, change]| &change["after"]["id"])
        ),
        [1234, 1234]
    );
    assert_eq!(documents(&*node, "picky.shop.ledger").len(), 2999);
    let records = broker.dump("picky.shop.ledger").finish().success().stdout;
    assert_eq!(
        (records.lines().count(), records.contains("xxx")),
        (2999, false)
    );
}

#[test]
fn a_stopped_sink_goes_on_by_itself_once_its_target_is_mended_or_rebuilt() {
    let source = Server::shared(any_version());
    let targets = [(); 2].map(|()| Server::start_target(any_version(), &[]));
    let [mended, rebuilt] = targets
        .each_ref()
        .map(|it| format!("mysql://127.0.0.1:{}", it.port()));
    source.execute(&format!(
        "{LEDGER}; INSERT INTO shop.ledger VALUES (1, 1, 'a'), (2, 2, 'b')"
    ));
    let capture = Capture::begin(
        &source,
        &[
            "--snapshot",
            "--sink",
            &targets[0].sink_url(),
            "--sink",
            &targets[1].sink_url(),
        ],
    );
    let run = capture.start(&[]);
    wait_for_state(&run, &capture, &rebuilt, "delivering");
    targets[1].execute("DROP DATABASE shop; DROP DATABASE _binspool");
    targets[1].drop_connections();
    targets[0].execute("DELETE FROM shop.ledger WHERE id = 1");
    source.execute("UPDATE shop.ledger SET n = 9");
    for name in [&mended, &rebuilt] {
        wait_for_state(&run, &capture, name, "stopped");
    }
    let options = ["--source", &source.url(), "--sink", &targets[0].sink_url()];
    assert!(
        capture
            .spawn("check", &options)
            .finish()
            .failure(3, &["delivery"])
            .stdout
            .contains("drifted")
    );
    let stuck = capture.diff(&[]);
    assert!(
        stuck.stdout.contains(r#""key":{"id":1},"kind":"missing""#)
            && stuck.stderr.contains("has stopped"),
        "{stuck:?}"
    );

    targets[0].execute("INSERT INTO shop.ledger VALUES (1, 1, 'a')");
    capture
        .spawn("consumers", &["--remove", &rebuilt])
        .finish()
        .success();
    for name in [&mended, &rebuilt] {
        wait_for_state(&run, &capture, name, "delivering");
    }
    capture.diff(&[]).success();
    assert_eq!(sink_status(&capture, &mended)["skipped"], 0);
    capture
        .spawn("skip", &[&mended])
        .finish()
        .failure(2, &["nothing to skip"]);
}
