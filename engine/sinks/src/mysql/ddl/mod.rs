//! Brings the target's tables through a statement, once, though DDL cannot share a transaction with the checkpoint.
//!
//! Most steps can be repeated. Before one that cannot, the checkpoint's row gets a digest of the
//! definitions that it changes. If they differ after a crash, it has run.

use binspool_delivery::Fills;
use binspool_log::read::ReplayState;
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::change::{Statement, StatementKind, TableChange};
use binspool_types::charset::Charset;
use binspool_types::definition::{Lineage, PackedTable};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::{ServerError, ServerVersion};

use crate::mysql::catalog::TargetCatalog;
use crate::mysql::owners::Place;
use crate::mysql::session::SqlSession;
use crate::mysql::sql::{StatementBatch, text_type};
use crate::mysql::store::CheckpointStore;
use crate::mysql::store::HAS_SEEN_TABLE;

mod missed;
mod moves;
mod shards;
mod tables;
mod text;

/// What a person puts in place of the digest to pass over a statement.
const SKIP: &str = "skip";

pub struct DdlRunner<'a> {
    pub session: &'a mut SqlSession,
    pub catalog: &'a mut TargetCatalog,
    /// What the checkpoint's row holds beside the checkpoint: a digest, `skip` or nothing.
    pub earlier: &'a str,
    pub store: &'a CheckpointStore,
    pub statement: &'a Statement,
    pub fills: &'a mut Fills,
    pub state: &'a ReplayState,
}

