//! The shape that a segment's header, the mark and a cursor share: magic, format version, log id,
//! fields, zeros, CRC. A file that is overwritten in place holds two copies, in two slots.

use std::io;

use binspool_types::bytes::Fields;
use binspool_types::error::{Error, Malformed};

use super::LogFailure;
use crate::disk::Disk;

pub const FORMAT_VERSION: u32 = 2;
pub(super) const SIZE: usize = 160;
/// Apart by a page, so that one write cannot tear both slots.
const SLOT_DISTANCE: usize = 4096;

pub type LogId = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    is_second: bool,
    /// The format version of the block that was read from it.
    pub version: u32,
}

impl Default for Slot {
    fn default() -> Self {
        Self::BOTH[0]
    }
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::new(false), Self::new(true)];

    const fn new(is_second: bool) -> Self {
        Self {
            is_second,
            version: FORMAT_VERSION,
        }
    }

    pub fn other(self) -> Self {
        Self {
            is_second: !self.is_second,
            ..self
        }
    }

    pub fn offset(self) -> u64 {
        (usize::from(self.is_second) * SLOT_DISTANCE) as u64
    }
}

pub(super) fn start(magic: &[u8; 8], version: u32, log_id: LogId) -> Vec<u8> {
    let mut out = Vec::with_capacity(SIZE);
    out.extend(magic);
    out.extend(version.to_le_bytes());
    out.extend(log_id);
    out
}

pub(super) fn seal(mut block: Vec<u8>) -> Vec<u8> {
    block.resize(SIZE - 4, 0);
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block
}

pub(super) fn both_slots(block: &[u8]) -> Vec<u8> {
    let mut contents = block.to_vec();
    contents.resize(SLOT_DISTANCE, 0);
    contents.extend(block);
    contents
}

/// What `decode` makes of the block at `offset` and its format version, or `None` if that is not sound.
pub(super) fn read<T>(
    disk: &mut dyn Disk,
    file: &str,
    offset: u64,
    magic: &[u8; 8],
    decode: impl Fn(LogId, Fields<'_>) -> Result<T, Malformed>,
) -> Result<Option<(T, u32)>, LogFailure> {
    let mut block = [0; SIZE];
    disk.read(file, offset, &mut block)?;
    let (covered, crc) = block.split_at(SIZE - 4);
    if !covered.starts_with(magic) || crc32fast::hash(covered).to_le_bytes() != crc {
        return Ok(None);
    }
    let mut fields = Fields::new(&covered[magic.len()..]);
    let Ok(version) = fields.u32() else {
        return Ok(None);
    };
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(unknown_version(version).into());
    }
    let decoded = fields.array().and_then(|log_id| decode(log_id, fields));
    Ok(decoded.ok().map(|it| (it, version)))
}

/// The sound copies, each with its slot.
pub(super) type Copies<T> = [Option<(T, Slot)>; 2];

/// Both copies, or `None` if the file does not exist.
pub(super) fn read_slots<T>(
    disk: &mut dyn Disk,
    file: &str,
    magic: &[u8; 8],
    decode: impl Fn(LogId, Fields<'_>) -> Result<T, Malformed>,
) -> Result<Option<Copies<T>>, LogFailure> {
    let mut read_slot = |slot: Slot| {
        let found = read(disk, file, slot.offset(), magic, &decode);
        found.map(|it| it.map(|(copy, version)| (copy, Slot { version, ..slot })))
    };
    let mut read_both = || Ok([read_slot(Slot::BOTH[0])?, read_slot(Slot::BOTH[1])?]);
    // A writer in another process can tear each slot in turn as it is read, so the read is tried twice.
    match read_both().and_then(|copies| {
        if copies.iter().all(Option::is_none) {
            read_both()
        } else {
            Ok(copies)
        }
    }) {
        Err(LogFailure::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        copies => copies.map(Some),
    }
}

fn unknown_version(version: u32) -> Error {
    Error::needs_person(
        format!(
            "the data directory has format version {version}, and this binspool knows versions up to {FORMAT_VERSION}"
        ),
        "Use the release that wrote it, or a later one",
    )
}
