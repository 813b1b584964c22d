//! Runs one plan at one level.

use std::panic::{self, AssertUnwindSafe};

use crate::plan::Plan;
use crate::reach::Reach;
use crate::targets::Target;
use crate::trials::rules;
use crate::verdict::{Invariant, Verdict};
use crate::world::{Summary, World};
use crate::{memory, pure, story};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Level {
    /// The core, driven directly, with sinks beside it in some seeds.
    Pure,
    /// The core inside the shipped tokio driver.
    #[cfg(feature = "turmoil")]
    Turmoil,
    /// The same as `pure`, with sinks in every seed.
    Sinks,
    /// Only the trial of a sink under rules.
    Rules,
    /// The same as `sinks`, with Iceberg in the place of another copy. It is slow, so `pure` has it in few seeds.
    Iceberg,
}

impl Level {
    pub fn plan(self, seed: u64) -> Plan {
        match self {
            Self::Iceberg => Plan::with_iceberg(seed),
            Self::Pure if seed % 500 == 499 => Plan::with_iceberg(seed),
            _ => Plan::new(seed, self == Self::Sinks),
        }
    }
}

/// Runs the plan at the pure level, and returns the targets that its sinks have filled.
pub fn fill_targets(plan: &Plan) -> Verdict<Vec<Target>> {
    story::begin(false);
    memory::reset();
    let mut world = World::new(plan);
    pure::run(&mut world).map(|_| world.into_targets())
}

pub struct Report {
    pub verdict: Verdict<Summary>,
    /// Empty unless it was asked for.
    pub trace: String,
    pub reach: Reach,
}

pub fn run(plan: &Plan, level: Level, tracing: bool) -> Report {
    let mut report = run_once(plan, level, tracing);
    if plan.twice
        && let Ok(first) = &report.verdict
    {
        let second = run_once(plan, level, false);
        let digest = second.verdict.map(|summary| summary.digest);
        if digest != Ok(first.digest) || second.reach != report.reach {
            let evidence = format!(
                "one run has the digest {}, and the next {digest:?}",
                first.digest
            );
            report.verdict = Err(Invariant::Determinism.broken(evidence));
        }
    }
    report
}

fn run_once(plan: &Plan, level: Level, tracing: bool) -> Report {
    memory::reset();
    story::begin(tracing);
    story::tell!("{plan:?}");
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| match level {
        Level::Pure | Level::Sinks | Level::Iceberg => pure::run(&mut World::new(plan)),
        Level::Rules => rules::check(plan, plan.rng.clone()),
        #[cfg(feature = "turmoil")]
        Level::Turmoil => crate::networked::run(plan),
    }));
    let verdict = outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Invariant::NoPanic.broken(text.unwrap_or("no message")))
    });
    let (trace, reach) = story::end();
    Report {
        verdict,
        trace,
        reach,
    }
}
