//! Applies what one row's change did to other tables through foreign keys.

use std::collections::BTreeSet;

use binspool_delivery::Fills;
use binspool_log::read::ReplayState;
use binspool_types::error::Error;
use binspool_types::row::{CascadeStep, Cascades, Effect, Holding, Reference, TableName};
use binspool_types::value::ParentChange;

use super::format::cell::{Cell, Type, cell_at, cells, patched, row_of};
use super::record::Place;
use super::rows::{Search, is_odd};
use super::shape::Shape;
use super::tables::Tables;

const PAGE_ROWS: usize = 256;

/// A value is a row of one cell.
type Step<'a> = CascadeStep<'a, Vec<u8>>;

struct Follower<'a, 't> {
    tables: &'t mut Tables,
    cascades: &'a Cascades,
    stale: BTreeSet<&'a TableName>,
}

pub fn apply(
    tables: &mut Tables,
    parent: &ParentChange<Vec<u8>>,
    cascades: &Cascades,
    state: &ReplayState,
    fills: &mut Fills,
) -> Result<(), Error> {
    let plan = cascades.plan(
        &parent.effect,
        &mut |it| match tables.held.contains_key(&it.child) {
            true => fills.holding(it, state),
            false => Holding::Unsearchable,
        },
    );
    let mut follower = Follower {
        tables,
        cascades,
        stale: plan.stale,
    };
    for step in &plan.steps {
        for values in cascades.referring(
            std::slice::from_ref(parent),
            step.reference,
            &mut follower.stale,
        ) {
            follower.follow(step, &Vec::from_iter(values.into_iter().flatten().copied()))?;
        }
    }
    let Follower {
        mut stale, tables, ..
    } = follower;
    for child in cascades.references.iter().map(|it| &it.child) {
        let holding = tables
            .held
            .get(child)
            .and_then(|it| tables.open.get_mut(&it.place));
        stale.extend(holding.and_then(|it| it.lack.take()).map(|_| child));
    }
    fills.want_stale(stale, cascades, state)
}

fn positions(shape: &Shape, names: &[String]) -> Option<Vec<usize>> {
    names.iter().map(|it| shape.position(it)).collect()
}

impl<'a> Follower<'a, '_> {
    /// The child's place and the number of its search. `None` if it may not find every row that refers to `values`.
    fn search(
        &mut self,
        reference: &Reference,
        values: &[u8],
    ) -> Result<Option<(Place, usize)>, Error> {
        let Some(place) = self.tables.find(&reference.child)? else {
            return Ok(None);
        };
        let (holding, work) = self.tables.holding(&place);
        let shape = &holding.rows.shape;
        let Some(fields) = positions(shape, &reference.columns) else {
            return Ok(None);
        };
        let texts = fields
            .iter()
            .map(|&at| shape.fields[at].kind == Type::String)
            .collect();
        let search = Search {
            fields,
            texts,
            ignores_case: reference.ignores_case,
        };
        let below = self
            .cascades
            .references
            .iter()
            .filter(|it| it.parent == reference.child);
        let carried = Vec::from_iter(
            below
                .flat_map(|it| &it.parent_columns)
                .filter_map(|it| shape.position(it)),
        );
        if is_odd(&search, cells(values)) {
            return Ok(None);
        }
        Ok(holding
            .rows
            .provide_search(work, &search, &carried)?
            .map(|it| (place, it)))
    }

    /// `values` are what the rows hold in the columns of the step's foreign key.
    fn follow(&mut self, step: &Step<'a>, values: &[u8]) -> Result<(), Error> {
        let Some((place, search)) = self.search(step.reference, values)? else {
            self.stale.extend(self.cascades.reach(step.reference));
            return Ok(());
        };
        let mut first = 0;
        loop {
            let (holding, work) = self.tables.holding(&place);
            let page = holding
                .rows
                .edit(work)?
                .referring(search, values, first, PAGE_ROWS)?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            first = last + 1;
            page.into_iter()
                .try_for_each(|id| self.change(step, &place, id))?;
        }
    }

    /// A row that gets a new id meanwhile is found again under that.
    fn change(&mut self, step: &Step<'a>, place: &Place, id: u64) -> Result<(), Error> {
        let (holding, work) = self.tables.holding(place);
        // A row from before a running copy must keep its id, since the copy's end removes rows by id.
        let is_left = step.effect.is_set() && holding.rows.is_before_copy(id);
        let Some(row) = holding.rows.edit(work)?.carried(id)?.filter(|_| !is_left) else {
            return Ok(());
        };
        let shape = &holding.rows.shape;
        let patch = match &step.effect {
            Effect::Delete => None,
            Effect::Set(values) => Some(row_of((0..shape.fields.len()).map(|at| {
                let value = values.iter().find(|it| shape.position(&it.0) == Some(at));
                value.map_or(Cell::Absent, |it| {
                    it.1.as_deref().map_or(Cell::Null, |cell| cell_at(cell, 0))
                })
            }))),
        };
        if patch.as_ref().is_some_and(|it| patched(&row, it) == row) {
            return Ok(());
        }
        let below = step.below.iter().map(|it| {
            Some(row_of(
                positions(shape, &it.reference.parent_columns)?
                    .into_iter()
                    .map(|at| cell_at(&row, at)),
            ))
        });
        let below: Vec<_> = below.collect();
        let mut editor = holding.rows.edit(work)?;
        editor.take(&row, Some(id))?;
        match patch {
            Some(patch) => editor.patch(id, &row, &patch)?,
            None => editor.delete(id)?,
        }
        editor.finish()?;
        self.tables.relieve(place)?;
        for (step, values) in step.below.iter().zip(below) {
            match values {
                Some(values) => self.follow(step, &values)?,
                None => self.stale.extend(self.cascades.reach(step.reference)),
            }
        }
        Ok(())
    }
}
