//! Every kind of copy ends equal to its source under its rules, whatever the history, the kills and the rules before.

use std::time::Duration;

use binspool_tests::{Broker, Capture, PgDatabase, SearchNode, Server, Version};
use fastrand::Rng;

use super::{Configured, hmac, section};
use crate::differential::{latest_by_key, rows_of, run_seeds, selected_rows};
use crate::histories::{self, TABLES};
use crate::postgres::copied_rows;
use crate::search::documents;
use crate::support::shared_pair;

#[derive(Debug)]
struct Rule {
    table: &'static str,
    to: Option<String>,
    condition: Option<&'static str>,
    hashed: Option<&'static str>,
}

impl Rule {
    fn random(rng: &mut Rng, table: &'static str, seed: u64) -> Self {
        Self {
            table,
            to: (rng.u8(..3) == 0).then(|| format!("seed{seed}.{table}_{}", rng.u8(..2))),
            // The types of these columns change, and every one of them is compared with text.
            condition: rng
                .choice([
                    None,
                    None,
                    Some("v LIKE '1%'"),
                    Some("id NOT LIKE '2%' OR v IS NULL"),
                ])
                .unwrap(),
            hashed: rng.choice([None, None, Some("id"), Some("v")]).unwrap(),
        }
    }

    fn text(&self) -> String {
        let keys = [
            self.to.as_ref().map(|it| format!("to = {it:?}")),
            self.condition.map(|it| format!("where = {it:?}")),
            self.hashed.map(|it| format!("mask = {{ {it} = 'hash' }}")),
        ];
        format!(
            "match = 'd.{}'\n{}",
            self.table,
            Vec::from_iter(keys.into_iter().flatten()).join("\n")
        )
    }
}

#[test]
fn every_copy_ends_equal_to_its_source_under_its_rules() {
    run_seeds("1000..1003", check);
}

#[test]
fn a_table_that_was_made_just_before_a_crash_follows_a_new_rule() {
    const TABLE: &str =
        "CREATE TABLE d.t (id INT PRIMARY KEY, v INT); INSERT INTO d.t VALUES (1, 2)";
    for is_made_by_copy in [false, true] {
        let (source, target) = shared_pair();
        source.execute("CREATE DATABASE d; CREATE TABLE d.other (id INT PRIMARY KEY)");
        let configured = Configured(Capture::new(&source, &["--snapshot"]));
        let run = |parameters: &str, rules: &[&str]| {
            let url = target.sink_url() + parameters;
            configured.write(&section("sql", &url, rules)).run()
        };
        run("", &[]).success();
        source.execute(TABLE);
        if is_made_by_copy {
            run("?exclude=d.t", &[]).success();
        }
        // The checkpoint stays before the table, as after a crash.
        target.script(
            "DELIMITER //
             CREATE TRIGGER _binspool.crash BEFORE INSERT ON _binspool.checkpoints FOR EACH ROW
             IF EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = 'd' AND table_name = 't')
             THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'crash'; END IF//",
        );
        run("", &[]).failure(3, &["crash"]);
        target.execute("DROP TRIGGER _binspool.crash");

        let rule = "match = 'd.t'\nmask = { id = 'hash' }\nexclude-columns = ['v']";
        run("", &[rule]).success();
        assert_eq!(
            target.session().rows("SELECT * FROM d.t"),
            source.session().rows(&format!("SELECT {}", hmac("1")))
        );
    }
}

