//! Follows a table's indexes through `ALTER TABLE`, naming and ordering them as a server does.

use binspool_types::definition::{
    ColumnKind, Dialect, ForeignKey, ForeignKeyName, Index, IndexKind, IndexPart, PRIMARY, Table,
    same_name,
};

use super::successor::Successor;
use crate::sql::{AlterAction, IndexSpec, SqlContext};

/// Twice the servers' limit, which leaves room for those that foreign keys turn out not to need.
const MAX_INDEXES: usize = 256;
const INNODB_KEY_BYTES: u64 = 3072;
/// The smallest limit that an engine puts on a key's length.
pub(super) const MYISAM_KEY_BYTES: u64 = 1000;

/// Gives `new`, which has its columns, its indexes and constraints.
pub(super) fn carry_over(
    old: &Table,
    successors: &[Successor],
    actions: &[AlterAction],
    session: &SqlContext,
    new: &mut Table,
) -> Result<(), String> {
    let dialect = session.dialect;
    new.constraints = old.constraints.clone();
    let mut indexes = survivors(old, actions, &mut new.constraints)?;
    let keeps_order = dialect.is_mariadb_from(100_422);
    for index in &mut indexes {
        (index.parts).retain_mut(|part| follow_column(part, successors));
        // Older MariaDB forgets USING HASH, and then ranks the index as any other.
        index.hashed &= keeps_order || !dialect.is_mariadb();
    }
    indexes.retain(|index| !index.parts.is_empty());
    let kept = indexes.len();
    for action in actions {
        match action {
            AlterAction::AddIndex(spec) => {
                let mut known = old.indexes.iter().chain(&indexes[kept..]);
                let name = stated_name(&spec.index);
                if !(spec.if_not_exists && known.any(|index| same_name(stated_name(index), name))) {
                    indexes.push(with_period(spec, actions, &indexes));
                }
            }
            // Names that the server made up would keep tables of one shape from sharing it.
            AlterAction::AddConstraint(name)
                if dialect.is_mariadb() && !name.contains("_ibfk_") =>
            {
                new.constraints.push(name.clone());
            }
            _ => {}
        }
        if indexes.len() > MAX_INDEXES {
            return Err("it makes too many indexes".into());
        }
    }
    let adds_index = indexes[kept..]
        .iter()
        .any(|index| index.kind != IndexKind::Period);
    new.constraints.sort();
    new.constraints.dedup();
    for index in &mut indexes {
        bind_parts(index, new)?;
        // A hash has no order.
        if dialect.is_mariadb() && new.needs_hash(index, INNODB_KEY_BYTES) {
            index
                .parts
                .iter_mut()
                .for_each(|part| part.descending = false);
        }
    }
    for mut index in without_needless(indexes) {
        if index.name.is_empty() || index.kind == IndexKind::Primary {
            index.name = free_name(&index, &new.indexes).into();
        }
        new.indexes.push(index);
    }
    // Newer MariaDB leaves the order alone unless an index is new or the clustered index changed.
    let held_rows = old
        .indexes
        .first()
        .is_some_and(|first| !old.needs_hash(first, INNODB_KEY_BYTES));
    let sorts = !keeps_order
        || adds_index
        || held_rows && leader(old).is_some() && leader(old) != leader(new);
    if sorts && !session.indexes_are_ordered {
        let mut indexes = std::mem::take(&mut new.indexes);
        indexes.sort_by_key(|index| rank(index, new, dialect));
        new.indexes = indexes;
    }
    Ok(())
}

/// The name and size of the first index, if it can stand for a primary key.
fn leader(table: &Table) -> Option<(&str, usize)> {
    let index = table.indexes.first()?;
    let can_lead = index.is_unique() && !is_nullable(index, table);
    can_lead.then_some((&index.name, index.parts.len()))
}

