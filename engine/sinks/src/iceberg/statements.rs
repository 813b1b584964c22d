//! What DDL and the markers of a copy do to tables. An Iceberg table whose name stays in use is never dropped.

use binspool_delivery::{Fills, OpenCopy};
use binspool_log::read::ReplayState;
use binspool_types::change::{Move, Statement, StatementKind, TableChange};
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::columns::Columns;
use super::record::Place;
use super::row_id;
use super::rows::RowSet;
use super::tables::Tables;

pub struct StatementRunner<'a> {
    pub tables: &'a mut Tables,
    pub statement: &'a Statement,
    pub state: &'a ReplayState,
    pub fills: &'a mut Fills,
}

impl StatementRunner<'_> {
    pub fn run(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        let named = Vec::from_iter(statement.tables.iter().filter(|it| self.fills.delivers(it)));
        let mut named = named.into_iter();
        match statement.kind {
            StatementKind::Truncate => named.try_for_each(|table| self.truncate(table)),
            StatementKind::DropTable => named.try_for_each(|table| self.tables.release(table)),
            StatementKind::CreateDatabase if !statement.schema.replaces => Ok(()),
            StatementKind::DropDatabase | StatementKind::CreateDatabase => {
                let dropped = self
                    .tables
                    .held
                    .keys()
                    .filter(|it| it.db == statement.db && self.fills.delivers(it));
                Vec::from_iter(dropped.cloned())
                    .iter()
                    .try_for_each(|table| self.tables.release(table))
            }
            StatementKind::RowRepair => named
                .zip(&statement.schema.tables)
                .try_for_each(|(table, change)| self.remove_extra_rows(table, change)),
            kind if kind.begins_copy() => named.try_for_each(|table| self.begin_copy(table)),
            kind if kind.ends_copy() => named.try_for_each(|table| self.end_copy(table)),
            _ => self.define(),
        }
    }

    fn is_own(&self, table: &TableName) -> bool {
        self.statement.tables.contains(table) && self.fills.delivers(table)
    }

    fn truncate(&mut self, table: &TableName) -> Result<(), Error> {
        self.tables.find(table)?.map_or(Ok(()), |place| {
            let (holding, work) = self.tables.holding(&place);
            holding.lack = None;
            holding.rows.clear(work)
        })
    }

    /// Asks for a table that has turned out not to be whole when it was opened.
    fn note_lack(&mut self, table: &TableName, place: &Place) -> Result<(), Error> {
        let lack = self.tables.holding(place).0.lack.take();
        lack.map_or(Ok(()), |why| self.fills.want(table, self.state, why))
    }

    fn remove_extra_rows(&mut self, table: &TableName, change: &TableChange) -> Result<(), Error> {
        let Some(place) = self.tables.find(table)? else {
            return Ok(());
        };
        let (holding, work) = self.tables.holding(&place);
        let mut editor = holding.rows.edit(work)?;
        for id in &change.extra_rows {
            if let Some(row) = row_id::decode(&editor.rows().shape, id) {
                editor
                    .take(&row, None)?
                    .map_or(Ok(()), |it| editor.delete(it))?;
            }
        }
        editor.finish()?;
        self.note_lack(table, &place)
    }

    fn begin_copy(&mut self, table: &TableName) -> Result<(), Error> {
        self.fills.copy = Some(OpenCopy {
            table: table.clone(),
            mark: 0,
        });
        let change = self.statement.schema.tables.first();
        // A marker of log format 1 has no definition.
        let columns =
            change.and_then(|it| Columns::after(table, it, None, self.statement.schema.server));
        let Some(place) = columns
            .as_ref()
            .map(|it| self.tables.provide(table, it))
            .transpose()?
            .map_or_else(|| self.tables.find(table), |it| Ok(Some(it)))?
        else {
            return Ok(());
        };
        let route = self.tables.settings.rules.route(table);
        let (holding, work) = self.tables.holding(&place);
        holding.lack = None;
        if change.is_some_and(|it| it.is_empty) {
            holding.rows.clear(work)?;
        }
        columns.map_or(Ok(true), |it| holding.reshape(work, &route, &it))?;
        holding.rows.begin_copy(work)
    }

    fn end_copy(&mut self, table: &TableName) -> Result<(), Error> {
        if self.fills.copy.as_ref().is_none_or(|it| it.table != *table) {
            return Ok(());
        }
        let Some(place) = self.tables.find(table)? else {
            return Ok(());
        };
        let (holding, work) = self.tables.holding(&place);
        holding.rows.end_copy(work)?;
        self.note_lack(table, &place)
    }

    fn define(&mut self) -> Result<(), Error> {
        let (schema, moves) = (&self.statement.schema, self.statement.schema.moves());
        // In a swap each table is read before any is replaced.
        let mut arrived = Vec::new();
        for step in moves
            .iter()
            .filter(|it| self.is_own(it.to))
            .collect::<Vec<_>>()
        {
            arrived.extend(self.move_rows(step)?);
        }
        for (place, rows) in arrived {
            let (holding, work) = self.tables.holding(&place);
            holding.lack = None;
            std::mem::replace(&mut holding.rows, rows).discard(work)?;
        }
        for step in moves
            .iter()
            .filter(|step| moves.iter().all(|it| it.to != step.from))
        {
            if self.is_own(step.from) {
                self.tables.release(step.from)?;
            }
        }
        for change in schema.tables.iter().filter(|it| it.rename().is_none()) {
            match (&change.old_name, &change.new_name) {
                (Some(table), None) if self.is_own(table) => self.tables.release(table)?,
                (None, Some(table)) if self.is_own(table) => self.create(table, change)?,
                (_, Some(table)) if self.is_own(table) => self.alter(table, change)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn want(
        &mut self,
        table: &TableName,
        change: &TableChange,
        why: Option<&str>,
    ) -> Result<(), Error> {
        why.filter(|_| !change.is_copied_again)
            .map_or(Ok(()), |why| self.fills.want_after_ddl(table, why))
    }

    fn create(&mut self, table: &TableName, change: &TableChange) -> Result<(), Error> {
        let Some(columns) = Columns::after(table, change, None, self.statement.schema.server)
        else {
            // Without a definition, a `CREATE TABLE IF NOT EXISTS` may have found the table there.
            return if self.statement.schema.replaces {
                self.truncate(table)
            } else {
                Ok(())
            };
        };
        let (place, route) = (
            self.tables.provide(table, &columns)?,
            self.tables.settings.rules.route(table),
        );
        self.truncate(table)?;
        let (holding, work) = self.tables.holding(&place);
        holding.rows.end_copy(work)?;
        holding.reshape(work, &route, &columns).map(drop)
    }

    fn alter(&mut self, table: &TableName, change: &TableChange) -> Result<(), Error> {
        let was_passed_over = self.statement.schema.server.is_none() && !change.unlogged.is_empty();
        self.want(
            table,
            change,
            was_passed_over.then_some("DDL has changed its rows"),
        )?;
        // A table that is missing is left to its next row, which asks for the others.
        let Some((place, columns)) = self.tables.find(table)?.zip(Columns::after(
            table,
            change,
            change.before.as_ref(),
            self.statement.schema.server,
        )) else {
            return Ok(());
        };
        let route = self.tables.settings.rules.route(table);
        let (holding, work) = self.tables.holding(&place);
        let is_exact = holding.reshape(work, &route, &columns)?;
        let lack =
            holding.lack.take().or((!is_exact)
                .then_some("DDL has given its rows values that binspool cannot work out"));
        self.want(table, change, lack)
    }

    /// Iceberg's files name each other by their paths, so a table's rows are written anew under its new name.
    fn move_rows(&mut self, step: &Move<'_>) -> Result<Option<(Place, RowSet)>, Error> {
        let from = if self.is_own(step.from) {
            self.tables.find(step.from)?
        } else {
            None
        };
        let defined = Columns::after(
            step.to,
            step.last,
            step.first.before.as_ref(),
            self.statement.schema.server,
        );
        let Some(from) = from.filter(|it| *it != self.tables.place(step.to)) else {
            // The rows that had this name stay for its readers until the copy ends.
            self.want(
                step.to,
                step.last,
                Some(&format!("it was {}, which was not whole", step.from)),
            )?;
            return Ok(None);
        };
        let source = self.tables.holding(&from).0;
        let (old, lack) = (source.rows.shape.clone(), source.lack);
        let columns = defined.unwrap_or_else(|| Columns::of_shape(&old));
        let (to, route) = (
            self.tables.provide(step.to, &columns)?,
            self.tables.settings.rules.route(step.to),
        );
        let (target, work) = self.tables.holding(&to);
        let (conversion, destination) = (
            target.conversion_from(work, &route, &columns, &old)?,
            target.rows.destination.clone(),
        );
        let (source, work) = self.tables.holding(&from);
        let rows = conversion.rewrite(work, &mut source.rows, &destination)?;
        self.want(
            step.to,
            step.last,
            lack.or((!conversion.is_exact && rows.may_have_rows())
                .then_some("its columns have changed with its name")),
        )?;
        Ok(Some((to, rows)))
    }
}
