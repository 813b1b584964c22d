//! Where capture starts and stops: `--from` and `--until`.

use binspool_tests::{Capture, GTIDS_OFF, Server, Version};

use crate::support::{insert, own_server, own_servers_with_gtids_on_and_off, servers, story};

/// Every way to name the present end of the binlog.
fn points(server: &Server) -> Vec<String> {
    let mut points = vec![server.position().to_string()];
    let gtids = server.gtids();
    points.extend((!gtids.is_empty()).then(|| format!("gtid:{gtids}")));
    points
}

#[test]
fn every_start_goes_with_every_end() {
    for server in own_servers_with_gtids_on_and_off(Version::selected()) {
        insert(&server, [1]);
        let after_1 = points(&server);
        insert(&server, [2]);
        server.execute("FLUSH BINARY LOGS");
        insert(&server, [3]);
        let after_3 = points(&server);
        insert(&server, [4]);

        let mut starts = vec![("earliest", "c1 | ")];
        starts.extend(after_1.iter().map(|point| (point.as_str(), "")));
        let mut ends = vec![("end", " | c4")];
        ends.extend(after_3.iter().map(|point| (point.as_str(), "")));
        for (from, head) in &starts {
            for (until, tail) in &ends {
                let capture = Capture::new(&server, &["--from", from]);
                capture.spawn("run", &["--until", until]).finish().success();
                let found = story(&capture.read(&[]).json());
                assert_eq!(found, format!("{head}c2 | c3{tail}"), "{from} to {until}");
                assert_eq!(story(&capture.changes()), format!("{head}c2 | c3 | c4"));
            }
        }
    }
}

#[test]
fn now_is_the_default_and_a_begun_log_ignores_from_with_a_notice() {
    for server in servers() {
        insert(&server, [1]);
        let captures = [&[][..], &["--from", "now"]].map(|from| Capture::begin(&server, from));
        insert(&server, [2]);
        let notice = captures[0].run_to_end(&["--from", "earliest"]).success();
        assert!(notice.stderr.contains("--from"), "{}", notice.stderr);
        for capture in captures {
            assert_eq!(story(&capture.changes()), "c2");
        }
    }
}

#[test]
fn earliest_is_the_oldest_file_that_was_not_purged() {
    for server in servers() {
        insert(&server, [1]);
        server.execute("FLUSH BINARY LOGS");
        server.purge_binlogs();
        insert(&server, [2]);
        let capture = Capture::new(&server, &["--from", "earliest"]);
        assert_eq!(story(&capture.changes()), "c2");
    }
}

#[test]
fn until_waits_for_a_point_in_the_future_and_returns_at_once_for_one_in_the_past() {
    for server in servers() {
        let gtids = server.gtids();
        let (head, last) = gtids.rsplit_once('-').unwrap();
        let two_more = format!("gtid:{head}-{}", last.parse::<u64>().unwrap() + 2);
        let capture = Capture::new(&server, &[]);
        let run = capture.start(&["--until", &two_more, "--sink", "stdout"]);
        insert(&server, [1, 2, 3]);
        assert_eq!(story(&run.finish().success().json()), "c1 | c2");

        let again = capture.spawn("run", &["--until", &format!("gtid:{gtids}")]);
        again.finish().success();
        assert_eq!(story(&capture.read(&[]).json()), "c1 | c2");
    }
}

#[test]
fn until_end_returns_when_the_binlog_ends_in_no_transaction() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        server.execute("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
        assert_eq!(story(&capture.changes()), "");
        insert(&server, [1]);
        server.execute("FLUSH BINARY LOGS");
        assert_eq!(story(&capture.changes()), "c1");
    }
}

#[test]
fn a_start_that_the_server_does_not_have_is_refused_and_leaves_the_directory_usable() {
    for server in servers() {
        let before = server.position();
        server.execute("INSERT INTO d.t VALUES (1, 'x'), (2, 'y')");
        let events = binspool_tests::events(&server.binlog_path(&before.file));
        let rows_event = events.iter().find(|event| event.is_rows()).unwrap();
        for from in [
            "binlog.999999:4".to_owned(),
            format!("{}:{}", before.file, before.offset + 1),
            format!("{}:{}", before.file, rows_event.offset),
            format!("{}:99999999", before.file),
        ] {
            let capture = Capture::new(&server, &[]);
            let run = capture.run_to_end(&["--from", &from]);
            assert!(matches!(run.code, Some(2 | 3)), "from {from}: {run:?}");
            let mended = capture.run_to_end(&["--from", &before.to_string()]);
            mended.success();
            assert_eq!(story(&capture.changes()), "c1 c2", "after {from}");
        }
    }
}

#[test]
fn a_point_that_cannot_be_read_is_wrong_usage() {
    for server in servers() {
        let capture = Capture::new(&server, &[]);
        for option in ["--from", "--until"] {
            for point in ["yesterday", "binlog.000001:x", "gtid:nonsense"] {
                let run = capture.spawn("run", &[option, point]).finish();
                run.failure(2, &[]);
            }
        }
    }
}

#[test]
fn a_gtid_point_needs_a_server_with_gtids() {
    for version in Version::selected_where(Version::is_mysql) {
        let server = own_server(version, &GTIDS_OFF);
        let uuid = server.session().value("SELECT @@server_uuid");
        for option in ["--from", "--until"] {
            let capture = Capture::new(&server, &[option, &format!("gtid:{uuid}:1")]);
            capture.spawn("run", &[]).finish().failure(2, &["gtid"]);
        }
    }
}
