//! `history`, and the bounds of `read`.

use std::collections::BTreeMap;
use std::path::Path;

use binspool_tests::{Capture, Process, Server, Version, binspool};
use serde_json::{Value, json};

use crate::support::{directory_holds, servers, story};

/// 2026-03-01T10:00:00Z.
const TEN: u64 = 1_772_359_200;

fn history(capture: &Capture, options: &[&str]) -> Vec<Value> {
    let listing = capture.spawn("history", &[options, &["--json"]].concat());
    listing.finish().success().json()
}

fn txns(lines: &[Value]) -> Vec<u64> {
    let mut txns: Vec<_> = lines.iter().map(|it| it["txn"].as_u64().unwrap()).collect();
    txns.dedup();
    txns
}

/// So that the server logs each statement beside its rows.
fn logging_statements(server: &Server) -> &'static str {
    match server.version().is_mysql() {
        true => "SET binlog_rows_query_log_events = 1",
        false => "SET binlog_annotate_row_events = 1",
    }
}

/// Each transaction's rows by table and operation, as `history` has them and as `read` does.
#[track_caller]
fn assert_counts_equal(listed: &[Value], read: &[Value]) {
    let (mut counted, mut told) = (BTreeMap::new(), BTreeMap::new());
    for change in read {
        let word = match change["op"].as_str().unwrap() {
            "c" => "inserted",
            "u" => "updated",
            "d" => "deleted",
            _ => continue,
        };
        let key = (
            change["txn"].as_u64(),
            change["source"]["table"].as_str(),
            word,
        );
        *counted.entry(key).or_insert(0) += 1;
    }
    for line in listed {
        for table in line["tables"].as_array().unwrap() {
            for word in ["inserted", "updated", "deleted"] {
                let count = table[word].as_u64().filter(|&it| it > 0);
                told.extend(
                    count.map(|it| ((line["txn"].as_u64(), table["table"].as_str(), word), it)),
                );
            }
        }
    }
    assert!(!told.is_empty());
    assert_eq!(told, counted);
}

