//! What people do to a data directory.

use std::fs;
use std::path::PathBuf;

use binspool_tests::{Capture, Version};

use crate::ledger::{self, KIB, MIB, Watched};
use crate::support::assert_says;

fn segments(capture: &Capture) -> Vec<PathBuf> {
    let mut files = capture.files();
    files.retain(|file| file.extension().is_some_and(|it| it == "seg"));
    files.sort();
    files
}

#[test]
fn run_stops_when_its_files_are_taken_away() {
    type Harm = fn(&Capture);
    let harms: [(&str, Harm); 6] = [
        ("deleted or moved", |it| {
            fs::remove_dir_all(it.dir())
                .or_else(|_| fs::remove_dir_all(it.dir()))
                .unwrap()
        }),
        ("deleted or moved", |it| {
            fs::rename(it.dir(), it.scratch().join("moved")).unwrap()
        }),
        ("deleted or moved", |it| {
            fs::remove_file(&segments(it)[0]).unwrap()
        }),
        ("deleted or moved", |it| {
            fs::remove_file(it.dir().join("mark")).unwrap()
        }),
        ("cut short", |it| fs::write(&segments(it)[0], "").unwrap()),
        ("replaced", |it| {
            fs::copy(&segments(it)[0], it.scratch().join("copy")).unwrap();
            fs::rename(it.scratch().join("copy"), &segments(it)[0]).unwrap();
        }),
    ];
    for server in ledger::shared_servers().take(1) {
        for (words, harm) in harms {
            let capture = Capture::begin(&server, &[]);
            let run = capture.start(&[]);
            harm(&capture);
            run.finish().failure(3, &[words]);
        }
    }
}

#[test]
fn a_second_run_is_refused_although_the_lock_was_deleted() {
    for server in ledger::shared_servers().take(1) {
        let capture = Capture::new(&server, &[]);
        let run = Watched::run(&capture);
        fs::remove_file(capture.dir().join("lock")).unwrap();
        capture.run_to_end(&[]).failure(1, &["in use"]);
        capture
            .spawn("repair", &[])
            .finish()
            .failure(1, &["in use"]);
        ledger::write(&server, KIB);
        run.assert_ends_exact(&server, &capture);
    }
}

#[test]
fn the_log_goes_on_after_its_oldest_segment_was_deleted_by_hand() {
    for server in ledger::shared_servers() {
        // A large limit, for small segments.
        let capture = Capture::begin(&server, &["--max-bytes", "16MiB"]);
        capture.read(&["--consumer", "behind"]);
        (0..12).for_each(|_| ledger::write(&server, MIB / 3));
        capture.catch_up();
        let mut found = ledger::read(&capture, &["--consumer", "ahead"]);
        fs::remove_file(&segments(&capture)[0]).unwrap();
        assert_says(
            &capture.spawn("repair", &[]).finish().success().stderr,
            "now starts at txn",
        );
        ledger::write(&server, KIB);
        capture.catch_up();
        capture.spawn("verify", &[]).finish().success();
        found.extend(ledger::read(&capture, &["--consumer", "ahead"]));
        ledger::assert_exact(&server, &found);
        assert_eq!(
            capture
                .spawn("read", &["--consumer", "behind"])
                .finish()
                .code,
            Some(3)
        );
    }
}

#[test]
fn with_no_reader_a_full_log_gives_up_its_oldest_history() {
    for server in ledger::shared_servers() {
        let capture = Capture::begin(&server, &["--max-bytes", "2MiB"]);
        (0..40).for_each(|_| ledger::write(&server, MIB / 8));
        capture.catch_up();
        let kept = ledger::read(&capture, &[]);
        assert!(
            kept[0].id > 1 && kept[kept.len() - 1].id == ledger::last_id(&mut server.session())
        );
    }
}

#[test]
fn rollbacks_to_recent_savepoints_do_not_wait_for_the_disk() {
    for version in Version::selected() {
        // With GTIDs, MySQL refuses MyISAM inside a transaction.
        let options = [
            "--loose-gtid-mode=OFF",
            "--loose-enforce-gtid-consistency=OFF",
        ];
        let server = ledger::own_server(version, &options);
        server.execute("CREATE TABLE d.plain (id INT) ENGINE=MyISAM");
        let capture = Capture::new(&server, &["--include", "d.t"]);
        let run = Watched::run(&capture);
        let mut sql = server.session();
        sql.execute("BEGIN; INSERT INTO d.t VALUES (1, 1, ''); INSERT INTO d.plain VALUES (1)");
        for _ in 0..1000 {
            sql.execute("SAVEPOINT s; INSERT INTO d.t VALUES (2, 1, ''); ROLLBACK TO s");
        }
        sql.execute("COMMIT");
        run.wait_for_all_of(&server);
        let counters = fs::read_to_string(format!("/proc/{}/io", run.process.id())).unwrap();
        let writes = counters
            .lines()
            .find_map(|line| line.strip_prefix("syscw: ")?.parse::<u32>().ok());
        assert!(writes.unwrap() < 300, "{counters}");
        run.assert_ends_exact(&server, &capture);
    }
}
