//! Why a stream of events cannot go on as it was. Capture decides what to do about each.

use binspool_types::error::{Error, Malformed};
use binspool_types::row::TableName;
use binspool_types::server::ServerError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamError {
    /// The connection is of no more use; another may do better.
    Connection(String),
    /// The server ended the dump with an error.
    Refused(ServerError),
    /// The current event fails its checksum or does not follow its format.
    Corrupt(Malformed),
    /// The server's binlog is not the one that the log was read from.
    Diverged(&'static str),
    /// Rows came for a table whose columns are not known, for the reason given.
    UnknownTable(Box<TableName>, String),
    /// Rows came for a table that an `--exclude-column` names, and it has never matched a column.
    UnmatchedPattern(Error),
    /// This server cannot be the source, but another of `--source` may.
    Unsuitable(Error),
    Fatal(Error),
}

impl From<Malformed> for StreamError {
    fn from(malformed: Malformed) -> Self {
        Self::Corrupt(malformed)
    }
}

impl From<Error> for StreamError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}
