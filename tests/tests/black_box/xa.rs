//! XA: rows appear at the commit, and never after a rollback.

use binspool_tests::{Capture, Server, Sql, Version};

use crate::support::{
    Follower, assert_story, binlog_has_event, insert, own_servers_with_gtids_on_and_off, servers,
    servers_where, story,
};

/// Returns the session, in which the transaction can be ended on every version.
fn prepare(server: &Server, xid: &str, statements: &str) -> Sql {
    let mut sql = server.session();
    sql.execute(&format!(
        "XA START {xid}; {statements}; XA END {xid}; XA PREPARE {xid}"
    ));
    sql
}

#[test]
fn rows_appear_in_commit_order_and_not_before() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        let mut a = prepare(&server, "'a'", "INSERT INTO d.t (id) VALUES (1), (2)");
        // The same bytes, divided otherwise, are another transaction.
        let mut b = prepare(&server, "'b', 'c', 7", "INSERT INTO d.t (id) VALUES (3)");
        let mut c = prepare(&server, "'bc', '', 7", "INSERT INTO d.t (id) VALUES (4)");
        insert(&server, [5]);
        assert_story(&server, &capture, "c5");

        b.execute("XA COMMIT 'b', 'c', 7");
        server.execute("FLUSH BINARY LOGS");
        c.execute("XA ROLLBACK 'bc', '', 7");
        assert_story(&server, &capture, "c5 | c3");
        a.execute("XA COMMIT 'a'");
        assert_story(&server, &capture, "c5 | c3 | c1 c2");
    }
}

#[test]
fn one_phase_empty_and_unprepared_transactions_and_an_xid_used_again() {
    for server in servers() {
        let capture = Capture::begin(&server, &[]);
        server.execute(
            "XA START 'a'; INSERT INTO d.t (id) VALUES (1); XA END 'a'; XA COMMIT 'a' ONE PHASE;
             XA START 'a'; INSERT INTO d.t (id) VALUES (2); XA END 'a'; XA ROLLBACK 'a'",
        );
        prepare(&server, "'a'", "DO 1").execute("XA COMMIT 'a'");
        let xid = "X'00ff272c', X'5c', 0";
        for (id, end) in [(3, "ROLLBACK"), (4, "COMMIT"), (5, "COMMIT")] {
            let insert = format!("INSERT INTO d.t (id) VALUES ({id})");
            prepare(&server, xid, &insert).execute(&format!("XA {end} {xid}"));
        }
        assert_story(&server, &capture, "c1 | c4 | c5");
    }
}

#[test]
fn a_prepared_transaction_survives_restarts_of_both_sides_and_a_purge() {
    for mut server in
        own_servers_with_gtids_on_and_off(Version::selected_where(Version::logs_xa_prepare))
    {
        let capture = Capture::new(&server, &[]);
        let run = capture.start(&[]);
        let large = "INSERT INTO d.t VALUES (1, REPEAT('x', 3000000)), (2, 'y')";
        prepare(&server, "'kept'", large);
        prepare(&server, "'undone'", "INSERT INTO d.t (id) VALUES (3)");
        insert(&server, [4]);
        Follower::of(&capture).stop_after(1);
        run.kill();
        server.restart();
        capture.catch_up();
        server.purge_binlogs();

        server.execute("XA ROLLBACK 'undone'; XA COMMIT 'kept'");
        let changes = capture.changes();
        assert_eq!(story(&changes), "c4 | c1 c2");
        assert!(changes[1]["after"]["v"] == "x".repeat(3_000_000));
    }
}

#[test]
fn a_compressed_prepare() {
    for server in servers_where(Version::is_mysql8) {
        let capture = Capture::begin(&server, &[]);
        server.execute(
            "SET binlog_transaction_compression = ON;
             XA START 'a'; INSERT INTO d.t VALUES (1, REPEAT('x', 5000)); XA END 'a';
             XA PREPARE 'a'; XA COMMIT 'a'",
        );
        assert!(binlog_has_event(&server, 40));
        assert_story(&server, &capture, "c1");
    }
}

#[test]
fn one_prepared_before_capture_began_stops_the_run_at_its_commit() {
    for server in servers_where(Version::logs_xa_prepare) {
        let before = server.position().to_string();
        let mut undone = prepare(&server, "'undone'", "INSERT INTO d.t (id) VALUES (1)");
        let mut early = prepare(&server, "'early'", "INSERT INTO d.t (id) VALUES (2)");
        let capture = Capture::begin(&server, &[]);
        undone.execute("XA ROLLBACK 'undone'");
        insert(&server, [3]);
        assert_eq!(story(&capture.changes()), "c3");

        early.execute("XA COMMIT 'early'");
        insert(&server, [4]);
        for _ in 0..2 {
            capture.run_to_end(&[]).failure(3, &["XA"]);
            assert_eq!(story(&capture.read(&[]).json()), "c3");
        }
        let earlier = Capture::new(&server, &["--from", &before]);
        assert_eq!(story(&earlier.changes()), "c3 | c2 | c4");
    }
}
