//! Looks through the rows for what cannot be undone, and notes what the undo will ask of each table.

use std::collections::BTreeSet;

use binspool_types::bytes::bit;
use binspool_types::filter::Filter;
use binspool_types::row::{Encoding, RowOp, RowsHead, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, Row, Rows, Side, Value};

use crate::documents::{self, Fidelity};
use crate::links::Link;
use crate::obstacle::Obstacle;
use crate::shape::{Action, Shape, ShapeColumn};

/// What the rows of one table have shown.
#[derive(Debug, Default)]
pub struct Findings {
    pub obstacles: BTreeSet<Obstacle>,
    pub warnings: BTreeSet<String>,
    /// Today's names of the columns that the rows have.
    pub columns: Vec<String>,
    pub actions: BTreeSet<Action>,
    /// Those of `actions` that foreign keys have acted on, or will when they are undone.
    pub checked_actions: BTreeSet<Action>,
    /// Expressions that count orphans, for the keys that the undo moves without the server's checks.
    pub orphan_counts: BTreeSet<String>,
}

pub struct RowChecks<'a> {
    pub shape: &'a Shape,
    pub filter: &'a Filter,
    /// The transaction has written rows under `foreign_key_checks=0`.
    pub skips_foreign_keys: bool,
    pub findings: &'a mut Findings,
}

impl RowChecks<'_> {
    pub fn check(&mut self, rows: &mut Rows<'_>) -> Result {
        let (shape, head) = (self.shape, rows.head);
        if self.findings.actions.is_empty() {
            self.check_table(&rows.table.layout.name);
        }
        if !is_whole(shape, head) {
            self.findings.obstacles.insert(Obstacle::PartialImages);
            return Ok(());
        }
        let is_of_interest =
            |it: &ShapeColumn| it.is_retyped || matches!(it.encoding, Encoding::Json { .. });
        let needs_each_row = shape.row_end.is_some()
            || !(shape.links.is_empty() && shape.former_links.is_empty())
            || shape.columns.iter().any(is_of_interest);
        let mut cursor = rows.cursor();
        while let Some(mut row) = cursor.next_row()? {
            match shape.action(head.op, &mut row)? {
                Some(action) => self.check_row(head, action, &mut row)?,
                None if head.op == RowOp::Insert => {}
                None => drop(self.findings.obstacles.insert(Obstacle::DeletedHistory)),
            }
            if !needs_each_row {
                break;
            }
        }
        Ok(())
    }

    fn check_table(&mut self, name: &TableName) {
        let Self {
            shape, findings, ..
        } = self;
        findings.obstacles.extend(shape.obstacles.iter().cloned());
        findings.columns = shape.columns.iter().map(|it| it.name.clone()).collect();
        for column in &shape.dropped {
            let warning = format!("{name} has since lost the column {column}");
            findings.warnings.insert(warning);
        }
    }

    fn check_row(
        &mut self,
        head: &RowsHead<'_>,
        action: Action,
        row: &mut Row<impl RowSource>,
    ) -> Result {
        let (shape, findings) = (self.shape, &mut *self.findings);
        if findings.actions.insert(action) {
            for column in &shape.excluded {
                // Without a key, rows that differ only there cannot be told apart.
                if action == Action::Delete || shape.key.is_empty() {
                    (findings.obstacles).insert(Obstacle::ExcludedColumn(column.clone()));
                } else if action == Action::Update {
                    findings.warnings.insert(format!(
                        "{} keeps the present values of its excluded column {column}, which the log lacks",
                        shape.label
                    ));
                }
            }
        }
        for (nth, column) in shape.columns.iter().enumerate() {
            let is_document = matches!(column.encoding, Encoding::Json { .. });
            if !column.is_retyped && !is_document || column.is_generated {
                continue;
            }
            let is_touched = action != Action::Update || row.is_changed(column.index)?;
            let finds_row = shape.key.is_empty() || shape.key.contains(&nth);
            if column.is_retyped && (is_touched || finds_row) {
                (findings.obstacles).insert(Obstacle::Retyped(column.name.clone()));
            }
            if is_touched
                && action != Action::Insert
                && let Some(Value::Json(document)) = row.value(Side::First, column.index)?
                && documents::fidelity(row.source, document)? == Fidelity::Lossy
            {
                (findings.obstacles).insert(Obstacle::JsonType(column.name.clone()));
            }
        }
        match action {
            Action::Insert if self.skips_foreign_keys => {}
            Action::Update if head.skips_cascades && !self.skips_foreign_keys => {
                for link in &shape.links {
                    if link.is_set_off(row)? {
                        findings.orphan_counts.insert(link.count_orphans());
                    }
                }
            }
            _ if head.skips_cascades => {}
            _ => {
                findings.checked_actions.insert(action);
                for link in shape.links.iter().chain(&shape.former_links) {
                    self.check_link(link, action, row)?;
                }
            }
        }
        Ok(())
    }

    fn check_link(&mut self, link: &Link, action: Action, row: &mut Row<impl RowSource>) -> Result {
        let lost = match action {
            _ if !link.may_be_referred_to(row, Side::First) => return Ok(()),
            Action::Delete => &link.lost_on_delete,
            Action::Update if link.is_set_off(row)? => &link.lost_on_update,
            _ => return Ok(()),
        };
        for child in lost {
            let obstacle = Obstacle::Cascade(child.clone());
            if self.filter.captures(child) {
                self.findings.obstacles.insert(obstacle);
            } else {
                (self.findings.warnings).insert(obstacle.describe(&self.shape.label));
            }
        }
        Ok(())
    }
}

/// The captured tables that these rows of a table that is not captured have changed.
pub fn hidden_cascades(rows: &mut Rows<'_>, filter: &Filter) -> Result<BTreeSet<TableName>> {
    let (head, mut reached) = (rows.head, BTreeSet::new());
    let Some(cascades) = &rows.table.layout.cascades else {
        return Ok(reached);
    };
    let mut cursor = rows.cursor();
    while let Some(mut row) = cursor.next_row()? {
        let Some(change) = row.parent_change(head, cascades)? else {
            continue;
        };
        let set_off = cascades
            .direct()
            .filter(|it| it.effect(&change.effect).is_some());
        let children = set_off.flat_map(|it| cascades.reach(it));
        reached.extend(children.filter(|it| filter.captures(it)).cloned());
    }
    Ok(reached)
}

/// Whether the images hold all that the undo needs. An update needs the key, and the old value of whatever it may have set.
fn is_whole(shape: &Shape, head: &RowsHead<'_>) -> bool {
    let has = |index| bit(head.first_columns, index);
    if shape.written().all(|it| has(it.index)) {
        return true;
    }
    let mut key = shape.key.iter().map(|&nth| &shape.columns[nth]);
    head.op == RowOp::Update
        && shape.row_end.is_none()
        && !shape.key.is_empty()
        && key.all(|it| has(it.index) && !it.is_generated)
        && (shape.written()).all(|it| has(it.index) || !bit(head.second_columns, it.index))
}
