//! The foreign keys that pass a table's changes on, in the terms of its rows.

use std::collections::BTreeSet;

use binspool_mysql::sql::{quote_name, quote_table};
use binspool_types::definition::ReferenceAction;
use binspool_types::row::{Cascades, Effect, Reference, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Cell, Result, Row, Side};

pub struct Link {
    /// The referenced columns, as indexes into the parent's layout.
    pub columns: Vec<usize>,
    pub reference: Reference,
    /// The tables in which a delete of the parent loses rows or values...
    pub lost_on_delete: BTreeSet<TableName>,
    /// ...and those in which an update does. What an update only passes on, its inverse passes back.
    pub lost_on_update: BTreeSet<TableName>,
}

impl Link {
    /// `position` finds a referenced column in the layout. A key on a column that the rows lack is left out.
    pub fn all(cascades: &Cascades, position: impl Fn(&str) -> Option<usize>) -> Vec<Self> {
        let link = |reference: &Reference| {
            let names = &reference.parent_columns;
            let moved = Effect::Set(names.iter().map(|it| (it.clone(), Some(()))).collect());
            Some(Self {
                columns: names.iter().map(|it| position(it)).collect::<Option<_>>()?,
                lost_on_delete: losses(cascades, reference, Effect::Delete),
                lost_on_update: losses(cascades, reference, moved),
                reference: reference.clone(),
            })
        };
        cascades.direct().filter_map(link).collect()
    }

    /// No row refers to NULL.
    pub fn may_be_referred_to(&self, row: &Row<impl RowSource>, side: Side) -> bool {
        self.columns
            .iter()
            .all(|&it| row.cell(side, it) != Cell::Null)
    }

    /// Whether an update changes what the children refer to, and the key does something about it.
    pub fn is_set_off(&self, row: &mut Row<impl RowSource>) -> Result<bool> {
        for &column in &self.columns {
            if self.reference.on_update != ReferenceAction::Restrict && row.is_changed(column)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An expression for how many children lack their parent.
    pub fn count_orphans(&self) -> String {
        let Reference { parent, child, .. } = &self.reference;
        let pairs = self
            .reference
            .columns
            .iter()
            .zip(&self.reference.parent_columns);
        let (mut present, mut joined) = (Vec::new(), Vec::new());
        for (own, parents) in pairs.map(|(own, parents)| (quote_name(own), quote_name(parents))) {
            present.push(format!("c.{own} IS NOT NULL"));
            joined.push(format!("p.{parents}=c.{own}"));
        }
        format!(
            "(SELECT COUNT(*) FROM {} c WHERE {} AND NOT EXISTS(SELECT 1 FROM {} p WHERE {}))",
            quote_table(child),
            present.join(" AND "),
            quote_table(parent),
            joined.join(" AND "),
        )
    }
}

/// The tables whose rows are deleted, or set to NULL, through `first` and the keys below it.
fn losses(cascades: &Cascades, first: &Reference, on_parent: Effect<()>) -> BTreeSet<TableName> {
    let (mut lost, mut seen) = (BTreeSet::new(), Vec::new());
    let mut next = vec![(first, on_parent)];
    while let Some(step) = next.pop() {
        let (reference, on_parent) = &step;
        let Some(effect) = reference
            .effect(on_parent)
            .filter(|_| !seen.contains(&step))
        else {
            continue;
        };
        if !matches!(&effect, Effect::Set(values) if values.iter().all(|it| it.1.is_some())) {
            lost.insert(reference.child.clone());
        }
        let below = cascades.references.iter();
        let below = below.filter(|it| it.parent == reference.child);
        next.extend(below.map(|it| (it, effect.clone())));
        seen.push(step);
    }
    lost
}