fn is_nullable(index: &Index, table: &Table) -> bool {
    let mut columns = index.parts.iter().map(|part| table.column(&part.column));
    !columns.all(|column| column.is_some_and(|column| column.not_null))
}

/// The old indexes that are not dropped, under their new names.
fn survivors(
    old: &Table,
    actions: &[AlterAction],
    constraints: &mut Vec<String>,
) -> Result<Vec<Index>, String> {
    let mut indexes: Vec<_> = old.indexes.iter().cloned().map(Some).collect();
    let find = |name: &str, is_period: bool| {
        let is_it = |index: &Index| {
            same_name(&index.name, name) && (index.kind == IndexKind::Period) == is_period
        };
        old.indexes.iter().position(is_it)
    };
    for action in actions {
        let dropped = match action {
            AlterAction::DropIndex { name, if_exists } => match find(name, false) {
                None if !if_exists => check_unknown_index(old, name).map(|()| None)?,
                found => found,
            },
            AlterAction::DropPeriod(name) => find(name, true),
            AlterAction::DropConstraint { name, or_unique } => {
                let count = constraints.len();
                constraints.retain(|constraint| !same_name(constraint, name));
                let is_key = |key: &ForeignKey| matches!(&key.name, ForeignKeyName::Given(given) if same_name(given, name));
                let is_index = *or_unique
                    && constraints.len() == count
                    && !old.foreign_keys.iter().any(is_key);
                find(name, false).filter(|&at| is_index && old.indexes[at].is_unique())
            }
            AlterAction::RenameIndex { from, to } => {
                match find(from, false).and_then(|at| indexes[at].as_mut()) {
                    Some(index) => {
                        index.name = to.as_str().into();
                        if index.kind == IndexKind::ForForeignKey {
                            index.kind = IndexKind::Plain;
                        }
                    }
                    None => check_unknown_index(old, from)?,
                }
                None
            }
            _ => None,
        };
        if let Some(at) = dropped {
            indexes[at] = None;
        }
    }
    Ok(indexes.into_iter().flatten().collect())
}

/// A printed definition does not say which indexes exist only for a foreign key, so the number
/// that ends a made-up name can be off. That matters only if a unique index could be meant.
fn check_unknown_index(table: &Table, name: &str) -> Result<(), String> {
    fn stem(name: &str) -> &str {
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_')
    }
    let mut unique = table.indexes.iter().filter(|index| index.is_unique());
    match unique.any(|index| same_name(stem(&index.name), stem(name))) {
        true => Err(format!(
            "it names the index `{name}`, which the definition lacks"
        )),
        false => Ok(()),
    }
}

/// False if the part's column is gone. A new column of the same name takes a dropped one's place.
fn follow_column(part: &mut IndexPart, successors: &[Successor]) -> bool {
    let name = &part.column;
    let mut candidates = successors.iter();
    match candidates.find(|next| same_name(next.was.unwrap_or(&next.column.name), name)) {
        Some(next) => part.column = next.column.name.clone(),
        None => return part.column.is_empty(),
    }
    true
}

/// The name by which `IF NOT EXISTS` knows an index.
fn stated_name(index: &Index) -> &str {
    match index.parts.first() {
        _ if index.kind == IndexKind::Primary => PRIMARY,
        Some(part) if index.name.is_empty() => &part.column,
        _ => &index.name,
    }
}

/// `WITHOUT OVERLAPS` adds the period's end and then its start. A table has one period at most.
fn with_period(spec: &IndexSpec, actions: &[AlterAction], indexes: &[Index]) -> Index {
    let mut index = spec.index.clone();
    if spec.period.is_some() {
        let added = actions.iter().filter_map(|action| match action {
            AlterAction::AddIndex(spec) => Some(&spec.index),
            _ => None,
        });
        let mut candidates = indexes.iter().chain(added);
        if let Some(period) = candidates.find(|index| index.kind == IndexKind::Period) {
            index.parts.extend(period.parts.iter().rev().cloned());
        }
    }
    index
}

