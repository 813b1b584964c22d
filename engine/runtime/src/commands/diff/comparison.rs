//! Compares one sink's tables with the source's.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use binspool_delivery::diff::{
    CopyReader, DifferenceKind, NextLook, RuledPlan, TableDiff, TableReading,
};
use binspool_io::directory::blame;
use binspool_io::report;
use binspool_log::read::{Delivery as When, ReadOptions};
use binspool_log::storage::{self, LogFailure};
use binspool_mysql::schema::{Catalog, CopyPlan};
use binspool_sinks::SinkSpec;
use binspool_types::error::{Error, Severity};
use binspool_types::row::TableName;

use super::output::{Lines, Tally};
use super::progress::{Delivery, RunProgress};
use super::repair::TableRepair;
use super::source::Source;
use crate::commands::run::Plan;
use crate::commands::source::logged_server;

/// How often DDL or a broken connection may spoil the comparison of one table.
const MOST_TRIES: u32 = 5;
/// An older checkpoint only leaves more of the log to read.
const CHECKPOINT_LIFETIME: Duration = Duration::from_secs(2);

pub struct Comparison<'a> {
    plan: &'a Plan,
    sink: &'a SinkSpec,
    source: Source,
    copy: Box<dyn CopyReader>,
    progress: RunProgress<'a>,
    catalog: Catalog,
    pub delivery: Delivery,
    /// The first `txn` that may be in flight, and when that was found.
    window: Option<(Option<u64>, Instant)>,
    pub tally: Tally,
    /// Where differences are printed, if they are.
    pub lines: Option<&'a mut Lines>,
    pub repairs: bool,
}

enum Outcome {
    Equal,
    Different,
    Redefined,
}

