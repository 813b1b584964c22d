//! The `mysql://` sink. `black_box::differential` also gives it random tables, DDL and values.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use binspool_tests::{Capture, Certificates, PASSWORD, Server, Version, binspool, sized, workload};

use crate::support::{
    LEDGER, any_version, deliver_large_row, deliver_within_bound, kill_often, under_load,
    wide_server, wide_version,
};

/// Each table of `db` with its checksum.
pub fn checksums(server: &Server, db: &str) -> Vec<(String, Option<String>)> {
    let mut sql = server.session();
    let tables = sql.column(&format!("SHOW TABLES FROM {db}"));
    assert!(!tables.is_empty());
    let checksum = |table: String| {
        // MySQL 5.7's checksum of a JSON value changes from call to call (its bug 87847).
        if server.version() == Version::Mysql57 {
            let mut rows = sql.raw_rows(&format!("SELECT * FROM {db}.`{table}`"));
            rows.sort();
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(rows);
            return (table, Some(hash.to_string()));
        }
        let mut rows = sql.rows(&format!("CHECKSUM TABLE {db}.`{table}`"));
        (table, rows[0].remove(1))
    };
    tables.into_iter().map(checksum).collect()
}

pub fn pair(version: Version) -> (binspool_tests::SharedServer, Server) {
    (Server::shared(version), Server::start_target(version, &[]))
}

#[test]
fn kills_and_crashes_of_the_target_leave_equal_checksums() {
    for version in Version::selected() {
        let (source, mut target) = pair(version);
        let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
        source.execute(&format!(
            "{LEDGER}; USE shop; CREATE TABLE a (n INT); CREATE TABLE b (n INT);
             INSERT INTO a VALUES (0)"
        ));
        capture.catch_up();
        let (target, mut round) = (std::cell::RefCell::new(&mut target), 0);
        // None of this can be repeated or lost unnoticed.
        let progress = || {
            round += 1;
            source.execute(&format!(
                "USE shop; RENAME TABLE a TO t, b TO a, t TO b; INSERT INTO a (n) VALUES ({round});
                 ALTER TABLE ledger ADD INDEX i (n); ALTER TABLE ledger DROP INDEX i"
            ));
            let mut sql = target.borrow().session();
            sql.value("SELECT SUM(n) FROM (SELECT n FROM shop.a UNION ALL SELECT n FROM shop.b) t")
        };
        under_load(&source, || {
            kill_often(&capture, progress, |_| {
                target.borrow_mut().kill();
                target.borrow_mut().restart();
            });
        });
        capture.catch_up();
        assert_eq!(
            checksums(&target.borrow(), "shop"),
            checksums(&source, "shop")
        );
    }
}

