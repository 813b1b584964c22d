//! A server has the log's GTIDs, but other transactions under them.

use std::fs;
use std::path::Path;
use std::process::Command;

use binspool_tests::{Capture, Server, Version};

use crate::ledger::{self, KIB};

/// Captures 50 commits, and then takes the server's disk back to before them.
fn lose_captured_commits(server: &mut Server, capture: &Capture) {
    let (data, copy) = (server.binlog_path(""), capture.scratch().join("server"));
    let copy_all = |from: &Path, to: &Path| {
        assert!(
            Command::new("cp")
                .arg("-aT")
                .args([from, to])
                .status()
                .unwrap()
                .success()
        )
    };
    ledger::write(server, KIB);
    server.stop();
    copy_all(&data, &copy);
    server.restart();
    capture.catch_up();
    (0..50).for_each(|_| ledger::write(server, KIB));
    capture.catch_up();
    server.kill();
    fs::remove_dir_all(&data).unwrap();
    copy_all(&copy, &data);
    server.restart();
}

fn write_others(server: &Server, count: usize) {
    (0..count).for_each(|_| ledger::write_rows(server, 1, 64));
}

#[test]
fn gtids_that_are_used_again_after_a_purge_stop_capture() {
    for version in Version::selected() {
        let mut server = ledger::own_server(version, &[]);
        let capture = Capture::new(&server, &[]);
        lose_captured_commits(&mut server, &capture);
        server.execute("FLUSH BINARY LOGS");
        server.purge_binlogs();
        write_others(&server, 60);
        capture.run_to_end(&[]).failure(3, &["diverged"]);
        assert_eq!(ledger::read(&capture, &[]).len(), 50);
    }
}

#[test]
fn gtids_that_are_used_again_stop_a_failover_to_a_replica() {
    for version in Version::selected() {
        let relays = version.log_replica_updates("ON");
        let mut primary = ledger::own_server(version, &[]);
        let replica = Server::start(version, &[&relays, "--server-id=2"]);
        let capture = Capture::from_source(
            &format!("{},127.0.0.1:{}", primary.url(), replica.port()),
            &[],
        );
        lose_captured_commits(&mut primary, &capture);
        write_others(&primary, 60);
        replica.replicate_from(&primary);
        primary.kill();
        capture
            .run_to_end(&[])
            .failure(3, &["diverged", "under that GTID"]);
        assert_eq!(ledger::read(&capture, &[]).len(), 50);
    }
}

#[test]
fn a_reset_to_a_later_file_number_stops_capture() {
    for version in Version::selected_where(|it| it != Version::Mysql57) {
        let server = ledger::own_server(version, &[]);
        let capture = Capture::begin(&server, &[]);
        write_others(&server, 20);
        capture.catch_up();
        let reset = if version.is_mysql84() {
            "RESET BINARY LOGS AND GTIDS TO 1000"
        } else {
            "RESET MASTER TO 1000"
        };
        binspool_tests::wait_until("the dump to end", || {
            server.drop_connections();
            server.session().try_execute(reset).is_ok()
        });
        write_others(&server, 300);
        capture.run_to_end(&[]).failure(3, &["diverged"]);
        assert_eq!(ledger::read(&capture, &[]).len(), 20);
    }
}
