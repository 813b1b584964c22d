//! Addresses in the log, and the names of its segments.

use std::fmt;

use binspool_types::bytes::{Fields, put_varint};
use binspool_types::error::Malformed;
use serde::{Deserialize, Serialize};

const EXTENSION: &str = ".seg";
const NAME_DIGITS: usize = 12;

pub fn segment_name(segment: u64) -> String {
    format!("{segment:0NAME_DIGITS$}{EXTENSION}")
}

pub(super) fn parse_segment_name(name: &str) -> Option<u64> {
    let digits = name
        .strip_suffix(EXTENSION)
        .filter(|digits| digits.len() == NAME_DIGITS)?;
    digits
        .bytes()
        .all(|digit| digit.is_ascii_digit())
        .then(|| digits.parse().ok())?
}

/// A byte of a segment. Segments count from 1, so the default comes before every frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub segment: u64,
    pub offset: u64,
}

impl Address {
    pub fn plus(self, bytes: u64) -> Self {
        Self {
            segment: self.segment,
            offset: self.offset.saturating_add(bytes),
        }
    }

    pub(super) fn put_varints(self, out: &mut Vec<u8>) {
        put_varint(out, self.segment);
        put_varint(out, self.offset);
    }

    #[inline(always)]
    pub(super) fn read_varints(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            segment: fields.varint()?,
            offset: fields.varint()?,
        })
    }

    pub(super) fn put_fixed(self, out: &mut Vec<u8>) {
        out.extend(self.segment.to_le_bytes());
        out.extend(self.offset.to_le_bytes());
    }

    pub(super) fn read_fixed(fields: &mut Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            segment: fields.u64()?,
            offset: fields.u64()?,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} offset {}", segment_name(self.segment), self.offset)
    }
}

/// A place where the log can go on: the next frame's address, and the CRC that it chains from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tail {
    pub address: Address,
    pub crc: u32,
}
