//! A blocking session, for code that decides what to send and does no I/O itself.

use binspool_types::error::Error;
use binspool_types::server::{ServerError, ServerVersion};

use super::result::QueryResult;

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

    /// The last result of statements that the server may refuse.
    fn attempt(&mut self, sql: &str) -> Result<Result<QueryResult, ServerError>, Error> {
        self.send(sql.as_bytes(), 1)?;
        loop {
            match self.receive()? {
                Ok(result) if result.completion.has_more => {}
                result => return Ok(result),
            }
        }
    }
}
