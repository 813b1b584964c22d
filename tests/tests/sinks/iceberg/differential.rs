//! Iceberg tables end equal to their source, whatever the history and the kills. `TESTBED_SEEDS=A..B` runs other seeds.

use std::time::Duration;

use binspool_tests::{Capture, IcebergReader, Server, Version, Warehouse};
use fastrand::Rng;

use super::require_equal;
use crate::differential::seeds;
use crate::histories::{self, TABLES};

#[test]
fn a_directory_ends_equal_to_its_source() {
    let warehouse = Warehouse::directory();
    let mut readers = [warehouse.reader("pyiceberg")];
    seeds("0..4").for_each(|seed| check(seed, &warehouse, &mut readers));
}

/// Each seed has a database of its own.
pub fn check(seed: u64, warehouse: &Warehouse, readers: &mut [IcebergReader]) {
    let (mut rng, versions) = (Rng::with_seed(seed), Version::selected());
    let (source, db) = (
        Server::shared(versions[seed as usize % versions.len()]),
        format!("d{seed}"),
    );
    let excluded = ["_*", "root"]
        .into_iter()
        .filter(|_| rng.bool())
        .map(|it| format!("--exclude={db}.{it}"));
    let options =
        Vec::from_iter(excluded.chain(["--snapshot".to_owned(), format!("--name=seed{seed}")]));
    let capture = Capture::new(&source, &Vec::from_iter(options.iter().map(String::as_str)));
    let sink = format!(
        "--sink={}",
        warehouse.url(&format!(
            "commit-interval=100ms&snapshots=3&version={}",
            2 + seed / 2 % 2
        ))
    );
    eprintln!("--- seed {seed} on {}: {options:?}", source.version());

    let mut sql = source.session();
    sql.execute(&histories::schema(&db));
    ["root"]
        .iter()
        .chain(&TABLES)
        .for_each(|table| sql.execute(&histories::fill(&mut rng, table)));
    for _ in 0..4 {
        let left_out = rng
            .choice(["x", "x", "x", "x", "x", "a", "child", "parent"])
            .unwrap();
        let run = capture.start(&[&format!("{sink}&exclude={db}.{left_out}")]);
        for _ in 0..rng.u8(4..16) {
            let image = rng.choice(["FULL", "FULL", "MINIMAL"]).unwrap();
            let step = format!(
                "SET binlog_row_image = {image}; {}",
                histories::step(&mut rng, source.version())
            );
            eprintln!("seed {seed}: {step}: {:?}", sql.try_execute(&step));
            // Not a wait: it varies how far the sink has come.
            std::thread::sleep(Duration::from_millis(rng.u64(..150)));
        }
        let stderr = run.kill().stderr;
        eprintln!("seed {seed} without {left_out} says:\n{stderr}");
        assert!(!stderr.contains("has stopped") && !stderr.contains("panicked"));
        if rng.u8(..4) == 0 {
            let _ = std::fs::remove_dir_all(capture.dir().join("index"));
        }
    }
    eprintln!("{}", capture.run_to_end(&[&sink]).success().stderr);
    for reader in readers {
        TABLES
            .iter()
            .for_each(|table| require_equal(reader, &source, &format!("{db}.{table}")));
    }
    assert_eq!(capture.diff(&[&sink]).success().stdout, "");
}
