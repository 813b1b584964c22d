//! What masks and lists of columns leave of a row, and where a withheld value must never show.

use std::fs;
use std::io::{BufRead, BufReader};

use binspool_tests::{Capture, Server, Version, announce, sized, workload};
use serde_json::{Value, json};

use super::{Configured, hmac, section};
use crate::support::{
    MEMORY_BOUND_MIB, any_version, differences, shared_pair, wide_server, wide_version,
};

const USERS: &str = "CREATE DATABASE shop; USE shop;
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40) NOT NULL UNIQUE, card CHAR(16), phone VARCHAR(20) NOT NULL, note TEXT, city VARCHAR(20))";
const MASKS: &str = "match = 'shop.users'\nmask = { email = 'hash', card = 'last4', phone = 'null' }\nexclude-columns = ['note']";

fn user(id: u32) -> String {
    format!("({id}, 'secret{id}@example.com', 'secret111122{id:04}', 'secret', 'secret', 'Oslo')")
}

fn afters(changes: &[Value]) -> Vec<&Value> {
    changes
        .iter()
        .map(|it| &it["after"])
        .filter(|it| it.is_object())
        .collect()
}

#[test]
fn every_type_hashes_as_its_text_from_a_snapshot_and_from_the_binlog() {
    let columns = [
        ("BIGINT UNSIGNED", "18446744073709551615"),
        ("DECIMAL(12,4)", "-0.5"),
        ("DOUBLE", "0.25"),
        ("DATE", "'2024-02-29'"),
        ("DATETIME(3)", "'2024-02-29 10:00:00.5'"),
        ("TIMESTAMP", "'2024-02-29 10:00:00'"),
        ("TIME", "'-100:00:00'"),
        ("YEAR", "2024"),
        ("CHAR(9) CHARACTER SET latin1", "'é '"),
        ("TEXT CHARACTER SET utf16", "'😀'"),
        ("ENUM('a','b')", "'b'"),
        ("SET('a','b')", "'a,b'"),
        ("JSON", r#"'{"a": [1, "é"]}'"#),
        ("VARCHAR(9)", "''"),
        ("INT", "NULL"),
    ];
    for version in Version::selected() {
        let (source, names) = (
            Server::shared(version),
            Vec::from_iter((0..columns.len()).map(|it| format!("c{it}"))),
        );
        let list = |part: &dyn Fn(usize) -> String| {
            Vec::from_iter((0..columns.len()).map(part)).join(", ")
        };
        let (mut sql, insert) = (source.session(), |id| {
            format!(
                "INSERT INTO d.t VALUES ({id}, {})",
                list(&|at| columns[at].1.into())
            )
        });
        sql.execute(&format!("SET NAMES utf8mb4, time_zone = '+00:00'; CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, {}); {}", list(&|at| format!("c{at} {} NULL", columns[at].0)), insert(1)));
        let configured = Configured(Capture::new(&source, &["--snapshot"]));
        configured.write(&section(
            "out",
            "stdout",
            &[format!(
                "match = 'd.t'\nmask = {{ {} }}",
                list(&|at| format!("C{at} = 'hash'"))
            )],
        ));
        let mut changes = configured.run().success().json();
        sql.execute(&insert(2));
        changes.extend(configured.run().success().json());
        let expected = sql.rows(&format!("SELECT {} FROM d.t", list(&|at| hmac(&names[at]))));
        let found = afters(&changes)
            .into_iter()
            .map(|row| Vec::from_iter(names.iter().map(|it| row[it].as_str().map(String::from))));
        assert_eq!(Vec::from_iter(found), expected, "on {version}");
    }
}

#[test]
fn masks_follow_renames_working_copies_and_computed_columns() {
    for version in Version::selected() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        let mut sql = source.session();
        sql.execute(USERS);
        let configured = Configured(Capture::new(&source, &["--snapshot"]));
        configured.write(
            &(section("out", "stdout", &[MASKS]) + &section("copy", &target.sink_url(), &[MASKS])),
        );
        let mut changes = configured.run().success().json();
        let insert = |table: &str, id| format!("INSERT INTO {table} VALUES {}", user(id));
        for step in [
            insert("users", 1),
            format!("ALTER TABLE users CHANGE email mail VARCHAR(40) NOT NULL, CHANGE note remark TEXT; {}", insert("users", 2)),
            "CREATE TABLE _users_gho LIKE users; ALTER TABLE _users_gho CHANGE card pan CHAR(16); INSERT INTO _users_gho SELECT * FROM users".into(),
            format!("RENAME TABLE users TO _users_del, _users_gho TO users; DROP TABLE _users_del; {}", insert("users", 3)),
            format!("RENAME TABLE users TO people; {}", insert("people", 4)),
            "ALTER TABLE people ADD shout VARCHAR(40) AS (UPPER(mail)) STORED; UPDATE people SET city = 'Bergen'".into(),
            "ALTER TABLE people DROP phone; DELETE FROM people WHERE id = 2".into(),
        ] {
            sql.execute(&step);
            changes.extend(configured.run().success().json());
        }
        let hash = |id| {
            source.session().value(&format!(
                "SELECT {}",
                hmac(&format!("'secret{id}@example.com'"))
            ))
        };
        assert_eq!(
            *afters(&changes)[0],
            json!({"id": 1, "email": hash(1), "card": "************0001", "phone": null, "city": "Oslo"})
        );
        assert!(
            !json!(changes).to_string().to_lowercase().contains("secret"),
            "on {version}"
        );
        let row = |id: u32| {
            [
                id.to_string(),
                hash(id),
                format!("************{id:04}"),
                "Bergen".into(),
            ]
            .map(Some)
            .to_vec()
        };
        assert_eq!(
            target
                .session()
                .rows("SELECT * FROM shop.people ORDER BY id"),
            [1, 3, 4].map(row)
        );
        assert_eq!(configured.diff(&[]).success().stdout, "");
    }
}

