//! What DDL and the markers of a copy do to indexes. An index whose name stays in use is never deleted,
//! so it keeps its aliases and settings.

use binspool_delivery::{Fills, OpenCopy};
use binspool_mysql::schema::layout_of;
use binspool_types::change::{Statement, StatementKind, TableChange};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use serde_json::{Map, Value};

use super::indexes::Indexes;
use super::mapping::{index_name, properties};
use super::sink::SearchSession;

enum MoveStep {
    /// Gives the second table's index the documents of the first, and no others.
    Copy([TableName; 2]),
    Remove(TableName),
}

impl SearchSession {
    /// Asks for the tables that the statement will not leave whole.
    pub fn prepare_statement(
        &mut self,
        statement: &Statement,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        fills.want_reshaped(statement)?;
        if self.has_other_steps() {
            statement.tables.iter().try_for_each(|table| {
                fills.want_after_ddl(table, "an interrupted rename cannot be resumed")
            })?;
        }
        if self.steps_done() > 0 {
            return Ok(());
        }
        for change in statement
            .schema
            .tables
            .iter()
            .filter(|it| !it.is_copied_again)
        {
            let (Some(old), Some(new), false) = (
                &change.old_name,
                &change.new_name,
                statement.kind == StatementKind::RenameTable,
            ) else {
                continue;
            };
            let found = if fills.delivers(old) {
                self.indexes.find_any(old)?
            } else {
                None
            };
            if found
                .zip(fields_of(statement, change))
                .is_some_and(|(found, fields)| !found.outdated(&fields).is_empty())
            {
                fills.want_after_ddl(new, "a column has a type that its field cannot take")?;
            }
        }
        for step in statement
            .schema
            .moves()
            .iter()
            .filter(|it| !it.last.is_copied_again)
        {
            // The documents get new versions, so the end of a copy could not tell the stale ones.
            if fills.delivers(step.from)
                && (fills.copy.as_ref().is_some_and(|it| it.table == *step.from)
                    || self.indexes.find_any(step.from)?.is_none())
            {
                fills.want_after_ddl(
                    step.to,
                    &format!("it was {}, which was not whole", step.from),
                )?;
            }
        }
        Ok(())
    }

    pub fn write_statement(
        &mut self,
        statement: &Statement,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        let is_kept =
            |table: &TableName| !statement.tables.is_empty() && !statement.tables.contains(table);
        self.tables.retain(|table, _| is_kept(table));
        self.children.retain(|table, _| is_kept(table));
        let (indexes, mut tables) = (&mut self.indexes, statement.tables.iter());
        match statement.kind {
            StatementKind::Truncate => tables.try_for_each(|table| empty(indexes, table)),
            StatementKind::DropTable => tables.try_for_each(|table| indexes.remove(table)),
            StatementKind::RowRepair => {
                for (table, change) in tables.zip(&statement.schema.tables) {
                    let Some(alias) = indexes.alias(table)? else {
                        continue;
                    };
                    change
                        .extra_rows
                        .iter()
                        .try_for_each(|id| indexes.bulk.add(&mut indexes.http, &alias, id, None))?;
                }
                Ok(())
            }
            StatementKind::CreateDatabase if !statement.schema.replaces => Ok(()),
            StatementKind::DropDatabase | StatementKind::CreateDatabase => {
                let dropped = indexes.tables(Some(&statement.db))?;
                dropped
                    .iter()
                    .filter(|it| fills.delivers(it))
                    .try_for_each(|table| indexes.remove(table))
            }
            kind if kind.ends_copy() => {
                let Some(copy) = fills
                    .copy
                    .as_ref()
                    .filter(|it| statement.tables.contains(&it.table))
                else {
                    return Ok(());
                };
                indexes.alias(&copy.table)?.map_or(Ok(()), |alias| {
                    indexes.sweep(&copy.table, &alias, copy.mark)
                })
            }
            _ => {
                self.move_documents(statement)?;
                self.define(statement)?;
                if let Some(table) = tables.next().filter(|_| statement.kind.begins_copy()) {
                    fills.copy = Some(OpenCopy {
                        table: table.clone(),
                        mark: self.indexes.bulk.version,
                    });
                }
                Ok(())
            }
        }
    }

