//! DDL on one shard of a merged table, which has the union of all shards' columns.
//!
//! The table is first widened, so that it holds the shard's old columns and its new ones. The shard's own rows then get
//! their new values, in one transaction with its new definition. Last, what no shard has any more is dropped. Each step
//! can be repeated, and a lock keeps the processes of other shards out meanwhile.

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::change::{ColumnOrigin, StatementKind, TableChange};
use binspool_types::definition::{Column, PackedTable, Table, same_name};
use binspool_types::error::{Error, Severity};
use binspool_types::row::TableName;

use super::DdlRunner;
use crate::mysql::owners::{ALL_SHARDS, Holding, Place};
use crate::mysql::sql::{Alteration, Conflict, Fidelity, literal_sql, origins_by_name, union};

/// What `_binspool.owners` records of a merged table.
struct Merged {
    place: Place,
    /// The definition that the shard's rows have. `None` if the table lacks them.
    own: Option<Table>,
    /// The shard's stored definition, even if its rows wait for a copy.
    noted: Option<Table>,
    others: Vec<Table>,
    /// What the table was last brought to.
    applied: Option<Table>,
}

impl Merged {
    fn union_with(&self, own: &[&Table]) -> Result<Table, Conflict> {
        union(
            &Vec::from_iter(self.others.iter().chain(own.iter().copied())),
            self.applied.as_ref(),
        )
    }
}

