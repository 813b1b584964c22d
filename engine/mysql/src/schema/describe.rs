//! Turns a DDL statement into data for the log's readers.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::change::{ColumnOrigin, SchemaChange, TableChange, Unlogged};
use binspool_types::definition::PackedTable;
use binspool_types::row::TableName;

use super::catalog::Catalog;
use super::draft::CatalogDraft;
use super::origins;
use crate::sql::{AlterAction, SchemaStatement};

/// Bounds the record of a statement that renames or drops very many tables.
const MOST_DEFINITION_BYTES: usize = 256 << 10;

/// `draft` has run the statement on `catalog`, or has given up on it.
pub(super) fn describe(
    statement: &SchemaStatement,
    catalog: &Catalog,
    draft: &CatalogDraft,
) -> SchemaChange {
    let change = |old_name: Option<&TableName>, new_name: Option<&TableName>| TableChange {
        old_name: old_name.cloned(),
        new_name: new_name.cloned(),
        before: old_name.and_then(|name| catalog.packed(name)).cloned(),
        after: new_name.and_then(|name| draft.table(name)).cloned(),
        ..TableChange::default()
    };
    let (mut tables, mut is_replacing) = (Vec::new(), false);
    match statement {
        SchemaStatement::CreateDatabase { replaces, .. } => is_replacing = *replaces,
        SchemaStatement::CreateTable {
            name,
            if_not_exists,
            replaces,
            copies_rows,
            ..
        } => {
            let is_kept = *if_not_exists && catalog.packed(name).is_some();
            let unlogged = copies_rows
                .then_some(Unlogged::ImportedRows)
                .into_iter()
                .collect();
            tables.push(TableChange {
                unlogged,
                ..change(is_kept.then_some(name), Some(name))
            });
            is_replacing = *replaces;
        }
        SchemaStatement::DropTables(names) => {
            tables.extend(names.iter().map(|name| change(Some(name), None)))
        }
        SchemaStatement::RenameTables { pairs, .. } => tables = rename_steps(pairs, catalog, draft),
        SchemaStatement::AlterTable {
            name,
            actions,
            others,
            unlogged,
            ..
        } => {
            // Only a partition's clause names a table that is not the new name.
            let trade = unlogged.iter().find(|it| **it != Unlogged::IgnoredRows);
            let new_name = others.last().filter(|_| trade.is_none()).unwrap_or(name);
            let mut own = TableChange {
                unlogged: unlogged.clone(),
                ..change(Some(name), Some(new_name))
            };
            trace_columns(&mut own, actions.as_deref().ok(), draft);
            tables.push(own);
            for (other, &cause) in others.iter().zip(trade) {
                tables.push(match cause {
                    Unlogged::RemovedPartition => TableChange {
                        unlogged: vec![Unlogged::ImportedRows],
                        ..change(None, Some(other))
                    },
                    Unlogged::ImportedRows => change(Some(other), None),
                    _ => TableChange {
                        unlogged: vec![cause],
                        ..change(Some(other), Some(other))
                    },
                });
            }
        }
        SchemaStatement::AlterDatabase { .. }
        | SchemaStatement::DropDatabase(_)
        | SchemaStatement::Truncate(_) => {}
    }
    let mut bytes = 0;
    for change in &mut tables {
        change.lineages = [
            change.old_name.as_ref().and_then(|it| catalog.lineage(it)),
            change.new_name.as_ref().and_then(|it| draft.lineage(it)),
        ];
        if bytes > MOST_DEFINITION_BYTES {
            (change.before, change.after) = (None, None);
        }
        bytes += change
            .before
            .iter()
            .chain(&change.after)
            .map(PackedTable::size)
            .sum::<usize>();
    }
    SchemaChange {
        tables,
        replaces: is_replacing,
        ..SchemaChange::default()
    }
}

fn trace_columns(change: &mut TableChange, actions: Option<&[AlterAction]>, draft: &CatalogDraft) {
    match (&change.before, &change.after, actions) {
        (Some(before), Some(after), Some(_)) if !draft.sources.is_empty() => {
            change.columns = origins::trace(
                &before.unpack(),
                &after.unpack(),
                &draft.sources,
                draft.session.is_strict(),
                &mut change.unlogged,
            );
        }
        (Some(before), Some(after), Some(_))
            if before.unpack().columns == after.unpack().columns =>
        {
            change.columns = (0..after.unpack().columns.len())
                .map(ColumnOrigin::Kept)
                .collect();
        }
        (None, .., Some([])) | (_, None, Some([])) => {}
        _ => change.unlogged.push(Unlogged::Unknown),
    }
    change.unlogged.sort();
    change.unlogged.dedup();
}

/// A table may be renamed several times in one statement, as in a swap.
fn rename_steps(
    pairs: &[[TableName; 2]],
    catalog: &Catalog,
    draft: &CatalogDraft,
) -> Vec<TableChange> {
    let pairs = pairs
        .iter()
        .enumerate()
        .filter(|(nth, _)| !draft.idle_renames.contains(nth));
    let pairs: Vec<_> = pairs.map(|(_, pair)| pair.clone()).collect();
    let mut moved = BTreeMap::new();
    let step = |[from, to]: &[TableName; 2]| {
        let table = moved
            .insert(from.clone(), None)
            .unwrap_or_else(|| catalog.packed(from).cloned());
        moved.insert(to.clone(), table.clone());
        TableChange {
            old_name: Some(from.clone()),
            new_name: Some(to.clone()),
            before: table.clone(),
            after: table,
            ..TableChange::default()
        }
    };
    let mut steps: Vec<_> = pairs.iter().map(step).collect();
    // Its last step leaves a table as the draft has it, with its foreign keys following their parents.
    let mut renamed_later = BTreeSet::new();
    for (step, [from, to]) in steps.iter_mut().zip(&pairs).rev() {
        if !renamed_later.contains(to) {
            step.after = draft.table(to).cloned();
        }
        renamed_later.insert(from);
    }
    steps
}
