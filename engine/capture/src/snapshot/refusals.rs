//! Why a table cannot be copied, and what to do about it.

use binspool_mysql::schema::Catalog;
use binspool_types::error::Error;
use binspool_types::row::TableName;

const MOST_NAMES_SHOWN: usize = 5;

pub fn check_keys(tables: &[TableName], catalog: &Catalog) -> Result<(), Error> {
    let lacks_key = |name: &&TableName| {
        catalog
            .table(name)
            .is_some_and(|it| it.defined_key().is_empty())
    };
    let keyless: Vec<_> = tables.iter().filter(lacks_key).collect();
    if keyless.is_empty() {
        Ok(())
    } else {
        Err(no_key(&keyless))
    }
}

pub(super) fn no_key(tables: &[&TableName]) -> Error {
    let mut names: Vec<_> = tables
        .iter()
        .take(MOST_NAMES_SHOWN)
        .map(ToString::to_string)
        .collect();
    if tables.len() > names.len() {
        names.push(format!("and {} more", tables.len() - names.len()));
    }
    Error::usage(
        format!(
            "a snapshot cannot tell rows apart without a primary key or a unique key on NOT NULL columns, and there is none in {}",
            names.join(", ")
        ),
        "Add a key, which may be an invisible AUTO_INCREMENT column. Or pass --snapshot-exclude, to capture only the changes of such a table",
    )
}

pub(super) fn needs_gtids() -> Error {
    Error::usage(
        "the server's gtid_mode is not ON, so only a locking read is sure to see what its binlog has, and any other could lose a change",
        "Set gtid_mode=ON. Or pass --snapshot-locks, to hold shared locks on the rows of one chunk while it is read",
    )
}

pub(super) fn unknown(table: &TableName, why: &str) -> Error {
    Error::needs_person(
        format!("cannot copy {table}, whose columns are unknown: {why}"),
        "Grant the user SELECT on it, or pass --schema with its present definition, or leave it out with --snapshot-exclude",
    )
}
