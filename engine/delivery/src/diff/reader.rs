//! What a comparison needs of the source, and of each kind of copy.

use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_mysql::wire::ResultRow;
use binspool_types::change::Changes;
use binspool_types::definition::Dialect;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::TableName;

use super::pairs::RowPairs;
use super::suspects::Touch;

pub type EachRow<'a> = &'a mut dyn FnMut(ResultRow) -> Result<(), Error>;
/// Takes one row of the source, as a snapshot would have it, and its key.
pub type EachRows<'a> = &'a mut dyn FnMut(&mut Changes<'_>, &Key) -> Result<(), ChangeError>;
pub type EachTouch<'a> = &'a mut dyn FnMut(&[u8], Touch) -> Result<(), Error>;

/// Queries of a MySQL server whose results are not held whole.
pub trait RowStream {
    fn dialect(&self) -> Dialect;

    /// Does not wait for the result, so that two servers can work at once.
    fn send(&mut self, sql: &str) -> Result<(), Error>;

    fn receive(&mut self, each: EachRow<'_>) -> Result<(), Error>;

    fn small_result(&mut self) -> Result<Vec<ResultRow>, Error> {
        let mut rows = Vec::new();
        self.receive(&mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn query(&mut self, sql: &str) -> Result<Vec<ResultRow>, Error> {
        self.send(sql)?;
        self.small_result()
    }

    /// Each cell as text, with the empty text for NULL.
    fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let text =
            |cell: Option<Vec<u8>>| String::from_utf8_lossy(&cell.unwrap_or_default()).into_owned();
        Ok(self
            .query(sql)?
            .into_iter()
            .map(|row| row.into_iter().map(text).collect())
            .collect())
    }
}

pub trait SourceReader {
    fn server(&mut self) -> &mut dyn RowStream;

    /// Whether a rule stands between the server's rows and the sink's, so that only a scan gives those.
    fn is_reshaped(&self) -> bool {
        false
    }

    /// Reads a table, in chunks if it has a key.
    fn scan(&mut self, plan: &CopyPlan, each: EachRows<'_>) -> Result<(), Error>;

    /// How many rows the next chunk may have.
    fn chunk_rows(&self) -> u64;

    /// Whether [`pass_chunk`](Self::pass_chunk) has to know the bytes.
    fn has_rate(&self) -> bool;

    /// Shows progress, and waits as long as `--snapshot-rate` calls for.
    fn pass_chunk(&mut self, rows: u64, bytes: u64);

    /// Streams one query's rows, and passes them as chunks. `each` gives the bytes that a row stands for.
    fn stream(
        &mut self,
        sql: &str,
        each: &mut dyn FnMut(ResultRow) -> Result<u64, Error>,
    ) -> Result<(), Error>;
}

/// A row's id is the target's own name for it.
pub trait CopyReader {
    /// The source's names of the tables that binspool has written there.
    fn tables(&mut self) -> Result<Vec<TableName>, Error>;

    /// Gives `pairs` at least those rows of both sides that differ.
    fn read(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error>;

    /// What the sink writes anew for these rows of the table that was read last. An error means that their ids are unknown.
    fn touches(
        &mut self,
        changes: &mut Changes<'_>,
        each: EachTouch<'_>,
    ) -> Result<(), ChangeError>;

    /// The source's key for a row of that table that only the target has, if its id tells.
    fn key_of(&self, plan: &CopyPlan, id: &str) -> Option<Key>;

    /// Whether the target's readers may get a change later than the checkpoint that follows it.
    fn lags_behind_checkpoint(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableReading {
    Missing,
    /// With a clause that says why.
    NotComparable(&'static str),
    Compared {
        /// The name of each of a row's cells.
        cells: Vec<String>,
        /// The columns that one side lacks, or has with another type.
        unlike_columns: Vec<String>,
        /// Whether the sink can repair single rows.
        has_usable_key: bool,
    },
}
