//! Creates and alters tables from their definitions.

use binspool_mysql::schema::parse_printed;
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::change::{ColumnOrigin, StatementKind, TableChange};
use binspool_types::definition::Lineage;
use binspool_types::definition::same_name;
use binspool_types::definition::{ForeignKey, PackedTable, Table};
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::DdlRunner;
use crate::mysql::catalog::{PROVISIONAL, STALE};
use crate::mysql::owners::Place;
use crate::mysql::sql::{Alteration, DdlPlan, Fidelity, TableSql, foreign_key, origins_by_name};

/// A duplicate key, a NULL, or a value that the new type cannot take. Less of the definition would not help.
const ROWS_IN_THE_WAY: [u16; 7] = [1062, 1138, 1265, 1292, 1366, 1416, 3140];

impl DdlRunner<'_> {
    pub(super) fn change_table(&mut self, change: &TableChange) -> Result<(), Error> {
        let [old, new] = [&change.old_name, &change.new_name].map(|name| {
            name.as_ref()
                .filter(|it| self.statement.tables.contains(it))
        });
        let [before, after] =
            [&change.before, &change.after].map(|it| it.as_ref().map(PackedTable::unpack));
        match (old, new) {
            (None, None) => Ok(()),
            (Some(old), None) => self.drop_table(old),
            (None, Some(new)) => {
                if self.statement.schema.replaces {
                    self.drop_table(new)?;
                }
                let name = self.catalog.claim(new)?;
                if self.catalog.has_table(&name)?
                    && self.catalog.has_rows(&name)?
                    && !change.is_copied_again
                {
                    self.fills.want_after_ddl(
                        new,
                        "the target has rows of an earlier table of that name",
                    )?;
                }
                let after = change.after.as_ref();
                after.map_or(Ok(()), |after| self.provide_table(new, after))
            }
            // `CREATE TABLE IF NOT EXISTS` has found the table there.
            _ if self.statement.kind == StatementKind::CreateTable => Ok(()),
            (Some(old), Some(new)) => {
                let origins = change.columns.iter().map(|it| {
                    if let ColumnOrigin::Kept(at) = it {
                        Some(*at)
                    } else {
                        None
                    }
                });
                let definitions = before
                    .zip(after)
                    .filter(|_| !change.columns.is_empty())
                    .unwrap_or_default();
                self.alter(
                    [old, new],
                    [&definitions.0, &definitions.1],
                    &origins.collect::<Vec<_>>(),
                    change.is_copied_again,
                    true,
                )
            }
        }
    }

    /// Creates the table, unless the target has one of that name.
    pub(super) fn provide_table(
        &mut self,
        table: &TableName,
        packed: &PackedTable,
    ) -> Result<(), Error> {
        let (name, definition) = (self.catalog.claim(table)?, &packed.unpack());
        if self.catalog.has_table(&name)? {
            if self.catalog.has_rows(&name)? {
                return Ok(());
            }
            // It may be from just before a crash: made under another rule, or without its foreign keys.
            self.bring_to(table, packed)?;
            return self.add_foreign_keys(table, definition.foreign_keys.iter());
        }
        // The table outlives a crash, so its definition cannot wait for the checkpoint.
        self.catalog.owners.note_definition(
            &mut self.catalog.session,
            &Place::sole(&name),
            packed,
        )?;
        self.create_table(&name, definition)?;
        self.add_foreign_keys(table, definition.foreign_keys.iter())
    }

    /// `name` is the target's.
    pub(super) fn create_table(
        &mut self,
        name: &TableName,
        definition: &Table,
    ) -> Result<(), Error> {
        self.provide_database(&name.db)?;
        let mut refusal = None;
        for fidelity in Fidelity::FALLING {
            let sql = self.table_sql(definition, fidelity).create(name);
            let Some(error) = self.attempt(&sql)? else {
                let loss = refusal.map(|(error, _)| {
                    format!(
                        ", without some defaults or indexes, since it refused them with {error}"
                    )
                });
                self.session.connection.report(&format!(
                    "created {name} on the target{}",
                    loss.unwrap_or_default()
                ));
                return Ok(());
            };
            refusal = Some((error, sql));
        }
        refusal.map_or(Ok(()), |(error, sql)| Err(self.refused(&error, &sql)))
    }

    /// Gives the table a place for every column that its copy brings.
    pub fn prepare_for_copy(
        &mut self,
        table: &TableName,
        packed: &PackedTable,
    ) -> Result<(), Error> {
        let (name, definition) = (self.catalog.claim(table)?, &packed.unpack());
        self.settle_definitions()?;
        match &*self.catalog.describe(&name)?.comment {
            PROVISIONAL => self.execute(&format!("DROP TABLE {}", quote_table(&name)))?,
            STALE => self.execute(&format!("ALTER TABLE {} COMMENT=''", quote_table(&name)))?,
            _ => {}
        }
        self.bring_to(table, packed)?;
        let Some(actual) = self.actual(&name)?.filter(|own| {
            definition
                .columns
                .iter()
                .any(|it| own.column(&it.name).is_none())
        }) else {
            return self.provide_table(table, packed);
        };
        let mut before = definition.clone();
        before
            .columns
            .retain(|it| actual.column(&it.name).is_some());
        before.indexes.retain(|index| {
            index
                .parts
                .iter()
                .all(|it| actual.column(&it.column).is_some())
        });
        self.alter(
            [table, table],
            [&before, definition],
            &origins_by_name(&before, definition),
            true,
            false,
        )
    }

    /// A table that the target lacks is left to its first row. `is_noted` says that the step cannot be repeated, and so
    /// needs a digest in the checkpoint's row.
    pub(super) fn alter(
        &mut self,
        [old, new]: [&TableName; 2],
        [before, after]: [&Table; 2],
        origins: &[Option<usize>],
        is_refilled: bool,
        is_noted: bool,
    ) -> Result<(), Error> {
        let names = [self.catalog.claim(old)?, self.catalog.claim(new)?];
        if is_noted {
            self.restart_if_due(&names)?;
        }
        // A target that ignores case takes the two names for one table.
        if !same_name(&names[0].to_string(), &names[1].to_string()) && self.earlier.is_empty() {
            self.drop_leftover(&names[1])?;
        }
        let renamed = |key: &ForeignKey| {
            let name = |old: &String| {
                before
                    .position(old)
                    .and_then(|at| origins.iter().position(|it| *it == Some(at)))
            };
            (
                key.columns.iter().map(name).collect::<Vec<_>>(),
                key.name.clone(),
                [key.on_delete, key.on_update],
            )
        };
        let as_it_is = |key: &ForeignKey| {
            (
                key.columns.iter().map(|it| after.position(it)).collect(),
                key.name.clone(),
                [key.on_delete, key.on_update],
            )
        };
        let is_kept = |was: &ForeignKey, now: &ForeignKey| {
            renamed(was) == as_it_is(now)
                && (was.parent(old) == now.parent(new) || was.parent(old) == *old)
        };
        for key in before
            .foreign_keys
            .iter()
            .filter(|was| !after.foreign_keys.iter().any(|now| is_kept(was, now)))
        {
            // The target may never have had it.
            self.attempt(&format!(
                "ALTER TABLE {} DROP FOREIGN KEY {}",
                quote_table(&names[0]),
                quote_name(&key.name.text(&old.table))
            ))?;
        }
        if let Some(actual) = self.actual(&names[0])?
            && (!is_noted || self.is_due(&names)?)
        {
            self.provide_database(&names[1].db)?;
            let alteration = Alteration {
                before,
                after: self.table_sql(after, Fidelity::Full),
                origins,
                actual: &actual,
                defers_unique_keys: false,
            };
            let [from, to] = names.each_ref().map(Place::sole);
            let definition = match after.columns.is_empty() {
                true => self.catalog.settle_definition(&from)?,
                false => Some(PackedTable::new(after.clone())),
            };
            self.catalog.expect_definition(&to, definition)?;
            let is_refilled = is_refilled || self.awaits_copy(old);
            self.alter_columns(&names, alteration, is_refilled, false)?;
        }
        if names[0] != names[1] {
            self.catalog
                .owners
                .release(&mut self.catalog.session, &Place::sole(&names[0]))?;
        }
        if self
            .catalog
            .table_definition(&names[1])?
            .is_some_and(|it| it.contains(STALE))
        {
            self.fills
                .want_after_ddl(new, "the target has refused a default of a new column")?;
        }
        self.add_foreign_keys(
            new,
            after
                .foreign_keys
                .iter()
                .filter(|now| !before.foreign_keys.iter().any(|was| is_kept(was, now))),
        )
    }

    /// Whether a copy will replace the table's rows, so that they can be given up.
    fn awaits_copy(&self, table: &TableName) -> bool {
        match &self.statement.tables[..] {
            _ if self.statement.kind.begins_copy() => true,
            [_] => self.fills.awaits(table, self.state),
            // `--snapshot` need not cover the name that the table gets.
            _ => self.fills.is_requested(table, self.state),
        }
    }

    /// Runs the `ALTER`, with a lower [`Fidelity`] after each refusal. Rows in its way are deleted only if `is_refilled`.
    pub(super) fn alter_columns(
        &mut self,
        [name, new_name]: &[TableName; 2],
        mut alteration: Alteration<'_>,
        is_refilled: bool,
        is_merged: bool,
    ) -> Result<(), Error> {
        let quoted = quote_table(name);
        let rename = (name != new_name).then(|| format!("RENAME TO {}", quote_table(new_name)));
        if rename.is_none() && alteration.clauses().is_empty() {
            return self.pass_on_details(name);
        }
        let mut first_refusal = None;
        'rows: for is_emptied in [false, true].into_iter().filter(|&it| is_refilled || !it) {
            if is_emptied {
                self.session
                    .execute(&format!("DELETE FROM {quoted}; COMMIT"))?;
            }
            for fidelity in Fidelity::FALLING {
                for defers in [false, true].into_iter().filter(|&it| is_refilled || !it) {
                    (alteration.after.fidelity, alteration.defers_unique_keys) = (fidelity, defers);
                    // A merged table has no defaults to lose.
                    let stale = (fidelity == Fidelity::Bare && !is_refilled && !is_merged)
                        .then(|| format!("COMMENT='{STALE}'"));
                    let clauses: Vec<_> = alteration
                        .clauses()
                        .into_iter()
                        .chain(stale)
                        .chain(rename.clone())
                        .collect();
                    let sql = format!("ALTER TABLE {quoted} {}", clauses.join(", "));
                    let Some(error) = self.attempt(&sql)? else {
                        if let Some((error, _)) =
                            first_refusal.filter(|_| fidelity != Fidelity::Full)
                        {
                            self.session.connection.report(&format!("altered {name} without some defaults or indexes, since the target refused them with {error}"));
                        }
                        return Ok(());
                    };
                    let is_about_rows = ROWS_IN_THE_WAY.contains(&error.code);
                    first_refusal.get_or_insert((error, sql));
                    if is_about_rows && (defers || !is_refilled) {
                        continue 'rows;
                    }
                }
            }
        }
        first_refusal.map_or(Ok(()), |(error, sql)| Err(self.refused(&error, &sql)))
    }

    /// Definitions have no partitions and no checks. A table that a person has given some follows by the source's text.
    fn pass_on_details(&mut self, name: &TableName) -> Result<(), Error> {
        let printed = self.catalog.table_definition(name)?.unwrap_or_default();
        if (printed.contains("PARTITION BY") || printed.contains("CHECK ("))
            && self.statement.kind == StatementKind::AlterTable
            && !self.has_rules()
            && let DdlPlan::Once(sql) = DdlPlan::plan(
                self.statement,
                &self.catalog.renames,
                self.session.version,
                &mut |_| Ok(true),
            )?
            && ["PARTITION", "CHECK", "CONSTRAINT"]
                .iter()
                .any(|word| sql.to_ascii_uppercase().contains(word))
            && let Err(error) = self.attempt_text(&sql)?
        {
            self.session.connection.report(&format!("passed over DDL on {name} that changes no column, since the target refused it with {error}"));
        }
        Ok(())
    }

    /// A foreign key that the target refuses is only reported, since the sink applies cascades itself.
    fn add_foreign_keys<'k>(
        &mut self,
        table: &TableName,
        keys: impl Iterator<Item = &'k ForeignKey>,
    ) -> Result<(), Error> {
        let name = self.catalog.renames.table(table);
        for key in keys {
            // A parent with a rule may lack the rows or the column.
            if self
                .catalog
                .renames
                .rules
                .reshapes(&key.parent(table), Lineage::NONE)
            {
                continue;
            }
            let parent = self.catalog.renames.table(&key.parent(table));
            let is_alike =
                |own: &ForeignKey| own.columns == key.columns && own.parent_table == parent.table;
            if self
                .actual(&name)?
                .is_none_or(|own| own.foreign_keys.iter().any(is_alike))
            {
                continue;
            }
            if let Some(error) = self.attempt(&format!(
                "ALTER TABLE {} ADD {}",
                quote_table(&name),
                foreign_key(key, table, &self.catalog.renames)
            ))? {
                self.session.connection.report(&format!(
                    "{name} lacks a foreign key on the target, which refused it with {error}"
                ));
            }
        }
        Ok(())
    }

    /// `None` if the target lacks the table.
    pub(super) fn actual(&mut self, name: &TableName) -> Result<Option<Table>, Error> {
        let Some(printed) = self.catalog.table_definition(name)? else {
            return Ok(None);
        };
        parse_printed(&printed, self.session.dialect())
            .map(Some)
            .ok_or_else(|| {
                Error::needs_person(
                    format!("binspool cannot read the target's definition of {name}"),
                    "Make it a plain table",
                )
            })
    }

    pub(super) fn table_sql<'t>(&self, table: &'t Table, fidelity: Fidelity) -> TableSql<'t> {
        TableSql {
            table,
            source: self.source(),
            target: self.session.dialect(),
            fidelity,
        }
    }
}
