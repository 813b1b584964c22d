//! `binspool diff`.

mod comparison;
mod output;
mod progress;
mod repair;
mod source;

use std::collections::BTreeSet;

use binspool_io::units::counted;
use binspool_io::{data_dir, report};
use binspool_sinks::SinkSpec;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use clap::Args;

use self::comparison::Comparison;
use self::output::{Lines, Tally};
use self::progress::{Delivery, keeps_copy};
use self::repair::OwnRun;
use super::run::{Plan, RunArgs, rules};
use crate::monitor;
use crate::settings::Settings;
use crate::signals;

#[derive(Args)]
pub struct DiffArgs {
    /// The tables to compare, as names or as patterns with *; all that are captured by default
    #[arg(value_name = "DB.TABLE")]
    compared: Vec<String>,
    /// Have the rows that differ delivered again, and compare their tables once more
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

struct Diff<'a> {
    plan: &'a Plan,
    /// Each with whether it has matched a table.
    patterns: Vec<(String, Filter, bool)>,
    repairs: bool,
    lines: Lines,
}

pub fn run(
    DiffArgs {
        compared,
        repair,
        run,
    }: DiffArgs,
    settings: &Settings,
) -> Result<(), Error> {
    let plan = &run.plan(settings)?;
    let patterns = compared
        .into_iter()
        .map(|text| Filter::only("diff", &text).map(|filter| (text, filter, false)))
        .collect::<Result<_, _>>()?;
    if !plan.sinks.others.iter().any(|it| keeps_copy(it)) {
        return Err(Error::usage(
            "no --sink keeps a copy, so there is nothing to compare",
            "Give the options of `run`, with its MySQL, PostgreSQL, Iceberg, Elasticsearch or Kafka sinks",
        ));
    }
    data_dir::require_log(&plan.dir)?;
    signals::run(rules::verify(plan))?;
    let mut diff = Diff {
        plan,
        patterns,
        repairs: repair,
        lines: Lines::open()?,
    };
    let own_run = (repair && !monitor::read_status_file(&plan.dir).0)
        .then(|| OwnRun::start(plan))
        .transpose()?;
    let verdict = diff.compare_all();
    report::progress("");
    own_run.map_or(Ok(()), OwnRun::finish).and(verdict)
}

impl Diff<'_> {
    fn compare_all(&mut self) -> Result<(), Error> {
        let mut verdict: Result<(), Error> = Ok(());
        for sink in &self.plan.sinks.others {
            let next = self.compare(sink).map_err(|error| sink.blame(error));
            // One sink's failure keeps no other from being compared.
            verdict = match (verdict, next) {
                (Err(earlier), Err(error)) => {
                    report::line("error", &earlier);
                    Err(Error {
                        severity: std::cmp::max_by_key(earlier.severity, error.severity, |it| {
                            *it as u8
                        }),
                        ..error
                    })
                }
                (earlier, next) => earlier.and(next),
            };
        }
        match self.patterns.iter().find(|(.., has_matched)| !has_matched) {
            Some((text, ..)) if verdict.is_ok() => Err(Error::usage(
                format!("no sink gets a table that {text:?} names"),
                "Name it as DB.TABLE, and check --include and --exclude",
            )),
            _ => verdict,
        }
    }

    fn choose(&mut self, mut tables: BTreeSet<TableName>) -> BTreeSet<TableName> {
        tables.retain(|table| {
            let mut is_named = self.patterns.is_empty();
            for (.., has_matched) in self
                .patterns
                .iter_mut()
                .filter(|(text, filter, _)| filter.captures(table) || *text == table.to_string())
            {
                (*has_matched, is_named) = (true, true);
            }
            is_named
        });
        tables
    }

    fn compare(&mut self, sink: &SinkSpec) -> Result<(), Error> {
        let Some(mut comparison) = Comparison::open(self.plan, sink)? else {
            return Ok(());
        };
        comparison.catch_up()?;
        if self.repairs {
            self.require_repairable(&comparison)?;
        }
        let tables = self.choose(comparison.tables()?);
        (comparison.lines, comparison.repairs) = (Some(&mut self.lines), self.repairs);
        let mut differing = Vec::new();
        for table in tables {
            if comparison.compare(&table)? {
                differing.push(table);
            }
        }
        let say = |text: &str| {
            report::progress("");
            report::line("info", &format_args!("sink {}: {text}", sink.name));
        };
        say(&comparison.tally.describe());
        if self.repairs
            && let Some(found) = comparison.tally.differences()
        {
            comparison.catch_up()?;
            if comparison.delivery == Delivery::CaughtUp {
                (comparison.lines, comparison.repairs) = (None, false);
                comparison.tally = Tally {
                    unknown_tables: comparison.tally.unknown_tables,
                    ..Tally::default()
                };
                for table in differing {
                    comparison.compare(&table)?;
                }
                say(&format!(
                    "delivered {found} again, and {}",
                    comparison.tally.describe()
                ));
            }
        }
        judge(
            &comparison.tally,
            comparison.delivery,
            self.repairs,
            &sink.name,
        )
    }

    fn require_repairable(&self, comparison: &Comparison<'_>) -> Result<(), Error> {
        if comparison.delivery == Delivery::Absent {
            return Err(Error::usage(
                "the `run` of this directory does not feed it, so nothing could be repaired",
                "Add the sink to that `run`, or stop that",
            ));
        }
        if !comparison.has_gtids() && !self.plan.config.snapshot.may_lock {
            return Err(Error::usage(
                "the source's gtid_mode is not ON, so only a locking read can repair a row",
                "Set gtid_mode=ON, or give both `run` and `diff` --snapshot-locks",
            ));
        }
        Ok(())
    }
}

fn judge(tally: &Tally, delivery: Delivery, has_repaired: bool, sink: &str) -> Result<(), Error> {
    let differences = tally
        .differences()
        .map(|it| format!("it differs from the source in {it}"));
    let (cause, remedy) = match (differences, delivery) {
        (None, Delivery::Stuck) if tally.in_flight + tally.unknown_tables > 0 => ("it has stopped, and changes wait for it".to_owned(), "`binspool status` says why".to_owned()),
        (None, _) if tally.unknown_tables > 0 => (format!("{} could not be compared", counted(tally.unknown_tables, "table")), "Let `binspool run` catch up, or name the tables to compare".to_owned()),
        (None, _) => return Ok(()),
        (Some(cause), Delivery::Stuck) => (cause + ", and has stopped", format!("Mend what `binspool status` names, or run `binspool skip {sink}`. Then run `binspool diff --repair`")),
        (Some(cause), Delivery::Absent) => (cause, "No `run` feeds it, so it may only be behind. `binspool diff --repair` brings it in line".to_owned()),
        (Some(cause), Delivery::CaughtUp) if has_repaired => (cause + " after the repair", "Alter the columns that differ, and check whether something else writes there".to_owned()),
        (Some(cause), Delivery::CaughtUp) => (cause, "`binspool diff --repair` brings it in line".to_owned()),
    };
    Err(Error::needs_person(cause, remedy))
}
