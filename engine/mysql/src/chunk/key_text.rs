//! Keys from a query's text, for a table whose columns may have other types than the layout says.

use binspool_types::row::{ColumnLayout, Encoding, Special, TableLayout};

use super::encode;
use crate::key::Key;
use crate::literal::key as literal;
use crate::sql::quote_name;

/// The expression whose text [`key_from_texts`] takes for this column.
pub fn key_text(column: &ColumnLayout) -> String {
    let name = quote_name(&column.name);
    match (column.encoding, column.special) {
        (_, Some(Special::Uuid)) => format!("UPPER(REPLACE({name}, '-', ''))"),
        (_, Some(Special::Inet4 | Special::Inet6)) => {
            format!("HEX(INET6_ATON(CAST({name} AS CHAR)))")
        }
        (Encoding::Year, _) if column.declared == "year(2)" => format!("YEAR({name})"),
        (Encoding::Int { .. } | Encoding::Year, _) => format!("{name} + 0"),
        (Encoding::Enum { .. } | Encoding::Set { .. } | Encoding::Bit { .. }, _) => {
            format!("{name} | 0")
        }
        (Encoding::Float | Encoding::Double, _) => format!("{name} + 0e0"),
        (Encoding::Decimal { precision, scale }, _) => {
            format!("CAST({name} AS DECIMAL({precision},{scale}))")
        }
        (
            Encoding::Date
            | Encoding::Time { .. }
            | Encoding::DateTime { .. }
            | Encoding::Timestamp { .. },
            _,
        ) => name,
        _ => format!("HEX(CONVERT({name} USING {}))", column.charset.sql_name()),
    }
}

/// The key that the binlog gives for the same values. `None` if a cell is NULL, or not of its column's type.
pub fn key_from_texts(layout: &TableLayout, cells: &[Option<Vec<u8>>]) -> Option<Key> {
    let literals = layout.key.iter().enumerate().map(|(nth, &at)| {
        to_literal(
            &layout.columns[at],
            str::from_utf8(cells.get(nth)?.as_ref()?).ok()?,
        )
    });
    Key::of_literals(literals)
}

fn to_literal(column: &ColumnLayout, text: &str) -> Option<String> {
    let is_temporal = text
        .bytes()
        .all(|it| it.is_ascii_digit() || b"-: .".contains(&it));
    let mut out = String::new();
    match column.encoding {
        Encoding::Int { .. }
        | Encoding::Year
        | Encoding::Enum { .. }
        | Encoding::Set { .. }
        | Encoding::Bit { .. } => {
            out = text.parse::<i128>().ok()?.to_string();
        }
        Encoding::Float | Encoding::Double => literal::double(text.parse().ok()?, &mut out).ok()?,
        Encoding::Decimal { precision, scale } => {
            let mut cell = Vec::new();
            encode::decimal(text.as_bytes(), precision, scale, &mut cell).ok()?;
            literal::write(column, &cell, &mut out).ok()?;
        }
        Encoding::Date => out = is_temporal.then(|| format!("'{text}'"))?,
        Encoding::Time { .. } | Encoding::DateTime { .. } | Encoding::Timestamp { .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            out = is_temporal.then(|| format!("'{whole}.{fraction:0<6}'"))?;
        }
        _ => literal::string(column.charset, &literal::from_hex(text)?, &mut out),
    }
    Some(out)
}
