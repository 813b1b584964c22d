//! Checked reading of little-endian fields, and the varints of the log.

use crate::error::Malformed;

pub const ENDS_EARLY: Malformed = Malformed("a field runs past the end");

/// Reads fields off the front of a slice. No input makes it panic.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(ENDS_EARLY)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(ENDS_EARLY)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    /// An unsigned integer of `width` bytes, at most eight.
    #[inline]
    pub fn uint(&mut self, width: usize) -> Result<u64, Malformed> {
        let word = self.0.first_chunk().map(|it| u64::from_le_bytes(*it));
        let bytes = self.take(width)?;
        Ok(match word {
            Some(word) if (1..=8).contains(&width) => word & u64::MAX >> (64 - 8 * width),
            _ => little_endian(bytes),
        })
    }

    /// MySQL's length-encoded integer.
    #[inline]
    pub fn packed(&mut self) -> Result<u64, Malformed> {
        match self.u8()? {
            small @ 0..=250 => Ok(small.into()),
            252 => self.uint(2),
            253 => self.uint(3),
            254 => self.u64(),
            _ => Err(Malformed("a length-encoded integer has a bad first byte")),
        }
    }

    /// Bytes behind a length-encoded length.
    pub fn packed_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.packed()?;
        self.take(usize::try_from(length).map_err(|_| ENDS_EARLY)?)
    }

    /// An unsigned LEB128 number.
    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a varint is too long"))
    }

    /// Bytes behind a varint length.
    #[inline(always)]
    pub fn sized(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.varint()?;
        self.take(usize::try_from(length).map_err(|_| ENDS_EARLY)?)
    }
}

/// The little-endian number in up to eight bytes.
#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Bit `index` of a bitmap whose first bit is the lowest of its first byte; false past its end.
#[inline]
pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap
        .get(index / 8)
        .is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// Takes up to `limit` bytes off the front of `input`.
#[inline]
pub fn take_up_to<'a>(input: &mut &'a [u8], limit: usize) -> &'a [u8] {
    let (head, rest) = input.split_at(limit.min(input.len()));
    *input = rest;
    head
}

/// Moves bytes from `input` until `buffer` holds `size`, and says whether it does.
#[inline]
pub fn fill(buffer: &mut Vec<u8>, size: usize, input: &mut &[u8]) -> bool {
    buffer.extend_from_slice(take_up_to(input, size.saturating_sub(buffer.len())));
    buffer.len() >= size
}

/// The places of the bits that are set, from the lowest.
#[inline]
pub fn set_bits(mut bits: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros().into());
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
