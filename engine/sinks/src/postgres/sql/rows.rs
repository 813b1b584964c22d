//! Statements on rows. Each lookup is a lateral subquery that `OFFSET 0` keeps apart, so it goes through an index whatever
//! the statistics say.

use binspool_types::row::TableName;

use super::{digest_of, list, literal, name_list, quote_name, quote_table, quote_text};
use crate::postgres::shape::{Equality, Field};
use crate::postgres::transport::{Assigned, Lookup, OwnRows, TuplePlace, Tuples};
use crate::postgres::values::PgType;

pub fn copy(table: &TableName, fields: &[Field]) -> String {
    let columns = match fields {
        [] => String::new(),
        _ => format!(" ({})", name_list("", fields)),
    };
    format!(
        "COPY {}{columns} FROM STDIN (FORMAT binary)",
        quote_table(table)
    )
}

/// Calls the table `t`, and ends with a condition.
fn own(rows: &OwnRows) -> String {
    format!("{} t WHERE {}", quote_table(&rows.table), is_own(rows))
}

fn is_own(rows: &OwnRows) -> String {
    rows.origin.as_ref().map_or("TRUE".to_owned(), |it| {
        format!("t.{} = {}", quote_name(&it.column), quote_text(&it.value))
    })
}

/// The tuples as `u`, with the columns `c0` and so on.
fn input(tuples: Tuples<'_>) -> String {
    let types = || tuples.types.iter().enumerate();
    match tuples.place {
        TuplePlace::Table(table) => format!("{} u", quote_table(table)),
        TuplePlace::Inline(_) => format!(
            "unnest({}) u ({})",
            list(
                types().map(|(nth, ty)| format!("${}::{ty}[]", nth + 1)),
                ", "
            ),
            list(types().map(|(nth, _)| format!("c{nth}")), ", ")
        ),
    }
}

/// What the lookup at this level compares its `nth` column with.
fn sought(level: usize, nth: usize, field: &Field) -> String {
    match level {
        0 => format!("u.c{nth}::{}", field.ty),
        _ => format!("r{}.c{nth}::{}", level - 1, field.ty),
    }
}

/// Joins the tuples with the first `levels` lookups, as `r0` and so on.
fn joined(path: &[Lookup], levels: usize, tuples: Tuples<'_>) -> String {
    let mut sql = input(tuples);
    for (level, lookup) in path.iter().enumerate().take(levels) {
        let passed = path
            .get(level + 1)
            .into_iter()
            .flat_map(|it| &it.parent_columns);
        let passed = passed
            .enumerate()
            .map(|(nth, it)| format!(", t.{} AS c{nth}", quote_name(it)));
        sql += &format!(
            ", LATERAL (SELECT t.ctid AS tid{} FROM {}",
            list(passed, ""),
            own(&lookup.rows)
        );
        for (nth, (field, _)) in lookup.columns.iter().enumerate() {
            let sides = [
                format!("t.{}", quote_name(&field.name)),
                sought(level, nth, field),
            ];
            sql += &format!(" AND {}", sides.join(" = "));
            if let [Some(own), Some(other)] = sides.map(|it| digest_of(&it, field.ty))
                && lookup.is_digested
            {
                sql += &format!(" AND {own} = {other}");
            }
        }
        sql += &format!(" OFFSET 0) r{level}");
    }
    sql
}

/// The place of the last lookup, and its table.
fn last(path: &[Lookup]) -> (usize, String) {
    let level = path.len() - 1;
    (level, quote_table(&path[level].rows.table))
}

pub fn delete(path: &[Lookup], tuples: Tuples<'_>, is_unlikely: bool) -> String {
    let (level, table) = last(path);
    let mut found = format!(
        "SELECT r{level}.tid FROM {}",
        joined(path, path.len(), tuples)
    );
    // One look at the range spares a snapshot's rows a lookup each.
    if let ([lookup], true) = (path, is_unlikely && !path[0].is_digested) {
        let each = |part: &dyn Fn(usize) -> String| list((0..lookup.columns.len()).map(part), ", ");
        let end = |order: &str| {
            let order = each(&|nth| format!("c{nth} {order}"));
            format!("(SELECT * FROM {} ORDER BY {order} LIMIT 1)", input(tuples))
        };
        let key = each(&|nth| format!("t.{}", quote_name(&lookup.columns[nth].0.name)));
        let [low, high] = ["low", "high"].map(|it| each(&|nth| format!("{it}.c{nth}")));
        found += &format!(
            " WHERE EXISTS (SELECT FROM {} low, {} high, LATERAL (SELECT FROM {table} t \
             WHERE ({key}) >= ({low}) AND ({key}) <= ({high}) ORDER BY {key} LIMIT 1) between_them)",
            end("ASC"),
            end("DESC")
        );
    }
    format!("DELETE FROM {table} WHERE ctid = ANY (ARRAY({found}))")
}

pub fn update(path: &[Lookup], tuples: Tuples<'_>, fields: &[Field]) -> String {
    let ((level, table), first) = (last(path), tuples.types.len() - fields.len());
    let assignment = |(field, nth): (&Field, usize)| {
        format!("{} = f.c{nth}::{}", quote_name(&field.name), field.ty)
    };
    format!(
        "UPDATE {table} t SET {} FROM (SELECT r{level}.tid, u.* FROM {} OFFSET 0) f WHERE t.ctid = f.tid",
        list(fields.iter().zip(first..).map(assignment), ", "),
        joined(path, path.len(), tuples)
    )
}

