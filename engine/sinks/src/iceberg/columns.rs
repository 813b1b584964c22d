//! Maps a table's columns to Iceberg's types and defaults.

use binspool_formats::{ConnectType, Constant, constant};
use binspool_mysql::schema::layout_of;
use binspool_types::change::{ColumnOrigin, TableChange};
use binspool_types::definition::{DefaultValue, Literal, PackedTable};
use binspool_types::row::{ColumnLayout, Encoding, Presence, TableLayout, TableName};
use binspool_types::server::ServerVersion;
use binspool_types::value::ValueType;
use binspool_types::value::temporal::Date;

use super::format::cell::{Cell, MOST_DIGITS, Type, row_of};
use super::format::partition::DAY_MICROS;
use super::shape::{RowKey, Shape};

/// The days from 1970 back to the last one before the year 0.
const BEFORE_YEAR_0: i64 = -719_529;

pub struct Columns {
    pub list: Vec<Column>,
    pub key: RowKey,
}

pub struct Column {
    pub name: String,
    pub kind: Type,
    /// Its index in the layout. `None` if `--exclude-column` leaves its values out.
    pub at: Option<usize>,
    pub default: Option<Vec<u8>>,
    pub old_rows: OldRows,
}

/// What the rows that the table has already hold in a column.
#[derive(Clone, PartialEq, Eq)]
pub enum OldRows {
    /// The values of the column that had this name.
    Named(String),
    Cell(Vec<u8>),
    Unknown,
}

impl Columns {
    /// `shape` is what the table has had so far.
    pub fn of_layout(layout: &TableLayout, shape: &Shape) -> Self {
        let column = |(at, column): (usize, &ColumnLayout)| {
            let (known, is_shown) = (
                shape.position(&column.name).map(|it| &shape.fields[it]),
                column.presence == Presence::Shown,
            );
            Some(Column {
                name: column.name.clone(),
                kind: if is_shown {
                    type_of(column)
                } else {
                    known?.kind
                },
                at: is_shown.then_some(at),
                default: known.and_then(|it| it.default.clone()),
                old_rows: OldRows::Named(column.name.clone()),
            })
        };
        let list: Vec<_> = layout
            .columns
            .iter()
            .enumerate()
            .filter_map(column)
            .collect();
        // Only current rows are kept, so the key needs no `ROW END` column.
        let unique = layout
            .key
            .iter()
            .filter(|&&at| Some(at) != layout.row_end());
        let unique: Option<Vec<_>> = unique
            .map(|&at| list.iter().position(|it| it.at == Some(at)))
            .collect();
        // Some servers leave computed columns out of their row images.
        let is_stored = |at: usize| {
            !layout.columns[at].generated
                || matches!(
                    layout.columns[at].encoding,
                    Encoding::Timestamp { digits: 6 }
                )
        };
        let key = match unique.filter(|it| !it.is_empty()) {
            Some(fields) => RowKey {
                fields,
                is_unique: true,
            },
            None => RowKey {
                fields: (0..list.len())
                    .filter(|&it| list[it].at.is_some_and(is_stored))
                    .collect(),
                is_unique: false,
            },
        };
        Self { list, key }
    }

    /// The table after a statement, if its definition is known. `before` is the one that the change's origins count in.
    pub fn after(
        name: &TableName,
        change: &TableChange,
        before: Option<&PackedTable>,
        server: Option<ServerVersion>,
    ) -> Option<Self> {
        let table = change.after.as_ref()?.unpack();
        let (layout, old) = (
            layout_of(name, &table, server),
            before.map(|it| layout_of(name, &it.unpack(), server)),
        );
        let mut columns = Self::of_layout(&layout, &Shape::default());
        let null = || row_of([Cell::Null]);
        for ((column, defined), laid_out) in columns
            .list
            .iter_mut()
            .zip(&table.columns)
            .zip(layout.columns.iter())
        {
            column.default = match &defined.default {
                Some(DefaultValue::Literal(literal)) => literal_cell(literal, laid_out),
                None if table.is_detailed && !defined.not_null && defined.generated.is_none() => {
                    Some(null())
                }
                _ => None,
            };
        }
        for ((column, origin), laid_out) in columns
            .list
            .iter_mut()
            .zip(&change.columns)
            .zip(layout.columns.iter())
        {
            column.old_rows = match origin {
                ColumnOrigin::Kept(at) => {
                    // A decimal that is text has all of its column's fraction digits.
                    let old = old
                        .as_ref()
                        .and_then(|it| it.columns.get(*at))
                        .filter(|old| column.kind != Type::String || scale(old) == scale(laid_out));
                    old.map_or(OldRows::Unknown, |it| OldRows::Named(it.name.clone()))
                }
                ColumnOrigin::Null => OldRows::Cell(null()),
                ColumnOrigin::Constant(literal) => {
                    literal_cell(literal, laid_out).map_or(OldRows::Unknown, OldRows::Cell)
                }
                ColumnOrigin::Computed => OldRows::Unknown,
            };
        }
        Some(columns)
    }

