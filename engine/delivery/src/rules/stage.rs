//! Decides what becomes of each row, and hands the new rows on in runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use binspool_log::read::{EachRun, NewStage, Stage};
use binspool_types::bytes::bit;
use binspool_types::change::{Ordinal, Statement};
use binspool_types::error::{ChangeError, Error};
use binspool_types::row::{Presence, RowOp, RowsHead, TableLayout, TableName};
use binspool_types::value::source::RowSource;
use binspool_types::value::{
    Cell, Result as ValueResult, Row, RowBuffers, RowCursor, RowData, Rows, Side, TableDecoder,
};

use super::condition::Scratch;
use super::run::{ImagePlan, RunPlan, RunWriter};
use super::set::Rules;
use super::table::{RuledTable, Shape};
use super::verify::unmarked_merge;

struct RuleStage {
    rules: Arc<Rules>,
    has_hidden_parents: bool,
    /// The source table of each target that has no origin column.
    routed: BTreeMap<TableName, TableName>,
    scratch: Scratch,
    /// The first image, an update's second, and the two merged.
    images: [ImagePlan; 3],
    writer: RunWriter,
    buffers: RowBuffers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RowEffect {
    Same,
    /// Only its cascades count.
    Hidden,
    Enters {
        has_edits: bool,
    },
    Leaves,
}

/// Rows in the writer that have one effect, and no other between them.
#[derive(Clone, Copy)]
struct Pending {
    effect: RowEffect,
    /// Whether they set off foreign keys that they do not show.
    hides_cascades: bool,
    first: u64,
    count: u64,
}

/// The source's run.
struct Input<'a> {
    table: &'a RuledTable,
    shape: &'a Shape,
    head: &'a RowsHead<'a>,
    ordinal: Ordinal,
}

impl NewStage for Rules {
    fn stage(self: Arc<Self>, has_hidden_parents: bool) -> Box<dyn Stage> {
        Box::new(RuleStage {
            rules: self,
            has_hidden_parents,
            routed: BTreeMap::new(),
            scratch: Scratch::default(),
            images: Default::default(),
            writer: RunWriter::default(),
            buffers: RowBuffers::default(),
        })
    }
}

impl Stage for RuleStage {
    fn emits(&mut self, rows: &mut Rows<'_>) -> bool {
        let Ok(Some(table)) = self.table(rows.table, rows.head) else {
            return true;
        };
        let Some(shape) = table
            .shape
            .as_deref()
            .filter(|it| it.projection.test.is_some())
        else {
            return true;
        };
        let input = Input {
            table,
            shape,
            head: rows.head,
            ordinal: Ordinal {
                index: 0,
                last: false,
            },
        };
        require_tested(&input, &rows.table.layout).is_err()
            || match rows.cursor().in_memory() {
                Ok(cursor) => self.finds_row(&input, cursor),
                Err(cursor) => self.finds_row(&input, cursor),
            }
            .unwrap_or(true)
    }

    fn rows(
        &mut self,
        mut rows: Rows<'_>,
        ordinal: Ordinal,
        each: EachRun<'_>,
    ) -> Result<(), ChangeError> {
        let (head, Some(table)) = (rows.head, self.table(rows.table, rows.head)?) else {
            return each(rows, ordinal, false);
        };
        let Some(shape) = table.shape.as_deref() else {
            rows.table = &table.decoder;
            return each(rows, ordinal, false);
        };
        let input = Input {
            table,
            shape,
            head,
            ordinal,
        };
        require_tested(&input, &rows.table.layout)?;
        let bitmaps = [
            [head.first_columns, &[]],
            [head.second_columns, &[]],
            [head.first_columns, head.second_columns],
        ];
        for (image, bitmaps) in self
            .images
            .iter_mut()
            .zip(bitmaps)
            .take(if is_update(head) { 3 } else { 1 })
        {
            image.set(&shape.cells, shape.projection.has_origin(), bitmaps);
        }
        match rows.cursor().in_memory() {
            Ok(cursor) => self.rewrite(&input, cursor, each),
            Err(cursor) => self.rewrite(&input, cursor, each),
        }
    }

    fn statement(&mut self, statement: &mut Statement) -> Result<(), Error> {
        let is_named = |table: &TableName| {
            statement.tables.contains(table)
                || statement.tables.is_empty() && table.db == statement.db
        };
        if !statement.kind.is_marker() {
            self.routed.retain(|_, source| !is_named(source));
        }
        self.rules.apply_to(statement, self.has_hidden_parents)
    }
}

