//! What the scenarios share: a small table, and a short way to write the changes they expect.

use std::fs;
use std::io::BufRead;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use binspool_tests::{
    Capture, Finished, GTIDS_OFF, Process, Server, SharedServer, Version, binspool_command,
};
use serde_json::Value;

pub const TABLE: &str = "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v LONGTEXT)";

/// Each selected server in turn, holding the empty `TABLE`.
pub fn servers() -> impl Iterator<Item = SharedServer> {
    servers_where(|_| true)
}

pub fn servers_where(has_feature: fn(Version) -> bool) -> impl Iterator<Item = SharedServer> {
    let versions = Version::selected_where(has_feature).into_iter();
    versions.map(Server::shared).inspect(|s| s.execute(TABLE))
}

/// A server that holds the empty `TABLE`, for a test that changes or restarts it.
pub fn own_server(version: Version, options: &[&str]) -> Server {
    let server = Server::start(version, options);
    server.execute(TABLE);
    server
}

/// One server for each way of naming a place in the binlog.
pub fn own_servers_with_gtids_on_and_off(versions: Vec<Version>) -> impl Iterator<Item = Server> {
    let on = versions.clone().into_iter().map(|v| own_server(v, &[]));
    let mysql = versions.into_iter().filter(|v| v.is_mysql());
    on.chain(mysql.map(|v| own_server(v, &GTIDS_OFF)))
}

/// One transaction for each id.
pub fn insert(server: &Server, ids: impl IntoIterator<Item = u32>) {
    let mut sql = server.session();
    for id in ids {
        sql.execute(&format!("INSERT INTO d.t (id) VALUES ({id})"));
    }
}

/// The changes without DDL, as in `"c1 c2 | u1 | t"`: op and id, with a bar between transactions.
/// It also checks `txn`, `index` and `last`.
#[track_caller]
pub fn story(changes: &[Value]) -> String {
    let transactions: Vec<_> = changes.chunk_by(|a, b| a["txn"] == b["txn"]).collect();
    let numbers = transactions.iter().map(|t| t[0]["txn"].as_u64().unwrap());
    assert!(numbers.is_sorted(), "txn falls in {changes:#?}");
    let mut told = Vec::new();
    for transaction in transactions {
        for (index, change) in transaction.iter().enumerate() {
            assert_eq!(change["index"], index, "{change}");
            assert_eq!(change["last"], index + 1 == transaction.len(), "{change}");
        }
        let words: Vec<_> = transaction.iter().filter_map(word).collect();
        if !words.is_empty() {
            told.push(words.join(" "));
        }
    }
    told.join(" | ")
}

pub fn word(change: &Value) -> Option<String> {
    match change["op"].as_str().unwrap() {
        "ddl" => None,
        "t" => Some("t".into()),
        "d" => Some(format!("d{}", change["before"]["id"])),
        op => Some(format!("{op}{}", change["after"]["id"])),
    }
}

/// Asserts the story of the log, once caught up, and that `decode` tells the same from the files.
#[track_caller]
pub fn assert_story(server: &Server, capture: &Capture, expected: &str) {
    assert_eq!(story(&capture.changes()), expected, "in the log");
    let decoded = decode_all(server, &[]).success().json();
    assert_eq!(story(&decoded), expected, "from decode");
}

pub fn decode_all(server: &Server, options: &[&str]) -> Finished {
    let mut command = binspool_command();
    command.arg("decode").args(options);
    Process::spawn(command.args(server.binlog_paths())).finish()
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|w| w == text.as_bytes())
}

pub fn directory_holds(capture: &Capture, text: &str) -> bool {
    let files = capture.files();
    files.iter().flat_map(fs::read).any(|b| holds(&b, text))
}

/// True if the server's binlog files hold these bytes, to prove that a scenario is the one meant.
pub fn binlog_holds(server: &Server, text: &str) -> bool {
    let files = server.binlog_paths();
    files.iter().any(|f| holds(&fs::read(f).unwrap(), text))
}

pub fn binlog_has_event(server: &Server, kind: u8) -> bool {
    let files = server.binlog_paths();
    let mut events = files.iter().flat_map(|file| binspool_tests::events(file));
    events.any(|event| event.kind == kind)
}

/// A process whose lines are collected as they come.
pub struct Follower {
    process: Process,
    lines: Arc<Mutex<Vec<String>>>,
    collector: JoinHandle<()>,
}

impl Follower {
    pub fn of(capture: &Capture) -> Self {
        Self::new(capture.spawn("read", &["--follow"]))
    }

    pub fn new(mut process: Process) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let (output, collected) = (process.stdout(), Arc::clone(&lines));
        let collector = thread::spawn(move || {
            for line in output.lines() {
                collected.lock().unwrap().push(line.unwrap());
            }
        });
        Self {
            process,
            lines,
            collector,
        }
    }

    pub fn count(&self) -> usize {
        self.lines.lock().unwrap().len()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        let what = format!("{count} lines");
        self.process.wait_for(&what, || self.count() >= count);
    }

    /// Waits for `count` lines, stops it cleanly, and returns all that it printed.
    #[track_caller]
    pub fn stop_after(self, count: usize) -> Vec<String> {
        self.wait_for(count);
        self.process.terminate().success();
        self.collector.join().unwrap();
        std::mem::take(&mut self.lines.lock().unwrap())
    }
}

pub fn parse(lines: &[String]) -> Vec<Value> {
    let parse = |line: &String| serde_json::from_str(line).unwrap();
    lines.iter().map(parse).collect()
}
