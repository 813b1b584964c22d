//! Readies a table of the target for its copy.

use binspool_delivery::OpenCopy;
use binspool_types::change::Statement;
use binspool_types::error::Error;

use super::conform::{Change, Conformer};
use super::copies::{HAS_SEEN_TABLE, seen_name};
use super::shape::Shape;
use super::transport::{Step, numbered};

pub fn begin(mut tables: Conformer<'_>, marker: &Statement) -> Result<(), Error> {
    let (Some(table), change) = (marker.tables.first(), marker.schema.tables.first()) else {
        return Ok(());
    };
    tables.fills.copy = None;
    let mut found = tables.target.find_for_ddl(table)?;
    found.require_plain()?;
    // A marker of log format 1 has no definition, and so names no key.
    let definition = change
        .and_then(|it| it.after.as_ref())
        .map(|it| it.unpack());
    let keeps_rows = definition.is_some() && !change.is_some_and(|it| it.is_empty);
    if !keeps_rows && found.shape().is_some() {
        tables.target.db.clear(&found.rows)?;
    }
    let shape = match definition {
        Some(it) => {
            tables
                .conform(
                    &found,
                    Change::before_copy(Shape::of_definition(&it, marker.schema.server)),
                )?
                .shape
        }
        None => found.shape().cloned().unwrap_or_default(),
    };
    tables.settle(&found, shape)?;
    found = tables.target.find(table)?;
    // The rows of a table without a key come in one transaction, which deletes the old ones.
    let (key, mut mark) = (found.applied.key_fields(), 0);
    if keeps_rows && !key.is_empty() && tables.target.db.has_rows(&found.rows)? {
        let (seen, fields) = (
            seen_name(tables.target),
            numbered(key.iter().map(|it| it.ty)),
        );
        tables
            .target
            .alter(&seen, &[Step::Drop, Step::Create(fields)])?;
        mark = HAS_SEEN_TABLE;
    }
    tables.fills.copy = Some(OpenCopy {
        table: table.clone(),
        mark,
    });
    Ok(())
}
