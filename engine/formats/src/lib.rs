//! Turns rows and statements into lines of JSON.

mod context;
mod dialect;
mod envelope;
mod literals;
mod options;
mod output;
mod plan;
mod record;
mod row;
mod spell;

use binspool_types::change::{
    LongRow, Ordinal, RenderError, RowsHead, Statement, StatementKind, Transaction,
};
use binspool_types::row::{RowOp, TableLayout, TableName};
use binspool_types::value;
use binspool_types::value::cells::Images;
use binspool_types::value::inflate::Inflater;
use binspool_types::value::pages::Pages;
use binspool_types::value::source::Source;

use context::Context;
use envelope::{Action, Change, canal, debezium, json, maxwell, nifi};
use literals::{Literals, SHORT_VALUE};
pub use literals::{SqlRow, escape};
pub use options::{DecimalMode, Format, Options};
pub use output::Output;
pub use plan::{TablePlan, topic_name};
use row::Row;
pub use row::Side;
use spell::Speller;

/// For each transaction, call [`begin`](Self::begin), then pass its changes in order, then call
/// [`end`](Self::end). After an error, the output holds no part of the failed line, unless that
/// line had outgrown it.
pub struct Renderer {
    writer: Writer,
    pages: Pages,
}

struct Writer {
    context: Context,
    images: Images,
    inflater: Inflater,
    brackets: nifi::Brackets,
    starts: Vec<usize>,
    /// Rows of this transaction with a lower index are not written.
    first_index: u64,
}

impl Renderer {
    pub fn new(options: Options) -> Self {
        let writer = Writer {
            context: Context::new(options),
            images: Images::default(),
            inflater: Inflater::default(),
            brackets: nifi::Brackets::default(),
            starts: Vec::new(),
            first_index: 0,
        };
        Self {
            writer,
            pages: Pages::default(),
        }
    }

    pub fn plan(&self, layout: TableLayout) -> TablePlan {
        TablePlan::new(layout, &self.writer.context.options)
    }

    /// The plan of a table that has the same columns as `model`.
    pub fn plan_like(&self, model: &TablePlan, name: TableName) -> TablePlan {
        model.for_table(name, &self.writer.context.options)
    }

    /// Whether [`statement`](Self::statement) prints a statement of this kind.
    pub fn emits(&self, kind: StatementKind) -> bool {
        let options = &self.writer.context.options;
        match options.format {
            Format::Json => true,
            _ if kind.is_marker() => false,
            Format::Canal => true,
            // Their consumers expect rows alone, so statements need a topic of their own.
            Format::Debezium | Format::Maxwell => options.keyed,
            Format::Nifi => nifi::emits(kind),
        }
    }

    /// Whether a run of rows comes out the same without the runs before it.
    pub fn is_stateless(&self) -> bool {
        self.writer.context.options.format != Format::Nifi
    }

    pub fn begin(&mut self, transaction: &Transaction) {
        self.writer.context.begin(transaction);
        self.writer.brackets.forget();
        self.writer.first_index = 0;
    }

    /// Goes on as if the transaction had been written up to `index`, with rows of `db` if there is one.
    pub fn pass_over(&mut self, index: u64, db: Option<&str>) {
        self.writer.first_index = index;
        if let (Some(db), Format::Nifi) = (db, self.writer.context.options.format) {
            self.writer.brackets.note_open(db);
        }
    }

    pub fn first_index(&self) -> u64 {
        self.writer.first_index
    }

    /// `rows` holds exactly `head.count` rows.
    pub fn rows(
        &mut self,
        plan: &TablePlan,
        head: &RowsHead,
        rows: &[u8],
        ordinal: Ordinal,
        out: &mut Output,
    ) -> Result<(), RenderError> {
        settle(self.writer.rows(plan, head, rows, ordinal, out), out)
    }

    pub fn long_row(
        &mut self,
        plan: &TablePlan,
        head: &RowsHead,
        row: &mut dyn LongRow,
        ordinal: Ordinal,
        out: &mut Output,
    ) -> Result<(), RenderError> {
        settle(
            self.writer
                .rows(plan, head, self.pages.over(row), ordinal, out),
            out,
        )
    }

    /// Hands over each row with its index, as [`rows`](Self::rows) would write it.
    pub fn sql_rows(
        &mut self,
        plan: &TablePlan,
        head: &RowsHead,
        rows: &[u8],
        index: u64,
        each: &mut EachSqlRow<'_>,
    ) -> value::Result {
        self.writer.sql_rows(plan, head, rows, index, each)
    }

