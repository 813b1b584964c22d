//! A first start, while the table definitions are being read.

use std::thread;

use binspool_tests::{Capture, SharedServer};

use crate::ledger::{self, KIB};
use crate::proxy::Proxy;

/// Their definitions take about 400 kB.
fn servers_with_many_tables() -> impl Iterator<Item = SharedServer> {
    ledger::shared_servers().inspect(|server| {
        let columns: String = (0..30)
            .map(|n| format!(", a_column_with_a_long_name_{n} INT"))
            .collect();
        let mut sql = server.session();
        for table in 0..250 {
            sql.execute(&format!(
                "CREATE TABLE d.other{table} (id INT PRIMARY KEY{columns}) ENGINE=MyISAM"
            ));
        }
    })
}

#[test]
fn a_row_and_ddl_meanwhile_are_in_the_copy() {
    for server in servers_with_many_tables() {
        let proxy = Proxy::to(&server);
        let capture = Capture::from_source(&proxy.url(), &["--snapshot", "--include", "d.t"]);
        proxy.hold_at(100 * KIB);
        let run = capture.spawn("run", &["--until", "end"]);
        run.wait_for("the proxy's hold", || proxy.forwarded() >= 100 * KIB);
        server.execute(
            "INSERT INTO d.t VALUES (1, 1, 'early'); ALTER TABLE d.t ADD n INT DEFAULT 7 FIRST",
        );
        proxy.release();
        run.finish().success();
        let rows = capture.read(&[]).stdout;
        assert!(
            rows.contains(r#""after":{"n":7,"id":1,"batch":1,"pad":"early"}"#),
            "{rows}"
        );
    }
}

#[test]
fn it_advances_over_a_link_that_keeps_falling() {
    for server in servers_with_many_tables() {
        let proxy = Proxy::to(&server);
        proxy.reset_each_after(Some(60 * KIB));
        let capture = Capture::from_source(&proxy.url(), &[]);
        capture.catch_up();
        assert!(proxy.connections() > 6);
        ledger::write(&server, KIB);
        capture.catch_up();
        ledger::assert_exact(&server, &ledger::read(&capture, &[]));
    }
}

#[test]
fn a_snapshot_ends_beside_databases_that_come_and_go() {
    for server in ledger::shared_servers() {
        ledger::write_rows(&server, 50_000, 64);
        let capture = Capture::new(&server, &["--snapshot", "--include", "d.*"]);
        let mut sql = server.session();
        thread::scope(|scope| {
            let copy = scope.spawn(|| capture.catch_up());
            while !copy.is_finished() {
                sql.execute("CREATE DATABASE tenant; DROP DATABASE tenant");
            }
        });
        assert_eq!(
            capture.read(&[]).stdout.matches(r#""op":"r""#).count(),
            50_000
        );
    }
}
