//! Definitions that are large, many, or given by a dump that leaves something out.

use std::fs;

use binspool_tests::{Capture, Server, Version};

use crate::support::{decode_all, insert, own_server, servers, servers_where, story};

#[test]
fn a_dump_without_charsets_gives_the_text_or_names_the_cause() {
    for server in servers() {
        server.execute("CREATE TABLE d.old (id INT PRIMARY KEY, body VARCHAR(9)) CHARSET latin1; FLUSH BINARY LOGS");
        let from = server.position().to_string();
        server.execute("INSERT INTO d.old VALUES (1, 'café')");
        let capture = Capture::new(&server, &["--from", &from]);
        let schema = capture.scratch().join("schema.sql");
        let dump = "CREATE DATABASE `d` /*!40100 DEFAULT CHARACTER SET utf8mb4 */;\nUSE `d`;\n\
            CREATE TABLE `old` (\n  `id` int(11) NOT NULL,\n  `body` varchar(9) DEFAULT NULL,\n  PRIMARY KEY (`id`)\n);\n";
        fs::write(
            &schema,
            format!("-- MariaDB dump 10.19  Distrib 10.11.19-MariaDB\n{dump}"),
        )
        .unwrap();
        let options = ["--schema", schema.to_str().unwrap()];
        capture.run_to_end(&options).success();
        assert_eq!(capture.read(&[]).json()[0]["after"]["body"], "café");

        server.execute("DROP TABLE d.old");
        let late = Capture::new(&server, &["--from", &from]);
        let run = late.run_to_end(&options);
        match run.code {
            Some(0) => assert_eq!(late.read(&[]).json()[0]["after"]["body"], "café"),
            _ => drop(run.failure(3, &["charset"])),
        }
    }
}

#[test]
fn an_excluded_table_is_passed_over_whatever_its_labels_take() {
    for version in Version::selected_where(Version::is_mysql8) {
        let server = own_server(version, &["--binlog-row-metadata=FULL"]);
        let labels: Vec<_> = (0..9000).map(|number| format!("'{number:0250}'")).collect();
        let labels = labels.join(",");
        server.execute(&format!(
            "CREATE TABLE d.huge (a ENUM({labels}), b ENUM({labels})) CHARSET latin1"
        ));
        let capture = Capture::begin(&server, &["--exclude", "d.huge"]);
        server.execute("INSERT INTO d.huge VALUES (1, 1)");
        insert(&server, [1]);
        assert_eq!(story(&capture.changes()), "c1");
    }
}

#[test]
fn a_row_takes_as_much_log_among_many_tables_as_among_few() {
    for server in servers() {
        let (mut sql, columns) = (
            server.session(),
            (0..20)
                .map(|n| format!(", column_{n} INT"))
                .collect::<String>(),
        );
        for table in 0..600 {
            sql.execute(&format!(
                "CREATE TABLE d.t{table} (id INT{columns}) ENGINE=MyISAM"
            ));
        }
        let [few, many] = [200, 600].map(|tables| {
            let capture = Capture::begin(&server, &[]);
            let before = capture.size();
            for row in 0..4000 {
                sql.execute(&format!(
                    "INSERT INTO d.t{} (id) VALUES ({row})",
                    row % tables
                ));
            }
            assert_eq!(capture.changes().len(), 4000);
            capture.size() - before
        });
        assert!(many < few * 3 / 2, "{few} and {many} bytes");
    }
}

#[test]
fn decode_passes_over_the_index_files_that_a_wildcard_matches() {
    for version in Version::selected() {
        let server = own_server(version, &[]);
        insert(&server, [1]);
        server.execute("FLUSH BINARY LOGS");
        let names = fs::read_dir(server.binlog_path(""))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let others: Vec<_> = names
            .filter(|path| {
                path.extension()
                    .is_some_and(|it| it == "idx" || it == "index")
            })
            .map(|path| path.display().to_string())
            .collect();
        assert!(!others.is_empty());
        let others: Vec<_> = others.iter().map(String::as_str).collect();
        assert_eq!(story(&decode_all(&server, &others).success().json()), "c1");
    }
}

#[test]
fn a_failed_replacement_drops_its_table_although_the_binlog_rolls_back() {
    for server in servers().filter(|it| it.version().is_mariadb()) {
        let capture = Capture::begin(&server, &[]);
        let twice =
            "CREATE OR REPLACE TABLE d.t (id INT PRIMARY KEY) SELECT 1 AS id UNION ALL SELECT 1";
        assert!(server.session().try_execute(twice).is_err());
        assert!(
            server
                .session()
                .rows("SHOW TABLES IN d LIKE 't'")
                .is_empty()
        );
        let changes = capture.changes();
        assert_eq!(changes.len(), 1);
        assert!(
            changes[0]["sql"]
                .as_str()
                .unwrap()
                .starts_with("DROP TABLE")
        );
    }
}

