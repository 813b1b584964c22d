//! Compares one table. A look reads both sides once, and is repeated while a difference is in doubt.

use std::ops::Range;

use binspool_log::disk::Disk;
use binspool_log::read::ReadOptions;
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;

use super::in_flight::{self, InFlight};
use super::pairs::RowPairs;
use super::reader::{CopyReader, SourceReader, TableReading};
use super::suspects::{DifferenceKind, Finding, Suspect};
use crate::grouping::{Groups, NewSpillFile};

/// Where the log cannot excuse rows one by one, a row counts once it has differed alike this many times.
const MOST_LOOKS: u32 = 5;

pub struct TableDiff<'a> {
    plan: &'a CopyPlan,
    new_file: NewSpillFile<'a>,
    suspects: Groups<'a, Suspect>,
    looks: u32,
    in_flight: InFlight,
    pub reading: TableReading,
    /// How many rows differ, and how many the log or a later look has excused.
    pub differing: u64,
    pub excused: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextLook {
    None,
    /// Once the sink has caught up again.
    Same,
    /// From the start, with the table's new definition.
    Redefined,
}

pub struct Difference<'a> {
    pub id: &'a [u8],
    /// `None` if the table has no key, or the id does not tell.
    pub key: Option<Key>,
    pub kind: DifferenceKind,
    pub columns: Vec<&'a str>,
    /// How many equal rows it stands for.
    pub rows: u64,
}

impl<'a> TableDiff<'a> {
    pub fn new(plan: &'a CopyPlan, new_file: NewSpillFile<'a>) -> Self {
        Self {
            plan,
            new_file,
            suspects: Groups::new(new_file),
            looks: 0,
            in_flight: InFlight::default(),
            reading: TableReading::Missing,
            differing: 0,
            excused: 0,
        }
    }

    /// Reads both sides. Says whether anything differs.
    pub fn look(
        &mut self,
        copy: &mut dyn CopyReader,
        source: &mut dyn SourceReader,
    ) -> Result<bool, Error> {
        let mut pairs = RowPairs::new(self.new_file);
        self.reading = copy.read(self.plan, source, &mut pairs)?;
        self.in_flight = InFlight::default();
        pairs.drain(&mut |id, found| {
            self.suspects.add(
                id,
                Suspect {
                    found: Some(found),
                    ..Suspect::default()
                },
            )
        })?;
        Ok(self.table_difference().is_some() || !self.suspects.is_empty())
    }

    /// `txns` start at the checkpoint from before the look, and hold all that the source had after it.
    pub fn excuse(
        &mut self,
        log: &mut dyn Disk,
        options: &ReadOptions,
        txns: Range<u64>,
        dialect: Dialect,
        copy: &mut dyn CopyReader,
    ) -> Result<(), Error> {
        self.in_flight = in_flight::scan(
            log,
            options,
            txns,
            (&self.plan.layout.name, dialect),
            copy,
            &mut |id, touch| match self.suspects.may_have(id) {
                true => self.suspects.add(
                    id,
                    Suspect {
                        touch: Some(touch),
                        ..Suspect::default()
                    },
                ),
                false => Ok(()),
            },
        )?;
        Ok(())
    }

    /// `needs_two` says that one look may miss a change that the log had before it.
    pub fn end_look(&mut self, needs_two: bool) -> Result<NextLook, Error> {
        if self.in_flight.is_redefined {
            return Ok(NextLook::Redefined);
        }
        let (is_first, mut found) = (self.looks == 0, 0);
        (self.looks, self.differing) = (self.looks + 1, 0);
        std::mem::replace(&mut self.suspects, Groups::new(self.new_file)).drain(
            &mut |id, suspect| {
                found += suspect.found.as_ref().map_or(0, |it| it.rows);
                let Some(left) = suspect.unexcused(is_first) else {
                    return Ok(());
                };
                self.differing += left.rows;
                self.suspects.add(
                    id,
                    Suspect {
                        earlier: Some(left),
                        ..Suspect::default()
                    },
                )
            },
        )?;
        self.excused = found - self.differing;
        let is_doubtful =
            self.in_flight.is_unsure && self.looks < MOST_LOOKS || needs_two && is_first;
        Ok(if self.differing > 0 && is_doubtful {
            NextLook::Same
        } else {
            NextLook::None
        })
    }

    /// After the last look.
    pub fn is_different(&self) -> bool {
        self.differing > 0 || self.table_difference().is_some()
    }

    /// How the table differs as a whole, with the columns at fault.
    pub fn table_difference(&self) -> Option<(DifferenceKind, &[String])> {
        match &self.reading {
            TableReading::Missing => Some((DifferenceKind::Missing, &[])),
            TableReading::Compared { unlike_columns, .. } if !unlike_columns.is_empty() => {
                Some((DifferenceKind::Changed, unlike_columns))
            }
            _ => None,
        }
    }

    pub fn drain(
        self,
        copy: &dyn CopyReader,
        each: &mut dyn FnMut(Difference<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let TableReading::Compared { cells: names, .. } = &self.reading else {
            return Ok(());
        };
        self.suspects.drain(&mut |id, suspect| {
            let Some(Finding {
                kind,
                key,
                cells,
                rows,
            }) = suspect.earlier
            else {
                return Ok(());
            };
            let columns = cells
                .iter()
                .filter_map(|&(index, _)| Some(&**names.get(index)?))
                .collect();
            let key = key.or_else(|| copy.key_of(self.plan, str::from_utf8(id).ok()?));
            each(Difference {
                id,
                key,
                kind,
                columns,
                rows,
            })
        })
    }
}
