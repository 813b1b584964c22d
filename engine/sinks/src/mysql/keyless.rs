//! Changes of a table without a key. Each one costs a search of the table, so once there are many, the
//! new rows are added at once, and the old ones are collected and then deleted by two scans.

use std::rc::Rc;

use binspool_mysql::sql::quote_table;
use binspool_types::change::Changes;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{RowOp, RowsHead, TableName};

use super::applier::Applier;
use super::collected::Collected;
use super::sql::{ApplyMode, StatementBatch, TargetTable};
use crate::replica::MEND_DRIFT;

impl Applier {
    pub fn write_keyless(
        &mut self,
        changes: &mut Changes<'_>,
        head: &RowsHead<'_>,
        table: &Rc<TargetTable>,
        mode: ApplyMode,
    ) -> Result<(), ChangeError> {
        let (name, id) = (
            &table.layout.name,
            (changes.transaction.txn, changes.index()),
        );
        if head.op == RowOp::Read && std::mem::replace(&mut self.replaced_in, id.0) != id.0
            || table.layout.is_sequence()
        {
            self.finish_keyless_of(name)?;
            self.batch.add_statement(
                format!(
                    "DELETE FROM {}{}",
                    quote_table(&table.name),
                    self.options.renames.own_rows(name)
                )
                .as_bytes(),
                &table.name,
                id,
                "any values",
            );
        }
        if matches!(head.op, RowOp::Insert | RowOp::Read) {
            return self.batch.add(changes, table, mode, &mut self.literals);
        }
        let count = changes.end_index().saturating_sub(id.1);
        let is_whole = head.op != RowOp::PartialUpdate && table.has_whole_image(head.first_columns);
        let own = self.keyless.entry(name.clone()).or_default();
        own.searches += count;
        let is_due = is_whole && table.bulk_size.is_some_and(|size| own.searches > size);
        if !is_due
            || own
                .collected
                .as_ref()
                .is_some_and(|it| !Rc::ptr_eq(&it.table, table))
        {
            self.finish_keyless_of(name)?;
        } else if own.collected.is_none() {
            let collected = self.start_collecting(table)?;
            self.keyless.entry(name.clone()).or_default().collected = collected;
        }
        let Some(collected) = self
            .keyless
            .get_mut(name)
            .and_then(|it| it.collected.as_mut())
        else {
            return self.batch.add(changes, table, mode, &mut self.literals);
        };
        collected.rows += count;
        collected.is_exact &= mode == ApplyMode::Exact;
        self.batch.add(
            changes,
            &collected.old,
            ApplyMode::OldImages,
            &mut self.literals,
        )?;
        self.batch
            .add(changes, table, ApplyMode::NewImages, &mut self.literals)
    }

    /// `None` if the target takes no table with two more columns.
    fn start_collecting(&mut self, table: &Rc<TargetTable>) -> Result<Option<Collected>, Error> {
        let [old, counts] = ["old", "counts"].map(|word| {
            self.store
                .scratch_name(&format!("{word}{}", self.spent.len()))
        });
        let columns: String = table
            .column_types()
            .map(|[name, declared]| format!(", {name} {declared} NULL"))
            .collect();
        for (name, definition) in [
            (
                &old,
                format!(
                    "binspool_id BIGINT AUTO_INCREMENT PRIMARY KEY, binspool_digest BINARY(32){columns}"
                ),
            ),
            (
                &counts,
                "digest BINARY(32) PRIMARY KEY, n BIGINT".to_owned(),
            ),
        ] {
            self.catalog
                .execute(&format!("DROP TABLE IF EXISTS {}", quote_table(name)))?;
            if self
                .catalog
                .session
                .try_execute(&format!(
                    "CREATE TABLE {} ({definition}) ENGINE=InnoDB",
                    quote_table(name)
                ))?
                .is_some()
            {
                return Ok(None);
            }
            self.spent.push(name.clone());
        }
        Ok(Some(Collected {
            table: Rc::clone(table),
            old: Rc::new(table.scratch(old, false)),
            counts,
            rows: 0,
            is_exact: true,
        }))
    }

