//! MySQL's compressed transactions: one event whose body is a zstd stream of events.

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;
use zstd::stream::raw::{Decoder, Operation};

use super::body::{BodyReader, BodyStep, Sizes, read_prefix};
use super::event::{Handler, Origin};
use super::framer::{Framer, FramerPhase};
use super::header::kind;
use crate::stream_error::StreamError;

const BAD_ZSTD: Malformed =
    Malformed("a compressed transaction does not decompress, or needs a window over 128 MiB");
const ALGORITHM_FIELD: u64 = 2;

#[derive(Clone, Copy)]
enum Algorithm {
    Zstd,
    Stored,
}

pub(super) struct Payload {
    prefix: Vec<u8>,
    algorithm: Option<Algorithm>,
    zstd: Decoder<'static>,
    output: Vec<u8>,
    unread: std::ops::Range<usize>,
    framer: Framer,
    body: BodyReader,
    origin: Origin,
}

impl Payload {
    pub fn new(sizes: Sizes) -> Result<Self, Malformed> {
        Ok(Self {
            prefix: Vec::new(),
            algorithm: None,
            zstd: Decoder::new().map_err(|_| BAD_ZSTD)?,
            output: vec![0; sizes.piece],
            unread: 0..0,
            framer: Framer::default(),
            body: BodyReader::new(sizes),
            origin: Origin::default(),
        })
    }

    pub fn begin(&mut self, origin: &Origin) -> Result<(), Malformed> {
        self.prefix.clear();
        self.algorithm = None;
        self.origin = *origin;
        self.zstd.reinit().map_err(|_| BAD_ZSTD)
    }

    /// Does one bounded step, so that a little input which holds much cannot outrun the handler.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        handler: &mut impl Handler,
    ) -> Result<BodyStep, StreamError> {
        let Some(algorithm) = self.algorithm else {
            let (progress, algorithm) = read_prefix(&mut self.prefix, bytes, parse_prefix)?;
            self.algorithm = algorithm;
            return Ok(progress);
        };
        if self.step_inner(handler)? {
            return Ok(BodyStep::Took(0));
        }
        let (taken, made) = match algorithm {
            Algorithm::Zstd => {
                // With no input this drains what zstd holds. Sixteen idle calls in a row are an error
                // to it, so no caller may poll a starved stream.
                let status = self
                    .zstd
                    .run_on_buffers(bytes, &mut self.output)
                    .map_err(|_| BAD_ZSTD)?;
                (status.bytes_read, status.bytes_written)
            }
            Algorithm::Stored => {
                let count = bytes.len().min(self.output.len());
                self.output[..count].copy_from_slice(&bytes[..count]);
                (count, count)
            }
        };
        self.unread = 0..made;
        Ok(if taken > 0 || made > 0 {
            BodyStep::Took(taken)
        } else {
            BodyStep::Starved
        })
    }

    pub fn finish(&self) -> Result<(), Malformed> {
        let is_whole = self.algorithm.is_some() && self.framer.is_between_events();
        is_whole
            .then_some(())
            .ok_or(Malformed("a compressed transaction ends inside an event"))
    }

    /// Returns whether there was anything to do.
    fn step_inner(&mut self, handler: &mut impl Handler) -> Result<bool, StreamError> {
        let mut input = &self.output[self.unread.clone()];
        let progressed = match self.framer.phase() {
            FramerPhase::Header => match self.framer.read_header(&mut input, false)? {
                Some(header)
                    if header.kind == kind::TRANSACTION_PAYLOAD
                        || kind::is_between_transactions(header.kind) =>
                {
                    return Err(Malformed(
                        "a compressed transaction holds an event that cannot be part of one",
                    )
                    .into());
                }
                Some(header) => {
                    self.origin.header = header;
                    self.body.begin(&header);
                    true
                }
                None => false,
            },
            FramerPhase::Body => {
                match self
                    .body
                    .feed(self.framer.body(input, usize::MAX), &self.origin, handler)?
                {
                    BodyStep::Took(count) => {
                        self.framer.consume(&mut input, count);
                        true
                    }
                    BodyStep::Starved => self.framer.end_body(),
                }
            }
            FramerPhase::Checksum => {
                self.framer.read_checksum(&mut input)?;
                self.body.finish(&self.origin, handler)?;
                true
            }
        };
        self.unread.start = self.unread.end - input.len();
        Ok(progressed)
    }
}

/// Fields of id, size and value, up to an id of zero.
fn parse_prefix(fields: &mut Fields<'_>) -> Result<Algorithm, Malformed> {
    let mut algorithm = Algorithm::Zstd;
    while let id @ 1.. = fields.packed()? {
        let value = fields.packed_bytes()?;
        if id == ALGORITHM_FIELD {
            algorithm = match Fields::new(value).packed() {
                Ok(0) => Algorithm::Zstd,
                Ok(255) => Algorithm::Stored,
                _ => {
                    return Err(Malformed(
                        "a compressed transaction names an unknown algorithm",
                    ));
                }
            };
        }
    }
    Ok(algorithm)
}
