//! Reads the transactions and the DDL after them, and decides whether they can be undone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use binspool_log::disk::Disk;
use binspool_log::read::{GroupReader, History, Listed, ReadOptions, first_txn};
use binspool_log::storage::{Mark, Summary};
use binspool_mysql::position::SourceCursor;
use binspool_mysql::schema::{Catalog, Children};
use binspool_types::change::{StatementKind, Transaction};
use binspool_types::definition::Table;
use binspool_types::error::{ChangeError, Error};
use binspool_types::filter::Filter;
use binspool_types::row::TableName;
use binspool_types::value::TableDecoder;

use crate::obstacle::{Obstacle, Obstacles};
use crate::options::RevertOptions;
use crate::row_checks::{Findings, RowChecks, hidden_cascades};
use crate::shape::Shape;
use crate::target::Target;

/// Gives today's definition of a table, or else a clause that says why there is none.
pub type Describe<'a> = &'a mut dyn FnMut(&TableName) -> Result<Result<Table, String>, Error>;

pub struct Plan {
    pub(crate) options: RevertOptions,
    pub(crate) mark: Mark,
    pub(crate) source: Option<SourceCursor>,
    /// The newest transaction of the range.
    pub(crate) last: Transaction,
    /// By the tables' names in the range.
    pub(crate) targets: BTreeMap<TableName, Target>,
    pub(crate) findings: BTreeMap<TableName, Findings>,
    pub(crate) obstacles: Obstacles,
    catalog: Catalog,
    pub rows: u64,
    /// What the undo will not restore, and the obstacles that were allowed.
    pub warnings: Vec<String>,
}

impl Plan {
    /// Finds the tables that the transactions changed, and what has become of them.
    pub fn new(disk: &mut dyn Disk, log: Summary, options: RevertOptions) -> Result<Self, Error> {
        check_range(&options, first_txn(disk, &log.mark)?, log.mark.next_txn)?;
        let mut plan = Self {
            options,
            mark: log.mark,
            source: log.source,
            last: Transaction::default(),
            targets: BTreeMap::new(),
            findings: BTreeMap::new(),
            obstacles: Obstacles::default(),
            catalog: log.catalog,
            rows: 0,
            warnings: Vec::new(),
        };
        let (mut history, mut with_ddl) =
            (plan.history(plan.options.txns.clone()), BTreeSet::new());
        while let Some(listed) = history.next(disk)? {
            plan.add(listed, &mut with_ddl);
        }
        // The rows of such a table have several shapes, and it is refused anyway.
        plan.targets
            .retain(|name, _| !with_ddl.contains(&name.to_string()));
        plan.follow_later_ddl(disk)?;
        Ok(plan)
    }

    /// Also lists the transactions in which the filter leaves only rows of hidden parents.
    pub(crate) fn history(&self, txns: RangeInclusive<u64>) -> History {
        let (from_txn, to_txn) = txns.into_inner();
        let options = ReadOptions {
            from_txn,
            to_txn,
            ..self.read_options()
        };
        History::new(self.mark, &options, 0)
    }

    pub(crate) fn read_options(&self) -> ReadOptions {
        ReadOptions {
            filter: self.options.filter.clone(),
            ..ReadOptions::default()
        }
    }