impl<'a> DdlRunner<'a> {
    /// The statement's last change of the table. `None` if the table is gone afterwards.
    fn final_change(&self, table: &TableName) -> Option<&'a TableChange> {
        let names = |it: &&TableChange| {
            it.old_name
                .iter()
                .chain(&it.new_name)
                .any(|name| name == table)
        };
        self.statement
            .schema
            .tables
            .iter()
            .rfind(names)
            .filter(|it| it.new_name.as_ref() == Some(table))
    }

    fn read_merged(&mut self, table: &TableName) -> Result<Merged, Error> {
        let (place, is_lacking) = (
            self.catalog.holding(table).place,
            self.catalog.claim_and_judge(table)?.1.is_some(),
        );
        let mut merged = Merged {
            place,
            own: None,
            noted: None,
            others: Vec::new(),
            applied: None,
        };
        if !self.catalog.has_table(&merged.place.table)? {
            return Ok(merged);
        }
        for (origin, definition) in self.catalog.shards(&merged.place.table)? {
            match &*origin {
                ALL_SHARDS => merged.applied = Some(definition.unpack()),
                own if own == merged.place.origin => {
                    merged.noted = Some(definition.unpack());
                    merged.own = merged.noted.clone().filter(|_| !is_lacking);
                }
                _ if merged.others.contains(&definition.unpack()) => {}
                _ => merged.others.push(definition.unpack()),
            }
        }
        Ok(merged)
    }

    /// Asks for the shards whose rows cannot be brought through the statement.
    pub(super) fn prepare_shards(&mut self) -> Result<(), Error> {
        for table in &self.statement.tables {
            let change = self.final_change(table).filter(|it| {
                it.old_name == it.new_name
                    && !it.is_copied_again
                    && self.statement.kind != StatementKind::CreateTable
            });
            let Some((change, after)) = change
                .and_then(|it| Some((it, it.after.as_ref()?.unpack())))
                .filter(|_| self.catalog.renames.origin(table).is_some())
            else {
                continue;
            };
            let (merged, before) = (
                self.read_merged(table)?,
                change.before.as_ref().map(PackedTable::unpack),
            );
            let is_in_step = merged.own.as_ref().is_some_and(|own| {
                (Some(own) == before.as_ref() || *own == after)
                    && merged.union_with(&[own, &after]).is_ok()
            });
            // A constant may read otherwise in a type that another shard has widened.
            let has_own_type = |(origin, column): (&ColumnOrigin, &Column)| {
                let is_alike = |other: &Column| {
                    (other.kind, other.length, other.scale)
                        == (column.kind, column.length, column.scale)
                };
                !matches!(origin, ColumnOrigin::Constant(_))
                    || merged
                        .others
                        .iter()
                        .filter_map(|it| it.column(&column.name))
                        .all(is_alike)
            };
            if !is_in_step
                || before
                    .as_ref()
                    .is_some_and(|it| swaps_columns(it, &after, change))
                || !change.columns.iter().zip(&after.columns).all(has_own_type)
            {
                self.fills
                    .want_after_ddl(table, "its rows in the merged table cannot follow its DDL")?;
            }
        }
        Ok(())
    }

    fn locked(
        &mut self,
        table: &TableName,
        work: impl FnOnce(&mut Self, &mut Merged) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.catalog.forget(table);
        let target = self.catalog.renames.table(table);
        let lock = format!(
            "'binspool merge {:08x}'",
            crc32fast::hash(target.to_string().as_bytes())
        );
        // The open transaction's locks could keep the holder's DDL waiting.
        self.session.execute("COMMIT")?;
        if self
            .session
            .value(&format!("SELECT GET_LOCK({lock}, 30)"))?
            .as_deref()
            != Some("1")
        {
            return Err(Error::transient(
                format!("another process is changing {target}"),
                "Wait for its DDL",
            ));
        }
        let mut merged = self.read_merged(table)?;
        self.finish_narrowing(&mut merged)?;
        work(self, &mut merged)?;
        self.session
            .execute(&format!("SELECT RELEASE_LOCK({lock})"))
            .map(drop)
    }

    /// A process may have died with the table wider than its shards need.
    fn finish_narrowing(&mut self, merged: &mut Merged) -> Result<(), Error> {
        let own = merged.noted.clone();
        if merged.applied.is_none() || own.is_none() && merged.others.is_empty() {
            return Ok(());
        }
        self.narrow(merged, &Vec::from_iter(&own))
    }

    pub(super) fn change_shard(&mut self, table: &TableName) -> Result<(), Error> {
        let (kind, change) = (self.statement.kind, self.final_change(table));
        self.locked(table, |runner, merged| {
            match change.map(|it| (it, it.after.as_ref())) {
                _ if kind == StatementKind::Truncate => runner.delete_shard(table, merged),
                None => runner.leave(table, merged),
                Some((change, Some(after))) if change.old_name.is_none() => {
                    runner.delete_shard(table, merged)?;
                    runner.follow(table, merged, after, None)
                }
                // The old rows stay under their readers until a copy brings the new ones, and with them the definition.
                Some((change, _)) if change.old_name != change.new_name => {
                    let lacking = Holding {
                        rule: String::new(),
                        ..runner.catalog.holding(table)
                    };
                    runner
                        .catalog
                        .owners
                        .note_rule(&mut runner.catalog.session, &lacking)
                }
                Some(_) if merged.own.is_none() || kind == StatementKind::CreateTable => Ok(()),
                Some((change, Some(after))) => runner.follow(table, merged, after, Some(change)),
                Some((_, None)) => Ok(()),
            }
        })
    }

    /// Gives the merged table the shard's columns when the shard's copy begins.
    pub fn join_for_copy(
        &mut self,
        table: &TableName,
        definition: &PackedTable,
    ) -> Result<(), Error> {
        self.locked(table, |runner, merged| {
            // Rows that are to be replaced have the definition that was noted last.
            merged.own = merged.noted.clone().filter(|_| merged.applied.is_some());
            runner.follow(table, merged, definition, None)
        })
    }

    fn delete_shard(&mut self, table: &TableName, merged: &Merged) -> Result<(), Error> {
        let origin = self
            .catalog
            .renames
            .origin(table)
            .map(|it| it.column)
            .unwrap_or_default();
        if merged
            .applied
            .as_ref()
            .is_some_and(|it| it.column(&origin).is_some())
        {
            self.session.execute(&format!(
                "DELETE FROM {}{}; COMMIT",
                quote_table(&merged.place.table),
                self.catalog.renames.own_rows(table)
            ))?;
        }
        Ok(())
    }

    fn leave(&mut self, table: &TableName, merged: &mut Merged) -> Result<(), Error> {
        self.delete_shard(table, merged)?;
        if merged.others.is_empty() && merged.applied.is_some() {
            self.execute(&format!(
                "DROP TABLE IF EXISTS {}",
                quote_table(&merged.place.table)
            ))?;
            self.catalog.owners.release(
                &mut self.catalog.session,
                &Place::all_shards(&merged.place.table),
            )?;
        }
        self.catalog
            .owners
            .release(&mut self.catalog.session, &merged.place)?;
        if merged.others.is_empty() {
            Ok(())
        } else {
            self.narrow(merged, &[])
        }
    }

    /// Brings the shard to a new definition: widens, updates its rows and narrows. Without a `change`, columns are
    /// matched by name.
    fn follow(
        &mut self,
        table: &TableName,
        merged: &mut Merged,
        packed: &PackedTable,
        change: Option<&TableChange>,
    ) -> Result<(), Error> {
        let (after, target) = (&packed.unpack(), merged.place.table.clone());
        let mut own = merged.own.take();
        let wide = merged
            .union_with(&Vec::from_iter(own.iter().chain([after])))
            .or_else(|_| {
                own = None;
                merged.union_with(&[after])
            });
        let wide = wide.map_err(|conflict| {
            Error::needs_person(
                format!("{table} cannot be merged into {target}, whose shards {conflict}"),
                format!("Once all shards are alike, drop {target} on the target. It is then filled again"),
            )
        })?;
        if own.is_none() {
            self.delete_shard(table, merged)?;
        }
        self.bring_merged_to(merged, wide, true)?;
        let change = change.filter(|it| {
            own == it.before.as_ref().map(PackedTable::unpack) && !it.columns.is_empty()
        });
        let assignments = own
            .map(|own| assignments(&own, after, change))
            .unwrap_or_default();
        if !assignments.is_empty() {
            self.execute(&format!(
                "UPDATE {} SET {}{}",
                quote_table(&target),
                assignments.join(", "),
                self.catalog.renames.own_rows(table)
            ))?;
        }
        self.catalog
            .owners
            .note_definition(self.session, &merged.place, packed)?;
        self.catalog
            .owners
            .note_rule(self.session, &self.catalog.holding(table))?;
        self.session.execute("COMMIT")?;
        self.narrow(merged, &[after])
    }

    /// Drops what no shard needs any more. A refusal is only reported, since a wider table still holds every row.
    fn narrow(&mut self, merged: &mut Merged, own: &[&Table]) -> Result<(), Error> {
        match merged
            .union_with(own)
            .map(|narrow| self.bring_merged_to(merged, narrow, false))
        {
            Ok(Err(error)) if error.severity == Severity::Transient => return Err(error),
            Ok(Err(error)) => self.session.connection.report(&format!(
                "{} stays wider than its shards: {}",
                merged.place.table, error.cause
            )),
            _ => {}
        }
        Ok(())
    }

    fn bring_merged_to(
        &mut self,
        merged: &mut Merged,
        wanted: Table,
        may_create: bool,
    ) -> Result<(), Error> {
        if merged.applied.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let name = merged.place.table.clone();
        let (place, packed) = (Place::all_shards(&name), PackedTable::new(wanted.clone()));
        match self.actual(&name)? {
            Some(actual) => {
                // A table that a person has made gets what it lacks.
                let mut found = wanted.clone();
                found.columns.retain(|it| actual.column(&it.name).is_some());
                found.indexes.retain(|index| {
                    actual
                        .indexes
                        .iter()
                        .any(|it| same_name(&it.name, &index.name))
                });
                let before = merged.applied.as_ref().unwrap_or(&found);
                let alteration = Alteration {
                    before,
                    after: self.table_sql(&wanted, Fidelity::Full),
                    origins: &origins_by_name(before, &wanted),
                    actual: &actual,
                    defers_unique_keys: false,
                };
                self.catalog
                    .expect_definition(&place, Some(packed.clone()))?;
                self.alter_columns(&[name.clone(), name.clone()], alteration, false, true)?;
            }
            None if may_create => {
                self.catalog
                    .owners
                    .note_loss(&mut self.catalog.session, &Place::sole(&name))?;
                self.catalog
                    .expect_definition(&place, Some(packed.clone()))?;
                self.create_table(&name, &wanted)?;
            }
            None => return Ok(()),
        }
        merged.applied = Some(wanted);
        self.catalog
            .owners
            .note_definition(&mut self.catalog.session, &place, &packed)
    }
}

