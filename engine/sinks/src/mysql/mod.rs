//! The `mysql://` sink, for MariaDB too.

mod applier;
mod cascades;
mod catalog;
pub mod client;
mod collected;
mod copies;
mod ddl;
mod definitions;
mod diff;
mod keyless;
mod lease;
mod owners;
mod retire;
mod session;
mod sink;
mod sql;
mod store;
pub mod transport;

use binspool_delivery::diff::CopyReader;
use binspool_delivery::{LeaseStore, Sink};
use binspool_io::network::Protocol;
use binspool_io::url::{ServerUrl, UrlScheme};
use binspool_types::error::Error;
use binspool_types::row::TableName;
use binspool_types::server::Role;

use self::client::{ChunkConnection, SqlClient};
use self::diff::MySqlCopy;
use self::lease::MySqlLease;
pub use self::sink::MySqlSink;
pub use crate::replica::{ApplyOptions, Renames};
use crate::spec::{Connector, RunOptions, SinkSpec};

const SCHEME: UrlScheme = UrlScheme {
    name: "mysql",
    role: Role::Sink,
    port: 3306,
    ssl_mode: None,
};

struct MySqlConnector {
    url: ServerUrl,
    options: ApplyOptions,
}

/// Reads what follows `mysql`.
pub fn parse(rest: &str, run: &RunOptions) -> Result<SinkSpec, Error> {
    let (url, mut parameters) = ServerUrl::parse(&SCHEME, rest)?;
    if url.user.is_empty() || url.hosts.len() > 1 {
        return Err(parameters.invalid(
            "needs a user and one host",
            "Write it as mysql://user[:password]@host[:port]",
        ));
    }
    let name = SinkSpec::server_name(SCHEME.name, &url.hosts);
    let options = ApplyOptions::take(&mut parameters, run)?;
    SinkSpec::copy(name, parameters, MySqlConnector { url, options })
}

impl MySqlConnector {
    fn new_sink(&self) -> MySqlSink {
        MySqlSink::new(Box::new(SqlClient(self.url.clone())), self.options.clone())
    }
}

impl Connector for MySqlConnector {
    fn sink(&self, _: &str) -> Box<dyn Sink> {
        Box::new(self.new_sink())
    }

    fn check(&self) -> Result<(), Error> {
        self.new_sink().check()
    }

    fn lease_store(&self) -> Option<Box<dyn LeaseStore>> {
        Some(Box::new(MySqlLease::new(
            Box::new(SqlClient(self.url.clone())),
            &self.options.source_name,
        )))
    }

    fn copy_reader(&self) -> Option<Result<Box<dyn CopyReader>, Error>> {
        Some(
            ChunkConnection::open(&self.url, 0)
                .map(|it| Box::new(MySqlCopy::new(Box::new(it), self.options.clone())) as _),
        )
    }

    fn target_of(&self, table: &TableName) -> Option<String> {
        Some(self.options.renames.table(table).to_string())
    }

    fn applies_edits(&self) -> bool {
        true
    }

    fn server(&self) -> Option<(&ServerUrl, Protocol)> {
        Some((&self.url, Protocol::MySql))
    }
}