    /// The same columns as a shape has.
    pub fn of_shape(shape: &Shape) -> Self {
        let list = shape.fields.iter().map(|it| Column {
            name: it.name.clone(),
            kind: it.kind,
            at: None,
            default: it.default.clone(),
            old_rows: OldRows::Named(it.name.clone()),
        });
        Self {
            list: list.collect(),
            key: shape.key.clone(),
        }
    }
}

fn scale(column: &ColumnLayout) -> Option<u8> {
    if let Encoding::Decimal { scale, .. } = column.encoding {
        Some(scale)
    } else {
        None
    }
}

pub fn type_of(column: &ColumnLayout) -> Type {
    const UNSIGNED_64: Type = Type::Decimal(20, 0);
    match (column.encoding, ValueType::of(column)) {
        (Encoding::Int { bytes }, _) => match (bytes, column.unsigned) {
            (..=3, _) | (4, false) => Type::Int,
            (8, true) => UNSIGNED_64,
            _ => Type::Long,
        },
        (Encoding::Bit { bits: 64 }, _) => UNSIGNED_64,
        (_, ValueType::Year) => Type::Int,
        // Iceberg's own time ends at midnight, and Spark cannot read it.
        (_, ValueType::Bit | ValueType::Time(_)) => Type::Long,
        (_, ValueType::Float) => Type::Float,
        (_, ValueType::Double) => Type::Double,
        (
            _,
            ValueType::Decimal {
                precision: precision @ 1..=MOST_DIGITS,
                scale,
            },
        ) => Type::Decimal(precision, scale),
        (_, ValueType::Date) => Type::Date,
        (_, ValueType::DateTime(_)) => Type::Timestamp,
        (_, ValueType::Timestamp(_)) => Type::Timestamptz,
        (_, ValueType::Bytes(_) | ValueType::Geometry | ValueType::Vector) => Type::Binary,
        _ => Type::String,
    }
}

/// A date that the calendar lacks gets a day of its own before the year 0, so no two become one.
#[inline]
pub fn day_of(date: Date) -> i64 {
    date.epoch_day()
        .unwrap_or_else(|| BEFORE_YEAR_0 - i64::from((date.year * 13 + date.month) * 32 + date.day))
}

/// `None` if the server would round or convert it.
fn literal_cell(literal: &Literal, column: &ColumnLayout) -> Option<Vec<u8>> {
    let kind = type_of(column);
    let scale = match (kind, column.encoding) {
        (
            Type::Timestamp,
            Encoding::DateTime { digits: ..=3 } | Encoding::OldDateTime { digits: ..=3 },
        ) => 1000,
        _ => 1,
    };
    if let (
        Type::Date | Type::Timestamp | Type::Timestamptz,
        Literal::Text(text) | Literal::Number(text),
    ) = (kind, literal)
        && text.bytes().all(|it| b"0-: .".contains(&it))
    {
        return Some(row_of([Cell::Int(
            day_of(Date::default()) * if kind == Type::Date { 1 } else { DAY_MICROS },
        )]));
    }
    let wanted = match (kind, column.encoding) {
        (Type::Float, _) => ConnectType::Float,
        (Type::Double, _) => ConnectType::Double,
        (Type::Binary, _) | (_, Encoding::Bit { .. }) => ConnectType::Bytes,
        _ => ConnectType::String,
    };
    let constant = constant(&DefaultValue::Literal(literal.clone()), column, &wanted)?;
    let cell = match (&constant, kind) {
        // Connect's 1970 also stands for a date that the calendar lacks.
        (Constant::Integer(0), Type::Date | Type::Timestamp) if !matches!(literal, Literal::Text(text) if text.starts_with("1970-01-01")) =>
        {
            return None;
        }
        (Constant::Integer(number), _) => Cell::Int(number.checked_mul(scale)?),
        (Constant::Float(number), _) => Cell::Float((*number).into()),
        (Constant::Double(number), _) => Cell::Float(*number),
        (Constant::Text(text), Type::Decimal(..)) => {
            Cell::Decimal(text.replace('.', "").parse().ok()?)
        }
        (Constant::Text(text), Type::String) => Cell::Bytes(text.as_bytes()),
        (Constant::Bytes(bytes), Type::Binary) => Cell::Bytes(bytes),
        (Constant::Bytes(bits), _) => Cell::Decimal(
            bits.iter()
                .rfold(0, |number, &byte| number << 8 | i128::from(byte)),
        ),
        _ => return None,
    };
    // A default of FLOAT(M,D) is rounded, and one of text is cut to what its charset holds.
    let is_exact = match cell {
        Cell::Float(number) => number.fract() == 0.0 || !column.declared.contains('('),
        Cell::Bytes(bytes) if kind == Type::String => {
            (bytes.is_ascii() || column.charset.is_utf8()) && !bytes.ends_with(b" ")
        }
        _ => true,
    };
    Some(kind.convert(cell))
        .filter(|it| is_exact && it.is_value())
        .map(|it| row_of([it]))
}
