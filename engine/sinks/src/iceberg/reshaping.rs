//! Gives a table other columns. Field ids follow renames and widening, and rows are rewritten only where that is not enough.

use binspool_delivery::rules::{PartitionRule, Route};
use binspool_types::error::Error;

use super::columns::{Column, Columns, OldRows};
use super::format::cell::{Cell, Type, cell_at, cells, row_of};
use super::format::metadata::Draft;
use super::format::partition::{IDENTITY, Partitioning};
use super::holding::Holding;
use super::merged;
use super::rows::{Destination, RowSet};
use super::shape::{Field, Shape};
use super::table_commit::{MOST_TRIES, contended};
use super::workspace::Workspace;

/// How the rows of one shape become those of another.
pub struct Conversion {
    pub shape: Shape,
    /// For each field, the old one that has its values, or else its cell.
    sources: Vec<Result<usize, Vec<u8>>>,
    /// No value is unknown.
    pub is_exact: bool,
}

impl Conversion {
    fn new(old: &Shape, columns: &Columns, shape: Shape) -> Self {
        let source = |(column, field): (&Column, &Field)| match &column.old_rows {
            OldRows::Named(name) => old
                .position(name)
                .filter(|&at| field.kind.converts(old.fields[at].kind))
                .map(Ok),
            OldRows::Cell(cell) => Some(Err(cell.clone())),
            OldRows::Unknown => None,
        };
        let sources: Vec<_> = columns.list.iter().zip(&shape.fields).map(source).collect();
        let is_exact = sources.iter().all(Option::is_some);
        Self {
            sources: sources
                .into_iter()
                .map(|it| it.unwrap_or_else(|| Err(row_of([Cell::Null]))))
                .collect(),
            shape,
            is_exact,
        }
    }

    /// A set with the converted rows of `old`, whose files go where those of `like` do.
    pub fn rewrite(
        &self,
        work: &Workspace,
        old: &mut RowSet,
        like: &Destination,
    ) -> Result<RowSet, Error> {
        let mut rows = RowSet::new(work, self.shape.clone(), like.clone())?;
        old.rewrite_into(work, &mut rows, |row| {
            let old: Vec<_> = cells(row).collect();
            row_of(self.sources.iter().zip(&self.shape.fields).map(
                |(source, field)| match source {
                    Ok(at) => field.kind.convert(old[*at]),
                    Err(cell) => cell_at(cell, 0),
                },
            ))
        })?;
        Ok(rows)
    }

    /// Whether the files of `old` read right under the new shape.
    fn keeps_files(&self, old: &Shape, is_shard: bool) -> bool {
        let reads_right = |(source, field): (&Result<usize, Vec<u8>>, &Field)| match source {
            Ok(at) => old.fields[*at].id == field.id,
            Err(cell) => {
                cell_at(cell, 0) == Cell::Null && old.fields.iter().all(|it| it.id != field.id)
            }
        };
        // A field that one shard drops stays for the others.
        let hides_dropped = !is_shard
            || old
                .fields
                .iter()
                .all(|old| self.shape.fields.iter().any(|it| it.id == old.id));
        self.sources.iter().zip(&self.shape.fields).all(reads_right)
            && hides_dropped
            && old.spec == self.shape.spec
    }
}

impl Holding {
    /// Says whether the rows that it has are still the source's.
    pub fn reshape(
        &mut self,
        work: &Workspace,
        route: &Route,
        columns: &Columns,
    ) -> Result<bool, Error> {
        let old = self.rows.shape.clone();
        let continued = |column: &Column| {
            if let OldRows::Named(name) = &column.old_rows {
                old.position(name)
            } else {
                None
            }
        };
        let conversion = Conversion::new(
            &old,
            columns,
            self.shape_for(work, route, columns, continued)?,
        );
        let is_exact = conversion.is_exact || !self.rows.may_have_rows();
        if conversion.keeps_files(&old, self.place.origin.is_some()) || !self.rows.may_have_rows() {
            self.rows.set_shape(work, conversion.shape)?;
        } else {
            let destination = self.rows.destination.clone();
            let rows = conversion.rewrite(work, &mut self.rows, &destination)?;
            std::mem::replace(&mut self.rows, rows).discard(work)?;
        }
        Ok(is_exact)
    }

    /// The conversion for rows of the shape `old` that replace this table's rows, as in a rename.
    pub fn conversion_from(
        &mut self,
        work: &Workspace,
        route: &Route,
        columns: &Columns,
        old: &Shape,
    ) -> Result<Conversion, Error> {
        let own = self.rows.shape.clone();
        Ok(Conversion::new(
            old,
            columns,
            self.shape_for(work, route, columns, |it| own.position(&it.name))?,
        ))
    }