    pub fn finish_keyless(&mut self) -> Result<(), Error> {
        std::mem::take(&mut self.keyless)
            .into_values()
            .filter_map(|it| it.collected)
            .try_for_each(|it| self.delete_collected(&it))
    }

    pub fn finish_keyless_of(&mut self, table: &TableName) -> Result<(), Error> {
        let Some(own) = self
            .keyless
            .get_mut(table)
            .filter(|it| it.collected.is_some())
        else {
            return Ok(());
        };
        std::mem::take(own)
            .collected
            .map_or(Ok(()), |it| self.delete_collected(&it))
    }

    /// No statement deletes only some of several equal rows, so all go, and those that were too many come back.
    fn delete_collected(&mut self, collected: &Collected) -> Result<(), Error> {
        self.drain()?;
        let Collected {
            table, old, counts, ..
        } = collected;
        let [own, old, counts] = [&*table.name, &*old.name, counts].map(quote_table);
        let list = |alias: &str| {
            table
                .column_types()
                .map(|[name, _]| format!("{alias}{name}"))
                .collect::<Vec<_>>()
                .join(",")
        };
        let (digest, names, values) = (table.row_digest("t"), list(""), list("t."));
        let matching = format!("FROM {own} t STRAIGHT_JOIN {counts} c ON c.digest = {digest}");
        // The rows may hold what only a lax session stores.
        self.session.execute(&format!(
            "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'; \
             INSERT INTO {counts} SELECT {digest}, COUNT(*) FROM {old} t GROUP BY 1; DELETE FROM {old}; \
             INSERT INTO {old} (binspool_digest, {names}) SELECT c.digest, {values} {matching} ORDER BY c.digest"
        ))?;
        let deleted = self
            .session
            .execute(&format!("DELETE t {matching}"))?
            .completion
            .count;
        let restored = self.session.execute(&format!(
            "INSERT INTO {own} ({names}) SELECT {values} FROM {old} t STRAIGHT_JOIN \
             (SELECT binspool_digest digest, MIN(binspool_id) first_id FROM {old} GROUP BY 1) f ON f.digest = t.binspool_digest \
             STRAIGHT_JOIN {counts} c ON c.digest = f.digest WHERE t.binspool_id >= f.first_id + c.n * @@auto_increment_increment"
        ))?.completion.count;
        self.session.execute(StatementBatch::SETUP)?;
        match collected
            .rows
            .saturating_sub(deleted.saturating_sub(restored))
        {
            missing @ 1.. if collected.is_exact => Err(Error::needs_person(
                format!(
                    "the target has drifted: {missing} of the rows of {} that have changed are missing there",
                    table.name
                ),
                MEND_DRIFT,
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use binspool_mysql::schema::{layout_of, parse_printed};
    use binspool_types::definition::Dialect;
    use binspool_types::row::TableName;
    use binspool_types::server::ServerVersion;

    #[test]
    fn a_sequence_is_known_with_an_origin_column_too() {
        let is_sequence = |columns: &str| {
            let dialect = Dialect {
                version: ServerVersion::parse("11.4.0-MariaDB"),
                lower_case_table_names: 0,
            };
            let columns = columns.replace(',', " bigint,");
            let sql = format!("CREATE TABLE t ({columns} bigint) CHARSET=utf8mb4");
            let table = parse_printed(&sql, dialect).unwrap();
            layout_of(&TableName::default(), &table, None).is_sequence()
        };
        let own = "next_not_cached_value, minimum_value, maximum_value, start_value, increment, cache_size, cycle_option, cycle_count";
        assert!(is_sequence(own));
        assert!(is_sequence(&format!("{own}, shard")));
        assert!(!is_sequence("next_not_cached_value, note"));
    }
}
