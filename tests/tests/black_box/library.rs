//! The Rust API and its examples, on logs of real servers.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use binspool::{Change, Error, Follower, LogReader, Sink, SinkRunner, Transaction, Value};
use binspool_tests::{Capture, Finished, Process, Server, Version};

const FRESH: &str = "DROP DATABASE IF EXISTS lib; CREATE DATABASE lib; USE lib";

/// `cargo test` builds the examples beside the directory of the test binaries.
fn example(name: &str, arguments: &[&Path]) -> Finished {
    let binary = std::env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join(name);
    Process::spawn(Command::new(binary).args(arguments).stdout(Stdio::piped()))
        .measured()
        .finish()
        .success()
}

fn captured(server: &Server, options: &[&str], script: &str) -> Capture {
    server.execute(FRESH);
    let capture = Capture::begin(server, options);
    server.execute(&format!("USE lib; {script}"));
    capture.catch_up();
    capture
}

fn shown(value: Value<'_>) -> String {
    match value {
        Value::Text(stream) => format!(
            "Text({})",
            String::from_utf8(stream.into_vec().unwrap()).unwrap()
        ),
        Value::Json(stream) => format!(
            "Json({})",
            String::from_utf8(stream.into_vec().unwrap()).unwrap()
        ),
        Value::Bytes(stream) => format!("Bytes({:?})", stream.into_vec().unwrap()),
        value => format!("{value:?}"),
    }
}

/// A line for each change of the transaction that the follower is at.
fn changes(follower: &mut Follower) -> Vec<String> {
    let mut lines = Vec::new();
    let read = follower.for_each_change(|change| {
        lines.push(match change {
            Change::Statement(statement) => format!("{:?} {}", statement.effect(), statement.sql()),
            Change::Row(mut row) => {
                let key = row.key().next().unwrap();
                let before = shown(row.before(key)?);
                format!("{:?} {before} {}", row.operation(), shown(row.after(key)?))
            }
        });
        Ok::<_, Error>(())
    });
    read.map(|()| lines).unwrap()
}

fn next(follower: &mut Follower) -> Option<Transaction> {
    follower.next_transaction(Duration::ZERO).unwrap()
}