    /// `continued` gives the index of the field whose id a column should keep.
    fn shape_for(
        &mut self,
        work: &Workspace,
        route: &Route,
        columns: &Columns,
        continued: impl Fn(&Column) -> Option<usize>,
    ) -> Result<Shape, Error> {
        let old = &self.rows.shape;
        let kept = |column: &Column| {
            let field = &old.fields[continued(column)?];
            Some((field.id, field.kind.wider(column.kind)?))
        };
        let is_unchanged = |column: &Column| {
            continued(column).is_some_and(|at| {
                old.fields[at].name == column.name && old.fields[at].kind.holds(column.kind)
            })
        };
        let ids: Vec<_> = match route.origin.is_some() && !columns.list.iter().all(is_unchanged) {
            true => self
                .share_fields(work, columns)?
                .into_iter()
                .zip(&columns.list)
                .map(|(id, it)| Some(kept(it).filter(|it| it.0 == id).unwrap_or((id, it.kind))))
                .collect(),
            false => columns.list.iter().map(kept).collect(),
        };
        let mut last_id = self.last_column_id;
        let field = |(column, kept): (&Column, Option<(i32, Type)>)| {
            let (id, kind) = kept.unwrap_or_else(|| {
                last_id = last_id.saturating_add(1);
                (last_id, column.kind)
            });
            Field {
                id,
                name: column.name.clone(),
                kind,
                default: column.default.clone(),
            }
        };
        let mut shape = Shape {
            fields: columns.list.iter().zip(ids).map(field).collect(),
            key: columns.key.clone(),
            spec: Vec::new(),
        };
        let origin = route
            .origin
            .as_ref()
            .and_then(|it| shape.position(&it.column));
        shape.spec.extend(origin.map(|at| Partitioning {
            source_id: shape.fields[at].id,
            transform: IDENTITY.to_owned(),
        }));
        if let Some(rule) = &route.partition {
            // The rule follows a column that was renamed.
            let was_partitioned = |column: &Column| {
                continued(column).is_some_and(|at| {
                    old.spec
                        .iter()
                        .skip(origin.iter().count())
                        .any(|it| it.source_id == old.fields[at].id)
                })
            };
            let at = shape
                .position(&rule.column)
                .or_else(|| columns.list.iter().position(was_partitioned))
                .filter(|at| Some(*at) != origin);
            let partitioning = at
                .map(|at| partitioning(rule, &shape.fields[at], &self.place.table))
                .transpose()?;
            shape.spec.extend(partitioning);
        }
        self.last_column_id = last_id;
        Ok(shape)
    }

    fn share_fields(&self, work: &Workspace, columns: &Columns) -> Result<Vec<i32>, Error> {
        let catalog = &work.warehouse.catalog;
        for _ in 0..MOST_TRIES {
            let Some(table) = catalog
                .load(&self.place.table)?
                .filter(|it| it.metadata.table_uuid == self.uuid())
            else {
                break;
            };
            let mut draft = Draft::new(&table.metadata);
            let ids = merged::provide_fields(&mut draft, columns);
            for field in draft.metadata.fields() {
                table
                    .metadata
                    .check_column_name(&table.name, field.id, &field.name)?;
            }
            if draft.updates.is_empty() || catalog.commit(&table, draft)?.is_some() {
                return Ok(ids);
            }
        }
        Err(contended(&self.place.table))
    }
}

fn partitioning(
    rule: &PartitionRule,
    field: &Field,
    table: &dyn std::fmt::Display,
) -> Result<Partitioning, Error> {
    let (fits, types) = match rule.unit {
        Some(_) => (
            matches!(field.kind, Type::Date | Type::Timestamp | Type::Timestamptz),
            "a date or a time",
        ),
        None => (
            matches!(
                field.kind,
                Type::Int | Type::Long | Type::Decimal(..) | Type::Date | Type::String
            ),
            "an integer, a decimal, a date or text",
        ),
    };
    match fits {
        true => Ok(Partitioning {
            source_id: field.id,
            transform: rule.unit.unwrap_or(IDENTITY).to_owned(),
        }),
        false => Err(Error::usage(
            format!(
                "{table} cannot be partitioned by {rule}, since that column is {} there",
                field.kind
            ),
            format!("Give `partition` a column that is {types}"),
        )),
    }
}
