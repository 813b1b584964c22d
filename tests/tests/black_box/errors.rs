//! Each way to go wrong gives one message with a remedy, and the exit code that fits.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use binspool_tests::{Capture, Finished, PASSWORD, Process, Server, USER, Version, binspool};

use crate::support::{
    directory_holds, insert, own_server, own_servers_with_gtids_on_and_off, servers, story,
};

#[track_caller]
fn refused(finished: Finished, code: i32, words: &[&str]) {
    let finished = finished.failure(code, words);
    assert_eq!(finished.stdout, "");
    assert!(!finished.stderr.contains(PASSWORD), "{}", finished.stderr);
    let error = finished.stderr.lines().last().unwrap();
    assert!(error.contains(". "), "no remedy follows the cause: {error}");
}

#[test]
fn a_refused_connection() {
    let mut server = Server::start(Version::selected()[0], &[]);
    server.kill();
    let address = format!("127.0.0.1:{}", server.port());
    let capture = Capture::new(&server, &[]);
    refused(capture.run_to_end(&[]), 1, &[&address, "refused"]);
}

#[test]
fn a_wrong_password() {
    for server in servers() {
        let wrong = format!("{PASSWORD}-not");
        let capture = Capture::from_source(&server.url_as(USER, &wrong), &[]);
        refused(capture.run_to_end(&[]), 2, &["password"]);
    }
}

#[test]
fn each_missing_replication_grant() {
    let grants = ["REPLICATION SLAVE", "REPLICATION CLIENT"];
    for version in Version::selected() {
        let server = own_server(version, &[]);
        for grant in grants {
            server.execute(&format!("REVOKE {grant} ON *.* FROM {USER}"));
            let capture = Capture::new(&server, &[]);
            refused(capture.run_to_end(&[]), 2, &["GRANT", grant]);
            // The remedy works, in the same directory.
            server.execute(&format!("GRANT {grant} ON *.* TO {USER}"));
            capture.catch_up();
        }
    }
}

#[test]
fn a_missing_select_grant_warns_and_then_stops_at_the_first_table_that_needs_it() {
    for version in Version::selected() {
        let server = own_server(version, &[]);
        server.execute(&format!("REVOKE SELECT ON *.* FROM {USER}"));
        let capture = Capture::new(&server, &[]);
        let said = capture.catch_up().stderr;
        assert!(said.contains("SELECT"), "no warning in: {said}");
        insert(&server, [1]);
        refused(capture.run_to_end(&[]), 3, &["d.t", "SELECT"]);
        server.execute(&format!("GRANT SELECT ON d.t TO {USER}"));
        assert_eq!(story(&capture.changes()), "c1");
    }
}

#[test]
fn a_binlog_that_is_off() {
    for version in Version::selected() {
        let server = Server::start(version, &["--skip-log-bin"]);
        refused(Capture::new(&server, &[]).run_to_end(&[]), 2, &["log_bin"]);
    }
}

#[test]
fn a_binlog_that_is_not_of_rows() {
    for version in Version::selected() {
        let server = Server::start(version, &[]);
        for format in ["STATEMENT", "MIXED"] {
            server.execute(&format!("SET GLOBAL binlog_format = {format}"));
            let finished = Capture::new(&server, &[]).run_to_end(&[]);
            refused(finished, 2, &["binlog_format", format, "ROW"]);
        }
    }
}

#[test]
fn a_directory_in_use() {
    for server in servers().take(1) {
        let capture = Capture::new(&server, &[]);
        let first = capture.start(&[]);
        let dir = capture.dir();
        refused(capture.run_to_end(&[]), 1, &[dir.to_str().unwrap()]);
        insert(&server, [1]);
        first.terminate().success();
        assert_eq!(story(&capture.changes()), "c1");
    }
}

#[test]
fn a_directory_that_is_not_ours_is_left_as_it_was() {
    for server in servers().take(1) {
        let capture = Capture::new(&server, &[]);
        let dir = capture.dir();
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("thesis.txt"), "mine").unwrap();
        refused(capture.run_to_end(&[]), 2, &[dir.to_str().unwrap()]);
        refused(capture.spawn("read", &[]).finish(), 2, &[]);
        assert_eq!(capture.files(), [dir.join("thesis.txt")]);
    }
}

