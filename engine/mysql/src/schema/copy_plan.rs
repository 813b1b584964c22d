//! How a snapshot selects a table, and stores its rows as the binlog would.

use std::sync::Arc;

use binspool_types::definition::{Column, ColumnKind, Dialect, IndexKind, Table};
use binspool_types::filter::Filter;
use binspool_types::row::{Details, Encoding, Presence, Special, TableLayout, TableName};
use binspool_types::server::ServerVersion;

use super::catalog::{Catalog, SchemaConfidence};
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
    /// Whether a transaction can read the table as it was at one moment.
    pub has_read_views: bool,
    /// A system-versioned table's history rows are in the binlog, so they are copied too.
    pub is_system_versioned: bool,
    /// Under a NO PAD collation, MariaDB's index orders a `CHAR` otherwise than `WHERE` compares it.
    pub has_unpadded_chars: bool,
}

#[derive(Clone, Debug)]
pub struct Selected {
    /// The column's index in the layout.
    pub index: usize,
    pub expression: String,
}

impl CopyPlan {
    /// The error says why no definition serves, as a clause about the table.
    pub fn new(
        name: &TableName,
        catalog: &Catalog,
        dialect: Dialect,
        filter: &Filter,
    ) -> Result<Self, String> {
        let entry = catalog.entry(name).ok_or(NEVER_SEEN)?;
        let table = match &entry.confidence {
            SchemaConfidence::Known(table) | SchemaConfidence::Supplied(table) => table.unpack(),
            SchemaConfidence::Unknown(why) => return Err(why.clone()),
            SchemaConfidence::Presumed(_) => return Err(ONLY_PRESUMED.into()),
        };
        if table.columns.iter().any(Column::lacks_charset) {
            return Err("its definition leaves a charset in doubt".into());
        }
        let key = table.defined_key();

        let columns = table.logged_columns();
        let excluded = entry.formerly.excluded_among(filter, name, &columns)?;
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
            if column.kind == ColumnKind::Json {
                layout.special = Some(Special::JsonText);
            }
            layout
        });
        let layout = TableLayout {
            name: name.clone(),
            columns: laid_out.collect(),
            key,
            cascades: None,
            details: Arc::new(Details::of(&columns, entry.lineage())),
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
            has_read_views: table.engine.is_none(),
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

/// The layout that rows of this definition have.
pub fn layout_of(name: &TableName, table: &Table, server: Option<ServerVersion>) -> TableLayout {
    let dialect = Dialect {
        version: server.unwrap_or(ServerVersion::parse("")),
        lower_case_table_names: 0,
    };
    let columns = table.logged_columns();
    let details = Arc::new(Details::of(&columns, None));
    let columns = columns
        .iter()
        .map(|it| column_layout(it, encoding(it), !it.not_null, Presence::Shown, dialect));
    TableLayout {
        name: name.clone(),
        columns: columns.collect(),
        key: table.defined_key(),
        details,
        cascades: None,
    }
}

/// Gives what the binlog stores, where the column itself would give something else.
fn expression(column: &Column) -> String {
    let name = quote_name(&column.name);
    match column.kind {
        ColumnKind::Enum | ColumnKind::Set => format!("{name} | 0"),
        ColumnKind::Year if column.length == Some(2) => format!("YEAR({name})"),
        ColumnKind::Uuid | ColumnKind::Inet6 => format!("CAST({name} AS BINARY(16))"),
        ColumnKind::Inet4 => format!("CAST({name} AS BINARY(4))"),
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
        ColumnKind::Bool | ColumnKind::TinyInt => Encoding::Int { bytes: 1 },
        ColumnKind::SmallInt => Encoding::Int { bytes: 2 },
        ColumnKind::MediumInt => Encoding::Int { bytes: 3 },
        ColumnKind::Int => Encoding::Int { bytes: 4 },
        ColumnKind::BigInt => Encoding::Int { bytes: 8 },
        ColumnKind::Decimal => Encoding::Decimal {
            precision: small,
            scale: column.scale.unwrap_or(0),
        },
        ColumnKind::Float => Encoding::Float,
        ColumnKind::Double => Encoding::Double,
        ColumnKind::Bit => Encoding::Bit {
            bits: small.min(64),
        },
        ColumnKind::Year => Encoding::Year,
        ColumnKind::Date => Encoding::Date,
        ColumnKind::Time => Encoding::Time { digits },
        ColumnKind::DateTime => Encoding::DateTime { digits },
        ColumnKind::Timestamp => Encoding::Timestamp { digits },
        ColumnKind::Char => Encoding::Char { max_bytes },
        ColumnKind::Uuid | ColumnKind::Inet6 => Encoding::Char { max_bytes: 16 },
        ColumnKind::Inet4 => Encoding::Char { max_bytes: 4 },
        ColumnKind::VarChar => Encoding::VarChar {
            max_bytes,
            compressed: false,
        },
        ColumnKind::TinyText => blob(1),
        ColumnKind::Text => blob(2),
        ColumnKind::MediumText => blob(3),
        ColumnKind::LongText => blob(4),
        ColumnKind::Enum => Encoding::Enum {
            bytes: if column.labels.len() > 255 { 2 } else { 1 },
        },
        ColumnKind::Set => Encoding::Set {
            bytes: match column.labels.len().div_ceil(8) {
                needed @ 1..=4 => needed as u8,
                _ => 8,
            },
        },
        ColumnKind::Json => Encoding::Json { length_bytes: 4 },
        ColumnKind::Vector => Encoding::Vector { length_bytes: 4 },
        ColumnKind::Geometry
        | ColumnKind::Point
        | ColumnKind::LineString
        | ColumnKind::Polygon
        | ColumnKind::MultiPoint
        | ColumnKind::MultiLineString
        | ColumnKind::MultiPolygon
        | ColumnKind::GeometryCollection => Encoding::Geometry { length_bytes: 4 },
    }
}
