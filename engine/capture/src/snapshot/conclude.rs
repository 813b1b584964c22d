//! What the copier does between two transactions: it concludes one errand, and plans the next.

use std::time::Duration;

use binspool_log::storage::{CopyChange, Copying, Scan};
use binspool_mysql::fault::Fault;
use binspool_mysql::schema::{CopyPlan, Uncopyable};
use binspool_types::change::StatementKind;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::errand::{Errand, Goal, Sighting};
use super::pace::Pace;
use super::reading::{Failure, Reading};
use super::refusals::{check_keys, needs_gtids, no_key, unknown};
use super::select::Range;
use super::{Copier, Found, Setting};
use crate::notice::Notice;
use crate::spool::{Spooler, fit};

/// The same failure this many times in a row is no accident.
const STRIKES: u32 = 3;
const MOST_KEYS_PER_SELECT: u64 = 256;

impl Copier {
    /// `None` if there is nothing to do.
    pub(super) fn plan(&mut self, setting: Setting<'_>, spooler: &mut Spooler) -> Option<Goal> {
        take_requests(spooler);
        if setting.options.tables.is_some() && !spooler.agenda.is_listed {
            return Some(Goal::List);
        }
        if let Some(copying) = spooler.active_copy().cloned() {
            spooler.agenda.waiting.remove(&copying.table);
            if !copying.scan.is_over || !copying.to_read_again.is_empty() {
                return Some(self.go_on_with(copying, spooler));
            }
            self.finish(copying, spooler);
        }
        while spooler
            .agenda
            .waiting
            .first()
            .is_some_and(|table| !spooler.wants_copy_of(table))
        {
            spooler.agenda.waiting.pop_first();
        }
        let requested = spooler.log.state.copies.requested.first();
        let table = requested.or(spooler.agenda.waiting.first())?.clone();
        spooler.agenda.next = Some(table.clone());
        Some(Goal::Find {
            table,
            sighting: None,
        })
    }

    fn go_on_with(&mut self, mut copying: Copying, spooler: &mut Spooler) -> Goal {
        spooler.agenda.next = Some(copying.table.clone());
        if std::mem::take(&mut spooler.agenda.is_redefined) {
            self.found = None;
        }
        let found = self
            .found
            .as_ref()
            .filter(|found| found.table == copying.table);
        let Some((found, mut plan)) = found.zip(plan_of(&copying.table, spooler).ok()) else {
            return Goal::Find {
                table: copying.table,
                sighting: None,
            };
        };
        plan.layout.name.clone_from(&found.name);
        plan.has_unpadded_chars = found.has_unpadded_chars;
        if copying.key_columns != plan.key_columns() {
            copying.restart();
            copying.key_columns = plan.key_columns();
            spooler.change_copies(vec![CopyChange::Advanced(copying.clone())]);
        }
        let Copying {
            scan,
            to_read_again,
            ..
        } = copying;
        // Some rows may change during every read, so they wait until their number presses.
        let range = if scan.is_over || !fit(&to_read_again, spooler.watch.budget / 2) {
            let count = found.pace.rows.min(MOST_KEYS_PER_SELECT) as usize;
            Range::Again(to_read_again.into_iter().take(count).collect())
        } else if scan.after.is_some() && scan.up_to.is_none() {
            Range::Last
        } else {
            Range::Next {
                scan,
                limit: found.pace.rows,
            }
        };
        Goal::Read(Box::new(Reading::new(plan, range, found.pace.most_bytes())))
    }

    fn finish(&mut self, copying: Copying, spooler: &mut Spooler) {
        let Copying {
            table,
            rows,
            is_marked,
            ..
        } = copying;
        let found = self.found.take().filter(|found| found.table == table);
        let name = found.map_or(table.clone(), |found| found.name);
        if is_marked {
            spooler.mark_copy(
                StatementKind::CopyEnd,
                name.clone(),
                self.server_id,
                CopyChange::Done(table),
            );
        } else {
            spooler.change_copies(vec![CopyChange::Done(table)]);
        }
        spooler
            .notices
            .push_back(Notice::Copied { table: name, rows });
    }

