//! Applies the `json` output to what SELECT gave at a round's start, and compares with its end.

use std::fmt;

use binspool_tests::Finished;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::catalog::{Column, Table};
use super::cells::Cell;

pub struct Round {
    pub number: usize,
    pub full_images: bool,
    pub omits_generated: bool,
    pub start: Vec<Table>,
    pub end: Vec<Table>,
}

#[derive(Deserialize)]
struct Change {
    op: String,
    before: Option<Image>,
    after: Option<Image>,
    source: Source,
}

#[derive(Deserialize)]
struct Source {
    db: Option<String>,
    table: Option<String>,
}

/// A JSON object with its order, and its numbers as they were written.
struct Image(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Image(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Image {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// A cell for each column, or `None` where a partial image has left it unknown.
type Row = Vec<Option<Cell>>;

/// Returns how many changes it applied, or the first difference.
pub fn replay(output: &Finished, rounds: &[Round]) -> Result<usize, String> {
    if output.code != Some(0) {
        return Err(output.stderr.clone());
    }
    let parse = |line| serde_json::from_str(line).map_err(|e| format!("{e} in {line}"));
    let lines = output.stdout.split_terminator('\n');
    let changes: Vec<Change> = lines.map(parse).collect::<Result<_, _>>()?;
    let is_mark =
        |change: &Change| change.op == "c" && change.source.db.as_deref() == Some("marks");
    // Between the rounds lie the DDL, and the rows of CREATE TABLE AS SELECT.
    let parts: Vec<_> = changes.split(is_mark).collect();
    if parts.len() != 2 * rounds.len() + 1 {
        return Err(format!(
            "{} marks for {} rounds",
            parts.len() - 1,
            rounds.len()
        ));
    }

    let mut applied = 0;
    for (round, changes) in rounds.iter().zip(parts.iter().skip(1).step_by(2)) {
        let mut placed = 0;
        for (start, end) in round.start.iter().zip(&round.end) {
            let own = changes.iter().filter(|change| {
                change.source.db.as_ref() == Some(&start.database)
                    && change.source.table.as_ref() == Some(&start.name)
            });
            placed += own.clone().count();
            replay_table(start, own, end, round)
                .map_err(|e| format!("round {}, {}: {e}", round.number, start.sql_name()))?;
        }
        if placed != changes.len() {
            return Err(format!(
                "round {} changes tables that do not exist",
                round.number
            ));
        }
        applied += placed;
    }
    Ok(applied)
}

fn replay_table<'a>(
    table: &Table,
    changes: impl Iterator<Item = &'a Change>,
    end: &Table,
    round: &Round,
) -> Result<(), String> {
    let mut rows = known(table);
    for change in changes {
        let has_generated = change.op == "c" || !round.omits_generated;
        let is_due = |column: &Column| round.full_images && (has_generated || !column.computed);
        let image = |image: &Option<Image>| {
            let image = image.as_ref();
            image.map(|image| cells(table, image, is_due)).transpose()
        };
        match (
            change.op.as_str(),
            image(&change.before)?,
            image(&change.after)?,
        ) {
            ("t", None, None) => rows.clear(),
            ("c", None, Some(after)) => {
                let mut cells = table.columns.iter().zip(&after);
                if let Some((column, _)) = cells.find(|(c, cell)| !c.computed && cell.is_none()) {
                    return Err(format!("an insert lacks {}", column.name));
                }
                rows.push(after);
            }
            ("d", Some(before), None) => drop(take(table, &mut rows, &before, "a delete")?),
            ("u", Some(before), Some(after)) => {
                let old = take(table, &mut rows, &before, "an update")?;
                let cells = table.columns.iter().zip(old).zip(after);
                let merge = cells.map(|((c, old), new)| new.or(old.filter(|_| !c.computed)));
                rows.push(merge.collect());
            }
            (op, ..) => return Err(format!("a change {op:?} of the wrong shape")),
        }
    }
    for row in known(end) {
        take(table, &mut rows, &row, "the final SELECT")?;
    }
    match rows.first() {
        Some(row) => Err(format!("the server does not have {row:?}")),
        None => Ok(()),
    }
}

fn known(table: &Table) -> Vec<Row> {
    let row = |cells: &Vec<Cell>| cells.iter().cloned().map(Some).collect();
    table.rows.iter().map(row).collect()
}

/// Checks the names and their order against `information_schema`.
fn cells(table: &Table, image: &Image, is_due: impl Fn(&Column) -> bool) -> Result<Row, String> {
    let mut members = image.0.iter().peekable();
    let mut row = Row::new();
    for column in &table.columns {
        let member = members.next_if(|(name, _)| *name == column.name);
        row.push(match member.map(|(_, json)| json.get()) {
            None => None,
            Some("null") => Some(None),
            Some(json) => {
                let wrong = || format!("{} is no {}: {json}", column.name, column.data_type);
                Some(Some(column.kind.emitted(json).ok_or_else(wrong)?))
            }
        });
    }
    let mut cells = table.columns.iter().zip(&row);
    if members.next().is_some() || cells.any(|(column, cell)| cell.is_none() && is_due(column)) {
        let emitted: Vec<_> = image.0.iter().map(|(name, _)| name).collect();
        let real: Vec<_> = table.columns.iter().map(|column| &column.name).collect();
        return Err(format!(
            "columns {emitted:?}, where the server has {real:?}"
        ));
    }
    Ok(row)
}

/// Removes the row that agrees with `wanted`. Failing that, it says how the nearest one differs.
fn take(table: &Table, rows: &mut Vec<Row>, wanted: &Row, what: &str) -> Result<Row, String> {
    let differing = |row: &Row| -> Vec<usize> {
        let differs = |&i: &usize| row[i].is_some() && wanted[i].is_some() && row[i] != wanted[i];
        (0..row.len()).filter(differs).collect()
    };
    let nearest = (0..rows.len()).min_by_key(|&index| differing(&rows[index]).len());
    let row = rows.swap_remove(nearest.ok_or(format!("{what} has a row that the replay lacks"))?);
    let Some(&index) = differing(&row).first() else {
        return Ok(row);
    };
    let column = &table.columns[index];
    let show = |row: &Row| format!("{:?}", row[index].as_ref().unwrap());
    Err(format!(
        "in {} ({} {:?}), {what} has {:.300} and the replay {:.300}",
        column.name,
        column.data_type,
        column.charset,
        show(wanted),
        show(&row),
    ))
}
