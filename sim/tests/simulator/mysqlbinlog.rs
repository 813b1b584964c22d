//! The servers' own tools must read what the model writes, and find the same rows in it.

use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use binspool_sim::model::Flavor;
use binspool_sim::model::history::Entry;
use binspool_sim::model::source::Source;
use binspool_sim::model::tape::Tape;
use binspool_sim::model::workload::generate;
use binspool_sim::plan::Plan;
use binspool_tests::Version;

#[test]
fn reads_the_models_files() {
    let tool = |version: Version, flavor| {
        let name = if version.is_mariadb() {
            "mariadb-binlog"
        } else {
            "mysqlbinlog"
        };
        let plans = (0..)
            .map(Plan::of_seed)
            .filter(|plan| plan.dialect.flavor == flavor);
        for plan in plans.filter(|plan| plan.mix.bulk.is_none()).take(30) {
            check(plan, version.program(name));
        }
    };
    for version in Version::selected_where(|v| v.is_mariadb() || v.is_mysql84()) {
        tool(
            version,
            if version.is_mariadb() {
                Flavor::MariaDb
            } else {
                Flavor::MySql
            },
        );
    }
}

fn check(mut plan: Plan, mut tool: std::process::Command) {
    plan.mix.padding = None;
    // Only MariaDB 12.3's tool reads fragments.
    plan.dialect.fragment_size = None;
    // MySQL 8.4's tool does not know vectors.
    plan.dialect.has_vectors = false;
    // Nor does it take a rows event without rows inside a compressed transaction.
    plan.mix.empty_rows = 0;
    // The tools refuse a torn file, and a replica's files would hold the rows a second time.
    (plan.mix.tear, plan.mix.failover) = (0, false);
    let history = Rc::new(generate(plan.rng.clone(), plan.dialect, &plan.mix));
    let mut source = Source::new(history.clone());
    while source.upcoming().is_some() {
        source.step(0);
    }
    let directory = tempfile::tempdir().unwrap();
    for file in &source.server().files {
        let path = directory.path().join(&file.name);
        let mut bytes = Vec::new();
        file.write(&mut bytes).unwrap();
        File::create(&path).unwrap().write_all(&bytes).unwrap();
        tool.arg(path);
    }
    let output = tool
        .args([
            "--verify-binlog-checksum",
            "--verbose",
            "--base64-output=decode-rows",
        ])
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && complaints.is_empty(),
        "{complaints}\n{plan:?}"
    );

    let listing = String::from_utf8_lossy(&output.stdout);
    // The tools stop printing an event at a geometry.
    if listing.contains("column type=255") {
        return;
    }
    let keys = listing
        .lines()
        .filter_map(|line| line.strip_prefix("###   @1="));
    let found: Vec<_> = keys.map(|key| key.split(' ').next().unwrap()).collect();
    let mut lines = Tape::default();
    for group in &history.groups {
        if plan.dialect.gtids {
            let gtid = group.gtid.text(plan.dialect.flavor);
            assert!(listing.contains(&gtid), "no {gtid} for {plan:?}");
        }
        for entry in &group.entries {
            match entry {
                Entry::Rows { rows, .. } => {
                    (0..rows.count).for_each(|row| rows.json(row, &mut lines))
                }
                Entry::Ddl { sql, .. } => assert!(listing.contains(sql), "no {sql} for {plan:?}"),
                _ => {}
            }
        }
    }
    let lines = String::from_utf8(lines.bytes).unwrap();
    let keys = lines.split(r#"{"id":"#).skip(1);
    let expected: Vec<_> = keys
        .map(|rest| rest.split([',', '}']).next().unwrap())
        .collect();
    assert_eq!(found, expected, "{plan:?}");
}