#[test]
fn awkward_tables_come_out_right_under_another_name() {
    const HISTORY: &str = "
        CREATE DATABASE d; USE d;
        CREATE TABLE keyless (a VARCHAR(9), f FLOAT, j JSON, e ENUM('x', 'y'));
        INSERT INTO keyless VALUES ('a', 0.1, '[1]', 'x'), ('A', 0.1, '[1]', 'x'), ('A', 0.1, '[1]', 'x'), (NULL, NULL, NULL, NULL);
        INSERT IGNORE INTO keyless (e) VALUES ('neither');
        INSERT INTO keyless (j) VALUES (JSON_OBJECT('decimal', 1.50));
        UPDATE keyless SET f = 2 WHERE BINARY a = 'A' LIMIT 1; DELETE FROM keyless WHERE e IS NULL;
        CREATE TABLE shifted (id INT PRIMARY KEY, u INT UNIQUE);
        INSERT INTO shifted VALUES (1, 1), (2, 2), (3, 3), (4, 4);
        UPDATE shifted SET u = u + 1 ORDER BY u DESC; UPDATE shifted SET id = id + 1 ORDER BY id DESC;
        CREATE TABLE d.made (id INT AUTO_INCREMENT PRIMARY KEY, n INT, v INT AS (n + 1), s INT AS (n * 2) STORED,
            j JSON, at TIMESTAMP DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP);
        INSERT INTO made (n, j) VALUES (1, '{\"a\": [1, 2], \"b\": \"a long text that stays\", \"c\": 3}'), (2, NULL);
        UPDATE made SET id = 0, at = at WHERE id = 2; UPDATE made SET n = n + 5, at = at;
        UPDATE made SET j = JSON_REMOVE(JSON_SET(j, '$.a[0]', 7, '$.b', 'it''s \\\\'), '$.c'), at = at;
        CREATE TABLE parent (id INT PRIMARY KEY);
        CREATE TABLE child (id INT PRIMARY KEY, p INT, q INT,
            FOREIGN KEY (p) REFERENCES d.parent (id) ON DELETE CASCADE ON UPDATE CASCADE,
            FOREIGN KEY (q) REFERENCES parent (id) ON DELETE SET NULL);
        INSERT INTO parent VALUES (1), (2), (3), (4); INSERT INTO child VALUES (1, 1, 3), (2, 2, 4), (3, 3, 4);
        UPDATE parent SET id = 9 WHERE id = 2; DELETE FROM parent WHERE id IN (1, 4);
        SET foreign_key_checks = 0; INSERT INTO child VALUES (5, 77, NULL);
        DELETE FROM parent WHERE id = 3; UPDATE parent SET id = 10 WHERE id = 9; SET foreign_key_checks = 1;
        CREATE TABLE copied AS SELECT * FROM shifted; TRUNCATE shifted; INSERT INTO shifted VALUES (1, 5)";
    for version in Version::selected() {
        let (source, target) = pair(version);
        for image in ["FULL", "MINIMAL"] {
            let sink = format!("{}?rename=d:{image}", target.sink_url());
            let capture = Capture::begin(&source, &["--sink", &sink, "--name", image]);
            let partial = match version.is_mysql8() {
                true => ", binlog_row_value_options = PARTIAL_JSON",
                false => "",
            };
            let history = match version {
                Version::Mysql57 => HISTORY.replace("AS SELECT * FROM", "LIKE"),
                _ => HISTORY.to_owned(),
            };
            source.execute(&format!(
                "SET binlog_row_image = {image}{partial}; {history}"
            ));
            capture.catch_up();
            if version.is_mysql8() && image == "MINIMAL" {
                let read = capture.spawn("read", &[]).finish();
                read.failure(3, &["d.made.j", "without the document"]);
            }
            for table in ["keyless", "shifted", "made", "parent", "child", "copied"] {
                let rows = |server: &Server, db| {
                    let mut rows = server
                        .session()
                        .rows(&format!("SELECT * FROM {db}.{table}"));
                    rows.sort();
                    rows
                };
                assert_eq!(rows(&target, image), rows(&source, "d"), "{image} {table}");
            }
            source.execute("DROP DATABASE d");
            capture.catch_up();
            let databases = target.session().column("SHOW DATABASES");
            assert!(!databases.iter().any(|name| name == image || name == "d"));
        }
    }
}

#[test]
fn a_snapshot_under_load_creates_the_tables_and_a_resnapshot_mends_drift() {
    for version in Version::selected() {
        let (source, target) = pair(version);
        source.execute(&format!(
            "{LEDGER}; USE shop; CREATE TABLE names (name VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, j JSON);
             INSERT INTO names VALUES ('a', '{{\"k\": \"\\\\n\"}}'), ('A', NULL)"
        ));
        let sink = target.sink_url();
        let capture = Capture::new(&source, &["--snapshot", "--snapshot-rate", "200KiB"]);
        under_load(&source, || {
            let count = || source.session().value("SELECT COUNT(*) FROM shop.ledger");
            binspool_tests::wait_until("rows to copy", || count().len() > 3);
            capture.run_to_end(&["--sink", &sink]).success();
        });
        capture.run_to_end(&["--sink", &sink]).success();
        assert_eq!(checksums(&target, "shop"), checksums(&source, "shop"));

        target.execute("DELETE FROM shop.names WHERE name = 'a'; INSERT INTO shop.names VALUES ('stray', NULL)");
        source.execute("UPDATE shop.names SET j = '1'");
        let stopped = capture.run_to_end(&["--sink", &sink]);
        stopped.failure(
            3,
            &["drifted", "shop.names", "`name`=_utf8mb4'a'", "--repair"],
        );
        capture
            .spawn("resnapshot", &["shop.names"])
            .finish()
            .success();
        capture
            .run_to_end(&["--sink", &format!("{sink}?on-drift=overwrite")])
            .success();
        assert_eq!(checksums(&target, "shop"), checksums(&source, "shop"));
    }
}

