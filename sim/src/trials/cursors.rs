//! Saves a cursor again and again on a disk whose writes fail. It must never be damaged, or go back.

use binspool_log::storage::{Cursor, CursorOwner};

use crate::aim::Side;
use crate::disk::{DiskFaults, FaultyDisk};
use crate::rng::Rng;
use crate::verdict::{Invariant, Verdict};

const LOG_ID: [u8; 16] = [1; 16];
const SAVES: u64 = 100;

pub fn check(rng: &mut Rng) -> Verdict {
    let faults = DiskFaults {
        failed_write: 2,
        ..DiskFaults::default()
    };
    let mut disk = FaultyDisk::new(rng.fork(), faults, Side::Trial);
    let owner = CursorOwner::Consumer("c".into());
    let mut cursor = Cursor::open(&mut disk.directory, LOG_ID, owner).expect("it has no faults");
    for next_txn in 1..=SAVES {
        let _ = cursor.save(&mut disk, next_txn);
        let mut later = disk.directory.clone();
        later.lose_power(rng);
        let found = Cursor::list(&mut later, LOG_ID).unwrap_or_default();
        if !matches!(found[..], [(_, Some(txn))] if txn >= cursor.next_txn) {
            return Err(Invariant::Durability.broken(format!(
                "a cursor was saved at txn {}, and failed saves leave {found:?}",
                cursor.next_txn
            )));
        }
    }
    Ok(())
}
