//! Shards that merge, from one process and from two.

use std::time::Duration;

use binspool_tests::{Broker, Capture, PgDatabase, SearchNode, Server, Version};
use fastrand::Rng;

use super::{Configured, section};
use crate::differential::{Row, latest_by_key, rows_of, run_seeds, selected_rows};
use crate::postgres::copied_rows;
use crate::search::documents;
use crate::support::{differences, shared_pair};

const ORDERS: &str = "orders (id INT PRIMARY KEY, v INT NOT NULL, code INT, UNIQUE (code))";

fn create(db: &str) -> String {
    format!(
        "CREATE DATABASE {db}; USE {db}; CREATE TABLE {ORDERS}; CREATE TABLE bag (id INT, v INT); {}",
        "INSERT INTO orders VALUES (1, 1, 1), (2, 2, 2); INSERT INTO bag VALUES (1, 1), (1, 1)"
    )
}

fn merge(db: &str) -> String {
    format!("match = 'shop_*.*'\nto = '{db}.*'\norigin-column = 'shard'")
}

/// The server may refuse it.
fn step(rng: &mut Rng) -> String {
    let ([one, other], table, column) = (
        [(); 2].map(|()| rng.u8(1..20)),
        *rng.choice(&["orders", "orders", "bag"]).unwrap(),
        format!("c{}", rng.u8(..3)),
    );
    match rng.u8(..26) {
        0..=6 => crate::histories::fill(rng, table),
        7..=8 => format!("UPDATE {table} SET v = {one} WHERE id % 3 = {}", other % 3),
        9 => format!("UPDATE {table} SET {column} = {one} WHERE id % 2 = 0"),
        10 => format!("UPDATE {table} SET id = {one} WHERE id = {other}"),
        11 => format!("DELETE FROM {table} WHERE id % 4 = {}", one % 4),
        12 => format!("TRUNCATE {table}"),
        13..=16 => format!("ALTER TABLE {table} ADD {column} {}", rng.choice(&["INT", "INT NOT NULL DEFAULT 7", "BIGINT DEFAULT 8 FIRST"]).unwrap()),
        17 => format!("ALTER TABLE {table} DROP {column}"),
        18..=19 => format!("ALTER TABLE {table} CHANGE {column} c{} INT", one % 3),
        20 => format!("ALTER TABLE {table} MODIFY {} {} NOT NULL", rng.choice(&["id", "v"]).unwrap(), rng.choice(&["BIGINT", "SMALLINT UNSIGNED", "INT"]).unwrap()),
        21 => format!("ALTER TABLE {table} CHANGE c0 c1 INT, CHANGE c1 c0 INT"),
        22 => format!("DROP TABLE orders; CREATE TABLE {ORDERS}"),
        23 => format!("ALTER TABLE {table} ADD INDEX by_v (v)"),
        _ => "DROP TABLE IF EXISTS _new; CREATE TABLE _new LIKE orders; INSERT INTO _new SELECT * FROM orders WHERE id % 3 > 0; RENAME TABLE orders TO _old, _new TO orders; DROP TABLE _old".into(),
    }
}

#[test]
fn shards_of_two_processes_end_equal_to_their_sources() {
    run_seeds("2000..2003", check);
}

