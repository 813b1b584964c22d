//! Memory does not grow with a transaction, a table or a cell.

use binspool_tests::{Capture, PgDatabase, announce, sized, workload};

use super::Pair;
use crate::support::{MEMORY_BOUND_MIB, any_version, wide_server, wide_version};

/// Catches up, and returns the peak in MiB.
fn measure(capture: &Capture, what: &str) -> f64 {
    let began = std::time::Instant::now();
    let run = capture.spawn("run", &["--until", "end"]);
    let peak = run.measured().finish().success().usage().peak_mib();
    announce(&format!(
        "postgres: {what} took {:.1?} and {peak:.1} MiB",
        began.elapsed()
    ));
    assert!(peak < MEMORY_BOUND_MIB, "{peak} MiB");
    peak
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    let ((source, rows), target) = (wide_server(wide_version(), &[]), PgDatabase::create());
    let capture = Capture::new(
        &source,
        &[
            "--snapshot",
            "--include",
            "bench.wide",
            "--sink",
            &target.url(),
        ],
    );
    measure(&capture, &format!("a snapshot of {rows} rows"));
    source.script(workload::WIDE_UPDATE);
    measure(&capture, &format!("an update of {rows} rows"));
    let sums =
        "SELECT count(*), sum(version), sum(account_id), sum(octet_length(note)) FROM bench.wide";
    assert_eq!(target.rows(sums), source.session().rows(sums));
    // One transaction of the target has written them all.
    assert_eq!(
        target.rows("SELECT count(DISTINCT xmin::text) FROM bench.wide"),
        [[Some("1".to_owned())]]
    );
}

#[test]
fn a_table_of_ten_times_the_size_takes_no_more() {
    let (pair, rows) = (Pair::new(any_version()), sized(12_000, 400_000));
    let digits = "(SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
    let numbers = Vec::from_iter((0..7).map(|nth| format!("{digits} d{nth}"))).join(", ");
    pair.follow("CREATE DATABASE d");
    let [small, large] = [rows, 10 * rows].map(|rows| {
        pair.source.execute(&format!(
            "USE d; CREATE TABLE t{rows} (id INT AUTO_INCREMENT PRIMARY KEY, v INT, memo VARCHAR(400));
             INSERT INTO t{rows} (v, memo) SELECT 0, REPEAT('m', 400) FROM {numbers} LIMIT {rows}; UPDATE t{rows} SET v = 1"
        ));
        let peak = measure(&pair.capture, &format!("inserting and updating {rows} rows"));
        assert_eq!(pair.lines(&format!("SELECT sum(v) FROM d.t{rows}")), [rows.to_string()]);
        peak
    });
    assert!(large < small + 16.0, "{small} MiB, and then {large}");
}

#[test]
fn a_cell_is_never_held_whole() {
    let (pair, size) = (Pair::new(any_version()), sized(3 << 20, 200 << 20));
    pair.source.execute(&format!(
        "CREATE DATABASE d CHARSET utf8mb4; USE d; SET @large = REPEAT('é\\0', {size} DIV 3);
         CREATE TABLE t (k LONGTEXT NOT NULL, v INT, b LONGBLOB, PRIMARY KEY (k(5))); CREATE TABLE bag (b LONGBLOB, v INT);
         INSERT INTO t VALUES (LEFT(@large, 600000), 1, 'small'), ('gone', 2, @large), ('kept', 3, 'small'); UPDATE t SET v = v + 10;
         INSERT INTO bag VALUES (@large, 1), (@large, 2); UPDATE bag SET v = 3 WHERE v = 1; DELETE FROM bag WHERE v = 2;
         SET binlog_row_image = MINIMAL; DELETE FROM t WHERE v = 12; UPDATE t SET b = @large WHERE v = 13; UPDATE t SET v = 0 WHERE v = 11"
    ));
    measure(&pair.capture, &format!("cells of {} MiB", size >> 20));
    for table in ["t", "bag"] {
        let digests = |digest: &str| format!("SELECT v, {digest} FROM d.{table} ORDER BY v");
        let expected = pair.source.session().rows(&digests("SHA2(b, 256)"));
        assert_eq!(
            pair.target.rows(&digests("encode(sha256(b), 'hex')")),
            expected
        );
    }
}
