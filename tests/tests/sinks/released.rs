//! What earlier releases wrote, in `tests/released`, still opens and goes on.
//!
//! Each fixture's sinks and consumer have had the rows 1 and 2. Its log also holds 3 and 4.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use binspool_tests::{Broker, Capture, OpenSearch, Process, SearchNode, Server};
use serde_json::Value;

use crate::kafka::broker;
use crate::search::{documents, node};
use crate::support::{LEDGER, any_version, sink_status};

const NAME: &str = "released";
const SEARCH_CHECKPOINT: &str = "/binspool-checkpoints/_doc/released";
const KAFKA_CHECKPOINT: &str = "_binspool.released";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released")
}

fn copy(from: &Path, to: &Path) {
    Process::spawn(Command::new("cp").arg("-R").arg(from).arg(to))
        .finish()
        .success();
}

fn sinks(files: &Path, broker: &Broker, target: &Server, node: &OpenSearch) -> Vec<String> {
    let files = format!("file:{}", files.display());
    let urls = [files, broker.url(), target.sink_url(), node.url()];
    let options = urls.map(|url| format!("--sink={url}"));
    [&options[..], &[format!("--name={NAME}")]].concat()
}

#[test]
fn every_release_s_directory_and_checkpoints_go_on() {
    let fixtures: Vec<_> = fs::read_dir(fixtures()).unwrap().flatten().collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        go_on_from(&fixture.path());
    }
}

fn go_on_from(fixture: &Path) {
    let text = |name| fs::read_to_string(fixture.join(name)).unwrap();
    // The source is gone, and sinks need none.
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let capture = Capture::from_source(&format!("mysql://u@{}", silent.local_addr().unwrap()), &[]);
    let files = capture.scratch().join("files");
    copy(&fixture.join("data"), &capture.dir());
    copy(&fixture.join("files"), &files);
    capture.spawn("verify", &[]).finish().success();
    assert_eq!(capture.read(&[]).stdout, text("read.jsonl"));
    let rest = capture.read(&["--consumer", "c"]).json();
    let ids: Vec<_> = rest.iter().map(|change| &change["after"]["id"]).collect();
    assert_eq!(ids, [3, 4]);

    // Every fixture has the same names, so each needs targets of its own.
    let (broker, node) = (Broker::start(&[]), OpenSearch::start());
    let target = Server::start_target(any_version(), &[]);
    target.script(text("mysql.sql"));
    let unmapped = r#"{"mappings":{"enabled":false}}"#;
    node.request("PUT /binspool-checkpoints", unmapped);
    node.request(&format!("PUT {SEARCH_CHECKPOINT}"), &text("search.json"));
    let topic = [
        "--bootstrap-server",
        &broker.address(),
        "--topic",
        KAFKA_CHECKPOINT,
    ];
    let mut create = broker.tool("org.apache.kafka.tools.TopicCommand");
    Process::spawn(create.args(topic).args(["--create", "--partitions", "1"]))
        .finish()
        .success();
    let mut produce = broker.tool("org.apache.kafka.tools.ConsoleProducer");
    produce.stdin(fs::File::open(fixture.join("kafka.json")).unwrap());
    Process::spawn(produce.args(topic)).finish().success();

    let mut command = capture.command("run", &[]);
    let run = Process::spawn(command.args(sinks(&files, &broker, &target, &node)));
    let end = rest[1]["txn"].as_u64().unwrap() + 1;
    for kind in ["file", "kafka", "mysql", "elasticsearch"] {
        run.wait_for(&format!("the {kind} sink"), || {
            assert!(!run.stderr().contains("has stopped"), "{}", run.stderr());
            sink_status(&capture, kind)["next_txn"] == end
        });
    }
    run.terminate().success();
    // The fixture's file is old enough to be closed, so the rest may be in the next ones.
    let names = (1..).map(|number| files.join(format!("{number:012}.jsonl")));
    let lines: String = names
        .map_while(|name| fs::read_to_string(name).ok())
        .collect();
    assert_eq!(lines, text("read.jsonl"));
    let applied = target.session().column("SELECT id FROM shop.ledger");
    assert_eq!(applied, ["3", "4"]);
    let indexed = documents(&node, &format!("{NAME}.shop.ledger"));
    assert!(indexed.keys().eq(["3", "4"]));
    let sent = broker.dump(&format!("{NAME}\\..*")).finish().success();
    assert_eq!(sent.stdout.lines().count(), 2, "{}", sent.stdout);
}

#[test]
#[ignore = "writes the fixture of this release; run it by name when a format changes"]
fn record_a_fixture() {
    let fixture = fixtures().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(fixtures()).unwrap();
    fs::create_dir(&fixture).expect("a released fixture is never written again");
    let write = |name, text: &str| fs::write(fixture.join(name), text).unwrap();
    let (broker, node) = (broker(), node());
    let source = Server::shared(any_version());
    let target = Server::start_target(any_version(), &[]);
    source.execute(&format!(
        "{LEDGER}; INSERT INTO shop.ledger VALUES (1, 1, 'copied')"
    ));
    let capture = Capture::begin(&source, &["--snapshot"]);
    source.execute(
        "ALTER TABLE shop.ledger ADD at DATETIME(3); INSERT INTO shop.ledger VALUES (2, 2, 'é', '2024-02-29');
         XA START 'x'; INSERT INTO shop.ledger (id, n) VALUES (3, 3); XA END 'x'; XA PREPARE 'x'",
    );
    let files = capture.scratch().join("files");
    let mut command = capture.command("run", &["--until", "end"]);
    Process::spawn(command.args(sinks(&files, &broker, &target, &node)))
        .finish()
        .success();
    capture.read(&["--consumer", "c"]);
    source.execute("XA COMMIT 'x'; INSERT INTO shop.ledger (id, n) VALUES (4, 4)");
    capture.catch_up();

    // Their names or contents hold this run's paths and ports.
    for file in capture.files() {
        let name = file.file_name().unwrap().to_str().unwrap();
        if name.starts_with("sink-") || name == "status" || name.ends_with("lock") {
            fs::remove_file(file).unwrap();
        }
    }
    copy(&capture.dir(), &fixture.join("data"));
    copy(&files, &fixture.join("files"));
    write("read.jsonl", &capture.read(&[]).stdout);
    let mut sql = target.session();
    let table = sql.rows("SHOW CREATE TABLE _binspool.checkpoints");
    let row = sql.value(
        "SELECT CONCAT_WS(', ', QUOTE(name), QUOTE(checkpoint), QUOTE(ddl)) FROM _binspool.checkpoints",
    );
    let table = table[0][1].as_ref().unwrap();
    write(
        "mysql.sql",
        &format!(
            "CREATE DATABASE _binspool;\nUSE _binspool;\n{table};\nINSERT INTO checkpoints VALUES ({row});\n"
        ),
    );
    let document = node.request(&format!("GET {SEARCH_CHECKPOINT}"), "");
    write("search.json", &format!("{}\n", document["_source"]));
    let records = broker.dump(KAFKA_CHECKPOINT).finish().success().stdout;
    let (_, last) = records
        .lines()
        .last()
        .unwrap()
        .split_once(",\"value\":")
        .unwrap();
    let last: Value = last.strip_suffix('}').unwrap().parse().unwrap();
    write("kafka.json", &format!("{last}\n"));
}
