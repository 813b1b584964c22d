//! The schema of a table that shards share. It has a field for each column that any of them has.

use std::collections::BTreeSet;

use binspool_types::definition::{fold_case, same_name};
use binspool_types::error::Error;

use super::columns::Columns;
use super::format::metadata::{Draft, Metadata, SchemaField};
use super::record::SourceRecord;
use super::shape::Shape;

/// While shards have one column with types that no field holds both of, the later field has its id after its name.
fn second_name(name: &str, id: i32) -> String {
    format!("{name}_{id}")
}

/// Adds and widens fields, and gives the id of each column's. Other processes must see these before any file has them.
pub fn provide_fields(draft: &mut Draft, columns: &Columns) -> Vec<i32> {
    let (mut fields, mut last_id) = (
        draft.metadata.fields().to_vec(),
        draft.metadata.last_column_id,
    );
    let mut ids = Vec::new();
    for column in &columns.list {
        let is_named = |it: &SchemaField| {
            same_name(&it.name, &column.name)
                || same_name(&it.name, &second_name(&column.name, it.id))
        };
        let found = fields
            .iter_mut()
            .filter(|it| is_named(it) && !ids.contains(&it.id))
            .find_map(|field| Some((field.kind()?.wider(column.kind)?, field)));
        match found {
            Some((kind, field)) => {
                *field = field.changed(&field.name, kind);
                ids.push(field.id);
            }
            None => {
                last_id = last_id.saturating_add(1);
                let name = if fields.iter().any(|it| same_name(&it.name, &column.name)) {
                    second_name(&column.name, last_id)
                } else {
                    column.name.clone()
                };
                fields.push(SchemaField::new(last_id, &name, column.kind));
                ids.push(last_id);
            }
        }
    }
    draft.set_fields(fields);
    ids
}

/// The fields after a shard's shape has changed from `earlier`. A field that only this shard used is dropped.
pub fn fields_after(metadata: &Metadata, earlier: &Shape) -> Result<Vec<SchemaField>, Error> {
    let records = SourceRecord::live(metadata)?;
    let used = |id: i32| {
        records
            .iter()
            .flat_map(|it| &it.1.shape.fields)
            .find(|it| it.id == id)
    };
    let mut fields = metadata.fields().to_vec();
    fields.retain(|field| {
        used(field.id).is_some() || earlier.fields.iter().all(|it| it.id != field.id)
    });
    let mut names = BTreeSet::from_iter(fields.iter().map(|it| fold_case(&it.name)));
    for field in &mut fields {
        if let Some((own, kind)) = used(field.id).zip(field.kind())
            && names.insert(fold_case(&own.name))
        {
            *field = field.changed(&own.name, kind);
        }
    }
    Ok(fields)
}
