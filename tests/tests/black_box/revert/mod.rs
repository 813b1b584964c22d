//! `revert`: what it undoes, what it leaves, and what it refuses.

mod applying;
mod conflicts;
mod refusals;
mod scale;
mod shapes;

use std::fs::{self, File};
use std::process::Stdio;

use binspool_tests::{Capture, Finished, Process, Server, SharedServer, Version};

/// A server with the database `d`, and a log that has followed it from before that.
pub struct Scene {
    pub server: SharedServer,
    pub capture: Capture,
}

/// The two ways to run an undo.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Apply,
    Client,
}

pub const WAYS: [Way; 2] = [Way::Apply, Way::Client];

pub fn scenes(schema: &str) -> impl Iterator<Item = Scene> {
    (Version::selected().into_iter()).map(move |version| Scene::new(version, &[], schema))
}

impl Scene {
    pub fn new(version: Version, options: &[&str], schema: &str) -> Self {
        let server = Server::shared_target(version);
        let capture = Capture::begin(&server, options);
        server.execute(&format!("CREATE DATABASE d; USE d; {schema}"));
        Self { server, capture }
    }

    /// Runs the statements, and returns the transactions that they made, as `--txn` takes them.
    #[track_caller]
    pub fn change(&self, sql: &str) -> String {
        let first = next_txn(&self.capture);
        self.server.execute(&format!("USE d; {sql}"));
        format!("{first}..{}", next_txn(&self.capture) - 1)
    }

    /// As in "1,a 2,NULL", sorted.
    #[track_caller]
    pub fn rows(&self, table: &str) -> String {
        let rows = (self.server.session()).rows(&format!("SELECT * FROM d.{table}"));
        let text = |row: Vec<Option<String>>| {
            let cells = row.into_iter().map(|it| it.unwrap_or("NULL".into()));
            cells.collect::<Vec<_>>().join(",")
        };
        let mut rows: Vec<_> = rows.into_iter().map(text).collect();
        rows.sort();
        rows.join(" ")
    }

    #[track_caller]
    pub fn revert(&self, way: Way, txns: &str, options: &[&str]) -> Finished {
        revert(&self.server, &self.capture, way, txns, options)
    }
}

/// Catches up first.
#[track_caller]
pub fn next_txn(capture: &Capture) -> u64 {
    capture.catch_up();
    let status = capture.spawn("status", &["--json"]).finish().success();
    status.json()[0]["next_txn"].as_u64().unwrap()
}

/// The outcome of `revert`, or of the client that runs the script which `revert` printed.
#[track_caller]
pub fn revert(
    server: &Server,
    capture: &Capture,
    way: Way,
    txns: &str,
    options: &[&str],
) -> Finished {
    let mut command = capture.command("revert", &[&["--txn", txns], options].concat());
    if way == Way::Apply {
        return Process::spawn(command.args(["--apply", &server.sink_url()])).finish();
    }
    let path = capture.scratch().join("undo.sql");
    let printed = Process::spawn(command.stdout(File::create(&path).unwrap())).finish();
    if printed.code != Some(0) {
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            "",
            "a refusal prints no SQL"
        );
        return printed;
    }
    let mut client = server.client();
    Process::spawn(
        client
            .stdin(File::open(&path).unwrap())
            .stdout(Stdio::piped()),
    )
    .finish()
}

/// Asserts that it has failed, and has named each of `words`.
#[track_caller]
pub fn assert_fails(way: Way, finished: Finished, words: &[&str]) {
    if way == Way::Apply || finished.code == Some(3) {
        finished.failure(3, words);
        return;
    }
    let said = finished.stdout + &finished.stderr;
    assert_eq!(finished.code, Some(1), "{said}");
    for word in words {
        assert!(said.contains(word), "{word:?} is not in {said}");
    }
}
