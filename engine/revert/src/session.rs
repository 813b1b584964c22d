//! Queries to the server that is reverted, and what its refusals mean.

use binspool_mysql::schema::parse_printed;
use binspool_mysql::sql::quote_table;
use binspool_mysql::wire::{QueryResult, SqlConnection};
use binspool_types::definition::{Dialect, Table};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::ServerError;

pub struct Session<'a>(pub &'a mut dyn SqlConnection);

impl Session<'_> {
    pub fn execute(&mut self, sql: &str) -> Result<QueryResult, Error> {
        self.0.attempt(sql)?.map_err(|error| refusal(&error, ""))
    }

    /// The first cell, or the empty text.
    pub fn value(&mut self, sql: &str) -> Result<String, Error> {
        Ok(first_cell(&self.execute(sql)?).to_owned())
    }

    /// The inner error is a clause about the table.
    pub fn describe(&mut self, name: &TableName) -> Result<Result<Table, String>, Error> {
        let dialect = Dialect {
            version: self.0.version(),
            lower_case_table_names: 0,
        };
        let sql = format!("SHOW CREATE TABLE {}", quote_table(name));
        let printed = match self.0.attempt(&sql)? {
            Err(error) if error.is_missing_table() => {
                return Ok(Err(format!(
                    "is not on the server as {name}; if it was renamed, let `run` catch up"
                )));
            }
            result => result.map_err(|error| refusal(&error, ""))?,
        };
        let text = printed.rows.first().and_then(|row| row.get(1)?.as_deref());
        let table = text.and_then(|text| parse_printed(text, dialect));
        Ok(table
            .ok_or_else(|| "has a definition on the server that binspool cannot read".to_owned()))
    }
}

pub fn first_cell(result: &QueryResult) -> &str {
    let cell = result.rows.first().and_then(|row| row.first()?.as_deref());
    cell.unwrap_or_default()
}

/// `label` names the row, if the statement was about one.
pub fn refusal(error: &ServerError, label: &str) -> Error {
    let place = if label.is_empty() { "" } else { " at " };
    let cause = format!("the server answered with {error}{place}{label}");
    if error.is_transient() {
        Error::transient(cause, "Nothing was committed. Run the same command again")
    } else if error.is_denial() {
        Error::usage(
            cause,
            "Grant the account SELECT, INSERT, UPDATE, DELETE and TRIGGER on the tables, and ALL on `_binspool_reverts`.*",
        )
    } else {
        Error::needs_person(
            cause,
            "Nothing was committed. Mend what it names, or leave the table out with --exclude",
        )
    }
}
