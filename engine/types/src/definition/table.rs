//! A table's definition. The log stores it as JSON.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::column::{Column, ColumnKind, Generated};
use super::foreign_key::ForeignKey;
use super::same_name;
use crate::charset::{Charset, Collation};
use crate::serde_util::is_default;

/// The name of every primary key.
pub const PRIMARY: &str = "PRIMARY";

/// A definition has no table name, so that tables of one shape are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Table {
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: Vec<Column>,
    /// In the server's order. Plain ones are here because they take names that unique ones might get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub indexes: Vec<Index>,
    /// MariaDB's named checks and foreign keys, which `DROP CONSTRAINT` prefers to an index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<String>,
    /// What a new column gets; `None` if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charset: Option<Charset>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_versioned: bool,
    /// What a new column gets; `None` if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collation: Option<Collation>,
    /// In lower case. `None` for InnoDB, and if no statement named one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether its defaults, its foreign keys and the details of its indexes are all here. A definition
    /// from format 1 lacks them, also after later DDL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_detailed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Index {
    pub name: Box<str>,
    pub kind: IndexKind,
    pub parts: Vec<IndexPart>,
    /// MariaDB's `UNIQUE ... USING HASH`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hashed: bool,
    /// Set for [`IndexKind::Search`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub search: Option<SearchKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SearchKind {
    FullText,
    Spatial,
    Vector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexKind {
    Primary,
    Unique,
    Plain,
    /// The server added this index for a foreign key, and drops it once another index can serve.
    ForForeignKey,
    /// `FULLTEXT`, `SPATIAL` or `VECTOR`.
    Search,
    /// MariaDB's `PERIOD FOR`. It is not an index, but it too is a named list of columns.
    Period,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IndexPart {
    /// Empty for an expression.
    pub column: Box<str>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub descending: bool,
    /// SQL as the statement had it, with its parentheses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expression: Option<Box<str>>,
}

impl Index {
    pub fn new(name: &str, kind: IndexKind, parts: Vec<IndexPart>) -> Self {
        Self {
            name: name.into(),
            kind,
            parts,
            hashed: false,
            search: None,
        }
    }

    pub fn is_unique(&self) -> bool {
        matches!(self.kind, IndexKind::Primary | IndexKind::Unique)
    }
}

impl IndexPart {
    pub fn whole(column: &str) -> Self {
        Self {
            column: column.into(),
            prefix: None,
            descending: false,
            expression: None,
        }
    }
}

impl Table {
    pub fn position(&self, column: &str) -> Option<usize> {
        let mut columns = self.columns.iter();
        columns.position(|candidate| same_name(&candidate.name, column))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(self.position(name)?)
    }

    pub fn is_certain(&self) -> bool {
        self.columns.iter().all(Column::is_certain)
    }

    /// The definition without what has no bearing on reading its rows, and can be spelled in several ways.
    #[must_use]
    pub fn without_details(mut self) -> Self {
        for column in &mut self.columns {
            (column.collation, column.default, column.updates_itself) = (None, None, false);
            (column.expression, column.is_stored) = (None, false);
        }
        for index in &mut self.indexes {
            index.search = None;
            for part in &mut index.parts {
                (part.descending, part.expression) = (false, None);
            }
        }
        Self {
            collation: None,
            engine: None,
            foreign_keys: Vec::new(),
            is_detailed: false,
            ..self
        }
    }

    /// Whether it has what MySQL takes for a generated invisible primary key.
    pub fn has_generated_key(&self) -> bool {
        self.columns.first().is_some_and(|first| {
            let key = Index::new(
                PRIMARY,
                IndexKind::Primary,
                vec![IndexPart::whole(&first.name)],
            );
            same_name(&first.name, "my_row_id")
                && first.kind == ColumnKind::BigInt
                && first.unsigned
                && first.auto_increment
                && first.invisible
                && self.indexes.contains(&key)
        })
    }

    pub fn declares_row_end(&self) -> bool {
        row_end(&self.columns).is_some()
    }

    /// The declared columns, then the two that system versioning adds if none are declared for it.
    pub fn logged_columns(&self) -> Cow<'_, [Column]> {
        let mut columns = Cow::from(&self.columns);
        if self.system_versioned && !self.declares_row_end() {
            let ends = [
                ("row_start", Generated::RowStart),
                ("row_end", Generated::RowEnd),
            ];
            columns.to_mut().extend(ends.map(|(name, end)| Column {
                length: Some(6),
                not_null: true,
                generated: Some(end),
                ..Column::new(name, ColumnKind::Timestamp)
            }));
        }
        columns
    }

    /// The positions of the primary key's columns, else of the first unique key's without a nullable one.
    pub fn key(&self, nullable: impl Fn(usize) -> bool) -> Vec<usize> {
        let positions = |index: &Index| -> Option<Vec<usize>> {
            let columns = index.parts.iter().map(|part| self.position(&part.column));
            columns
                .map(|position| position.filter(|&position| !nullable(position)))
                .collect()
        };
        let of_kind = |kind| self.indexes.iter().filter(move |index| index.kind == kind);
        let mut unique = of_kind(IndexKind::Primary).chain(of_kind(IndexKind::Unique));
        let Some(mut key) = unique.find_map(positions) else {
            return Vec::new();
        };
        // A row's versions differ only in when they ended.
        key.extend(row_end(&self.logged_columns()).filter(|end| !key.contains(end)));
        key
    }

    /// The key, going by the definition alone.
    pub fn defined_key(&self) -> Vec<usize> {
        self.key(|at| self.columns.get(at).is_none_or(|column| !column.not_null))
    }

    /// The declared columns of that key.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.defined_key()
            .into_iter()
            .filter_map(|at| self.columns.get(at))
    }

    /// Whether MariaDB enforces `index` through a hidden column, where keys may have `limit` bytes.
    pub fn needs_hash(&self, index: &Index, limit: u64) -> bool {
        let bytes = |part: &IndexPart| {
            let Some(column) = self.column(&part.column) else {
                return 0;
            };
            let characters = match (part.prefix, column.kind) {
                (Some(prefix), _) => prefix,
                (_, ColumnKind::Char | ColumnKind::VarChar) => column.length.unwrap_or(0),
                (_, kind)
                    if ColumnKind::TEXTS.contains(&kind)
                        || ColumnKind::GEOMETRIES.contains(&kind) =>
                {
                    u32::MAX
                }
                _ => 8,
            };
            u64::from(characters) * column.bytes_per_character()
        };
        index.kind == IndexKind::Unique
            && (index.hashed || index.parts.iter().map(bytes).sum::<u64>() > limit)
    }
}

fn row_end(columns: &[Column]) -> Option<usize> {
    let mut columns = columns.iter();
    columns.position(|column| column.generated == Some(Generated::RowEnd))
}
