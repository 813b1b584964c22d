//! What happens while a table is half copied.

use std::io::{Read, Write};
use std::net::TcpStream;

use binspool_tests::{Capture, Version};

use crate::mirror::{Mirror, assert_mirrors};
use crate::support::{ROWS, count, servers, servers_where, start_crawling, status};

#[test]
fn a_kill_costs_no_more_than_a_chunk_and_the_stream_goes_on() {
    for server in servers(ROWS) {
        let capture = Capture::new(&server, &["--snapshot"]);
        let run = start_crawling(&capture, 0, &[]);
        server.execute("INSERT INTO d.t VALUES (-1, 0, 'behind the scan')");
        run.wait_for("the insert", || count(&capture.read(&[]).json(), "c") == 1);
        run.kill();
        let early = count(&capture.read(&[]).json(), "r");
        assert!(0 < early && early < ROWS);
        assert_eq!(status(&capture)["snapshot"]["table"], "t");

        let changes = capture.changes();
        assert_eq!(count(&changes, "r"), ROWS, "rows came twice");
        assert_mirrors(&server, &changes);
        assert_eq!(capture.changes(), changes, "a start copied again");
        let status = status(&capture);
        assert_eq!(
            (status["snapshot"].is_null(), &status["copied_tables"]),
            (true, &1.into())
        );
    }
}

#[test]
fn ddl_breaks_nothing() {
    let cases: [(&str, &str, &[&str]); 5] = [
        (
            "ALTER TABLE d.t DROP note, ADD extra INT",
            "d.t",
            &["id", "v", "extra"],
        ),
        (
            "TRUNCATE d.t; INSERT INTO d.t VALUES (5, 1, 'a'), (999999, 2, 'b')",
            "d.t",
            &["id", "v", "note"],
        ),
        (
            "RENAME TABLE d.t TO d.u; UPDATE d.u SET v = 7 WHERE id % 1000 = 0",
            "d.u",
            &["id", "v", "note"],
        ),
        (
            "ALTER TABLE d.t MODIFY id BIGINT",
            "d.t",
            &["id", "v", "note"],
        ),
        (
            "ALTER TABLE d.t MODIFY note CHAR(40) NOT NULL, DROP PRIMARY KEY, ADD PRIMARY KEY (note)",
            "d.t",
            &["id", "v", "note"],
        ),
    ];
    for (ddl, table, columns) in cases {
        for server in servers(ROWS) {
            let capture = Capture::new(&server, &["--snapshot"]);
            let run = start_crawling(&capture, 0, &[]);
            server.execute(ddl);
            run.terminate().success();
            Mirror::of(&capture.changes(), true).assert_equals(&server, table, columns);
        }
    }
}

#[test]
fn a_dropped_table_ends_its_copy_and_a_new_one_needs_none() {
    for server in servers(ROWS) {
        let capture = Capture::new(&server, &["--snapshot"]);
        let run = start_crawling(&capture, 0, &[]);
        server
            .execute("DROP TABLE d.t; CREATE TABLE d.t (keyless INT); INSERT INTO d.t VALUES (1)");
        run.wait_for("the end of the copy", || {
            status(&capture)["snapshot"].is_null()
        });
        run.terminate().success();
        let changes = capture.changes();
        let ops: Vec<_> = changes
            .iter()
            .map(|it| &it["op"])
            .skip_while(|&op| op == "r")
            .collect();
        assert_eq!(ops, ["ddl", "ddl", "c"]);
    }
}

#[test]
fn a_giant_update_breaks_nothing() {
    for image in ["FULL", "MINIMAL"] {
        for server in servers(3 * ROWS) {
            let capture = Capture::new(&server, &["--snapshot"]);
            let run = start_crawling(&capture, 0, &[]);
            server.execute(&format!(
                "SET binlog_row_image = {image}; UPDATE d.t SET id = -id, v = 1"
            ));
            run.kill();
            assert_mirrors(&server, &capture.changes());
        }
    }
}

#[test]
fn an_xa_transaction_that_was_prepared_before_the_start_is_made_up_for() {
    for server in servers_where(Version::logs_xa_prepare, 1000) {
        let mut sql = server.session();
        sql.execute(
            "XA START 'x'; UPDATE d.t SET v = 1 WHERE id = 10; DELETE FROM d.t WHERE id = 20;
             XA END 'x'; XA PREPARE 'x'",
        );
        let capture = Capture::begin(&server, &["--snapshot"]);
        assert_mirrors(&server, &capture.changes());
        sql.execute("XA COMMIT 'x'");
        assert!(capture.catch_up().stderr.contains("is copied again"));
        Mirror::of(&capture.changes(), false).assert_equals(&server, "d.t", &["id", "v", "note"]);
    }
}

