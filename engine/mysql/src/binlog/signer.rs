//! Makes a transaction's signature from one of its rows events.

use binspool_types::server::ServerVersion;
use crc32fast::Hasher;

use super::RowsStart;
use crate::signature::{Signature, digest, name_digest};

const ROW_BYTES: usize = 64;

/// Makes the signature of one rows event, as its bytes come.
pub struct RowsSigner {
    signature: Signature,
    row: Option<Hasher>,
    left: usize,
}

impl RowsSigner {
    /// `columns` is the table map after the names. Without it, no value goes into the signature.
    pub fn new(
        time: u32,
        table: &str,
        columns: Option<&[u8]>,
        rows: &RowsStart<'_>,
        version: ServerVersion,
    ) -> Self {
        let mut signature = Signature {
            table: name_digest(table),
            ..Signature::of_statement(time)
        };
        if let Some(columns) = columns {
            let mut layout = Hasher::new_with_initial(version.number << 8 | rows.op as u32);
            layout.update(columns);
            for bitmap in [rows.first_columns, rows.second_columns] {
                if let Some((last, whole)) = bitmap.split_last() {
                    // A source and its replica fill the bits past the last column differently.
                    let spare = rows.column_count.wrapping_neg() % 8;
                    layout.update(whole);
                    layout.update(&[last << spare]);
                }
            }
            signature.layout = digest(layout.finalize());
        }
        Self {
            signature,
            row: columns.map(|_| Hasher::new()),
            left: ROW_BYTES,
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(row) = self.row.as_mut().filter(|_| self.left > 0) {
            let taken = bytes.len().min(self.left);
            row.update(&bytes[..taken]);
            self.left -= taken;
        }
    }

    /// Whether more bytes would change nothing.
    pub fn is_complete(&self) -> bool {
        self.row.is_none() || self.left == 0
    }

    pub fn signature(&self) -> Signature {
        Signature {
            row: self.row.clone().map_or(0, |row| digest(row.finalize())),
            ..self.signature
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use binspool_types::row::RowOp;

    fn sign(bitmap: u8, row: &[u8]) -> Signature {
        let start = RowsStart {
            op: RowOp::Insert,
            table_id: 1,
            ends_statement: true,
            skips_cascades: false,
            skips_foreign_keys: false,
            column_count: 3,
            first_columns: &[bitmap],
            second_columns: &[],
        };
        let version = ServerVersion::parse("10.4.20-MariaDB");
        let mut signer = RowsSigner::new(7, "t", Some(b"map"), &start, version);
        signer.push(row);
        signer.signature()
    }

    #[test]
    fn rows_are_compared_wherever_the_same_columns_are_present() {
        let ours = sign(0xff, b"ours");
        assert!(ours.matches(&sign(0b111, b"ours"), true));
        assert!(!ours.matches(&sign(0b111, b"theirs"), true));
        assert!(ours.matches(&sign(0b011, b"fewer columns"), true));
    }
}