#[test]
fn a_damaged_log_is_reported_and_never_skipped() {
    for server in servers().take(1) {
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        server.execute("INSERT INTO d.t VALUES (2, 'a landmark')");
        insert(&server, [3]);
        capture.catch_up();
        for file in capture.files() {
            let mut bytes = fs::read(&file).unwrap();
            if let Some(at) = bytes.windows(8).position(|bytes| bytes == b"landmark") {
                bytes[at] ^= 1;
                fs::write(file, bytes).unwrap();
            }
        }
        let read = capture.spawn("read", &[]).finish().failure(3, &[]);
        assert!(["", "c1"].contains(&story(&read.json()).as_str()));
    }
}

#[test]
fn purged_history() {
    for server in own_servers_with_gtids_on_and_off(Version::selected()) {
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        server.execute("FLUSH BINARY LOGS");
        server.purge_binlogs();
        insert(&server, [2]);
        refused(capture.run_to_end(&[]), 3, &["purge"]);
        assert_eq!(capture.read(&[]).stdout, "");
    }
}

#[test]
fn a_history_that_was_reset_and_written_again() {
    for server in own_servers_with_gtids_on_and_off(Version::selected()) {
        server.reset_binlog();
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        capture.catch_up();
        // The same GTIDs and the same offsets now name other transactions.
        server.reset_binlog();
        insert(&server, [2, 3, 4]);
        refused(capture.run_to_end(&[]), 3, &[]);
        assert_eq!(story(&capture.read(&[]).json()), "c1");
    }
}

#[test]
fn another_server() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        insert(&server, [1]);
        capture.catch_up();
        let stranger = own_server(server.version(), &[]);
        insert(&stranger, [2, 3, 4]);
        let (dir, url) = (capture.dir(), stranger.url());
        let dir = dir.to_str().unwrap();
        let run = binspool(&["run", "--dir", dir, "--source", &url, "--until", "end"]);
        refused(run, 3, &[]);
        assert_eq!(story(&capture.read(&[]).json()), "c1");
    }
}

#[test]
fn a_source_that_is_no_url_is_not_echoed_with_its_password() {
    for source in [
        format!("postgres://user:{PASSWORD}@127.0.0.1:x"),
        format!("mysql://user:{PASSWORD}@127.0.0.1:port"),
        format!("mysql://user:{PASSWORD}@"),
        format!("user:{PASSWORD}"),
    ] {
        let capture = Capture::from_source(&source, &[]);
        let finished = capture.run_to_end(&[]).failure(2, &["source"]);
        assert!(!finished.stderr.contains(PASSWORD), "{}", finished.stderr);
        assert!(!capture.dir().exists());
    }
}

#[test]
fn passwords_reach_neither_the_messages_nor_the_directory() {
    for version in Version::selected() {
        let server = own_server(version, &[]);
        let capture = Capture::new(&server, &[]);
        let run = capture.start(&[]);
        server.execute(
            "CREATE USER newcomer IDENTIFIED BY 'Other-secret';
             GRANT SELECT ON d.t TO newcomer;
             ALTER USER newcomer IDENTIFIED BY 'Other-secret-2';
             INSERT INTO d.t VALUES (1, 'an ordinary value')",
        );
        server.drop_connections();
        let said = run.terminate().success().stderr + &capture.catch_up().stderr;
        assert!(directory_holds(&capture, "an ordinary value"));
        assert_eq!(capture.changes().len(), 1);
        for secret in [PASSWORD, "Other-secret", "newcomer"] {
            assert!(!said.contains(secret), "{said}");
            assert!(!directory_holds(&capture, secret), "{secret} is on disk");
        }
        for file in capture.files() {
            let mode = fs::metadata(&file).unwrap().permissions().mode();
            assert_eq!(mode & 0o077, 0, "others may use {file:?}");
        }
    }
}

#[test]
fn a_password_may_be_any_text_and_come_from_a_url_a_variable_or_a_file() {
    let (password, encoded) = ("p@ss:w/rd,é?#% x", "p%40ss%3Aw%2Frd%2C%C3%A9%3F%23%25%20x");
    for version in Version::selected() {
        let server = Server::start(version, &[]);
        server.execute(&format!("ALTER USER {USER} IDENTIFIED BY '{password}'"));
        Capture::from_source(&server.url_as(USER, encoded), &[]).catch_up();

        let bare = format!("mysql://{USER}@127.0.0.1:{}", server.port());
        let capture = Capture::from_source(&bare, &[]);
        let mut command = capture.command("run", &["--until", "end"]);
        let run = Process::spawn(command.env("BINSPOOL_PASSWORD", password));
        run.finish().success();

        let file = capture.scratch().join("password");
        fs::write(&file, format!("{password}\n")).unwrap();
        let run = capture.run_to_end(&["--password-file", file.to_str().unwrap()]);
        run.success();
    }
}