#[test]
fn a_column_that_is_added_to_a_versioned_table_keeps_its_values() {
    for server in servers_where(Version::is_mariadb) {
        let capture = Capture::begin(&server, &[]);
        server.execute(
            "CREATE TABLE d.v (id INT PRIMARY KEY) WITH SYSTEM VERSIONING;
             SET system_versioning_alter_history = KEEP, time_zone = '+00:00';
             ALTER TABLE d.v ADD n INT, ADD at TIMESTAMP(6) NULL; INSERT INTO d.v VALUES (1, 2, '2020-01-01')",
        );
        let discovered = Capture::begin(&server, &[]);
        server.execute("SET time_zone = '+00:00'; INSERT INTO d.v VALUES (3, 4, '2020-01-01')");
        for capture in [&capture, &discovered] {
            let change = capture.changes().pop().unwrap();
            assert_eq!(
                (&change["after"]["id"], &change["after"]["n"]),
                (&3.into(), &4.into())
            );
            assert!(change["after"]["at"].as_str().unwrap().starts_with("2020"));
        }

        // On 10.4 it comes after the hidden columns, and looks just like them.
        server.execute(
            "CREATE TABLE d.w (id INT PRIMARY KEY) WITH SYSTEM VERSIONING;
             SET system_versioning_alter_history = KEEP, time_zone = '+00:00';
             ALTER TABLE d.w ADD at TIMESTAMP(6) NOT NULL DEFAULT 0; INSERT INTO d.w VALUES (1, '2020-01-01')",
        );
        if server.version() == Version::Mariadb104 {
            capture.run_to_end(&[]).failure(3, &["AS ROW START"]);
            let schema = capture.scratch().join("schema.sql");
            let definition =
                "CREATE TABLE d.w (id INT PRIMARY KEY, row_start TIMESTAMP(6) AS ROW START,
                row_end TIMESTAMP(6) AS ROW END, at TIMESTAMP(6) NOT NULL) WITH SYSTEM VERSIONING;";
            fs::write(&schema, definition).unwrap();
            capture
                .run_to_end(&["--schema", schema.to_str().unwrap()])
                .success();
        }
        let change = capture.changes().pop().unwrap();
        assert!(change["after"]["at"].as_str().unwrap().starts_with("2020"));
    }
}

#[test]
fn a_table_that_the_account_cannot_see_is_not_taken_for_absent() {
    for version in Version::selected_where(Version::is_mysql) {
        let server = own_server(version, &[]);
        server.execute(
            "CREATE USER partial IDENTIFIED BY 'p'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO partial;
             CREATE TABLE d.unseen (renamed INT); GRANT SELECT ON d.t TO partial;
             CREATE DATABASE hidden; CREATE TABLE hidden.unseen (renamed INT);
             CREATE DATABASE whole; GRANT SELECT ON whole.* TO partial",
        );
        let [whole, partly, hidden] = ["whole", "d", "hidden"].map(|db| {
            let capture = Capture::from_source(&server.url_as("partial", "p"), &["--include", &format!("{db}.*")]);
            capture.catch_up();
            // MySQL logs both even if they do nothing.
            server.execute(&format!(
                "CREATE DATABASE IF NOT EXISTS {db}; CREATE TABLE IF NOT EXISTS {db}.unseen (typed INT);
                 INSERT INTO {db}.unseen VALUES (1)"
            ));
            capture
        });
        server.execute("DROP TABLE whole.unseen");
        assert!(whole.changes().iter().any(|it| it["after"]["typed"] == 1));
        for (capture, db) in [(partly, "d"), (hidden, "hidden")] {
            capture.run_to_end(&[]).failure(3, &["unseen", "SELECT"]);
            server.execute(&format!("GRANT SELECT ON {db}.unseen TO partial"));
            assert_eq!(capture.changes().pop().unwrap()["after"]["renamed"], 1);
        }
    }
}

#[test]
fn a_table_that_is_logged_without_its_charset_does_not_get_its_databases() {
    for version in Version::selected() {
        let server = Server::shared(version);
        server.execute("CREATE DATABASE d CHARSET latin1");
        let capture = Capture::begin(&server, &[]);
        let create =
            "SET sql_mode = ANSI; CREATE TABLE d.t (a VARCHAR(9)) CHARSET cp1251 SELECT 'Жук' a";
        // With GTIDs, MySQL 5.7 refuses it.
        if server.session().try_execute(create).is_ok() || version != Version::Mysql57 {
            assert_eq!(
                capture.changes().last().unwrap()["after"]["a"],
                "Жук",
                "{version}"
            );
        }
    }
}
