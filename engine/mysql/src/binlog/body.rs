//! Reads an event's body: rows are passed on as they come, and any other body is kept until it ends.

use binspool_types::bytes::{ENDS_EARLY, Fields};
use binspool_types::error::Malformed;
use flate2::{Decompress, FlushDecompress, Status};

use super::event::{Event, Handler, Origin};
use super::header::{Header, kind};
use super::query::Query;
use super::rows::{RowsKind, skip_compression_header};
use super::{control, table_map};
use crate::stream_error::StreamError;

const BAD_ZLIB: Malformed = Malformed("a compressed event does not inflate");

/// How much is kept of a statement that is logged beside its rows.
const KEPT_ROWS_QUERY: usize = 4 << 10;

/// How much of an event a stream may hold.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The largest slice of rows that the handler gets at once.
    pub piece: usize,
    /// How much is kept of an event that is not rows.
    pub kept_event: usize,
}

/// What one call did with the bytes that it was offered.
#[derive(Clone, Copy, Debug)]
pub(super) enum BodyStep {
    /// This many bytes were consumed. With none, output that was still held was passed on.
    Took(usize),
    /// More input is needed.
    Starved,
}

impl BodyStep {
    pub fn all_of(bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            Self::Starved
        } else {
            Self::Took(bytes.len())
        }
    }
}

/// Collects the start of a body in `buffer` until `parse` has enough. Takes nothing that `parse` leaves.
pub(super) fn read_prefix<'b, T>(
    buffer: &'b mut Vec<u8>,
    bytes: &[u8],
    parse: impl FnOnce(&mut Fields<'b>) -> Result<T, Malformed>,
) -> Result<(BodyStep, Option<T>), Malformed> {
    const STEP: usize = 64;
    const MAX_PREFIX: usize = 80 << 10;
    let bytes = &bytes[..bytes.len().min(STEP)];
    buffer.extend_from_slice(bytes);
    let buffer: &'b [u8] = buffer;
    let mut fields = Fields::new(buffer);
    match parse(&mut fields) {
        Ok(prefix) => Ok((
            BodyStep::Took(bytes.len().saturating_sub(fields.rest().len())),
            Some(prefix),
        )),
        Err(ENDS_EARLY) if buffer.len() < MAX_PREFIX => Ok((BodyStep::all_of(bytes), None)),
        Err(malformed) => Err(malformed),
    }
}

pub(super) struct BodyReader {
    sizes: Sizes,
    mode: BodyMode,
    buffer: Vec<u8>,
    truncated: bool,
    zlib: Option<Box<Decompress>>,
    inflated: Vec<u8>,
}

#[derive(Clone, Copy)]
enum BodyMode {
    Skip,
    Keep,
    RowsPrefix(RowsKind),
    Rows,
    CompressedRows,
    /// The zlib stream has ended.
    Inflated,
}

