//! Every kind of copy ends equal to its source, whatever the history, the filters and the kills.
//! `TESTBED_SEEDS=A..B` runs other seeds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use binspool_tests::{Broker, Capture, PgDatabase, SearchNode, Server, Version, announce};
use fastrand::Rng;
use serde_json::Value;

use crate::histories::{self, TABLES};
use crate::kafka::broker;
use crate::postgres::copied_rows;
use crate::search::{documents, node};

/// The cells that are not NULL, by column.
pub type Row = BTreeMap<String, String>;

#[test]
fn every_copy_ends_equal_to_its_source() {
    run_seeds("0..3", check);
}

pub fn seeds(usual: &str) -> Range<u64> {
    let seeds = std::env::var("TESTBED_SEEDS").unwrap_or(usual.into());
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Each seed's indexes must start with `seedN.`.
pub fn run_seeds(usual: &str, check: fn(u64, &Broker, &dyn SearchNode)) {
    let Range { start: first, end } = seeds(usual);
    let (broker, node) = (&*broker(), &*node());
    let fails = |&seed: &u64| {
        let has_failed = catch_unwind(AssertUnwindSafe(|| check(seed, broker, node))).is_err();
        node.request(&format!("DELETE /seed{seed}.*"), "");
        if has_failed {
            announce(&format!("seed {seed} fails"));
        }
        has_failed
    };
    // A seed mostly waits.
    let failed: Vec<_> = std::thread::scope(|scope| {
        let workers = [0, 1, 2].map(|nth| {
            scope.spawn(move || Vec::from_iter((first + nth..end).step_by(3).filter(fails)))
        });
        workers
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    assert!(failed.is_empty(), "seeds {failed:?}");
}

fn check(seed: u64, broker: &Broker, node: &dyn SearchNode) {
    let (mut rng, versions) = (Rng::with_seed(seed), Version::selected());
    let source = Server::shared(versions[seed as usize % versions.len()]);
    let targets = [Version::is_mysql, Version::is_mariadb].map(|is_of_kind| {
        let own: Vec<_> = Version::selected()
            .into_iter()
            .filter(|&it| is_of_kind(it))
            .collect();
        rng.choice(own).map(Server::shared_target)
    });
    let name = format!("seed{seed}");
    let mut options = vec!["--snapshot", "--name", &name];
    options.extend(
        ["d._*", "d.root"]
            .into_iter()
            .filter(|_| rng.bool())
            .flat_map(|it| ["--exclude", it]),
    );
    let capture = Capture::new(&source, &options);
    let mut sinks: Vec<_> = targets
        .iter()
        .flatten()
        .map(|it| it.sink_url() + "?")
        .collect();
    let postgres = PgDatabase::create();
    sinks.push(postgres.url() + "?");
    sinks.extend([node.url() + "?exclude=d.bag&", broker.url() + "?"]);
    eprintln!("--- seed {seed} on {}: {options:?}", source.version());

    let mut sql = source.session();
    sql.execute(&histories::schema("d"));
    for table in ["root"].iter().chain(&TABLES) {
        sql.execute(&histories::fill(&mut rng, table));
    }
    let first_rounds: Vec<_> = sinks
        .iter()
        .map(|_| rng.u8(..8).saturating_sub(4))
        .collect();
    for round in 0..3 {
        let mut arguments = Vec::new();
        for (sink, _) in sinks
            .iter()
            .zip(&first_rounds)
            .filter(|(_, first)| **first <= round)
        {
            let excluded = rng
                .choice(["_*", "_*", "x", "x", "x", "a", "child", "parent"])
                .unwrap();
            arguments.push(format!("--sink={sink}exclude=d.{excluded}"));
        }
        eprintln!("seed {seed} runs with {arguments:?}");
        let run = capture.start(&Vec::from_iter(arguments.iter().map(String::as_str)));
        for _ in 0..rng.u8(4..16) {
            let step = histories::step(&mut rng, source.version());
            eprintln!("seed {seed}: {step}: {:?}", sql.try_execute(&step));
            // Not a wait: it varies how far the sinks have come.
            std::thread::sleep(Duration::from_millis(rng.u64(..150)));
        }
        let stderr = run.kill().stderr;
        eprintln!("seed {seed} says:\n{stderr}");
        assert!(!stderr.contains("has stopped") && !stderr.contains("panicked"));
    }
    let arguments: Vec<_> = sinks.iter().map(|it| format!("--sink={it}")).collect();
    eprintln!(
        "{}",
        capture
            .run_to_end(&Vec::from_iter(arguments.iter().map(String::as_str)))
            .success()
            .stderr
    );

    let mut compared = Vec::from_iter(arguments.iter().map(String::as_str));
    let cascaded = ["parent", "child", "leaf"]
        .map(|it| format!("&exclude=d.{it}"))
        .concat();
    let feed = format!("{}{cascaded}", compared.pop().unwrap());
    let diff = capture.diff(&[&compared[..], &[&feed]].concat());
    assert_eq!((diff.code, &*diff.stdout), (Some(0), ""), "{}", diff.stderr);

    let topics = latest_by_key(broker, &format!("{name}\\..*"));
    for table in TABLES {
        let expected = table_rows(&source, table);
        for target in targets.iter().flatten() {
            assert_eq!(
                table_rows(target, table),
                expected,
                "{table} on {}",
                target.version()
            );
        }
        assert_eq!(
            copied_rows(&postgres, &format!("d.{table}")),
            expected,
            "{table} on PostgreSQL"
        );
        if table == "bag" {
            continue;
        }
        assert_eq!(
            rows_of(documents(node, &format!("{name}.d.{table}")).values()),
            expected,
            "the index of {table}"
        );
        // A topic gets no record for what a cascade did.
        if !["parent", "child", "leaf"].contains(&table) {
            let values = topics
                .get(&format!("{name}.d.{table}"))
                .into_iter()
                .flat_map(BTreeMap::values);
            assert_eq!(rows_of(values), expected, "the topic of {table}");
        }
    }
}

/// By topic and key, the row of the last record, unless that is a tombstone.
pub fn latest_by_key(broker: &Broker, topics: &str) -> BTreeMap<String, BTreeMap<String, Value>> {
    let mut latest = BTreeMap::<_, BTreeMap<_, _>>::new();
    for line in broker.dump(topics).finish().success().stdout.lines() {
        let record: Value = line.split_once('\t').unwrap().1.parse().unwrap();
        let rows = latest
            .entry(record["topic"].as_str().unwrap().to_owned())
            .or_default();
        // Kafka compares a key's bytes, so the order of its fields counts.
        let (key, _) = line
            .split_once(",\"key\":")
            .unwrap()
            .1
            .split_once(",\"value\":")
            .unwrap();
        match &record["value"] {
            Value::Null => rows.remove(key),
            value => rows.insert(key.to_owned(), value["after"].clone()),
        };
    }
    latest
}

fn table_rows(server: &Server, table: &str) -> Vec<Row> {
    selected_rows(
        server,
        &format!("d.{table}"),
        |name| Some(name.to_owned()),
        "TRUE",
    )
}

/// `expression` gives what is selected under each column's name.
pub fn selected_rows(
    server: &Server,
    table: &str,
    expression: impl Fn(&str) -> Option<String>,
    condition: &str,
) -> Vec<Row> {
    let mut sql = server.session();
    let columns = sql.column(&format!("SHOW COLUMNS FROM {table}"));
    let (names, selected): (Vec<_>, Vec<_>) = columns
        .iter()
        .filter_map(|it| Some((it.clone(), expression(it)?)))
        .unzip();
    let row = |cells: Vec<Option<String>>| {
        names
            .iter()
            .zip(cells)
            .filter_map(|(name, cell)| Some((name.clone(), cell?)))
            .collect()
    };
    let mut rows: Vec<_> = sql
        .rows(&format!(
            "SELECT {} FROM {table} WHERE {condition}",
            selected.join(", ")
        ))
        .into_iter()
        .map(row)
        .collect();
    rows.sort();
    rows
}

pub fn rows_of<'a>(documents: impl Iterator<Item = &'a Value>) -> Vec<Row> {
    let row = |document: &Value| {
        let cells = document
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, cell)| !cell.is_null());
        cells
            .map(|(name, cell)| {
                (
                    name.clone(),
                    cell.as_str().map_or(cell.to_string(), str::to_owned),
                )
            })
            .collect()
    };
    let mut rows: Vec<_> = documents.map(row).collect();
    rows.sort();
    rows
}
