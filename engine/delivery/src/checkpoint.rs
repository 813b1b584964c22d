//! What a target stores beside its data. Every later release must read it, and unknown keys are ignored.

use std::collections::BTreeSet;

use binspool_log::storage::{LogId, Wanted};
use binspool_mysql::position::{Position, SourceCursor};
use binspool_types::change::Transaction;
use binspool_types::error::Error;
use binspool_types::filter::Filter;
use binspool_types::gtid::{GtidSet, write_uuid};
use binspool_types::row::TableName;
use binspool_types::serde_util::is_default;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;
/// Starts the name of a snapshot's transaction, which no other log has.
const COPY: &str = "copy";

/// The target holds every transaction below `txn`, and of that one the changes below `index`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    /// Random for each process, so that one which has been replaced can tell.
    pub writer: String,
    pub log: String,
    pub epoch: u32,
    /// Zero if the target holds no transaction.
    pub txn: u64,
    pub index: u64,
    /// Names the transaction that is held in part, as another log would know it.
    pub open: Option<String>,
    /// The log's digest of the transactions below `txn`.
    pub digest: Option<u64>,
    /// A digest of the filters. Under others, `index` would count other changes.
    pub filters: u32,
    /// Where the source stood before `txn`. `None` if retention had deleted the records that tell.
    pub source: Option<SourcePoint>,
    /// Where a new log must start: the same, or before the oldest prepared XA transaction.
    pub restart: Option<SourcePoint>,
    /// How many tables snapshots had copied before `txn`.
    pub copied: u64,
    /// The first of the tables whose copy was under way or asked for, and whether there were more.
    pub copying: Vec<TableName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_copying_more: bool,
    /// The digest of the `--snapshot` filter whose tables the target has all had, or are listed here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot_done: Option<u32>,
    /// The target has had those tables from another log, so this log's first copies are passed over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits_snapshot: bool,
    /// The copy between whose markers the target stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub copy: Option<OpenCopy>,
    /// What the target lacks, and the log was not yet known to have been asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wanted: Vec<Wanted>,
    /// The sink's own `exclude` patterns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excluded: Vec<String>,
    /// The sink's own `include` patterns, and its rules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub included: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<(String, u32)>,
    /// The name that the config file gives the sink.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sink: Option<String>,
    /// The target may also hold uncommitted changes with this `txn`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ahead: Option<u64>,
    /// How many `undo` markers the target holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undos: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenCopy {
    pub table: TableName,
    /// The sink's own value for telling the copy's rows from older ones.
    pub mark: u64,
}

/// A place between two of the source's transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourcePoint {
    pub server: String,
    #[serde(flatten)]
    pub position: Position,
    /// `None` if not every transaction has a GTID.
    pub gtids: Option<GtidSet>,
}

impl Checkpoint {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("text and numbers are always JSON")
    }

    pub fn decode(json: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_slice(json).map_err(|_| Self::unreadable())? {
            Versioned { version: VERSION } => {
                serde_json::from_slice(json).map_err(|_| Self::unreadable())
            }
            Versioned { version } => Err(Error::needs_person(
                format!("its checkpoint has version {version}, and this release reads {VERSION}"),
                "Use the release of binspool that wrote it, or a later one",
            )),
        }
    }

    pub fn unreadable() -> Error {
        Error::needs_person("its checkpoint is damaged", START_OVER)
    }

    /// False also if the two do not number changes alike, or if `other` has no number yet.
    pub(crate) fn is_past(&self, other: &Self) -> bool {
        other.txn != 0
            && (&self.log, self.epoch) == (&other.log, other.epoch)
            && (self.txn, self.index) > (other.txn, other.index)
    }

    /// Whether this is past a statement that may be half done at `other`. A repair can give that statement a higher number.
    pub fn is_past_statement_at(&self, other: &Self) -> bool {
        let is_at_same_place = (self.source.as_ref().zip(other.source.as_ref()))
            .is_some_and(|(own, earlier)| earlier.covers(own));
        self.is_past(other) && (self.open.is_some() || !is_at_same_place)
    }

    /// Whether a session's first checkpoint leaves a gap after this one, so that no half-done change is taken up again.
    pub fn is_given_up_for(&self, claim: &Self) -> bool {
        claim.txn == 0 && (claim.log != self.log || self.txn != 0)
    }

    /// Names or patterns of the first tables that are not whole.
    pub fn filling(&self) -> Vec<String> {
        const MOST: usize = 100;
        let tables = self
            .copying
            .iter()
            .chain(self.wanted.iter().flat_map(|it| &it.tables))
            .map(TableName::to_string);
        let patterns = self.wanted.iter().flat_map(|it| {
            it.patterns
                .iter()
                .cloned()
                .chain(it.snapshot.then(|| "*.*".to_owned()))
        });
        patterns
            .chain(tables)
            .take(MOST)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The tables that the sink gets, of those that are captured.
    pub fn filter(&self) -> Result<Filter, Error> {
        Filter::everything()
            .within("include", &self.included)?
            .without("exclude", &self.excluded)
    }

    /// The filters and rules as text. If these differ, the same statement may lead to other DDL on the target.
    pub fn selection(&self) -> Vec<String> {
        let included = self.included.iter().map(|it| format!("include {it}"));
        let rules = self
            .rules
            .iter()
            .map(|(pattern, digest)| format!("rule {pattern} {digest}"));
        self.excluded
            .iter()
            .cloned()
            .chain(included)
            .chain(rules)
            .collect()
    }

    pub fn is_of(&self, log_id: LogId) -> bool {
        self.log == hex(log_id)
    }
}

