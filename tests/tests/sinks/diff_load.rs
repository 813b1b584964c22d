//! `diff` while the source is written.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use binspool_tests::{Capture, SearchNode, Server, Sysbench, Version, announce, sized};

use crate::kafka::broker;
use crate::search::node;
use crate::support::{differences, shared_pair, with_sinks};

#[test]
fn under_sysbench_there_is_no_false_alarm_and_each_planted_difference_is_found() {
    const ROWS: u64 = 3000;
    const WRITTEN: u64 = 2000;
    let (broker, node) = (broker(), node());
    for (nth, version) in Version::selected().into_iter().enumerate() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        let (sysbench, name) = (
            Sysbench::prepare(&source, 2, ROWS),
            format!("sysbench{nth}"),
        );
        let sinks = [target.sink_url(), node.url(), broker.url()];
        let capture = Capture::new(
            &source,
            &with_sinks(&["--snapshot", "--name", &name], &sinks),
        );
        let (run, load) = (capture.start(&[]), sysbench.start(WRITTEN, sized(100, 300)));
        // An index that is being created answers 503, which would end `diff`.
        run.wait_for("the checkpoint's index", || {
            node.request(&format!("GET /binspool-checkpoints/_doc/{name}"), "")["found"] == true
        });
        let (runs, mut excused) = (sized(3, 50), 0);
        for _ in 0..runs {
            let diff = capture.diff(&[]);
            assert_eq!(
                (diff.code, &*diff.stdout),
                (Some(0), ""),
                "{version}: {}",
                diff.stderr
            );
            excused += diff.stderr.matches("in flight").count();
        }
        assert!(excused > 0, "no row was ever in flight");

        // A row that sysbench writes would be mended by the stream.
        let mut expected = Vec::new();
        for nth in 0..100 {
            let (table, id) = (format!("sbtest{}", nth % 2 + 1), WRITTEN + 1 + nth * 7);
            let (sql, id, found) = match nth % 3 {
                0 => (
                    format!("UPDATE {table} SET pad = 'planted' WHERE id = {id}"),
                    id,
                    r#"changed ["pad"]"#,
                ),
                1 => (
                    format!("DELETE FROM {table} WHERE id = {id}"),
                    id,
                    "extra []",
                ),
                _ => (
                    format!("INSERT INTO {table} (id) VALUES ({id} + {ROWS})"),
                    id + ROWS,
                    "missing []",
                ),
            };
            source.execute(&format!("SET sql_log_bin = 0; USE sbtest; {sql}"));
            expected.push(format!(r#"{table} {{"id":{id}}} {found}"#));
        }
        expected.sort();
        let diff = capture.diff(&["--repair"]).success();
        for kind in ["mysql", "elasticsearch", "kafka"] {
            assert_eq!(differences(&diff, kind), expected, "{kind} of {version}");
        }
        assert!(!load.has_ended(), "{}", load.stderr());
        drop(load);
        assert_eq!(capture.diff(&[]).success().stdout, "");
        let rows = |server: &Server| {
            server
                .session()
                .rows("SELECT * FROM sbtest.sbtest1 ORDER BY id")
        };
        assert!(rows(&source) == rows(&target) && !run.stderr().contains("has stopped"));
        announce(&format!(
            "{version}: no false alarm in {runs} runs on three sinks, of which {excused} comparisons met rows in flight"
        ));
    }
}

#[test]
fn hot_rows_cascades_keyless_tables_and_ddl_hide_no_difference_and_make_none() {
    let (source, target) = shared_pair();
    source.execute("CREATE DATABASE d; USE d;
        CREATE TABLE hot (id INT PRIMARY KEY, n INT, memo TEXT); INSERT INTO hot VALUES (1, 0, 'a'), (2, 0, 'b');
        CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (0), (1);
        CREATE TABLE child (id INT PRIMARY KEY, p INT, memo TEXT, FOREIGN KEY (p) REFERENCES parent (id) ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO child VALUES (1, 1, 'a'), (2, 0, 'b');
        CREATE TABLE bag (n INT); INSERT INTO bag VALUES (-1);
        CREATE TABLE shifting (id INT PRIMARY KEY); INSERT INTO shifting VALUES (1)");
    let capture = Capture::new(&source, &["--snapshot", "--sink", &target.sink_url()]);
    let (_run, is_over) = (capture.start(&[]), AtomicBool::new(false));
    capture.diff(&[]).success();
    let mut sql = source.session();
    let diffs = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (1..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                sql.execute(&format!("USE d; UPDATE hot SET n = n + 1; UPDATE parent SET id = id + 1 WHERE id > 0; INSERT INTO bag VALUES ({n}); DO SLEEP(0.002)"));
            }
        });
        let mut diffs = Vec::new();
        for nth in 0..6 {
            let diff = capture.spawn("diff", &[]);
            source.execute(&format!("ALTER TABLE d.shifting ADD c{nth} INT DEFAULT 1"));
            diffs.push(diff.finish());
        }
        target.execute("UPDATE d.hot SET memo = 'planted' WHERE id = 1; UPDATE d.child SET memo = 'planted' WHERE id = 1; DELETE FROM d.bag WHERE n = -1");
        diffs.push(capture.diff(&[]));
        is_over.store(true, Ordering::Relaxed);
        diffs
    });
    let (planted, equal) = diffs.split_last().unwrap();
    for diff in equal {
        assert_eq!((diff.code, &*diff.stdout), (Some(0), ""), "{}", diff.stderr);
    }
    assert_eq!(
        differences(planted, "mysql"),
        [
            "bag {} missing []",
            r#"child {"id":1} changed ["memo"]"#,
            r#"hot {"id":1} changed ["memo"]"#
        ]
    );
}

#[test]
fn a_table_that_differs_in_every_row_is_compared_in_bounded_memory() {
    let (source, target) = shared_pair();
    let rows = sized(100_000, 2_000_000);
    Sysbench::prepare(&source, 1, rows);
    let capture = Capture::begin(&source, &["--snapshot", "--sink", &target.sink_url()]);
    target.execute("UPDATE sbtest.sbtest1 SET pad = ''");
    let diff = capture
        .spawn("diff", &[])
        .measured()
        .finish()
        .failure(3, &[&format!("in {rows} rows")]);
    announce(&format!(
        "{rows} differences took {:.1} MiB",
        diff.usage().peak_mib()
    ));
    assert_eq!(diff.stdout.lines().count() as u64, rows);
    assert!(diff.usage().peak_mib() < 64.0);
}
