//! Passes a statement's text on, where the log has no definitions for it.

use super::moves::rename_sql;
use super::{DdlRunner, SKIP};
use crate::mysql::sql::{DdlPlan, StatementBatch, required_settings, wished_settings};
use binspool_mysql::sql::quote_name;
use binspool_mysql::wire::QueryResult;
use binspool_types::change::StatementKind;
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::ServerError;

use crate::mysql::session::refusal;
use crate::mysql::store::DATABASE;

const DATABASE_EXISTS: u16 = 1007;

impl DdlRunner<'_> {
    pub(super) fn run_text(&mut self) -> Result<(), Error> {
        let (earlier, statement, renames) =
            (self.earlier, self.statement, &self.catalog.renames.clone());
        let (session, catalog) = (&mut *self.session, &mut *self.catalog);
        let exists = &mut |name: &TableName| catalog.has_table(name);
        let ddl = DdlPlan::plan(statement, renames, session.version, exists)?;
        let mut named = statement
            .tables
            .iter()
            .map(|it| self.catalog.claim(it))
            .collect::<Result<Vec<_>, _>>()?;
        let [witness, renamed] = self.witness_names();
        if statement.kind == StatementKind::RenameTable {
            self.prepare_witness()?;
            named.push(witness.clone());
        }
        if statement.kind == StatementKind::AlterDatabase {
            self.catalog
                .require_database(renames.database(&statement.db))?;
        }
        let digest = self.digest(&named)?;
        if !earlier.is_empty() && earlier != digest {
            return Ok(());
        }
        let sql = match ddl {
            DdlPlan::Nothing => return Ok(()),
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
            DdlPlan::Once(sql) | DdlPlan::Traceless(sql) => sql,
            DdlPlan::Rename(mut pairs) => {
                pairs.push([witness, renamed]);
                rename_sql(pairs)
            }
        };
        for table in &named {
            self.catalog.require_database(&table.db)?;
        }
        self.expect_moves()?;
        self.note(&digest)?;
        self.execute_text(&sql)
    }

    /// Runs it in a session like the source's.
    pub(super) fn attempt_text(
        &mut self,
        sql: &str,
    ) -> Result<Result<QueryResult, ServerError>, Error> {
        let (statement, session) = (self.statement, &mut *self.session);
        let default_db = self.catalog.renames.database(&statement.default_db);
        // The default database need not be captured.
        let wishes = [format!("USE {}", quote_name(default_db))];
        for wish in wishes.into_iter().chain(wished_settings(statement)) {
            session.try_execute(&wish)?;
        }
        session.execute(&required_settings(statement, session.version))?;
        session.allow_several_statements(false)?;
        let result = session.attempt(sql)?;
        session.allow_several_statements(true)?;
        session.execute(&format!("USE `{DATABASE}`; {}", StatementBatch::SETUP))?;
        session.try_execute("SET timestamp = DEFAULT")?;
        session.relax()?;
        Ok(result)
    }

    fn execute_text(&mut self, sql: &str) -> Result<(), Error> {
        let statement = self.statement;
        match (self.attempt_text(sql)?, statement.kind) {
            (Ok(_), _) => Ok(()),
            (Err(error), _) if error.is_transient() => Err(refusal(&error)),
            (Err(error), StatementKind::CreateDatabase) if error.code == DATABASE_EXISTS => Ok(()),
            // The table is made LIKE a table that the target lacks, so its first row will create it.
            (Err(error), StatementKind::CreateTable) if error.is_missing_table() => {
                let mut replaced = statement
                    .tables
                    .iter()
                    .filter(|_| statement.schema.replaces);
                replaced.try_for_each(|old| self.drop_table(old))
            }
            // The copy brings the columns that the table lacks.
            (Err(error), _) if statement.schema.tables.iter().any(|it| it.is_copied_again) => {
                self.session.connection.report(&format!("passed over DDL on a table that is copied again, since the target refused it with {error}"));
                Ok(())
            }
            (Err(error), _) => Err(self.refused(&error, sql)),
        }
    }
}
