//! Applies a run of rows to its table.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_delivery::Fills;
use binspool_log::read::ReplayState;
use binspool_types::bytes::bit;
use binspool_types::definition::fold_case;
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{Presence, RowOp, TableLayout, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{self, Result as ValueResult, Row, Rows, Side};

use super::cascades;
use super::columns::Columns;
use super::encoder::{Input, RowEncoder};
use super::format::cell::{Cell, cell_at, cells, row_of};
use super::record::Place;
use super::rows::Editor;
use super::shape::Shape;
use super::tables::Tables;

const FULL_IMAGES: &str = "Set binlog_row_image to FULL on the source";
const LEAVE_OUT: &str =
    "To get past this change, leave the table out with exclude= in the sink for a while";

#[derive(Default)]
pub struct Applier {
    /// For the tables that have had rows since the last commit or statement.
    bindings: BTreeMap<TableName, Binding>,
    images: Images,
}

/// How the rows of one layout reach their table.
struct Binding {
    layout: TableLayout,
    place: Place,
    inputs: Vec<Input>,
    /// The same for a before image, of which only the key counts.
    key_inputs: Vec<Input>,
    row_end: Option<usize>,
}

#[derive(Default)]
struct Images {
    encoder: RowEncoder,
    before: Vec<u8>,
    after: Vec<u8>,
    /// A copy will replace the rows, so a value that is not known does no harm.
    awaits_copy: bool,
}

impl Applier {
    pub fn forget_tables(&mut self) {
        self.bindings.clear();
    }

    pub fn apply(
        &mut self,
        tables: &mut Tables,
        rows: &mut Rows<'_>,
        txn: u64,
        state: &ReplayState,
        fills: &mut Fills,
    ) -> Result<(), ChangeError> {
        let (layout, head) = (&rows.table.layout, rows.head);
        let is_bound = |it: &Binding| {
            (Arc::ptr_eq(&it.layout.columns, &layout.columns)
                || it.layout.columns == layout.columns)
                && it.layout.key == layout.key
        };
        if !layout.is_hidden() && !self.bindings.get(&layout.name).is_some_and(is_bound) {
            self.bindings
                .insert(layout.name.clone(), bind(tables, layout, state, fills)?);
        }
        let binding = self
            .bindings
            .get(&layout.name)
            .filter(|_| !layout.is_hidden());
        if let (Some(binding), RowOp::Read) = (binding, head.op) {
            let (holding, work) = tables.holding(&binding.place);
            // The rows of a table without a key are copied in one transaction.
            if !holding.rows.shape.key.is_unique && holding.replaced_in.replace(txn) != Some(txn) {
                holding.rows.clear(work)?;
            }
        }
        if let (Some(binding), RowOp::Insert) = (binding, head.op) {
            let fields = &tables.holding(&binding.place).0.rows.shape.fields;
            let lacks_default = binding.inputs.iter().zip(fields).any(|(input, field)| {
                field.default.is_none()
                    && matches!(*input, Input::Column(at) if !bit(head.first_columns, at))
            });
            self.images.awaits_copy = lacks_default && fills.awaits_or_asks(&layout.name, state)?;
        }
        let cascades = layout
            .cascades
            .as_deref()
            .filter(|it| it.may_be_set_off(head.op));
        let (mut cursor, mut has_missed, mut is_done) = (rows.cursor(), false, false);
        while !is_done {
            let mut editor = match binding.map(|it| tables.holding(&it.place)) {
                Some((holding, work)) => Some(holding.rows.edit(work)?),
                None => None,
            };
            // A cascade may reach this table too, so it comes before the next row.
            let mut parent = None;
            while parent.is_none() && !editor.as_ref().is_some_and(|it| it.rows().is_full()) {
                let Some(mut row) = cursor.next_row()? else {
                    is_done = true;
                    break;
                };
                if let Some((editor, binding)) = editor.as_mut().zip(binding) {
                    has_missed |= !self.images.apply(editor, binding, &mut row, head.op)?;
                }
                if let Some(change) = cascades.map_or(Ok(None), |it| row.parent_change(head, it))? {
                    parent = Some(change.render(|side, at| {
                        let mut cell = Vec::new();
                        self.images
                            .encoder
                            .write_cell(&mut row, side, at, &mut cell)
                            .map(|()| cell)
                    })?);
                }
            }
            editor.map_or(Ok(()), Editor::finish)?;
            binding.map_or(Ok(()), |it| tables.relieve(&it.place))?;
            if let Some((parent, cascades)) = parent.zip(cascades) {
                cascades::apply(tables, &parent, cascades, state, fills)?;
            }
        }
        if has_missed && fills.copy.as_ref().is_none_or(|it| it.table != layout.name) {
            fills.want(&layout.name, state, "it lacks a row that has changed")?;
        }
        Ok(())
    }
}

/// Gives the table this layout's columns, if it has missed the DDL for them.
fn bind(
    tables: &mut Tables,
    layout: &TableLayout,
    state: &ReplayState,
    fills: &mut Fills,
) -> Result<Binding, Error> {
    let (place, route) = (
        tables.provide(&layout.name, &Columns::of_layout(layout, &Shape::default()))?,
        tables.settings.rules.route(&layout.name),
    );
    let (holding, work) = tables.holding(&place);
    let (columns, old) = (
        Columns::of_layout(layout, &holding.rows.shape),
        holding.rows.shape.clone(),
    );
    let is_replaced = fills
        .copy
        .as_ref()
        .is_some_and(|it| it.table == layout.name)
        && holding.rows.awaits_copy();
    let is_exact =
        holding.reshape(work, &route, &columns)? && old.fields.len() == columns.list.len();
    let lack = holding
        .lack
        .take()
        .or((!is_exact && !is_replaced && holding.rows.may_have_rows())
            .then_some("it has missed DDL"));
    lack.map_or(Ok(()), |why| fills.want(&layout.name, state, why))?;
    let inputs = Vec::from_iter(
        columns
            .list
            .iter()
            .map(|it| it.at.map_or(Input::Null, Input::Column)),
    );
    let key_inputs = inputs.iter().enumerate().map(|(at, &it)| {
        if columns.key.fields.contains(&at) {
            it
        } else {
            Input::Absent
        }
    });
    Ok(Binding {
        layout: layout.clone(),
        place,
        key_inputs: key_inputs.collect(),
        inputs,
        row_end: layout.row_end(),
    })
}

impl Images {
    /// False if the change needs a row that the table lacks.
    #[inline]
    fn apply(
        &mut self,
        editor: &mut Editor<'_>,
        binding: &Binding,
        row: &mut Row<'_, impl RowSource>,
        op: RowOp,
    ) -> ValueResult<bool> {
        let mut is_history = |side| {
            binding
                .row_end
                .map_or(Ok(false), |at| row.is_history(side, at))
        };
        if is_history(Side::First)? {
            return Ok(true);
        }
        if matches!(op, RowOp::Insert | RowOp::Read) {
            if !self
                .encoder
                .encode(row, Side::First, &binding.inputs, &mut self.after)?
            {
                self.after = with_defaults(
                    &editor.rows().shape,
                    &self.after,
                    &binding.layout.name,
                    self.awaits_copy && op == RowOp::Insert,
                )?;
            }
            editor.insert(&self.after)?;
            return Ok(true);
        }
        let is_deleted = op == RowOp::Delete || is_history(Side::Merged)?;
        self.encoder
            .encode(row, Side::First, &binding.key_inputs, &mut self.before)?;
        let key = &editor.rows().shape.key;
        if key
            .fields
            .iter()
            .any(|&at| cell_at(&self.before, at) == Cell::Absent)
        {
            return Err(Error::needs_person(
                format!(
                    "a change of {} lacks a column that tells its row",
                    binding.layout.name
                ),
                format!("{FULL_IMAGES}. {LEAVE_OUT}"),
            )
            .into());
        }
        let mut is_whole = false;
        if !is_deleted {
            if op == RowOp::PartialUpdate {
                row.require_documents()?;
            }
            if row.cells(Side::Second).contains(&value::Cell::Absent) {
                require_computed(row)?;
            }
            is_whole = self
                .encoder
                .encode(row, Side::Merged, &binding.inputs, &mut self.after)?;
        }
        let is_unique = key.is_unique;
        let stays = is_whole
            && is_unique
            && key
                .fields
                .iter()
                .all(|&at| cell_at(&self.before, at) == cell_at(&self.after, at));
        let old = if stays {
            None
        } else {
            editor.take(&self.before, None)?
        };
        match old {
            Some(id) if is_deleted || is_whole => editor.delete(id)?,
            Some(id) => editor.patch(id, &self.before, &self.after)?,
            None => {}
        }
        if is_whole {
            editor.insert(&self.after)?;
        }
        Ok(old.is_some() || is_unique && (is_deleted || is_whole))
    }
}

/// Under `binlog_row_image=MINIMAL`, an insert leaves out the columns that took their defaults.
#[cold]
fn with_defaults(
    shape: &Shape,
    row: &[u8],
    table: &TableName,
    may_guess: bool,
) -> Result<Vec<u8>, Error> {
    let unknown = |column: &str| {
        let cause = format!(
            "an insert into {table} leaves out `{column}`, whose default binspool cannot work out"
        );
        Error::needs_person(cause, format!("{FULL_IMAGES}. {LEAVE_OUT}"))
    };
    let filled = cells(row)
        .zip(&shape.fields)
        .map(|(cell, field)| match (cell, &field.default) {
            (Cell::Absent, Some(default)) => Ok(cell_at(default, 0)),
            (Cell::Absent, None) if may_guess => Ok(Cell::Null),
            (Cell::Absent, None) => Err(unknown(&field.name)),
            _ => Ok(cell),
        });
    filled.collect::<Result<Vec<_>, _>>().map(row_of)
}

/// MariaDB 11.8 logs no generated column in an update. Its old value holds only while its inputs do.
#[cold]
fn require_computed(row: &mut Row<'_, impl RowSource>) -> ValueResult {
    let layout = &row.table.layout;
    for (at, column) in layout.columns.iter().enumerate() {
        if !column.generated
            || column.presence != Presence::Shown
            || row.cell(Side::Second, at) != value::Cell::Absent
        {
            continue;
        }
        let inputs = layout
            .details
            .inputs
            .iter()
            .find(|it| it.0 == at)
            .map(|it| &it.1);
        for (input, other) in layout.columns.iter().enumerate() {
            let is_set = row.cell(Side::Second, input) != value::Cell::Absent
                && inputs.is_none_or(|it| it.contains(&fold_case(&other.name)));
            if is_set
                && (other.presence != Presence::Shown
                    || row.cell(Side::First, input) == value::Cell::Absent
                    || row.is_changed(input)?)
            {
                let cause = format!(
                    "the source does not log the generated column `{}` in updates of {}",
                    column.name, layout.name
                );
                return Err(Error::needs_person(
                    cause,
                    "Leave it out with a rule's exclude-columns",
                )
                .into());
            }
        }
    }
    Ok(())
}