#[test]
fn a_created_table_keeps_keys_that_differ_in_trailing_spaces() {
    for version in Version::selected_where(|it| it != Version::Mysql57) {
        let (source, target) = pair(version);
        let collation = match version.is_mariadb() {
            true => "utf8mb4_general_nopad_ci",
            false => "utf8mb4_0900_ai_ci",
        };
        source.execute(&format!(
            "CREATE DATABASE d; CREATE TABLE d.t (k VARCHAR(9) COLLATE {collation} PRIMARY KEY);
             INSERT INTO d.t VALUES ('a'), ('a ')"
        ));
        let capture = Capture::new(&source, &["--snapshot"]);
        capture
            .run_to_end(&["--sink", &target.sink_url()])
            .success();
        assert_eq!(target.session().value("SELECT COUNT(*) FROM d.t"), "2");
    }
}

#[test]
fn a_parent_that_is_not_copied_yet_still_cascades() {
    let (source, target) = pair(any_version());
    let sink = format!("{}?on-drift=overwrite", target.sink_url());
    let capture = Capture::begin(&source, &["--sink", &sink]);
    source.execute(
        "CREATE DATABASE d; USE d; CREATE TABLE parent (id INT PRIMARY KEY);
         CREATE TABLE child (id INT PRIMARY KEY, p INT,
             FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)",
    );
    capture.catch_up();
    target.execute("SET foreign_key_checks = 0; DELETE FROM d.parent");
    source.execute("DELETE FROM d.parent WHERE id = 1; UPDATE d.parent SET id = 9");
    capture.catch_up();
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
}

