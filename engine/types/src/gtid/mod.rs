//! Global transaction identifiers of both flavors.

mod set;

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};
pub use set::GtidSet;

/// The identifier of one transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gtid {
    MySql {
        source: GtidSource,
        number: u64,
    },
    MariaDb {
        domain: u32,
        server_id: u32,
        sequence: u64,
    },
}

impl Gtid {
    /// MariaDB's replication domain.
    pub fn domain(&self) -> Option<u32> {
        match self {
            Self::MariaDb { domain, .. } => Some(*domain),
            Self::MySql { .. } => None,
        }
    }

    pub fn number(&self) -> u64 {
        let (Self::MySql { number, .. }
        | Self::MariaDb {
            sequence: number, ..
        }) = self;
        *number
    }
}

/// What MySQL numbers transactions within: a server's UUID and a tag, which is usually empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GtidSource {
    pub uuid: [u8; 16],
    pub tag: String,
}

impl Ord for GtidSource {
    /// Byte by byte, since `memcmp` is slow on the dangling pointer of an empty tag, and this runs for each transaction.
    fn cmp(&self, other: &Self) -> Ordering {
        self.uuid
            .cmp(&other.uuid)
            .then_with(|| self.tag.bytes().cmp(other.tag.bytes()))
    }
}

impl PartialOrd for GtidSource {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Writes a UUID in its usual form.
pub fn write_uuid(out: &mut impl fmt::Write, uuid: &[u8; 16]) -> fmt::Result {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut text = [b'-'; 36];
    let mut at = 0;
    for (index, byte) in uuid.iter().enumerate() {
        at += usize::from(matches!(index, 4 | 6 | 8 | 10));
        text[at] = DIGITS[usize::from(byte >> 4)];
        text[at + 1] = DIGITS[usize::from(byte & 15)];
        at += 2;
    }
    out.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql { source, number } => {
                write_uuid(f, &source.uuid)?;
                if !source.tag.is_empty() {
                    write!(f, ":{}", source.tag)?;
                }
                write!(f, ":{number}")
            }
            Self::MariaDb {
                domain,
                server_id,
                sequence,
            } => write!(f, "{domain}-{server_id}-{sequence}"),
        }
    }
}
