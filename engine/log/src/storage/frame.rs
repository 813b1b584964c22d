//! A frame: 3 bytes of payload size, 1 of kind, the payload, and 4 of CRC.

use crc32fast::Hasher;

use super::{Address, Tail};

pub(super) const HEAD_SIZE: usize = 4;
pub(super) const CRC_SIZE: usize = 4;
/// A frame's worth of rows, with room for what describes them.
pub const MAX_PAYLOAD: usize = (1 << 20) + (4 << 10);
/// Set in the kind byte of each frame of a record but its last.
pub(super) const CONTINUES: u8 = 0x80;
/// From here up, a reader passes over kinds that it does not know.
const FIRST_OPTIONAL_KIND: u8 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    Begin = 1,
    /// Only format 1 wrote it: a table's name and columns, as JSON.
    Table = 2,
    Rows = 3,
    LongRow = 4,
    RowData = 5,
    Statement = 6,
    Savepoint = 7,
    Progress = 8,
    Commit = 9,
    Update = 10,
    Checkpoint = 11,
    SegmentEnd = 12,
    Columns = 13,
    /// Any kind that a later release may add without a new format version.
    Optional = FIRST_OPTIONAL_KIND as isize,
    /// The text of the statement that made the next rows.
    Query = 65,
}

impl RecordKind {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        Some(match byte & !CONTINUES {
            1 => Self::Begin,
            2 => Self::Table,
            3 => Self::Rows,
            4 => Self::LongRow,
            5 => Self::RowData,
            6 => Self::Statement,
            7 => Self::Savepoint,
            8 => Self::Progress,
            9 => Self::Commit,
            10 => Self::Update,
            11 => Self::Checkpoint,
            12 => Self::SegmentEnd,
            13 => Self::Columns,
            65 => Self::Query,
            FIRST_OPTIONAL_KIND.. => Self::Optional,
            _ => return None,
        })
    }
}

/// The CRC of a frame's head and payload. It starts from the frame's place and from the CRC before
/// it, so that a stale or misplaced frame fails.
#[inline]
pub(super) fn frame_crc(at: Tail, head_and_payload: &[u8]) -> u32 {
    let Address { segment, offset } = at.address;
    let mut crc =
        Hasher::new_with_initial(at.crc ^ offset as u32 ^ (segment as u32).reverse_bits());
    crc.update(head_and_payload);
    crc.finalize()
}
