//! Runs many seeds on all cores.

use std::sync::Mutex;
use std::thread;

use crate::reach::Tally;
use crate::run::{Level, run};
use crate::verdict::Violation;

#[derive(Debug, Default)]
pub struct Sweep {
    pub passed: u64,
    /// The lowest seed that failed. All below it have passed, however many cores there are.
    pub failure: Option<(u64, Violation)>,
    pub tally: Tally,
}

/// The seeds must rise. Calls `progress` with the number of seeds that have passed, after each.
pub fn sweep(
    seeds: impl Iterator<Item = u64> + Send,
    level: Level,
    progress: impl FnMut(u64) + Send,
) -> Sweep {
    let shared = Mutex::new((Some(seeds), Sweep::default(), progress));
    let lock = || shared.lock().expect("a run's panic is caught");
    let next_seed = || lock().0.as_mut()?.next();
    let work = || {
        while let Some(seed) = next_seed() {
            let report = run(&level.plan(seed), level, false);
            let (seeds, sweep, progress) = &mut *lock();
            sweep.tally.add(&report.reach);
            match report.verdict {
                Ok(_) => {
                    sweep.passed += 1;
                    progress(sweep.passed);
                }
                Err(_)
                    if sweep
                        .failure
                        .as_ref()
                        .is_some_and(|(lower, _)| *lower < seed) => {}
                Err(violation) => {
                    sweep.failure = Some((seed, violation));
                    *seeds = None;
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    std::mem::take(&mut lock().1)
}
