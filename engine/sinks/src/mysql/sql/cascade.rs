//! The statements that do what the source's foreign keys did. The target's own keys stay off.

use std::collections::BTreeMap;
use std::rc::Rc;

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::definition::same_name;
use binspool_types::row::{CascadeStep, Effect, Reference, TableName};

use super::row::put;

/// What a cascade has to know of a table on the target.
pub struct ChildTable {
    pub name: Rc<TableName>,
    /// In a merged table, the condition on the origin column.
    pub own_rows: Option<String>,
    /// The columns with `ON UPDATE CURRENT_TIMESTAMP`, which a cascade does not set off.
    pub self_setting: Vec<String>,
    /// The text columns whose collation tells letters of another case apart.
    pub case_sensitive: Vec<String>,
}

pub type ChildTables = BTreeMap<TableName, Rc<ChildTable>>;

/// Finds the rows of `step` and of the steps below it by joins, and changes the lowest first.
pub struct CascadeWriter<'a> {
    pub children: &'a ChildTables,
    /// What the rows of the first step hold in its columns, as literals.
    pub referring: &'a [Vec<&'a Vec<u8>>],
    /// Stale rows may be in the way.
    pub ignores_duplicates: bool,
    pub statements: Vec<(Rc<TableName>, Vec<u8>)>,
}

impl CascadeWriter<'_> {
    pub fn write<'s>(&mut self, step: &CascadeStep<'s, Vec<u8>>, path: &mut Vec<&'s Reference>) {
        path.push(step.reference);
        step.below.iter().for_each(|below| self.write(below, path));
        let (child, own, mut sql) = (
            &self.children[&step.reference.child],
            format!("t{}", path.len() - 1),
            Vec::new(),
        );
        match &step.effect {
            Effect::Delete => {
                put(&mut sql, ["DELETE ", &own, " FROM "]);
                self.join(path, &mut sql);
            }
            Effect::Set(values) => {
                put(
                    &mut sql,
                    [if self.ignores_duplicates {
                        "UPDATE IGNORE "
                    } else {
                        "UPDATE "
                    }],
                );
                self.join(path, &mut sql);
                put(&mut sql, [" SET "]);
                for (name, value) in values {
                    put(&mut sql, [&own, ".", &quote_name(name), "="]);
                    sql.extend_from_slice(value.as_deref().unwrap_or(b"NULL"));
                    sql.push(b',');
                }
                for name in child
                    .self_setting
                    .iter()
                    .filter(|own| !values.iter().any(|(name, _)| same_name(name, own)))
                {
                    let column = format!("{own}.{}", quote_name(name));
                    put(&mut sql, [&column, "=", &column, ","]);
                }
                sql.pop();
            }
        }
        put(&mut sql, [" WHERE "]);
        for (nth, reference) in path.iter().enumerate() {
            sql.extend(
                self.children[&reference.child]
                    .own_rows
                    .iter()
                    .flat_map(|it| format!("t{nth}.{it} AND ").into_bytes()),
            );
        }
        sql.push(b'(');
        self.condition(path[0], &mut sql);
        sql.push(b')');
        self.statements.push((Rc::clone(&child.name), sql));
        path.pop();
    }

    fn join(&self, path: &[&Reference], sql: &mut Vec<u8>) {
        for (nth, reference) in path.iter().enumerate() {
            let table = format!(
                "{} t{nth}",
                quote_table(&self.children[&reference.child].name)
            );
            let pairs = reference.columns.iter().zip(&reference.parent_columns);
            let equal = pairs.map(|(own, parents)| {
                format!(
                    "t{nth}.{}=t{}.{}",
                    quote_name(own),
                    nth.saturating_sub(1),
                    quote_name(parents)
                )
            });
            match nth {
                0 => put(sql, [&table]),
                _ => put(
                    sql,
                    [
                        " STRAIGHT_JOIN ",
                        &table,
                        " ON ",
                        &equal.collect::<Vec<_>>().join(" AND "),
                    ],
                ),
            }
        }
    }

    fn condition(&self, first: &Reference, sql: &mut Vec<u8>) {
        let columns: Vec<_> = first
            .columns
            .iter()
            .map(|it| format!("t0.{}", quote_name(it)))
            .collect();
        for (nth, values) in self.referring.iter().enumerate() {
            for (place, (column, value)) in columns.iter().zip(values).enumerate() {
                let joint = match (nth, place) {
                    (0, 0) => "",
                    (_, 0) => " OR ",
                    _ => " AND ",
                };
                put(sql, [joint, column, "="]);
                sql.extend_from_slice(value);
            }
        }
    }
}
