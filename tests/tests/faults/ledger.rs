//! A table that only grows, so that the server itself can say what a log must hold.
//!
//! Ids rise in commit order, and `batch` is the first id of the row's transaction.

use std::io::BufRead;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use binspool_tests::{Capture, Finished, Process, Server, SharedServer, Sql, Version};
use serde::Deserialize;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

pub const TABLE: &str = "CREATE DATABASE d;
    CREATE TABLE d.t (id BIGINT PRIMARY KEY, batch BIGINT, pad LONGTEXT CHARACTER SET ascii)";

pub fn shared_server(version: Version) -> SharedServer {
    let server = Server::shared(version);
    server.execute(TABLE);
    server
}

pub fn shared_servers() -> impl Iterator<Item = SharedServer> {
    Version::selected().into_iter().map(shared_server)
}

pub fn own_server(version: Version, options: &[&str]) -> Server {
    let server = Server::start(version, options);
    server.execute(TABLE);
    server
}

/// Commits one transaction with this many bytes, in rows of 1 KiB.
pub fn write(server: &Server, bytes: u64) {
    write_rows(server, bytes / KIB, KIB);
}

pub fn write_rows(server: &Server, rows: u64, row_bytes: u64) {
    let mut sql = server.session();
    let statement = next_insert(&mut sql, rows, row_bytes);
    sql.execute(&statement);
}

pub fn next_insert(sql: &mut Sql, rows: u64, row_bytes: u64) -> String {
    let first = last_id(sql) + 1;
    let digits: Vec<_> = (0..10).map(|digit| format!("SELECT {digit} n")).collect();
    let digits = digits.join(" UNION ALL ");
    let (mut tables, mut id) = (Vec::new(), first.to_string());
    for place in 0..=rows.ilog10() {
        tables.push(format!("({digits}) d{place}"));
        id += &format!(" + d{place}.n * {}", 10u64.pow(place));
    }
    format!(
        "INSERT INTO d.t SELECT id, {first}, REPEAT(LEFT(SHA2(id, 256), 32), {row_bytes} DIV 32)
         FROM (SELECT {id} id FROM {} HAVING id < {first} + {rows} ORDER BY 1 LIMIT {rows}) ids ORDER BY id",
        tables.join(", ")
    )
}

pub fn last_id(sql: &mut Sql) -> u64 {
    sql.value("SELECT IFNULL(MAX(id), 0) FROM d.t")
        .parse()
        .unwrap()
}

/// One inserted row, as a line of output gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: u64,
    batch: u64,
    crc: u32,
    pub txn: u64,
    index: u64,
    last: bool,
}

impl Entry {
    /// `None` for DDL.
    fn parse(line: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Change<'a> {
            op: &'a str,
            after: Option<Row<'a>>,
            txn: u64,
            index: u64,
            last: bool,
        }
        #[derive(Deserialize)]
        struct Row<'a> {
            id: u64,
            batch: u64,
            pad: &'a str,
        }
        let change: Change<'_> =
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line:.300}"));
        assert!(matches!(change.op, "c" | "ddl"), "{line:.300}");
        change.after.map(|row| Self {
            id: row.id,
            batch: row.batch,
            crc: crc32fast::hash(row.pad.as_bytes()),
            txn: change.txn,
            index: change.index,
            last: change.last,
        })
    }
}

pub fn entries(output: impl BufRead) -> impl Iterator<Item = Entry> {
    output
        .lines()
        .filter_map(|line| Entry::parse(&line.unwrap()))
}

/// Collects what a process prints, to its end.
pub fn printed(mut process: Process) -> (Vec<Entry>, Finished) {
    (entries(process.stdout()).collect(), process.finish())
}

#[track_caller]
pub fn read(capture: &Capture, arguments: &[&str]) -> Vec<Entry> {
    let (found, finished) = printed(capture.spawn("read", arguments));
    finished.success();
    found
}

/// Asserts that `found` is every row of the server, once, in order, and in the server's own transactions.
#[track_caller]
pub fn assert_exact(server: &Server, found: &[Entry]) {
    let rows = server
        .session()
        .rows("SELECT id, batch, CRC32(pad) FROM d.t ORDER BY id");
    assert!(!rows.is_empty(), "the test wrote nothing");
    for (at, (entry, row)) in found.iter().zip(&rows).enumerate() {
        let cell = |index: usize| row[index].as_ref().unwrap().parse::<u64>().unwrap();
        assert_eq!(
            (entry.id, entry.batch, entry.crc.into(), entry.index),
            (cell(0), cell(1), cell(2), cell(0) - cell(1)),
            "id, batch, CRC and index of change {at}"
        );
        let next = found.get(at + 1);
        let is_in_its_place = match entry.last {
            true => next.is_none_or(|next| next.txn > entry.txn && next.batch != entry.batch),
            false => next.is_some_and(|next| (next.txn, next.batch) == (entry.txn, entry.batch)),
        };
        assert!(is_in_its_place, "{entry:?} is followed by {next:?}");
    }
    assert_eq!(
        found.len(),
        rows.len(),
        "changes, against the server's rows"
    );
}

/// A process whose output is collected as it comes.
pub struct Watched {
    pub process: Process,
    found: Arc<Mutex<Vec<Entry>>>,
    collector: JoinHandle<()>,
}

impl Watched {
    pub fn new(mut process: Process) -> Self {
        let found = Arc::new(Mutex::new(Vec::new()));
        let (output, collected) = (process.stdout(), Arc::clone(&found));
        let collector = thread::spawn(move || {
            entries(output).for_each(|entry| collected.lock().unwrap().push(entry));
        });
        Self {
            process,
            found,
            collector,
        }
    }

    /// A `run` that captures, with the `stdout` sink.
    #[track_caller]
    pub fn run(capture: &Capture) -> Self {
        Self::new(capture.start(&["--sink", "stdout"]))
    }

    pub fn last_id(&self) -> u64 {
        self.found
            .lock()
            .unwrap()
            .last()
            .map_or(0, |entry| entry.id)
    }

    #[track_caller]
    pub fn wait_for_all_of(&self, server: &Server) {
        let last = last_id(&mut server.session());
        self.process.wait_for(&format!("row {last}"), || {
            assert!(
                !self.collector.is_finished() || self.process.has_ended(),
                "bad output"
            );
            self.last_id() >= last
        });
    }

    /// Stops it cleanly, and returns what it printed to each stream.
    #[track_caller]
    pub fn stop(self) -> (Vec<Entry>, String) {
        let stderr = self.process.terminate().success().stderr;
        self.collector.join().unwrap();
        (std::mem::take(&mut self.found.lock().unwrap()), stderr)
    }

    /// Waits for the server's last row, and asserts that both the output and the log are exact. Returns standard error.
    #[track_caller]
    pub fn assert_ends_exact(self, server: &Server, capture: &Capture) -> String {
        self.wait_for_all_of(server);
        let (found, stderr) = self.stop();
        assert_exact(server, &found);
        assert!(
            read(capture, &[]) == found,
            "the log differs from what was printed:\n{stderr}"
        );
        stderr
    }
}
