//! Segment files and their headers.

use std::io;

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;

use super::address::{parse_segment_name, segment_name};
use super::{Address, LogFailure, LogId, SegmentIndex, block};
use crate::disk::Disk;

const MAGIC: &[u8; 8] = b"BINSPOOL";

/// The numbers of the segments that exist, rising.
pub fn segments(disk: &mut dyn Disk) -> io::Result<Vec<u64>> {
    let mut numbers: Vec<u64> = disk
        .list()?
        .iter()
        .filter_map(|name| parse_segment_name(name))
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// What a reader needs to start in a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentHeader {
    pub log_id: LogId,
    pub segment: u64,
    /// The CRC of the last frame of the segment before.
    pub previous_crc: u32,
    /// Every transaction that commits here or later has at least this number.
    pub next_txn: u64,
    /// Where the first transaction that commits here or later begins.
    pub entry: Address,
    /// The earliest segment that a reader from `entry` on may need, for prepared XA transactions.
    pub oldest_needed: u64,
    /// In seconds since 1970, by the capturing machine's clock.
    pub created: u64,
    /// The state's digest of the transactions below `next_txn`. The first release stored none.
    pub digest: Option<u64>,
    /// What has committed in the segment before. Early logs stored none.
    pub previous_index: Option<SegmentIndex>,
}

impl SegmentHeader {
    pub const SIZE: usize = block::SIZE;

    pub fn first_frame(segment: u64) -> Address {
        Address {
            segment,
            offset: Self::SIZE as u64,
        }
    }

    /// The last four bytes are the CRC that the first frame chains from.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = block::start(MAGIC, block::FORMAT_VERSION, self.log_id);
        out.extend(self.segment.to_le_bytes());
        out.extend(self.previous_crc.to_le_bytes());
        out.extend(self.next_txn.to_le_bytes());
        self.entry.put_fixed(&mut out);
        out.extend(self.oldest_needed.to_le_bytes());
        out.extend(self.created.to_le_bytes());
        out.push(self.digest.is_some().into());
        out.extend(self.digest.unwrap_or(0).to_le_bytes());
        out.push(self.previous_index.is_some().into());
        self.previous_index.inspect(|index| index.encode(&mut out));
        block::seal(out)
    }

    pub fn read(disk: &mut dyn Disk, log_id: LogId, segment: u64) -> Result<Self, LogFailure> {
        let header = Self::read_any(disk, segment)?;
        if header.log_id != log_id {
            return Err(unsound(segment, "the segment belongs to another log"));
        }
        Ok(header)
    }

    pub(super) fn read_any(disk: &mut dyn Disk, segment: u64) -> Result<Self, LogFailure> {
        match block::read(disk, &segment_name(segment), 0, MAGIC, Self::decode) {
            Ok(Some((header, _))) if header.segment == segment => Ok(header),
            Ok(Some(_)) => Err(unsound(
                segment,
                "the segment belongs to another place in the log",
            )),
            Ok(None) => Err(unsound(segment, "the header fails its checksum")),
            Err(LogFailure::Io(error)) if error.kind() == io::ErrorKind::NotFound => {
                Err(unsound(segment, "the segment is missing"))
            }
            Err(failure) => Err(failure),
        }
    }

    fn decode(log_id: LogId, mut fields: Fields<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            log_id,
            segment: fields.u64()?,
            previous_crc: fields.u32()?,
            next_txn: fields.u64()?,
            entry: Address::read_fixed(&mut fields)?,
            oldest_needed: fields.u64()?,
            created: fields.u64()?,
            digest: (fields.u8()? != 0).then_some(fields.u64()?),
            previous_index: (fields.u8()? != 0).then_some(SegmentIndex::decode(&mut fields)?),
        })
    }
}

fn unsound(segment: u64, why: &'static str) -> LogFailure {
    LogFailure::Unsound(Address { segment, offset: 0 }, Malformed(why))
}
