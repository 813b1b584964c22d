//! A table as the sink wants it on the target. It is stored there as JSON, so that DDL knows what is the sink's own.

use binspool_mysql::schema::layout_of;
use binspool_types::change::ColumnOrigin;
use binspool_types::charset::Charset;
use binspool_types::definition::{Column, DefaultValue, IndexKind, PRIMARY, Table, same_name};
use binspool_types::row::{ColumnLayout, Encoding, Presence, TableLayout, TableName};
use binspool_types::serde_util::is_default;
use binspool_types::server::ServerVersion;
use serde::{Deserialize, Serialize};

use super::names;
use super::values::{PgType, constant, has_ambiguous_labels};

/// A B-tree entry holds 2,704 bytes, with its header.
const MOST_INDEXED_BYTES: u32 = 2650;
/// An escaped byte takes more than any character.
const MOST_CHARACTER_BYTES: u32 = 5;
/// The ends of the names of collations under which printable ASCII differs by all but case.
const PLAIN_COLLATIONS: [&str; 9] = [
    "0900_ai_ci",
    "0900_as_ci",
    "0900_as_cs",
    "general_ci",
    "general_cs",
    "swedish_ci",
    "uca1400_ai_ci",
    "unicode_520_ci",
    "unicode_ci",
];

/// All names are the target's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<ColumnShape>,
    pub key: Vec<String>,
    /// The source's name of each other index, and its columns.
    pub indexes: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnShape {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: PgType,
    /// The most that a value takes in an index.
    pub bytes: u32,
    /// What a row has that an insert gives no value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: Constant,
    #[serde(default, skip_serializing_if = "is_default")]
    pub equality: Equality,
    /// See [`has_ambiguous_labels`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_ambiguous: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Constant {
    #[default]
    Null,
    /// In the binary form of its column's type.
    Value(Vec<u8>),
    Unknown,
}