#[test]
fn ddl_that_a_crash_has_interrupted_leaves_nothing_of_the_old_rule() {
    const SWAP: &str = "RENAME TABLE d.t TO d.x, d.u TO d.t, d.x TO d.u";
    const MERGED: &str = "to = 'd.m'\norigin-column = 'shard'";
    // The source's DDL, the part of the rule that stays, and the table and the text that show that it has run.
    for (ddl, kept, table, sign) in [
        ("ALTER TABLE d.t ADD x INT DEFAULT 3", "", "t", "x"),
        ("ALTER TABLE d.t ADD x INT DEFAULT 3", MERGED, "m", "x"),
        ("ALTER TABLE d.t ADD x INT, RENAME TO d.n", "", "n", "x"),
        ("RENAME TABLE d.t TO d.n", "", "n", "v"),
        (SWAP, "", "u", "v"),
    ] {
        let (source, target) = shared_pair();
        source.execute(
            "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT, w INT); INSERT INTO d.t VALUES (1, 2, 3);
             CREATE TABLE d.u (id INT PRIMARY KEY, w INT)",
        );
        let configured = Configured(Capture::new(&source, &["--snapshot"]));
        let run = |keys: &str| {
            let rule = format!("match = 'd.*'\n{kept}\n{keys}");
            configured
                .write(&section("sql", &target.sink_url(), &[rule]))
                .run()
        };
        run("where = 'id > 0'").success();
        source.execute(ddl);
        // The checkpoint and a merged table's stored definition stay before the DDL, as after a crash.
        for store in ["checkpoints", "owners"] {
            target.script(format!(
                "DELIMITER //
                 CREATE TRIGGER _binspool.{store} BEFORE INSERT ON _binspool.{store} FOR EACH ROW
                 IF EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema = 'd' AND table_name = '{table}' AND column_name = '{sign}')
                 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'crash'; END IF//"
            ));
        }
        run("where = 'id > 0'").failure(3, &["crash"]);
        target.execute("DROP TRIGGER _binspool.checkpoints; DROP TRIGGER _binspool.owners");

        run("columns = ['id', 'w']\nmask = { w = 'hash' }").success();
        let mut sql = target.session();
        let mut columns = sql.column(&format!("SHOW COLUMNS FROM d.{table}"));
        columns.retain(|it| it != "shard");
        assert_eq!(columns, ["id", "w"], "{ddl}");
        assert_eq!(
            sql.rows(&format!("SELECT w FROM d.{table}")),
            source.session().rows(&format!("SELECT {}", hmac("3")))
        );
    }
}

#[test]
fn what_a_person_adds_after_a_crash_does_not_pass_for_the_new_rule() {
    let (source, target) = shared_pair();
    source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT)");
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    let write = |rules: &[&str]| configured.write(&section("sql", &target.sink_url(), rules));
    write(&[]).run().success();

    // The open transaction keeps the sink's ALTER waiting.
    let mut sql = target.session();
    sql.execute("BEGIN; SELECT 1 FROM d.t");
    let run = write(&["match = 'd.t'\nexclude-columns = ['v']"]).start();
    run.wait_for("the ALTER", || {
        let waiting = "SELECT id FROM information_schema.processlist WHERE info LIKE 'ALTER%'";
        !target.session().column(waiting).is_empty()
    });
    run.kill();
    target.drop_connections();
    sql.execute("ROLLBACK; ALTER TABLE d.t ADD own INT, ADD UNIQUE (own)");

    configured.run().success();
    assert_eq!(sql.column("SHOW COLUMNS FROM d.t"), ["id", "own"]);
}

#[test]
fn rows_of_an_old_rule_do_not_stop_a_rename() {
    let (source, target) = shared_pair();
    // Most hashes become the same number.
    source.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)");
    let ids = Vec::from_iter((1..=20).map(|it| it.to_string()));
    source.execute(&format!("INSERT INTO d.t VALUES ({})", ids.join("), (")));
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    let run = |rules: &[&str]| {
        configured
            .write(&section("sql", &target.sink_url(), rules))
            .run()
    };
    run(&["match = 'd.*'\nmask = { id = 'hash' }"]).success();
    source.execute("RENAME TABLE d.t TO d.n");
    run(&[]).success();
    assert_eq!(
        target.session().column("SELECT id FROM d.n ORDER BY id"),
        ids
    );
}

