//! The definition of a merged table: one that holds the rows of every shard, while they differ too.

use binspool_types::charset::{Charset, Collation};
use binspool_types::definition::{
    Column, ColumnKind, DefaultValue, Index, IndexKind, IndexPart, PRIMARY, Table, same_name,
};

/// Why shards cannot be merged, as the words that follow "whose shards".
pub type Conflict = String;

const INTEGERS: [ColumnKind; 5] = [
    ColumnKind::TinyInt,
    ColumnKind::SmallInt,
    ColumnKind::MediumInt,
    ColumnKind::Int,
    ColumnKind::BigInt,
];

/// Columns keep the order that they have in `applied`. The last shard decides the key.
pub fn union(shards: &[&Table], applied: Option<&Table>) -> Result<Table, Conflict> {
    let Some(last) = shards.last() else {
        return Ok(Table::default());
    };
    let key_of = |table: &Table| {
        Vec::from_iter(
            table
                .key_columns()
                .filter(|it| it.generated.is_none() || it.inputs.is_some())
                .map(|it| it.name.to_lowercase()),
        )
    };
    let key = key_of(last);
    if let Some(other) = shards.iter().map(|it| key_of(it)).find(|it| *it != key) {
        return Err(format!(
            "have the keys ({}) and ({})",
            key.join(", "),
            other.join(", ")
        ));
    }
    let mut merged = Table {
        charset: Some(Charset::Utf8mb4),
        is_detailed: shards.iter().all(|it| it.is_detailed),
        ..Table::default()
    };
    for column in shards.iter().flat_map(|it| &it.columns) {
        let column = stored(column, key.iter().any(|it| same_name(it, &column.name)));
        match merged.position(&column.name) {
            Some(at) => {
                let conflict = || format!("have types of `{}` that no one type holds", column.name);
                let wider = wider(&merged.columns[at], &column).ok_or_else(conflict)?;
                merged.columns[at] = Column {
                    default: column.default.or(wider.default.clone()),
                    ..wider
                };
            }
            None => merged.columns.push(column),
        }
    }
    merged.columns.sort_by_key(|it| {
        applied
            .and_then(|old| old.position(&it.name))
            .unwrap_or(usize::MAX)
    });
    let whole = |name: &String| {
        let part = last
            .indexes
            .iter()
            .filter(|it| it.is_unique())
            .flat_map(|it| &it.parts)
            .find(|it| same_name(&it.column, name));
        part.cloned().unwrap_or_else(|| IndexPart::whole(name))
    };
    merged.indexes.extend(
        (!key.is_empty())
            .then(|| Index::new(PRIMARY, IndexKind::Primary, key.iter().map(whole).collect())),
    );
    for index in shards
        .iter()
        .flat_map(|it| &it.indexes)
        .filter(|it| matches!(it.kind, IndexKind::Plain | IndexKind::ForForeignKey))
    {
        // Text that has taken the place of another type has no prefix to be indexed by.
        let fits = |part: &IndexPart| {
            merged
                .column(&part.column)
                .is_some_and(|it| part.prefix.is_some() || !ColumnKind::TEXTS.contains(&it.kind))
        };
        if !index.hashed
            && index.parts.iter().all(fits)
            && !merged
                .indexes
                .iter()
                .any(|it| same_name(&it.name, &index.name))
        {
            merged.indexes.push(Index {
                kind: IndexKind::Plain,
                ..index.clone()
            });
        }
    }
    Ok(merged)
}

/// The rows of a shard that lacks the column have NULL there, so it has no default and is not computed.
fn stored(column: &Column, is_key: bool) -> Column {
    Column {
        not_null: is_key,
        default: column.default.as_ref().map(|_| DefaultValue::Unknown),
        generated: None,
        inputs: None,
        expression: None,
        is_stored: false,
        auto_increment: false,
        updates_itself: false,
        invisible: false,
        ..column.clone()
    }
}

/// A type that holds each value of both as it is.
fn wider(one: &Column, other: &Column) -> Option<Column> {
    use ColumnKind::{
        BigInt, Bit, Bool, Char, Date, DateTime, Decimal, Double, Enum, Float, LongText, Set, Time,
        Timestamp, VarChar, Year,
    };
    let of_type = |kind, length, scale| Column {
        not_null: one.not_null,
        length,
        scale,
        default: one.default.clone(),
        ..Column::new(&one.name, kind)
    };
    let is_string =
        |it: &Column| matches!(it.kind, Char | VarChar) || ColumnKind::TEXTS.contains(&it.kind);
    let rank = |it: &Column| {
        INTEGERS
            .iter()
            .position(|&kind| kind == it.kind)
            .or((it.kind == Bool).then_some(0))
    };
    let digits = |it: &Column| match it.kind {
        Decimal => Some((it.length? - u32::from(it.scale?), it.scale?)),
        _ => Some((INTEGERS[rank(it)?].default_width(true)?, 0)),
    };
    let has_text = |it: &Column| {
        digits(it).is_some()
            || is_string(it) && it.charset != Some(Charset::Binary)
            || matches!(
                it.kind,
                Float | Double | Year | Date | Time | DateTime | Timestamp
            )
    };
    let (longer, shorter) = if (one.length, one.labels.len()) < (other.length, other.labels.len()) {
        (other, one)
    } else {
        (one, other)
    };
    let sized = |it: &Column| Column {
        name: one.name.clone(),
        default: one.default.clone(),
        ..it.clone()
    };
    Some(match (rank(one), rank(other), digits(one), digits(other)) {
        _ if sized(other) == *one => one.clone(),
        (Some(own), Some(others), ..) if one.unsigned == other.unsigned => Column {
            unsigned: one.unsigned,
            ..of_type(INTEGERS[own.max(others)], None, None)
        },
        (Some(_), Some(_), ..)
            if [one, other]
                .iter()
                .all(|it| it.kind != BigInt || !it.unsigned) =>
        {
            of_type(BigInt, None, None)
        }
        (.., Some(own), Some(others))
            if own.0.max(others.0) + u32::from(own.1.max(others.1)) <= 65 =>
        {
            let scale = own.1.max(others.1);
            of_type(
                Decimal,
                Some(own.0.max(others.0) + u32::from(scale)),
                Some(scale),
            )
        }
        _ if [one, other]
            .iter()
            .all(|it| matches!(it.kind, Float | Double)) =>
        {
            of_type(Double, None, None)
        }
        _ if one.kind == other.kind
            && matches!(one.kind, Time | DateTime | Timestamp | Bit | Year) =>
        {
            sized(longer)
        }
        _ if one.kind == other.kind
            && matches!(one.kind, Enum | Set)
            && longer.labels.starts_with(&shorter.labels) =>
        {
            sized(longer)
        }
        _ if is_string(one)
            && is_string(other)
            && (one.charset == Some(Charset::Binary))
                == (other.charset == Some(Charset::Binary)) =>
        {
            let charset = if one.charset == other.charset {
                one.charset
            } else {
                Some(Charset::Utf8mb4)
            };
            let collation = if one.collation == other.collation {
                one.collation
            } else {
                charset.and_then(|it| Collation::with_suffix(it, "bin"))
            };
            let (kind, length) = match [one, other]
                .iter()
                .all(|it| matches!(it.kind, Char | VarChar))
            {
                true => (VarChar, longer.length),
                false => (LongText, None),
            };
            Column {
                charset,
                collation,
                ..of_type(kind, length, None)
            }
        }
        _ if has_text(one) && has_text(other) && !one.not_null => Column {
            charset: Some(Charset::Utf8mb4),
            ..of_type(LongText, None, None)
        },
        _ => return None,
    })
}
