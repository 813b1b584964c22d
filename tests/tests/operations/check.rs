//! `check` finds what is wrong, and the SQL that it prints mends it.

use binspool_tests::{
    Capture, Finished, PASSWORD, Process, Server, USER, Version, binspool, wait_until,
};

use crate::support::{TABLE, servers};

fn check(source: &str, options: &[&str]) -> Finished {
    let capture = Capture::from_source(source, &[]);
    let mut command = capture.command("check", options);
    let finished = Process::spawn(command.args(["--source", source])).finish();
    assert!(!capture.dir().exists());
    assert!(!(finished.stdout.clone() + &finished.stderr).contains(PASSWORD));
    finished
}

/// The subjects that have this verdict.
fn subjects<'a>(finished: &'a Finished, verdict: &str) -> Vec<&'a str> {
    let lines = finished.stdout.lines();
    let entries = lines.filter_map(|line| line.trim().strip_prefix(verdict));
    entries
        .map(|entry| entry.split(':').next().unwrap().trim())
        .collect()
}

fn apply_remedies(server: &Server, finished: &Finished) {
    let lines = finished.stdout.lines().map(str::trim);
    let sql: Vec<_> = lines
        .filter(|line| line.starts_with("SET ") || line.starts_with("GRANT "))
        .collect();
    server.script(sql.join("\n"));
}

#[test]
fn the_printed_sql_mends_every_setting_and_grant() {
    for version in Version::selected() {
        let mut options = vec![
            "--binlog-format=MIXED",
            "--binlog-row-image=MINIMAL",
            "--sync-binlog=0",
        ];
        options.push(match version.is_mysql8() {
            true => "--binlog-expire-logs-seconds=3600",
            false => "--expire-logs-days=1",
        });
        let mut warnings = vec!["binlog_row_image", "sync_binlog", "binlog retention"];
        if version.is_mysql() {
            options.extend(["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"]);
            warnings.push("GTIDs");
        }
        let server = Server::start(version, &options);
        server.execute(TABLE);
        server.execute("CREATE USER `o'``x@y`@`127.0.0.%` IDENTIFIED BY 'pw'");
        let source = server.url_as("o'`x%40y", "pw");

        let before = check(&source, &[]).failure(2, &["binlog_format", "SELECT"]);
        let failures = [
            "binlog_format",
            "SELECT",
            "REPLICATION CLIENT",
            "REPLICATION SLAVE",
        ];
        assert_eq!(subjects(&before, "FAIL"), failures, "{}", before.stdout);
        assert_eq!(subjects(&before, "warn"), warnings, "{}", before.stdout);

        let fails_gtids = |options| subjects(&check(&source, options), "FAIL").contains(&"GTIDs");
        assert_eq!(fails_gtids(&["--snapshot"][..]), version.is_mysql());
        assert!(!fails_gtids(&["--snapshot", "--snapshot-locks"]));

        apply_remedies(&server, &before);
        let after = check(&source, &[]).success();
        assert!(subjects(&after, "warn").is_empty(), "{}", after.stdout);
        Capture::from_source(&source, &[]).catch_up();
    }
}

#[test]
fn each_grant_is_told_from_the_others() {
    for version in Version::selected() {
        let server = Server::start(version, &["--binlog-ignore-db=scratch"]);
        server.execute(TABLE);
        for grant in ["REPLICATION SLAVE", "REPLICATION CLIENT", "SELECT"] {
            server.execute(&format!("REVOKE {grant} ON *.* FROM {USER}"));
            let finished = check(&server.url(), &[]).failure(2, &[grant]);
            assert_eq!(subjects(&finished, "FAIL"), [grant]);
            apply_remedies(&server, &finished);
        }
        let finished = check(&server.url(), &["--include", "typo.*"]).success();
        let warnings = subjects(&finished, "warn");
        assert!(
            warnings.ends_with(&["SELECT", "patterns", "binlog_ignore_db"]),
            "{warnings:?}"
        );

        // A grant on a column shows the table, but not its definition.
        server.execute(&format!(
            "REVOKE SELECT ON *.* FROM {USER}; GRANT SELECT (id) ON d.t TO {USER}"
        ));
        let finished = check(&server.url(), &[]).failure(2, &["SELECT"]);
        assert!(
            finished.stdout.contains("GRANT SELECT ON `d`.`t` TO"),
            "{}",
            finished.stdout
        );
        apply_remedies(&server, &finished);
        check(&server.url(), &[]).success();
    }
}

