//! A table's definition under its rules.

use binspool_mysql::schema::layout_of;
use binspool_types::definition::{
    Column, DefaultValue, Index, IndexKind, IndexPart, Lineage, Table,
};
use binspool_types::row::{Details, TableLayout, TableName};
use binspool_types::server::ServerVersion;
use std::sync::Arc;

use super::mask::Mask;
use super::projection::{Projection, Treatment};

/// The layout that the rules are worked out for. Its first columns are those of the definition.
pub fn layout_for(
    name: &TableName,
    table: &Table,
    lineage: Option<Arc<Lineage>>,
    server: Option<ServerVersion>,
) -> TableLayout {
    TableLayout {
        details: Arc::new(Details::of(&table.logged_columns(), lineage)),
        ..layout_of(name, table, server)
    }
}

impl Projection {
    /// `layout` is the one that it was made for. The target computes nothing and refuses no row that the source has.
    pub(super) fn define(&self, table: &Table, layout: &TableLayout) -> Table {
        let treatment = |name: &str| {
            table
                .position(name)
                .map_or(Treatment::Dropped, |at| self.treatments[at])
        };
        let column = |((column, layout), treatment_here): ((&Column, _), &Treatment)| {
            let is_intact = column
                .inputs
                .iter()
                .flatten()
                .all(|it| treatment(it) == Treatment::Kept);
            let plain = Column {
                generated: None,
                inputs: None,
                expression: None,
                is_stored: false,
                default: column.default.as_ref().map(|_| DefaultValue::Unknown),
                auto_increment: false,
                updates_itself: false,
                ..column.clone()
            };
            match *treatment_here {
                Treatment::Dropped => None,
                Treatment::Kept if is_intact => Some(Column {
                    auto_increment: column.auto_increment && self.origin.is_none(),
                    ..column.clone()
                }),
                Treatment::Kept => Some(plain),
                Treatment::Masked(mask) => Some(match mask.column(layout) {
                    Some(masked) => Column {
                        default: plain.default,
                        ..masked
                    },
                    None => Column {
                        not_null: false,
                        default: None,
                        ..plain
                    },
                }),
            }
        };
        let key = Vec::from_iter(table.key_columns().map(|it| &it.name));
        let index = |index: &Index| {
            let mut index = index.clone();
            let is_key = index.is_unique()
                && index
                    .parts
                    .iter()
                    .map(|it| &it.column)
                    .eq(key.iter().copied());
            for part in &mut index.parts {
                match treatment(&part.column) {
                    Treatment::Kept => {}
                    Treatment::Masked(Mask::Hash) if index.search.is_none() => part.prefix = None,
                    _ => return None,
                }
            }
            match &self.origin {
                Some(origin) if is_key => index.parts.insert(0, IndexPart::whole(&origin.name)),
                Some(_) if index.is_unique() => index.kind = IndexKind::Plain,
                _ => {}
            }
            Some(index)
        };
        let columns = table
            .columns
            .iter()
            .zip(layout.columns.iter())
            .zip(&self.treatments)
            .filter_map(column);
        let mut defined = Table {
            columns: columns.chain(self.origin.clone()).collect(),
            indexes: table.indexes.iter().filter_map(index).collect(),
            foreign_keys: Vec::new(),
            constraints: Vec::new(),
            ..table.clone()
        };
        // A server takes AUTO_INCREMENT only in a column that leads an index.
        for column in &mut defined.columns {
            column.auto_increment &= defined
                .indexes
                .iter()
                .any(|it| it.parts.first().is_some_and(|it| it.column == column.name));
        }
        defined
    }
}
