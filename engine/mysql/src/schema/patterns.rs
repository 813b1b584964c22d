//! Whether a pattern matches anything. A mistyped `--exclude-column` would let a secret through.

use binspool_types::definition::fold_case;
use binspool_types::error::Error;
use binspool_types::filter::{Filter, Pattern};
use binspool_types::row::TableName;

use super::catalog::{Catalog, CatalogEdit, CatalogEntry, EditKind};
use super::note::Note;
use super::notes;

const NEAREST_NAMES: usize = 3;
/// Bounds the search for the nearest names.
const MOST_CANDIDATES: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Match {
    /// The pattern matches, or once did.
    Something,
    /// The pattern may be meant for a table that is still to come.
    Nothing,
    Mistake(Error),
}

impl Catalog {
    pub fn has_matched(&self, pattern: &Pattern) -> bool {
        self.notes.contains(&Note::Matched(pattern.key()))
    }

    /// The catalog edit that records a pattern's match, so that later DDL cannot make it invalid.
    pub fn note_match(pattern: &Pattern) -> CatalogEdit {
        notes::set(Note::Matched(pattern.key()), true)
    }

    pub fn judge(&self, pattern: &Pattern) -> Match {
        let named = || {
            self.table_names()
                .filter(|name| pattern.matches_table(name))
        };
        let matches = |name: TableName| {
            self.entry(&name)
                .is_some_and(|entry| entry.is_matched_by(pattern, &name))
        };
        let may_match_in = |db: &str| {
            pattern.matches_database(db)
                && !pattern.is_of_columns()
                && (!pattern.names_tables() || self.is_unlisted(db, pattern))
        };
        if self.has_matched(pattern)
            || self.database_names().any(may_match_in)
            || self.table_names().any(matches)
        {
            return Match::Something;
        }
        if !pattern.is_of_columns() {
            return Match::Nothing;
        }
        match named().find(|name| self.table(name).is_some()) {
            Some(name) if pattern.names_tables() => {
                Match::Mistake(self.mistake(pattern, Some(&name)))
            }
            _ if pattern.has_foreign_syntax() => Match::Mistake(self.mistake(pattern, None)),
            _ => Match::Nothing,
        }
    }

    /// The system schemas' tables are read only if they are captured.
    fn is_unlisted(&self, db: &str, pattern: &Pattern) -> bool {
        !self.lists_all_of(db) && fold_case(pattern.text()).starts_with(&fold_case(db))
    }

    /// Refuses the rows of a table that is named by a pattern which has never matched a column.
    pub fn check_patterns_of(
        &self,
        name: &TableName,
        columns: &[&str],
        filter: &Filter,
    ) -> Result<(), Error> {
        for (_, pattern) in filter.column_patterns_of(name) {
            let matches = || columns.iter().any(|column| pattern.matches_column(column));
            if pattern.names_tables() && !self.has_matched(pattern) && !matches() {
                return Err(self.mistake(pattern, Some(name)));
            }
        }
        Ok(())
    }

    /// Notes the patterns that first match a table that `changes` set.
    pub(super) fn new_matches(&self, changes: &[CatalogEdit], filter: &Filter) -> Vec<CatalogEdit> {
        let is_matched = |pattern: &&Pattern| {
            let mut changes = changes.iter();
            changes.any(|change| matches!(&change.0, EditKind::SetTable(name, entry) if entry.is_matched_by(pattern, name)))
        };
        let unmatched = filter
            .patterns()
            .filter(|pattern| !self.has_matched(pattern));
        unmatched.filter(is_matched).map(Self::note_match).collect()
    }

    fn mistake(&self, pattern: &Pattern, table: Option<&TableName>) -> Error {
        let cause = match table {
            Some(table) => format!("{pattern} matches no column of {table}"),
            None => format!(
                "{pattern} matches no column, and looks like a quoted name, a list or a regular expression"
            ),
        };
        let nearest = match self.nearest_columns(pattern, table).join(", ") {
            names if names.is_empty() => names,
            names => format!("The nearest names are {names}. "),
        };
        Error::usage(
            cause,
            format!(
                "{nearest}Give one DB.TABLE.COLUMN to each --exclude-column, without quotes; * is the only wildcard"
            ),
        )
    }

    fn nearest_columns(&self, pattern: &Pattern, table: Option<&TableName>) -> Vec<String> {
        let typed = fold_case(pattern.text());
        let likeness = |name: &str| strsim::sorensen_dice(&typed, &fold_case(name));
        let mut tables: Vec<_> = match table {
            Some(table) => vec![(0.0, table.clone())],
            None => self
                .table_names()
                .map(|name| (likeness(&name.to_string()), name))
                .collect(),
        };
        tables.sort_by(|left, right| right.0.total_cmp(&left.0));
        let columns = tables.iter().flat_map(|(_, name)| {
            let columns = self.table(name).unwrap_or_default().columns.into_iter();
            columns.map(move |column| format!("{name}.{}", column.name))
        });
        let mut rated: Vec<_> = columns
            .take(MOST_CANDIDATES)
            .map(|name| (likeness(&name), name))
            .collect();
        rated.sort_by(|left, right| right.0.total_cmp(&left.0));
        rated
            .into_iter()
            .take(NEAREST_NAMES)
            .map(|(_, name)| name)
            .collect()
    }
}

impl CatalogEntry {
    fn is_matched_by(&self, pattern: &Pattern, name: &TableName) -> bool {
        if !pattern.is_of_columns() {
            return pattern.matches_table(name);
        }
        let may_match = pattern.matches_table(name) || self.formerly.bears_on_exclusions();
        self.confidence
            .table()
            .filter(|_| may_match)
            .is_some_and(|table| {
                let table = table.unpack();
                let columns = table.logged_columns();
                columns
                    .iter()
                    .any(|column| self.formerly.is_matched_by(pattern, name, &column.name))
            })
    }
}
