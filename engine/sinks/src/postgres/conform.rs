//! Brings a table of the target to a shape, and asks for the rows that cannot follow.
//!
//! A merged table has the union of its shards' columns. For one shard's DDL it first gets the new ones, then that shard's
//! rows get their values, and last the columns that no shard has any more are dropped.

use binspool_delivery::Fills;
use binspool_delivery::rules::Origin;
use binspool_types::error::Error;
use binspool_types::row::TableName;

use super::alter::{Alteration, ColumnSource, by_names, creation};
use super::copies;
use super::owners::{Found, Target};
use super::shape::{ColumnShape, Constant, Field, Shape};
use super::transport::{ALL_SHARDS, Assigned, Holding, Holdings, OwnRows, Step};

pub struct Conformer<'a> {
    pub target: &'a mut Target,
    pub fills: &'a mut Fills,
}

pub struct Change {
    pub shape: Shape,
    /// `None` if columns go by their names.
    pub sources: Option<Vec<ColumnSource>>,
    /// A copy follows anyway, or the source's table has no rows.
    pub is_refilled: bool,
}

impl Change {
    pub fn before_copy(shape: Shape) -> Self {
        Self {
            shape,
            sources: None,
            is_refilled: true,
        }
    }
}

impl Conformer<'_> {
    /// Creates the table if it is missing. Returns the holding as it has stored it.
    pub fn conform(&mut self, found: &Found, change: Change) -> Result<Holding, Error> {
        let (table, source) = (&found.rows.table, &found.place.source);
        let mut others = self.other_shards(&found.place)?;
        let applied = match found.actual {
            None => self.create(found, &change.shape, &others)?,
            Some(_) => {
                others.retain(|it| !it.shape.columns.is_empty());
                self.alter(found, &change, &others)?
            }
        };
        if !found.place.origin.is_empty() {
            self.target.db.put_holding(&all_shards(table, applied))?;
        }
        let earlier = found.own.as_ref().unwrap_or(&found.place);
        let holding = Holding {
            rule: earlier.rule,
            is_lacking: earlier.is_lacking || earlier.source != *source,
            shape: change.shape,
            ..found.place.clone()
        };
        self.target.db.put_holding(&holding)?;
        Ok(holding)
    }

    /// Notes that the table is being filled under its present rule.
    pub fn settle(&mut self, found: &Found, shape: Shape) -> Result<(), Error> {
        match found.lack() {
            Some(_) => self.target.db.put_holding(&Holding {
                shape,
                ..found.place.clone()
            }),
            None => Ok(()),
        }
    }

    fn other_shards(&mut self, own: &Holding) -> Result<Vec<Holding>, Error> {
        if own.origin.is_empty() {
            return Ok(Vec::new());
        }
        let mut others = self.target.db.holdings(Holdings::Of(&own.table))?;
        others.retain(|it| !["", ALL_SHARDS, &own.origin].contains(&&*it.origin));
        Ok(others)
    }

    fn create(&mut self, found: &Found, shape: &Shape, others: &[Holding]) -> Result<Shape, Error> {
        let table = &found.rows.table;
        // Whatever was there is gone.
        for holding in self.target.db.holdings(Holdings::Of(table))? {
            match others.contains(&holding) {
                true => self.lose(Holding {
                    shape: Shape::default(),
                    ..holding
                })?,
                false => self.target.db.remove_holding(&holding)?,
            }
        }
        let applied = whole_shape(found, shape, &[]);
        self.target.alter(table, &creation(table, &applied))?;
        let source = &found.place.source;
        self.target
            .db
            .report(&format!("created {table} on the target, for {source}"));
        Ok(applied)
    }

    /// Tells a shard that its rows need a copy.
    fn lose(&mut self, holding: Holding) -> Result<(), Error> {
        if holding.owner == self.target.options.source_name {
            self.fills.want_after_ddl(
                &holding.source,
                "the merged table has lost its rows or their form",
            )?;
        }
        self.target.db.put_holding(&Holding {
            is_lacking: true,
            ..holding
        })
    }

    /// Returns the table's new shape.
    fn alter(
        &mut self,
        found: &Found,
        change: &Change,
        others: &[Holding],
    ) -> Result<Shape, Error> {
        let (table, source, shape) = (&found.rows.table, &found.place.source, &change.shape);
        let none = Shape::default();
        let old = found.shape().unwrap_or(&none);
        let unknown = if found.shape().is_some() {
            Constant::Unknown
        } else {
            Constant::Null
        };
        let sources = (change.sources.clone()).unwrap_or_else(|| by_names(old, shape, &unknown));
        let has_other_marks = |(column, source): (&ColumnShape, &ColumnSource)| matches!(source, ColumnSource::Kept(name) if old.column(name).is_none_or(|it| it.is_ambiguous != column.is_ambiguous));
        let mut is_spoilt = shape.columns.iter().zip(&sources).any(has_other_marks);
        let wanted = whole_shape(found, shape, others);
        if others.is_empty() {
            let source = |it: &ColumnShape| sources[shape.position(&it.name).unwrap_or(0)].clone();
            let sources = Vec::from_iter(wanted.columns.iter().map(source));
            is_spoilt |= self.reshape(
                found,
                [&found.applied, &wanted],
                &sources,
                change.is_refilled,
            )?;
        } else {
            if let Some(other) = others.iter().find(|it| !it.shape.has_key_of(shape)) {
                let [own, other] = [shape, &other.shape].map(|it| it.key.join(", "));
                return Err(Error::needs_person(
                    format!(
                        "{source} cannot be merged into {table}, whose shards have the keys ({own}) and ({other})"
                    ),
                    format!(
                        "Once all shards are alike, drop {table} on the target. It is then filled again"
                    ),
                ));
            }
            let mut wide = wanted.clone();
            let leaving = found
                .applied
                .columns
                .iter()
                .filter(|it| wanted.column(&it.name).is_none());
            wide.columns.extend(leaving.cloned());
            let (values, is_exact) = assignments(old, shape, &sources, [&found.applied, &wide]);
            is_spoilt |= !is_exact | self.reshape_merged(found, [&found.applied, &wide], others)?;
            if !values.is_empty() && found.shape().is_some() {
                self.target.db.assign(&found.rows, &values)?;
            }
            is_spoilt |= self.reshape_merged(found, [&wide, &wanted], others)?;
        }
        if is_spoilt && !change.is_refilled {
            self.fills
                .want_after_ddl(source, "its rows on the target cannot follow its DDL")?;
        }
        Ok(wanted)
    }

    /// Reshapes a merged table. If its rows then need a copy, it tells the other shards and returns true.
    fn reshape_merged(
        &mut self,
        found: &Found,
        shapes: [&Shape; 2],
        others: &[Holding],
    ) -> Result<bool, Error> {
        let sources = by_names(shapes[0], shapes[1], &Constant::Null);
        let is_spoilt = self.reshape(found, shapes, &sources, true)?;
        if is_spoilt {
            others.iter().try_for_each(|it| self.lose(it.clone()))?;
        }
        Ok(is_spoilt)
    }

    /// Alters the table, and says whether its rows need a copy. If they are in the way it gives up the retyped columns'
    /// values and then the rows, but only if a copy brings them back.
    fn reshape(
        &mut self,
        found: &Found,
        [applied, wanted]: [&Shape; 2],
        sources: &[ColumnSource],
        is_refilled: bool,
    ) -> Result<bool, Error> {
        let (table, source) = (&found.rows.table, &found.place.source);
        let alteration = Alteration {
            table,
            actual: &self.target.db.describe(table)?.unwrap_or_default(),
            applied,
            wanted,
            sources,
        };
        let plan = alteration.plan(true);
        if plan.changes_key {
            let target = &*self.target;
            copies::give_up(
                self.fills,
                |it| target.place(it).table == *table,
                "its key has changed during its copy",
            )?;
        }
        if plan.steps.is_empty() {
            return Ok(plan.spoils_rows);
        }
        let Err(refusal) = self.target.db.alter(table, &plan.steps)? else {
            return Ok(plan.spoils_rows);
        };
        if !is_refilled {
            self.fills
                .want_after_ddl(source, "its rows on the target are in the way of its DDL")?;
            if !self.fills.is_wanted(source) {
                return Err(Error {
                    remedy: "Pass --on-unlogged copy to have the table filled again".into(),
                    ..refusal
                });
            }
        }
        let steps = alteration.plan(false).steps;
        if steps == plan.steps || self.target.db.alter(table, &steps)?.is_err() {
            self.target
                .alter(table, &[vec![Step::Truncate], steps].concat())?;
        }
        Ok(true)
    }

    pub fn clear(&mut self, found: &Found) -> Result<(), Error> {
        match (found.shape(), &found.rows.origin) {
            (None, _) => Ok(()),
            (Some(_), None) => self.target.alter(&found.rows.table, &[Step::Truncate]),
            (Some(_), Some(_)) => self.target.db.clear(&found.rows),
        }
    }

    pub fn drop_table(&mut self, source: &TableName) -> Result<(), Error> {
        match self.target.find_for_ddl(source)?.own {
            Some(holding) => self.remove(&holding),
            None => Ok(()),
        }
    }

    /// Drops the table, or takes a shard's rows and columns out of it. It goes by the holding, and not by the present rules.
    pub fn remove(&mut self, holding: &Holding) -> Result<(), Error> {
        let table = &holding.table;
        let mut others = self.other_shards(holding)?;
        others.retain(|it| !it.shape.columns.is_empty());
        self.target.db.remove_holding(holding)?;
        let all = self.target.db.holdings(Holdings::Near(table, ""))?.pop();
        if others.is_empty() {
            self.target.alter(table, &[Step::Drop])?;
            return all.map_or(Ok(()), |it| self.target.db.remove_holding(&it));
        }
        let (Some(all), Some(column), Some(actual)) = (
            all,
            holding.shape.columns.last(),
            self.target.db.describe(table)?,
        ) else {
            return Ok(());
        };
        let origin = Origin {
            column: all
                .shape
                .column(&column.name)
                .unwrap_or(column)
                .name
                .clone(),
            value: holding.origin.clone(),
        };
        let found = Found {
            rows: OwnRows {
                table: table.clone(),
                origin: Some(origin),
            },
            place: holding.clone(),
            own: None,
            applied: all.shape,
            actual: Some(actual),
        };
        self.target.db.clear(&found.rows)?;
        let wanted = Shape::union(others.iter().map(|it| &it.shape), &found.applied);
        self.reshape_merged(&found, [&found.applied, &wanted], &others)?;
        self.target.db.put_holding(&all_shards(table, wanted))
    }
}