impl RuleStage {
    #[inline]
    fn table<'t>(
        &mut self,
        decoder: &'t TableDecoder,
        head: &RowsHead<'_>,
    ) -> Result<Option<&'t RuledTable>, Error> {
        let table = decoder.rules_memo.get_or_init(|| {
            self.claim_target(&decoder.layout)?;
            RuledTable::new(
                &self.rules,
                decoder,
                head.timestamp,
                self.has_hidden_parents,
            )
        });
        table.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// A table that is made after the rules were verified may be the second to go somewhere.
    fn claim_target(&mut self, layout: &TableLayout) -> Result<(), Error> {
        let (source, route) = (&layout.name, self.rules.route(&layout.name));
        let Some(target) = route
            .table
            .filter(|_| route.origin.is_none() && !layout.is_hidden())
        else {
            return Ok(());
        };
        match self
            .routed
            .entry(target.clone())
            .or_insert_with(|| source.clone())
        {
            first if first == source => Ok(()),
            first => Err(unmarked_merge([first, source], &target)),
        }
    }

    fn finds_row(
        &mut self,
        input: &Input<'_>,
        mut cursor: RowCursor<'_, impl RowSource>,
    ) -> ValueResult<bool> {
        while let Some(mut row) = cursor.next_row()? {
            if self.effect(input, &mut row)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn effect(
        &mut self,
        input: &Input<'_>,
        row: &mut Row<'_, impl RowSource>,
    ) -> ValueResult<Option<(RowEffect, bool)>> {
        let mut passes = |side| match &input.shape.projection.test {
            Some(test) => test
                .on(row, side, &mut self.scratch)
                .map(|it| it == Some(true)),
            None => Ok(true),
        };
        let was_in = passes(Side::First)?;
        let is_in = if is_update(input.head) {
            passes(Side::Merged)?
        } else {
            was_in
        };
        let (table, conceals) = (row.table, input.table.conceals_references);
        let sets_off = match table
            .layout
            .cascades
            .as_deref()
            .filter(|_| input.table.hidden.is_some() && (conceals || !was_in || !is_in))
        {
            Some(cascades) => row.parent_change(input.head, cascades)?.is_some(),
            None => false,
        };
        Ok(match (was_in, is_in) {
            (true, true) => Some((RowEffect::Same, sets_off)),
            (true, false) => Some((RowEffect::Leaves, sets_off)),
            (false, true) => Some((
                RowEffect::Enters {
                    has_edits: row
                        .cells(Side::Second)
                        .iter()
                        .any(|it| matches!(it, Cell::Diffs(_))),
                },
                sets_off,
            )),
            (false, false) => sets_off.then_some((RowEffect::Hidden, conceals)),
        })
    }

    fn rewrite(
        &mut self,
        input: &Input<'_>,
        mut cursor: RowCursor<'_, impl RowSource>,
        each: EachRun<'_>,
    ) -> Result<(), ChangeError> {
        let mut pending: Option<Pending> = None;
        self.writer.clear();
        while let Some(mut row) = cursor.next_row()? {
            let Some((effect, hides_cascades)) = self.effect(input, &mut row)? else {
                continue;
            };
            // A run waits for the next row that is emitted, since it may be the last.
            if let Some(run) = pending.take_if(|it| {
                (it.effect, it.hides_cascades) != (effect, hides_cascades)
                    || it.first + it.count != row.number
                    || self.writer.is_full()
            }) {
                self.hand_over(input, run, false, row.source, each)?;
            }
            pending
                .get_or_insert(Pending {
                    effect,
                    hides_cascades,
                    first: row.number,
                    count: 0,
                })
                .count += 1;
            self.write(input, effect, &mut row)?;
        }
        pending.map_or(Ok(()), |run| {
            self.hand_over(input, run, input.ordinal.last, cursor.source(), each)
        })
    }

    #[inline]
    fn write(
        &mut self,
        input: &Input<'_>,
        effect: RowEffect,
        row: &mut Row<'_, impl RowSource>,
    ) -> ValueResult {
        let plan = RunPlan {
            key: self.rules.key.as_ref(),
            origin: &input.table.origin,
            prints_json: matches!(effect, RowEffect::Enters { has_edits: true }),
        };
        let (writer, text, [first, second, merged]) =
            (&mut self.writer, &mut self.scratch.text, &self.images);
        writer.start_row();
        if let RowEffect::Enters { .. } = effect {
            require_whole(input, row, &merged.present)?;
            return writer.image(row, Side::Merged, merged, &plan, text);
        }
        writer.image(row, Side::First, first, &plan, text)?;
        if effect == RowEffect::Leaves || !is_update(input.head) {
            return Ok(());
        }
        if input.head.op == RowOp::PartialUpdate {
            writer.value_options(row, &input.shape.cells);
        }
        writer.image(row, Side::Second, second, &plan, text)
    }

    #[inline]
    fn hand_over(
        &mut self,
        input: &Input<'_>,
        run: Pending,
        last: bool,
        source: &mut impl RowSource,
        each: EachRun<'_>,
    ) -> Result<(), ChangeError> {
        let ([first, second, merged], table) = (
            self.images.each_ref().map(|it| &it.present[..]),
            input.table,
        );
        let (op, first_columns, second_columns) = match run.effect {
            RowEffect::Enters { .. } => (RowOp::Insert, merged, &[][..]),
            RowEffect::Leaves => (RowOp::Delete, first, &[][..]),
            RowEffect::Same | RowEffect::Hidden => (
                input.head.op,
                first,
                if is_update(input.head) { second } else { &[] },
            ),
        };
        let head = RowsHead {
            op,
            first_columns,
            second_columns,
            skips_cascades: input.head.skips_cascades || op != input.head.op,
            needs_edits: input.head.needs_edits && op == input.head.op,
            first_row: input.head.first_row.wrapping_add(run.first),
            count: run.count,
            ..*input.head
        };
        let printed =
            matches!(run.effect, RowEffect::Enters { has_edits: true }).then(|| table.printed());
        let decoder = printed
            .as_ref()
            .or(table
                .hidden
                .as_ref()
                .filter(|_| run.effect == RowEffect::Hidden))
            .unwrap_or(&table.decoder);
        let mut long = self.writer.long_row(source);
        let data = long
            .as_mut()
            .map_or(RowData::InMemory(&self.writer.bytes), |it| {
                RowData::Long(it)
            });
        let ordinal = Ordinal {
            index: input.ordinal.index.wrapping_add(run.first),
            last,
        };
        each(
            Rows::new(decoder, &head, data, &mut self.buffers),
            ordinal,
            run.hides_cascades,
        )?;
        self.writer.clear();
        Ok(())
    }
}

fn is_update(head: &RowsHead<'_>) -> bool {
    matches!(head.op, RowOp::Update | RowOp::PartialUpdate)
}

fn lacks_column(table: &TableName, column: &str, need: &str) -> Error {
    Error::needs_person(
        format!("a change of {table} lacks the column `{column}`, {need}"),
        "Set binlog_row_image to FULL on the source. To get past this change, leave the table out with the sink's exclude for a while",
    )
}

#[inline]
fn require_tested(input: &Input<'_>, layout: &TableLayout) -> Result<(), Error> {
    // An after image that lacks a generated column does not say that it is unchanged.
    let is_lacking = |&&at: &&usize| {
        !bit(input.head.first_columns, at)
            || is_update(input.head)
                && layout.columns[at].generated
                && !bit(input.head.second_columns, at)
    };
    match input
        .shape
        .projection
        .tested
        .iter()
        .flatten()
        .find(is_lacking)
    {
        Some(&at) => Err(lacks_column(
            &layout.name,
            &layout.columns[at].name,
            "which its rule's `where` tests",
        )),
        None => Ok(()),
    }
}

/// A row that enters the filter becomes an insert.
fn require_whole(
    input: &Input<'_>,
    row: &Row<'_, impl RowSource>,
    present: &[u8],
) -> Result<(), Error> {
    let mut columns = input.shape.projection.layout.columns.iter().enumerate();
    match columns
        .find(|(at, it)| !bit(present, *at) && it.presence == Presence::Shown && !it.generated)
    {
        Some((_, column)) => Err(lacks_column(
            &row.table.layout.name,
            &column.name,
            "and takes its row into the rule's `where`",
        )),
        None => Ok(()),
    }
}