/// Which values the source takes for equal. The target compares bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Equality {
    #[default]
    Bytes,
    /// Spaces at the end do not count.
    Padded,
    /// Case and spaces at the end may not count, and beyond printable ASCII anything may be equal.
    Folded,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub ty: PgType,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexShape {
    pub name: String,
    pub method: IndexMethod,
    pub columns: Vec<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexMethod {
    PrimaryKey,
    /// For a key that may be too long: a B-tree with a digest of each string. It is not unique.
    Digests,
    Tree,
    Hash,
}

/// The indexes of the columns that the target gets. It has only the current versions of rows, so no row end.
pub fn delivered(layout: &TableLayout) -> impl Iterator<Item = usize> {
    let end = layout.row_end();
    (0..layout.columns.len()).filter(move |&at| {
        let column = &layout.columns[at];
        let is_start = end.is_some() && column.generated && column.name == "row_start";
        column.presence == Presence::Shown && Some(at) != end && !is_start
    })
}

impl ColumnShape {
    fn of(column: &ColumnLayout) -> Self {
        let ty = PgType::of(column);
        let stored = match column.encoding {
            _ if !ty.is_string() => None,
            Encoding::Char { max_bytes } | Encoding::VarChar { max_bytes, .. } => Some(u32::from(
                max_bytes / u16::from(column.charset.max_bytes_per_char()),
            )),
            Encoding::Blob {
                length_bytes: 1, ..
            } => Some(255),
            Encoding::Enum { .. } => column.labels.iter().map(|it| it.len() as u32).max(),
            Encoding::Set { .. } => Some(column.labels.iter().map(|it| it.len() as u32 + 1).sum()),
            _ => Some(MOST_INDEXED_BYTES),
        };
        let width = if ty == PgType::Text {
            MOST_CHARACTER_BYTES
        } else {
            1
        };
        Self {
            name: names::column(&column.name),
            ty,
            bytes: stored.map_or(48, |it| it.saturating_mul(width).saturating_add(8)),
            default: Constant::Unknown,
            equality: if ty == PgType::Text {
                Equality::Unknown
            } else {
                Equality::Bytes
            },
            is_ambiguous: has_ambiguous_labels(column),
        }
    }

    fn add_details(&mut self, column: &Column, is_detailed: bool) {
        self.default = match &column.default {
            Some(DefaultValue::Literal(it)) => {
                self.old_value(&ColumnOrigin::Constant(it.clone()), column)
            }
            None if is_detailed && !column.not_null && column.generated.is_none() => Constant::Null,
            _ => Constant::Unknown,
        };
        self.equality = match column.collation.map(|it| it.suffix()) {
            _ if self.ty != PgType::Text || column.charset == Some(Charset::Binary) => {
                Equality::Bytes
            }
            _ if !column.labels.is_empty() => Equality::Bytes,
            Some("0900_bin" | "nopad_bin") => Equality::Bytes,
            Some("bin") => Equality::Padded,
            Some(suffix) if PLAIN_COLLATIONS.contains(&suffix) => Equality::Folded,
            _ => Equality::Unknown,
        };
    }

    /// What the rows from before a new column have in it.
    pub fn old_value(&self, origin: &ColumnOrigin, column: &Column) -> Constant {
        match origin {
            ColumnOrigin::Null => Constant::Null,
            // Such a label may stand for a value that is marked.
            ColumnOrigin::Constant(literal) if !self.is_ambiguous => {
                constant(literal, column, self.ty).map_or(Constant::Unknown, Constant::Value)
            }
            _ => Constant::Unknown,
        }
    }

    pub fn field(&self) -> Field {
        Field {
            name: self.name.clone(),
            ty: self.ty,
        }
    }
}

impl Shape {
    /// What a table's rows tell: no defaults and no indexes.
    pub fn of_layout(layout: &TableLayout) -> Self {
        let key = layout
            .key
            .iter()
            .filter(|it| Some(**it) != layout.row_end());
        Self {
            columns: delivered(layout)
                .map(|at| ColumnShape::of(&layout.columns[at]))
                .collect(),
            key: key
                .map(|&at| names::column(&layout.columns[at].name))
                .collect(),
            indexes: Vec::new(),
        }
    }

    pub fn of_definition(table: &Table, server: Option<ServerVersion>) -> Self {
        let layout = layout_of(&TableName::default(), table, server);
        let mut shape = Self::of_layout(&layout);
        for (own, at) in shape.columns.iter_mut().zip(delivered(&layout)) {
            if let Some(column) = table.columns.get(at) {
                own.add_details(column, table.is_detailed);
            }
        }
        for index in &table.indexes {
            let columns: Vec<_> = (index.parts.iter())
                .map_while(|it| Some(shape.column(&names::column(&it.column))?.name.clone()))
                .collect();
            let is_of_use = matches!(
                index.kind,
                IndexKind::Unique | IndexKind::Plain | IndexKind::ForForeignKey
            );
            if is_of_use && !columns.is_empty() && columns != shape.key {
                shape.indexes.push((index.name.to_string(), columns));
            }
        }
        shape
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|it| same_name(&it.name, name))
    }

    pub fn column(&self, name: &str) -> Option<&ColumnShape> {
        self.columns.get(self.position(name)?)
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        let mut pairs = self.key.iter().zip(&other.key);
        self.key.len() == other.key.len() && pairs.all(|(own, others)| same_name(own, others))
    }

    pub fn key_fields(&self) -> Vec<Field> {
        let columns = self.key.iter().filter_map(|it| self.column(it));
        columns.map(ColumnShape::field).collect()
    }

    /// Whether a table of this shape is the one that such rows belong to.
    pub fn fits(&self, layout: &TableLayout) -> bool {
        let needed = Self::of_layout(layout);
        let has = |it: &ColumnShape| self.column(&it.name).is_some_and(|own| own.ty == it.ty);
        let logged = Vec::from_iter(layout.columns.iter().map(|it| names::column(&it.name)));
        let is_logged = |own: &ColumnShape| logged.iter().any(|it| same_name(it, &own.name));
        self.has_key_of(&needed)
            && needed.columns.iter().all(has)
            && self.columns.iter().all(is_logged)
    }

    /// Holds the rows of every shard. The first decides the key, and `earlier` the order and spelling of its columns.
    pub fn union<'a>(shards: impl IntoIterator<Item = &'a Self>, earlier: &Self) -> Self {
        let mut all = Self::default();
        for shard in shards {
            if all.columns.is_empty() {
                all.key.clone_from(&shard.key);
            }
            for column in &shard.columns {
                match all.position(&column.name).map(|at| &mut all.columns[at]) {
                    Some(own) => {
                        (own.ty, own.bytes) =
                            (own.ty.widest(column.ty), own.bytes.max(column.bytes));
                    }
                    None => all.columns.push(ColumnShape {
                        name: earlier.column(&column.name).unwrap_or(column).name.clone(),
                        default: Constant::Null,
                        equality: Equality::Bytes,
                        is_ambiguous: false,
                        ..*column
                    }),
                }
            }
            all.indexes.extend(shard.indexes.iter().cloned());
        }
        all.columns
            .sort_by_key(|it| earlier.position(&it.name).unwrap_or(usize::MAX));
        all.indexes.sort();
        all.indexes.dedup_by(|one, other| one.0 == other.0);
        all
    }

    /// The leading columns that a B-tree can take.
    fn indexable(&self, columns: &[String]) -> Vec<Field> {
        let mut bytes = 0_u32;
        let columns = columns.iter().map_while(|it| self.column(it));
        let fitting = columns.take_while(|it| {
            bytes = bytes.saturating_add(it.bytes);
            bytes <= MOST_INDEXED_BYTES && it.ty != PgType::Json
        });
        fitting.map(ColumnShape::field).collect()
    }

    pub fn key_index(&self, table: &TableName) -> Option<IndexShape> {
        let fits = self.indexable(&self.key).len() == self.key.len();
        (!self.key.is_empty()).then(|| IndexShape {
            name: names::index(&table.table, PRIMARY),
            method: if fits {
                IndexMethod::PrimaryKey
            } else {
                IndexMethod::Digests
            },
            columns: self.key_fields(),
        })
    }

    /// Only the key is unique. The source sees to the others, and a copy under way may break them for a while.
    pub fn all_indexes(&self, table: &TableName) -> Vec<IndexShape> {
        let others = self.indexes.iter().filter_map(|(label, columns)| {
            let (method, columns) = match self.indexable(columns) {
                fitting if !fitting.is_empty() => (IndexMethod::Tree, fitting),
                _ => {
                    let first = self.column(columns.first()?)?;
                    (first.ty != PgType::Json).then(|| (IndexMethod::Hash, vec![first.field()]))?
                }
            };
            Some(IndexShape {
                name: names::index(&table.table, label),
                method,
                columns,
            })
        });
        self.key_index(table).into_iter().chain(others).collect()
    }
}
