//! The fixed seeds that every change must pass.

use std::ops::Range;

use binspool_sim::run::{Level, run};
use binspool_sim::scenario::Scenario;
use binspool_sim::sweep::{Sweep, sweep};
use clap::ValueEnum;

fn pass(seeds: Range<u64>, level: Level) -> Sweep {
    let result = sweep(seeds.clone(), level, |_| {});
    if let Some((seed, violation)) = &result.failure {
        panic!("seed {seed} at {level:?} {violation}");
    }
    assert_eq!(result.passed, seeds.end - seeds.start);
    result
}

#[test]
fn pure_seeds_pass_and_reach_every_path() {
    let unreached = pass(0..6000, Level::Pure).tally.unreached();
    assert!(unreached.is_empty(), "no seed reached {unreached:#?}");
}

#[test]
fn turmoil_seeds_pass() {
    pass(0..300, Level::Turmoil);
}

#[test]
fn sink_seeds_pass() {
    pass(0..600, Level::Sinks);
}

#[test]
fn iceberg_seeds_pass() {
    pass(0..40, Level::Iceberg);
}

#[test]
fn rule_seeds_pass() {
    pass(0..150, Level::Rules);
}

#[test]
fn seeds_that_once_failed_pass() {
    let lines = include_str!("../../failed-seeds.txt").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        let seed = words.next().unwrap().parse().unwrap();
        let level = Level::from_str(words.next().unwrap(), false).unwrap();
        if let Err(violation) = run(&level.plan(seed), level, false).verdict {
            panic!("{line}: {violation}");
        }
    }
}

#[test]
fn scenarios_pass() {
    for scenario in Scenario::value_variants() {
        if let Err(violation) = scenario.run(0, 128 << 20, Level::Pure, false).verdict {
            panic!("{scenario:?} {violation}");
        }
    }
}
