//! What earlier releases wrote, in `tests/released`, still opens and goes on.
//!
//! Each fixture's sinks and consumer have had the rows 1 and 2. Its log also holds 3 and 4.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use binspool_tests::{
    Broker, Capture, OpenSearch, PgDatabase, Process, SearchNode, Server, Warehouse,
};
use serde_json::Value;

use crate::endpoint::Endpoint;
use crate::kafka::broker;
use crate::search::{documents, node};
use crate::support::{LEDGER, any_version, sink_status};

const NAME: &str = "released";
const SEARCH_CHECKPOINT: &str = "/binspool-checkpoints/_doc/released";
const KAFKA_CHECKPOINT: &str = "_binspool.released";
/// Iceberg's files name each other by absolute paths. This one leads to each run's own directory.
const ICEBERG_URL: &str = "iceberg:/proc/self/cwd/tables?commit-interval=0s";
/// Stands for the endpoint's port in the name of the HTTP sink's outbox.
const PORT: &str = "PORT";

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

/// The targets of the sinks whose fixtures begin with 0.2.0.
struct LaterTargets {
    database: PgDatabase,
    warehouse: Warehouse,
    endpoint: Endpoint,
}

impl LaterTargets {
    fn start() -> Self {
        Self {
            database: PgDatabase::create(),
            warehouse: Warehouse::directory(),
            endpoint: Endpoint::start(None),
        }
    }

    /// The directory that holds `tables`. The warehouse's readers run there too.
    fn home(&self) -> PathBuf {
        let folder = self.warehouse.folder("shop");
        folder.ancestors().nth(2).unwrap().to_owned()
    }

    fn port(&self) -> &str {
        self.endpoint.origin.rsplit_once(':').unwrap().1
    }

    fn add_sinks(&self, run: &mut Command) {
        run.current_dir(self.home())
            .args(["--sink", &self.database.url()])
            .args(["--sink", ICEBERG_URL])
            .args(["--sink", &self.endpoint.origin]);
    }

    fn record(&self, data: &Path, fixture: &Path) {
        fs::write(fixture.join("postgres.sql"), dump(&self.database)).unwrap();
        for table in ["binspool_sinks.released", "shop.ledger"] {
            remove_old_versions(&self.warehouse.folder(table).join("metadata"));
        }
        copy(&self.home().join("tables"), &fixture.join("iceberg"));
        copy_outbox(data, fixture, self.port(), PORT);
    }

    fn restore(&self, fixture: &Path, data: &Path) {
        let sql = fs::read_to_string(fixture.join("postgres.sql")).unwrap();
        self.database.execute(&sql);
        copy(&fixture.join("iceberg"), &self.home().join("tables"));
        copy_outbox(fixture, data, PORT, self.port());
    }

    /// `rest` has the lines of the rows 3 and 4.
    fn require_caught_up(&self, rest: &str) {
        let mut reader = self.warehouse.reader("pyiceberg");
        let in_iceberg = reader.read("shop.ledger").unwrap().rows;
        let in_postgres = self.database.rows("SELECT * FROM shop.ledger");
        for (kind, rows) in [("iceberg", in_iceberg), ("postgres", in_postgres)] {
            let line = |row: &Vec<Option<String>>| {
                Vec::from_iter(row[..3].iter().map(|it| it.as_deref().unwrap_or("-"))).join("|")
            };
            let mut lines: Vec<_> = rows.iter().map(line).collect();
            lines.sort();
            assert_eq!(lines, ["1|1|copied", "2|2|é", "3|3|-", "4|4|-"], "{kind}");
        }
        assert_eq!(self.endpoint.lines(), rest);
    }
}

/// Copies the only outbox under `from`, and replaces the port that ends its name.
fn copy_outbox(from: &Path, to: &Path, old_port: &str, new_port: &str) {
    let (from, to) = (from.join("outbox"), to.join("outbox"));
    let outbox = fs::read_dir(from).unwrap().next().unwrap().unwrap();
    let name = outbox.file_name().into_string().unwrap();
    let start = name.strip_suffix(old_port).unwrap();
    fs::create_dir(&to).unwrap();
    copy(&outbox.path(), &to.join(format!("{start}{new_port}")));
}

/// Only the latest of an Iceberg table's metadata files is read.
fn remove_old_versions(folder: &Path) {
    let hint = fs::read_to_string(folder.join("version-hint.text")).unwrap();
    let latest = format!("v{hint}.metadata.json");
    for file in fs::read_dir(folder).unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        if name.ends_with(".metadata.json") && name != latest {
            fs::remove_file(file.path()).unwrap();
        }
    }
}

/// The SQL that makes the PostgreSQL sink's own tables and its copy again, with their keys and rows.
fn dump(database: &PgDatabase) -> String {
    let column = |sql: &str| Vec::from_iter(database.rows(sql).into_iter().flatten().flatten());
    let mut script = "CREATE SCHEMA _binspool;\nCREATE SCHEMA shop;\n".to_owned();
    let tables = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname IN ('_binspool', 'shop') ORDER BY 1";
    for table in column(tables) {
        let queries = [
            format!(
                "SELECT format('CREATE TABLE {table} (%s)', string_agg(concat_ws(' ', quote_ident(attname),
                     format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END), ', ' ORDER BY attnum))
                 FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
            ),
            format!(
                "SELECT format('ALTER TABLE {table} ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(oid))
                 FROM pg_constraint WHERE conrelid = '{table}'::regclass AND contype = 'p'"
            ),
            format!(
                "SELECT format('INSERT INTO {table} SELECT (%L::{table}).*', t::text) FROM {table} t ORDER BY 1"
            ),
        ];
        for statement in queries.iter().flat_map(|it| column(it)) {
            script += &format!("{statement};\n");
        }
    }
    script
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
    let unread = capture.read(&["--consumer", "c"]);
    let rest = unread.json();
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
    let mut kinds = vec!["file", "kafka", "mysql", "elasticsearch"];
    let later = (!fixture.ends_with("0.1.0")).then(LaterTargets::start);
    if let Some(later) = &later {
        later.restore(fixture, &capture.dir());
        later.add_sinks(&mut command);
        kinds.extend(["postgres", "iceberg", "http"]);
    }
    let run = Process::spawn(command.args(sinks(&files, &broker, &target, &node)));
    let end = rest[1]["txn"].as_u64().unwrap() + 1;
    for kind in kinds {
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
    if let Some(later) = &later {
        later.require_caught_up(&unread.stdout);
    }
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
    let later = LaterTargets::start();
    later.add_sinks(&mut command);
    Process::spawn(command.args(sinks(&files, &broker, &target, &node)))
        .finish()
        .success();
    capture.read(&["--consumer", "c"]);
    source.execute("XA COMMIT 'x'; INSERT INTO shop.ledger (id, n) VALUES (4, 4)");
    capture.catch_up();

    later.record(&capture.dir(), &fixture);
    // Their names or contents hold this run's paths and ports. The Iceberg sink builds its index again.
    for folder in ["outbox", "index"] {
        fs::remove_dir_all(capture.dir().join(folder)).unwrap();
    }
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
