//! What cannot be copied, and what must not be.

use std::fs;

use binspool_tests::{Capture, Server, Version};

use crate::mirror::assert_mirrors;
use crate::support::{count, fill, servers};

#[test]
fn a_table_that_is_left_out_is_copied_on_request_and_an_unknown_one_is_refused() {
    for server in servers(10) {
        server.execute("CREATE TABLE d.z (a INT, UNIQUE (a))");
        let capture = Capture::begin(&server, &["--snapshot", "--snapshot-exclude", "d.z"]);

        server.execute("INSERT INTO d.z VALUES (1)");
        let changes = capture.changes();
        assert_eq!((count(&changes, "c"), count(&changes, "r")), (1, 10));
        capture.spawn("resnapshot", &["d.z"]).finish().success();
        let changes = capture.changes();
        assert_eq!(
            ["copy_begin", "r", "copy_end"].map(|op| count(&changes, op)),
            [1, 11, 1]
        );
        for (name, why) in [("d.none", "no table"), ("d", "db.table")] {
            capture
                .spawn("resnapshot", &[name])
                .finish()
                .failure(2, &[why]);
        }
    }
}

#[test]
fn a_missing_grant_is_named_and_loses_nothing() {
    for version in Version::selected() {
        let server = Server::start(version, &[]);
        fill(&server, 10);
        server.execute(
            "CREATE USER partial IDENTIFIED BY 'p'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO partial;
             CREATE TABLE d.seen (id INT PRIMARY KEY); GRANT SELECT ON d.seen TO partial",
        );
        let blind = Capture::from_source(&server.url_as("partial", "p"), &["--snapshot"]);
        blind.catch_up();
        // MySQL logs this although it does nothing. On 5.7 the copy then stops, and names the grant.
        if version != Version::Mysql57 {
            server.execute(
                "CREATE TABLE IF NOT EXISTS d.t (id INT PRIMARY KEY, v INT NOT NULL, note TEXT)",
            );
            let warned = blind.catch_up().stderr.contains("d.t is not copied");
            assert_eq!(warned, version.is_mysql());
        }

        server.execute("GRANT INSERT ON d.t TO partial");
        let capture = Capture::from_source(&server.url_as("partial", "p"), &["--snapshot"]);
        capture
            .run_to_end(&[])
            .failure(3, &["d.t", "SELECT", "--snapshot-exclude"]);
        server.execute("GRANT SELECT ON d.t TO partial");
        assert_mirrors(&server, &capture.changes());
        assert_mirrors(&server, &blind.changes());
    }
}

#[test]
fn an_excluded_column_stays_out_of_the_directory() {
    for server in servers(10) {
        server.execute("UPDATE d.t SET note = 'a-secret'");
        let capture = Capture::new(&server, &["--snapshot", "--exclude-column", "d.t.note"]);
        assert_eq!(
            capture.changes()[0]["after"].to_string(),
            r#"{"id":10,"v":0}"#
        );
        for file in capture.files() {
            assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("a-secret"));
        }
    }
}

#[test]
fn rows_that_are_not_committed_are_not_copied_whatever_the_server_defaults_to() {
    for version in Version::selected() {
        let defaults = [
            "--transaction-isolation=READ-UNCOMMITTED",
            "--autocommit=0",
            "--default-time-zone=+05:30",
        ];
        let server = Server::start(version, &defaults);
        server.execute(
            "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, at TIMESTAMP NULL);
             INSERT INTO d.t VALUES (1, FROM_UNIXTIME(60)); COMMIT",
        );
        let mut sql = server.session();
        sql.execute("INSERT INTO d.t VALUES (2, NULL)");
        let changes = Capture::new(&server, &["--snapshot"]).changes();
        let rows: Vec<_> = changes.iter().map(|it| &it["after"]["at"]).collect();
        assert_eq!(rows, ["1970-01-01T00:01:00Z"]);
    }
}
