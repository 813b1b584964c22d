//! How a snapshot selects a table, and stores its rows as the binlog would.

use binspool_types::definition::{Column, Dialect, IndexKind, Kind};
use binspool_types::filter::Filter;
use binspool_types::row::{Encoding, Presence, Special, TableLayout, TableName};

use super::catalog::{Belief, Catalog};
use super::draft::{NEVER_SEEN, ONLY_PRESUMED};
use super::resolve::{LabelDoubt, Resolved, column_layout};
use crate::sql::quote_name;

#[derive(Clone, Debug)]
pub struct CopyPlan {
    pub layout: TableLayout,
    pub doubts: Vec<LabelDoubt>,
    /// Every column that is not excluded, in the layout's order.
    pub selected: Vec<Selected>,
    pub has_primary_key: bool,
    /// Its history rows are in the binlog, so they are copied too.
    pub is_system_versioned: bool,
    /// Under a NO PAD collation, MariaDB's index orders a `CHAR` otherwise than `WHERE` compares it.
    pub has_unpadded_chars: bool,
}

#[derive(Clone, Debug)]
pub struct Selected {
    /// Its place in the layout.
    pub index: usize,
    pub expression: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uncopyable {
    /// Says why no definition serves, as a clause about the table.
    Unknown(String),
    NoKey,
}

impl CopyPlan {
    pub fn new(
        name: &TableName,
        catalog: &Catalog,
        dialect: Dialect,
        filter: &Filter,
    ) -> Result<Self, Uncopyable> {
        let unknown = |why: &str| Uncopyable::Unknown(why.to_owned());
        let entry = catalog.entry(name).ok_or_else(|| unknown(NEVER_SEEN))?;
        let table = match &entry.belief {
            Belief::Known(table) | Belief::Supplied(table) => table.unpack(),
            Belief::Unknown(why) => return Err(unknown(why)),
            Belief::Presumed(_) => return Err(unknown(ONLY_PRESUMED)),
        };
        if table.columns.iter().any(Column::lacks_charset) {
            return Err(unknown("its definition leaves a charset in doubt"));
        }
        let key = table.defined_key();
        if key.is_empty() {
            return Err(Uncopyable::NoKey);
        }
        let columns = table.logged_columns();
        let excluded = entry
            .formerly
            .excluded_among(filter, name, &columns)
            .map_err(Uncopyable::Unknown)?;
        let laid_out = columns.iter().zip(&excluded).map(|(column, &is_excluded)| {
            let presence = if is_excluded {
                Presence::Excluded
            } else {
                Presence::Shown
            };
            let mut layout = column_layout(
                column,
                encoding(column),
                !column.not_null,
                presence,
                dialect,
            );
            if column.kind == Kind::Json {
                layout.special = Some(Special::JsonText);
            }
            layout
        });
        let layout = TableLayout {
            name: name.clone(),
            columns: laid_out.collect(),
            key,
        };
        let Resolved { layout, doubts } = Resolved::new(layout, &columns);
        let selected = (0..columns.len()).filter(|&index| !excluded[index]);
        Ok(Self {
            layout,
            doubts,
            selected: selected
                .map(|index| Selected {
                    index,
                    expression: expression(&columns[index]),
                })
                .collect(),
            has_primary_key: table.indexes.iter().any(|it| it.kind == IndexKind::Primary),
            is_system_versioned: table.system_versioned,
            has_unpadded_chars: false,
        })
    }

    /// The name and the type of each column of the key.
    pub fn key_columns(&self) -> Vec<[String; 2]> {
        let columns = self.layout.key.iter().map(|&at| &self.layout.columns[at]);
        columns
            .map(|it| {
                [
                    it.name.clone(),
                    format!("{} {}", it.declared, it.charset.name()),
                ]
            })
            .collect()
    }
}

/// Gives what the binlog stores, where the column itself would give something else.
fn expression(column: &Column) -> String {
    let name = quote_name(&column.name);
    match column.kind {
        Kind::Enum | Kind::Set => format!("{name} | 0"),
        Kind::Year if column.length == Some(2) => format!("YEAR({name})"),
        Kind::Uuid | Kind::Inet6 => format!("CAST({name} AS BINARY(16))"),
        Kind::Inet4 => format!("CAST({name} AS BINARY(4))"),
        _ => name,
    }
}

/// As a current server logs it, but never compressed.
fn encoding(column: &Column) -> Encoding {
    let length = column.length.unwrap_or(0);
    let small = u8::try_from(length).unwrap_or(u8::MAX);
    let max_bytes =
        u16::try_from(u64::from(length) * column.bytes_per_character()).unwrap_or(u16::MAX);
    let blob = |length_bytes| Encoding::Blob {
        length_bytes,
        compressed: false,
    };
    let digits = small.min(6);
    match column.kind {
        Kind::Bool | Kind::TinyInt => Encoding::Int { bytes: 1 },
        Kind::SmallInt => Encoding::Int { bytes: 2 },
        Kind::MediumInt => Encoding::Int { bytes: 3 },
        Kind::Int => Encoding::Int { bytes: 4 },
        Kind::BigInt => Encoding::Int { bytes: 8 },
        Kind::Decimal => Encoding::Decimal {
            precision: small,
            scale: column.scale.unwrap_or(0),
        },
        Kind::Float => Encoding::Float,
        Kind::Double => Encoding::Double,
        Kind::Bit => Encoding::Bit {
            bits: small.min(64),
        },
        Kind::Year => Encoding::Year,
        Kind::Date => Encoding::Date,
        Kind::Time => Encoding::Time { digits },
        Kind::DateTime => Encoding::DateTime { digits },
        Kind::Timestamp => Encoding::Timestamp { digits },
        Kind::Char => Encoding::Char { max_bytes },
        Kind::Uuid | Kind::Inet6 => Encoding::Char { max_bytes: 16 },
        Kind::Inet4 => Encoding::Char { max_bytes: 4 },
        Kind::VarChar => Encoding::VarChar {
            max_bytes,
            compressed: false,
        },
        Kind::TinyText => blob(1),
        Kind::Text => blob(2),
        Kind::MediumText => blob(3),
        Kind::LongText => blob(4),
        Kind::Enum => Encoding::Enum {
            bytes: if column.labels.len() > 255 { 2 } else { 1 },
        },
        Kind::Set => Encoding::Set {
            bytes: match column.labels.len().div_ceil(8) {
                needed @ 1..=4 => needed as u8,
                _ => 8,
            },
        },
        Kind::Json => Encoding::Json { length_bytes: 4 },
        Kind::Vector => Encoding::Vector { length_bytes: 4 },
        Kind::Geometry
        | Kind::Point
        | Kind::LineString
        | Kind::Polygon
        | Kind::MultiPoint
        | Kind::MultiLineString
        | Kind::MultiPolygon
        | Kind::GeometryCollection => Encoding::Geometry { length_bytes: 4 },
    }
}