impl BodyReader {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            mode: BodyMode::Skip,
            buffer: Vec::new(),
            truncated: false,
            zlib: None,
            inflated: Vec::new(),
        }
    }

    pub fn begin(&mut self, header: &Header) {
        self.buffer.clear();
        self.truncated = false;
        self.mode = match RowsKind::of(header.kind) {
            Some(rows) => BodyMode::RowsPrefix(rows),
            None if kind::is_passed_over(header.kind) => BodyMode::Skip,
            None => BodyMode::Keep,
        };
    }

    /// Passes over what is left of this event.
    pub fn skip(&mut self) {
        self.mode = BodyMode::Skip;
    }

    /// The body so far, of an event that is not rows.
    pub fn kept(&self) -> &[u8] {
        &self.buffer
    }

    #[inline]
    pub fn feed(
        &mut self,
        bytes: &[u8],
        origin: &Origin,
        handler: &mut impl Handler,
    ) -> Result<BodyStep, StreamError> {
        match self.mode {
            BodyMode::CompressedRows => return self.inflate_rows(bytes, origin, handler),
            _ if bytes.is_empty() => {}
            BodyMode::Skip => {}
            BodyMode::Keep => {
                let most = match origin.header.kind {
                    kind::ROWS_QUERY | kind::ANNOTATE_ROWS => KEPT_ROWS_QUERY,
                    _ => usize::MAX,
                };
                let room = most
                    .min(self.sizes.kept_event)
                    .saturating_sub(self.buffer.len());
                self.truncated |= bytes.len() > room;
                self.buffer
                    .extend_from_slice(&bytes[..bytes.len().min(room)]);
            }
            BodyMode::RowsPrefix(rows) => {
                let (progress, start) =
                    read_prefix(&mut self.buffer, bytes, |fields| rows.parse(fields))?;
                if let Some(start) = start {
                    handler.handle(origin, Event::RowsStart(start))?;
                    self.mode = if rows.compressed {
                        BodyMode::CompressedRows
                    } else {
                        BodyMode::Rows
                    };
                    if rows.compressed {
                        fresh_zlib(&mut self.zlib);
                    }
                }
                return Ok(progress);
            }
            BodyMode::Rows => handler.handle(origin, Event::RowsData(bytes))?,
            BodyMode::Inflated => {
                return Err(Malformed("bytes follow an event's compressed rows").into());
            }
        }
        Ok(BodyStep::all_of(bytes))
    }

    fn inflate_rows(
        &mut self,
        bytes: &[u8],
        origin: &Origin,
        handler: &mut impl Handler,
    ) -> Result<BodyStep, StreamError> {
        let zlib = self.zlib.as_mut().ok_or(BAD_ZLIB)?;
        self.inflated.resize(self.sizes.piece, 0);
        let (taken, made, ended) = inflate(zlib, bytes, &mut self.inflated)?;
        if ended {
            self.mode = BodyMode::Inflated;
        }
        handler.handle(origin, Event::RowsData(&self.inflated[..made]))?;
        Ok(if taken > 0 || made > 0 || ended {
            BodyStep::Took(taken)
        } else {
            BodyStep::Starved
        })
    }

    /// The body has ended.
    pub fn finish(
        &mut self,
        origin: &Origin,
        handler: &mut impl Handler,
    ) -> Result<(), StreamError> {
        let event = match self.mode {
            BodyMode::Skip => return Ok(()),
            BodyMode::Rows | BodyMode::Inflated => Event::RowsEnd,
            BodyMode::RowsPrefix(_) | BodyMode::CompressedRows => {
                return Err(Malformed("a rows event ends early").into());
            }
            BodyMode::Keep => match self.parse_kept(&origin.header)? {
                Event::Unknown if origin.header.has(Header::IGNORABLE) => return Ok(()),
                event => event,
            },
        };
        handler.handle(origin, event)
    }

    fn parse_kept(&mut self, header: &Header) -> Result<Event<'_>, Malformed> {
        let mut query = match header.kind {
            kind::QUERY | kind::QUERY_COMPRESSED => Query::parse(&self.buffer)?,
            kind::EXECUTE_LOAD_QUERY => Query::parse_execute_load(&self.buffer)?,
            kind::ROWS_QUERY | kind::ANNOTATE_ROWS => {
                // MySQL's text follows the low byte of its length.
                let start = usize::from(header.kind == kind::ROWS_QUERY);
                return Ok(Event::RowsQuery {
                    sql: self.buffer.get(start..).unwrap_or_default(),
                    is_cut: self.truncated,
                });
            }
            // Only labels make a map this large, and the table's definition has those too.
            kind::TABLE_MAP if self.truncated => {
                return table_map::without_optional_metadata(&self.buffer).map(Event::TableMap);
            }
            kind::PREVIOUS_GTIDS | kind::GTID_LIST if self.truncated => {
                return Err(Malformed("a GTID set is larger than 1 MiB"));
            }
            _ => return control::parse(header, &self.buffer),
        };
        query.truncated = self.truncated;
        query.thread_specific = header.has(Header::THREAD_SPECIFIC);
        query.server_id = header.server_id;
        query.suppresses_use = header.has(Header::SUPPRESS_USE);
        if header.kind == kind::QUERY_COMPRESSED {
            let mut fields = Fields::new(query.sql);
            skip_compression_header(&mut fields)?;
            self.inflated.resize(self.sizes.kept_event, 0);
            let (_, made, ended) = inflate(
                fresh_zlib(&mut self.zlib),
                fields.rest(),
                &mut self.inflated,
            )?;
            query.sql = &self.inflated[..made];
            query.truncated = !ended;
        }
        Ok(Event::Query(query))
    }
}

fn fresh_zlib(slot: &mut Option<Box<Decompress>>) -> &mut Decompress {
    let zlib = slot.get_or_insert_with(|| Box::new(Decompress::new(true)));
    zlib.reset(true);
    zlib
}

/// Returns how much it took, how much it made, and whether the stream has ended.
fn inflate(
    zlib: &mut Decompress,
    input: &[u8],
    output: &mut [u8],
) -> Result<(usize, usize, bool), Malformed> {
    let (taken, made) = (zlib.total_in(), zlib.total_out());
    let status = zlib
        .decompress(input, output, FlushDecompress::None)
        .map_err(|_| BAD_ZLIB)?;
    Ok((
        (zlib.total_in() - taken) as usize,
        (zlib.total_out() - made) as usize,
        status == Status::StreamEnd,
    ))
}
