//! What to revert, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::str::FromStr;

use binspool_types::filter::Filter;
use binspool_types::row::TableName;

#[derive(Clone, Debug)]
pub struct RevertOptions {
    pub txns: RangeInclusive<u64>,
    pub filter: Filter,
    pub on_conflict: OnConflict,
    pub allowed: BTreeSet<Allowance>,
    /// The tables whose columns `decode` has guessed, each with the reason.
    pub guessed: BTreeMap<TableName, String>,
}

/// What to do with a row that no longer holds what the transaction wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnConflict {
    Stop,
    Skip,
    Overwrite,
}

/// Something that is refused unless `--allow` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    Cascades,
    ExcludedColumns,
    JsonTypes,
    NonTransactional,
    OtherServer,
    Repeat,
    Triggers,
}

impl RevertOptions {
    pub fn allows(&self, what: Allowance) -> bool {
        self.allowed.contains(&what)
    }

    /// As in "txn 7" or "txn 7..9".
    pub fn subject(&self) -> String {
        match (self.txns.start(), self.txns.end()) {
            (first, last) if first == last => format!("txn {first}"),
            (first, last) => format!("txn {first}..{last}"),
        }
    }
}

impl OnConflict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Skip => "skip",
            Self::Overwrite => "overwrite",
        }
    }
}

impl FromStr for OnConflict {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Stop, Self::Skip, Self::Overwrite].into_iter();
        all.find(|it| it.word().eq_ignore_ascii_case(word.trim()))
            .ok_or("expected stop, skip or overwrite")
    }
}

impl Allowance {
    const ALL: [Self; 7] = [
        Self::Cascades,
        Self::ExcludedColumns,
        Self::JsonTypes,
        Self::NonTransactional,
        Self::OtherServer,
        Self::Repeat,
        Self::Triggers,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Cascades => "cascades",
            Self::ExcludedColumns => "excluded-columns",
            Self::JsonTypes => "json-types",
            Self::NonTransactional => "non-transactional",
            Self::OtherServer => "other-server",
            Self::Repeat => "repeat",
            Self::Triggers => "triggers",
        }
    }
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let mut all = Self::ALL.into_iter();
        all.find(|it| it.word().eq_ignore_ascii_case(word.trim()))
            .ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::word).join(", ")))
    }
}
