//! What tells a transaction from another that was given the same GTID, on any server of a topology.
//!
//! A replica logs what it applies under the origin's time, but with its own offsets, table ids and
//! checksums. So a signature holds only the time of one change, its table, and the start of its rows.

use serde::{Deserialize, Serialize};

/// A digest of zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// When the statement began, in seconds since 1970.
    pub time: u32,
    /// A digest of the table's name, without its database, which a replica may rename. None for DDL.
    pub table: u16,
    /// A digest of all that decides how the rows are encoded.
    pub layout: u16,
    /// A digest of the first bytes of the rows. None unless all their columns are captured.
    pub row: u16,
}

impl Signature {
    pub fn of_statement(time: u32) -> Self {
        Self {
            time,
            ..Self::default()
        }
    }

    pub fn is_of_statement(&self) -> bool {
        self.table == 0
    }

    pub fn may_be_of(&self, table: &str) -> bool {
        self.table == name_digest(table)
    }

    /// Whether `other`, which another server has logged, can be of the same change.
    pub fn matches(&self, other: &Self, compares_time: bool) -> bool {
        self.table == other.table
            && (!compares_time || self.time == other.time)
            && (!self.compares_rows_with(other) || self.row == other.row)
    }

    pub fn compares_rows_with(&self, other: &Self) -> bool {
        self.row != 0 && self.layout == other.layout
    }
}

pub(crate) fn digest(crc: u32) -> u16 {
    (crc as u16).max(1)
}

/// Ignores the case of ASCII letters, as a replica with `lower_case_table_names` does.
pub(crate) fn name_digest(name: &str) -> u16 {
    let bytes = name
        .bytes()
        .map(|byte| u32::from(byte.to_ascii_lowercase()));
    digest(bytes.fold(0, |sum: u32, byte| sum.wrapping_mul(31).wrapping_add(byte)))
}
