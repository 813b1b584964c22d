//! A table between the markers of its copy. The keys that come meanwhile are noted in a table of their own, and
//! at the end the rows without one go. So readers never find the table empty.

use std::rc::Rc;

use binspool_delivery::{Fills, OpenCopy};
use binspool_log::read::ReplayState;
use binspool_mysql::chunk::KeyOrder;
use binspool_mysql::key::Key;
use binspool_mysql::schema::layout_of;
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::change::{Changes, Statement, TableChange};
use binspool_types::definition::{Generated, PackedTable, same_name};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;

use super::applier::Applier;
use super::sql::{ApplyMode, DEFERRED, DescribedColumn, TargetTable, is_from};
use super::store::HAS_SEEN_TABLE;

impl Applier {
    pub fn begin_copy(
        &mut self,
        statement: &Statement,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<(), Error> {
        let Some(table) = statement.tables.first() else {
            return Ok(());
        };
        let change = statement.schema.tables.first();
        let packed = change.and_then(|it| it.after.as_ref());
        let definition = packed.map(PackedTable::unpack);
        self.catalog.forget(table);
        let name = self.catalog.claim(table)?;
        let own_rows = self.options.renames.own_rows(table);
        match packed {
            Some(packed) if own_rows.is_empty() => self
                .ddl_runner(statement, state, fills)
                .prepare_for_copy(table, packed)?,
            Some(packed) => self
                .ddl_runner(statement, state, fills)
                .join_for_copy(table, packed)?,
            None => {}
        }
        let holding = self.catalog.holding(table);
        self.catalog
            .owners
            .note_rule(&mut self.catalog.session, &holding)?;
        fills.copy = Some(OpenCopy {
            table: table.clone(),
            mark: 0,
        });
        if !self.catalog.has_table(&name)? || !self.catalog.has_rows(&name)? {
            return Ok(());
        }
        // A marker of log format 1 has no definition, and so names no key.
        let Some(definition) = definition.filter(|_| !change.is_some_and(|it| it.is_empty)) else {
            return self
                .session
                .execute(&format!("DELETE FROM {}{own_rows}", quote_table(&name)))
                .map(drop);
        };
        // The rows of a table without a key come in one transaction, which deletes the old ones.
        let key = definition
            .key_columns()
            .filter(|it| it.generated != Some(Generated::RowEnd));
        let key: Vec<_> = key.map(|it| &*it.name).collect();
        if !key.is_empty() {
            self.create_seen(&name, &key)?;
            fills.copy = Some(OpenCopy {
                table: table.clone(),
                mark: HAS_SEEN_TABLE,
            });
        }
        Ok(())
    }

    /// Deletes the rows that a repair's marker lists as only on the target.
    pub fn remove_extra_rows(
        &mut self,
        marker: &Statement,
        state: &ReplayState,
        fills: &Fills,
    ) -> Result<(), Error> {
        let Some(TableChange {
            new_name: Some(table),
            after: Some(packed),
            extra_rows,
            ..
        }) = marker.schema.tables.first()
        else {
            return Ok(());
        };
        let name = self.catalog.claim(table)?;
        // A table that waits for a copy may not have its key's columns yet.
        if extra_rows.is_empty() || fills.awaits(table, state) || !self.catalog.has_table(&name)? {
            return Ok(());
        }
        let layout = layout_of(table, &packed.unpack(), marker.schema.server);
        let keys: Vec<_> = extra_rows.iter().map(|it| Key::from_text(it)).collect();
        self.session
            .execute(&format!(
                "DELETE FROM {}{}",
                quote_table(&name),
                KeyOrder::new(&layout, false).among(&keys)
            ))
            .map(drop)
    }

    fn create_seen(&mut self, name: &TableName, key: &[&str]) -> Result<(), Error> {
        let described = self.catalog.describe(name)?;
        let own = || {
            key.iter().filter_map(|name| {
                described
                    .columns
                    .iter()
                    .find(|it| same_name(&it.name, name))
            })
        };
        let list = |part: fn(&DescribedColumn) -> String| {
            own()
                .map(|it| quote_name(&it.name) + &part(it))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let seen = quote_table(&self.store.scratch_name("seen"));
        let create = |index: String| {
            format!(
                "CREATE TABLE {seen} ({}, {index}) ENGINE=InnoDB",
                list(|it| format!(" {} NOT NULL", it.full_type()))
            )
        };
        self.session
            .execute(&format!("DROP TABLE IF EXISTS {seen}"))?;
        if self
            .session
            .try_execute(&create(format!(
                "PRIMARY KEY ({})",
                list(|_| String::new())
            )))?
            .is_some()
        {
            // The key is too long to be indexed whole.
            let prefix = |it: &DescribedColumn| {
                let length = it
                    .declared
                    .strip_prefix("var")
                    .and_then(|it| it.split(['(', ')']).nth(1)?.parse().ok());
                let is_long = length > Some(100)
                    || it.declared.ends_with("text")
                    || it.declared.ends_with("blob");
                if is_long { "(100)" } else { "" }.to_owned()
            };
            self.session
                .execute(&create(format!("KEY ({})", list(prefix))))?;
        }
        Ok(())
    }

    /// Makes the keys unique that DDL had to leave plain while the table had stale rows.
    pub fn restore_unique_keys(&mut self, name: &TableName) -> Result<(), Error> {
        let printed = self.catalog.table_definition(name)?.unwrap_or_default();
        for line in printed.lines().filter_map(|it| {
            it.trim()
                .trim_end_matches(',')
                .strip_suffix(&format!(" COMMENT '{DEFERRED}'"))
        }) {
            let Some((index, _)) = line.split_once("` (") else {
                continue;
            };
            if let Some(error) = self.session.try_execute(&format!(
                "ALTER TABLE {} DROP {index}`, ADD UNIQUE {line}",
                quote_table(name)
            ))? {
                self.session.connection.report(&format!(
                    "an index of {name} is not unique on the target: {error}"
                ));
            }
        }
        Ok(())
    }

    pub fn note_seen(
        &mut self,
        changes: &mut Changes<'_>,
        table: &Rc<TargetTable>,
    ) -> Result<(), ChangeError> {
        self.seen.take_if(|(own, _)| !Rc::ptr_eq(own, table));
        let (_, seen) = self.seen.get_or_insert_with(|| {
            (
                Rc::clone(table),
                Rc::new(table.scratch(self.store.scratch_name("seen"), true)),
            )
        });
        self.batch
            .add(changes, seen, ApplyMode::NewImages, &mut self.literals)
    }

    pub fn end_copy(&mut self, statement: &Statement, fills: &mut Fills) -> Result<(), Error> {
        let is_own =
            |it: &&OpenCopy| it.mark == HAS_SEEN_TABLE && statement.tables.contains(&it.table);
        let Some(OpenCopy { table, .. }) = fills.copy.as_ref().filter(is_own) else {
            return Ok(());
        };
        let (name, seen) = (self.catalog.claim(table)?, self.store.scratch_name("seen"));
        let (quoted, key) = (quote_table(&name), self.catalog.describe(&seen)?.columns);
        if key.is_empty() || !self.catalog.has_table(&name)? {
            return fills.want_after_ddl(
                &table.clone(),
                "a table was deleted from the target during its copy",
            );
        }
        let equal: Vec<_> = key
            .iter()
            .map(|it| format!("s.{0} = {quoted}.{0}", quote_name(&it.name)))
            .collect();
        self.session.execute(&format!(
            "DELETE FROM {quoted} WHERE NOT EXISTS (SELECT 1 FROM {} s WHERE {}){}",
            quote_table(&seen),
            equal.join(" AND "),
            self.options
                .renames
                .origin(table)
                .map(|it| format!(" AND {}", is_from(&it)))
                .unwrap_or_default()
        ))?;
        self.spent.push(seen);
        self.swept = Some(name);
        Ok(())
    }
}
