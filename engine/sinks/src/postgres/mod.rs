//! The `postgres://` sink. Rows, DDL and the checkpoint share the target's transactions, so nothing is ever half done.

mod alter;
mod batch;
mod cascades;
mod client;
mod conform;
mod copies;
mod copy_begin;
mod ddl;
mod diff;
pub mod names;
mod owners;
mod rows;
mod session;
pub mod shape;
mod sink;
mod sql;
mod table;
pub mod transport;
pub mod values;

use binspool_delivery::diff::CopyReader;
use binspool_delivery::{LeaseStore, Sink};
use binspool_io::network::Protocol;
use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::Role;
use percent_encoding::percent_decode_str;

pub use self::client::{PgClient, PgDatabase};
use self::diff::PostgresCopy;
pub use self::sink::{PostgresLease, PostgresSink};
pub use crate::replica::ApplyOptions;
use crate::spec::{Connector, RunOptions, SinkSpec};

const SCHEME: UrlScheme = UrlScheme {
    name: "postgres",
    role: Role::Sink,
    port: 5432,
    ssl_mode: None,
};

struct PostgresConnector {
    client: PgClient,
    options: ApplyOptions,
}

/// Reads what follows `postgres`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    let (server, database) = split_database(rest);
    let (url, mut parameters) = ServerUrl::parse(&SCHEME, &server)?;
    let database = percent_decode_str(database)
        .decode_utf8()
        .unwrap_or_default();
    if url.user.is_empty() || url.hosts.len() > 1 || database.is_empty() || database.contains('\0')
    {
        return Err(parameters.invalid(
            "needs a user, one host and a database",
            "Write it as postgres://user[:password]@host[:port]/DATABASE",
        ));
    }
    let name = format!(
        "{}/{database}",
        SinkSpec::server_name(SCHEME.name, &url.hosts)
    );
    let options = ApplyOptions::take(&mut parameters, run)?;
    let client = PgClient {
        url,
        database: database.into_owned(),
    };
    SinkSpec::copy(name, parameters, PostgresConnector { client, options })
}

/// Gives the URL without its path, and that path. A password may hold `/` and `?`, and ends at the last `@`.
fn split_database(rest: &str) -> (String, &str) {
    let start = rest
        .rfind('@')
        .or(rest.find("//").map(|at| at + 2))
        .unwrap_or(0);
    let end = rest[start..].find('?').map_or(rest.len(), |at| start + at);
    let (hosts, path) = rest[start..end]
        .split_once('/')
        .unwrap_or((&rest[start..end], ""));
    ([&rest[..start], hosts, &rest[end..]].concat(), path)
}

impl PostgresConnector {
    fn open(&self) -> Result<PgDatabase, Error> {
        PgDatabase::open(&self.client, &self.options.source_name)
    }
}

impl Connector for PostgresConnector {
    fn sink(&self, _: &str) -> Box<dyn Sink> {
        Box::new(PostgresSink::new(
            Box::new(self.client.clone()),
            self.options.clone(),
        ))
    }

    fn check(&self) -> Result<(), Error> {
        self.open()?.check()
    }

    fn lease_store(&self) -> Option<Box<dyn LeaseStore>> {
        Some(Box::new(PostgresLease::new(
            Box::new(self.client.clone()),
            &self.options.source_name,
        )))
    }

    fn copy_reader(&self) -> Option<Result<Box<dyn CopyReader>, Error>> {
        let reader =
            |database| Box::new(PostgresCopy::new(Box::new(database), self.options.clone())) as _;
        Some(self.open().map(reader))
    }

    fn target_of(&self, table: &TableName) -> Option<String> {
        Some(names::table(&self.options.renames.table(table)).to_string())
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        Some((&self.client.url, Protocol::Postgres))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_its_database_and_never_its_password() {
        let name = |rest: &str| parse(rest, &RunOptions::default()).map(|it| it.name);
        assert_eq!(
            name("://u:se/cr?t@h/my%20db?on-drift=stop").unwrap(),
            "postgres://h:5432/my db"
        );
        for rest in [
            "://u:secret@h",
            "://u:secret@h/",
            "://h/db",
            "://u:secret@h,i/db",
            "://u:secret/db",
        ] {
            let error = name(rest).unwrap_err().to_string();
            assert!(
                error.contains("Write ") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