fn check(seed: u64, broker: &Broker, node: &dyn SearchNode) {
    let (mut rng, versions) = (Rng::with_seed(seed), Version::selected());
    let (source, target) = (
        Server::shared(versions[seed as usize % versions.len()]),
        Server::shared_target(*rng.choice(&versions).unwrap()),
    );
    let (merged, mut sql) = (format!("seed{seed}"), source.session());
    let shards = [("east", "shop_1"), ("east", "shop_2"), ("west", "shop_3")]
        .map(|(name, db)| (format!("{merged}{name}"), db));
    shards.iter().for_each(|(_, db)| sql.execute(&create(db)));
    let rules = [merge(&merged)];
    let postgres = PgDatabase::create();
    let sections = [
        section("postgres", &postgres.url(), &rules),
        section("sql", &target.sink_url(), &rules),
        section("index", &(node.url() + "?exclude=*.bag"), &rules),
        section("topic", &broker.url(), &rules),
    ]
    .concat();
    let processes =
        [(&shards[0].0, "--exclude"), (&shards[2].0, "--include")].map(|(name, option)| {
            let configured = Configured(Capture::new(
                &source,
                &[
                    "--snapshot",
                    "--name",
                    name,
                    option,
                    "shop_3.*",
                    "--exclude",
                    "*._*",
                ],
            ));
            configured.write(&sections);
            configured
        });
    for _ in 0..3 {
        let runs = processes.each_ref().map(Configured::start);
        for _ in 0..rng.u8(8..24) {
            let step = format!("USE {}; {}", shards[rng.usize(..3)].1, step(&mut rng));
            eprintln!("seed {seed}: {step}: {:?}", sql.try_execute(&step));
            // Not a wait: it varies how far the sinks have come.
            std::thread::sleep(Duration::from_millis(rng.u64(..150)));
        }
        for stderr in runs.map(|it| it.kill().stderr) {
            eprintln!("seed {seed} says:\n{stderr}");
            assert!(!stderr.contains("has stopped") && !stderr.contains("panicked"));
        }
    }
    for process in &processes {
        eprintln!("seed {seed} ends with:\n{}", process.run().success().stderr);
    }
    for diff in processes.iter().map(|it| it.diff(&[])) {
        assert_eq!(
            (diff.code, &*diff.stdout),
            (Some(0), ""),
            "seed {seed}: {}",
            diff.stderr
        );
    }
    let all = |server, table: &str| selected_rows(server, table, |it| Some(it.to_owned()), "TRUE");
    let [_, orders] = ["bag", "orders"].map(|table| {
        let marked = |(name, db): &(String, &str)| {
            let origin = ("shard".to_owned(), format!("{name}.{db}.{table}"));
            all(&source, &format!("{db}.{table}"))
                .into_iter()
                .map(move |row| Row::from_iter(row.into_iter().chain([origin.clone()])))
        };
        let mut expected: Vec<_> = shards.iter().flat_map(marked).collect();
        expected.sort();
        assert_eq!(
            all(&target, &format!("{merged}.{table}")),
            expected,
            "seed {seed}: {table}"
        );
        let found = copied_rows(&postgres, &format!("{merged}.{table}"));
        assert_eq!(found, expected, "seed {seed}: {table} on PostgreSQL");
        expected
    });
    let place = format!("{merged}.orders");
    assert_eq!(
        rows_of(documents(node, &place).values()),
        orders,
        "seed {seed}: the index"
    );
    assert_eq!(
        rows_of(
            latest_by_key(broker, &place)
                .values()
                .flat_map(|it| it.values())
        ),
        orders,
        "seed {seed}: the topic"
    );
}

#[test]
fn a_merged_table_follows_each_shard_without_a_copy() {
    for version in Version::selected() {
        let (source, target) = (Server::shared(version), Server::shared_target(version));
        let items = "; CREATE TABLE items (id INT PRIMARY KEY, o INT, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE); INSERT INTO items VALUES (1, 1), (2, 2)";
        ["shop_1", "shop_2"]
            .iter()
            .for_each(|db| source.execute(&(create(db) + items)));
        let configured = Configured(Capture::new(&source, &["--snapshot", "--name", "n"]));
        configured
            .write(&section("sql", &target.sink_url(), &[merge("shop")]))
            .run()
            .success();
        let after = |step: &str| {
            source.execute(step);
            let said = configured.run().success().stderr;
            assert!(!said.contains("filled again"), "{said}");
            let rows = target
                .session()
                .rows("SELECT * FROM shop.orders ORDER BY shard, id");
            Vec::from_iter(rows.into_iter().map(|row| {
                Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("-")))
                    .join(" ")
                    .replace("n.shop_", "")
                    .replace(".orders", "")
            }))
        };
        assert_eq!(
            after("DELETE FROM shop_1.orders WHERE id = 2"),
            ["1 1 1 1", "1 1 1 2", "2 2 2 2"]
        );
        assert_eq!(
            target
                .session()
                .column("SELECT CONCAT(shard, id) FROM shop.items ORDER BY 1"),
            ["n.shop_1.items1", "n.shop_2.items1", "n.shop_2.items2"]
        );
        let change = |db| {
            format!(
                "ALTER TABLE {db}.orders ADD paid INT NOT NULL DEFAULT 5, CHANGE v total INT NOT NULL, DROP code"
            )
        };
        assert_eq!(
            after(&change("shop_1")),
            ["1 - - 1 1 5", "1 1 1 2 - -", "2 2 2 2 - -"]
        );
        assert_eq!(after(&change("shop_2")), ["1 1 1 5", "1 2 1 5", "2 2 2 5"]);

        target.execute("UPDATE shop.orders SET paid = 0 WHERE id = 2; INSERT INTO shop.orders VALUES (9, 'n.shop_1.orders', 0, 0), (9, 'another', 0, 0)");
        let expected = [
            r#"orders {"id":2,"shard":"n.shop_2.orders"} changed ["paid"]"#,
            r#"orders {"id":9,"shard":"n.shop_1.orders"} extra []"#,
        ];
        assert_eq!(
            differences(&configured.diff(&["--repair"]).success(), "sql"),
            expected
        );
        assert_eq!(
            after("DROP DATABASE shop_1"),
            ["9 another 0 0", "1 2 1 5", "2 2 2 5"]
        );
        assert_eq!(
            target.session().column("SHOW DATABASES LIKE 'shop%'"),
            ["shop"]
        );
    }
}