pub fn near_match(path: &[Lookup], tuples: Tuples<'_>) -> String {
    let level = path.len() - 1;
    let (lookup, rows) = (&path[level], own(&path[level].rows));
    let (mut values, mut loose, mut exact) = (Vec::new(), Vec::new(), Vec::new());
    let mut odd = [vec!["FALSE".to_owned()], vec!["FALSE".to_owned()]];
    for (nth, (field, equality)) in lookup.columns.iter().enumerate() {
        let sides = [
            format!("t.{}", quote_name(&field.name)),
            format!("p.c{nth}"),
        ];
        values.push(format!("{} AS c{nth}", sought(level, nth, field)));
        exact.push(sides.join(" = "));
        if *equality == Equality::Folded {
            for (tests, side) in odd.iter_mut().zip(&sides) {
                tests.push(format!("{side} COLLATE \"C\" ~ '[^ -~]'"));
            }
        }
        let folded = sides.map(|it| match equality {
            Equality::Bytes => it,
            Equality::Padded => format!("rtrim({it})"),
            _ => format!("lower(rtrim({it}) COLLATE \"C\")"),
        });
        loose.push(folded.join(" = "));
    }
    let [in_children, in_parents] = odd.map(|it| it.join(" OR "));
    format!(
        "WITH p AS MATERIALIZED (SELECT {} FROM {}) SELECT '' WHERE EXISTS (SELECT FROM p) AND EXISTS (SELECT FROM {rows}) \
         AND (EXISTS (SELECT FROM p WHERE {in_parents}) OR EXISTS (SELECT FROM {rows} AND ({in_children})) \
         OR (SELECT count(*) FROM p, {rows} AND {} AND NOT ({})) > 0)",
        values.join(", "),
        joined(path, level, tuples),
        loose.join(" AND "),
        exact.join(" AND ")
    )
}

pub fn delete_equal(table: &TableName, fields: &[Field], old: &TableName) -> String {
    const MOST_RANGES: usize = 3;
    let [table, old] = [table, old].map(quote_table);
    let digest = format!(
        "sha256(convert_to(ROW({})::text, 'UTF8'))",
        name_list("t.", fields)
    );
    // Most rows are then passed over without their digest.
    let range = |field: &Field| {
        let name = quote_name(&field.name);
        format!(
            " AND (t.{name} IS NULL OR t.{name} BETWEEN (SELECT min({name}) FROM {old}) AND (SELECT max({name}) FROM {old}))"
        )
    };
    let ordered = fields.iter().filter(|it| it.ty <= PgType::TimestampTz);
    format!(
        "DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT tid FROM (
            SELECT t.ctid AS tid, o.times, row_number() OVER (PARTITION BY o.digest) AS nth
            FROM {table} t, (SELECT {digest} AS digest, count(*) AS times FROM {old} t GROUP BY 1) o WHERE o.digest = {digest}{}
         ) found WHERE nth <= times))",
        list(ordered.take(MOST_RANGES).map(range), "")
    )
}

pub fn sweep(rows: &OwnRows, key: &[Field], seen: &TableName) -> String {
    let equal = key
        .iter()
        .enumerate()
        .map(|(nth, it)| format!("s.c{nth} = t.{}", quote_name(&it.name)));
    format!(
        "ANALYZE {0}; DELETE FROM {1} AND NOT EXISTS (SELECT FROM {0} s WHERE {2})",
        quote_table(seen),
        own(rows),
        list(equal, " AND ")
    )
}

pub fn clear(rows: &OwnRows) -> String {
    format!("DELETE FROM {}", own(rows))
}

pub fn any_row(rows: &OwnRows) -> String {
    format!("SELECT '' FROM {} LIMIT 1", own(rows))
}

pub fn assign(rows: &OwnRows, values: &[(Field, Assigned)]) -> String {
    let assignment = |(field, value): &(Field, Assigned)| {
        let value = match value {
            Assigned::Null => "NULL".to_owned(),
            Assigned::Column(name) => format!("t.{}", quote_name(name)),
            Assigned::Value(ty, bytes) => literal(*ty, bytes),
        };
        format!("{} = {value}::{}", quote_name(&field.name), field.ty)
    };
    let assignments = list(values.iter().map(assignment), ", ");
    format!(
        "UPDATE {} t SET {assignments} WHERE {}",
        quote_table(&rows.table),
        is_own(rows)
    )
}

/// Of a string with more than `most_bytes`, it selects that many and the SHA-256 of all.
pub fn scan(rows: &OwnRows, fields: &[Field], most_bytes: usize) -> String {
    let cell = |field: &Field| {
        let name = format!("t.{}", quote_name(&field.name));
        let bytes = match field.ty {
            PgType::Text | PgType::Json => format!("convert_to({name}::text, 'UTF8')"),
            PgType::Bytea => name,
            _ => return name,
        };
        format!(
            "CASE WHEN length({bytes}) > {most_bytes} THEN substr({bytes}, 1, {most_bytes}) || sha256({bytes}) ELSE {bytes} END"
        )
    };
    format!(
        "SELECT {} FROM {}",
        list(fields.iter().map(cell), ", "),
        own(rows)
    )
}