#[test]
fn a_rule_under_a_new_name_covers_the_rows_from_before_the_rename() {
    let source = Server::shared(any_version());
    for has_seen_rename in [false, true] {
        source.execute(&format!("DROP DATABASE IF EXISTS shop; {USERS}"));
        let configured = Configured(Capture::begin(&source, &[]));
        source.execute(&format!("INSERT INTO shop.users VALUES {}; ALTER TABLE shop.users CHANGE email mail VARCHAR(40)", user(1)));
        if has_seen_rename {
            configured.0.catch_up();
        }
        let run = configured
            .write(&section("out", "stdout", &[MASKS.replace("email", "mail")]))
            .run()
            .success();
        assert_eq!(afters(&run.json())[0]["email"].as_str().unwrap().len(), 64);
        assert!(!run.stdout.contains("secret"));
    }
}

#[test]
fn a_masked_key_shows_in_no_error_skipped_change_or_difference() {
    let (source, target) = shared_pair();
    source.execute("CREATE DATABASE shop; CREATE TABLE shop.users (email VARCHAR(40) PRIMARY KEY, card CHAR(16), n INT);
        INSERT INTO shop.users VALUES ('secret1', 'secret0001', 1), ('secret2', 'secret0002', 2), ('secret3', 'secret0003', 3)");
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    configured.write(&section(
        "copy",
        &target.sink_url(),
        &["match = 'shop.users'\nmask = { email = 'hash', card = 'last4' }"],
    ));
    let mut said = configured.run().success().stderr;
    target
        .execute("DELETE FROM shop.users WHERE n = 1; UPDATE shop.users SET card = '' WHERE n = 2");
    source.execute("UPDATE shop.users SET n = 9 WHERE n = 1");
    said += &configured
        .run()
        .failure(3, &["drifted", "binspool skip copy"])
        .stderr;
    said += &configured
        .0
        .spawn("skip", &["copy"])
        .finish()
        .success()
        .stderr;
    said += &configured.run().success().stderr;
    let diff = configured.diff(&[]);
    let line = |email, rest| {
        format!(
            r#"users {{"email":"{}"}} {rest}"#,
            source.session().value(&format!("SELECT {}", hmac(email)))
        )
    };
    let mut expected = [
        line("'secret1'", "missing []"),
        line("'secret2'", r#"changed ["card"]"#),
    ];
    expected.sort();
    assert_eq!(differences(&diff, "copy"), expected);
    let kept = configured
        .0
        .files()
        .into_iter()
        .filter(|it| it.iter().any(|it| it == "skipped"));
    let kept = String::from_iter(kept.map(|it| fs::read_to_string(it).unwrap()));
    assert!(kept.contains(r#""card":"******0001","n":9"#), "{kept}");
    let (repair, status) = (
        configured.diff(&["--repair"]).success(),
        configured.0.spawn("status", &["--json"]).finish(),
    );
    for text in [
        said,
        kept,
        diff.stdout,
        diff.stderr,
        repair.stdout,
        repair.stderr,
        status.stdout,
    ] {
        assert!(
            !text.contains("secret") && !text.contains(super::KEY),
            "{text}"
        );
    }
    assert_eq!(
        target
            .session()
            .column("SELECT CONCAT(card, n) FROM shop.users ORDER BY n"),
        ["******00022", "******00033", "******00019"]
    );
}

#[test]
fn a_giant_update_passes_a_filter_and_a_mask_within_the_bound() {
    let (source, rows) = wide_server(wide_version(), &[]);
    let (configured, cell) = (
        Configured(Capture::begin(&source, &[])),
        sized(40, 300) << 20,
    );
    source.script(workload::WIDE_UPDATE);
    source.execute(&format!("SET GLOBAL max_allowed_packet = {}", 1 << 30));
    source.execute(&format!("CREATE TABLE bench.cells (id INT PRIMARY KEY, a LONGTEXT, b LONGTEXT, c LONGTEXT); INSERT INTO bench.cells SELECT 1, t, t, t FROM (SELECT CONCAT(REPEAT('x', {cell}), 'tail') t) made"));
    let out = configured.0.scratch().join("out");
    let rules = [
        "match = 'bench.wide'\nwhere = 'priority < 2'\nmask = { email = 'hash' }",
        "match = 'bench.cells'\nwhere = \"a LIKE '%tail' AND c > 'x'\"\nmask = { a = 'hash', b = 'last4' }",
    ];
    configured.write(&section("out", &format!("file:{}", out.display()), &rules));
    let run = configured
        .0
        .spawn("run", &["--config", &configured.path(), "--until", "end"]);
    let peak = run.measured().finish().success().usage().peak_mib();
    announce(&format!(
        "rules: an update of {rows} rows and three cells of {} MiB took {peak:.1} MiB",
        cell >> 20
    ));
    assert!(peak < MEMORY_BOUND_MIB / 2.0, "{peak} MiB");
    let (mut updates, mut cells) = (0, Value::Null);
    for path in fs::read_dir(out)
        .unwrap()
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "jsonl"))
    {
        for line in BufReader::new(fs::File::open(path).unwrap())
            .lines()
            .map(Result::unwrap)
        {
            match line.len() > cell {
                true => cells = line.parse::<Value>().unwrap()["after"].take(),
                false => {
                    updates += usize::from(line.contains(r#""op":"u""#) && !line.contains('@'))
                }
            }
        }
    }
    let mut sql = source.session();
    assert_eq!(
        updates.to_string(),
        sql.value("SELECT COUNT(*) FROM bench.wide WHERE priority < 2")
    );
    assert_eq!(
        cells["a"],
        sql.value(&format!("SELECT {} FROM bench.cells", hmac("a")))
    );
    assert!(cells["b"] == "*".repeat(cell) + "tail" && cells["c"] == "x".repeat(cell) + "tail");
}

#[test]
fn a_rule_holds_under_a_table_s_other_names() {
    let (source, target) = shared_pair();
    source.execute(&format!(
        "{USERS}; INSERT INTO users VALUES {}, {}",
        user(1),
        user(2)
    ));
    let configured = Configured(Capture::begin(&source, &["--snapshot"]));
    source.execute("RENAME TABLE shop.users TO shop.customers");
    configured.0.catch_up();
    let own = MASKS.replace(
        "shop.users'",
        "shop.customers'\nto = 'shop.users'\nwhere = 'id = 1'",
    );
    let rules = [&own, "match = 'shop.*'\nwhere = 'id > 0'"];
    configured
        .write(&(section("out", "stdout", &rules) + &section("copy", &target.sink_url(), &rules)));
    let mut printed = configured.run().success().stdout;
    assert_eq!(
        target.session().column("SELECT card FROM shop.users"),
        ["************0001"]
    );
    source.execute(&format!(
        "RENAME TABLE shop.customers TO shop.old; INSERT INTO shop.old VALUES {}",
        user(3)
    ));
    printed += &configured.run().success().stdout;
    assert!(
        printed.contains("****0001")
            && !["secret", "****0002", "****0003"]
                .iter()
                .any(|it| printed.contains(it)),
        "{printed}"
    );
    assert_eq!(
        target.session().column("SELECT card FROM shop.old"),
        ["************0001"]
    );
}

#[test]
fn a_renamed_table_follows_the_removal_of_the_last_rule() {
    for is_dropped in [false, true] {
        let (source, target) = shared_pair();
        source.execute(&format!(
            "{USERS}; INSERT INTO users VALUES {}, {}",
            user(1),
            user(2)
        ));
        let configured = Configured(Capture::new(&source, &["--snapshot"]));
        let run = |rules: &[&str]| {
            configured
                .write(&section("copy", &target.sink_url(), rules))
                .run()
                .success()
        };
        let rule = format!("{MASKS}\nwhere = 'id = 1'");
        run(&[&rule]);
        source.execute("RENAME TABLE shop.users TO shop.old");
        run(&[&rule]);
        if is_dropped {
            source.execute(&format!(
                "INSERT INTO shop.old VALUES {}; DROP TABLE shop.old",
                user(3)
            ));
            configured.0.catch_up();
        }
        run(&[]);
        let sql = match is_dropped {
            true => "SHOW TABLES FROM shop",
            false => "SELECT * FROM shop.old ORDER BY id",
        };
        assert_eq!(target.session().rows(sql), source.session().rows(sql));
    }
}

#[test]
fn a_cascade_from_a_withheld_column_reaches_the_copy() {
    let (source, target) = shared_pair();
    source.execute(&format!(
        "{USERS}; CREATE TABLE orders (id INT PRIMARY KEY, email VARCHAR(40), FOREIGN KEY (email) REFERENCES users (email) ON UPDATE CASCADE);
         INSERT INTO users VALUES {}; INSERT INTO orders SELECT id, email FROM users", user(1)
    ));
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    configured
        .write(&section(
            "copy",
            &target.sink_url(),
            &["match = 'shop.users'\nexclude-columns = ['email']"],
        ))
        .run()
        .success();
    source.execute("UPDATE shop.users SET email = 'new'");
    configured.run().success();
    assert_eq!(
        target.session().column("SELECT email FROM shop.orders"),
        ["new"]
    );

    source.execute("CREATE TABLE shop.mails (email VARCHAR(40) PRIMARY KEY); INSERT INTO shop.mails VALUES ('secret')");
    configured.run().success();
    let diff = configured
        .write(&section(
            "copy",
            &target.sink_url(),
            &["match = 'shop.mails'\nmask = { email = 'hash' }"],
        ))
        .diff(&["shop.mails"]);
    assert!(
        diff.stdout.contains(r#""key":{},"kind":"extra""#) && !diff.stdout.contains("secret"),
        "{}",
        diff.stdout
    );
}

#[test]
fn a_new_shard_has_the_mask_of_a_column_that_the_others_have_renamed() {
    let source = Server::shared(any_version());
    source.execute("CREATE DATABASE d; CREATE TABLE d.t1 (id INT PRIMARY KEY, card VARCHAR(20))");
    let configured = Configured(Capture::begin(&source, &[]));
    source.execute("USE d; ALTER TABLE t1 CHANGE card pan VARCHAR(20); CREATE TABLE t2 (id INT PRIMARY KEY, pan VARCHAR(20)); INSERT INTO t2 VALUES (1, 'secret1234')");
    let printed = configured
        .write(&section(
            "out",
            "stdout",
            &["match = 'd.t*'\nmask = { card = 'last4' }"],
        ))
        .run()
        .success()
        .stdout;
    assert!(
        printed.contains("******1234") && !printed.contains("secret"),
        "{printed}"
    );
}