fn check(seed: u64, broker: &Broker, node: &dyn SearchNode) {
    let (mut rng, versions) = (Rng::with_seed(seed), Version::selected());
    let (source, target) = (
        Server::shared(versions[seed as usize % versions.len()]),
        Server::shared_target(*rng.choice(&versions).unwrap()),
    );
    let (name, mut sql) = (format!("seed{seed}"), source.session());
    // The copies that a swap makes have no rules, and so are left out.
    let configured = Configured(Capture::new(
        &source,
        &["--snapshot", "--name", &name, "--exclude", "d._*"],
    ));
    sql.execute(&histories::schema("d"));
    for table in ["root"].iter().chain(&TABLES) {
        sql.execute(&histories::fill(&mut rng, table));
    }
    let mut rules: Vec<_> = TABLES
        .iter()
        .map(|table| Rule::random(&mut rng, table, seed))
        .collect();
    let postgres = PgDatabase::create();
    let write = |rules: &[Rule], stale: &str| {
        let texts = Vec::from_iter(rules.iter().map(Rule::text));
        configured.write(
            &[
                section("sql", &target.sink_url(), &texts),
                section("postgres", &postgres.url(), &texts),
                section("index", &(node.url() + "?exclude=d.bag"), &texts),
                section("topic", &(broker.url() + stale), &texts),
            ]
            .concat(),
        );
    };
    for _ in 0..3 {
        write(&rules, "");
        eprintln!("seed {seed} on {} runs with {rules:?}", source.version());
        let run = configured.start();
        for _ in 0..rng.u8(4..16) {
            // A table keeps the rules of its earlier names, and a computed column is withheld with its input.
            let step = histories::step(&mut rng, source.version())
                .replace("AS (id + 1) STORED", "DEFAULT 1")
                .replace("DEFAULT (id + 1)", "DEFAULT 1");
            if !step.starts_with("RENAME") {
                eprintln!("seed {seed}: {step}: {:?}", sql.try_execute(&step));
            }
            // Not a wait: it varies how far the sinks have come.
            std::thread::sleep(Duration::from_millis(rng.u64(..150)));
        }
        let stderr = run.kill().stderr;
        eprintln!("seed {seed} says:\n{stderr}");
        assert!(!stderr.contains("has stopped") && !stderr.contains("panicked"));
        for rule in &mut rules {
            if rng.u8(..4) == 0 {
                *rule = Rule::random(&mut rng, rule.table, seed);
            }
        }
    }
    write(&rules, "");
    eprintln!(
        "seed {seed} ends with {rules:?}\n{}",
        configured.run().success().stderr
    );
    write(&rules, "?exclude=d.parent&exclude=d.child&exclude=d.leaf");
    let diff = configured.diff(&[]);
    assert_eq!(
        (diff.code, &*diff.stdout),
        (Some(0), ""),
        "seed {seed}: {}",
        diff.stderr
    );

    let topics = latest_by_key(broker, &format!("{name}\\..*"));
    let places: Vec<_> = rules
        .iter()
        .map(|it| it.to.clone().unwrap_or(format!("{name}.d.{}", it.table)))
        .collect();
    let is_left_behind = |topic: &&String| {
        // No tombstone can name a record without a key.
        let has_keys = topics[*topic].keys().any(|key| key != "null");
        !places.contains(topic) && !topic.ends_with(".root") && has_keys
    };
    assert_eq!(topics.keys().find(is_left_behind), None, "seed {seed}");
    for Rule {
        table,
        to,
        condition,
        hashed,
    } in rules
    {
        let shown = |column: &str| {
            Some(if hashed == Some(column) {
                hmac(column)
            } else {
                column.to_owned()
            })
        };
        let expected = selected_rows(
            &source,
            &format!("d.{table}"),
            shown,
            condition.unwrap_or("TRUE"),
        );
        let found = selected_rows(
            &target,
            to.as_ref().unwrap_or(&format!("d.{table}")),
            |it| Some(it.to_owned()),
            "TRUE",
        );
        assert_eq!(found, expected, "seed {seed}: {table}");
        let found = copied_rows(&postgres, to.as_ref().unwrap_or(&format!("d.{table}")));
        assert_eq!(found, expected, "seed {seed}: {table} on PostgreSQL");
        let place = to.unwrap_or(format!("{name}.d.{table}"));
        if table != "bag" {
            assert_eq!(
                rows_of(documents(node, &place).values()),
                expected,
                "seed {seed}: the index of {table}"
            );
        }
        if !["bag", "parent", "child", "leaf"].contains(&table) {
            assert_eq!(
                rows_of(topics.get(&place).into_iter().flat_map(|it| it.values())),
                expected,
                "seed {seed}: the topic of {table}"
            );
        }
    }
}
