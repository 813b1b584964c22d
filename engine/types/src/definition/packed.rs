//! A definition as the catalog holds it in memory, in a fifth of the space. The log never has these bytes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Column, ColumnKind, DefaultValue, Doubts, ForeignKey, ForeignKeyName, Generated, Index,
    IndexKind, IndexPart, ReferenceAction, SearchKind, Table,
};
use crate::charset::{Charset, Collation};
use crate::serde_util::is_default;

/// A [`Table`] in postcard's encoding. Its JSON is that of the table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackedTable(Arc<[u8]>);

// postcard needs every field, and the definitions' own serde form leaves defaults out. The foreign
// keys come first, so that the first byte tells whether there are any.
type FlatTable = (
    Vec<FlatKey>,
    Vec<FlatColumn>,
    Vec<FlatIndex>,
    Vec<String>,
    TextAndEngine,
    [bool; 2],
);
type TextAndEngine = (Option<Charset>, Option<Collation>, Option<Box<str>>);
type FlatKey = (
    ForeignKeyName,
    [Vec<String>; 2],
    Option<String>,
    String,
    [ReferenceAction; 2],
);
type FlatIndex = (Box<str>, IndexKind, Vec<FlatPart>, bool, Option<SearchKind>);
type FlatPart = (Box<str>, Option<u32>, bool, Option<Box<str>>);
type FlatColumn = (
    (
        Box<str>,
        ColumnKind,
        Option<u32>,
        Option<(Option<Charset>, Option<Collation>)>,
    ),
    Option<Box<RareParts>>,
    u8,
);
/// The scale, the labels and those in doubt, how it is computed, and its default. Most columns have none of these.
type RareParts = (
    Option<u8>,
    Box<[String]>,
    Vec<usize>,
    Option<Generated>,
    Option<Vec<String>>,
    Option<DefaultValue>,
    Option<Box<str>>,
);

impl PackedTable {
    pub fn new(table: Table) -> Self {
        let Table {
            columns,
            indexes,
            constraints,
            charset,
            system_versioned,
            collation,
            engine,
            foreign_keys,
            is_detailed,
        } = table;
        let flat: FlatTable = (
            foreign_keys.into_iter().map(flatten_key).collect(),
            columns.into_iter().map(flatten).collect(),
            indexes.into_iter().map(flatten_index).collect(),
            constraints,
            (charset, collation, engine),
            [system_versioned, is_detailed],
        );
        Self(
            postcard::to_allocvec(&flat)
                .expect("every length is known")
                .into(),
        )
    }

    pub fn unpack(&self) -> Table {
        let (
            keys,
            columns,
            indexes,
            constraints,
            (charset, collation, engine),
            [system_versioned, is_detailed],
        ): FlatTable = postcard::from_bytes(&self.0).expect("`new` made these bytes");
        Table {
            columns: columns.into_iter().map(unflatten).collect(),
            indexes: indexes.into_iter().map(unflatten_index).collect(),
            constraints,
            charset,
            system_versioned,
            collation,
            engine,
            foreign_keys: keys.into_iter().map(unflatten_key).collect(),
            is_detailed,
        }
    }

    pub fn has_foreign_keys(&self) -> bool {
        self.0.first() != Some(&0)
    }

    /// See [`Table::is_detailed`], which is the last byte.
    pub fn is_detailed(&self) -> bool {
        self.0.last() == Some(&1)
    }

    /// False if `name` is nowhere in the definition. It unpacks nothing.
    pub fn may_name(&self, name: &str) -> bool {
        memchr::memmem::find(&self.0, name.as_bytes()).is_some()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

fn flatten(column: Column) -> FlatColumn {
    let doubts = column.doubts();
    let Column {
        name,
        kind,
        length,
        scale,
        unsigned,
        zerofill,
        not_null,
        charset,
        labels,
        doubtful_labels: _,
        generated,
        inputs,
        auto_increment,
        invisible,
        json,
        collation,
        default,
        updates_itself,
        expression,
        is_stored,
    } = column;
    let flags = [
        unsigned,
        zerofill,
        not_null,
        auto_increment,
        invisible,
        json,
        updates_itself,
        is_stored,
    ];
    let bits = flags
        .into_iter()
        .rfold(0, |bits, flag| bits << 1 | u8::from(flag));
    let rare = (
        scale, labels, doubts, generated, inputs, default, expression,
    );
    (
        (
            name,
            kind,
            length,
            Some((charset, collation)).filter(|text| !is_default(text)),
        ),
        (!is_default(&rare)).then(|| rare.into()),
        bits,
    )
}

fn unflatten(flat: FlatColumn) -> Column {
    let ((name, kind, length, text), rare, bits) = flat;
    let (charset, collation) = text.unwrap_or_default();
    let (scale, labels, doubts, generated, inputs, default, expression) =
        rare.map(|rare| *rare).unwrap_or_default();
    let [
        unsigned,
        zerofill,
        not_null,
        auto_increment,
        invisible,
        json,
        updates_itself,
        is_stored,
    ] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
    Column {
        name,
        kind,
        length,
        scale,
        unsigned,
        zerofill,
        not_null,
        charset,
        labels,
        doubtful_labels: Doubts::Labels(doubts),
        generated,
        inputs,
        auto_increment,
        invisible,
        json,
        collation,
        default,
        updates_itself,
        expression,
        is_stored,
    }
}

fn flatten_index(index: Index) -> FlatIndex {
    let Index {
        name,
        kind,
        parts,
        hashed,
        search,
    } = index;
    let flatten = |IndexPart {
                       column,
                       prefix,
                       descending,
                       expression,
                   }| (column, prefix, descending, expression);
    (
        name,
        kind,
        parts.into_iter().map(flatten).collect(),
        hashed,
        search,
    )
}

fn unflatten_index((name, kind, parts, hashed, search): FlatIndex) -> Index {
    let unflatten = |(column, prefix, descending, expression)| IndexPart {
        column,
        prefix,
        descending,
        expression,
    };
    Index {
        name,
        kind,
        parts: parts.into_iter().map(unflatten).collect(),
        hashed,
        search,
    }
}

fn flatten_key(key: ForeignKey) -> FlatKey {
    let ForeignKey {
        name,
        columns,
        parent_db,
        parent_table,
        parent_columns,
        on_delete,
        on_update,
    } = key;
    (
        name,
        [columns, parent_columns],
        parent_db,
        parent_table,
        [on_delete, on_update],
    )
}

fn unflatten_key(flat: FlatKey) -> ForeignKey {
    let (name, [columns, parent_columns], parent_db, parent_table, [on_delete, on_update]) = flat;
    ForeignKey {
        name,
        columns,
        parent_db,
        parent_table,
        parent_columns,
        on_delete,
        on_update,
    }
}

impl fmt::Debug for PackedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.unpack().fmt(f)
    }
}

impl Serialize for PackedTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PackedTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Table::deserialize(deserializer).map(Self::new)
    }
}
