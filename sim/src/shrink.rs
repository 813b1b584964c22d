//! Cuts a failing plan down to the transactions and faults that its failure needs.

use crate::plan::Plan;
use crate::rng::Rng;

/// A smaller plan draws other random numbers, so it gets this many tries at the same failure.
const TRIES: u64 = 150;

type Count = fn(&mut Plan) -> &mut u64;
type Switch = fn(&mut Plan) -> &mut bool;

/// The odds that a plan can do without. Zero is never.
const ODDS: [Count; 35] = [
    |plan| &mut plan.mix.empty_rows,
    |plan| &mut plan.faults.spoiled_reads,
    |plan| &mut plan.faults.impostors,
    |plan| &mut plan.faults.careless_purge,
    |plan| &mut plan.faults.aim.states,
    |plan| &mut plan.faults.aim.rare_steps,
    |plan| &mut plan.mix.statement,
    |plan| &mut plan.faults.disk.failed_sync,
    |plan| &mut plan.faults.disk.failed_write,
    |plan| &mut plan.faults.disk.short_write,
    |plan| &mut plan.faults.disk.full,
    |plan| &mut plan.faults.disk_hang,
    |plan| &mut plan.faults.network.refusal,
    |plan| &mut plan.faults.network.reset,
    |plan| &mut plan.faults.network.stall,
    |plan| &mut plan.faults.network.half_open,
    |plan| &mut plan.faults.network.flip,
    |plan| &mut plan.faults.network.usurper,
    |plan| &mut plan.faults.network.kill,
    |plan| &mut plan.mix.json_edits,
    |plan| &mut plan.faults.power_loss,
    |plan| &mut plan.faults.reader_crash,
    |plan| &mut plan.mix.ddl,
    |plan| &mut plan.mix.stray_ddl,
    |plan| &mut plan.mix.xa,
    |plan| &mut plan.mix.rollback,
    |plan| &mut plan.mix.myisam,
    |plan| &mut plan.mix.compression,
    |plan| &mut plan.mix.minimal_image,
    |plan| &mut plan.mix.rotation,
    |plan| &mut plan.mix.checksum_switch,
    |plan| &mut plan.mix.restart,
    |plan| &mut plan.mix.tear,
    |plan| &mut plan.mix.purge,
    |plan| &mut plan.mix.extra_connections,
];

const SWITCHES: [Switch; 8] = [
    |plan| &mut plan.faults.bit_rot,
    |plan| &mut plan.mix.failover,
    |plan| &mut plan.mix.filters,
    |plan| &mut plan.mix.annotations,
    |plan| &mut plan.mix.deletes_domain,
    |plan| &mut plan.dialect.omits_updates,
    |plan| &mut plan.mix.resnapshot,
    |plan| &mut plan.dialect.proxied,
];

/// Returns the smallest plan that it finds for which `fails` holds. It must hold for `plan`.
pub fn shrink(mut plan: Plan, fails: impl Fn(&Plan) -> bool) -> Plan {
    let retry = |smaller: Plan| {
        let redrawn = (1..TRIES).map(|nth| Plan {
            rng: Rng::at(smaller.rng.clone().bits(), nth),
            ..smaller.clone()
        });
        std::iter::once(smaller.clone()).chain(redrawn).find(&fails)
    };
    // A step that has once lost the failure is not tried again.
    let mut simplify = |step: &dyn Fn(&mut Plan) -> bool| loop {
        let mut smaller = plan.clone();
        match step(&mut smaller).then(|| retry(smaller)).flatten() {
            Some(smaller) => plan = smaller,
            None => return,
        }
    };
    simplify(&|plan| lower(&mut plan.mix.groups, |groups| groups.div_ceil(2)));
    for nth in (0..4).rev() {
        simplify(&|plan| {
            (nth < plan.sinks.len())
                .then(|| plan.sinks.remove(nth))
                .is_some()
        });
        simplify(&|plan| {
            (nth < plan.acts.len())
                .then(|| plan.acts.remove(nth))
                .is_some()
        });
    }
    simplify(&|plan| {
        plan.sinks
            .iter_mut()
            .any(|sink| std::mem::take(&mut sink.failures) != 0)
    });
    simplify(&|plan| {
        plan.sinks
            .iter_mut()
            .any(|sink| std::mem::take(&mut sink.crashes) != 0)
    });
    for odds in ODDS {
        simplify(&|plan| std::mem::take(odds(plan)) != 0);
    }
    for switch in SWITCHES {
        simplify(&|plan| std::mem::take(switch(plan)));
    }
    simplify(&|plan| plan.mistake.take().is_some());
    simplify(&|plan| plan.decoy.take().is_some());
    simplify(&|plan| plan.retention.take().is_some());
    simplify(&|plan| plan.mix.bulk.take().is_some());
    simplify(&|plan| {
        lower(&mut plan.faults.crashes, |crashes| {
            crashes.saturating_sub(1)
        })
    });
    simplify(&|plan| lower(&mut plan.faults.bad_connections, |count| count / 2));
    simplify(&|plan| lower(&mut plan.mix.most_rows, |_| 1));
    simplify(&|plan| lower(&mut plan.mix.groups, |groups| (groups - 1).max(1)));
    plan
}

/// Says whether the number has become lower.
fn lower<T: Copy + Ord>(number: &mut T, next: impl Fn(T) -> T) -> bool {
    let earlier = std::mem::replace(number, next(*number));
    *number < earlier
}

/// The lines of a trace that tell of the source, of faults and of binspool's decisions.
pub fn story(trace: &str) -> String {
    const ROUTINE: [&str; 16] = [
        "Plan {",
        "binspool: connects",
        "binspool: has committed",
        "binspool: hangs up",
        "binspool: --from is",
        "binspool: read the table",
        "binspool: scanning",
        "reader: has",
        "reader: saves",
        "disk: writes",
        "disk: syncs",
        "disk: creates",
        "disk: renames",
        "server: dumps",
        "server: is asked",
        "target: session",
    ];
    let lines = trace
        .lines()
        .filter(|line| !ROUTINE.iter().any(|start| line.contains(start)));
    lines.flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reach::Path;
    use crate::run::{Level, run};

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let fails = |plan: &Plan| {
            let reach = run(plan, Level::Pure, false).reach;
            reach.times(Path::XaCommit) > 0 && reach.times(Path::PowerLoss) > 0
        };
        let mut plans = (1..).map(Plan::of_seed);
        let large = plans
            .find(|plan| {
                plan.mix.groups > 20 && !plan.sinks.is_empty() && plan.mix.ddl != 0 && fails(plan)
            })
            .unwrap();
        let small = shrink(large, fails);
        assert!(fails(&small));
        assert!(
            small.mix.groups <= 3 && small.faults.crashes <= 1,
            "{small:?}"
        );
        assert_eq!((small.mix.ddl, small.sinks.len()), (0, 0));
    }
}