impl DdlRunner<'_> {
    /// Asks for the tables that the statement will not leave whole.
    pub fn prepare(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        for change in statement
            .schema
            .tables
            .iter()
            .filter(|it| !it.is_copied_again)
        {
            let Some(table) = &change.new_name else {
                continue;
            };
            // The keys that a copy has named so far would no longer find their rows.
            let key = |it: &Option<PackedTable>| {
                it.as_ref()
                    .map(|it| it.unpack().key_columns().cloned().collect::<Vec<_>>())
            };
            if let Some(copy) = self.fills.copy.as_mut().filter(|it| {
                it.mark == HAS_SEEN_TABLE && Some(&it.table) == change.old_name.as_ref()
            }) && key(&change.before) != key(&change.after)
            {
                copy.mark = 0;
                self.fills
                    .want_after_ddl(table, "its key has changed during its copy")?;
            }
        }
        if self.lacks_definitions() && self.has_rules() {
            statement.tables.iter().try_for_each(|it| {
                self.fills
                    .want_after_ddl(it, "its DDL cannot be put under its rule")
            })?;
        }
        self.prepare_shards()
    }

    /// Applies the statement to the unmerged tables, and then to each shard by itself.
    pub fn run(mut self) -> Result<(), Error> {
        let statement = self.statement;
        let (shards, tables): (Vec<_>, Vec<_>) = statement
            .tables
            .iter()
            .cloned()
            .partition(|it| self.catalog.renames.origin(it).is_some());
        if shards.is_empty() {
            return self.run_on_sole_tables();
        }
        if !tables.is_empty() {
            let statement = &Statement {
                tables,
                ..statement.clone()
            };
            DdlRunner {
                session: self.session,
                catalog: self.catalog,
                fills: self.fills,
                statement,
                ..self
            }
            .run_on_sole_tables()?;
        }
        let is_skipped = self.earlier == SKIP;
        shards
            .iter()
            .filter(|_| !is_skipped)
            .try_for_each(|it| self.change_shard(it))
    }

    /// Whether a rule bears on one of the statement's tables, so that its text would not be true of the target.
    fn has_rules(&self) -> bool {
        let (rules, statement) = (&self.catalog.renames.rules, self.statement);
        let is_reshaped = |change: &TableChange| {
            let mut names = [&change.old_name, &change.new_name]
                .into_iter()
                .zip(&change.lineages);
            names.any(|(name, lineage)| {
                name.as_ref().is_some_and(|it| {
                    rules.reshapes(it, lineage.as_deref().unwrap_or(Lineage::NONE))
                })
            })
        };
        statement
            .tables
            .iter()
            .any(|it| rules.route(it).digest != 0)
            || statement.schema.tables.iter().any(is_reshaped)
    }

    fn lacks_definitions(&self) -> bool {
        let (schema, kind) = (&self.statement.schema, self.statement.kind);
        !kind.is_marker()
            && !matches!(
                kind,
                StatementKind::Truncate | StatementKind::DropTable | StatementKind::DropDatabase
            )
            && (schema.server.is_none()
                || schema
                    .tables
                    .iter()
                    .any(|it| it.after.is_none() && !it.unlogged.is_empty()))
    }

    fn run_on_sole_tables(mut self) -> Result<(), Error> {
        self.settle_definitions()?;
        if self.earlier.is_empty() {
            self.make_up_for_missed_ddl()?;
        }
        if self.earlier != SKIP {
            self.apply()?;
        }
        match self.earlier {
            "" | SKIP => self.note_definitions(),
            // The statement has begun before a crash, perhaps under other rules, and has stored what it did.
            _ => Ok(()),
        }
    }

    fn apply(&mut self) -> Result<(), Error> {
        let statement = self.statement;
        match statement.tables.is_empty() {
            true => self.catalog.forget_all(),
            false => statement
                .tables
                .iter()
                .for_each(|table| self.catalog.forget(table)),
        }

        match statement.kind {
            StatementKind::Truncate => statement
                .tables
                .iter()
                .try_for_each(|table| self.truncate(table)),
            StatementKind::DropTable => statement
                .tables
                .iter()
                .try_for_each(|table| self.drop_table(table)),
            StatementKind::DropDatabase => self.drop_database(),
            _ if self.lacks_definitions() && self.has_rules() => Ok(()),
            _ if self.lacks_definitions() => self.run_text(),
            StatementKind::CreateDatabase | StatementKind::AlterDatabase => self.define_database(),
            StatementKind::RenameTable => self.move_tables(),
            _ => statement
                .schema
                .tables
                .iter()
                .try_for_each(|change| self.change_table(change)),
        }
    }

    fn truncate(&mut self, table: &TableName) -> Result<(), Error> {
        let sql = format!(
            "TRUNCATE TABLE {}",
            quote_table(&self.catalog.claim(table)?)
        );
        match self.session.try_execute(&sql)? {
            Some(error) if !error.is_missing_table() => Err(self.refused(&error, &sql)),
            _ => Ok(()),
        }
    }

    fn drop_table(&mut self, table: &TableName) -> Result<(), Error> {
        let name = self.catalog.claim(table)?;
        self.execute(&format!("DROP TABLE IF EXISTS {}", quote_table(&name)))?;
        self.catalog
            .owners
            .release(&mut self.catalog.session, &Place::sole(&name))
    }

    fn drop_database(&mut self) -> Result<(), Error> {
        let db = self.catalog.renames.database(&self.statement.db).to_owned();
        let names = [&*db, &self.statement.db];
        let is_kept = self.catalog.renames.rules.routes_database(names[1])
            || self
                .catalog
                .owners
                .is_shared(&mut self.catalog.session, names)?;
        if !is_kept {
            self.execute(&format!("DROP DATABASE IF EXISTS {}", quote_name(&db)))?;
            return self
                .catalog
                .owners
                .release_database(&mut self.catalog.session, names);
        }
        for held in self
            .catalog
            .owners
            .held(&mut self.catalog.session)?
            .iter()
            .filter(|it| it.source.db == names[1])
        {
            match held.place.origin.is_empty() {
                _ if held.place != self.catalog.holding(&held.source).place => {}
                true => self.drop_table(&held.source)?,
                false => self.change_shard(&held.source)?,
            }
        }
        Ok(())
    }

    fn define_database(&mut self) -> Result<(), Error> {
        if self.statement.schema.replaces {
            self.drop_database()?;
        }
        // Its tables make the databases that they go to.
        if self
            .catalog
            .renames
            .rules
            .routes_database(&self.statement.db)
        {
            return Ok(());
        }
        let db = self.catalog.renames.database(&self.statement.db).to_owned();
        self.provide_database(&db)?;
        match self
            .database_options()
            .filter(|_| self.statement.kind == StatementKind::AlterDatabase)
        {
            Some(options) => self.execute(&format!("ALTER DATABASE {}{options}", quote_name(&db))),
            None => Ok(()),
        }
    }

    fn provide_database(&mut self, db: &str) -> Result<(), Error> {
        match self.database_options() {
            Some(options) if self.catalog.database_definition(db)?.is_none() => self.execute(
                &format!("CREATE DATABASE IF NOT EXISTS {}{options}", quote_name(db)),
            ),
            _ => self.catalog.require_database(db),
        }
    }

    fn database_options(&self) -> Option<String> {
        let collation = self.statement.schema.collation?;
        let charset = Charset::from_name(collation.name().split('_').next()?)?;
        Some(text_type(
            charset,
            Some(collation),
            self.source(),
            self.session.dialect(),
        ))
    }

    fn source(&self) -> ServerVersion {
        self.statement.schema.server.unwrap_or(self.session.version)
    }

    fn execute(&mut self, sql: &str) -> Result<(), Error> {
        self.attempt(sql)?
            .map_or(Ok(()), |error| Err(self.refused(&error, sql)))
    }

    /// Runs a statement and returns the target's refusal, if any. Strict mode is off, since the source has accepted
    /// the conversions already, or a copy will replace the values.
    fn attempt(&mut self, sql: &str) -> Result<Option<ServerError>, Error> {
        self.session
            .execute("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'")?;
        // A definition may hold an expression in the source's words.
        self.session.allow_several_statements(false)?;
        let refusal = self.session.try_execute(sql)?;
        self.session.allow_several_statements(true)?;
        self.session.execute(StatementBatch::SETUP).map(|_| refusal)
    }

    fn refused(&mut self, error: &ServerError, sql: &str) -> Error {
        let undone = self
            .settle_definitions()
            .and_then(|()| self.release_new_names())
            .and_then(|()| self.clear_note());
        undone.err().unwrap_or_else(|| Error::needs_person(
            format!("the target refused with {error} the statement: {sql:.300}"),
            format!("Mend what it names. Or make the change there yourself, and pass over it with: {}", self.store.setting_ddl(SKIP)),
        ))
    }

    /// A person's mending would change the digest, and so pass for the refused step. But a rename that has run must
    /// not run again because a later step was refused.
    fn clear_note(&mut self) -> Result<(), Error> {
        let [_, renamed] = self.witness_names();
        if self.statement.kind == StatementKind::RenameTable && self.catalog.has_table(&renamed)? {
            return Ok(());
        }
        self.note("")
    }

    /// A swap of two like tables leaves no trace, so a table of binspool's is renamed with them.
    fn witness_names(&self) -> [TableName; 2] {
        ["renaming", "renamed"].map(|word| self.store.scratch_name(word))
    }

    fn prepare_witness(&mut self) -> Result<(), Error> {
        if self.earlier.is_empty() {
            let [witness, renamed] = self.witness_names().map(|it| quote_table(&it));
            self.session
                .execute(&format!("DROP TABLE IF EXISTS {renamed}"))?;
            self.session.execute(&format!(
                "CREATE TABLE IF NOT EXISTS {witness} (a INT PRIMARY KEY)"
            ))?;
        }
        Ok(())
    }

    /// Whether the step that changes these tables has yet to run. If so, a crash from here on leaves a note.
    fn is_due(&mut self, tables: &[TableName]) -> Result<bool, Error> {
        let digest = self.digest(tables)?;
        let is_due = self.earlier.is_empty() || self.earlier == digest;
        if is_due {
            self.note(&digest)?;
        }
        Ok(is_due)
    }

    /// Starts the statement anew if a crash has come before its step on these tables, since the rules may have changed.
    fn restart_if_due(&mut self, tables: &[TableName]) -> Result<(), Error> {
        if self.earlier.is_empty() || self.digest(tables)? != self.earlier {
            return Ok(());
        }
        self.note("")?;
        self.earlier = "";
        self.make_up_for_missed_ddl()
    }

    fn digest(&mut self, tables: &[TableName]) -> Result<String, Error> {
        let (catalog, mut hasher) = (&mut *self.catalog, crc32fast::Hasher::new());
        if tables.is_empty() {
            let db = catalog.renames.database(&self.statement.db).to_owned();
            let definition = catalog.database_definition(&db)?;
            hasher.update(definition.unwrap_or_default().as_bytes());
        }
        for table in tables {
            let definition = catalog.table_definition(table)?.unwrap_or_default();
            // A restart can change the counter.
            let words = definition
                .split(' ')
                .filter(|word| !word.starts_with("AUTO_INCREMENT="));
            for word in words.chain(["\0"]) {
                hasher.update(word.as_bytes());
                hasher.update(b" ");
            }
        }
        Ok(format!("{:08x}", hasher.finalize()))
    }

    fn note(&mut self, ddl: &str) -> Result<(), Error> {
        let sql = format!("{}; COMMIT", self.store.setting_ddl(ddl));
        self.session.execute(&sql).map(drop)
    }
}
