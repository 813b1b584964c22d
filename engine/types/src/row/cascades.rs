//! What a change of a parent row does to other tables through foreign keys. Most servers log none of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RowOp, TableName};
use crate::definition::{Lineage, ReferenceAction, same_name};
use crate::serde_util::is_default;

/// InnoDB refuses a change that cascades further.
const MOST_LEVELS: usize = 15;
/// Several cycles of foreign keys make the paths through them too many to follow.
const MOST_STEPS: usize = 96;

/// The foreign keys that a change of one table can set off, through every level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cascades {
    /// The table, as the references name it.
    pub root: TableName,
    pub references: Vec<Reference>,
    /// The table itself is not delivered. Its rows come only for what they do to others.
    pub is_hidden: bool,
    /// Under system versioning, a delete is logged as an update.
    pub is_versioned: bool,
    /// The rows are from a log that did not record foreign keys.
    #[serde(skip)]
    pub is_unknown: bool,
}

/// A foreign key that cascades or sets NULL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub child: TableName,
    pub columns: Vec<String>,
    pub on_delete: ReferenceAction,
    pub on_update: ReferenceAction,
    /// The columns of the child's key.
    pub child_key: Vec<String>,
    pub is_captured: bool,
    /// A value reads the same in both tables, and no column is excluded or computed from these.
    pub is_plain: bool,
    /// The columns have a collation that takes different letters for the same.
    pub ignores_case: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub child_lineage: Option<Arc<Lineage>>,
    /// A sink's rule keeps some of the child's rows from it.
    #[serde(skip)]
    pub is_filtered: bool,
}

/// What happens to a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect<V> {
    Delete,
    /// These columns get these values. `None` is NULL.
    Set(Vec<(String, Option<V>)>),
}

/// What happens to the rows that refer to a changed row, and then to those that refer to them.
pub struct CascadeStep<'a, V> {
    pub reference: &'a Reference,
    pub effect: Effect<V>,
    pub below: Vec<Self>,
}

/// How a copy holds the child of a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Whole,
    /// It can change the rows that it has, but the others may have children too.
    Part,
    /// It cannot find the rows that refer to a value.
    Unsearchable,
}

pub struct CascadePlan<'a, V> {
    pub steps: Vec<CascadeStep<'a, V>>,
    /// The tables that the steps may leave wrong.
    pub stale: BTreeSet<&'a TableName>,
    count: usize,
}

impl Reference {
    pub fn effect<V: Clone>(&self, on_parent: &Effect<V>) -> Option<Effect<V>> {
        let nulls = || Effect::Set(self.columns.iter().map(|it| (it.clone(), None)).collect());
        let Effect::Set(values) = on_parent else {
            return match self.on_delete {
                ReferenceAction::Restrict => None,
                ReferenceAction::Cascade => Some(Effect::Delete),
                ReferenceAction::SetNull => Some(nulls()),
            };
        };
        let moved = self
            .parent_columns
            .iter()
            .zip(&self.columns)
            .filter_map(|(parents, own)| {
                let (_, value) = values.iter().find(|(name, _)| same_name(name, parents))?;
                Some((own.clone(), value.clone()))
            });
        let moved: Vec<_> = moved.collect();
        match self.on_update {
            _ if moved.is_empty() => None,
            ReferenceAction::Restrict => None,
            ReferenceAction::Cascade => Some(Effect::Set(moved)),
            ReferenceAction::SetNull => Some(nulls()),
        }
    }

    /// Whether an update of the parent can give a child another key.
    pub fn moves_child(&self) -> bool {
        let is_key = |name: &String| self.child_key.iter().any(|key| same_name(key, name));
        self.on_update == ReferenceAction::Cascade && self.columns.iter().any(is_key)
    }
}

impl Cascades {
    /// The foreign keys that point at the table itself.
    pub fn direct(&self) -> impl Iterator<Item = &Reference> {
        self.references.iter().filter(|it| it.parent == self.root)
    }

    pub fn may_be_set_off(&self, op: RowOp) -> bool {
        self.direct().any(|it| match op {
            RowOp::Insert | RowOp::Read => false,
            RowOp::Delete => it.on_delete != ReferenceAction::Restrict,
            RowOp::Update | RowOp::PartialUpdate => {
                it.on_update != ReferenceAction::Restrict || self.is_versioned
            }
        })
    }

    /// The child of `reference`, and every table below it.
    pub fn reach<'a>(&'a self, reference: &'a Reference) -> BTreeSet<&'a TableName> {
        let (mut reached, mut next) = (BTreeSet::new(), vec![&reference.child]);
        while let Some(table) = next.pop() {
            if reached.insert(table) {
                next.extend(
                    self.references
                        .iter()
                        .filter(|it| it.parent == *table)
                        .map(|it| &it.child),
                );
            }
        }
        reached
    }

    /// What a copy must do after `effect` on one row of the table.
    pub fn plan<V: Clone>(
        &self,
        effect: &Effect<V>,
        holding: &mut dyn FnMut(&Reference) -> Holding,
    ) -> CascadePlan<'_, V> {
        let mut plan = CascadePlan {
            steps: Vec::new(),
            stale: BTreeSet::new(),
            count: 0,
        };
        plan.steps = self.steps(
            &mut vec![(&self.root, effect.is_set())],
            effect,
            holding,
            &mut plan,
        );
        plan
    }

    /// `path` has the tables from the root down, and whether each was updated.
    fn steps<'a, V: Clone>(
        &'a self,
        path: &mut Vec<(&'a TableName, bool)>,
        on_parent: &Effect<V>,
        holding: &mut dyn FnMut(&Reference) -> Holding,
        plan: &mut CascadePlan<'a, V>,
    ) -> Vec<CascadeStep<'a, V>> {
        let mut steps = Vec::new();
        let Some(&(parent, _)) = path.last().filter(|_| path.len() <= MOST_LEVELS) else {
            return steps;
        };
        for (reference, effect) in self.set_off(parent, on_parent) {
            // InnoDB refuses an update that comes back to a table that it has updated.
            if path.contains(&(&reference.child, true)) {
                continue;
            }
            plan.count += 1;
            let is_possible =
                reference.is_captured && reference.is_plain && plan.count <= MOST_STEPS;
            let held = if is_possible {
                holding(reference)
            } else {
                Holding::Unsearchable
            };
            let mut below = Vec::new();
            match held {
                Holding::Unsearchable => {
                    plan.stale.extend(self.reach(reference));
                    continue;
                }
                Holding::Part => {
                    let next = self.set_off(&reference.child, &effect);
                    plan.stale
                        .extend(next.flat_map(|(next, _)| self.reach(next)));
                }
                Holding::Whole => {
                    path.push((&reference.child, effect.is_set()));
                    below = self.steps(path, &effect, holding, plan);
                    path.pop();
                }
            }
            steps.push(CascadeStep {
                reference,
                effect,
                below,
            });
        }
        steps
    }

    fn set_off<V: Clone>(
        &self,
        parent: &TableName,
        effect: &Effect<V>,
    ) -> impl Iterator<Item = (&Reference, Effect<V>)> {
        let own = self
            .references
            .iter()
            .filter(move |it| it.parent == *parent);
        own.filter_map(|it| Some((it, it.effect(effect)?)))
    }
}

impl<V> Effect<V> {
    pub fn is_set(&self) -> bool {
        matches!(self, Self::Set(_))
    }
}
