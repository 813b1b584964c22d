//! A table between the markers of its copy. The keys that come meanwhile are noted in a table of their own, and at the end
//! the rows without one go. So readers never find the table empty.

use binspool_delivery::{Fills, OpenCopy};
use binspool_types::change::Statement;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::diff::parse_id;
use super::names;
use super::owners::{Found, Target};
use super::table::key_lookup;
use super::transport::{Step, TuplePlace, Tuples, numbered};

/// The mark of a copy that began on a table with rows.
pub const HAS_SEEN_TABLE: u64 = 1;

pub fn seen_name(target: &Target) -> TableName {
    names::seen(&target.options.source_name)
}

/// Asks for a new copy if the open one is of a table that `is_meant`, since the keys that it has collected are void.
pub fn give_up(
    fills: &mut Fills,
    is_meant: impl Fn(&TableName) -> bool,
    why: &str,
) -> Result<(), Error> {
    let Some(copy) = fills
        .copy
        .as_mut()
        .filter(|it| it.mark == HAS_SEEN_TABLE && is_meant(&it.table))
    else {
        return Ok(());
    };
    copy.mark = 0;
    let table = copy.table.clone();
    fills.want_after_ddl(&table, why)
}

/// The table that takes this table's keys, if a copy of it is open that needs them.
pub fn seen_table(
    target: &mut Target,
    found: &Found,
    fills: &mut Fills,
) -> Result<Option<TableName>, Error> {
    let is_own = |it: &OpenCopy| it.mark == HAS_SEEN_TABLE && it.table == found.place.source;
    if !fills.copy.as_ref().is_some_and(is_own) {
        return Ok(None);
    }
    let (seen, key) = (
        seen_name(target),
        numbered(found.applied.key_fields().iter().map(|it| it.ty)),
    );
    let fits = target.db.describe(&seen)?.is_some_and(|seen| {
        seen.columns.len() == key.len()
            && key
                .iter()
                .all(|it| seen.type_of(&it.name) == Some(Some(it.ty)))
    });
    if fits && found.shape().is_some() && found.is_intact() && found.lack().is_none() {
        return Ok(Some(seen));
    }
    give_up(
        fills,
        |_| true,
        "a table on the target was changed during its copy",
    )
    .map(|()| None)
}

pub fn end(target: &mut Target, marker: &Statement, fills: &mut Fills) -> Result<(), Error> {
    let Some(table) = marker.tables.first() else {
        return Ok(());
    };
    let found = target.find_for_rows(table)?;
    let Some(seen) = seen_table(target, &found, fills)? else {
        return Ok(());
    };
    target
        .db
        .sweep(&found.rows, &found.applied.key_fields(), &seen)?;
    target.alter(&seen, &[Step::Drop])
}

/// Deletes the rows that a repair's marker lists as only on the target.
pub fn remove_extra_rows(
    target: &mut Target,
    table: &TableName,
    ids: &[String],
) -> Result<(), Error> {
    let found = target.find_for_rows(table)?;
    let types = Vec::from_iter(found.applied.key_fields().iter().map(|it| it.ty));
    let keys: Vec<_> = ids
        .iter()
        .filter_map(|it| parse_id(it, &types))
        .flatten()
        .collect();
    if found.shape().is_some() && found.is_intact() && !keys.is_empty() {
        let keys = Tuples {
            types: &types,
            place: TuplePlace::Inline(&keys),
        };
        target.db.delete(&[key_lookup(&found)], keys, false)?;
    }
    Ok(())
}
