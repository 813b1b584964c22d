//! What the MySQL sink needs of a server.

pub use binspool_mysql::wire::SqlConnection;
use binspool_types::error::Error;

pub trait SqlTransport {
    fn connect(&self) -> Result<Box<dyn SqlConnection>, Error>;
}
