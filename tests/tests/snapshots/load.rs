//! Copies under heavy writes and many kills.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use binspool_tests::{Capture, GTIDS_OFF, Server, Version, announce, sized};
use fastrand::Rng;

use crate::mirror::assert_mirrors;
use crate::support::{count, fill, servers};

const ROWS: u64 = 30_000;
const WRITERS: u64 = 3;

/// Ends the writers, also when an assertion fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Updates, deletes, inserts and changes of key, all over the table. Some are refused.
fn write(server: &Server, writer: u64, image: &str, stop: &AtomicBool, commits: &AtomicU64) {
    let (mut sql, mut rng) = (server.session(), Rng::with_seed(writer));
    sql.execute(&format!("SET binlog_row_image = {image}"));
    while !stop.load(Relaxed) {
        let (near, far) = (rng.u64(..ROWS * 10), rng.u64(..ROWS * 10));
        let some = format!("WHERE id BETWEEN {near} AND {near} + 200");
        let statement = match rng.u8(..10) {
            0 => format!("DELETE FROM d.t {some} LIMIT 1"),
            1 => format!("INSERT INTO d.t VALUES ({near}, 0, 'new')"),
            2 | 3 => format!("UPDATE d.t SET id = {far} {some} LIMIT 1"),
            _ => format!("UPDATE d.t SET v = v + 1 {some}"),
        };
        let result = if rng.u8(..8) == 0 {
            let xid = format!("'w{writer}-{}'", rng.u32(..));
            let prepared = sql.try_execute(&format!(
                "XA START {xid}; {statement}; XA END {xid}; XA PREPARE {xid}"
            ));
            if prepared.is_err() {
                let _ = sql.try_execute(&format!("XA END {xid}"));
            }
            let verb = if prepared.is_ok() && rng.u8(..4) > 0 {
                "COMMIT"
            } else {
                "ROLLBACK"
            };
            sql.try_execute(&format!("XA {verb} {xid}")).and(prepared)
        } else {
            sql.try_execute(&statement)
        };
        commits.fetch_add(result.is_ok().into(), Relaxed);
    }
}

fn copy_under_load(server: &Server, image: &str, options: &[&str]) {
    let capture = Capture::begin(server, options);
    let (stop, commits, kills) = (AtomicBool::new(false), AtomicU64::new(0), sized(12, 48));
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for writer in 0..WRITERS {
            let (stop, commits) = (&stop, &commits);
            scope.spawn(move || write(server, writer, image, stop, commits));
        }
        let mut rng = Rng::with_seed(1);
        let rate = sized("400KiB", "100KiB");
        for _ in 0..kills {
            let run = capture.start(&["--snapshot", "--snapshot-rate", rate]);
            run.wait_for_stderr("copying d.t");
            thread::sleep(Duration::from_millis(rng.u64(..300)));
            run.kill();
            // There must be something left for the next kill to interrupt.
            if crate::support::status(&capture)["snapshot"].is_null() {
                capture.spawn("resnapshot", &["d.t"]).finish().success();
            }
        }
        capture.run_to_end(&["--snapshot"]).success();
    });
    let changes = capture.changes();
    assert_mirrors(server, &changes);
    let (copied, commits) = (count(&changes, "r"), commits.into_inner());
    announce(&format!(
        "{} with {image} images {options:?}: {copied} rows copied through {kills} kills and {commits} commits",
        server.version()
    ));
    assert!(copied > ROWS / 2 && commits > kills);
}

#[test]
fn the_replay_equals_the_table_with_full_images() {
    servers(ROWS).for_each(|server| copy_under_load(&server, "FULL", &[]));
}

#[test]
fn the_replay_equals_the_table_with_minimal_images() {
    let options = ["--snapshot-connections", "4"];
    servers(ROWS).for_each(|server| copy_under_load(&server, "MINIMAL", &options));
}

#[test]
fn without_gtids_mysql_is_copied_only_with_locks() {
    for version in Version::selected_where(Version::is_mysql) {
        let server = Server::start(version, &GTIDS_OFF);
        fill(&server, ROWS);
        let refused = Capture::new(&server, &["--snapshot"]).run_to_end(&[]);
        refused.failure(2, &["gtid_mode", "--snapshot-locks"]);
        copy_under_load(&server, "FULL", &["--snapshot-locks"]);
    }
}

#[test]
fn a_replica_is_copied_and_never_written_to() {
    for version in Version::selected() {
        let primary = Server::start(version, &[]);
        let replica = Server::start(
            version,
            &[version.log_replica_updates("ON").as_str(), "--server-id=2"],
        );
        fill(&primary, ROWS);
        replica.replicate_from(&primary);
        let capture = Capture::begin(&replica, &[]);
        let (stop, commits) = (AtomicBool::new(false), AtomicU64::new(0));
        thread::scope(|scope| {
            let _stop = Stop(&stop);
            scope.spawn(|| write(&primary, 0, "FULL", &stop, &commits));
            capture
                .run_to_end(&["--snapshot", "--snapshot-rate", "1MiB"])
                .success();
        });
        replica.wait_to_equal(&primary);
        assert_mirrors(&primary, &capture.changes());
    }
}
