//! MariaDB 12.3 cuts a large rows event into several events. This reads them as the one that they make up.
//!
//! Each fragment has the count of fragments and its own number, from one. The first also has the size
//! of the whole. Then come the next bytes of the rows event: its header and body, without a checksum.

use binspool_types::bytes::{Fields, fill};
use binspool_types::error::Malformed;

use super::body::{BodyReader, BodyStep, Sizes, read_prefix};
use super::event::{Handler, Origin};
use super::header::{HEADER_SIZE, Header};
use super::rows::RowsKind;
use crate::stream_error::StreamError;

const HAS_SIZE: u8 = 0x01;
pub(super) const OUT_OF_ORDER: Malformed =
    Malformed("a fragment of a rows event is missing or out of order");

pub(super) struct Fragments {
    prefix: Vec<u8>,
    is_in_prefix: bool,
    /// The current fragment's number. Both are zero between two rows events.
    number: u32,
    count: u32,
    /// How much of the rows event has come, and how much there is if the first fragment says.
    received: u64,
    size: Option<u64>,
    header: Vec<u8>,
    /// The first fragment's offset, with the header of the rows event.
    origin: Origin,
    body: BodyReader,
}

impl Fragments {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            prefix: Vec::new(),
            is_in_prefix: false,
            number: 0,
            count: 0,
            received: 0,
            size: None,
            header: Vec::new(),
            origin: Origin::default(),
            body: BodyReader::new(sizes),
        }
    }

    /// Where the rows event starts, while some of it is still to come.
    pub fn unfinished_since(&self) -> Option<u64> {
        (self.number > 0).then_some(self.origin.offset)
    }

    pub fn begin(&mut self, origin: &Origin) {
        self.prefix.clear();
        self.is_in_prefix = true;
        if self.number == 0 {
            self.header.clear();
            (self.origin, self.received) = (*origin, 0);
        }
    }

    pub fn feed(
        &mut self,
        bytes: &[u8],
        handler: &mut impl Handler,
    ) -> Result<BodyStep, StreamError> {
        if self.is_in_prefix {
            let (progress, prefix) = read_prefix(&mut self.prefix, bytes, parse_prefix)?;
            if let Some((count, number, size)) = prefix {
                if self.number == 0 {
                    (self.count, self.size) = (count, size);
                }
                if count != self.count
                    || number > count
                    || number.checked_sub(1) != Some(self.number)
                {
                    return Err(OUT_OF_ORDER.into());
                }
                (self.number, self.is_in_prefix) = (number, false);
            }
            return Ok(progress);
        }
        let progress = match self.header.len() {
            HEADER_SIZE => self.body.feed(bytes, &self.origin, handler)?,
            _ => self.read_header(bytes)?,
        };
        if let BodyStep::Took(count) = progress {
            self.received += count as u64;
        }
        Ok(progress)
    }

    fn read_header(&mut self, bytes: &[u8]) -> Result<BodyStep, Malformed> {
        let mut rest = bytes;
        if fill(&mut self.header, HEADER_SIZE, &mut rest) {
            self.origin.header = Header::parse(&self.header)?;
            RowsKind::of(self.origin.header.kind)
                .ok_or(Malformed("fragments hold another event than rows"))?;
            self.body.begin(&self.origin.header);
        }
        Ok(BodyStep::all_of(&bytes[..bytes.len() - rest.len()]))
    }

    /// A fragment has passed its checksum.
    pub fn finish(&mut self, handler: &mut impl Handler) -> Result<(), StreamError> {
        if !self.is_in_prefix && self.number < self.count {
            return Ok(());
        }
        let is_whole = !self.is_in_prefix
            && self.header.len() == HEADER_SIZE
            && self.size.is_none_or(|size| size == self.received);
        if !is_whole {
            return Err(
                Malformed("the fragments of a rows event do not add up to its size").into(),
            );
        }
        (self.number, self.count) = (0, 0);
        self.body.finish(&self.origin, handler)
    }
}

fn parse_prefix(fields: &mut Fields<'_>) -> Result<(u32, u32, Option<u64>), Malformed> {
    let (count, number, flags) = (fields.u32()?, fields.u32()?, fields.u8()?);
    let size = (flags & HAS_SIZE != 0).then(|| fields.u64()).transpose()?;
    Ok((count, number, size))
}
