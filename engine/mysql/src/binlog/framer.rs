//! Cuts a stream of bytes into header, body and checksum, computing the CRC on the way.

use binspool_types::bytes::fill;
use binspool_types::error::Malformed;
use crc32fast::Hasher;

use super::header::{CHECKSUM_SIZE, HEADER_SIZE, Header, kind};

#[derive(Debug, Default)]
pub(super) struct Framer {
    phase: FramerPhase,
    /// A header or a checksum that is arriving in pieces.
    partial: Vec<u8>,
    body_left: usize,
    checksum_size: usize,
    crc: Hasher,
    /// The whole event was at hand, so one call has computed its CRC.
    crc_is_complete: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum FramerPhase {
    #[default]
    Header,
    Body,
    Checksum,
}

impl Framer {
    pub fn phase(&self) -> FramerPhase {
        self.phase
    }

    pub fn body_left(&self) -> usize {
        self.body_left
    }

    pub fn is_between_events(&self) -> bool {
        self.phase == FramerPhase::Header && self.partial.is_empty()
    }

    /// A format description says itself whether it has a checksum, so that stays in its body.
    #[inline]
    pub fn read_header(
        &mut self,
        input: &mut &[u8],
        checksums: bool,
    ) -> Result<Option<Header>, Malformed> {
        let event = if self.partial.is_empty() { *input } else { &[] };
        let Some(bytes) = self.gather::<HEADER_SIZE>(input) else {
            return Ok(None);
        };
        let header = Header::parse(&bytes)?;
        self.checksum_size = if checksums && header.kind != kind::FORMAT_DESCRIPTION {
            CHECKSUM_SIZE
        } else {
            0
        };
        self.body_left = (header.size as usize)
            .checked_sub(HEADER_SIZE + self.checksum_size)
            .ok_or(Malformed("an event is shorter than its header"))?;
        let whole = event.get(..HEADER_SIZE + self.body_left);
        self.crc_is_complete = whole.is_some();
        self.crc.reset();
        self.crc.update(whole.unwrap_or(&bytes));
        self.phase = FramerPhase::Body;
        Ok(Some(header))
    }

    /// The part of the body that `input` starts with, at most `limit` bytes of it.
    #[inline]
    pub fn body<'a>(&self, input: &'a [u8], limit: usize) -> &'a [u8] {
        &input[..input.len().min(self.body_left).min(limit)]
    }

    #[inline]
    pub fn consume(&mut self, input: &mut &[u8], count: usize) {
        let (used, rest) = input.split_at(count);
        if !self.crc_is_complete {
            self.crc.update(used);
        }
        self.body_left -= count;
        *input = rest;
    }

    /// Goes on to the checksum if the body is used up, and says whether it was.
    pub fn end_body(&mut self) -> bool {
        if self.body_left == 0 {
            self.phase = FramerPhase::Checksum;
        }
        self.body_left == 0
    }

    /// The event's CRC, once it has been compared with the server's.
    #[inline]
    pub fn read_checksum(&mut self, input: &mut &[u8]) -> Result<Option<u32>, Malformed> {
        let crc = self.crc.clone().finalize();
        if self.checksum_size != 0 {
            match self.gather::<CHECKSUM_SIZE>(input).map(u32::from_le_bytes) {
                None => return Ok(None),
                Some(sent) if sent == crc => {}
                Some(_) => return Err(Malformed("an event fails its checksum")),
            }
        }
        self.phase = FramerPhase::Header;
        Ok(Some(crc))
    }

    /// The next `N` bytes, once all have come.
    #[inline]
    fn gather<const N: usize>(&mut self, input: &mut &[u8]) -> Option<[u8; N]> {
        if self.partial.is_empty()
            && let Some((bytes, rest)) = input.split_first_chunk()
        {
            *input = rest;
            return Some(*bytes);
        }
        fill(&mut self.partial, N, input);
        let bytes = *self.partial.first_chunk()?;
        self.partial.clear();
        Some(bytes)
    }
}
