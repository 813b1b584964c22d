//! Makes up for DDL that the sink never got, as while it left a table out.

use std::collections::{BTreeMap, BTreeSet};

use binspool_mysql::sql::quote_table;
use binspool_types::change::StatementKind;
use binspool_types::definition::PackedTable;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::DdlRunner;
use crate::mysql::definitions::outline;
use crate::mysql::owners::Place;
use crate::mysql::sql::origins_by_name;

impl DdlRunner<'_> {
    /// Brings the statement's tables to the definitions that it starts from.
    pub(super) fn make_up_for_missed_ddl(&mut self) -> Result<(), Error> {
        let (statement, mut named) = (self.statement, BTreeSet::new());
        for change in statement
            .schema
            .tables
            .iter()
            .filter(|_| statement.kind != StatementKind::DropTable)
        {
            // A name that an earlier step has had means another table by now.
            let first = change
                .old_name
                .as_ref()
                .filter(|it| statement.tables.contains(it) && !named.contains(it));
            if let Some((table, before)) = first.zip(change.before.as_ref()) {
                self.bring_to(table, before)?;
            }
            named.extend(change.old_name.iter().chain(&change.new_name));
        }
        Ok(())
    }

    /// Alters what differs from the definition that the table was last brought to. A repeat does no harm.
    pub(super) fn bring_to(
        &mut self,
        table: &TableName,
        definition: &PackedTable,
    ) -> Result<(), Error> {
        let (name, dialect) = (self.catalog.renames.table(table), self.session.dialect());
        let Some(last) = self.catalog.settle_definition(&Place::sole(&name))? else {
            return Ok(());
        };
        let (last, now) = (last.unpack(), definition.unpack());
        if outline(&last, dialect) != outline(&now, dialect) {
            self.catalog.forget(table);
            self.alter(
                [table; 2],
                [&last, &now],
                &origins_by_name(&last, &now),
                false,
                false,
            )?;
        }
        Ok(())
    }

    /// Resolves what a crash or a refusal has left stored for the statement's tables.
    pub(super) fn settle_definitions(&mut self) -> Result<(), Error> {
        for table in &self.statement.tables {
            let name = self.catalog.renames.table(table);
            self.catalog
                .settle_definition(&match self.catalog.renames.origin(table) {
                    Some(_) => Place::all_shards(&name),
                    None => Place::sole(&name),
                })?;
        }
        Ok(())
    }

    /// After a refusal a person may rename the table by hand, and a retry must not take it for a leftover.
    pub(super) fn release_new_names(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        for step in statement.schema.moves() {
            let name = self.catalog.renames.table(step.to);
            if statement.tables.contains(step.to) && !self.catalog.has_table(&name)? {
                let (owners, session) = (&self.catalog.owners, &mut self.catalog.session);
                owners.release(session, &Place::sole(&name))?;
            }
        }
        Ok(())
    }

    /// The source had no table of this name, so the sink has missed its `DROP`.
    pub(super) fn drop_leftover(&mut self, name: &TableName) -> Result<(), Error> {
        match self.catalog.settle_definition(&Place::sole(name))? {
            Some(_) => self.execute(&format!("DROP TABLE IF EXISTS {}", quote_table(name))),
            None => Ok(()),
        }
    }

    /// To be called just before tables are renamed, so that their stored definitions move with them.
    pub(super) fn expect_moves(&mut self) -> Result<(), Error> {
        let (statement, mut moved) = (self.statement, Vec::new());
        for step in statement.schema.moves() {
            let names = [step.from, step.to];
            if names.iter().all(|it| statement.tables.contains(it)) {
                let [from, to] = names.map(|it| Place::sole(&self.catalog.renames.table(it)));
                moved.push((to, self.catalog.settle_definition(&from)?));
            }
        }
        moved
            .into_iter()
            .try_for_each(|(to, definition)| self.catalog.expect_definition(&to, definition))
    }

    /// Stores the tables' new definitions, to be committed with the next checkpoint. Where the new one is unknown the
    /// old one stays, so that the table's next copy finds what differs.
    pub fn note_definitions(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        let last: BTreeMap<_, _> = statement
            .schema
            .tables
            .iter()
            .filter_map(|it| Some((it.new_name.as_ref()?, it.after.as_ref()?)))
            .collect();
        for (table, definition) in last
            .into_iter()
            .filter(|(table, _)| statement.tables.contains(table))
        {
            self.catalog.owners.note_definition(
                self.session,
                &self.catalog.holding(table).place,
                definition,
            )?;
        }
        Ok(())
    }
}
