//! How tables depend on each other: through foreign keys that cascade, and as parts of a MERGE table.

use std::collections::{BTreeMap, BTreeSet};

use binspool_types::charset::Charset;
use binspool_types::definition::{Column, ForeignKey, ReferenceAction, Table, same_name};
use binspool_types::filter::Filter;
use binspool_types::row::{Cascades, Reference, TableName};

use super::catalog::{Catalog, CatalogEdit, EditKind};

/// For each table, those that may have a cascading foreign key to it. Entries may be stale, so they are checked against the catalog.
#[derive(Default)]
pub struct Children(BTreeMap<TableName, BTreeSet<TableName>>);

fn cascading(table: &Table) -> impl Iterator<Item = &ForeignKey> {
    table
        .foreign_keys
        .iter()
        .filter(|key| [key.on_delete, key.on_update] != [ReferenceAction::Restrict; 2])
}

impl Children {
    pub fn of(catalog: &Catalog) -> Self {
        let mut children = Self::default();
        for name in catalog.names_where(&|_, entry| {
            entry
                .confidence
                .table()
                .is_some_and(|it| it.has_foreign_keys())
        }) {
            children.add(&name, catalog.with_foreign_keys(&name));
        }
        children
    }

    pub fn follow(&mut self, edits: &[CatalogEdit]) {
        for edit in edits {
            if let EditKind::SetTable(name, entry) = &edit.0 {
                self.add(
                    name,
                    entry
                        .confidence
                        .table()
                        .filter(|it| it.has_foreign_keys())
                        .map(|it| it.unpack()),
                );
            }
        }
    }

    fn add(&mut self, name: &TableName, table: Option<Table>) {
        for key in table.iter().flat_map(cascading) {
            self.0
                .entry(key.parent(name))
                .or_default()
                .insert(name.clone());
        }
    }

    /// `None` unless a change of `root` can reach a table that is captured.
    pub fn cascades(
        &self,
        root: &TableName,
        catalog: &Catalog,
        filter: &Filter,
    ) -> Option<Cascades> {
        self.0.get(root)?;
        let (mut references, mut seen, mut next) = (Vec::new(), BTreeSet::new(), vec![root]);
        while let Some(parent) = next.pop() {
            let Some(children) = self.0.get(parent).filter(|_| seen.insert(parent)) else {
                continue;
            };
            let definition = catalog.table(parent).unwrap_or_default();
            for child in children {
                let table = catalog.with_foreign_keys(child).unwrap_or_default();
                for key in cascading(&table).filter(|key| key.parent(child) == *parent) {
                    references.push(reference(
                        key,
                        [(parent, &definition), (child, &table)],
                        catalog,
                        filter,
                    ));
                    next.push(child);
                }
            }
        }
        references
            .iter()
            .any(|it| it.is_captured)
            .then(|| Cascades {
                root: root.clone(),
                references,
                is_hidden: !filter.captures(root),
                is_versioned: catalog.table(root).is_some_and(|it| it.system_versioned),
                is_unknown: false,
            })
    }
}

fn reference(
    key: &ForeignKey,
    tables: [(&TableName, &Table); 2],
    catalog: &Catalog,
    filter: &Filter,
) -> Reference {
    let [(parent_name, parent), (child_name, child)] = tables;
    let key_of = |table: &Table| Vec::from_iter(table.key_columns().map(|it| it.name.to_string()));
    let stated = if key.parent_columns.is_empty() {
        key_of(parent)
    } else {
        key.parent_columns.clone()
    };
    let spelled = |name: &String| {
        parent
            .column(name)
            .map_or(name.clone(), |it| it.name.to_string())
    };
    let parent_columns: Vec<_> = stated.iter().map(spelled).collect();
    let excluded = [
        catalog.excluded_columns(parent_name, filter),
        catalog.excluded_columns(child_name, filter),
    ];
    let is_plain = |(parents, own): (&String, &String)| {
        let is_input = |it: &Column| {
            it.generated.is_some()
                && it
                    .inputs
                    .iter()
                    .flatten()
                    .any(|input| same_name(input, own))
        };
        let is_set =
            key.on_update != ReferenceAction::Restrict || key.on_delete == ReferenceAction::SetNull;
        let reads_alike = match (parent.column(parents), child.column(own)) {
            (Some(one), Some(other)) if one.kind.has_charset() => one.labels == other.labels,
            (Some(one), Some(other)) => {
                one.kind.default_width(false).is_some()
                    || (one.length, one.scale) == (other.length, other.scale)
            }
            _ => true,
        };
        let is_excluded = excluded[0].contains(parents) || excluded[1].contains(own);
        let feeds_a_column = is_set && child.columns.iter().any(is_input);
        reads_alike && !is_excluded && !feeds_a_column
    };
    let ignores_case = |name: &String| {
        let column = child
            .column(name)
            .filter(|it| it.kind.has_charset() && it.labels.is_empty());
        column.is_some_and(|it| {
            it.charset != Some(Charset::Binary)
                && it.collation.is_none_or(|it| it.name().ends_with("_ci"))
        })
    };
    Reference {
        is_plain: parent_columns.len() == key.columns.len()
            && parent_columns.iter().zip(&key.columns).all(is_plain),
        parent: parent_name.clone(),
        parent_columns,
        child: child_name.clone(),
        columns: key.columns.clone(),
        on_delete: key.on_delete,
        on_update: key.on_update,
        child_key: key_of(child),
        is_captured: filter.captures(child_name),
        ignores_case: key.columns.iter().any(ignores_case),
        child_lineage: catalog.lineage(child_name),
        is_filtered: false,
    }
}

impl Catalog {
    fn with_foreign_keys(&self, name: &TableName) -> Option<Table> {
        let packed = self.entry(name)?.confidence.table()?;
        packed.has_foreign_keys().then(|| packed.unpack())
    }

    /// Every table from which a change can cascade into this one. In a cycle, that includes itself.
    pub fn cascading_ancestors(&self, name: &TableName) -> BTreeSet<TableName> {
        let (mut ancestors, mut next) = (BTreeSet::new(), vec![name.clone()]);
        while let Some(child) = next.pop() {
            for key in self.with_foreign_keys(&child).iter().flat_map(cascading) {
                let parent = key.parent(&child);
                next.extend(ancestors.insert(parent.clone()).then_some(parent));
            }
        }
        ancestors
    }

    pub fn is_merge_table(&self, name: &TableName) -> bool {
        let may_be = self
            .packed(name)
            .filter(|it| it.may_name("merge") || it.may_name("mrg_myisam"));
        may_be
            .is_some_and(|it| matches!(it.unpack().engine.as_deref(), Some("merge" | "mrg_myisam")))
    }

    /// The tables that a MERGE table may consist of. Definitions do not keep its `UNION`.
    pub fn merged_tables(&self, merge: &TableName) -> Vec<TableName> {
        let kinds = |table: &Table| Vec::from_iter(table.columns.iter().map(|it| it.kind));
        let wanted = kinds(&self.table(merge).unwrap_or_default());
        let is_alike =
            |table: Table| table.engine.as_deref() == Some("myisam") && kinds(&table) == wanted;
        self.names_where(&|_, entry| {
            entry
                .confidence
                .table()
                .is_some_and(|it| it.may_name("myisam") && is_alike(it.unpack()))
        })
        .collect()
    }

    /// Whether some definition may lack its foreign keys, as those of log format 1 do.
    pub fn lacks_details(&self, filter: &Filter) -> bool {
        self.names_where(&|_, entry| entry.confidence.known().is_some_and(|it| !it.is_detailed()))
            .any(|name| filter.captures(&name))
    }
}
