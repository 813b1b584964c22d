//! Cases that take more than one line of the corpus.

use binspool_mysql::schema::{
    Catalog, CatalogQueries, Fallback, QueryMeaning, Unresolved, load_dump,
};
use binspool_mysql::sql::PlainStatement;
use binspool_tests::{Server, Version};
use binspool_types::filter::Filter;
use binspool_types::row::{Encoding, Presence, Special};
use binspool_types::xa::XaId;

use crate::follower::{Follower, answer, discover_schema, name};

fn on_each_server(test: impl Fn(&mut Follower)) {
    on(Version::selected(), test);
}

fn on(versions: Vec<Version>, test: impl Fn(&mut Follower)) {
    for version in versions {
        println!("on {version}");
        let server = Server::shared(version);
        server.execute("CREATE DATABASE d");
        test(&mut Follower::new(&server));
    }
}

/// The last written table's columns, with a `-` before each that is not shown.
#[track_caller]
fn columns(follower: &Follower) -> String {
    let columns = follower.layout().unwrap().columns.to_vec().into_iter();
    let names = columns.map(|column| match column.presence {
        Presence::Shown => column.name,
        _ => format!("-{}", column.name),
    });
    names.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn why_unknown(follower: &Follower) -> String {
    match follower.layout() {
        Err(Unresolved::Unknown(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_exclusion_survives_renames_and_online_schema_changes() {
    on_each_server(|follower| {
        follower.filter = Filter::new(&[], &[], &["d.t.ssn".into()]).unwrap();
        follower.run(
            "USE d; CREATE TABLE t (id INT PRIMARY KEY, ssn INT, a INT);
             create /* gh-ost */ table `d`.`_t_gho` like `d`.`t`;
             alter /* gh-ost */ table `d`.`_t_gho` CHANGE ssn tax_id INT, ADD b INT FIRST;
             INSERT INTO _t_gho (id) VALUES (1)",
        );
        assert_eq!(columns(follower), "b id -tax_id a");
        follower.run(
            "USE d; create /* gh-ost */ table `d`.`_t_del` (id int auto_increment primary key);
             drop /* gh-ost */ table if exists `d`.`_t_del`;
             rename /* gh-ost */ table `d`.`t` to `d`.`_t_del`, `d`.`_t_gho` to `d`.`t`;
             DROP TABLE _t_del; INSERT INTO t (id) VALUES (2)",
        );
        assert_eq!(columns(follower), "b id -tax_id a");
        // pt-online-schema-change spells its copy out rather than use LIKE.
        follower.run(
            "USE d; CREATE TABLE `d`.`_t_new` (b INT, id INT PRIMARY KEY, tax_id INT, a INT);
             ALTER TABLE `d`.`_t_new` DROP b, CHANGE tax_id tin INT;
             CREATE TRIGGER pt_osc_d_t_ins AFTER INSERT ON t FOR EACH ROW
                 REPLACE INTO _t_new (id, tin) VALUES (NEW.id, NEW.tax_id);
             INSERT INTO _t_new (id) VALUES (3)",
        );
        assert_eq!(columns(follower), "id -tin a");
        follower.run(
            "USE d; RENAME TABLE `d`.`t` TO `d`.`_t_old`, `d`.`_t_new` TO `d`.`t`; DROP TABLE _t_old;
             ALTER TABLE t CHANGE tin a INT, CHANGE a tin INT, RENAME u; INSERT INTO u (id) VALUES (4)",
        );
        assert_eq!(columns(follower), "id -a tin");

        follower.filter = Filter::default();
        follower.run("INSERT INTO d.u (id) VALUES (5)");
        assert_eq!(columns(follower), "id a tin");
        follower.filter = Filter::new(&[], &[], &["d.u.i*".into()]).unwrap();
        follower.run("INSERT INTO d.u (id) VALUES (6)");
        assert!(matches!(follower.layout(), Err(Unresolved::Refused(_))));
    });
}

#[test]
fn statements_are_read_in_the_clients_charset() {
    // In each, the name's last byte is a backslash or a backtick.
    let cases: [(&str, &[u8], &str); 5] = [
        ("latin1", b"gr\xf6\xdfe", "größe"),
        ("sjis", b"\x95\x5c", "表"),
        ("gbk", b"\xb0\x60", "癭"),
        ("big5", b"\xb3\x5c", "許"),
        ("latin1", b"\xc3\xa9", "Ã©"),
    ];
    for version in Version::selected() {
        // With GTIDs, MySQL 5.7 refuses CREATE ... SELECT.
        let is_57 = version == Version::Mysql57;
        let options = ["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"];
        let server = Server::start(version, if is_57 { &options } else { &[] });
        server.execute("CREATE DATABASE d");
        let mut follower = Follower::new(&server);
        for (charset, bytes, text) in cases {
            for sql in [
                "CREATE TABLE t (`@` ENUM('@') COMMENT '@', z INT); INSERT INTO t VALUES (1, 1)",
                "CREATE TABLE `x@` SELECT * FROM t; DROP TABLE t, `x@`",
                "CREATE TABLE `x@` (\n  `@` ENUM('@')\n); INSERT INTO `x@` VALUES (1); DROP TABLE `x@`",
            ] {
                let pieces: Vec<_> = sql.split('@').map(str::as_bytes).collect();
                let head = format!("\\C {charset}\nUSE d;\n").into_bytes();
                follower.run([head, pieces.join(bytes)].concat());
                let context = format!("{version}, {charset}: {sql}");
                match follower.layout() {
                    Ok(layout) => {
                        let column = &layout.columns[0];
                        assert_eq!([&column.name, &column.labels[0]], [text; 2], "{context}");
                    }
                    // Its binlog does not say whether the server or the client wrote the text.
                    Err(why) => assert!(is_57 && sql.contains("x@"), "{context}: {why:?}"),
                }
            }
            assert_eq!(follower.check(), Ok(()), "{version}, {charset}");
        }
    }
}

#[test]
fn a_label_is_never_silently_a_question_mark() {
    on_each_server(|follower| {
        let labels = |follower: &Follower| {
            let columns = follower.layout().unwrap().columns.to_vec().into_iter();
            columns
                .flat_map(|it| it.labels)
                .collect::<Vec<_>>()
                .join(" ")
        };
        let insert = "INSERT INTO d.t VALUES (1, 1)";
        follower.run(
            "SET NAMES utf8mb4; CREATE TABLE d.t (e ENUM('a😀', 'b?', 'c'), s SET('x', '🎉'))",
        );
        follower.run(insert);
        assert_eq!(labels(follower), "a😀 b? c x 🎉");

        // MySQL tells only the labels that some row uses.
        follower.catalog = discover_schema(&mut follower.session, follower.dialect);
        follower.run("INSERT INTO d.t VALUES (2, 3)");
        match follower.server.version().is_mariadb() {
            true => assert_eq!(labels(follower), "a😀 b? c x 🎉"),
            false => assert_eq!(follower.doubted_labels, [(0, vec![1]), (1, vec![1])]),
        }
        follower.catalog = discover_schema(&mut follower.session, follower.dialect);
        follower.run(insert);
        assert_eq!(labels(follower), "a😀 b? c x 🎉");

        let dump = follower.server.dump_schema(&["d"]);
        follower.catalog = load_dump(dump.as_bytes(), follower.dialect).unwrap();
        follower.run(insert);
        let with_question_marks = [(0, vec![0, 1]), (1, vec![1])];
        assert_eq!(follower.doubted_labels, with_question_marks);

        let mended =
            r"USE d; CREATE TABLE t (e ENUM('a😀', 'b\?', 'c'), s SET('x', '🎉')) CHARSET utf8mb4";
        let mended = load_dump(mended.as_bytes(), follower.dialect).unwrap();
        for change in follower.catalog.missing_from(&mended, &Filter::default()) {
            follower.catalog.apply(change);
        }
        follower.run(insert);
        assert_eq!(labels(follower), "a😀 b? c x 🎉");

        if follower.server.version() != Version::Mysql57 {
            follower.run("CREATE TABLE d.copy SELECT * FROM d.t");
            assert_eq!(follower.doubted_labels, with_question_marks);
        }
    });
}

#[test]
fn a_dump_gives_the_servers_definitions() {
    on_each_server(|follower| {
        follower.run(format!(
            "{};
             CREATE DATABASE e CHARSET latin1; CREATE TABLE e.`semi;colon` (`a'b` TEXT COMMENT ';');
             CREATE VIEW v AS SELECT id FROM t;
             DELIMITER //
             CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN SET @a = ';;'; SET @b = 1; END//",
            crate::FIXTURE
        ));
        let dump = follower.server.dump_schema(&["d", "e"]);
        let from_windows = format!("\u{feff}{}", dump.replace('\n', "\r\n"));
        let catalog = load_dump(from_windows.as_bytes(), follower.dialect).unwrap();
        let tables: Vec<_> = follower.catalog.table_names().collect();
        assert_eq!(tables.len(), 4);
        for table in tables {
            let expected = follower.described_by_server(&table);
            assert_eq!(follower.described_by(&catalog, &table), expected);
        }
        let dump = follower.server.dump_schema(&["e"]);
        let lines = dump.lines();
        let bare = lines.filter(|it| !it.starts_with("USE") && !it.starts_with("CREATE DATABASE"));
        let bare = bare.collect::<Vec<_>>().join("\n");
        let catalog = load_dump(bare.as_bytes(), follower.dialect).unwrap();
        assert!(catalog.table(&name("e", "semi;colon")).is_some());
    });
}

#[test]
fn the_servers_own_tables_are_read_on_request() {
    on_each_server(|follower| {
        assert_eq!(follower.catalog.table_names().count(), 0);
        let queries = CatalogQueries::new(follower.dialect);
        let queries = queries.with_system_schemas_of(&Filter::everything());
        let catalog = answer(&mut follower.session, queries);
        assert!(catalog.table_names().count() > 25);
        let of_people = Filter::default().with_user_tables_of_mysql();
        for table in catalog.table_names() {
            assert!(!of_people.captures(&table), "{table}");
            let expected = follower.described_by_server(&table);
            assert_eq!(follower.described_by(&catalog, &table), expected, "{table}");
        }
    });
}

#[test]
fn todays_definitions_serve_only_where_no_ddl_lies_between() {
    on_each_server(|follower| {
        let tables = ["same", "altered", "dropped", "renamed", "truncated"];
        for table in tables {
            (follower.server).execute(&format!("CREATE TABLE d.{table} (a INT)"));
        }
        let mut past = Follower::new(follower.server);
        follower.catch_up();
        follower.touched = Default::default();
        follower.run(
            "USE d; CREATE TABLE IF NOT EXISTS same (b INT); ALTER TABLE altered CHANGE a b INT;
             CREATE TABLE IF NOT EXISTS dropped (b INT); INSERT INTO dropped VALUES (1);
             DROP TABLE dropped; RENAME TABLE renamed TO other; TRUNCATE truncated;
             ALTER TABLE truncated COMMENT 'x'",
        );
        past.catalog = discover_schema(&mut follower.session, follower.dialect);
        past.catalog.forget(&follower.touched);
        let known = tables.map(|table| past.catalog.table(&name("d", table)).is_some());
        assert_eq!(known, [true, false, false, false, true]);
        past.catch_up();
        // MariaDB does not log the statement that did nothing.
        let why = why_unknown(&past);
        assert!(why.contains("IF NOT EXISTS") || why.contains("DDL lies between"));
    });
}

#[test]
fn ddl_that_missed_the_binlog_is_noticed() {
    on_each_server(|follower| {
        for (change, complaint) in [
            ("ADD c INT", "has 2 columns"),
            ("MODIFY a BIGINT", "`a` is defined as int"),
            ("MODIFY b VARCHAR(10)", "`b` is defined as varchar(9)"),
        ] {
            follower.run(format!(
                "USE d; DROP TABLE IF EXISTS t; CREATE TABLE t (a INT, b VARCHAR(9));
                 SET sql_log_bin = 0; ALTER TABLE t {change}; SET sql_log_bin = 1;
                 INSERT INTO t () VALUES ()"
            ));
            assert!(why_unknown(follower).contains(complaint), "{change}");
        }
        let today = discover_schema(&mut follower.session, follower.dialect);
        assert_eq!(
            follower.catalog.missing_from(&today, &Filter::default()),
            []
        );
        let distrust = (follower.catalog).distrust(&name("d", "t"), follower.dialect, "it differs");
        follower.catalog.apply(distrust);
        for change in follower.catalog.missing_from(&today, &Filter::default()) {
            follower.catalog.apply(change);
        }
        assert_eq!(follower.check(), Ok(()));
        let map = &follower.maps[0].0;
        let guessed = follower.resolve(map, &Catalog::default(), Fallback::Positional);
        assert_eq!(guessed.unwrap().columns[1].name, "@2");
    });
}

#[test]
fn ddl_on_a_temporary_table_does_not_rename_real_columns() {
    on_each_server(|follower| {
        follower.run(
            "USE d; CREATE TABLE t (a INT); SET binlog_format = STATEMENT;
             CREATE TEMPORARY TABLE t (a INT); ALTER TABLE t CHANGE a b INT;
             CREATE TABLE copy LIKE t; DROP TABLE t",
        );
        for (table, column) in [("t", "a"), ("copy", "b")] {
            let known = follower.catalog.table(&name("d", table));
            assert!(
                known.is_none_or(|it| &*it.columns[0].name == column),
                "{table}"
            );
        }
    });
}

#[test]
fn names_are_folded_where_the_server_folds_them() {
    for version in Version::selected() {
        let server = Server::start(version, &["--lower-case-table-names=1"]);
        let mut follower = Follower::new(&server);
        follower.run(
            "SET NAMES utf8mb4; CREATE DATABASE Shop; USE SHOP; CREATE TABLE Öl (Id INT);
             ALTER TABLE sHop.ÖL ADD Name TEXT; CREATE TABLE A LIKE öL; RENAME TABLE a TO B;
             INSERT INTO b () VALUES ()",
        );
        assert_eq!(columns(&follower), "Id Name");
        assert_eq!(follower.check(), Ok(()));
    }
}

#[test]
fn mariadbs_own_columns_are_understood() {
    on(Version::selected_where(Version::is_mariadb), |follower| {
        let (id, special) = match follower.server.version().has_address_types() {
            true => ("UUID", Some(Special::Uuid)),
            false => ("CHAR(36)", None),
        };
        follower.run(format!(
            "CREATE TABLE d.t (id {id} PRIMARY KEY, j JSON, u TEXT UNIQUE) WITH SYSTEM VERSIONING;
             INSERT INTO d.t (id) VALUES (UUID())",
        ));
        assert_eq!(columns(follower), "id j u row_start row_end -DB_ROW_HASH_1");
        let layout = follower.layout().unwrap();
        assert_eq!(layout.key, [0, 4]);
        let specials = [0, 1].map(|at| layout.columns[at].special);
        assert_eq!(specials, [special, Some(Special::JsonText)]);
        let discovered = discover_schema(&mut follower.session, follower.dialect);
        let again = follower.resolve(&follower.maps[0].0, &discovered, Fallback::None);
        assert_eq!(again, Ok(layout));

        follower.run("CREATE SEQUENCE d.s; SELECT NEXTVAL(d.s)");
        assert!(columns(follower).starts_with("next_not_cached_value minimum_value"));

        follower.run(
            "SET GLOBAL mysql56_temporal_format = 0; CREATE TABLE d.old (a TIME(3), b DATETIME);
             SET GLOBAL mysql56_temporal_format = DEFAULT; INSERT INTO d.old () VALUES ()",
        );
        let layout = follower.layout().unwrap();
        assert_eq!(layout.columns[0].encoding, Encoding::OldTime { digits: 3 });
        assert_eq!(follower.check(), Ok(()));
    });
}

#[test]
fn logged_statements_are_classified() {
    on_each_server(|follower| {
        follower.run("USE d; CREATE TABLE t (a INT); CREATE TABLE u (a INT)");
        follower.run(
            "SET NAMES utf8mb4; USE d; XA START 'x', 'b', 7; INSERT INTO t VALUES (1); SAVEPOINT `S``É`;
             INSERT INTO t VALUES (2); XA END 'x', 'b', 7; XA PREPARE 'x', 'b', 7; XA COMMIT 'x', 'b', 7",
        );
        let id = XaId {
            format: 7,
            gtrid: b"x".into(),
            bqual: b"b".into(),
        };
        let name_as_compared = match follower.server.version() {
            Version::Mariadb118 => "s`É",
            _ => "s`e",
        };
        let savepoint = QueryMeaning::Plain(PlainStatement::Savepoint(name_as_compared.into()));
        let tail = match follower.server.version().logs_xa_prepare() {
            true => vec![
                savepoint,
                QueryMeaning::Plain(PlainStatement::XaEnd),
                QueryMeaning::Plain(PlainStatement::XaCommit(id)),
            ],
            false => vec![savepoint, QueryMeaning::Plain(PlainStatement::Commit)],
        };
        assert!(
            follower.meanings.ends_with(&tail),
            "{:?}",
            follower.meanings
        );
        for (sql, tables) in [
            ("INSERT IGNORE t SELECT * FROM u", &["t"][..]),
            ("/* c */ REPLACE INTO d.u SET a = 1", &["u"]),
            ("UPDATE t x JOIN u USING (a) SET x.a = 2", &["t", "u"]),
            ("DELETE x FROM u x, (SELECT 1 a) y WHERE x.a = y.a", &["u"]),
            ("DELETE FROM x USING t AS x LEFT JOIN (u) ON 1", &["t", "u"]),
        ] {
            follower.run(format!("USE d; SET binlog_format = STATEMENT; {sql}"));
            let tables = Some(tables.iter().map(|table| name("d", table)).collect());
            assert!(
                follower
                    .meanings
                    .contains(&QueryMeaning::Plain(PlainStatement::Dml { tables })),
                "{sql}"
            );
        }
        follower.run("CREATE USER x IDENTIFIED BY 'p'; GRANT SELECT ON d.* TO x; DROP USER x");
        assert_eq!(
            follower.meanings,
            vec![QueryMeaning::Plain(PlainStatement::Other); 3]
        );
    });
}
