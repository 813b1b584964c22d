//! What the rows that a table already had hold in each column after `ALTER TABLE`.

use binspool_types::change::{ColumnOrigin, Unlogged};
use binspool_types::charset::Charset;
use binspool_types::definition::{Column, ColumnKind, DefaultValue, Literal, Table};

const INTEGERS: [ColumnKind; 5] = [
    ColumnKind::TinyInt,
    ColumnKind::SmallInt,
    ColumnKind::MediumInt,
    ColumnKind::Int,
    ColumnKind::BigInt,
];
/// Engines that store no rows of their own.
const STORELESS: [&str; 4] = ["blackhole", "federated", "merge", "mrg_myisam"];

/// `sources` has, for each column of `after`, its index in `before` and whether the statement defines it.
pub(super) fn trace(
    before: &Table,
    after: &Table,
    sources: &[(Option<usize>, bool)],
    is_strict: bool,
    unlogged: &mut Vec<Unlogged>,
) -> Vec<ColumnOrigin> {
    let is_storeless = |table: &Table| {
        table
            .engine
            .as_deref()
            .is_some_and(|it| STORELESS.contains(&it))
    };
    if before.system_versioned != after.system_versioned
        || before.engine != after.engine && [before, after].into_iter().any(is_storeless)
    {
        unlogged.push(Unlogged::Unknown);
    }
    let refuses_misfits =
        is_strict && !unlogged.contains(&Unlogged::IgnoredRows) && after.engine.is_none();
    let origin = |(column, &(was, is_defined)): (&Column, &(Option<usize>, bool))| {
        let origin = match was {
            _ if is_defined && column.generated.is_some() => ColumnOrigin::Computed,
            Some(index) => ColumnOrigin::Kept(index),
            None => of_new_column(column),
        };
        match origin {
            ColumnOrigin::Computed => unlogged.push(Unlogged::ComputedColumn),
            ColumnOrigin::Kept(index)
                if !keeps_values(&before.columns[index], column, refuses_misfits) =>
            {
                unlogged.push(Unlogged::ConvertedColumn)
            }
            _ => {}
        }
        origin
    };
    after.columns.iter().zip(sources).map(origin).collect()
}

fn of_new_column(column: &Column) -> ColumnOrigin {
    let text = |text: &str| ColumnOrigin::Constant(Literal::Text(text.to_owned()));
    match (&column.default, column.kind) {
        _ if column.auto_increment => ColumnOrigin::Computed,
        // The session's time zone decides which moment this is.
        (Some(DefaultValue::Literal(literal)), ColumnKind::Timestamp) if !is_zero(literal) => {
            ColumnOrigin::Computed
        }
        (Some(DefaultValue::Literal(literal)), _) => ColumnOrigin::Constant(literal.clone()),
        (Some(_), _) => ColumnOrigin::Computed,
        (None, _) if !column.not_null => ColumnOrigin::Null,
        // The implicit default of its type.
        (None, ColumnKind::Enum) if column.doubts().is_empty() => column
            .labels
            .first()
            .map_or(ColumnOrigin::Computed, |first| text(first)),
        (None, ColumnKind::Date | ColumnKind::DateTime | ColumnKind::Timestamp) => {
            text("0000-00-00")
        }
        (None, ColumnKind::Time) => text("00:00:00"),
        (
            None,
            ColumnKind::Bool
            | ColumnKind::Decimal
            | ColumnKind::Float
            | ColumnKind::Double
            | ColumnKind::Bit
            | ColumnKind::Year,
        ) => zero(),
        (None, kind) if INTEGERS.contains(&kind) => zero(),
        (None, kind) if kind.has_charset() && kind != ColumnKind::Enum => text(""),
        (None, _) => ColumnOrigin::Computed,
    }
}

fn is_zero(literal: &Literal) -> bool {
    matches!(literal, Literal::Text(text) | Literal::Number(text) if !text.contains(|it| ('1'..='9').contains(&it)))
}

fn zero() -> ColumnOrigin {
    ColumnOrigin::Constant(Literal::Number("0".to_owned()))
}

/// Whether each value of `old` is sure to read the same in `new`.
/// With `refuses_misfits`, the statement would have failed at a NULL or an integer that does not fit.
pub fn keeps_values(old: &Column, new: &Column, refuses_misfits: bool) -> bool {
    let size = |column: &Column| {
        INTEGERS.iter().position(|&kind| {
            kind == column.kind || (kind, column.kind) == (ColumnKind::TinyInt, ColumnKind::Bool)
        })
    };
    let is_varying = |column: &Column| {
        column.kind == ColumnKind::VarChar || ColumnKind::TEXTS.contains(&column.kind)
    };
    let is_same_type = (old.kind, old.length, old.scale) == (new.kind, new.length, new.scale);
    let fits = match (size(old), size(new)) {
        (Some(_), Some(_)) if refuses_misfits => true,
        (Some(from), Some(to)) if old.unsigned == new.unsigned => from <= to,
        (Some(from), Some(to)) => old.unsigned && from < to,
        _ if new.unsigned && !old.unsigned => false,
        // A `TEXT` counts bytes, so its most characters are of one byte each.
        _ if is_varying(old)
            && new.kind == ColumnKind::VarChar
            && old.kind != ColumnKind::VarChar =>
        {
            old.capacity()
                .map(|it| (it + 1) * old.bytes_per_character())
                <= new.capacity()
        }
        _ if ColumnKind::TEXTS.contains(&old.kind) && ColumnKind::TEXTS.contains(&new.kind) => {
            old.kind <= new.kind
        }
        _ if is_varying(old) && is_varying(new) => old.capacity() <= new.capacity(),
        _ if (old.kind, new.kind) == (ColumnKind::Decimal, ColumnKind::Decimal) => {
            old.scale == new.scale && old.length <= new.length
        }
        _ => is_same_type && new.labels.starts_with(&old.labels),
    };
    let has_same_text = old.charset == new.charset
        || (old.charset, new.charset) == (Some(Charset::Utf8mb3), Some(Charset::Utf8mb4));
    // NULL becomes the type's zero, and a zero becomes a new number.
    fits && has_same_text
        && (old.not_null
            || !new.not_null
            || refuses_misfits && new.kind != ColumnKind::Timestamp && !new.auto_increment)
        && (old.auto_increment || !new.auto_increment)
}
