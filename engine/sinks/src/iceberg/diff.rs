//! Compares an Iceberg table with its source. It reads the table's files as any engine does, without the index.

use std::rc::Rc;

use binspool_delivery::diff::{
    CopyReader, EachTouch, Held, RowPairs, SourceReader, TableReading, Touch, digest, key_from_json,
};
use binspool_mysql::key::Key;
use binspool_mysql::schema::CopyPlan;
use binspool_types::change::{Changes, Content};
use binspool_types::error::{ChangeError, Error, Malformed};
use binspool_types::row::{RowOp, TableLayout, TableName};
use binspool_types::value::Side;
use serde_json::Value;

use super::columns::Columns;
use super::contents::scan_place;
use super::control::Control;
use super::encoder::{Input, RowEncoder};
use super::format::cell::Cell;
use super::record::Place;
use super::row_id;
use super::settings::IcebergSettings;
use super::shape::{Field, Shape};
use super::workspace::Warehouse;

pub struct IcebergCopy {
    warehouse: Rc<Warehouse>,
    settings: IcebergSettings,
    encoder: RowEncoder,
}

/// The shape that a layout calls for, and where its cells come from.
fn compared(layout: &TableLayout) -> (Shape, Vec<Input>) {
    let Columns { list, key } = Columns::of_layout(layout, &Shape::default());
    let inputs = list
        .iter()
        .map(|it| it.at.map_or(Input::Null, Input::Column))
        .collect();
    let fields = list.into_iter().map(|it| Field {
        id: 0,
        name: it.name,
        kind: it.kind,
        default: None,
    });
    (
        Shape {
            fields: fields.collect(),
            key,
            spec: Vec::new(),
        },
        inputs,
    )
}

fn digests(mut row: &[u8]) -> Vec<u64> {
    std::iter::from_fn(|| {
        let (start, cell) = (row, Cell::read(&mut row)?);
        Some(digest(
            cell.is_value().then(|| &start[..start.len() - row.len()]),
        ))
    })
    .collect()
}

impl IcebergCopy {
    pub fn new(warehouse: Rc<Warehouse>, settings: IcebergSettings) -> Self {
        Self {
            warehouse,
            settings,
            encoder: RowEncoder::default(),
        }
    }
}

impl CopyReader for IcebergCopy {
    fn tables(&mut self) -> Result<Vec<TableName>, Error> {
        let held = Control::find(&self.warehouse, &self.settings.name)?
            .map(|it| it.held())
            .transpose()?;
        Ok(held.unwrap_or_default().into_keys().collect())
    }

    fn read(
        &mut self,
        plan: &CopyPlan,
        source: &mut dyn SourceReader,
        pairs: &mut RowPairs<'_>,
    ) -> Result<TableReading, Error> {
        let (layout, place) = (
            &plan.layout,
            Place::of(&self.settings.rules, &plan.layout.name),
        );
        let Some(table) = self.warehouse.catalog.load(&place.table)? else {
            return Ok(TableReading::Missing);
        };
        let Some(record) = place
            .record(&table.metadata, &self.settings.name)?
            .filter(|it| it.source.as_ref() == Some(&layout.name))
        else {
            return Ok(TableReading::Missing);
        };
        let (shape, inputs) = compared(layout);
        let stored = |field: &Field| {
            let id = record.shape.fields[record.shape.position(&field.name)?].id;
            table
                .metadata
                .field(id)?
                .kind()
                .filter(|it| it.holds(field.kind))
                .map(|it| (id, it))
        };
        let columns: Vec<_> = shape.fields.iter().map(stored).collect();
        let lacking = shape
            .fields
            .iter()
            .zip(&columns)
            .filter(|it| it.1.is_none())
            .map(|it| it.0);
        let extra = record
            .shape
            .fields
            .iter()
            .filter(|it| layout.position(&it.name).is_none());
        let mut unlike_columns = Vec::from_iter(lacking.chain(extra).map(|it| it.name.clone()));
        let cells = Vec::from_iter(shape.fields.iter().map(|it| it.name.clone()));
        let mut add = |row: &[u8], key: Option<&Key>| {
            let id = row_id::encode(&shape, row).unwrap_or_default();
            match (shape.key.is_unique, key) {
                (true, Some(key)) => pairs.add_source(id.as_bytes(), key.clone(), digests(row)),
                (true, None) => pairs.add_target(id.as_bytes(), Held::Row(digests(row))),
                (false, _) => pairs.count(id.as_bytes(), if key.is_some() { 1 } else { -1 }),
            }
        };
        if unlike_columns.is_empty()
            && !scan_place(
                &self.warehouse,
                &table.metadata,
                &place,
                &columns,
                &mut |row| add(row, None),
            )?
        {
            unlike_columns.clone_from(&cells);
        }
        if unlike_columns.is_empty() {
            let mut cells = Vec::new();
            source.scan(plan, &mut |changes, key| {
                let Content::Rows(rows) = &mut changes.content else {
                    return Ok(());
                };
                let mut cursor = rows.cursor();
                while let Some(mut row) = cursor.next_row()? {
                    if !layout
                        .row_end()
                        .map_or(Ok(false), |at| row.is_history(Side::First, at))?
                    {
                        self.encoder
                            .encode(&mut row, Side::First, &inputs, &mut cells)?;
                        add(&cells, Some(key))?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(TableReading::Compared {
            cells,
            unlike_columns,
            has_usable_key: shape.key.is_unique,
        })
    }

    fn touches(
        &mut self,
        changes: &mut Changes<'_>,
        each: EachTouch<'_>,
    ) -> Result<(), ChangeError> {
        let Content::Rows(rows) = &mut changes.content else {
            return Ok(());
        };
        let (shape, inputs) = compared(&rows.table.layout);
        let sides = match rows.head.op {
            RowOp::Update | RowOp::PartialUpdate => &[Side::First, Side::Merged][..],
            _ => &[Side::First],
        };
        let (mut cursor, mut cells) = (rows.cursor(), Vec::new());
        while let Some(mut row) = cursor.next_row()? {
            for &side in sides {
                self.encoder.encode(&mut row, side, &inputs, &mut cells)?;
                each(
                    row_id::encode(&shape, &cells)
                        .ok_or(Malformed("a row lacks its key"))?
                        .as_bytes(),
                    Touch::Row,
                )?;
            }
        }
        Ok(())
    }

    fn key_of(&self, plan: &CopyPlan, id: &str) -> Option<Key> {
        let values = id.parse::<Value>().ok()?;
        key_from_json(&plan.layout, true, |nth, _| values.get(nth).cloned())
    }
}
