//! Positions in a server's binlog.

use std::cmp::Ordering;
use std::fmt;

use binspool_types::gtid::{Gtid, GtidSet};
use serde::{Deserialize, Serialize};

use crate::signature::Signature;

/// Where the first event of every binlog file starts.
pub const FIRST_EVENT: u64 = 4;
/// An encrypted file's size counts a header that its positions do not.
pub const ENCRYPTION_HEADER: u64 = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub file: String,
    pub offset: u64,
}

impl Position {
    /// Whether `offset` in `file` is this position or a later one.
    pub fn is_reached_at(&self, file: &str, offset: u64) -> bool {
        compare_files(file, &self.file)
            .then(offset.cmp(&self.offset))
            .is_ge()
    }

    /// A heartbeat has 32 bits of its position, so past 4 GiB a higher one may be earlier.
    pub fn is_reached_by_heartbeat(&self, file: &str, offset: u32) -> bool {
        let order = compare_files(file, &self.file);
        order.is_gt()
            || order.is_eq() && (offset == self.offset as u32 || u64::from(offset) > self.offset)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// Orders binlog files by their number, which outgrows its zero padding after 999999.
pub fn compare_files(left: &str, right: &str) -> Ordering {
    // This runs for each transaction, and nearly always only the six padded digits can differ.
    match [left, right].map(|name| name.as_bytes().split_last_chunk::<6>()) {
        [Some((stem, left)), Some((other, right))] if stem == other => left.iter().cmp(right),
        _ => file_number(left).cmp(&file_number(right)),
    }
}

pub fn file_number(name: &str) -> Option<u64> {
    name.rsplit_once('.')?.1.parse().ok()
}

/// How far a log has read its source, with all that it takes to go on from there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceCursor {
    /// MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub server: String,
    pub file: String,
    /// When the file was created, which tells it from another of the same name.
    pub file_created: Option<u32>,
    pub place: EventBoundary,
    pub gtids: GtidSet,
    /// Whether `gtids` alone says what has been read. An anonymous transaction ends that.
    pub gtids_suffice: bool,
    /// Before this position, the server may hold transactions that the log already has.
    pub overlap_until: Option<Position>,
    /// A Galera node's host and port. The nodes of a cluster usually share one `server_id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The domains of `gtids` that the server's binlog no longer lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted_domains: Vec<u32>,
    /// What another server's binlog is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_signed: Option<SignedTransaction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedTransaction {
    pub gtid: Gtid,
    /// On MariaDB, the transaction before it in its domain.
    pub previous: Option<Gtid>,
    pub signature: Signature,
}

impl SourceCursor {
    /// A cursor that knows no GTID yet.
    pub fn at(server: String, position: &Position) -> Self {
        Self {
            server,
            file: position.file.clone(),
            file_created: None,
            place: EventBoundary::at(position.offset),
            gtids: GtidSet::default(),
            gtids_suffice: false,
            overlap_until: None,
            node: None,
            deleted_domains: Vec::new(),
            last_signed: None,
        }
    }

    #[inline]
    pub fn add_transaction(&mut self, gtid: Gtid, signature: Option<Signature>) {
        let domain = gtid.domain();
        let previous = domain.and_then(|domain| self.gtids.latest_in(domain));
        let is_made_anew = domain.is_some_and(|domain| self.deleted_domains.contains(&domain));
        self.deleted_domains
            .retain(|&deleted| Some(deleted) != domain);
        self.gtids.insert(&gtid);
        if let Some(signature) = signature {
            let previous = previous.filter(|_| !is_made_anew);
            self.last_signed = Some(SignedTransaction {
                gtid,
                previous,
                signature,
            });
        }
    }

    pub fn position(&self) -> Position {
        Position {
            file: self.file.clone(),
            offset: self.place.offset,
        }
    }
}

/// A boundary between two events of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventBoundary {
    pub offset: u64,
    /// The event that ends here, if it was read.
    pub after: Option<Fingerprint>,
    /// The start of the latest event that a dump can ask for: its position field has 32 bits.
    pub seekable: u32,
}

impl EventBoundary {
    /// A boundary of which nothing else is known.
    pub fn at(offset: u64) -> Self {
        Self {
            offset,
            after: None,
            seekable: u32::try_from(offset).unwrap_or(FIRST_EVENT as u32),
        }
    }

    /// Moves past the event that starts at `start`.
    pub fn pass(&mut self, start: u64, event: Fingerprint) {
        self.offset = start.saturating_add(event.size.into());
        self.after = Some(event);
        self.seekable = u32::try_from(start).unwrap_or(self.seekable);
    }
}

/// Identifies an event, so that a new dump can be checked against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub kind: u8,
    pub size: u32,
    pub timestamp: u32,
    pub crc: u32,
}

/// A place in the binlog, as `--from` and `--until` name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    Position(Position),
    /// After every transaction of the set.
    Gtids(GtidSet),
}

impl Point {
    /// `words` lists what else the option accepts, for the error.
    pub fn parse(text: &str, words: &str) -> Result<Self, String> {
        let expected =
            || format!("expected {words}, FILE:POS (such as binlog.000007:4) or gtid:SET");
        let (head, rest) = text.split_once(':').ok_or_else(expected)?;
        if head.eq_ignore_ascii_case("gtid") {
            return rest
                .parse()
                .map(Self::Gtids)
                .map_err(|malformed| malformed.to_string());
        }
        let (file, offset) = text
            .rsplit_once(':')
            .filter(|(file, _)| file_number(file).is_some())
            .ok_or_else(expected)?;
        let offset: u64 = offset.trim().parse().map_err(|_| expected())?;
        Ok(Self::Position(Position {
            file: file.to_owned(),
            offset: offset.max(FIRST_EVENT),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_ordered_by_their_number() {
        let names = [
            "b.9",
            "b.000010",
            "b.000099",
            "a.000100",
            "b.999999",
            "b.1000000",
            "b.2000000",
        ];
        for (index, left) in names.iter().enumerate() {
            for (other, right) in names.iter().enumerate() {
                assert_eq!(
                    compare_files(left, right),
                    index.cmp(&other),
                    "{left} {right}"
                );
            }
        }
    }
}
