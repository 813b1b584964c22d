//! Row bytes addressed by position, whether they are in memory or in the log.

use super::{Result, malformed};

const ENDS_EARLY: &str = "a value runs past the end of its row";

/// A range of a [`RowSource`]. As a cursor, it gives up fields from its front.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub len: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.start + self.len
    }

    #[inline]
    pub fn take(&mut self, len: u64) -> Result<Self> {
        let start = self.start;
        *self = self.skip(len)?;
        Ok(Self { start, len })
    }

    #[inline]
    pub fn skip(self, count: u64) -> Result<Self> {
        match self.len.checked_sub(count) {
            Some(len) => Ok(Self {
                start: self.start + count,
                len,
            }),
            None => malformed(ENDS_EARLY),
        }
    }

    /// A little-endian number of up to eight bytes.
    #[inline]
    pub fn uint(&mut self, source: &mut impl RowSource, width: u64) -> Result<u64> {
        source.little_endian(self.take(width)?)
    }

    /// MySQL's length-encoded integer.
    pub fn packed(&mut self, source: &mut impl RowSource) -> Result<u64> {
        match self.uint(source, 1)? {
            small @ 0..=250 => Ok(small),
            252 => self.uint(source, 2),
            253 => self.uint(source, 3),
            254 => self.uint(source, 8),
            _ => malformed("a length-encoded integer has a bad first byte"),
        }
    }
}

pub trait RowSource: Sized {
    fn size(&self) -> u64;

    /// Some of the bytes from `offset` on. Empty only at the end or past it.
    fn chunk(&mut self, offset: u64) -> Result<&[u8]>;

    /// Eight bytes, the first one lowest, with zeros for any past the end.
    #[inline(always)]
    fn word(&mut self, offset: u64) -> Result<u64> {
        match self.chunk(offset)?.first_chunk() {
            Some(bytes) => Ok(u64::from_le_bytes(*bytes)),
            None => self.split_word(offset),
        }
    }

    #[inline(never)]
    fn split_word(&mut self, start: u64) -> Result<u64> {
        let len = self.size().saturating_sub(start).min(8);
        let (mut word, mut shift) = (0, 0);
        self.pieces(Span { start, len }, |piece| {
            word |= crate::bytes::little_endian(piece) << shift;
            shift += 8 * piece.len();
            Ok(())
        })?;
        Ok(word)
    }

    /// The number in a span's first eight bytes or fewer.
    #[inline(always)]
    fn little_endian(&mut self, span: Span) -> Result<u64> {
        Ok(self.word(span.start)? & low_bytes(span.len))
    }

    /// The number in a span of one to eight bytes.
    #[inline(always)]
    fn big_endian(&mut self, span: Span) -> Result<u64> {
        Ok(self.word(span.start)?.swap_bytes() >> unused_bits(span.len))
    }

    /// The two's complement number in a little-endian span of one to eight bytes.
    #[inline(always)]
    fn signed(&mut self, span: Span) -> Result<i64> {
        let unused = unused_bits(span.len);
        Ok((self.word(span.start)? << unused) as i64 >> unused)
    }

    /// Hands over a span's bytes in order.
    #[inline]
    fn pieces(&mut self, mut span: Span, mut each: impl FnMut(&[u8]) -> Result) -> Result {
        while span.len > 0 {
            let chunk = self.chunk(span.start)?;
            if chunk.is_empty() {
                return malformed(ENDS_EARLY);
            }
            let piece = span.take(span.len.min(chunk.len() as u64))?;
            each(&chunk[..piece.len as usize])?;
        }
        Ok(())
    }

    /// How many bytes are equal from two offsets on. It stops looking after `enough`.
    #[inline]
    fn common_length(&mut self, left: u64, right: u64, enough: u64) -> Result<u64> {
        let end = enough.min(self.size().saturating_sub(left.max(right)));
        for at in (0..end).step_by(8) {
            let differences = self.word(left + at)? ^ self.word(right + at)?;
            if differences != 0 {
                return Ok(end.min(at + u64::from(differences.trailing_zeros() / 8)));
            }
        }
        Ok(end)
    }

    /// Copies a span. The caller bounds its length.
    fn to_vec(&mut self, span: Span) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.pieces(span, |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(bytes)
    }

    fn same(&mut self, mut left: Span, mut right: Span) -> Result<bool> {
        if left.len != right.len {
            return Ok(false);
        }
        while left.len > 0 {
            let width = left.len.min(8);
            if left.uint(self, width)? != right.uint(self, width)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl RowSource for &[u8] {
    #[inline]
    fn size(&self) -> u64 {
        self.len() as u64
    }

    #[inline(always)]
    fn chunk(&mut self, offset: u64) -> Result<&[u8]> {
        let rest = usize::try_from(offset).ok().and_then(|at| self.get(at..));
        Ok(rest.unwrap_or_default())
    }
}

/// A mask of a word's lowest `count` bytes.
#[inline(always)]
pub fn low_bytes(count: u64) -> u64 {
    if count < 8 { !(!0 << (8 * count)) } else { !0 }
}

#[inline(always)]
fn unused_bits(width: u64) -> u64 {
    width.wrapping_mul(8).wrapping_neg() % 64
}