#[test]
fn a_locked_table_and_a_lost_connection_only_delay_it() {
    for server in servers(1000) {
        let capture = Capture::begin(&server, &[]);
        let mut sql = server.session();
        sql.execute("CREATE TABLE d.other (id INT PRIMARY KEY); LOCK TABLES d.t WRITE");
        let run = capture.start(&["--snapshot", "--snapshot-exclude", "d.other"]);
        run.wait_for_stderr("the snapshot goes on in");
        server.execute("INSERT INTO d.other VALUES (1)");
        run.wait_for("the insert", || count(&capture.read(&[]).json(), "c") == 1);
        server.drop_connections();
        sql.execute("UNLOCK TABLES");
        run.wait_for_stderr("copied d.t: 1000 rows");
        assert_mirrors(&server, &capture.read(&["--include", "d.t"]).json());
    }
}

#[test]
fn progress_is_in_the_status_and_the_metrics() {
    for server in servers(ROWS) {
        server.execute("ANALYZE TABLE d.t; CREATE TABLE d.u (id INT PRIMARY KEY)");
        let capture = Capture::new(&server, &["--snapshot"]);
        let run = start_crawling(&capture, 0, &["--metrics", "127.0.0.1:0"]);
        run.wait_for("an estimate", || {
            status(&capture)["snapshot"]["seconds_left"].is_u64()
        });
        let snapshot = &status(&capture)["snapshot"];
        assert_eq!(
            (&snapshot["db"], &snapshot["tables_left"]),
            (&"d".into(), &2.into())
        );
        let estimate = snapshot["estimated_rows"].as_u64().unwrap();
        assert!(ROWS / 2 < estimate && estimate < ROWS * 2, "{snapshot}");
        let text = capture.spawn("status", &[]).finish().success().stdout;
        assert!(text.contains(&format!("% of about {estimate}")), "{text}");

        let log = run.stderr();
        let address = log
            .split_once("serving http://")
            .unwrap()
            .1
            .split(['/', '\n'])
            .next();
        let (mut stream, mut page) = (TcpStream::connect(address.unwrap()).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let series =
            format!("binspool_snapshot_estimated_rows{{db=\"d\",table=\"t\"}} {estimate}\n");
        assert!(
            page.contains(&series) && page.contains("binspool_snapshot_tables_left 2\n"),
            "{page}"
        );
    }
}

#[test]
fn another_column_that_takes_over_the_keys_name_starts_the_copy_over() {
    for server in servers(ROWS) {
        server.execute("UPDATE d.t SET v = 999999 - id");
        let capture = Capture::new(&server, &["--snapshot"]);
        let run = start_crawling(&capture, 0, &[]);
        server.execute(
            "ALTER TABLE d.t DROP PRIMARY KEY, CHANGE id v INT NOT NULL, CHANGE v id INT NOT NULL,
                 ADD PRIMARY KEY (id)",
        );
        run.terminate().success();
        let changes = capture.changes();
        let ddl = changes.iter().position(|it| it["op"] == "ddl").unwrap();
        assert_eq!(changes[ddl + 1]["after"]["v"], ROWS * 10);
        assert_mirrors(&server, &changes[ddl..]);
    }
}

#[test]
fn an_xa_transaction_that_was_prepared_under_other_filters_is_never_lost_silently() {
    for server in servers_where(Version::logs_xa_prepare, 10) {
        let capture = Capture::begin(&server, &[]);
        let mut sql = server.session();
        sql.execute("XA START 'x'; DELETE FROM d.t WHERE id = 20; XA END 'x'; XA PREPARE 'x'");
        capture.run_to_end(&["--exclude", "d.t"]).success();
        capture.run_to_end(&["--snapshot"]).success();
        sql.execute("XA COMMIT 'x'");
        capture
            .run_to_end(&[])
            .failure(3, &["other filters", "--snapshot"]);
        capture.run_to_end(&["--snapshot"]).success();
        Mirror::of(&capture.changes(), false).assert_equals(&server, "d.t", &["id", "v", "note"]);
    }
}