    fn define(&mut self, statement: &Statement) -> Result<(), Error> {
        let (moves, is_own) = (statement.schema.moves(), |name: &&TableName| {
            statement.tables.contains(name)
        });
        let changes: Vec<_> = match statement.kind {
            StatementKind::RenameTable => moves.iter().map(|it| it.last).collect(),
            _ => statement.schema.tables.iter().collect(),
        };
        for change in changes {
            let Some(table) = change.new_name.as_ref().filter(is_own) else {
                change
                    .old_name
                    .iter()
                    .filter(|it| change.new_name.is_none() && is_own(it))
                    .try_for_each(|it| self.indexes.remove(it))?;
                continue;
            };
            // Without a definition, a `CREATE TABLE IF NOT EXISTS` may have found the table there.
            let is_new = change.old_name.is_none()
                && !statement.kind.is_marker()
                && (change.after.is_some() || statement.schema.replaces);
            if is_new {
                empty(&mut self.indexes, table)?;
            }
            // An index that is missing is left to the next row, which asks for the others.
            if let Some(fields) = fields_of(statement, change)
                && (change.old_name.is_none() || self.indexes.find(table)?.is_some())
            {
                self.indexes.provide(table, &fields, None)?;
            }
        }
        Ok(())
    }

    /// Each step can be repeated, but not after the next has begun, so the checkpoint counts them.
    fn move_documents(&mut self, statement: &Statement) -> Result<(), Error> {
        let done = if self.has_other_steps() {
            0
        } else {
            self.steps_done()
        };
        for (nth, step) in move_steps(statement).into_iter().enumerate().skip(done) {
            let indexes = &mut self.indexes;
            match step {
                MoveStep::Copy([from, to]) => {
                    let last = statement
                        .schema
                        .tables
                        .iter()
                        .rfind(|it| it.new_name.as_ref() == Some(&to));
                    copy(
                        indexes,
                        [&from, &to],
                        last.and_then(|it| fields_of(statement, it)),
                    )?;
                }
                MoveStep::Remove(table)
                    if indexes.find_any(&table)?.is_some_and(|it| {
                        it.route.is_some() || it.owner().is_none_or(|it| it == table)
                    }) =>
                {
                    indexes.remove(&table)?
                }
                MoveStep::Remove(_) => {}
            }
            self.store_steps(nth + 1)?;
        }
        Ok(())
    }
}

fn fields_of(statement: &Statement, change: &TableChange) -> Option<Map<String, Value>> {
    let (name, definition) = change.new_name.as_ref().zip(change.after.as_ref())?;
    Some(properties(&layout_of(
        name,
        &definition.unpack(),
        statement.schema.server,
    )))
}

fn empty(indexes: &mut Indexes, table: &TableName) -> Result<(), Error> {
    indexes
        .alias(table)?
        .map_or(Ok(()), |alias| indexes.sweep(table, &alias, u64::MAX))
}

/// `fields` are those of the table, if its definition is known.
fn copy(
    indexes: &mut Indexes,
    [from, to]: [&TableName; 2],
    fields: Option<Map<String, Value>>,
) -> Result<(), Error> {
    let Some(source) = indexes.find_any(from)? else {
        return Ok(());
    };
    // Two names that differ only in case have one index.
    if index_name(&indexes.source_name, from) == index_name(&indexes.source_name, to) {
        return indexes.extend(to, &Map::new(), &source).map(drop);
    }
    let target = indexes.provide(
        to,
        &fields.unwrap_or_else(|| source.chosen_fields()),
        Some(&source),
    )?;
    let (alias, version) = (
        indexes.fence.attach(&mut indexes.http, &source.name)?,
        indexes.bulk.version,
    );
    indexes.copy_documents(&alias, &target, &[])?;
    indexes.sweep(to, &target, version)
}

/// An order in which no index is written over before its documents have moved on.
fn move_steps(statement: &Statement) -> Vec<MoveStep> {
    let (moves, is_own) = (statement.schema.moves(), |name: &TableName| {
        statement.tables.contains(name)
    });
    let inside = moves.iter().filter(|it| is_own(it.from) && is_own(it.to));
    let mut left: Vec<_> = inside.map(|it| [it.from.clone(), it.to.clone()]).collect();
    let vacated = moves
        .iter()
        .filter(|step| is_own(step.from) && moves.iter().all(|it| it.to != step.from));
    let (mut steps, mut removed) = (
        Vec::new(),
        Vec::from_iter(vacated.map(|it| it.from.clone())),
    );
    while !left.is_empty() {
        let free = left
            .iter()
            .position(|[_, to]| left.iter().all(|[from, _]| from != to));
        steps.push(MoveStep::Copy(match free {
            Some(at) => left.remove(at),
            None => {
                let aside = TableName::new(
                    &left[0][0].db,
                    &format!("_binspool_aside_{}", removed.len()),
                );
                removed.push(aside.clone());
                [std::mem::replace(&mut left[0][0], aside.clone()), aside]
            }
        }));
    }
    steps.extend(removed.into_iter().map(MoveStep::Remove));
    steps
}