#[test]
fn a_binlog_that_is_off_a_wrong_password_and_a_server_that_is_down() {
    for version in Version::selected() {
        let mut server = Server::start(version, &["--skip-log-bin"]);
        server.execute(TABLE);
        let finished = check(&server.url(), &[]).failure(2, &["log_bin"]);
        assert_eq!(subjects(&finished, "FAIL"), ["log_bin"]);

        let wrong = server.url_as(USER, &format!("{PASSWORD}-not"));
        assert!(
            check(&wrong, &[])
                .failure(2, &["connection"])
                .stdout
                .contains("password")
        );
        server.kill();
        assert!(
            check(&server.url(), &[])
                .failure(1, &["connection"])
                .stdout
                .contains("refused")
        );
    }
}

#[test]
fn a_log_from_another_server_is_pointed_out() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        let other = Server::start(server.version(), &["--server-id=2"]);
        for (source, is_other) in [(server.url(), false), (other.url(), true)] {
            let dir = capture.dir().display().to_string();
            let said = binspool(&["check", "--source", &source, "--dir", &dir]).success();
            assert_eq!(
                said.stdout.contains("another server"),
                is_other,
                "{}",
                said.stdout
            );
        }
    }
}

#[test]
fn a_check_does_not_disturb_a_capture() {
    for server in servers() {
        let capture = Capture::new(&server, &[]);
        let run = capture.start(&[]);
        let finished = capture
            .spawn("check", &["--source", &server.url()])
            .finish()
            .success();
        assert!(
            finished.stdout.contains("holds a log"),
            "{}",
            finished.stdout
        );
        server.execute("INSERT INTO d.t VALUES (1, 'a')");
        run.wait_for("the row", || !capture.read(&[]).stdout.is_empty());
        let log = run.terminate().success().stderr;
        assert!(!log.contains("warning"), "{log}");
    }
}

#[test]
fn a_replica_that_does_not_log_what_it_replicates_fails_as_run_does() {
    for primary in servers() {
        let version = primary.version();
        let replica = Server::start(version, &["--log-slave-updates=OFF", "--server-id=77"]);
        check(&replica.url(), &[]).success();
        let (port, end) = (primary.port(), primary.position());
        let sql = format!(
            "CHANGE MASTER TO MASTER_HOST='127.0.0.1', MASTER_PORT={port}, MASTER_USER='{USER}', MASTER_PASSWORD='{PASSWORD}',
             MASTER_LOG_FILE='{}', MASTER_LOG_POS={}; START SLAVE",
            end.file, end.offset
        );
        replica.execute(&match version.is_mysql84() {
            true => sql
                .replace("CHANGE MASTER", "CHANGE REPLICATION SOURCE")
                .replace("MASTER_", "SOURCE_")
                .replace("SLAVE", "REPLICA"),
            false => sql,
        });
        let capture = Capture::new(&replica, &[]);
        wait_until("the replica to run", || {
            check(&replica.url(), &[]).code != Some(0)
        });
        check(&replica.url(), &[]).failure(2, &["_updates"]);
        capture.run_to_end(&[]).failure(2, &["_updates"]);
    }
}

#[test]
fn retention_that_can_purge_at_once_earns_a_warning() {
    for version in Version::selected() {
        let server = Server::start(version, &[]);
        let warns = |words: &str| {
            let dir = tempfile::tempdir().unwrap();
            let arguments = [
                "check",
                "--source",
                &server.url(),
                "--dir",
                dir.path().to_str().unwrap(),
            ];
            let report = binspool_tests::binspool(&arguments).success().stdout;
            let mut warnings = report
                .lines()
                .filter(|line| line.contains("warn  binlog retention"));
            warnings.any(|line| line.contains(words))
        };
        assert!(!warns("purge"));
        if version >= Version::Mariadb114 {
            server.execute("SET GLOBAL max_binlog_total_size = 1048576");
            assert!(warns("max_binlog_total_size"));
        } else if version.is_mysql8() {
            server.execute("SET GLOBAL binlog_expire_logs_seconds = 0");
            assert!(warns("Azure"));
        }
        server.execute(
            "CREATE TABLE mysql.rds_configuration (name VARCHAR(100) PRIMARY KEY, value VARCHAR(100));
             INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)",
        );
        assert!(warns("RDS shows no retention"));
        server.execute("UPDATE mysql.rds_configuration SET value = 168");
        assert!(!warns("RDS"));
    }
}
