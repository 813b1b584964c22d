//! Why a table's changes cannot be undone, or not wholly.

use std::collections::BTreeSet;

use binspool_types::error::Error;
use binspool_types::row::TableName;

use crate::options::{Allowance, RevertOptions};

/// The most obstacles that one message names.
const MOST_NAMED: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// With the number of the first transaction that has some.
    Ddl(u64),
    Truncate(u64),
    PartialImages,
    /// With the reason.
    Guessed(String),
    /// What later DDL has done, as a clause.
    Altered(String),
    /// With the column's name.
    Retyped(String),
    DeletedHistory,
    /// With the column's name.
    ExcludedColumn(String),
    /// A foreign key has deleted rows of this table, or set them to NULL.
    Cascade(TableName),
    /// The table is not captured, and its changes have cascaded into this one.
    HiddenParent(TableName),
    /// The server has a foreign key that the log does not know, and that may have cascaded.
    UnknownCascade,
    /// The server has a foreign key that the log does not know, and deleting the inserted rows would cascade through it.
    UnknownChildren,
    /// With the column's name.
    JsonType(String),
    NonTransactional,
    /// With its name, if that is known.
    Trigger(Option<String>),
    TriggersUnseen,
    /// With the name. A client would take its backslash for an escape.
    Unprintable(String),
}

#[derive(Default)]
pub struct Obstacles {
    /// Each with what `--exclude` would have to name.
    found: BTreeSet<(String, Obstacle)>,
}

impl Obstacle {
    pub fn allowance(&self) -> Option<Allowance> {
        Some(match self {
            Self::ExcludedColumn(_) => Allowance::ExcludedColumns,
            Self::Cascade(_) | Self::HiddenParent(_) | Self::UnknownCascade => Allowance::Cascades,
            Self::JsonType(_) => Allowance::JsonTypes,
            Self::NonTransactional => Allowance::NonTransactional,
            Self::Trigger(_) | Self::TriggersUnseen => Allowance::Triggers,
            _ => return None,
        })
    }

    /// A sentence about `table`, without its full stop.
    pub fn describe(&self, table: &str) -> String {
        let clause = match self {
            Self::Ddl(txn) => format!("has DDL in txn {txn}"),
            Self::Truncate(txn) => format!("was truncated in txn {txn}, which logs no rows"),
            Self::PartialImages => {
                "has partial row images, as binlog_row_image was not FULL".to_owned()
            }
            Self::Guessed(why) => format!("has unknown columns, which --schema can give ({why})"),
            Self::Altered(how) => how.clone(),
            Self::Retyped(column) => {
                format!("now has a type for {column} that may not hold the old values")
            }
            Self::DeletedHistory => "lost rows of its system-versioned history".to_owned(),
            Self::ExcludedColumn(column) => {
                format!("has the excluded column {column}, whose values the log lacks")
            }
            Self::Cascade(child) => {
                format!("cascades into {child}, whose lost rows or values the binlog lacks")
            }
            Self::HiddenParent(child) => format!("is not captured, but has cascaded into {child}"),
            Self::UnknownCascade => {
                "has a foreign key that the log does not know, whose cascades the binlog lacks"
                    .to_owned()
            }
            Self::UnknownChildren => {
                "has a cascading foreign key that the log does not know; let `run` catch up, or give --schema"
                    .to_owned()
            }
            Self::JsonType(column) => format!(
                "has a TIMESTAMP, BIT or BLOB inside the JSON of {column}, which SQL can only write as another type"
            ),
            Self::NonTransactional => "has an engine that cannot roll back".to_owned(),
            Self::Trigger(Some(name)) => format!("has the trigger {name}, which may fire again"),
            Self::Trigger(None) => "has a trigger that would fire again".to_owned(),
            Self::TriggersUnseen => {
                "may have triggers, which an account without the TRIGGER privilege cannot see"
                    .to_owned()
            }
            Self::Unprintable(name) => {
                format!("has the name {name:?}, which a client would misread, so it needs --apply")
            }
        };
        format!("{table} {clause}")
    }
}

impl Obstacles {
    pub fn add(&mut self, table: &impl ToString, obstacle: Obstacle) {
        self.found.insert((table.to_string(), obstacle));
    }

    /// Fails for all that is not allowed. Returns a warning for each of the others.
    pub fn settle(self, options: &RevertOptions) -> Result<Vec<String>, Error> {
        let is_allowed =
            |(_, it): &(_, Obstacle)| it.allowance().is_some_and(|it| options.allows(it));
        let (allowed, refused): (Vec<_>, Vec<_>) = self.found.into_iter().partition(is_allowed);
        let describe = |(table, obstacle): &(String, Obstacle)| obstacle.describe(table);
        if refused.is_empty() {
            return Ok(allowed.iter().map(describe).collect());
        }
        let mut reasons: Vec<_> = refused.iter().take(MOST_NAMED).map(describe).collect();
        if refused.len() > MOST_NAMED {
            reasons.push(format!("and {} more", refused.len() - MOST_NAMED));
        }
        let allowances: BTreeSet<_> = refused.iter().flat_map(|it| it.1.allowance()).collect();
        let words: Vec<_> = allowances.into_iter().map(Allowance::word).collect();
        let mut remedy = "Nothing was changed. Leave those tables out with --exclude".to_owned();
        if !words.is_empty() {
            remedy += &format!(", or accept that with --allow {}", words.join(","));
        }
        let (subject, reasons) = (options.subject(), reasons.join("; "));
        Err(Error::needs_person(
            format!("{subject} cannot be undone: {reasons}"),
            remedy,
        ))
    }
}
