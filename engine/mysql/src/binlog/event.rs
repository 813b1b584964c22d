//! What a stream of events tells its handler.

use binspool_types::gtid::{Gtid, GtidSet};
use binspool_types::server::ServerVersion;
use binspool_types::xa::XaId;

use super::header::Header;
use super::query::Query;
use super::rows::RowsStart;
use crate::position::Fingerprint;
use crate::stream_error::StreamError;

/// Where an event comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub header: Header,
    /// Where it starts in its file, or where the compressed payload that holds it does.
    pub offset: u64,
    /// The server left out events before this one.
    pub follows_gap: bool,
}

pub enum Event<'a> {
    /// A file's format description: the file begins, or a dump begins in it.
    File {
        name: &'a str,
        created: u32,
        version: ServerVersion,
        /// The server opened the file as it started, and the stream has it from its first event.
        follows_start: bool,
    },
    /// The server has nothing to send up to a position with these low bits.
    Heartbeat {
        offset: u32,
    },
    /// All that earlier files hold.
    PreviousGtids(GtidSet),
    /// A transaction starts. `open` says that no `BEGIN` follows, though a commit or a rollback will.
    Gtid {
        gtid: Option<Gtid>,
        open: bool,
        /// The size of all the transaction's events, if the server gives it.
        size: Option<u64>,
        /// The session's id, from MariaDB 11.5 on.
        thread: Option<u32>,
    },
    Query(Query<'a>),
    /// The start of the statement that made the next rows, in the client's character set.
    RowsQuery {
        sql: &'a [u8],
        is_cut: bool,
    },
    TableMap(&'a [u8]),
    /// These three come before the event's checksum, so they may be wrong until [`Handler::verified`].
    RowsStart(RowsStart<'a>),
    RowsData(&'a [u8]),
    RowsEnd,
    Xid(u64),
    XaPrepare {
        id: XaId,
        one_phase: bool,
    },
    Incident(String),
    /// A kind that binspool does not know and the server has not marked ignorable.
    Unknown,
}

pub trait Handler {
    /// While this is false the stream consumes nothing.
    fn is_ready(&self) -> bool;

    /// An event of the file starts. Returns whether to handle it; its checksum is checked either way.
    fn admit(&mut self, origin: &Origin) -> Result<bool, StreamError>;

    fn handle(&mut self, origin: &Origin, event: Event<'_>) -> Result<(), StreamError>;

    /// An event of the file has ended, with all that it holds, and its checksum is right. Of the
    /// fragments of a rows event that is handled, only the last is reported.
    fn verified(&mut self, origin: &Origin, event: Fingerprint) -> Result<(), StreamError>;
}
