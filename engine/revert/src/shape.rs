//! The columns of a table's rows in the log, matched with the table as it is today.

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::definition::{Column, ColumnKind, Generated, Table, same_name};
use binspool_types::row::{Encoding, Presence, RowOp, TableLayout};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, Row, Side};

use crate::links::Link;
use crate::obstacle::Obstacle;
use crate::target::{ColumnStatus, Target};

pub struct Shape {
    /// Today's name, quoted and not.
    pub table: String,
    pub label: String,
    /// Those that the log shows and the table still has.
    pub columns: Vec<ShapeColumn>,
    /// Indexes into `columns`. Empty if no key is sure to find just one row.
    pub key: Vec<usize>,
    /// The quoted names of the columns that an update would set by itself.
    pub self_updating: Vec<String>,
    /// Today's foreign keys that cascade from it, and those at the time of the rows.
    pub links: Vec<Link>,
    pub former_links: Vec<Link>,
    /// Under system versioning, the layout's column for the end of a row's life.
    pub row_end: Option<usize>,
    /// Strict mode may refuse what the server computes, where the source only warned.
    pub computes: bool,
    /// It would refuse an insert too, for a column that has neither a value nor a default.
    pub lacks_default: bool,
    /// The names of the columns whose values do not come back.
    pub dropped: Vec<String>,
    pub excluded: Vec<String>,
    pub obstacles: Vec<Obstacle>,
}

pub struct ShapeColumn {
    /// Its place in the layout.
    pub index: usize,
    pub name: String,
    pub quoted: String,
    pub encoding: Encoding,
    pub is_generated: bool,
    pub is_retyped: bool,
    /// A change of it may break a unique or a foreign key.
    pub is_constrained: bool,
}

/// What a change did to the current version of its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

impl Shape {
    pub fn new(layout: &TableLayout, target: &Target) -> Self {
        let (mut columns, mut obstacles) = (Vec::new(), Vec::new());
        let (mut dropped, mut excluded) = (Vec::new(), Vec::new());
        let definition = target.definition.as_ref();
        for (index, logged) in layout.columns.iter().enumerate() {
            match (logged.presence, target.column_status(&logged.name)) {
                (
                    Presence::Shown,
                    ColumnStatus::Kept {
                        name,
                        definition: column,
                        is_retyped,
                    },
                ) => columns.push(ShapeColumn {
                    index,
                    name: name.to_owned(),
                    quoted: quote_name(name),
                    encoding: logged.encoding,
                    is_generated: column.map_or(logged.generated, |it| it.generated.is_some()),
                    is_retyped,
                    is_constrained: definition.is_none_or(|it| is_constrained(it, name)),
                }),
                _ if logged.generated => {}
                (_, ColumnStatus::Dropped) => dropped.push(logged.name.clone()),
                (Presence::Shown, _) => obstacles.push(Obstacle::Altered(format!(
                    "no longer has the column {}, and the log does not show what became of it",
                    logged.name
                ))),
                _ => excluded.push(logged.name.clone()),
            }
        }
        let row_end = layout
            .row_end()
            .or_else(|| declared_row_end(definition?, &columns));
        let logged_key = layout.key.iter().filter(|&&it| Some(it) != row_end);
        let key: Option<Vec<_>> = logged_key
            .map(|&index| columns.iter().position(|it| it.index == index))
            .collect();
        let is_unique = |key: &Vec<usize>| {
            let names: Vec<_> = key.iter().map(|&nth| &*columns[nth].name).collect();
            definition.is_none_or(|it| is_unique_on(it, &names))
        };
        let position = |name: &str| columns.iter().find(|it| same_name(&it.name, name));
        let today = definition.map_or(&[][..], |it| &it.columns);
        Self {
            table: quote_table(&target.name),
            label: target.name.to_string(),
            key: key.filter(is_unique).unwrap_or_default(),
            self_updating: self_updating(definition, &columns),
            links: (target.cascades.iter())
                .flat_map(|it| Link::all(it, |name| Some(position(name)?.index)))
                .collect(),
            former_links: (layout.cascades.iter())
                .flat_map(|it| Link::all(it, |name| layout.position(name)))
                .collect(),
            row_end,
            computes: today
                .iter()
                .any(|it| it.generated == Some(Generated::Expression)),
            lacks_default: today
                .iter()
                .any(|it| it.not_null && it.default.is_none() && position(&it.name).is_none()),
            columns,
            dropped,
            excluded,
            obstacles,
        }
    }

    pub fn written(&self) -> impl Iterator<Item = &ShapeColumn> {
        self.columns.iter().filter(|it| !it.is_generated)
    }

    /// `None` if the change is about an earlier version of its row.
    pub fn action(&self, op: RowOp, row: &mut Row<impl RowSource>) -> Result<Option<Action>> {
        let mut is_history = |side| {
            self.row_end
                .map_or(Ok(false), |it| row.is_history(side, it))
        };
        Ok(match op {
            _ if is_history(Side::First)? => None,
            RowOp::Insert | RowOp::Read => Some(Action::Insert),
            RowOp::Delete => Some(Action::Delete),
            _ if is_history(Side::Merged)? => Some(Action::Delete),
            RowOp::Update | RowOp::PartialUpdate => Some(Action::Update),
        })
    }
}

/// In the log of an older release, a layout shows the row end only by its usual name or its place in the key.
fn declared_row_end(table: &Table, logged: &[ShapeColumn]) -> Option<usize> {
    let mut columns = table.columns.iter();
    let declared = columns.find(|it| it.generated == Some(Generated::RowEnd))?;
    let column = logged
        .iter()
        .find(|it| same_name(&it.name, &declared.name))?;
    (column.encoding == Encoding::Timestamp { digits: 6 }).then_some(column.index)
}

/// Other tables' foreign keys need an index here, so any index counts.
fn is_constrained(table: &Table, column: &str) -> bool {
    let mut parts = table.indexes.iter().flat_map(|it| &it.parts);
    // Any column may feed an expression.
    !table.is_detailed
        || parts.any(|part| {
            same_name(&part.column, column)
                || table
                    .column(&part.column)
                    .is_none_or(|it| it.generated.is_some())
        })
}

fn is_unique_on(table: &Table, key: &[&str]) -> bool {
    let is_covered = |name: &str| {
        key.iter().any(|it| same_name(it, name))
            || table
                .column(name)
                .is_some_and(|it| it.generated == Some(Generated::RowEnd))
    };
    let mut unique = table.indexes.iter().filter(|it| it.is_unique());
    unique.any(|index| index.parts.iter().all(|it| is_covered(&it.column)))
}

/// Without a definition that tells, each column that could have `ON UPDATE`.
fn self_updating(definition: Option<&Table>, logged: &[ShapeColumn]) -> Vec<String> {
    use Encoding::{DateTime, OldDateTime, OldTimestamp, Timestamp};
    let Some(table) = definition else {
        let could = |it: &&ShapeColumn| {
            !it.is_generated
                && matches!(
                    it.encoding,
                    DateTime { .. } | Timestamp { .. } | OldDateTime { .. } | OldTimestamp { .. }
                )
        };
        return logged
            .iter()
            .filter(could)
            .map(|it| it.quoted.clone())
            .collect();
    };
    let may = |it: &&Column| {
        let could = matches!(it.kind, ColumnKind::DateTime | ColumnKind::Timestamp);
        it.updates_itself || !table.is_detailed && could && it.generated.is_none()
    };
    let found = table.columns.iter().filter(may);
    found.map(|it| quote_name(&it.name)).collect()
}
