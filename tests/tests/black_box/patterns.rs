//! Patterns that match nothing, and the server's own filters.

use binspool_tests::{Capture, Finished, Version};

use crate::support::{directory_holds, own_server, servers};

const USERS: &str = "CREATE TABLE d.users (id INT PRIMARY KEY, password TEXT, token TEXT)";

fn check(capture: &Capture, url: &str, options: &[&str]) -> Finished {
    capture
        .spawn("check", &[&["--source", url], options].concat())
        .finish()
}

#[test]
fn a_mistyped_exclusion_is_refused_with_the_nearest_names() {
    for server in servers() {
        server.execute(USERS);
        server.execute("INSERT INTO d.users VALUES (1, 'hunter-2', 'x')");
        for (pattern, words) in [
            ("d.users.pasword", "d.users.password"),
            ("d.user*.pasword", "d.users.password"),
            ("d.users.password,token", "d.users.password"),
            ("`d`.`users`.`password`", "d.users.password"),
            ("d.users.(password|token)", "d.users.password"),
            ("*.*.password,token", "d.users.password"),
            ("d.users.pass.*", "regular expression"),
            ("users.password", "db.table.column"),
        ] {
            let options = ["--from", "earliest", "--exclude-column", pattern];
            let capture = Capture::new(&server, &options);
            assert_eq!(
                check(&capture, &server.url(), &options).code,
                Some(2),
                "{pattern}"
            );
            capture.run_to_end(&[]).failure(2, &[words]);
            assert!(!directory_holds(&capture, "hunter-2"));
        }
    }
}

#[test]
fn an_exclusion_for_a_table_to_come_is_judged_before_its_first_row() {
    for server in servers() {
        let [wrong, right] = ["d.users.pasword", "d.users.password"].map(|pattern| {
            let capture = Capture::new(&server, &["--exclude-column", pattern]);
            assert!(capture.catch_up().stderr.contains("matches nothing"));
            capture
        });
        server.execute(&format!(
            "{USERS}; INSERT INTO d.users VALUES (1, 'hunter-2', 'x')"
        ));
        wrong.run_to_end(&[]).failure(2, &["d.users.password"]);
        assert!(!right.catch_up().stderr.contains("matches nothing"));
        assert!(!directory_holds(&wrong, "hunter-2") && !directory_holds(&right, "hunter-2"));
    }
}

#[test]
fn a_running_capture_stops_before_a_row_that_a_mistyped_exclusion_lets_through() {
    for server in servers() {
        let capture = Capture::new(&server, &["--exclude-column", "d.users.pasword"]);
        let run = capture.start(&[]);
        server.execute(&format!(
            "{USERS}; INSERT INTO d.users VALUES (1, 'hunter-2', 'x')"
        ));
        run.finish().failure(2, &["d.users.password"]);
        assert!(!directory_holds(&capture, "hunter-2"));
    }
}

#[test]
fn a_pattern_that_once_matched_stays_valid() {
    for server in servers() {
        server.execute(USERS);
        let options = ["--exclude-column", "d.users.password", "--exclude", "d.t"];
        let capture = Capture::begin(&server, &options);
        server.execute("ALTER TABLE d.users DROP password; DROP TABLE d.t; INSERT INTO d.users VALUES (1, 'x')");
        for _ in 0..2 {
            assert!(!capture.catch_up().stderr.contains("warning"));
        }
        assert!(
            !check(&capture, &server.url(), &options)
                .success()
                .stdout
                .contains("patterns")
        );
    }
}

#[test]
fn an_excluded_column_that_is_renamed_outside_the_binlog_stays_out() {
    for server in servers() {
        server.execute(USERS);
        let capture = Capture::begin(&server, &["--exclude-column", "d.users.password"]);
        server.execute(
            "SET sql_log_bin = 0; ALTER TABLE d.users CHANGE password secret VARCHAR(99); SET sql_log_bin = 1;
             INSERT INTO d.users VALUES (1, 'hunter-2', 'x')",
        );
        capture
            .run_to_end(&[])
            .failure(3, &["`password` to `secret`"]);
        capture
            .run_to_end(&["--exclude-column", "d.users.secret"])
            .success();
        assert_eq!(capture.read(&[]).json()[0]["after"]["token"], "x");
        assert!(!directory_holds(&capture, "hunter-2"));
    }
}

#[test]
fn any_other_pattern_that_matches_nothing_earns_a_warning() {
    for server in servers() {
        for options in [
            &["--include", "d.nosuch"][..],
            &["--exclude", "nosuch.*"],
            &["--exclude-column", "*.*.nosuch"],
            &["--snapshot", "--snapshot-exclude", "d.nosuch"],
        ] {
            let capture = Capture::new(&server, options);
            let warning = format!("{:?} matches nothing", options[options.len() - 1]);
            assert!(
                check(&capture, &server.url(), options)
                    .success()
                    .stdout
                    .contains(&warning),
                "{options:?}"
            );
            assert!(capture.catch_up().stderr.contains(&warning), "{options:?}");
        }
        let options = [
            "--include",
            "d.*",
            "--exclude",
            "mysql.user",
            "--exclude-column",
            "*.*.v",
        ];
        assert!(
            !Capture::new(&server, &options)
                .catch_up()
                .stderr
                .contains("warning")
        );
    }
}

#[test]
fn a_database_that_the_server_does_not_log_is_never_copied_or_awaited_in_silence() {
    for version in Version::selected() {
        let server = own_server(version, &["--binlog-ignore-db=d"]);
        assert!(
            Capture::new(&server, &[])
                .catch_up()
                .stderr
                .contains("d is not captured")
        );
        for options in [&["--snapshot"][..], &["--include", "d.*"]] {
            let capture = Capture::new(&server, options);
            assert_eq!(check(&capture, &server.url(), options).code, Some(2));
            capture
                .run_to_end(&[])
                .failure(2, &["binlog_ignore_db", "d.t"]);
        }
        Capture::new(&server, &["--snapshot", "--exclude", "d.*"]).catch_up();
    }
}
