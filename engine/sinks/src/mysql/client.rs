//! The transport on a real connection.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a client does the I/O"
)]

use binspool_io::blocking::{EventLoop, keep_alive, unreachable};
use binspool_io::mysql::Connection;
use binspool_io::network::Tcp;
use binspool_io::report;
use binspool_io::url::ServerUrl;
use binspool_mysql::wire::QueryResult;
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
        let (events, network) = (EventLoop::new()?, Tcp::new(&self.0)?);
        let connection = events.run(Connection::open(&network, 0))?;
        keep_alive(connection.stream()).map_err(unreachable)?;
        Ok(Box::new(BlockingConnection { connection, events }))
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
