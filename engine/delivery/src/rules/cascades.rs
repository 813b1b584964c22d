//! How far a cascade can be followed through tables that have rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_types::definition::{Lineage, ReferenceAction, fold_case};
use binspool_types::row::{Cascades, TableLayout, TableName};

use super::mask::Mask;
use super::projection::Treatment;
use super::set::Rules;

impl Rules {
    /// The table's cascades under the rules. `None` if no rule changes them.
    pub(super) fn cascades_of(&self, layout: &TableLayout) -> Option<Arc<Cascades>> {
        let source = layout.cascades.as_deref()?;
        let children = source.references.iter().map(|it| {
            (
                &it.child,
                it.child_lineage.as_deref().unwrap_or(Lineage::NONE),
            )
        });
        let lineages: BTreeMap<_, _> = children
            .chain([(&source.root, layout.details.lineage())])
            .collect();
        let mut cascades = source.clone();
        for reference in &mut cascades.references {
            let uses = |table, columns: &[String]| {
                let lineage = lineages.get(table).copied().unwrap_or(Lineage::NONE);
                Vec::from_iter(columns.iter().map(|it| self.use_of(table, lineage, it)))
            };
            let (parents, own) = (
                uses(&reference.parent, &reference.parent_columns),
                uses(&reference.child, &reference.columns),
            );
            let is_set = reference.on_update != ReferenceAction::Restrict;
            let is_followed = |(parents, own): (&ColumnUse, &ColumnUse)| {
                let reads_alike = parents.treatment == own.treatment
                    && (own.treatment == Treatment::Kept
                        || own.treatment == Treatment::Masked(Mask::Hash)
                            && !reference.ignores_case);
                // A new value there may take a row into the filter, or out of it.
                reads_alike
                    && !(own.is_tested
                        && (is_set || reference.on_delete == ReferenceAction::SetNull))
            };
            reference.is_plain &= parents.iter().zip(&own).all(is_followed);
            reference.is_filtered = own.iter().any(|it| it.is_in_filtered_table);
        }
        (cascades != *source).then(|| Arc::new(cascades))
    }

    /// The cascades with the names that a feed's records use. A shard keeps its name, since a cascade affects no other shard.
    pub(super) fn renamed_cascades(&self, cascades: &Cascades) -> Cascades {
        let mut renamed = cascades.clone();
        let references = renamed
            .references
            .iter_mut()
            .flat_map(|it| [&mut it.parent, &mut it.child]);
        for table in references.chain([&mut renamed.root]) {
            let route = self.route(table);
            if let Some(name) = route.table.filter(|_| route.origin.is_none()) {
                *table = name;
            }
        }
        renamed
    }

    /// What the rules do to a column, judged by names alone. In doubt the column counts as withheld.
    fn use_of(&self, table: &TableName, lineage: &Lineage, column: &str) -> ColumnUse {
        let (column, known) = (fold_case(column), self.known_columns(table));
        let later = known
            .iter()
            .flat_map(|it| &it.details.lineage().columns)
            .filter(|it| it.was == column)
            .map(|it| &it.now);
        let names: Vec<_> = lineage
            .former_names(&column)
            .map(|it| &it.was)
            .chain(later)
            .chain([&column])
            .collect();
        let mut found = ColumnUse {
            treatment: Treatment::Kept,
            is_tested: false,
            is_in_filtered_table: false,
        };
        for rule in self
            .select(table, lineage)
            .withholding
            .into_iter()
            .map(|at| &self.rules[at])
        {
            let is_named = |list: &[String]| list.iter().any(|it| names.contains(&it));
            let is_dropped = is_named(&rule.excluded_columns)
                || rule.columns.as_ref().is_some_and(|it| !is_named(it));
            let masks = rule
                .masks
                .iter()
                .filter(|it| names.contains(&&it.0))
                .map(|it| Treatment::Masked(it.1));
            found.treatment = masks
                .chain(is_dropped.then_some(Treatment::Dropped))
                .fold(found.treatment, Ord::max);
            found.is_tested |= rule
                .condition
                .as_ref()
                .is_some_and(|it| is_named(&it.columns));
            found.is_in_filtered_table |= rule.condition.is_some();
        }
        found
    }
}

struct ColumnUse {
    treatment: Treatment,
    is_tested: bool,
    is_in_filtered_table: bool,
}