#[test]
fn what_the_target_refuses_stops_the_sink_with_its_transaction_undone() {
    let source = Server::shared(any_version());
    let target = Server::start_target(any_version(), &["--max-allowed-packet=1M"]);
    let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
    source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT, b LONGBLOB)");
    capture.catch_up();
    let rows = || {
        target
            .session()
            .value("SELECT CONCAT(COUNT(*), ' ', IFNULL(SUM(n), 0)) FROM d.t")
    };
    let trial = |damage: &str, change: &str, words: &[&str], remedy: &str| {
        target.execute(damage);
        let before = rows();
        source.execute(change);
        capture.run_to_end(&[]).failure(3, words);
        assert_eq!(rows(), before);
        target.execute(remedy);
        capture.catch_up();
    };
    trial(
        "ALTER TABLE d.t MODIFY n TINYINT",
        "INSERT INTO d.t (id, n) VALUES (1, 1), (2, 2), (3, 300), (4, 4)",
        &["refused", "d.t", "`id`=3", "out of range"],
        "ALTER TABLE d.t MODIFY n INT",
    );
    trial(
        "INSERT INTO d.t (id) VALUES (6)",
        "INSERT INTO d.t (id) VALUES (5), (6)",
        &["drifted", "`id`=6", "duplicate"],
        "DELETE FROM d.t WHERE id = 6",
    );
    trial(
        "UPDATE d.t SET n = 0 WHERE id = 2",
        "UPDATE d.t SET n = n + 1",
        &["drifted", "`id`=2", "other values"],
        "UPDATE d.t SET n = 2 WHERE id = 2",
    );
    trial(
        "CREATE TRIGGER d.twice BEFORE INSERT ON d.t FOR EACH ROW SET NEW.n = 0",
        "DELETE FROM d.t WHERE id > 4",
        &["trigger twice"],
        "DROP TRIGGER d.twice",
    );
    // Each row fits a packet, and neither pair does.
    source.execute(
        "INSERT INTO d.t (id, b) VALUES (11, REPEAT('x', 150000)), (12, REPEAT('x', 950000)),
         (13, REPEAT('x', 150000)), (14, REPEAT('x', 950000))",
    );
    capture.catch_up();
    trial(
        "DO 0",
        "INSERT INTO d.t VALUES (7, 7, 'small'), (8, 8, REPEAT('\\'', 20000000))",
        &["`id`=8", "max_allowed_packet"],
        "SET GLOBAL max_allowed_packet = 67108864",
    );
    source.execute("UPDATE d.t SET b = REPEAT('x', 30000000) WHERE id = 7");
    deliver_large_row(&capture, 30_000_000);
    trial(
        "ALTER TABLE d.t ADD c INT DEFAULT 1",
        "ALTER TABLE d.t ADD c INT UNIQUE; UPDATE d.t SET c = id",
        &["ADD UNIQUE", "SET ddl = 'skip' WHERE name = 'binspool'"],
        "UPDATE d.t SET c = NULL; UPDATE `_binspool`.`checkpoints` SET ddl = 'skip' WHERE name = 'binspool'",
    );
    source.execute("CREATE TABLE d.exact (a DECIMAL(30, 2), b DOUBLE, c DATETIME)");
    capture.catch_up();
    for (column, rounding, exact) in [
        ("a", "double", "DECIMAL(30, 2)"),
        ("b", "int", "DOUBLE"),
        ("c", "date", "DATETIME"),
    ] {
        trial(
            &format!("TRUNCATE d.exact; ALTER TABLE d.exact MODIFY {column} {rounding}"),
            "TRUNCATE d.exact; INSERT INTO d.exact VALUES (0.1, 0.5, '2024-02-29 13:14:15')",
            &[&format!("{column} is {rounding}")],
            &format!("ALTER TABLE d.exact MODIFY {column} {exact}"),
        );
    }
    assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
}

#[test]
fn ddl_that_ran_before_a_kill_does_not_run_again() {
    for version in Version::selected() {
        let (source, target) = pair(version);
        let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
        source.execute("CREATE DATABASE d; USE d; CREATE TABLE a (n INT); CREATE TABLE b (n INT); INSERT INTO a VALUES (1)");
        capture.catch_up();
        let count = |condition: &str| {
            let sql =
                format!("SELECT COUNT(*) FROM information_schema.processlist WHERE {condition}");
            target.session().value(&sql)
        };
        for ddl in [
            "RENAME TABLE a TO t, b TO a, t TO b",
            "ALTER TABLE a ADD c INT",
        ] {
            // The statement waits for this reader, and runs while binspool is frozen.
            let mut reader = target.session();
            reader.execute("BEGIN; SELECT * FROM d.a");
            source.execute(&format!("USE d; {ddl}"));
            let run = capture.start(&[]);
            run.wait_for("the statement to wait", || {
                count("state LIKE '%metadata lock'") == "1"
            });
            run.signal(binspool_tests::Signal::STOP);
            drop(reader);
            run.wait_for("the statement to end", || {
                count("user = 'writer' AND command = 'Query'") == "0"
            });
            run.kill();
            assert_eq!(
                target
                    .session()
                    .value("SELECT LENGTH(ddl) FROM _binspool.checkpoints"),
                "8"
            );
            capture.catch_up();
            assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
        }
    }
}

