//! The transport on a real connection.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use binspool_delivery::diff::{EachRow, RowStream};
use binspool_io::blocking::{EventLoop, keep_alive, unreachable};
use binspool_io::mysql::{Connection, SelectStep};
use binspool_io::network::Tcp;
use binspool_io::report;
use binspool_io::url::ServerUrl;
use binspool_mysql::wire::{CHUNK_SET_UP, QueryResult};
use binspool_types::definition::Dialect;
use binspool_types::error::Error;
use binspool_types::server::{ServerError, ServerVersion};

use super::transport::{SqlConnection, SqlTransport};

pub struct SqlClient(pub ServerUrl);

struct BlockingConnection {
    connection: Connection,
    events: EventLoop,
}

impl SqlTransport for SqlClient {
    fn connect(&self) -> Result<Box<dyn SqlConnection>, Error> {
        Ok(Box::new(BlockingConnection::open(&self.0, 0)?))
    }
}

impl BlockingConnection {
    fn open(url: &ServerUrl, host: usize) -> Result<Self, Error> {
        let (events, network) = (EventLoop::new()?, Tcp::new(url)?);
        let connection = events.run(Connection::open(&network, host))?;
        keep_alive(connection.stream()).map_err(unreachable)?;
        Ok(Self { connection, events })
    }
}

/// Reads tables for a comparison, on the source or on a target.
pub struct ChunkConnection {
    inner: BlockingConnection,
    host: String,
    dialect: Dialect,
}

impl ChunkConnection {
    pub fn open(url: &ServerUrl, host: usize) -> Result<Self, Error> {
        let inner = BlockingConnection::open(url, host)?;
        let dialect = Dialect {
            version: inner.version(),
            lower_case_table_names: 0,
        };
        let mut opened = Self {
            inner,
            host: url.hosts[host].to_string(),
            dialect,
        };
        for sql in CHUNK_SET_UP
            .into_iter()
            .chain(["SET wait_timeout = 2147483"])
        {
            opened.query(sql)?;
        }
        let setting = opened
            .texts("SELECT @@lower_case_table_names")?
            .concat()
            .concat();
        opened.dialect.lower_case_table_names = setting.parse().unwrap_or(0);
        Ok(opened)
    }

    pub fn select(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(SelectStep<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let result = self
            .inner
            .events
            .run(self.inner.connection.select(sql, each));
        result
            .map_err(unreachable)?
            .map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &ServerError) -> Error {
        let cause = format!("{} answered with {error}", self.host);
        match error.is_denial() {
            true => Error::usage(
                cause,
                "Grant the account SELECT on that table, or name the tables to compare",
            ),
            false => Error::transient(cause, "Mend what it names, and compare again"),
        }
    }
}

impl RowStream for ChunkConnection {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    fn send(&mut self, sql: &str) -> Result<(), Error> {
        self.inner.send(sql.as_bytes(), 1)
    }

    fn receive(&mut self, each: EachRow<'_>) -> Result<(), Error> {
        let result = self
            .inner
            .events
            .run(self.inner.connection.receive_each(each));
        result
            .map_err(unreachable)?
            .map_err(|error| self.explain(&error))
    }
}

impl SqlConnection for BlockingConnection {
    fn version(&self) -> ServerVersion {
        self.connection.version()
    }

    fn allow_several_statements(&mut self, allow: bool) -> Result<Result<(), ServerError>, Error> {
        self.events
            .run(self.connection.allow_several_statements(allow))
            .map_err(unreachable)
    }

    fn send(&mut self, sql: &[u8], statements: usize) -> Result<(), Error> {
        self.events
            .run(self.connection.send(sql, statements))
            .map_err(unreachable)
    }

    fn receive(&mut self) -> Result<Result<QueryResult, ServerError>, Error> {
        self.events
            .run(self.connection.receive())
            .map_err(unreachable)
    }

    fn report(&mut self, message: &str) {
        report::line("info", &message);
    }
}

impl Drop for BlockingConnection {
    fn drop(&mut self) {
        self.events.run(self.connection.close());
    }
}
