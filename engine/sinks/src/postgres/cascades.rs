//! Does to the target's tables what the source's foreign keys did.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use binspool_delivery::Fills;
use binspool_log::read::ReplayState;
use binspool_types::error::Error;
use binspool_types::row::{CascadeStep, Cascades, Effect, Holding, Reference, TableName};
use binspool_types::value::{ParentChange, Result as ValueResult, Rows};

use super::names;
use super::owners::Found;
use super::shape::{Equality, Field};
use super::table::key_lookup;
use super::transport::{Database, Lookup, TuplePlace, Tuples};
use super::values::{Encoder, PgType, has_ambiguous_labels, tuple};

/// A value of the parent, in its own column's type.
pub type Typed = (PgType, Vec<u8>);

pub struct Cascader<'a> {
    pub db: &'a mut dyn Database,
    pub cascades: &'a Cascades,
    /// Those that the target can take changes of.
    pub children: BTreeMap<&'a TableName, Rc<Found>>,
    pub state: &'a ReplayState,
    pub fills: &'a mut Fills,
}

/// The changes that set a foreign key off. An index bounds the size of their values.
pub fn parent_changes(
    rows: &mut Rows<'_>,
    cascades: &Cascades,
    encoder: &mut Encoder,
) -> ValueResult<Vec<ParentChange<Typed>>> {
    let (head, mut cursor, mut changes) = (rows.head, rows.cursor(), Vec::new());
    while let Some(mut row) = cursor.next_row()? {
        let change = row.parent_change(head, cascades)?.map(|it| {
            it.render(|side, index| {
                let (column, mut bytes) = (&row.table.layout.columns[index], Vec::new());
                let form = (PgType::of(column), has_ambiguous_labels(column));
                if let Some(value) = row.value(side, index)? {
                    encoder.value(&mut row, (index, value), form, &mut |it| {
                        bytes.extend_from_slice(it)
                    })?;
                }
                Ok((form.0, bytes))
            })
        });
        changes.extend(change.transpose()?);
    }
    Ok(changes)
}

impl<'a> Cascader<'a> {
    pub fn run(mut self, changes: &[ParentChange<Typed>]) -> Result<(), Error> {
        ParentChange::groups(changes, usize::MAX).try_for_each(|it| self.follow(it))
    }

    /// `None` if the target cannot find the rows that refer to a value.
    fn lookup(&self, reference: &Reference) -> Option<Lookup> {
        let (child, parent) = (
            self.children.get(&reference.child)?,
            self.children.get(&reference.parent),
        );
        let column = |name: &String| {
            let own = child.shape()?.column(&names::column(name))?;
            let field = child.applied.column(&own.name)?.field();
            (own.equality != Equality::Unknown && own.ty.casts_exactly(field.ty))
                .then_some((field, own.equality))
        };
        let parent_column =
            |name: &String| Some(parent?.applied.column(&names::column(name))?.name.clone());
        let columns: Vec<_> = reference
            .columns
            .iter()
            .map(column)
            .collect::<Option<_>>()?;
        let parent_columns = match parent {
            Some(_) => reference
                .parent_columns
                .iter()
                .map(parent_column)
                .collect::<Option<_>>()?,
            None => Vec::new(),
        };
        let key = key_lookup(child);
        let is_key_start = key
            .columns
            .iter()
            .zip(&columns)
            .all(|(one, other)| one.0 == other.0);
        Some(Lookup {
            rows: child.rows.clone(),
            columns,
            parent_columns,
            is_digested: key.is_digested && is_key_start,
        })
    }

    fn follow(&mut self, parents: &[ParentChange<Typed>]) -> Result<(), Error> {
        let (cascades, effect) = (self.cascades, &parents[0].effect);
        let mut plan = cascades.plan(effect, &mut |it| {
            // A stale row may have the key that a child is to get.
            let may_collide =
                effect.is_set() && it.moves_child() && self.fills.is_filling(&it.child, self.state);
            match self.lookup(it) {
                Some(_) if !may_collide => self.fills.holding(it, self.state),
                _ => Holding::Unsearchable,
            }
        });
        for step in &plan.steps {
            let referring = cascades.referring(parents, step.reference, &mut plan.stale);
            if !referring.is_empty() {
                self.apply(step, &referring, &mut Vec::new(), &mut plan.stale)?;
            }
        }
        self.fills.want_stale(plan.stale, cascades, self.state)
    }

    /// Changes the lowest rows first, while those above still lead to them.
    fn apply(
        &mut self,
        step: &CascadeStep<'a, Typed>,
        referring: &[Vec<&Typed>],
        path: &mut Vec<Lookup>,
        stale: &mut BTreeSet<&'a TableName>,
    ) -> Result<(), Error> {
        let Some(lookup) = self.lookup(step.reference) else {
            return Ok(());
        };
        let (mut fields, mut values) = (Vec::<Field>::new(), Vec::new());
        if let Effect::Set(assigned) = &step.effect {
            for (name, value) in assigned {
                let at = step
                    .reference
                    .columns
                    .iter()
                    .position(|it| it == name)
                    .unwrap_or(0);
                let field = &lookup.columns[at].0;
                values.push(
                    value
                        .as_ref()
                        .map_or((field.ty, None), |it| (it.0, Some(&*it.1))),
                );
                fields.push(field.clone());
            }
        }
        let types = Vec::from_iter(
            referring[0]
                .iter()
                .map(|it| it.0)
                .chain(values.iter().map(|it| it.0)),
        );
        let mut bytes = Vec::new();
        for parent in referring {
            tuple::put(
                parent
                    .iter()
                    .map(|it| Some(&*it.1))
                    .chain(values.iter().map(|it| it.1)),
                &mut bytes,
            );
        }
        let tuples = Tuples {
            types: &types,
            place: TuplePlace::Inline(&bytes),
        };
        let is_loose = lookup.columns.iter().any(|it| it.1 != Equality::Bytes);
        path.push(lookup);
        if is_loose && self.db.has_near_match(path, tuples)? {
            stale.extend(self.cascades.reach(step.reference));
        }
        for below in &step.below {
            self.apply(below, referring, path, stale)?;
        }
        match step.effect {
            Effect::Delete => self.db.delete(path, tuples, false)?,
            Effect::Set(_) => self.db.update(path, tuples, &fields)?,
        };
        path.pop();
        Ok(())
    }
}
