//! What the source's statements do to the target's tables.

use binspool_delivery::Checkpoint;
use binspool_types::change::{ColumnOrigin, Move, Statement, StatementKind, TableChange};
use binspool_types::definition::{PackedTable, Table};
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::alter::{ColumnSource, moving};
use super::conform::{Change, Conformer};
use super::names;
use super::shape::{ColumnShape, Constant, Shape};
use super::transport::{Holding, Holdings};

/// A transaction holds several locks for each table that it drops, and the server has room for only so many.
const DROPS_PER_COMMIT: usize = 100;

pub struct DdlRunner<'a> {
    pub tables: Conformer<'a>,
    pub statement: &'a Statement,
}

impl DdlRunner<'_> {
    pub fn run(mut self) -> Result<(), Error> {
        let statement = self.statement;
        match statement.kind {
            StatementKind::Truncate => statement.tables.iter().try_for_each(|table| {
                let found = self.tables.target.find_for_rows(table)?;
                self.tables.clear(&found)
            }),
            StatementKind::DropTable => self.drop_tables(&statement.tables),
            StatementKind::DropDatabase => self.drop_database(),
            StatementKind::CreateDatabase if statement.schema.replaces => self.drop_database(),
            StatementKind::CreateDatabase | StatementKind::AlterDatabase => Ok(()),
            _ => {
                self.move_tables()?;
                let is_rename = statement.kind == StatementKind::RenameTable;
                let mut changes = statement.schema.tables.iter().filter(|_| !is_rename);
                changes.try_for_each(|it| self.change_table(it))?;
                // Log format 1 has no definitions.
                let mut untold = statement
                    .tables
                    .iter()
                    .filter(|_| statement.schema.server.is_none());
                untold.try_for_each(|it| self.want(it))
            }
        }
    }

    fn want(&mut self, table: &TableName) -> Result<(), Error> {
        self.tables
            .fills
            .want_after_ddl(table, "the log does not say what its DDL did")
    }

    fn own<'n>(&self, name: Option<&'n TableName>) -> Option<&'n TableName> {
        name.filter(|it| self.statement.tables.contains(it))
    }

    fn shape(&self, table: &Table) -> Shape {
        Shape::of_definition(table, self.statement.schema.server)
    }

    /// Commits in parts. That is safe, since the checkpoint stays before the statement and a repeat drops what is left.
    fn drop_tables(&mut self, tables: &[TableName]) -> Result<(), Error> {
        for (nth, part) in tables.chunks(DROPS_PER_COMMIT).enumerate() {
            if nth > 0 {
                self.tables.target.db.commit(None)?;
            }
            part.iter().try_for_each(|it| self.tables.drop_table(it))?;
        }
        Ok(())
    }

    /// The schema stays, with its grants and with what others have made in it.
    fn drop_database(&mut self) -> Result<(), Error> {
        let mut held = self.tables.target.db.holdings(Holdings::Own)?;
        held.retain(|it| it.source.db == self.statement.db && self.tables.target.is_in_place(it));
        self.drop_tables(&Vec::from_iter(held.into_iter().map(|it| it.source)))
    }

    /// Tables may take each other's names, and move into and out of what the sink delivers.
    fn move_tables(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        let (moves, is_own) = (statement.schema.moves(), |it: &TableName| {
            statement.tables.contains(it)
        });
        let of_kind = |ends: [bool; 2]| {
            moves
                .iter()
                .filter(move |it| [it.from, it.to].map(is_own) == ends)
        };
        // A table that one from outside replaces stays under its readers until the copy has changed its rows.
        for step in of_kind([true, false])
            .filter(|step| of_kind([false, true]).all(|it| it.to != step.from))
        {
            self.tables.drop_table(step.from)?;
        }
        self.rename(&Vec::from_iter(of_kind([true, true])))?;
        for step in of_kind([false, true]) {
            if let Some(after) = &step.last.after {
                let (found, shape) = (
                    self.tables.target.find_for_ddl(step.to)?,
                    self.shape(&after.unpack()),
                );
                self.tables.conform(&found, Change::before_copy(shape))?;
            }
        }
        Ok(())
    }

    fn rename(&mut self, moves: &[&Move<'_>]) -> Result<(), Error> {
        let mut waiting = Vec::new();
        for step in moves {
            let found = self.tables.target.find_for_ddl(step.from)?;
            let (table, is_lacking) = (&found.rows.table, found.lack().is_some());
            found
                .own
                .iter()
                .try_for_each(|it| self.tables.target.db.remove_holding(it))?;
            match found.actual.as_ref().filter(|_| found.own.is_some()) {
                Some(actual) => {
                    let steps =
                        moving(&found.applied, actual, [table, table, &names::aside(table)]);
                    self.tables.target.alter(table, &steps)?;
                    waiting.push((step.to, is_lacking, found));
                }
                None if found.own.is_some() => {
                    self.tables.fills.want_after_ddl(step.to, "it is missing")?
                }
                None => {}
            }
        }
        // The source has no table under these names, so the sink has missed the end of any that is there.
        moves
            .iter()
            .try_for_each(|it| self.tables.drop_table(it.to))?;
        for (to, is_lacking, found) in waiting {
            let (place, aside) = (
                self.tables.target.place(to),
                names::aside(&found.rows.table),
            );
            let names = [&found.rows.table, &aside, &place.table];
            let steps = moving(&found.applied, &found.actual.unwrap_or_default(), names);
            self.tables.target.alter(&aside, &steps)?;
            self.tables.target.db.put_holding(&Holding {
                is_lacking,
                shape: found.applied,
                ..place
            })?;
        }
        Ok(())
    }

    fn change_table(&mut self, change: &TableChange) -> Result<(), Error> {
        let (old, new) = (
            self.own(change.old_name.as_ref()),
            self.own(change.new_name.as_ref()),
        );
        match (old, new) {
            (Some(old), None) if change.new_name.is_none() => self.tables.drop_table(old),
            (None, Some(new)) if change.old_name.is_none() => self.create_table(new, change),
            // `CREATE TABLE IF NOT EXISTS` has found the table there.
            _ if self.statement.kind == StatementKind::CreateTable => Ok(()),
            (Some(_), Some(new)) => self.alter_table(new, change),
            _ => Ok(()),
        }
    }

    fn create_table(&mut self, table: &TableName, change: &TableChange) -> Result<(), Error> {
        // A `CREATE OR REPLACE` that has failed has only dropped the table.
        if self.statement.schema.replaces && change.after.is_none() {
            return self.tables.drop_table(table);
        }
        let found = self.tables.target.find_for_ddl(table)?;
        if self.statement.schema.replaces {
            self.tables.clear(&found)?;
        }
        let has_rows = found.shape().is_some() && self.tables.target.db.has_rows(&found.rows)?;
        if has_rows && !change.is_copied_again {
            let why = "the target has rows of an earlier table of that name";
            self.tables.fills.want_after_ddl(table, why)?;
        }
        let Some(after) = &change.after else {
            return Ok(());
        };
        let holding = self
            .tables
            .conform(&found, Change::before_copy(self.shape(&after.unpack())))?;
        match has_rows {
            true => Ok(()),
            false => self.tables.settle(&found, holding.shape),
        }
    }

    /// A table that the target lacks is left to its first row.
    fn alter_table(&mut self, table: &TableName, change: &TableChange) -> Result<(), Error> {
        let found = self.tables.target.find_for_ddl(table)?;
        let Some(old) = found.shape() else {
            return Ok(());
        };
        let [before, after] =
            [&change.before, &change.after].map(|it| it.as_ref().map(PackedTable::unpack));
        let (Some(before), Some(after)) = (before, after) else {
            return if change.is_copied_again {
                Ok(())
            } else {
                self.want(table)
            };
        };
        let (expected, shape) = (self.shape(&before), self.shape(&after));
        let has = |it: &ColumnShape| old.column(&it.name).is_some_and(|own| own.ty == it.ty);
        if !(change.is_copied_again
            || old.has_key_of(&expected) && expected.columns.iter().all(has))
        {
            self.tables
                .fills
                .want_after_ddl(table, "it has missed DDL")?;
        }
        let source = |column: &ColumnShape| {
            let mut defined = after.columns.iter().zip(&change.columns);
            match defined.find(|(it, _)| names::column(&it.name) == column.name) {
                Some((_, &ColumnOrigin::Kept(at))) => match before.columns.get(at) {
                    Some(it) => ColumnSource::Kept(names::column(&it.name)),
                    None => ColumnSource::New(Constant::Unknown),
                },
                Some((defined, origin)) => ColumnSource::New(column.old_value(origin, defined)),
                None => ColumnSource::Kept(column.name.clone()),
            }
        };
        let change = Change {
            sources: Some(shape.columns.iter().map(source).collect()),
            shape,
            is_refilled: change.is_copied_again,
        };
        self.tables.conform(&found, change).map(drop)
    }
}

/// Removes what a table's earlier rule has left on the target, in the transaction of the claim that asks for its new copy.
/// An unmerged table that keeps its name on the target stays readable until that copy.
pub fn retire(mut tables: Conformer<'_>, claim: &Checkpoint) -> Result<(), Error> {
    let filter = claim.filter()?;
    for old in tables.target.db.holdings(Holdings::Own)? {
        let (is_in_place, rule) = (
            tables.target.is_in_place(&old),
            tables.target.place(&old.source).rule,
        );
        if old.rule != rule
            && filter.captures(&old.source)
            && !(is_in_place && old.origin.is_empty())
        {
            tables.target.db.lock_catalog()?;
            tables.remove(&old)?;
            let message = format!(
                "removed {} from {} on the target, since its rule has changed",
                old.source, old.table
            );
            tables.target.db.report(&message);
        } else if !is_in_place && !old.is_lacking {
            // It gets no more changes, and `rename=` may lead back to it.
            tables.target.db.put_holding(&Holding {
                is_lacking: true,
                ..old
            })?;
        }
    }
    Ok(())
}
