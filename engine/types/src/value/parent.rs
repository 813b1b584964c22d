//! The part of a row's change that foreign keys pass on.

use std::collections::BTreeSet;

use super::source::RowSource;
use super::{Cell, Result, Row, Side, Value};
use crate::definition::{ReferenceAction, same_name};
use crate::row::{Cascades, Effect, Presence, Reference, RowOp, RowsHead, TableName};

/// A value is at first the index of its column.
pub struct ParentChange<V = usize> {
    pub effect: Effect<V>,
    /// What the referenced columns held, where that is known. `None` is NULL.
    before: Vec<(String, Option<V>)>,
}

/// What the rows that a foreign key changes hold in its columns.
pub enum Referring<'a, V> {
    /// No row refers to NULL.
    Nothing,
    /// The image lacks a column, or it is excluded.
    Unknown,
    Values(Vec<&'a V>),
}

impl<S: RowSource> Row<'_, S> {
    /// Whether this image is of a version that has ended. `row_end` is that column's index.
    pub fn is_history(&mut self, side: Side, row_end: usize) -> Result<bool> {
        // A current row ends at the last moment that the type holds, in 2038 or in 2106.
        Ok(match self.value(side, row_end)? {
            Some(Value::Timestamp(end, _)) => end.date.year < 2038 || end.time.micros != 999_999,
            _ => false,
        })
    }

    /// `None` if the change sets no foreign key off.
    pub fn parent_change(
        &mut self,
        head: &RowsHead<'_>,
        cascades: &Cascades,
    ) -> Result<Option<ParentChange>> {
        if head.skips_cascades || matches!(head.op, RowOp::Insert | RowOp::Read) {
            return Ok(None);
        }
        let layout = &self.table.layout;
        let mut is_deleted = head.op == RowOp::Delete;
        if let Some(end) = layout.row_end() {
            if self.is_history(Side::First, end)? {
                return Ok(None);
            }
            is_deleted = is_deleted || self.is_history(Side::Merged, end)?;
        }
        let (mut before, mut changed) = (Vec::new(), Vec::new());
        let acts = |it: &&Reference| {
            (if is_deleted {
                it.on_delete
            } else {
                it.on_update
            }) != ReferenceAction::Restrict
        };
        for name in cascades
            .direct()
            .filter(acts)
            .flat_map(|it| &it.parent_columns)
        {
            let Some(index) = layout.position(name) else {
                continue;
            };
            let (old, is_shown) = (
                self.cell(Side::First, index),
                layout.columns[index].presence == Presence::Shown,
            );
            if is_shown && old != Cell::Absent {
                before.push((name.clone(), (old != Cell::Null).then_some(index)));
            }
            if !is_deleted
                && self.cell(Side::Second, index) != Cell::Absent
                && (!is_shown || old == Cell::Absent || self.is_changed(index)?)
            {
                changed.push((
                    name.clone(),
                    (self.cell(Side::Second, index) != Cell::Null).then_some(index),
                ));
            }
        }
        let effect = if is_deleted {
            Effect::Delete
        } else {
            Effect::Set(changed)
        };
        let sets_off = cascades.direct().any(|it| it.effect(&effect).is_some());
        Ok(sets_off.then_some(ParentChange { effect, before }))
    }
}

impl ParentChange {
    /// Puts each value in the place of its index.
    pub fn render<V>(
        self,
        mut value: impl FnMut(Side, usize) -> Result<V>,
    ) -> Result<ParentChange<V>> {
        let mut render = |side, columns: Vec<(String, Option<usize>)>| {
            let each = columns
                .into_iter()
                .map(|(name, index)| Ok((name, index.map(|it| value(side, it)).transpose()?)));
            each.collect::<Result<Vec<_>>>()
        };
        Ok(ParentChange {
            before: render(Side::First, self.before)?,
            effect: match self.effect {
                Effect::Delete => Effect::Delete,
                Effect::Set(columns) => Effect::Set(render(Side::Second, columns)?),
            },
        })
    }
}

impl<V> ParentChange<V> {
    /// Runs of up to `most` deletes, and each update alone: a value that one gives up may be the next one's.
    pub fn groups(changes: &[Self], most: usize) -> impl Iterator<Item = &[Self]> {
        changes
            .chunk_by(|one, next| !one.effect.is_set() && !next.effect.is_set())
            .flat_map(move |it| it.chunks(most))
    }

    pub fn referring(&self, reference: &Reference) -> Referring<'_, V> {
        let old = |name: &String| {
            self.before
                .iter()
                .find(|(own, _)| same_name(own, name))
                .map(|(_, value)| value.as_ref())
        };
        let values: Vec<_> = reference.parent_columns.iter().map(old).collect();
        if values.iter().any(|it| matches!(it, Some(None))) {
            return Referring::Nothing;
        }
        let known: Option<_> = values.into_iter().map(Option::flatten).collect();
        known.map_or(Referring::Unknown, Referring::Values)
    }
}

impl Cascades {
    /// The values by which `reference` finds the children of `parents`. Where one is unknown, all that it reaches is stale.
    pub fn referring<'a, 'p, V>(
        &'a self,
        parents: &'p [ParentChange<V>],
        reference: &'a Reference,
        stale: &mut BTreeSet<&'a TableName>,
    ) -> Vec<Vec<&'p V>> {
        let mut referring = Vec::new();
        for parent in parents {
            match parent.referring(reference) {
                Referring::Nothing => {}
                Referring::Unknown => stale.extend(self.reach(reference)),
                Referring::Values(values) => referring.push(values),
            }
        }
        referring
    }
}
