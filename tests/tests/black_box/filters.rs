//! `--include`, `--exclude` and `--exclude-column`.

use binspool_tests::{Capture, Server, Version};
use serde_json::{Value, json};

use crate::support::{
    decode_all, directory_holds, insert, own_server, own_servers_with_gtids_on_and_off, servers,
    story, word,
};

const SECRET: &str = "card-4111-1111";

fn tables(changes: &[Value]) -> String {
    let rows = changes.iter().filter(|change| change["op"] != "ddl");
    let name = |change: &Value| {
        let part = |key: &str| change["source"][key].as_str().unwrap().to_owned();
        format!("{}.{}", part("db"), part("table"))
    };
    rows.map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn patterns_choose_the_same_tables_in_run_read_and_decode() {
    let cases: [(&[&str], &str); 6] = [
        (&[], "d.t d.t_1 d.tx1 e.t"),
        (&["--include", "d.t"], "d.t"),
        (&["--include", "*.t"], "d.t e.t"),
        (&["--include", "d.t_*", "--include", "e.*"], "d.t_1 e.t"),
        (&["--exclude", "d.*1"], "d.t e.t"),
        (&["--include", "d.*", "--exclude", "d.t"], "d.t_1 d.tx1"),
    ];
    for server in servers() {
        let captures = cases.map(|(options, _)| Capture::begin(&server, options));
        server.execute(
            "USE d; CREATE TABLE t_1 LIKE t; CREATE TABLE tx1 LIKE t;
             CREATE DATABASE e; CREATE TABLE e.t LIKE t;
             BEGIN; INSERT INTO t (id) VALUES (1); INSERT INTO t_1 (id) VALUES (2);
             INSERT INTO tx1 (id) VALUES (3); INSERT INTO e.t (id) VALUES (4); COMMIT;
             INSERT INTO mysql.time_zone_name VALUES ('Nowhere', 1);
             DELETE FROM mysql.time_zone_name",
        );
        for ((options, expected), capture) in cases.iter().zip(&captures) {
            assert_eq!(tables(&capture.changes()), *expected, "run {options:?}");
            let read = captures[0].read(options).json();
            assert_eq!(tables(&read), *expected, "read {options:?}");
            let decoded = decode_all(&server, options).success().json();
            assert_eq!(tables(&decoded), *expected, "decode {options:?}");
        }
    }
}

#[test]
fn a_readers_filter_keeps_index_and_moves_last() {
    for server in servers().take(1) {
        server.execute("CREATE TABLE d.other LIKE d.t");
        let capture = Capture::begin(&server, &[]);
        server.execute(
            "USE d; BEGIN; INSERT INTO other (id) VALUES (1); INSERT INTO t (id) VALUES (2), (3);
             INSERT INTO other (id) VALUES (4); COMMIT",
        );
        capture.catch_up();
        let changes = capture.read(&["--include", "d.t"]).json();
        let marks = changes
            .iter()
            .map(|c| json!([word(c), c["index"], c["last"]]));
        let expected = [json!(["c2", 1, false]), json!(["c3", 2, true])];
        assert_eq!(marks.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn an_excluded_table_leaves_no_rows_in_the_directory() {
    for server in servers() {
        let capture = Capture::begin(&server, &["--exclude", "d.hidden"]);
        server.execute(&format!(
            "USE d; CREATE TABLE hidden LIKE t; BEGIN; INSERT INTO hidden VALUES (1, '{SECRET}');
             INSERT INTO t VALUES (2, 'in the open'); COMMIT; TRUNCATE hidden"
        ));
        assert_eq!(story(&capture.changes()), "c2");
        assert!(directory_holds(&capture, "in the open"));
        assert!(!directory_holds(&capture, SECRET));
    }
}

#[test]
fn an_excluded_column_reaches_the_directory_by_no_route() {
    for version in Version::selected() {
        // These put each statement's text into the binlog, beside its rows.
        let options = [
            "--loose-binlog-rows-query-log-events",
            "--loose-log-bin-compress-min-len=10",
        ];
        let server = own_server(version, &options);
        server.execute("ALTER TABLE d.t ADD card LONGTEXT AFTER id");
        let capture = Capture::begin(&server, &["--exclude-column", "d.t.card"]);
        let mut sql = server.session();
        let mut step = |statements: &str| {
            sql.execute(&statements.replace('?', &format!("'{SECRET}'")));
            capture.catch_up();
            assert!(!directory_holds(&capture, SECRET), "after {statements}");
        };
        step("USE d; INSERT INTO t VALUES (1, ?, 'open'), (2, REPEAT(?, 200000), 'open')");
        step("UPDATE t SET card = CONCAT(?, '2') WHERE id = 1; DELETE FROM t WHERE id = 2");
        step("XA START 'x'; INSERT INTO t VALUES (3, ?, 'open'); XA END 'x'; XA PREPARE 'x'");
        step("XA COMMIT 'x'");
        step(compression(&server));
        step("INSERT INTO t VALUES (4, REPEAT(?, 100), 'open')");
        step("ALTER TABLE t CHANGE card pan LONGTEXT FIRST; INSERT INTO t VALUES (?, 5, 'open')");
        step("RENAME TABLE t TO moved; INSERT INTO moved VALUES (?, 6, 'open')");

        let changes = capture.changes();
        assert_eq!(story(&changes), "c1 c2 | u1 | d2 | c3 | c4 | c5 | c6");
        let images = changes.iter().flat_map(|c| [&c["before"], &c["after"]]);
        for image in images.filter(|image| !image.is_null()) {
            assert_eq!(*image, json!({"id": image["id"], "v": "open"}));
        }
        assert!(directory_holds(&capture, "open"));
    }
}

fn compression(server: &Server) -> &'static str {
    match server.version() {
        Version::Mysql57 => "DO 1",
        version if version.is_mariadb() => "SET GLOBAL log_bin_compress = ON",
        _ => "SET binlog_transaction_compression = ON",
    }
}

#[test]
fn excluding_a_key_column_is_wrong_usage() {
    for server in servers() {
        let capture = Capture::new(&server, &["--exclude-column", "d.*.id"]);
        capture.run_to_end(&[]).failure(2, &["d.t", "key"]);
    }
}

#[test]
fn filtered_traffic_carries_a_quiet_table_past_the_purge() {
    for server in own_servers_with_gtids_on_and_off(Version::selected()) {
        server.execute("CREATE TABLE d.busy (id INT)");
        let capture = Capture::begin(&server, &["--include", "d.t"]);
        insert(&server, [1]);
        for _ in 0..3 {
            server.execute("FLUSH BINARY LOGS; INSERT INTO d.busy VALUES (1)");
        }
        capture.catch_up();
        server.purge_binlogs();
        insert(&server, [2]);
        assert_eq!(story(&capture.changes()), "c1 | c2");
    }
}