fn all_shards(table: &TableName, shape: Shape) -> Holding {
    Holding {
        table: table.clone(),
        origin: ALL_SHARDS.into(),
        shape,
        ..Holding::default()
    }
}

fn whole_shape(found: &Found, own: &Shape, others: &[Holding]) -> Shape {
    match found.rows.origin {
        None => own.clone(),
        Some(_) => Shape::union(
            others.iter().map(|it| &it.shape).chain([own]),
            &found.applied,
        ),
    }
}

/// What gives one shard's rows their new values in the widened table, and whether those are the source's.
fn assignments(
    old: &Shape,
    new: &Shape,
    sources: &[ColumnSource],
    [applied, wide]: [&Shape; 2],
) -> (Vec<(Field, Assigned)>, bool) {
    let (mut values, mut is_exact) = (Vec::new(), true);
    for column in wide
        .columns
        .iter()
        .filter(|it| wide.key.iter().all(|key| wide.column(key) != Some(it)))
    {
        let own = new
            .position(&column.name)
            .map(|at| (&new.columns[at], &sources[at]));
        let value = match own {
            None | Some((_, ColumnSource::New(Constant::Null))) => Some(Assigned::Null),
            Some((_, ColumnSource::Kept(name))) if wide.column(name) == Some(column) => continue,
            Some((_, ColumnSource::Kept(name))) => {
                // The values must have come through the widening as they were.
                let from = wide
                    .column(name)
                    .filter(|it| applied.column(name).is_some_and(|was| was.ty == it.ty));
                from.filter(|it| {
                    it.ty == column.ty
                        || it.ty.widest(column.ty) == column.ty && it.ty.casts_exactly(column.ty)
                })
                .map(|it| Assigned::Column(it.name.clone()))
            }
            Some((own, ColumnSource::New(Constant::Value(bytes))))
                if own.ty.casts_exactly(column.ty) =>
            {
                Some(Assigned::Value(own.ty, bytes.clone()))
            }
            Some(_) => None,
        };
        is_exact &= value.is_some();
        match value.unwrap_or(Assigned::Null) {
            Assigned::Null if old.column(&column.name).is_none() => {}
            value => values.push((column.field(), value)),
        }
    }
    let keeps_place = |key: &String| {
        let source = new.position(key).map(|at| &sources[at]);
        matches!(source, Some(ColumnSource::Kept(name)) if wide.position(name) == wide.position(key))
    };
    (
        values,
        is_exact && (old.columns.is_empty() || wide.key.iter().all(keeps_place)),
    )
}