#[test]
fn a_writer_that_was_replaced_stops() {
    let (source, target) = pair(any_version());
    let [old, new] = [(); 2].map(|()| Capture::begin(&source, &[]));
    let sink = ["--sink", &target.sink_url()];
    source.execute("CREATE DATABASE d; CREATE TABLE d.t (n INT); INSERT INTO d.t VALUES (1)");
    old.run_to_end(&sink).success();
    let zombie = old.start(&sink);
    source.execute("INSERT INTO d.t VALUES (2)");
    let sum = || target.session().value("SELECT SUM(n) FROM d.t");
    zombie.wait_for("its row", || sum() == "3");
    new.run_to_end(&sink).success();
    source.execute("INSERT INTO d.t VALUES (4)");
    zombie.wait_for_stderr("another binspool has taken the target over");
    assert_eq!(sum(), "3");
    new.run_to_end(&sink).success();
    assert_eq!(sum(), "7");
}

#[test]
fn check_tries_tls_the_login_and_the_grant() {
    let Some(version) = Version::selected_where(Version::has_modern_tls).pop() else {
        return;
    };
    let certificates = Certificates::new();
    let options = certificates.server_options();
    let options: Vec<_> = options.iter().map(String::as_str).collect();
    let source = Server::shared(version);
    let target = Server::start_target(version, &options);
    target.execute("ALTER USER writer REQUIRE SSL");
    let capture = Capture::begin(&source, &[]);
    let file = capture.scratch().join("password");
    std::fs::write(&file, format!("{PASSWORD}\n")).unwrap();
    let sink = |parameters: &str| {
        let (port, parameters) = (target.port(), certificates.expand(parameters));
        format!(
            "mysql://writer@127.0.0.1:{port}?password-file={}&{parameters}",
            file.display()
        )
    };
    let check = |sink: &str| binspool(&["check", "--source", &source.url(), "--sink", sink]);
    let good = sink("ssl-mode=verify_identity&ssl-ca=$ca.pem");
    check(&good).success();
    for (sink, words) in [
        (sink("ssl-ca=$other-ca.pem"), "in the --sink URL"),
        (sink("ssl-mode=disabled"), "Access denied"),
        (target.url(), "GRANT ALL ON `_binspool`.* TO `capture`@`%`"),
    ] {
        let failed = check(&sink).failure(2, &["sink"]);
        assert!(
            failed.stdout.contains(words) && !failed.stdout.contains(PASSWORD),
            "{}",
            failed.stdout
        );
    }
    source.execute(LEDGER);
    capture.run_to_end(&["--sink", &good]).success();
    assert_eq!(checksums(&target, "shop"), checksums(&source, "shop"));
}

#[test]
fn a_giant_update_passes_in_bounded_memory() {
    for version in sized(
        vec![wide_version()],
        Version::selected_where(Version::runs_wide_workloads),
    ) {
        let (source, rows) = wide_server(version, &[]);
        let target = Server::start_target(
            version,
            &[&workload::ROOMY[..], &["--skip-log-bin"]].concat(),
        );
        target.script(workload::SCHEMA);
        workload::fill_wide(&target, rows);
        let capture = Capture::begin(&source, &[]);
        source.script(workload::WIDE_UPDATE);
        deliver_within_bound(&capture, &target.sink_url(), rows);
        assert_eq!(checksums(&target, "bench"), checksums(&source, "bench"));
    }
}

#[test]
fn a_generated_column_that_updates_omit_never_goes_stale() {
    for version in Version::selected_where(Version::omits_generated_columns) {
        let (source, target) = pair(version);
        source.execute(
            "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT, twice INT AS (n * 2) STORED)",
        );
        let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
        source.execute("INSERT INTO d.t (id, n) VALUES (1, 1); UPDATE d.t SET n = 5");
        capture
            .run_to_end(&[])
            .failure(3, &["generated column `twice`"]);
        target.execute("ALTER TABLE d.t MODIFY twice INT AS (n * 2) STORED");
        capture.catch_up();
        assert_eq!(target.session().value("SELECT twice FROM d.t"), "10");
    }
}