/// What gives the shard's rows their new values. A server assigns from left to right, so a column is read before it is set.
fn assignments(before: &Table, after: &Table, change: Option<&TableChange>) -> Vec<String> {
    let (mut moves, mut constants) = (Vec::new(), Vec::new());
    for (origin, column) in change.iter().flat_map(|it| &it.columns).zip(&after.columns) {
        let name = quote_name(&column.name);
        match origin {
            ColumnOrigin::Kept(at) => moves.extend(
                before
                    .columns
                    .get(*at)
                    .filter(|it| !same_name(&it.name, &column.name))
                    .map(|it| [name, quote_name(&it.name)]),
            ),
            ColumnOrigin::Constant(literal) => {
                constants.push(format!("{name} = {}", literal_sql(literal)))
            }
            _ => constants.extend(
                before
                    .column(&column.name)
                    .map(|_| format!("{name} = NULL")),
            ),
        }
    }
    let mut assignments = Vec::new();
    while let Some(free) = moves
        .iter()
        .position(|[to, _]| moves.iter().all(|[_, from]| !same_name(from, to)))
    {
        assignments.push(moves.remove(free).join(" = "));
    }
    let dropped = before
        .columns
        .iter()
        .filter(|it| after.column(&it.name).is_none());
    assignments
        .into_iter()
        .chain(constants)
        .chain(dropped.map(|it| format!("{} = NULL", quote_name(&it.name))))
        .collect()
}

/// Whether columns take each other's names in a circle, which no order of assignments follows.
fn swaps_columns(before: &Table, after: &Table, change: &TableChange) -> bool {
    let source = |at: usize| match change.columns.get(at) {
        Some(&ColumnOrigin::Kept(old)) => after
            .position(&before.columns.get(old)?.name)
            .filter(|it| *it != at),
        _ => None,
    };
    (0..after.columns.len()).any(|start| {
        std::iter::successors(source(start), |&at| source(at))
            .take(after.columns.len())
            .any(|at| at == start)
    })
}
