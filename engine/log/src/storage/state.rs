//! All that capture knows between two transactions. A checkpoint stores it whole; commits and updates change it.

use binspool_mysql::position::SourceCursor;
use binspool_mysql::schema::Catalog;
use binspool_types::gtid::Gtid;
use binspool_types::serde_util::is_default;
use serde::{Deserialize, Serialize};

use super::{Commit, Copies, PreparedSet, Update};

/// A reader that needs no definitions passes over them, with `IgnoredAny` for `C`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogState<C = Catalog> {
    pub last_txn: u64,
    pub total_changes: u64,
    /// A digest of which transactions got which numbers, so that a history fetched again can be compared.
    pub digest: u64,
    /// The source's time at the last commit, in seconds since 1970.
    pub timestamp: u32,
    /// `None` until the log has begun.
    pub source: Option<SourceCursor>,
    pub prepared: PreparedSet,
    /// The CRC of the last `--schema` file taken in. A file describes one moment, so it is applied only once.
    pub schema_file: Option<u32>,
    pub catalog: C,
    #[serde(default, skip_serializing_if = "is_default")]
    pub copies: Copies,
    /// The newest transaction that a snapshot made. No server can send it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_copy_txn: u64,
}

impl<C> LogState<C> {
    /// The same state with an empty catalog.
    pub fn without_catalog(self) -> LogState {
        LogState {
            last_txn: self.last_txn,
            total_changes: self.total_changes,
            digest: self.digest,
            timestamp: self.timestamp,
            source: self.source,
            prepared: self.prepared,
            schema_file: self.schema_file,
            catalog: Catalog::default(),
            copies: self.copies,
            last_copy_txn: self.last_copy_txn,
        }
    }
}

impl LogState {
    /// Takes in the commit's number, and adds it to the digest.
    #[inline]
    pub fn count(&mut self, commit: &Commit) {
        if commit.txn != 0 {
            const PRIME: u64 = 0x100_0000_01b3;
            let place = commit.place.offset ^ u64::from(commit.effects.copy_digest) << 32;
            let identity = commit.gtid.as_ref().map_or(place, Gtid::number);
            let numbers = [commit.txn, commit.total_changes, identity];
            self.digest = numbers.into_iter().fold(self.digest, |digest, number| {
                (digest ^ number).wrapping_mul(PRIME)
            });
            self.last_txn = commit.txn;
        }
    }

    pub fn apply_commit(&mut self, commit: Commit) {
        self.count(&commit);
        self.total_changes = commit.total_changes;
        if commit.effects.is_copy {
            self.last_copy_txn = self.last_copy_txn.max(commit.txn);
        } else {
            self.timestamp = commit.timestamp;
        }
        if let Some(source) = &mut self.source {
            source.place = commit.place;
            if !commit.repeated {
                source.gtids_suffice = commit.gtid.is_some();
                if let Some(gtid) = commit.gtid {
                    source.add_transaction(gtid, commit.signature);
                }
            }
        }
        let effects = commit.effects;
        for change in effects.schema {
            self.catalog.apply(change);
        }
        for change in effects.copies {
            self.copies.apply(change);
        }
        if let Some(id) = &effects.resolves {
            self.prepared.remove(id);
        }
        if let Some(prepared) = effects.prepares {
            self.prepared.insert(prepared);
        }
    }

    pub fn apply_update(&mut self, update: Update) {
        self.source = Some(update.source);
        self.schema_file = update.schema_file.or(self.schema_file);
        for change in update.schema {
            self.catalog.apply(change);
        }
        self.catalog.set_tables(update.tables);
    }

    pub fn next_txn(&self) -> u64 {
        self.last_txn.saturating_add(1)
    }
}
