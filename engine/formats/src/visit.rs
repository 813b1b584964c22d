//! Walks a run of rows for an envelope, with the plans that it needs.

use binspool_types::print::Snippet;
use binspool_types::row::{Presence, RowOp};
use binspool_types::value::source::RowSource;
use binspool_types::value::{Result, RowCursor, Rows, Side, TableDecoder};

use crate::envelope::{Envelope, RowAction};
use crate::options::EncoderOptions;
use crate::plan::{ColumnsPlan, Field, TablePlan};
use crate::record::topic;
use crate::row::JsonRow;
use crate::template::table_id;
use crate::value::ValueEncoder;

pub trait RowVisitor {
    /// Whether an update that changes the key comes as a delete and a create.
    fn splits_key_changes(&self) -> bool;

    /// `is_final` is false for the delete of such a pair.
    fn visit(
        &mut self,
        row: &mut JsonRow<impl RowSource>,
        action: RowAction,
        is_final: bool,
    ) -> Result;
}

/// `starts` is memory that the caller keeps between calls.
#[inline]
pub fn visit_rows<E: Envelope>(
    rows: &mut Rows,
    options: &EncoderOptions,
    starts: &mut Vec<usize>,
    visitor: &mut impl RowVisitor,
) -> Result {
    let decoder = rows.table;
    let columns = decoder
        .columns
        .memo
        .get_or_init(|| plan_columns::<E>(decoder, options));
    starts.resize(columns.fields.len().max(columns.key.len()), 0);
    let run = RunOfRows {
        table: decoder
            .memo
            .get_or_init(|| plan_table::<E>(decoder, options)),
        columns,
        starts,
        needs_edits: rows.head.needs_edits,
        action: match rows.head.op {
            RowOp::Insert => RowAction::Create(Side::First),
            RowOp::Update | RowOp::PartialUpdate => RowAction::Update,
            RowOp::Delete => RowAction::Delete,
            RowOp::Read => RowAction::Read,
        },
    };
    match rows.cursor().in_memory() {
        Ok(cursor) => run.visit(cursor, visitor),
        Err(cursor) => run.visit(cursor, visitor),
    }
}

struct RunOfRows<'a> {
    table: &'a TablePlan,
    columns: &'a ColumnsPlan,
    starts: &'a mut [usize],
    needs_edits: bool,
    action: RowAction,
}

impl RunOfRows<'_> {
    fn visit(self, mut cursor: RowCursor<impl RowSource>, visitor: &mut impl RowVisitor) -> Result {
        let may_split = self.action == RowAction::Update && visitor.splits_key_changes();
        while let Some(row) = cursor.next_row()? {
            let row = &mut JsonRow {
                row,
                table: self.table,
                columns: self.columns,
                starts: self.starts,
            };
            if self.needs_edits {
                row.row.require_documents()?;
            }
            let mut action = self.action;
            if may_split && row.key_changed()? {
                visitor.visit(row, RowAction::Delete, false)?;
                action = RowAction::Create(Side::Merged);
            }
            visitor.visit(row, action, true)?;
        }
        Ok(())
    }
}

#[cold]
fn plan_columns<E: Envelope>(decoder: &TableDecoder, options: &EncoderOptions) -> ColumnsPlan {
    let layout = &decoder.layout;
    let field = |index: usize, is_in_key: bool| {
        let column = layout
            .columns
            .get(index)
            .filter(|it| it.presence == Presence::Shown)?;
        let value_type = decoder.columns.types[index];
        Some(Field {
            index,
            label: Snippet::new(|out| match is_in_key {
                true => E::key_label(column, out),
                false => E::label(index, column, out),
            }),
            encoder: ValueEncoder::new(
                column,
                value_type,
                match is_in_key {
                    true => E::key_style(column, value_type, options),
                    false => E::style(column, value_type, options),
                },
            ),
        })
    };
    ColumnsPlan {
        fields: (0..layout.columns.len())
            .filter_map(|index| field(index, false))
            .collect(),
        key: layout
            .key
            .iter()
            .filter_map(|&index| field(index, true))
            .collect(),
        heading: Snippet::new(|out| E::columns_heading(layout, out)),
    }
}

#[cold]
fn plan_table<E: Envelope>(decoder: &TableDecoder, options: &EncoderOptions) -> TablePlan {
    let name = &decoder.layout.name;
    TablePlan {
        topic: topic(&options.topic.topic(&options.name, name)),
        id: (options.topic.is_shared()).then(|| table_id(&options.name, name).into()),
        heading: Snippet::new(|out| E::table_heading(name, out)),
        db: Snippet::new(|out| out.text(&name.db)),
    }
}
