//! DDL through the `mysql://` sink, where the target's settings or tables are not the source's.

use binspool_tests::{Capture, PASSWORD, Server, Version};

use crate::mysql::{checksums, pair};
use crate::support::any_version;

#[test]
fn ddl_runs_under_the_settings_of_its_session() {
    for version in Version::selected_where(|it| it != Version::Mysql57) {
        let (source, target) = pair(version);
        let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
        let fractions = match version.is_mariadb() {
            true => "TIME_ROUND_FRACTIONAL",
            false => "TIME_TRUNCATE_FRACTIONAL",
        };
        let timestamps = match version {
            // It is off, and read-only.
            Version::Mariadb104 => "",
            _ => ", explicit_defaults_for_timestamp = OFF",
        };
        source.execute(&format!(
            "SET collation_server = utf8mb4_bin, auto_increment_increment = 5, auto_increment_offset = 2,
                 sql_mode = '{fractions}'{timestamps};
             CREATE DATABASE d; USE d; CREATE TABLE t (k VARCHAR(9) NOT NULL UNIQUE, at DATETIME(1), stamp TIMESTAMP);
             INSERT INTO t (k, at) VALUES ('a', '2024-02-29 23:59:59.6'), ('A', NULL);
             ALTER TABLE t MODIFY at DATETIME; ALTER TABLE t ADD id INT AUTO_INCREMENT PRIMARY KEY"
        ));
        capture.catch_up();
        for sql in ["SELECT * FROM d.t", "SHOW FULL COLUMNS FROM d.t"] {
            assert_eq!(target.session().rows(sql), source.session().rows(sql));
        }

        // Rows run under the target's own settings again.
        source.execute("SET auto_increment_increment = 5; CREATE TABLE d.u (at TIMESTAMP NULL)");
        capture.catch_up();
        target.execute("ALTER TABLE d.u ADD own INT AUTO_INCREMENT PRIMARY KEY");
        source.execute(
            "SET auto_increment_increment = 5; CREATE TABLE d.v (n INT); INSERT INTO d.u VALUES (NOW()), (NOW())",
        );
        capture.catch_up();
        assert_eq!(target.session().column("SELECT own FROM d.u"), ["1", "2"]);
        target.execute("ALTER TABLE d.u MODIFY at TIMESTAMP NOT NULL");
        source.execute("INSERT INTO d.u VALUES (NULL)");
        capture
            .run_to_end(&[])
            .failure(3, &["at is timestamp NOT NULL"]);
    }
}

#[test]
fn ddl_that_names_what_the_target_lacks_leaves_the_same_rows() {
    for version in Version::selected() {
        let source = Server::shared(version);
        let target = Server::start_target(version, &["--character-set-server=latin1"]);
        source.execute(
            "CREATE DATABASE altered; CREATE DATABASE d; USE d; CREATE TABLE template (id INT PRIMARY KEY);
             CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE names (id INT PRIMARY KEY, name VARCHAR(9))",
        );
        let capture = Capture::begin(&source, &["--sink", &target.sink_url()]);
        // The children fill a packet, so the open transaction holds their table when the parent is created.
        let children = (0..4000).map(|id| format!("({id}, NULL, REPEAT('x', 100))"));
        source.execute(&format!(
            "ALTER DATABASE altered CHARACTER SET ascii; USE d; SET sql_mode = '';
             INSERT INTO names VALUES (1, '東京'); ALTER TABLE names MODIFY name VARCHAR(20);
             CREATE TABLE child (id INT PRIMARY KEY, p INT, pad TEXT, FOREIGN KEY (p) REFERENCES parent (id));
             BEGIN; INSERT INTO child VALUES {}; INSERT INTO parent VALUES (1); COMMIT;
             CREATE TABLE report (id INT PRIMARY KEY); INSERT INTO report VALUES (1)",
            children.collect::<Vec<_>>().join(",")
        ));
        if version.is_mariadb() {
            source.execute(
                "CREATE OR REPLACE TABLE d.report LIKE d.template; INSERT INTO d.report VALUES (2)",
            );
        }
        capture.catch_up();
        source.execute("DROP TABLE d.template");
        assert_eq!(checksums(&target, "d"), checksums(&source, "d"));
        let altered = target.session().rows("SHOW CREATE DATABASE altered");
        assert!(altered[0][1].as_ref().unwrap().contains("ascii"));
    }
}