impl<'a> Comparison<'a> {
    /// `None` if the sink keeps no copy.
    pub fn open(plan: &'a Plan, sink: &'a SinkSpec) -> Result<Option<Self>, Error> {
        let Some((copy, checkpoints)) = sink
            .connector
            .copy_reader()
            .zip(sink.connector.lease_store())
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            plan,
            sink,
            source: open_source(plan)?,
            copy: copy?,
            progress: RunProgress::new(&plan.dir, &sink.name, checkpoints),
            catalog: Catalog::default(),
            delivery: Delivery::Absent,
            window: None,
            tally: Tally::default(),
            lines: None,
            repairs: false,
        }))
    }

    pub fn has_gtids(&self) -> bool {
        self.source.has_gtids
    }

    pub fn catch_up(&mut self) -> Result<(), Error> {
        (self.delivery, self.window) = (self.progress.catch_up(&mut self.source)?, None);
        self.read_catalog()
    }

    fn read_catalog(&mut self) -> Result<(), Error> {
        let summary =
            storage::summary(&mut self.progress.log).and_then(|it| it.ok_or(LogFailure::NoMark));
        self.catalog = summary
            .map_err(|failure| blame(&self.plan.dir, failure.into()))?
            .catalog;
        Ok(())
    }

    /// The tables that either side has, of those that the sink is to get.
    pub fn tables(&mut self) -> Result<BTreeSet<TableName>, Error> {
        let (dialect, mut tables) = (
            self.source.dialect(),
            BTreeSet::from_iter(self.source.tables()?),
        );
        let stored: BTreeSet<_> = tables.iter().map(|it| dialect.stored_table(it)).collect();
        tables.extend(
            self.copy
                .tables()?
                .into_iter()
                .filter(|it| !stored.contains(&dialect.stored_table(it))),
        );
        // The source may be the target of another binspool.
        tables.retain(|it| {
            it.db != "_binspool"
                && self.plan.config.filter.captures(it)
                && self.sink.filter().captures(it)
        });
        Ok(tables)
    }

    /// Says whether the table differs.
    pub fn compare(&mut self, table: &TableName) -> Result<bool, Error> {
        let mut failure = Error::transient(
            "DDL or a copy has met it during each try",
            "Compare it again later",
        );
        for _ in 0..MOST_TRIES {
            match self.try_table(table) {
                Ok(Outcome::Equal) => return Ok(false),
                Ok(Outcome::Different) => return Ok(true),
                Ok(Outcome::Redefined) => {}
                // DDL can fail a query in many ways, and any failure may leave a result unread.
                Err(error) if error.severity != Severity::Usage => {
                    failure = error;
                    self.source = open_source(self.plan)?;
                    if let Some(copy) = self.sink.connector.copy_reader() {
                        self.copy = copy?;
                    }
                }
                Err(error) => {
                    failure = error;
                    break;
                }
            }
            self.catch_up()?;
        }
        Err(Error {
            cause: format!("cannot compare {table}: {}", failure.cause),
            ..failure
        })
    }

    fn copy_plan(&self, table: &TableName) -> Result<CopyPlan, String> {
        let dialect = self.source.dialect();
        let mut plan = CopyPlan::new(
            &dialect.stored_table(table),
            &self.catalog,
            dialect,
            &self.plan.config.filter,
        )?;
        plan.layout.name.clone_from(table);
        Ok(plan)
    }

    /// `None` if nothing is in flight.
    fn first_in_flight(&mut self) -> Result<Option<u64>, Error> {
        if self.delivery != Delivery::Absent
            && self
                .window
                .is_none_or(|(_, at)| at.elapsed() > CHECKPOINT_LIFETIME)
        {
            self.window = Some((
                self.progress.first_in_flight(&mut self.source)?,
                Instant::now(),
            ));
        }
        Ok(self.window.and_then(|it| it.0))
    }

    fn try_table(&mut self, table: &TableName) -> Result<Outcome, Error> {
        let mut plan = match self.copy_plan(table) {
            Ok(plan) => plan,
            Err(why) => return self.without_definition(table, &why),
        };
        if !self.source.begin(&mut plan, &self.sink.name)? {
            return self.without_definition(table, "it is gone");
        }
        let dir = &self.plan.dir;
        let new_file = || Ok(Box::new(tempfile::tempfile_in(dir)?) as _);
        let plan = RuledPlan::new(&self.sink.rules, plan)?;
        let (mut diff, mut in_flight) = (TableDiff::new(&plan.shown, &new_file), None);
        loop {
            let first = self.first_in_flight()?;
            self.source.pace.restart();
            if plan.over(&mut self.source, |source| {
                diff.look(&mut *self.copy, source)
            })? && let Some(first) = first
            {
                let txns = first..self.progress.await_log(&mut self.source)?;
                let options = ReadOptions {
                    sink: Some(self.sink.name.clone()),
                    ..self.sink.read.clone()
                };
                diff.excuse(
                    &mut self.progress.log,
                    &options,
                    txns,
                    self.source.dialect(),
                    &mut *self.copy,
                )?;
            }
            let may_mislead = self.copy.lags_behind_checkpoint()
                || !self.source.has_gtids
                || self.sink.delivery == When::Eager;
            let next = diff.end_look(may_mislead && first.is_some())?;
            in_flight = in_flight.or(Some(diff.excused));
            match next {
                NextLook::Redefined if self.delivery == Delivery::Stuck => {
                    report::line(
                        "warning",
                        &format_args!(
                            "sink {}: {table} is not compared, since DDL or a copy of it waits in the log",
                            self.sink.name
                        ),
                    );
                    self.tally.unknown_tables += 1;
                    return Ok(Outcome::Equal);
                }
                NextLook::Redefined => return Ok(Outcome::Redefined),
                NextLook::Same => {
                    (self.delivery, self.window) = (self.progress.catch_up(&mut self.source)?, None)
                }
                NextLook::None => break,
            }
        }
        let is_different = diff.is_different();
        // DDL may have come between reading the definitions and the first look.
        if is_different && self.delivery != Delivery::Absent {
            self.read_catalog()?;
            if !self
                .copy_plan(table)
                .is_ok_and(|it| it.layout == plan.source.layout)
            {
                return Ok(Outcome::Redefined);
            }
        }
        self.tally.in_flight += in_flight.unwrap_or(0);
        self.report(&plan, diff)?;
        Ok(if is_different {
            Outcome::Different
        } else {
            Outcome::Equal
        })
    }

    fn report(&mut self, plan: &RuledPlan, diff: TableDiff<'_>) -> Result<(), Error> {
        let (dir, sink, table) = (&self.plan.dir, &self.sink.name, &plan.source.layout.name);
        if let TableReading::NotComparable(why) = diff.reading {
            report::line(
                "warning",
                &format_args!("sink {sink}: {table} is not compared: {why}"),
            );
            return Ok(());
        }
        self.tally.tables += 1;
        self.tally.rows += self.source.pace.rows;
        self.tally.differing_rows += diff.differing;
        let mut repair = match &diff.reading {
            TableReading::Compared {
                has_usable_key: true,
                unlike_columns,
                ..
            } if unlike_columns.is_empty() => TableRepair::of_rows(
                dir,
                sink,
                &plan.source,
                [diff.differing, self.source.pace.rows],
            ),
            _ => TableRepair::whole(dir, sink, table),
        };
        let repairs = self.repairs && diff.is_different();
        if let Some((kind, columns)) = diff.table_difference() {
            self.tally.unlike_tables += 1;
            self.lines
                .iter_mut()
                .try_for_each(|it| it.table(sink, table, kind, columns))?;
        }
        diff.drain(&*self.copy, &mut |mut difference| {
            self.lines
                .iter_mut()
                .try_for_each(|it| it.row(sink, plan, &difference))?;
            difference.key = difference.key.and_then(|it| plan.source_key(it));
            if repairs {
                repair.add(difference, &mut self.progress)
            } else {
                Ok(())
            }
        })?;
        self.lines.iter_mut().try_for_each(|it| it.flush())?;
        if repairs {
            repair.post(&mut self.progress)
        } else {
            Ok(())
        }
    }

    /// The table is only on the target, or the log does not know its columns. DDL in flight looks like either.
    fn without_definition(&mut self, table: &TableName, why: &str) -> Result<Outcome, Error> {
        let was_there = self.source.tables()?.contains(table);
        self.catch_up()?;
        let is_held = self.copy.tables()?.contains(table);
        let (dir, sink) = (&self.plan.dir, &self.sink.name);
        match (was_there, self.source.tables()?.contains(table)) {
            (false, false) if is_held => {
                self.tally.unlike_tables += 1;
                self.lines.iter_mut().try_for_each(|it| {
                    it.table(sink, table, DifferenceKind::Extra, &[])
                        .and_then(|()| it.flush())
                })?;
                if self.repairs {
                    TableRepair::whole(dir, sink, table).post(&mut self.progress)?;
                }
                Ok(Outcome::Different)
            }
            (false, false) => Ok(Outcome::Equal),
            (true, true) if self.copy_plan(table).is_err() => {
                report::line(
                    "warning",
                    &format_args!(
                        "sink {sink}: {table} is not compared, since the log does not know its columns: {why}"
                    ),
                );
                self.tally.unknown_tables += 1;
                Ok(Outcome::Equal)
            }
            _ => Ok(Outcome::Redefined),
        }
    }
}

fn open_source(plan: &Plan) -> Result<Source, Error> {
    let server = (plan.url.hosts.len() > 1)
        .then(|| logged_server(&plan.dir))
        .flatten();
    Source::open(&plan.url, server.as_deref(), plan.config.snapshot.rate)
}
