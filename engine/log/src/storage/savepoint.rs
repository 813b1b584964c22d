//! Savepoints. A transaction may set any number, so they form a chain in the log and not a list in memory.

use serde::{Deserialize, Serialize};

use super::{Address, FrameReader, LogFailure, LogId, RecordKind, Tail};
use crate::disk::Disk;

const READ_SIZE: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Savepoint {
    pub name: String,
    /// How many changes the group holds up to here.
    pub changes: u64,
    pub previous: Option<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundSavepoint {
    pub address: Address,
    pub end: Tail,
    pub changes: u64,
}

/// Follows the chain back from `newest`.
pub(super) fn find(
    disk: &mut dyn Disk,
    log_id: LogId,
    newest: Address,
    name: &str,
) -> Result<Option<FoundSavepoint>, LogFailure> {
    let mut frames = FrameReader::new(log_id, READ_SIZE);
    let mut next = Some(newest);
    while let Some(address) = next {
        let frame = frames.expect(disk, address, RecordKind::Savepoint)?;
        let (savepoint, end): (Savepoint, _) = frames.json(disk, &frame)?;
        if savepoint.name == name {
            return Ok(Some(FoundSavepoint {
                address,
                end,
                changes: savepoint.changes,
            }));
        }
        next = savepoint.previous.filter(|&previous| previous < address);
    }
    Ok(None)
}