#[test]
fn a_name_from_just_before_a_crash_is_freed_though_it_was_left_out_since() {
    for rename in [
        "RENAME TABLE d.a TO d.old",
        "ALTER TABLE d.a RENAME TO d.old",
    ] {
        let (source, target) = pair(any_version());
        let (capture, sink) = (Capture::begin(&source, &[]), target.sink_url());
        source.execute("CREATE DATABASE d; CREATE TABLE d.a (n INT); CREATE TABLE d.b (n INT); INSERT INTO d.b VALUES (7)");
        capture.run_to_end(&["--sink", &sink]).success();

        // The lock holds the sink between the rename and its checkpoint.
        let mut lock = target.session();
        lock.execute("BEGIN; SELECT 1 FROM _binspool.owners WHERE db = 'd' AND tbl = 'a' AND origin = '' FOR UPDATE");
        source.execute(&format!("{rename}; DROP TABLE d.old"));
        let run = capture.start(&["--sink", &sink]);
        run.wait_for("the rename", || {
            target.session().column("SHOW TABLES FROM d") == ["b", "old"]
        });
        run.kill();
        lock.execute("ROLLBACK");
        capture
            .run_to_end(&["--sink", &format!("{sink}?exclude=d.old")])
            .success();

        source.execute("RENAME TABLE d.b TO d.old");
        capture.run_to_end(&["--sink", &sink]).success();
        assert_eq!(target.session().column("SELECT n FROM d.old"), ["7"]);
    }
}

#[test]
fn a_table_that_is_renamed_by_hand_after_a_refusal_keeps_its_rows() {
    let (source, target) = pair(any_version());
    let (capture, sink) = (Capture::begin(&source, &[]), target.sink_url());
    source.execute("CREATE DATABASE d; CREATE TABLE d.a (n INT); INSERT INTO d.a VALUES (1)");
    capture.run_to_end(&["--sink", &sink]).success();
    target.execute("INSERT INTO d.a VALUES (1)");
    source.execute("ALTER TABLE d.a ADD UNIQUE (n), RENAME TO d.b");
    capture.run_to_end(&["--sink", &sink]).failure(3, &["skip"]);
    target.execute("RENAME TABLE d.a TO d.b");
    capture.run_to_end(&["--sink", &sink]).success();
    assert_eq!(target.session().column("SELECT n FROM d.b"), ["1", "1"]);
}

#[test]
fn a_skip_does_not_outlive_a_statement_that_is_left_out() {
    let (source, target) = pair(any_version());
    let (capture, sink) = (Capture::begin(&source, &[]), target.sink_url());
    source.execute("CREATE DATABASE d; CREATE TABLE d.a (n INT); CREATE TABLE d.b (n INT)");
    capture.run_to_end(&["--sink", &sink]).success();
    target.execute("ALTER TABLE d.a ADD c INT; INSERT INTO d.a VALUES (1, 1), (2, 1)");
    source.execute("ALTER TABLE d.a ADD c INT UNIQUE; ALTER TABLE d.b ADD c INT");
    capture.run_to_end(&["--sink", &sink]).failure(3, &["skip"]);
    target.execute("UPDATE _binspool.checkpoints SET ddl = 'skip'");
    let sink = format!("{sink}?exclude=d.a");
    capture.run_to_end(&["--sink", &sink]).success();
    assert_eq!(target.session().column("SHOW COLUMNS FROM d.b"), ["n", "c"]);
}

#[test]
fn a_rename_does_not_run_again_after_a_later_step_was_refused() {
    let (source, target) = pair(any_version());
    source.execute("CREATE DATABASE e");
    target.execute(&format!(
        "CREATE DATABASE e; CREATE USER narrow IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON d.* TO narrow;
         GRANT ALL ON _binspool.* TO narrow; GRANT SELECT ON e.* TO narrow"
    ));
    let capture = Capture::begin(&source, &[]);
    let sink = target.url_as("narrow", PASSWORD) + "?exclude=d.outside";
    source.execute(
        "CREATE DATABASE d; CREATE TABLE d.a (n INT); CREATE TABLE d.b (n INT); CREATE TABLE d.outside (n INT);
         INSERT INTO d.a VALUES (1); INSERT INTO d.b VALUES (2)",
    );
    capture.run_to_end(&["--sink", &sink]).success();
    source.execute("RENAME TABLE d.b TO d.c, d.a TO d.b, d.outside TO e.a");
    capture
        .run_to_end(&["--sink", &sink])
        .failure(3, &["CREATE TABLE `e`"]);
    target.execute("GRANT ALL ON e.* TO narrow");
    capture.run_to_end(&["--sink", &sink]).success();
    let mut sql = target.session();
    assert_eq!(sql.column("SELECT n FROM d.b"), ["1"]);
    assert_eq!(sql.column("SELECT n FROM d.c"), ["2"]);
}
