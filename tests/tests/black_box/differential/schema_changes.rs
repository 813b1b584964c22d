//! Holds the log's schema changes against `information_schema`, and against what became of the rows.

use std::collections::BTreeMap;

use binspool_io::directory::{Access, Directory};
use binspool_log::read::{Entry, ReadOptions, ReadStep, Reader};
use binspool_tests::{Capture, DefaultProbe};
use binspool_types::change::{ColumnOrigin, Content, TableChange};
use binspool_types::row::TableName;

use super::catalog::Table;
use super::replay::Round;

#[derive(Default)]
pub struct Compared {
    pub definitions: usize,
    pub defaults: usize,
    pub foreign_keys: usize,
    /// Of columns that had rows.
    pub origins: usize,
}

/// `capture` has had every round, each between two rows of `marks.marks`.
pub fn compare(
    capture: &Capture,
    rounds: &[Round],
    probe: &mut DefaultProbe,
    compared: &mut Compared,
) -> Result<(), String> {
    let changes = changes_before_each_mark(capture);
    for (round, changes) in rounds.iter().zip(changes.iter().step_by(2)) {
        let mut latest = BTreeMap::new();
        for change in changes {
            if let Some(name) = &change.old_name {
                latest.remove(name);
            }
            latest.extend(change.new_name.as_ref().map(|name| (name, change)));
        }
        for (name, change) in latest.into_iter().filter(|(name, _)| name.db != "marks") {
            let in_round = |why| format!("before round {}: {why}", round.number);
            let table = find(&round.start, name)
                .ok_or_else(|| in_round(format!("the server lacks {name}")))?;
            let after = change
                .after
                .as_ref()
                .ok_or_else(|| in_round(format!("{name} has no definition")))?
                .unpack();
            compared.defaults += table.details.compare(&after, probe).map_err(in_round)?;
            compared.definitions += 1;
            compared.foreign_keys += after.foreign_keys.len();
            let earlier = round.number.checked_sub(1).zip(change.old_name.as_ref());
            let old = earlier.and_then(|(number, name)| find(&rounds[number].end, name));
            // Other statements of the round may have changed the rows too.
            if let Some(old) = old.filter(|_| changes.len() == 1 && !table.rows.is_empty()) {
                compared.origins += compare_origins(change, old, table).map_err(in_round)?;
            }
        }
    }
    Ok(())
}

fn compare_origins(change: &TableChange, old: &Table, new: &Table) -> Result<usize, String> {
    if !change.unlogged.is_empty() {
        return Ok(0);
    }
    let sorted = |table: &Table, column: usize| {
        let mut cells: Vec<_> = table.rows.iter().map(|row| row[column].clone()).collect();
        cells.sort();
        cells
    };
    for (index, origin) in change.columns.iter().enumerate() {
        let cells = sorted(new, index);
        let holds = match origin {
            // A virtual column has no stored values to keep.
            ColumnOrigin::Kept(_) if new.columns[index].computed => true,
            ColumnOrigin::Kept(was) => cells == sorted(old, *was),
            ColumnOrigin::Null => cells.iter().all(Option::is_none),
            ColumnOrigin::Constant(_) => cells[0].is_some() && cells.first() == cells.last(),
            ColumnOrigin::Computed => false,
        };
        if !holds {
            return Err(format!(
                "{}.{} is not {origin:?}: {cells:.300?}",
                new.name, new.columns[index].name
            ));
        }
    }
    Ok(change.columns.len())
}

fn find<'a>(tables: &'a [Table], name: &TableName) -> Option<&'a Table> {
    tables
        .iter()
        .find(|it| (&it.database, &it.name) == (&name.db, &name.table))
}

fn changes_before_each_mark(capture: &Capture) -> Vec<Vec<TableChange>> {
    let disk = &mut Directory::new(&capture.dir(), Access::Read);
    let mut reader = Reader::open(disk, &ReadOptions::default())
        .unwrap()
        .unwrap();
    let (mut all, mut changes) = (Vec::new(), Vec::new());
    let visitor = &mut |entry: &mut Entry| {
        match &entry.changes.content {
            Content::Statement(statement) => changes.extend(statement.schema.tables.clone()),
            Content::Rows(rows) if rows.table.layout.name.db == "marks" => {
                all.push(std::mem::take(&mut changes))
            }
            Content::Rows(_) => {}
        }
        Ok(())
    };
    while reader.visit(disk, visitor).unwrap() == ReadStep::Worked {}
    all
}
