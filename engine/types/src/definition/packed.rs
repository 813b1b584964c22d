//! A definition as the catalog holds it in memory, in a fifth of the space. The log never has these bytes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Column, Doubts, Generated, Index, IndexKind, Kind, Part, Table, is_default};
use crate::charset::Charset;

/// In JSON it looks like the [`Table`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackedTable(Arc<[u8]>);

// postcard needs every field, and the definitions' own serde form leaves defaults out.
type FlatTable = (
    Vec<FlatColumn>,
    Vec<FlatIndex>,
    Vec<String>,
    Option<Charset>,
    bool,
);
type FlatIndex = (Box<str>, IndexKind, Vec<(Box<str>, Option<u32>)>, bool);
type FlatColumn = (
    (Box<str>, Kind, Option<u32>, Option<Charset>),
    Option<Box<RareParts>>,
    u8,
);
/// The scale, the labels and those in doubt, and how it is computed. Most columns have none of these.
type RareParts = (
    Option<u8>,
    Box<[String]>,
    Vec<usize>,
    Option<Generated>,
    Option<Vec<String>>,
);

impl PackedTable {
    pub fn new(table: Table) -> Self {
        let Table {
            columns,
            indexes,
            constraints,
            charset,
            system_versioned,
        } = table;
        let flat_index = |Index {
                              name,
                              kind,
                              parts,
                              hashed,
                          }| {
            let parts = parts
                .into_iter()
                .map(|Part { column, prefix }| (column, prefix));
            (name, kind, parts.collect(), hashed)
        };
        let flat: FlatTable = (
            columns.into_iter().map(flatten).collect(),
            indexes.into_iter().map(flat_index).collect(),
            constraints,
            charset,
            system_versioned,
        );
        Self(
            postcard::to_allocvec(&flat)
                .expect("every length is known")
                .into(),
        )
    }

    pub fn unpack(&self) -> Table {
        let (columns, indexes, constraints, charset, system_versioned): FlatTable =
            postcard::from_bytes(&self.0).expect("`new` made these bytes");
        let index = |(name, kind, parts, hashed): FlatIndex| {
            let parts = parts
                .into_iter()
                .map(|(column, prefix)| Part { column, prefix });
            Index {
                name,
                kind,
                parts: parts.collect(),
                hashed,
            }
        };
        Table {
            columns: columns.into_iter().map(unflatten).collect(),
            indexes: indexes.into_iter().map(index).collect(),
            constraints,
            charset,
            system_versioned,
        }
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
    } = column;
    let flags = [
        unsigned,
        zerofill,
        not_null,
        auto_increment,
        invisible,
        json,
    ];
    let bits = flags
        .into_iter()
        .rfold(0, |bits, flag| bits << 1 | u8::from(flag));
    let rare = (scale, labels, doubts, generated, inputs);
    (
        (name, kind, length, charset),
        (!is_default(&rare)).then(|| rare.into()),
        bits,
    )
}

fn unflatten(flat: FlatColumn) -> Column {
    let ((name, kind, length, charset), rare, bits) = flat;
    let (scale, labels, doubts, generated, inputs) = rare.map(|rare| *rare).unwrap_or_default();
    let [
        unsigned,
        zerofill,
        not_null,
        auto_increment,
        invisible,
        json,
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
