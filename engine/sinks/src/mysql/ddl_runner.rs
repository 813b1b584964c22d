//! Runs DDL once, though it cannot share a transaction with the checkpoint.
//!
//! Before a statement runs, the checkpoint's row gets a digest of the definitions that it names. If
//! they differ after a crash, it has run.

use super::sql::{DdlPlan, Renames, StatementBatch, required_settings, wished_settings};
use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::change::{Statement, StatementKind};
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::catalog::TargetCatalog;
use super::session::{SqlSession, is_transient, refusal};
use super::store::{CheckpointStore, DATABASE};

/// What a person puts in place of the digest to pass over a statement.
const SKIP: &str = "skip";
const DATABASE_EXISTS: u16 = 1007;
const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];

pub struct DdlRunner<'a> {
    pub session: &'a mut SqlSession,
    pub catalog: &'a mut TargetCatalog,
    /// What the checkpoint's row holds beside the checkpoint: a digest, `skip` or nothing.
    pub earlier: String,
    pub store: &'a CheckpointStore,
    pub renames: &'a Renames,
    pub statement: &'a Statement,
}

impl DdlRunner<'_> {
    pub fn run(mut self) -> Result<(), Error> {
        let earlier = std::mem::take(&mut self.earlier);
        if earlier == SKIP {
            return Ok(());
        }
        let (statement, renames) = (self.statement, self.renames);
        let (session, catalog) = (&mut *self.session, &mut *self.catalog);
        catalog.forget();
        let exists = &mut |name: &TableName| catalog.has_table(name);
        let ddl = DdlPlan::plan(statement, renames, session.version, exists)?;
        let mut named: Vec<_> = statement
            .tables
            .iter()
            .map(|it| renames.table(it))
            .collect();
        // A swap of two like tables leaves no trace, so a table of binspool's is renamed with them.
        let [witness, renamed] = ["renaming", "renamed"].map(|word| TableName {
            db: DATABASE.to_owned(),
            table: format!("{word}_{}", self.store.tag),
        });
        if statement.kind == StatementKind::RenameTable {
            if earlier.is_empty() {
                catalog.execute(&format!("DROP TABLE IF EXISTS {}", quote_table(&renamed)))?;
                let name = quote_table(&witness);
                catalog.execute(&format!(
                    "CREATE TABLE IF NOT EXISTS {name} (a INT PRIMARY KEY)"
                ))?;
            }
            named.push(witness.clone());
        }
        if statement.kind == StatementKind::AlterDatabase {
            catalog.require_database(renames.database(&statement.db))?;
        }
        let digest = self.digest(&named)?;
        if !earlier.is_empty() && earlier != digest {
            return Ok(());
        }
        let sql = match ddl {
            DdlPlan::Nothing => return Ok(()),
            DdlPlan::Empty(table) => {
                let sql = format!("DELETE FROM {}", quote_table(&table));
                return self.session.execute(&sql).map(drop);
            }
            DdlPlan::Traceless(_) if !earlier.is_empty() => {
                return Err(Error::needs_person(
                    format!(
                        "a crash has left it unknown whether the target ran: {:.300}",
                        statement.sql
                    ),
                    format!(
                        "If it did, run there: {}. If not, set ddl to ''",
                        self.store.setting_ddl(SKIP)
                    ),
                ));
            }
            DdlPlan::Repeatable(sql) | DdlPlan::Once(sql) | DdlPlan::Traceless(sql) => sql,
            DdlPlan::Rename(mut pairs) => {
                pairs.push([witness, renamed]);
                let pairs = pairs
                    .iter()
                    .map(|pair| pair.each_ref().map(quote_table).join(" TO "));
                format!("RENAME TABLE {}", pairs.collect::<Vec<_>>().join(", "))
            }
        };
        if !matches!(
            statement.kind,
            StatementKind::DropTable | StatementKind::Truncate
        ) {
            for table in &named {
                self.catalog.require_database(&table.db)?;
            }
        }
        self.note(&digest)?;
        self.execute(&sql)
    }

    fn digest(&mut self, tables: &[TableName]) -> Result<String, Error> {
        let (catalog, mut hasher) = (&mut *self.catalog, crc32fast::Hasher::new());
        if tables.is_empty() {
            let definition =
                catalog.database_definition(self.renames.database(&self.statement.db))?;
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

    fn execute(&mut self, sql: &str) -> Result<(), Error> {
        let (statement, session) = (self.statement, &mut *self.session);
        let default_db = self.renames.database(&statement.default_db);
        session.execute(&format!("USE `{DATABASE}`"))?;
        // The default database need not be captured.
        let wishes = [format!("USE {}", quote_name(default_db))];
        for wish in wishes.into_iter().chain(wished_settings(statement)) {
            match session.attempt(&wish)? {
                Err(error) if is_transient(&error) => return Err(refusal(&error)),
                _ => {}
            }
        }
        session.execute(&required_settings(statement, session.version))?;
        session.allow_several_statements(false)?;
        let result = session.attempt(sql)?;
        session.allow_several_statements(true)?;
        session.execute(StatementBatch::SETUP)?;
        for name in ["timestamp", "explicit_defaults_for_timestamp"] {
            let _ = session.attempt(&format!("SET {name} = DEFAULT"))?;
        }
        match (result, statement.kind) {
            (Ok(_), _) => Ok(()),
            (Err(error), _) if is_transient(&error) => Err(refusal(&error)),
            (Err(error), StatementKind::CreateDatabase) if error.code == DATABASE_EXISTS => Ok(()),
            // The table is made LIKE a table that the target lacks, so its first row will create it.
            (Err(error), StatementKind::CreateTable) if NO_SUCH_TABLE.contains(&error.code) => {
                match statement
                    .tables
                    .first()
                    .filter(|_| statement.schema.replaces)
                {
                    Some(old) => {
                        let old = quote_table(&self.renames.table(old));
                        session
                            .execute(&format!("DROP TABLE IF EXISTS {old}"))
                            .map(drop)
                    }
                    None => Ok(()),
                }
            }
            (Err(error), _) => {
                self.note("")?;
                Err(Error::needs_person(
                    format!("the target refused with {error} the statement: {sql:.300}"),
                    format!(
                        "Mend what it names. Or make the change there yourself, and pass over it with: {}",
                        self.store.setting_ddl(SKIP)
                    ),
                ))
            }
        }
    }
}