#[test]
fn each_type_has_its_typed_value() {
    let cases = [
        ("INT", "-5", "Int(-5)"),
        (
            "BIGINT UNSIGNED",
            "18446744073709551615",
            "UInt(18446744073709551615)",
        ),
        ("INT", "NULL", "Null"),
        ("BIT(9)", "b'100000001'", "UInt(257)"),
        ("YEAR", "2024", "Int(2024)"),
        ("FLOAT", "0.1", "Float(0.1)"),
        ("DOUBLE", "1e300", "Double(1e300)"),
        (
            "DECIMAL(30,3)",
            "-12345678901234567890.5",
            r#"Decimal("-12345678901234567890.500")"#,
        ),
        (
            "DATE",
            "'2024-02-00'",
            "Date(Date { year: 2024, month: 2, day: 0 })",
        ),
        ("TIME(1)", "'-100:00:01.5'", "Time(-360001500000)"),
        (
            "DATETIME(3)",
            "'1000-01-02 00:00:01.002'",
            "DateTime(Date { year: 1000, month: 1, day: 2 }, 1002000)",
        ),
        (
            "TIMESTAMP NULL",
            "'2024-01-01 01:00:02'",
            "Timestamp(Date { year: 2024, month: 1, day: 1 }, 2000000)",
        ),
        ("ENUM('a','b')", "'b'", r#"Label("b")"#),
        ("SET('a','b')", "'b,a'", r#"Label("a,b")"#),
        ("CHAR(5) CHARSET latin1", "'é\" '", "Text(é\")"),
        ("TEXT CHARSET utf16", "'😀'", "Text(😀)"),
        ("BINARY(3)", "X'01'", "Bytes([1, 0, 0])"),
        (
            "JSON",
            r#"'{"a": [1, "\\n"]}'"#,
            r#"Json({"a": [1, "\n"]})"#,
        ),
    ];
    let columns: Vec<_> = cases
        .iter()
        .zip(0..)
        .map(|(case, nth)| format!("c{nth} {}", case.0))
        .collect();
    let script = format!(
        "SET sql_mode = '', time_zone = '+01:00'; CREATE TABLE t (secret INT, {}); INSERT t VALUES (1, {})",
        columns.join(", "),
        cases.map(|case| case.1).join(", ")
    );
    for version in Version::selected() {
        let capture = captured(
            &Server::shared(version),
            &["--exclude-column", "lib.t.secret"],
            &script,
        );
        let (mut follower, mut values) = (Follower::open(capture.dir(), 0).unwrap(), Vec::new());
        while next(&mut follower).is_some() {
            let read = follower.for_each_change(|change| {
                if let Change::Row(mut row) = change {
                    assert_eq!(row.columns().next(), Some("c0"));
                    for column in 0..row.columns().len() {
                        assert_eq!(shown(row.before(column)?), "Absent");
                        values.push(shown(row.after(column)?));
                    }
                    assert!(
                        row.after(cases.len())
                            .unwrap_err()
                            .to_string()
                            .contains("no column")
                    );
                }
                Ok::<_, Error>(())
            });
            read.unwrap();
        }
        assert_eq!(values, cases.map(|case| case.2), "{version}");
    }
}

#[test]
fn a_consumer_goes_on_after_what_it_has_acknowledged() {
    let server = Server::shared(Version::selected()[0]);
    let script = "CREATE TABLE t (id INT PRIMARY KEY); INSERT t VALUES (1), (2); UPDATE t SET id = 3 WHERE id = 2; TRUNCATE t";
    let capture = captured(&server, &[], script);
    let mut follower = Follower::consumer(capture.dir(), "c").unwrap();
    assert!(Follower::consumer(capture.dir(), "c").is_err_and(|it| it.is_transient()));
    let (create, insert) = (next(&mut follower).unwrap(), next(&mut follower).unwrap());
    let refused = follower.for_each_change(|_| Err(Error::fatal("no")));
    assert!(refused.is_err_and(|it| !it.is_transient()));
    let inserted = ["Insert Absent Int(1)", "Insert Absent Int(2)"];
    assert_eq!(
        changes(&mut follower),
        inserted,
        "it starts again after an error"
    );
    follower.ack(&create).unwrap();
    drop(follower);

    let mut follower = Follower::consumer(capture.dir(), "c").unwrap();
    assert!(follower.ack(&insert).is_err(), "it has not come that far");
    assert_eq!(next(&mut follower), Some(insert));
    next(&mut follower).unwrap();
    assert_eq!(changes(&mut follower), ["Update Int(2) Int(3)"]);
    let truncate = next(&mut follower).unwrap();
    assert_eq!(changes(&mut follower), ["Truncate TRUNCATE t"]);
    let again = follower.for_each_change(|_| Ok::<_, Error>(()));
    assert!(again.unwrap_err().to_string().contains("next_transaction"));
    follower.ack(&truncate).unwrap();
    assert_eq!(next(&mut follower), None);

    let run = capture.start(&[]);
    server.execute("INSERT lib.t VALUES (9)");
    assert!(
        follower
            .next_transaction(Duration::from_secs(60))
            .unwrap()
            .is_some()
    );
    assert_eq!(changes(&mut follower), ["Insert Absent Int(9)"]);
    drop(follower);
    run.terminate().success();
    let rest = capture.read(&["--consumer", "c"]);
    assert_eq!(rest.stdout.lines().count(), 1, "`read` shares the cursor");
}

/// Every other commit fails, and half of those have taken effect.
#[derive(Default)]
struct Unreliable {
    open: Vec<i64>,
    committed: Vec<i64>,
    checkpoint: Option<String>,
    commits: u32,
}

impl Sink for Unreliable {
    fn recover(&mut self) -> Result<Option<String>, Error> {
        self.open.clear();
        Ok(self.checkpoint.clone())
    }

    fn write(&mut self, _: &Transaction, change: Change<'_>) -> Result<(), Error> {
        if let Change::Row(mut row) = change
            && let Value::Int(id) = row.after(0)?
        {
            self.open.push(id);
        }
        Ok(())
    }

    fn commit(&mut self, checkpoint: &str) -> Result<(), Error> {
        self.commits += u32::from(!self.open.is_empty());
        let fails = !self.open.is_empty();
        if !fails || self.commits.is_multiple_of(2) {
            self.committed.append(&mut self.open);
            self.checkpoint = Some(checkpoint.to_owned());
        }
        if fails {
            Err(Error::transient("no answer"))
        } else {
            Ok(())
        }
    }
}

#[test]
fn a_sink_gets_each_row_once_though_its_commits_fail() {
    let server = Server::shared(Version::selected()[0]);
    let capture = captured(&server, &[], "CREATE TABLE t (id INT PRIMARY KEY)");
    let mut runner = SinkRunner::open(capture.dir(), "own", Unreliable::default()).unwrap();
    for id in [1, 3] {
        server.execute(&format!("INSERT lib.t VALUES ({id}), ({id} + 1)"));
        capture.catch_up();
        let failures = (0..9)
            .take_while(|_| runner.catch_up().is_err_and(|it| it.is_transient()))
            .count();
        assert_eq!(failures, 2);
    }
    assert_eq!(runner.sink().committed, [1, 2, 3, 4]);
    assert!(
        capture
            .spawn("consumers", &[])
            .finish()
            .stdout
            .contains("own")
    );
}

/// Lets the log grow once, after the runner has looked at its end.
struct Overtaken {
    grow: Option<Box<dyn FnOnce()>>,
    checkpoint: Option<String>,
    written: usize,
    commits: Vec<usize>,
}

impl Sink for Overtaken {
    fn recover(&mut self) -> Result<Option<String>, Error> {
        self.grow.take().into_iter().for_each(|grow| grow());
        Ok(self.checkpoint.clone())
    }

    fn write(&mut self, _: &Transaction, _: Change<'_>) -> Result<(), Error> {
        self.written += 1;
        Ok(())
    }

    fn commit(&mut self, checkpoint: &str) -> Result<(), Error> {
        self.commits.push(std::mem::take(&mut self.written));
        self.checkpoint = Some(checkpoint.to_owned());
        Ok(())
    }
}

#[test]
fn a_transaction_that_comes_while_a_sink_resumes_is_committed_whole() {
    let server = Server::shared(Version::selected()[0]);
    let capture = captured(
        &server,
        &[],
        "CREATE TABLE t (id INT); CREATE TABLE u (id INT)",
    );
    let dir = capture.dir();
    let open = |grow, checkpoint| {
        let sink = Overtaken {
            grow,
            checkpoint,
            written: 0,
            commits: Vec::new(),
        };
        let mut runner = SinkRunner::open(&dir, "own", sink).unwrap();
        runner.catch_up().unwrap();
        runner
    };
    let checkpoint = open(None, None).sink().checkpoint.clone();
    server.execute(
        "BEGIN; INSERT lib.t VALUES (1); INSERT lib.u VALUES (2); INSERT lib.t VALUES (3); COMMIT",
    );
    let mut run = capture.command("run", &["--until", "end"]);
    let mut runner = open(
        Some(Box::new(move || {
            drop(Process::spawn(&mut run).finish().success())
        })),
        checkpoint,
    );
    runner.catch_up().unwrap();
    runner.sink().commits.retain(|&rows| rows > 0);
    assert_eq!(runner.sink().commits, [3]);
}

#[test]
fn a_log_reader_writes_what_read_prints() {
    let capture = captured(
        &Server::shared(Version::selected()[0]),
        &[],
        "CREATE TABLE t (id INT); INSERT t VALUES (1), (2)",
    );
    let mut lines = Vec::new();
    let next_txn = LogReader::open(capture.dir(), 0, &mut lines)
        .unwrap()
        .catch_up()
        .unwrap();
    assert_eq!(String::from_utf8(lines).unwrap(), capture.read(&[]).stdout);
    assert_eq!(
        example("count_changes", &[&capture.dir()]).stdout,
        format!("3 changes before txn {next_txn}\n")
    );
}

#[test]
fn the_example_saves_a_cell_that_is_larger_than_its_memory() {
    const SIZE: usize = 48 << 20;
    let server = Server::start(Version::selected()[0], &["--max-allowed-packet=128M"]);
    let script = format!(
        "CREATE TABLE t (id INT, s TEXT, b LONGBLOB); INSERT t VALUES (1, 'é', REPEAT('ab', {}))",
        SIZE / 2
    );
    let capture = captured(&server, &[], &script);
    let saved = example("save_blobs", &[&capture.dir(), capture.scratch()]);
    assert_eq!(saved.stdout, "lib.t id=Int(1) s=é b=2-1-2.bin\n");
    assert!(fs::read(capture.scratch().join("2-1-2.bin")).unwrap() == b"ab".repeat(SIZE / 2));
    assert!(
        saved.usage().peak_rss < SIZE as u64 / 2,
        "{:?}",
        saved.usage()
    );
    assert_eq!(
        example("save_blobs", &[&capture.dir(), capture.scratch()]).stdout,
        ""
    );
}

#[test]
fn the_example_sink_counts_rows_across_runs() {
    let server = Server::shared(Version::selected()[0]);
    let capture = captured(
        &server,
        &[],
        "CREATE TABLE t (id INT); CREATE TABLE u LIKE t; INSERT t VALUES (1), (2), (3); INSERT u VALUES (1)",
    );
    let counts = || {
        example(
            "row_counts",
            &[&capture.dir(), &capture.scratch().join("counts.json")],
        )
        .stdout
    };
    assert_eq!(counts(), "lib.t 3\nlib.u 1\n");
    server.execute("USE lib; DELETE FROM t WHERE id = 1; DROP TABLE u; RENAME TABLE t TO v");
    capture.catch_up();
    assert_eq!([counts(), counts()], ["lib.v 2\n"; 2]);
}
