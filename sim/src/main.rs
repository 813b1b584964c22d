//! The simulator's command line.

use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::process::ExitCode;
use std::time::{Duration, Instant, UNIX_EPOCH};

use binspool_sim::plan::Plan;
use binspool_sim::run::{Level, run};
use binspool_sim::scenario::Scenario;
use binspool_sim::shrink::{shrink, story};
use binspool_sim::sweep::sweep;
use binspool_sim::verdict::Violation;
use clap::{ArgGroup, Parser, ValueEnum};

/// Runs binspool against a model server, a faulty disk and a faulty network, and checks its invariants.
#[derive(Parser)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
struct Options {
    /// Run the seeds from A up to, but not including, B on all cores
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, group = "what", conflicts_with_all = ["seed", "scenario", "trace"])]
    seeds: Option<Range<u64>>,
    /// Run fresh seeds on all cores for this long
    #[arg(long, value_name = "N", value_parser = parse_minutes, group = "what", conflicts_with_all = ["seeds", "seed", "scenario", "trace"])]
    minutes: Option<Duration>,
    /// Run one seed, or vary a scenario
    #[arg(long, value_name = "N", group = "what")]
    seed: Option<u64>,
    /// Replay a classic incident
    #[arg(long, value_name = "NAME", group = "what")]
    scenario: Option<Scenario>,
    /// Print the run step by step
    #[arg(long)]
    trace: bool,
    /// Cut a failing seed down to what its failure needs, and tell that run
    #[arg(long, requires = "seed", conflicts_with_all = ["seeds", "minutes", "scenario"])]
    shrink: bool,
    /// How much of binspool runs
    #[arg(long, default_value = "pure")]
    level: Level,
    /// Fail if some fault or recovery path was reached by no seed
    #[arg(long, conflicts_with_all = ["seed", "scenario"])]
    require_all_paths: bool,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    text.split_once("..")
        .and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?))
        .filter(|seeds| !seeds.is_empty())
        .ok_or("give two numbers, the lower one first, as in 0..10000")
}

fn parse_minutes(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse::<f64>()
        .ok()
        .filter(|minutes| *minutes > 0.0)
        .map(|minutes| minutes * 60.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number above zero, such as 10 or 0.5")
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (output, passed) = match (options.seeds.clone(), options.minutes) {
        (Some(seeds), _) => run_many(seeds, &options),
        (_, Some(_)) => run_many(first_fresh_seed()..u64::MAX, &options),
        _ if options.shrink => run_shrunk(&options),
        _ => run_one(&options),
    };
    match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("cannot write the report: {error}");
            ExitCode::FAILURE
        }
        _ if passed => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn run_one(options: &Options) -> (String, bool) {
    let seed = options.seed.unwrap_or(0);
    let report = match options.scenario {
        Some(scenario) => scenario.run(seed, 1 << 30, options.level, options.trace),
        None => run(&options.level.plan(seed), options.level, options.trace),
    };
    let ending = match &report.verdict {
        Ok(summary) => format!("Passed: {summary}.\n"),
        Err(violation) => failure(seed, violation, options),
    };
    (report.trace + &ending, report.verdict.is_ok())
}

fn run_shrunk(options: &Options) -> (String, bool) {
    let (seed, level) = (options.seed.unwrap_or(0), options.level);
    let broken = |plan: &Plan| run(plan, level, false).verdict.err().map(|it| it.invariant);
    let plan = level.plan(seed);
    let Some(invariant) = broken(&plan) else {
        return (
            format!("Seed {seed} passes, so there is nothing to shrink.\n"),
            true,
        );
    };
    // The search may run into the same panic thousands of times.
    std::panic::set_hook(Box::new(|_| {}));
    let small = shrink(plan.clone(), |plan| broken(plan) == Some(invariant));
    let report = run(&small, level, true);
    let ending = report
        .verdict
        .err()
        .map_or(String::new(), |violation| format!("This run {violation}\n"));
    let sizes = format!(
        "Seed {seed}, cut from {} transactions and {} crashes to {} and {}:\n",
        plan.mix.groups + 1,
        plan.faults.crashes,
        small.mix.groups + 1,
        small.faults.crashes
    );
    (
        sizes
            + &if options.trace {
                report.trace
            } else {
                story(&report.trace)
            }
            + &ending,
        false,
    )
}

/// No sweep runs a million seeds a second, so a later one never repeats an earlier one.
fn first_fresh_seed() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

fn run_many(seeds: Range<u64>, options: &Options) -> (String, bool) {
    let (first, began) = (seeds.start, Instant::now());
    let share = match options.minutes {
        Some(_) => String::new(),
        None => format!(" of {}", seeds.end - first),
    };
    let seeds = seeds.take_while(|_| options.minutes.is_none_or(|time| began.elapsed() < time));
    let rate = |passed| passed as f64 / began.elapsed().as_secs_f64();
    let (interval, line_end) = match io::stderr().is_terminal() {
        true => (Duration::from_millis(200), '\r'),
        false => (Duration::from_secs(30), '\n'),
    };
    let mut shown = began;
    let result = sweep(seeds, options.level, |passed| {
        if shown.elapsed() >= interval {
            shown = Instant::now();
            eprint!(
                "{passed}{share} seeds, {:.0} a second {line_end}",
                rate(passed)
            );
        }
    });
    if let Some((seed, violation)) = &result.failure {
        return (failure(*seed, violation, options), false);
    }
    let total = result.passed;
    let mut output = format!(
        "{}\n{total} seeds passed, {:.0} a second. They are {first}..{}.\n",
        result.tally,
        rate(total),
        first + total
    );
    let unreached = result.tally.unreached();
    let passed = unreached.is_empty() || !options.require_all_paths;
    if !passed {
        output += &format!(
            "No seed reached these paths:\n  {}\n",
            unreached.join("\n  ")
        );
    }
    (output, passed)
}

fn failure(seed: u64, violation: &Violation, options: &Options) -> String {
    let mut command = format!("cargo run --release -p binspool-sim -- --seed {seed} --trace");
    if let Some(scenario) = options
        .scenario
        .and_then(|scenario| scenario.to_possible_value())
    {
        command += &format!(" --scenario {}", scenario.get_name());
    }
    if let Some(level) = options.level.to_possible_value()
        && options.level != Level::Pure
    {
        command += &format!(" --level {}", level.get_name());
    }
    format!(
        "Seed {seed} {violation}\nReplay it with:\n  {command}\nWith --shrink in place of --trace, it is cut down first.\n"
    )
}