    pub fn long_sql_row(
        &mut self,
        plan: &TablePlan,
        head: &RowsHead,
        row: &mut dyn LongRow,
        index: u64,
        each: &mut EachSqlRow<'_>,
    ) -> value::Result {
        self.writer
            .sql_rows(plan, head, self.pages.over(row), index, each)
    }

    pub fn statement(
        &mut self,
        statement: &Statement,
        ordinal: Ordinal,
        out: &mut Output,
    ) -> Result<(), RenderError> {
        if !self.emits(statement.kind) {
            return Ok(());
        }
        let context = &self.writer.context;
        let written = match context.options.format {
            Format::Json => json::statement(context, statement, ordinal, out),
            Format::Debezium => debezium::statement(context, statement, out),
            Format::Canal => canal::statement(context, statement, out),
            Format::Maxwell => maxwell::statement(context, statement, out),
            Format::Nifi => nifi::statement(context, statement, out),
        };
        settle(written, out)
    }

    pub fn end(&mut self, out: &mut Output) -> Result<(), RenderError> {
        settle(self.writer.brackets.close(&self.writer.context, out), out)
    }
}

pub type EachSqlRow<'a> = dyn FnMut(u64, &mut dyn SqlRow) -> value::Result + 'a;

impl Writer {
    fn sql_rows(
        &mut self,
        plan: &TablePlan,
        head: &RowsHead,
        source: impl Source,
        index: u64,
        each: &mut EachSqlRow<'_>,
    ) -> value::Result {
        let mut speller = Speller {
            source,
            inflater: &mut self.inflater,
            escape: dialect::escape(Format::Json),
        };
        let short = &mut Output::new(Box::new(std::io::sink()), SHORT_VALUE);
        let first = self.first_index.saturating_sub(index);
        let mut rows = self
            .images
            .start(&plan.shape, head, speller.source.size(), first);
        while let Some(nth) = self.images.next(&mut rows, &mut speller.source)? {
            let (images, speller) = (&self.images, &mut speller);
            each(
                index.wrapping_add(nth),
                &mut Literals {
                    plan,
                    images,
                    speller,
                    short,
                },
            )?;
        }
        Ok(())
    }

    fn rows(
        &mut self,
        plan: &TablePlan,
        head: &RowsHead,
        source: impl Source,
        ordinal: Ordinal,
        out: &mut Output,
    ) -> value::Result {
        let context = &self.context;
        if context.options.format == Format::Nifi {
            self.brackets
                .open(context, &plan.layout.name.db, head.timestamp, out)?;
        }
        let action = match head.op {
            RowOp::Insert => Action::Create(Side::First),
            RowOp::Update | RowOp::PartialUpdate => Action::Update,
            RowOp::Delete => Action::Delete,
            RowOp::Read => Action::Read,
        };

        let mut speller = Speller {
            source,
            inflater: &mut self.inflater,
            escape: dialect::escape(context.options.format),
        };
        self.starts
            .resize(plan.columns.len().max(plan.key.len()), 0);
        let first = self.first_index.saturating_sub(ordinal.index);
        let mut rows = self
            .images
            .start(&plan.shape, head, speller.source.size(), first);
        while let Some(nth) = self.images.next(&mut rows, &mut speller.source)? {
            if head.needs_edits {
                refuse_lone_edits(plan, &self.images)?;
            }
            let change = Change {
                context,
                head,
                action,
                row: head.first_row.wrapping_add(nth),
                ordinal: Ordinal {
                    index: ordinal.index.wrapping_add(nth),
                    last: ordinal.last && nth + 1 == head.count,
                },
            };
            let mut row = Row {
                plan,
                first: self.images.first(),
                second: self.images.second(),
                speller: &mut speller,
                starts: &mut self.starts,
            };
            record::write(&change, &mut row, out)?;
        }
        Ok(())
    }
}

fn settle(result: value::Result, out: &mut Output) -> Result<(), RenderError> {
    result.map_err(|fault| {
        out.abandon_line();
        *fault.0
    })
}

#[cfg(test)]
mod tests;

#[cold]
fn refuse_lone_edits(plan: &TablePlan, images: &Images) -> value::Result {
    let mut columns = plan.columns.iter();
    let Some(column) = columns.find(|column| images.diffs_alone(column.index).is_some()) else {
        return Ok(());
    };
    let layout = &plan.layout;
    Err(binspool_types::error::Error::needs_person(
        format!(
            "an update of {}.{} holds edits of a JSON document without the document, which only a mysql:// sink can apply",
            layout.name, layout.columns[column.index].name
        ),
        "Set binlog_row_image=FULL or binlog_row_value_options='' on the server, and resnapshot that table. Then read from a later txn, or leave the table out",
    )
    .into())
}
