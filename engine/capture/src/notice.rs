//! The messages that capture gives while it runs.

use std::fmt;
use std::time::Duration;

use binspool_mysql::position::Position;
use binspool_types::row::TableName;
use binspool_types::xa::XaId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The log was opened, after a start or a failure of the disk.
    Recovered {
        next_txn: u64,
        cut: bool,
        passed_mark: bool,
        open_transaction: bool,
    },
    StartIgnored(Position),
    /// The start is durable, the history is the same as before, and the dump runs.
    Capturing {
        at: Position,
        inside_transaction: bool,
    },
    Reconnecting {
        reason: String,
        delay: Duration,
    },
    /// The last event was too large to fetch again, so only its header was compared.
    ComparedByHeader,
    /// GTIDs showed where to go on: on another server, after a purge, or past a torn transaction.
    Located(Position),
    Scanning {
        from: Position,
        to: Position,
    },
    /// Definitions were read from the server.
    SchemaDiscovered(Position),
    /// The server showed the user no table.
    NoTables,
    /// A pattern, with its option, that matches nothing on the server.
    Unmatched(String),
    /// The server's own filter keeps this database out of its binlog.
    NotLogged(String),
    /// DDL on this table came while the definitions were read, so a new log starts after it.
    StartMoved(TableName),
    /// This server has the log's last transaction too.
    ComparedBySignature,
    /// The log goes on from this Galera node.
    OtherNode(String),
    SearchedForSavepoint,
    Abandoned(Abandonment),
    RolledBackToSavepoint,
    /// The log holds this transaction from another server.
    Repeated,
    Skipped {
        at: Position,
        what: String,
    },
    /// The table's definition is unknown, for this reason, so its columns may be `@1`, `@2` and so on.
    Unnamed(TableName, String),
    DiskFailed {
        error: String,
        is_full: bool,
    },
    /// The log is at `--max-bytes`.
    Paused,
    Resumed,
    /// What a repair cut is in the log again, under the same numbers.
    Refetched,
    Copying {
        table: TableName,
        rows: u64,
        estimate: Option<u64>,
    },
    Copied {
        table: TableName,
        rows: u64,
    },
    ChunkCommitted {
        parts: usize,
        left_out: usize,
        to_read_again: usize,
        /// Another connection than the main one has read it.
        is_extra: bool,
    },
    /// So many small tables were read at once and copied whole.
    CopiedTogether(usize),
    /// One of `--snapshot-connections` has failed, for this reason. It is said once.
    FewerConnections(String),
    /// DDL or too many changes came between a chunk's SELECT and its commit.
    ChunkDiscarded,
    CopyDelayed {
        reason: String,
        delay: Duration,
    },
    NotCopied {
        table: TableName,
        why: String,
    },
    /// A table will be copied again, for this reason.
    CopyingAgain(String),
    /// The log lacks some rows of this XA transaction.
    CopyingAfterXa(XaId),
}

/// Why the rows of an open transaction were taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abandonment {
    RolledBack,
    /// The server crashed while it wrote the transaction.
    Torn,
    OtherHistory,
    /// A compressed transaction has no place to resume at.
    Compressed,
    NeedsSchema,
    OtherFilters,
    /// A snapshot needs the keys that the transaction moved rows to, and a restart has lost them.
    NeedsKeys,
    InputEnded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug,
    Info,
    Warning,
}

impl Notice {
    pub fn level(&self) -> Level {
        match self {
            Self::ComparedByHeader
            | Self::ComparedBySignature
            | Self::SearchedForSavepoint
            | Self::RolledBackToSavepoint
            | Self::Repeated
            | Self::ChunkCommitted { .. }
            | Self::ChunkDiscarded
            | Self::CopiedTogether(_)
            | Self::Abandoned(Abandonment::RolledBack) => Level::Debug,
            Self::Recovered { cut: false, .. } => Level::Debug,
            Self::Reconnecting { .. }
            | Self::Skipped { .. }
            | Self::Unnamed(..)
            | Self::DiskFailed { .. }
            | Self::Paused
            | Self::NoTables
            | Self::CopyDelayed { .. }
            | Self::FewerConnections(_)
            | Self::NotCopied { .. }
            | Self::CopyingAfterXa(_)
            | Self::Unmatched(_)
            | Self::OtherNode(_)
            | Self::NotLogged(_) => Level::Warning,
            _ => Level::Info,
        }
    }
}

/// A count with its noun.
pub struct RowCount(pub u64);