/// Gives each part its column's letter case, and drops a prefix that covers the whole column.
fn bind_parts(index: &mut Index, table: &mut Table) -> Result<(), String> {
    let is_plain = !index.is_unique() && index.search.is_none();
    let key_bytes = match table.engine.as_deref() {
        Some("myisam") => MYISAM_KEY_BYTES,
        _ => INNODB_KEY_BYTES,
    };
    for part in (index.parts.iter_mut()).filter(|part| !part.column.is_empty()) {
        let Some(position) = table.position(&part.column) else {
            let name = &part.column;
            return Err(format!("it indexes `{name}`, which the definition lacks"));
        };
        let column = &mut table.columns[position];
        part.column = column.name.clone();
        part.prefix = part.prefix.filter(|&prefix| match column.kind {
            ColumnKind::Char | ColumnKind::VarChar => Some(prefix) < column.length,
            kind => ColumnKind::TEXTS.contains(&kind) || ColumnKind::GEOMETRIES.contains(&kind),
        });
        // A server cuts a part of a plain index that is too long down to the engine's limit.
        let is_string = matches!(column.kind, ColumnKind::Char | ColumnKind::VarChar)
            || ColumnKind::TEXTS.contains(&column.kind);
        let longest = key_bytes / column.bytes_per_character();
        let characters = part.prefix.map(u64::from).or(column.capacity());
        if is_plain && is_string && characters.is_some_and(|it| it > longest) {
            part.prefix = u32::try_from(longest).ok();
        } else if is_plain && column.kind == ColumnKind::TinyText {
            part.prefix.get_or_insert(255);
        }
        column.not_null |= matches!(index.kind, IndexKind::Primary | IndexKind::Period);
    }
    Ok(())
}

/// Leaves out each index for a foreign key that another one can serve.
fn without_needless(indexes: Vec<Index>) -> Vec<Index> {
    let serves = |index: &Index, needed: &Index| {
        needed.kind == IndexKind::ForForeignKey
            && index.kind <= IndexKind::ForForeignKey
            && index.parts.len() >= needed.parts.len()
            && index
                .parts
                .iter()
                .zip(&needed.parts)
                .all(|(it, part)| (&it.column, it.prefix) == (&part.column, part.prefix))
    };
    let mut kept: Vec<Index> = Vec::new();
    for index in indexes {
        kept.retain(|earlier| !serves(&index, earlier));
        if !kept.iter().any(|earlier| serves(earlier, &index)) {
            kept.push(index);
        }
    }
    kept
}

fn free_name(index: &Index, earlier: &[Index]) -> String {
    let stem = match stated_name(index) {
        _ if index.kind == IndexKind::Primary => return PRIMARY.into(),
        "" => "functional_index",
        column => column,
    };
    let is_taken = |name: &str| {
        let mut indexes = earlier.iter().filter(|i| i.kind != IndexKind::Period);
        same_name(name, PRIMARY) || indexes.any(|index| same_name(&index.name, name))
    };
    let mut name = stem.to_owned();
    let mut number = 2;
    while is_taken(&name) {
        name = format!("{stem}_{number}");
        number += 1;
    }
    name
}

/// Servers put the indexes that identify a row best first, and otherwise keep their order.
fn rank(index: &Index, table: &Table, dialect: Dialect) -> (IndexKind, [bool; 3]) {
    if index.kind != IndexKind::Unique {
        let kind = match index.kind {
            IndexKind::ForForeignKey => IndexKind::Plain,
            kind => kind,
        };
        return (kind, [false; 3]);
    }
    if dialect.is_mariadb() && table.needs_hash(index, INNODB_KEY_BYTES) {
        return (index.kind, [true; 3]);
    }
    let partial = index.parts.iter().any(|part| part.prefix.is_some());
    (index.kind, [false, is_nullable(index, table), partial])
}
