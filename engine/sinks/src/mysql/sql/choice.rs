//! An expression that has another value for each row of a statement.

use binspool_types::row::Encoding;

use super::row::put;
use super::table::TargetColumn;

/// Integer keys that ascend without a gap. The server reads their rows as one range, and finds a
/// row's values by its place.
#[derive(Clone, Copy)]
pub struct OffsetRange {
    pub first: i64,
    pub last: i64,
}

impl OffsetRange {
    /// Keys stay far from the ends, so that no difference overflows.
    pub fn of(key: &[u8]) -> Option<Self> {
        let key: i64 = str::from_utf8(key).ok()?.parse().ok()?;
        (key.unsigned_abs() < 1 << 60).then_some(Self {
            first: key,
            last: key,
        })
    }

    pub fn joined(self, next: Self) -> Option<Self> {
        (next.first == self.last + 1).then_some(Self {
            last: next.last,
            ..self
        })
    }
}

/// Whether [`write_by_place`] can give the column's values. They pass through text.
pub fn goes_by_place(column: &TargetColumn) -> bool {
    !matches!(column.encoding, Encoding::Float | Encoding::Double)
}

pub fn write_by_place<'a>(
    key: &TargetColumn,
    stretch: OffsetRange,
    column: &TargetColumn,
    values: impl Iterator<Item = &'a [u8]>,
    sql: &mut Vec<u8>,
) {
    let number = match column.encoding {
        Encoding::Int { .. } if column.is_unsigned => Some("UNSIGNED".into()),
        Encoding::Int { .. } | Encoding::Enum { .. } | Encoding::Year => Some("SIGNED".into()),
        Encoding::Decimal { precision, scale } => Some(format!("DECIMAL({precision},{scale})")),
        _ => None,
    };
    let cast = if number.is_some() { "CAST(" } else { "" };
    let offset = format!("{:+}", 1 - stretch.first);
    put(
        sql,
        [cast, "ELT(CAST(", &key.quoted, " AS SIGNED)", &offset],
    );
    for value in values {
        sql.push(b',');
        sql.extend_from_slice(value);
    }
    sql.push(b')');
    if let Some(number) = number {
        put(sql, [" AS ", &number, ")"]);
    }
}

/// `rows` are keys with their values.
pub fn write_by_key<'a>(
    key: &TargetColumn,
    rows: impl Iterator<Item = [&'a [u8]; 2]>,
    sql: &mut Vec<u8>,
) {
    put(sql, ["CASE ", &key.quoted]);
    for [key, value] in rows {
        put(sql, [" WHEN "]);
        sql.extend_from_slice(key);
        put(sql, [" THEN "]);
        sql.extend_from_slice(value);
    }
    put(sql, [" END"]);
}