    pub(super) fn conclude(
        &mut self,
        errand: Errand,
        now: Duration,
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) -> Result<(), Fault> {
        let has_met_ddl = errand.ddl_count != spooler.agenda.ddl_count;
        match errand.goal {
            Goal::List => Ok(complete_list(spooler)?),
            Goal::Find { table, sighting } => match (sighting, plan_of(&table, spooler)) {
                (Some(sighting), Ok(plan)) => {
                    let is_watched = spooler.active_copy().is_some_and(|it| it.table == table);
                    spooler.agenda.is_redefined |= has_met_ddl && !is_watched;
                    self.begin(sighting, &plan, now, setting, spooler)
                }
                _ if has_met_ddl => Ok(()),
                (Some(_), Err(Uncopyable::Unknown(why))) => {
                    if spooler.agenda.first_survey_for(&table) {
                        return Err(Fault::UnknownTable(Box::new(table), why));
                    }
                    refuse(unknown(&table, &why), table, spooler)
                }
                (Some(_), Err(Uncopyable::NoKey)) => refuse(no_key(&[&table]), table, spooler),
                (None, _) => {
                    decline(table, "the user sees no such table; if there is one, grant SELECT on it and start again".into(), spooler);
                    Ok(())
                }
            },
            Goal::Read(reading) => {
                let concluded = self.commit(*reading, now, setting, spooler);
                spooler.log.waiting_chunk = None;
                concluded
            }
        }
    }

    fn begin(
        &mut self,
        sighting: Sighting,
        plan: &CopyPlan,
        now: Duration,
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) -> Result<(), Fault> {
        let Sighting {
            name,
            estimate,
            needs_locks,
            has_unpadded_chars,
        } = sighting;
        let table = plan.layout.name.clone();
        if needs_locks && !setting.options.may_lock {
            return refuse(needs_gtids(), table, spooler);
        }
        let resumed = spooler
            .active_copy()
            .filter(|it| it.table == table)
            .map(|it| it.rows);
        if resumed.is_none() {
            let is_marked = spooler.log.state.copies.requested.contains(&table);
            // DDL has made it anew, or given its name to a table that is copied.
            if !is_marked && !spooler.wants_copy_of(&table) {
                return Ok(());
            }
            let began = CopyChange::Began(Copying {
                table: table.clone(),
                is_marked,
                key_columns: plan.key_columns(),
                scan: Scan::default(),
                to_read_again: Default::default(),
                rows: 0,
            });
            spooler.watch.forget_prepared();
            if is_marked {
                spooler.mark_copy(
                    StatementKind::CopyBegin,
                    name.clone(),
                    self.server_id,
                    began,
                );
            } else {
                spooler.change_copies(vec![began]);
            }
        }
        let rows = resumed.unwrap_or(0);
        spooler.notices.push_back(Notice::Copying {
            table: name.clone(),
            rows,
            estimate,
        });
        let pace = Pace::new(
            spooler.log.segment_size(),
            spooler.watch.budget,
            setting.options.rate,
        );
        self.found = Some(Found {
            table,
            name,
            estimate,
            has_unpadded_chars,
            pace,
            since: (now, rows),
        });
        self.strikes = 0;
        Ok(())
    }