/// The remedy when a target and its checkpoint are of no more use.
pub const START_OVER: &str = "Start the sink over: empty the target, remove its checkpoint, \
    run `binspool consumers --remove` for it, and start with --snapshot";

pub(super) fn hex(id: [u8; 16]) -> String {
    let mut text = String::new();
    write_uuid(&mut text, &id).expect("a string takes any text");
    text
}

pub(super) fn identity(transaction: &Transaction) -> String {
    match &transaction.gtid {
        _ if transaction.copy_digest != 0 => format!("{COPY}:{:08x}", transaction.copy_digest),
        _ if transaction.is_copy => COPY.to_owned(),
        Some(gtid) => gtid.to_string(),
        None => format!("{}:{}", transaction.file, transaction.begin_position),
    }
}

pub(super) fn names_copy(identity: &str) -> bool {
    identity.split(':').next() == Some(COPY)
}

impl SourcePoint {
    /// Whether all that lies before `other` is known to lie before this too.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.gtids, &other.gtids) {
            (Some(own), Some(others)) => own.covers(others),
            _ => {
                let Position { file, offset } = &self.position;
                self.server == other.server && other.position.is_reached_at(file, *offset)
            }
        }
    }
}

impl From<&SourceCursor> for SourcePoint {
    fn from(cursor: &SourceCursor) -> Self {
        Self {
            server: cursor.server.clone(),
            position: cursor.position(),
            gtids: cursor.gtids_suffice.then(|| cursor.gtids.clone()),
        }
    }
}

impl std::fmt::Display for SourcePoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.gtids {
            Some(gtids) if !gtids.is_empty() => write!(f, "gtid:{gtids}"),
            _ => self.position.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_RELEASE: &str = r#"{"version":1,"writer":"w","log":"l","epoch":2,"txn":17,"index":3,"open":"0-1-43","digest":18446744073709551615,"filters":9,"source":{"server":"1","file":"binlog.000007","offset":1234,"gtids":"0-1-42"},"restart":null,"copied":4,"copying":[{"db":"d","table":"t"}]}"#;

    #[test]
    fn the_first_release_is_read_and_written_as_it_was() {
        let checkpoint = Checkpoint::decode(FIRST_RELEASE.as_bytes()).unwrap();
        assert_eq!((checkpoint.txn, checkpoint.index), (17, 3));
        assert_eq!(checkpoint.encode(), FIRST_RELEASE);
        let extended = FIRST_RELEASE.replacen('{', r#"{"later":[],"#, 1);
        assert_eq!(Checkpoint::decode(extended.as_bytes()), Ok(checkpoint));
    }

    #[test]
    fn a_gap_in_the_numbers_passes_no_statement() {
        let before = Checkpoint {
            index: 0,
            open: None,
            ..Checkpoint::decode(FIRST_RELEASE.as_bytes()).unwrap()
        };
        let mut later = Checkpoint {
            txn: 20,
            ..before.clone()
        };
        assert!(!later.is_past_statement_at(&before));
        later.source.as_mut().unwrap().gtids = "0-1-43".parse().ok();
        assert!(later.is_past_statement_at(&before));
    }

    #[test]
    fn a_later_version_is_refused_by_name_and_a_torn_one_as_damage() {
        let cause = |json: &str| Checkpoint::decode(json.as_bytes()).unwrap_err().cause;
        assert!(cause(r#"{"version":2}"#).contains("version 2"));
        for length in 0..FIRST_RELEASE.len() {
            assert!(cause(&FIRST_RELEASE[..length]).contains("damaged"));
        }
    }
}
