//! What the stage works out for a table before its first row.

use std::sync::Arc;

use binspool_types::error::Error;
use binspool_types::row::{Cascades, ColumnLayout, Encoding, Special, TableLayout};
use binspool_types::value::TableDecoder;

use super::known::KnownColumns;
use super::mask::Mask;
use super::projection::{ORIGIN_LENGTH, Projection, Treatment, require_names};
use super::run::CellPlan;
use super::set::{Rules, Selection};

pub struct RuledTable {
    /// `None` if the rows stay as they are.
    pub shape: Option<Arc<Shape>>,
    pub decoder: Arc<TableDecoder>,
    /// For the rows that the filter leaves out, but that cascade.
    pub hidden: Option<Arc<TableDecoder>>,
    /// The rows do not show when a column changes that a foreign key refers to.
    pub conceals_references: bool,
    /// The origin column's cell, with its length.
    pub origin: Vec<u8>,
}

/// The part that shards with the same columns share.
pub struct Shape {
    pub projection: Projection,
    pub cells: Vec<CellPlan>,
    model: TableDecoder,
}

/// The shape of the first table that had some columns, and all else that it depends on.
type FirstShape = (
    Selection,
    Option<Arc<KnownColumns>>,
    Result<Option<Arc<Shape>>, Error>,
);

impl RuledTable {
    /// `None` if no rule bears on the table. `timestamp` is that of its first rows.
    pub fn new(
        rules: &Rules,
        source: &TableDecoder,
        timestamp: u32,
        has_hidden_parents: bool,
    ) -> Result<Option<Self>, Error> {
        let (layout, route) = (&source.layout, rules.route(&source.layout.name));
        let (selection, known) = (
            rules.select(&layout.name, layout.details.lineage()),
            rules.known_columns(&layout.name),
        );
        if !layout.is_hidden() {
            require_names(rules, &selection, layout, timestamp)?;
        }
        let new_shape = || {
            let shape = |projection: Projection| Shape {
                cells: projection.cell_plans(layout),
                model: TableDecoder::new(projection.layout.clone()),
                projection,
            };
            Ok(Projection::of(rules, layout)?.map(shape).map(Arc::new))
        };
        let shape = match source
            .columns
            .rules_memo
            .get_or_init::<FirstShape>(|| (selection.clone(), known.cloned(), new_shape()))
        {
            (first, first_known, Ok(shape))
                if (first, first_known.as_ref()) == (&selection, known) =>
            {
                shape.clone()
            }
            _ => new_shape()?,
        };
        let changed = rules.cascades_of(layout);
        let renames_children = !has_hidden_parents
            && layout
                .cascades
                .as_deref()
                .is_some_and(|it| rules.renamed_cascades(it) != *it);
        if shape.is_none() && changed.is_none() && route.table.is_none() && !renames_children {
            return Ok(None);
        }
        let (model, cascades) = (
            shape.as_ref().map_or(source, |it| &it.model),
            changed.or_else(|| layout.cascades.clone()),
        );
        let decoder = |name, cascades| {
            let mut decoder = model.for_table(name);
            decoder.layout.cascades = cascades;
            decoder
        };
        let mut shown = decoder(layout.name.clone(), cascades.clone());
        if route.table.is_some() || renames_children {
            let renamed = cascades
                .as_deref()
                .map(|it| Arc::new(rules.renamed_cascades(it)));
            shown.renamed = Some(Arc::new(decoder(
                route.table.unwrap_or_else(|| layout.name.clone()),
                renamed,
            )));
        }
        let hide = |it: &Cascades| {
            Arc::new(decoder(
                layout.name.clone(),
                Some(Arc::new(Cascades {
                    is_hidden: true,
                    ..it.clone()
                })),
            ))
        };
        let origin = route.origin.map(|it| it.value);
        if let Some(value) = origin
            .as_ref()
            .filter(|it| it.chars().count() > ORIGIN_LENGTH)
        {
            return Err(Error::usage(
                format!("the origin {value} is longer than {ORIGIN_LENGTH} characters"),
                "Give the source a shorter --name",
            ));
        }
        let mut referenced = layout
            .cascades
            .iter()
            .flat_map(|it| it.direct())
            .flat_map(|it| &it.parent_columns)
            .filter_map(|it| layout.position(it));
        let conceals = |shape: &Arc<Shape>| {
            referenced.any(|at| {
                !matches!(
                    shape.projection.treatments[at],
                    Treatment::Kept | Treatment::Masked(Mask::Hash)
                )
            })
        };
        Ok(Some(Self {
            conceals_references: shape.as_ref().is_some_and(conceals),
            hidden: cascades
                .as_deref()
                .filter(|it| has_hidden_parents && !it.references.is_empty())
                .map(hide),
            origin: origin
                .map(|it| [&(it.len() as u16).to_le_bytes(), it.as_bytes()].concat())
                .unwrap_or_default(),
            decoder: Arc::new(shown),
            shape,
        }))
    }

    /// The decoder of rows whose JSON is text, as a snapshot's is.
    pub fn printed(&self) -> Arc<TableDecoder> {
        let printed = |table: &TableDecoder| {
            let column = |it: &ColumnLayout| match it.encoding {
                Encoding::Json { .. } => ColumnLayout {
                    special: Some(Special::JsonText),
                    ..it.clone()
                },
                _ => it.clone(),
            };
            TableDecoder::new(TableLayout {
                columns: table.layout.columns.iter().map(column).collect(),
                ..table.layout.clone()
            })
        };
        let mut decoder = printed(&self.decoder);
        decoder.renamed = self.decoder.renamed.as_deref().map(printed).map(Arc::new);
        Arc::new(decoder)
    }
}