    /// `None` for a table that is refused as a whole.
    pub(crate) fn shape<'a>(&self, table: &'a TableDecoder) -> Option<&'a Shape> {
        let make = || {
            let target = self.targets.get(&table.layout.name);
            let target = target.filter(|it| it.lost.is_none())?;
            Some(Shape::new(&table.layout, target))
        };
        table.memo.get_or_init(make).as_ref()
    }

    fn add(&mut self, listed: &Listed, with_ddl: &mut BTreeSet<String>) {
        let txn = listed.transaction.txn;
        self.last.clone_from(&listed.transaction);
        if listed.skips_foreign_keys && self.warnings.is_empty() {
            self.warnings.push(format!(
                "txn {txn} ran under foreign_key_checks=0, and so does its undo"
            ));
        }
        self.rows = self.rows.saturating_add(listed.tally.rows());
        for counts in listed.tally.tables.iter().filter(|it| it.rows() > 0) {
            let name = TableName::new(&counts.db, &counts.table);
            (self.targets.entry(name)).or_insert_with_key(|name| Target::new(name.clone()));
        }
        for statement in &listed.statements {
            let obstacle = match statement.kind {
                StatementKind::Truncate => Obstacle::Truncate(txn),
                _ => Obstacle::Ddl(txn),
            };
            let database = (statement.tables.is_empty()).then(|| format!("{}.*", statement.db));
            for name in statement
                .tables
                .iter()
                .map(TableName::to_string)
                .chain(database)
            {
                if with_ddl.insert(name.clone()) {
                    self.obstacles.add(&name, obstacle.clone());
                }
            }
        }
    }

    fn follow_later_ddl(&mut self, disk: &mut dyn Disk) -> Result<(), Error> {
        let later = ReadOptions {
            from_txn: self.options.txns.end().saturating_add(1),
            ..ReadOptions::default()
        };
        let mut history = History::new(self.mark, &later, 0);
        while let Some(listed) = history.next(disk)? {
            for statement in &listed.statements {
                let targets = self.targets.values_mut();
                targets.for_each(|it| it.follow(statement, listed.transaction.txn));
            }
        }
        let (catalog, children) = (&self.catalog, Children::of(&self.catalog));
        for target in self.targets.values_mut() {
            target.definition = catalog.table(&target.name);
            target.cascades = children.cascades(&target.name, catalog, &Filter::everything());
        }
        Ok(())
    }

    /// Collects the obstacles. If `describe` is given, the server's definitions replace the log's.
    pub(crate) fn examine(
        &mut self,
        disk: &mut dyn Disk,
        mut describe: Option<Describe<'_>>,
    ) -> Result<(), Error> {
        for (name, target) in &mut self.targets {
            match &mut describe {
                _ if target.lost.is_some() => {}
                Some(describe) => match describe(&target.name)? {
                    Ok(definition) => target.use_server_definition(definition),
                    Err(why) => target.lost = Some(why),
                },
                None => {
                    for trigger in self.catalog.triggers_on(&target.name) {
                        (self.obstacles).add(name, Obstacle::Trigger(Some(trigger.to_owned())));
                    }
                }
            }
            if let Some(why) = self.options.guessed.get(name) {
                self.obstacles.add(name, Obstacle::Guessed(why.clone()));
                target.lost = Some(String::new());
            } else if let Some(how) = &target.lost {
                self.obstacles.add(name, Obstacle::Altered(how.clone()));
            } else if target.lacks_transactions() {
                self.obstacles.add(name, Obstacle::NonTransactional);
            }
        }
        self.catalog = Catalog::default();
        self.findings = self.check_rows(disk).map_err(undecodable)?;
        for (name, findings) in &mut self.findings {
            for obstacle in std::mem::take(&mut findings.obstacles) {
                self.obstacles.add(name, obstacle);
            }
            self.warnings.extend(std::mem::take(&mut findings.warnings));
        }
        Ok(())
    }

    /// Fails if anything that was noted is not allowed, or if there is nothing to undo.
    pub(crate) fn settle(&mut self) -> Result<(), Error> {
        let allowed = std::mem::take(&mut self.obstacles).settle(&self.options)?;
        self.warnings.extend(allowed);
        if self.rows == 0 {
            return Err(Error::usage(
                format!(
                    "{} changed no rows of the chosen tables",
                    self.options.subject()
                ),
                "`binspool history` lists the transactions and their tables",
            ));
        }
        Ok(())
    }

    fn check_rows(
        &self,
        disk: &mut dyn Disk,
    ) -> Result<BTreeMap<TableName, Findings>, ChangeError> {
        let options = ReadOptions {
            hidden_parents: true,
            ..self.read_options()
        };
        let (filter, mut all) = (&options.filter, BTreeMap::<_, Findings>::new());
        let mut reader = GroupReader::new(&self.mark, &options);
        let mut history = self.history(self.options.txns.clone());
        while let Some(listed) = history.next(disk)? {
            reader.forward(disk, &listed.records, &mut |mut rows| {
                let table = rows.table;
                let name = &table.layout.name;
                if !all.contains_key(name) {
                    all.insert(name.clone(), Findings::default());
                }
                let findings = all.get_mut(name).expect("it was just added");
                if !table.layout.is_hidden() {
                    if let Some(shape) = self.shape(table) {
                        let mut checks = RowChecks {
                            shape,
                            filter,
                            skips_foreign_keys: listed.skips_foreign_keys,
                            findings,
                        };
                        checks.check(&mut rows)?;
                    }
                } else if filter.captures(name) {
                    let children = hidden_cascades(&mut rows, filter)?.into_iter();
                    (findings.obstacles).extend(children.map(Obstacle::HiddenParent));
                }
                Ok(())
            })?;
        }
        Ok(all)
    }
}

/// As in "1 change" or "2 changes".
pub fn count_changes(count: u64) -> String {
    format!("{count} change{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn undecodable(error: ChangeError) -> Error {
    error.with_remedy("Run `binspool verify`")
}

fn check_range(options: &RevertOptions, first_txn: u64, next_txn: u64) -> Result<(), Error> {
    let (first, last) = (*options.txns.start(), *options.txns.end());
    if last >= next_txn {
        return Err(Error::usage(
            format!("the log has no txn {last}: it ends before txn {next_txn}"),
            "`binspool history` lists the transactions",
        ));
    }
    if first < first_txn {
        return Err(Error::needs_person(
            format!("the log no longer has txn {first}: it begins at txn {first_txn}"),
            "If the server still has those binlog files, give them with --binlog",
        ));
    }
    Ok(())
}
