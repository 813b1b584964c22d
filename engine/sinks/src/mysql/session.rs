//! A session on the target, and what its refusals mean.

use binspool_mysql::wire::QueryResult;
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::server::{Flavor, ServerError, ServerVersion};

use super::transport::{SqlConnection, SqlTransport};

pub struct SqlSession {
    pub connection: Box<dyn SqlConnection>,
    pub version: ServerVersion,
}

impl SqlSession {
    pub fn open(transport: &dyn SqlTransport) -> Result<Self, Error> {
        let connection = transport.connect()?;
        let mut session = Self {
            version: connection.version(),
            connection,
        };
        session.execute(
            "SET wait_timeout = 2147483, net_write_timeout = 3600, lock_wait_timeout = DEFAULT",
        )?;
        Ok(session)
    }

    pub fn dialect(&self) -> Dialect {
        Dialect {
            version: self.version,
            lower_case_table_names: 0,
        }
    }

    /// Lets the session store what a lax source has. A server may lack each of these settings, or reserve it.
    pub fn relax(&mut self) -> Result<(), Error> {
        let own: &[&str] = match self.version.flavor {
            Flavor::MariaDb => &["check_constraint_checks = 0"],
            Flavor::MySql => &[
                "sql_generate_invisible_primary_key = 0",
                "sql_require_primary_key = 0",
                "restrict_fk_on_non_standard_key = 0",
            ],
        };
        for setting in [
            "innodb_strict_mode = 0",
            "explicit_defaults_for_timestamp = 1",
        ]
        .iter()
        .chain(own)
        {
            self.try_execute(&format!("SET {setting}"))?;
        }
        Ok(())
    }

    /// Returns the target's refusal, if any. A transient one is an error.
    pub fn try_execute(&mut self, sql: &str) -> Result<Option<ServerError>, Error> {
        match self.attempt(sql)? {
            Err(error) if error.is_transient() => Err(refusal(&error)),
            result => Ok(result.err()),
        }
    }

    pub fn allow_several_statements(&mut self, allow: bool) -> Result<(), Error> {
        self.connection
            .allow_several_statements(allow)?
            .map_err(|error| refusal(&error))
    }

    /// The last result of statements that the server may refuse.
    pub fn attempt(&mut self, sql: &str) -> Result<Result<QueryResult, ServerError>, Error> {
        self.connection.attempt(sql)
    }

    pub fn execute(&mut self, sql: &str) -> Result<QueryResult, Error> {
        self.attempt(sql)?.map_err(|error| refusal(&error))
    }

    /// The first cell. `None` if it is NULL, or if there is no row.
    pub fn value(&mut self, sql: &str) -> Result<Option<String>, Error> {
        Ok(self
            .execute(sql)?
            .rows
            .into_iter()
            .flatten()
            .next()
            .flatten())
    }
}

pub fn refusal(error: &ServerError) -> Error {
    let cause = format!("the target answered with {error}");
    if error.is_transient() {
        Error::transient(cause, "Look at the target, if this goes on")
    } else {
        Error::needs_person(
            cause,
            "Mend what it names. The account needs all privileges on `_binspool` and on the databases that it writes to",
        )
    }
}