#[test]
fn it_lists_who_changed_how_much_of_what() {
    for server in servers() {
        let capture = Capture::begin(&server, &["--keep-sql"]);
        let mut sql = server.session();
        sql.execute(&format!(
            "{}; USE d; SET timestamp = {TEN}",
            logging_statements(&server)
        ));
        sql.execute("CREATE TABLE u (id INT PRIMARY KEY)");
        let start = server.position().offset;
        sql.execute("BEGIN; INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO u VALUES (7); DELETE FROM t WHERE id = 2; COMMIT");
        let bytes = server.position().offset - start;
        sql.execute("UPDATE t SET id = 3, v = '\x1b[2J'");
        sql.execute("TRUNCATE u");
        let read = capture.changes();

        let has_thread = server.version().is_mysql() || server.version() == Version::Mariadb118;
        let thread: u64 = sql.value("SELECT CONNECTION_ID()").parse().unwrap();
        let gtid = read[1]["source"]["gtid"].as_str().unwrap();
        let expected = json!({
            "txn": 2, "ts_ms": TEN * 1000, "gtid": gtid, "thread": has_thread.then_some(thread), "changes": 4, "bytes": bytes,
            "tables": [
                {"db": "d", "table": "t", "inserted": 2, "updated": 0, "deleted": 1},
                {"db": "d", "table": "u", "inserted": 1, "updated": 0, "deleted": 0},
            ],
            "sql": "INSERT INTO t VALUES (1, 'a'), (2, 'b');\nINSERT INTO u VALUES (7);\nDELETE FROM t WHERE id = 2",
        });
        assert_eq!(history(&capture, &["--gtid", gtid]), [expected]);
        for (options, expected) in [
            (&[][..], &[1, 2, 3, 4][..]),
            (&["--min-changes", "2"], &[2]),
            (&["--include", "d.u"], &[1, 2, 4]),
            (&["--include", "d.u", "--min-changes", "2"], &[]),
            (&["--exclude", "d.u"], &[2, 3]),
            (&["--key", r#"{"id":1}"#], &[2, 3]),
            (&["--key", r#"{"ID":"3"}"#], &[3]),
            (&["--key", r#"{"id":2,"v":"a"}"#], &[]),
        ] {
            assert_eq!(txns(&history(&capture, options)), expected, "{options:?}");
        }

        let mut command = capture.command(
            "history",
            &["--since", "2026-03-01 15:30", "--key", r#"{"id":3}"#],
        );
        let table = Process::spawn(command.env("TZ", "IST-5:30"))
            .finish()
            .success()
            .stdout;
        let lines: Vec<_> = table.lines().collect();
        assert!(
            lines[0]
                .split_whitespace()
                .eq(["TIME", "TXN", "GTID", "THREAD", "SIZE", "CHANGES"])
        );
        assert!(
            lines[1].starts_with("2026-03-01 15:30:00     3  ")
                && lines[1].ends_with(" B  d.t: 1 updated"),
            "{table}"
        );
        assert_eq!(
            lines[2..],
            [
                r"    UPDATE t SET id = 3, v = '\u{1b}[2J'",
                r#"    update d.t: id 1 -> 3, v "a" -> "\u001B[2J""#
            ]
        );
    }
}

#[test]
fn statements_are_kept_only_on_request_and_never_with_secrets() {
    for server in servers() {
        server.execute(
            "CREATE TABLE d.users (id INT PRIMARY KEY, card TEXT); CREATE TABLE d.private (a TEXT)",
        );
        let options = [
            "--keep-sql",
            "--exclude-column",
            "d.users.card",
            "--exclude",
            "d.private",
        ];
        let (keeping, plain) = (
            Capture::begin(&server, &options),
            Capture::begin(&server, &[]),
        );
        server.execute(&format!(
            "{}; USE d; INSERT INTO users VALUES (1, 'hush-1');
             INSERT INTO t SELECT id, '' FROM users WHERE card = 'hush-1';
             INSERT INTO private VALUES ('hush-2');
             UPDATE t JOIN private SET v = 'x', a = 'hush-3';
             UPDATE t SET v = SHA2('hush-4', 256);
             DELETE /* the reason */ FROM t",
            logging_statements(&server)
        ));
        for capture in [&keeping, &plain] {
            capture.catch_up();
        }
        let kept: Vec<_> = history(&keeping, &[])
            .iter()
            .map(|it| it["sql"].clone())
            .collect();
        let expected = json!([
            null,
            null,
            null,
            "UPDATE t SET v = SHA2('***' …",
            "DELETE /* the reason */ FROM t"
        ]);
        assert_eq!(Value::from(kept), expected);
        assert!(!directory_holds(&keeping, "hush") && !directory_holds(&plain, "the reason"));
    }
}

/// Under this option, segments are 1 MiB.
const SMALL_SEGMENTS: [&str; 2] = ["--max-bytes", "16MiB"];

#[test]
fn bounds_and_summaries_agree_with_the_rows_across_segments_and_restarts() {
    for server in servers() {
        let capture = Capture::begin(&server, &SMALL_SEGMENTS);
        let mut sql = server.session();
        // The source's clock goes back in the middle.
        let minutes = [0, 1, 2, 3, 20, 5, 6, 7, 1, 9, 10, 11];
        for (nth, minute) in minutes.into_iter().enumerate() {
            let rows = (0..[2, 30, 12, 1][nth % 4])
                .map(|id| format!("({}, REPEAT('x', 40000))", nth * 100 + id));
            let rows = rows.collect::<Vec<_>>().join(",");
            sql.execute(&format!(
                "SET timestamp = {}; INSERT INTO d.t VALUES {rows}",
                TEN + minute * 60
            ));
            if nth % 5 == 0 {
                capture.catch_up();
            }
        }
        let (read, listed) = (capture.changes(), history(&capture, &[]));
        assert!(capture.files().len() > 8, "the log has few segments");
        assert_counts_equal(&listed, &read);
        assert_eq!(
            txns(&history(&capture, &["--min-changes", "13"])),
            [2, 6, 10]
        );
        for (since, before) in [(0, 60), (1, 2), (5, 10), (12, 60), (12, 13), (30, 60)] {
            let at = |minute| format!("2026-03-01T{:02}:{:02}:00Z", 10 + minute / 60, minute % 60);
            let bounds = ["--since", &at(since), "--before", &at(before)];
            let within = (1..)
                .zip(minutes)
                .filter(|(_, minute)| (since..before).contains(minute));
            let expected: Vec<_> = within.map(|(txn, _)| txn).collect();
            assert_eq!(txns(&history(&capture, &bounds)), expected);
            assert_eq!(txns(&capture.read(&bounds).json()), expected);
        }
    }
}

#[test]
fn read_ends_at_to_txn_also_as_a_follower_or_a_consumer() {
    let server = servers().next().unwrap();
    let capture = Capture::begin(&server, &[]);
    crate::support::insert(&server, 1..=3);
    capture.catch_up();
    let read = |options: &[&str]| story(&capture.read(options).json());
    assert_eq!(read(&["--from-txn", "2", "--to-txn", "2"]), "c2");
    assert_eq!(read(&["--consumer", "c", "--to-txn", "1"]), "c1");
    assert_eq!(read(&["--consumer", "c", "--to-txn", "9"]), "c2 | c3");
    assert_eq!(read(&["--since", "1h", "--to-txn", "0"]), "");
    let follower = capture.spawn("read", &["--follow", "--since", "1h", "--to-txn", "4"]);
    crate::support::insert(&server, 4..=5);
    capture.catch_up();
    assert_eq!(
        story(&follower.finish().success().json()),
        "c1 | c2 | c3 | c4"
    );
    for (options, word) in [
        (&["--since", "yesterday"][..], "2026-03-01"),
        (&["--since", "1h", "--before", "2h"], "later than"),
        (&["--from-txn", "2", "--to-txn", "1"], "above"),
        (&["--consumer", "c", "--since", "1h"], "cannot be used"),
    ] {
        capture.spawn("read", options).finish().failure(2, &[word]);
    }
}

#[test]
fn the_logs_of_earlier_releases_are_listed_and_undone() {
    // From 0.2.0 on, a snapshot's beginning and end have transaction numbers too.
    for (release, inserts, with_ddl) in [("0.1.0", "3..5", "2..5"), ("0.2.0", "5..7", "4..7")] {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("released/{release}/data"));
        let run =
            |command: &[&str]| binspool(&[command, &["--dir", dir.to_str().unwrap()]].concat());
        let listed = run(&["history", "--json", "--since", "2020-01-01"])
            .success()
            .json();
        assert_counts_equal(&listed, &run(&["read"]).success().json());
        if release == "0.1.0" {
            assert!(listed.iter().all(|it| it["thread"].is_null()));
        }
        let script = run(&["revert", "--txn", inserts]).success().stdout;
        let deletes: Vec<_> = script
            .lines()
            .filter(|it| it.starts_with("DELETE"))
            .collect();
        assert_eq!(deletes.len(), 3, "{script}");
        assert_eq!(
            deletes[1],
            "DELETE FROM `shop`.`ledger` WHERE `id`=3 AND `n`=3 AND `memo` IS NULL AND `at` IS NULL;"
        );
        run(&["revert", "--txn", with_ddl]).failure(3, &["shop.ledger has DDL"]);
    }
}