impl fmt::Display for RowCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} row{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recovered { next_txn, cut, .. } => {
                let cut = if *cut {
                    ", and cut an unfinished tail that will be fetched again"
                } else {
                    ""
                };
                write!(f, "opened the log at txn {next_txn}{cut}")
            }
            Self::StartIgnored(at) => write!(
                f,
                "--from is ignored: the log has begun, and goes on at {at}"
            ),
            Self::Capturing {
                at,
                inside_transaction,
            } => {
                write!(
                    f,
                    "capturing from {at}{}",
                    if *inside_transaction {
                        ", inside a transaction"
                    } else {
                        ""
                    }
                )
            }
            Self::Reconnecting { reason, delay } => {
                write!(f, "{reason}; connecting again in {delay:.1?}")
            }
            Self::ComparedByHeader => f.write_str("the header of the last event is as it was"),
            Self::Located(at) => write!(f, "by its GTIDs, the log goes on at {at}"),
            Self::Scanning { from, to } => {
                write!(f, "scanning the binlog for DDL from {from} to {to}")
            }
            Self::SchemaDiscovered(at) => write!(f, "read the table definitions that hold at {at}"),
            Self::Abandoned(why) => {
                let why = match why {
                    Abandonment::RolledBack => "the server rolled it back",
                    Abandonment::Torn => "the server crashed before it committed",
                    Abandonment::OtherHistory => {
                        "this server's binlog does not hold it in the same place"
                    }
                    Abandonment::Compressed => {
                        "it is compressed, so it is fetched again from its start"
                    }
                    Abandonment::NeedsSchema => "it is fetched again once its tables are known",
                    Abandonment::OtherFilters => "the filters have changed, so it is fetched again",
                    Abandonment::NeedsKeys => "it is fetched again, since a snapshot needs the keys that it changes",
                    Abandonment::InputEnded => "the input ends inside it",
                };
                write!(f, "left out an unfinished transaction: {why}")
            }
            Self::Paused => f.write_str("the log is at --max-bytes; capture is paused until sinks and consumers move on, or retention frees space"),
            Self::Resumed => f.write_str("the log is below --max-bytes; capture goes on"),
            Self::Refetched => f.write_str("all that the repair cut is fetched again, and readers go on"),
            Self::NoTables => f.write_str("the user sees no table; if the server has some, GRANT SELECT on them, so that their columns get names"),
            Self::Unmatched(pattern) => write!(f, "{pattern} matches nothing on the server"),
            Self::NotLogged(db) => write!(f, "{db} is not captured, since binlog_do_db or binlog_ignore_db keeps it out of the server's binlog"),
            Self::StartMoved(table) => write!(f, "DDL on {table} came while the table definitions were read, so the log starts after it"),
            Self::ComparedBySignature => f.write_str("the server holds the log's last transaction too"),
            Self::OtherNode(node) => write!(f, "the log goes on from the Galera node {node}; tables that Galera does not replicate, such as Aria's, may hold other rows there"),
            Self::SearchedForSavepoint => f.write_str("found an old savepoint in the log"),
            Self::Copying { table, rows, estimate } => {
                write!(f, "copying {table}")?;
                estimate.iter().try_for_each(|rows| write!(f, ", about {}", RowCount(*rows)))?;
                match rows {
                    0 => Ok(()),
                    _ => write!(f, ", of which the log has {rows}"),
                }
            }
            Self::Copied { table, rows } => write!(f, "copied {table}: {}", RowCount(*rows)),
            Self::CopiedTogether(count) => write!(f, "copied {count} small tables that were read at once"),
            Self::FewerConnections(reason) => write!(f, "the snapshot goes on with fewer connections until this passes: {reason}"),
            Self::ChunkCommitted { parts, left_out, to_read_again, .. } => write!(
                f,
                "committed a chunk in {parts} parts, without {left_out} rows that have changed; {to_read_again} are to be read again"
            ),
            Self::ChunkDiscarded => f.write_str("discarded a chunk that the binlog has overtaken"),
            Self::CopyDelayed { reason, delay } => write!(f, "the snapshot goes on in {delay:.1?}: {reason}"),
            Self::NotCopied { table, why } => write!(f, "{table} is not copied: {why}"),
            Self::CopyingAgain(why) => write!(f, "{why}, so the table is copied again"),
            Self::CopyingAfterXa(id) => write!(
                f,
                "the XA transaction {id} commits, but was prepared before its rows were captured, so every table that was copied before now is copied again; \
                 only the markers of the json format show which rows it has deleted"
            ),
            Self::RolledBackToSavepoint => f.write_str("rolled back to a savepoint"),
            Self::Repeated => f.write_str("passed over a transaction that the log holds"),
            Self::Skipped { at, what } => write!(f, "skipped at {at}: {what}"),
            Self::Unnamed(table, why) => {
                write!(
                    f,
                    "{table}: {why}. Columns without a name are called @1, @2 and so on; --schema gives the definition"
                )
            }
            Self::DiskFailed { is_full: true, .. } => {
                f.write_str("the disk is full; capture goes on when there is space, and the open transaction must fit whole")
            }
            Self::DiskFailed { error, .. } => {
                write!(f, "the disk failed ({error}); opening the log again")
            }
        }
    }
}