    fn commit(
        &mut self,
        mut reading: Reading,
        now: Duration,
        setting: Setting<'_>,
        spooler: &mut Spooler,
    ) -> Result<(), Fault> {
        let window = spooler
            .watch
            .window
            .take()
            .filter(|window| !window.is_unsure);
        let (Some(mut copying), Some(found)) = (spooler.active_copy().cloned(), &mut self.found)
        else {
            return Ok(());
        };
        let settled = match (window, reading.failure.take()) {
            (None, _) => None,
            (Some(window), None) => reading.settle(window, &mut copying, spooler.watch.budget),
            (_, Some(Failure::Lasting(error))) if self.strikes + 1 >= STRIKES => {
                return refuse(error, copying.table, spooler);
            }
            (_, Some(failure)) => {
                found.pace.shrink();
                self.strikes += u32::from(matches!(failure, Failure::Lasting(_)));
                let (Failure::Passing(reason) | Failure::Lasting(Error { cause: reason, .. })) =
                    failure;
                let delay = self.back_off(now, setting);
                spooler
                    .notices
                    .push_back(Notice::CopyDelayed { reason, delay });
                return Ok(());
            }
        };
        let Some(left_out) = settled else {
            found.pace.shrink();
            self.back_off(now, setting);
            spooler.notices.push_back(Notice::ChunkDiscarded);
            return Ok(());
        };
        let [first, last] = reading.times.unwrap_or([now; 2]);
        if matches!(reading.range, Range::Next { .. }) {
            found
                .pace
                .adapt(reading.rows(), reading.bytes, last.saturating_sub(first));
        }
        self.resting_until = first + found.pace.time_for(reading.bytes);
        let is_in_vain = spooler.active_copy() == Some(&copying);
        spooler.notices.push_back(Notice::ChunkCommitted {
            left_out: left_out.len(),
            to_read_again: copying.to_read_again.len(),
        });
        spooler.commit_chunk(reading.rows(), left_out, CopyChange::Advanced(copying));
        if is_in_vain {
            self.back_off(now, setting);
        } else {
            (self.setbacks, self.strikes, self.timeouts) = (0, 0, 0);
        }
        Ok(())
    }
}

fn plan_of(table: &TableName, spooler: &Spooler) -> Result<CopyPlan, Uncopyable> {
    CopyPlan::new(
        table,
        &spooler.log.state.catalog,
        spooler.dialect(),
        &spooler.policy.filter,
    )
}

fn take_requests(spooler: &mut Spooler) {
    for request in std::mem::take(&mut spooler.agenda.requests) {
        let named = request
            .tables
            .iter()
            .map(|table| spooler.dialect().stored_table(table));
        let (tables, others): (Vec<_>, _) =
            named.partition(|table| spooler.policy.filter.captures(table));
        for table in others {
            let why = "--include or --exclude leaves it out".into();
            spooler.notices.push_back(Notice::NotCopied { table, why });
        }
        spooler.change_copies(vec![CopyChange::Requested {
            number: request.number,
            tables,
        }]);
    }
}

/// Adds the tables that the binlog has shown, and refuses at once what would be refused later.
fn complete_list(spooler: &mut Spooler) -> Result<(), Error> {
    let catalog = &spooler.log.state.catalog;
    let wanted: Vec<_> = catalog
        .table_names()
        .filter(|it| spooler.wants_copy_of(it))
        .collect();
    check_keys(&wanted, catalog)?;
    spooler.agenda.waiting.extend(wanted);
    spooler.agenda.is_listed = true;
    Ok(())
}

/// What `--snapshot` cannot do ends the run. A `resnapshot` must not, since a restart would meet it again.
fn refuse(error: Error, table: TableName, spooler: &mut Spooler) -> Result<(), Fault> {
    if spooler.wants_copy_of(&table) {
        return Err(error.into());
    }
    decline(table, format!("{}. {}", error.cause, error.remedy), spooler);
    Ok(())
}

fn decline(table: TableName, why: String, spooler: &mut Spooler) {
    let copies = &spooler.log.state.copies;
    let is_current = copies.current.as_ref().is_some_and(|it| it.table == table);
    let is_asked_for = is_current || copies.requested.contains(&table);
    if is_asked_for {
        spooler.change_copies(vec![CopyChange::Declined(table.clone())]);
    }
    spooler.agenda.waiting.remove(&table);
    if is_asked_for || spooler.log.state.catalog.names(&table) {
        spooler.notices.push_back(Notice::NotCopied { table, why });
    }
}
