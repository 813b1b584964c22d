//! What the MySQL sink needs of a server.

use binspool_mysql::wire::QueryResult;
use binspool_types::error::Error;
use binspool_types::server::{ServerError, ServerVersion};

pub trait SqlTransport {
    fn connect(&self) -> Result<Box<dyn SqlConnection>, Error>;
}

/// The outer error of each result is the connection's, and the inner one the server's refusal.
pub trait SqlConnection {
    fn version(&self) -> ServerVersion;

    fn allow_several_statements(&mut self, allow: bool) -> Result<Result<(), ServerError>, Error>;

    /// `sql` has at least `statements` statements. This does not wait for their results, nor for those of earlier queries.
    fn send(&mut self, sql: &[u8], statements: usize) -> Result<(), Error>;

    /// The result of the next statement. The rest of its query gets none after a refusal.
    fn receive(&mut self) -> Result<Result<QueryResult, ServerError>, Error>;

    /// Tells the person on call of something that was done to the target.
    fn report(&mut self, message: &str);
}