#[test]
fn a_shard_finishes_the_narrowing_that_another_process_died_in() {
    let (source, target) = shared_pair();
    let [east, west] = ["shop_1", "shop_2"].map(|db| {
        source.execute(&create(db));
        let options = ["--snapshot", "--name", db, "--include", &format!("{db}.*")];
        let configured = Configured(Capture::new(&source, &options));
        configured.write(&section("sql", &target.sink_url(), &[merge("shop")]));
        configured.run().success();
        configured
    });
    source.execute("ALTER TABLE shop_1.orders ADD paid INT DEFAULT 5");
    east.run().success();
    // The column is dropped, and the note of that is lost, as in a crash.
    target.script(
        "DELIMITER //
         CREATE TRIGGER _binspool.crash BEFORE INSERT ON _binspool.owners FOR EACH ROW
         IF NEW.origin = '*' AND NEW.definition NOT LIKE '%paid%'
         THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'crash'; END IF//",
    );
    source.execute("ALTER TABLE shop_1.orders DROP paid");
    let said = east.run().stderr;
    assert!(said.contains("crash"), "{said}");
    target.execute("DROP TRIGGER _binspool.crash");

    source.execute("ALTER TABLE shop_2.orders ADD paid INT DEFAULT 5");
    west.run().success();
    assert_eq!(
        target.session().value("SELECT SUM(paid) FROM shop.orders"),
        "10"
    );
}

#[test]
fn an_index_that_the_merged_table_refuses_calls_for_no_copy() {
    let (source, target) = shared_pair();
    for (db, length) in [("shop_1", 100), ("shop_2", 700)] {
        source.execute(&format!(
            "CREATE DATABASE {db}; CREATE TABLE {db}.notes (id INT PRIMARY KEY, a VARCHAR({length}), b VARCHAR({length})) CHARSET=utf8mb4;
             INSERT INTO {db}.notes VALUES (1, 'a', 'b')"
        ));
    }
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    configured.write(&section("sql", &target.sink_url(), &[merge("shop")]));
    configured.run().success();

    // With the other shard's lengths, this key is too long.
    source.execute(
        "ALTER TABLE shop_1.notes ADD INDEX by_text (a, b); INSERT INTO shop_1.notes VALUES (2, 'c', 'd')",
    );
    configured.run().success();
    let marked = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = 'shop' AND table_comment <> ''";
    assert_eq!(target.session().value(marked), "0");
    assert_eq!(
        target.session().value("SELECT COUNT(*) FROM shop.notes"),
        "3"
    );
}

#[test]
fn shards_with_other_keys_stop_the_sink_until_the_table_is_made_anew() {
    let (source, target) = shared_pair();
    ["shop_1", "shop_2"]
        .iter()
        .for_each(|db| source.execute(&create(db)));
    let configured = Configured(Capture::new(&source, &["--snapshot"]));
    configured
        .write(&section("sql", &target.sink_url(), &[merge("shop")]))
        .run()
        .success();
    for db in ["shop_1", "shop_2"] {
        source.execute(&format!("ALTER TABLE {db}.orders DROP PRIMARY KEY, ADD PRIMARY KEY (id, v); INSERT INTO {db}.orders VALUES (1, 5, 5)"));
    }
    configured.run().failure(
        3,
        &[
            "have the keys (shard, id, v) and (shard, id)",
            "drop shop.orders",
        ],
    );
    target.execute("DROP TABLE shop.orders");
    configured.run().success();
    assert_eq!(
        target.session().value("SELECT COUNT(*) FROM shop.orders"),
        "6"
    );
    configured.diff(&[]).success();

    let stranger = Configured(Capture::new(
        &source,
        &[
            "--snapshot",
            "--name",
            "other",
            "--include",
            "shop_1.orders",
        ],
    ));
    stranger
        .write(&section(
            "sql",
            &target.sink_url(),
            &["match = 'shop_1.orders'\nto = 'shop.orders'"],
        ))
        .run()
        .failure(3, &["merged shards"]);
    assert_eq!(
        target.session().value("SELECT COUNT(*) FROM shop.orders"),
        "6"
    );
}
